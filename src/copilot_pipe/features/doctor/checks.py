"""`/doctor`: an admin's check of the shared settings. Only `/doctor deep` spends."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal

from copilot_pipe.catalog.menu import is_host_model_offered, names_model
from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.chat.worker import Worker
from copilot_pipe.compaction.gate import read_thresholds
from copilot_pipe.config.amounts import read_prices, utc_today
from copilot_pipe.config.endpoint_entries import EndpointEntry
from copilot_pipe.config.package_names import read_packages
from copilot_pipe.config.parsing import read_list, read_value, tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import (
    AccessError,
    KeyRefusedError,
    NoModelError,
    NoSuchRouteError,
    PipeError,
    ServerError,
)
from copilot_pipe.core.json_values import as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.messages import Message, Prompt, ToolSpec
from copilot_pipe.core.text import Text, on_or_off, sentences
from copilot_pipe.features.doctor.installation import (
    SYSTEM_PACKAGES,
    apt_command,
    lacking_in,
    pip_command,
)
from copilot_pipe.features.doctor.model_settings import (
    ModelSettings,
    compaction_aspect,
    read_model_settings,
    shell_aspect,
)
from copilot_pipe.features.documents.libraries import (
    DOCUMENT_PINS,
    has_libreoffice,
    may_fetch_library,
    pin_of,
    usable_libraries,
)
from copilot_pipe.features.sandbox.access import Sandboxes, wants_sandbox
from copilot_pipe.features.sandbox.libraries import has_pip
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.providers.addresses import sandbox_hosts
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.providers.copilot_models import AUTO_MODEL
from copilot_pipe.providers.credentials import copilot_account, find_endpoint, host_endpoints
from copilot_pipe.providers.dialects.table import list_endpoint
from copilot_pipe.providers.listing import Models, is_for_chat
from copilot_pipe.providers.model_ids import split_byok_id
from copilot_pipe.providers.overrides import forget_overrides
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.sources import Endpoint, Payer
from copilot_pipe.sdk.install import SDK_VERSION
from copilot_pipe.spend.budgets import EVERYONE, allowances
from copilot_pipe.spend.ceilings import permitted_ids, rejection_reason
from copilot_pipe.spend.meter import require_prices

PROOF_TOOL = ToolSpec("ping", "Report that you are there.", {"type": "object", "properties": {}})
PROOF_PROMPT = Prompt(
    "", [Message("user", "Call the tool ping.")], [PROOF_TOOL], {"max_tokens": 200}
)
SANDBOX_KINDS = {
    "bubblewrap": Say.sandbox_bubblewrap,
    "landlock": Say.sandbox_landlock,
    "landlock without a uid": Say.sandbox_landlock_shared,
}
SHELL_FINDINGS = {
    "auto": Say.shell_auto,
    "unconfined_admins": Say.shell_unconfined_admins,
    "unconfined_everyone": Say.shell_unconfined_everyone,
}


@dataclass(frozen=True)
class Finding:
    mark: Literal[
        "✅", "❔", "⚪", "❌"
    ]  # The marks mean good, not checkable, not in use and broken.
    text: Text


async def doctor_command(invocation: Invocation) -> None:
    await Doctor(invocation.context, invocation.worker, is_deep=bool(invocation.argument)).examine()


class Doctor:
    def __init__(self, context: RequestContext, worker: Worker, *, is_deep: bool) -> None:
        self._settings, self._reply = context.settings.shared, context.reply
        self._context = replace(context, settings=self._settings)
        self._worker, self._is_deep = worker, is_deep
        self._reads_files = context.settings.allows("ENABLE_AGENT_TOOLS")  # In this chat.
        self._missing_programs: list[str] = []
        self._offered: list[Route] = []  # The checks of the sources fill this in.

    async def examine(self) -> None:
        if not self._context.request.is_admin:
            raise AccessError(Say.admins_only)
        await in_thread(forget_overrides, self._settings.state_dir)
        for text in self._context.host.parts_off:
            self._report(Say.check_host, Finding("❌", text), "")
        has_runtime = await self._check(Say.check_runtime, self._runtime())
        if has_runtime:
            await self._check(Say.check_copilot, self._copilot())
        for name in ("", *self._settings.named_entries):
            await self._check(Say.check_endpoint, self._named_endpoint(name))
        if tidy(self._settings.admin.HOST_MODELS):
            for endpoint in host_endpoints(await self._context.host.connections.enabled()):
                await self._check(Say.check_host_models, self._endpoint(endpoint))
            await self._check(Say.check_host_models, self._host_patterns())
        models = await self._model_settings()
        await self._check_each(Say.check_compaction, self._compaction, models, compaction_aspect)
        await self._check(Say.check_budgets, self._budgets())
        await self._check_each(Say.check_shell, self._shell, models, shell_aspect)
        await self._check(Say.check_libraries, self._libraries())
        await self._check(Say.check_programs, self._programs())
        await self._check(Say.check_renderers, self._renderers())
        if self._context.host.files.can_store and self._reads_files:
            await self._check(Say.check_retrieval, self._retrieval())
        if not self._is_deep:
            self._reply.text("\n" + self._reply.render(Text(Say.doctor_shallow)))

    async def _model_settings(self) -> ModelSettings:
        layers = await self._context.host.models.all_parameter_layers()
        models = await in_thread(read_model_settings, self._settings, layers)
        for name, failure in models.broken:
            self._report(Say.check_parameters, Finding("❌", failure.text), code_span(name))
        return models

    async def _check_each(
        self,
        title: Say,
        check: Callable[[Settings, bool], Awaitable[Finding]],
        models: ModelSettings,
        aspect: Callable[[Settings], Hashable],
    ) -> None:
        """Check the shared settings, and then those of the models that differ in that aspect."""
        others = models.differing(self._settings, aspect)
        await self._check(title, check(self._settings, bool(others)))
        for names, settings in others:
            await self._check(title, check(settings, False), names)

    async def _check(self, title: Say, check: Awaitable[Finding], models: str = "") -> bool:
        try:
            finding = await check
        except PipeError as error:
            finding = Finding("❌", error.text)
        except OSError as error:
            finding = Finding("❌", Text(Say.disk_failed, detail=error))
        self._report(title, finding, models)
        return finding.mark != "❌"

    def _report(self, title: Say, finding: Finding, models: str) -> None:
        heading = Text(title)
        if models:
            heading = Text(Say.check_of_models, subject=heading, models=models)
        values = finding.text.values
        quoted = {
            k: code_span(v)
            for k, v in values.items()
            if k in ("words", "detail") and not isinstance(v, Text)
        }
        words = self._reply.render(Text(finding.text.key, **values | quoted))
        self._reply.text(f"- {finding.mark} **{self._reply.render(heading)}**: {words}\n")

    async def _runtime(self) -> Finding:
        async with self._worker.runtimes.lease(self._settings, self._reply.downloading) as runtime:
            version, path = await runtime.version(), code_span(runtime.executable)
        return Finding("✅", Text(Say.runtime_works, version=version, sdk=SDK_VERSION, path=path))

    async def _copilot(self) -> Finding:
        if not (account := copilot_account(self._settings)):
            if tidy(self._settings.admin.GH_CLIENT_ID):
                return Finding("❔", Text(Say.check_own_seats))
            return Finding("⚪", Text(Say.check_copilot_unset))
        models = await self._worker.lists.refresh(self._settings, account)
        offered = [m for m in models.values() if not rejection_reason(self._settings, account, m)]
        if not offered:
            raise NoModelError(Say.nothing_left)
        self._offered += (Route.to(model, account) for model in offered if model != AUTO_MODEL)
        if self._is_deep:
            cheapest = Route.to(min(offered, key=official_cost), account)
            return await self._prove(await self._worker.router(self._context).admitted(cheapest))
        return Finding("✅", Text(Say.source_works, source=account.label, count=len(offered)))

    async def _named_endpoint(self, name: str) -> Finding:
        if not self._settings.has_source:
            raise NoModelError(Say.no_credentials)
        if not (endpoint := find_endpoint(self._settings, name)):
            return Finding("⚪", Text(Say.check_endpoint_unset))
        return await self._endpoint(endpoint)

    async def _endpoint(self, endpoint: Endpoint) -> Finding:
        self._context.reply.secrets.add(endpoint.secrets)
        source, listed = code_span(endpoint.label), await self._listing(endpoint)
        if listed is not None:
            self._check_spelling(endpoint, listed)
        models = {n: (listed or {}).get(n) or Model(id=n) for n in endpoint.models or listed or ()}
        offered = [
            name
            for name in await in_thread(permitted_ids, self._settings, endpoint, models.values())
            if not endpoint.connection
            or is_host_model_offered(self._settings, endpoint.host_prefix + name)
        ]
        if not offered:
            cause = Say.nothing_offered if models else Say.nothing_listed
            return Finding("⚪" if endpoint.connection else "❌", Text(cause, source=source))
        self._offered += (Route.to(models[name], endpoint) for name in offered)
        if self._is_deep:
            return await self._prove(Route.to(models[offered[0]], endpoint))
        if listed is None:
            return Finding("❔", Text(Say.source_unlisted, source=source))
        if not endpoint.headers:
            return Finding("❔", Text(Say.key_not_given, source=source, count=len(offered)))
        if await self._lists_for_anyone(endpoint):
            return Finding("❔", Text(Say.key_unchecked, source=source, count=len(offered)))
        return Finding("✅", Text(Say.source_works, source=source, count=len(offered)))

    async def _listing(self, endpoint: Endpoint) -> Models | None:
        """Return None for an endpoint that has no list, if the admin has named its models."""
        try:
            return await self._worker.lists.refresh(self._settings, endpoint)
        except NoSuchRouteError:
            if endpoint.models:
                return None
            raise

    async def _lists_for_anyone(self, endpoint: Endpoint) -> bool:
        try:
            await list_endpoint(self._context.http, replace(endpoint, headers={}))
        except PipeError as failure:
            return not isinstance(failure, KeyRefusedError)
        return True

    @staticmethod
    def _check_spelling(endpoint: Endpoint, listed: Models) -> None:
        known = {*listed, *(name.removesuffix(":latest") for name in listed)}
        unknown = {
            "models": {n for n in endpoint.models if n not in known and is_for_chat({}, n)},
            "context_window": endpoint.windows.keys() - {"", *(name.lower() for name in known)},
        }
        for key, names in unknown.items():
            if names:
                valve = EndpointEntry(name="" if endpoint.connection else endpoint.name).label(key)
                model, source = code_span(min(names)), endpoint.label
                raise NoModelError(Say.unknown_named_model, valve=valve, model=model, source=source)

    async def _prove(self, route: Route) -> Finding:
        client = await in_thread(self._worker.clients(self._context).connect, route)
        answer = (await client.ask(ModelRequest(PROOF_PROMPT, "tasks", by_user=True))).answer
        names = {"source": code_span(route.source.label), "model": code_span(route.model.id)}
        if any(call.name == PROOF_TOOL.name for call in answer.message.calls):
            return Finding("✅", Text(Say.proved, **names))
        return Finding("❔", Text(Say.proved_chat_only, **names))

    async def _host_patterns(self) -> Finding:
        names = await self._worker.menus.host_section(self._settings)
        ids = [split_byok_id(model_id)[1] for model_id in names]
        for pattern in read_list(self._settings.admin.HOST_MODELS.lower()):
            if not any(names_model(pattern, host_id) for host_id in ids):
                raise NoModelError(Say.unknown_host_pattern, pattern=code_span(pattern))
        return Finding("✅", Text(Say.host_models_offered, count=len(ids)))

    async def _compaction(self, settings: Settings, has_exceptions: bool) -> Finding:
        read_thresholds(settings)
        admin = settings.admin
        name = read_value(admin.COMPACTION_MODEL)
        ids = [route.model.id.lower() for route in self._offered]
        if name and not name.lower().endswith(tuple(ids)):  # The name may have an id's prefix.
            raise NoModelError(Say.unknown_summary_model, model=code_span(name))
        official, byok = on_or_off(admin.INFINITE_SESSION), on_or_off(admin.INFINITE_SESSION_BYOK)
        found = [Text(Say.compaction_states, official=official, byok=byok)]
        # A model's own parameter comes before an endpoint's entry.
        if all(override.valve != "INFINITE_SESSION_BYOK" for override in settings.overrides):
            endpoints = filter(None, (route.endpoint for route in self._offered))
            found += (
                Text(Say.compaction_at_endpoint, source=code_span(name), state=on_or_off(state))
                for name, state in {one.name: one.compaction for one in endpoints}.items()
                if state is not None and state != admin.INFINITE_SESSION_BYOK
            )
        return Finding("✅", sentences(*found, *exceptions_remark(has_exceptions)))

    async def _budgets(self) -> Finding:
        admin, ledger = self._settings.admin, self._worker.ledger(self._settings)
        read_prices(admin.BYOK_PRICES)
        groups = await self._context.host.server.groups(self._context.request.user_id)
        for options in allowances(self._settings, Payer.ADMIN, groups):
            for option in options:
                if any(budget.unit == "USD" for budget in option.budgets):
                    await in_thread(require_prices, self._settings, self._offered, option.valve)
        await ledger.daily(EVERYONE, Payer.ADMIN, utc_today())
        is_set = tidy(admin.USER_BUDGET + admin.GROUP_BUDGETS + admin.TOTAL_BUDGET)
        return (
            Finding("✅", Text(Say.budgets_read))
            if is_set
            else Finding("⚪", Text(Say.budgets_unset))
        )

    async def _libraries(self) -> Finding:
        sandbox = await self._worker.shared(Sandboxes).find(self._settings)
        missing, self._missing_programs = await lacking_in(sandbox, self._settings.state_dir)
        if not missing:
            return Finding("✅", Text(Say.libraries_present))
        return Finding("❌", Text(Say.libraries_missing, command=pip_command(*missing)))

    async def _programs(self) -> Finding:
        uses = {"git": Say.for_git, "pandoc": Say.for_pandoc, "npm": Say.for_node}
        found = [Text(uses[name]) for name in self._missing_programs]
        if found:
            command = apt_command(map(SYSTEM_PACKAGES.__getitem__, self._missing_programs))
            found.append(Text(Say.add_as_root, command=command))
        if not has_pip():
            found.append(Text(Say.no_pip, command=pip_command("pip")))
        return (
            Finding("❔", sentences(*found)) if found else Finding("✅", Text(Say.programs_present))
        )

    async def _renderers(self) -> Finding:
        has_office = await in_thread(has_libreoffice)
        drawer = Text(Say.drawn_by_libreoffice if has_office else Say.drawn_by_renderers)
        usable = await in_thread(usable_libraries, self._settings.state_dir)
        if not (missing := [name for name in DOCUMENT_PINS if name not in usable]):
            return Finding("✅", sentences(drawer, Text(Say.renderers_present)))
        allowed = read_packages(self._settings.admin.PACKAGE_INSTALLS)
        is_allowed = all(may_fetch_library(allowed, name) for name in missing)
        command = pip_command("--no-deps", *map(pin_of, missing))
        obstacles = {
            "OFFLINE_MODE": self._context.host.server.is_offline(),
            "PACKAGE_INSTALLS": not is_allowed,
            "No module named pip": not has_pip(),
        }
        if not (cause := ", ".join(name for name, holds in obstacles.items() if holds)):
            return Finding("✅", sentences(drawer, Text(Say.renderers_fetched, command=command)))
        advice = Text(Say.renderers_missing, cause=cause, command=command)
        return Finding("❌", sentences(drawer, advice))

    async def _retrieval(self) -> Finding:
        capabilities = as_object(self._context.request.model_metadata.get("capabilities"))
        is_searched = capabilities.get("file_context", True)
        found = [Text(Say.retrieval_on if is_searched else Say.retrieval_off)]
        found += [Text(Say.uploads_indexed)] * await self._context.host.server.indexes_uploads()
        return Finding("❔" if is_searched else "✅", sentences(*found))

    async def _shell(self, settings: Settings, has_exceptions: bool) -> Finding:
        (access, *_), others = shell_aspect(settings), exceptions_remark(has_exceptions)
        if access == "off":
            valve = "SHELL_ACCESS" if settings.admin.SHELL_ACCESS == "off" else "ENABLE_AGENT_TOOLS"
            key = Say.shell_only_on_models if has_exceptions else Say.shell_off
            return Finding("✅", Text(key, valve=valve))
        if not wants_sandbox(access, is_admin=False):
            return Finding("✅", sentences(Text(SHELL_FINDINGS[access]), *others))
        read_packages(settings.admin.PACKAGE_INSTALLS)
        sandbox = await self._worker.shared(Sandboxes).find(settings, again=True)
        if sandbox.kind == "none":
            who = Say.no_sandbox_auto if access == "auto" else Say.no_sandbox_unconfined_admins
            raise ServerError(
                Say.no_sandbox, detail=sandbox.problem, who=sentences(Text(who), *others)
            )
        found = [Text(SHELL_FINDINGS[access]), *others, Text(SANDBOX_KINDS[sandbox.kind])]
        hosts = ", ".join(map(code_span, sandbox_hosts(settings.admin.SANDBOX_HOSTS).entries))
        if not sandbox.has_localhost:
            why = Text(Say.no_localhost, detail=code_span(sandbox.problem))
            return Finding("❌", sentences(*found, why))
        reach = Say.reaches_listed if hosts else Say.reaches_nothing
        found.append(
            Text(Say.reaches_public if settings.admin.SANDBOX_NETWORK else reach, hosts=hosts)
        )
        return Finding("✅", sentences(*found))


def exceptions_remark(has_exceptions: bool) -> list[Text]:
    return [Text(Say.models_differ)] if has_exceptions else []


def official_cost(model: Model) -> tuple[bool, float, float]:
    prices = as_object(model.token_prices.get("default"))
    return model == AUTO_MODEL, model.multiplier or 0, prices.get("output_price", 0)


DOCTOR_COMMANDS = {"doctor": Command("(-*deep)?", doctor_command)}
