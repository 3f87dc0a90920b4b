"""No commit carries a user's login address."""

import html

import pytest

from harness.direct import DirectChat
from harness.git_server import git
from harness.wires import call

LOGIN_ADDRESS = "Ann@private.example"
CLONE = call("clone_repository", repository="octo/sums")
PULL = call("open_pull_request", path="sums", repository="octo/sums", branch="fix", title="Fix")


def commit(subject, address=""):
    """An earlier release set EMAIL to the login address."""
    made = f"{address and 'EMAIL='}{address} git commit -qs --allow-empty -m {subject}"
    return call("bash", command=f"cd sums; {made}; git log -1 --format='%an <%ae> %ce'")


@pytest.fixture
def sums(github, tmp_path):
    repository = github.add_repository("octo/sums", tmp_path, writers=["ann"])
    repository.commit({"a": "b"})
    return repository


@pytest.fixture
def chat(make_github_pipe, provider, sums):
    chat = DirectChat(make_github_pipe(BYOK_BASE_URL=f"{provider.url}/v1"))
    chat.user |= {"email": LOGIN_ADDRESS, "name": LOGIN_ADDRESS}
    chat.dialogs = []

    async def approve(event):
        chat.dialogs.append(html.unescape(event["data"]["message"]))
        return True

    async def run(*calls):
        provider.say(*calls, "Done")
        return (await chat.say("Go")).results[-1]

    chat.browser, chat.run = approve, run
    return chat


async def test_commits_from_before_a_sign_in_are_pushed_under_the_noreply_address(
    chat, github, sums
):
    assert "Agent <agent@copilot.invalid> agent@copilot.invalid" in await chat.run(
        CLONE, commit("first")
    )
    await chat.run(commit("old", LOGIN_ADDRESS.lower()), commit("other", "joann@private.example"))
    chat.user["valves"] = chat.pipe.UserValves(GH_TOKEN=github.add_token("ann"))
    noreply = github.noreply("ann")
    assert f"<{noreply}> {noreply}" in await chat.run(commit("new"))
    assert "pull/8" in await chat.run(PULL)
    assert f"author: Agent <{noreply}>, Agent <joann@private.example>\n" in chat.dialogs[-1]
    first_tip = git(sums.folder, "rev-parse", "fix")

    assert "pull/8" in await chat.run(commit("more"), PULL)
    assert git(sums.folder, "rev-parse", "fix^") == first_tip
    pushed = git(sums.folder, "log", "--format=raw", "trunk..fix").lower()
    assert "<ann@" not in pushed and ".invalid" not in pushed
    assert pushed.count(noreply) == 4 * 3 and github.user_lookups == 1


async def test_a_branch_that_an_earlier_release_pushed_is_continued(chat, github, sums, module):
    chat.user["valves"] = chat.pipe.UserValves(GH_TOKEN=github.add_token("ann"))
    usual, module.addresses_to_replace = module.addresses_to_replace, lambda _: ["no@one"]
    await chat.run(CLONE, commit("old", LOGIN_ADDRESS), PULL)
    module.addresses_to_replace = usual
    for subject in ("second", "third"):
        assert "pull/8" in await chat.run(commit(subject, LOGIN_ADDRESS), PULL)
    authors = git(sums.folder, "log", "--format=%ae", "trunk..fix").split()
    assert authors == [github.noreply("ann")] * 2 + [LOGIN_ADDRESS]


async def test_a_refused_token_does_not_hold_up_a_commit(chat):
    await chat.run(CLONE)
    chat.user["valves"] = chat.pipe.UserValves(GH_TOKEN="ghu_" + "0" * 36)
    assert "<agent@copilot.invalid>" in await chat.run(commit("first"))
