"""A published page keeps its letters, whatever its files were saved in."""

import base64
import re
from pathlib import PurePosixPath

import pytest

from copilot_pipe.features.publishing.page_assets import PageAssets
from copilot_pipe.features.publishing.page_text import decode_web_text, page_as_utf8

GERMAN = "Viele Grüße aus Köln für 5 €"
HTTP_EQUIV = '<META http-equiv="Content-Type" content="text/html; charset=%s">'


@pytest.mark.parametrize(
    ("head", "words", "encoding"),
    [
        ("", GERMAN, "cp1252"),
        ("", GERMAN, "utf-8-sig"),
        ("", GERMAN, "utf-16"),
        ("<meta charset=latin1>", GERMAN, "cp1252"),
        ("<meta charset=latin1>", GERMAN, "utf-8"),
        ("<meta charset='utf-8'>", GERMAN, "cp1252"),
        ("<meta charset=punycode>", GERMAN, "cp1252"),
        (HTTP_EQUIV % "ISO-8859-2", "Łódź", "iso8859-2"),
        (HTTP_EQUIV % "Shift_JIS", "髙橋①", "cp932"),
        (HTTP_EQUIV % "iso-2022-jp", "東京", "iso2022_jp"),
        ('<?xml version="1.0" encoding="koi8-r"?>', "Да", "koi8-r"),
    ],
)
def test_a_page_keeps_its_letters_and_declares_what_it_is(head, words, encoding):
    page, _ = decode_web_text(f"{head}<p>{words}".encode(encoding), "en")
    assert page == f"{head}<p>{words}"
    download = page_as_utf8(page).decode()
    assert download.startswith("\ufeff") and download.endswith(words)
    assert ("utf-8" in download) == bool(head)


async def test_styles_and_scripts_keep_their_letters():
    files = {
        "a.css": "p::after { content: 'Łódź' }".encode("cp1250"),
        "b.css": "@charset \"koi8-r\"; p::before { content: 'Да' }".encode("koi8-r"),
        "a.js": "say('Łódź')".encode("cp1250"),
        "b.js": "say('東京')".encode("utf-16"),
    }

    async def fetch(path, file):
        file.write(files[path])

    page = "<link href=a.css><link href=b.css><script src=a.js></script><script src=b.js></script>"
    whole = await PageAssets(fetch, None, PurePosixPath()).whole_page(page, "cp1250")
    a, b, *scripts = [base64.b64decode(c).decode() for c in re.findall("base64,([^>]+)", whole)]
    assert "'Łódź'" in a and "'Да'" in b
    assert scripts == ["say('Łódź')", "say('東京')"]
