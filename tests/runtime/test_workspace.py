"""Each message starts from the files as they stood at that point of its branch."""

import copy
import re
from pathlib import Path

import pytest

from harness.chat_files import files_of, run_the_question
from harness.direct import DirectChat
from harness.files import files_holding, find
from harness.wires import Reply, call


def bash(command):
    return call("bash", command=command)


@pytest.fixture(autouse=True)
def runs_the_question(provider):
    provider.answer = run_the_question


async def test_a_provider_that_repeats_its_call_ids_mixes_no_branches(pipe, provider):
    chat = DirectChat(pipe)
    draw = Reply(calls=bash("head -c9 /dev/urandom | base64 | tee n").calls, call_ids=["call_0"])
    provider.say(draw, "done", draw, "done")
    drawn = (await chat.say("draw")).results[0].split()[0]
    first = copy.deepcopy(chat.messages)
    await chat.regenerate()
    chat.messages = first
    assert await files_of(chat) == {"n": drawn}


async def test_links_and_git_are_data(pipe, data):
    data.mkdir()
    (data / "canary").write_text("CANARY")
    chat = DirectChat(pipe, chat_id="chat")
    await chat.say(
        f"ln -s {data} door; ln -s {data}/canary link; git init -q; chmod 750 .git/config"
    )
    linked = copy.deepcopy(chat.messages)
    await chat.say("rm door link; mkdir door; echo mine | tee door/canary link; rm -r .git")
    replaced, chat.messages = chat.messages, linked
    (result,) = (await chat.say("readlink door; stat -c %a .git/config")).results
    assert result.split()[:2] == [str(data), "750"]
    chat.messages = replaced
    assert await files_of(chat) == {"door/canary": "mine", "link": "mine"}
    assert files_holding(data, b"CANARY") == [data / "canary"]


async def test_content_is_stored_once_and_a_plain_turn_stores_none(pipe, data):
    chat = DirectChat(pipe)
    await chat.say("hi")
    assert not find(data, "objects")
    await chat.say("head -c 300000 /dev/urandom > a; cp a b")
    await chat.say("cp a c")
    chat.metadata["chat_id"] = "fork"
    await chat.say("mv c d")
    stored = {p.stat().st_ino for p in find(data, "objects/*") if p.stat().st_size == 300_000}
    assert len(stored) == 1


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"torn")])
async def test_a_damaged_version_costs_no_other_branch(pipe, data, damage):
    chat = DirectChat(pipe)
    await chat.say("echo 1 > a")
    sound = set(find(data, "objects/*"))
    await chat.say("echo 2 > a")
    for path in set(find(data, "objects/*")) - sound:
        damage(path)
    del chat.messages[-4:]
    assert await files_of(chat) == {"a": "1"}


@pytest.mark.parametrize("date", ["2020-01-01", "2020-01-01T00:00:00.5"])
async def test_a_change_of_the_same_size_and_date_is_a_version(pipe, date):
    chat = DirectChat(pipe)
    await chat.say(f"echo 1 > dev; echo 2 > live; touch -d {date} dev live; cp -p dev app")
    await chat.say("cp -p live app")
    assert "`app`: changed" in (await chat.say("/files")).text
    del chat.messages[4:]
    assert (await files_of(chat))["app"] == "1"


async def test_files_come_back_with_their_dates(pipe):
    chat = DirectChat(pipe)
    await chat.say("echo 1 > a; touch -d @1600000000 a")
    await chat.say("touch a; echo > b")
    assert "`a`: changed" not in (await chat.say("/files")).text
    del chat.messages[4:]
    assert (await chat.say("stat -c %Y a")).results[0].split()[0] == "1600000000"


async def test_the_pipes_own_files_stay_out_of_a_commit_and_git_out_of_the_way(pipe):
    chat = DirectChat(pipe)
    (result,) = (await chat.say("git init -q; touch $(seq 101); git add -A; git ls-files")).results
    assert "101" in result and ".home" not in result
    shown = (await chat.say("/files")).text
    assert ".git" not in shown and re.search(r"- and \d+ more", shown)


async def test_grep_leaves_out_the_commands_caches(pipe, provider):
    chat = DirectChat(pipe)
    await chat.say("echo needle | tee found.txt ~/cached.txt")
    provider.say(call("grep", pattern="needle"), "done")
    assert (await chat.say("search")).results == ["./found.txt"]


async def test_a_refused_call_does_not_make_the_chat_a_copy(pipe, provider):
    chat = DirectChat(pipe)
    assert "approves your plan" in (await chat.say("/plan echo 1 > a")).results[0]
    await chat.say("hi")
    assert "copied" not in provider.last.system


async def test_files_from_before_versions_are_every_branchs_start(pipe, provider, data):
    workspace = data / "copilot_workspace/ann/chat"
    workspace.mkdir(parents=True)
    (workspace / "old").write_text("work")
    (workspace / "AGENTS.md").write_text("Rhyme.")
    chat = DirectChat(pipe, chat_id="chat")
    await chat.say("hi")
    assert provider.last.system.endswith("AGENTS.md says:\nRhyme.")
    await chat.say("rm old AGENTS.md; echo 1 > new")
    report = (await chat.say("/files")).text
    assert "`new`: added" in report and "`old`: deleted" in report and len(provider.requests) == 3
    del chat.messages[2:]
    assert await files_of(chat) == {"old": "work", "AGENTS.md": "Rhyme."}


@pytest.mark.parametrize("chat_id", ["", "temporary:tab"])
async def test_unsaved_chats_that_open_alike_share_no_files(pipe, chat_id):
    first, second = (DirectChat(pipe, chat_id=chat_id) for _ in range(2))
    for chat in (first, second):
        await chat.say("hi")
    await first.say("echo mine > note")
    await second.say("test -e note && touch seen")
    assert "note" in (await first.say("/files")).text
    assert "empty" in (await second.say("/files")).text


async def test_another_users_copy_of_a_chat_brings_no_files(pipe, provider):
    anns, bobs = DirectChat(pipe), DirectChat(pipe, user="bob")
    await anns.say("echo CANARY > note")
    assert "copied without" not in provider.last.system
    bobs.messages = anns.messages
    assert await files_of(bobs) == {} and "copied without its files" in provider.last.system


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        ("Grüße für alle Kunden.\r\n".encode("cp1252"), "says:\nGrüße für alle Kunden."),
        ("Grüße für alle Kunden.\r\n".encode("utf-16"), "says:\nGrüße für alle Kunden."),
        (b"Rhyme. " * 3_000, "[The rest is left out.]"),
        (("请始终用中文回答。\n" * 9_000).encode("gbk"), "回答。\n[The rest is left out.]"),
        (b"\0\1\2\3" * 100, "says:\n[It cannot be read as text.]"),
    ],
    ids=["Windows", "UTF-16", "long", "long GBK", "binary"],
)
async def test_the_workspaces_instructions_are_read_as_they_were_saved(
    pipe, provider, data, content, ending
):
    (workspace := data / "copilot_workspace/ann/chat").mkdir(parents=True)
    (workspace / "AGENTS.md").write_bytes(content)
    provider.say(call("glob", pattern="*"))
    (result,) = (await DirectChat(pipe, chat_id="chat").say("hi")).results
    assert provider.last.system.endswith(ending) and "instructions" not in result
