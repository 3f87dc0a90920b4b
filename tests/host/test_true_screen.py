"""What the screen says is true, and can be read on a phone."""

import re

import pytest
from playwright.sync_api import expect

from harness.billing import billed
from harness.browser import SCREENS
from harness.openwebui import FUNCTION_ID
from harness.provider import official_model
from harness.wires import Reply, call

SUMMARY = """<overview>The user plans the move of the Hamburg warehouse before April.</overview>
<facts>
- **Budget**: $5 to $9 in `cost_plan.xlsx` [draft] <b>x</b> ![p](/static/favicon.png)
- The lease ends on 31 March.
- Ask the carrier for a date.
</facts>"""
PLAN = "## Move\n| Step | Days | What |\n|-|-|-|\n| 1 | 2 | Pack everything in the north hall |"


@pytest.fixture
def phone(open_tab):
    return lambda user, *path: open_tab(user, *path, viewport=SCREENS["phone"])


def fits(element):
    box = element.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= SCREENS["phone"]["width"]


def test_continue_answers_after_a_summary_that_can_be_read(admin, ann, valves, provider, phone):
    admin.set_valves(**valves, BYOK_CONTEXT_WINDOW="8k")
    ann.set_user_valves(ENABLE_AGENT_TOOLS=False, ENABLE_OPENWEBUI_TOOLS=False)
    provider.window, provider.summary = 8_000, Reply(SUMMARY)
    question = "Translate: " + " ".join(f"clause-{n}" for n in range(700))
    provider.say("the " * 6_300 + "end.", "Here is the translation.")
    tab = phone(ann)
    tab.say("Tell me", "the end.")
    tab.say(question, "This chat is too long")
    tab.say("/compact now", 'Send "continue"')
    tab.press("Continue Response")
    tab.sees("Here is the translation.")
    tab.settled()
    assert question in provider.last.chat[0][1] and len(provider.summaries) == 1
    tab.screenshot("continued-after-compact")
    expect(tab.page.locator("p", has_text="Here is")).to_have_text("Here is the translation.")
    answered = provider.last.chat
    tab.say("Thanks", "reply 5")
    assert provider.last.chat == [
        *answered,
        ("assistant", "Here is the translation."),
        ("user", "Thanks"),
    ]
    tab.say("/summary ", "Ask the carrier")
    quote = tab.page.locator("blockquote").last
    tab.screenshots("summary")
    expect(quote).to_contain_text('Budget: $5 to $9 in "cost_plan.xlsx" [draft] <b>x</b> ![p](')
    expect(quote.locator("img")).to_have_count(0)


def test_a_question_a_plan_and_an_error_can_be_read(ann, provider, phone):
    long = "Keep **both** halls open until the carrier has confirmed the date of the move"
    ask = call("ask_user", question="## Halls\nUse **north** or `b_2`?", choices=[long, "`b_2`"])
    provider.say(ask, call("propose_plan", plan=PLAN), "Moved.")
    tab = phone(ann)
    tab.send("/plan move")
    tab.sees('Use north or "b_2"?')
    tab.screenshot("question-phone")
    assert fits(tab.page.get_by_text("Keep both halls"))
    tab.button("Keep both halls").click()
    cells = tab.page.locator(".z-99999999 td")
    expect(cells.first).to_have_css("border-right-width", "1px")
    tab.screenshot("plan-table-phone")
    assert fits(cells.last) and provider.last.chat[-1][1] == f"User selected: {long}"
    tab.button("Confirm").click()
    tab.sees("Moved.")
    tab.settled()


def test_doctor_checks_the_models_that_set_valves(admin, valves, phone):
    admin.set_valves(**valves, SHELL_ACCESS="off")
    admin.add_model("builder", "my-llama", shell_access="auto", infinite_session_byok="on")
    admin.add_model("mistyped", "my-llama", shell_access="yes")
    try:
        tab = phone(admin)
        tab.say("/doctor ", "nothing was spent")
        tab.screenshot("doctor-models-phone")
        expect(tab.page.locator("li", has_text="Shell on builder")).to_contain_text("It is ")
        expect(
            tab.page.locator("li", has_text=re.compile("Compaction on .*builder"))
        ).to_contain_text("on for BY")
        expect(tab.page.locator("li", has_text="Parameters on mistyped")).to_contain_text("❌")
        expect(tab.page.get_by_text("nobody has one")).to_have_count(0)
        tab.load("/?model=mistyped")
        tab.say("hi", 'of the model "mistyped" cannot be "yes"')
        tab.screenshot("error-phone")
    finally:
        for id in ("builder", "mistyped"):
            admin.post("/api/v1/models/model/delete", {"id": id})


def test_context_a_mixed_total_and_a_small_budget(admin, valves, provider, phone):
    prices = {"batch_size": 10**6, "default": {"input_price": 1, "output_price": 1}}
    provider.official_models = [official_model("tokens", billing={"token_prices": prices})]
    admin.set_valves(**valves)
    user = admin.add_user("thrifty")
    tab = phone(user)
    tab.say("/context ", "Who pays")
    tab.screenshot("context-phone")
    shown = tab.page.locator("li", has_text="Window:").inner_text()
    provider.say(billed("One.", cost=0.64), billed(credits=14))
    tab.say("hi", "One.")
    size = int(re.search(r"about ([\d,]+) of", shown)[1].replace(",", ""))
    assert size == pytest.approx(provider.last.tokens, rel=0.15)
    user.chat(next(id for id in user.models() if id.endswith("-tokens"))).say("hi")
    tab.say("/usage ", "$0.78, including 14 credits")
    tab.screenshot("usage-phone")

    admin.set_valves(**valves, USER_BUDGET="3000 tokens/day")
    tab.load(f"/?model={FUNCTION_ID}.my-llama")
    tab.say("hi", "turn off ENABLE_AGENT_TOOLS and ENABLE_OPENWEBUI_TOOLS")
    tab.screenshot("small-budget-phone")
    user.set_user_valves(ENABLE_AGENT_TOOLS=False, ENABLE_OPENWEBUI_TOOLS=False)
    tab.say("continue", "reply 3")
