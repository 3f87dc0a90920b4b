"""Signing in with GitHub's device flow, and keeping the token current.

https://docs.github.com/en/apps/oauth-apps/building-oauth-apps/authorizing-oauth-apps#device-flow
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import fcntl
import hmac
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import aiohttp

from copilot_pipe.config.parsing import read_value
from copilot_pipe.config.settings import Settings, SignIn
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import file_lock, try_flock, write_durably
from copilot_pipe.core.errors import (
    KeyRefusedError,
    PipeError,
    SignInError,
    SignInNeededError,
    TokenRefusedError,
    UnreachableError,
    log,
)
from copilot_pipe.core.json_values import Json, as_count, as_object, dump_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.providers.sources import CopilotAccount
from copilot_pipe.signin.api import GitHubClient, github_folder

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
SLOW_DOWN_SECONDS = 5
# A refresh ends the old token, so it is early only while no other reply is using that.
EARLY_REFRESH_SECONDS = 2 * 3_600
LATE_REFRESH_SECONDS = 120


class SignIns:
    """One user's sign-in to the admin's app. The plain methods block."""

    def __init__(
        self, settings: Settings, user_id: str, secret: str, http: aiohttp.ClientSession
    ) -> None:
        self._settings, self._user_id, self._secret, self._http = settings, user_id, secret, http
        self.client_id = read_value(settings.admin.GH_CLIENT_ID)
        self._file = github_folder(settings, user_id) / "sign-in-1"  # The number is the format's.

    async def start(self, more_scope: str = "") -> Json:
        """Give the code for the user to enter, where to enter it, and how to wait for that."""
        if not self._secret:
            raise SignInError(Say.sign_in_failed, detail="no WEBUI_SECRET_KEY")
        # A GitHub App ignores the scope, and has the permissions that it was registered with.
        code = await self._post("device/code", scope=f"repo {more_scope}".strip())
        if "device_code" not in code:
            raise sign_in_failure(code)
        return code

    async def finish(self, code: Json) -> SignIn:
        """Wait for the user, and store their token."""
        interval, deadline = code["interval"], time.monotonic() + code["expires_in"]
        asked = {"device_code": code["device_code"], "grant_type": DEVICE_GRANT}
        was_signed_in = await self.login()
        while time.monotonic() < deadline:
            await asyncio.sleep(interval)
            # Replies side by side each show a code, and one of them is enough.
            if not was_signed_in and (other := await self.stored()):
                return other
            try:
                answer = await self._post("oauth/access_token", **asked)
            except UnreachableError as failure:
                log.warning("A sign-in goes on waiting: %s", failure)
                continue
            if token := answer.get("access_token"):
                github = GitHubClient(self._settings.github_url, self._http, token)
                if "login" not in (user := as_object(await github.request(github.api / "user"))):
                    raise sign_in_failure(user)
                async with file_lock(self._file.with_name("change.lock")):
                    return await in_thread(self._store, user["login"], answer)
            if answer.get("error") == "slow_down":
                interval = answer.get("interval") or interval + SLOW_DOWN_SECONDS
            elif answer.get("error") != "authorization_pending":
                raise sign_in_failure(answer)
        raise SignInError(Say.sign_in_expired)

    async def stored(self) -> SignIn | None:
        """Give the sign-in as it is, without refreshing it, unless it has ended."""
        sign_in = await in_thread(self._read) if self.client_id else None
        return sign_in if sign_in and sign_in.access_token else None

    async def login(self) -> str:
        """Name the account that the user is signed in to now, if there is one."""
        return sign_in.login if (sign_in := await self.stored()) else ""

    async def refresh(self) -> None:
        async with self.in_use():
            pass

    async def forget(self) -> bool:
        """Delete the stored sign-in, and tell whether there was one."""
        async with file_lock(self._file.with_name("change.lock")):
            if was_there := await in_thread(self._file.exists):
                await in_thread(self._file.unlink)
        return was_there

    @contextlib.asynccontextmanager
    async def in_use(self) -> AsyncIterator[Settings]:
        """Yield the settings with the user's sign-in, for the length of one reply."""
        if not self.client_id or not await in_thread(self._file.exists):
            yield self._settings
            return
        with await in_thread(lambda: self._file.with_name("use.lock").open("wb")) as use:
            # A refresh token works once, so workers take turns and Stop waits for the new one.
            async with file_lock(self._file.with_name("change.lock")):
                margin = EARLY_REFRESH_SECONDS if try_flock(use.fileno()) else LATE_REFRESH_SECONDS
                fcntl.flock(use, fcntl.LOCK_SH)
                sign_in = await finish_despite_stop(self._current(margin))
            try:
                yield replace(self._settings, sign_in=sign_in)
            except (TokenRefusedError, KeyRefusedError) as error:
                if isinstance(error, KeyRefusedError) and error.subject != CopilotAccount.label:
                    raise
                raise SignInNeededError(Say.sign_in_ended) from None

    async def _current(self, margin: int) -> SignIn | None:
        old = await in_thread(self._read)
        if not (old and old.refresh_token and old.expires_at - time.time() < margin):
            return old
        asked = {"grant_type": "refresh_token", "refresh_token": old.refresh_token}
        try:
            answer = await self._post("oauth/access_token", **asked)
        except UnreachableError as failure:
            log.warning("A sign-in could not be refreshed, and is tried again later: %s", failure)
            return old
        if answer.get("access_token") or answer.get("error") == "bad_refresh_token":
            return await in_thread(self._store, old.login, answer)
        log.warning("A sign-in could not be refreshed: %s", sign_in_failure(answer))
        return old

    async def _post(self, path: str, **form: str) -> Json:
        github = GitHubClient(self._settings.github_url, self._http)
        form["client_id"] = self.client_id
        return as_object(await github.request(github.web / "login" / path, data=form))

    def _cipher(self) -> Any:
        """Its key is this user's at this GitHub, so the token can go to no other."""
        from cryptography.fernet import Fernet

        purpose = dump_json([self._user_id, str(self._settings.github_url)])
        return Fernet(
            base64.urlsafe_b64encode(hmac.digest(self._secret.encode(), purpose, "sha256"))
        )

    def _store(self, login: str, answer: Json) -> SignIn:
        expires_at = time.time() + as_count(answer.get("expires_in"))
        sign_in = SignIn.model_validate(answer | {"login": login, "expires_at": expires_at})
        write_durably(self._file, self._cipher().encrypt(sign_in.model_dump_json().encode()))
        return sign_in

    def _read(self) -> SignIn | None:
        from cryptography.fernet import InvalidToken

        try:
            return SignIn.model_validate_json(self._cipher().decrypt(self._file.read_bytes()))
        except FileNotFoundError:
            return None
        except InvalidToken:  # The server's secret or GH_HOST has changed.
            return SignIn()


def sign_in_failure(answer: Json) -> PipeError:
    # GitHub's documentation gives both names for an expired code.
    if (error := answer.get("error")) in ("expired_token", "token_expired"):
        return SignInError(Say.sign_in_expired)
    if error in ("slow_down", "too_many_requests"):
        return SignInError(Say.sign_in_busy)
    if error == "access_denied":
        return SignInError(Say.sign_in_refused)
    return SignInError(Say.sign_in_failed, detail=code_span(error or answer.get("message")))
