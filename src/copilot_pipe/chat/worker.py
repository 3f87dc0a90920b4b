"""What one worker of the host keeps between messages, and the upkeep of it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from copilot_pipe.catalog.menu import MenuBuilder
from copilot_pipe.catalog.model_lists import BRIEF_WAIT, ModelLists
from copilot_pipe.catalog.routing import Router
from copilot_pipe.chat.branch_files import StoredChats
from copilot_pipe.clients.factory import ClientFactory
from copilot_pipe.config.parsing import tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import Result, SharedTask, TaskSet, in_thread
from copilot_pipe.core.errors import PipeError, RightEndedError, ServerError, log
from copilot_pipe.core.json_values import as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import CommandSyntax
from copilot_pipe.openwebui.host import Host
from copilot_pipe.openwebui.journal import restore_replies
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.providers.http import new_http_session
from copilot_pipe.providers.payers import PayerCheck
from copilot_pipe.sdk.manager import RuntimeManager
from copilot_pipe.spend.ledger import Ledger
from copilot_pipe.spend.ledger_tables import LedgerTables
from copilot_pipe.spend.meter import Meter
from copilot_pipe.upkeep.deleted_users import sweep_users, users_on_disk
from copilot_pipe.upkeep.migrations import name_ledger_users
from copilot_pipe.upkeep.requirements import Requirements
from copilot_pipe.upkeep.rights import RunningReply
from copilot_pipe.upkeep.sweep import sweep_state

TICK_SECONDS = 1.0
MODEL_READINGS_PER_TICK = 8  # Each takes several queries, so many replies take turns.
JOB_READING_SECONDS = 10  # A job asks no model, so its models are read less often.
RECOVERY_SECONDS = 5
SWEEP_SECONDS = 600
MAX_REPLIES = 256  # Each running reply holds a connection, and perhaps a session.
MAX_REPLIES_PER_USER = 64


class Worker:
    def __init__(
        self,
        host: Host,
        pipe: object,
        commands: CommandSyntax,
        recover_features: Callable[[Worker, Settings], Awaitable[None]],
    ) -> None:
        self.host, self._recover_features = host, recover_features
        self.long_work = TaskSet()  # This outlives its reply, and ends with the worker.
        self.chats = StoredChats(host.chats, commands)
        self.requirements = Requirements(host.server)
        self.runtimes = RuntimeManager(self.http, self.requirements.mend)
        self.lists = ModelLists(self.runtimes, self.http)
        self.payers = PayerCheck(self.http)
        self.menus = MenuBuilder(host, self.lists, self.http)
        self.background_tasks = TaskSet()
        self._has_translated = False
        self._pipe = pipe
        self._http: aiohttp.ClientSession | None = None
        self._janitor: SharedTask[None] = SharedTask()
        self._upkeep: dict[str, SharedTask[None]] = defaultdict(SharedTask)
        self._replies: dict[Reply, RunningReply] = {}
        self._settings: Settings | None = None  # The sweep uses the latest reply's settings.
        self._recovery_settings: Settings | None = None
        self._ledgers: dict[Path, Ledger] = {}
        self._shared: dict[type[Any], Any] = {}

    def shared(self, kind: type[Result]) -> Result:
        """Give the one instance in which a feature keeps its state between messages."""
        state: Result = self._shared.get(kind) or self._shared.setdefault(kind, kind())
        return state

    async def recover(self, settings: Settings) -> None:
        """Put into their chats what dead workers have left. A page's load waits briefly for it."""
        self._recovery_settings = settings
        await asyncio.wait([self._start_upkeep(self._recover)], timeout=BRIEF_WAIT)

    def translate_valves_once(self) -> None:
        if not self._has_translated:
            self._has_translated = True
            self.background_tasks.add(self.host.server.store_valve_texts())

    def ledger(self, settings: Settings) -> Ledger:
        if settings.state_dir not in self._ledgers:
            server = self.host.server
            tables = LedgerTables(server.database(settings.state_dir), server.function_id)
            self._ledgers[settings.state_dir] = Ledger(settings.state_dir, tables)
        return self._ledgers[settings.state_dir]

    def running(self, context: RequestContext) -> RunningReply:
        return self._replies[context.reply]

    def router(self, context: RequestContext) -> Router:
        return Router(context, self.lists, self.runtimes, self.menus, self.payers)

    def clients(self, context: RequestContext) -> ClientFactory:
        return ClientFactory(context, self.running(context).meter, self.runtimes)

    def http(self) -> aiohttp.ClientSession:
        if not self._http:
            self._http = new_http_session(self.host.server.tls())
            self._janitor.start(self._look_after)
        return self._http

    @contextlib.asynccontextmanager
    async def serving(self, context: RequestContext) -> AsyncIterator[None]:
        """Admit a reply, and end it if it loses a right meanwhile."""
        request, settings = context.request, context.settings
        own = sum(reply.request.user_id == request.user_id for reply in self._replies)
        if len(self._replies) >= MAX_REPLIES or own >= MAX_REPLIES_PER_USER:
            raise ServerError(Say.too_many_replies).with_status(429)
        self._settings = self._recovery_settings = settings.shared
        groups = partial(self.host.server.groups, request.user_id)
        who = request.is_admin, as_text(request.user.get("name"))
        meter = Meter(settings, request.user_id, context.usage, self.ledger(settings), groups, *who)
        running = self._replies[context.reply] = RunningReply(context, meter, asyncio.timeout(None))
        try:
            async with running.deadline:
                yield
        except TimeoutError:
            if not (running.reason and running.deadline.expired()):
                raise
            raise running.reason from None
        finally:
            del self._replies[context.reply]

    async def close(self) -> None:
        await asyncio.sleep(0)  # A task that is cancelled before it starts skips its `finally`.
        await self.long_work.cancel()
        await self._janitor.cancel()

    async def _look_after(self) -> None:
        """This loop waits only for the clock, so slow upkeep cannot keep a frozen runtime alive."""
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                if (
                    self.host.server.is_unloaded(self._pipe)
                    and not self._replies
                    and not self.runtimes.is_busy
                ):
                    return
                self.runtimes.tick()
                if self._replies or self.runtimes.folders:
                    self._start_upkeep(self._enforce_rights)
                if (
                    time.monotonic() - self._upkeep[self._recover.__name__].started_at
                    > RECOVERY_SECONDS
                ):
                    self._start_upkeep(self._recover)
                swept_at = self._upkeep[self._sweep.__name__].started_at
                if self._settings and time.monotonic() - swept_at > SWEEP_SECONDS:
                    self._start_upkeep(self._sweep)
        finally:
            for job in self._upkeep.values():
                await job.cancel()
            for ledger in self._ledgers.values():
                await ledger.close()
            await self.lists.close()
            await self.runtimes.close()
            http, self._http = self._http, None
            if http:
                await http.close()

    def _start_upkeep(self, job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def logged() -> None:
            try:
                await job()
            except Exception:
                log.exception("The upkeep of the Copilot pipe failed; it will be tried again")

        return self._upkeep[job.__name__].start(logged)

    async def _recover(self) -> None:
        if settings := self._recovery_settings:
            await restore_replies(settings.state_dir, self.host.later)
            await self._recover_features(self, settings)

    async def _enforce_rights(self) -> None:
        """Every worker reads the same database and disk, so a right ends on all of them."""
        server, replies = self.host.server, list(self._replies.values())
        if await server.is_switched_off():
            self.runtimes.retire()
            for running in self._replies.values():
                running.end(RightEndedError(Say.switched_off))
        if not (replies := [running for running in replies if self._is_running(running)]):
            return
        valves = await server.stored_valves(self._pipe)
        accounts = await server.accounts([running.context.request for running in replies])
        connections = await self.host.connections.enabled() if tidy(valves.HOST_MODELS) else []
        replies.sort(key=lambda running: running.models_read_at)
        for place, running in enumerate(replies):
            try:
                is_fresh = time.monotonic() - running.models_read_at < JOB_READING_SECONDS
                if place < MODEL_READINGS_PER_TICK and not (running.is_job and is_fresh):
                    await running.read_models()
                await running.review(
                    valves, accounts.get(running.context.request.user_id), connections
                )
            except PipeError as loss:
                if self._is_running(running):
                    running.end(loss)

    def _is_running(self, running: RunningReply) -> bool:
        return running.context.reply in self._replies and not running.reason

    async def _sweep(self) -> None:
        for folder in self.runtimes.folders:
            await in_thread(folder.touch)
        for ledger in self._ledgers.values():
            ledger.store_spooled()  # A worker that died may have left entries.
        if self._settings:
            await sweep_state(self._settings, self.chats)
            await self._sweep_users(self._settings)

    async def _sweep_users(self, settings: Settings) -> None:
        found = await in_thread(users_on_disk, settings)
        if names := await self.host.server.user_names():
            await sweep_users(settings, found, names)
            await in_thread(name_ledger_users, self.ledger(settings).tables, names)
            await self.host.files.remove_orphans()
