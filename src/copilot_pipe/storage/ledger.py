"""The ledger: every model request, kept in the host's database and outliving its chat.

A row is first written to a spool folder that all workers see. So a busy database delays no reply
and loses no row, and a budget counts a request from the moment that it ends.
"""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path

from copilot_pipe.core.concurrency import Result, SharedTask, in_thread
from copilot_pipe.core.errors import PipeError, log
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.budgets import EVERYONE, DailyCounts
from copilot_pipe.spend.meter import LedgerRow
from copilot_pipe.storage.disk import read_record, write_record
from copilot_pipe.storage.ledger_tables import LedgerTables

BUSY_SECONDS = 0.5  # how long a budget waits for the database before it uses its last reading
LONGEST_WAIT = 20
MOST_UNSURE_ROWS = 500


class Ledger:
    def __init__(self, state_dir: Path) -> None:
        self.tables = LedgerTables(state_dir)
        self._spool = state_dir / "ledger-spool"
        self._storing: SharedTask[None] = SharedTask()
        self._has_news = False
        self._readers = ThreadPoolExecutor(2, thread_name_prefix="copilot-ledger")
        self._readings: dict[tuple[str, Payer], tuple[DailyCounts, set[str]]] = {}

    async def add(self, row: LedgerRow) -> None:
        await in_thread(write_record, self._spool / f"{row.id}.json", row)
        self.store_spooled()

    def store_spooled(self) -> asyncio.Task[None]:
        """Move the spooled rows, any worker's, into the database."""
        self._has_news = True
        return self._storing.start(self._store)

    async def daily(self, user_id: str, payer: Payer, since: date) -> DailyCounts:
        # The spool first: a row that leaves it meanwhile is then found in the database.
        rows = [
            row
            for row in await in_thread(self._spooled)
            if row.payer == payer.value and user_id in (EVERYONE, row.user_id)
        ]
        key, ids = (user_id, payer), [row.id for row in rows[:MOST_UNSURE_ROWS]]
        reading = partial(self.tables.daily, user_id, payer.value, (since, date.max), ids)
        try:
            self._readings[key] = await self.read(
                reading, BUSY_SECONDS if key in self._readings else LONGEST_WAIT
            )
        except PipeError:
            if key not in self._readings:
                raise
        stored, included = self._readings[key]
        spent = defaultdict(Counter[str], {day: Counter(counts) for day, counts in stored.items()})
        for row in rows:
            if row.id not in included:
                spent[row.day].update(row.counts)
        return spent

    async def read(self, query: Callable[[], Result], seconds: float = LONGEST_WAIT) -> Result:
        """On threads of its own, so that a busy database holds two connections and no more."""
        try:
            return await asyncio.wait_for(
                asyncio.get_running_loop().run_in_executor(self._readers, query), seconds
            )
        except Exception as error:
            log.warning("The ledger could not be read: %s", repr(error)[:300])
            raise PipeError(Say.ledger_busy).with_status(503) from error

    async def close(self) -> None:
        if self._storing.is_running:
            await asyncio.wait([self.store_spooled()], timeout=2)
        await self._storing.cancel()

    def _spooled(self) -> list[LedgerRow]:
        paths = (
            path for path in self._spool.glob("*.json") if not path.name.startswith("damaged-")
        )
        return list(filter(None, (read_record(path, LedgerRow) for path in paths)))

    async def _store(self) -> None:
        failures = 0
        while self._has_news:
            self._has_news = False
            try:
                for row in await in_thread(self._spooled):
                    await in_thread(self.tables.insert, row)
                    await in_thread((self._spool / f"{row.id}.json").unlink, missing_ok=True)
            except Exception as error:
                log.warning("The ledger will be written later: %s", repr(error)[:300])
                self._has_news, failures = True, failures + 1
                await asyncio.sleep(min(failures, 10))
