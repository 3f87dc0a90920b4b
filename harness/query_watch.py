"""A pipe that watches the host's database for queries that are cancelled half-way.

Its first call starts the watch. Each call reports who had asked the queries cut off so far: a
function of the Copilot pipe, or "host". Told a chat's id, it also presses Stop in that chat during
the next query of a function that it has not yet disturbed.
"""

import asyncio
import json
import traceback

import greenlet
from open_webui.internal.db import async_engine
from open_webui.tasks import stop_item_tasks
from sqlalchemy import event
from sqlalchemy.util import await_only

UPKEEP_QUERIES = (
    *("is_deleted", "user_names", "remove_orphans"),
    *("stored_valves", "accounts", "stored_layers", "chosen_rows", "require_access"),
)


def asker():
    """The name of the function that asks, and the id of its chat if it shows one."""
    for frame, _ in traceback.walk_stack(greenlet.getcurrent().parent.gr_frame):
        is_ours = frame.f_globals.get("__name__", "").startswith("function_github_copilot")
        if is_ours and frame.f_code.co_name != "run_statement":  # It only asks for its caller.
            return frame.f_code.co_name, getattr(frame.f_locals.get("request"), "chat_id", None)
    return "host", None


class Pipe:
    report = chat_id = None

    async def pipe(self, body):
        if self.report is None:
            self.report = {"cut": [], "disturbed": []}
            event.listen(async_engine.sync_engine, "handle_error", self.note_cut)
            event.listen(async_engine.sync_engine, "before_cursor_execute", self.press_stop)
        self.chat_id = body["messages"][-1]["content"]
        return json.dumps(self.report)

    def note_cut(self, context):
        if isinstance(context.original_exception, asyncio.CancelledError):
            self.report["cut"].append(asker()[0])

    def press_stop(self, *_):
        name, chat_id = asker()
        if not self.chat_id or name in ("host", *self.report["disturbed"]):
            return
        # The reply does not wait for these, so Stop would hit whatever the host is doing meanwhile.
        if name in UPKEEP_QUERIES or chat_id not in (None, self.chat_id):
            return
        self.stopping = asyncio.create_task(stop_item_tasks(None, self.chat_id))
        self.chat_id = None
        self.report["disturbed"].append(name)
        try:
            await_only(asyncio.sleep(0.2))  # a slow query
        except asyncio.CancelledError:
            self.report["cut"].append(name)
            raise
