"""The host's model menu. Each source stands alone: one that fails or is slow hides no other."""

from __future__ import annotations

import asyncio
import fnmatch
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp

from copilot_pipe.catalog.model_lists import BRIEF_WAIT, ModelLists
from copilot_pipe.config.parsing import read_plain_list, tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import SharedTask, TaskSet, in_thread
from copilot_pipe.core.errors import NoAnswerYetError, PipeError, ServerError, log
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.host import Host
from copilot_pipe.providers.copilot_models import in_chosen_tier, is_official_label, official_label
from copilot_pipe.providers.credentials import copilot_account, find_endpoint, host_endpoints
from copilot_pipe.providers.model_ids import (
    HOST_SOURCE,
    OFFICIAL_PREFIXES,
    byok_id,
    official_name,
    problem_id,
)
from copilot_pipe.providers.routes import Model
from copilot_pipe.providers.sources import CopilotAccount, Endpoint, Payer
from copilot_pipe.signin.sign_in import LATE_REFRESH_SECONDS, SignIns
from copilot_pipe.spend.ceilings import permitted_ids, rejection_reason

FIRST_OFFICIAL_WAIT = 10  # The runtime has to start before Copilot's first list.
MENU_WIDTH = 35  # The unit is characters.


@dataclass
class Menu:
    names: dict[str, str] = field(default_factory=dict)  # The key is the id.
    problems: dict[str, PipeError] = field(default_factory=dict)  # The key is the source.
    is_loading: bool = False
    language: str = "en"

    def entries(self) -> list[Json]:
        names = dict(self.names)
        if self.is_loading:
            names["warming_up"] = Text(Say.warming_up).render(self.language)
        for number, (source, failure) in enumerate(self.problems.items()):
            cause = Text(failure.summary).render(self.language)
            label = source.removeprefix("BYOK_ENDPOINTS (").removesuffix(")")
            room = MENU_WIDTH - len(f"⚠ : {cause}")
            label = label if len(label) <= room else f"{label[: room - 1].rstrip()}…"
            names[problem_id(number)] = f"⚠ {label}: {cause}"
        return [{"id": model_id, "name": name} for model_id, name in names.items()]


def names_model(entry: str, host_id: str) -> bool:
    """Match the entry literally, because an id may hold brackets, and then as a pattern."""
    return entry.lower() == host_id.lower() or fnmatch.fnmatchcase(host_id.lower(), entry.lower())


def is_host_model_offered(settings: Settings, host_id: str) -> bool:
    entries = read_plain_list("HOST_MODELS", settings.admin.HOST_MODELS)
    return any(names_model(entry, host_id) for entry in entries)


class MenuBuilder:
    def __init__(
        self, host: Host, lists: ModelLists, http: Callable[[], aiohttp.ClientSession]
    ) -> None:
        self._host, self._lists, self._http = host, lists, http
        self._renaming, self._refreshing = TaskSet(), SharedTask[None]()

    async def build(self, settings: Settings) -> Menu:
        menu = Menu(language=await self._host.server.default_language())
        sections = {CopilotAccount.label: self._official_section(settings)}
        for name in ("", *settings.named_entries):
            sections[name or "BYOK_BASE_URL"] = self._endpoint_section(settings, name)
        if tidy(settings.admin.HOST_MODELS):
            sections["HOST_MODELS"] = self.host_section(settings)
        results = await asyncio.gather(*sections.values(), return_exceptions=True)
        for source, result in zip(sections, results, strict=True):
            if isinstance(result, PipeError):
                menu.problems[result.subject or source] = result
            elif isinstance(result, BaseException):
                log.error("Listing %s failed", source, exc_info=result)
                menu.problems[source] = ServerError(Say.unexpected, detail=type(result).__name__)
            else:
                menu.names |= result or {}
                menu.is_loading |= result is None
        if tidy(settings.admin.GH_CLIENT_ID):
            menu.names["own_copilot"] = Text(Say.own_copilot).render(menu.language)
        if settings.admin.LIST_OWN_MODEL:
            menu.names["own_model"] = Text(Say.own_model).render(menu.language)
        if not menu.entries():
            cause = Say.no_models if tidy(settings.admin.GH_TOKEN) else Say.menu_empty
            model_id, key = (
                ("none", cause) if settings.has_source else ("no_credentials", Say.menu_unset)
            )
            menu.names[model_id] = Text(key).render(menu.language)
        return menu

    async def _official_section(self, settings: Settings) -> dict[str, str] | None:
        if account := copilot_account(settings):
            return await self._models_of(settings, account)
        server = self._host.server
        for admin in await server.admin_ids() if tidy(settings.admin.GH_CLIENT_ID) else ():
            sign_ins = SignIns(settings, admin, server.secret_key(), self._http())
            if not (sign_in := await sign_ins.stored()):
                continue
            if sign_in.refresh_token and sign_in.expires_at < time.time() + LATE_REFRESH_SECONDS:
                await asyncio.wait([self._refreshing.start(sign_ins.refresh)], timeout=BRIEF_WAIT)
                sign_in = await sign_ins.stored() or sign_in
            # The admin's seat only names the models. Each chat runs on that of its own user.
            try:
                account = CopilotAccount(sign_in.access_token, Payer.USER, sign_in.login)
                return await self._models_of(settings, account)
            except PipeError as failure:
                log.info("An admin's seat lists no models for the menu: %s", failure)
        return {}

    async def _models_of(
        self, settings: Settings, account: CopilotAccount
    ) -> dict[str, str] | None:
        if (listed := await self._lists.read(settings, account, FIRST_OFFICIAL_WAIT)) is None:
            return None
        labels = {
            m.id: official_label(in_chosen_tier(settings, m))
            for m in listed.values()
            if not rejection_reason(settings, account, m)
        }
        names = {OFFICIAL_PREFIXES[0] + name: label for name, label in labels.items()}
        stored = await self._host.models.stored()
        for model_id, label in names.items():  # Sharing a model made the host store its label.
            shown = stored.names.get(model_id, label)
            if shown != label and is_official_label(shown, official_name(model_id)):
                # A brief wait lets this listing show the new label, unless the database is busy.
                await asyncio.wait(
                    [self._renaming.add(self._host.models.rename(model_id, label))], timeout=0.2
                )
        # The host runs a workspace model only if its base is listed, under whatever prefix.
        for base in sorted(stored.bases):
            if base.startswith(OFFICIAL_PREFIXES[1:]) and official_name(base) in labels:
                names[base] = f"{labels[official_name(base)]} [old id]"
        return names

    async def _offered_ids(self, settings: Settings, endpoint: Endpoint) -> list[str]:
        models = {name: Model(id=name) for name in endpoint.models}
        if (listed := models or await self._lists.read(settings, endpoint, BRIEF_WAIT)) is None:
            raise NoAnswerYetError(Say.no_list_yet, endpoint.label)
        return await in_thread(permitted_ids, settings, endpoint, listed.values())

    async def _endpoint_section(self, settings: Settings, name: str) -> dict[str, str]:
        if not (endpoint := find_endpoint(settings, name)):
            return {}
        ids = await self._offered_ids(settings, endpoint)
        return {byok_id(name, model): f"{model} ({name})" if name else model for model in ids}

    async def host_section(self, settings: Settings) -> dict[str, str]:
        endpoints = host_endpoints(await self._host.connections.enabled())
        disabled = (await self._host.models.stored()).disabled
        lists = (self._offered_ids(settings, endpoint) for endpoint in endpoints)
        results = await asyncio.gather(*lists, return_exceptions=True)
        names = {}
        for endpoint, ids in zip(endpoints, results, strict=True):
            prefix = endpoint.host_prefix
            for host_id in (prefix + name for name in (ids if isinstance(ids, list) else ())):
                if host_id not in disabled and is_host_model_offered(settings, host_id):
                    names[byok_id(HOST_SOURCE, host_id)] = f"{host_id} (agent)"
        failures = [result for result in results if isinstance(result, BaseException)]
        for failure in failures:  # A connection that is down may be one that the pipe does not use.
            if not (names and isinstance(failure, PipeError)):
                raise failure
        return names
