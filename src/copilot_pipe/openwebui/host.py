"""The host: its version, its folders, and whether it still wants this pipe.

Its own modules are imported inside functions, because the pipe also runs as a plain library.
"""

from __future__ import annotations

import asyncio
import os
import re
import ssl
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from copilot_pipe.core.concurrency import Parameters, Result, finish_despite_stop
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.request import ChatRequest

AsyncFunction = Callable[Parameters, Coroutine[Any, Any, Result]]
OLDEST_HOST = (0, 10, 2)
HOST_QUERIES = asyncio.Semaphore(4)  # the host's pool has few connections, and everyone needs them


@dataclass(frozen=True)
class HostAbilities:
    """All that differs between the host's versions."""

    marks_failed_cards: bool
    asks_with_choices: bool
    bundles_skill_files: bool
    nests_groups: bool
    translates_valves: bool
    has_older_dialogs: bool  # any later call takes over an open one, and none closes by itself
    blocks_after_bare_error: bool  # its page refuses further messages after an error without text


def host_env() -> Any:
    """The host's settings module; None when the pipe runs as a plain library."""
    return sys.modules.get("open_webui.env")


def host_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", host_env().VERSION))) if host_env() else ()


def host_abilities() -> HostAbilities:
    is_new = host_version() >= (0, 12)
    return HostAbilities(
        marks_failed_cards=is_new,
        asks_with_choices=is_new,
        bundles_skill_files=is_new,
        nests_groups=is_new,
        translates_valves=is_new,
        has_older_dialogs=not is_new,
        blocks_after_bare_error=bool(host_env()) and not is_new,
    )


def require_recent_host() -> None:
    if host_env() and host_version() < OLDEST_HOST:
        needed = ".".join(map(str, OLDEST_HOST))
        raise PipeError(Say.old_host, found=host_env().VERSION, needed=needed)


def uninterrupted(work: AsyncFunction[Parameters, Result]) -> AsyncFunction[Parameters, Result]:
    """Marks a function that reaches the host's database, so that Stop waits for it.

    On SQLite, Open WebUI 0.12 puts the connection of a cancelled query back into its pool with
    the read still open. Whoever gets it next sees old data, and cannot write.
    """

    @wraps(work)
    async def to_its_end(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        return await finish_despite_stop(work(*arguments, **options))

    return to_its_end


def host_query(query: AsyncFunction[Parameters, Result]) -> AsyncFunction[Parameters, Result]:
    """Marks a function that only queries the host's database. It must call no other such."""

    @wraps(query)
    async def in_turn(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        async with HOST_QUERIES:
            return await uninterrupted(query)(*arguments, **options)

    return in_turn


def host_function_id() -> str:
    return re.sub(r"^function_|_[0-9a-f]{32}$", "", __name__)


def host_unloaded(pipe: object) -> bool:
    """The host has no unload hook, but saving or deleting a function drops it from its cache."""
    main = sys.modules.get("open_webui.main")
    return main is not None and pipe not in main.app.state.FUNCTIONS.values()


@host_query
async def host_switched_off() -> bool:
    """The host goes on calling a function that is off, for as long as its models are cached."""
    if not host_env():
        return False
    from open_webui.internal.db import get_async_db
    from open_webui.models.functions import Function
    from sqlalchemy import select

    async with get_async_db() as database:  # the host's own query would load all our source
        query = select(Function.is_active).where(Function.id == host_function_id())
        return await database.scalar(query) is False


def host_data_dir() -> Path:
    if host_env():
        return Path(host_env().DATA_DIR)
    return Path(os.environ.get("DATA_DIR") or Path.home() / ".copilot-sdk-pipe").absolute()


def host_private_paths() -> list[Path]:
    """Where the host keeps secrets and user data, besides its environment."""
    paths = [host_data_dir(), Path.cwd() / ".webui_secret_key", Path.cwd() / ".env"]
    return [*paths, Path(host_env().BASE_DIR) / ".env"] if host_env() else paths


def host_tls() -> ssl.SSLContext | bool:
    return host_env().AIOHTTP_CLIENT_SESSION_SSL if host_env() else True


def host_user(request: ChatRequest) -> Any:
    """The user as the host's own functions want them."""
    from open_webui.models.users import UserModel

    return UserModel(**request.user)
