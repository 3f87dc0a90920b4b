"""One user, endpoint or fault costs only its own reply."""

import asyncio
import contextlib
import gc
import math
import os
import subprocess
import time

import pytest

from harness.direct import DirectChat, eventually
from harness.files import find
from harness.wires import Reply, call

OFFICIAL = "github_copilot_sdk-fake-official"
HALF_EMOJI = "\ud83d"
# Unicode normalisation sorts a run of accents by insertion, and these are in the worst order.
UNSORTED_ACCENTS = "a" + "\u0301" * 9_000 + "\u0316" * 9_000


@contextlib.asynccontextmanager
async def light_work(on_loop=0.5, in_all=5, clock=time.thread_time):
    """Bounds the CPU seconds of one turn of the loop, and of all. A busy machine adds none."""
    turns, started = [clock()], time.process_time()

    async def beat():
        while True:
            await asyncio.sleep(0.002)
            turns.append(clock())

    beating = asyncio.create_task(beat())
    gc.disable()  # Collecting what earlier tests have left can take a second.
    try:
        yield
    finally:
        gc.enable()
        beating.cancel()
    turns.append(clock())
    longest, total = max(map(float.__sub__, turns[1:], turns)), time.process_time() - started
    assert longest < on_loop and total < in_all


@pytest.fixture
def plain_pipe(make_pipe):
    return make_pipe(ENABLE_AGENT_TOOLS=False)


def delegate():
    return call("task", agent_type="helper", name="help", description="help", prompt="do it")


def tool(function, **properties):
    return {"spec": {"parameters": {"properties": properties}}, "callable": function}


async def test_unclosed_tags_cost_no_more_than_other_text(pipe, provider):
    chat = DirectChat(pipe)
    await chat.say("hi")
    chat.messages.insert(0, {"role": "system", "content": "<available_skills><skill " * 20_000})
    provider.say("<think>" * 50_000)
    async with light_work():
        answer = await chat.say("<attached_files>" * 40_000)
    assert (answer.error, answer.text) == ("", "<think>" * 50_000)
    assert provider.last.chat[-1][1].count("<attached_files>") == 40_000


async def test_one_huge_delta_from_a_users_endpoint(plain_pipe, other_provider):
    chat = DirectChat(plain_pipe, BYOK_BASE_URL=f"{other_provider.url}/v1")
    other_provider.say(text := "word" * 1_000_000)
    async with light_work():
        answer = await chat.say("hi")
    assert answer.error == "" and len(answer.text) == len(text)


async def test_an_event_of_many_small_values_does_not_hold_the_interpreter(plain_pipe, provider):
    """A thread is no help here: Python parses JSON without letting another thread run."""
    provider.say(Reply(events=[b'data: {"x":[' + b"[]," * 5_000_000 + b"1]}\n\n", "[DONE]"]))
    async with light_work(on_loop=1, clock=time.process_time):
        answer = await DirectChat(plain_pipe).say("hi")
    assert answer.error == "" and "empty answer" in answer.notices


async def test_ever_new_kinds_of_usage_are_cheap(plain_pipe, provider):
    many = {"type": "message_delta", "usage": dict.fromkeys(range(60_000), 1)}
    more = b'data: {"type": "message_delta"}\n\n' * 10_000
    provider.say(Reply(events=[many, more, {"type": "message_stop"}]))
    chat = DirectChat(plain_pipe, BYOK_TYPE="anthropic", BYOK_API_KEY="sk-own")
    async with light_work(in_all=2):
        assert (await chat.say("hi")).error == ""


async def test_accents_in_a_users_valves_are_cheap(plain_pipe):
    names = ("BYOK_MODELS", "BYOK_HEADERS", "BYOK_CONTEXT_WINDOW", "EXCLUDE_KEYWORDS")
    chat = DirectChat(plain_pipe, **dict.fromkeys(names, UNSORTED_ACCENTS))
    async with light_work():
        assert (await chat.say("hi")).text == "reply 1"


async def test_accents_in_a_parameters_name_are_cheap(plain_pipe, provider):
    provider.is_strict = False
    name = "a" + "\u0301" * 12_000 + "\u0316" * 12_000
    async with light_work():
        answer = await DirectChat(plain_pipe).say("hi", **{name: 1})
    assert answer.text == "reply 1" and provider.last.body[name] == 1


async def test_what_is_beyond_a_limit_is_refused_and_the_next_message_works(plain_pipe, provider):
    assert "send the text as a file" in (await DirectChat(plain_pipe).say("x" * 8_000_001)).error
    assert "GH_TOKEN" in (await DirectChat(plain_pipe, GH_TOKEN="x" * 20_001).say("hi")).error
    long = DirectChat(plain_pipe)
    long.messages = [{"role": "user", "content": "hi"}] * 20_000
    assert "20,000 messages" in (await long.say("hi")).error and not provider.requests
    for reply in (
        Reply(["x" * 1_000_000] * 9),
        Reply(events=[b"data: ", *[b"x" * 1_000_000] * 33, None], end="stall"),
        Reply(calls=[("glob", {})] * 257),
    ):
        provider.say(reply)
        assert "limits for size" in (await DirectChat(plain_pipe).say("hi")).error
    assert (await DirectChat(plain_pipe).say("hi")).text == "reply 4"


async def test_a_calls_arguments_count_towards_the_replys_limit(plain_pipe, provider):
    provider.say(Reply(calls=[("note", {"text": "x" * 1_000_000})] * 9))
    assert "limits for size" in (await DirectChat(plain_pipe).say("hi")).error


async def test_events_that_say_nothing_do_not_hold_off_the_timeout(make_pipe, provider):
    provider.say(Reply(events=[{"choices": [{"delta": {}}]}] * 20, pause=0.2))
    chat = DirectChat(make_pipe(TIMEOUT=1, ENABLE_AGENT_TOOLS=False))
    assert "TIMEOUT" in (await chat.say("hi")).error


async def test_one_user_cannot_take_every_reply(plain_pipe, provider):
    provider.answer = Reply(end="silent")
    held = [asyncio.create_task(DirectChat(plain_pipe).say("hi")) for _ in range(64)]
    await eventually(lambda: len(provider.requests) == 64, 60)
    assert "Too many replies" in (await DirectChat(plain_pipe).say("hi")).error
    provider.say("for bob", "for ann")
    assert (await DirectChat(plain_pipe, user="bob").say("hi")).text == "for bob"
    for reply in held:
        reply.cancel()
    await asyncio.wait(held)
    assert (await DirectChat(plain_pipe).say("hi")).text == "for ann"


async def test_a_frozen_runtime_is_replaced_and_holds_no_shared_thread(
    make_pipe, provider, runtimes
):
    pipe = make_pipe(official=True)
    chats = [DirectChat(pipe, model) for model in ("my-llama", OFFICIAL) * 4]
    await asyncio.gather(*(chat.say("hi") for chat in chats))
    (frozen,) = runtimes()
    pipe.valves.TIMEOUT = 3
    provider.answer = call("edit", path="note", old_str="x" * 100_000, new_str="")
    frozen.suspend()
    try:
        replies = asyncio.gather(*(chat.say("word " * 20_000) for chat in chats))
        async with asyncio.timeout(30):
            while not replies.done():
                await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.1), 2)
        assert all("runtime stopped" in a.error or "TIMEOUT" in a.error for a in await replies)
        await eventually(lambda: frozen not in runtimes())
    finally:
        if frozen in runtimes():
            frozen.kill()
    pipe.valves.TIMEOUT = 60
    provider.say(call("glob", pattern="*"), "back")
    assert (await DirectChat(pipe).say("hi")).text == "back" and len(runtimes()) == 1


@pytest.mark.parametrize("beside", [[], [("glob", {"pattern": "*"})]], ids=["alone", "in runtime"])
async def test_values_that_json_cannot_hold(make_pipe, provider, beside):
    async def odd(**_):
        return {"most": math.inf, "text": f"half {HALF_EMOJI}"}

    async def cut():
        return f"half {HALF_EMOJI}"

    async def broken():
        raise ValueError(f"half {HALF_EMOJI}")

    async def person(_):
        return {"answers": {"q": {"text": f"half {HALF_EMOJI}"}}}

    chat = DirectChat(make_pipe(TIMEOUT=20))
    size = {"type": "number", "maximum": math.inf, "default": math.nan, "title": HALF_EMOJI}
    chat.tools = {"odd": tool(odd, size=size), "cut": tool(cut), "broken": tool(broken)}
    chat.browser = person
    calls = [("odd", {"size": math.inf}), ("cut", {}), ("broken", {})]
    provider.say(Reply(calls=[*calls, ("ask_user", {"question": HALF_EMOJI}), *beside]), "done")
    answer = await chat.say(f"hi {HALF_EMOJI}")
    assert (answer.error, answer.text) == ("", "done")
    assert sum("half" in result for result in answer.results) == 4
    assert (await chat.say("next")).text == "reply 3"


async def test_a_chat_goes_on_whichever_of_its_files_is_damaged(plain_pipe, provider, data):
    chat = DirectChat(plain_pipe)
    await chat.say("the " * 3_000)
    for damage in (b"", b'{"text": "to', b"[]", b"\xff\0"):
        assert "Chat summarised" in (await chat.say("/compact now")).text
        files = [path for path in find(data, "*.json*") if not path.name.startswith("damaged-")]
        assert any(path.name.startswith("summary-") for path in files)
        for path in files:
            path.write_bytes(damage)
        answer = await chat.say("next")
        assert answer.text and not answer.error and "the the" in provider.last.chat[0][1]
        assert "Who pays" in (await chat.say("/context")).text
    assert find(data, "damaged-*-summary-*")


async def test_a_sweep_goes_past_entries_that_resist(plain_pipe, data):
    state = data / ".copilot/pipe/v1"
    old = [state / "unsaved/bob" / name for name in ("a", "deep", "locked", "z")]
    for folder in old:
        (folder / "workspace").mkdir(parents=True)
    subprocess.run(["mkdir", "-p", "d/" * 1_100], cwd=old[1], check=True)
    (old[2] / "workspace/file").touch()
    (old[2] / "workspace").chmod(0)
    (state / "unsaved/bob/dangling").symlink_to(data / "missing")
    for folder in old:
        os.utime(folder, (0, 0))
    records = [state / "chats/bob" / name / "chat.json" for name in ("one", "two")]
    for record in records:
        record.parent.mkdir(parents=True)
        record.touch()
    try:
        await DirectChat(plain_pipe).say("hi")
        await eventually(lambda: not any(path.exists() for path in (*old, *records)))
    finally:  # pytest's own tidying would recurse too deep
        subprocess.run(["rm", "-rf", old[1]], check=True)
    assert all(record.parent.exists() for record in records)


async def test_streams_that_break_after_text_are_not_repeated(pipe, provider):
    provider.answer = Reply("half of it", end="cut")
    answers = await asyncio.gather(*(DirectChat(pipe).say("hi") for _ in range(20)))
    await asyncio.sleep(0.5)
    assert [a.error for a in answers if a.text != "half of it" or "broke off" not in a.error] == []
    assert len(provider.requests) == 20


async def test_stop_closes_every_kind_of_request(pipe, provider):
    async def stop(chat, text, count=1):
        expected = len(provider.requests) + count
        await chat.stop_when(lambda: len(provider.requests) == expected, text)
        await eventually(lambda: provider.last.hung_up)
        await asyncio.sleep(0.3)
        assert len(provider.requests) == expected

    chat = DirectChat(pipe)
    await chat.say("the " * 3_000)
    provider.summary = provider.answer = Reply("half of it", end="stall")
    await stop(chat, "/compact now")
    assert "No summary" in (await chat.say("/summary")).text
    await stop(DirectChat(pipe, role="admin"), "/doctor deep")
    provider.say(delegate())
    await stop(DirectChat(pipe), "hi", 2)

    before = len(provider.requests)
    chat.messages = [{"role": "user", "content": "Give this chat a title."}]
    title = asyncio.create_task(chat.reply("title_generation", stream=False))
    await eventually(lambda: len(provider.requests) > before)
    title.cancel()
    await eventually(lambda: provider.last.hung_up)


async def test_stop_during_the_wait_for_a_retry(plain_pipe, provider):
    chat = DirectChat(plain_pipe)
    provider.say(Reply("busy", status=503, headers={"Retry-After": "2"}))
    await chat.stop_when(lambda: "Retry" in chat.answer.notices, "hi")
    await asyncio.sleep(2.3)
    assert len(provider.requests) == 1


async def test_stop_opens_none_of_the_queued_dialogs(pipe, provider, data):
    opened, runs, answered = [], [], asyncio.Event()

    async def person(event):
        opened.append(event)
        await answered.wait()
        return True

    async def act():
        runs.append(1)

    write = ("create", {"path": "unwanted", "file_text": "x"})
    for calls in ([("act", {})] * 3, [write, ("act", {}), ("ask_user", {"question": "Why?"})]):
        opened.clear()
        answered.clear()
        chat = DirectChat(pipe)
        chat.tools, chat.browser = {"act": tool(act)}, person
        chat.metadata["params"] = {"tool_approval_mode": "ask"}
        provider.say(Reply(calls=calls))
        reply = asyncio.create_task(chat.say("hi"))
        await eventually(lambda: opened)
        await asyncio.sleep(0.5)  # the others join the queue
        reply.cancel()
        await asyncio.wait([reply])
        answered.set()
        await asyncio.sleep(0.5)
        assert len(opened) == 1 and not runs and not find(data, "unwanted")
    assert len(provider.requests) == 2
