"""A summary is paid once and shows itself, in real Open WebUI."""

import glob
import re

import pytest

from harness.files import end_grace_period
from harness.openwebui import FUNCTION_ID, wait_until
from harness.wires import Reply, call

SUMMARY = """<overview>Ann is planning a trip to Lisbon for four people.</overview>
<facts>The budget is 2,400 euros. They leave on 3 May, not on 1 May as first planned.</facts>
They still have to choose a hotel near the river."""


@pytest.fixture
def valves(valves, provider):
    provider.summary = Reply(SUMMARY)
    return valves | {"INFINITE_SESSION_BYOK": True, "BYOK_CONTEXT_WINDOW": "64k"}


def long_chat(user, exchanges=2, tokens=2_000):
    chat = user.chat()
    for number in range(exchanges):
        chat.say(f"Question {number}: " + "the " * tokens)
    return chat


def opened(user, stored):
    """A chat that the host has made, ready to be spoken in."""
    chat = user.chat()
    chat.id, chat.leaf = stored["id"], stored["chat"]["history"]["currentId"]
    return chat


def uses_summary(seen):
    return "trip to Lisbon" in seen.chat[0][1]


def test_a_fork_and_a_clone_buy_nothing_and_the_last_chat_takes_it_along(
    admin, bob, provider, host
):
    provider.say(Reply("Looking.", "Hmm.", call("glob", pattern="*").calls * 2))
    chat = long_chat(bob, 3, 15_000)
    assert len(provider.summaries) == 1
    fork = opened(bob, bob.post(f"/api/v1/chats/{chat.id}/fork", {}))
    clone = opened(bob, bob.post(f"/api/v1/chats/{chat.id}/clone", {}))
    for twin in (fork, clone):
        assert not twin.say("Go on").error and uses_summary(provider.last)

    def holders():
        state = host.data / ".copilot/pipe/v1/chats" / bob.id
        return {path.split("/")[0] for path in glob.glob("*/summary-*", root_dir=state)} & ours

    def delete(*chats):
        for deleted in chats:
            bob.request("DELETE", f"/api/v1/chats/{deleted.id}")
            end_grace_period(host.data, deleted.id)
        admin.save_function()  # a new worker sweeps at once
        bob.chat().say("/context")

    ours = {chat.id, fork.id, clone.id}
    delete(chat, fork)
    wait_until(lambda: holders() == {clone.id})
    assert not clone.say("And now?").error and uses_summary(provider.last)
    delete(clone)
    wait_until(lambda: not holders())
    assert len(provider.summaries) == 1


def test_a_summary_made_during_continue_is_kept(ann, provider, open_tab):
    provider.answer = lambda seen: "and " * 14_000
    chat = long_chat(ann, 2, 10)
    provider.say(Reply("The first half", end="length"), " and the rest. " + "end " * 14_000)
    chat.say("Write it")
    tab = open_tab(ann, f"/c/{chat.id}")
    tab.sees("The first half")
    assert not provider.summaries
    tab.press("Continue Response")
    tab.sees("Chat summarised")
    tab.settled()
    provider.say("You are welcome")
    tab.say("Thanks", "You are welcome")
    assert len(provider.summaries) == 1 and uses_summary(provider.last)


def test_side_by_side_replies_share_one_summary(ann, provider, open_tab):
    provider.summary = Reply(SUMMARY, pause=0.02)
    provider.answer = lambda seen: f"{seen.model} heard {seen.chat[-1][1][-3:]}"
    tab = open_tab(ann, f"/?models={FUNCTION_ID}.my-llama,{FUNCTION_ID}.gpt-4.1")
    tab.say("the " * 900 + "one", "my-llama heard one")
    tab.sees("gpt-4.1 heard one")
    tab.say("/compact now", "Chat summarised")
    tab.say("two", "my-llama heard two")
    tab.sees("gpt-4.1 heard two")
    assert len(provider.summaries) == 1 and all(map(uses_summary, provider.requests[-2:]))


def test_showing_adding_to_and_dropping_a_summary(ann, provider, open_tab):
    tab = open_tab(ann, f"/c/{long_chat(ann).id}")
    tab.say("/compact now", re.compile(r"Chat summarised: [\d,]+ → [\d,]+ tokens. /summary"))
    tab.say("/summary ", "in place of the first 4 messages")
    tab.sees("The budget is 2,400 euros")
    tab.say("/summary add Bob is a vegetarian", "The user adds: Bob is a vegetarian")
    tab.screenshot("summary")
    tab.say("Where shall we eat?", "reply 4")
    assert "vegetarian" in provider.last.chat[0][1] and "recall" in provider.last.tools
    tab.say("/summary drop", "reads the whole chat again")
    tab.say("And then?", "reply 5")
    assert provider.last.chat[0][1].startswith("Question 0") and len(provider.requests) == 5
