"""clone_repository and open_pull_request, against a real git server."""

import json
import random
import re
import subprocess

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
    assert "first 50 characters" in chat.dialogs[-1]["message"] and "first" not in shown
    assert "has all of this already" in (await chat.run(pull()))[0]
    assert "Updated" in (await chat.run(pull(title="Better")))[0]
    assert [(p["head"], p["base"], p["title"], p["body"]) for p in sums.pulls] == [
        ("octo:fix", "trunk", "Better", "- <b>Closes #7")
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
    github.add_repository(f"{ANN}/blog", tmp_path, writers=[ANN])
    assert "no fork of" in (await chat.run(pull(fork=f"{ANN}/blog")))[0]
    assert "pull/8" in (await chat.run(pull(draft=True)))[0] and sums.pulls[0]["draft"]
    fork, shown = github.repositories[f"{ANN}/sums"], chat.dialogs[-1]["message"]
    assert "a fork of it is made" in shown and "draft" in shown and "fix" in fork.branches
    (planned,) = await chat.run(pull(branch="new"), message="/plan Propose it")
    assert "your plan" in planned and "new" not in fork.branches


REBASE = shell("cd sums && git rebase origin/trunk")


async def test_its_own_branch_is_rebased_until_someone_else_pushes_to_it(chat, sums):
    await chat.run(clone(), shell(FIX), pull())
    sums.commit({"NEWS": "Moved on"})
    fetched, _, pushed = await chat.run(clone(), REBASE, pull())
    assert "Fetched origin/trunk" in fetched and "Pushed" in pushed
    assert "rewrites the branch" in chat.dialogs[-1]["message"]
    assert git(sums.folder, "rev-parse", "fix~") == git(sums.folder, "rev-parse", "trunk")
    git(sums.folder, "checkout", "-q", "fix")
    sums.commit({"theirs": "A reviewer's"})
    git(sums.folder, "checkout", "-q", "trunk")
    more = shell("cd sums && git commit -q --allow-empty -m More")
    assert "cannot be rewritten" in (await chat.run(more, pull()))[-1]
    on_top = clone(branch="fix"), shell("cd sums && git rebase origin/fix"), pull()
    assert "Pushed" in (await chat.run(*on_top))[-1]
    assert "cannot be" in (await chat.run(shell("cd sums; git reset --hard @~2"), more, pull()))[-1]


@pytest.mark.parametrize("branch", ["fix", "next"])
async def test_a_follow_up_after_a_squash_has_only_the_new_work(chat, sums, branch):
    await chat.run(clone(), shell(FIX), pull())
    sums.squash(sums.pulls[0])
    more = shell("cd sums && echo x > more && git add . && git commit -qm More")
    _, advice = await chat.run(more, pull(branch=branch))
    command = re.search("`(git rebase.*)`", advice)[1]
    assert (
        "pull/9" in (await chat.run(clone(), shell(f"cd sums; {command}"), pull(branch=branch)))[-1]
    )
    assert git(sums.folder, "log", "--format=%s", f"trunk..{branch}") == "More"


async def test_the_dialog_shows_what_a_merge_undoes(chat, sums):
    await chat.run(clone(), shell(FIX))
    sums.commit({"NEWS": "canary-news"})
    await chat.run(clone(), shell("cd sums && git merge -q -s ours origin/trunk -m Merge"), pull())
    assert "<del>-canary-news" in chat.dialogs[-1]["message"]


async def test_the_base_is_the_cloned_branch_and_must_be_related(chat, sums, data):
    git(sums.folder, "branch", "develop")

    def sweep_would_spare_it():
        (folder,) = data.rglob("checked")
        return subprocess.run(["flock", "-n", folder.parent, "true"]).returncode == 1

    chat.approve = sweep_would_spare_it
    await chat.run(clone(branch="develop"), shell(FIX), pull())
    assert sums.pulls[0]["base"] == "develop"
    orphan = shell("cd sums && git checkout -q --orphan o && git commit -qm Other")
    assert "no commit in common" in (await chat.run(orphan, pull(branch="o")))[-1]


async def test_an_empty_repository_gets_its_first_commit(chat, github, tmp_path):
    empty = github.add_repository("octo/new", tmp_path, writers=[ANN])
    first = shell("cd new && echo a > a && git add . && git commit -qm First")
    await chat.run(clone("octo/new"), first, pull(path="new", repository="octo/new"))
    assert empty.branches == ["trunk"] and "+a" in chat.dialogs[-1]["message"]


async def test_what_a_clone_lacks_is_named_and_can_be_fetched(chat, github, sums, tmp_path):
    (library := github.add_repository("octo/lib", tmp_path)).commit({"lib.py": "pinned"})
    pinned = git(library.folder, "rev-parse", "HEAD")
    library.commit({"lib.py": "newer"})
    git(sums.folder, "update-index", "--add", "--cacheinfo", f"160000,{pinned},vendor/lib")
    (sums.folder / "vendor/lib").mkdir(parents=True)
    modules = '[submodule "lib"]\npath = vendor/lib\nurl = ../lib.git\n'
    sums.commit({".gitmodules": modules, "a.pdf": "version https://git-lfs.github.com/spec/v1\n"})
    cloned, pointer = await chat.run(clone(commits=1), call("view", path="sums/a.pdf"))
    assert "stops after 1" in cloned and "pointers: a.pdf" in cloned and "Git LFS" in pointer
    submodule = clone(**json.loads(re.search("{.*}", cloned)[0]))
    look = shell("cd sums; cat vendor/lib/lib.py; git status -s; git rev-list --count @; git fsck")
    _, deeper, seen = await chat.run(submodule, clone(commits=9), look)
    assert "whole history" in deeper and seen.startswith("pinned2\n") and "code 0" in seen


async def test_a_stale_fork_gets_the_history_that_it_lacks(chat, github, sums, tmp_path):
    fork = github.add_repository(f"{ANN}/sums", tmp_path, writers=[ANN], parent=sums.name)
    git(fork.folder, "pull", "-q", sums.folder)
    sums.writers = []
    for number in range(3):
        sums.commit({"NEWS": str(number)})
    assert "pull/8" in (await chat.run(clone(commits=1), shell(FIX), pull()))[-1]


async def test_refusals_say_who_can_mend_them_and_give_the_link(chat, github, sums):
    sums.pull_refusal = "Resource not accessible by integration"
    *_, refused = await chat.run(clone(), shell(FIX), pull())
    assert "by integration" in refused and "approve or install the app" in refused
    assert (
        f"({github.url}/octo/sums/compare/trunk...octo:fix?quick_pull=1&title=Fix"
        in chat.answer.asides
    )
    sums.refusal, chat.dialogs = "Resource protected by organization SAML enforcement", []
    assert all("organisation's SSO" in one for one in await chat.run(clone(), pull()))
    assert not chat.dialogs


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
        assert "tool/" in listed and "old/" in renamed and "Fetched origin" in twice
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
