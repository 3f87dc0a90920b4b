"""What a running reply was allowed when it began, and whether that still holds.

A lower budget reaches the reply's meter, which pauses it at its next request. Any other loss ends
the reply, because its tools and commands were set up under the earlier rights.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from copilot_pipe.catalog.menu import is_host_model_offered
from copilot_pipe.compaction.gate import CompactionDecision
from copilot_pipe.config.endpoint_entries import HostConnection
from copilot_pipe.config.overrides import ParameterLayer
from copilot_pipe.config.parsing import read_list
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import ANYONES_CHOICE, VALVE_SCOPES, AdminValves
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import PipeError, RightEndedError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.server import Account
from copilot_pipe.providers.credentials import copilot_account, find_endpoint, host_endpoints
from copilot_pipe.providers.routes import Route
from copilot_pipe.signin.sign_in import SignIns
from copilot_pipe.spend.ceilings import rejection_reason
from copilot_pipe.spend.meter import Meter
from copilot_pipe.workspace.quota import limit_bytes

# The next valves bind a request to a model, so each is judged for the reply's models.
REQUEST_VALVES = (
    *("MAX_MULTIPLIER", "MAX_PRICE", "MAX_REQUESTS_PER_TURN", "EXCLUDE_KEYWORDS", "TIMEOUT"),
    *("INFINITE_SESSION", "INFINITE_SESSION_BYOK", "ENABLE_JOB_WAKING"),
)
# What the next valves give has no narrower value, so any change may take it away.
GRANTING_VALVES = ("CUSTOM_ENV_VARS", "GIT_HOSTS", "GH_HOST")
LISTING_VALVES = ("SANDBOX_HOSTS", "PACKAGE_INSTALLS")  # Only an added entry takes nothing away.


def narrowed_valves(before: Settings, now: Settings) -> Iterator[str]:
    """Name the valves that allow the agent less than they did."""
    for old, new in ((before.admin, now.admin), (before.user, now.user)):
        for name, value in old:
            scope, latest = VALVE_SCOPES.get(name, ANYONES_CHOICE), getattr(new, name)
            if latest == value or scope is ANYONES_CHOICE or name in REQUEST_VALVES:
                continue
            if name in LISTING_VALVES and {*read_list(value)} <= {*read_list(latest)}:
                continue
            if name in (*GRANTING_VALVES, *LISTING_VALVES) or scope.narrow(value, latest) != value:
                yield name
    if limit_bytes(now.admin.USER_STORAGE_MB) < limit_bytes(before.admin.USER_STORAGE_MB):
        yield "USER_STORAGE_MB"
    if before.user.GH_TOKEN.strip() not in ("", now.user.GH_TOKEN.strip()):
        yield "GH_TOKEN"


def credential(route: Route, settings: Settings, connections: Sequence[HostConnection]) -> str:
    """Identify the key with which these settings allow the route's model. Blank means none."""
    if not (used := route.endpoint):
        account = copilot_account(settings)
        return account.identity if account else ""
    if used.connection:
        offered = connections if is_host_model_offered(settings, route.host_id) else ()
        found = next((e for e in host_endpoints(offered) if e.identity == used.identity), None)
    else:
        found = find_endpoint(settings, used.name)
    if not found or route.model.id not in (found.models or [route.model.id]):
        return ""
    return found.identity + (settings.admin.USER_ENDPOINT_HOSTS if used.is_at_users_address else "")


def require_route(
    route: Route, before: Settings, now: Settings, connections: Sequence[HostConnection]
) -> None:
    """Raise unless the model may still be asked as it was. It blocks."""
    first = [route.endpoint.connection] if route.endpoint and route.endpoint.connection else []
    if credential(route, now, connections) != credential(route, before, first):
        raise RightEndedError(Say.key_changed, source=route.source.label)
    if refusal := rejection_reason(now, route.source, route.model):
        raise refusal


@dataclass(repr=False, eq=False)
class RunningReply:
    context: RequestContext  # Its settings are those that the reply began with.
    meter: Meter
    deadline: asyncio.Timeout
    reason: PipeError | None = None  # The reply was ended for this.
    decide_gate: Callable[[Settings], CompactionDecision] | None = None  # Set with the route.
    is_job: bool = False  # It holds the commands that a reply has left running.
    models_read_at: float = field(default_factory=time.monotonic)
    _layers: Sequence[ParameterLayer] | None = None
    _usable: set[str] = field(default_factory=set)

    @property
    def host_models(self) -> list[str]:
        """The ids of the models that it has asked on the host's own connections."""
        routes = self.meter.routes.values()
        return [route.host_id for route in routes if route.endpoint and route.endpoint.connection]

    def end(self, reason: PipeError) -> None:
        if not self.reason:
            self.reason = reason
            self.deadline.reschedule(0)

    async def review(
        self, valves: AdminValves, account: Account | None, connections: Sequence[HostConnection]
    ) -> None:
        """Raise if the reply has lost a right. `account` is its user's, as it is stored now."""
        context = self.context
        request, before = context.request, context.settings
        if not account or (request.is_admin and not account.is_admin):
            raise RightEndedError(Say.account_changed)
        layers = before.layers if self._layers is None else (*self._layers, before.layers[-1])
        now = reduce(
            Settings.under, layers, replace(before.shared, admin=valves, user=account.valves)
        )
        if before.sign_in and before.sign_in.access_token:
            sign_ins = SignIns(now, request.user_id, context.host.server.secret_key(), context.http)
            if await sign_ins.login() != before.sign_in.login:
                raise RightEndedError(Say.signed_out_meanwhile)
        self.meter.settings = now = replace(now, sign_in=before.sign_in)
        has_tools = self.meter.routes or self.is_job
        if has_tools and (names := ", ".join(dict.fromkeys(narrowed_valves(before, now)))):
            raise RightEndedError(Say.right_narrowed, valves=names)
        if (
            self.decide_gate
            and (gate := self.decide_gate(before)).enabled
            and not self.decide_gate(now).enabled
        ):
            raise RightEndedError(Say.right_narrowed, valves=gate.valve)
        for route in list(self.meter.routes.values()):
            await in_thread(require_route, route, before, now, connections)

    async def read_models(self) -> None:
        """Read what takes queries for each reply: its models' rights, and its user's groups."""
        request, models = self.context.request, self.context.host.models
        self.models_read_at = time.monotonic()
        self._layers = await models.stored_layers(request)
        self.meter.forget_groups()
        on_connections = self.host_models
        for model_id in {
            request.body["model"],
            request.metadata.get("model_id") or "",
            *on_connections,
        } - {""}:
            try:
                await models.require_access(request, model_id)
                self._usable.add(model_id)
            except PipeError:
                # A task or another function can use a model that the user never had a right to.
                if model_id in self._usable or model_id in on_connections:
                    raise
