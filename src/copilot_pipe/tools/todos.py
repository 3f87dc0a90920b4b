"""The agent's plan in the host's task list. It lives in the chat, so it follows branches."""

from __future__ import annotations

import json
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel

from copilot_pipe.core.messages import ToolOutput, last_question
from copilot_pipe.openwebui.chat_rows import host_save_tasks
from copilot_pipe.tools.tool import ANY_CASE, AgentTool, ToolContext, typed_tool

TASK_STATUSES = {"done": "completed", "blocked": "pending"}  # where the host's word is another


class Todo(BaseModel, coerce_numbers_to_str=True):
    title: str
    status: Annotated[Literal["pending", "in_progress", "done", "blocked"], ANY_CASE]


class TodoList(BaseModel):
    todos: list[Todo]


class ShowTodos(BaseModel):
    force: bool = False


async def update_todos(context: ToolContext, given: TodoList) -> ToolOutput:
    tasks = []
    for number, todo in enumerate(given.todos, 1):
        title = f"{todo.title} (blocked)" if todo.status == "blocked" else todo.title
        status = TASK_STATUSES.get(todo.status, todo.status)
        tasks.append({"id": str(number), "content": title, "status": status})
    await host_save_tasks(context.request, tasks)
    context.reply.event("chat:message:tasks", {"tasks": tasks})
    return ToolOutput("The list is shown.")


async def render_todos(context: ToolContext, _: ShowTodos) -> ToolOutput:
    calls = [call for message in context.messages for call in message.calls]
    lists = [call.arguments for call in calls if call.name == "update_todos"]
    if lists:
        await update_todos(context, TodoList.model_validate(lists[-1]))
    reason = "shown" if lists else "no todos yet; call update_todos"
    return ToolOutput(json.dumps({"emitted": bool(lists), "changed": False, "reason": reason}))


def todo_tools(context: ToolContext) -> list[AgentTool]:
    update = "Show the user your plan for multi-step work. Send the whole list each time."
    render = "Show the todo list again."
    return [
        typed_tool("update_todos", update, TodoList, partial(update_todos, context), effect="none"),
        typed_tool(
            "render_todo_widget",
            render,
            ShowTodos,
            partial(render_todos, context),
            effect="none",
        ),
    ]


async def clear_earlier_todos(context: ToolContext) -> None:
    """The host keeps one list for the chat, and would show it again beside an unrelated reply."""
    question = last_question(context.messages)
    previous = context.messages[last_question(context.messages[:question]) : question]
    had_list = any(
        call.name in ("update_todos", "render_todo_widget") for m in previous for call in m.calls
    )
    if had_list and not context.request.is_continuation:
        await update_todos(context, TodoList(todos=[]))
