"""What leaves for a provider is what the real one accepts, and what the chat asked for."""

import asyncio
import base64
import copy
import io
import json
import random
import re
from unittest.mock import AsyncMock

import pytest
from PIL import Image

from harness.direct import DirectChat
from harness.provider import official_model
from harness.wires import WIRE_VALVES, Reply, call

every_wire = pytest.mark.parametrize("wire", WIRE_VALVES)
LOOK = call("glob", pattern="*")
OFFICIAL = "github_copilot_sdk-fake-official"


def png(width):
    encoded = io.BytesIO()
    Image.new("RGB", (width, 10), "red").save(encoded, "PNG")
    return encoded.getvalue()


def with_image(image, kind="png"):
    url = f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
    return [{"type": "text", "text": "look"}, {"type": "image_url", "image_url": {"url": url}}]


def widths(seen):
    return [Image.open(io.BytesIO(base64.b64decode(data))).width for data in seen.images]


def message(role, content):
    return {"role": role, "content": content}


def tool_round(*ids):
    """An exchange that some other provider answered."""
    function = {"name": "glob", "arguments": '{"pattern": "*"}'}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    results = [{**message("tool", f"result of {id}"), "tool_call_id": id} for id in ids]
    asked = {**message("assistant", ""), "tool_calls": calls}
    return [message("user", "earlier"), asked, *results, message("assistant", "Nothing.")]


def view_a_picture(chat, data):
    folder = data / "copilot_workspace" / chat.user["id"] / chat.metadata["chat_id"]
    folder.mkdir(parents=True)
    (folder / "plot.png").write_bytes(png(31))
    return call("view", path=str(folder / "plot.png"))


def reasoning_in(seen):
    return re.findall(r"thought \d|signed[0-9a-f]+", json.dumps(seen.body))


def effort_of(seen):
    holder = seen.body.get("reasoning") or seen.body.get("output_config") or {}
    return seen.body.get("reasoning_effort") or holder.get("effort")


def is_thinking(seen):
    return seen.body.get("thinking", {}).get("type") in ("enabled", "adaptive")


async def answered(reply):
    answer = await reply
    assert answer.error == "" and answer.text
    return answer


@pytest.fixture
def chat_on(make_pipe):
    """Each call makes another Pipe on the same DATA_DIR, as a restart or a second worker does."""

    def chat_on(wire, model="my-llama", **valves):
        if wire == "official":
            return DirectChat(make_pipe(official=True, **valves), OFFICIAL)
        return DirectChat(make_pipe(**WIRE_VALVES[wire], **valves), model)

    return chat_on


# Fields, roles and ids


@pytest.mark.parametrize(
    ("wire", "model"),
    [
        *((wire, "my-llama") for wire in WIRE_VALVES),
        ("completions", "gemini-3-pro-preview"),
        ("completions", "claude-sonnet-4.5"),
        ("responses", "gpt-5.4"),
        ("anthropic", "claude-opus-4-7"),
    ],
)
async def test_a_whole_chat_breaks_no_rule(chat_on, provider, wire, model):
    chat = chat_on(wire, model)
    if "claude" in model:  # as the gateways that serve it do
        provider.extra_fields.add("cache_control")
    provider.say(LOOK, "same", "same")
    for text in (with_image(png(20)), "two", "three", "/compact now", "four"):
        await answered(chat.say(text))
    await answered(chat.regenerate())
    chat.messages = [message("user", "Give this chat a title.")]
    await answered(chat.reply("title_generation", stream=False))
    assert provider.refusals == []


@pytest.mark.parametrize("field", ["reasoning", "reasoning_details"])
async def test_reasoning_returns_under_no_other_name_than_it_came(pipe, provider, field):
    chat = DirectChat(pipe)
    provider.say(Reply("", "thought 1", LOOK.calls, reasoning_field=field))
    await answered(chat.say("one"))
    await answered(chat.regenerate())
    assert provider.refusals == []


@every_wire
async def test_unanswered_questions_are_joined(chat_on, provider, wire):
    chat = chat_on(wire)
    provider.say(Reply("no", status=400), Reply(end="silent"))
    await chat.say("one")
    await chat.stop_when(lambda: len(provider.requests) == 2, "two")
    await answered(chat.say("three"))
    assert provider.last.chat == [("user", "one\n\ntwo\n\nthree")] and provider.refusals == []


@every_wire
async def test_a_summary_is_joined_to_the_next_question(chat_on, provider, wire):
    chat = chat_on(wire)
    for text in ("one " * 1_000, "/compact now", "two"):
        await answered(chat.say(text))
    ((role, text),) = provider.last.chat
    assert role == "user" and "SUMMARY" in text and text.endswith("\n\ntwo")
    assert provider.refusals == []


@every_wire
async def test_a_summary_in_the_middle_of_a_turn_breaks_no_rule(chat_on, provider, wire):
    async def read():
        return f"result {len(provider.requests)}"

    chat = chat_on(wire, INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="32k")
    chat.tools = {"read": {"spec": {}, "callable": read}}
    provider.say(*[Reply("the " * 4_000, "thought 1", [("read", {})])] * 8)
    await answered(chat.say("one"))
    await answered(chat.say("two"))
    assert provider.summaries and provider.refusals == []


@every_wire
async def test_any_order_of_roles_is_made_acceptable(chat_on, provider, wire):
    chat = chat_on(wire)
    roles = ("assistant", "user", "user", "system", "assistant", "assistant")
    chat.messages = [message(role, f"{role} {number}") for number, role in enumerate(roles)]
    await answered(chat.say("last"))
    assert provider.last.chat[-3:] == [
        ("user", "user 1\n\nuser 2"),
        ("assistant", "assistant 4\n\nassistant 5"),
        ("user", "last"),
    ]
    assert "assistant 0" in str(provider.last.chat) and "system 3" in provider.last.system
    await answered(chat.reply())  # Continue, where the chat ends with the model's own words
    assert provider.refusals == []


@every_wire
async def test_other_providers_call_ids_are_made_acceptable(chat_on, provider, wire):
    chat, ids = chat_on(wire), ("functions.glob:0", "x" * 200, "call_0")
    chat.messages = [*tool_round(*ids), *tool_round("call_0")]
    await answered(chat.say("hi"))
    results = [text for role, text in provider.last.chat if role == "tool"]
    assert results == [f"result of {id}" for id in (*ids, "call_0")] and provider.refusals == []


@pytest.mark.parametrize("wire", [*WIRE_VALVES, "official"])
async def test_at_most_128_tools_are_sent(chat_on, provider, wire):
    async def nothing():
        return ""

    provider.official_models = [official_model("fake-official", window=200_000)]
    chat = chat_on(wire)
    chat.tools = {f"tool_{number}": {"spec": {}, "callable": nothing} for number in range(125)}
    await answered(chat.say("hi"))
    assert "view" in provider.last.tools and provider.refusals == []


# Refusals that the pipe can correct


@pytest.mark.parametrize(
    ("quirk", "wire", "model", "parameters"),
    [
        ("mistral", "completions", "mistral-large-latest", {}),
        ("mistral", "completions", "alias", {}),
        ("no_stream_options", "completions", "alias", {}),
        ("no_max_completion_tokens", "completions", "alias", {"max_completion_tokens": 500}),
        ("deepseek", "completions", "deepseek-v4-pro", {}),
        ("deepseek", "completions", "alias", {}),
        ("gemini", "completions", "alias", {}),
        ("gpt_5_6", "completions", "gpt-5.6", {}),
        ("gpt_5_6", "completions", "alias", {}),
        ("gpt_5_4", "completions", "alias", {"reasoning_effort": "high"}),
        ("gpt_4_1", "responses", "gpt-4.1", {}),
        ("gpt_4_1", "responses", "alias", {}),
        ("gpt_4_1", "completions", "alias", {"reasoning_effort": "high"}),
        ("unverified_organization", "responses", "gpt-5", {}),
        ("azure_reasoning", "completions", "alias", {"max_tokens": 500}),
        ("azure_reasoning", "completions", "alias", {"temperature": 0.2}),
        ("litellm_claude", "responses", "claude-sonnet-4-5", {}),
        ("litellm_gpt_4o", "anthropic", "gpt-4o", {}),
        ("claude_4_5", "anthropic", "alias", {"temperature": 0.2, "top_p": 0.5}),
        ("claude_4_7", "anthropic", "claude-sonnet-5", {"temperature": 0.2, "top_p": 0.5}),
        ("claude_4_7", "anthropic", "alias", {"temperature": 0.2}),
        ("claude_4_7", "anthropic", "alias", {"reasoning_effort": "high"}),
        ("groq_output_limit", "completions", "alias", {"max_tokens": 50_000}),
        ("kimi", "completions", "alias", {"temperature": 0.2}),
        ("no_streams", "completions", "alias", {}),
        ("no_system_openai", "completions", "alias", {}),
        ("no_system_bedrock", "completions", "alias", {}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else None,
)
async def test_a_refusal_is_corrected_once_and_remembered(
    chat_on, provider, quirk, wire, model, parameters
):
    provider.enforce(quirk)
    refusals = []
    for _ in range(2):
        chat = chat_on(wire, model)
        chat.messages = tool_round("toolu_01A09q90qw90lq917835lq9")
        provider.say(LOOK, "done")
        answer = await answered(chat.say("hi", **parameters))
        assert answer.text == "done" and len(answer.results) == 1
        assert "glob" in provider.last.tools
        refusals.append(len(provider.refusals))
    assert refusals in ([0, 0], [1, 1])


@pytest.mark.parametrize("cause", ["a paused reply", "a viewed image"])
async def test_mistral_gets_no_user_message_after_a_tool_result(chat_on, provider, data, cause):
    provider.enforce("mistral")
    chat = chat_on("completions", "alias")
    if cause == "a paused reply":
        chat.messages = tool_round("abcdefghi")[:-1]
    else:
        provider.say(view_a_picture(chat, data))
    await answered(chat.say("hi"))
    await answered(chat.say("again"))
    assert len(provider.refusals) <= 1
    assert widths(provider.last) == ([31] if cause == "a viewed image" else [])


async def test_a_correction_holds_for_one_endpoint_and_model(pipe, provider, other_provider):
    provider.enforce("tool_less")
    await answered(DirectChat(pipe).say("hi"))
    provider.quirks.clear()
    await answered(DirectChat(pipe, "gpt-4.1").say("hi"))
    await answered(DirectChat(pipe, BYOK_BASE_URL=f"{other_provider.url}/v1").say("hi"))
    assert provider.last.tools and other_provider.last.tools


async def test_a_correction_that_does_not_help_ends_in_the_providers_words(pipe, provider):
    provider.answer = Reply("my-llama does not support tools", status=400)
    assert "does not support tools" in (await DirectChat(pipe).say("hi")).error
    assert [bool(seen.tools) for seen in provider.requests] == [True, False]


# Abilities


@pytest.mark.parametrize(
    ("quirk", "wire"),
    [
        *(("text_only", wire) for wire in WIRE_VALVES),
        *((f"text_only_{name}", "completions") for name in ("openai", "openrouter", "vllm")),
        *((f"text_only_{name}", "completions") for name in ("deepseek", "gemini", "bedrock")),
        *((f"text_only_{name}", "completions") for name in ("cerebras", "zai")),
    ],
)
async def test_a_text_only_model_goes_on_chatting(chat_on, provider, quirk, wire):
    provider.enforce(quirk)
    for _ in range(2):
        chat = chat_on(wire)
        assert "cannot see" in (await answered(chat.say(with_image(png(20))))).notices
        await answered(chat.say("and now?"))
        assert "look" in provider.last.chat[0][1] and len(provider.refusals) == 1


@every_wire
async def test_a_text_only_model_survives_viewing_an_image(chat_on, provider, data, wire):
    provider.enforce("text_only")
    chat = chat_on(wire)
    provider.say(view_a_picture(chat, data))
    assert "cannot see" in (await answered(chat.say("hi"))).notices
    assert len(provider.refusals) == 1


async def test_a_slower_agent_does_not_undo_what_another_has_learned(module, provider, tmp_path):
    provider.enforce("text_only")
    entry = module.EndpointEntry(base_url=f"{provider.url}/v1", api_key="sk-admin-key")
    endpoint = module.build_endpoint(entry)
    route = module.Route.to(module.Model(id="my-llama"), endpoint)
    store, has_learned = module.OverrideStore(tmp_path, route, "ann"), asyncio.Event()

    async def locate(attempt):
        if not attempt.request.prompt.messages[0].images:
            await has_learned.wait()
        return module.Destination(endpoint.url("chat/completions"), endpoint.headers)

    async def ask(*images):
        prompt = module.Prompt("", [module.Message("user", "hi", images)])
        await client.ask(module.ModelRequest(prompt, "subagents"))
        has_learned.set()

    async with module.new_http_session(True) as http:
        unfiltered, meter = AsyncMock(side_effect=lambda prompt: prompt), AsyncMock()
        client = module.ModelClient(http, route, locate, unfiltered, store, meter, print, None)
        await asyncio.gather(ask(), ask(with_image(png(10))[1]["image_url"]["url"]))
    assert len(provider.refusals) == 1
    assert not client.route.profile.sees_images and not store.read().sees_images


@pytest.mark.parametrize(
    ("quirk", "wire"),
    [
        *(("tool_less", wire) for wire in WIRE_VALVES),
        *((f"tool_less_{name}", "completions") for name in ("openrouter", "llama_cpp", "vllm")),
        *((f"tool_less_{name}", "completions") for name in ("litellm", "azure", "schema")),
    ],
)
async def test_a_tool_less_model_goes_on_chatting(chat_on, provider, quirk, wire):
    provider.enforce(quirk)
    for history in ([], tool_round("call_0")):
        chat = chat_on(wire)
        chat.messages = history
        assert "without tools" in (await answered(chat.say("hi"))).notices
        await answered(chat.say("again"))
        assert len(provider.refusals) == 1


@pytest.mark.parametrize(
    "words",
    [
        "You uploaded an unsupported image. Please make sure your image is valid.",
        "This model does not support image format webp.",
        "Unknown parameter: 'tools[0].function.examples'.",
        "tools.0.function.strict: Extra inputs are not permitted",
        "Invalid 'temperature': decimal above maximum value.",
    ],
)
async def test_one_bad_value_costs_no_ability(pipe, provider, words):
    provider.say(Reply(words, status=400))
    answer = await DirectChat(pipe).say(with_image(png(20)), temperature=5)
    assert words in answer.error and len(provider.requests) == 1


async def test_a_model_may_lack_both_abilities(pipe, provider):
    provider.enforce("text_only", "tool_less")
    notices = (await answered(DirectChat(pipe).say(with_image(png(20))))).notices
    assert "cannot see" in notices and "without tools" in notices and len(provider.refusals) == 2


@pytest.mark.parametrize(
    ("wire", "listed", "lost"),
    [
        ("completions", {"architecture": {"input_modalities": ["text"]}}, "cannot see"),
        ("completions", {"supported_parameters": ["temperature", "stop"]}, "without tools"),
        (
            "completions",
            {"capabilities": {"vision": False, "function_calling": True}},
            "cannot see",
        ),
        (
            "completions",
            {"capabilities": {"vision": True, "function_calling": False}},
            "without tools",
        ),
        ("anthropic", {"capabilities": {"image_input": {"supported": False}}}, "cannot see"),
    ],
)
async def test_the_listing_tells_what_a_model_lacks(chat_on, provider, wire, listed, lost):
    provider.models = [{"id": "my-llama", **listed}]
    assert lost in (await answered(chat_on(wire).say(with_image(png(20))))).notices
    (seen,) = provider.requests
    assert (bool(seen.images), bool(seen.tools)) == (lost != "cannot see", lost == "cannot see")


@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-5.6"])
async def test_an_effort_beside_tools_takes_the_route_that_allows_it(pipe, provider, model):
    provider.enforce(re.sub(r"\W", "_", model))
    await answered(DirectChat(pipe, model).say("hi", reasoning_effort="high"))
    assert provider.last.tools and effort_of(provider.last) == "high"


@pytest.mark.parametrize(("name", "refusals"), [("max_completion_tokens", 0), ("max_tokens", 1)])
async def test_an_azure_deployment_may_have_any_name(make_pipe, provider, name, refusals):
    provider.enforce("azure_reasoning")
    chat = DirectChat(make_pipe(BYOK_TYPE="azure", BYOK_BASE_URL=provider.url), "production")
    await answered(chat.say("hi", **{name: 500}))
    assert provider.last.body["max_completion_tokens"] == 500 and len(provider.refusals) <= refusals


@pytest.mark.parametrize(
    ("quirk", "model", "effort", "sent"),
    [
        ("claude_4_5", "claude-sonnet-4-5", "high", {None}),
        ("claude_4_5", "claude-sonnet-4-5", "max", {None}),
        ("claude_4_5", "alias", "max", {None}),
        ("claude_4_6", "claude-sonnet-4-6", "xhigh", {"high", "max"}),
        ("claude_4_7", "claude-opus-4-7", "xhigh", {"xhigh"}),
        ("claude_4_7", "claude-opus-4-7", "max", {"max"}),
        ("claude_4_7", "alias", "high", {"high"}),
    ],
)
async def test_claude_thinks_at_every_effort(chat_on, provider, quirk, model, effort, sent):
    provider.enforce(quirk)
    await answered(chat_on("anthropic", model).say("hi", reasoning_effort=effort))
    assert is_thinking(provider.last) and effort_of(provider.last) in sent


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-sonnet-4-6", "alias"])
async def test_claude_gets_sampling_or_thinking_but_not_both(chat_on, provider, model):
    chat = chat_on("anthropic", model)
    for name, value in (("temperature", 0.2), ("top_p", 0.5), ("top_k", 20)):
        await answered(chat.say("hi", **{name: value}))
        assert provider.last.body.get(name) == value
        await answered(chat.say("hi", reasoning_effort="high", **{name: value}))
        assert is_thinking(provider.last) or name in provider.last.body
    await answered(chat.say("hi", reasoning_effort="high", max_tokens=1_000))
    assert provider.last.body["max_tokens"] == 1_000 and provider.refusals == []


@pytest.mark.parametrize(("limit", "least"), [(64_000, 32_000), (4_096, 4_096)])
async def test_the_listed_output_limit_is_used(chat_on, provider, limit, least):
    provider.models = [{"id": "alias", "max_input_tokens": 200_000, "max_tokens": limit}]
    provider.output_limit = limit
    chat = chat_on("anthropic", "alias")
    for parameters in ({}, {"reasoning_effort": "xhigh"}):
        await answered(chat.say("hi", **parameters))
        assert provider.last.body["max_tokens"] >= least
    assert is_thinking(provider.last) and provider.refusals == []


@pytest.mark.parametrize(
    ("wire", "parameters"),
    [
        ("anthropic", {}),
        ("anthropic", {"reasoning_effort": "high"}),
        ("completions", {"max_tokens": 9_000}),
    ],
)
async def test_an_unlisted_output_limit_is_learned(chat_on, provider, wire, parameters):
    provider.output_limit = 4_096
    for _ in range(2):
        await answered(chat_on(wire).say("hi", **parameters))
        assert provider.last.body["max_tokens"] == 4_096 and len(provider.refusals) == 1


@pytest.mark.parametrize(("wire", "sent"), [("completions", None), ("anthropic", 2_000)])
async def test_a_limit_beyond_the_window_gives_way_to_it(chat_on, provider, wire, sent):
    provider.enforce("vllm_output_limit")
    chat = chat_on(wire, INFINITE_SESSION_BYOK=True)
    chat.messages = [message("user", "the " * 1_000), message("assistant", "I see.")]
    await answered(chat.say("hi", max_tokens=50_000))
    assert provider.last.body.get("max_tokens") == sent and provider.summaries == []
    await answered(chat.say("briefly", max_tokens=100))
    assert provider.last.body["max_tokens"] == 100


# Reasoning and signatures

REASONERS = {
    "deepseek": ("completions", ["deepseek"], "reasoning_content", "thought 1"),
    "gemini": ("completions", ["gemini"], None, "signed"),
    "openrouter": ("completions", [], "reasoning_details", "signed"),
    "anthropic": ("anthropic", [], "thinking", "signed"),
    "openai": ("responses", [], "summary", "signed"),
    "copilot": ("official", [], "thinking", "signed"),
}
ENDPOINT_REASONERS = [name for name in REASONERS if name != "copilot"]


@pytest.fixture
async def reasoned(chat_on, provider, reasoner):
    """A chat of two exchanges, in the first of which the model thought and used a tool."""
    wire, quirks, field, _ = REASONERS[reasoner]
    provider.enforce(*quirks)
    provider.official_models[0]["supported_endpoints"] = ["/v1/messages"]
    provider.say(
        Reply("Looking.", field and "thought 1", LOOK.calls, reasoning_field=field),
        Reply("Nothing.", field and "thought 2", reasoning_field=field),
    )
    chat = chat_on(wire, SHOW_THINKING=False)
    await chat.say("one")
    await chat.say("two")
    return chat


@pytest.mark.parametrize("reasoner", REASONERS)
async def test_a_rebuilt_session_sends_what_the_live_one_did(reasoned, chat_on, provider, reasoner):
    wire, _, _, expected = REASONERS[reasoner]
    live = provider.last
    assert provider.refusals == [] and expected in str(reasoning_in(live))
    for pipe in (reasoned.pipe, chat_on(wire).pipe):
        reasoned.pipe = pipe
        await answered(reasoned.regenerate())
        assert (reasoning_in(provider.last), provider.last.chat) == (reasoning_in(live), live.chat)
    assert provider.refusals == []


@pytest.mark.parametrize("reasoner", ENDPOINT_REASONERS)
async def test_reasoning_goes_to_no_other_endpoint_model_or_user(
    reasoned, provider, other_provider
):
    own, stranger = reasoning_in(provider.last), DirectChat(reasoned.pipe, user="bob")
    stranger.messages, stranger.metadata = copy.deepcopy(reasoned.messages), reasoned.metadata
    reasoned.pipe.valves.BYOK_BASE_URL = f"{other_provider.url}/v1"
    await answered(reasoned.say("elsewhere"))
    assert reasoning_in(other_provider.last) == other_provider.refusals == []
    reasoned.pipe.valves.BYOK_BASE_URL = f"{provider.url}/v1"
    await answered(stranger.say("mine now"))
    assert reasoning_in(provider.last) == []
    reasoned.model = "gpt-4.1"
    await answered(reasoned.say("another model"))
    assert reasoning_in(provider.last) == []
    reasoned.model = "my-llama"
    await answered(reasoned.say("back again"))
    assert own and reasoning_in(provider.last) == own


@pytest.mark.parametrize("reasoner", ["gemini", "openrouter", "anthropic", "openai"])
async def test_a_signature_that_is_no_longer_valid_is_dropped(reasoned, provider):
    provider.signatures.clear()  # as when the key now belongs to another organisation
    await answered(reasoned.say("three"))
    await answered(reasoned.say("four"))
    await answered(reasoned.regenerate())
    assert len(provider.refusals) == 1


# Images


@pytest.mark.parametrize("wire", [*WIRE_VALVES, "official"])
async def test_a_viewed_image_reaches_the_model(chat_on, provider, data, wire):
    chat = chat_on(wire)
    provider.say(Reply(calls=view_a_picture(chat, data).calls + LOOK.calls))
    await answered(chat.say("one"))
    assert widths(provider.last) == [31]
    await answered(chat.say("two"))
    live = provider.last
    chat.pipe = chat_on(wire).pipe
    await answered(chat.regenerate())
    assert widths(provider.last) == widths(live) and provider.refusals == []


@pytest.mark.parametrize("wire", ["anthropic", "completions"])
async def test_a_large_photo_has_one_size_live_and_rebuilt(chat_on, provider, wire):
    noise, photo = random.Random(1).randbytes(3 * 2_400 * 1_650), io.BytesIO()
    Image.frombytes("RGB", (2_400, 1_650), noise).save(photo, "JPEG", quality=95)
    assert 4_200_000 < photo.tell() < 5_000_000
    chat = chat_on(wire)
    await answered(chat.say(with_image(photo.getvalue(), "jpeg")))
    await answered(chat.say("two"))
    await answered(chat.regenerate())
    imported = chat_on(wire)
    imported.messages = chat.messages
    await answered(imported.regenerate())
    live, *later = map(widths, provider.requests)
    assert live and later == [live] * 3 and provider.refusals == []


# The chat's other parameters


@every_wire
async def test_other_parameters_are_passed_but_ours_never(chat_on, provider, wire):
    theirs = {"top_k": 20, "min_p": 0.1, "chat_template_kwargs": {"enable_thinking": False}}
    ours = {"infinite_session_byok": True, " Infinite-Session ": "on"}
    ours |= {"tool_timeout": 60, "SHOW_THINKING": True, "REASONING_EFFORT": "low"}
    provider.extra_fields = set(theirs)
    chat = chat_on(wire)
    provider.say(LOOK)
    await answered(chat.say("one", **theirs, **ours))
    assert [{name: s.body.get(name) for name in theirs} for s in provider.requests] == [theirs] * 2
    await answered(chat.say("two"))
    assert not theirs.keys() & provider.last.body.keys() and provider.refusals == []


async def test_a_summary_is_not_bound_by_the_chats_format(pipe, provider):
    chat, wanted = DirectChat(pipe), {"response_format": {"type": "json_object"}}
    await answered(chat.say("one " * 1_000, **wanted))
    await answered(chat.say("/compact now", **wanted))
    assert ["response_format" in seen.body for seen in provider.requests] == [True, False]


# Official models


async def test_the_window_is_that_of_the_default_tier(chat_on, provider):
    prices = {"input_price": 100, "output_price": 500}
    tiers = {
        "default": {**prices, "max_prompt_tokens": 20_000},
        "long_context": {**prices, "max_prompt_tokens": 900_000},
    }
    billing = {"token_prices": {"batch_size": 1_000_000, **tiers}}
    provider.official_models = [official_model("fake-official", window=900_000, billing=billing)]
    assert "20,000" in (await chat_on("official").say("/context")).text


async def test_a_ceiling_that_hides_every_model_is_still_named(make_pipe):
    (notice,) = await make_pipe(official=True, BYOK_BASE_URL="", MAX_MULTIPLIER=0).pipes()
    assert "MAX_MULTIPLIER" in notice["name"]


@pytest.mark.parametrize("host", ["tenant.ghe.invalid", ""])
async def test_an_enterprise_host_is_passed_to_the_runtime(make_pipe, runtimes, host):
    # With no token the runtime has no reason to look the name up.
    await answered(DirectChat(make_pipe(GH_HOST=host)).say("hi"))
    (runtime,) = runtimes()
    assert runtime.environ().get("COPILOT_GH_HOST") == (host or None)
