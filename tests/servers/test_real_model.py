"""A real small model, through each real server and on each wire format."""

import json

import pytest

BRIEFLY = {"temperature": 0, "max_tokens": 40}


@pytest.fixture(params=["ollama", "llama_cpp", "litellm"])
def server(request):
    return request.getfixturevalue(request.param)


def worked_call(city, sky):
    function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    call = {"id": f"call_{city}", "type": "function", "function": function}
    return [
        {"role": "user", "content": f"What is the weather in {city}?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": sky},
        {"role": "assistant", "content": f"It is {sky}."},
    ]


async def test_a_chat(server, open_chat):
    chat = open_chat(server)
    first = await chat.say("What is the capital of France?", **BRIEFLY)
    assert not first.error and "Paris" in first.text
    second = await chat.say("And of Italy?", **BRIEFLY)
    assert not second.error and "Rome" in second.text
    assert first.usage["requests"] == second.usage["requests"] == 1
    assert 0 < first.usage["input_tokens"] < second.usage["input_tokens"]


async def test_a_tool_call(server, open_chat, weather):
    chat = open_chat(server)
    chat.tools["get_weather"] = weather
    for city, sky in (("Paris", "sunny"), ("Rome", "cloudy"), ("Berlin", "rainy")):
        chat.messages += worked_call(city, sky)
    answer = await chat.say("What is the weather in London?", **BRIEFLY)
    assert not answer.error
    assert (weather["cities"], answer.results) == (["London"], ["snowy"])
    assert "snowy" in answer.text and answer.usage["requests"] == 2


# Ollama refuses nothing, so it has overflow tests of its own.
@pytest.mark.parametrize("server", ["llama_cpp", "litellm"], indirect=True)
async def test_an_overflow(server, open_chat, too_long):
    answer = await open_chat(server).say(too_long, **BRIEFLY)
    assert "too long" in answer.error and not answer.text
    assert answer.usage["requests"] == 1
