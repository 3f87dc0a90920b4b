"""The host's database, for tables of our own."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from copilot_pipe.config.amounts import group_key
from copilot_pipe.core.json_values import Json
from copilot_pipe.openwebui.host import host_abilities, host_env, host_query

Query = Callable[[str, Json], list[Sequence[Any]]]  # SQL with `:name` values, and its rows


@contextlib.contextmanager
def host_transaction() -> Iterator[Query]:
    """Blocks; use it in a thread."""
    from open_webui.internal.db import engine
    from sqlalchemy import text

    with engine.begin() as connection:

        def query(statement: str, values: Json) -> list[Sequence[Any]]:
            result = connection.execute(text(statement), values)
            return list(result) if result.returns_rows else []

        yield query


def host_table(name: str) -> str:
    schema = getattr(host_env(), "DATABASE_SCHEMA", None)
    return f'"{schema}".{name}' if schema else name


@host_query
async def host_groups(user_id: str) -> dict[str, bool]:
    """Each group's `group_key`, and whether the user is a member."""
    if not host_env():
        return {}
    from open_webui.models.groups import Groups

    inherited = {"include_inherited": True} if host_abilities().nests_groups else {}
    theirs = await Groups.get_groups_by_member_id(user_id, **inherited)
    groups = itertools.chain(
        ((g, False) for g in await Groups.get_all_groups()), ((g, True) for g in theirs)
    )
    return {group_key(group.name): is_member for group, is_member in groups}


@host_query
async def host_user_names(ids: Collection[str]) -> dict[str, str]:
    if not host_env():
        return {}
    from open_webui.models.users import Users

    return {user.id: user.name for user in await Users.get_users_by_user_ids(list(ids))}
