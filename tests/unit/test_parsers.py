"""Seeded properties of the parsers that read outside input."""

import functools
import itertools
import json
import random
import re

import pytest
from yarl import URL

from copilot_pipe.config import parsing
from copilot_pipe.config.endpoint_entries import EndpointEntry, read_named_entries
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.markup import split_blocks, without_blocks
from copilot_pipe.core.messages import Call, Message, Prompt
from copilot_pipe.features.join import COMMAND_SYNTAX
from copilot_pipe.openwebui.history import match_command
from copilot_pipe.providers.credentials import build_endpoint
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.refusals import LONGEST_WORDS, Refusal
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.shaping import shape_prompt
from copilot_pipe.providers.wires.event_stream import EventSplitter
from copilot_pipe.providers.wires.table import WIRES
from harness import turns
from harness.provider import Seen
from harness.wires import Reply, events_of, framed

ROUNDS = range(300)
WORDS = ("a", " ", "\n", "\r", "é", "汉", "😀", "\u2028", '"', "\\", "data:", "[DONE]", "{", "}")
ODD_VALUES = (None, True, -1, 0, 1.5, float("inf"), 10**30, "", "x", "\ud83d", [], {}, [[]], [{}])
ROUTE = Route.to(Model(id="model"), build_endpoint(EndpointEntry(base_url="http://a.example")))
STREAMED_WIRES = ("completions", "responses", "anthropic")


@pytest.fixture
def chance():
    return random.Random(1)


def text_from(chance, pieces=WORDS, most=12):
    return "".join(chance.choices(pieces, k=chance.randint(0, most)))


def split(chance, stream, **options):
    """The events of a stream that arrives in random chunks."""
    cuts = sorted(chance.choices(range(len(stream) + 1), k=chance.choice([0, 3, 60])))
    splitter = EventSplitter(**options)
    chunks = (stream[start:end] for start, end in itertools.pairwise([0, *cuts, len(stream)]))
    return [*(event for chunk in chunks for event in splitter.feed(chunk)), *splitter.finish()]


def random_reply(chance, wire):
    calls = [("tool", {"text": text_from(chance)}) for _ in range(chance.randint(0, 3))]
    reply = Reply([text_from(chance) + "." for _ in range(3)], "Hm.", calls, signature="signed")
    if wire == "ollama":
        called = [{"function": {"name": name, "arguments": given}} for name, given in calls]
        message = {"content": "".join(reply.text), "thinking": "Hm.", "tool_calls": called}
        return reply, [{"message": message}, {"done": True, "done_reason": "stop", "eval_count": 7}]
    seen = Seen(1, wire, "/", {}, {"model": "model", "stream": True}, 10)
    return reply, [event for event in events_of(reply, seen) if event is not None]


def damaged(chance, value):
    if chance.random() < 0.06:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {k: damaged(chance, v) for k, v in value.items() if chance.random() < 0.95}
    return [damaged(chance, item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("indent", [None, 1], ids=["one line each", "several lines each"])
def test_events_survive_any_chunking_and_line_ending(chance, indent):
    for _ in ROUNDS:
        events = [{"text": text_from(chance)} for _ in range(chance.randint(1, 4))]
        lines = []
        for event in events:
            lines += chance.choice([[], [": alive", ""], ["event: delta"], ["id: 7", "retry: 5"]])
            data = json.dumps(event, ensure_ascii=False, indent=indent).split("\n")
            lines += [*(chance.choice(["data:", "data: "]) + line for line in data), ""]
        stream = chance.choice(["\n", "\r\n", "\r"]).join([*lines, "data: [DONE]"])
        assert split(chance, (chance.choice(["", "\ufeff"]) + stream).encode()) == [*events, None]


def test_junk_reads_the_same_in_any_chunks(chance):
    pieces = (b"data:", b"error:", b"event:", b"\n", b"\r", b"{}", b"[", b'{"a":', b"\xff", b"\0")
    for json_lines, _ in itertools.product((False, True), ROUNDS):
        stream = b"".join(chance.choices(pieces, k=30))
        events = split(chance, stream, json_lines=json_lines)
        assert events == split(chance, stream, json_lines=json_lines)
        assert all(isinstance(event, dict) for event in events)


@pytest.mark.parametrize("name", STREAMED_WIRES)
def test_a_reply_is_read_whole_from_any_chunks(chance, name):
    for _ in ROUNDS[:100]:
        (reply, events), wire = random_reply(chance, name), WIRES[name].reader(ROUTE)
        wire.read(split(chance, b"".join(map(framed, events))))
        message = wire.answer(()).message
        shown = "".join(text for kind, text in wire.take_pieces() if kind == "text")
        assert wire.is_complete and message.text == shown == "".join(reply.text)
        assert [(call.name, call.arguments) for call in message.calls] == reply.calls


@pytest.mark.parametrize("name", WIRES)
def test_a_damaged_reply_is_refused_or_can_be_sent_back(chance, name):
    sent_back = 0
    for _ in ROUNDS:
        events = [damaged(chance, event) for event in random_reply(chance, name)[1]]
        wire = WIRES[name].reader(ROUTE)
        try:
            wire.read(event for event in events if isinstance(event, dict))
        except Refusal as refusal:
            assert str(refusal.error("source")).encode()
            continue
        message = wire.answer(()).message
        assert all(call.id and call.name for call in message.calls)
        body = WIRES[name](ROUTE).request(Prompt("", [Message("user", "hi"), message]))
        assert json.loads(body.decode(), parse_constant=pytest.fail)
        sent_back += 1
    assert sent_back > len(ROUNDS) / 2  # Most damage is harmless, so refusing all would be wrong.


def test_blocks_are_those_that_a_pattern_finds(chance):
    for _ in range(2_000):
        text = text_from(chance, ("<a>", "</a>", "<a", "a>", "</", " ", "\n", "x"))
        assert split_blocks(text, "<a>", "</a>") == re.split("(?s)(<a>.*?</a>)", text)
        assert without_blocks(text, "<a>", "</a>") == re.sub(r"(?s)<a>.*?</a>\s*", "", text)


# Each command's name, with arguments that it takes and others that make the text a message.
ARGUMENTS = {
    "help": ([""], ["me cook", "now"]),
    "context": ([""], ["matters", "deep"]),
    "doctor": (["", "deep", "--deep"], ["who", "deep down"]),
    "compact": (["", "now", "keep the\nfigures"], []),
    "summary": (["", "show", "drop", "add x", "add: two\nlines"], ["of Hamlet", "address"]),
    "usage": (["", "all", "last month", "2026-01"], ["of this word"]),
    "files": (["", "all", "a b.txt"], ["two\nlines"]),
    "models": (["", "gpt-4.1", "claude sonnet 4"], ["of a bridge, and its load"]),
    "login": (["", "ghp_pasted", "my token: ghp_pasted"], ["page", "page for highs_and_lows"]),
    "logout": ([""], ["button"]),
    "storage": (["", "all"], ["units near me"]),
    "diff": (["", "a b.txt"], ["two\nlines"]),
    "jobs": (["", "stop", "stop all", "stop job-12ab34"], ["in Berlin", "stop being fun"]),
    "plan": (["off"], ["", "off-site meetings", "tidy up"]),
}


@pytest.mark.parametrize("name", COMMAND_SYNTAX)
def test_a_command_is_the_whole_message_however_it_is_typed(chance, name):
    taken, others = ARGUMENTS[name]
    match = functools.partial(match_command, syntax=COMMAND_SYNTAX)
    for _, argument in itertools.product(range(60), taken + others):
        files = chance.choice(["", "<attached_files>\n/help\n</attached_files>\n"])
        word = "".join(chance.choice([letter, letter.upper()]) for letter in name)
        gaps = [text_from(chance, " \n\t\u3000", 2) for _ in range(3)]
        typed = f"{files}{gaps[0]}{chance.choice('/／')}{word} {gaps[1]}{argument}{gaps[2]}"
        assert match(typed) == ((name, argument) if argument in taken else None)
        assert not match(f"x{typed}") and not match(f"/{name}-x {argument}")


def test_any_error_body_becomes_short_words(chance):
    pieces = (
        *("<html>", "<script", "</STYLE>", "<", ">", "&#", "&amp;", "9" * 5_000, "128,000", " "),
        *('{"error":', '{"message":', "}", "[" * 2_000, '"', "\\ud83d", "\n", "{0}", "٣"),
        *("context length is ", "resulted in ", "rate limit", "max_tokens"),
    )
    for _ in range(1_500):
        text, status = text_from(chance, pieces, 8), chance.choice([200, 400, 401, 413, 429, 500])
        error = damaged(chance, {"message": text, "code": status, "metadata": {"raw": text}})
        for refusal in (Refusal(status, text), Refusal.in_reply(error)):
            failure = refusal.error("source")
            assert len(refusal.words) <= LONGEST_WORDS and "\n" not in refusal.words
            assert str(failure).encode() and 400 <= failure.status < 600


VALVE_PIECES = (
    *("http://", "https://", "a.example", "xn--", "[", "]", "::1", ":", "/", "/v1", "?", "#", "@"),
    *("%", "..", "99999", "32k", "=", ",", "，", "٣", "²", " ", "\n", "\0", "\u200b", "\ud83d"),
    *('"', "'", "{", "}", '{"a":', "1e999", "Bearer ", "on", "汉"),
)


# For each reader: a clean text, what it reads as, and a text that it must refuse.
READERS = {
    "windows": ("a=32k", {"a": 32_000}, "a=large"),
    "pairs": ('{"a": "b"}', {"a": "b"}, '{"a":'),
    "secret": (" sk-key ", "sk-key", "sk-汉"),
    "base_url": ("https://a.example/v1", URL("https://a.example/v1"), "http://["),
    "switch": ("on", True, "perhaps"),
    "json": ('{"a": 1}', {"a": 1}, '{"a":'),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_valve_is_read_or_refused_by_name(chance, reader):
    read, (clean, value, wrong) = getattr(parsing, f"read_{reader}"), READERS[reader]
    assert read("THE_VALVE", clean) == value
    with pytest.raises(PipeError, match="THE_VALVE"):
        read("THE_VALVE", wrong)
    for _ in range(2_000):  # No text may raise anything else.
        text = chance.choice(["", "http://"]) + text_from(chance, VALVE_PIECES, 5)
        try:
            read("THE_VALVE", text)
        except PipeError as failure:
            assert "THE_VALVE" in str(failure)


def test_lists_and_windows_come_back_as_written(chance):
    for _ in ROUNDS:
        names = chance.sample(["gpt-4.1", "llama3:8b", "org/model", "7b", "模型"], 3)
        sizes = {name: chance.randint(1, 2_000) * 1_000 for name in names}
        comma = chance.choice([",", ", ", "；", "\n", "、"])
        assert parsing.read_list(comma.join([*names, "", names[0]])) == tuple(names)
        pairs = (f"{n}={chance.choice([s, f'{s:,}', f'{s // 1000}K'])}" for n, s in sizes.items())
        assert parsing.read_windows("", comma.join(pairs)) == sizes


def test_a_damaged_entry_costs_no_other(chance):
    good = {"name": "good", "base_url": "http://a.example", "models": ["a"], "headers": {"a": "b"}}
    for _ in range(1_000):
        field = chance.choice([*EndpointEntry.model_fields, "unknown"])
        value = chance.choice([*ODD_VALUES, text_from(chance, VALVE_PIECES)])
        other = damaged(chance, {**good, "name": "other", field: value})
        entries = read_named_entries(json.dumps([other, good]))
        assert len(entries) == 2 and build_endpoint(entries.pop("good")).models == ("a",)
        try:
            for entry in entries.values():
                assert isinstance(entry, PipeError) or build_endpoint(entry).identity
        except PipeError as failure:
            assert "BYOK_ENDPOINTS" in str(failure)


def test_any_history_is_shaped_into_one_that_strict_providers_take(chance):
    ids = ("a", "a", "b", "", "with space", "x" * 70)
    for _ in range(1_000):
        messages = []
        for number in range(chance.randint(0, 8)):
            role = chance.choice(["user", "assistant", "tool"])
            count = chance.randint(0, 2) * (role == "assistant")
            calls = tuple(Call(chance.choice(ids), "tool", {}) for _ in range(count))
            messages.append(Message(role, f"<{number}>", calls=calls, call_id=chance.choice(ids)))
        messages.append(Message("user", "last"))
        switches = ("calls_tools", "has_system_role", "answers_every_result")
        route = ROUTE.changed(ProfileChanges(**{name: chance.random() < 0.5 for name in switches}))
        prompt = Prompt("system", messages)
        for name in STREAMED_WIRES:
            sent = turns.read_turns(name, json.loads(WIRES[name](route).request(prompt)))
            turns.check_alternation(name, sent)
            turns.check_calls(name, sent)
        shaped = shape_prompt(prompt, route, results_hold_images=False).messages
        text = "".join(message.text for message in shaped)
        assert all(text.count(m.text) == 1 for m in messages if m.role != "tool")
