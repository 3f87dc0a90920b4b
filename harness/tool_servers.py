"""An OpenAPI and an MCP server in one process. Runs on Open WebUI's Python, which has both."""

import contextlib
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

mcp = MCPServer("maths")


@mcp.tool()
def double(number: int) -> int:
    """Double a number."""
    if number < 0:
        raise ToolError("only positive numbers")
    return 2 * number


@contextlib.asynccontextmanager
async def lifespan(_):
    async with mcp.session_manager.run():
        yield


app = FastAPI(title="Weather server", lifespan=lifespan)
app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_headers=["*"])


@app.get("/weather", operation_id="weather")
def weather(city: str):
    """The weather in a city."""
    return {"city": city, "sky": "clear"}


@app.get("/health", include_in_schema=False)
def health():
    return True


app.mount("/", mcp.streamable_http_app())
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
