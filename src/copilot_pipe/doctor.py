"""Doctor: an admin's check of runtime, credentials, endpoints and sandbox. It spends nothing."""

from __future__ import annotations

from collections.abc import Awaitable

from .catalog import Catalog
from .commands import code_span
from .compaction import read_thresholds
from .endpoints import named_endpoint_fields
from .errors import PipeError
from .install import SDK_VERSION
from .keeper import Keeper
from .listing import list_endpoint
from .reply import Reply
from .sandbox import checked_sandbox
from .settings import Settings
from .texts import Text


class Doctor:
    def __init__(self, settings: Settings, keeper: Keeper, catalog: Catalog, reply: Reply) -> None:
        self.settings = settings
        self.keeper = keeper
        self.catalog = catalog
        self.reply = reply

    async def examine(self) -> None:
        if not self.reply.request.is_admin:
            raise PipeError("admins_only")
        has_runtime = await self._check("check_runtime", self._runtime())
        if has_runtime:
            await self._check("check_copilot", self._copilot())
        await self._check("check_endpoint", self._endpoint(""))
        try:
            names = list(named_endpoint_fields(self.settings.admin))
        except PipeError as failure:
            self._report("❌", "check_endpoint", failure.text)
            names = []
        for name in names:
            await self._check("check_endpoint", self._endpoint(name))
        await self._check("check_compaction", self._compaction())
        if has_runtime:
            await self._check("check_shell", self._shell())

    async def _check(self, title: str, check: Awaitable[Text | None]) -> bool:
        try:
            finding = await check
        except (PipeError, OSError) as error:
            failure = (
                error.text if isinstance(error, PipeError) else Text("disk_failed", detail=error)
            )
            self._report("❌", title, failure)
            return False
        self._report("✅" if finding else "⚪", title, finding or Text(f"{title}_unset"))
        return True

    def _report(self, mark: str, title: str, finding: Text) -> None:
        quoted = {
            k: code_span(str(v)) for k, v in finding.values.items() if k in ("words", "detail")
        }
        words = self.reply.render(Text(finding.key, **finding.values | quoted))
        self.reply.text(f"- {mark} **{self.reply.render(Text(title))}**: {words}\n")

    async def _runtime(self) -> Text:
        async with self.keeper.lease(self.settings, self.reply.downloading) as pool:
            version = (await pool.runtime.client.get_status()).version
            path = code_span(str(pool.runtime.executable))
            return Text("runtime_works", version=version, sdk=SDK_VERSION, path=path)

    async def _copilot(self) -> Text | None:
        if not self.settings.github_token:
            return None
        models = await self.catalog.fetch_official(self.settings)
        return Text("source_works", source="GitHub Copilot", count=len(models))

    async def _endpoint(self, name: str) -> Text | None:
        if not (endpoint := self.settings.endpoint(name)):
            return None
        self.reply.secrets += endpoint.secrets
        if endpoint.dialect == "azure" and endpoint.models:
            return Text("azure_unchecked", source=code_span(endpoint.label))
        models = await list_endpoint(self.keeper.http, endpoint)
        known = {"", *(model.lower() for model in (*models, *endpoint.models))}
        if unknown := endpoint.windows.keys() - known:
            raise PipeError(
                "unknown_window_model", model=code_span(min(unknown)), source=endpoint.label
            )
        return Text("source_works", source=code_span(endpoint.label), count=len(models))

    async def _compaction(self) -> Text:
        read_thresholds(self.settings)
        valves = (self.settings.admin.INFINITE_SESSION, self.settings.admin.INFINITE_SESSION_BYOK)
        official, byok = (Text("on" if enabled else "off") for enabled in valves)
        return Text("compaction_states", official=official, byok=byok)

    async def _shell(self) -> Text:
        access = self.settings.admin.SHELL_ACCESS
        if access in ("off", "unconfined_everyone"):
            return Text(f"shell_{access}")
        async with self.keeper.lease(self.settings) as pool:
            sandbox = await checked_sandbox(pool, again=True)
        if sandbox.problem:
            raise PipeError("no_sandbox", detail=sandbox.problem, who=Text(f"no_sandbox_{access}"))
        return Text(f"shell_{access}", state=Text("on" if sandbox.network else "off"))
