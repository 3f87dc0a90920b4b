"""Installs wheels in the sandbox. Its arguments are the prefix, its libraries and the wheels.

pip works in the temporary folder, so Stop leaves what was installed as it was. The files then move
in, and a package's record comes last, so a package that is cut short counts as missing.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

prefix, libraries, *wheels = sys.argv[1:]
os.umask(0o022)  # Each reply's commands may have another user id.
staging = Path(tempfile.mkdtemp())
options = ["-q", "--no-index", "--no-deps", "-I", "--prefix", str(staging)]
pip = [sys.executable, "-P", "-W", "ignore", "-m", "pip"]
if code := subprocess.call([*pip, "install", *options, *wheels]):
    sys.exit(code)
for name in (Path(wheel).name.partition("-")[0] for wheel in wheels):
    for earlier in list(importlib.metadata.distributions(name=name, path=[libraries])):
        files = [Path(libraries, file) for file in earlier.files or ()]
        for record in {file.parent for file in files if file.match("*.dist-info/RECORD")}:
            shutil.rmtree(record)
        for file in files:
            file.unlink(missing_ok=True)
records = list(Path(staging, os.path.relpath(libraries, prefix)).glob("*.dist-info"))
staged = [path for path in staging.rglob("*") if path.is_file()]
for path in [*(file for file in staged if set(records).isdisjoint(file.parents)), *records]:
    target = Path(prefix, path.relative_to(staging))
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir():  # An earlier release may have left a record unfinished.
        shutil.rmtree(target)
    shutil.move(path, target)
