"""However a sub-agent ends, the chat keeps the work that was paid for."""

import pytest

from harness.direct import DirectChat
from harness.wires import Reply, call

DELEGATE = call("task", agent_type="helper", prompt="Look.")
STEP = Reply("The answer is in row 41.", calls=call("bash", command="echo $((6 * 7))00").calls)


@pytest.mark.parametrize(
    ("valves", "last", "error"),
    [
        ({"MAX_REQUESTS_PER_TURN": 2}, [], "MAX_REQUESTS_PER_TURN"),
        ({}, [Reply("The real cause", status=400)], "The real cause"),
        ({}, [Reply("Half", end="cut")], "broke off"),
        ({"TIMEOUT": 3}, [Reply(end="silent")], "3 seconds"),
        ({}, [Reply("prompt is too long", status=400), "Done."], ""),
        ({}, [Reply(""), "Done."], ""),
    ],
    ids=["limit", "refusal", "cut", "timeout", "out of room", "no answer"],
)
async def test_the_next_message_has_the_work(make_pipe, provider, valves, last, error):
    chat = DirectChat(make_pipe(**valves))
    provider.say(DELEGATE, STEP, *last)
    answer = await chat.say("Find it.")
    assert error in answer.error if error else not answer.error
    await chat.say("continue")
    (result,) = (text for role, text in provider.last.chat if role == "tool")
    assert "row 41" in result and "4200" in result
