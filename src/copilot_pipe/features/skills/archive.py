"""Reading skills out of a download. Nothing in it is written to disk."""

from __future__ import annotations

import asyncio
import bz2
import gzip
import io
import lzma
import re
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

import aiohttp

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.downloads import read_at_most
from copilot_pipe.core.encodings import decode_text
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.skills.loading import parse_skill
from copilot_pipe.openwebui.skill_rows import Skill, pack_skill_file
from copilot_pipe.workspace.paths import LONGEST_PATH

MAX_ARCHIVE_BYTES = 50_000_000  # The limit holds for both the packed and the unpacked size.
MAX_ARCHIVE_ENTRIES = 5_000
DEEPEST_ENTRY = 50
ENTRY_BYTES = 4_096  # A tar file spends up to this much on an entry's headers and padding.
ZIP_ENTRY_MARK = b"PK\x01\x02"
ARCHIVE_SECONDS = 120
GITHUB_FOLDER = re.compile(
    r"https://github\.com/([^/]+/[^/]+?)(?:\.git)?(?:/(?:tree|blob)/([^/]+)(/.*?)?)?(?:/SKILL\.md)?"
)


def archive_source(url: str) -> tuple[str, str]:
    """Give the address to fetch, and the folder to take from it."""
    found = GITHUB_FOLDER.fullmatch(url.rstrip("/")) if len(url) <= LONGEST_PATH else None
    if not found:
        return url, ""
    folder = (found[3] or "").removesuffix("/SKILL.md").strip("/")
    return f"https://codeload.github.com/{found[1]}/tar.gz/{found[2] or 'HEAD'}", folder


def archive_too_large() -> ToolError:
    return ToolError(f"The limit is {MAX_ARCHIVE_BYTES} bytes in {MAX_ARCHIVE_ENTRIES} entries.")


def plain_tar(data: bytes) -> bytes:
    """Unpack it here, because tarfile reads a header of any length into memory."""
    most = MAX_ARCHIVE_BYTES + MAX_ARCHIVE_ENTRIES * ENTRY_BYTES
    for mark, packer in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ", lzma)):
        if data.startswith(mark):
            with packer.open(io.BytesIO(data)) as file:
                data = file.read(most + 1)
            break
    if len(data) > most:
        raise archive_too_large()
    return data


def archive_entries(data: bytes) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield each entry's name, size and content. Links and folders have no content."""
    if zipfile.is_zipfile(io.BytesIO(data)):
        # zipfile lists every entry before it gives the first. Office files inside add marks.
        if data.count(ZIP_ENTRY_MARK) > 10 * MAX_ARCHIVE_ENTRIES:
            raise archive_too_large()
        with zipfile.ZipFile(io.BytesIO(data)) as bundle:
            for item in bundle.infolist():
                # zipfile unpacks the other methods without a bound, whatever size is declared.
                if item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ToolError("The zip file must use the usual compression, Deflate.")
                plain = not item.is_dir() and not stat.S_ISLNK(item.external_attr >> 16)
                yield item.filename, item.file_size, bundle.open(item) if plain else None
    else:
        with tarfile.open(fileobj=io.BytesIO(plain_tar(data)), mode="r:") as tar:
            for member in tar:
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def read_archive(data: bytes, folder: str = "") -> list[Skill]:
    files, total = {}, 0
    for count, (name, size, content) in enumerate(archive_entries(data), 1):
        path, total = PurePosixPath(name.replace("\\", "/")), total + size
        if path.is_absolute() or ".." in path.parts or len(name) > LONGEST_PATH:
            raise ToolError(f"The archive holds a path that leaves it: {name}")
        if total > MAX_ARCHIVE_BYTES or count > MAX_ARCHIVE_ENTRIES:
            raise archive_too_large()
        if len(path.parts) > DEEPEST_ENTRY:
            raise ToolError(f"The archive nests more than {DEEPEST_ENTRY} folders.")
        if content and PurePosixPath(*path.parts[1:]).is_relative_to(folder):
            files[path] = content.read(size)
    skills = {}
    for main in (path for path in files if path.name == "SKILL.md"):
        text = decode_text(files[main])
        skills[main.parent] = parse_skill(text, main.parent.name or "skill")
    if not skills:
        raise ToolError("The archive holds no SKILL.md.")
    for path in files:  # Each other file belongs to the nearest skill above it.
        owner = next((parent for parent in path.parents if parent in skills), None)
        if owner and path.name != "SKILL.md":
            skills[owner].files.append(pack_skill_file(str(path.relative_to(owner)), files[path]))
    return list(skills.values())


async def download_skills(http: aiohttp.ClientSession, url: str) -> list[Skill]:
    address, folder = archive_source(url.strip())
    async with asyncio.timeout(ARCHIVE_SECONDS), http.get(address) as response:
        if response.status != 200:
            raise ToolError(f"The download was answered with status {response.status}.")
        data = await read_at_most(response, MAX_ARCHIVE_BYTES + 1)
    if len(data) > MAX_ARCHIVE_BYTES:
        raise ToolError(f"The download is larger than {MAX_ARCHIVE_BYTES} bytes.")
    return await in_thread(read_archive, data, folder)
