"""The ledger: every model request, kept in the host's database and outliving its chat.

A row is first written to a spool folder that all workers see, so a busy database delays no reply
and loses no row. Each request is written twice: by estimate before it is sent, as `<id>.sent`, and
as it has ended, as `<id>.json`. A file leaves the spool only when the database has its row.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from copilot_pipe.core.concurrency import Result, SharedTask, in_thread
from copilot_pipe.core.disk import file_lock, read_record, replace_file, short_digest, write_record
from copilot_pipe.core.errors import PipeError, ServerError, log
from copilot_pipe.core.json_values import dump_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.usage import Totals
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.budgets import EVERYONE, DailyTotals
from copilot_pipe.spend.ledger_tables import LedgerRow, LedgerTables

BUSY_SECONDS = 0.5  # A budget waits so long for the database before it uses its last reading.
REST_SECONDS = 2  # A database that was busy is not asked again for so long.
GATHER_SECONDS = 0.3  # The delay keeps storing out of the way of the reply's next step.
LONGEST_WAIT = 20
LONGEST_FLIGHT = 3_600  # An older estimate was left by a dead worker, and needs no file any more.
MOST_UNSURE_ROWS = 2_000
MOST_ROWS_ON_A_SNAPSHOT = 10_000


@dataclass
class Snapshot:
    """The database's sums at one moment, and the rows that this worker has seen since."""

    spent: DailyTotals
    counted: dict[str, Totals]  # `spent` holds this much of rows that may be in the spool.

    def count(self, row: LedgerRow) -> None:
        if row.has_ended or row.id not in self.counted:
            news = row.counts - self.counted.get(row.id, Totals())
            self.spent[row.day] = self.spent.get(row.day, Totals()) + news
            self.counted[row.id] = row.counts


class Ledger:
    def __init__(self, state_dir: Path, tables: LedgerTables) -> None:
        self.tables = tables
        self._spool, self._locks = state_dir / "ledger-spool", state_dir / "locks"
        self._seen: dict[str, LedgerRow | None] = {}  # The spool's files never change.
        self._unspooled: dict[str, LedgerRow] = {}  # The disk had no room for these.
        self._stored_estimates: set[str] = set()
        self._gathering: SharedTask[None] = SharedTask()
        self._storing: SharedTask[None] = SharedTask()
        self._has_news = False
        self._readers = ThreadPoolExecutor(2, thread_name_prefix="copilot-ledger")
        self._snapshots: dict[tuple[str, str], Snapshot] = {}
        self._busy_at = -math.inf
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def turn(self, user_id: str) -> AsyncIterator[None]:
        """Requests on one budget are checked and entered one at a time, on all workers."""
        async with self._queues[user_id], file_lock(self._locks / short_digest(f"${user_id}")):
            yield

    async def begin(self, estimate: LedgerRow) -> None:
        """Enter a request that is about to be sent. If this raises, it must not be."""
        path, content = self._spool / f"{estimate.id}.sent", dump_json(estimate.model_dump())
        # The entry outlives a killed worker without fsync, for which the request would wait.
        await in_thread(replace_file, path, content, is_durable=False)
        self._count(estimate)

    async def end(self, row: LedgerRow) -> None:
        try:
            await in_thread(write_record, self._spool / f"{row.id}.json", row)
        except OSError as error:
            log.warning("A row of the ledger waits in memory for the database: %r", error)
            self._unspooled[row.id] = row
        self._count(row)

    def store_spooled(self) -> asyncio.Task[None]:
        """Move the spooled rows, any worker's, into the database."""
        self._has_news = True
        return self._storing.start(self._store)

    async def daily(self, user_id: str, payer: Payer, since: date) -> DailyTotals:
        # The spool is read first, so a row that leaves it meanwhile is found in the database.
        spooled = await in_thread(self._spooled)
        rows = [
            row
            for row in spooled
            if row.payer == payer.value and user_id in (EVERYONE, row.user_id)
        ]
        key, ids = (user_id, payer.value), [row.id for row in rows[:MOST_UNSURE_ROWS]]
        query = partial(self.tables.daily, user_id, payer.value, (since, date.max), ids)
        if key not in self._snapshots:
            self._snapshots[key] = Snapshot(*await self.read(query))
        elif time.monotonic() - self._busy_at > REST_SECONDS:
            try:
                self._snapshots[key] = Snapshot(*await self.read(query, BUSY_SECONDS))
            except PipeError:
                self._busy_at = time.monotonic()
        for row in rows:
            self._snapshots[key].count(row)
        return self._snapshots[key].spent

    async def read(self, query: Callable[[], Result], seconds: float = LONGEST_WAIT) -> Result:
        """On threads of its own, so that a busy database holds two connections and no more."""
        try:
            return await asyncio.wait_for(
                asyncio.get_running_loop().run_in_executor(self._readers, query), seconds
            )
        except Exception as error:
            log.warning("The ledger could not be read: %s", repr(error)[:300])
            raise ServerError(Say.ledger_busy).with_status(503) from error

    async def close(self) -> None:
        if self._gathering.is_running or self._storing.is_running:
            await self._gathering.cancel()
            await asyncio.wait([self.store_spooled()], timeout=2)
        await self._storing.cancel()

    def _count(self, row: LedgerRow) -> None:
        for key in ((row.user_id, row.payer), (EVERYONE, row.payer)):
            if snapshot := self._snapshots.get(key):
                snapshot.count(row)
                if len(snapshot.counted) > MOST_ROWS_ON_A_SNAPSHOT:
                    del self._snapshots[key]
        self._gathering.start(self._store_soon)

    def _spooled(self) -> list[LedgerRow]:
        """The latest that is known of each request."""
        self._seen = seen = {
            path.name: self._seen.get(path.name) or read_record(path, LedgerRow)
            for path in self._spool.glob("*.*")
            if not path.name.startswith("damaged-")
        }
        rows = sorted(filter(None, seen.values()), key=lambda row: row.has_ended)
        return list(({row.id: row for row in rows} | self._unspooled).values())

    def _store_row(self, row: LedgerRow) -> None:
        """An estimate stays in the spool, where a budget sees it even if the database is busy."""
        if row.has_ended or row.id not in self._stored_estimates:
            self.tables.insert(row)
            self._stored_estimates.add(row.id)
        if row.has_ended or time.time() - row.at > LONGEST_FLIGHT:
            for suffix in ("sent", "json"):
                (self._spool / f"{row.id}.{suffix}").unlink(missing_ok=True)
            self._unspooled.pop(row.id, None)

    async def _store_soon(self) -> None:
        await asyncio.sleep(GATHER_SECONDS)
        self.store_spooled()

    async def _store(self) -> None:
        tries: Counter[str] = Counter()
        failures = 0
        while self._has_news:
            self._has_news = False
            try:
                rows = await in_thread(self._spooled)
                self._stored_estimates &= {row.id for row in rows}
                # A row that the database refuses goes last, so that it holds up no other.
                for row in sorted(rows, key=lambda row: tries[row.id]):
                    tries[row.id] += 1
                    await in_thread(self._store_row, row)
                    del tries[row.id]
            except Exception as error:
                log.warning("The ledger will be written later: %s", repr(error)[:300])
                self._has_news, failures = True, failures + 1
                await asyncio.sleep(min(failures, 10))
