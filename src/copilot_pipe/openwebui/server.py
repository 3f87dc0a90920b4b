"""The host as a server: its version, folders, database and users, and our function in it."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from copilot_pipe.config.amounts import group_key
from copilot_pipe.config.valves import AdminValves, PersonalValves, masked, valve_groups
from copilot_pipe.core.database import Database, Query
from copilot_pipe.core.errors import ServerError
from copilot_pipe.core.json_values import Json, as_object, as_text
from copilot_pipe.core.languages.chinese_valves import (
    CHINESE_ADMIN_VALVES,
    CHINESE_GROUPS,
    CHINESE_USER_VALVES,
)
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import WebUIPart, host_query, run_statement
from copilot_pipe.openwebui.request import ChatRequest

OLDEST_HOST = (0, 12)


@dataclass(frozen=True, repr=False)
class Account:
    """A user who may use the server."""

    is_admin: bool
    valves: PersonalValves


class HostServer:
    function_id = ""
    is_http = False  # API callers reach the pipe through the host's web framework.

    def is_offline(self) -> bool:
        return False

    def pip_options(self) -> list[str]:
        return []

    def install(self, requirements: list[str]) -> None:
        """Install them as the host does on Save, unless that is turned off. It blocks."""

    async def indexes_uploads(self) -> bool:
        return False

    def data_dir(self) -> Path:
        return Path(os.environ.get("DATA_DIR") or Path.home() / ".copilot-sdk-pipe").absolute()

    def private_paths(self) -> tuple[Path, ...]:
        """Where the host keeps secrets and user data, besides its environment."""
        return self.data_dir(), Path.cwd() / ".webui_secret_key", Path.cwd() / ".env"

    def secret_key(self) -> str:
        """Return the key with which users' sign-ins are encrypted."""
        return os.environ.get("WEBUI_SECRET_KEY", "")

    def tls(self) -> ssl.SSLContext | bool:
        return True

    def database(self, state_dir: Path) -> Database:
        return Database(state_dir / "ledger.db")

    def require_recent(self) -> None:
        """Raise if the host is too old."""

    def is_unloaded(self, pipe: object) -> bool:
        return False

    async def is_switched_off(self) -> bool:
        return False

    async def stored_valves(self, pipe: Any) -> AdminValves:
        """Give the admin's valves as they are now, whichever worker has saved them."""
        valves: AdminValves = pipe.valves
        return valves

    async def accounts(self, requests: Iterable[ChatRequest]) -> dict[str, Account]:
        """Give these requests' users as they are now. Those who were shut out are missing."""
        return {
            one.user_id: Account(one.is_admin, one.user.get("valves") or PersonalValves())
            for one in requests
        }

    async def default_language(self) -> str:
        return "en"

    async def store_valve_texts(self) -> None:
        """Have the valves shown in other languages too."""

    async def groups(self, user_id: str) -> dict[str, bool]:
        """Map each group's `group_key` to whether the user is a member."""
        return {}

    async def admin_ids(self) -> list[str]:
        """The oldest account comes first."""
        return []

    async def user_names(self) -> dict[str, str]:
        """Map every user's id to their name. It is empty where nobody keeps a list of users."""
        return {}


class WebUIDatabase(Database):
    def __init__(self, schema: str | None) -> None:
        self._schema = schema

    def table(self, name: str) -> str:
        return f'"{self._schema}".{name}' if self._schema else name

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Query]:
        from sqlalchemy import text

        with webui.engine.begin() as connection:

            def query(statement: str, values: Json) -> list[Sequence[Any]]:
                result = connection.execute(text(statement), values)
                return list(result) if result.returns_rows else []

            yield query


class WebUIServer(WebUIPart, HostServer):
    is_http = True

    def is_offline(self) -> bool:
        return bool(self.env.OFFLINE_MODE)

    def pip_options(self) -> list[str]:
        return [*self.env.PIP_OPTIONS, *self.env.PIP_PACKAGE_INDEX_OPTIONS]

    def install(self, requirements: list[str]) -> None:
        webui.install_frontmatter_requirements(", ".join(requirements))

    @host_query
    async def indexes_uploads(self) -> bool:
        return not await webui.Config.get("rag.bypass_embedding_and_retrieval")

    def data_dir(self) -> Path:
        return Path(self.env.DATA_DIR)

    def private_paths(self) -> tuple[Path, ...]:
        return *super().private_paths(), Path(self.env.BASE_DIR) / ".env"

    def secret_key(self) -> str:
        return str(self.env.OAUTH_SESSION_TOKEN_ENCRYPTION_KEY)

    def tls(self) -> ssl.SSLContext | bool:
        context: ssl.SSLContext | bool = self.env.AIOHTTP_CLIENT_SESSION_SSL
        return context

    def database(self, state_dir: Path) -> Database:
        return WebUIDatabase(self.env.DATABASE_SCHEMA)

    def require_recent(self) -> None:
        if tuple(map(int, re.findall(r"\d+", self.env.VERSION))) < OLDEST_HOST:
            needed = ".".join(map(str, OLDEST_HOST))
            raise ServerError(Say.old_host, found=self.env.VERSION, needed=needed)

    def is_unloaded(self, pipe: object) -> bool:
        """The host has no unload hook, but saving or deleting a function drops it from a cache."""
        main = sys.modules.get("open_webui.main")
        return main is not None and pipe not in main.app.state.FUNCTIONS.values()

    @host_query
    async def is_switched_off(self) -> bool:
        """The host goes on calling a function that is off, for as long as its models are cached."""
        from sqlalchemy import select

        # The host's own query would load all our source.
        found = await run_statement(
            select(webui.Function.is_active).where(webui.Function.id == self.function_id)
        )
        return not found.scalar()  # A deleted function has no row.

    @host_query
    async def stored_valves(self, pipe: Any) -> AdminValves:
        from sqlalchemy import select

        # The host's own query answers a failure of the database as if no valve were set.
        found = await run_statement(
            select(webui.Function.valves).where(webui.Function.id == self.function_id)
        )
        stored = webui.decrypt_valves(found.scalar()).items()
        return AdminValves(**{name: value for name, value in stored if value is not None})

    @host_query
    async def accounts(self, requests: Iterable[ChatRequest]) -> dict[str, Account]:
        from sqlalchemy import select

        def valves(settings: object) -> PersonalValves:
            stored = as_object(as_object(as_object(settings).get("functions")).get("valves"))
            try:
                return PersonalValves(**webui.decrypt_valves(stored.get(self.function_id)))
            except ValidationError:  # The host gives a reply the defaults then, and logs why.
                return PersonalValves()

        query = select(webui.User.id, webui.User.role, webui.User.settings).where(
            webui.User.id.in_({one.user_id for one in requests}),
            webui.User.role.in_(webui.VERIFIED_USER_ROLES),
        )
        rows = await run_statement(query)
        return {key: Account(role == "admin", valves(settings)) for key, role, settings in rows}

    @host_query
    async def default_language(self) -> str:
        """The host asks for the menu without saying for whom."""
        return as_text(await webui.Config.get("ui.default_locale")) or "en"

    @host_query
    async def store_valve_texts(self) -> None:
        """The host translates valves from the function's row. What an admin has put there stays."""
        from sqlalchemy import select, update

        ours = webui.Function.id == self.function_id
        meta = as_object((await run_statement(select(webui.Function.meta).where(ours))).scalar())
        languages = as_object(meta.get("i18n"))
        chinese = chinese_valve_texts("valves", AdminValves, CHINESE_ADMIN_VALVES)
        chinese |= chinese_valve_texts("user_valves", PersonalValves, CHINESE_USER_VALVES)
        chinese |= as_object(languages.get("zh-CN"))
        if chinese != languages.get("zh-CN"):
            translated = meta | {"i18n": languages | {"zh-CN": chinese}}
            await run_statement(update(webui.Function).where(ours).values(meta=translated))

    @host_query
    async def groups(self, user_id: str) -> dict[str, bool]:
        theirs = await webui.Groups.get_groups_by_member_id(user_id, include_inherited=True)
        groups = {group_key(group.name): False for group in await webui.Groups.get_all_groups()}
        return groups | {group_key(group.name): True for group in theirs}

    @host_query
    async def admin_ids(self) -> list[str]:
        from sqlalchemy import select

        admins = select(webui.User.id).where(webui.User.role == "admin")
        return list((await run_statement(admins.order_by(webui.User.created_at))).scalars())

    @host_query
    async def user_names(self) -> dict[str, str]:
        from sqlalchemy import select

        return dict((await run_statement(select(webui.User.id, webui.User.name))).all())


def chinese_valve_texts(prefix: str, valves: type[BaseModel], table: dict[str, str]) -> Json:
    texts, groups = {}, valve_groups(valves)
    for name, description in table.items():
        texts[f"{prefix}.{name}.title"] = f"{CHINESE_GROUPS[groups[name]]} · {name}"
        texts[f"{prefix}.{name}.description"] = masked(valves, name, description)
    return texts
