"""install_packages: the pipe fetches wheels, and pip installs them offline in the sandbox."""

from __future__ import annotations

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
from copilot_pipe.config.package_names import EVERY_PACKAGE, project_name, read_packages
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import file_lock, remove_folder
from copilot_pipe.core.errors import SettingError, ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.sandbox.access import Sandbox
from copilot_pipe.features.sandbox.environment import libraries_in
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.openwebui.server import HostServer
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


def check_requirement(requirement: str, allowed: set[str]) -> None:
    found = REQUIREMENT.fullmatch(requirement)
    if not found or ARCHIVE_NAME.search(requirement):
        raise ToolError(f"{requirement} is not a name with an optional version, such as six==1.17.")
    if not {EVERY_PACKAGE, project_name(found[1])} & allowed:
        raise ToolError(f"The admin allows only {', '.join(sorted(allowed))} (PACKAGE_INSTALLS).")


def installed_size(wheel: Path) -> int:
    with zipfile.ZipFile(wheel) as archive:
        sizes = [(item.filename, item.file_size + BLOCK_BYTES) for item in archive.infolist()]
    return sum(size * (COMPILED_GROWTH if name.endswith(".py") else 1) for name, size in sizes)


def pip_failure(errors: str) -> ToolError:
    """The index's address may hold a token, so no address is passed on."""
    errors = re.sub(r"\b\w+://\S+|(?<=host=)\S+|(?<=url: )\S+|(?<=': )/\S*", "…", errors)
    return ToolError(f"pip failed. Only wheels can be installed.\n{errors.strip()[-1_000:]}")


def missing_pins(report: Path, prefix: Path) -> list[str]:
    """List the pins that the user lacks. Folder names tell, as pip must not read those packages."""
    needed = (item["metadata"] for item in json.loads(report.read_bytes())["install"])
    pins = {f"{project_name(item['name'])}=={item['version']}" for item in needed}
    found = (path.stem.rpartition("-") for path in Path(libraries_in(prefix)).glob("*.dist-info"))
    return sorted(pins - {f"{project_name(name)}=={version}" for name, _, version in found})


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
        code, errors = await fetcher.run(*arguments, *self.options, *FETCH_OPTIONS.split())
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


def install_packages_tool(
    context: ToolContext, server: HostServer, sandbox: Sandbox, prefix: Path
) -> AgentTool:
    state_dir, allowed = context.settings.state_dir, installable_names(context, server)
    storage = replace(context.workspace.storage, user=prefix.name)  # The chat may be another's.
    options = [o for o in server.pip_options() if not INSTALL_OPTION.fullmatch(o)]

    async def install(given: InstallPackages) -> ToolOutput:
        requirements = [part for text in given.packages for part in NEXT_NAME.split(text.strip())]
        for requirement in requirements:
            check_requirement(requirement, allowed)
        lock = file_lock(state_dir / "locks" / f"packages-{prefix.name}")
        async with lock, scratch_folder(state_dir) as folder:
            if given.reset:  # The folder itself stays, because running sandboxes hold it.
                await in_thread(lambda: list(map(remove_folder, prefix.glob("*"))))
                await in_thread(storage.measure, prefix)
            if not requirements:
                return ToolOutput("They are removed." if given.reset else "No package was named.")
            context.reply.progress(Text(Say.fetching_packages, names=", ".join(requirements)))
            job = Installation(folder, (await in_thread(storage.free_space)).size, options)
            job.require_room(BLOCK_BYTES)
            await job.fetch("install", "--dry-run", "--report", folder / "report", *requirements)
            if not (pins := await in_thread(missing_pins, folder / "report", prefix)):
                return ToolOutput("They are installed already.")
            await job.fetch("download", "--no-deps", "--dest", folder, *pins)
            context.reply.progress(Text(Say.installing_packages, names=", ".join(pins)))
            await job.install(sandbox, prefix, storage)
        return ToolOutput(f"Installed {', '.join(pins)}, for all of this user's chats.")

    description = "Install Python packages for the shell."
    description += "" if EVERY_PACKAGE in allowed else f" Allowed: {', '.join(sorted(allowed))}."
    return typed_tool(
        "install_packages", description, InstallPackages, install, details="Use it instead of pip."
    )
