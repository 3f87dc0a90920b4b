"""Reading OpenDocument, RTF, e-books and e-mail."""

from __future__ import annotations

import bisect
import email.policy
import io
import itertools
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .cells import cell_text
from .common import Lines, Unreadable, chosen, csv_line, require
from .sheets import row_blocks

PANDOC_OUTPUT = "gfm-raw_html+footnotes"
MAIL_HEADERS = ("From", "To", "Cc", "Date", "Subject")
OUTLOOK_HEADERS = {"From": 0x0C1A, "Sender": 0x0C1F, "To": 0x0E04, "Cc": 0x0E03}
# Groups of rows can nest, while a row inside a cell belongs to another table.
OPEN_ROWS = ".//table:table-row[count(ancestor::table:table) = {depth}]"
ReadAttached = Callable[[str, bytes], Lines]


def by_pandoc(content: bytes, kind: str) -> str:
    line = ["pandoc", "--sandbox", "--wrap=none", f"--from={kind}", f"--to={PANDOC_OUTPUT}"]
    if not shutil.which("pandoc"):
        raise Unreadable(f"the server lacks pandoc, which reads .{kind}")
    ran = subprocess.run(line, input=content, capture_output=True)
    if ran.returncode:
        raise Unreadable(f"it is damaged or incomplete ({ran.stderr.decode()[:200].strip()})")
    text = re.sub(r"!\[(.*?)\]\(.*?\)", r"[Picture, not read: \1]", ran.stdout.decode())
    return re.sub(r"\\(\W)", r"\1", re.sub(r" {2,}(?=\|)|(?<=---)-+", "", text)).rstrip()


def read_rtf(content: bytes) -> Lines:
    require("striprtf")
    from striprtf.striprtf import rtf_to_text

    yield "[Pictures, headers and notes in .rtf are not read.]"
    # Word writes a character outside the BMP as two escapes.
    text = rtf_to_text(content.decode("latin-1"), errors="replace")
    yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").rstrip()


def open_links(element: Any) -> str:
    return "".join(f" <{link.url}>" for link in element.get_elements(".//text:a"))


def open_cell(cell: Any) -> str:
    """The file holds the text that is shown, which is rounded, and the whole value."""
    shown = " ".join(one.inner_text.strip() for one in cell.children if one.tag == "text:p")
    if cell.type in ("float", "currency", "percentage"):
        unit = re.sub(r"[\d.,()\s+-]|E[+-]\d+", "", shown)
        number = cell_text(float(cell.get_attribute("office:value")), "0.0%" * (unit == "%"))
        return number if unit == "%" else f"{number} {unit}".rstrip()
    shown = cell_text(cell.value, "") if cell.type == "date" else shown
    return shown + open_links(cell)


def open_rows(table: Any) -> Lines:
    """A million empty rows can follow the last value, and a thousand empty cells each row's."""
    depth = len(table.get_elements("ancestor-or-self::table:table"))
    rows = table.get_elements(OPEN_ROWS.format(depth=depth))
    while rows and rows[-1].is_empty(aggressive=True):
        rows.pop()
    ends = list(itertools.accumulate(row.repeated or 1 for row in rows))

    def shown(number: int) -> Iterator[str]:
        (row := rows[bisect.bisect(ends, number)]).rstrip(aggressive=True)
        return map(open_cell, row.iter_cells())

    return row_blocks(ends[-1] if ends else 0, shown)


def open_text(element: Any) -> Lines:
    for child in element.children:
        if child.tag == "table:table":
            yield from open_rows(child)
        elif child.tag in ("text:p", "text:h"):
            links = open_links(child)
            yield from filter(
                None, ["# " * (child.tag == "text:h") + child.inner_text.strip() + links]
            )
        elif child.tag in ("draw:image", "draw:object"):
            yield "[Picture or object, not read]"
        else:
            yield from open_text(child)


def read_open_document(content: bytes, kind: str, page: str, look: Callable[[int], Lines]) -> Lines:
    require("odfdo")
    import odfdo

    body: Any = odfdo.Document(io.BytesIO(content)).body
    if kind == "odt":
        yield from open_text(body)
    elif kind == "odp":
        for number, slide in chosen(body.get_draw_pages(), page):
            yield f"## Slide {number}"
            yield from look(number)
            yield from open_text(slide)
    else:
        names = [table.name for table in body.tables]
        yield f"[Sheets: {csv_line(names)}. Formulas, comments and charts in .ods are not read.]"
        for number, name in chosen(names, page):
            yield f"## Sheet {name}"
            yield from look(number)
            yield from open_rows(body.tables[number - 1])


def html_text(page: str) -> str:
    import lxml.html

    root = lxml.html.document_fromstring(re.sub(r"\A\s*<\?xml[^>]*>", "", page) + "<p>")
    for hidden in root.xpath("//head|//style|//script"):
        hidden.drop_tree()
    for element in root.iter("p", "div", "br", "tr", "li", "h1", "h2", "h3", "td", "th", "a"):
        endings = {"a": f" <{element.get('href')}>" * ("href" in element.attrib), "td": " | "}
        element.tail = endings.get(element.tag.replace("th", "td"), "\n") + (element.tail or "")
    return re.sub(r"\s*\n\s*", "\n", root.text_content()).strip()


def mail_lines(
    headers: dict[str, Any], body: str, files: Iterable[tuple[str, bytes]], read: ReadAttached
) -> Lines:
    yield from (f"{name}: {value}" for name, value in headers.items() if value)
    yield "\n" + body.replace("\r\n", "\n").strip()
    for name, content in files:
        yield f"## Attachment {name} ({len(content):,} bytes)"
        yield from read(name, content)


def read_mail(content: bytes, read: ReadAttached) -> Lines:
    def text_of(part: Any) -> str:
        is_page = part.get_content_subtype() == "html"
        return html_text(part.get_content()) if is_page else str(part.get_content())

    def attached(part: Any) -> tuple[str, bytes]:
        if part.get_content_type() == "message/rfc822":
            return "forwarded.eml", part.get_content().as_bytes()
        return part.get_filename("unnamed"), part.get_payload(decode=True) or b""

    mail = email.message_from_bytes(
        content.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default
    )
    body = mail.get_body(("plain", "html"))
    headers = {name: mail[name] for name in MAIL_HEADERS}
    files = map(attached, mail.iter_attachments())
    return mail_lines(headers, "" if body is None else text_of(body), files, read)


def read_outlook_mail(content: bytes, read: ReadAttached) -> Lines:
    require("python-oxmsg")
    import oxmsg

    mail = oxmsg.Message.load(content)
    stored = mail.properties.str_prop_value
    headers: dict[str, Any] = {name: stored(number) for name, number in OUTLOOK_HEADERS.items()}
    headers |= {"Date": mail.sent_date, "Subject": mail.subject}
    files = ((one.file_name or "unnamed", one.file_bytes or b"") for one in mail.attachments)
    return mail_lines(headers, mail.body or html_text(mail.html_body or ""), files, read)
