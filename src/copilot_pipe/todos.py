"""Todos: the agent's plan in the host's task list. It lives in the chat, so it follows branches."""

from __future__ import annotations

import json
from functools import partial

from .agent_tool import BOOLEAN, STRING, AgentTool, ToolOutput, choice_schema, object_schema
from .chat import Chat
from .errors import ToolError
from .host import host_save_tasks
from .request import Json
from .session_config import ToolSpec

TASK_STATUSES = {
    "pending": "pending",
    "in_progress": "in_progress",
    "done": "completed",
    "blocked": "pending",
}
TODO_SCHEMA = object_schema("title", "status", title=STRING, status=choice_schema(*TASK_STATUSES))
UPDATE_TODOS = ToolSpec(
    "update_todos",
    "Show the user your plan for multi-step work. Send the whole list each time.",
    object_schema("todos", todos={"type": "array", "items": TODO_SCHEMA}),
)
RENDER_TODOS = ToolSpec(
    "render_todo_widget", "Show the todo list again.", object_schema(force=BOOLEAN)
)


async def update_todos(chat: Chat, arguments: Json) -> ToolOutput:
    tasks = []
    for number, todo in enumerate(arguments["todos"], 1):
        if todo.get("status") not in TASK_STATUSES:
            raise ToolError(f"A todo's status is one of: {', '.join(TASK_STATUSES)}.")
        title = f"{todo['title']} (blocked)" if todo["status"] == "blocked" else str(todo["title"])
        tasks.append({"id": str(number), "content": title, "status": TASK_STATUSES[todo["status"]]})
    await host_save_tasks(chat.request, tasks)
    chat.reply.event("chat:message:tasks", {"tasks": tasks})
    return ToolOutput("The list is shown.")


async def render_todos(chat: Chat, _: Json) -> ToolOutput:
    calls = [call for message in chat.history.messages for call in message.calls]
    lists = [call.arguments for call in calls if call.name == UPDATE_TODOS.name]
    if lists:
        await update_todos(chat, lists[-1])
    reason = "shown" if lists else "no todos yet; call update_todos"
    return ToolOutput(json.dumps({"emitted": bool(lists), "changed": False, "reason": reason}))


def todo_tools(chat: Chat) -> list[AgentTool]:
    return [
        AgentTool(UPDATE_TODOS, partial(update_todos, chat), needs_approval=False),
        AgentTool(RENDER_TODOS, partial(render_todos, chat), needs_approval=False),
    ]
