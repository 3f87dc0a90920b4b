"""The address under which a user's commits appear on GitHub."""

from __future__ import annotations

from pydantic import BaseModel

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import read_record, write_cache
from copilot_pipe.core.errors import PipeError, ToolError, log
from copilot_pipe.core.json_values import as_object, digest_of
from copilot_pipe.features.github.account import GitHubContext, users_github
from copilot_pipe.features.sandbox.environment import NOBODYS_ADDRESS
from copilot_pipe.signin.api import github_folder

EARLIER_NOBODYS_ADDRESS = "agent@localhost"


class KnownAuthor(BaseModel):
    token_digest: str
    address: str


async def noreply_address(context: GitHubContext) -> str:
    """GitHub is asked once for each token."""
    github = users_github(context)
    path = github_folder(context.settings, context.request.user_id) / "author.json"
    digest = digest_of(str(github.web), github.token)
    if (known := await in_thread(read_record, path, KnownAuthor)) and known.token_digest == digest:
        return known.address
    user = as_object(await github.request(github.api / "user"))
    if not {"id", "login"} <= user.keys():
        raise ToolError(f"GitHub does not say whose token this is: {user.get('message')}")
    address = f"{user['id']}+{user['login']}@users.noreply.{github.web.host}"
    known = KnownAuthor(token_digest=digest, address=address)
    await in_thread(write_cache, path, known.model_dump_json())
    return address


async def address_for_commands(context: GitHubContext) -> str:
    """A command needs no GitHub, since its commits get their address when they are pushed."""
    try:
        return await noreply_address(context)
    except (PipeError, ToolError) as error:
        log.warning("A commit's author could not be looked up: %s", error)
        return NOBODYS_ADDRESS


def addresses_to_replace(context: GitHubContext) -> list[str]:
    """Earlier releases committed under the user's login address."""
    login = str(context.request.user.get("email") or "")
    return [NOBODYS_ADDRESS, EARLIER_NOBODYS_ADDRESS, *([login] if "@" in login else [])]
