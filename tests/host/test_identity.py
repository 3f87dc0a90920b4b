"""A message is the same message before and after Open WebUI has stored it."""

import random

import pytest

from harness import documents
from harness.chat_files import LISTING, listed, run_the_question
from harness.wires import Reply, call

PIECES = ("word", "  ", "\n", "\r\n", "\t", "\0", "é😀", "\u00a0", "`a`", "<b>", "\\n", '"', "&lt;")


def odd_text(chance):
    return "".join(chance.choices(PIECES, k=chance.randint(0, 8)))


def random_step(chance):
    printed = "".join(f"\\{byte:03o}" for byte in odd_text(chance).encode())
    calls = [
        ("bash", {"command": f"printf '{printed}'"}),
        ("view", {"path": "picture.png"}),
        ("view", {"path": odd_text(chance)}),
        ("no_such_tool", {"text": odd_text(chance), "number": 1.0}),
    ]
    thought = chance.choice(["", "<think>Hm.</think>"])
    reasoning = chance.choice(["", "Let me see."])
    chosen = chance.sample(calls, chance.randint(1, 3))
    return Reply(thought + odd_text(chance), reasoning=reasoning, calls=chosen)


@pytest.mark.parametrize("seed", range(6))
def test_a_summary_bought_within_a_reply_serves_the_next_message(
    admin, ann, provider, valves, seed
):
    """Its key comes from the messages as they were written, and must fit them as stored."""
    admin.set_valves(**valves, INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="14k")
    chance, chat = random.Random(seed), ann.chat()
    long = Reply("word " * 3_000, calls=[("glob", {"pattern": "*"})])
    steps = [call("view", path="picture.png"), *(random_step(chance) for _ in range(4))]
    provider.say(*steps, long, long, long, long, "Done.")
    reply = chat.say(f"Go{odd_text(chance)}", [ann.upload("picture.png", documents.picture("PNG"))])
    assert not reply.error and provider.summaries
    latest, before = f"SUMMARY {provider.summaries[-1].number}", len(provider.requests)
    admin.set_valves(**valves)
    assert not chat.say("And now?").error
    assert len(provider.requests) == before + 1 and latest in provider.last.chat[0][1]


@pytest.mark.parametrize("right", [{"data": "right"}, {"other": "right"}, {}])
def test_branches_that_differ_only_in_an_attachment_keep_their_own_files(ann, provider, right):
    provider.answer, chat, leaves = run_the_question, ann.chat(), []
    sides = [{"data": "left"}, right]
    for files in sides:
        chat.leaf = None
        chat.say("hi", [ann.upload(name, text.encode()) for name, text in files.items()])
        chat.say("hi")
        leaves.append(chat.leaf)
    for chat.leaf, files in zip(leaves, sides, strict=True):
        assert listed(chat.say(LISTING).results[0]) == files
