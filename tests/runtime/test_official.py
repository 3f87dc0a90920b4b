"""GitHub gets its own client's requests: the pipe beside a plain session of the SDK."""

import asyncio
import json
import re

import pytest
from copilot import CopilotClient, RuntimeConnection, Tool
from copilot.session import PermissionHandler
from copilot.tools import ToolResult

from harness import install
from harness.direct import DirectChat, eventually
from harness.provider import GITHUB_TOKEN, official_model
from harness.wires import Reply, call

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJg"
    "gg=="
)
ROUTES = ("/chat/completions", "/responses", "/v1/messages")
MODEL = "copilot-fake-official"
TASK = {"agent_type": "helper", "name": "helper", "description": "helper", "prompt": "Count."}
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# docs/models.md gives the reason for each difference that is named here.
CONNECTION_HEADERS = ("accept-encoding", "content-length")
DIFFERING_TEXTS = (
    r"<current_datetime>.*?</current_datetime>(\\n)*",
    r"(\\n)*<system_reminder>.*?</system_reminder>",
    r"<environment_context>.*?</environment_context>|You work in the chat's workspace\.",
    r', "summary": "helper"',
)


async def weather(city):
    return f"Rain in {city}."


def offer(provider, route):
    provider.reset()
    provider.official_models = [official_model("fake-official", supported_endpoints=[route])]


def script_chat(provider, route):
    offer(provider, route)
    provider.say(
        Reply("Looking.", reasoning="I need the weather.", calls=[("weather", {"city": "Oslo"})]),
        call("task", **TASK),
        "Three.",
        Reply("It rains.", reasoning="That is all."),
        "You are welcome.",
    )


def chat_with_weather(pipe):
    chat = DirectChat(pipe, MODEL)
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    spec = {"description": "The weather.", "parameters": parameters}
    chat.tools = {"weather": {"spec": spec, "callable": weather}}
    return chat


async def through_the_pipe(pipe):
    chat = chat_with_weather(pipe)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    for message in ([{"type": "text", "text": "Where is this?"}, image], "Thanks."):
        assert not (await chat.say(message)).error
    return chat


async def through_a_plain_session(provider, folder, like, helper):
    """It has the prompt and tools of the request `like`, but the runtime's own `task`.

    It is resumed for the second message, as it would be on any server with several workers.
    """

    async def run(invocation):
        return ToolResult(await weather(**invocation.arguments))

    definitions = [tool.get("function", tool) for tool in like.body["tools"]]
    tools = [
        Tool(
            d["name"],
            d["description"],
            run,
            d.get("parameters") or d["input_schema"],
            overrides_built_in_tool=True,
            defer="never",
        )
        for d in definitions
        if d["name"] != "task"
    ]
    client = CopilotClient(
        connection=RuntimeConnection.for_stdio(path=str(install.runtime())),
        mode="empty",
        base_directory=str(folder),
        working_directory=str(folder),
        env={"HOME": str(folder), "COPILOT_DEBUG_GITHUB_API_URL": provider.url},
        use_logged_in_user=False,
    )
    options = {
        "model": "fake-official",
        "github_token": GITHUB_TOKEN,
        "streaming": True,
        "system_message": {"mode": "replace", "content": like.system},
        "tools": tools,
        "available_tools": ["custom:*", "builtin:task"],
        "custom_agents": [helper | {"tools": [tool.name for tool in tools]}],
        "on_permission_request": PermissionHandler.approve_all,
    }
    async with client:
        session = await client.create_session(**options)
        image = {"type": "blob", "mimeType": "image/png", "data": PIXEL}
        await session.send_and_wait("Where is this?", attachments=[image])
        await session.disconnect()
        session = await client.resume_session(session.session_id, **options)
        await session.send_and_wait("Thanks.")


def comparable(requests):
    """Each request, with every random id replaced by the order in which it first appeared."""
    ids, found = {}, []
    for seen in requests:
        headers = {k: v for k, v in sorted(seen.headers.items()) if k not in CONNECTION_HEADERS}
        tools = [t for t in seen.body["tools"] if t.get("function", t)["name"] != "task"]
        found.append({"path": seen.path, "headers": headers, **seen.body, "tools": tools})
    text = re.sub("|".join(DIFFERING_TEXTS), "", json.dumps(found))
    random_id = rf"{UUID}|signed[0-9a-f]{{32}}"
    return json.loads(re.sub(random_id, lambda m: f"id{ids.setdefault(m[0], len(ids))}", text))


def differences(ours, theirs, place=""):
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from differences(ours.get(key), theirs.get(key), f"{place}/{key}")
    elif ours != theirs:
        yield place, ours, theirs


@pytest.mark.parametrize("route", ROUTES)
async def test_the_pipe_sends_what_a_plain_session_sends(
    make_pipe, module, provider, tmp_path, route
):
    script_chat(provider, route)
    await through_the_pipe(make_pipe(official=True))
    ours = provider.requests
    script_chat(provider, route)
    facts, own, _ = ours[2].system.partition(module.HELPER.prompt)
    assert ours[0].system.startswith(facts.strip())
    helper = vars(module.HELPER) | {"prompt": facts + own}
    await through_a_plain_session(provider, tmp_path, ours[0], helper)
    assert len(ours) == 5 and ours[0].images == [PIXEL] and "x-parent-agent-id" in ours[2].headers
    helpers, plain = ours[2].system, provider.requests[2].system
    assert "<environment_context>" in plain and "<environment_context>" not in helpers
    assert "You work in the chat's workspace." in helpers and "copilot-pipe-" not in helpers
    # A resumed session forgets this reasoning, and the pipe does not.
    if route == "/responses":
        items = ours[4].body["input"]
        assert [item["type"] for item in items].count("reasoning") == 2
        items[:] = [item for item in items if item["type"] != "reasoning"]
    if route == "/chat/completions":
        thoughts = [message.pop("reasoning_content", "") for message in ours[4].body["messages"]]
        assert list(filter(None, thoughts)) == ["I need the weather.", "That is all."]
    assert list(differences(comparable(ours), comparable(provider.requests))) == []


@pytest.mark.parametrize("route", ROUTES)
async def test_another_worker_sends_the_same_bytes_under_the_same_id(make_pipe, provider, route):
    script_chat(provider, route)
    chat = await through_the_pipe(make_pipe(official=True))
    chat.pipe = make_pipe(official=True)
    await chat.regenerate()
    *_, first, again = provider.requests
    assert json.dumps(again.body) == json.dumps(first.body)
    assert len({seen.headers["x-client-session-id"] for seen in provider.requests}) == 1
    initiators = [seen.headers["x-initiator"] for seen in provider.requests]
    assert initiators == ["user", "agent", "agent", "agent", "user", "user"]


async def test_the_next_message_finds_its_session_open(make_pipe, module, provider, data):
    def seeded():
        logs = data.glob(".copilot/pipe/v1/runtimes/*/session-state/*/events.jsonl")
        return [log for log in logs if module.SEED_TIME in log.read_text()]

    chat = DirectChat(make_pipe(official=True), MODEL)
    await chat.say("A pasted line often ends with a break. \n")
    (mark := (await eventually(seeded))[0].with_name("mark")).touch()
    provider.answer = lambda seen: "the same" if mark.exists() else "another"
    assert (await chat.say("two")).text == "the same"


async def test_copilots_own_reasoning_fields_go_back(make_pipe, provider):
    def with_reasoning(events):
        events[0]["choices"][0]["delta"] |= thought
        return events

    thought = {"reasoning_text": "Let me see.", "reasoning_opaque": "sealed"}
    provider.extra_fields = provider.emitted_fields = set(thought)
    provider.say(Reply("Yes.", events=with_reasoning))
    chat = DirectChat(make_pipe(official=True), MODEL)
    await chat.say("one")
    await chat.say("two")
    assert provider.last.body["messages"][2].items() >= thought.items()


async def test_chats_have_ids_of_their_own_and_continue_is_the_users(make_pipe, provider):
    pipe = make_pipe(official=True)
    one, other = DirectChat(pipe, MODEL), DirectChat(pipe, MODEL)
    await asyncio.gather(one.say("hi"), other.say("hi"))
    assert len({seen.headers["x-client-session-id"] for seen in provider.requests}) == 2
    await one.reply()
    assert provider.last.headers["x-initiator"] == "user" and len(provider.requests) == 3


@pytest.mark.parametrize(("refusals", "error"), [(1, ""), (2, "401")])
async def test_one_401_in_a_reply_is_tried_again(make_pipe, provider, refusals, error):
    provider.say(call("weather", city="Oslo"), *[Reply("unauthorized", status=401)] * refusals)
    answer = await chat_with_weather(make_pipe(official=True)).say("hi")
    assert len(provider.requests) == 3 and provider.requests[1].body == provider.last.body
    assert error in answer.error and bool(error) == bool(answer.error)


@pytest.mark.parametrize("model", [MODEL, "my-llama"])
@pytest.mark.parametrize("end", ["length", "empty"])
async def test_the_runtime_does_not_ask_again_by_itself(make_pipe, provider, model, end):
    provider.say(Reply("Half", end="length") if end == "length" else Reply(""))
    answer = await DirectChat(make_pipe(official=True), model).say("hi")
    await asyncio.sleep(0.5)
    assert len(provider.requests) == 1 and answer.notices and not answer.error


async def test_a_summary_in_mid_reply_keeps_the_id_and_bills_no_second_message(make_pipe, provider):
    chat = chat_with_weather(make_pipe(official=True))
    provider.say(*[call("weather", city=f"{n} " + "far " * 2_500) for n in range(8)], "Done.")
    assert (await chat.say("hi")).text == "Done." and provider.summaries
    asked = [seen for seen in provider.requests if not seen.is_summary]
    assert [seen.headers["x-initiator"] for seen in asked] == ["user", *["agent"] * 8]
    assert len({seen.headers["x-client-session-id"] for seen in asked}) == 1


@pytest.mark.parametrize("route", ROUTES)
async def test_a_title_is_one_request_with_the_sdks_own_headers(make_pipe, provider, route):
    offer(provider, route)
    chat = DirectChat(make_pipe(official=True), MODEL)
    await chat.say("hi")
    await chat.say("Give a title.", task="title_generation")
    agents, title = provider.requests
    assert title.path == agents.path and not title.tools
    for name in ("authorization", "copilot-integration-id", "editor-version", "anthropic-version"):
        assert title.headers.get(name) == agents.headers.get(name)
