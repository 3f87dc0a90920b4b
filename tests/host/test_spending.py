"""Budgets, reports and the audit log in Open WebUI. Screenshots land in .cache/screenshots."""

import csv
import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from harness.billing import billed
from harness.openwebui import FUNCTION_ID, PASSWORD, User, wait_until
from harness.wires import Reply, call

PRICES = "my-llama=0/10000"  # This makes `billed()` cost one dollar, and its prompt nothing.


@pytest.fixture
def configure(admin, valves, provider):
    def configure(**more):
        admin.set_valves(**valves | {"ENABLE_AGENT_TOOLS": False, "BYOK_PRICES": PRICES} | more)

    provider.answer = billed()
    configure()
    return configure


@pytest.fixture
def newcomer(admin):
    """Users of the test's own, as the ledger keeps what other tests have spent."""
    users = []

    def newcomer(name="cy"):
        form = {"name": name, "email": f"{uuid.uuid4().hex}@example.com", "password": PASSWORD}
        users.append(User(admin.host, admin.post("/api/v1/auths/add", form | {"role": "user"})))
        return users[-1]

    yield newcomer
    for user in users:
        admin.request("DELETE", f"/api/v1/users/{user.id}")


@pytest.fixture
def add_group(admin):
    ids = []

    def add_group(name, *members):
        ids.append(admin.post("/api/v1/groups/create", {"name": name, "description": ""})["id"])
        admin.post(f"/api/v1/groups/id/{ids[-1]}/users/add", {"user_ids": [m.id for m in members]})

    yield add_group
    for id in ids:
        admin.request("DELETE", f"/api/v1/groups/id/{id}/delete")


@pytest.fixture
def enable_task(admin):
    before = admin.get("/api/v1/tasks/config")
    yield lambda task: admin.post("/api/v1/tasks/config/update", before | {task: True})
    admin.post("/api/v1/tasks/config/update", before)


def ask(user, **options):
    body = {"model": f"{FUNCTION_ID}.my-llama", "messages": [{"role": "user", "content": "hi"}]}
    return user.http.post("/api/chat/completions", json=body | options)


def test_the_most_generous_group_replaces_the_users_budget(configure, newcomer, add_group, admin):
    nobody, intern, both = newcomer(), newcomer(), newcomer()
    add_group("Interns", intern, both)
    add_group("Research, EMEA", both)
    configure(USER_BUDGET="$2/day", GROUP_BUDGETS='interns=$1/day\n"Research, EMEA"=3 USD/month')
    for user, allowed, valve in (
        (nobody, 2, "USER_BUDGET"),
        (intern, 1, "GROUP_BUDGETS (interns)"),
        (both, 3, "GROUP_BUDGETS (research, emea)"),
    ):
        assert [ask(user).status_code for _ in range(allowed + 1)] == [200] * allowed + [402]
        assert valve in user.chat().say("hi").error

    configure(GROUP_BUDGETS="Intern=$1/day")
    assert '"intern", which Open WebUI does not have' in ask(nobody).json()["error"]["message"]
    assert re.search('❌.*Budgets.*"intern"', admin.chat().say("/doctor").text)


def test_api_calls_and_deleted_chats_stay_counted(configure, newcomer, provider):
    user = newcomer()
    configure(USER_BUDGET="$4/day")
    assert ask(user).json()["usage"]["cost"] == 1
    assert re.search(r'"cost": ?1\.0', ask(user, stream=True).text)
    form = {"model": f"{FUNCTION_ID}.my-llama", "messages": [{"role": "user", "content": "hi"}]}
    user.post("/api/v1/tasks/emoji/completions", form | {"prompt": "hi"})
    chat = user.chat()
    assert chat.say("hi").usage["cost"] == 1
    user.request("DELETE", f"/api/v1/chats/{chat.id}")

    streamed = ask(user, stream=True)
    assert streamed.status_code == 200 and "is used up" in streamed.text
    assert r"| **Total** | 4 | \$4.00 | 4,000 | 400 | 0 | 0 |" in user.chat().say("/usage").text
    assert "Only an admin" in user.chat().say("/usage all").error
    assert len(provider.requests) == 4


def test_the_audit_log_has_a_line_for_each_call_and_command(configure, newcomer, provider, host):
    user = newcomer()
    user.chat().say("/help")
    configure(AUDIT_LOG=True, ENABLE_AGENT_TOOLS=True)
    provider.say(call("bash", command="echo sk-admin-key", description="private words"))
    chat = user.chat()
    chat.say("private words")
    assert chat.say("/summary add private words").error  # The chat has no summary.
    entries = map(json.loads, re.findall(r"copilot_audit (\{.*\})", host.log.read_text()))
    who = {"user_id": user.id, "user": user.account["email"], "chat_id": chat.id}
    entries = [entry for entry in entries if entry["user_id"] == user.id]
    ids = [entry.pop("id") for entry in entries]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert entries == [
        who | {"tool": "bash", "command": "echo ***", "outcome": "requested"},
        who | {"tool": "bash", "command": "echo ***", "outcome": "done", "approved_by": None},
        who | {"command": "/summary", "outcome": "requested"},
        who | {"command": "/summary", "outcome": "failed", "approved_by": None},
    ]


def test_continue_adds_usage_and_clears_what_said_it_had_ended(
    configure, newcomer, provider, open_tab
):
    user = newcomer()
    chat = user.chat()
    provider.say(billed("first part", end="length"))
    chat.say("hi")
    tab = open_tab(user, f"/c/{chat.id}")

    def press_continue(reply, ending=None):
        if ending:
            tab.sees(ending)
        tab.settled()
        provider.say(reply)
        tab.press("Continue Response")
        tab.sees(reply.text.strip())
        if ending:
            expect(tab.page.get_by_text(ending)).to_have_count(0)

    def usage_after(requests):
        def usage():
            reply = chat.finished_reply()
            return reply and reply.usage["requests"] >= requests and reply.usage

        assert wait_until(usage)["requests"] == requests
        return usage()

    press_continue(billed(" second part"), "token limit")
    usage = usage_after(2)
    assert (usage["cost"], usage["input_tokens"], usage["output_tokens"]) == (2, 2_000, 200)
    press_continue(Reply(" third part", end="stall"))
    tab.stop()
    assert usage_after(3)["cost"] > 2
    press_continue(Reply(" fourth part", end="cut"), "Stopped.")
    before = usage_after(4)
    press_continue(billed(" the end"), "broke off")
    assert usage_after(5)["cost"] == pytest.approx(before["cost"] + 1)
    tab.page.reload()
    tab.sees("the end")
    expect(tab.page.get_by_text(re.compile("broke off|Stopped|token limit"))).to_have_count(0)
    assert not chat.finished_reply().error
    total = rf"\*\*Total\*\* \| 5 \|[^|]+\| {usage_after(5)['input_tokens']:,} \|"
    assert re.search(total, user.chat().say("/usage").text)


def test_usage_and_everyones_usage_with_its_csv(configure, newcomer, admin, provider, open_tab):
    configure(USER_BUDGET="$5000/day, $9000/month")
    provider.answer = billed(cost=1_000)  # to be among the dearest, whatever ran before
    users = [newcomer(name) for name in ("=SUM(A1)", "Zoë | $a$ **李**")]
    assert all(ask(user).is_success for user in users)
    tab = open_tab(users[0])
    tab.say("/usage ", "$4,000.00 left of $5,000.00 a day")
    expect(tab.page.get_by_role("cell", name="$1,000.00", exact=True)).to_have_count(4)
    tab.screenshot("usage")

    tab = open_tab(admin)
    tab.say("/usage all", "has every row")
    expect(tab.page.get_by_role("cell", name="Zoë | $a$ **李**", exact=True)).to_be_visible()
    tab.sees("██████████")
    expect(tab.page.locator(".katex")).to_have_count(0)
    address = tab.page.get_by_role("link", name="copilot-usage-").get_attribute("href")
    table = admin.http.get(address).content.decode("utf-8-sig")
    rows = {row["user_id"]: row for row in csv.DictReader(table.splitlines())}
    assert [rows[user.id]["user"] for user in users] == ["'=SUM(A1)", "Zoë | $a$ **李**"]
    assert float(rows[users[0].id]["cost_usd"]) == 1_000
    assert not users[0].http.get(address).is_success


def test_the_warning_and_the_pause(configure, newcomer, provider, open_tab):
    configure(USER_BUDGET="$5/day")
    provider.say(billed("An answer", cost=4), billed("Some work", calls=call("lookup").calls))
    tab = open_tab(newcomer())
    tab.say("one", "$4.00 of $5.00 a day is used")
    tab.say("two", "USER_BUDGET of $5.00 a day is used up")
    tab.sees("Some work")
    assert len(provider.requests) == 2


def test_a_refused_first_message_buys_no_tags(configure, newcomer, provider, enable_task, open_tab):
    enable_task("ENABLE_TAGS_GENERATION")
    tab = open_tab(newcomer())
    provider.say(Reply("Not this one.", status=400), billed("answer"), billed('{"tags": ["A"]}'))
    tab.say("first", "Not this one.")
    tab.load(f"/?model={FUNCTION_ID}.my-llama")
    tab.say("second", "answer")
    wait_until(lambda: len(provider.requests) >= 3)
    assert ["first" in str(seen.chat) for seen in provider.requests] == [True, False, False]


def test_context_of_a_temporary_chat_counts_every_task(
    configure, newcomer, provider, enable_task, open_tab
):
    enable_task("ENABLE_FOLLOW_UP_GENERATION")
    tab = open_tab(newcomer(), f"/?temporary-chat=true&model={FUNCTION_ID}.my-llama")
    for number in (1, 2, 3):
        provider.say(billed(f"answer {number}"), billed(f'{{"follow_ups": ["next {number}"]}}'))
        tab.say(f"question {number}", f"next {number}")
    tab.say("/context ", "Who pays")
    tasks = tab.page.get_by_role("row", name="Titles, tags")
    expect(tasks.get_by_role("cell")).to_have_text(
        [re.compile("Titles"), "3", "$3.00", "3,000", "300", "0", "0"]
    )
    tab.sees("$6.00")
