"""/diff finds a change in any reply, shows edits apart from what arrived, and is bounded."""

import pytest

from harness.direct import DirectChat, eventually
from harness.processes import children_named
from harness.provider import GITHUB_TOKEN
from harness.wires import call

MANY = "for n in {100..160}; do echo v$n > z$n; done"
ROWS = "seq 600000 | cut -c3- | shuf > rows.csv"


def bash(command):
    return call("bash", command=command)


async def run(chat, provider, *steps):
    provider.say(*(bash(step) if isinstance(step, str) else step for step in steps), "done")
    return await chat.say("go")


async def diff(chat, path=""):
    return (await chat.say(f"/diff {path}")).text


async def test_a_path_finds_the_reply_that_changed_it(pipe, provider):
    chat = DirectChat(pipe)
    await run(chat, provider, "mkdir src; echo old > two.txt; echo deep > src/Main.py")
    await run(chat, provider, "echo new > two.txt")
    await run(
        chat, provider, "echo other > fortytwo.txt; for n in {100..160}; do echo v$n >z$n; done"
    )
    page = await diff(chat, "two.txt")
    assert "-old\n+new" in page and "other" not in page
    for wanted in ("src/", "./src/Main.py", "main.py"):
        assert "+deep" in await diff(chat, wanted)
    assert "+v160" in await diff(chat, "z160")
    assert "and 11 more" in await diff(chat, "z1")
    assert "No reply" in await diff(chat, "three.txt")


@pytest.fixture
def cloning(make_github_pipe, github, provider, tmp_path):
    files = {f"m{number}.py": f"first = {number}\nsecond = 2\n" for number in range(130)}
    github.add_repository("octo/sums", tmp_path).commit(files)
    return DirectChat(make_github_pipe(GH_TOKEN=GITHUB_TOKEN, BYOK_BASE_URL=f"{provider.url}/v1"))


CLONE = call("clone_repository", repository="octo/sums")


async def test_a_clone_is_one_line_and_its_edits_are_shown(cloning, provider, data):
    edit = "cd sums; sed -i s/second/third/ m99.py; rm m98.py; echo fresh > z.py; git commit -qam x"
    answer = await run(cloning, provider, "echo early > notes", CLONE, edit)
    assert "Files changed: 4." in str(answer.notices)
    page = await diff(cloning)
    assert page.startswith("`sums/`: a repository was cloned") and page.count(": added") == 2
    assert "-second = 2\n+third = 2" in page and "-first = 98" in page and "+early" in page
    assert "cloned" in await diff(cloning, "sums/m1.py")
    listed = (await cloning.say("/files")).text.partition("The last change")[2]
    assert "cloned" in listed and "`sums/m99.py`: changed" in listed and "more" not in listed
    assert not list(data.rglob("originals"))


async def test_a_clone_without_edits_changes_no_file(cloning, provider):
    assert not (await run(cloning, provider, CLONE, "rm -rf sums")).notices
    assert "No reply" in await diff(cloning)
    assert not (await run(cloning, provider, CLONE)).notices
    assert await diff(cloning) == "`sums/`: a repository was cloned here"


@pytest.mark.slow
async def test_a_long_comparison_ends_at_stop_and_at_its_limit(pipe, provider, module):
    def comparisons():
        return children_named("diff", recursive=True, zombies=False)

    chat = DirectChat(pipe)
    await run(chat, provider, ROWS)
    await run(chat, provider, ROWS + "; echo last > z")
    started = []
    await chat.stop_when(lambda: started.extend(comparisons()) or started, "/diff")
    assert not comparisons()
    await eventually(lambda: not started[0].is_running() or started[0].status() == "zombie", 3)
    module.COMPARISON_SECONDS = 1
    assert "differs too much" in await diff(chat, "rows.csv") and not comparisons()
