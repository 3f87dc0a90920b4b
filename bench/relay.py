"""The baseline: a pipe that forwards the request and does nothing else."""

import aiohttp
from pydantic import BaseModel


class Pipe:
    class Valves(BaseModel):
        URL: str = ""

    def __init__(self):
        self.valves = self.Valves()
        self.http = None

    async def pipe(self, body):
        self.http = self.http or aiohttp.ClientSession()
        async with self.http.post(self.valves.URL, json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    yield line.decode().strip()
