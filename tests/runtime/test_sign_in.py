"""/login, /logout, and the models of a user's own Copilot seat."""

import asyncio
import json
import logging
import re

import pytest

from harness.direct import DirectChat, eventually
from harness.provider import GITHUB_TOKEN, official_model
from harness.wires import Reply, call

OFFICIAL = "github_copilot_sdk-fake-official"


async def sign_in(chat, github, login="ann-on-github", message="/login"):
    chat.answer.asides = ""
    asking = asyncio.create_task(chat.say(message))
    code = await eventually(lambda: re.search(r"WDJB-\d+", chat.answer.asides))
    github.enter(code[0], login)
    return await asking


def payer(github):
    return github.accounts[github.last.headers["authorization"].removeprefix("Bearer ")]


@pytest.mark.slow
async def test_a_user_signs_in_chooses_a_model_and_signs_out(
    make_github_pipe, github, data, caplog
):
    caplog.set_level(logging.DEBUG)
    github.token_seconds = 28_800
    github.official_models.append(official_model("fake-dear", multiplier=10))
    pipe = make_github_pipe(DEBUG=True, AUDIT_LOG=True)
    assert await pipe.pipes() == [{"id": "own_copilot", "name": "My Copilot account"}]
    chat = DirectChat(pipe, "own_copilot")
    advice = (await chat.say("hi")).error
    assert "/login" in advice and "admin" not in advice
    shown = (await sign_in(chat, github)).asides
    assert f"{github.url}/login/device" in shown and "signed in as `ann-on-github`" in shown
    assert "`fake-official` (1.0x), `fake-dear` (10.0x)" in (await chat.say("/models")).text
    assert "this chat uses `fake-dear`" in (await chat.say("/models Fake Dear")).text
    assert '"fake-official"' in (await chat.say("/models fake-typo")).error
    assert "Copilot seat of `ann-on-github`" in (await chat.say("/context")).text
    assert not github.requests
    assert (await chat.say("hello")).text == "reply 1"
    assert (github.last.model, payer(github)) == ("fake-dear", "ann-on-github")
    assert "/login" in (await DirectChat(pipe, OFFICIAL, user="bob").say("hi")).error

    stored = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
    for token in (*github.refresh_tokens, *github.refresh_tokens.values()):
        assert token.encode() not in stored and token not in f"{caplog.text}{chat.messages}"
    assert "deleted" in (await chat.say("/logout")).text
    assert "not signed in" in (await chat.say("/logout")).text
    assert "/login" in (await chat.say("hello")).error and len(github.requests) == 1


async def test_polling_slows_down_and_outlasts_an_outage(make_github_pipe, github):
    github.poll_errors = ["slow_down", 502, "authorization_pending"]
    assert "signed in" in (await sign_in(DirectChat(make_github_pipe()), github)).asides
    assert github.polls == ["in time"] * 4


@pytest.mark.parametrize(
    ("state", "valves", "words"),
    [
        ({"poll_errors": ["access_denied"]}, {}, "cancelled on GitHub"),
        ({"poll_errors": ["expired_token"]}, {}, "has expired"),
        ({"code_seconds": 0.2}, {}, "has expired"),
        ({"has_device_flow": False}, {}, "device_flow_disabled"),
        ({}, {"GH_CLIENT_ID": "123456"}, "check GH_CLIENT_ID"),
    ],
)
async def test_a_sign_in_that_fails_says_why(make_github_pipe, github, state, valves, words):
    vars(github).update(state)
    chat = DirectChat(make_github_pipe(**valves))
    assert words in (await chat.say("/login")).error
    assert "not signed in" in (await chat.say("/logout")).text


async def test_stop_ends_the_sign_in(make_github_pipe, github):
    chat = DirectChat(make_github_pipe())
    assert (await chat.stop_when(lambda: github.polls, "/login")).notices == "Stopped."
    github.enter("WDJB-0000", "ann-on-github")
    await asyncio.sleep(0.2)
    assert list(github.accounts) == [GITHUB_TOKEN]


async def test_no_code_is_asked_for_without_an_app_or_outside_a_chat(make_github_pipe, github):
    assert "GH_TOKEN" in (await DirectChat(make_github_pipe(GH_CLIENT_ID="")).say("/login")).text
    pipe = make_github_pipe(GH_TOKEN=GITHUB_TOKEN)
    assert "revoke" in (await DirectChat(pipe, OFFICIAL).say("/login github_pat_11AA")).text
    for chat_id in ("", "channel:general"):
        assert "your own" in (await DirectChat(pipe, chat_id=chat_id).say("/login")).error
    assert not github.codes and not github.requests


@pytest.mark.slow
async def test_workers_refresh_a_token_once(make_github_pipe, github):
    github.token_seconds = 60
    chats = [DirectChat(make_github_pipe(), OFFICIAL) for _ in range(3)]
    await sign_in(chats[0], github)
    github.token_seconds, github.poll_errors = 28_800, [503]
    assert (await chats[0].say("GitHub's sign-in is down")).text and github.refreshes == 1
    await asyncio.gather(*(chat.say("/help") for chat in chats))
    assert (await chats[0].say("hi")).text and github.refreshes == 2
    assert payer(github) == "ann-on-github"


@pytest.mark.slow
async def test_an_early_refresh_waits_for_the_replies_that_use_the_token(make_github_pipe, github):
    github.token_seconds = 3_600
    pipe = make_github_pipe()
    running, other = DirectChat(pipe, OFFICIAL), DirectChat(pipe, OFFICIAL)
    await sign_in(running, github)
    github.say(Reply("A long answer", end="stall"))
    reply = asyncio.create_task(running.say("hi"))
    await eventually(lambda: github.requests)
    await other.say("/help")
    assert github.refreshes == 1
    reply.cancel()
    await asyncio.wait([reply])
    await other.say("/help")
    assert github.refreshes == 2


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["revoked", "unused for months", "new secret", "new GH_HOST"])
async def test_a_sign_in_that_has_ended_never_falls_to_the_admins_token(
    make_github_pipe, github, provider, monkeypatch, cause
):
    github.token_seconds = 60 if cause == "unused for months" else None
    pipe = make_github_pipe(GH_TOKEN=GITHUB_TOKEN, BYOK_BASE_URL=f"{provider.url}/v1")
    chat = DirectChat(pipe, OFFICIAL)
    await sign_in(chat, github)
    if cause == "revoked":
        assert (await chat.say("hi")).text
        github.accounts, github.requests = {GITHUB_TOKEN: "tester"}, []
    github.refresh_tokens.clear()
    if cause == "new secret":
        monkeypatch.setenv("WEBUI_SECRET_KEY", "another")
    if cause == "new GH_HOST":
        pipe.valves.GH_HOST = provider.url
    assert '"/login"' in (await chat.say("hi")).error and not github.requests
    assert (await DirectChat(pipe).say("BYOK still works")).text
    await chat.say("/logout")
    assert (await chat.say("hi")).text and payer(github) == "tester"


async def test_a_users_token_needs_no_admin_setting(make_github_pipe, github, other_provider):
    github.official_models.append(official_model("fake-dear", multiplier=10))
    pipe, token = make_github_pipe(GH_CLIENT_ID=""), github.add_token("bob-on-github")
    chat = DirectChat(pipe, "no_credentials", GH_TOKEN=token, MAX_MULTIPLIER=3)
    assert "fake-dear" not in (await chat.say("/models")).text
    assert "MAX_MULTIPLIER (3" in (await chat.say("/models fake-dear")).error
    await chat.say("/models fake-official")
    assert (await chat.say("hi")).text and payer(github) == "bob-on-github"
    assert "`bob-on-github`" in (await chat.say("/context")).text

    both = DirectChat(pipe, "none", GH_TOKEN=token, BYOK_BASE_URL=f"{other_provider.url}/v1")
    listed = (await both.say("/models")).text
    assert "`my-llama`" in listed and "`copilot-fake-official`" in listed
    for name, server in (("my-llama", other_provider), ("copilot-fake-dear", github)):
        await both.say(f"/models {name}")
        assert (await both.say(name)).text and server.last.chat[-1] == ("user", name)


async def test_a_title_request_does_not_quote_a_pasted_token(make_pipe, provider):
    chat = DirectChat(make_pipe())
    quoted = "Give this chat a title.\nUSER: /login github_pat_11AB_canary0123456789\nUSER: hi"
    chat.messages = [{"role": "user", "content": quoted}]
    assert not (await chat.reply("title_generation", stream=False)).error
    assert provider.last.chat[-1][1].endswith("USER: /login ***\nUSER: hi")


async def no_dialog(event):
    raise AssertionError(event)


async def test_a_first_message_signs_in_and_later_chats_answer_at_once(make_github_pipe, github):
    github.official_models.append(official_model("fake-dear", multiplier=10))
    chat = DirectChat(pipe := make_github_pipe(), "own_copilot")
    chat.browser = no_dialog
    answer = await sign_in(chat, github, message="hi")
    assert answer.text == "reply 1" and '"auto" chose' in answer.notices
    await chat.say("more")
    assert "WDJB" not in json.dumps(github.last.body) and payer(github) == "ann-on-github"
    await chat.say("/models fake-dear")
    assert "fake-dear" in (await DirectChat(pipe, "own_copilot").say("hi")).notices
    assert github.last.model == "fake-dear"
    github.accounts = {}  # The token is revoked.
    assert (await sign_in(chat, github, message="again")).text.startswith("reply")
    github.plans["bob-on-github"] = ["fake-official"]
    bob = DirectChat(pipe, "github_copilot_sdk-fake-dear", user="bob")
    bob.browser = no_dialog
    assert "plan lacks fake-dear" in (await sign_in(bob, github, "bob-on-github", "hi")).error


@pytest.mark.parametrize(
    "path", ["/copilot_internal/user", "/capi/models", "/capi/chat/completions"]
)
@pytest.mark.parametrize(
    ("status", "words", "who"),
    [
        (403, "not authorized to use this Copilot feature", "an owner of its organisation"),
        (403, "Resource protected by organization SAML enforcement", "organisation's SSO"),
        (466, "Please update", "must update the function"),
    ],
)
async def test_a_refusal_keeps_its_words_and_names_who_can_mend_it(
    make_github_pipe, github, path, status, words, who
):
    await sign_in(chat := DirectChat(make_github_pipe(), OFFICIAL), github)
    github.refusals_by_path[path] = status, words
    error = (await chat.say("hi")).error
    assert words in error and who in error and "/login" not in error


async def test_usage_shows_the_seat_as_it_is_now(make_github_pipe, github):
    await sign_in(chat := DirectChat(make_github_pipe(), OFFICIAL), github)
    for left in (200, 150):
        github.quota["remaining"] = left
        assert f"{left} of 300 premium requests left. It resets" in (await chat.say("/usage")).text


async def test_notices_and_the_long_context_tier(make_github_pipe, github):
    usual = {"input_price": 100, "output_price": 400, "max_prompt_tokens": 20_000}
    long = {"input_price": 200, "output_price": 800, "max_prompt_tokens": 90_000}
    prices = {"batch_size": 1_000_000, "default": usual, "long_context": long}
    warnings = {"warning_text": {"data_retention": "Kept for 30 days."}}
    entry = official_model("wide", window=90_000, billing={"token_prices": prices}, **warnings)
    github.official_models.append(entry)
    pipe = make_github_pipe(GH_TOKEN=GITHUB_TOKEN, INFINITE_SESSION=False)
    chat = DirectChat(pipe, "github_copilot_sdk-wide")
    assert "Kept for 30 days." in (await chat.say("hi")).notices
    assert "too long" in (await chat.say("the " * 30_000)).error
    pipe.valves.LONG_CONTEXT = True
    answer = await chat.regenerate()
    assert answer.text and "200 in, 800 out" in answer.notices and "Kept" not in answer.notices
    pipe.valves.MAX_PRICE = 5
    assert "costs 8 USD" in (await chat.say("hi")).error


async def test_a_long_reply_renews_the_token_of_auto(make_github_pipe, github, module):
    github.auto_seconds, module.AUTO_RENEWAL_SECONDS = 3, 2
    github.say(call("bash", command="sleep 3"), "Done")
    chat = DirectChat(make_github_pipe(), "own_copilot", GH_TOKEN=github.add_token("ann"))
    assert (await chat.say("hi")).text == "Done" and not github.refusals


async def test_the_scope_for_workflows_is_asked_for_only_when_needed(
    make_github_pipe, github, provider, tmp_path
):
    async def approve(_):
        return True

    repository = github.add_repository("octo/a", tmp_path, writers=["ann-on-github"])
    repository.commit({".github/workflows/ci.yml": "old", "a": "old"})
    await sign_in(chat := DirectChat(make_github_pipe(BYOK_BASE_URL=f"{provider.url}/v1")), github)
    pull = call("open_pull_request", path="a", repository="octo/a", branch="b", title="T")
    change = "cd a; echo new > {}; git commit -qam New"
    chat.browser, cloning = approve, call("clone_repository", repository="octo/a")
    provider.say(cloning, call("bash", command=change.format("a")), pull, "Done")
    assert "Opened" in (await chat.say("Go")).results[-1]
    assert list(github.scopes.values()) == ["repo"]
    provider.say(call("bash", command=change.format(".github/workflows/ci.yml")), pull, "Done")
    assert "Pushed" in (await sign_in(chat, github, message="Go on")).results[-1]


async def test_an_ended_sign_in_still_clones_what_is_public(
    make_github_pipe, github, provider, tmp_path, monkeypatch
):
    github.add_repository("octo/a", tmp_path).commit({"a": "b"})
    await sign_in(chat := DirectChat(make_github_pipe(BYOK_BASE_URL=f"{provider.url}/v1")), github)
    monkeypatch.setenv("WEBUI_SECRET_KEY", "another")
    provider.say(call("clone_repository", repository="octo/a"), "Done")
    assert "Cloned" in (await chat.say("Go")).results[0]
