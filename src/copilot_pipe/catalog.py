"""Catalog: the cached model lists, the host's model menu, and resolving an id to a route."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from .endpoints import Endpoint, named_endpoint_fields
from .errors import PipeError, log
from .host import host_base_model_ids
from .keeper import Keeper
from .listing import list_copilot, list_endpoint
from .request import Json
from .route import (
    OFFICIAL_PREFIXES,
    PLACEHOLDER_IDS,
    Model,
    Route,
    byok_id,
    is_byok_model,
    objection,
    official_label,
    official_name,
    split_byok_id,
)
from .settings import Settings
from .texts import Text
from .typed_input import read_list

MENU_SECONDS = 10
RETRY_LISTING_SECONDS = 30
MAX_CACHED_LISTS = 256
Models = dict[str, Model]


@dataclass
class CachedList:
    models: Models | None = None
    failure: PipeError | None = None
    fetched_at: float = float("-inf")
    fetching: asyncio.Task[None] | None = None

    async def refresh(self, fetch: Callable[[], Awaitable[Models]]) -> None:
        try:
            self.models, self.failure = await fetch(), None
        except PipeError as failure:
            log.warning("Could not list models: %s", failure)
            self.failure = failure
        self.fetched_at = time.monotonic()


def menu_entry(model_id: str, text: Text) -> Json:
    return {"id": model_id, "name": text.render("en")}


class Catalog:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._lists: dict[str, CachedList] = {}  # by credential, so that users share none

    async def _cached(self, key: str, ttl: int, fetch: Callable[[], Awaitable[Models]]) -> Models:
        """One fetch however many ask. After a failure the last good list stays."""
        cached = self._lists[key] = self._lists.pop(key, CachedList())
        if len(self._lists) > MAX_CACHED_LISTS:
            del self._lists[next(iter(self._lists))]
        lifetime = min(ttl, RETRY_LISTING_SECONDS) if cached.failure else ttl
        if time.monotonic() - cached.fetched_at >= lifetime:
            if not cached.fetching or cached.fetching.done():
                cached.fetching = asyncio.create_task(cached.refresh(fetch))
            await asyncio.shield(cached.fetching)
        if cached.models is None and cached.failure:
            raise cached.failure.with_traceback(None)
        return cached.models or {}

    async def fetch_official(self, settings: Settings) -> Models:
        while True:
            async with self._keeper.lease(settings) as pool:
                if (models := await list_copilot(pool, settings.github_token)) is not None:
                    return models

    async def _official(self, settings: Settings) -> Models:
        admin = settings.admin
        key = repr((settings.github_token, admin.COPILOT_CLI_PATH, admin.CUSTOM_ENV_VARS))
        return await self._cached(key, admin.MODEL_CACHE_TTL, lambda: self.fetch_official(settings))

    async def _byok(self, settings: Settings, endpoint: Endpoint) -> Models:
        return await self._cached(
            repr((endpoint.dialect, str(endpoint.root), endpoint.headers)),
            settings.admin.MODEL_CACHE_TTL,
            lambda: list_endpoint(self._keeper.http, endpoint),
        )

    async def resolve(
        self, settings: Settings, model_id: str, on_download: Callable[[], None]
    ) -> Route:
        if model_id in PLACEHOLDER_IDS:
            route = await self._resolve_placeholder(settings, model_id)
        elif is_byok_model(model_id):
            route = await self._resolve_byok(settings, *split_byok_id(model_id))
        else:
            route = await self._resolve_official(settings, official_name(model_id), on_download)
        if refusal := objection(settings, route.model):
            raise refusal
        return route

    async def _resolve_official(
        self, settings: Settings, name: str, on_download: Callable[[], None]
    ) -> Route:
        if not settings.github_token:
            raise PipeError("no_token")
        async with self._keeper.lease(settings, on_download):  # so that a download shows
            models = await self._official(settings)
        if not (model := models.get(name)):
            raise PipeError("unknown_model", model=name, source="GitHub Copilot")
        return Route(model, None, settings.has_own_github_token, settings.github_token)

    async def _resolve_byok(self, settings: Settings, endpoint_name: str, name: str) -> Route:
        if not (endpoint := settings.endpoint(endpoint_name)):
            raise PipeError("no_endpoint", model=name)
        if endpoint.models and name not in endpoint.models:
            raise PipeError("not_in_models", model=name, models=", ".join(endpoint.models))
        model = Model(name, window=endpoint.windows.get(name.lower()) or endpoint.windows.get(""))
        if not model.window and endpoint.dialect != "azure":
            try:
                model = (await self._byok(settings, endpoint)).get(name, model)
            except PipeError as failure:  # many endpoints chat without listing
                log.debug("No window is known for %s: %s", name, failure)
        return Route(replace(model, runtime_id=name), endpoint, endpoint.is_users_own)

    async def _resolve_placeholder(self, settings: Settings, model_id: str) -> Route:
        if model_id in ("warming_up", "none"):
            problems = [e["name"] for e in await self.menu(settings) if e["id"] in PLACEHOLDER_IDS]
            raise PipeError("not_a_model", detail=" ".join(problems))
        endpoint = settings.endpoint("")
        if endpoint and endpoint.is_users_own and (own := read_list(settings.user.BYOK_MODELS)):
            return await self._resolve_byok(settings, "", own[0])
        raise PipeError("no_own_model" if model_id == "own_model" else "no_credentials")

    async def menu(self, settings: Settings) -> list[Json]:
        """Each source on its own: one that fails or is slow hides no other."""
        names, problems = [""], []
        try:
            names += named_endpoint_fields(settings.admin)
        except PipeError as failure:
            problems.append(str(failure))
        sources = [self._official_menu(settings), *(self._byok_menu(settings, n) for n in names)]
        entries: list[Json] = []
        waits = (asyncio.wait_for(source, MENU_SECONDS) for source in sources)
        results = await asyncio.gather(*waits, return_exceptions=True)
        for result in results:
            if isinstance(result, list):
                entries += result
            elif not isinstance(result, TimeoutError):
                problems.append(str(result))
        if any(isinstance(result, TimeoutError) for result in results):
            entries.append(menu_entry("warming_up", Text("warming_up")))
        if problems:
            entries.append({"id": "none", "name": "⚠ " + " ".join(problems)})
        if settings.admin.LIST_OWN_MODEL:
            entries.append(menu_entry("own_model", Text("own_model")))
        if entries:
            return entries
        if settings.github_token or len(names) > 1 or settings.endpoint(""):
            return [menu_entry("none", Text("no_models"))]
        return [menu_entry("no_credentials", Text("no_credentials"))]

    async def _official_menu(self, settings: Settings) -> list[Json]:
        if not settings.github_token:
            return []
        listed = (await self._official(settings)).values()
        labels = {m.id: official_label(m) for m in listed if not objection(settings, m)}
        entries = [
            {"id": OFFICIAL_PREFIXES[0] + name, "name": text} for name, text in labels.items()
        ]
        # The host runs a workspace model only if its base is listed, under whatever prefix.
        for base in sorted(await host_base_model_ids()):
            if base.startswith(OFFICIAL_PREFIXES[1:]) and official_name(base) in labels:
                entries.append({"id": base, "name": f"{labels[official_name(base)]} [old id]"})
        return entries

    async def _byok_menu(self, settings: Settings, name: str) -> list[Json]:
        if not (endpoint := settings.endpoint(name)):
            return []
        models = (
            list(map(Model, endpoint.models)) or (await self._byok(settings, endpoint)).values()
        )
        return [
            {"id": byok_id(name, model.id), "name": f"{model.id} ({name})" if name else model.id}
            for model in models
            if not objection(settings, model)
        ]
