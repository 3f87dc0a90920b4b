"""The compaction gate, judged by the requests that reach the provider."""

import asyncio
import itertools

import pytest

from harness import install
from harness.direct import DirectChat
from harness.provider import official_model
from harness.wires import Reply, call

OFFICIAL = "github_copilot_sdk-fake-official"
WIRES = {
    "completions": {},
    "responses": {"BYOK_WIRE_API": "responses"},
    "anthropic": {"BYOK_TYPE": "anthropic"},
}


def filler(number, tokens):
    return f"question-{number} " + "the " * tokens


@pytest.mark.parametrize("resumed", [False, True], ids=["new", "resumed"])
@pytest.mark.parametrize("on", [False, True], ids=["off", "on"])
@pytest.mark.parametrize("model", [OFFICIAL, "gpt-4.1", "my-llama"])
async def test_past_the_window(make_pipe, provider, model, on, resumed):
    official = model == OFFICIAL
    # The other gate is set the other way, to show that they are independent.
    valves = {"INFINITE_SESSION": on == official, "INFINITE_SESSION_BYOK": on != official}
    provider.official_models = [official_model("fake-official", window=128_000)]
    provider.window = 136_000 if on or official else None
    chat = DirectChat(make_pipe(official=True, **valves), model)
    answers = []
    for number in range(12):
        if resumed and number in (3, 7, 10):
            await chat.pipe.aclose()
            chat.pipe = make_pipe(official=True, **valves)
        answers.append(await chat.say(filler(number, 14_000)))

    if on:
        assert [answer.error for answer in answers] == [""] * 12
        assert len(provider.summaries) == 1
        assert len(provider.requests) == 13
        assert sum("Chat summarised" in answer.notices for answer in answers) == 1
        assert "SUMMARY" in provider.last.chat[0][1]
        return
    assert provider.summaries == []
    for number, seen in enumerate(provider.requests):
        asked = [text.split()[0] for role, text in seen.chat if role == "user"]
        assert asked == [f"question-{n}" for n in range(number + 1)]
    if official:
        assert "INFINITE_SESSION is off" in answers[-1].error
        assert len(provider.requests) == sum(not answer.error for answer in answers)
    else:
        assert len(provider.requests) == 12
        assert provider.last.tokens > 160_000


@pytest.mark.parametrize("wire", WIRES)
async def test_overflow_costs_one_request_and_compact_gets_it_going(make_pipe, provider, wire):
    provider.window = 20_000
    chat = DirectChat(make_pipe(**WIRES[wire]))
    for number in range(4):
        assert not (await chat.say(filler(number, 4_000))).error
    answer = await chat.say(filler(4, 4_000))
    assert len(provider.requests) == 5
    assert "INFINITE_SESSION_BYOK" in answer.error and "/compact" in answer.error

    answer = await chat.say("/compact the numbers")
    assert "Chat summarised" in answer.text
    assert len(provider.requests) == 6 and "the numbers" in provider.summaries[0].chat[-1][1]
    assert answer.usage["compaction"]["input_tokens"] == provider.last.tokens
    assert (await chat.say("and now?")).text == "reply 7"
    assert "SUMMARY 6" in provider.last.chat[0][1]
    sent = str(provider.summaries[0].chat + provider.last.chat)
    assert all(f"question-{number}" in sent for number in range(5))
    assert "/compact" not in str(provider.last.chat)


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("step", [2_500, 12_000])
async def test_on_outlives_a_small_window_without_overflowing(make_pipe, provider, wire, step):
    provider.window = 32_000
    chat = DirectChat(
        make_pipe(INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="32k", **WIRES[wire])
    )
    for number in range(50_000 // step + 2):
        assert not (await chat.say(filler(number, step))).error
        asked = [seen for seen in provider.requests if not seen.is_summary][-1]
        assert f"question-{number}" in str(asked.chat)
    assert provider.summaries
    assert max(seen.tokens for seen in provider.requests) <= 32_000


async def test_on_recovers_when_the_assumed_window_is_wrong(make_pipe, provider):
    provider.window = 20_000
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True))
    answers = [await chat.say(filler(number, 4_000)) for number in range(9)]
    assert not any(answer.error for answer in answers)
    assert ["Assuming a window of 128,000" in a.notices for a in answers] == [True] + [False] * 8


async def test_a_long_imported_chat_is_summarised_in_stages(make_pipe, provider):
    provider.window = 32_000
    provider.models = [{"id": "my-llama", "max_model_len": 32_000}]
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True))
    for number in range(30):
        chat.messages.append({"role": "user", "content": filler(number, 3_000)})
        chat.messages.append({"role": "assistant", "content": "ok"})
    assert not (await chat.say("go on")).error
    sent = str([seen.chat for seen in provider.requests])
    assert all(f"question-{number} " in sent for number in range(30))
    assert max(seen.tokens for seen in provider.requests) <= 32_000


def wordy_steps(chat, count, words):
    """The bulk lies in the model's own words, which only a summary can shrink."""

    async def read():
        return f"result {next(numbers)}"

    numbers = itertools.count()
    chat.tools = {"read": {"spec": {"name": "read"}, "callable": read}}
    return [Reply("the " * words, calls=[("read", {})])] * count


async def test_a_long_run_of_tools_outlives_the_window(make_pipe, provider):
    provider.window = 20_000
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="20k"))
    provider.say(*wordy_steps(chat, 12, 3_000), "finished")
    answer = await chat.say("read it all")
    assert answer.text.endswith("finished") and len(answer.results) == 12
    assert provider.summaries and max(seen.tokens for seen in provider.requests) <= 20_000


@pytest.mark.parametrize("on", [False, True], ids=["off", "on"])
async def test_a_sub_agent_obeys_the_gate(make_pipe, provider, on):
    valves = {"INFINITE_SESSION_BYOK": on, "BYOK_CONTEXT_WINDOW": "32k", "SHELL_ACCESS": "off"}
    chat = DirectChat(make_pipe(**valves), "gpt-4.1")
    steps = 8 if on else 32  # off: past the 128,000 that the runtime knows of this model's name
    task = call("task", agent_type="helper", name="help", description="help", prompt="do it")
    provider.say(task, *wordy_steps(chat, steps, 4_500), "I read it", "finished")
    answer = await chat.say("delegate it")
    assert (answer.text, answer.error) == ("finished", "")
    assert bool(provider.summaries) == on == ("own work was summarised" in answer.notices)
    assert answer.usage["input_tokens"] == sum(seen.tokens for seen in provider.requests)
    if on:
        assert max(seen.tokens for seen in provider.requests) <= 32_000
    else:
        assert [role for role, _ in provider.requests[-2].chat].count("tool") == steps


@pytest.mark.parametrize("chat_id", [None, ""], ids=["saved", "api"])
async def test_a_summary_is_paid_for_once(make_pipe, provider, chat_id):
    valves = {"INFINITE_SESSION_BYOK": True, "BYOK_CONTEXT_WINDOW": "40k"}
    chat = DirectChat(make_pipe(**valves), chat_id=chat_id)
    while not provider.summaries:
        await chat.say(filler(len(chat.messages), 2_000))
    await chat.regenerate()
    await chat.say("one branch")
    del chat.messages[-2:]
    await chat.say("another branch")
    await chat.pipe.aclose()
    chat.pipe = make_pipe(**valves)
    await chat.reply()
    assert len(provider.summaries) == 1
    assert all("SUMMARY" in seen.chat[0][1] for seen in provider.requests[-4:])

    del chat.messages[2:]
    await chat.say("a branch from before the summary")
    assert provider.last.chat[0][1].startswith("question-0")


@pytest.mark.parametrize("model", [OFFICIAL, "my-llama"])
@pytest.mark.parametrize("valve", [False, True])
async def test_the_sessions_config_is_the_gate(make_pipe, module, provider, model, valve):
    """With `infinite_sessions` inverted, summaries follow that object and not the valve."""
    module.InfiniteSessionConfig = lambda **gate: gate | {"enabled": not valve}
    valves = dict.fromkeys(("INFINITE_SESSION", "INFINITE_SESSION_BYOK"), valve)
    chat = DirectChat(make_pipe(official=True, BYOK_CONTEXT_WINDOW="30k", **valves), model)
    for number in range(5):
        await chat.say(filler(number, 5_000))
    assert bool(provider.summaries) is not valve


async def test_a_change_applies_from_the_next_message(make_pipe, provider):
    chat = DirectChat(make_pipe(BYOK_CONTEXT_WINDOW="40k"))
    warned = ["Nearly full" in (await chat.say(filler(n, 6_000))).notices for n in range(5)]
    assert warned[-1] and warned == sorted(warned) and not provider.summaries
    chat.pipe.valves.INFINITE_SESSION_BYOK = True
    await chat.say("next")
    assert len(provider.summaries) == 1
    chat.pipe.valves.COMPACTION_THRESHOLD = 80
    error = (await chat.say("next")).error
    assert "COMPACTION_THRESHOLD (80)" in error and "BUFFER_THRESHOLD (0.95)" in error


async def test_a_huge_window_survives_compacting_and_a_restart(make_pipe, provider):
    valves = {"INFINITE_SESSION_BYOK": True, "BYOK_CONTEXT_WINDOW": "gpt-4.1=1M"}
    chat = DirectChat(make_pipe(**valves), "gpt-4.1")
    await chat.say(filler(0, 1_000))
    await chat.say("/compact")
    chat.pipe = make_pipe(**valves)
    await chat.say(filler(1, 200_000))
    assert len(provider.summaries) == 1 and provider.last.tokens > 200_000
    assert "of 1,000,000 tokens" in (await chat.say("/context")).text


async def test_a_broken_summary_is_not_bought_again_in_the_same_reply(make_pipe, provider):
    provider.summary_end = "cut"
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="40k"))
    while not provider.summaries:
        answer = await chat.say(filler(0, 2_000))
    assert answer.text and "A summary failed" in answer.notices and len(provider.summaries) == 1
    assert "no summary" in (await chat.say("/compact now")).error and len(provider.summaries) == 2


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize("window", [8_000, 12_000])
async def test_tools_that_fill_the_window_are_named(make_pipe, provider, on, window):
    provider.window = window
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=on, BYOK_CONTEXT_WINDOW=str(window)))
    chat.tools = {f"tool{n}": {"spec": {"description": "the " * 200}} for n in range(50)}
    error = (await chat.say("hi")).error
    assert "ENABLE_OPENWEBUI_TOOLS" in error
    assert not provider.summaries


@pytest.mark.parametrize("on", [False, True])
async def test_one_giant_message_does_not_end_the_chat(make_pipe, provider, on):
    provider.window = 20_000
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=on, BYOK_CONTEXT_WINDOW="20k"))
    assert "too long" in (await chat.say(filler(0, 50_000))).error and not provider.summaries
    if not on:
        assert "middle was left out" in (await chat.say("/compact now")).notices
    assert not (await chat.say("sorry")).error and len(provider.summaries) == 1


async def test_a_body_that_is_too_large_offers_a_way_forward(pipe, provider):
    chat, refusal = DirectChat(pipe), Reply("Request Entity Too Large", status=413)
    provider.say(refusal, "fine", refusal)
    assert "Edit it" in (await chat.say(filler(0, 2_000))).error
    await chat.regenerate()
    error = (await chat.say("hello")).error
    assert "Request Entity Too Large" in error and "/compact" in error
    assert len(provider.requests) == 3


async def test_the_runtime_still_compacts_when_merely_told_not_to(provider, tmp_path):
    """When this fails, `enabled: False` works and the lifted limit can go."""
    from copilot import CopilotClient, RuntimeConnection

    connection = RuntimeConnection.for_stdio(path=str(install.runtime()))
    options = {"mode": "empty", "base_directory": str(tmp_path), "use_logged_in_user": False}
    async with CopilotClient(
        connection=connection, env={"HOME": str(tmp_path)}, **options
    ) as client:
        session = await client.create_session(
            model="my-llama",
            provider={"type": "openai", "base_url": f"{provider.url}/v1", "api_key": "key"},
            available_tools=[],
            infinite_sessions={"enabled": False},
        )
        for number in range(10):
            await session.send_and_wait(filler(number, 12_000))
        await asyncio.sleep(0.3)
    assert provider.summaries
