"""A likeness of the workspace without links, which no running command can change. It blocks."""

import contextlib
import os
import stat
from pathlib import Path

from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.features.files.text_files import LARGEST_TEXT
from copilot_pipe.workspace.paths import HOME_FOLDER, read_inside, resolved_inside

UNSEARCHED_FOLDERS = (".git", HOME_FOLDER)


def without_links(root: Path, arguments: Json) -> Json:
    """Give a call's paths as the snapshot has them."""

    def real(path: str) -> str:
        return "." if (root / path).resolve() == root else resolved_inside(root, path)

    given = {key: arguments[key] for key in ("path", "paths") if arguments.get(key)}
    return arguments | {
        key: list(map(real, value)) if isinstance(value, list) else real(value)
        for key, value in given.items()
    }


def snapshot(root: Path, target: Path) -> None:
    """The walk holds each folder open and follows no link. Hard links make it cheap."""
    for place, folders, files, descriptor in os.fwalk(root):
        copy = target / os.path.relpath(place, root)
        copy.mkdir(exist_ok=True)
        if copy.name in UNSEARCHED_FOLDERS:  # An empty .git still makes ripgrep obey .gitignore.
            folders.clear()
            continue
        for name in files:
            try:
                os.link(name, copy / name, src_dir_fd=descriptor, follow_symlinks=False)
            except FileNotFoundError:  # The command has just removed it.
                continue
            except OSError:  # The workspace is on another disk, or its files are another user's.
                copy_file(root, str((copy / name).relative_to(target)), copy / name)
            else:
                if not stat.S_ISREG((copy / name).lstat().st_mode):
                    (copy / name).unlink()


def copy_file(root: Path, path: str, target: Path) -> None:
    with contextlib.suppress(ToolError, FileNotFoundError), read_inside(root, path) as file:
        target.write_bytes(file.read(LARGEST_TEXT))
