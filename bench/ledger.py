"""`/usage all` and a budget's check, on a ledger of a million requests."""

import contextlib
import sqlite3
import statistics
import time
from datetime import UTC, datetime

from bench.rig import PIPE
from bench.tables import row, table
from harness.files import find
from harness.openwebui import FUNCTION_ID, wait_until

ROWS, USERS, DAYS, MODELS = 1_000_000, 500, 30, 5
KEYS = "function_id, user_id, payer, day, source, model, kind"
COUNTS = {
    "requests": 1,
    "input_tokens": 5_000,
    "output_tokens": 500,
    "cached_tokens": 1_000,
    "reasoning_tokens": 0,
    "nano_usd": 10**7,
    "nano_credits": 0,
    "priced": 1,
    "tokens_estimated": 0,
    "cost_estimated": 0,
}


def fill(database):
    """The worst case for the sums by day: everyone uses every model in every way on every day."""
    names, sums = ", ".join(COUNTS), ", ".join(f"SUM({name})" for name in COUNTS)
    now = int(datetime.now(UTC).timestamp())
    at = f"{now} - n / {USERS} % {DAYS} * 86400"
    database.executescript(f"""
        BEGIN;
        DELETE FROM copilot_pipe_day_v1;
        DELETE FROM copilot_pipe_request_v1;
        WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT {ROWS})
        INSERT INTO copilot_pipe_request_v1 (id, created_at, outcome, {KEYS}, {names})
        SELECT printf('%032d', n), {at}, 'answered', '{FUNCTION_ID}', printf('%036d', n % {USERS}),
            'admin', date({at}, 'unixepoch'), 'bench', 'model-' || (n / {USERS * DAYS} % {MODELS}),
            CASE n / {USERS * DAYS * MODELS} % 4
                WHEN 0 THEN 'agent' WHEN 1 THEN 'tasks' WHEN 2 THEN 'subagents' ELSE 'compaction'
            END,
            {", ".join(map(str, COUNTS.values()))}
        FROM numbers;
        INSERT INTO copilot_pipe_day_v1 ({KEYS}, {names})
        SELECT {KEYS}, {sums} FROM copilot_pipe_request_v1 GROUP BY day, {KEYS};
        INSERT INTO copilot_pipe_day_v1 ({KEYS}, {names})
        SELECT function_id, '*', payer, day, '', '', '', {sums} FROM copilot_pipe_day_v1
        GROUP BY function_id, payer, day;
        INSERT INTO user (id, name, email, role, profile_image_url, created_at, updated_at,
            last_active_at)
        SELECT DISTINCT user_id, 'User ' || ltrim(user_id, '0'), user_id || '@example.com', 'user',
            '', 0, 0, 0
        FROM copilot_pipe_day_v1 WHERE user_id <> '*';
        COMMIT;
    """)


def empty(database):
    database.executescript("""
        DELETE FROM user WHERE created_at = 0;
        DELETE FROM copilot_pipe_request_v1;
        DELETE FROM copilot_pipe_day_v1;
    """)


def ledger(rig):
    def report(name, text, expected, rounds, target=""):
        times = []
        for _ in range(rounds):
            started = time.perf_counter()
            answer = rig.admin.ask(PIPE, text)
            times.append(1000 * (time.perf_counter() - started))
            assert expected in answer, answer
        row(name, f"{statistics.median(times):.0f} ms", f"{max(times):.0f} ms", target)

    rig.admin.ask(PIPE, "/usage")  # makes the tables
    wait_until(lambda: not find(rig.host.data, "ledger-spool/*.json"))
    with contextlib.closing(sqlite3.connect(rig.host.data / "webui.db", timeout=60)) as database:
        fill(database)
        # The admin takes over one user's rows, so that their own budget has some to add up.
        mine = f"SET user_id = '{rig.admin.id}' WHERE user_id = printf('%036d', 0)"
        database.executescript(f"UPDATE copilot_pipe_day_v1 {mine}")
        table(f"{ROWS:,} requests of {USERS} users", "Median", "Slowest", "Target")
        report("`/usage all 30 days`", "/usage all 30 days", f"**Total** | {ROWS:,} |", 5, "2 s")
        report("`/usage`", "/usage", "model-4", 5)
        common = {"ENABLE_AGENT_TOOLS": False, "BYOK_PRICES": "my-llama=1/1"}
        rig.set_valves(**common)
        report("An API call without budgets", "hi", "reply", 30)
        rig.set_valves(**common, USER_BUDGET="$500/month", TOTAL_BUDGET="$50k/month")
        report("With `USER_BUDGET` and `TOTAL_BUDGET`", "hi", "reply", 30)
        empty(database)
    rig.set_valves()
