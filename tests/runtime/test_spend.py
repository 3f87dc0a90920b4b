"""Usage, limits and commands."""

import re

import pytest

from harness.direct import DirectChat
from harness.wires import Reply, call


@pytest.mark.parametrize("valves", [{}, {"BYOK_WIRE_API": "responses"}, {"BYOK_TYPE": "anthropic"}])
async def test_usage_equals_what_the_provider_reported(make_pipe, provider, valves):
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="40k", **valves))
    provider.say(call("glob", pattern="*"))
    first = (await chat.say("hi")).usage
    assert first["prompt_tokens"] == provider.last.tokens
    assert (first["requests"], first["output_tokens"], first["cached_tokens"]) == (2, 14, 6)
    assert first["reasoning_tokens"] == (0 if "BYOK_TYPE" in valves else 4)
    usages = [first]
    while not provider.summaries:
        usages.append((await chat.say("the " * 2_000)).usage)
    assert usages[-1]["compaction"]["input_tokens"] == provider.summaries[0].tokens
    total = sum(seen.tokens for seen in provider.requests)
    assert sum(usage["input_tokens"] for usage in usages) == total
    count = len(provider.requests)
    report = (await chat.say(" /Context ")).text
    assert re.search(rf"\| \*\*Total\*\* \| {count} \|[^|]+\| {total:,} \| {7 * count} \|", report)
    assert "| Summaries | 1 |" in report and len(provider.requests) == count


async def test_official_models_show_premium_requests(make_pipe, provider):
    quota = {"x-quota-snapshot-premium_interactions": "ent=300&ov=0.0&ovPerm=false&rem=50.0"}
    provider.say(Reply(calls=call("glob", pattern="*").calls), Reply("done", headers=quota))
    answer = await DirectChat(make_pipe(official=True), "copilot-fake-official").say("hi")
    assert answer.usage["premium_requests"] == {"this_reply": 1, "used": 150, "left": 150}
    assert answer.notices == "Premium requests: 1 for this reply, 150 used, 150 left."


async def test_a_looping_agent_is_paused_and_can_go_on(make_pipe, provider):
    chat = DirectChat(make_pipe(MAX_REQUESTS_PER_TURN=4))
    provider.answer = call("glob", pattern="*")
    answer = await chat.say("hi")
    assert "MAX_REQUESTS_PER_TURN" in answer.error and len(provider.requests) == 4
    provider.say("done")
    assert (await chat.say("continue")).text == "done"
    assert [role for role, _ in provider.last.chat].count("tool") == 4


async def test_commands_are_free_and_stay_out_of_the_history(pipe, provider):
    chat = DirectChat(pipe)
    assert "nothing new" in (await chat.say("/compact")).text
    await chat.say("one")
    assert "/compact" in (await chat.say("/help")).text
    report = (await chat.say("/context")).text
    assert "`my-llama`" in report and "admin's key" in report and "░" in report
    assert "off, decided by the admin's valve INFINITE_SESSION_BYOK" in report
    assert "Only an admin" in (await chat.say("/doctor")).error
    chat.metadata["user_message"] = {"content": "/doctor"}
    await chat.reply("follow_up_generation", stream=False)
    del chat.metadata["user_message"]
    chat.metadata["task_body"] = {"messages": [{"role": "assistant", "error": {"content": "No."}}]}
    for task in ("follow_up_generation", "tags_generation"):
        await chat.reply(task, stream=False)
    del chat.metadata["task_body"]
    assert len(provider.requests) == 1
    for text in ("/help me cook", "/compaction", "/etc/hosts"):
        await chat.say(text)
    asked = [text for role, text in provider.last.chat if role == "user"]
    assert asked == ["one", "/help me cook", "/etc/hosts"]


async def test_a_summary_reaches_the_other_worker(make_pipe, provider):
    first, second = make_pipe(), make_pipe()
    chat = DirectChat(first)
    await chat.say("the " * 3_000)
    chat.pipe = second
    await chat.say("/compact")
    assert "nothing new" in (await chat.regenerate()).text
    chat.pipe = first
    await chat.say("next")
    assert len(provider.summaries) == 1
    ((_, text),) = provider.last.chat
    assert text.endswith("SUMMARY 2</overview>\n\nnext")


async def test_a_rambling_summary_is_bounded_and_costs_one_request(make_pipe, provider):
    chat = DirectChat(make_pipe(BYOK_CONTEXT_WINDOW="16k"))
    await chat.say("the " * 2_000)
    provider.summary_end = "length"
    assert "Chat summarised" in (await chat.say("/compact now")).text
    assert len(provider.requests) == 2 and provider.last.body["max_tokens"] == 1_000


async def test_doctor_names_the_fix(make_pipe, provider):
    report = (await DirectChat(make_pipe(official=True), role="admin").say("/doctor")).text
    passed = ("Runtime", "Official models", "Compaction", "Shell")
    assert all(f"✅ **{name}" in report for name in passed)
    assert "sandboxed" in report and "key could not be checked" in report
    mistyped = make_pipe(COMPACTION_THRESHOLD=80, BYOK_CONTEXT_WINDOW="my-lama=8k")
    report = (await DirectChat(mistyped, role="admin").say("/doctor")).text
    assert "COMPACTION_THRESHOLD (80" in report and "names `my-lama`" in report
    provider.listing_status = 401
    refused = DirectChat(make_pipe(GH_TOKEN="ghu_wrong_one"), "none", role="admin")
    official, byok = (await refused.say("/doctor")).faults
    assert "Copilot Requests" in official and "Check the key" in byok
    report = (
        await DirectChat(make_pipe(COPILOT_CLI_PATH="/missing"), role="admin").say("/doctor")
    ).text
    assert "COPILOT_CLI_PATH names no executable" in report and provider.requests == []


async def test_errors_follow_the_users_language(pipe, provider):
    chat = DirectChat(pipe)
    chat.metadata["variables"] = {"{{USER_LANGUAGE}}": "zh-CN"}
    provider.say(Reply("bad key", status=401))
    assert "拒绝了凭据（401）：bad key" in (await chat.say("hi")).error
