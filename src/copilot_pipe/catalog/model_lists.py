"""Each source's last good model list, kept on disk and refreshed behind the scenes."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import aiohttp
from pydantic import BaseModel

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import SharedTask, in_thread
from copilot_pipe.core.disk import read_record, write_record
from copilot_pipe.core.errors import PipeError, ServerError, log
from copilot_pipe.core.json_values import digest_of
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.dialects.table import list_endpoint
from copilot_pipe.providers.listing import Models
from copilot_pipe.providers.routes import Model
from copilot_pipe.providers.sources import Endpoint, Source
from copilot_pipe.sdk.copilot_api import list_copilot
from copilot_pipe.sdk.manager import RuntimeManager

RETRY_LISTING_SECONDS = 30
MAX_CACHED_LISTS = 256
BRIEF_WAIT = 0.7  # A page load waits this many seconds for a source.
Fetch = Callable[[], Awaitable[Models]]


class StoredList(BaseModel):
    models: list[Model]


class ModelList:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.models: Models | None = None
        self.failure: PipeError | None = None
        self._fetched_at = -math.inf
        self._fetching: SharedTask[None] = SharedTask()

    async def read(self, fetch: Fetch, ttl: int, first_wait: float) -> Models | None:
        """Return the list, or None while it loads. Raise if there is none because of a failure.

        `first_wait` is how long the very first fetch is waited for, by all callers together.
        """
        if self.models is None and (stored := await in_thread(read_record, self._path, StoredList)):
            self.models = self.models or {model.id: model for model in stored.models}
        lifetime = min(ttl, RETRY_LISTING_SECONDS) if self.failure else ttl
        if time.monotonic() - self._fetched_at >= lifetime:
            fetching = self._fetching.start(lambda: self._fetch(fetch))
            is_first = self.models is None and not self.failure
            patience = (
                first_wait if is_first else BRIEF_WAIT if ttl <= 0 or self.models is None else 0
            )
            if (wait := self._fetching.started_at + patience - time.monotonic()) > 0:
                await asyncio.wait([fetching], timeout=wait)
        if self.models is None and self.failure:
            raise self.failure.with_traceback(None)
        return self.models

    async def refresh(self, fetch: Fetch) -> Models:
        """Fetch the list from the source now."""
        await self._fetching.join(lambda: self._fetch(fetch))
        if self.failure:
            raise self.failure.with_traceback(None)
        return self.models or {}

    async def close(self) -> None:
        await self._fetching.cancel()

    async def _fetch(self, fetch: Fetch) -> None:
        try:
            self.models, self.failure = await fetch(), None
            await in_thread(write_record, self._path, StoredList(models=list(self.models.values())))
        except PipeError as failure:
            log.warning("Could not list models: %s", failure)
            self.failure = failure
        except OSError as error:
            log.warning("Could not keep a model list: %s", error)
            if self.models is None:
                self.failure = ServerError(Say.disk_failed, detail=error)
        finally:
            self._fetched_at = time.monotonic()


class ModelLists:
    """The lists are kept by credential, so that no user sees another's."""

    def __init__(self, runtimes: RuntimeManager, http: Callable[[], aiohttp.ClientSession]) -> None:
        self._runtimes, self._http = runtimes, http
        self._lists: dict[Path, ModelList] = {}

    async def read(self, settings: Settings, source: Source, first_wait: float) -> Models | None:
        fetch, ttl = partial(self._fetch, settings, source), settings.admin.MODEL_CACHE_TTL
        return await self._list(settings, source).read(fetch, ttl, first_wait)

    async def refresh(self, settings: Settings, source: Source) -> Models:
        return await self._list(settings, source).refresh(partial(self._fetch, settings, source))

    async def close(self) -> None:
        for model_list in list(self._lists.values()):
            await model_list.close()

    def _list(self, settings: Settings, source: Source) -> ModelList:
        path = (
            settings.state_dir
            / "lists"
            / f"{digest_of(source.identity, settings.admin.GH_HOST)}.json"
        )
        found = self._lists[path] = self._lists.pop(path, ModelList(path))
        if len(self._lists) > MAX_CACHED_LISTS:
            del self._lists[next(iter(self._lists))]
        return found

    async def _fetch(self, settings: Settings, source: Source) -> Models:
        if isinstance(source, Endpoint):
            return await list_endpoint(self._http(), source)
        async with self._runtimes.lease(settings) as runtime:
            return await list_copilot(runtime, self._http(), source.token)
