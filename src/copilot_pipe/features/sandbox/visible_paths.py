"""What a confined command may read outside its workspace."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from copilot_pipe.config.settings import Settings
from copilot_pipe.features.sandbox.libraries import server_libraries

SYSTEM_FOLDERS = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/var/cache/fontconfig",
    *("/var/spool/libreoffice", "/var/lib/libreoffice"),
)
# Services keep passwords elsewhere in /etc.
PUBLIC_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "nsswitch.conf", "fonts"),
    *("mime.types", "localtime", "ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    *("libreoffice", "papersize", "services", "protocols"),
    # pip fails if it finds one of these and cannot read it.
    *("os-release", "debian_version", "lsb-release", "redhat-release", "alpine-release"),
)


# npm and pip keep their indexes' credentials here if they are installed under /usr.
INDEX_SETTINGS = ("/usr/etc/npmrc", "/usr/local/etc/npmrc", "/usr/pip.conf", "/usr/local/pip.conf")


def public_parts(folder: Path, private: list[Path]) -> Iterator[Path]:
    """Yield the folder or, if it holds a private path, everything beside that path."""
    real = folder.resolve()
    if not any(path.is_relative_to(real) for path in private):
        yield folder
    elif real not in private and not folder.is_symlink():
        for child in folder.iterdir():
            yield from public_parts(child, private)


@dataclass(frozen=True)
class VisiblePaths:
    paths: list[Path]
    links: dict[Path, str]  # On many systems /bin only points into /usr.
    is_whole: bool  # No folder had to be split round a private path.


def visible_paths(settings: Settings) -> VisiblePaths:
    """Find the system's programs and the server's Python. It blocks."""
    private = [
        path.resolve() for path in (*settings.private_paths, settings.pipe_dir) if path.exists()
    ]
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    system = [Path(name) for name in SYSTEM_FOLDERS]
    links = {path: os.readlink(path) for path in system if path.is_symlink()}
    roots = [path for path in system if path not in links]
    python = {prefix / part for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg")}
    python |= {Path(p) for p in server_libraries() if not any(map(Path(p).is_relative_to, python))}
    roots += [path for path in sorted(python) if not any(map(path.is_relative_to, system))]
    roots = [
        root for root in (*roots, *(Path("/etc", name) for name in PUBLIC_ETC)) if root.exists()
    ]
    paths = [part for root in roots for part in public_parts(root, private) if part.exists()]
    secret = list(filter(Path.exists, map(Path, INDEX_SETTINGS)))
    shown = [part for path in paths for part in public_parts(path, secret) if part.exists()]
    return VisiblePaths(shown, links, paths == roots)
