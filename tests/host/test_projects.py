"""A folder as a project: its files, saving to it, sharing it, automations and references."""

import json

import pytest
from playwright.sync_api import expect

from harness.openwebui import FUNCTION_ID, wait_until
from harness.projects import Folder
from harness.wires import call

MODEL = f"{FUNCTION_ID}.my-llama"
SCRIPT = """import csv, sys
total = sum(int(row["amount"]) for row in csv.DictReader(open(sys.argv[1])))
print(sys.argv[1], total, sep=",", file=open("project/totals.csv", "a"))
"""
REMARK = "Corrected after the call with the warehouse in Cologne on Tuesday afternoon"


def bash(command):
    return call("bash", command=command)


def save(path):
    return call("save_to_project", path=path)


def copies_of(host, content):
    """Find it in the pipe's own folders, which leaves out the uploads."""
    files = (path for path in host.data.glob("*copilot*/**/*") if path.is_file())
    return [path for path in files if path.stat().st_size < 999 and content in path.read_bytes()]


def test_a_chat_reads_the_folder_as_it_is_now_and_keeps_no_copy(host, ann, provider):
    rules = "Answer in Köln's dialect.".encode("utf-16")
    folder = Folder(ann, {"t.csv": b"first-canary\n", "AGENTS.md": rules})
    chat = folder.chat()
    chat.say("Hello")
    assert "project/t.csv" in provider.last.system and "Köln's dialect" in provider.last.system
    provider.say(call("view", path="project/t.csv"), "done")
    assert "first-canary" in chat.say("Read it").results[0]
    assert not copies_of(host, b"first-canary")
    assert "project/t.csv" in chat.say("/files").text

    write = bash("cat project/t.csv; echo second > t.csv")
    provider.say(write, save("t.csv"), bash("cat project/t.csv"), "done")
    assert folder.chat().say("Replace it").results[2].startswith("second")
    provider.say(bash("cat project/t.csv; echo third >> project/t.csv"), save("./project/t.csv"))
    assert chat.say("Add to it").results[0].startswith("second")
    assert folder.files["t.csv"] == "second\nthird\n" and not copies_of(host, b"third")

    provider.say("See [the table](project/t.csv).")
    link = chat.say("Link it").text.partition("(")[2].rstrip(").")
    assert ann.http.get(link).text == "second\nthird\n"
    ann.chat().say("Outside")
    assert "save_to_project" not in provider.last.tools and "project/" not in provider.last.system


def test_a_file_that_another_chat_replaced_is_not_overwritten(ann, provider):
    folder = Folder(ann, {"t.csv": b"one\n"})
    slow = folder.chat()
    provider.say(bash("echo mine >> project/t.csv"), "done")
    slow.say("Edit it")
    provider.say(bash("echo theirs >> project/t.csv"), save("project/t.csv"), "done")
    folder.chat().say("Edit and save it")
    provider.say(save("project/t.csv"), bash("cat project/t.csv 'project/t (2).csv'"), "done")
    refused, both = slow.say("Save it").results
    assert "Nothing was saved" in refused and folder.files == {"t.csv": "one\ntheirs\n"}
    assert both.startswith("one\nmine\none\ntheirs\n") and "project/t (2).csv" in both
    provider.say(bash("echo theirs >> project/t.csv"), save("project/t.csv"), "done")
    slow.say("Merge them")
    assert folder.files == {"t.csv": "one\nmine\ntheirs\n"}


def test_a_shared_folder_follows_its_access(admin, ann, bob, provider):
    folder = Folder(ann, {"t.csv": b"shared-canary\n", "AGENTS.md": b"Be brief."})
    folder.share(admin, bob, "read", "write")
    chat = folder.chat(bob)
    provider.say(bash("cat project/t.csv; echo hi > b.txt"), save("b.txt"), "done")
    assert chat.say("Add one").results[0].startswith("shared-canary")
    assert folder.files["b.txt"] == "hi\n"

    folder.share(admin, bob, "read")
    chat.say("And now?")
    assert "save_to_project" not in provider.last.tools and "Be brief." in provider.last.system
    folder.share(admin, bob)
    provider.say(bash("grep -r canary . ; ls"), "done")
    assert chat.say("Look", folder_id=folder.id).results[0].startswith("b.txt\n\n<")
    assert "project/" not in provider.last.system and "Be brief." not in provider.last.system


def test_an_automation_adds_to_yesterdays_table(admin, provider):
    folder = Folder(admin, {"sum.py": SCRIPT.encode(), "in.csv": b"amount\n3\n4\n"})
    data = {"prompt": "Add today's total", "model_id": MODEL, "rrule": "RRULE:FREQ=DAILY"}
    form = {"name": "Daily", "folder_id": folder.id, "data": data, "is_active": False}
    path = f"/api/v1/automations/{admin.post('/api/v1/automations/create', form)['id']}"
    for day in (1, 2):
        run = bash("python project/sum.py project/in.csv")
        provider.say(run, save("project/totals.csv"), "done")
        admin.post(f"{path}/run")
        wait_until(lambda day=day: len(admin.get(f"{path}/runs")) == day, 120)
    assert [run["status"] for run in admin.get(f"{path}/runs")] == ["success"] * 2
    assert folder.files["totals.csv"] == "project/in.csv,7\n" * 2


def test_referenced_chats_and_knowledge_bring_their_files(admin, ann, bob, provider):
    earlier = ann.chat()
    provider.say(bash("mkdir src; touch src/{1..500}.csv; echo from-the-chat > src/a.txt"), "done")
    earlier.say("Make it")
    base = admin.post("/api/v1/knowledge/create", {"name": "Prices", "description": ""})["id"]
    upload = {"file": ("p.txt", b"from-the-base\n", "text/plain")}
    place = {"metadata": json.dumps({"knowledge_id": base})}
    admin.request("POST", "/api/v1/files/?process_in_background=false", files=upload, data=place)
    grants = [{"principal_type": "user", "principal_id": ann.id, "permission": "read"}]
    admin.post(f"/api/v1/knowledge/{base}/access/update", {"access_grants": grants})
    attached = [{"type": "chat", "id": earlier.id}, {"type": "collection", "id": base}]

    def read_as(user):
        provider.say(bash("cat chats/Chat/src/a.txt knowledge/*/*; ls chats/*/src"), "done")
        chat = user.chat()
        user.post("/api/chat/completions", chat.form("Read them") | {"files": attached})
        return wait_until(chat.finished_reply, 120).results[0]

    assert read_as(ann).startswith("from-the-chat\nfrom-the-base\na.txt\n\n")
    assert "501 of them appear there only once" in provider.last.system
    assert "from-the" not in read_as(bob)


@pytest.fixture
def folder_tab(ann, open_tab):
    path = f"/folders/{Folder(ann).id}"
    return open_tab(ann, path, settings={"models": [MODEL]}), path


def test_the_analysts_second_day(provider, folder_tab):
    tab, path = folder_tab
    tab.attach("monday.csv", "amount\n3\n4\n")
    provider.say(
        call("create", path="sum.py", file_text=SCRIPT),
        bash("mkdir project; python sum.py monday.csv"),
        *(save("sum.py"), save("project/totals.csv"), "Monday makes 7."),
    )
    tab.say("Sum it, and keep the script", "Monday makes 7.")
    first_day = tab.chat_id

    tab.load(path)
    tab.attach("tuesday.csv", "amount\n10\n20\n")
    provider.say(
        bash(f"python project/sum.py tuesday.csv; sed -i 's/20/21,{REMARK}/' tuesday.csv"),
        *(save("project/totals.csv"), "Tuesday makes 30. Here is [the table](project/totals.csv)."),
    )
    tab.say("The same for today", "Tuesday makes 30.")
    assert tab.chat_id != first_day
    tab.sees("Files changed: 1.")
    tab.screenshots("second-day")
    with tab.page.expect_download() as started:
        tab.page.get_by_role("link", name="the table").click()
    assert started.value.path().read_text() == "monday.csv,7\ntuesday.csv,30\n"
    tab.say("/diff", "+21")
    expect(tab.page.locator(".language-diff")).to_contain_text("-20")
    tab.screenshots("diff")
