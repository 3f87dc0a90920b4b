"""Running git outside the sandbox, in a folder that only the pipe has written."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from copilot_pipe.config.environment import PROXY_VARIABLES, agent_environment
from copilot_pipe.config.parsing import QUOTE_MARKS, read_base_url, read_list, tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.github.account import GitHubContext, users_github, with_advice
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.signin.api import GitHubClient
from copilot_pipe.workspace.quota import measure_folder

GIT_SECONDS = 300
MAX_REPOSITORY_BYTES = 500 << 20
GIT_MEASURE_SECONDS = 0.5
GIT_PROGRAM = "import os, sys; os.execvp('git', ['git', *sys.argv[1:]])"
GIT_OPENING = """import subprocess, sys
git = subprocess.Popen(["git", *sys.argv[2:]], stdout=subprocess.PIPE)
written = sys.stdout.buffer.write(git.stdout.read(int(sys.argv[1])))
sys.exit(written < int(sys.argv[1]) and git.wait())"""
# git asks this only for the host that it is set for, and only when that wants a password.
TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
REPOSITORY_PATH = re.compile(r"[\w~-][\w.~-]*(/\.?[\w~-][\w.~-]*)+", re.ASCII)


def repository_url(settings: Settings, given: str) -> URL:
    """Parse `owner/name`, or an address as people copy it. The admin must have allowed its host."""
    bare = tidy(given).strip(f"<> {QUOTE_MARKS}")
    text = re.sub(r"^(\w+://)?(git@|www\.)?|[?#].*", "", bare)
    # The form for SSH has a colon where the others have a slash.
    host, _, path = re.sub(r":(?!\d+/)", "/", text, count=1).strip("/").partition("/")
    hosts = (h if "://" in h else f"https://{h}" for h in read_list(settings.admin.GIT_HOSTS))
    origins = [settings.github_url, *(read_base_url("GIT_HOSTS", h).origin() for h in hosts)]
    origin = next((o for o in origins if o.host_port_subcomponent == host.lower()), None)
    if not (origin or "." in host or ":" in given):
        origin, path = settings.github_url, f"{host}/{path}"
    if origin == settings.github_url:  # The address of an issue or a file names its repository.
        path = "/".join(path.split("/")[:2])
    if not origin or not REPOSITORY_PATH.fullmatch(path):
        allowed = ", ".join(map(str, origins))
        raise ToolError(f"Give owner/name, or an address at {allowed}. GIT_HOSTS can add hosts.")
    return origin / f"{path.removesuffix('.git')}.git"


class GitError(ToolError):
    """git itself has failed, and no limit of the pipe."""


@dataclass(repr=False)
class Git:
    settings: Settings
    github: GitHubClient
    folder: Path
    room: int  # The folder may hold this many bytes.
    _measured_at: float = 0

    def require_room(self, size: int) -> None:
        if size > self.room:
            raise ToolError(f"The repository needs more than the {self.room >> 20} MB allowed.")

    async def run(self, *arguments: object, most_bytes: int = 0) -> str:
        settings = (
            *("-c", f"credential.{self.github.web}.helper={self.github.token and TOKEN_HELPER}"),
            # Only GitHub may redirect, as it does for a renamed repository.
            *("-c", "http.followRedirects=false"),
            *("-c", f"http.{self.github.web}.followRedirects=initial"),
            *("-c", "gc.auto=0", "-c", "pack.threads=2", "-c", "core.quotePath=false"),
        )
        program = (GIT_OPENING, most_bytes) if most_bytes else (GIT_PROGRAM,)
        return await self.run_program(*program, *settings, *arguments)

    async def ask(self, *arguments: object) -> str:
        """For a question that git answers with a failure if there is nothing to say."""
        try:
            return await self.run(*arguments)
        except GitError:
            return ""

    async def run_program(self, source: str, *arguments: object) -> str:
        unconfined = Confinement(SandboxFolders(self.folder, self.folder))
        program = OwnProgram(source, unconfined, self.room, self._variables(), self._watch)
        try:
            async with asyncio.timeout(GIT_SECONDS):
                code, output = await program.run(*arguments)
        except TimeoutError:
            raise ToolError(f"git was ended after {GIT_SECONDS} seconds.") from None
        self.require_room((await in_thread(measure_folder, self.folder)).size)
        if code:
            self.require_room(self.room + (os.strerror(errno.EFBIG) in output))
            words = output.strip()[-1_000:].replace(f"{self.folder}/", "")
            raise GitError(with_advice(f"git failed: {words}"))
        return output.strip()

    def _watch(self) -> None:
        if time.monotonic() - self._measured_at > GIT_MEASURE_SECONDS:
            self.require_room(measure_folder(self.folder).size)
            self._measured_at = time.monotonic()

    def _variables(self) -> dict[str, str]:
        variables = agent_environment(self.settings)
        variables |= {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ}
        if authority := variables.get("NODE_EXTRA_CA_CERTS") or variables.get("SSL_CERT_FILE"):
            variables["GIT_SSL_CAINFO"] = authority
        return variables | {
            "HOME": str(self.folder),
            "GITHUB_TOKEN": self.github.token,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_DEFAULT_REF_FORMAT": "files",
        }


@contextlib.asynccontextmanager
async def private_git(context: GitHubContext, room: int) -> AsyncIterator[Git]:
    github = users_github(context, needs_token=False)
    async with scratch_folder(context.settings.state_dir) as folder:
        yield Git(context.settings, github, folder, max(room, 0))
