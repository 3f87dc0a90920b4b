"""`/context` and `/doctor` say what holds, and advice is tested by following it."""

import json
import re

import pytest

from harness.billing import billed
from harness.direct import DirectChat
from harness.provider import GITHUB_TOKEN, official_model


async def context_size(chat):
    report = (await chat.say("/context")).text
    return int(re.search(r"about ([\d,]+) of", report)[1].replace(",", ""))


async def test_context_counts_the_tools_of_the_next_request(pipe, provider):
    chat = DirectChat(pipe)
    for model, valves in (
        ("my-llama", {}),
        ("gpt-4.1", {}),
        ("gpt-4.1", {"ENABLE_AGENT_TOOLS": 0}),
    ):
        chat.model, chat.user["valves"] = model, pipe.UserValves(**valves)
        sent, size = len(provider.requests), await context_size(chat)
        assert len(provider.requests) == sent
        await chat.say("hi")
        assert size == pytest.approx(provider.last.tokens, rel=0.15, abs=100)


async def test_context_names_an_own_valve_that_does_not_count(pipe):
    valves = {"MAX_MULTIPLIER": 9, "BYOK_CONTEXT_WINDOW": "8k", "INFINITE_SESSION_BYOK": "on"}
    report = (await DirectChat(pipe, **valves).say("/context")).text
    assert report.count("has no effect in this chat") == 3 and "comes from" not in report


async def test_credits_are_a_part_of_a_mixed_total(make_pipe, provider):
    prices = {"batch_size": 10**6, "default": {"input_price": 1, "output_price": 1}}
    provider.official_models = [official_model("tokens", billing={"token_prices": prices})]
    chat = DirectChat(make_pipe(official=True, ENABLE_AGENT_TOOLS=False), "copilot-tokens")
    provider.say(billed(credits=14), billed(cost=0.64))
    await chat.say("one")
    chat.model = "my-llama"
    await chat.say("two")
    report = (await chat.say("/usage")).text
    assert r"\$0.14 (14 credits)" in report and r"\$0.78, including 14 credits" in report


async def test_a_budget_too_small_for_the_tools(make_pipe):
    chat = DirectChat(make_pipe(USER_BUDGET="600 tokens/day"))
    error = (await chat.say("hi")).error
    assert "new chat" not in error and "resets" not in error
    assert "turn off ENABLE_AGENT_TOOLS and ENABLE_OPENWEBUI_TOOLS" in error
    chat.user["valves"] = chat.pipe.UserValves(ENABLE_AGENT_TOOLS=0, ENABLE_OPENWEBUI_TOOLS=0)
    assert (await chat.say("continue")).text == "reply 1"
    assert "start a new chat" in (await chat.say("the " * 900)).error
    assert (await DirectChat(chat.pipe, ENABLE_AGENT_TOOLS=False).say("hi")).text == "reply 2"


@pytest.mark.parametrize(
    ("model", "valve", "value"),
    [("copilot-fake-official", "GH_TOKEN", GITHUB_TOKEN), ("my-llama", "BYOK_API_KEY", "sk-own")],
)
async def test_the_credential_that_is_advised_goes_past_a_budget(make_pipe, model, valve, value):
    chat = DirectChat(make_pipe(official=True, USER_BUDGET="1 tokens/day"), model)
    error = (await chat.say("hi")).error
    assert re.findall(r"(\w+) under Controls", error) == [valve] and "need less" not in error
    chat.user["valves"] = chat.pipe.UserValves(**{valve: value})
    assert (await chat.say("continue")).text == "reply 1"


async def test_a_full_window_is_not_advised_what_would_change_nothing(make_pipe):
    pipe = make_pipe(ENABLE_AGENT_TOOLS=False, BYOK_CONTEXT_WINDOW="8k")
    chat = DirectChat(pipe)
    chat.messages = [{"role": "system", "content": "the " * 5_000}]
    notices = (await chat.say("hi")).notices
    assert "Nearly full" in notices and "/compact" not in notices
    payer = DirectChat(pipe, BYOK_API_KEY="sk-own")
    notices = (await payer.say("the " * 5_000, infinite_session_byok="off")).notices
    assert "this chat's parameter" in notices and "turn on" not in notices


async def test_doctor_knows_what_else_decides_the_shell_and_summaries(make_pipe, provider):
    entry = {"name": "lab", "base_url": f"{provider.url}/v1", "infinite_session": True}
    pipe = make_pipe(ENABLE_AGENT_TOOLS=False, BYOK_ENDPOINTS=json.dumps([entry]))
    report = (await DirectChat(pipe, role="admin").say("/doctor")).text
    assert "nobody has one (ENABLE_AGENT_TOOLS is off)" in report and "At `lab` it is on" in report


@pytest.mark.parametrize(
    ("markdown", "plain"),
    [
        ("## Pick **one** of *these*", "Pick one of these"),
        ("- **`a*b*`** or [docs](https://a.example)", '• "a*b*" or docs (https://a.example)'),
        ("```py\n# **x**\n  y\n```\n| a | b |\n|-|-|", "# **x**\n  y\na | b"),
        *((text, text) for text in ("*.py or *.md", "2**3**4", "__init__", "src/**/a/**/*.c")),
    ],
)
def test_plain_text_loses_only_markdown(module, markdown, plain):
    assert module.plain_text(markdown) == plain


async def test_doctor_names_a_list_of_packages_that_cannot_be_read(make_pipe):
    pipe = make_pipe(PACKAGE_INSTALLS="all except torch")
    report = (await DirectChat(pipe, role="admin").say("/doctor")).text
    assert re.search(r"❌ \*\*Shell\*\*: .*PACKAGE_INSTALLS", report)
