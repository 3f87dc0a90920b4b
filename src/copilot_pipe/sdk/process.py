"""One Copilot runtime process, with a private folder and a minimal environment."""

from __future__ import annotations

import asyncio
import io
import operator
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aiohttp

from copilot_pipe.config.environment import agent_environment
from copilot_pipe.config.parsing import read_choice, unquoted
from copilot_pipe.config.settings import GITHUB_COM, Settings
from copilot_pipe.core.concurrency import SharedTask, TaskSet, in_thread
from copilot_pipe.core.disk import remove_folder
from copilot_pipe.core.errors import (
    PipeError,
    RuntimeCallError,
    RuntimeDiedError,
    ServerError,
    TokenRefusedError,
    UnreachableError,
    log,
)
from copilot_pipe.core.json_values import Json, dump_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import redact
from copilot_pipe.providers.github_refusals import OUTDATED_CLIENT, copilot_refusal
from copilot_pipe.providers.refusals import provider_words
from copilot_pipe.providers.sources import CopilotAccount
from copilot_pipe.sdk.events import set_if_pending
from copilot_pipe.sdk.gateway import CopilotListing, Gateway
from copilot_pipe.sdk.session_config import MODEL_ALIAS

if TYPE_CHECKING:
    from copilot import CopilotClient

LOG_LEVELS = ("error", "none", "warning", "info", "debug", "all")
ANSWER_SECONDS = 30
# `start` replaces these private parts of the client. mypy checks the SDK's public names.
SDK_INTERNALS = ("_cli_process.stdout", "_client._send_message", "_client._handle_message")
# The SDK needs the first three to call our tools and handlers.
NEEDED_EVENTS = (
    "external_tool.requested",
    "external_tool.completed",
    "permission.requested",
    "session.error",
    "session.truncation",
)


@dataclass(frozen=True)
class RuntimeSpec:
    """Everything that shapes the process. When it changes, the runtime is replaced."""

    executable: str
    pipe_dir: Path
    state_dir: Path
    log_level: Any
    environment: dict[str, str] = field(repr=False)


def runtime_spec(settings: Settings) -> RuntimeSpec:
    admin = settings.admin
    environment = {
        "MALLOC_ARENA_MAX": "1",  # With a thread for each session, arenas would cost a tenth more.
        "COPILOT_ALLOW_GET_PROVIDER_ENDPOINT": "true",
    }
    if settings.github_url != GITHUB_COM:
        environment["COPILOT_GH_HOST"] = settings.github_url.host_port_subcomponent or ""
    executable = unquoted(admin.COPILOT_CLI_PATH.strip()) or os.environ.get("COPILOT_CLI_PATH", "")
    log_level = read_choice("LOG_LEVEL", admin.LOG_LEVEL, LOG_LEVELS)
    environment |= agent_environment(settings)
    return RuntimeSpec(executable, settings.pipe_dir, settings.state_dir, log_level, environment)


def handle_if_needed(handle: Callable[[Json], None], message: Json) -> None:
    """Drop needless events in the SDK's reader thread, before they reach the event loop."""
    method = message.get("method")
    is_unwanted = (
        method == "session.event" and message["params"]["event"]["type"] not in NEEDED_EVENTS
    )
    if not (is_unwanted or method == "session.lifecycle"):
        handle(message)


class Runtime:
    """Each runtime has a private folder, so no two processes ever write one session log."""

    client: CopilotClient

    def __init__(self, spec: RuntimeSpec, executable: Path, http: aiohttp.ClientSession) -> None:
        self.spec = spec
        self.executable = executable
        self.is_stale = False
        self.leases = 0
        self.used_at = time.monotonic()
        self.gateway = Gateway(http)
        self.background_tasks = TaskSet()
        self.death: asyncio.Future[None] = asyncio.Future()
        self.families: dict[str, Any] = {}  # sdk/family.py keeps its findings here.
        self._model_names: dict[str, set[str]] = {}  # The key is a GitHub token.
        self._ping: SharedTask[None] = SharedTask()
        self._unanswered_checks = 0
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="copilot-runtime")
        self.folder = spec.state_dir / "runtimes" / uuid.uuid4().hex
        self.temp_dir = runtime_temp_dir(self.folder)
        self.empty_folder = self.temp_dir / "empty"

    async def start(self) -> None:
        self.client = await in_thread(self._prepare)
        try:
            await asyncio.wait_for(self.client.start(), ANSWER_SECONDS)
            operator.attrgetter(*SDK_INTERNALS)(self.client)  # Setting a renamed one would pass.
        except asyncio.CancelledError:
            await self.stop()
            raise
        except Exception as error:
            await self.stop()
            raise ServerError(Say.start_failed, path=self.executable, detail=repr(error)) from error
        # The SDK reads each message's header byte by byte, and waits for the GIL after each.
        process: Any = self.client._cli_process
        process.stdout = io.BufferedReader(process.stdout)
        connection: Any = self.client._client
        connection._send_message = partial(self._send, process)
        connection._handle_message = partial(handle_if_needed, connection._handle_message)

    async def _send(self, process: Any, message: Json) -> None:
        """Replace the SDK's writer, which parks each write in the host's thread pool.

        There, a frozen runtime would hold every thread. The SDK also writes what is not JSON.
        """

        def write() -> None:
            content = dump_json(message)
            unsent = memoryview(b"Content-Length: %d\r\n\r\n%s" % (len(content), content))
            while unsent:
                unsent = unsent[process.stdin.write(unsent) :]

        await asyncio.get_running_loop().run_in_executor(self._writer, write)

    def _prepare(self) -> CopilotClient:
        from copilot import CopilotClient, RuntimeConnection

        self.folder.mkdir(mode=0o700, parents=True)
        self.temp_dir.mkdir(mode=0o700)
        self.empty_folder.mkdir()
        # The runtime would run git in each workspace, outside the sandbox, under whatever
        # configuration the agent wrote there.
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "git").symlink_to("/bin/false")
        path = f"{self.folder / 'bin'}:{self.spec.environment['PATH']}"
        private = {"HOME": str(self.folder), "TMPDIR": str(self.temp_dir), "PATH": path}
        return CopilotClient(
            connection=RuntimeConnection.for_stdio(path=str(self.executable)),
            mode="empty",
            base_directory=str(self.folder),
            working_directory=str(self.folder),
            env=self.spec.environment | private,
            log_level=self.spec.log_level,
            use_logged_in_user=False,
            request_handler=self.gateway.handler(),
        )

    @property
    def is_running(self) -> bool:
        process = self.client._cli_process
        return process is not None and process.poll() is None

    @property
    def is_usable(self) -> bool:
        return self.is_running and not self.is_stale

    # https://github.com/github/copilot-sdk/issues/71
    def check(self, max_unanswered: int) -> None:
        """Ping the runtime, which dies without an event, and kill it if it is frozen."""
        self._unanswered_checks = self._unanswered_checks + 1 if self._ping.is_running else 0
        if self._unanswered_checks >= max_unanswered and (process := self.client._cli_process):
            log.warning("The Copilot runtime does not answer, and is killed")
            self.is_stale = True
            process.kill()
        elif self.is_running:
            self._ping.start(self._answer_ping)
            return
        set_if_pending(self.death, None)

    async def _answer_ping(self) -> None:
        try:
            await self.client.ping()
        except Exception as error:
            log.warning("The Copilot runtime has ended: %s", type(error).__name__)
            self.is_stale = True

    def explain(self, error: Exception, token: str = "") -> PipeError:
        """Turn the failure of a call to the runtime into an error for the user."""
        from copilot._jsonrpc import JsonRpcError

        if not isinstance(error, JsonRpcError):
            log.warning("A call to the Copilot runtime failed: %s", type(error).__name__)
            return RuntimeDiedError()
        # The runtime gives all its errors one code, so only the words show a refused token.
        # https://github.com/github/copilot-sdk/issues/1209
        found = re.search(r"\b(401|403|404|466|5\d\d)\b[^:]*:?(.*)", error.message, re.S)
        if token and found and int(found[1]) in (403, 404, OUTDATED_CLIENT):
            return copilot_refusal(int(found[1]), redact(provider_words(found[2].strip()), [token]))
        if token and found and found[1] == "401":
            return TokenRefusedError()
        return RuntimeCallError(redact(error.message, [token]))

    async def version(self) -> str:
        try:
            return (await self.client.get_status()).version
        except Exception as error:
            raise self.explain(error) from error

    async def copilot_listing(self, token: str) -> CopilotListing:
        """Return the model list for this token. A runtime fetches it only once."""
        from copilot.generated.rpc import ModelsListRequest

        if token not in self._model_names:
            request = ModelsListRequest.from_dict({"gitHubToken": token})
            try:
                found = await self.client.rpc.models.list(request, timeout=ANSWER_SECONDS)
            except Exception as error:
                raise self._explain_listing(error, token) from None
            if token in self.gateway.listings:
                self._model_names[token] = {model.id for model in found.models}
        if not (listing := self.gateway.listings.get(token)):
            raise self.gateway.listing_failures.get(token, TokenRefusedError())
        return listing

    async def name_of(self, model: str, token: str) -> str:
        """The name under which the runtime agrees to use an official model."""
        await self.copilot_listing(token)
        return model if model in self._model_names[token] else MODEL_ALIAS + model

    def _explain_listing(self, error: Exception, token: str) -> PipeError:
        if not isinstance(failure := self.explain(error, token), RuntimeCallError):
            return failure
        unexplained = UnreachableError(
            Say.copilot_listing, CopilotAccount.label, detail=failure.detail
        )
        return self.gateway.listing_failures.get(token, unexplained)

    async def stop(self) -> None:
        """Stop the process by force. That loses nothing, because its sessions are deleted too."""
        process = self.client._cli_process  # The SDK would leave its pipes open.
        await self._ping.cancel()
        if self.is_running:  # The SDK would log each call that it cuts short.
            await self.background_tasks.finish(1)
        await self.client.force_stop()
        await self.background_tasks.finish(ANSWER_SECONDS)
        self._writer.shutdown(wait=False, cancel_futures=True)
        await in_thread(self._clean_up, process)

    def _clean_up(self, process: Any) -> None:
        for pipe in (process.stdin, process.stdout, process.stderr) if process else ():
            pipe.close()
        remove_folder(self.folder)
        remove_folder(self.temp_dir)


def runtime_temp_dir(runtime_folder: Path) -> Path:
    """The state folder's path may be too long for the sandbox's sockets."""
    return Path(tempfile.gettempdir(), f"copilot-pipe-{runtime_folder.name[:12]}")
