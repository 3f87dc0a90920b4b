"""No save destroys what its author has not seen, and no file takes another's place."""

import io
import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from harness.openwebui import FUNCTION_ID, wait_until
from harness.projects import Folder, clone_of
from harness.wires import call

MODEL = f"{FUNCTION_ID}.my-llama"
SAVE = call("save_to_project", path="project/t.csv")
VIEW = call("view", path="project/t.csv")
WORKBOOK = """python -c "import openpyxl, os
path = 'project/t.xlsx'
book = openpyxl.load_workbook(path) if os.path.exists(path) else openpyxl.Workbook()
book.active.append({!r}); os.makedirs('project', exist_ok=True); book.save(path)" """


def bash(command):
    return call("bash", command=command)


def save(path):
    return call("save_to_project", path=path)


def is_refused(result):
    return "Nothing was saved" in result


@pytest.fixture
def run(provider):
    def run(chat, *steps, text="Go on", files=()):
        provider.say(*steps, "done")
        return chat.say(text, files).results

    return run


@pytest.fixture
def folder(admin, ann, bob):
    folder = Folder(ann, {"t.csv": b"name,n\nann,1\n"})
    folder.share(admin, bob, "read", "write")
    return folder


def test_a_refusal_holds_until_the_rows_are_merged(folder, bob, run):
    chat = folder.chat()
    run(chat, bash("sed -i s/ann,1/ann,5/ project/t.csv"))
    run(folder.chat(bob), bash("echo bob,2 >> project/t.csv"), SAVE)
    first, second = run(chat, SAVE, SAVE)
    assert is_refused(first) and "bob,2" in first and "ann,1" not in first and is_refused(second)
    assert is_refused(run(chat, SAVE, text=None)[0])
    seen, refused = run(chat, call("view", path="project/t (2).csv"), SAVE)
    assert "bob,2" in seen and is_refused(refused)
    clone = clone_of(chat)
    assert is_refused(run(clone, SAVE)[0])
    assert folder.files == {"t.csv": "name,n\nann,1\nbob,2\n"}
    run(clone, bash("tail -1 'project/t (2).csv' >> project/t.csv"), SAVE)
    assert folder.files == {"t.csv": "name,n\nann,5\nbob,2\n"}


@pytest.mark.parametrize("author", ["ann", "bob"])
def test_an_older_copy_or_a_scripts_result_replaces_no_rows(request, folder, run, author):
    run(folder.chat(request.getfixturevalue(author)), bash("echo new,2 >> project/t.csv"), SAVE)
    older = [folder.owner.upload("old.csv", b"name,n\nann,1\n")]
    for steps in (
        [bash("cp old.csv project/t.csv")],
        [bash("python -c 'print(7)' > project/t.csv")],
        [VIEW, bash("cp old.csv project/t.csv")],
        [bash("echo mine,3 >> project/t.csv"), SAVE, bash("cp old.csv project/t.csv")],
    ):
        assert is_refused(run(folder.chat(), *steps, SAVE, files=older)[-1])
        assert "new,2" in folder.files["t.csv"]


def test_changes_by_hand_and_removals_count(folder, run):
    chat = folder.chat()
    run(chat, VIEW, bash("echo ann,2 >> project/t.csv"))
    folder.replace_by_hand("t.csv", b"name,n\n")
    (refused,) = run(chat, SAVE)
    assert is_refused(refused) and "brings back the removed rows (1):\\nann,1" in refused


def test_swapped_values_and_another_files_patch_excuse_nothing(folder, bob, run, provider):
    provider.models.append({"id": "gpt-5.1-codex"})
    folder.owner.models()
    chat = folder.chat()
    run(chat, bash("printf 'a:\\n on\\nb:\\n off\\n' > s.yml"), save("s.yml"))
    swap = bash("printf 'a:\\n off\\nb:\\n on\\n' > project/s.yml")
    edit = call("edit", path="project/t.csv", old_str="ann,1", new_str="ann,1\nbob,2")
    run(folder.chat(bob), swap, save("project/s.yml"), edit, SAVE)
    assert is_refused(run(chat, bash("echo c: >> s.yml"), save("s.yml"))[-1])
    patch = (
        "*** Begin Patch\n*** Update File: b\n@@\n-bob,2\n+none\n"
        "*** Add File: t.csv\n+name,n\n+ann,7\n*** End Patch"
    )
    gpt = folder.chat()
    gpt.model = f"{FUNCTION_ID}.gpt-5.1-codex"
    _, patched, refused = run(
        gpt, bash("echo bob,2 > b"), call("apply_patch", input=patch), save("t.csv")
    )
    assert "error" not in patched and "bob,2" in refused
    assert "bob,2" in folder.files["t.csv"] and "a:\n off" in folder.files["s.yml"]


def test_a_fragment_changes_only_rows_that_were_read(folder, bob, run):
    run(folder.chat(bob), bash("printf 'bob,10\\nbob,11\\n' >> project/t.csv"), SAVE)
    every = call("edit", path="project/t.csv", old_str=",1", new_str=",7", replace_all=True)
    for change in (bash("sed -i s/,1/,7/ project/t.csv"), every):
        assert is_refused(run(folder.chat(), change, SAVE)[1])
    assert run(folder.chat(), VIEW, every, SAVE)[2].startswith("Replaced")


def test_deliberate_edits_and_a_branchs_own_rows_need_no_question(folder, bob, run):
    chat = folder.chat()
    run(chat, VIEW, bash("printf 'name,n\\nann,2\\n' > project/t.csv"), SAVE)
    run(folder.chat(bob), bash("echo bob,2 >> project/t.csv"), SAVE)
    run(clone_of(chat), bash("grep -v ann project/t.csv > t.csv"), save("t.csv"))
    assert folder.files == {"t.csv": "name,n\nbob,2\n"}
    run(folder.chat(), call("edit", path="project/t.csv", old_str="b,2", new_str="b,3"), SAVE)
    run(folder.chat(), bash("""printf '"name","n"\\r\\n"bob",3.0\\r\\n' > project/t.csv"""), SAVE)
    assert folder.files == {"t.csv": '"name","n"\r\n"bob",3.0\r\n'}


def test_workbooks_are_compared_by_rows_and_other_files_whole(folder, bob, run):
    chat, keep = folder.chat(), save("project/t.xlsx")
    run(chat, bash(WORKBOOK.format(["ann", 1])), keep, bash("printf '\\0a' > b"), save("b"))
    run(chat, bash(WORKBOOK.format(["ann", 2.5])), bash("printf '\\0b' > b"), save("b"))
    steps = bash(WORKBOOK.format(["bob", 3])), keep, bash("printf '\\0c' > b"), save("b")
    _, added, _, refused = run(folder.chat(bob), *steps)
    assert added.startswith("Replaced") and is_refused(refused) and folder.files["b"] == "\0b"
    assert "A: bob | B: 3" in run(chat, keep)[0]
    assert run(chat, bash(WORKBOOK.format(["bob", 3])), keep)[1].startswith("Replaced")


def test_a_file_too_large_to_compare_can_only_be_appended_to(ann, run):
    folder = Folder(ann, {"t.csv": b"1234567,9\n" * 3_100_000})
    steps = bash("echo new >> project/t.csv"), SAVE, bash("sed -i 1d project/t.csv")
    assert run(folder.chat(), *steps[:2])[1].startswith("Replaced")
    assert is_refused(run(folder.chat(), steps[2], SAVE)[1])


def test_an_automation_rewrites_only_its_own_work(admin, provider, run):
    folder = Folder(admin)
    data = {"prompt": "Report", "model_id": MODEL, "rrule": "RRULE:FREQ=DAILY"}
    form = {"name": "Daily", "folder_id": folder.id, "data": data, "is_active": False}
    path = f"/api/v1/automations/{admin.post('/api/v1/automations/create', form)['id']}"
    for day in (1, 2, 3):
        if day == 3:
            run(folder.chat(), bash("echo remark >> project/t.csv"), SAVE)
        provider.say(bash(f"echo day {day} > t.csv"), save("t.csv"), "done")
        admin.post(f"{path}/run")
        wait_until(lambda day=day: len(admin.get(f"{path}/runs")) == day, 120)
    assert folder.files == {"t.csv": "day 2\nremark\n"}


def test_a_record_of_release_2_0_lets_no_save_through(host, folder, ann, bob, run):
    chat = folder.chat()
    run(chat, bash("echo ann,2 >> project/t.csv"))
    folder.replace_by_hand("t.csv", b"name,n\nann,1\nbob,2\n")
    (entry,) = ann.get(f"/api/v1/folders/{folder.id}")["data"]["files"]
    (store,) = host.data.glob(f".copilot/**/chats/{ann.id}/{chat.id}")
    (store / "project.json").write_text(json.dumps({"ids": {"t.csv": entry["id"]}}))
    next(host.data.glob(f".copilot/**/projects/{folder.id}.json")).unlink()  # It kept none.
    assert is_refused(run(chat, bash("cat project/*"), SAVE)[1])


def test_the_user_sees_what_would_go_and_decides(folder, ann, bob, run, provider, open_tab):
    run(folder.chat(bob), bash("echo '<b>bob</b>,2' >> project/t.csv"), SAVE)
    tab = open_tab(ann, f"/folders/{folder.id}", settings={"models": [MODEL]})
    provider.say(bash("printf 'name,n\\nann,1\\n' > project/t.csv"), SAVE, "Kept.")
    tab.send("Put my older table there")
    expect(tab.page.locator("del")).to_have_text(["<b>bob</b>,2"])
    tab.screenshots("lossy-save", tab.button("Confirm"))
    tab.button("Cancel").click()
    tab.sees("Kept.")
    tab.settled()
    assert "bob" in folder.files["t.csv"]

    provider.say(SAVE)
    tab.send("Do it after all")
    expect(tab.page.locator("del")).to_have_count(1)
    run(folder.chat(bob), bash("echo late,3 >> project/t.csv"), SAVE)
    provider.say(bash("rm project/t.csv"), "Replaced it.")
    tab.button("Confirm").click()
    expect(tab.page.locator("del")).to_have_text(["<b>bob</b>,2", "late,3"])
    tab.button("Confirm").click()
    tab.sees("Replaced it.")
    tab.settled()
    assert folder.files == {"t.csv": "name,n\nann,1\n"}
    tab.sees("only this chat's copy was removed")
    tab.screenshot("removed-copy")


def test_each_name_keeps_its_own_file(ann, run):
    folder = Folder(ann, {"sales.csv": b"january\n", "sales (2).csv": b"february\n"})
    chat = folder.chat()
    run(chat, bash("echo edit >> project/sales.csv"), files=[ann.upload("project", b"attached")])
    listing, _ = run(chat, bash("grep . project/*"), save("project/sales (2).csv"))
    assert "sales (2).csv:february" in listing and "sales (3).csv:january" in listing
    assert folder.files == {"sales.csv": "january\n", "sales (2).csv": "february\n"}

    twins = [ann.upload("a.csv", b"1"), ann.upload("a.csv", b"2")]
    chat = Folder(ann, {"a (2).csv": b"real"}, twins).chat()
    (listing,) = run(chat, bash("grep . project/*"))
    assert "a (2).csv:real" in listing and "a (3).csv:" in listing


def test_saving_a_namesake_leaves_the_unsaved_edit(folder, run):
    chat = folder.chat()
    steps = "mkdir -p x/project; cp project/t.csv x/project; echo mine >> project/t.csv"
    run(chat, bash(steps), save("x/project/t.csv"))
    assert run(chat, bash("tail -1 project/t.csv"))[0].startswith("mine")


def test_two_screenshots_of_one_name_both_stay(ann, provider, open_tab):
    tab = open_tab(ann)
    for width in (8, 9):
        Image.new("RGB", (width, 8), "red").save(picture := io.BytesIO(), "PNG")
        expect(tab.page.locator("#chat-input")).to_be_visible()
        file = {"name": "image.png", "mimeType": "image/png", "buffer": picture.getvalue()}
        with tab.page.expect_response(lambda response: "/process/status" in response.url):
            tab.page.locator("input[type=file][multiple]").first.set_input_files(file)
        expect(tab.page.locator("form img[src*='/files/']")).to_be_visible()
        provider.say(bash("ls"), f"Seen {width}.")
        tab.say("Look", f"Seen {width}.")
    assert provider.last.chat[-1][1].startswith("image (2).png\nimage.png\n")


@pytest.mark.parametrize("command", ["rm -r project", "mv project/t.csv project/u.csv"])
def test_removing_a_copy_is_explained(folder, provider, command):
    provider.say(bash(command), bash("ls"), "done")
    reply = folder.chat().say("Tidy up")
    assert ["copy of project/t.csv was removed" in one for one in reply.results] == [True, False]
    assert any("project/t.csv: only this chat's copy" in status for status in reply.statuses)
    assert list(folder.files) == ["t.csv"]
