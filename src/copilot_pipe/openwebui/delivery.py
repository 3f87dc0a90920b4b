"""Handing a reply to the host: as a stream of chunks, or whole."""

from __future__ import annotations

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from typing import Any

from copilot_pipe.core.concurrency import cancel_all
from copilot_pipe.core.errors import RequestError
from copilot_pipe.core.json_values import Json, as_object, dump_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.output_items import joined
from copilot_pipe.openwebui.request import HOST_SUMMARY_TASK, ChatRequest
from copilot_pipe.openwebui.server import HostServer
from copilot_pipe.openwebui.stream import ReplyStream, Work

# With no index, the browser would put an item before the last one instead of after it.
AFTER_ALL_ITEMS = 1_000_000
LONGEST_CHUNK = 64_000  # The unit is characters. The host works on a chunk without a pause.
API_ROUTES = ("/chat/completions", "/messages")


async def deliver(stream: ReplyStream, work: Work, server: HostServer) -> Any:
    request = stream.request
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "created": int(time.time()),
        "model": request.body.get("model"),
    }
    over_http = request.is_api_call and request.http is not None and server.is_http
    if request.body.get("stream"):
        chunks = reply_chunks(stream, work, head | {"object": "chat.completion.chunk"})
        return event_stream_response(chunks) if over_http else chunks
    answering = whole_reply(stream, work, head | {"object": "chat.completion"})
    result = await (while_caller_waits(request, answering) if over_http else answering)
    return error_response(result, stream) if over_http and "error" in result else result


async def reply_chunks(stream: ReplyStream, work: Work, head: Json) -> AsyncGenerator[Json, None]:
    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    reply, request, role = stream.reply, stream.request, {"role": "assistant"}
    usage = None
    async with contextlib.aclosing(stream.parts(work)) as parts:
        async for kind, value in parts:
            if kind == "item":
                added = {"type": "response.output_item.added", "item": value}
                yield {**added, "output_index": AFTER_ALL_ITEMS}
            elif kind == "usage":
                usage = value
            elif kind == "error":
                if usage:
                    yield chunk({}) | {"usage": usage}
                if is_anthropic_route(request):
                    yield chunk({**role, "content": value["message"]})
                yield {"error": value}
                return
            else:
                for start in range(0, len(value), LONGEST_CHUNK):
                    yield chunk({**role, kind: value[start : start + LONGEST_CHUNK]})
                    role = {}
    counted = {"usage": usage} if usage else {}
    separate = as_object(request.body.get("stream_options")).get("include_usage") and counted
    # In a chat the host adds the plain "stop" itself.
    finish = reply.finish_reason if request.is_api_call or reply.finish_reason != "stop" else None
    yield chunk(role if request.is_api_call else {}, finish) | ({} if separate else counted)
    if separate:
        yield {**head, "choices": [], **counted}


async def while_caller_waits(request: ChatRequest, answering: Coroutine[Any, Any, Json]) -> Json:
    """Stop the reply when an API caller disconnects. The host does that only for a stream."""
    if not request.http.url.path.endswith(API_ROUTES):  # Other routes may have answered already.
        return await answering

    async def hang_up() -> None:
        while (await request.http.receive())["type"] != "http.disconnect":
            pass

    answer, watch = asyncio.create_task(answering), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([answer, watch], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all([answer, watch])
    if not answer.cancelled():
        return answer.result()
    watch.result()
    return {"error": dict.fromkeys(("detail", "message"), Text(Say.stopped).render("en"))}


async def whole_reply(stream: ReplyStream, work: Work, head: Json) -> Json:
    message, result, output = joined(await stream.all_parts(work))
    if "error" in result and stream.request.task == HOST_SUMMARY_TASK:
        # After a plain error the host would cut the chat to a crude excerpt. An answer that it
        # cannot read makes it report the failure and keep every message.
        return {**result, "choices": [None]}
    if "error" in result and not output:
        return result
    if stream.request.is_displayed:
        result["output"] = output
    choice = {"index": 0, "message": message, "finish_reason": stream.reply.finish_reason}
    return {**head, "choices": [choice], **result}


def event_stream_response(chunks: AsyncGenerator[Json, None]) -> Any:
    """After a plain generator the host adds "stop", also where the reply ended in tool calls."""
    from starlette.responses import StreamingResponse

    async def lines() -> AsyncIterator[str]:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield f"data: {dump_json(chunk).decode()}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


def is_anthropic_route(request: ChatRequest) -> bool:
    """On that route the host may pass on only a message's text, so an error must be text."""
    return bool(request.http and request.http.url.path.endswith("/messages"))


def error_response(result: Json, stream: ReplyStream) -> Any:
    """A StreamingResponse is the only response whose status the host lets a pipe set."""
    from starlette.responses import StreamingResponse

    if is_anthropic_route(stream.request):
        # That route would take a response for a stream.
        message = {"role": "assistant", "content": result["error"]["message"]}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], **result}
    body = dump_json(result)
    failure = stream.failure or RequestError(Say.stopped)
    headers = {"retry-after": str(failure.retry_after)} if failure.retry_after else None
    response = StreamingResponse([body], failure.status, headers, "application/json")
    response.body = body  # The host takes the text for its log from here.
    return response
