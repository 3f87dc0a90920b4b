"""A question that has had no answer outlives a summary, word for word."""

import pytest

from harness.direct import DirectChat
from harness.wires import call

QUESTION = "Translate this: " + " ".join(f"clause-{n}" for n in range(1_400))


@pytest.fixture
def chat(make_pipe, provider):
    provider.window = 8_000
    chat = DirectChat(make_pipe(ENABLE_AGENT_TOOLS=False, BYOK_CONTEXT_WINDOW="8k"))
    chat.messages = [
        {"role": "user", "content": "the " * 5_000},
        {"role": "assistant", "content": "Noted."},
    ]
    return chat


@pytest.mark.parametrize("retries", [0, 1])
async def test_continue_answers_the_question_that_was_too_long(chat, provider, retries):
    for text in (QUESTION, *["continue"] * retries):
        assert "/compact now" in (await chat.say(text)).error
    assert 'Send "continue"' in (await chat.say("/compact now")).text
    assert "clause-7" not in str(provider.summaries[-1].chat)
    assert not (await chat.say("continue")).error
    assert QUESTION in str(provider.last.chat) and "the the" not in str(provider.last.chat)


async def test_a_question_outlives_a_summary_of_its_unfinished_work(chat, provider):
    question = "Find the invoice 4711, and say who signed it."
    provider.say(call("lookup", notes="note " * 3_000))
    assert "/compact now" in (await chat.say(question)).error
    await chat.say("/compact now")
    assert not (await chat.say("continue")).error
    assert question in str(provider.last.chat) and "note note" not in str(provider.last.chat)


async def test_a_question_that_cannot_stay_whole_is_said_to_be_shortened(chat):
    assert "Edit it" in (await chat.say(QUESTION * 3)).error
    assert "too long to stay whole" in (await chat.say("/compact now")).text
    assert not (await chat.say("continue")).error
