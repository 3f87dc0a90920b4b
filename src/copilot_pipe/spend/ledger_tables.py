"""The ledger's tables, in SQL that SQLite and PostgreSQL both read. All of it blocks.

Version 1 is in the names: a new layout gets new tables and a migration.
"""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from pydantic import BaseModel, Field

from copilot_pipe.core.database import Database, Query
from copilot_pipe.core.errors import log
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.usage import TOTALS_FIELDS, Totals
from copilot_pipe.spend.budgets import EVERYONE, DailyTotals

GROUPING = ("function_id", "user_id", "payer", "day", "source", "model", "kind")
SENT = "sent"  # The outcome of a request that has not ended, or whose worker has died.
COUNTS = ", ".join(TOTALS_FIELDS)
SUMS = ", ".join(f"SUM({name})" for name in TOTALS_FIELDS)
IN_SCOPE = "function_id = :function AND day BETWEEN :first AND :last"


class LedgerRow(BaseModel):
    """One model request. It holds no message text."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: float = Field(default_factory=time.time)
    user_id: str
    user_name: str = ""
    payer: str
    source: str
    model: str
    kind: str
    outcome: str
    counts: Totals

    @property
    def has_ended(self) -> bool:
        return self.outcome != SENT

    @property
    def day(self) -> str:
        return str(datetime.fromtimestamp(self.at, UTC).date())


@dataclass(frozen=True)
class UsageRow:
    """What one user spent on one model and kind of request in some days."""

    user_id: str
    payer: str
    source: str
    model: str
    kind: str
    totals: Totals


def as_totals(numbers: Sequence[Any]) -> Totals:
    return Totals(*(int(number or 0) for number in numbers))


class LedgerTables:
    """One row for each request, and their sums by day, which keep budgets and reports quick."""

    def __init__(self, database: Database, function_id: str) -> None:
        self._database, self._function = database, function_id
        self.requests = database.table("copilot_pipe_request_v1")
        self.days = database.table("copilot_pipe_day_v1")
        self.users = database.table("copilot_pipe_user_v1")  # A name here outlasts its user.
        self._exist = False
        self._creating = threading.Lock()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Query]:
        with self._creating:
            if not self._exist:
                try:
                    self._create()
                except Exception as error:  # Of two workers that create them at once, one fails.
                    log.info("The ledger's tables are tried again: %s", repr(error)[:300])
                    self._create()
                self._exist = True
        with self._database.transaction() as query:
            yield query

    def _create(self) -> None:
        columns = [f"{name} TEXT NOT NULL" for name in GROUPING]
        common = ", ".join([*columns, *(f"{name} BIGINT NOT NULL" for name in TOTALS_FIELDS)])
        own = "id TEXT PRIMARY KEY, created_at DOUBLE PRECISION NOT NULL, outcome TEXT NOT NULL"
        key = f"PRIMARY KEY ({', '.join(GROUPING)})"
        with self._database.transaction() as query:
            query(f"CREATE TABLE IF NOT EXISTS {self.requests} ({own}, {common})", {})
            query(f"CREATE TABLE IF NOT EXISTS {self.days} ({common}, {key})", {})
            query(f"CREATE TABLE IF NOT EXISTS {self.users} (id TEXT PRIMARY KEY, name TEXT)", {})

    def insert(self, row: LedgerRow) -> None:
        """Once, however often and in whatever order workers try. An end replaces its estimate."""
        values = {**row.model_dump(), "function_id": self._function, "day": row.day}
        values |= vars(row.counts) | {"created_at": row.at}

        def into(table: str, *names: str) -> str:
            return f"INSERT INTO {table} AS t ({', '.join(names)}) VALUES (:{', :'.join(names)})"

        additions = ", ".join(f"{name} = t.{name} + excluded.{name}" for name in TOTALS_FIELDS)
        add = into(self.days, *GROUPING, *TOTALS_FIELDS)
        add += f" ON CONFLICT ({', '.join(GROUPING)}) DO UPDATE SET {additions}"
        new = into(self.requests, "id", "created_at", "outcome", *GROUPING, *TOTALS_FIELDS)
        new += " ON CONFLICT DO NOTHING RETURNING id"
        take_back = (
            f"DELETE FROM {self.requests} WHERE id = :id AND outcome = '{SENT}' RETURNING {COUNTS}"
        )
        with self.transaction() as query:
            if not query(new, values):
                if not (row.has_ended and (estimates := query(take_back, values))):
                    return
                query(new, values)
                values |= vars(row.counts - as_totals(estimates[0]))
            query(add, values)
            query(add, values | {"user_id": EVERYONE, "source": "", "model": "", "kind": ""})
            if row.user_name:
                self._write_name(query, row.user_id, row.user_name)

    def names(self) -> dict[str, str]:
        with self.transaction() as query:
            return {row[0]: row[1] for row in query(f"SELECT id, name FROM {self.users}", {})}

    def unnamed_users(self) -> set[str]:
        unnamed = f"SELECT user_id FROM {self.days} EXCEPT SELECT id FROM {self.users}"
        with self.transaction() as query:
            return {row[0] for row in query(unnamed, {})}

    def name_user(self, user_id: str, name: str) -> None:
        with self.transaction() as query:
            self._write_name(query, user_id, name)

    def _write_name(self, query: Query, user_id: str, name: str) -> None:
        change = "ON CONFLICT (id) DO UPDATE SET name = :name WHERE t.name <> :name"
        values = {"id": user_id, "name": name}
        query(f"INSERT INTO {self.users} AS t VALUES (:id, :name) {change}", values)

    def daily(
        self, user_id: str, payer: str, days: tuple[date, date], ids: Sequence[str] = ()
    ) -> tuple[DailyTotals, dict[str, Totals]]:
        """The sums by day, and what they include of each of these requests, as of one moment."""
        marks = {f"id{number}": request for number, request in enumerate(ids)}
        included = f"SELECT id, {COUNTS} FROM {self.requests} WHERE id IN (:{', :'.join(marks)})"
        theirs = "user_id = :user AND payer = :payer"
        statement = (
            f"SELECT day, {SUMS} FROM {self.days} WHERE {IN_SCOPE} AND {theirs} GROUP BY day"
        )
        values = {**self._scope(days), **marks, "user": user_id, "payer": payer}
        with self.transaction() as query:
            rows = query(f"{statement} UNION ALL {included}" if ids else statement, values)
        found = {row[0]: as_totals(row[1:]) for row in rows}
        stored = {request: found.pop(request) for request in ids if request in found}
        return found, stored

    def usage_rows(self, user_id: str | None, days: tuple[date, date]) -> list[UsageRow]:
        """One user's, or everyone's."""
        keys = "user_id, payer, source, model, kind"
        theirs = "user_id = :user" if user_id else "user_id <> :user"
        statement = (
            f"SELECT {keys}, {SUMS} FROM {self.days} WHERE {IN_SCOPE} AND {theirs} GROUP BY {keys}"
        )
        with self.transaction() as query:
            rows = query(statement, {**self._scope(days), "user": user_id or EVERYONE})
        return [
            UsageRow(row[0], row[1], row[2], row[3], row[4], as_totals(row[5:])) for row in rows
        ]

    def _scope(self, days: tuple[date, date]) -> Json:
        return {"function": self._function, "first": str(days[0]), "last": str(days[1])}
