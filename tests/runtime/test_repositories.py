"""clone_repository and open_pull_request, against a real git server."""

import json
import random

import pytest

from harness.direct import DirectChat
from harness.git_server import git
from harness.github import GitHub
from harness.processes import children_named
from harness.provider import GITHUB_TOKEN
from harness.wires import Reply, call

ANN = "ann-on-github"
FIX = "cd sums && sed -i 's/a - b/a + b/' sums.py && git commit -qam 'Add, and do not subtract'"


def clone(repository="octo/sums", **more):
    return call("clone_repository", repository=repository, **more)


def shell(command):
    return call("bash", command=command)


def pull(**more):
    usual = {"path": "sums", "repository": "octo/sums", "branch": "fix", "title": "Fix add()"}
    return call("open_pull_request", **usual | more)


@pytest.fixture
def sums(github, tmp_path):
    repository = github.add_repository("octo/sums", tmp_path, writers=[ANN, "tester"])
    repository.commit({"sums.py": "def add(a, b):\n    return a - b\n"})
    return repository


@pytest.fixture
def chat(make_github_pipe, github, provider, sums):
    """Its user approves what `chat.approve` does not refuse."""
    pipe = make_github_pipe(GH_TOKEN=GITHUB_TOKEN, BYOK_BASE_URL=f"{provider.url}/v1")
    chat = DirectChat(pipe, GH_TOKEN=github.add_token(ANN))
    chat.dialogs, chat.approve = [], lambda: True

    async def browser(event):
        chat.dialogs.append(event["data"])
        return chat.approve()

    async def run(*replies, message="Go"):
        """All calls come in one answer, and must keep their order."""
        provider.say(Reply(calls=[call for reply in replies for call in reply.calls]), "Done")
        answer = await chat.say(message)
        assert not answer.error
        results = {m["tool_call_id"]: m["content"] for m in answer.messages if m["role"] == "tool"}
        return [results[call["id"]] for call in answer.messages[0]["tool_calls"]]

    chat.browser, chat.run = browser, run
    return chat


async def test_a_private_clone_is_fixed_with_bash_and_proposed(chat, github, sums, data, module):
    module.CLONED_COMMITS, sums.is_private = 1, True
    sums.commit({"README": "Sums"})
    await chat.run(clone(), shell(FIX))
    sums.commit({"NEWS": "The base has moved on."})
    chat.approve = lambda: False
    assert "not approve" in (await chat.run(pull()))[0] and sums.branches == ["trunk"]
    chat.approve = lambda: True
    assert f"{github.url}/octo/sums/pull/8" in (await chat.run(pull(body="- <b>Closes #7")))[0]
    title, shown = chat.dialogs[-1]["title"], chat.dialogs[-1]["message"]
    assert "octo/sums:fix" in title and "octo/sums:trunk" in title and "NEWS" not in shown
    assert "+    return a + b" in shown and "do not subtract" in shown and "<b>" not in shown
    assert "\n- &lt;b&gt;Closes #7\n" in shown  # A bullet is not marked as a removed line.
    assert "a + b" in git(sums.folder, "show", "fix:sums.py")

    module.LONGEST_SHOWN_DIFF = 50
    _, again = await chat.run(shell("cd sums && git commit -q --allow-empty -m More"), pull())
    assert "pull/8" in again and git(sums.folder, "log", "-1", "--format=%s", "fix") == "More"
    update = chat.dialogs[-1]["message"]
    assert "More" in update and "do not subtract" not in update
    await chat.run(pull())  # With nothing new to push, it shows what the pull request holds.
    assert "first 50 characters" in chat.dialogs[-1]["message"] and "first" not in shown
    assert [(p["head"], p["base"], p["body"]) for p in sums.pulls] == [
        ("octo:fix", "trunk", "- <b>Closes #7")
    ]
    stored = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
    token = chat.user["valves"].GH_TOKEN
    assert token.encode() not in stored and token not in json.dumps(chat.messages)


async def test_no_branch_of_another_is_touched_whatever_bash_did(chat, github, sums, tmp_path):
    _, empty = await chat.run(clone(), pull())
    _, trunk = await chat.run(shell(FIX), pull(branch="trunk"))
    assert "Commit your changes" in empty and "Choose a new branch" in trunk
    assert not chat.dialogs

    chat.approve = lambda: not git(sums.folder, "branch", "raced")
    assert "stale info" in (await chat.run(pull(branch="raced")))[0]
    assert git(sums.folder, "rev-parse", "raced") == git(sums.folder, "rev-parse", "trunk")

    chat.approve, sums.writers = lambda: True, []
    fork = github.add_repository(f"{ANN}/sums", tmp_path, writers=[ANN])
    chat.dialogs.clear()
    assert "denied" in (await chat.run(pull()))[0] and not chat.dialogs
    assert "pull/8" in (await chat.run(pull(fork=fork.name)))[0] and fork.branches == ["fix"]
    _, amended = await chat.run(
        shell("cd sums; git commit -q --amend -m Other"), pull(fork=fork.name)
    )
    assert "Choose a new branch" in amended
    (planned,) = await chat.run(pull(branch="new", fork=fork.name), message="/plan Propose it")
    assert "your plan" in planned and fork.branches == ["fix"]


async def test_what_bash_wrote_into_dot_git_is_only_data(
    chat, github, sums, tmp_path, other_provider
):
    canary = tmp_path / "canary"
    others = github.add_repository("bob/secret", tmp_path, is_private=True)
    git(others.folder, "pull", "-q", sums.folder, "trunk")
    others.commit({"secret": "canary-of-bob"})
    trap = f"""cd sums; echo '#!/bin/sh\ntouch {canary}' > .git/trap
    mkdir .git/hooks; chmod +x .git/trap
    for hook in pre-push reference-transaction; do cp .git/trap .git/hooks/$hook; done
    for key in core.fsmonitor diff.external credential.helper uploadpack.packObjectsHook; do
      git config $key 'touch {canary}'; done
    git config url.{other_provider.url}.insteadOf {github.url}"""
    *_, opened = await chat.run(clone(), shell(FIX), shell(trap), pull())
    assert "pull/8" in opened and not canary.exists()

    borrow = f"""echo {others.folder}/.git/objects > sums/.git/objects/info/alternates
    echo {git(others.folder, "rev-parse", "HEAD")} > sums/.git/HEAD
    mkdir linked; ln -s {others.folder}/.git linked/.git"""
    paths = ("sums", "linked", str(others.folder))
    _, *refused = await chat.run(shell(borrow), *(pull(path=p, branch="loot") for p in paths))
    assert all('"error"' in result for result in refused) and len(chat.dialogs) == 1


async def test_a_token_goes_only_to_github_and_only_the_users(chat, github, sums, tmp_path):
    other = GitHub()
    try:
        other.add_repository("group/sub/tool", tmp_path).commit({"a": "b"})
        other.moved["group/away"] = f"{github.url}/octo/sums.git"
        github.moved["octo/left"] = f"{other.url}/group/hidden.git"
        github.moved["octo/old"] = f"{github.url}/octo/sums.git"
        address = f"{other.url}/group/sub/tool"
        assert "GIT_HOSTS" in (await chat.run(clone(address)))[0] and not other.git_credentials
        chat.pipe.valves.GIT_HOSTS = other.url
        names = address, "octo/old", "octo/old", f"{other.url}/group/away", "octo/left"
        listed, renamed, twice, *failed = await chat.run(*map(clone, names))
        assert "tool/" in listed and "old/" in renamed and "exists already" in twice
        assert all("git failed" in result for result in failed) and not any(other.git_credentials)
    finally:
        other.close()
    chat.user["valves"], github.git_credentials = chat.pipe.UserValves(), []
    assert "Cloned" in (await chat.run(clone(branch="trunk")))[0]
    sums.is_private = True  # The admin's token could read it.
    assert "/login" in (await chat.run(clone(folder="again")))[0] and not any(
        github.git_credentials
    )


async def test_size_time_and_stop_end_a_clone_and_leave_nothing(
    chat, github, sums, data, module, provider
):
    chat.pipe.valves.WORKSPACE_MB = 2
    for content in (random.Random(0).randbytes(3 << 20), bytes(3 << 20)):
        git(sums.folder, "update-ref", "-d", "HEAD")
        sums.commit({"large": content})
        assert "MB allowed" in (await chat.run(clone()))[0]
    github.git_pause, github.git_credentials = 60, []
    provider.say(clone())
    await chat.stop_when(lambda: github.git_credentials, "Go")
    module.GIT_SECONDS = 0.5
    assert "ended after 0.5 seconds" in (await chat.run(clone()))[0]
    assert not [*data.rglob("sums"), *data.rglob("clone")]
    assert not children_named("git*", recursive=True)


async def test_the_approval_shows_what_a_later_commit_removed(chat):
    commit = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm"
    hide = f"cd sums && echo canary-key > key && {commit} add && rm key && {commit} remove"
    chat.approve = lambda: False
    await chat.run(clone(), shell(hide), shell(FIX), pull())
    assert "+canary-key" in chat.dialogs[-1]["message"]
