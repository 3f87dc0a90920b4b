"""GitHub's MCP server, which the runtime reaches with the user's own token."""

import json

import pytest

from harness.direct import DirectChat
from harness.provider import GITHUB_TOKEN
from harness.wires import Reply, call

ISSUE = {"owner": "octo", "repo": "sums", "issue_number": 7}
READ = call("github", tool="issue_read", arguments=json.dumps(ISSUE | {"method": "get"}))
WRITE = call("github", tool="add_issue_comment", arguments=ISSUE | {"body": "On it.\nSoon."})


@pytest.fixture
def pipe(make_github_pipe, github, provider):
    return make_github_pipe(GH_TOKEN=GITHUB_TOKEN, BYOK_BASE_URL=f"{provider.url}/v1")


@pytest.fixture
def chat(pipe, github):
    return DirectChat(pipe, GH_TOKEN=github.add_token("ann-on-github"))


async def results(chat, provider, *replies, message="Go"):
    provider.say(*replies, "Done")
    return (await chat.say(message)).results


async def test_reading_is_free_and_the_definitions_come_on_request(
    chat, github, provider, mcp_server, data
):
    github.mcp_url, github.mcp_pause = mcp_server, 0.3
    await chat.say("hi")
    assert "github" in provider.last.tools and "issue_read" not in json.dumps(provider.last.body)
    missing = call(
        "github", tool="issue_read", arguments=ISSUE | {"method": "get", "issue_number": 8}
    )
    broken = call("github", tool="issue_read", arguments="owner=octo")
    asked = call("github"), call("github", tool="issue_read"), READ, missing, broken
    listed, defined, issue, failure, refusal = await results(chat, provider, *asked)
    assert "issue_read(" in listed and "page?" in listed and '"required"' in defined
    assert "The stand-in add(2, 2) gives 0." in issue
    assert "404 Not Found" in failure and "JSON object" in refusal
    assert github.mcp_calls == [("ann-on-github", "issue_read")] * 2
    stored = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
    token = chat.user["valves"].GH_TOKEN
    assert token.encode() not in stored and token not in json.dumps(provider.last.body)


async def test_every_write_is_confirmed(chat, github, provider, mcp_server):
    github.mcp_url, dialogs, answers = mcp_server, [], [False, True, False]
    (unattended,) = await results(chat, provider, WRITE)

    async def browser(event):
        dialogs.append(event["data"])
        return answers.pop(0)

    chat.browser = browser
    (unmarked,) = await results(chat, provider, call("github", tool="get_unmarked", arguments={}))
    assert "not approve" in unattended and "not approve" in unmarked
    assert not github.mcp_calls
    both = await results(chat, provider, Reply(calls=[*WRITE.calls, *WRITE.calls]))
    assert sorted("not approve" in result for result in both) == [False, True]
    assert "your plan" in (await results(chat, provider, WRITE, message="/plan Comment"))[0]
    assert github.mcp_calls == [("ann-on-github", "add_issue_comment")]
    assert "add_issue_comment" in dialogs[1]["title"] and "On it.\nSoon." in dialogs[1]["message"]


async def test_a_server_that_is_down_and_a_revoked_token_are_told_apart(chat, github, provider):
    assert "cannot be reached" in (await results(chat, provider, READ))[0]
    github.accounts.clear()
    provider.say(READ)
    assert "GitHub refused GH_TOKEN" in (await chat.say("Again")).error


async def test_the_admins_token_gives_no_tool_and_one_valve_withholds_them(pipe, chat, provider):
    await DirectChat(pipe, role="admin").say("hi")
    assert not {"github", "open_pull_request"} & set(provider.last.tools)
    await chat.say("hi", ENABLE_GITHUB_TOOLS=False)
    assert not {"github", "open_pull_request", "clone_repository"} & set(provider.last.tools)


async def test_files_and_the_logs_of_checks_can_be_read(chat, github, provider, mcp_server):
    github.mcp_url, place = mcp_server, {"owner": "octo", "repo": "sums"}
    file = call("github", tool="get_file_contents", arguments=place | {"path": "a"})
    log = call("github", tool="get_job_logs", arguments=place | {"run_id": 1})
    text, lines = await results(chat, provider, file, log)
    assert "The file's own text" in text and "D103" in lines
