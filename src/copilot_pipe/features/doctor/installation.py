"""What commands and the document program really find, inside their sandbox."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ServerError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.features.sandbox.access import Sandbox
from copilot_pipe.features.sandbox.launcher import SandboxFolders
from copilot_pipe.features.sandbox.libraries import has_pip
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.upkeep.requirements import REQUIREMENTS, missing_requirements

TRIED_MODULES = {"python-docx": "docx", "python-pptx": "pptx"}
NOT_FOR_COMMANDS = ("github-copilot-sdk", "genai-prices")
SYSTEM_PACKAGES = {"git": "git", "pandoc": "pandoc", "npm": "nodejs npm"}
TRIAL = """import json, shutil, sys
def fails(name):
    try:
        __import__(name)
    except Exception:
        return True
modules, programs = json.loads(sys.argv[1])
print(json.dumps([*filter(fails, modules), *(p for p in programs if not shutil.which(p))]))"""


def pip_command(*arguments: str) -> str:
    python, names = shlex.quote(sys.executable), shlex.join(arguments)
    line = f"{python} -m pip install" if has_pip() else f"uv pip install --python {python}"
    return code_span(f"{line} {names}")


def apt_command(packages: Iterable[str]) -> str:
    return code_span(
        f"apt-get update && apt-get install -y --no-install-recommends {' '.join(packages)}"
    )


async def lacking_in(sandbox: Sandbox, state_dir: Path) -> tuple[list[str], list[str]]:
    """Give the requirements that cannot be imported there, and the programs that are missing."""
    names = {re.split("[=~>]", requirement)[0]: requirement for requirement in REQUIREMENTS}
    modules = {
        TRIED_MODULES.get(n, n): one for n, one in names.items() if n not in NOT_FOR_COMMANDS
    }
    async with scratch_folder(state_dir) as folder:
        trial = OwnProgram(TRIAL, sandbox.confine(SandboxFolders(folder, folder)), 1 << 24)
        code, output = await trial.run(json.dumps([[*modules], [*SYSTEM_PACKAGES]]))
    if code:
        raise ServerError(Say.unexpected, detail=output.strip()[-300:])
    lacking = json.loads(output)
    libraries = [
        *await in_thread(missing_requirements),
        *(modules[n] for n in lacking if n in modules),
    ]
    return list(dict.fromkeys(libraries)), [name for name in lacking if name in SYSTEM_PACKAGES]
