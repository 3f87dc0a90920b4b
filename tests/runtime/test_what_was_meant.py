"""Choices without a saved chat, mistyped commands, and valves that cannot be read."""

import pytest

from harness.direct import DirectChat
from harness.provider import GITHUB_TOKEN

OWN = {"BYOK_API_KEY": "sk-anns-key"}


@pytest.fixture
def plain(make_pipe):
    return make_pipe(ENABLE_AGENT_TOOLS=False)


async def test_an_api_callers_choice_holds_only_where_it_was_made(plain, provider):
    chat, used = DirectChat(plain, chat_id="", **OWN), []
    await chat.say("/models gpt-4.1")
    for chat.model in ("my-llama", "my-llama", "other", "my-llama"):
        await chat.say("hi")
        used.append(provider.last.model)
    assert used == ["gpt-4.1", "gpt-4.1", "other", "my-llama"]

    chosen = [{"role": "user", "content": "/models two"}, {"role": "assistant", "content": "Yes."}]
    for entry, model in (("my-llama", "my-llama"), ("own_model", "two")):
        chat.model, chat.messages = entry, [*chosen]
        assert (await chat.say("hi")).text and provider.last.model == model


async def test_a_choice_on_a_seat_is_named_also_when_it_fails(plain, provider):
    chat = DirectChat(plain, GH_TOKEN=GITHUB_TOKEN)
    await chat.say("/models fake-official")
    await chat.say("/help")
    assert (await chat.say("/models fake-typo")).error
    notices = (await chat.say("hi")).notices
    assert "fake-official at GitHub Copilot" in notices and "your own Copilot seat" in notices
    chat.user["valves"] = plain.UserValves()
    failed = await chat.say("hi")
    assert failed.error and "/models default" in failed.notices
    await chat.say("/models default")
    assert not (await chat.say("hi")).notices and provider.last.model == "my-llama"


async def test_mistyped_commands_are_free_and_never_read(plain, provider):
    chat = DirectChat(plain)
    meant = {"/usge": "usage", "/compcat now": "compact", "/Hlep?": "help", "/plna a b": "plan"}
    meant |= {"／usge last month": "usage", "/fils a.txt": "files", "/logn ghp_secret": "login"}
    meant |= {"/compcat keep the names": "compact", "/usge\n\n/help": "usage"}
    for typed, name in meant.items():
        assert f'Did you mean "/{name}"' in (await chat.say(typed)).error
    await chat.say("hi")
    assert [seen.chat[-1] for seen in provider.requests] == [("user", "hi")]
    assert [role for role, _ in provider.last.chat].count("user") == 1


async def test_messages_may_start_with_a_slash(plain, provider):
    chat = DirectChat(plain)
    chat.messages = [{"role": "user", "content": "/compcat now"}]
    chat.messages += [{"role": "assistant", "content": "An earlier release paid for this."}]
    for typed in (
        *("/etc/hosts is missing", "/file is missing", "/content is empty", "/files/a.txt"),
        *("/compat is not mounted", "/play music", "/usr", "/usge\n\nWhat is a flan?"),
    ):
        assert (await chat.say(typed)).text and provider.last.chat[-1] == ("user", typed)
    assert ("user", "/compcat now") in provider.last.chat


async def test_continue_does_not_pay_for_another_check(plain, provider):
    chat = DirectChat(plain, role="admin")
    await chat.say("/doctor deep")
    paid = len(provider.requests)
    chat.metadata["assistant_message_id"] = "reply"
    assert not (await chat.reply()).text and len(provider.requests) == paid > 0


async def test_an_exception_in_a_list_allows_nothing(make_pipe, provider, other_provider):
    answer = await DirectChat(make_pipe(PACKAGE_INSTALLS="*, !torch")).say("hi")
    assert "bash" in provider.last.tools and "install_packages" not in provider.last.tools
    assert '"!torch": it takes no exceptions' in answer.notices

    pipe = make_pipe(USER_ENDPOINT_HOSTS="gpu.lan except 127.0.0.1")
    chat = DirectChat(pipe, BYOK_BASE_URL=f"{other_provider.url}/v1")
    assert "USER_ENDPOINT_HOSTS cannot use" in (await chat.say("hi")).error
    assert not other_provider.requests
    for valves in ({"BYOK_MODELS": "*, !gpt-4.1"}, {"EXCLUDE_KEYWORDS": "gpt*"}):
        pipe, (name,) = make_pipe(**valves), valves
        assert f"{name} cannot use" in (await DirectChat(pipe, "gpt-4.1").say("hi")).error
        assert name in str(await pipe.pipes())
