"""The database that holds the ledger. All of it blocks."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from copilot_pipe.core.json_values import Json

Query = Callable[[str, Json], list[Sequence[Any]]]  # A query is SQL with `:name` values.


class Database:
    """A SQLite file of our own. Inside Open WebUI, the host's database takes its place."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def table(self, name: str) -> str:
        return name

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Query]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._file)) as database, database:
            database.execute("PRAGMA journal_mode=WAL")  # A writer then holds up no reader.
            yield lambda statement, values: database.execute(statement, values).fetchall()
