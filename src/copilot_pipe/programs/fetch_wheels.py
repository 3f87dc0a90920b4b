"""Runs pip outside the sandbox, where nothing that it fetches may run.

The first argument is a folder with records of the user's packages, which count as installed.
"""

import runpy
import sys
from typing import Any

from pip._internal.req.req_install import InstallRequirement

accept = InstallRequirement.__init__


def accept_names_only(self: Any, req: Any, *rest: Any, **options: Any) -> None:
    """A wheel can depend on an address, which pip would fetch and build despite --only-binary."""
    if req is None or req.url:
        sys.exit("ERROR: A dependency is an address, and only the index's wheels are fetched.")
    accept(self, req, *rest, **options)


def refuse_programs(event: str, _: object) -> None:
    if event == "subprocess.Popen":  # pip would start a build so.
        raise PermissionError("no program may run while wheels are fetched")


InstallRequirement.__init__ = accept_names_only
sys.path.insert(1, sys.argv.pop(1))  # pip drops the first entry if that is the working folder.
sys.addaudithook(refuse_programs)
runpy.run_module("pip", run_name="__main__")
