"""An analyst's jobs, by an ordinary user in the browser, under a default container's limits."""

import contextlib
import io
import re

import openpyxl
import pytest
from playwright.sync_api import expect, sync_playwright

from harness import documents
from harness.browser import Tab, launch
from harness.openwebui import FUNCTION_ID, Host
from harness.wires import call

pytestmark = [pytest.mark.host, pytest.mark.browser, pytest.mark.root]
SALES = "月份,销量\n一月,120\n二月,150\n三月,90\n四月,210\n"
ANALYSIS = """python - <<'END'
import os, pandas, matplotlib.pyplot as plot
sales = pandas.read_csv("销量 2026.csv")
sales.plot.bar(x="月份", y="销量", title="每月销量", figsize=(5, 2.2), rot=0)
plot.tight_layout(); plot.savefig("chart.png")
print("total", sales["销量"].sum(), "as root:", os.getuid() == 0)
END"""
COMMIT = "git init -q && git add *.csv *.png && git commit -qm Chart && git log --format='%an: %s'"
UNTIL_SEEN = "for n in {1..600}; do test -e seen && break; sleep 0.1; done"
REPORT = """python - <<'END'
import docx, german_numbers, pandas, pypdf, matplotlib.pyplot as plot
sales = pandas.read_csv("sales.csv", sep=";", encoding="cp1252", dtype=str).drop_duplicates()
sales["Umsatz"] = sales["Umsatz"].map(german_numbers.parse)
targets = pandas.read_excel("targets.xlsx")[["City", "Target"]]
rows = pypdf.PdfReader("costs.pdf").pages[0].extract_text().splitlines()[1:]
costs = pandas.DataFrame({"City": r.split()[0], "Costs": int(r.split()[-1])} for r in rows)
table = sales.merge(targets, "left").merge(costs, "left")
table.to_excel("cleaned.xlsx", index=False)
table.plot.bar(x="City", figsize=(5, 2.2), rot=0); plot.tight_layout(); plot.savefig("chart.png")
report = docx.Document()
report.add_paragraph(f"Sales were {table.Umsatz.sum()} €.")
report.add_picture("chart.png"); report.save("report.docx")
END"""
PYTHON_PROJECT = {
    "pyproject.toml": '[project]\nname = "api"\nversion = "1"\ndependencies = ["shout"]\n',
    "test_api.py": """import http.server, threading, unittest, urllib.request, shout
class Served(unittest.TestCase):
    def test_it(self):
        server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.handle_request).start()
        assert urllib.request.urlopen(f"http://localhost:{server.server_port}").status == 200
""",
}
NODE_PROJECT = {
    "package.json": '{"dependencies": {"@team/greet": "1"}, "scripts": {"test": "node --test"}}',
    "app.test.js": "require('node:test')('it', () => require('assert')(require('@team/greet')))",
}
PLOT = """python -c 'import pandas
pandas.read_csv("sales.csv").plot.bar(x="month", figsize=(5, 2), rot=0).figure.savefig("chart.png")'
"""
GERMAN_SALES = "City;Umsatz\r\nKöln;120,5 €\r\nZürich;1.180 €\r\nBonn;90 €\r\nKöln;120,5 €\r\n"
PARSER = "def parse(text): return float(text.strip(' €').replace('.', '').replace(',', '.'))"


@pytest.fixture(scope="module")
def admin(tmp_path_factory, shared_provider, document_index, registry):
    tasks = ("TITLE", "TAGS", "FOLLOW_UP", "RETRIEVAL_QUERY", "AUTOCOMPLETE")
    host = Host(
        tmp_path_factory.mktemp("container"),
        limits="stock",
        OFFLINE_MODE="false",
        BYPASS_MODEL_ACCESS_CONTROL="true",
        RAG_OPENAI_API_BASE_URL=f"{shared_provider.url}/v1",
        **{f"ENABLE_{task}_GENERATION": "false" for task in tasks},
        **document_index.pip | registry.npm,
    )
    with contextlib.ExitStack() as stack:
        stack.callback(host.stop)
        admin = host.sign_up()
        admin.save_function()
        admin.set_valves(BYOK_BASE_URL=f"{shared_provider.url}/v1")
        yield admin


def test_from_three_files_to_a_workbook_a_chart_and_a_report(admin, provider, index):
    index.add_wheel("german_numbers", "1.0", {"german_numbers.py": PARSER})
    given = {"sales.csv": GERMAN_SALES.encode("cp1252"), "targets.xlsx": documents.workbook()}
    given["costs.pdf"] = documents.pdf_table()
    made = ("cleaned.xlsx", "report.docx", "chart.png")
    provider.say(
        *(call("view", path=name) for name in given),
        call("install_packages", packages=["german-numbers"]),
        call("bash", command=REPORT),
        call("view", path="report.docx"),
        *(call("publish_file_from_workspace", filename=name) for name in made),
        "Here are [the workbook](cleaned.xlsx) and [the report](report.docx).",
    )
    with sync_playwright() as playwright:
        tab = Tab(launch(playwright), admin.add_user("bob"), f"/?model={FUNCTION_ID}.my-llama")
        for name, content in given.items():
            tab.attach(name, content)
        tab.send("Clean these, chart them, and write a report.")
        expect(tab.page.get_by_text("Here are")).to_be_visible(timeout=120_000)
        tab.settled()
        chart = tab.page.locator("img[src*='/api/v1/files/']").first
        expect(chart).to_have_js_property("naturalWidth", 500)
        tab.screenshot("container-report")
        link = tab.page.get_by_role("link", name="the workbook").get_attribute("href")
    rows = list(openpyxl.load_workbook(io.BytesIO(tab.user.http.get(link).content)).active.values)
    assert rows[1:] == [
        ("Köln", 120.5, 100, None),
        ("Zürich", 1180, 200, None),
        ("Bonn", 90, None, 70),
    ]
    csv, sheet, pdf, installed, _, report, *_ = (t for r, t in provider.last.chat if r == "tool")
    note, *lines = csv.splitlines()
    assert note.startswith("[sales.csv is in cp1252.")
    assert [line.partition("\t")[2] for line in lines] == GERMAN_SALES.splitlines()
    assert "Total,300" in sheet
    assert "Bonn" in pdf and installed.startswith("Installed german-numbers==1.0")
    assert report == "Sales were 1390.5 €.\n[Picture, not read]"
    assert re.search("Python with pandas.*matplotlib", provider.last.system)


def test_from_a_csv_to_a_committed_chart(admin, provider, tmp_path):
    report = admin.chat().say("/doctor").text
    assert "a user id of its own" in report and "✅ **Documents and charts" in report
    (upload := tmp_path / "销量 2026.csv").write_text(SALES)
    provider.say(
        call("bash", command=ANALYSIS),
        call("bash", command=COMMIT),
        call("bash", command=UNTIL_SEEN),
        call("publish_file_from_workspace", filename="chart.png"),
        "You sold **570 units**. The chart is above.",
    )
    with sync_playwright() as playwright:
        tab = Tab(launch(playwright), admin.add_user("ann"), f"/?model={FUNCTION_ID}.my-llama")
        expect(tab.page.locator("#chat-input")).to_be_visible()
        tab.page.locator("input[type=file][multiple]").first.set_input_files(upload)
        tab.sees(upload.name)
        expect(tab.page.locator("form .spinner_ajPY")).to_have_count(0)
        tab.send("Chart these sales, and commit the result.")
        status = tab.page.get_by_text(re.compile(r"bash has been running for 0:\d0")).first
        expect(status).to_be_visible(timeout=90_000)
        tab.screenshot("container-running")
        next(admin.host.data.glob(f"copilot_workspace/*/*/{upload.name}")).with_name("seen").touch()
        tab.sees("The chart is above")
        tab.settled()
        chart = tab.page.locator("img[src*='/api/v1/files/']").first
        expect(chart).to_have_js_property("naturalWidth", 500)
        tab.screenshot("container-chart")
    analysis, commit = (seen.chat[-1][1] for seen in provider.requests[1:3])
    assert analysis.startswith("total 570 as root: False\n")  # and no warning of a missing glyph
    assert commit.startswith("ann: Chart\n")


def test_a_developer_clones_installs_tests_and_downloads(admin, provider, github, site, tmp_path):
    admin.set_valves(
        BYOK_BASE_URL=f"{provider.url}/v1", GIT_HOSTS=github.url, SANDBOX_HOSTS=site.host
    )
    github.add_repository("octo/api", tmp_path).commit(PYTHON_PROJECT)
    github.add_repository("octo/app", tmp_path).commit(NODE_PROJECT)
    provider.say(
        *(call("clone_repository", repository=f"{github.url}/octo/{n}") for n in ("api", "app")),
        call("bash", command="cd api && pip install -q -e . && python -m unittest"),
        call("bash", command="cd app && npm install && npm test"),
        call("bash", command="curl -sS https://tracker.example/ping"),
        call("download", url=f"{site.url}/sales.csv"),
        call("bash", command=PLOT),
        call("download", url="https://data.example/more.csv?from=sales"),
        "Both projects pass their tests. ![Sales](chart.png)",
    )
    with sync_playwright() as playwright:
        tab = Tab(launch(playwright), admin.add_user("dev"), f"/?model={FUNCTION_ID}.my-llama")
        tab.send("Test octo/api and octo/app, and chart the sales.")
        expect(tab.page.get_by_text("Download from data.example?")).to_be_visible(timeout=120_000)
        tab.screenshot("container-download")
        tab.button("Cancel").click()
        tab.sees('A command was not let through to "tracker.example"')
        chart = tab.page.locator("img[src*='/api/v1/files/']").first
        expect(chart).to_have_js_property("naturalWidth", 500)
        tab.screenshot("container-developer")
    _, _, python, node, *_ = (text for role, text in provider.last.chat if role == "tool")
    assert "Ran 1 test" in python and "OK" in python and "pass 1" in node
