"""Reading, drawing and publishing each format, small and large, in a default container."""

import contextlib
import io
import shutil
import tempfile
import time
from pathlib import Path

import psutil
import pypdf

from bench.tables import row, table
from harness import documents, install
from harness.contained import ContainedPipe
from harness.package_index import PackageIndex
from harness.wires import call


def long_pdf(pages):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(documents.pdf_table()))
    for _ in range(pages - 1):
        writer.add_page(writer.pages[0])
    return documents.saved(writer.write)


def samples():
    """Each has its name, its small and its large content, and the page that is drawn."""
    reports = [documents.long_report(pages) for pages in (5, 200)]
    decks = [documents.deck_of("Sales", count=count) for count in (5, 100)]
    books = [documents.long_workbook(rows) for rows in (100, 20_000)]
    yield "docx, 5 and 200 pages", reports, 1
    yield "pptx, 5 and 100 slides", decks, 1
    yield "xlsx, 100 and 200,000 rows", [books[0], documents.long_workbook(200_000)], 1
    formulas = [[(n, f"=A{n}*2") for n in range(1, rows)] for rows in (100, 20_000)]
    yield "xlsx, 100 and 20,000 formulas", [documents.sheet_of(*rows) for rows in formulas], 0
    yield "pdf, 5 and 500 pages", [long_pdf(5), long_pdf(500)], 1
    yield "eml, 1 and 1,000 KB", [documents.mail("Hello there\n" * n) for n in (85, 85_000)], 0
    for contents, source, targets, sizes in (
        (reports, "docx", ("odt", "rtf", "epub"), "5 and 200 pages"),
        (decks, "pptx", ("odp",), "5 and 100 slides"),
        (books, "xlsx", ("ods", "xls"), "100 and 20,000 rows"),
    ):
        for target in targets:
            yield (
                f"{target}, {sizes}",
                [documents.converted(c, source, target) for c in contents],
                0,
            )


def timed(server, name, content, **arguments):
    """Give the call's seconds on the clock, and the CPU-seconds of the programs that it ran."""
    server.plant(f"copilot_workspace/ann/{name[2:]}/{name}", "").write_bytes(content)
    worker, readings = psutil.Process(server.process.pid), []

    def read_clocks(answer):
        return lambda _: (
            readings.append((time.perf_counter(), sum(worker.cpu_times()[2:4]))) or answer
        )

    viewing = call("view", path=name, **arguments)
    server.provider.say(
        viewing, read_clocks(viewing), read_clocks("done")
    )  # The first call fetches.
    result = server.say(chat=name[2:]).results[-1]
    assert "cannot be read" not in result and "No image" not in result, result
    return [after - before for before, after in zip(*readings, strict=True)]


def formats(rig):
    table("view, small / large", "Text, s", "Text, CPU-s", "Image, s", "With LibreOffice, s")
    with contextlib.ExitStack() as stack:
        index = PackageIndex(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(index.stop)
        shutil.copytree(install.document_wheels(), index.folder, dirs_exist_ok=True)
        plain = ContainedPipe("stock", rig.provider, WITHOUT_LIBREOFFICE="1", **index.pip)
        stack.callback(plain.close)
        full = ContainedPipe("stock", rig.provider, **index.pip)
        stack.callback(full.close)
        for label, contents, page in samples():
            name = f"a.{label.partition(',')[0]}"
            columns = list(zip(*(timed(plain, name, one) for one in contents), strict=True))
            for server in (plain, full):
                columns.append([timed(server, name, one, page=page)[0] for one in contents if page])
            row(label, *(" / ".join(f"{value:.2f}" for value in column) for column in columns))
    rig.provider.reset()
