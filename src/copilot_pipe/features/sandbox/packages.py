"""install_packages: the pipe fetches wheels, and pip installs them offline in the sandbox."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.config.package_names import (
    EVERY_PACKAGE,
    only_allowed,
    project_name,
    read_packages,
)
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import file_lock, remove_folder
from copilot_pipe.core.errors import SettingError, ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.sandbox.access import Sandbox
from copilot_pipe.features.sandbox.home import OWN_PREFIX, libraries_in, outdated_libraries
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.openwebui.server import HostServer
from copilot_pipe.workspace.paths import read_inside, save_inside
from copilot_pipe.workspace.quota import UserStorage, measure_folder

WHEEL_FETCHER = (Path(__file__).parents[2] / "programs/fetch_wheels.py").read_text()
WHEEL_INSTALLER = (Path(__file__).parents[2] / "programs/install_wheels.py").read_text()
VERSION_CLAUSE = r" *(?:[<>]=?|[=!~]=) *\d[\w.*+!]* *"
REQUIREMENT = re.compile(
    rf"([a-z0-9][\w.-]*)(?:\[[\w, -]+\])?(?:{VERSION_CLAUSE}(?:,{VERSION_CLAUSE})*)?", re.I | re.A
)
NEXT_NAME = re.compile(r" *, *(?=[a-z])(?![^\[]*\])", re.I)  # Models send several in one text.
ARCHIVE_NAME = re.compile(r"\.(whl|zip|tar|t[gbxl]z|gz|bz2|xz|lz|lzma) *(\[|$)", re.I)
# The host's options are meant for `pip install`, and `pip download` refuses these.
INSTALL_OPTION = re.compile(r"-U|--(upgrade|user|force-|break-|no-warn|no-compile|root-user).*")
FETCH_OPTIONS = "--only-binary=:all: --no-input --no-cache-dir --disable-pip-version-check -q"
RESOLVED_FIELDS = re.compile(r"(?m)^(?:Name|Version|Requires-Dist|Provides-Extra): .*")
LONGEST_METADATA = 200_000
BLOCK_BYTES, COMPILED_GROWTH = 4_096, 3  # Bytecode triples the size of a module.


class InstallPackages(BaseModel):
    packages: list[str] = Field([], max_length=50, description="As name or name==1.2")
    reset: bool = Field(False, description="First remove all that were installed earlier")


def installable_names(context: ToolContext, server: HostServer) -> set[str]:
    """A mistake in PACKAGE_INSTALLS allows nothing, and stops nothing else that the agent does."""
    if server.is_offline():
        return set()
    try:
        return read_packages(context.settings.admin.PACKAGE_INSTALLS)
    except SettingError as error:
        context.reply.notice(Text(Say.installs_are_off, cause=error.text))
        return set()


def download_options(server: HostServer) -> list[str]:
    return [option for option in server.pip_options() if not INSTALL_OPTION.fullmatch(option)]


def check_requirement(requirement: str, allowed: set[str]) -> None:
    found = REQUIREMENT.fullmatch(requirement)
    if not found or ARCHIVE_NAME.search(requirement):
        raise ToolError(f"{requirement} is not a name with an optional version, such as six==1.17.")
    if not {EVERY_PACKAGE, project_name(found[1])} & allowed:
        raise ToolError(only_allowed(allowed))


def installed_size(wheel: Path) -> int:
    with zipfile.ZipFile(wheel) as archive:
        sizes = [(item.filename, item.file_size + BLOCK_BYTES) for item in archive.infolist()]
    return sum(size * (COMPILED_GROWTH if name.endswith(".py") else 1) for name, size in sizes)


def pip_failure(errors: str) -> ToolError:
    """The index's address may hold a token, so no address is passed on."""
    errors = re.sub(r"\b\w+://\S+|(?<=host=)\S+|(?<=url: )\S+|(?<=': )/\S*", "…", errors)
    return ToolError(f"pip failed. Only wheels can be installed.\n{errors.strip()[-1_000:]}")


def whole_packages(root: Path, libraries: str) -> dict[str, str]:
    """Give the head of each package's metadata, by project. A command may have written these.

    pip writes INSTALLER after a package's files, so a record without it is not a whole package.
    """
    found = {}
    for mark in Path(libraries).glob("*.dist-info/INSTALLER"):
        path = str(mark.with_name("METADATA"))
        with contextlib.suppress(OSError, ToolError), read_inside(root, path) as file:
            text = file.read(LONGEST_METADATA).decode(errors="replace").partition("\n\n")[0]
            name = project_name(mark.parent.stem.partition("-")[0])
            found[name] = "\n".join(RESOLVED_FIELDS.findall(text))
    return found


def write_records(prefix: Path, folder: Path) -> None:
    """pip runs outside the sandbox, so it reads copies of the user's records, and no code."""
    for name, metadata in whole_packages(prefix, libraries_in(prefix)).items():
        record = f"{name.replace('-', '_')}.dist-info/METADATA"
        save_inside(folder, record, f"Metadata-Version: 2.1\n{metadata}".encode())


def needed_pins(report: Path) -> list[str]:
    needed = (item["metadata"] for item in json.loads(report.read_bytes())["install"])
    return sorted(f"{project_name(item['name'])}=={item['version']}" for item in needed)


def shadow_note(workspace: Path, requirements: list[str]) -> str:
    asked = {project_name(re.split(r"[^\w.-]", text)[0]) for text in requirements}
    own = asked & whole_packages(workspace, libraries_in(workspace / OWN_PREFIX)).keys()
    note = f" This chat imports its own {', '.join(sorted(own))} first. Use pip to change that."
    return note if own else ""


@dataclass(frozen=True, repr=False)
class Installation:
    folder: Path  # The wheels lie here.
    room: int
    options: list[str]

    def require_room(self, size: int) -> None:
        if size > self.room:
            raise ToolError(f"Only {max(self.room, 0) >> 20} MB of the user's storage are left.")

    async def fetch(self, *arguments: object) -> None:
        def check() -> None:
            self.require_room(measure_folder(self.folder).size)

        unconfined = Confinement(SandboxFolders(self.folder, self.folder))
        fetcher = OwnProgram(WHEEL_FETCHER, unconfined, self.room + 1, os.environ, check)
        code, errors = await fetcher.run(
            self.folder, *arguments, *self.options, *FETCH_OPTIONS.split()
        )
        if code:
            self.require_room(self.room + (os.strerror(errno.EFBIG) in errors))
            raise pip_failure(errors)

    async def install(self, sandbox: Sandbox, prefix: Path, storage: UserStorage) -> None:
        wheels = await in_thread(lambda: list(self.folder.glob("*.whl")))
        self.require_room(await in_thread(lambda: sum(map(installed_size, wheels))))
        await in_thread(prefix.mkdir, parents=True, exist_ok=True)
        folders = SandboxFolders(self.folder, self.folder, prefix, installs=True)
        installer = OwnProgram(WHEEL_INSTALLER, sandbox.confine(folders), self.room)
        code, errors = await installer.run(prefix, libraries_in(prefix), *wheels)
        await in_thread(storage.measure, prefix)
        if code:
            raise pip_failure(errors)


class UserPackages:
    """The packages that all of one user's chats import."""

    def __init__(
        self, context: ToolContext, server: HostServer, sandbox: Sandbox, prefix: Path
    ) -> None:
        self._context, self._sandbox, self._prefix = context, sandbox, prefix
        self._state_dir, self._options = context.settings.state_dir, download_options(server)
        # The chat may be another's.
        self._storage = replace(context.workspace.storage, user=prefix.name)
        self._allowed = installable_names(context, server)
        self._lock_file = self._state_dir / "locks" / f"packages-{prefix.name}"

    def tool(self) -> AgentTool:
        description = "Install Python packages for all of the user's chats."
        if EVERY_PACKAGE not in self._allowed:
            description += f" Allowed: {', '.join(sorted(self._allowed))}."
        details = "" if self._sandbox.has_localhost else "Use it instead of pip."
        return typed_tool(
            "install_packages", description, InstallPackages, self._run, details=details
        )

    async def restore(self) -> str:
        """Install again what an earlier Python had, and free its room. Name what is lost."""
        if not await in_thread(lambda: outdated_libraries(self._prefix.resolve())):
            return ""
        async with file_lock(self._lock_file):
            for folder in await in_thread(outdated_libraries, prefix := self._prefix.resolve()):
                had = await in_thread(whole_packages, prefix, str(folder / "site-packages"))
                if lost := await self._reinstall(had):
                    return (
                        f"\n[The server's Python has changed, and these did not come back: {lost}]"
                    )
                await in_thread(remove_folder, folder)
                await in_thread(self._storage.measure, self._prefix)
        return ""

    async def _reinstall(self, had: dict[str, str]) -> str:
        """The same versions are tried first. An old one may have no wheel for this Python."""
        names = [
            name
            for name in had
            if {EVERY_PACKAGE, name} & self._allowed and REQUIREMENT.fullmatch(name)
        ]
        versions = {name: re.findall(r"(?m)^Version: ([\w.+!]+)", had[name]) for name in names}
        pins, failure = ["==".join([name, *versions[name][:1]]) for name in names], ""
        for requirements in (pins, names) if names else ():
            try:
                await self._install(requirements)
            except ToolError as error:
                failure = f"{', '.join(names)}. {error}"
            else:
                return ""
        return failure

    async def _run(self, given: InstallPackages) -> ToolOutput:
        requirements = [part for text in given.packages for part in NEXT_NAME.split(text.strip())]
        for requirement in requirements:
            check_requirement(requirement, self._allowed)
        async with file_lock(self._lock_file):
            if given.reset:  # The folder itself stays, because running sandboxes hold it.
                await in_thread(lambda: list(map(remove_folder, self._prefix.glob("*"))))
                await in_thread(self._storage.measure, self._prefix)
            if not requirements:
                return ToolOutput("They are removed." if given.reset else "No package was named.")
            pins = await self._install(requirements)
        note = await in_thread(shadow_note, await self._context.workspace.path(), requirements)
        done = f"Installed {', '.join(pins)}, for all of this user's chats."
        return ToolOutput((done if pins else "They are installed already.") + note)

    async def _install(self, requirements: list[str]) -> list[str]:
        """Give the pins of what had to be installed."""
        reply = self._context.reply
        async with scratch_folder(self._state_dir) as folder:
            reply.progress(Text(Say.fetching_packages, names=", ".join(requirements)))
            job = Installation(
                folder, (await in_thread(self._storage.free_space)).size, self._options
            )
            job.require_room(BLOCK_BYTES)
            await in_thread(write_records, self._prefix, folder)
            await job.fetch("install", "--dry-run", "--report", folder / "report", *requirements)
            if pins := await in_thread(needed_pins, folder / "report"):
                await job.fetch("download", "--no-deps", "--dest", folder, *pins)
                reply.progress(Text(Say.installing_packages, names=", ".join(pins)))
                await job.install(self._sandbox, self._prefix, self._storage)
        return pins
