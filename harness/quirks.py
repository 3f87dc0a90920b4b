"""Rules of single providers and models, in their words. A test turns them on by name."""

import itertools
import re

from harness.rules import asks_for_encryption, is_issued, thinking_type
from harness.turns import read_turns
from harness.wires import Refusal

GEMINI_STAND_INS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def mistral(seen, provider):
    def refusal(words, kind, code):
        return Refusal(words, raw={"object": "error", "message": words, "type": kind, "code": code})

    turns = read_turns(seen.wire, seen.body)
    for id in (id for turn in turns for id in turn.ids):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", id):
            words = f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
            raise refusal(words, "invalid_function_call", "3280")
    if ("tool", "user") in itertools.pairwise(turn.role for turn in turns):
        words = "Unexpected role 'user' after role 'tool'"
        raise refusal(words, "invalid_request_message_order", "3230")


def forbidding(name):
    """As Mistral's schema refuses a field that only OpenAI has."""

    def check(seen, provider):
        if name in seen.body:
            words = "Extra inputs are not permitted"
            detail = [{"type": "extra_forbidden", "loc": ["body", name], "msg": words}]
            raw = {
                "object": "error",
                "message": {"detail": detail},
                "type": "invalid_request_error",
            }
            raise Refusal(f"{name}: {words}", status=422, raw=raw)

    return check


def deepseek(seen, provider):
    for message in seen.body.get("messages", ()):
        if message.get("tool_calls") and not isinstance(message.get("reasoning_content"), str):
            raise Refusal(
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            )


def gemini(seen, provider):
    """A signature is demanded only of the calls since the user's last message."""

    def refusal(words):
        error = {"code": 400, "message": words, "status": "INVALID_ARGUMENT"}
        return Refusal(words, raw=[{"error": error}])

    messages = seen.body["messages"]
    asked_at = max(i for i, message in enumerate(messages) if message["role"] == "user")
    for index, message in enumerate(messages):
        for number, call in enumerate(message.get("tool_calls") or ()):
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            if not signature and number == 0 and index > asked_at:
                raise refusal(
                    "Function call is missing a thought_signature in functionCall parts. This is "
                    "required for tools to work correctly. Additional data, function call "
                    f"`default_api:{call['function']['name']}` , position {index}."
                )
            if signature not in (None, *GEMINI_STAND_INS) and not is_issued(
                signature, seen, provider
            ):
                raise refusal("Corrupted thought signature.")


def tools_need_responses(default_effort, advice):
    def check(seen, provider):
        effort = seen.body.get("reasoning_effort", default_effort)
        if seen.wire == "completions" and seen.tools and effort != "none":
            raise Refusal(
                f"Function tools with reasoning_effort are not supported for {seen.model} in "
                f"/v1/chat/completions. {advice}",
                param="reasoning_effort",
            )

    return check


def unsupported(name, advice=""):
    words = f"Unsupported parameter: '{name}' is not supported with this model. {advice}"
    return Refusal(words.strip(), param=name, code="unsupported_parameter")


def gpt_4_1(seen, provider):
    if asks_for_encryption(seen.body):
        raise Refusal("Encrypted content is not supported with this model.", param="include")
    if "effort" in (seen.body.get("reasoning") or {}):
        raise unsupported("reasoning.effort")
    if "reasoning_effort" in seen.body:
        raise Refusal("Unrecognized request argument supplied: reasoning_effort")


def azure_reasoning(seen, provider):
    """OpenAI's reasoning models, which Azure serves under any name."""
    if "max_tokens" in seen.body:
        raise unsupported("max_tokens", "Use 'max_completion_tokens' instead.")
    if (temperature := seen.body.get("temperature", 1)) != 1:
        raise Refusal(
            f"Unsupported value: 'temperature' does not support {temperature} with this model. "
            "Only the default (1) value is supported.",
            param="temperature",
            code="unsupported_value",
        )
    if "top_p" in seen.body:
        raise unsupported("top_p")


def unverified_organization(seen, provider):
    if (seen.body.get("reasoning") or {}).get("summary"):
        words = "Your organization must be verified to generate reasoning summaries."
        raise Refusal(words, param="reasoning.summary", code="unsupported_value")


def litellm(backend, name):
    def check(seen, provider):
        if name in seen.body:
            raise Refusal(
                f"litellm.UnsupportedParamsError: {backend} does not support parameters: "
                f"['{name}'], for model={seen.model}. To drop these, set "
                "`litellm.drop_params=True`.",
                code="400",
            )

    return check


def effort_of(body):
    return (body.get("output_config") or {}).get("effort")


def claude_4_5(seen, provider):
    if {"temperature", "top_p"} <= seen.body.keys():
        raise Refusal(
            "`temperature` and `top_p` cannot both be specified for this model. "
            "Please use only one."
        )
    if thinking_type(seen.body) == "adaptive":
        raise Refusal("adaptive thinking is not supported on this model")
    if effort_of(seen.body):
        raise Refusal("This model does not support the effort parameter.")


def claude_4_6(seen, provider):
    if effort_of(seen.body) == "xhigh":
        raise Refusal(
            "This model does not support effort level 'xhigh'. Supported levels: high, low, max, "
            "medium."
        )


def claude_4_7(seen, provider):
    for name in ("temperature", "top_p", "top_k"):
        if name in seen.body:
            raise Refusal(f"`{name}` is deprecated for this model.")
    if thinking_type(seen.body) == "enabled":
        raise Refusal(
            '"thinking.type.enabled" is not supported for this model. Use '
            '"thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        )


def always_thinking(seen, provider):
    """Claude Fable 5, Mythos 5 and Opus 5.5."""
    if (seen.body.get("thinking") or {}).get("type") == "disabled":
        raise Refusal(
            '"thinking.type.disabled" is not supported for this model. Thinking defaults to '
            'adaptive mode when not specified; use "thinking.type.enabled" with "budget_tokens" '
            "for extended thinking."
        )


def arrays_need_items(seen, provider):
    def lacks_items(schema):
        if isinstance(schema, dict):
            is_bare = schema.get("type") == "array" and "items" not in schema
            return is_bare or lacks_items(list(schema.values()))
        return isinstance(schema, list) and any(map(lacks_items, schema))

    for name, tool in zip(seen.tools, seen.body.get("tools") or (), strict=True):
        if lacks_items(tool):
            words = f"Invalid schema for function '{name}': array schema missing items."
            raise Refusal(words, code="invalid_function_parameters")


def lacking(ability, status, words):
    def check(seen, provider):
        if getattr(seen, ability):
            raise Refusal(words.format(model=seen.model), status=status)

    return check


def groq_output_limit(seen, provider):
    if seen.body.get("max_tokens", 0) > 8_192:
        raise Refusal(
            "`max_tokens` must be less than or equal to `8192`, the maximum value for "
            "`max_tokens` is less than the `context_window` for this model",
            param="max_tokens",
        )


def vllm_output_limit(seen, provider):
    if (asked := seen.body.get("max_tokens", 0)) > 8_000:
        raise Refusal(
            f"max_tokens={asked} cannot be greater than max_model_len=max_total_tokens=8000. "
            f"Please request fewer output tokens. (parameter=max_tokens, value={asked})"
        )
    if asked + seen.tokens > 8_000:
        raise Refusal(
            f"This model's maximum context length is 8000 tokens. However, you requested {asked} "
            f"output tokens and your prompt contains at least {8_001 - asked} input tokens."
        )


def no_streams(seen, provider):
    if seen.body.get("stream"):
        words = "Unsupported value: 'stream' does not support true with this model."
        raise Refusal(words, param="stream", code="unsupported_value")


def kimi(seen, provider):
    if seen.body.get("temperature", 1) != 1:
        raise Refusal("invalid temperature: only 1 is allowed for this model")


def check_output_limit(seen, limit):
    for name in LIMIT_FIELDS:
        if limit and (asked := seen.body.get(name, 0)) > limit:
            raise Refusal(
                f"max_tokens: {asked} > {limit}, which is the maximum allowed number of output "
                f"tokens for {seen.model}"
                if seen.wire == "anthropic"
                else f"{name} is too large: {asked}. This model supports at most {limit} "
                f"completion tokens, whereas you provided {asked}.",
                param=name,
            )


QUIRKS = {
    "mistral": mistral,
    "no_stream_options": forbidding("stream_options"),
    "no_max_completion_tokens": forbidding("max_completion_tokens"),
    "deepseek": deepseek,
    "gemini": gemini,
    "gpt_5_6": tools_need_responses(
        "medium", "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    ),
    "gpt_5_4": tools_need_responses("none", "Please use /v1/responses instead."),
    "gpt_4_1": gpt_4_1,
    "azure_reasoning": azure_reasoning,
    "unverified_organization": unverified_organization,
    "litellm_claude": litellm("anthropic", "prompt_cache_key"),
    "litellm_gpt_4o": litellm("openai", "thinking"),
    "claude_4_5": claude_4_5,
    "claude_4_6": claude_4_6,
    "claude_4_7": claude_4_7,
    "always_thinking": always_thinking,
    "arrays_need_items": arrays_need_items,
    "groq_output_limit": groq_output_limit,
    "vllm_output_limit": vllm_output_limit,
    "no_streams": no_streams,
    "kimi": kimi,
    "no_system_openai": lacking(
        "system",
        400,
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
    ),
    "no_system_bedrock": lacking("system", 400, "This model doesn't support system messages."),
    "text_only": lacking(  # llama.cpp
        "images",
        500,
        "image input is not supported - hint: if this is unexpected, you may need to provide "
        "the mmproj",
    ),
    "text_only_openai": lacking(
        "images", 400, "Invalid content type. image_url is only supported by certain models."
    ),
    "text_only_openrouter": lacking("images", 404, "No endpoints found that support image input"),
    "text_only_vllm": lacking("images", 400, "{model} is not a multimodal model"),
    "text_only_deepseek": lacking(
        "images",
        400,
        "Failed to deserialize the JSON body into the target type: messages[1]: unknown variant "
        "`image_url`, expected `text`",
    ),
    "text_only_gemini": lacking("images", 400, "Image input modality is not enabled for {model}"),
    "text_only_bedrock": lacking(
        "images", 400, "This model doesn't support the image content block that you provided."
    ),
    "text_only_cerebras": lacking(
        "images", 422, "Content type 'image_url' is not supported by selected model."
    ),
    "text_only_zai": lacking(
        "images", 400, "messages.content.type is invalid, allowed values: ['text']"
    ),
    "tool_less_litellm": litellm("perplexity", "tools"),
    "tool_less_azure": lacking("tools", 400, "Unrecognized request argument supplied: tools"),
    "tool_less_schema": forbidding("tools"),
    "tool_less": lacking(  # Ollama
        "tools", 400, "registry.ollama.ai/library/{model} does not support tools"
    ),
    "tool_less_openrouter": lacking("tools", 404, "No endpoints found that support tool use."),
    "tool_less_llama_cpp": lacking("tools", 500, "tools param requires --jinja flag"),
    "tool_less_vllm": lacking(
        "tools",
        400,
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
    ),
}
