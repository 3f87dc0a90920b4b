"""The model menu, whose key is spent, and what /doctor says."""

import asyncio
import json
import re

import pytest

from harness.direct import DirectChat, eventually, load_pipe_module
from harness.openwebui import free_port
from harness.provider import GITHUB_TOKEN, official_model
from harness.wires import Reply, call

OFFICIAL = "github_copilot_sdk-fake-official"
MENU_WIDTH = 35


@pytest.fixture
def make_plain(make_pipe):
    """These pipes start a runtime only for official models and /doctor, and try no sandbox."""
    return lambda **valves: make_pipe(ENABLE_AGENT_TOOLS=False, SHELL_ACCESS="off", **valves)


async def menu(pipe, seconds=20):
    async with asyncio.timeout(seconds):
        return {entry["id"]: entry["name"] for entry in await pipe.pipes()}


async def loaded_menu(pipe):
    async with asyncio.timeout(30):
        while "warming_up" in (entries := await menu(pipe)) or "no answer yet" in str(entries):
            await asyncio.sleep(0.1)
    return entries


def problems(entries):
    return [name for name in entries.values() if name.startswith("⚠")]


def change(pipe, **valves):
    pipe.valves = pipe.Valves(**pipe.valves.model_dump() | valves)


async def verdict(pipe, title="BYOK", command="/doctor", **user_valves):
    answer = await DirectChat(pipe, role="admin", **user_valves).say(command)
    assert answer.error == ""
    return "\n".join(line for line in answer.text.splitlines() if f"**{title}**" in line)


async def test_a_hung_source_keeps_its_models_also_after_a_restart(make_plain, provider, data):
    pipe = make_plain(official=True, MODEL_CACHE_TTL=0)
    before = await loaded_menu(pipe)
    assert {OFFICIAL, "my-llama"} <= before.keys()
    await eventually(lambda: len(list(data.glob(".copilot/pipe/v1/lists/*.json"))) == 2)
    provider.listing_hangs = True
    restarted = make_plain(official=True, module=load_pipe_module())
    for _ in range(3):
        assert await menu(pipe, 3) == await menu(restarted, 3) == before
    assert (await DirectChat(restarted).say("hi")).text == "reply 1"
    stored = "".join(path.read_text() for path in data.glob(".copilot/pipe/v1/lists/*"))
    assert "sk-admin-key" not in stored and GITHUB_TOKEN not in stored


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"listing_hangs": True}, "GitHub Copilot could not be reached"),
        ({"listing_status": 503}, "GitHub Copilot answered 503"),
        ({"listing_status": 401}, "fine-grained"),
    ],
    ids=["hung", "down", "refused"],
)
async def test_a_new_runtime_without_copilots_list_names_the_cause_and_recovers(
    make_plain, provider, data, fault, cause
):
    await loaded_menu(make_plain(official=True))
    await eventually(lambda: len(list(data.glob(".copilot/pipe/v1/lists/*.json"))) == 2)
    vars(provider).update(fault)
    module = load_pipe_module()
    module.LISTING_SECONDS = 2
    chat = DirectChat(make_plain(official=True, module=module), OFFICIAL)
    assert cause in (await chat.say("hi")).error
    provider.reset()
    module.LISTING_SECONDS = 15
    assert (await chat.say("hi")).text == "reply 1"


async def test_a_source_that_never_answered_holds_up_no_other(make_plain, other_provider):
    other_provider.listing_hangs = True
    pipe = make_plain(BYOK_ENDPOINTS=json.dumps([{"name": "lab", "base_url": other_provider.url}]))
    menus = await asyncio.gather(*(menu(pipe, 3) for _ in range(10)))
    assert all("my-llama" in m and problems(m) == ["⚠ lab: no answer yet"] for m in menus)
    assert len(other_provider.listings) == 1
    chat = DirectChat(pipe, "none")
    assert "lab has not listed its models yet" in (await chat.say("hi")).error
    chat.metadata["variables"] = {"{{USER_LANGUAGE}}": "zh-CN"}
    assert "lab 尚未返回模型列表" in (await chat.say("hi")).error


async def test_each_wrong_entry_fails_alone_by_name_and_fits_the_menu(
    make_plain, provider, other_provider
):
    other_provider.listing_status = 401
    good = {"base_url": f"{provider.url}/v1", "api_key": "sk-lab-secret"}
    entries = [
        {"name": "good", **good},
        {"name": "typo", **good, "modles": "a"},
        {"name": "kind", **good, "type": "gemini"},
        {"name": "size", **good, "context_window": "large"},
        {"name": "down", "base_url": f"http://127.0.0.1:{free_port()}"},
        {"name": "the locked gateway of the second floor", "base_url": other_provider.url},
        "no object",
    ]
    pipe = make_plain(BYOK_ENDPOINTS=json.dumps(entries))
    listed = await loaded_menu(pipe)
    assert {"my-llama", "byok:good/my-llama"} <= listed.keys() and "secret" not in str(listed)
    names = ("typo", "kind", "size", "down: unreachable", "the locked", "#7")
    assert all(name in shown for name, shown in zip(names, problems(listed), strict=True)), str(
        problems(listed)
    )
    assert max(map(len, problems(listed))) <= MENU_WIDTH
    assert "modles" in (await DirectChat(pipe, "none").say("hi")).error
    assert "typo" in (await DirectChat(pipe, "byok:typo/my-llama").say("hi")).error
    assert (await DirectChat(pipe, "byok:good/my-llama").say("hi")).text == "reply 1"


async def test_entries_with_the_same_fault_are_each_named(make_plain):
    entries = [{"name": name, "base_url": "http://127.0.0.1", "headers": "{"} for name in "ab"]
    entries += [{"name": name, "base_url": "http://127.0.0.1", "api_key": "密"} for name in "cd"]
    listed = await loaded_menu(make_plain(BYOK_ENDPOINTS=json.dumps(entries)))
    assert [shown[2] for shown in problems(listed)] == list("abcd")


async def test_a_wrong_token_says_what_kind_is_needed(make_plain):
    pipe = make_plain(GH_TOKEN="ghu_wrong_one")
    (problem,) = problems(await loaded_menu(pipe))
    assert "token refused" in problem and len(problem) <= MENU_WIDTH
    for chat in (DirectChat(pipe, OFFICIAL), DirectChat(pipe, OFFICIAL, GH_TOKEN="ghp_classic")):
        error = (await chat.say("hi")).error
        assert "fine-grained" in error and "JSON-RPC" not in error


async def test_a_user_reaches_each_model_of_their_endpoint(make_plain, provider, other_provider):
    own = {"BYOK_BASE_URL": f"{other_provider.url}/v1", "BYOK_MODELS": "one, Org/two:7b"}
    chat = DirectChat(make_plain(), **own)
    assert "/models" in (await chat.say("hi")).error
    assert "`one`, `Org/two:7b`" in (await chat.say("/models")).text
    for name in ("one", "Org/two:7b"):
        await chat.say(f"/models {name}")
        assert (await chat.say("hi")).text and other_provider.last.model == name
    assert "/models" not in str(other_provider.last.chat)
    assert "your own key" in (await chat.say("/context")).text and not provider.requests

    blank = make_plain(BYOK_BASE_URL="", BYOK_API_KEY="")
    (only_entry,) = await menu(blank)
    assert (await DirectChat(blank, only_entry, **own).say("hi")).text
    change(blank, ALLOW_USER_ENDPOINTS=False)
    assert "ALLOW_USER_ENDPOINTS" in (await DirectChat(blank, **own).say("/models one")).error


async def test_a_stored_chat_keeps_the_model_that_the_old_command_chose(make_plain, other_provider):
    chat = DirectChat(make_plain(), BYOK_BASE_URL=f"{other_provider.url}/v1", BYOK_MODELS="one,two")
    await chat.say("/model two")
    assert (await chat.say("hi")).text and other_provider.last.model == "two"
    assert "/model" not in str(other_provider.last.chat)
    await chat.say("/models one")
    assert (await chat.say("hi")).text and other_provider.last.model == "one"


async def test_the_model_command_opens_nothing_on_the_admins_key(make_plain, provider):
    chat = DirectChat(make_plain(BYOK_MODELS="my-llama"), BYOK_MODELS="gpt-4.1")
    assert "BYOK_BASE_URL" in (await chat.say("/models gpt-4.1")).error
    await chat.say("hi")
    assert "gpt-4.1" not in [seen.model for seen in provider.requests]
    await chat.say("/models default")
    assert (await chat.say("hi")).text and provider.last.model == "my-llama"


async def test_a_refused_model_command_does_not_break_the_chat(make_plain):
    chat = DirectChat(make_plain())
    assert (await chat.say("/models gpt-4.1")).error
    assert (await chat.say("hi")).error == ""


async def test_a_token_of_two_quote_marks_buys_no_summary(make_plain, provider):
    pipe = make_plain(official=True, INFINITE_SESSION=False)
    chat = DirectChat(pipe, OFFICIAL, GH_TOKEN='""', INFINITE_SESSION="on")
    for _ in range(4):
        answer = await chat.say("the " * 9_000)
    assert "too long" in answer.error and not provider.summaries
    assert provider.last.headers["authorization"] == f"Bearer {GITHUB_TOKEN}"
    report = (await chat.say("/context")).text
    assert "this server, with the admin's key" in report and "off, decided by the admin" in report


async def test_leftover_valves_do_not_reshape_the_admins_requests(make_plain, provider):
    pipe = make_plain()
    await DirectChat(pipe).say("hi")
    leftovers = {"BYOK_HEADERS": '{"X-Team": "mine"}', "BYOK_MODELS": "other", "BYOK_API_KEY": " "}
    for more in ({"BYOK_TYPE": "anthropic"}, {"BYOK_WIRE_API": "responses"}):
        await DirectChat(pipe, **leftovers, **more).say("hi")
    first, *others = [(seen.path, seen.headers, seen.body) for seen in provider.requests]
    assert others == [first, first]


async def test_an_invented_key_does_not_widen_a_keyless_endpoint(make_plain, provider):
    pipe = make_plain(BYOK_API_KEY="", BYOK_MODELS="my-llama")
    for more in ({}, {"BYOK_MODELS": "gpt-4.1"}, {"BYOK_BASE_URL": f"{provider.url}/v1/"}):
        chat = DirectChat(pipe, "gpt-4.1", BYOK_API_KEY="invented", **more)
        assert (await chat.say("hi")).error
        await chat.say("/models gpt-4.1")
        assert (await chat.say("hi")).error
    assert not provider.requests
    assert (await DirectChat(pipe, BYOK_API_KEY="invented").say("hi")).text


async def test_doctor_says_what_it_could_not_check(make_plain, provider, other_provider):
    assert "is given no key" in await verdict(make_plain(BYOK_API_KEY=""))
    pipe = make_plain()
    assert "❔" in (said := await verdict(pipe)) and "key could not be checked" in said
    provider.listing_key = "sk-admin-key"
    provider.models.append({"id": "brand-new"})
    personal = {"BYOK_BASE_URL": f"{other_provider.url}/v1"}
    said = await verdict(pipe, **personal)
    assert "✅" in said and provider.url.removeprefix("http://") in said
    assert "brand-new" in await menu(pipe) and not other_provider.listings
    change(pipe, BYOK_MODELS="my-lama")
    assert "❌" in (said := await verdict(pipe)) and "`my-lama`" in said
    change(pipe, BYOK_MODELS="my-llama", BYOK_API_KEY="sk-wrong-key")
    assert "❌" in (said := await verdict(pipe)) and "Check the key" in said
    provider.listing_key, provider.listing_status = "", 404
    assert "❔" in (said := await verdict(pipe)) and "could not be checked" in said
    change(pipe, BYOK_MODELS="")
    assert "❌" in await verdict(pipe) and not provider.requests


async def test_doctor_does_not_vouch_for_a_forgotten_key(make_plain, provider):
    provider.answer = Reply("No key was given", status=401)
    assert "accepts the settings" not in await verdict(make_plain(BYOK_API_KEY=""))


async def test_doctor_knows_a_listed_model_that_the_menu_leaves_out(make_plain, provider):
    provider.models = [{"id": "speechless-llama2-13b"}]
    assert "does not list" not in await verdict(make_plain(BYOK_MODELS="speechless-llama2-13b"))


async def test_doctor_deep_spends_one_tiny_request_on_each_source(
    make_plain, provider, other_provider
):
    provider.official_models = [official_model("usual"), official_model("free", 0)]
    lab = json.dumps([{"name": "lab", "base_url": other_provider.url}])
    chat = DirectChat(make_plain(official=True, BYOK_ENDPOINTS=lab), role="admin")
    provider.answer, other_provider.answer = call("ping"), "I would rather not."
    report = (await chat.say("/doctor deep")).text
    assert report.count("answered and called a tool") == 2 and "called no tool" in report
    requests = provider.requests + other_provider.requests
    assert [seen.model for seen in requests] == ["free", "my-llama", "my-llama"]
    assert max(seen.tokens for seen in requests) < 200
    provider.answer = lambda seen: Reply(f"bad {seen.headers['authorization']}", status=401)
    report = await chat.say("/doctor deep")
    assert len(report.faults) == 2 and not re.search("sk-admin-key|ghu_", report.text)
    assert len(provider.requests) == 5  # GitHub's first 401 is tried again.
