"""The three wire formats, as a provider reads and writes them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

WIRE_VALVES = {
    "completions": {},
    "responses": {"BYOK_WIRE_API": "responses"},
    "anthropic": {"BYOK_TYPE": "anthropic"},
}
IMAGE_TYPES = ("image_url", "image", "input_image")


@dataclass
class Reply:
    """One scripted answer."""

    text: str | list[str] = ""
    reasoning: str = ""
    calls: list[tuple[str, dict]] = field(default_factory=list)
    status: int = 200
    headers: dict = field(default_factory=dict)
    pause: float = 0  # seconds between events
    end: str = "finish"  # or "length", "filter", "cut", "stall", "silent"
    call_ids: list[str] = field(default_factory=list)  # instead of the provider's own
    # Also "reasoning" or "reasoning_details" on completions, and "reasoning_text" on Responses.
    reasoning_field: str = "reasoning_content"
    signature: str = ""  # the provider fills it in where its wire and rules call for one
    # The stream itself, or a function of the well-formed one. Text is sent as an event's data,
    # and bytes as they are.
    events: list | Callable[[list], list] | None = None
    body: dict | list | str | None = None  # the whole response, with `status`
    content_type: str = "application/json"

    @property
    def pieces(self):
        if isinstance(self.text, list):
            return self.text
        return re.findall(r"\s*\S+\s*", self.text) if len(self.text) < 400 else [self.text]

    def identified_calls(self, seen):
        ids = self.call_ids or [f"call_{seen.number}_{i}" for i in range(len(self.calls))]
        return [(id, *call) for id, call in zip(ids, self.calls, strict=True)]


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def text_of(content):
    if not isinstance(content, list):
        return content or ""
    return "".join(
        "[image]" if p.get("type") in IMAGE_TYPES else p.get("text", "") for p in content
    )


def messages_of(body):
    given = body.get("messages") or body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def parts_of(holder):
    """A message's content parts, with those inside its tool results."""
    content = holder.get("content") or holder.get("output")
    for part in content if isinstance(content, list) else ():
        yield part
        yield from parts_of(part)


def read_images(body):
    """Any wire's images, in base64."""
    parts = (part for message in messages_of(body) for part in parts_of(message))
    sources = (p.get("source") or p["image_url"] for p in parts if p.get("type") in IMAGE_TYPES)
    urls = (s if isinstance(s, str) else s.get("data") or s["url"] for s in sources)
    return [url.rpartition(",")[2] for url in urls]


def read_messages(body):
    """Any wire's messages as (role, text); a tool call is ("call", name)."""
    found = []
    if system := body.get("system") or body.get("instructions"):
        found.append(("system", text_of(system)))
    for message in messages_of(body):
        content = message.get("content")
        blocks = content if isinstance(content, list) else []
        if message.get("type") == "function_call":
            found.append(("call", message["name"]))
        if message.get("type") == "function_call_output":
            found.append(("tool", text_of(message["output"])))
        found += [("tool", text_of(b["content"])) for b in blocks if b["type"] == "tool_result"]
        if "role" in message and (text_of(content) or message["role"] == "tool"):
            found.append((message["role"].replace("developer", "system"), text_of(content)))
        found += [("call", b["name"]) for b in blocks if b["type"] == "tool_use"]
        found += [("call", c["function"]["name"]) for c in message.get("tool_calls") or []]
    return found


def error_body(wire, words, **details):
    error = {"message": words, "type": "invalid_request_error"}
    if wire == "anthropic":
        return {"type": "error", "error": error}
    return {"error": {**error, "param": None, "code": None, **details}}


class Refusal(Exception):
    """A provider's answer to a request that breaks a rule. `raw` replaces the usual error body."""

    def __init__(self, words, status=400, raw=None, **details):
        super().__init__(words)
        self.status, self.raw, self.details = status, raw, details

    def body(self, wire):
        return self.raw or error_body(wire, str(self), **self.details)


def overflow(wire, tokens, window):
    words = {
        "anthropic": f"prompt is too long: {tokens} tokens > {window} maximum",
        "completions": f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {tokens} tokens.",
        "responses": "Your input exceeds the context window of this model.",
    }[wire]
    return error_body(wire, words, code="context_length_exceeded")


def completions(reply, seen):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "choices": [choice]}

    head = {"id": f"c{seen.number}", "object": "chat.completion.chunk", "model": seen.model}
    yield chunk({"role": "assistant", "content": ""})
    is_openrouter = reply.reasoning_field == "reasoning_details"
    if reply.reasoning and is_openrouter:
        detail = {"type": "reasoning.text", "text": reply.reasoning, "signature": reply.signature}
        yield chunk({"reasoning": reply.reasoning, "reasoning_details": [{**detail, "index": 0}]})
    elif reply.reasoning:
        yield chunk({reply.reasoning_field: reply.reasoning})
    for piece in reply.pieces:
        yield chunk({"content": piece})
    for index, (id, name, arguments) in enumerate(reply.identified_calls(seen)):
        function = {"name": name, "arguments": json.dumps(arguments)}
        entry = {"index": index, "id": id, "type": "function", "function": function}
        if reply.signature and not is_openrouter and index == 0:  # Gemini signs only the first
            entry["extra_content"] = {"google": {"thought_signature": reply.signature}}
        yield chunk({"tool_calls": [entry]})
    yield None
    early = {"length": "length", "filter": "content_filter"}.get(reply.end)
    yield chunk({}, early or ("tool_calls" if reply.calls else "stop"))
    usage = {
        "prompt_tokens": seen.tokens,
        "completion_tokens": 7,
        "total_tokens": seen.tokens + 7,
        "prompt_tokens_details": {"cached_tokens": seen.cached},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    yield {**head, "choices": [], "usage": usage}
    yield "[DONE]"


def anthropic_blocks(reply, seen):
    """Each block as it starts, its deltas, and what they add up to."""
    if reply.reasoning:
        thought = {"type": "thinking_delta", "thinking": reply.reasoning}
        signature = {"type": "signature_delta", "signature": reply.signature}
        filled = {"thinking": reply.reasoning, "signature": reply.signature}
        yield {"type": "thinking", "thinking": ""}, [thought, signature], filled
    if reply.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces]
        yield {"type": "text", "text": ""}, deltas, {"text": "".join(reply.pieces)}
    for id, name, arguments in reply.identified_calls(seen):
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        yield block, [delta], {"input": arguments}


def anthropic(reply, seen):
    usage = {
        "input_tokens": seen.tokens - seen.cached,
        "cache_read_input_tokens": seen.cached,
        "output_tokens": 1,
    }
    message = {"id": f"m{seen.number}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "model": seen.model, "usage": usage}}
    for index, (block, deltas, _) in enumerate(anthropic_blocks(reply, seen)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield None
    early = {"length": "max_tokens", "filter": "refusal"}.get(reply.end)
    stop = {"stop_reason": early or ("tool_use" if reply.calls else "end_turn")}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


def responses_items(reply, seen):
    """Each item, the kind of its deltas, and their texts."""
    if reply.reasoning:
        item = {"type": "reasoning", "id": f"rs_{seen.number}", "summary": []}
        item |= {"encrypted_content": reply.signature} if reply.signature else {}
        if reply.reasoning_field == "reasoning_text":
            content = [{"type": "reasoning_text", "text": reply.reasoning}]
            yield {**item, "content": content}, "reasoning_text", [reply.reasoning]
        else:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            yield {**item, "summary": summary}, "reasoning_summary_text", [reply.reasoning]
    if reply.pieces:
        content = [{"type": "output_text", "text": "".join(reply.pieces), "annotations": []}]
        item = {"type": "message", "id": f"msg_{seen.number}", "status": "completed"}
        yield {**item, "role": "assistant", "content": content}, "output_text", reply.pieces
    for index, (id, name, arguments) in enumerate(reply.identified_calls(seen)):
        item = {"type": "function_call", "id": f"fc_{seen.number}_{index}", "status": "completed"}
        item |= {"call_id": id, "name": name, "arguments": json.dumps(arguments)}
        offered = seen.body.get("tools") or ()
        is_freeform = any(t["type"] == "custom" and t["name"] == name for t in offered)
        freeform = {"type": "custom_tool_call", **arguments} if is_freeform else {}
        yield item | freeform, "", []


def responses(reply, seen):
    response = {"id": f"r{seen.number}", "object": "response", "model": seen.model, "output": []}
    yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
    output = []
    for index, (item, kind, pieces) in enumerate(responses_items(reply, seen)):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        yield {"type": "response.output_item.added", **place, "item": item}
        for piece in pieces:
            yield {"type": f"response.{kind}.delta", **place, "summary_index": 0, "delta": piece}
        yield {"type": "response.output_item.done", **place, "item": item}
        output.append(item)
    yield None
    usage = {
        "input_tokens": seen.tokens,
        "output_tokens": 7,
        "total_tokens": seen.tokens + 7,
        "input_tokens_details": {"cached_tokens": seen.cached},
        "output_tokens_details": {"reasoning_tokens": 2},
    }
    done = {**response, "output": output, "status": "completed", "usage": usage}
    if early := {"length": "max_output_tokens", "filter": "content_filter"}.get(reply.end):
        done |= {"status": "incomplete", "incomplete_details": {"reason": early}}
    yield {"type": f"response.{done['status']}", "response": done}


def whole(wire, reply, seen):
    """The answer to a request that did not ask for a stream."""
    events = [e for e in STREAMS[wire](reply, seen) if isinstance(e, dict)]
    if wire == "responses":
        return events[-1]["response"]
    if wire == "anthropic":
        message = events[0]["message"]
        message["usage"]["output_tokens"] = 7
        content = [block | filled for block, _, filled in anthropic_blocks(reply, seen)]
        return {**message, "content": content, **events[-2]["delta"]}
    deltas = [event["choices"][0]["delta"] for event in events[:-1]]
    message = {name: value for delta in deltas for name, value in delta.items()}
    message["content"] = "".join(reply.pieces)
    if reply.calls:
        calls = (entry for delta in deltas for entry in delta.get("tool_calls", ()))
        message["tool_calls"] = [{k: v for k, v in c.items() if k != "index"} for c in calls]
    finish = events[-2]["choices"][0]["finish_reason"]
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {**events[-1], "object": "chat.completion", "created": 0, "choices": choices}


def events_of(reply, seen):
    if isinstance(reply.events, list):
        return reply.events
    events = STREAMS[seen.wire](reply, seen)
    return reply.events(list(events)) if reply.events else events


def framed(event):
    if isinstance(event, bytes):
        return event
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


# Each stream yields None where its content ends, so that a script can cut or stall it there.
STREAMS = {"completions": completions, "anthropic": anthropic, "responses": responses}
