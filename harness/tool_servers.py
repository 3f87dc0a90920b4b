"""An OpenAPI server, an MCP server and a search engine, run on Open WebUI's Python."""

import contextlib
import io
import sys

import PIL.Image
import uvicorn
from fastapi import FastAPI, Request, Response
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


@app.post("/search", include_in_schema=False)
def search(request: Request):
    return [{"link": f"{request.base_url}rye", "title": "Rye", "snippet": "Rye needs sourdough."}]


@app.get("/rye", include_in_schema=False)
def page():
    return Response("<title>Rye</title><p>Rye needs sourdough and time.", media_type="text/html")


@app.get("/health", include_in_schema=False)
def health():
    return True


app.mount("/", mcp.streamable_http_app())
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
