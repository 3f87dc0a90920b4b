"""Runtime: one Copilot runtime process, with a private folder and a minimal environment."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import signal
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aiohttp
from yarl import URL

from .endpoints import read_choice
from .errors import PipeError, log
from .gateway import Gateway
from .settings import Settings
from .store import remove_folder, runtime_temp_dir
from .typed_input import read_pairs

if TYPE_CHECKING:
    from copilot import CopilotClient

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
INHERITED_VARIABLES = (
    *("LANG", "TZ", "NO_PROXY", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
LOG_LEVELS = ("error", "none", "warning", "info", "debug", "all")
ANSWER_SECONDS = 30


@dataclass(frozen=True)
class RuntimeSpec:
    """Everything that shapes the process. When it changes, the runtime is replaced."""

    executable: str
    pipe_dir: Path
    state_dir: Path
    log_level: Any
    sandbox_network: bool
    environment: dict[str, str] = field(repr=False)


def runtime_spec(settings: Settings) -> RuntimeSpec:
    admin = settings.admin
    environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
    environment["MALLOC_ARENA_MAX"] = "1"  # it has a thread per session; arenas cost a tenth more
    environment |= {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    if authority := os.environ.get("AIOHTTP_CLIENT_SSL_CERT_FILE"):
        environment["NODE_EXTRA_CA_CERTS"] = authority
    for name in filter(os.environ.get, PROXY_VARIABLES):
        # The agent's shell inherits this environment, so a proxy's password stays out.
        proxy = os.environ[name]
        environment[name] = str(URL(proxy if "://" in proxy else f"http://{proxy}").with_user(None))
    return RuntimeSpec(
        executable=admin.COPILOT_CLI_PATH.strip(" \t\r\n\"'")
        or os.environ.get("COPILOT_CLI_PATH", ""),
        pipe_dir=settings.pipe_dir,
        state_dir=settings.state_dir,
        log_level=read_choice("LOG_LEVEL", admin.LOG_LEVEL, LOG_LEVELS),
        sandbox_network=admin.SANDBOX_NETWORK,
        environment=environment | read_pairs("CUSTOM_ENV_VARS", admin.CUSTOM_ENV_VARS),
    )


def end_commands(variable: str, value: object) -> None:
    """Kill what the agent's shell left behind, known by a variable that it inherited from us."""
    marker = f"{variable}={value}".encode()
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):  # it has just ended, or belongs to someone else
            if marker in environ.read_bytes().split(b"\0"):
                os.kill(int(environ.parent.name), signal.SIGKILL)


class Runtime:
    """Its folder is its own: no two processes ever write one session log."""

    client: CopilotClient

    def __init__(self, spec: RuntimeSpec, executable: Path, http: aiohttp.ClientSession) -> None:
        self.spec = spec
        self.executable = executable
        self.is_stale = False
        self.gateway = Gateway(http)
        self.folder = spec.state_dir / "runtimes" / uuid.uuid4().hex
        self.temp_dir = runtime_temp_dir(self.folder)

    async def start(self) -> None:
        self.client = await asyncio.to_thread(self._prepare)
        try:
            await asyncio.wait_for(self.client.start(), ANSWER_SECONDS)
        except Exception as error:
            await self.stop()
            raise PipeError("start_failed", path=self.executable, detail=repr(error)) from error
        # The SDK reads each message's header byte by byte, and waits for the GIL after each.
        process: Any = self.client._cli_process
        process.stdout = io.BufferedReader(process.stdout)

    def _prepare(self) -> CopilotClient:
        from copilot import CopilotClient, RuntimeConnection

        self.folder.mkdir(mode=0o700, parents=True)
        self.temp_dir.mkdir(mode=0o700)
        # The runtime would run git in each workspace, outside the sandbox, under whatever
        # configuration the agent wrote there. The agent's own shell gets the real one.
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

    async def is_alive(self) -> bool:
        """A runtime that dies sends no event."""
        try:
            await asyncio.wait_for(self.client.ping(), ANSWER_SECONDS)
        except Exception as error:
            log.warning("The Copilot runtime does not answer: %r", error)
            self.is_stale = True
            return False
        return True

    async def stop(self) -> None:
        """No need to be gentle: its sessions are a cache, and are deleted with it."""
        process = self.client._cli_process  # the SDK leaves its pipes to the garbage collector
        await self.client.force_stop()
        await asyncio.to_thread(self._clean_up, process)

    def _clean_up(self, process: Any) -> None:
        end_commands("COPILOT_HOME", self.folder)
        for pipe in (process.stdin, process.stdout, process.stderr) if process else ():
            pipe.close()
        remove_folder(self.folder)
        remove_folder(self.temp_dir)
