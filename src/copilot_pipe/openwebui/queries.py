"""What the parts of the host's interface share inside Open WebUI."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any

from copilot_pipe.core.concurrency import Parameters, Result, finish_despite_stop
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.request import ChatRequest

AsyncFunction = Callable[Parameters, Coroutine[Any, Any, Result]]


class WebUIPart:
    def __init__(self, env: Any, queries: asyncio.Semaphore) -> None:
        self.env = env  # The host's module of settings.
        self.queries = queries
        # The host loads a function as a module that is named after it.
        self.function_id = re.sub(r"^function_|_[0-9a-f]{32}$", "", __name__)


def uninterrupted(work: AsyncFunction[Parameters, Result]) -> AsyncFunction[Parameters, Result]:
    """Mark a function that reaches the host's database, so that Stop waits for it.

    On SQLite, Open WebUI 0.12 puts the connection of a cancelled query back into its pool with
    the read still open. Whoever gets it next sees old data, and cannot write.
    """

    @wraps(work)
    async def to_its_end(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        return await finish_despite_stop(work(*arguments, **options))

    return to_its_end


def host_query(query: AsyncFunction[Parameters, Result]) -> AsyncFunction[Parameters, Result]:
    """Mark a method that only queries the database. Such methods must not call each other."""

    @wraps(query)
    async def in_turn(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        part: Any = arguments[0]
        async with part.queries:
            return await uninterrupted(query)(*arguments, **options)

    return in_turn


async def run_statement(statement: Any) -> Any:
    """Run a statement of SQLAlchemy on the host's database, and give its buffered result."""
    async with webui.get_async_db() as database, database.begin():
        return await database.execute(statement)


def host_user(request: ChatRequest) -> Any:
    """Return the user in the form that the host's own functions take."""
    return webui.UserModel(**request.user)
