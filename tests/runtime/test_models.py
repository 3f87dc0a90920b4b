import asyncio
import json

import pytest

from harness.direct import DirectChat
from harness.provider import GITHUB_TOKEN, official_model

PREFIX = "github_copilot_sdk-"


async def menu(pipe):
    return {entry["id"]: entry["name"] for entry in await pipe.pipes()}


async def test_blank_valves_start_nothing_and_say_what_to_set(make_pipe, runtimes):
    pipe = make_pipe(BYOK_BASE_URL="")
    for _ in range(20):
        entries = await menu(pipe)
    assert list(entries) == ["no_credentials"] and "Not set up" in entries["no_credentials"]
    assert "BYOK_BASE_URL" in (await DirectChat(pipe, "no_credentials").say("hi")).error
    assert runtimes() == []


async def test_labels_and_filters(make_pipe, provider):
    prices = {"batch_size": 1_000_000, "default": {"input_price": 100, "output_price": 500}}
    provider.official_models = [
        official_model("usual"),
        official_model("free", 0),
        official_model("dear", 3.0),
        official_model("priced", billing={"token_prices": prices}),
        official_model("forbidden", policy={"state": "disabled"}),
        official_model("a-PREVIEW"),
    ]
    pipe = make_pipe(official=True, EXCLUDE_KEYWORDS=" Preview ; LLAMA")
    assert await menu(pipe) == {
        f"{PREFIX}usual": "copilotsdk-usual (1.0x)",
        f"{PREFIX}free": "🔥 copilotsdk-free (0x)",
        f"{PREFIX}priced": "copilotsdk-priced (100 in, 500 out per 1M)",
        f"{PREFIX}auto": "copilotsdk-auto (price varies)",
        "gpt-4.1": "gpt-4.1",
    }
    assert "MAX_MULTIPLIER" in (await DirectChat(pipe, f"{PREFIX}dear").say("hi")).error
    thrifty = DirectChat(pipe, f"{PREFIX}usual", MAX_MULTIPLIER=0)
    assert "MAX_MULTIPLIER" in (await thrifty.say("hi")).error
    assert "does not offer" in (await DirectChat(pipe, f"{PREFIX}invented").say("hi")).error
    assert provider.requests == []


async def test_namesakes_reach_their_own_endpoints_on_a_cold_cache(make_pipe, provider):
    provider.official_models = [official_model("gpt-4.1", 0)]
    chat = DirectChat(make_pipe(official=True), f"{PREFIX}gpt-4.1")
    await chat.say("one")
    assert (provider.last.path, provider.last.model) == ("/capi/chat/completions", "gpt-4.1")
    assert provider.last.headers["authorization"] == f"Bearer {GITHUB_TOKEN}"
    chat.model = "gpt-4.1"
    await chat.say("two")
    assert (provider.last.path, provider.last.model) == ("/v1/chat/completions", "gpt-4.1")
    assert provider.last.headers["authorization"] == "Bearer sk-admin-key"
    assert provider.last.chat == [("user", "one"), ("assistant", "reply 1"), ("user", "two")]
    assert {f"{PREFIX}gpt-4.1", "gpt-4.1"} <= set(await menu(chat.pipe))


@pytest.mark.parametrize("prefix", ["copilotsdk-", "copilot-", "copilot - "])
async def test_older_prefixes_are_official(make_pipe, provider, prefix):
    await DirectChat(make_pipe(official=True), f"{prefix}fake-official").say("hi")
    assert (provider.last.path, provider.last.model) == ("/capi/chat/completions", "fake-official")


async def test_a_byok_name_that_looks_official_stays_byok(make_pipe, provider):
    provider.models = [{"id": "copilot-mine"}]
    pipe = make_pipe()
    (model_id,) = await menu(pipe)
    await DirectChat(pipe, model_id).say("hi")
    assert (provider.last.path, provider.last.model) == ("/v1/chat/completions", "copilot-mine")


@pytest.mark.parametrize("official", [False, True])
async def test_one_fetch_and_the_last_good_list_stays(make_pipe, provider, official):
    pipe = make_pipe(official, MODEL_CACHE_TTL=0, **({"BYOK_BASE_URL": ""} if official else {}))
    menus = await asyncio.gather(*(menu(pipe) for _ in range(20)))
    assert len(provider.listings) == 1 and "none" not in menus[0]
    provider.listing_status = 429
    assert await menu(pipe) == menus[0]
    assert len(provider.listings) == 2


async def test_a_new_official_model_appears_and_runs(make_pipe, provider):
    pipe = make_pipe(official=True, MODEL_CACHE_TTL=0)
    await menu(pipe)
    provider.official_models.append(official_model("brand-new"))
    assert f"{PREFIX}brand-new" in await menu(pipe)
    await DirectChat(pipe, f"{PREFIX}brand-new").say("hi")
    assert provider.last.model == "brand-new"


async def test_one_source_failing_does_not_hide_the_other(make_pipe):
    entries = await menu(make_pipe(GH_TOKEN="ghu_rejected_token"))
    assert "my-llama" in entries and "token refused" in entries["none"]
    assert "ghu_rejected_token" not in str(entries)
    entries = await menu(make_pipe(official=True, BYOK_BASE_URL="localhost:11434"))
    assert f"{PREFIX}fake-official" in entries and "BYOK_BASE_URL" in entries["none"]


async def test_byok_models_restricts_the_list_and_requests(make_pipe, provider):
    pipe = make_pipe(BYOK_MODELS="my-llama, unlisted,")
    assert list(await menu(pipe)) == ["my-llama", "unlisted"]
    assert "BYOK_MODELS" in (await DirectChat(pipe, "gpt-4.1").say("hi")).error
    provider.listing_status = 404
    assert (await DirectChat(pipe, "unlisted").say("hi")).text == "reply 1"


async def test_a_user_endpoint_never_receives_the_admins_secrets(
    make_pipe, provider, other_provider
):
    pipe = make_pipe(BYOK_BEARER_TOKEN="admin-bearer", BYOK_HEADERS='{"X-Secret": "admin-header"}')
    own = {"BYOK_BASE_URL": f"{other_provider.url}/v1"}
    await DirectChat(pipe, **own).say("hi")
    assert "admin" not in str([other_provider.last.headers, other_provider.listings[0].headers])
    assert "authorization" not in other_provider.last.headers
    await DirectChat(pipe, BYOK_API_KEY="sk-own").say("hi")
    assert provider.last.headers["authorization"] == "Bearer sk-own"
    await DirectChat(pipe, "own_model", BYOK_MODELS="mine, other", **own).say("hi")
    assert other_provider.last.model == "mine"
    pipe.valves.ALLOW_USER_ENDPOINTS = False
    assert "ALLOW_USER_ENDPOINTS" in (await DirectChat(pipe, **own).say("hi")).error


async def test_several_endpoints_keep_their_own_settings(make_pipe, provider, other_provider):
    second = {
        "name": "Lab",
        "type": "anthropic",
        "base_url": other_provider.url,
        "api_key": "sk-lab",
    }
    second |= {"models": ["my-llama"], "context_window": "50k", "infinite_session": True}
    pipe = make_pipe(BYOK_ENDPOINTS=json.dumps([second, {"name": "broken"}]))
    entries = await menu(pipe)
    assert entries["byok:lab/my-llama"] == "my-llama (lab)" and "my-llama" in entries
    assert "broken: base_url" in entries["none"]
    chat = DirectChat(pipe, "byok:lab/my-llama", BYOK_API_KEY="sk-own")
    await chat.say("hi")
    assert other_provider.last.headers["x-api-key"] == "sk-lab" and provider.requests == []
    report = (await chat.say("/context")).text
    assert (
        "50,000" in report and "on, decided by this endpoint" in report and "admin's key" in report
    )
