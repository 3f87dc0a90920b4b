"""What a person sees in a document, the reader gives."""

import datetime
import hashlib
import io
import random
import re
import shutil
import sys
import zipfile

import openpyxl
import pytest

from copilot_pipe.core.encodings import decode_text
from copilot_pipe.features.documents.libraries import DOCUMENT_PINS
from copilot_pipe.programs.documents.common import LIBRARIES, Unreadable
from copilot_pipe.programs.documents.delivery import Inspection
from copilot_pipe.programs.documents.reading import excerpt
from harness import documents


@pytest.fixture
def read(monkeypatch, tmp_path):
    """It has the pinned libraries, and of the system's programs only those that are named."""
    monkeypatch.chdir(tmp_path)
    for name in DOCUMENT_PINS:
        monkeypatch.setitem(LIBRARIES, name, "")

    def read(content, first=1, last=-1, page="", room=20_000, name="a.pdf", programs=()):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "which", lambda one: one in programs and f"/usr/bin/{one}")
            return excerpt(name, content, first, last, page, room)

    return read


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (documents.contract, ["tracked changes", "# Terms", "The supplier is not liable\n"]),
        (documents.contract, ["Acme Ltd", "In a box", "Nested", "Confidential", "Too late?"]),
        (documents.contract, ["1. Delivery", "2. Payment", "[Picture, not read]"]),
        (
            documents.workbook,
            ["Köln,100,25%,2026-01-08\nZürich,200,,2026-02-09\nTotal,300"],
        ),
        (documents.workbook, ["[Comment on B2: A guess]", "[Chart, not read]", "Old (hidden)"]),
        (documents.old_workbook, ["Bowie,1947-01-08"]),
        (
            documents.slides,
            ["Our plan", "Grouped", ",Second cell", "[Chart]\n,a\nb,1", "Speak slowly"],
        ),
        (documents.pdf_table, ["[Form field Signer: Alice]"]),
    ],
)
def test_nothing_is_dropped_in_silence(read, make, parts):
    text, images = read(make())
    assert [part for part in parts if part not in text] == [] and not images, text


def test_a_pdf_table_keeps_its_columns(read):
    heading, first, second = read(documents.pdf_table())[0].splitlines()[-3:]
    assert heading.index("Costs") == first.index("70") == second.index("80")


def test_a_scan_and_a_chosen_page_come_as_images(read):
    for content, page in ((documents.picture("PDF"), ""), (documents.pdf_table(), "1")):
        (image,) = read(content, page=page)[1]
        assert image.startswith("data:image/jpeg;base64,/9j/")


def test_a_long_document_says_how_to_go_on(read):
    whole, (start, _) = (
        read(documents.workbook())[0].splitlines(),
        read(documents.workbook(), room=80),
    )
    *shown, advice = start.splitlines()
    assert advice == f"[It has {len(whole)} lines. Use view_range [{len(shown) + 1}, -1] for more.]"
    assert shown + read(documents.workbook(), len(shown) + 1)[0].splitlines() == whole


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: documents.pdf_table("secret"), "locked with a password"),
        (lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "locked"),
        (lambda: b"\xd0\xcf\x11\xe0" + "WordDocument".encode("utf-16-le"), "Office 2003"),
        (lambda: documents.contract()[:2_000], "damaged or incomplete"),
        (lambda: b"not a PDF", "damaged or incomplete"),
    ],
)
def test_an_unreadable_file_gets_its_cause(read, make, cause):
    with pytest.raises(Unreadable, match=cause):
        read(make())


def test_a_missing_library_costs_only_its_format(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "mammoth", None)
    with pytest.raises(Unreadable, match=r"lacks the library mammoth.*/doctor"):
        read(documents.contract())
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    text, images = read(documents.pdf_table(), page="1")
    assert (
        "Basel" in text
        and "[No image: the server lacks the library pypdfium2" in text
        and not images
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.py", "print(42)")
    assert "print(42)" in read(file.getvalue())[0]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (1200, '"$"#,##0.00', "$1200"),
        (-1200.125, "#,##0.00\\ [$€-407];[Red]\\-#,##0.00\\ [$€-407]", "-1200.125 €"),
        (1200, "_-[$¥-411]* #,##0_-;\\-[$¥-411]* #,##0_-", "¥1200"),
        (12, '0" kg"', "12 kg"),
        (12, '0"%"', "12%"),
        (1250, '#,##0,"k"', "1.25k"),
        (2500, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "2500"),
        (123, "00000", "00123"),
        (5551234, "000\\-0000", "555-1234"),
        (1234567890123456, "General", "1234567890123456"),
        (0.1 + 0.2, "0.00", "0.3"),
        (datetime.timedelta(hours=255, seconds=610), "[h]:mm:ss", "255:10:10"),
        ("two\nlines", "@", "two\\nlines"),
    ],
)
def test_a_cell_reads_as_a_person_sees_it(read, value, number_format, shown):
    assert read(documents.sheet_of([value], formats=[number_format]))[0].endswith(f"\n{shown}")


def test_any_range_of_a_long_sheet_has_its_own_rows(read):
    content, chance = documents.long_workbook(1_500), random.Random(1)
    for row in (1, 200, 201, 1_499, *chance.sample(range(1, 1_499), 5)):
        lines = read(content, row + 2, row + 3)[0].splitlines()
        assert [line.split(",")[:2] for line in lines] == [
            [f"Order {n}", f"{n}.5"] for n in (row, row + 1)
        ]
    assert "It has 1,502 lines" in read(content)[0]


def test_links_and_legal_numbers_are_read(read):
    book = openpyxl.Workbook()
    book.active["A3"], book.active["A3"].hyperlink = "Site", "https://example.com/a"
    assert read(documents.saved(book.save))[0].endswith("\n\n\nSite <https://example.com/a>")
    legal = b'<w:numFmt w:val="upperRoman"/><w:isLgl/>'
    for form, label in ((legal, "2."), (b'<w:numFmt w:val="decimalZero"/>', "02.")):
        content = documents.changed(documents.contract(), b'<w:numFmt w:val="decimal"/>', form)
        assert f"\n{label} Payment" in read(content)[0]


def test_mail_is_read_with_its_attachments(read):
    page = "<style>p {}</style><p>Grüße</p><a href='https://example.com'>here</a>"
    content = documents.mail(page, "html", sums=documents.workbook(), broken=b"PK\3\4")
    text = read(content, name="a.eml")[0]
    parts = ("From: Jörg", "Subject: Größe", "Grüße\nhere <https://example.com>", "Total,300")
    assert all(part in text for part in parts) and "It cannot be read" in text and "{}" not in text


@pytest.mark.parametrize("programs", [(), ("pandoc",)])
def test_other_programs_formats_are_read(read, libreoffice, programs):
    money = documents.sheet_of([1200.125, 0.255], formats=["#,##0 [$€-407]", "0%"])
    for content, source, target, part in (
        (documents.long_report(2), "docx", "odt", "# Chapter 2"),
        (documents.long_report(2), "docx", "rtf", "Chapter 2"),
        (money, "xlsx", "ods", "1200.125 €,25.5%"),
        (documents.slides(), "pptx", "odp", "Our plan\nGrouped"),
        (documents.long_report(2), "docx", "epub", "Chapter 2" if programs else ""),
    ):
        if part:
            assert part in read(documents.converted(content, source, target), programs=programs)[0]


def test_an_open_sheet_ends_at_its_last_value(read, libreoffice):
    content = documents.converted(documents.long_workbook(100), "xlsx", "ods")
    assert read(content, room=200_000)[0].endswith("100.5")


def test_an_open_sheet_keeps_repeated_and_empty_rows(read, libreoffice):
    sheet = documents.sheet_of([1, None, 2], [], [], [], ["a"], ["a"], ["z"])
    assert read(documents.converted(sheet, "xlsx", "ods"))[0].endswith("1,,2\n\n\n\na\na\nz")


def test_libreoffice_reads_office_2003(read, libreoffice):
    content = documents.converted(documents.long_report(2), "docx", "doc")
    assert "# Chapter 2" in read(content, programs=["soffice"])[0]


def shows_pages(read, programs, remark):
    book = openpyxl.Workbook()
    book.active["A1"] = "=1+1"
    book.create_sheet("Hidden").sheet_state = "hidden"
    book.create_sheet("Red")["A1"].fill = openpyxl.styles.PatternFill("solid", "FF0000")
    book["Red"]["A1"] = "x"
    cases = (documents.deck_of("Sales", count=14), "14"), (documents.long_report(14), "14")
    for content, page in (*cases, (documents.saved(book.save), "Red")):
        text, (url,) = read(content, page=page, programs=programs)
        colours = [colour for _, colour in documents.decoded_image(url).getcolors(1 << 24)]
        assert remark in text and len(colours) > 20
    assert any(red > 240 and green < 20 for red, green, _ in colours)
    for content, _ in cases:
        text, images = read(content, page="all", programs=programs)
        assert "shows 14 of 14" in text and len(images) == 2
    assert "from 1 to 14" in read(cases[1][0], page="15", programs=programs)[0]


def test_the_pinned_renderers_show_pages(read):
    shows_pages(read, (), "Approximate")


def test_libreoffice_shows_pages(read, libreoffice):
    shows_pages(read, ["soffice"], "LibreOffice drew it")


CHINESE, DAY = "本季度收入同比增长" * 3 + "\n", datetime.date(2026, 9, 30)


def delivered(content, *originals):
    inspection = Inspection([hashlib.sha256(one).hexdigest() for one in originals])
    return inspection.prepared(content), " ".join(inspection.notes)


def test_a_workbook_gains_its_values_and_nothing_else(read):
    stale = documents.with_stored_value("=A1+B1", 7)
    for content in (stale, documents.with_stored_value("=A1+B1", 0), documents.workbook()):
        before, after = (zipfile.ZipFile(io.BytesIO(c)) for c in (content, delivered(content)[0]))
        differing = [name for name in before.namelist() if before.read(name) != after.read(name)]
        assert all("/worksheets/sheet" in name for name in differing)
        assert before.namelist() == after.namelist()
        assert re.search(rb"</f><v>3(00)?</v>", after.read(differing[0]))
    assert delivered(stale, stale) == (stale, "")


def test_what_cannot_be_computed_goes_as_it_is_and_is_named(read):
    assert (
        "Cells with #DIV/0!: 1, such as Sheet!C1"
        in delivered(documents.sheet_of([1, 0, "=A1/B1"]))[1]
    )
    for formula, cause in (("=NOSUCH(A1)", "does not know NOSUCH"), ("=C1+1", "declined")):
        content = documents.with_stored_value(formula, 0)
        assert delivered(content)[0] == content and cause in delivered(content)[1]
        assert f"\n1,2,{formula}\n" in read(content)[0]


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: documents.deck_of("Sales"), ""),
        (lambda: documents.deck_of("Sales", chart_top=0.5), '"Sales" overlaps Chart'),
        (lambda: documents.deck_of("Sales", chart_top=4), "leaves the slide"),
        (
            lambda: documents.deck_of("A", chart_top=None, layout=1),
            "Content Placeholder 2 is empty",
        ),
        (lambda: documents.deck_of("A", chart_top=None, layout=1, points="b\nc"), ""),
        (lambda: documents.deck_of("A", chart_top=None, layout=1, points="b\n" * 11), "overflows"),
        (lambda: documents.deck_of("A", chart_top=None, layout=1, points=CHINESE * 7), "overflows"),
        (lambda: documents.sheet_of([DAY], formats=["dddd, mmmm d, yyyy"], A=20), "###"),
        (lambda: documents.sheet_of([DAY], formats=["d mmm"]), ""),
        (lambda: documents.sheet_of([1234567.5], formats=["#,##0.00"]), "column A shows ###"),
        (lambda: documents.sheet_of([datetime.date(2026, 1, 8)]), "column A shows ###"),
        (lambda: documents.sheet_of([1234567.5, 1e20, "a" * 99], formats=["#,##0.00"], A=14), ""),
    ],
)
def test_plain_faults_are_named_and_good_files_pass(read, make, fault):
    content = make()
    prepared, notes = delivered(content)
    assert prepared == content and fault in notes and bool(notes) == bool(fault), notes


@pytest.mark.parametrize("text", ["ｺｰﾄﾞ,ﾅﾏｴ\r\n1,ﾔﾏﾀﾞ ﾀﾛｳ\r\n", "name\r\n山田\r\n"])
def test_the_users_language_decides_a_short_files_encoding(text):
    assert decode_text(text.encode("cp932"), "ja-JP") == text
