"""Costs, budgets, the ledger and its reports, with the pipe as a library."""

import asyncio
import contextlib
import csv
import json
import logging
import random
import sqlite3
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from harness import install
from harness.billing import billed
from harness.direct import DirectChat, eventually, load_pipe_module
from harness.provider import official_model
from harness.wires import Reply, call

PRICES = "my-llama=1000/0"  # This makes `billed()` cost one dollar.
ANSWER_PRICES = "my-llama=0/10000"  # So does this, and a prompt is free.
LOOKUP = call("lookup").calls


@pytest.fixture
def make_pipe(make_pipe):
    return lambda **valves: make_pipe(**{"ENABLE_AGENT_TOOLS": False} | valves)


class LedgerFile:
    def __init__(self, data):
        self.path = data / ".copilot/pipe/v1/ledger.db"
        self.spool = self.path.with_name("ledger-spool")

    def connect(self):
        return contextlib.closing(sqlite3.connect(self.path, isolation_level=None))

    async def rows(self, columns):
        await eventually(lambda: not list(self.spool.glob("*.json")), 60)
        with self.connect() as database:
            statement = f"SELECT {columns} FROM copilot_pipe_request_v1 ORDER BY created_at"
            return database.execute(statement).fetchall()

    @contextlib.contextmanager
    def locked(self, *, for_readers):
        with self.connect() as database:
            database.execute(f"PRAGMA locking_mode={'EXCLUSIVE' if for_readers else 'NORMAL'}")
            database.execute("BEGIN EXCLUSIVE")
            yield


@pytest.fixture
def ledger(data):
    return LedgerFile(data)


async def run_task(chat):
    messages = [{"role": "user", "content": "Name this chat."}]
    return await chat.reply("emoji_generation", stream=False, messages=messages)


def token_priced(id, input_credits, output_credits):
    prices = {"input_price": input_credits, "output_price": output_credits}
    return official_model(id, billing={"token_prices": {"batch_size": 10**6, "default": prices}})


async def test_the_cost_comes_from_the_best_source(make_pipe, provider):
    pricing = {"prompt": "0.000003", "completion": "0.00001"}
    provider.models = [{"id": "gpt-4o", "pricing": pricing}, {"id": "gpt-4.1"}, {"id": "my-llama"}]

    async def cost(model, prices="", **reported):
        provider.say(billed(cached=400, **reported))
        usage = (await DirectChat(make_pipe(BYOK_PRICES=prices), model).say("hi")).usage
        return usage["cost"], usage.get("cost_note")

    assert await cost("gpt-4o", "gpt-4o=1/1", cost=0.25) == (0.25, None)
    assert await cost("gpt-4o", "gpt-4o=1/1", cost=0) == (0, None)
    litellm = {"x-litellm-response-cost": "0.5"}
    assert await cost("gpt-4o", "gpt-4o=1/1", headers=litellm) == (0.5, None)
    assert await cost("gpt-4o", "gpt-*=9/9, gpt-4o=10/20/5") == (0.01, None)
    assert await cost("gpt-4o", "*=1/1, gpt-*=10/20") == (0.01, "An estimate")  # The cache is half.
    assert await cost("gpt-4o") == (0.0034, "An estimate")
    # OpenAI's list price is 2 in, 8 out and 0.5 cached.
    assert await cost("gpt-4.1") == (0.0022, "An estimate")
    assert await cost("my-llama") == (None, "Unknown")


async def test_an_unknown_cost_never_reads_as_zero(pipe, provider):
    chat = DirectChat(pipe, role="admin")
    provider.say(Reply("busy", status=503, headers={"Retry-After": "0"}), billed(tokens=None))
    usage = (await chat.say("the " * 100)).usage
    assert usage["input_tokens"] >= 100 and usage["output_tokens"] and usage["cost"] is None
    assert "Not reported" in usage["tokens_note"]
    for command in ("/context", "/usage", "/usage all"):
        report = (await chat.say(command)).text
        assert "| unknown |" in report and "Not reported" in report
        assert "$" not in report and "0.00" not in report


async def test_copilots_credits_are_shown_and_budgeted(make_pipe, provider):
    provider.official_models = [token_priced("tokens", 300, 1_500), official_model("premium")]
    pipe = make_pipe(official=True, USER_BUDGET="200 credits/month")
    chat = DirectChat(pipe, "copilot-tokens")
    provider.say(billed(credits=110), billed(tokens=(10_000, 60_000)))
    answer = await chat.say("hi")
    assert (answer.usage["credits"], answer.usage["cost"]) == (110, 1.1)
    assert "premium_requests" not in answer.usage and "Premium" not in answer.notices
    assert r"\$1.10 (110 credits)" in (await chat.say("/context")).text
    assert (await chat.say("by the list's prices")).usage["credits"] == 93
    assert "200 credits a month is used up" in (await chat.say("more")).error
    assert (await DirectChat(pipe).say("credits are Copilot's alone")).text

    premium = DirectChat(pipe, "copilot-premium", user="bob", role="admin")
    assert "BYOK_PRICES, such as premium=" in (await premium.say("hi")).error
    pipe.valves.BYOK_PRICES = "premium=1000/0"
    provider.say(billed())
    assert (await premium.regenerate()).usage["credits"] == 100


async def test_ceilings_hide_and_refuse_token_priced_models(make_pipe, provider):
    provider.official_models = [
        token_priced("cheap", 100, 500),
        token_priced("dear", 300, 1_500),
        official_model("free", multiplier=0),
    ]
    pipe = make_pipe(official=True, MAX_PRICE=5, BYOK_PRICES="gpt-4.1=2/8")

    async def offered():
        return {model["id"].rpartition("-")[2] for model in await pipe.pipes()}

    assert await offered() == {"cheap", "free", "auto", "llama"}
    assert "15 USD per million" in (await DirectChat(pipe, "copilot-dear").say("hi")).error
    assert "MAX_PRICE (5)" in (await DirectChat(pipe, "gpt-4.1", MAX_PRICE=50).say("hi")).error
    pipe.valves.MAX_MULTIPLIER = 0
    assert await offered() == {"free", "llama"}
    assert "only free" in (await DirectChat(pipe, "copilot-cheap").say("hi")).error
    assert provider.requests == []


async def test_every_kind_of_request_has_a_row_without_text(make_pipe, provider, ledger):
    chat = DirectChat(make_pipe(ENABLE_AGENT_TOOLS=True, BYOK_PRICES=PRICES))
    provider.say(call("task", agent_type="helper", name="h", description="h", prompt="canary"))
    await chat.say("canary " * 2_000)
    await run_task(chat)
    notice = (await chat.say("/compact now")).text
    assert f"Cost: ≈${provider.last.tokens / 1_000:.2f}." in notice
    provider.say(Reply("no", status=401), Reply("canary", end="cut"), Reply("half", end="stall"))
    await chat.say("refused")
    await chat.say("broken")
    await chat.stop_when(lambda: chat.answer.text == "half", "stopped")
    assert await ledger.rows("kind, outcome, nano_usd > 0") == [
        *[(kind, "answered", 1) for kind in ("agent", "subagents", "agent", "tasks", "compaction")],
        *[("agent", "failed", 0), ("agent", "failed", 1), ("agent", "stopped", 1)],
    ]
    assert len(provider.requests) == 8 and "canary" not in str(await ledger.rows("*"))
    assert set(await ledger.rows("user_id, payer, model")) == {("ann", "admin", "my-llama")}


async def test_a_warning_then_a_pause_that_keeps_the_work(make_pipe, provider):
    pipe = make_pipe(USER_BUDGET="5 USD/day, 1M tokens/month", BYOK_PRICES=ANSWER_PRICES)
    chat = DirectChat(pipe)
    provider.say(billed(cost=3.99), billed(cost=0.01))
    assert not (await chat.say("one")).notices
    assert "$4.00 of $5.00 a day" in (await chat.say("two")).notices
    provider.answer = billed("working", cost=0.5, calls=LOOKUP)
    answer = await chat.say("three")
    tomorrow = datetime.now(UTC).date() + timedelta(1)
    assert "USER_BUDGET of $5.00 a day is used up" in answer.error
    assert f"{tomorrow} 00:00 UTC" in answer.error and "Your own key" in answer.error
    assert len(answer.results) == 2
    for command in ("/help", "/context", "/files", "/summary", "/usage"):
        assert (await chat.say(command)).text and not chat.answer.error
    assert r"\$0.00 left of \$5.00 a day" in chat.answer.text
    assert "995,600 tokens left" in chat.answer.text
    assert "used up" in (await run_task(chat)).error
    assert len(provider.requests) == 4

    chat.user["valves"] = pipe.UserValves(BYOK_API_KEY="sk-her-own-key")
    provider.say("done")
    assert (await chat.say("continue")).text == "done"
    assert [role for role, _ in provider.last.chat].count("tool") == 2


async def test_the_advice_for_a_summary_past_the_budget_works(make_pipe, provider):
    pipe = make_pipe(USER_BUDGET="4k tokens/day")
    chat = DirectChat(pipe)
    await chat.say("words " * 2_000)
    refusal = (await chat.say("/compact now")).error
    assert "USER_BUDGET" in refusal and refusal.endswith('Then send "/compact now".')
    chat.user["valves"] = pipe.UserValves(BYOK_API_KEY="sk-her-own-key")
    assert not (await chat.say("/compact now")).error and len(provider.summaries) == 1


async def test_a_pause_inside_a_sub_agent_keeps_its_work(make_pipe, provider):
    pipe = make_pipe(ENABLE_AGENT_TOOLS=True, USER_BUDGET="5 USD/day", BYOK_PRICES=PRICES)
    chat = DirectChat(pipe)
    task = call("task", agent_type="helper", prompt="look").calls
    provider.say(billed("", cost=1, calls=task), billed("found a heron", cost=4, calls=LOOKUP))
    answer = await chat.say("go")
    assert "used up" in answer.error and len(provider.requests) == 2
    assert "found a heron" in answer.results[0]


async def test_each_budget_binds_its_own_people_and_key(make_pipe, provider):
    pipe = make_pipe(USER_BUDGET="$2/day", TOTAL_BUDGET="$3/week", BYOK_PRICES=ANSWER_PRICES)
    provider.answer = billed()
    ann, bob = DirectChat(pipe), DirectChat(pipe, user="bob", BUDGET="$0/day")
    own = DirectChat(pipe, BYOK_API_KEY="sk-her-own-key", BUDGET="1k tokens/day")
    assert (await own.say("hi")).text and "You can raise it" in (await own.say("hi")).error
    assert (await ann.say("hi")).text and (await ann.say("hi")).text
    assert "USER_BUDGET" in (await ann.say("hi")).error
    assert (await bob.say("hi")).text and "TOTAL_BUDGET" in (await bob.say("hi")).error


async def test_a_budget_starts_again_with_its_period(make_pipe, provider, module, monkeypatch):
    chat = DirectChat(make_pipe(USER_BUDGET="1100 tokens/day"))
    provider.answer = billed()
    assert (await chat.say("hi")).text and (await chat.say("hi")).error
    monkeypatch.setattr(module, "utc_today", lambda: datetime.now(UTC).date() + timedelta(1))
    assert (await chat.say("continue")).text


@pytest.mark.parametrize(
    ("valves", "words"),
    [
        ({"USER_BUDGET": "5 a day"}, 'USER_BUDGET cannot use "5 a day"'),
        ({"TOTAL_BUDGET": "500"}, 'TOTAL_BUDGET cannot use "500"'),
        ({"GROUP_BUDGETS": "Reserch=$5/day"}, 'names the group "reserch"'),
        ({"BYOK_PRICES": "my-llama=2"}, 'BYOK_PRICES cannot use "my-llama=2"'),
        ({"USER_BUDGET": "$5/day"}, "ask an admin to add its price"),
    ],
)
async def test_a_wrong_setting_is_named_and_spends_nothing(make_pipe, provider, valves, words):
    pipe = make_pipe(**valves)
    assert "my-llama" in [model["id"] for model in await pipe.pipes()]
    assert words in (await DirectChat(pipe).say("hi")).error
    assert "Who pays" in (await DirectChat(pipe).say("/context")).text
    assert provider.requests == []


@pytest.mark.parametrize(
    ("valves", "words"),
    [
        ({"USER_BUDGET": "5 USD/day"}, "the price of my-llama is not known"),
        ({"COMPACTION_MODEL": "my-lama"}, "COMPACTION_MODEL names `my-lama`"),
        ({"GH_TOKEN": "", "BYOK_BASE_URL": ""}, "or HOST_MODELS"),
    ],
)
async def test_doctor_finds_what_a_message_would_run_into(make_pipe, valves, words):
    chat = DirectChat(make_pipe(SHELL_ACCESS="off", **valves))
    chat.user["role"] = "admin"
    assert [words in line for line in (await chat.say("/doctor.")).faults] == [True]


async def test_doctor_does_not_ask_for_a_client_id_that_is_set(make_github_pipe):
    chat = DirectChat(make_github_pipe(SHELL_ACCESS="off"), "own_copilot")
    chat.user["role"] = "admin"
    assert "❔ **Official models**: users bring their own" in (await chat.say("/doctor")).text


async def test_doctor_reads_a_quoted_summary_model_as_summaries_do(make_pipe):
    chat = DirectChat(make_pipe(SHELL_ACCESS="off", COMPACTION_MODEL='"my-llama"'))
    chat.user["role"] = "admin"
    report = (await chat.say("/doctor")).text
    assert "✅ **Compaction**" in report


async def test_stop_is_no_way_around_a_budget(make_pipe, provider):
    chat = DirectChat(make_pipe(USER_BUDGET="1k tokens/day"))
    provider.answer = Reply("the " * 600, end="stall")
    await chat.stop_when(lambda: chat.answer.text, "the " * 600)
    assert "used up" in (await chat.say("again")).error and len(provider.requests) == 1


@pytest.mark.slow
async def test_fifty_chats_overshoot_by_no_more_than_those_in_flight(make_pipe, provider, ledger):
    valves = {"TOTAL_BUDGET": "$120/day", "BYOK_PRICES": ANSWER_PRICES}
    workers = [make_pipe(**valves), make_pipe(module=load_pipe_module(), **valves)]
    provider.answer = billed(calls=LOOKUP)  # each agent would go on for ever
    chats = [DirectChat(workers[n % 2], user=f"user{n % 10}") for n in range(50)]
    answers = await asyncio.gather(*(chat.say("hi") for chat in chats))
    assert [a.error for a in answers if "TOTAL_BUDGET of $120.00 a day" not in a.error] == []
    sent = len(provider.requests)
    assert 120 <= sent < 120 + 50
    assert await ledger.rows("COUNT(*), SUM(nano_usd)") == [(sent, sent * 10**9)]


async def test_a_prompt_that_costs_more_than_is_left_is_not_sent(make_pipe, provider, ledger):
    chat = DirectChat(make_pipe(USER_BUDGET="$0.25/day", BYOK_PRICES="my-llama=10/10"))
    provider.say(billed(tokens=None, headers={"x-litellm-response-cost": "0.16"}))
    await chat.say("hi")
    error = (await chat.say("the " * 100_000)).error
    assert "needs about $1.00, but only $0.090 is left" in error
    assert len(provider.requests) == len(await ledger.rows("id")) == 1
    assert (await DirectChat(chat.pipe).say("A short one still fits.")).text


async def test_requests_in_flight_hold_their_share_on_every_worker(make_pipe, provider, ledger):
    valves = {"USER_BUDGET": "3500 tokens/day"}
    workers = [make_pipe(**valves), make_pipe(module=load_pipe_module(), **valves)]
    provider.answer = Reply("half", end="stall")
    chats = [DirectChat(workers[n % 2], chat_id="") for n in range(64)]
    tools = [{"type": "function", "function": {"name": "lookup"}}]  # So no session is needed.
    tasks = [asyncio.create_task(chat.say("the " * 1_000, tools=tools)) for chat in chats]
    await eventually(lambda: all(chat.answer.text or chat.answer.error for chat in chats), 50)
    assert len(provider.requests) == 3
    assert sum("It was not sent" in chat.answer.error for chat in chats) == 61
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert await ledger.rows("outcome, COUNT(*)") == [("stopped", 3)]


KILLED_WORKER = """
import asyncio, sys
from harness.direct import DirectChat, load_pipe_module
pipe = load_pipe_module().Pipe()
pipe.valves = pipe.Valves(BYOK_BASE_URL=sys.argv[1], BYOK_PRICES=sys.argv[2])
async def main():
    messages = [{"role": "user", "content": "the " * 995}]
    await asyncio.gather(*(DirectChat(pipe).reply("emoji", messages=messages) for _ in range(3)))
asyncio.run(main())
"""


@pytest.mark.slow
async def test_requests_of_a_killed_worker_stay_counted(make_pipe, provider, ledger):
    provider.answer = Reply("half", end="stall")
    arguments = ("-c", KILLED_WORKER, f"{provider.url}/v1", PRICES)
    worker = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=install.ROOT)
    try:
        await eventually(lambda: len(provider.requests) == 3, 50)
    finally:
        worker.kill()
        await worker.wait()
    chat = DirectChat(make_pipe(USER_BUDGET="$3/day", BYOK_PRICES=PRICES))
    assert "used up" in (await chat.say("hi")).error
    assert r"| **Total** | 3 | ≈\$3.00 | 3,000 | 0 | 0 | 0 |" in (await chat.say("/usage")).text
    assert await ledger.rows("outcome") == [("sent",)] * 3


async def test_a_request_that_cannot_be_recorded_is_not_sent(pipe, provider, ledger):
    def break_the_disk(seen):
        ledger.spool.rename(ledger.spool.with_name("gone"))
        ledger.spool.touch()  # No file can be made under a file, even by root.
        return billed()

    chat = DirectChat(pipe)
    provider.say(break_the_disk)
    assert (await chat.say("one")).text == "ok"
    assert "could not record it" in (await chat.say("two")).error
    assert len(provider.requests) == 1
    ledger.spool.unlink()
    assert "| **Total** | 1 | unknown | 1,000 | 100 |" in (await chat.say("/usage")).text


def test_estimates_and_ends_add_up_in_any_order(module, tmp_path):
    chance, today = random.Random(1), (module.utc_today(),) * 2
    tables = module.LedgerTables(module.Database(tmp_path / "ledger.db"), "pipe")
    names = {"user_id": "ann", "payer": "admin", "source": "s", "model": "m", "kind": "agent"}
    rows, expected = [], module.Totals()
    for number in range(20):
        for outcome in ("sent", "answered")[: chance.randint(1, 2)]:
            counts = module.Totals(1, chance.randrange(999), tokens_estimated=outcome == "sent")
            rows += [module.LedgerRow(id=str(number), outcome=outcome, counts=counts, **names)] * 2
        expected += counts
    chance.shuffle(rows)
    snapshot = module.Snapshot({}, {})
    for row in rows:
        tables.insert(row)
        snapshot.count(row)
    for user in ("ann", "*"):
        assert tables.daily(user, "admin", today)[0] == snapshot.spent == {row.day: expected}


async def test_free_models_go_on_when_the_money_is_used_up(make_pipe, provider):
    provider.official_models = [official_model("free", multiplier=0)]
    budget = "$1/day, 1 credits/day, 3k tokens/day"
    pipe = make_pipe(official=True, USER_BUDGET=budget, BYOK_PRICES=f"{PRICES}, gpt-4.1=0/0")
    provider.answer = billed()
    assert (await DirectChat(pipe).say("hi")).text
    assert "$1.00 a day is used up" in (await DirectChat(pipe).say("hi")).error
    answer = await DirectChat(pipe, "gpt-4.1").say("hi")
    assert answer.text and not answer.notices
    assert (await DirectChat(pipe, "copilot-free").say("hi")).text
    assert "3,000 tokens a day is used up" in (await DirectChat(pipe, "gpt-4.1").say("hi")).error


@pytest.mark.parametrize(
    ("valves", "role", "advice"),
    [
        ({}, "user", "Your own key"),
        ({}, "admin", "Admin Panel > Functions"),
        ({"BYOK_API_KEY": ""}, "user", "An admin can raise it"),
    ],
)
async def test_the_advice_at_a_budgets_end_fits_the_reader(make_pipe, valves, role, advice):
    chat = DirectChat(make_pipe(USER_BUDGET="0 tokens/day", **valves), role=role)
    assert advice in (await run_task(chat)).error


@pytest.mark.parametrize("for_readers", [False, True])
async def test_a_locked_database_holds_no_reply_and_loses_no_row(
    make_pipe, provider, ledger, for_readers
):
    chat = DirectChat(make_pipe(USER_BUDGET="$3/day", BYOK_PRICES=ANSWER_PRICES))
    provider.answer = billed()
    await chat.say("one")
    await run_task(chat)  # which no reading of the database follows
    assert len(await ledger.rows("id")) == 2
    with ledger.locked(for_readers=for_readers):
        assert (await chat.say("two")).text == "ok"
        assert "used up" in (await chat.say("three")).error
    assert len(await ledger.rows("id")) == 3


async def test_rows_left_in_the_spool_count_and_a_bad_one_holds_up_none(pipe, provider, ledger):
    row = {"user_id": "ann", "payer": "admin", "source": "s", "model": "m", "kind": "agent"}
    row |= {"outcome": "answered", "at": time.time()}
    ledger.spool.mkdir(parents=True)
    for number, tokens in enumerate([2**70, *[1] * 20]):
        left = row | {"id": f"r{number}", "counts": {"requests": 1, "input_tokens": tokens}}
        (ledger.spool / f"r{number}.json").write_text(json.dumps(left))
    pipe.valves.USER_BUDGET = "20 tokens/day"
    chat = DirectChat(pipe)
    assert "used up" in (await chat.say("hi")).error
    await chat.say("/usage")
    await eventually(lambda: [path.stem for path in ledger.spool.iterdir()] == ["r0"])
    assert "| **Total** | 20 | unknown | 20 |" in (await chat.say("/usage")).text


async def test_reports_show_each_their_own_and_the_admin_everything(make_pipe, provider, ledger):
    pipe = make_pipe(BYOK_PRICES=PRICES)
    provider.answer = billed()
    ann, admin = DirectChat(pipe), DirectChat(pipe, user="root", role="admin")
    for chat in (ann, ann, DirectChat(pipe, user="=1+1"), DirectChat(pipe, BYOK_API_KEY="sk-own")):
        await chat.say("hi")
    assert len(await ledger.rows("id")) == 4
    own = (await ann.say("/usage")).text
    assert own.count(r"| **Total** | 3 | \$3.00 | 3,000 | 300 | 0 | 0 |") == 2
    assert "(own key) | 1 |" in own and "No budget" in own
    assert "Only an admin" in (await ann.say("/usage ALL")).error and not ann.answer.text

    report = (await admin.say("/usage all")).text
    for row in ("| `ann` | 2 |", "| `=1+1` | 1 |", "| `my-llama` ", "| Replies | 3 |", "█ $3.00"):
        assert row in report
    rows = csv.DictReader(report.partition("```csv\n")[2].removesuffix("```").splitlines())
    assert {(row["user"], row["payer"], float(row["cost_usd"])) for row in rows} == {
        ("ann", "admin", 2),
        ("ann", "user", 1),
        ("'=1+1", "admin", 1),
    }
    assert "ann" not in (await admin.say("/usage all last month")).text
    assert "not a period" in (await admin.say("/usage all 1/2/2030")).error


async def test_the_released_totals_of_a_chat_still_show(make_pipe, provider, data):
    chat = DirectChat(make_pipe(BYOK_PRICES=PRICES), chat_id="old")
    totals = data / ".copilot/pipe/v1/chats/ann/old/usage.jsonl"
    totals.parent.mkdir(parents=True)
    totals.write_text('{"parts": {"agent": {"requests": 2, "input_tokens": 50}}, "end": true}')
    provider.say(billed())
    await chat.say("hi")
    report = (await chat.say("/context")).text
    assert r"| **Total** | 3 | \$1.00 + 2 unknown | 1,050 | 100 | 0 | 0 |" in report


@pytest.mark.parametrize(
    "command",
    [
        "echo sk-admin-key",
        "curl -H 'Authorization: Bearer hunter2' host",
        "curl -H 'Authorization: token hunter2' host",
        "curl -u ann:hunter2 host",
        "git clone https://ann:hunter2@host/repository",
        "DB_PASSWORD='my hunter2' run\nnext",
    ],
)
async def test_the_audit_log_holds_no_secret(make_pipe, provider, caplog, command):
    caplog.set_level(logging.INFO)
    provider.say(call("bash", command=command, description="hunter2"))
    await DirectChat(make_pipe(AUDIT_LOG=True)).say("hi")
    first, last = (line for line in caplog.messages if line.startswith("copilot_audit "))
    entry, line = json.loads(last.partition(" ")[2]), first + last
    assert (entry["user_id"], entry["tool"], entry["command"][:3]) == ("ann", "bash", command[:3])
    assert "hunter2" not in line and "sk-admin-key" not in line and "\n" not in line
