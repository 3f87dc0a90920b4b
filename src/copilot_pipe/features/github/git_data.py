"""A clone's `.git` as mere data.

The agent has written it, so git never runs on it outside the sandbox. Its objects and branches are
copied into a private folder, and what git has fetched there is copied back.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.github.git import Git
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import (
    open_inside,
    relative_inside,
    save_inside,
    unlink_inside,
    write_inside,
)
from copilot_pipe.workspace.quota import real_size

GIT_DATA = re.compile(
    r"HEAD|shallow|packed-refs|config|refs/(heads|remotes)/.+"
    r"|objects/(\w\w/\w+|pack/[\w-]+\.(pack|idx))"
)
MOST_GIT_FILES = 200_000


def git_data_names(job: FileJob, folder: Path) -> list[str]:
    names, seen = list[str](), 0
    for top, folders, files in os.walk(folder):
        job.check()
        if (seen := seen + len(folders) + len(files)) > MOST_GIT_FILES:
            raise ToolError(f".git holds more than {MOST_GIT_FILES:,} files. Run git gc first.")
        paths = (os.path.join(top, name).removeprefix(f"{folder}/") for name in files)
        names += filter(GIT_DATA.fullmatch, paths)
    return names


def copy_git_data(job: FileJob, workspace: Path, path: str, git: Git) -> None:
    """Copy a clone's objects and branches, but no link, hook or alternate. It blocks."""
    folder, size = relative_inside(workspace, os.path.join(path, ".git")), 0
    names = git_data_names(job, workspace / folder)
    if "HEAD" not in names or (workspace / folder).is_symlink():
        raise ToolError(f"{path} is not the top folder of a clone.")
    (git.folder / "copy" / "refs").mkdir(parents=True)  # git knows a repository by this.
    for name in names:
        job.check()
        # The clone's config is only read, so it lies where git does not look.
        target = git.folder / ("settings" if name == "config" else f"copy/{name}")
        target.parent.mkdir(parents=True, exist_ok=True)
        source = os.fdopen(open_inside(workspace, f"{folder}/{name}", os.O_RDONLY), "rb")
        with source, target.open("wb") as copy:
            for chunk in job.chunks(source):
                git.require_room(size := size + real_size(copy.write(chunk)))


async def cloned_from(git: Git) -> tuple[str, str]:
    """Give the address and the branch that the copied clone names as its origin."""
    reading = ("config", "--no-includes", "--file", "settings", "--get")
    url, refspec = [await git.ask(*reading, f"remote.origin.{key}") for key in ("url", "fetch")]
    branch = re.match(r"\+?refs/heads/(\w[^\s:*]*):", refspec)
    return url, branch[1] if branch else ""


def copy_back(job: FileJob, workspace: Path, path: str, git: Git, ref: str) -> None:
    """Objects come before the branch that needs them, so Stop leaves a whole clone. It blocks."""
    folder, copy = relative_inside(workspace, os.path.join(path, ".git")), git.folder / "copy"
    for index in copy.glob("objects/pack/*.idx"):
        if not os.path.lexists(workspace / folder / index.relative_to(copy)):
            for file in (index.with_suffix(".pack"), index):
                name = f"{folder}/{file.relative_to(copy)}"
                with (
                    file.open("rb") as source,
                    write_inside(workspace, name, replace=True) as target,
                ):
                    target.writelines(job.chunks(source) if file != index else [source.read()])
    if (copy / "shallow").exists():
        save_inside(workspace, f"{folder}/shallow", (copy / "shallow").read_bytes(), replace=True)
    elif os.path.lexists(workspace / folder / "shallow"):
        unlink_inside(workspace, f"{folder}/shallow")
    if (copy / ref).exists():
        save_inside(workspace, f"{folder}/{ref}", (copy / ref).read_bytes(), replace=True)
