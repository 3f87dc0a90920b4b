"""People see what the pipe tells them, in the browser. Screenshots land in .cache/screenshots."""

import re

import pytest
from playwright.sync_api import expect

from copilot_pipe.features.join import COMMANDS
from harness.billing import billed
from harness.browser import SCREENS, TOAST
from harness.openwebui import FUNCTION_ID, wait_until
from harness.wires import Reply

LONG_ANSWER = "\n\n".join(f"Paragraph {number}." for number in range(60))
# The page keeps a bare `/compact` for itself, and a bare `/plan` is a message.
ARGUMENTS = {"compact": " now", "plan": " off"}


@pytest.fixture
def configure(admin, valves):
    plain = {"GH_TOKEN": "", "ENABLE_AGENT_TOOLS": False, "ENABLE_OPENWEBUI_TOOLS": False}
    return lambda **more: admin.set_valves(**valves | plain | more)


@pytest.fixture
def titles(admin):
    before = admin.get("/api/v1/tasks/config")
    admin.post("/api/v1/tasks/config/update", before | {"ENABLE_TITLE_GENERATION": True})
    yield
    admin.post("/api/v1/tasks/config/update", before)


def stored(tab):
    return tab.user.get(f"/api/v1/chats/{tab.chat_id}")


def shown_usage(tab):
    return tab.page.locator("span[id^=usage-]").last


def test_every_command_can_be_typed_and_a_title_follows(configure, ann, provider, titles, open_tab):
    configure()
    tab = open_tab(ann)

    def answer_to(command):
        messages = stored(tab)["chat"]["history"]["messages"]
        questions = [id for id, message in messages.items() if message.get("content") == command]
        return next((m for m in messages.values() if m["parentId"] in questions and m["done"]), {})

    for name in COMMANDS:
        command = f"/{name}{ARGUMENTS.get(name, '')}"
        tab.page.locator("#chat-input").press_sequentially(command)
        tab.page.keyboard.press("Enter")
        answer = wait_until(lambda command=command: answer_to(command), 60)
        assert answer.get("output") or answer["error"]
        assert "The pipe failed" not in str(answer.get("error"))
        tab.settled()
        tab.sees(re.compile(f"^/{name}"))
    assert not provider.requests and stored(tab)["title"].startswith("/")

    provider.answer = lambda seen: '{"title": "Rye bread"}' if "title" in str(seen.chat) else "So."
    tab.say("How do I bake?", "So.")
    expect(tab.page).to_have_title(re.compile("Rye bread"))
    tab.say("And then?", "And then?")
    wait_until(lambda: answer_to("And then?"))
    assert stored(tab)["title"] == "Rye bread" and len(provider.requests) == 3


def test_tasks_follow_the_users_own_model(configure, admin, ann, provider, titles, open_tab):
    configure()
    config = admin.get("/api/v1/tasks/config")
    admin.post("/api/v1/tasks/config/update", config | {"ENABLE_FOLLOW_UP_GENERATION": True})
    ann.set_user_valves(BYOK_API_KEY="sk-anns-key")
    tab = open_tab(ann)
    tab.say("/modls", 'Did you mean "/models"')
    tab = open_tab(ann)
    tab.say("/models gpt-4.1", "this chat uses")
    provider.answer = lambda seen: "So."
    tab.say("How do I bake?", "So.")
    # These are the reply, its title and its follow-ups.
    wait_until(lambda: len(provider.requests) == 3)
    assert {seen.model for seen in provider.requests} == {"gpt-4.1"}


def test_warnings_stand_where_a_long_reply_ends_on_a_phone(configure, ann, provider, open_tab):
    configure(BYOK_CONTEXT_WINDOW="8k", BYOK_PRICES="my-llama=1/1")
    ann.set_user_valves(BYOK_API_KEY="sk-own-key", BUDGET="$5000/day")
    provider.say(billed(LONG_ANSWER, tokens=(5_000, 400), cost=4_000))
    tab = open_tab(ann, viewport=SCREENS["phone"])
    tab.say("the " * 5_000, "Paragraph 59.")
    notices = tab.page.locator("blockquote")
    expect(notices).to_contain_text(re.compile(r"of \$5,000.00 a day is used.*Nearly full", re.S))
    expect(notices).to_be_in_viewport(ratio=1)
    tab.screenshot("notices-phone")
    tab.page.reload()
    expect(notices).to_contain_text("turn on INFINITE_SESSION_BYOK under Controls > Valves")

    provider.say(billed("It was cut", end="length"))
    tab.say("More", "It was cut")
    expect(tab.page.locator(TOAST)).to_contain_text("token limit")
    assert provider.last.chat[-2] == ("assistant", LONG_ANSWER)


def test_a_queued_command_is_named_and_a_stopped_reply_has_its_sums(
    configure, ann, provider, open_tab
):
    configure(BYOK_CONTEXT_WINDOW="32k")
    tab = open_tab(ann, f"/?temporary-chat=true&model={FUNCTION_ID}.my-llama")
    provider.say(Reply("half of it", end="stall"), Reply(" and more", end="stall"))
    tab.send("one")
    tab.sees("half of it")
    tab.stop()
    expect(shown_usage(tab)).to_contain_text("requests: 1")
    tab.press("Continue Response")
    tab.sees("and more")
    tab.stop()
    expect(shown_usage(tab)).to_contain_text("requests: 2")

    provider.say(Reply("busy", end="stall"))
    tab.send("two")
    tab.sees("busy")
    for text in ("Thanks", "/usage"):
        tab.page.locator("#chat-input").press_sequentially(text)
        tab.page.keyboard.press("Enter")
        expect(tab.page.locator("#chat-input")).to_have_text("")
    tab.stop()
    tab.sees("Not run: /usage.")
