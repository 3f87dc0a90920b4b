"""What an API caller sends arrives or is refused by name, and `none` means no thinking."""

import base64
import io

import pytest
from PIL import Image

from harness.direct import DirectChat
from harness.provider import official_model
from harness.wires import WIRE_VALVES, Reply, messages_of, parts_of

OFFICIAL = {
    "official completions": "/chat/completions",
    "official responses": "/responses",
    "official anthropic": "/v1/messages",
}
every_route = pytest.mark.parametrize("route", [*WIRE_VALVES, *OFFICIAL])


@pytest.fixture
def ask(make_pipe, provider, route):
    provider.official_models = [official_model("m", supported_endpoints=[OFFICIAL.get(route)])]
    pipe = make_pipe(official=route in OFFICIAL, **WIRE_VALVES.get(route, {}))
    model = "github_copilot_sdk-m" if route in OFFICIAL else "my-llama"

    async def ask(*messages, **body):
        chat = DirectChat(pipe, model, chat_id="")
        chat.messages = list(messages) or [{"role": "user", "content": "hi"}]
        return await chat.reply(**body)

    return ask


def picture(width=20, **fields):
    encoded = io.BytesIO()
    Image.new("RGB", (width, 10), "red").save(encoded, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url, **fields}}]}


@every_route
async def test_a_parameter_arrives_or_is_named(ask, provider, route):
    never = {
        "n": 2,
        "logprobs": True,
        "top_logprobs": 3,
        "functions": [{"name": "f"}],
        "input": "x",
    }
    only_completions = {"seed": 7, "frequency_penalty": 0.5, "logit_bias": {"15": -100}}
    for name, value in (never | only_completions).items():
        before, answer = len(provider.requests), await ask(**{name: value})
        if name in only_completions and route.endswith("completions"):
            assert provider.last.body[name] == value and not answer.error
        else:
            assert f"take {name} as" in answer.error and len(provider.requests) == before
    answer = await ask(
        n=1, logprobs=False, presence_penalty=0, temperature=0.2, max_tokens=77, user="u-1"
    )
    body = provider.last.body
    assert (answer.error, body["temperature"], provider.refusals) == ("", 0.2, [])
    assert body.get("max_output_tokens", body.get("max_tokens")) == 77
    assert (body.get("user") or body["metadata"]["user_id"]) == "u-1"


@every_route
async def test_the_fields_of_messages_arrive_or_are_named(ask, provider, route):
    for width in (20, 3_000):  # The wider one is shrunk.
        answer = await ask(picture(width, detail="low"))
        if route.endswith("anthropic"):
            assert "take detail as" in answer.error and not provider.requests
        else:
            (part,) = (p for p in parts_of(messages_of(provider.last.body)[-1]) if "image_url" in p)
            assert (part.get("detail") or part["image_url"]["detail"]) == "low"
    await ask({"role": "user", "name": "Ada", "content": "hi"})
    sent = messages_of(provider.last.body)[-1]
    assert sent["name"] == "Ada" if route.endswith("completions") else "Ada: hi" in str(sent)
    assert "role: function" in (await ask({"role": "function", "content": "1"})).error

    function = {"name": "shoot", "arguments": "{}"}
    asked = {"role": "assistant", "tool_calls": [{"id": "c1", "function": function}]}
    result = picture() | {"role": "tool", "tool_call_id": "c1"}
    schema = {"type": "object", "properties": {"tags": {"type": "array"}}}
    provider.enforce("arrays_need_items")
    tools = [{"type": "function", "function": {"name": "shoot", "parameters": schema}}]
    answer = await ask({"role": "user", "content": "hi"}, asked, result, tools=tools)
    assert (answer.error, len(provider.last.images), provider.refusals) == ("", 1, [])


def test_detail_and_names_leave_the_digests_alone(module):
    def digests(entry):
        history = module.Branch()
        history.extend([module.read_message(entry)])
        return history.digests

    assert digests(picture(detail="low") | {"name": "Ada"}) == digests(picture())
    assert digests(picture() | {"role": "tool"}) == digests({"role": "tool", "content": ""})


@pytest.mark.parametrize("route", ["completions"])
async def test_what_the_provider_refuses_is_not_dropped_behind_the_callers_back(ask, provider):
    provider.enforce("kimi", "text_only")
    assert "take temperature as" in (await ask(temperature=0.2)).error
    assert "take image_url as" in (await ask(picture())).error
    assert len(provider.refusals) == len(provider.requests)


@pytest.mark.parametrize("model", ["claude-sonnet-5", "claude-opus-5", "alias"])
async def test_none_turns_claudes_thinking_off(make_pipe, provider, model):
    chat = DirectChat(make_pipe(**WIRE_VALVES["anthropic"]), model)
    answer = await chat.say("hi", reasoning_effort="none")
    assert (provider.last.body["thinking"], answer.notices) == ({"type": "disabled"}, "")


@pytest.mark.parametrize(
    ("model", "refusals"), [("claude-fable-5", 0), ("claude-opus-5-5", 0), ("alias", 1)]
)
async def test_a_model_that_must_think_does_the_least(make_pipe, provider, model, refusals):
    provider.enforce("always_thinking")
    pipe = make_pipe(**WIRE_VALVES["anthropic"])
    answer = await DirectChat(pipe, model).say("hi", reasoning_effort="none")
    assert provider.last.body["output_config"] == {"effort": "low"}
    assert "cannot stop thinking" in answer.notices and len(provider.refusals) == refusals
    answer = await DirectChat(pipe, model, chat_id="").say("hi", reasoning_effort="none")
    assert "take reasoning_effort as" in answer.error


async def test_an_error_after_the_output_limit_is_that_limit(pipe, provider):
    error = {"error": {"code": 400, "message": "Token limit reached"}}
    provider.say(Reply("Half", end="length", events=lambda e: [*e[:-2], e[-2] | error, e[-1]]))
    answer = await DirectChat(pipe).say("hi")
    assert (answer.text, answer.error) == ("Half", "") and "limit" in answer.notices


async def test_thinking_that_comes_only_as_details_is_shown(pipe, provider):
    delta = {"reasoning_details": [{"type": "reasoning.text", "text": "Hmm.", "index": 0}]}
    provider.say(Reply("4", events=lambda events: [{"choices": [{"delta": delta}]}, *events]))
    assert (await DirectChat(pipe).say("hi")).thinking == "Hmm."
