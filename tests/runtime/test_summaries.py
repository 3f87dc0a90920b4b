"""Summaries always help, show themselves and lose nothing, judged at the provider."""

import asyncio
import base64
import copy
import itertools
import os
import random
import re
import subprocess
import sys

import pytest

from harness import install
from harness.direct import DirectChat, load_pipe_module
from harness.provider import official_model
from harness.wires import WIRE_VALVES, Reply, call

OFFICIAL = "github_copilot_sdk-fake-official"
PICTURE = "data:image/png;base64," + base64.b64encode(b"\x89PNG" + bytes(3_000)).decode()


def filler(label, tokens):
    return f"<{label}> " + "the " * tokens


def figures(pattern, text):
    """The numbers at each # of the pattern."""
    found = re.search(pattern.replace("#", r"([\d,]+)"), text)
    assert found, text
    return [int(number.replace(",", "")) for number in found.groups()]


def limit_of(window):
    return window - min(8_192, window // 4)


def fill(chat, exchanges, tokens):
    for _ in range(exchanges):
        chat.messages.append({"role": "user", "content": filler(len(chat.messages), tokens)})
        chat.messages.append({"role": "assistant", "content": "ok"})
    return chat


def fork(chat, pipe=None, model=None, user="ann"):
    twin = DirectChat(pipe or chat.pipe, model or chat.model, user)
    twin.messages = copy.deepcopy(chat.messages)
    return twin


def give_reader(chat):
    async def read(tokens, label="result"):
        return filler(label, tokens)

    fields = {"tokens": {"type": "integer"}, "label": {"type": "string"}}
    spec = {"name": "read", "parameters": {"type": "object", "properties": fields}}
    chat.tools = {"read": {"spec": spec, "callable": read}}


def reads(*sizes):
    return Reply(calls=[("read", {"tokens": size}) for size in sizes])


def with_pictures(text, count):
    pictures = [{"type": "image_url", "image_url": {"url": PICTURE}}] * count
    return [{"type": "text", "text": text}, *pictures]


def uses_summary(seen):
    return "SUMMARY" in seen.chat[0][1]


@pytest.fixture
def new_chat(make_pipe, provider):
    """A chat without the agent's own tools, on a window that both the pipe and provider know."""

    def new_chat(window=32_000, on=True, model="my-llama", user_valves=None, **valves):
        provider.window = window
        defaults = {"ENABLE_AGENT_TOOLS": False, "BYOK_CONTEXT_WINDOW": str(window or "")}
        pipe = make_pipe(INFINITE_SESSION_BYOK=on, **defaults | valves)
        return DirectChat(pipe, model, **user_valves or {})

    yield new_chat
    assert provider.refusals == []


# It always helps


async def test_a_huge_message_that_was_answered_is_not_put_back(new_chat, provider):
    chat = new_chat()
    chat.messages = fill(fork(chat), 1, 40_000).messages
    answer = await chat.say("Thanks")
    assert (answer.text, answer.error, len(provider.summaries)) == ("reply 2", "", 1)
    assert provider.last.tokens < 1_000 and "middle was left out" in answer.notices


@pytest.mark.parametrize("wire", WIRE_VALVES)
@pytest.mark.parametrize("earlier", [0, 10_000])
async def test_the_advice_works_after_a_paste(new_chat, provider, wire, earlier):
    chat = new_chat(32_000 if earlier else 24_000, on=False, **WIRE_VALVES[wire])
    await chat.say("hi " + filler(0, earlier))
    error = (await chat.say(filler("paste", 25_000))).error
    assert ("/compact now" if earlier else "Edit it") in error
    assert not provider.summaries
    assert "Chat summarised" in (await chat.say("/compact now")).text
    assert not (await chat.say("Well?")).error
    assert "<paste>" in str([seen.chat for seen in (*provider.summaries, provider.last)])


@pytest.mark.parametrize("wire", WIRE_VALVES)
@pytest.mark.parametrize(
    ("window", "sizes"), [(4_000, [40_000]), (20_000, [3_000] * 15)], ids=["one", "many"]
)
async def test_the_advice_works_after_huge_results(new_chat, provider, wire, window, sizes):
    chat = new_chat(window, on=False, **WIRE_VALVES[wire])
    give_reader(chat)
    provider.say(reads(*sizes))
    assert "/compact now" in (await chat.say("Read it")).error and not provider.summaries
    assert "Chat summarised" in (await chat.say("/compact now")).text
    assert not (await chat.say("Well?")).error
    assert provider.last.tokens <= limit_of(window) / 2


@pytest.mark.parametrize("on", [False, True])
async def test_no_summary_is_bought_for_a_message_that_cannot_fit(new_chat, provider, on):
    chat = fill(new_chat(on=on), 3, 4_000)
    error = (await chat.say(filler("paste", 40_000))).error
    assert "Your last message" in error and "/compact" not in error
    assert len(provider.requests) == 1


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize("size", [23_000, 30_000])
async def test_a_paste_that_fits_the_window_is_answered(new_chat, provider, on, size):
    chat = new_chat(on=on)
    await chat.say("hi")
    assert (await chat.say(filler("paste", size))).text == "reply 2"
    assert provider.last.tokens > size and not provider.summaries


async def test_a_summary_leaves_room_for_several_turns(new_chat, provider):
    provider.summary = Reply("SUMMARY " + "the " * 2_000)
    chat = new_chat(38_192)  # a limit of 30,000
    notices = [(await chat.say(filler(number, 5_000))).notices for number in range(14)]
    turns = [number for number, text in enumerate(notices) if "Chat summarised" in text]
    assert len(turns) == len(provider.summaries) > 1
    assert all(later - turn >= 4 for turn, later in itertools.pairwise(turns))


@pytest.mark.parametrize(("size", "summaries"), [(1_200, 0), (2_000, 2)])
async def test_parallel_results_are_summarised_only_if_they_must_be(
    new_chat, provider, size, summaries
):
    chat = new_chat(24_000)
    give_reader(chat)
    provider.say(reads(*[size] * 15), "Done")
    answer = await chat.say("Read them all")
    assert (answer.text, answer.error) == ("Done", "")
    assert len(provider.summaries) <= summaries and "Read them all" in str(provider.last.chat)
    assert uses_summary(provider.last) == bool(summaries)


@pytest.mark.parametrize("on", [False, True])
async def test_images_make_way(new_chat, provider, on):
    too_large = Reply("Request Entity Too Large", status=413)
    provider.answer = lambda seen: too_large if len(seen.images) > 3 else "Seen"
    chat = new_chat(on=on)
    answers = [await chat.say(with_pictures(f"Picture {n}", 1)) for n in range(4)]
    if not on:
        assert "/compact now" in answers[-1].error
        await chat.say("/compact now")
        answers.append(await chat.say("continue"))
    assert answers[-1].text == "Seen" and len(provider.summaries) == 1
    assert len(provider.last.images) == 1 and not provider.summaries[0].images


async def test_a_refusal_of_images_says_nothing_about_the_window(new_chat, provider):
    too_large = Reply("Request Entity Too Large", status=413)
    provider.answer = lambda seen: too_large if len(seen.images) > 3 else "Seen"
    chat = new_chat()
    for number in range(4):
        await chat.say(with_pictures(f"Picture {number}", 1))
    for number in range(5):
        await chat.say(filler(number, 2_000))
    assert len(provider.summaries) == 1


@pytest.mark.parametrize("on", [False, True])
async def test_no_summary_is_bought_for_too_many_images_in_one_message(new_chat, provider, on):
    chat = fill(new_chat(on=on), 2, 1_000)
    provider.answer = Reply("Too many images in request: 5 > 3", status=400)
    assert "fewer images" in (await chat.say(with_pictures("Look", 5))).error
    assert len(provider.requests) == 1


@pytest.mark.parametrize("word", ["the ", "汉字"])
async def test_the_notice_has_the_providers_figures(new_chat, provider, word):
    """This provider counts Chinese quite unlike the pipe's estimate."""
    chat = new_chat()
    provider.answer = Reply(word * 1_000)
    while not provider.summaries:
        answer = await chat.say(word * 1_000)
    before, after = figures("# → #", answer.notices)
    asked, earlier = provider.requests[-2].tokens, provider.requests[-3].tokens
    assert before == pytest.approx(asked + (asked - earlier) / 2, rel=0.03)
    assert figures("about # of", (await chat.say("/context")).text) == [after]
    await chat.say("hi")
    assert after == pytest.approx(provider.last.tokens, abs=250)  # the definition of `recall`


@pytest.mark.parametrize("wire", WIRE_VALVES)
async def test_one_overflow_has_one_figure(new_chat, provider, wire):
    chat = new_chat(on=False, **WIRE_VALVES[wire])
    while not (error := (await chat.say(filler(len(chat.messages), 7_000))).error):
        pass
    size = figures("about # tokens", error)
    assert size == [pytest.approx(provider.last.tokens, rel=0.02)]
    assert figures("about # of", (await chat.say("/context")).text) == size
    assert figures("# →", (await chat.say("/compact now")).text) == size


async def test_the_warning_comes_again(new_chat, provider):
    chat = new_chat(on=False)
    for _ in range(2):
        warned = ["Nearly full" in (await chat.say(filler(n, 4_000))).notices for n in range(5)]
        assert warned == [False] * 4 + [True]
        size = figures("full: # of", (await chat.regenerate()).notices)
        assert figures("about # of", (await chat.say("/context")).text) == size
        await chat.say("/compact now")


async def test_a_stated_window_is_remembered_for_the_model(new_chat, provider):
    chat, restarted = new_chat(None, on=False), new_chat(None, on=False)
    provider.window = 16_000
    await chat.say(filler(0, 20_000))
    for same_model in (chat, restarted):
        assert "of 16,000 tokens\n" in (await same_model.say("/context")).text
    other_model = DirectChat(chat.pipe, "gpt-4.1")
    assert "16,000" not in (await other_model.say("/context")).text


@pytest.mark.parametrize("window", [4_000, 32_000, 200_000])
@pytest.mark.parametrize("at_once", [False, True], ids=["grown", "imported"])
async def test_two_and_a_half_windows_take_five_summaries(new_chat, provider, window, at_once):
    provider.summary = Reply("SUMMARY " + "the " * 5_000)  # longer than any may be
    chat = new_chat(window)
    if at_once:
        assert not (await fill(chat, 25, window // 10).say("Go on")).error
    for number in range(0 if at_once else 50):
        assert not (await chat.say(filler(number, window // 20 - 15))).error
    assert 0 < len(provider.summaries) <= 5
    assert max(seen.tokens for seen in provider.requests) <= window


@pytest.mark.parametrize("on", [False, True])
async def test_a_summary_that_is_too_long_for_the_next_model_is_shortened(new_chat, provider, on):
    provider.summary = Reply("SUMMARY " + "the " * 4_000)
    chat = new_chat(64_000, on, BYOK_CONTEXT_WINDOW="my-llama=64k, gpt-4.1=3k")
    await fill(chat, 5, 4_000).say("/compact now")
    chat.model, provider.window = "gpt-4.1", 3_000
    if not on:
        assert "/compact now" in (await chat.say("hi")).error
        await chat.say("/compact now")
    assert not (await chat.say("hi")).error and len(provider.summaries) == 2
    assert provider.last.tokens <= limit_of(3_000) / 2


async def test_nothing_is_spent_where_nothing_can_be_freed(new_chat, provider):
    chat = new_chat()
    assert "nothing was spent" in (await chat.say("/compact now")).text
    assert "nothing was spent" in (await fill(chat, 2, 20).say("/compact now")).text
    assert "Chat summarised" in (await fill(chat, 2, 2_000).say("/compact now")).text
    assert "nothing was spent" in (await chat.say("/compact now")).text
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [Reply(""), Reply("<think>Let me see", end="length"), Reply("The user", end="filter")],
    ids=["blank", "only thinking", "filtered"],
)
async def test_what_is_no_summary_replaces_nothing(new_chat, provider, reply):
    provider.summary = reply
    chat = fill(new_chat(), 3, 2_000)
    assert "no summary" in (await chat.say("/compact now")).error
    await chat.say("hi")
    assert len(provider.last.chat) == 7


async def test_a_chat_goes_on_after_a_later_stage_fails(new_chat, provider):
    chat = new_chat(20_000, on=False, MAX_REQUESTS_PER_TURN=2)
    give_reader(chat)
    provider.say(reads(*[3_000] * 15))
    await chat.say("Read them")
    assert "/compact now" in (await chat.say("/compact now")).error
    assert len(provider.summaries) == 2
    assert not (await chat.say("Well?")).error and uses_summary(provider.last)
    assert "<result>" in str(provider.last.chat)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SUMMARY_SEEDS", 50))))
async def test_random_chats(new_chat, provider, seed):
    dice = random.Random(seed)
    window, on = dice.choice([4_000, 8_000, 16_000, 32_000, 64_000]), dice.random() < 0.7
    limit = limit_of(window)
    chat = new_chat(window, on, **WIRE_VALVES[dice.choice(list(WIRE_VALVES))])
    give_reader(chat)
    provider.summary = Reply("SUMMARY " + "the " * dice.choice([20, 300, 6_000]))

    def some_tokens():
        return int(window * dice.choice([0.002, 0.02, 0.05, 0.1, 0.2, 0.45]) * dice.uniform(0.5, 1))

    async def size_at_provider():
        """As a twin of the chat is counted when it may buy nothing."""
        chat.pipe.valves.INFINITE_SESSION_BYOK, provider.window = False, None
        twin = fork(chat)
        twin.metadata, twin.tools = chat.metadata, chat.tools
        provider.say(Reply("No", status=400))  # so that the pipe learns nothing from it
        await twin.say("?")
        chat.pipe.valves.INFINITE_SESSION_BYOK, provider.window = on, window
        return provider.requests.pop().tokens

    waiting = 0
    for turn in range(14):
        provider.script.clear()
        sizes = [some_tokens() * (4 if dice.random() < 0.1 else 1), some_tokens() // 2]
        results = [some_tokens() for _ in range(dice.choice([0, 0, 0, 1, 2, 6]))]
        provider.say(*[reads(*results)] * bool(results), filler("answer", sizes[1]))
        first = len(provider.requests)
        answer = await chat.say(filler(f"turn {turn}", sizes[0]))
        requests = provider.requests[first:]
        provider.script.clear()
        bought = [seen for seen in requests if seen.is_summary]
        assert on or not bought

        if "Edit it" in answer.error:
            assert sizes[0] > limit and not bought
            chat.messages.pop()
            continue
        if answer.error:
            assert not on and "/compact now" in answer.error
            before, after = figures("# → #", (await chat.say("/compact now")).text)
            waiting += sizes[0]  # The questions that have no answer stay.
            assert after < before and await size_at_provider() <= limit / 2 * 1.05 + waiting
            continue
        asked, waiting = [seen for seen in requests if not seen.is_summary][-1], 0
        assert f"<turn {turn}>" in str(asked.chat)
        assert bool(bought) == ("Chat summarised" in answer.notices)
        if bought:
            for before, after in re.findall(r"([\d,]+) → ([\d,]+)", answer.notices):
                assert int(after.replace(",", "")) < int(before.replace(",", ""))
            # The last exchange stays whole, beside the shortest summary and this provider's JSON.
            exchange = sum(sizes) + sum(results) + 60 * len(results) + 400
            later = [seen.tokens for seen in requests if seen.number > bought[-1].number]
            size = later[0] if later else await size_at_provider()
            assert size <= max(limit / 2, exchange + limit / 8) * 1.05
    transcripts = [str(seen.chat) for seen in provider.summaries if seen.tokens <= window]
    assert len(set(transcripts)) == len(transcripts)


# It is paid once


@pytest.mark.parametrize("on", [False, True])
async def test_a_fork_buys_nothing_on_any_worker(new_chat, make_pipe, provider, on):
    chat = fill(new_chat(on=on), 25, 3_000)
    await chat.say("/compact now")
    bought = len(provider.summaries)
    other_worker = make_pipe(module=load_pipe_module(), **chat.pipe.valves.model_dump())
    for twin in (fork(chat), fork(chat, other_worker), fork(chat, model="gpt-4.1")):
        assert not (await twin.say("Go on")).error and uses_summary(provider.last)
    assert len(provider.summaries) == bought > 1


async def test_another_user_gets_neither_the_summary_nor_its_notes(new_chat, provider):
    chat = fill(new_chat(), 3, 2_000)
    await chat.say("/compact now")
    theirs = fork(chat, user="bob")
    await chat.say("/summary add private")
    await theirs.say("hi")
    assert not uses_summary(provider.last)
    await theirs.say("/compact now")
    assert "private" not in (await theirs.say("/summary")).text and len(provider.summaries) == 2


@pytest.mark.parametrize("text", ["/compact now", "/compact the dates", "Go on"])
async def test_side_by_side_replies_share_one_summary(new_chat, make_pipe, provider, text):
    provider.summary = Reply("SUMMARY of it all", pause=0.03)
    left = fill(new_chat(), 6, 4_000)
    other_worker = make_pipe(module=load_pipe_module(), **left.pipe.valves.model_dump())
    right = fork(left, other_worker, "gpt-4.1")
    right.metadata = left.metadata
    answers = await asyncio.gather(left.say(text), right.say(text))
    assert all("Chat summarised" in answer.text + answer.notices for answer in answers)
    assert len(provider.summaries) == 1


@pytest.mark.parametrize("with_tools", [False, True])
async def test_a_summary_made_during_continue_is_kept(new_chat, provider, with_tools):
    chat = fill(new_chat(), 4, 4_000)
    give_reader(chat)
    provider.say(Reply("The first half", end="length"))
    await chat.say("Write")
    provider.say(*[reads(3_000), reads(5_000)] * with_tools, filler("rest", 4_000))
    start = len(chat.messages)
    await chat.reply()
    chat.messages[start]["content"] = "The first half" + chat.messages[start]["content"]
    del chat.messages[start - 1]  # the host makes one message of the two
    assert len(provider.summaries) == 1
    await chat.say("Thanks")
    assert len(provider.summaries) == 1 and uses_summary(provider.last)


# It shows itself


async def test_summary_shows_adds_and_drops_without_a_request(new_chat, provider):
    chat = fill(new_chat(on=False), 3, 2_000)
    assert "No summary is in use" in (await chat.say("/summary")).text
    assert "/summary" in (await chat.say("/compact now")).text
    shown = (await chat.say("/summary")).text
    assert "SUMMARY 1" in shown and "first 6 messages, from `User: <0>" in shown
    assert "Write the note" in (await chat.say("/summary add")).error
    await chat.say("/summary add The port is 8443")
    assert (await chat.regenerate()).text.count("The port is 8443") == 1
    assert len(provider.requests) == 1

    await fill(chat, 2, 2_000).say("/compact now")
    await chat.say("hi")
    assert "SUMMARY 2" in provider.last.chat[0][1] and "8443" in provider.last.chat[0][1]
    assert "whole chat again" in (await chat.say("/summary drop")).text
    assert len(provider.requests) == 3
    await chat.say("hi")
    assert len(provider.last.chat) == 13 and "8443" not in str(provider.last.chat)


async def test_a_dropped_summary_returns_free_unless_a_better_one_is_asked_for(new_chat, provider):
    chat = fill(new_chat(), 3, 2_000)
    for text in ("/compact now", "/summary drop", "/compact now"):
        await chat.say(text)
    assert "SUMMARY 1" in (await chat.say("/summary")).text
    for text in ("/summary drop", "/compact the dates"):
        await chat.say(text)
    assert "SUMMARY 2" in (await chat.say("/summary")).text
    assert "keep: the dates" in provider.last.chat[0][1] and len(provider.requests) == 2
    assert "/summary drop" in (await chat.say("/compact the names")).text


async def test_a_replaced_summary_does_not_come_back(new_chat, provider):
    chat = fill(new_chat(on=False), 3, 2_000)
    await (longer := fill(fork(chat), 1, 2_000)).say("/compact now")
    await chat.say("/compact the dates")
    chat.messages += longer.messages[6:8]
    await chat.say("/compact now")
    assert "SUMMARY 3" in (await chat.say("/summary show")).text
    assert "keep: the dates" in provider.last.chat[0][1]


async def test_notes_are_those_on_screen(new_chat, provider):
    chat = fill(new_chat(), 3, 2_000)
    for text in ("/summary add too early", "/compact now", "/summary add It costs 9000"):
        await chat.say(text)
    del chat.messages[-2:]
    await chat.say("/summary add It costs 800")
    await chat.say("hi")
    assert re.findall(r"adds: (.*)", provider.last.chat[0][1]) == ["It costs 800"]
    for text in ("/summary drop.", "/compact now", "hi"):
        await chat.say(text)
    assert uses_summary(provider.last) and "adds:" not in provider.last.chat[0][1]


async def test_a_fork_takes_only_the_summary_that_its_screen_shows(new_chat, provider):
    original = fill(new_chat(on=False), 3, 2_000)
    poem, dropped = fork(original), fork(original)
    for text in ("/compact the poem", "/summary add In French"):
        await poem.say(text)
    for text in ("/compact the dates", "/summary drop"):
        await dropped.say(text)
    for chat in (original, dropped):
        await fork(chat).say("hi")
        assert not uses_summary(provider.last)
    await fork(poem).say("hi")
    assert re.search("(?s)SUMMARY 1.*In French", provider.last.chat[0][1])
    await original.say("/compact now")
    assert "French" not in (await original.say("/summary")).text and len(provider.summaries) == 3


async def test_a_cut_summary_is_named(new_chat, provider):
    provider.summary = Reply("SUMMARY The user wan", end="length")
    assert "was cut" in (await fill(new_chat(), 3, 2_000).say("/compact: the dates")).notices


async def test_a_fork_keeps_its_summary_when_the_original_drops_it(new_chat, provider):
    chat = fill(new_chat(), 3, 2_000)
    await chat.say("/compact now")
    await (twin := fork(chat)).say("hi")
    await chat.say("/summary drop")
    await twin.say("again")
    assert uses_summary(provider.last)
    await chat.say("again")
    assert not uses_summary(provider.last)


# It loses nothing for good


async def recalled(chat, provider, query):
    provider.say(call("recall", query=query), "Found")
    answer = await chat.say("Look it up")
    assert answer.usage["requests"] == 2
    return answer.results[0]


@pytest.mark.parametrize("agent_tools", [True, False])
async def test_recall_finds_the_originals_on_this_branch(new_chat, provider, agent_tools):
    chat = new_chat(ENABLE_AGENT_TOOLS=agent_tools, SHELL_ACCESS="off")
    give_reader(chat)
    await chat.say("The abandoned door code is 1111.")
    assert "recall" not in provider.last.tools
    chat.messages.clear()
    provider.say(call("read", tokens=1_000, label="Invoices are kept in /srv/x7/paid.csv"), "ok")
    await chat.say("The door code is 4711. 会议改到星期四下午，在青岛举行。")
    await fill(chat, 2, 1_000).say("/compact now")

    found = await recalled(chat, provider, "What was the door code?")
    assert "[Message 1] User: The door code is 4711." in found and "1111" not in found
    assert "/srv/x7/paid.csv" in await recalled(chat, provider, "invoice")
    assert "会议改到星期四下午，在青岛举行。" in await recalled(chat, provider, "会议在哪里开？")
    for query in ("zebra", "", "(*["):
        assert "Nothing matches" in await recalled(chat, provider, query)

    await fill(chat, 1, 1_000).say("/compact now")
    assert await recalled(chat, provider, "door code") == found.split("\n\n")[0]
    await chat.say("/summary drop")
    await chat.say("hi")
    assert "recall" not in provider.last.tools


async def test_recall_matches_other_spellings(new_chat, provider):
    chat = new_chat()
    await chat.say("Both policies cost 2,400 in Zürich.")
    await fill(chat, 2, 1_000).say("/compact now")
    for query in ("policy", "2400", "zurich"):
        assert "Both policies" in await recalled(chat, provider, query)


async def test_recall_reaches_the_middle_that_the_summary_left_out(new_chat, provider):
    chat = new_chat(ENABLE_AGENT_TOOLS=True, SHELL_ACCESS="off")
    rows = ",".join(f'{{"id":{number},"owner":"u{number * 7}x"}}' for number in range(9_000))
    chat.messages = [{"role": "user", "content": rows}, {"role": "assistant", "content": "ok"}]
    await chat.say("/compact now")
    assert "u31500x" not in str(provider.last.chat)
    found = await recalled(chat, provider, "u31500x")
    assert '{"id":4500,"owner":"u31500x"}' in found and len(found) < 1_000


# It can be cheap


@pytest.mark.parametrize(
    ("admins", "users", "model"),
    [("", "", "my-llama"), ("gpt-4.1", "", "gpt-4.1"), ("gpt-4.1", "my-llama", "my-llama")],
)
async def test_the_model_for_summaries(new_chat, provider, admins, users, model):
    chat = new_chat(COMPACTION_MODEL=admins, user_valves={"COMPACTION_MODEL": users})
    await fill(chat, 6, 4_000).say("Go on")
    assert [seen.model for seen in provider.requests] == [model, "my-llama"]


async def test_a_smaller_model_reads_the_chat_in_stages_of_its_own_size(new_chat, provider):
    chat = new_chat(COMPACTION_MODEL="gpt-4.1", BYOK_CONTEXT_WINDOW="my-llama=32k, gpt-4.1=8k")
    assert not (await fill(chat, 12, 2_000).say("Go on")).error
    assert len(provider.summaries) > 1 and max(s.tokens for s in provider.summaries) <= 8_000
    assert "made by `gpt-4.1`" in (await chat.say("/context")).text


@pytest.mark.parametrize(
    ("name", "reason"), [(OFFICIAL, "would change who pays"), ("misspelt", "cannot be used")]
)
async def test_the_model_for_summaries_never_changes_who_pays(new_chat, provider, name, reason):
    provider.official_models = [official_model("fake-official")]
    chat = new_chat(official=True, COMPACTION_MODEL=name, user_valves={"BYOK_API_KEY": "sk-anns"})
    await fill(chat, 3, 2_000).say("/compact now")
    (seen,) = provider.requests
    assert (seen.model, seen.headers["authorization"]) == ("my-llama", "Bearer sk-anns")
    assert reason in (await chat.say("/context")).text


# It can be judged


def test_the_evaluation_runs_on_an_endpoint_from_the_environment(provider):
    endpoint = {"BYOK_BASE_URL": f"{provider.url}/v1", "BYOK_MODELS": "my-llama"}
    command = [sys.executable, "-m", "scripts.evaluate", "--chats=1", "--window=6000"]
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": "src", **endpoint}
    table = subprocess.check_output(command, cwd=install.ROOT, env=env, text=True)
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[-2:]]
    assert [(row[0], row[2]) for row in rows] == [("English", "0%"), ("Chinese", "0%")]
    assert all(int(row[3].rstrip("%")) >= 95 for row in rows)
    assert sum(int(row[8]) for row in rows) == len(provider.summaries) == len(provider.requests)
