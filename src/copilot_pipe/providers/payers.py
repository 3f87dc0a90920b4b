"""Whether a user's endpoint is really their own, and whether their key is really what pays."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import aiohttp

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import AccessError, KeyRefusedError, PipeError, SourceError, log
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.addresses import is_public, look_up_host, pinned_endpoint, server_names
from copilot_pipe.providers.credentials import find_endpoint
from copilot_pipe.providers.dialects.table import dialect_of
from copilot_pipe.providers.listing import fetch_from
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.sources import Endpoint

MADE_UP_KEY = "sk-not-a-real-key"
KEY_CHECK_SECONDS = 600


def admins_endpoints(settings: Settings) -> Iterator[Endpoint]:
    for name in ("", *settings.named_entries):
        try:
            yield from filter(None, [find_endpoint(settings.shared, name)])
        except PipeError as failure:
            log.debug("An endpoint of the admin's cannot be read: %s", failure)


async def refuses_made_up_key(http: aiohttp.ClientSession, endpoint: Endpoint) -> bool:
    """Some servers list their models to anyone, so a chat with no model and no message follows."""
    dialect = dialect_of(Route.to(Model(id=""), endpoint))
    headers = dialect.key_header(MADE_UP_KEY)
    probed = replace(endpoint, root=endpoint.root.with_query(None), headers=headers)
    chat = dialect.inference_url(probed, "none", probed.wire)
    for url, body in ((probed.url("models"), None), (chat, {"model": ""})):
        try:
            await fetch_from(http, probed, url, body)
        except KeyRefusedError:
            return True
        except SourceError as failure:
            if failure.status in (408, 429, 502, 503, 504):  # The server may not have seen the key.
                raise
    return False


@dataclass(repr=False)
class PayerCheck:
    """One worker's. It remembers which of the admin's servers check keys."""

    http: Callable[[], aiohttp.ClientSession]
    _verdicts: dict[str, tuple[bool, float]] = field(default_factory=dict)

    async def judged(
        self, settings: Settings, own: Endpoint, connections: list[Endpoint]
    ) -> Endpoint:
        """The user's endpoint, or the admin's if it is that server and takes any key."""
        addresses = await look_up_host(own.root)
        if own.is_at_users_address:
            own = pinned_endpoint(own, addresses, settings.admin.USER_ENDPOINT_HOSTS)
        names = server_names(own.root, addresses)
        for admins in (*admins_endpoints(settings), *connections):
            if admins.root.port != own.root.port:
                continue
            if not names & server_names(admins.root, await look_up_host(admins.root)):
                continue
            # A provider on the internet that has given the admin a key is sure to check keys.
            is_hosted = own.root.scheme == "https" and all(map(is_public, addresses))
            has_own_key = own.headers and not own.headers.items() <= admins.headers.items()
            if has_own_key and ((is_hosted and admins.headers) or await self._checks_keys(admins)):
                continue
            if admins.name or admins.connection:
                raise AccessError(Say.admins_server, source=own.label)
            # The user's key still goes out, so that a wrong verdict spends nothing of the admin's.
            theirs = replace(admins, root=admins.root.with_query(None), headers=own.headers)
            return theirs if has_own_key else admins
        return own

    async def _checks_keys(self, endpoint: Endpoint) -> bool:
        verdict, until = self._verdicts.get(endpoint.identity, (False, 0.0))
        if time.monotonic() >= until:
            verdict = await refuses_made_up_key(self.http(), endpoint)
            self._verdicts[endpoint.identity] = verdict, time.monotonic() + KEY_CHECK_SECONDS
        return verdict
