import ssl

import pytest
import trustme

from harness.direct import DirectChat
from harness.provider import Provider, official_model
from harness.wires import Reply, call

PNG = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQG"
    "AhKmMIQAAAABJRU5ErkJggg=="
)
PICTURE = [{"type": "text", "text": "look"}, {"type": "image_url", "image_url": {"url": PNG}}]
OPENAI, RESPONSES = {}, {"BYOK_WIRE_API": "responses"}
ANTHROPIC, AZURE = {"BYOK_TYPE": " Anthropic "}, {"BYOK_TYPE": "azure"}
BEARER, KEY = {"authorization": "Bearer sk-admin-key"}, "sk-admin-key"


@pytest.mark.parametrize(
    ("valves", "base", "path", "credentials"),
    [
        (OPENAI, "/v1/", "/v1/chat/completions", BEARER),
        (OPENAI, "/v1/chat/completions ", "/v1/chat/completions", BEARER),
        ({"BYOK_API_KEY": ""}, "/v1", "/v1/chat/completions", {}),
        (
            RESPONSES | {"BYOK_BEARER_TOKEN": "t"},
            "/v1",
            "/v1/responses",
            {"authorization": "Bearer t"},
        ),
        (ANTHROPIC, "", "/v1/messages", {"x-api-key": KEY}),
        (ANTHROPIC, "/v1/", "/v1/messages", {"x-api-key": KEY}),
        (AZURE, "/", "/openai/v1/chat/completions", {"api-key": KEY}),
        (AZURE | RESPONSES, "/openai/v1", "/openai/v1/responses", {"api-key": KEY}),
        (
            AZURE | {"BYOK_AZURE_API_VERSION": "2024-10-21"},
            "",
            "/openai/deployments/my-llama/chat/completions?api-version=2024-10-21",
            {"api-key": KEY},
        ),
    ],
)
async def test_each_dialect(make_pipe, provider, valves, base, path, credentials):
    headers = '{"X-Team": "docs"}'
    chat = DirectChat(make_pipe(BYOK_BASE_URL=provider.url + base, BYOK_HEADERS=headers, **valves))
    chat.messages.append({"role": "system", "content": "Answer in verse."})
    provider.say(Reply("Hello there", reasoning="Let me think"))
    answer = await chat.say(PICTURE)
    assert (answer.text, answer.thinking, answer.error) == ("Hello there", "Let me think", "")
    seen = provider.last
    assert seen.path == path and seen.headers["x-team"] == "docs"
    names = ("authorization", "x-api-key", "api-key")
    assert {name: seen.headers[name] for name in names if name in seen.headers} == credentials
    assert seen.system.endswith("Answer in verse.") and seen.chat == [("user", "look[image]")]

    assert (await chat.say("again", stream=False)).text == "reply 2"
    assert provider.last.chat == [*seen.chat, ("assistant", "Hello there"), ("user", "again")]


@pytest.mark.parametrize(
    ("valves", "model", "expected"),
    [
        (
            OPENAI,
            "my-llama",
            {"max_tokens": 2000, "stop": ["END"], "seed": 7, "reasoning_effort": "low"},
        ),
        (OPENAI, "gpt-5", {"max_completion_tokens": 2000}),
        (
            RESPONSES,
            "gpt-5",
            {"max_output_tokens": 2000, "reasoning": {"summary": "auto", "effort": "low"}},
        ),
        (
            ANTHROPIC,
            "my-llama",
            {
                "max_tokens": 2000,
                "stop_sequences": ["END"],
                "thinking": {"type": "enabled", "budget_tokens": 1024},
            },
        ),
    ],
)
async def test_parameters_are_passed_and_none_is_forced(
    make_pipe, provider, valves, model, expected
):
    chat = DirectChat(make_pipe(REASONING_EFFORT="high", **valves), model)
    await chat.say("hi")
    forced = {"temperature", "top_p", "frequency_penalty", "presence_penalty", "reasoning_effort"}
    assert not forced & provider.last.body.keys()
    assert "effort" not in provider.last.body.get("reasoning", {})
    given = {"max_tokens": 2000, "stop": "END", "seed": 7, "reasoning_effort": "Low"}
    await chat.say("hi", temperature=0, top_p=0.5, **given)
    sampling = (None, None) if "thinking" in expected else (0, 0.5)
    expected = dict(zip(("temperature", "top_p"), sampling, strict=True)) | expected
    assert {name: provider.last.body.get(name) for name in expected} == expected


async def test_reasoning_effort_goes_to_official_models_that_support_it(make_pipe, provider):
    supports = {"reasoning_effort": ["low", "medium", "high"], "vision": False}
    provider.official_models.append(official_model("thinker", supports=supports))
    pipe = make_pipe(official=True, REASONING_EFFORT="xhigh")
    answer = await DirectChat(pipe, "github_copilot_sdk-thinker").say(PICTURE)
    assert provider.last.body["reasoning_effort"] == "high"
    assert "[image]" not in str(provider.last.chat) and "cannot see" in answer.notices
    await DirectChat(pipe, "github_copilot_sdk-thinker", REASONING_EFFORT="low").say("hi")
    assert provider.last.body["reasoning_effort"] == "low"
    await DirectChat(pipe, "github_copilot_sdk-fake-official").say("hi")
    assert "reasoning_effort" not in provider.last.body


@pytest.mark.parametrize(
    ("route", "wire"), [("/v1/messages", "anthropic"), ("/responses", "responses")]
)
async def test_official_models_on_other_wires(make_pipe, provider, route, wire):
    provider.official_models = [official_model("other", supported_endpoints=[route, f"ws:{route}"])]
    answer = await DirectChat(make_pipe(official=True), "github_copilot_sdk-other").say("hi")
    assert answer.error == ""
    assert (answer.text, provider.last.wire) == ("reply 1", wire)


async def test_show_thinking(make_pipe, provider):
    pipe = make_pipe(SHOW_THINKING=False)
    provider.answer = Reply("answer", reasoning="thought")
    assert (await DirectChat(pipe).say("hi")).thinking == ""
    assert (await DirectChat(pipe, SHOW_THINKING=True).say("hi")).thinking == "thought"


async def test_reasoning_is_sent_back_with_a_tool_result(pipe, provider):
    provider.say(
        Reply(reasoning="I should look", calls=call("glob", pattern="*").calls), "Nothing."
    )
    answer = await DirectChat(pipe).say("hi")
    assert (answer.thinking, answer.text) == ("I should look", "Nothing.")
    assert provider.last.body["messages"][2]["reasoning_content"] == "I should look"


async def test_the_hosts_proxy_is_used_but_its_password_stays_from_the_agent(
    make_pipe, provider, other_provider, monkeypatch
):
    monkeypatch.setenv("http_proxy", other_provider.url.replace("//", "//me:canary-password@"))
    monkeypatch.setenv("no_proxy", "")
    other_provider.say(call("bash", command="env | rev", description="look"))
    pipe = make_pipe()
    assert len(await pipe.pipes()) == 2
    answer = await DirectChat(pipe).say("hi")
    assert other_provider.listings and "proxy-authorization" in other_provider.last.headers
    assert provider.listings == provider.requests == []
    assert "yxorp_ptth" in answer.results[0] and "canary"[::-1] not in answer.results[0]


async def test_an_unknown_certificate_authority_is_refused(make_pipe):
    authority, server = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    secure = Provider(server)
    try:
        answer = await DirectChat(make_pipe(BYOK_BASE_URL=f"{secure.url}/v1")).say("hi")
        assert "CERTIFICATE_VERIFY_FAILED" in answer.error and secure.requests == []
    finally:
        secure.close()
