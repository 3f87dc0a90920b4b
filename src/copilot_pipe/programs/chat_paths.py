"""Runs when Python starts in a command, and decides which copy of a library is imported.

The chat's own packages come first, then the project that the command works on, the user's packages
and the server's libraries. A virtual environment that a command has made is left as it is.
"""

import os
import site
import sys

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def project_folders(workspace: str) -> list[str]:
    """Find the projects that hold the current folder, or a path among the arguments."""
    found = list[str]()
    for place in (".", *sys.orig_argv[1:10]):
        folder = os.path.abspath(place.partition("::")[0][:1_000])
        while f"{folder}/".startswith(f"{workspace}/") and "/.home/" not in folder:
            if any(os.path.isfile(f"{folder}/{name}") for name in PROJECT_FILES):
                found += filter(os.path.isdir, (f"{folder}/src", f"{folder}/lib", folder))
                break
            folder = os.path.dirname(folder)
    return list(dict.fromkeys(found))


def forget_unfinished() -> None:
    """pip writes INSTALLER after a package's files, but takes any record for a whole package."""
    import shutil
    import sysconfig

    for entry in os.scandir(sysconfig.get_path("purelib")):
        if entry.name.endswith(".dist-info") and not os.path.exists(f"{entry.path}/INSTALLER"):
            shutil.rmtree(entry.path, ignore_errors=True)


def arrange(workspace: str, own: str, users: str, server_prefix: str, *servers: str) -> None:
    is_pip = any(os.path.basename(word) in ("pip", "pip3") for word in sys.orig_argv[1:5])
    if is_pip and sys.prefix.startswith(f"{workspace}/"):
        forget_unfinished()
    is_servers = sys.prefix == server_prefix  # A script of the server's, such as pytest, has it.
    if not (is_servers or own.startswith(f"{sys.prefix}/lib/")):
        return
    if is_servers:
        sys.path[:] = [path for path in sys.path if path not in servers]
        site.addsitedir(own)
    # pip would take a project's build files for an installed package.
    sys.path += [] if is_pip else project_folders(workspace)
    for folder in filter(None, (users, *servers)):
        sys.path.append(folder) if is_servers and folder != users else site.addsitedir(folder)
    # An editable package has a finder, which would be asked only after the server's libraries.
    sys.meta_path.sort(key=lambda finder: "editable" not in repr(finder).lower())


# pip builds a package with the very libraries that it asks for.
if __spec__ and "pip-build-env" not in os.environ.get("PYTHONPATH", ""):
    with open(f"{os.path.dirname(str(__spec__.origin))}/places", encoding="utf-8") as places:
        arrange(*places.read().split("\n"))
