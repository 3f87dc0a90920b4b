"""A chat's files through Open WebUI's own clones, forks, sharing, deleting and restarts."""

import io
import zipfile
from functools import partial

import pytest

from harness.browser import Tab
from harness.chat_files import LISTING, listed, run_the_question
from harness.files import end_grace_period, find
from harness.openwebui import EVERYONE, Host, SavedChat, User, wait_until
from harness.projects import Folder
from harness.wires import call


@pytest.fixture(autouse=True)
def runs_the_question(provider):
    provider.answer = run_the_question


def files_of(chat, leaf=None):
    chat.leaf = leaf or chat.leaf
    return listed(chat.say(LISTING).results[0])


def opened(user, chat, chat_id=None):
    """The same place in a copy of the chat, or for another user."""
    other = SavedChat.__new__(SavedChat)
    vars(other).update(vars(chat), user=user, id=chat_id or chat.id)
    return other


def copied(chat, how, **form):
    return opened(chat.user, chat, chat.user.post(f"/api/v1/chats/{chat.id}/{how}", form)["id"])


def downloaded(user, reply):
    return user.http.get(f"/api/v1/files/{reply.message['files'][0]['id']}/content").content


def test_unused_clones_and_forks_outlast_their_original(host, admin, ann):
    chat = ann.chat()
    chat.say("hi", [ann.upload("data", b"attached")])
    chat.say("echo 1 > a")
    stem, leaves = chat.leaf, {}
    for side in ("left", "right"):
        chat.leaf = stem
        chat.say(f"echo {side} > a")
        leaves[side] = chat.leaf
    clone, fork = copied(chat, "clone"), copied(chat, "fork", message_id=stem)
    ann.request("DELETE", f"/api/v1/chats/{chat.id}")
    end_grace_period(host.data, chat.id)
    admin.save_function()  # A new worker sweeps at once.
    admin.chat().say("hi")
    wait_until(lambda: not find(host.data, chat.id))
    for side, leaf in leaves.items():
        assert files_of(clone, leaf) == {"a": side, "data": "attached"}
    assert files_of(fork, stem) == {"a": "1", "data": "attached"}


def test_a_deleted_branch_makes_room_and_a_kept_one_stays(admin, ann, valves):
    admin.set_valves(**valves, WORKSPACE_MB=2)
    chat, write = ann.chat(), "printf {} > db; truncate -s 1200K db".format
    chat.say(write(0))
    kept, chat.leaf = chat.leaf, None
    chat.say(write(1))
    early = chat.leaf
    assert all(chat.say(write(n)).statuses[-1].startswith("Files changed") for n in range(2, 6))
    assert files_of(chat, kept) == {"db": "0"}
    chat.leaf = early
    assert "removed to make room" in chat.say("/files").statuses[-1]


def test_a_large_attachment_is_there_once_on_every_branch(admin, ann, valves):
    chat, size = ann.chat(), 100_400_000
    chat.say("stat -c %n=%s *", [ann.upload("large", bytes(size))])
    chat.say()
    replies = chat.say(), copied(chat, "fork").say("stat -c %n=%s *")
    assert [reply.results[0].split("\n\n")[0] for reply in replies] == [f"large={size}"] * 2


def test_an_attachment_that_does_not_fit_is_named(admin, ann, valves, provider):
    admin.set_valves(**valves, WORKSPACE_MB=1)
    reply = ann.chat().say("ls", [ann.upload("large.bin", bytes(2 << 20))])
    assert "large.bin does not fit" in reply.statuses[-1] and "1 MB" in reply.statuses[-1]
    assert "large.bin" not in reply.results[0] + provider.last.system


def test_an_attachment_that_the_storage_has_lost_is_named(admin, ann):
    losing = (
        "from open_webui.storage.provider import Storage\n"
        "class Pipe:\n"
        "    def pipe(self, body):\n"
        "        def fail(path):\n"
        "            del Storage.get_file\n"
        "            raise RuntimeError('Error downloading file from S3: 404')\n"
        "        Storage.get_file = fail\n"
        "        return 'set'\n"
    )
    upload = ann.upload("gone.txt", b"text")
    admin.save_function("losing", losing, "losing")
    admin.models()
    admin.ask("losing", "go")
    admin.request("DELETE", "/api/v1/functions/id/losing/delete")
    reply = ann.chat().say("hi", [upload])
    assert reply.text == "hello" and "gone.txt is gone" in reply.statuses[-1]


def test_a_zip_names_what_it_lacks(ann):
    chat = ann.chat()
    chat.say("mkdir out; echo 1 > out/a; mkfifo out/pipe; truncate -s 501000000 out/large")
    reply = chat.say("/files out")
    assert zipfile.ZipFile(io.BytesIO(downloaded(ann, reply))).namelist() == ["a"]
    assert "out.zip lacks large, pipe" in reply.statuses[-1]


def test_files_needs_no_model(admin, ann, valves, provider):
    chat = ann.chat()
    chat.say("echo 1 > a")
    admin.post(
        "/api/v1/functions/id/github_copilot_official_sdk_pipe/valves/update",
        valves | {"BYOK_MODELS": "gpt-4.1"},
    )
    assert "`a`" in chat.say("/files").text and downloaded(ann, chat.say("/files a")) == b"1\n"


def test_participants_of_a_shared_chat_work_on_its_files(host, ann, bob, provider):
    chat = ann.chat()
    chat.say("echo ann > a")
    ann.post(f"/api/v1/chats/{chat.id}/share", {"share_mode": "continue"})
    grants = [EVERYONE[0] | {"principal_id": bob.id}]
    ann.post(f"/api/v1/chats/shared/{chat.id}/access/update", {"access_grants": grants})
    bobs = opened(bob, chat)
    assert listed(bobs.say(f"{LISTING}; echo bob > b").results[0]) == {"a": "ann"}
    assert files_of(chat, bobs.leaf) == {"a": "ann", "b": "bob"}
    assert not find(host.data, f"{bob.id}/{chat.id}")

    ann.set_user_valves(BYOK_API_KEY="sk-anns-key")
    assert not chat.say("/models gpt-4.1").error
    bobs.leaf = chat.leaf
    assert bobs.say("hi").text == "hello" and provider.last.model == "my-llama"
    chat.leaf = bobs.leaf
    assert chat.say("hi").text == "hello" and provider.last.model == "gpt-4.1"


def test_a_restart_keeps_what_a_reply_had_written(tmp_path, provider, browser):
    quiet = {f"ENABLE_{task}_GENERATION": "false" for task in ("TITLE", "TAGS", "FOLLOW_UP")}
    host = Host(tmp_path, **quiet)
    try:
        admin = host.sign_up()
        admin.save_function()
        admin.set_valves(BYOK_BASE_URL=f"{provider.url}/v1", BYOK_MODELS="my-llama", WORKSPACE_MB=2)
        chat = admin.chat()
        chat.say("echo 1 > a")
        chat.start("echo 2 > a; echo 3 > b #stall")
        wait_until(lambda: len(provider.requests) == 4)
        running = Folder(admin, {"t.csv": b"4711"}).chat()
        running.start("cat project/t.csv; sleep 600")
        journals = partial(host.data.rglob, "reply.json")
        wait_until(lambda: any(rb"printed:\n4711" in one.read_bytes() for one in journals()), 60)
        host.process.kill()
        host.process.wait()
        host = Host(tmp_path, **quiet)
        tab = Tab(browser, User(host, admin.account), f"/c/{chat.id}")
        tab.sees("#stall")
        provider.say(call("bash", command=LISTING), "They are there.")
        tab.say("Where are my files?", "They are there.")
        assert listed(provider.last.chat[-1][1]) == {"a": "2", "b": "3"}
        tab.sees("recovered: a, b")
        tab.screenshot("ours-files-recovered")
        assert tab.download("/files recovered b", "b").read_text() == "3\n"
        provider.say(call("bash", command="head -c 3M /dev/zero > large"), "It is too large.")
        tab.say("Make a large file.", "reached their limit of 2 MB")
        tab.screenshot("ours-files-full")
        tab.user.post(f"/api/v1/chats/{running.id}/folder", {"folder_id": None})
        tab.load(f"/c/{running.id}")
        tab.sees("sleep 600")
        provider.say(call("bash", command="ls -R"), "It was cut off.")
        tab.say("How far did it get?", "It was cut off.")
        printed, listing = (text for role, text in provider.last.chat if role == "tool")
        assert "printed:\n4711" in printed and "project" not in listing
    finally:
        host.stop()
