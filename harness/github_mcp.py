"""A real MCP server with a few of the tools of GitHub's own. It runs on Open WebUI's Python."""

import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import EmbeddedResource, TextResourceContents, ToolAnnotations
from starlette.responses import Response

mcp = MCPServer("github-mcp-server")


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True), structured_output=False)
def issue_read(method: str, owner: str, repo: str, issue_number: int, page: int = 1):
    """Get information about a specific issue in a GitHub repository."""
    if issue_number != 7:
        raise ToolError("failed to get issue: 404 Not Found")
    return {"number": 7, "title": "add() subtracts", "body": "The stand-in add(2, 2) gives 0."}


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=False), structured_output=False)
def add_issue_comment(owner: str, repo: str, issue_number: int, body: str):
    """Add a comment to a specific issue in a GitHub repository."""
    return {"id": 1, "body": body}


@mcp.tool(structured_output=False)
def get_unmarked():
    """A tool that does not say whether it writes."""
    return "done"


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True), structured_output=False)
def pull_request_read(method: str, owner: str, repo: str, pullNumber: int):
    """Get information on a specific pull request in GitHub repository."""
    return [{"state": "CHANGES_REQUESTED", "body": "Please add a docstring."}]


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True), structured_output=False)
def get_job_logs(owner: str, repo: str, run_id: int, failed_only: bool = True):
    """Get logs for GitHub Actions workflow jobs."""
    return "D103 Missing docstring"


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True), structured_output=False)
def get_file_contents(owner: str, repo: str, path: str):
    """Get the contents of a file. The real server answers with an embedded resource."""
    file = TextResourceContents(uri=f"repo://{owner}/{repo}/{path}", text="The file's own text")
    return ["successfully downloaded text file", EmbeddedResource(type="resource", resource=file)]


for number in range(45):  # The real server has so many that the runtime would defer them.
    mcp.tool(name=f"other_{number}", structured_output=False)(add_issue_comment)


@mcp.custom_route("/health", ["GET"])
async def health(_):
    return Response()


app = mcp.streamable_http_app(stateless_http=True, json_response=True)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
