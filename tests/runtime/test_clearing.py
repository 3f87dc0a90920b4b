"""Old tool results give way to stubs before a summary is bought, and only behind the gate."""

import copy
import re

import pytest

from harness.direct import DirectChat
from harness.provider import official_model
from harness.wires import Reply, call

ON = {"INFINITE_SESSION_BYOK": True, "BYOK_CONTEXT_WINDOW": "32k"}


def page(number):
    return (
        f"Page {number}. " + f"{number:03} words of text. " * 270 + f"End {number}."
    )  # 1,300 tokens


@pytest.fixture
def reader(make_pipe, provider):
    async def read(number):
        return page(number)

    def reader(reads, model="my-llama", **valves):
        provider.official_models = [official_model("fake-official", window=24_000)]
        chat = DirectChat(make_pipe(official=True, **valves), model)
        schema = {"type": "object", "properties": {"number": {"type": "integer"}}}
        chat.tools = {"read": {"spec": {"parameters": schema}, "callable": read}}
        steps = (Reply(f"Step {n}.", calls=[("read", {"number": n})]) for n in range(reads))
        provider.say(*steps, "Done.")
        return chat

    return reader


def results_of(seen):
    return [text for role, text in seen.chat if role == "tool"]


def stubs_in(seen):
    return sum("[Cleared." in text for text in results_of(seen))


@pytest.mark.parametrize("model", ["my-llama", "copilot-fake-official"])
async def test_forty_reads_in_a_small_window_buy_no_summary(reader, provider, model):
    chat = reader(40, model, **ON)
    answer = await chat.say("Read them all.")
    assert not answer.error and len(provider.requests) == 41 and not provider.summaries
    assert answer.results == list(map(page, range(40)))  # The screen keeps everything.
    assert results_of(provider.last)[-5:] == answer.results[-5:]
    said = [
        text
        for role, text in provider.last.chat
        if role in ("user", "assistant") and text != "read"
    ]
    assert said == ["Read them all.", *(f"Step {number}." for number in range(40))]
    assert len(set(map(stubs_in, provider.requests))) <= 8  # It clears in large steps.
    assert answer.notices.count("cleared at no cost") == 1
    assert f"{stubs_in(provider.last)} old tool results" in (await chat.say("/context")).text

    number = re.search(r"message (\d+)", results_of(provider.last)[3])[1]
    provider.say(call("recall", message=number), call("recall", query="End 7"), "Done.")
    later = await chat.say("Look again.")
    assert later.results[0] == page(3) and "End 7." in later.results[1]
    assert "cleared" not in later.notices


async def test_other_workers_regenerates_and_forks_send_the_same_bytes(reader, make_pipe, provider):
    chat = reader(25, **ON)
    await chat.say("Read.")
    await chat.say("Thanks.")
    sent, chat.pipe = provider.last, make_pipe(**ON)
    await chat.regenerate()
    assert stubs_in(sent) and provider.last.body == sent.body
    fork = copy.copy(chat)
    fork.metadata = {"chat_id": "fork"}
    await fork.regenerate()
    assert provider.last.body == sent.body


async def test_with_the_gate_off_nothing_is_cleared(reader, provider):
    provider.cached = lambda seen: 0
    chat = reader(25)
    answer = await chat.say("Read.")
    assert results_of(provider.last) == answer.results and "recall" not in provider.last.tools
    chat.pipe.valves.INFINITE_SESSION_BYOK = True
    await chat.say("Go on.")
    assert stubs_in(provider.last) == 20
    chat.pipe.valves.INFINITE_SESSION_BYOK = False
    await chat.say("Go on.")
    assert results_of(provider.last) == answer.results


async def test_a_providers_cache_is_not_broken_early(reader, provider):
    provider.cached = provider.shared_prefix
    await reader(25, INFINITE_SESSION_BYOK=True).say("Read.")
    assert not any(map(stubs_in, provider.requests))


async def test_compact_clears_for_free_and_drop_brings_all_back(reader, provider):
    chat = reader(20)
    await chat.say("Read.")
    assert "cleared at no cost" in (await chat.say("/compact now")).text
    await chat.say("Go on.")
    assert stubs_in(provider.last) == 15 and not provider.summaries
    assert "recall" in provider.last.tools
    assert "stubs" in (await chat.say("/summary")).text
    assert "/summary drop" in (await chat.say("/summary dorp")).error
    await chat.say("/summary drop")
    await chat.say("Go on.")
    assert not stubs_in(provider.last)


async def test_a_repositorys_instructions_stay(reader, provider):
    script = "mkdir r; echo 'Use tabs.' > r/AGENTS.md; seq 999"
    provider.say(call("bash", command=script))
    await reader(25, **ON).say("Read.")
    first = results_of(provider.last)[0]
    assert "[Cleared." in first and first.endswith("Use tabs.") and "998" not in first


async def test_a_sub_agent_clears_and_recalls_its_own_results(reader, provider):
    provider.say(call("task", agent_type="helper", prompt="Read."))
    chat = reader(25, **ON)
    provider.script.insert(26, call("recall", message=3))
    await chat.say("Delegate.")
    assert stubs_in(provider.requests[-2]) and not provider.summaries
    assert results_of(provider.requests[-2])[-1] == page(0)
