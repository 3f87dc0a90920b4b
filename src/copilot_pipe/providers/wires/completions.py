"""OpenAI's chat completions, as the many servers that imitate it really speak it."""

from __future__ import annotations

import itertools
from collections import defaultdict

from copilot_pipe.core.chat_format import chat_message
from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text
from copilot_pipe.core.messages import Message, Prompt
from copilot_pipe.providers.refusals import Refusal
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import trace_data
from copilot_pipe.providers.wires.base import Wire, function_tool
from copilot_pipe.providers.wires.reader import (
    CallDraft,
    StreamReader,
    openai_tokens,
    without_blanks,
)

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Google documents this value for calls that its own model did not make.
# https://github.com/jeremychone/rust-genai/pull/115
UNSIGNED_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}
COPILOT_CACHE_MARK = {"copilot_cache_control": {"type": "ephemeral"}}


class CompletionsReader(StreamReader):
    has_end_mark = True

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        # The key is the field in which the pieces came.
        self._reasoning: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._signatures: dict[str, object] = {}  # The key is the call's place in the answer.
        self._open_calls: dict[str, int] = {}  # The provider's index leads to a call's place.

    def read_event(self, event: Json) -> None:
        # https://github.com/vercel/ai/issues/1651
        groq = as_object(event.get("x_groq"))
        usage = as_object(event.get("usage") or groq.get("usage"))
        tokens = openai_tokens(usage, "prompt_tokens", "completion_tokens") if usage else None
        if tokens and (tokens.input or tokens.output):
            self.tokens = tokens
        if groq.get("error"):
            raise Refusal.in_reply(groq["error"])
        for choice in as_objects(event.get("choices"))[:1]:
            if "message" in choice and "delta" not in choice:
                self.is_complete = True
            self._read_delta(as_object(choice.get("delta", choice.get("message"))))
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise Refusal.in_reply(choice.get("error") or event.get("error") or {"code": 502})
            if choice.get("finish_reason"):
                self.end(choice["finish_reason"])

    def _read_delta(self, delta: Json) -> None:
        if name := next((name for name in REASONING_FIELDS if as_text(delta.get(name))), None):
            self._reasoning[name].append(delta[name])
            self.think(delta[name])
        if opaque := as_text(delta.get("reasoning_opaque")):
            self._reasoning["reasoning_opaque"] = [opaque]
        details = as_objects(delta.get("reasoning_details"))
        for detail in () if name else details:  # Snowflake sends its thinking only here.
            self.think(detail.get("text") or detail.get("summary"))
        self._details += details
        self.hidden_steps = len(self._details)
        self.say(delta.get("content") or delta.get("refusal"))
        # https://github.com/vercel/ai/pull/8072
        for part in as_objects(delta.get("content")):  # Mistral's reasoning models send parts.
            self.say(part.get("text"))
            for thought in as_objects(part.get("thinking")):
                self.think(thought.get("text"))
        for call in as_objects(delta.get("tool_calls")):
            self._read_call(call)

    # https://github.com/open-webui/computer/issues/224
    def _read_call(self, call: Json) -> None:
        """Providers repeat or leave out a call's index, id and name, in every combination."""
        function, index = as_object(call.get("function")), str(call.get("index"))
        call_id, name = as_text(call.get("id")), as_text(function.get("name"))
        place = self._open_calls.get(index)
        if place is None and not name and self.drafts:
            place = len(self.drafts) - 1
        if place is None or (name and is_another_call(self.drafts[place], call_id, function)):
            place = self._open_calls[index] = len(self.drafts)
            self.drafts.append(CallDraft())
        draft = self.drafts[place]
        draft.id, draft.name = draft.id or call_id, draft.name or name
        draft.add(function.get("arguments"))
        if call.get("extra_content"):
            self._signatures[str(place)] = call["extra_content"]

    def trace(self) -> Json:
        fields: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = joined_details(self._details)
        return without_blanks({"fields": fields, "signatures": self._signatures})


class CompletionsWire(Wire):
    results_hold_images = False
    takes_detail = True
    takes_names = True
    path = "chat/completions"
    reader = CompletionsReader

    def build(self, prompt: Prompt) -> Json:
        body = dict(prompt.parameters)
        limit_field = self._limit_field(body)
        body[limit_field] = self.output_limit(body)
        if prompt.tools and self.profile.tools_need_no_effort:
            body["reasoning_effort"] = "none"
        messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
        messages += map(self._message, prompt.messages)
        tools = list(map(function_tool, prompt.tools))
        if not self.route.is_byok_model:  # The runtime sends Copilot this too.
            body["snippy"] = {"enabled": False}
        if "claude" in self.route.model.id.lower():
            self._mark_for_cache(messages, tools)
        usage = {"include_usage": True} if self.profile.streams else None
        return body | {"messages": messages, "tools": tools, "stream_options": usage}

    def _mark_for_cache(self, messages: list[Json], tools: list[Json]) -> None:
        """Claude caches only up to a mark. OpenRouter and LiteLLM take one on a part of a text."""
        if not self.route.is_byok_model:
            for marked in (*tools[-1:], messages[0], messages[-1]):
                marked.update(COPILOT_CACHE_MARK)
        elif tools and (mark := self.accepted({"cache_control": {"type": "ephemeral"}})):
            for message in (messages[0], messages[-1]):
                if isinstance(text := message["content"], str):
                    message["content"] = [{"type": "text", "text": text or "(empty)"}]
                message["content"][-1].update(mark)

    def _limit_field(self, parameters: Json) -> str:
        """Most servers know only the older name, so the host too keeps the newer for OpenAI's."""
        endpoint = self.route.endpoint
        is_openai = endpoint and (
            endpoint.dialect == "azure" or endpoint.root.host == "api.openai.com"
        )
        is_kept = is_openai and "max_completion_tokens" in parameters
        return self.profile.limit_field or ("max_completion_tokens" if is_kept else "max_tokens")

    def _message(self, message: Message) -> Json:
        entry = chat_message(message)
        if message.role != "assistant":
            return entry
        trace = trace_data(message)
        needed = {"reasoning_content": ""} if self.profile.needs_reasoning else {}
        for place, call in enumerate(entry.get("tool_calls", ())):
            unsigned = UNSIGNED_CALL if self.profile.needs_signature and not place else None
            extra = {"extra_content": trace.get("signatures", {}).get(str(place), unsigned)}
            call.update(self.accepted(extra))
        return entry | self.accepted({**needed, **trace.get("fields", {})})


def is_another_call(draft: CallDraft, call_id: str, function: Json) -> bool:
    if draft.name not in ("", function["name"]) or (draft.id and call_id not in ("", draft.id)):
        return True
    arguments = function.get("arguments")
    starts_anew = isinstance(arguments, dict) or as_text(arguments).startswith("{")
    return starts_anew and bool(draft.arguments) and draft.arguments[-1].endswith("}")


# https://github.com/agno-agi/agno/issues/8794
def joined_details(details: list[Json]) -> list[Json]:
    """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
    blocks: list[Json] = []
    for (kind, _), group in itertools.groupby(details, lambda d: (d.get("type"), d.get("index"))):
        run = list(group)
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(kind))
        if key:
            fields = {
                name: value for piece in run for name, value in piece.items() if value is not None
            }
            run = [fields | {key: "".join(as_text(piece.get(key)) for piece in run)}]
        blocks += run
    return blocks
