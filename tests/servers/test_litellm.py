"""LiteLLM translating each wire format for a vendor's model, which the provider's script plays."""

import pytest

from harness.wires import call


@pytest.fixture(params=["gpt-4o", "claude-sonnet-4-5"])
def chat(request, litellm, open_chat):
    return open_chat(litellm, request.param)


async def test_a_chat(chat, provider):
    answers = [await chat.say("one"), await chat.say("two")]
    assert [(answer.error, answer.text) for answer in answers] == [("", "reply 1"), ("", "reply 2")]
    assert provider.last.chat == [("user", "one"), ("assistant", "reply 1"), ("user", "two")]
    assert answers[1].usage["input_tokens"] == provider.last.tokens


async def test_a_tool_call(chat, provider, weather):
    chat.tools["get_weather"] = weather
    provider.say(call("get_weather", city="Oslo"), "It is snowy.")
    answer = await chat.say("What is the weather in Oslo?")
    assert (answer.error, answer.text, weather["cities"]) == ("", "It is snowy.", ["Oslo"])
    assert provider.last.chat[-2:] == [("call", "get_weather"), ("tool", "snowy")]


async def test_an_overflow(chat, provider, too_long):
    provider.window = len(too_long) // 8
    answer = await chat.say(too_long)
    assert "too long" in answer.error and not answer.text
    assert answer.usage["requests"] == 1
