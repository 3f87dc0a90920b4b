"""What providers really send back, and what the user sees of it."""

import json

import pytest

from harness.direct import DirectChat, eventually
from harness.wires import WIRE_VALVES, Reply, call, framed, overflow, whole

every_wire = pytest.mark.parametrize("wire", WIRE_VALVES)
AT_ONCE = {"Retry-After": "0"}
# One kind of error: its status, and how each wire names it when there is no status to go by.
ERRORS = {
    "no credit": (402, {"code": 402}, {"code": "insufficient_quota"}, {"type": "billing_error"}),
    "bad key": (401, {"code": 401}, {"code": "invalid_api_key"}, {"type": "authentication_error"}),
    "bad prompt": (
        400,
        {"code": 400},
        {"code": "invalid_prompt"},
        {"type": "invalid_request_error"},
    ),
    "busy": (503, {"code": 503}, {"code": "server_error"}, {"type": "overloaded_error"}),
    "slow down": (
        429,
        {"code": 429},
        {"code": "rate_limit_exceeded"},
        {"type": "rate_limit_error"},
    ),
}
DELIVERIES = [
    *((wire, way) for wire in WIRE_VALVES for way in ("status", "body", "event")),
    ("responses", "bare event"),
]
every_delivery = pytest.mark.parametrize(("wire", "way"), DELIVERIES)


def content_of(events):
    return events[: events.index(None)]


def error_of(wire, words):
    status, *names = ERRORS[words]
    return status, {"message": words, **dict(zip(WIRE_VALVES, names, strict=True))[wire]}


def failing(wire, way, status, error, text=""):
    """A reply that delivers one error in one of the ways that providers use."""
    body = {"type": "error", "error": error} if wire == "anthropic" else {"error": error}
    if way in ("status", "body"):
        return Reply(body=body, status=status if way == "status" else 200, headers=AT_ONCE)
    event = body
    if way == "bare event":
        event = {**error, "type": "error"}
    elif wire == "responses":
        response = {"id": "r", "status": "failed", "output": [], "error": error}
        event = {"type": "response.failed", "response": response}
    return Reply(text, events=lambda events: [*content_of(events), event], headers=AT_ONCE)


def chunk(delta, finish=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "c", "object": "chat.completion.chunk", "choices": choices, **more}


def echo(word, index=0, **changes):
    """A tool call's delta. A change to None leaves that field out."""
    function = {"name": "echo", "arguments": json.dumps({"word": word})}
    entry = {"index": index, "id": f"call_{word}", "type": "function", "function": function}
    return {name: value for name, value in (entry | changes).items() if value is not None}


@pytest.fixture
def chat_on(make_pipe):
    return lambda wire, **valves: DirectChat(make_pipe(**WIRE_VALVES[wire], **valves))


def offer_echo(chat):
    """Gives the list of the words that the tool was run with."""
    heard = []

    async def run(word="nothing"):
        heard.append(word)
        return f"heard {word}"

    spec = {"parameters": {"properties": {"word": {"type": "string"}}}}
    chat.tools = {"echo": {"spec": spec, "callable": run}}
    return heard


def results_in(seen):
    return sorted(text for role, text in seen.chat if role == "tool")


# Errors


@every_delivery
async def test_a_lasting_error_is_shown_and_not_retried(chat_on, provider, wire, way):
    chat = chat_on(wire)
    for count, words in enumerate(("no credit", "bad key", "bad prompt"), 1):
        provider.answer = failing(wire, way, *error_of(wire, words))
        error = (await chat.say("hi") if count == 1 else await chat.regenerate()).error
        assert words in error and "broke off" not in error and len(provider.requests) == count


@every_delivery
async def test_a_passing_error_is_retried(chat_on, provider, wire, way):
    provider.say(*(failing(wire, way, *error_of(wire, words)) for words in ("busy", "slow down")))
    answer = await chat_on(wire).say("hi")
    assert (answer.text, answer.error, answer.usage["requests"]) == ("reply 3", "", 3)


@every_delivery
async def test_an_overflow_is_an_overflow_however_it_comes(chat_on, provider, wire, way):
    too_long = failing(wire, way, 400, overflow(wire, 9_000, 8_000)["error"])
    chat = chat_on(wire)
    chat.messages = [
        {"role": "user", "content": "the " * 2_000},
        {"role": "assistant", "content": "I see."},
    ]
    provider.say(too_long)
    error = (await chat.say("two")).error
    assert "too long" in error and "INFINITE_SESSION_BYOK" in error and len(provider.requests) == 1
    chat.pipe.valves.INFINITE_SESSION_BYOK = True
    provider.answer = lambda seen: "done" if provider.summaries else too_long
    answer = await chat.regenerate()
    assert (answer.text, answer.error, len(provider.summaries)) == ("done", "", 1)


@every_wire
async def test_an_error_after_text_keeps_the_text_once(chat_on, provider, wire):
    provider.answer = failing(wire, "event", *error_of(wire, "busy"), text="half of it")
    answer = await chat_on(wire).say("hi")
    assert answer.text == "half of it" and "busy" in answer.error and len(provider.requests) == 1


@every_wire
async def test_an_error_in_a_summarys_stream_is_shown(chat_on, provider, wire):
    chat = chat_on(wire)
    await chat.say("one " * 1_000)
    provider.summary = failing(wire, "event", *error_of(wire, "no credit"), text="<overview>Half")
    assert "no credit" in (await chat.say("/compact now")).error and len(provider.summaries) == 1
    await chat.say("two")
    assert provider.last.chat[0] == ("user", "one " * 1_000)


async def test_an_error_in_a_stream_hides_the_key(pipe, provider):
    error = {"message": "Not for sk-admin-key", "code": 401}
    provider.answer = failing("completions", "event", 401, error)
    assert "Not for ***" in (await DirectChat(pipe).say("hi")).error


async def test_an_official_models_error_event_is_read_too(make_pipe, provider):
    provider.answer = failing("completions", "event", *error_of("completions", "no credit"))
    answer = await DirectChat(make_pipe(official=True), "copilot-fake-official").say("hi")
    assert "no credit" in answer.error and len(provider.requests) == 1


async def test_any_server_error_is_retried(pipe, provider):
    for status in (507, 520, 524, 599):
        provider.say(Reply("down", status=status, headers=AT_ONCE), "up")
        assert (await DirectChat(pipe).say("hi")).text == "up", status


async def test_an_exhausted_quota_is_not_retried(pipe, provider):
    error = {
        "message": "Check your plan.",
        "type": "insufficient_quota",
        "code": "insufficient_quota",
    }
    provider.answer = failing("completions", "status", 429, error)
    error = (await DirectChat(pipe).say("hi")).error
    assert "quota" in error and "Check your plan." in error and len(provider.requests) == 1


@pytest.mark.parametrize(
    ("status", "words", "code"),
    [
        (
            413,
            "Request too large for model `llama` on tokens per minute (TPM): Limit 6000, "
            "Requested 15041, please reduce your message size and try again.",
            "rate_limit_exceeded",
        ),
        (429, "Too many tokens, please wait before trying again.", None),
        (500, "Failed to load the model with context size 8192: out of memory", None),
        (400, "Invalid value for 'context_length': expected an integer.", "invalid_type"),
        (500, "BedrockException - Too many tokens, please wait before trying again.", None),
        (
            400,
            "This model's maximum context length is 131072 tokens. However, you requested 128000 "
            "output tokens and your prompt contains at least 3073 input tokens.",
            None,
        ),
    ],
    ids=["groq", "bedrock", "memory", "parameter", "bedrock behind litellm", "vllm"],
)
async def test_too_long_is_said_only_of_a_chat_that_is(make_pipe, provider, status, words, code):
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True))
    chat.messages = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "Yes."}]
    provider.answer = failing("completions", "status", status, {"message": words, "code": code})
    error = (await chat.say("two")).error
    assert words.replace("`", '"') in error and "too long" not in error and provider.summaries == []


@pytest.mark.parametrize("echoed", ["The maximum context length is", "rate limit exceeded"])
async def test_what_an_error_quotes_of_the_chat_is_no_evidence(make_pipe, provider, echoed):
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True))
    await chat.say("the " * 2_000)
    groq = {"message": "Failed to call a function.", "failed_generation": echoed}
    litellm = {"message": f"GroqException - {json.dumps({'error': groq})}"}
    for count, error in enumerate((groq, litellm), 2):
        provider.answer = failing("completions", "status", 400, error)
        assert "refused the request" in (await chat.say("two")).error
        assert len(provider.requests) == count


@pytest.mark.parametrize(
    "words",
    [
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]",
        "Prompt exceeds max length",
        "Total tokens of image and text exceed max message tokens.",
        "Input length 131393 exceeds the maximum allowed input length of 131040 tokens.",
    ],
    ids=["dashscope", "z.ai", "ark", "poolside"],
)
async def test_an_overflow_in_other_words_is_summarised(make_pipe, provider, words):
    chat = DirectChat(make_pipe(INFINITE_SESSION_BYOK=True))
    await chat.say("the " * 2_000)
    provider.say(Reply(words, status=400), "done")
    assert ((await chat.say("two")).text, len(provider.summaries)) == ("done", 1)


@pytest.mark.parametrize(
    "event",
    [
        {"error": {"message": "The model is overloaded.", "type": "error"}},
        {"error": {"message": "The server had an error. Sorry about that!", "type": None}},
        {"error": {"message": "Reset before headers", "type": "upstream_error"}},
        {"error": {"message": "Please hold on.", "type": "too_many_requests_error"}},
        {"choices": [], "x_groq": {"error": "over_capacity"}},
        chunk({}, "network_error"),
        chunk({}, "function_call_filter: MALFORMED_FUNCTION_CALL"),
    ],
    ids=["plain type", "no type", "upstream", "cerebras", "groq", "z.ai", "gemini"],
)
async def test_a_passing_failure_without_a_status_is_retried(pipe, provider, event):
    provider.say(Reply(events=[event, "[DONE]"]))
    answer = await DirectChat(pipe).say("hi")
    assert (answer.text, answer.error) == ("reply 2", "")


@pytest.mark.parametrize(
    "error",
    [
        "<400> InternalError.Algo.InvalidParameter: bad role",
        {"message": "No field is called timeout.", "type": "invalid_request_error"},
    ],
    ids=["words", "type"],
)
async def test_a_fault_of_the_request_is_not_retried(pipe, provider, error):
    provider.answer = Reply(events=[{"error": error}, "[DONE]"])
    assert "refused the request" in (await DirectChat(pipe).say("hi")).error
    assert len(provider.requests) == 1


def via_openrouter(raw):
    metadata = {"raw": raw, "provider_name": "Upstream"}
    return {"error": {"message": "Provider returned error", "code": 400, "metadata": metadata}}


@pytest.mark.parametrize(
    "body",
    [
        via_openrouter("The real cause"),
        via_openrouter(json.dumps({"type": "error", "error": {"message": "The real cause"}})),
        [{"error": {"code": 400, "message": "The real cause", "status": "INVALID_ARGUMENT"}}],
        {"detail": [{"loc": ["body"], "msg": "The real cause", "type": "value_error"}]},
        {"error": "The real cause"},
        "<!DOCTYPE html><html><head><style>body { margin: 0 }</style><script>var a = {};</script>"
        "</head><body><h1>The real&nbsp;cause</h1></body></html>",
    ],
    ids=["openrouter", "openrouter json", "gemini", "fastapi", "ollama", "html"],
)
async def test_the_cause_is_given_in_plain_words(pipe, provider, body):
    kind = "text/html" if isinstance(body, str) else "application/json"
    for status in (400, 200):
        provider.answer = Reply(body=body, status=status, content_type=kind)
        error = (await DirectChat(pipe).say("hi")).error
        assert "The real cause" in error and not set("{<") & set(error), status


async def test_an_overflow_behind_openrouter_is_recognised(pipe, provider):
    raw = json.dumps(overflow("anthropic", 9_000, 8_000))
    provider.answer = Reply(body=via_openrouter(raw), status=400)
    chat = DirectChat(pipe)
    long = {"role": "user", "content": "one " * 7_000}
    chat.messages = [long, {"role": "assistant", "content": "Yes."}]
    assert "INFINITE_SESSION_BYOK" in (await chat.say("two")).error


# Endings


@pytest.mark.parametrize(
    ("wire", "ending"),
    [
        pytest.param("completions", lambda events: [*content_of(events), "[DONE]"], id="no finish"),
        pytest.param("completions", lambda events: events[:-1], id="no [DONE]"),
        pytest.param("anthropic", lambda events: events[:-1], id="no message_stop"),
        pytest.param("responses", lambda events: [*events, "[DONE]"], id="a needless [DONE]"),
    ],
)
async def test_either_sign_of_the_end_makes_a_whole_answer(chat_on, provider, wire, ending):
    chat = chat_on(wire)
    heard = offer_echo(chat)
    provider.say(Reply(calls=[("echo", {"word": "a"})], events=ending), Reply("all", events=ending))
    answer = await chat.say("hi")
    assert (answer.text, answer.error, heard, len(provider.requests)) == ("all", "", ["a"], 2)


@every_wire
async def test_a_stream_that_ends_cleanly_but_early_broke_off(chat_on, provider, wire):
    provider.answer = Reply("half of it", events=content_of)
    answer = await chat_on(wire).say("hi")
    assert answer.text == "half of it" and "broke off" in answer.error
    assert len(provider.requests) == 1


@every_wire
@pytest.mark.parametrize(("end", "notice"), [("length", "token limit"), ("filter", "filter")])
async def test_an_early_end_is_noted_and_buys_nothing_more(chat_on, provider, wire, end, notice):
    chat = chat_on(wire)
    for count, text in enumerate(("as far as it got", ""), 1):
        provider.say(Reply(text, end=end))
        answer = await chat.say("hi")
        assert (answer.text, answer.error, answer.usage["output_tokens"]) == (text, "", 7)
        assert notice in answer.notices and len(provider.requests) == count
    assert (await chat.say("next")).text == "reply 3"


@pytest.mark.parametrize(
    ("finish", "told"),
    [
        ("sensitive", "content filter"),
        ("content_filter: RECITATION", "content filter"),
        ("insufficient_system_resource", "insufficient_system_resource"),
        ("abort", "abort"),
    ],
)
async def test_an_early_end_by_another_name_runs_no_call(pipe, provider, finish, told):
    chat = DirectChat(pipe)
    heard = offer_echo(chat)
    half = echo("a", function={"name": "echo", "arguments": '{"word": "ha'})
    ending = [chunk({"tool_calls": [half]}, finish), {"usage": USED}, "[DONE]"]
    provider.say(Reply(events=[HELLO, *ending]))
    answer = await chat.say("hi")
    assert (answer.text, heard, answer.items, len(provider.requests)) == ("Hello", [], [], 1)
    assert told in answer.notices + answer.error and answer.usage["output_tokens"] == 56


@every_wire
async def test_a_summary_cut_at_its_limit_is_kept(chat_on, provider, wire):
    chat = chat_on(wire)
    await chat.say("one " * 1_000)
    provider.summary_end = "length"
    assert (await chat.say("/compact now")).error == ""
    await chat.say("two")
    assert len(provider.summaries) == 1 and "SUMMARY 2" in provider.last.chat[0][1]


@every_wire
async def test_any_legal_framing_of_events_is_read(chat_on, provider, wire):
    def terse(events):
        stream = b": waiting\n\n" + b"".join(framed(event) for event in events if event)
        stream = stream.replace(b"data: ", b"data:").replace(b"\n", b"\r\n")
        stream = stream.replace(json.dumps("你好").encode(), '"你好"'.encode())
        split = stream.index("好".encode()) + 1
        return [stream[:split], stream[split:]]

    provider.say(Reply(["你好", " there"], events=terse, pause=0.05))
    answer = await chat_on(wire).say("hi")
    assert (answer.text, answer.error, answer.usage["output_tokens"]) == ("你好 there", "", 7)


@every_wire
async def test_a_whole_answer_to_a_request_for_a_stream_is_read(chat_on, provider, wire):
    def unstreamed(reply):
        return lambda seen: Reply(body=whole(wire, reply, seen))

    chat = chat_on(wire)
    heard = offer_echo(chat)
    provider.say(unstreamed(call("echo", word="a")), unstreamed(Reply("all of it")))
    answer = await chat.say("hi")
    assert (answer.text, answer.error, heard) == ("all of it", "", ["a"])
    assert answer.usage["output_tokens"] == 14


# Tool calls


@pytest.mark.parametrize(
    ("deltas", "finish", "words"),
    [
        pytest.param([echo("a", type=None)], "tool_calls", ["a"], id="no type"),
        pytest.param([echo("a", id=None)], "tool_calls", ["a"], id="no id"),
        pytest.param([echo("a", id="functions.echo:0")], "tool_calls", ["a"], id="an odd id"),
        pytest.param([echo("a", None), echo("b", None)], "tool_calls", ["a", "b"], id="no index"),
        pytest.param([echo("a"), echo("b")], "tool_calls", ["a", "b"], id="one index"),
        pytest.param([echo("a", 1)], "tool_calls", ["a"], id="counted from one"),
        pytest.param([echo("a")], "stop", ["a"], id="finished with stop"),
        pytest.param(
            [echo("a", function={"name": "echo", "arguments": {"word": "a"}})],
            "tool_calls",
            ["a"],
            id="arguments as an object",
        ),
        pytest.param(
            [echo("a", function={"name": "echo", "arguments": ""})],
            "tool_calls",
            ["nothing"],
            id="no arguments",
        ),
        pytest.param(
            [
                echo("a", function={"name": "echo", "arguments": '{"word":'}),
                echo("a", id="", function={"name": "", "arguments": '"a"}'}),
            ],
            "tool_calls",
            ["a"],
            id="blank id and name in a later piece",
        ),
    ],
)
async def test_an_irregular_tool_call_runs(pipe, provider, deltas, finish, words):
    chat = DirectChat(pipe)
    heard = offer_echo(chat)
    chunks = [chunk({"tool_calls": [delta]}) for delta in deltas]
    provider.say(Reply(events=[*chunks, chunk({}, finish), "[DONE]"]))
    answer = await chat.say("hi")
    assert (sorted(heard), answer.text, answer.error) == (words, "reply 2", "")
    assert results_in(provider.last) == [f"heard {word}" for word in words]


@every_wire
async def test_calls_that_share_an_id_each_run_once(chat_on, provider, wire):
    chat = chat_on(wire)
    heard = offer_echo(chat)
    for words in ("ab", "c"):
        calls = [("echo", {"word": word}) for word in words]
        provider.say(Reply(calls=calls, call_ids=["call_0"] * len(calls)))
    answer = await chat.say("hi")
    assert (sorted(heard), answer.text, answer.error) == (["a", "b", "c"], "reply 3", "")
    assert sorted(answer.results) == results_in(provider.last) == ["heard a", "heard b", "heard c"]


# Thinking


@pytest.mark.parametrize(
    ("wire", "field"),
    [
        ("responses", "reasoning_text"),
        ("completions", "reasoning"),
        ("completions", "reasoning_details"),
    ],
)
async def test_thinking_is_shown_as_thinking(chat_on, provider, wire, field):
    chat = chat_on(wire)
    provider.say(Reply("Hello", "Let me think", reasoning_field=field))
    answer = await chat.say("hi")
    assert (answer.thinking, answer.text, answer.error) == ("Let me think", "Hello", "")


async def test_mistrals_thinking_inside_the_content(pipe, provider):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Let me think"}]}
    parts = ([thought], [{"type": "text", "text": "Hello"}], " there")
    chunks = [chunk({"content": content}) for content in parts]
    provider.say(Reply(events=[*chunks, chunk({}, "stop"), "[DONE]"]))
    answer = await DirectChat(pipe).say("hi")
    assert (answer.thinking, answer.text, answer.error) == ("Let me think", "Hello there", "")


# Usage

USED = {"prompt_tokens": 1_234, "completion_tokens": 56, "total_tokens": 1_290}
HELLO, NO_CREDIT = chunk({"content": "Hello"}), {"message": "no credit", "code": 402}


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([HELLO, chunk({}, "stop", x_groq={"usage": USED})], id="groq"),
        pytest.param([HELLO, chunk({}, "stop", usage=USED), chunk({}, usage=None)], id="then null"),
        pytest.param(
            [HELLO | {"usage": USED | {"completion_tokens": 1}}, chunk({}, "stop", usage=USED)],
            id="running totals",
        ),
        pytest.param(
            [HELLO, chunk({}, "stop", usage=USED | {"prompt_tokens_details": None})],
            id="null details",
        ),
        pytest.param([HELLO, chunk({}, "stop"), {"usage": USED}], id="no choices"),
        pytest.param(
            [HELLO, chunk({}, "error", error=NO_CREDIT, usage=USED)], id="beside an error"
        ),
    ],
)
async def test_usage_is_counted_wherever_it_stands(pipe, provider, events):
    provider.say(Reply(events=[*events, "[DONE]"]))
    answer = await DirectChat(pipe).say("hi")
    usage = answer.usage
    assert (usage["input_tokens"], usage["output_tokens"], usage["requests"]) == (1_234, 56, 1)
    assert answer.text == "Hello" and bool(answer.error) == ("error" in events[-1])


@pytest.mark.parametrize(
    ("written", "more", "output", "reasoning"),
    [
        pytest.param(10, {"total_tokens": 4_010}, 3_010, 3_000, id="gemini"),
        pytest.param(10, {"total_tokens": 4_010, "reasoning": 3_000}, 3_010, 3_000, id="xai"),
        pytest.param(50, {"total_tokens": 1_070, "reasoning": 20}, 70, 20, id="xai, brief"),
        pytest.param(10, {"reasoning": 3_000}, 3_010, 3_000, id="no total"),
        pytest.param(3_010, {"total_tokens": 4_010, "reasoning": 3_000}, 3_010, 3_000, id="openai"),
        pytest.param(3_010, {"reasoning": 3_000}, 3_010, 3_000, id="included, no total"),
        pytest.param(
            10, {"total_tokens": 4_010, "cache_read_input_tokens": 3_000}, 10, 0, id="cache apart"
        ),
    ],
)
async def test_reasoning_is_charged_once(chat_on, provider, written, more, output, reasoning):
    details = {"reasoning_tokens": more.get("reasoning")}
    used = {"prompt_tokens": 1_000, "completion_tokens": written, **more}
    ending = chunk({}, "stop", usage=used | {"completion_tokens_details": details})
    used = {"input_tokens": 1_000, "output_tokens": written, **more}
    response = {"output": [], "usage": used | {"output_tokens_details": details}}
    provider.say(Reply(events=[HELLO, ending, "[DONE]"]), Reply(body=response))
    for wire in ("completions", "responses"):
        usage = (await chat_on(wire, BYOK_PRICES="my-llama=1/10").say("hi")).usage
        assert (usage["output_tokens"], usage["reasoning_tokens"]) == (output, reasoning)
        read = 1_000 + more.get("cache_read_input_tokens", 0)
        assert usage["cost"] == pytest.approx((read + 10 * output) / 1e6)


async def test_a_failed_responses_usage_is_counted(chat_on, provider):
    def failed(events):
        error = {"code": "invalid_prompt", "message": "bad prompt"}
        response = {**events[-1]["response"], "status": "failed", "error": error}
        return [*content_of(events), {"type": "response.failed", "response": response}]

    provider.say(Reply("half of it", events=failed))
    answer = await chat_on("responses").say("hi")
    assert answer.usage["input_tokens"] == provider.last.tokens and "bad prompt" in answer.error


@pytest.mark.parametrize("end", ["stall", "cut"])
async def test_anthropics_input_is_counted_when_a_reply_does_not_finish(chat_on, provider, end):
    chat = chat_on("anthropic")
    provider.say(Reply("half of it", end=end))
    if end == "stall":
        await chat.stop_when(lambda: "it" in chat.answer.text, "hi")
        await eventually(lambda: provider.last.hung_up)
    else:
        await chat.say("hi")
    assert f"| 1 | unknown | {provider.last.tokens:,} |" in (await chat.say("/context")).text


# Listings


async def test_only_chat_models_are_in_the_menu(pipe, provider):
    modes = ("embedding", "audio_speech", "audio_transcription", "image_generation", "rerank")
    names = ("text-embedding-3-small", "whisper-1", "tts-1-hd", "dall-e-3", "gpt-image-1")
    chatty = [
        {"id": "my-llama"},
        {"id": "writer", "mode": "chat"},
        {"id": "coder", "mode": "responses"},
        {"id": "embed-expert", "mode": "chat"},
        {"id": "embedded-coder"},
    ]
    marked = [{"id": f"alias-{number}", "mode": mode} for number, mode in enumerate(modes)]
    provider.models = [*chatty, *marked, *({"id": name} for name in names)]
    assert [entry["id"] for entry in await pipe.pipes()] == [model["id"] for model in chatty]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("[gpt-5, claude[1m]]", ["gpt-5", "claude[1m]"]), ('["*"]', ["my-llama", "gpt-5"])],
)
async def test_byok_models_may_stand_in_brackets(make_pipe, provider, typed, offered):
    provider.models = [{"id": "my-llama"}, {"id": "gpt-5"}]
    assert [entry["id"] for entry in await make_pipe(BYOK_MODELS=typed).pipes()] == offered
