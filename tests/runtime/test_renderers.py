"""Images of Office files in each sandbox, and the libraries that are fetched for them."""

import contextlib

import pytest

from harness import documents
from harness.contained import ContainedPipe
from harness.wires import call

pytestmark = pytest.mark.root


def viewed(server, name, content, **valves):
    server.plant(f"copilot_workspace/ann/c/{name}", "").write_bytes(content)
    return server.run(call("view", path=name, page=1), chat="c", **valves)[-1]


@pytest.mark.parametrize("kind", ["stock", "non-root"])
def test_libraries_are_fetched_once_and_only_where_allowed(kind, provider, document_index):
    server = ContainedPipe(kind, provider, WITHOUT_LIBREOFFICE="1", **document_index.pip)
    with contextlib.closing(server):
        server.plant("copilot_workspace/ann/c/b.xlsx", "").write_bytes(documents.workbook())
        refused = viewed(server, "a.pptx", documents.deck_of("Sales"), PACKAGE_INSTALLS="off")
        assert "No image" in refused and "installing is off" in refused and "Sales" in refused
        doctor = server.say("/doctor", role="admin", PACKAGE_INSTALLS="off").text
        assert "pip install --no-deps formualizer==" in doctor and "approximately" in doctor
        for installs in ("*", "off"):
            calls = call("view", path="a.pptx", page=1), call("view", path="b.xlsx", page=1)
            *_, slide, sheet = server.run(*calls, chat="c", PACKAGE_INSTALLS=installs)
            assert "Approximate" in slide and "Approximate" in sheet and "Total,300" in sheet
        assert "data:image/jpeg" in str(provider.last.body)


@pytest.mark.parametrize("kind", ["stock", "non-root", "bubblewrap"])
def test_libreoffice_runs_in_the_sandbox(kind, provider, libreoffice):
    with contextlib.closing(ContainedPipe(kind, provider)) as server:
        assert "LibreOffice drew it" in viewed(server, "a.docx", documents.long_report(1))
        convert = "soffice -env:UserInstallation=file://$TMPDIR/office --headless --convert-to pdf"
        assert "a.pdf\n" in server.run(call("bash", command=f"{convert} a.docx; ls"), chat="c")[-1]


def test_a_dead_index_costs_only_the_image(provider):
    variables = {"WITHOUT_LIBREOFFICE": "1", "PIP_INDEX_URL": f"{provider.url}/nothing"}
    with contextlib.closing(ContainedPipe("stock", provider, **variables)) as server:
        result = viewed(server, "a.pptx", documents.deck_of("Sales"))
        assert "fetching it failed" in result and "Sales" in result
