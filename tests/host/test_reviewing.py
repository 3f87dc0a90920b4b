"""What /diff, /files and a published page show of files that came from elsewhere."""

import io
import zipfile

from playwright.sync_api import expect

from harness.openwebui import FUNCTION_ID, wait_until
from harness.processes import children_named
from harness.projects import Folder
from harness.wires import call

TABLE = "".join(f"row {number}\n" for number in range(1, 31)).encode()
PAGE = """
page = '<meta charset="windows-1252"><link rel=stylesheet href=a.css><h1>Grüße</h1>'
page += '<img src=a.svg><p id=p></p><script src=a.js></script>'
files = {
    'page.html': page,
    'a.css': 'h1::after { content: " aus Köln" }',
    'a.js': 'p.textContent = "für 5 €"',
    'a.svg': '<?xml version="1.0" encoding="windows-1252"?><svg width="99" height="30" '
    'xmlns="http://www.w3.org/2000/svg"><text y="20">Süß</text></svg>',
}
for name, text in files.items():
    open(name, 'w', encoding='cp1252').write(text)
"""


def bash(command):
    return call("bash", command=command)


def is_kept(host, content):
    files = (path for path in host.data.glob("*copilot*/**/*") if path.is_file())
    return any(path.stat().st_size < 999 and content in path.read_bytes() for path in files)


def test_a_projects_files_are_compared_and_downloaded(host, ann, provider, open_tab):
    files = {"t.csv": TABLE, "read.txt": b"only-read-canary\n", "b.txt": b"replaced-canary\n"}
    tab = open_tab(
        ann, f"/folders/{Folder(ann, files).id}", settings={"models": [f"{FUNCTION_ID}.my-llama"]}
    )
    provider.say(bash(r"echo row 31 >> project/t.csv; printf '\0' > project/b.txt"), "Added it.")
    tab.say("Add a row", "Files changed: 2.")
    provider.say(bash("echo later > other.txt"), "Wrote it.")
    tab.say("Write another file", "Wrote it.")
    tab.say("/diff t.csv", "+row 31")
    tab.sees("project/t.csv: changed")
    expect(tab.page.locator(".language-diff")).not_to_contain_text("row 28")
    tab.screenshot("diff-of-a-borrowed-file")
    with zipfile.ZipFile(tab.download("/files all", "workspace.zip")) as archive:
        assert archive.read("project/read.txt") == files["read.txt"]
        assert archive.read("project/t.csv").endswith(b"row 31\n")
    assert not is_kept(host, b"only-read-canary") and not is_kept(host, b"replaced-canary")


def test_saving_an_edited_file_to_the_project_does_not_delete_it(ann, provider):
    chat = Folder(ann, {"t.csv": TABLE}).chat()
    provider.say(bash("echo row 31 >> project/t.csv"), "done")
    chat.say("Add a row")
    assert "`project/t.csv`: changed" in chat.say("/files").text
    provider.say(call("save_to_project", path="project/t.csv"), "done")
    assert "Replaced" in chat.say("Save it").results[0]
    page = chat.say("/diff").text
    assert "+row 31" in page and "deleted" not in page


def test_a_zip_names_the_borrowed_files_that_it_lacks(admin, ann, provider, valves):
    admin.set_valves(**valves, WORKSPACE_MB=1)
    chat = Folder(ann, {"large.bin": bytes(2_000_000)}).chat()
    provider.say(bash("echo own > own.txt"), "done")
    chat.say("Write a file")
    reply = chat.say("/files all")
    assert "**Not in the download: 1**\n- `project/large.bin`" in reply.text
    content = ann.http.get(f"/api/v1/files/{reply.message['files'][0]['id']}/content").content
    assert zipfile.ZipFile(io.BytesIO(content)).namelist() == ["own.txt"]


def test_a_windows_page_keeps_its_letters(ann, provider, open_tab, tmp_path):
    tab = open_tab(ann)
    provider.say(call("create", path="make.py", file_text=PAGE), bash("python make.py"))
    provider.say(call("publish_file_from_workspace", filename="page.html"), "Published.")
    tab.say("Make the page", "Published.")
    expect(tab.page.frame_locator("iframe").locator("h1")).to_have_text("Grüße")
    tab.screenshot("windows-page")
    download = tmp_path / "page.html"
    download.write_bytes(tab.download("/files page.html", "page.html").read_bytes())
    opened = tab.context.new_page()
    opened.goto(download.as_uri())
    expect(opened.locator("h1")).to_have_text("Grüße")
    expect(opened.locator("p")).to_have_text("für 5 €")
    added = "getComputedStyle(document.querySelector('h1'), '::after').content"
    assert opened.evaluate(added) == '" aus Köln"'
    assert opened.evaluate("document.images[0].naturalWidth") == 99


def test_stop_ends_a_comparison(ann, provider, open_tab):
    def comparisons():
        return children_named("diff", recursive=True, zombies=False)

    tab = open_tab(ann)
    for word in ("Wrote", "Rewrote"):
        provider.say(bash("seq 600000 | cut -c3- | shuf > rows.csv"), f"{word} the rows.")
        tab.say("Shuffle", f"{word} the rows.")
    tab.send("/diff")
    wait_until(comparisons)
    tab.stop()
    wait_until(lambda: not comparisons(), 5)


def test_a_clone_and_its_edit_are_told_apart(admin, ann, provider, github, open_tab, tmp_path):
    files = {f"m{number}.py": "a - b\n" for number in range(130)}
    github.add_repository("octo/sums", tmp_path).commit(files)
    admin.set_valves(**github.valves, BYOK_BASE_URL=f"{provider.url}/v1")
    provider.say(call("clone_repository", repository="octo/sums"))
    provider.say(call("edit", path="sums/m99.py", old_str="a - b", new_str="a * b"), "Fixed.")
    tab = open_tab(ann)
    tab.say("Fix it", "Files changed: 1.")
    tab.say("/diff", "+a * b")
    tab.sees("a repository was cloned here")
