"""The agent's plan in the host's task list. It lives in the chat, so it follows branches."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.tool import ANY_CASE, AgentTool, typed_tool
from copilot_pipe.core.messages import ToolOutput, last_question
from copilot_pipe.openwebui.chat_rows import HostChats

TASK_STATUSES = {"done": "completed", "blocked": "pending"}  # Open WebUI lacks these two.


class Todo(BaseModel, coerce_numbers_to_str=True):
    title: str
    status: Annotated[Literal["pending", "in_progress", "done", "blocked"], ANY_CASE]


class TodoList(BaseModel):
    todos: list[Todo]


async def update_todos(context: ToolContext, chats: HostChats, given: TodoList) -> ToolOutput:
    tasks = []
    for number, todo in enumerate(given.todos, 1):
        title = f"{todo.title} (blocked)" if todo.status == "blocked" else todo.title
        status = TASK_STATUSES.get(todo.status, todo.status)
        tasks.append({"id": str(number), "content": title, "status": status})
    await chats.save_tasks(context.request, tasks)
    context.reply.event("chat:message:tasks", {"tasks": tasks})
    return ToolOutput("The list is shown.")


def todo_tool(context: ToolContext, chats: HostChats) -> AgentTool:
    description = "Show the user your plan for multi-step work. Send the whole list each time."
    return typed_tool(
        "update_todos", description, TodoList, partial(update_todos, context, chats), effect="none"
    )


async def clear_earlier_todos(context: ToolContext, chats: HostChats) -> None:
    """The host keeps one list for the chat, and would show it again beside an unrelated reply."""
    question = last_question(context.messages)
    previous = context.messages[last_question(context.messages[:question]) : question]
    had_list = any(call.name == "update_todos" for m in previous for call in m.calls)
    if had_list and not context.request.is_continuation:
        await update_todos(context, chats, TodoList(todos=[]))
