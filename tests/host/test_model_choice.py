"""What the screen names is what answers, and what is nearly a command or a valve is named."""

import uuid

import pytest
from playwright.sync_api import expect

from harness.openwebui import FUNCTION_ID, wait_until
from harness.wires import Reply

FIRST, SECOND = f"{FUNCTION_ID}.my-llama", f"{FUNCTION_ID}.second"
NOTICE = 'chosen with "/models". Paid by you, with your own key.'


@pytest.fixture(autouse=True)
def two_entries(admin, ann, valves):
    plain = {"GH_TOKEN": "", "ENABLE_AGENT_TOOLS": False, "ENABLE_OPENWEBUI_TOOLS": False}
    admin.set_valves(**valves | plain, BYOK_MODELS="my-llama, second")
    ann.set_user_valves(BYOK_API_KEY="sk-anns-key", BYOK_MODELS="my-llama, second, mine")
    ann.models()


@pytest.fixture
def tasks(admin):
    before = admin.get("/api/v1/tasks/config")
    on = {f"ENABLE_{task}_GENERATION": True for task in ("TITLE", "TAGS", "FOLLOW_UP")}
    admin.post("/api/v1/tasks/config/update", before | on)
    yield
    admin.post("/api/v1/tasks/config/update", before)


def models(provider):
    return [seen.model for seen in provider.requests]


def pick(tab, name):
    tab.page.locator("button[id^=model-selector-]").first.click()
    tab.page.locator(f"button[data-value='{FUNCTION_ID}.{name}']").click()


@pytest.mark.parametrize("query", ["", "&temporary-chat=true"], ids=["saved", "temporary"])
def test_picking_another_entry_ends_a_choice(ann, provider, open_tab, query):
    tab = open_tab(ann, f"/?model={FIRST}{query}")
    tab.say("/models mine", "this chat uses")
    tab.say("/help", "this list")
    tab.say("one", "reply 1")
    expect(tab.page.locator("blockquote")).to_contain_text("mine at 127.0.0.1")
    tab.page.locator("[aria-label=Regenerate]").last.click()
    tab.page.get_by_text("Try Again").click()
    tab.sees("reply 2")
    tab.settled()
    tab.sees(NOTICE)
    for number, entry in enumerate(("second", "my-llama"), 3):
        pick(tab, entry)
        tab.say("private", f"reply {number}")
    assert models(provider) == ["mine", "mine", "second", "my-llama"]
    expect(tab.page.get_by_text(NOTICE).filter(visible=True)).to_have_count(1)


def test_side_by_side_each_column_keeps_its_own_model(ann, provider, open_tab):
    tab = open_tab(ann)
    tab.say("/models mine", "this chat uses")
    chat = ann.chat(history=ann.get(f"/api/v1/chats/{tab.chat_id}")["chat"]["history"])
    for text in ("one", "two"):
        columns = [{"model_id": m, "message_id": str(uuid.uuid4())} for m in (FIRST, SECOND)]
        form = chat.form(text, session_id="tab", message_ids=columns)
        form["user_message"]["models"] = [FIRST, SECOND]
        ann.post("/api/chat/completions", form)
        for column in columns:
            chat.leaf = column["message_id"]
            wait_until(chat.finished_reply, 60)
    assert sorted(models(provider)) == ["mine", "mine", "second", "second"]


def test_regenerating_on_another_entry_ends_a_choice(ann, provider):
    chat = ann.chat()
    chat.say("/models mine")
    chat.say("hi")
    first = chat.leaf
    for chat.model in (SECOND, FIRST):
        chat.say()
    chat.say("more")
    chat.leaf = first
    chat.say("more")
    assert models(provider) == ["mine", "second", "my-llama", "my-llama", "mine"]


@pytest.mark.parametrize(
    ("entries", "model"),
    [
        ((FIRST, FIRST), "mine"),
        ((SECOND, SECOND), "my-llama"),
        ((FIRST, "a-model-of-the-host"), "my-llama"),
        (("a-model-of-the-host", FIRST), "my-llama"),
        ((None, None), "my-llama"),
    ],
)
def test_a_stored_chat_follows_the_same_rule(ann, provider, entries, model):
    texts = ("/model mine", "From here on, this chat uses mine.", "hi", "hello")
    messages = {
        f"m{n}": {"id": f"m{n}", "parentId": f"m{n - 1}" if n else None, "content": text}
        | ({"role": "assistant", "model": entries[n // 2]} if n % 2 else {"role": "user"})
        | {"childrenIds": [f"m{n + 1}"] * (n < 3), "done": True}
        for n, text in enumerate(texts)
    }
    assert ann.chat(history={"messages": messages, "currentId": "m3"}).say("private").text
    assert models(provider) == [model]


def test_stopped_and_failed_replies_name_their_model(ann, provider, open_tab):
    tab = open_tab(ann)
    tab.say("/models mine", "this chat uses")
    provider.say(Reply("Half of it", end="stall"), Reply(status=400, text="No."))
    tab.send("one")
    tab.sees("Half of it")
    tab.stop()
    tab.sees(NOTICE)
    tab.say("two", "400")
    tab.page.reload()
    expect(tab.page.get_by_text(NOTICE).filter(visible=True)).to_have_count(2)


@pytest.mark.usefixtures("tasks")
@pytest.mark.parametrize("query", ["", "&temporary-chat=true"], ids=["saved", "temporary"])
def test_tasks_follow_a_choice_until_it_ends(ann, provider, open_tab, query):
    provider.answer = lambda seen: f"From {seen.model}."
    tab, count = open_tab(ann, f"/?model={FIRST}{query}"), 2 if query else 3
    tab.say("/compcat now", 'Did you mean "/compact"')
    tab.say("/models mine", "this chat uses")
    tab.say("one", "From mine.")
    wait_until(lambda: len(provider.requests) == count)
    assert "compcat" not in str(provider.requests[0].chat)
    pick(tab, "second")
    tab.say("two", "From second.")
    wait_until(lambda: len(provider.requests) == count + 2)
    assert models(provider) == ["mine"] * count + ["second"] * 2


@pytest.mark.parametrize("query", ["", "&temporary-chat=true"], ids=["saved", "temporary"])
def test_continue_leaves_a_commands_answer_as_it_is(ann, provider, open_tab, query):
    tab = open_tab(ann, f"/?model={FIRST}{query}")
    tab.say("/models mine", "this chat uses")
    tab.press("Continue Response")
    tab.is_told("cannot be continued")
    tab.settled()
    assert tab.page.locator("body").inner_text().count("this chat uses") == 1
    tab.say("/usge", "Did you mean")
    with tab.page.expect_response("**/api/chat/completions"):
        tab.press("Continue Response")
    tab.settled()
    tab.sees("Did you mean")
    tab.say("hi", "reply 1")
    assert "usge" not in str(provider.last.chat)
    assert models(provider) == ["mine"]


def test_a_near_miss_of_a_valve_is_named_with_its_model(admin, ann, provider, open_tab):
    admin.add_model("careful", "my-llama", shell_acess="off")
    try:
        ann.models()
        tab = open_tab(ann, "/?model=careful")
        tab.say("hi", "nearly the name of the valve SHELL_ACCESS")
        tab.sees("in the parameters of the model")
    finally:
        admin.post("/api/v1/models/model/delete", {"id": "careful"})
    assert not provider.requests
