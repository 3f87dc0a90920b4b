"""An OpenAPI and an MCP server in one process. Runs on Open WebUI's Python, which has both."""

import contextlib
import io
import sys

import PIL.Image
import uvicorn
from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

mcp = MCPServer("maths")


@mcp.tool()
def double(number: int) -> int:
    """Double a number."""
    if number < 0:
        raise ToolError("only positive numbers")
    return 2 * number


def png(width):
    picture = io.BytesIO()
    PIL.Image.new("RGB", (width, 10), "red").save(picture, "PNG")
    return picture.getvalue()


@mcp.tool()
def plot(width: int) -> Image:
    """Draw a plot."""
    return Image(data=png(width), format="png")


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


@app.get("/radar", operation_id="radar")
def radar(width: int):
    """A picture of the rain."""
    return Response(png(width), media_type="image/png")


@app.get("/health", include_in_schema=False)
def health():
    return True


app.mount("/", mcp.streamable_http_app())
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
