"""Small documents with the parts that readers tend to lose. Each function gives a file's bytes."""

import base64
import datetime
import io
import re
import subprocess
import tempfile
import zipfile
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pptx
import pypdf
import xlwt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.chart import BarChart
from openpyxl.comments import Comment
from openpyxl.xml.constants import REL_NS, SHARED_STRINGS, SHEET_MAIN_NS
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches
from pypdf.generic import ContentStream, DictionaryObject, NameObject, TextStringObject

from harness import install

CLAUSE = """<w:p {}><w:r><w:t xml:space="preserve">The supplier is </w:t></w:r>
<w:ins w:id="1" w:author="Ann"><w:r><w:t xml:space="preserve">not </w:t></w:r></w:ins>
<w:del w:id="2" w:author="Ann"><w:r><w:delText>fully </w:delText></w:r></w:del>
<w:r><w:t>liable</w:t></w:r></w:p>"""
CONTROL = "<w:sdt {}><w:sdtContent><w:p><w:r><w:t>Acme Ltd</w:t></w:r></w:p></w:sdtContent></w:sdt>"
TEXT_BOX = """<w:p {} xmlns:v="urn:schemas-microsoft-com:vml"><w:r><w:pict><v:shape><v:textbox>
<w:txbxContent><w:p><w:r><w:t>In a box</w:t></w:r></w:p></w:txbxContent>
</v:textbox></v:shape></w:pict></w:r></w:p>"""


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def picture(kind="PNG"):
    return saved(lambda file: Image.new("RGB", (60, 40), "red").save(file, kind))


def changed(content, old, new):
    """The same archive, with some of its members' bytes replaced."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(file := io.BytesIO(), "w") as target,
    ):
        members = {name: source.read(name) for name in source.namelist()}
        assert any(old in member for member in members.values())
        for name, member in members.items():
            target.writestr(name, member.replace(old, new))
    return file.getvalue()


def contract():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    document.add_heading("Terms", 1)
    for xml in (CLAUSE, CONTROL, TEXT_BOX):
        document.element.body.sectPr.addprevious(parse_xml(xml.format(nsdecls("w"))))
    for text in ("Delivery", "Payment"):
        clause = document.add_paragraph(text, style="List Number")
    document.add_comment(clause.runs, "Too late?", author="Bob")
    document.add_table(1, 2).cell(0, 1).add_table(1, 1).cell(0, 0).text = "Nested"
    document.add_picture(io.BytesIO(picture()))
    return saved(document.save)


def workbook():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Targets"
    sheet.append(["City", "Target", "Share", "Due"])
    sheet.append(["Köln", 100, 0.25, datetime.date(2026, 1, 8)])
    sheet.append(["Zürich", 200, None, datetime.date(2026, 2, 9)])
    sheet.append(["Total", "=SUM(B2:B3)"])
    sheet["C2"].number_format = "0%"
    sheet["B2"].comment = Comment("A guess", "Ann")
    sheet.add_chart(BarChart(), "F1")
    book.create_sheet("Old").sheet_state = "hidden"
    return changed(saved(book.save), b'<dimension ref="A1:D4"', b'<dimension ref="A1"')


def old_workbook():
    book = xlwt.Workbook()
    sheet = book.add_sheet("People")
    sheet.write(0, 0, "Bowie")
    sheet.write(0, 1, datetime.date(1947, 1, 8), xlwt.easyxf(num_format_str="D.M.YY"))
    return saved(book.save)


def slides():
    deck, place = pptx.Presentation(), (0, 0, 900_000, 900_000)
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Our plan"
    slide.shapes.add_group_shape().shapes.add_textbox(*place).text = "Grouped"
    slide.shapes.add_table(1, 2, *place).table.cell(0, 1).text = "Second cell"
    data = CategoryChartData()
    data.categories = ["a"]
    data.add_series("b", [1])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, *place, data)
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    return saved(deck.save)


def pdf_table(password=""):
    """It also has a form with one filled field."""

    def named(**items):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in items.items()})

    rows = [("City", "Returns", "Costs"), ("Bonn", "", "70"), ("Basel", "5", "80")]
    writer = pypdf.PdfWriter()
    page = writer.add_blank_page(400, 200)
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Courier"))
    page[NameObject("/Resources")] = named(Font=named(F=font))
    content = ContentStream(None, writer)
    content.set_data(
        "".join(
            f"BT /F 12 Tf {20 + 120 * x} {160 - 20 * y} Td ({cell}) Tj ET\n"
            for y, row in enumerate(rows)
            for x, cell in enumerate(row)
        ).encode()
    )
    page.replace_contents(content)
    field = named(FT=NameObject("/Tx"), T=TextStringObject("Signer"), V=TextStringObject("Alice"))
    fields = pypdf.generic.ArrayObject([writer._add_object(field)])
    writer.root_object[NameObject("/AcroForm")] = named(Fields=fields)
    if password:
        writer.encrypt(password)
    return saved(writer.write)


def sheet_of(*rows, formats=(), **widths):
    """Each format is that of a cell in the first row."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in zip(book.active[1], formats, strict=False):
        cell.number_format = number_format
    for letter, width in widths.items():
        book.active.column_dimensions[letter].width = width
    return saved(book.save)


def with_stored_value(formula, value):
    """Its third cell has the formula, and stores the value as if that had been computed."""
    stored = changed(sheet_of([1, 2, formula]), b"<v></v>", b"<v>%d</v>" % value)
    return stored if value == 0 else changed(stored, b'fullCalcOnLoad="1"', b"")


def deck_of(title, *, chart_top=2.0, points="", layout=5, count=1):
    """Each slide has a title and a chart, whose top is given in inches."""
    deck = pptx.Presentation()
    for _ in range(count):
        slide = deck.slides.add_slide(deck.slide_layouts[layout])
        slide.shapes.title.text = title
        if points:
            slide.placeholders[1].text = points
        if chart_top is not None:
            data = CategoryChartData()
            data.categories = ["North", "South"]
            data.add_series("Sales", [30, 50])
            place = (Inches(size) for size in (1, chart_top, 8, 4.5))
            slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *place, data)
    return saved(deck.save)


def long_report(pages):
    document = docx.Document()
    for number in range(1, pages + 1):
        document.add_heading(f"Chapter {number}").paragraph_format.page_break_before = number > 1
        document.add_paragraph("Sales rose in the north and fell in the south. " * 30)
    return saved(document.save)


STRINGS_TYPE = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/>'
STRINGS_LINK = f'<Relationship Type="{REL_NS}/sharedStrings" Target="sharedStrings.xml" Id="s"/>'
STYLES_LINK = f'<Relationship Type="{REL_NS}/styles"'


def long_workbook(rows):
    """openpyxl would take a minute, so the rows are written as Excel stores them."""
    cells = '<c r="A{0}" t="s"><v>{1}</v></c>' + "".join(
        f'<c r="{letter}{{0}}"><v>{{0}}.5</v></c>' for letter in "BCDEF"
    )
    table = "".join(f'<row r="{n + 1}">{cells.format(n + 1, n)}</row>' for n in range(rows))
    strings = "".join(f"<si><t>Order {n + 1}</t></si>" for n in range(rows))
    source = zipfile.ZipFile(io.BytesIO(sheet_of(["a"])))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            text = re.sub("<row .*</row>", lambda _: table, source.read(name).decode())
            text = text.replace("</Types>", f"{STRINGS_TYPE}</Types>")
            target.writestr(name, text.replace(STYLES_LINK, f"{STRINGS_LINK}{STYLES_LINK}"))
        target.writestr("xl/sharedStrings.xml", f'<sst xmlns="{SHEET_MAIN_NS}">{strings}</sst>')
    return file.getvalue()


def mail(body, subtype="plain", **attachments):
    message = EmailMessage()
    message["From"], message["Subject"] = "Jörg <j@example.com>", "Größe"
    message.set_content(body, subtype, charset="iso-8859-1")
    for name, content in attachments.items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message.as_bytes()


def converted(content, source, target):
    """By real LibreOffice."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"a.{source}").write_bytes(content)
        line = [
            install.libreoffice(),
            f"-env:UserInstallation=file://{folder}/profile",
            "--headless",
        ]
        line += ["--convert-to", target, f"a.{source}"]
        subprocess.run(line, cwd=folder, check=True, capture_output=True)
        return Path(folder, f"a.{target}").read_bytes()


def decoded_image(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
