"""What the strictest real providers refuse, in their words. Every request is held to this."""

import base64
import json
import re

from harness.turns import check_alternation, check_calls, read_turns
from harness.wires import Refusal, messages_of, parts_of


def names(text):
    return frozenset(text.split())


EVERY_BODY = "model stream tools tool_choice temperature top_p metadata service_tier"
OPENAI_BODY = (
    f"{EVERY_BODY} stream_options parallel_tool_calls store user safety_identifier top_logprobs "
    "prompt_cache_key prompt_cache_retention"
)
BODY_FIELDS = {
    "completions": names(
        f"{OPENAI_BODY} messages max_tokens max_completion_tokens frequency_penalty n seed stop "
        "presence_penalty logit_bias logprobs reasoning_effort response_format verbosity"
    ),
    "responses": names(
        f"{OPENAI_BODY} input instructions include max_output_tokens max_tool_calls reasoning "
        "text truncation"
    ),
    "anthropic": names(
        f"{EVERY_BODY} messages system max_tokens stop_sequences top_k thinking output_config "
        "cache_control"
    ),
}
# OpenAI defines `refusal` too, but Groq and Gemini refuse it.
MESSAGE_FIELDS = {
    **dict.fromkeys(("system", "developer", "user"), names("role content name")),
    "assistant": names("role content name tool_calls"),
    "tool": names("role content name tool_call_id"),
}
CALL_FIELDS = names("id type function")
ITEM_FIELDS = {
    "message": names("type id status role content phase"),
    "reasoning": names("type id status summary content encrypted_content"),
    "function_call": names("type id status call_id name arguments"),
    "function_call_output": names("type id status call_id output"),
    "custom_tool_call": names("type id status call_id name input"),
    "custom_tool_call_output": names("type id status call_id output"),
}
ITEM_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
PART_FIELDS = {
    "completions": {"text": names("type text"), "image_url": names("type image_url")},
    "responses": {
        "input_text": names("type text"),
        "input_image": names("type image_url detail"),
        "output_text": names("type text annotations logprobs"),
        "reasoning_text": names("type text"),
        "refusal": names("type refusal"),
    },
    "anthropic": {
        "text": names("type text citations cache_control"),
        "image": names("type source cache_control"),
        "thinking": names("type thinking signature"),
        "redacted_thinking": names("type data"),
        "tool_use": names("type id name input cache_control"),
        "tool_result": names("type tool_use_id content is_error cache_control"),
    },
}
TOOL_FIELDS = {
    "completions": names("name description parameters strict"),
    "responses": names("type name description parameters strict format"),
    "anthropic": names("type name description input_schema strict cache_control"),
}
DEMANDED_FIELDS = {"deepseek": "reasoning_content", "gemini": "extra_content"}
PLAIN_REASONING = "a reasoning item without encrypted_content"
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MAX_TOOLS = 128
MAX_IMAGE_BYTES = 5 * 2**20
IMAGE_HEADS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}


def check(seen, provider):
    turns = read_turns(seen.wire, seen.body)
    if not seen.is_official:  # Copilot accepts these as its own runtime sends them
        check_fields(seen, provider)
        check_tool_choice(seen.wire, seen.body)
        check_alternation(seen.wire, turns)
    check_calls(seen.wire, turns)
    check_tools(seen.wire, seen.body)
    WIRE_CHECKS[seen.wire](seen, provider)


def is_issued(signature, seen, provider, thought=None):
    """The scripted Copilot API and the endpoint beside it count as two providers."""
    by_copilot, signed = provider.signatures.get(signature, (None, None))
    return by_copilot == seen.is_official and thought in (None, signed)


def asks_for_encryption(body):
    return "reasoning.encrypted_content" in (body.get("include") or ())


def thinking_type(body):
    kind = (body.get("thinking") or {}).get("type")
    return None if kind == "disabled" else kind


def field_holders(wire, body):
    """Each object of a request that has fixed fields: its path, itself and those fields."""
    yield (), body, BODY_FIELDS[wire]
    key = "input" if wire == "responses" else "messages"
    for index, message in enumerate(messages_of(body)):
        if wire == "completions":
            yield (key, index), message, MESSAGE_FIELDS[message["role"]]
        elif wire == "responses":
            yield (key, index), message, ITEM_FIELDS[message.get("type", "message")]
        else:
            yield (key, index), message, names("role content")
        for number, call in enumerate(message.get("tool_calls") or ()):
            yield (key, index, "tool_calls", number), call, CALL_FIELDS
        for number, part in enumerate(parts_of(message)):
            yield (key, index, "content", number), part, PART_FIELDS[wire][part["type"]]
    for index, tool in enumerate(body.get("tools") or ()):
        yield (
            ("tools", index),
            tool["function"] if wire == "completions" else tool,
            TOOL_FIELDS[wire],
        )


def check_fields(seen, provider):
    demanded = {DEMANDED_FIELDS[name] for name in provider.quirks & DEMANDED_FIELDS.keys()}
    taken_back = provider.emitted_fields | demanded
    for path, holder, fields in field_holders(seen.wire, seen.body):
        if not fields.issuperset(holder):
            unknown = holder.keys() - fields - provider.extra_fields
            if unknown := unknown - taken_back if path else unknown:
                raise unknown_field(seen, path, min(unknown))


def unknown_field(seen, path, name):
    place = ".".join(map(str, (*path, name)))
    if seen.wire == "anthropic":
        return Refusal(f"{place}: Extra inputs are not permitted")
    if seen.wire == "responses":
        place = re.sub(r"\.(\d+)", r"[\1]", place)
        return Refusal(f"Unknown parameter: '{place}'.", param=place, code="unknown_parameter")
    if path[:1] != ("messages",):
        return Refusal(f"Unrecognized request argument supplied: {place}")
    role = seen.body["messages"][path[1]]["role"]
    return Refusal(
        f"'messages.{path[1]}' : for 'role:{role}' the following must be satisfied"
        f"[('{place.rpartition('.')[0]}' : property '{name}' is unsupported)]"
    )


def check_tools(wire, body):
    tools = [tool.get("function", tool)["name"] for tool in body.get("tools") or ()]
    if len(tools) > MAX_TOOLS:
        raise Refusal(
            f"Invalid 'tools': array too long. Expected an array with maximum length {MAX_TOOLS}, "
            f"but got an array with length {len(tools)} instead.",
            param="tools",
            code="array_above_max_length",
        )
    if wire == "completions" and body.get("tools") == []:
        raise Refusal("[] is too short - 'tools'")
    if len(set(tools)) < len(tools):
        raise Refusal("tools: Tool names must be unique.")
    for index, name in enumerate(tools):
        if not TOOL_NAME.fullmatch(name):
            raise Refusal(
                f"tools.{index}.name: String should match pattern '^{TOOL_NAME.pattern}$'"
            )


def check_tool_choice(wire, body):
    tools = [tool.get("function", tool)["name"] for tool in body.get("tools") or ()]
    for name in ("tool_choice", "parallel_tool_calls")[: 2 if wire == "completions" else 1]:
        if name in body and not tools:
            words = (
                f"Invalid value for '{name}': '{name}' is only allowed when 'tools' are specified."
            )
            raise Refusal(words, param=name)
    if (choice := body.get("tool_choice")) is None:
        return
    if wire == "anthropic":
        kind, legal = choice["type"], ("auto", "any", "tool", "none")
    elif isinstance(choice, dict):
        kind, legal = choice["type"], ("function", "custom")
    else:
        kind, legal = choice, ("none", "auto", "required")
    if kind not in legal:
        words = f"Invalid value: '{kind}'. Supported values are: {', '.join(map(repr, legal))}."
        raise Refusal(words, param="tool_choice", code="invalid_value")
    if kind in ("function", "custom", "tool"):
        name = (choice[kind] if wire == "completions" else choice)["name"]
        if name not in tools:
            raise Refusal(f"Tool choice '{name}' not found in 'tools' parameter.")


def check_completions(seen, provider):
    body = seen.body
    if "stream_options" in body and not body.get("stream"):
        raise Refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
    if "max_tokens" in body and "max_completion_tokens" in body:
        raise Refusal(
            "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported."
        )
    for index, message in enumerate(body["messages"]):
        role, calls = message["role"], message.get("tool_calls")
        if calls == []:
            raise Refusal(
                f"Invalid 'messages[{index}].tool_calls': empty array. Expected an array with "
                "minimum length 1, but got an empty array instead."
            )
        if role == "assistant" and not message.get("content") and not calls:
            raise Refusal("Assistant message must have either content or tool_calls, but not none.")
        if role != "user" and any(part["type"] == "image_url" for part in parts_of(message)):
            raise Refusal(
                f"Invalid 'messages[{index}]'. Image URLs are only allowed for messages with role "
                f"'user', but this message with role '{role}' contains an image URL."
            )
        for number, call in enumerate(calls or ()):
            if "type" not in call:
                place = f"messages[{index}].tool_calls[{number}].type"
                raise Refusal(f"Missing required parameter: '{place}'.", param=place)
            check_arguments(call["function"]["arguments"])
        for detail in message.get("reasoning_details") or ():
            if not is_issued(detail.get("signature"), seen, provider, detail.get("text")):
                raise Refusal(
                    f"messages.{index}.content.0: Invalid `signature` in `thinking` block"
                )


def check_arguments(arguments):
    """A local server parses them for its chat template."""
    try:
        json.loads(arguments)
    except (TypeError, ValueError) as error:
        raise Refusal(f"Failed to parse tool call arguments as JSON: {error}") from None


def check_responses(seen, provider):
    if (limit := seen.body.get("max_output_tokens", 16)) < 16:
        raise Refusal(
            "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, "
            f"but got {limit} instead.",
            param="max_output_tokens",
            code="integer_below_min_value",
        )
    items, ids = messages_of(seen.body), set()
    for index, item in enumerate(items):
        kind, id = item.get("type", "message"), item.get("id")
        if id and not id.startswith(prefix := ITEM_PREFIXES.get(kind, "")):
            words = (
                f"Invalid 'input[{index}].id': '{id}'. Expected an ID that begins with '{prefix}'."
            )
            raise Refusal(words, param=f"input[{index}].id", code="invalid_value")
        if id and id in ids:
            raise Refusal(
                f"Duplicate item found with id {id}. Remove duplicate items from your input and "
                "try again."
            )
        ids.add(id)
        if item.get("role") == "assistant" and any(
            part["type"].startswith("input_") for part in parts_of(item)
        ):
            raise Refusal(
                "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'."
            )
        if kind == "reasoning":
            check_reasoning_item(item, items[index + 1 : index + 2], seen, provider)


def check_reasoning_item(item, following, seen, provider):
    id = item.get("id")
    if encrypted := item.get("encrypted_content"):
        if not is_issued(encrypted, seen, provider):
            words = f"The encrypted content for item {id} could not be verified."
            raise Refusal(words, code="invalid_encrypted_content")
    elif PLAIN_REASONING not in provider.emitted_fields:
        raise Refusal(
            f"Item with id '{id}' not found. Items are not persisted when `store` is set to false. "
            "Try again with `store` set to true, or remove this item from your input.",
            status=404,
            param="input",
        )
    if not following or following[0].get("role", "assistant") != "assistant":
        raise Refusal(
            f"Item '{id}' of type 'reasoning' was provided without its required following item."
        )


def check_anthropic(seen, provider):
    body = seen.body
    if "max_tokens" not in body:
        raise Refusal("max_tokens: Field required")
    if thinking_type(body):
        check_thinking_settings(body)
    efforts = ("low", "medium", "high", "xhigh", "max")
    if (body.get("output_config") or {}).get("effort", "low") not in efforts:
        raise Refusal(f"output_config.effort: Input should be {', '.join(map(repr, efforts))}")
    blocks = [*parts_of({"content": body.get("system")}), *(body.get("tools") or ())]
    for index, message in enumerate(body["messages"]):
        if message["role"] not in ("user", "assistant"):
            raise Refusal(f'messages: Unexpected role "{message["role"]}".')
        if not message["content"]:
            raise Refusal(f"messages.{index}: all messages must have non-empty content")
        for number, block in enumerate(parts_of(message)):
            check_block(block, f"messages.{index}.content.{number}", seen, provider)
            blocks.append(block)
    if (count := sum("cache_control" in block for block in blocks)) > 4:
        raise Refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {count}.")
    if thinking_type(body) == "enabled":
        check_thinking_returns(body["messages"], provider.signed_calls)


def check_thinking_settings(body):
    if body.get("temperature", 1) != 1:
        raise Refusal("`temperature` may only be set to 1 when thinking is enabled.")
    if body.get("top_p", 1) < 0.95:
        raise Refusal(
            "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."
        )
    if "top_k" in body:
        raise Refusal("`top_k` must be unset when thinking is enabled.")
    if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
        raise Refusal("Thinking may not be enabled when tool_choice forces tool use.")
    if thinking_type(body) != "enabled":
        if "budget_tokens" in body["thinking"]:
            raise Refusal("thinking.adaptive.budget_tokens: Extra inputs are not permitted")
    elif (budget := body["thinking"]["budget_tokens"]) < 1024:
        raise Refusal(
            "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
        )
    elif budget >= body["max_tokens"]:
        raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`.")


def check_thinking_returns(messages, signed_calls):
    """Calls that are being answered must follow the thinking that came with them."""
    answered = {block.get("tool_use_id") for block in parts_of(messages[-1])}
    if answered & signed_calls and (first := next(parts_of(messages[-2]))["type"]) != "thinking":
        raise Refusal(
            f"messages.{len(messages) - 2}.content.0.type: Expected `thinking` or "
            f"`redacted_thinking`, but found `{first}`. When `thinking` is enabled, a final "
            "`assistant` message must start with a thinking block."
        )


def check_block(block, place, seen, provider):
    kind = block["type"]
    if kind == "text" and not block["text"].strip():
        raise Refusal("messages: text content blocks must contain non-whitespace text")
    if kind == "thinking" and not is_issued(block["signature"], seen, provider, block["thinking"]):
        raise Refusal(f"{place}: Invalid `signature` in `thinking` block")
    if kind == "redacted_thinking" and not is_issued(block["data"], seen, provider):
        raise Refusal(f"{place}: Invalid `data` in `redacted_thinking` block")
    if kind == "tool_use" and not isinstance(block["input"], dict):
        raise Refusal(f"{place}.tool_use.input: Input should be a valid dictionary")
    if kind == "image":
        data, media_type = block["source"]["data"], block["source"]["media_type"]
        if len(data) > MAX_IMAGE_BYTES:
            raise Refusal(
                f"{place}.image.source.base64: image exceeds 5 MB maximum: {len(data)} bytes > "
                f"{MAX_IMAGE_BYTES} bytes"
            )
        if not base64.b64decode(data[:8]).startswith(IMAGE_HEADS[media_type]):
            raise Refusal(
                f"{place}.image.source.base64: Image does not match the provided media type "
                f"{media_type}"
            )


WIRE_CHECKS = {
    "completions": check_completions,
    "responses": check_responses,
    "anthropic": check_anthropic,
}
