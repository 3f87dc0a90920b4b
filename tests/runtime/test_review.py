"""What a person sees of the agent's work: approvals, running commands, links and changes."""

import asyncio
import base64
import random
import re
from pathlib import PurePosixPath

import pytest

from copilot_pipe.features.publishing.file_links import NO_PICTURE, FileLinks
from copilot_pipe.features.publishing.page_assets import PageAssets
from copilot_pipe.features.publishing.publish import StoredFile
from copilot_pipe.openwebui.reply import Reply as ShownReply
from copilot_pipe.openwebui.request import ChatRequest
from harness.direct import DirectChat
from harness.wires import Reply, call

LINKS = {
    "![a](chart.png)": "![a](/api/v1/files/1/content)",
    '![a](./chart.png "Sales")': "![a](/api/v1/files/1/content)",
    "[r](sandbox:/mnt/data/r%20(2).docx)": "[r](/api/v1/files/2/content)",
    "[r](<r (2).docx>)": "[r](/api/v1/files/2/content)",
    "[r](file:///r (2).docx#L3)": "[r](/api/v1/files/2/content)",
    "![gone](gone.png)": f"![gone]({NO_PICTURE})",
}
UNTOUCHED = (
    *("[w](https://example.com/chart.png)", "[m](mailto:a@b.c)", "[top](#top)", "[home](/)"),
    *("`[a](chart.png)`", "\n````\n```\n[a](chart.png)\n```\n````\n", "[1] (so)", "a[0]", "](\n"),
)


def bash(command):
    return call("bash", command=command)


def chat_with_a_person(pipe, *answers):
    chat, waiting = DirectChat(pipe), list(answers)
    chat.dialogs = []

    async def browser(event):
        chat.dialogs.append(event["data"]["message"])
        return waiting.pop(0)

    chat.browser = browser
    return chat


async def test_an_edit_is_a_diff_and_one_answer_can_allow_the_rest(make_pipe, provider):
    pipe = make_pipe(SESSION_MODE="interactive")
    chat = chat_with_a_person(pipe, "allow_once", "allow_rest", False)
    edit = call("edit", path="a", old_str="one\n</pre>", new_str="one\n<b>")
    provider.say(call("create", path="a", file_text="one\n</pre>\n"))
    provider.say(Reply(calls=[*edit.calls, *bash("cat a").calls]), bash("echo more"), "done")
    results = (await chat.say("go")).results
    assert results[2].startswith("one\n<b>") and results[3].startswith("more")
    assert len(chat.dialogs) == 2
    assert " one\n<del>-&lt;/pre&gt;</del><ins>+&lt;b&gt;</ins>" in chat.dialogs[1]
    provider.say(bash("echo again"), "done")
    assert "did not approve" in (await chat.say("again")).results[0]


async def test_a_plan_cannot_hide_a_step(pipe, provider):
    chat = chat_with_a_person(pipe, True)
    provider.say(call("propose_plan", plan="# A\n<!-- rm -->\n\n[x]: rm\n![rm](//a.test/b)"))
    await chat.say("/plan go")
    assert chat.dialogs[0].startswith("# A\n")
    assert not any(markup in chat.dialogs[0] for markup in ("<!--", "]:", "!["))


@pytest.mark.slow
async def test_a_command_shows_its_latest_lines(pipe, provider):
    chat = DirectChat(pipe)
    script = r'import time; print("\33[31m1%\r99%\33[0m ```", end=""); time.sleep(2)'
    provider.say(
        bash(f"python -c 'print(chr(10).join(map(str, range(5001)))); {script}'; echo end")
    )
    answer = await chat.say("go")
    lines = "".join(f"{number}\n" for number in range(4992, 5001))
    assert answer.live[0] == f"````text\n{lines}99% ```\n````"
    assert len(answer.live) <= 2 and "end" in answer.results[0]
    assert "````" not in str(provider.last.chat)


@pytest.mark.parametrize("seed", range(20))
async def test_links_are_found_however_the_answer_is_cut(seed):
    async def store(path):
        await asyncio.sleep(0)
        names = {"chart.png": "1", "r (2).docx": "2"}
        if not (id := names.get(path.removeprefix("./"))):
            raise FileNotFoundError(2, "No such file")
        return StoredFile(id, path, 1, "", "", {})

    chance, reply = random.Random(seed), ShownReply(ChatRequest({}))
    parts = chance.choices([*LINKS, *UNTOUCHED], k=12)
    links, written = FileLinks(reply, store), " ".join(parts)
    rest = written
    while rest:
        cut = chance.choice([1, 2, 7, 90])
        links.text(rest[:cut])
        rest = rest[cut:]
        if chance.random() < 0.3:
            await asyncio.sleep(0)
    expected = " ".join(LINKS.get(part, part) for part in parts)
    assert await links.finish(written) == "".join(reply.texts) == expected


async def test_a_page_takes_in_its_own_files():
    files = {
        "site/css/a.css": b"@import 'a.css'; p { color: red; background: url(../b.png) }",
        "site/b.png": b"picture",
        "site/my app.js": b"run()",
    }

    async def fetch(path, file):
        if path not in files:
            raise FileNotFoundError(path)
        file.write(files[path])

    others = '<script src="//cdn.test/a.js">new URL("b.png")</script><a href="b.png">'
    page = f"<link href=css/a.css?v=1><script src='my%20app.js'></script><img src=no.png>{others}"
    assets = PageAssets(fetch, None, PurePosixPath("site"))
    whole = await assets.whole_page(page)
    style, script = map(base64.b64decode, re.findall("='?data:[^>]*?base64,([^>']+)", whole))
    assert script == b"run()" and base64.b64encode(b"picture") in style and b"color:" in style
    assert whole.endswith(others) and "site/no.png" in assets.missing


async def test_a_reply_counts_its_changes_and_diff_shows_them(pipe, provider):
    chat = DirectChat(pipe)
    assert "No reply" in (await chat.say("/diff")).text
    provider.say(bash(r"printf 'K\xf6ln,1\r\n' > a.csv; echo x > gone; seq 9 > long"), "done")
    await chat.say("go")
    change = r"sed -i s/1/2/ a.csv; rm gone; seq 50000 > long; printf '\0\1' > '```.bin'"
    provider.say(bash(f"{change}; mkdir __pycache__ .git; touch __pycache__/a .git/b"), "done")
    assert "Files changed: 4." in str((await chat.say("change")).notices)
    provider.say(bash("ls"), "done")
    assert not (await chat.say("look")).notices
    requests, page = len(provider.requests), (await chat.say("/diff")).text
    assert "-Köln,1\n+Köln,2\n" in page and "`gone`: deleted" in page
    assert "(not compared: it is not text)" in page
    assert "+66\n```" in page and "pycache" not in page
    one = (await chat.say("/diff `./long`")).text
    assert (await chat.say("/diff “long”")).text == one
    assert "+3000\n" in one and "Köln" not in one and len(one) < 21_000
    assert len(provider.requests) == requests


async def test_a_repositorys_instructions_are_given_once(pipe, provider):
    chat = DirectChat(pipe)
    unpack = "mkdir -p shop/.github shop/api; echo Use tabs. > shop/AGENTS.md; cd shop"
    unpack += "; echo Test it. > .github/copilot-instructions.md; echo Version it. > api/AGENTS.md"
    provider.say(bash(unpack), "done")
    (first,) = (await chat.say("unpack")).results
    assert "Use tabs." in first and "Test it." in first and "Version it." not in first
    provider.say(call("create", path="shop/api/a.py", file_text=""), bash("cd shop/api; ls"))
    created, listed = (await chat.say("work")).results
    assert "Version it." in created and "Use tabs." not in created and "Version" not in listed


async def test_a_long_list_of_files_is_folded(pipe, provider):
    chat = DirectChat(pipe)
    provider.say(bash("mkdir -p data src; touch data/{1..680}.csv src/a.py README.md"), "done")
    await chat.say("go")
    listed = (await chat.say("/files")).text
    assert "682" in listed and "- `README.md`\n- `data/` (680)\n- `src/a.py`" in listed
