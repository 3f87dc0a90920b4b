"""Reading what package indexes send: the links on a page, and what a package depends on."""

from __future__ import annotations

import html
import re
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple
from urllib.parse import quote, unquote

from copilot_pipe.config.package_names import project_name
from copilot_pipe.core.json_values import as_object, parse_json

LINK_TAG = re.compile(r"<a\s[^<]{0,4000}", re.I)
LINK_ATTRIBUTE = re.compile(r"""\s([\w-]{1,40})=(?:"([^"]*)"|'([^']*)'|([^\s"'>]+))""")
KEPT_ATTRIBUTES = ("data-requires-python", "data-yanked", "data-core-metadata")
FILE_HASH = re.compile(r"#\w+=[0-9a-fA-F]+$")
REQUIRES_DIST = re.compile(r"(?m)^Requires-Dist: *([\w.-]+)")
NPM_DEPENDENCIES = ("dependencies", "optionalDependencies", "peerDependencies")
LARGEST_METADATA = 50_000_000


class IndexLink(NamedTuple):
    name: str
    href: str  # No command sees it, since an index may put a token there.
    anchor: str  # The mirror's page has this in its place.


def index_link(href: str, attributes: dict[str, str]) -> IndexLink:
    name = unquote(re.split("[?#]", href)[0].rpartition("/")[2])
    digest = found[0] if (found := FILE_HASH.search(href)) else ""
    kept = (f' {k}="{html.escape(v)}"' for k, v in attributes.items() if k in KEPT_ATTRIBUTES)
    anchor = f'<a href="{quote(name, safe="+!")}{digest}"{"".join(kept)}>{html.escape(name)}</a>'
    return IndexLink(name, href.partition("#")[0], anchor)


def links_on(page: str) -> Iterator[IndexLink]:
    for tag in LINK_TAG.finditer(page):
        found = LINK_ATTRIBUTE.findall(tag[0])
        attributes = {key.lower(): html.unescape("".join(value)) for key, *value in found}
        yield index_link(attributes.get("href", ""), attributes)


def is_file_of(project: str, name: str) -> bool:
    return project_name(name).startswith(f"{project}-") and bool(
        re.match(r"\d", project_name(name)[len(project) + 1 :])
    )


def python_dependencies(file: IO[bytes]) -> set[str]:
    """Read a wheel, or its metadata alone. It blocks."""
    is_wheel = zipfile.is_zipfile(file)
    file.seek(0)
    if is_wheel:
        wheel = zipfile.ZipFile(file)
        names = (n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        file = next(map(wheel.open, names), file)
    text = file.read(LARGEST_METADATA).decode(errors="replace").partition("\n\n")[0]
    return set(map(project_name, REQUIRES_DIST.findall(text)))


def npm_dependencies(file: IO[bytes]) -> set[str]:
    """Read the record of all versions of a package. It blocks."""
    file.seek(0)
    versions = as_object(as_object(parse_json(file.read(LARGEST_METADATA))).get("versions"))
    lists = (as_object(one).get(kind) for one in versions.values() for kind in NPM_DEPENDENCIES)
    return {project_name(name) for names in lists for name in as_object(names)}
