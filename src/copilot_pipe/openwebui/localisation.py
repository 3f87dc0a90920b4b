"""The language of what the host shows for us outside a chat: the valves and the model menu."""

from __future__ import annotations

from copilot_pipe.config.valves import valve_group
from copilot_pipe.core.json_values import as_object, as_text
from copilot_pipe.core.languages.chinese_valves import (
    CHINESE_ADMIN_VALVES,
    CHINESE_GROUPS,
    CHINESE_USER_VALVES,
)
from copilot_pipe.openwebui.host import host_abilities, host_env, host_function_id, host_query


def chinese_valve_texts() -> dict[str, str]:
    texts = {}
    for prefix, table in (("valves", CHINESE_ADMIN_VALVES), ("user_valves", CHINESE_USER_VALVES)):
        for name, description in table.items():
            texts[f"{prefix}.{name}.title"] = f"{CHINESE_GROUPS[valve_group(name)]} · {name}"
            texts[f"{prefix}.{name}.description"] = description
    return texts


@host_query
async def host_store_valve_texts() -> None:
    """The host translates valves from the function's row. What an admin has put there stays."""
    if not host_abilities().translates_valves:
        return
    from open_webui.internal.db import get_async_db
    from open_webui.models.functions import Function
    from sqlalchemy import select, update

    ours = Function.id == host_function_id()
    async with get_async_db() as database:
        meta = as_object(await database.scalar(select(Function.meta).where(ours)))
        languages = as_object(meta.get("i18n"))
        chinese = chinese_valve_texts() | as_object(languages.get("zh-CN"))
        if chinese != languages.get("zh-CN"):
            translated = meta | {"i18n": languages | {"zh-CN": chinese}}
            await database.execute(update(Function).where(ours).values(meta=translated))
            await database.commit()


@host_query
async def host_default_language() -> str:
    """The host asks for the menu without saying for whom."""
    if not host_env():
        return "en"
    from open_webui.models.config import Config

    return as_text(await Config.get("ui.default_locale")) or "en"
