"""From no account to a pull request, as an ordinary user on a server with no GH_TOKEN."""

import re

from playwright.sync_api import expect

from harness.git_server import git
from harness.openwebui import FUNCTION_ID, wait_until
from harness.wires import call

CODE = "def add(a, b):\n    return a - b\n"
TEST = """import unittest
from sums import add

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 2), 4)
"""
ISSUE = '{"method": "get", "owner": "octo", "repo": "sums", "issue_number": 7}'


REVIEWS = {
    "tool": "pull_request_read",
    "arguments": {"method": "get_reviews", "owner": "octo", "repo": "sums", "pullNumber": 8},
}


def give_link(seen):
    link = re.search(r"http\S+/pull/\d+", seen.chat[-1][1])[0]
    return f"The test passes. Here is [the pull request]({link})."


def test_a_user_signs_in_and_fixes_an_issue(admin, ann, github, mcp_server, open_tab, tmp_path):
    github.mcp_url, github.token_seconds = mcp_server, 28_800
    sums = github.add_repository("octo/sums", tmp_path, writers=["ann-on-github"], is_private=True)
    sums.commit({"sums.py": CODE, "test_sums.py": TEST})
    admin.set_valves(**github.valves)
    wait_until(lambda: ann.models().get(f"{FUNCTION_ID}.own_copilot") == "My Copilot account")
    tab = open_tab(ann, f"/?model={FUNCTION_ID}.own_copilot")

    tab.send("Hello")
    expect(tab.page.get_by_role("heading", name="WDJB-0000")).to_be_visible()
    tab.screenshot("github-code")
    github.enter("WDJB-0000", "ann-on-github")
    tab.sees("reply 1")
    tab.settled()
    tab.screenshot("github-signed-in")
    tab.say("Thanks", "reply 2")
    assert [text for _, text in github.last.chat] == ["Hello", "reply 1", "Thanks"]
    tab.load(f"/?model={FUNCTION_ID}.own_copilot")
    proposal = {"branch": "fix-add", "title": "Make add() add", "body": "Closes #7"}
    github.say(
        call("github", tool="issue_read", arguments=ISSUE),
        call("clone_repository", repository="octo/sums"),
        call("edit", path="sums/sums.py", old_str="a - b", new_str="a + b"),
        call("bash", command="cd sums && python -m unittest && git commit -qam 'Fix add()'"),
        call("open_pull_request", path="sums", repository="octo/sums", **proposal),
        give_link,
    )
    tab.send("Fix issue 7 of octo/sums")
    dialog = tab.page.locator(".z-99999999")
    expect(dialog.locator("ins", has_text="return a + b")).to_be_visible()
    expect(dialog).to_contain_text(f"<{github.noreply('ann-on-github')}>")
    tab.screenshots("github-approval", tab.button("Confirm"))
    assert sums.branches == ["trunk"]
    tab.button("Confirm").click()
    link = tab.page.get_by_role("link", name="the pull request")
    expect(link).to_have_attribute("href", f"{github.url}/octo/sums/pull/8")
    tab.settled()
    tab.sees('"auto" chose fake-official')
    tab.screenshot("github-pull-request")

    issue, _, _, tests, _ = (text for role, text in github.last.chat if role == "tool")
    assert "add() subtracts" in issue and "Ran 1 test" in tests and "OK" in tests
    assert "a + b" in git(sums.folder, "show", "fix-add:sums.py") and not github.refusals
    authors = git(sums.folder, "log", "--format=%ae %ce", "trunk..fix-add").split()
    assert authors == [github.noreply("ann-on-github")] * 2
    pull = call("open_pull_request", path="sums", repository="octo/sums", branch="fix-add")
    fetch, reviews = call("clone_repository", repository="octo/sums"), call("github", **REVIEWS)

    def approved(message, words, *calls):
        github.say(*calls, f"Done: {message}")
        tab.send(message)
        expect(dialog).to_contain_text(words)
        tab.screenshot(f"github-{message.split()[0].lower()}")
        tab.button("Confirm").click()
        tab.sees(f"Done: {message}")
        tab.settled()

    def commit(line):
        return call(
            "bash", command=f"cd sums && echo '# {line}' >> sums.py && git commit -qam {line}"
        )

    approved("Answer the review", "Pull request 8 is updated", reviews, commit("Docstring"), pull)
    sums.commit({"NEWS": "The base has moved."})
    rebase = call("bash", command="cd sums && git rebase origin/trunk")
    approved("Rebase it", "This rewrites the branch", fetch, rebase, pull)
    sums.squash(sums.pulls[0])
    follow_up = call(
        "open_pull_request", path="sums", repository="octo/sums", branch="b", title="More"
    )
    onto = call("bash", command="cd sums && git rebase --onto origin/trunk HEAD~1")
    approved("Follow up", "A new pull request", commit("More"), follow_up, fetch, onto, follow_up)
    assert git(sums.folder, "log", "--format=%s", "trunk..b") == "More"
    tab.say("/usage", "200 of 300 premium requests left")
    tab.say("/context", "Copilot seat of")
    stored = str(ann.get(f"/api/v1/chats/{tab.chat_id}")) + ann.host.log.read_text()
    assert not [token for token in (*github.accounts, *github.refresh_tokens) if token in stored]
    tab.say("/logout", "Your sign-in is deleted")


def test_an_admins_sign_in_fills_the_menu_and_never_pays(admin, bob, github):
    official = f"{FUNCTION_ID}.github_copilot_sdk-fake-official"
    assert official not in admin.set_valves(**github.valves)
    (chat := admin.chat(f"{FUNCTION_ID}.own_copilot")).start("/login")
    wait_until(lambda: github.codes)
    github.enter("WDJB-0000", "boss")
    wait_until(lambda: official in bob.models())
    assert "/login" in bob.chat(official).say("hi").error and not github.requests
    wait_until(chat.finished_reply)
    chat.say("/logout")
    assert official not in bob.models()
