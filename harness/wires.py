"""The three wire formats, as a provider reads and writes them."""

import json
import re
from dataclasses import dataclass, field


@dataclass
class Reply:
    """One scripted answer."""

    text: str | list[str] = ""
    reasoning: str = ""
    calls: list[tuple[str, dict]] = field(default_factory=list)
    status: int = 200
    headers: dict = field(default_factory=dict)
    pause: float = 0  # seconds between events
    end: str = "finish"  # or "length", "cut", "stall", "silent"

    @property
    def pieces(self):
        if isinstance(self.text, list):
            return self.text
        return re.findall(r"\s*\S+\s*", self.text) if len(self.text) < 400 else [self.text]


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def text_of(content):
    if not isinstance(content, list):
        return content or ""
    images = ("image_url", "image", "input_image")
    return "".join("[image]" if p.get("type") in images else p.get("text", "") for p in content)


def read_messages(body):
    """Any wire's messages as (role, text); a tool call is ("call", name)."""
    found = []
    if system := body.get("system") or body.get("instructions"):
        found.append(("system", text_of(system)))
    for message in body.get("messages") or body.get("input") or []:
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


def overflow(wire, tokens, window):
    if wire == "anthropic":
        words = f"prompt is too long: {tokens} tokens > {window} maximum"
        return {"type": "error", "error": {"type": "invalid_request_error", "message": words}}
    words = {
        "completions": f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {tokens} tokens.",
        "responses": "Your input exceeds the context window of this model.",
    }[wire]
    error = {"message": words, "type": "invalid_request_error", "code": "context_length_exceeded"}
    return {"error": error}


def completions(reply, seen):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "choices": [choice]}

    head = {"id": f"c{seen.number}", "object": "chat.completion.chunk", "model": seen.model}
    yield chunk({"role": "assistant", "content": ""})
    if reply.reasoning:
        yield chunk({"reasoning_content": reply.reasoning})
    for piece in reply.pieces:
        yield chunk({"content": piece})
    for index, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        entry = {"index": index, "id": f"call_{seen.number}_{index}", "type": "function"}
        yield chunk({"tool_calls": [{**entry, "function": function}]})
    yield None
    yield chunk({}, "tool_calls" if reply.calls else "length" if reply.end == "length" else "stop")
    usage = {
        "prompt_tokens": seen.tokens,
        "completion_tokens": 7,
        "total_tokens": seen.tokens + 7,
        "prompt_tokens_details": {"cached_tokens": 3},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    yield {**head, "choices": [], "usage": usage}
    yield "[DONE]"


def anthropic(reply, seen):
    usage = {"input_tokens": seen.tokens - 3, "cache_read_input_tokens": 3, "output_tokens": 1}
    message = {"id": f"m{seen.number}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "model": seen.model, "usage": usage}}
    blocks = []
    if reply.reasoning:
        thought = {"type": "thinking_delta", "thinking": reply.reasoning}
        signature = {"type": "signature_delta", "signature": "signed"}
        blocks.append(({"type": "thinking", "thinking": ""}, [thought, signature]))
    if reply.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for index, (name, arguments) in enumerate(reply.calls):
        block = {"type": "tool_use", "id": f"call_{seen.number}_{index}", "name": name, "input": {}}
        blocks.append(
            (block, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}])
        )
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield None
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


def responses(reply, seen):
    response = {"id": f"r{seen.number}", "object": "response", "model": seen.model, "output": []}
    yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
    items = []
    if reply.reasoning:
        item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.reasoning}]}
        items.append((item, "reasoning_summary_text", [reply.reasoning]))
    if reply.pieces:
        content = [{"type": "output_text", "text": "".join(reply.pieces), "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
        items.append((item, "output_text", reply.pieces))
    for index, (name, arguments) in enumerate(reply.calls):
        item = {"type": "function_call", "call_id": f"call_{seen.number}_{index}", "name": name}
        freeform = {"type": "custom_tool_call", **arguments} if name == "apply_patch" else {}
        items.append(({**item, "arguments": json.dumps(arguments), **freeform}, "", []))
    for index, (item, kind, pieces) in enumerate(items):
        item.update(id=f"item_{seen.number}_{index}", status="completed")
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        yield {"type": "response.output_item.added", **place, "item": item}
        for piece in pieces:
            yield {"type": f"response.{kind}.delta", **place, "summary_index": 0, "delta": piece}
        yield {"type": "response.output_item.done", **place, "item": item}
        response["output"].append(item)
    yield None
    usage = {
        "input_tokens": seen.tokens,
        "output_tokens": 7,
        "total_tokens": seen.tokens + 7,
        "input_tokens_details": {"cached_tokens": 3},
        "output_tokens_details": {"reasoning_tokens": 2},
    }
    done = {**response, "status": "completed", "usage": usage}
    yield {"type": "response.completed", "response": done}


def whole(wire, reply, seen):
    """The answer to a request that did not ask for a stream."""
    events = [e for e in STREAMS[wire](reply, seen) if isinstance(e, dict)]
    text = "".join(reply.pieces)
    if wire == "responses":
        return events[-1]["response"]
    if wire == "anthropic":
        message = events[0]["message"]
        message["usage"]["output_tokens"] = 7
        return {**message, "content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    message = {"role": "assistant", "content": text}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    return {**events[-1], "object": "chat.completion", "created": 0, "choices": choices}


# Each stream yields None where its content ends, so that a script can cut or stall it there.
STREAMS = {"completions": completions, "anthropic": anthropic, "responses": responses}
