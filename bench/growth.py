"""Each reader of outside input on the text that suits it least, at a size and at ten times that."""

import contextlib
import json
import time
from functools import partial
from types import SimpleNamespace

from harness.direct import load_pipe_module

SIZE = 10_000  # characters
WORST_GROWTH = 30  # linear is 10, and quadratic 100
NOTICEABLE_MS = 5


def repeated(piece, before="", after=""):
    return lambda size: before + piece * (size // len(piece)) + after


def accents(size):
    """In the order that takes Unicode normalisation longest to sort."""
    return "a" + "\u0301" * (size // 2) + "\u0316" * (size // 2)


def merged_yaml(size):
    """Each level doubles the one before. Few enough levels that the doubling still ends."""
    levels = (f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(size // 5_000))
    return f"---\nk0: &k0 {{a: b}}\n{''.join(levels)}---\n"


def events(*payloads):
    return repeated("".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads))


def stream_cases(pipe, route):
    def read(name, text):
        wire, stream = pipe.WIRES[name].reader(route), text.encode()
        splitter = pipe.EventSplitter(json_lines=wire.json_lines)
        for start in range(0, len(stream), 50):
            wire.read(splitter.feed(stream[start : start + 50]))
            wire.take_pieces()
        wire.read(splitter.finish())
        wire.answer(())

    def delta(**fields):
        return events({"choices": [{"delta": fields}]})

    completions = partial(read, "completions")
    yield "Stream: a line without end", completions, repeated("x", "data: ")
    yield "Stream: an event without end", completions, repeated("data: [\n")
    yield "Stream: no events", completions, repeated("x\r")
    yield "Completions: text", completions, delta(content="x")
    yield "Completions: a call", completions, delta(tool_calls=[{"function": {"arguments": "{"}}])
    details = [{"type": "reasoning.text", "text": "x"}]
    yield "Completions: reasoning", completions, delta(reasoning_details=details)
    item = {"type": "output_item.done", "item": {"type": "function_call", "call_id": "a"}}
    yield "Responses: calls with one id", partial(read, "responses"), events(item)

    def usage(size):
        many = {"type": "message_delta", "usage": dict.fromkeys(range(size // 20), 1)}
        return f"data: {json.dumps(many)}\n" + events({"type": "message_delta"})(size // 2)

    yield "Anthropic: ever new counts", partial(read, "anthropic"), usage
    yield "Ollama: text", partial(read, "ollama"), repeated('{"message": {"content": "x"}}\n')


def error_cases(pipe, route):
    def judge(text):
        refusal = pipe.Refusal(400, text)
        refusal.error("source")
        list(pipe.corrections(refusal, route, pipe.Prompt("", [])))

    yield "Error page: open tags", judge, repeated("<")
    yield "Error page: open scripts", judge, repeated("<script")
    yield "Error: near misses", judge, repeated("input tokens max_ effort 1,1 ")
    yield "Error: nesting", judge, repeated('{"error":')


def chat_cases(pipe, route):
    def read(text):
        body = {"messages": [{"role": "user", "content": text}]}
        pipe.read_visible_chat(pipe.ChatRequest(body), pipe.COMMAND_SYNTAX)

    def shape(text):
        calls = tuple(pipe.Call("same", "tool", {}) for _ in text[::50])
        results = [pipe.Message("tool", "x", call_id="same")] * len(calls)
        messages = [pipe.Message("assistant", calls=calls), *results]
        pipe.shape_prompt(pipe.Prompt("", messages), route, results_hold_images=False)

    settings = pipe.Settings(pipe.AdminValves(), None)
    yield "Message: open attachments", read, repeated("<attached_files>")
    yield "Message: a command and spaces", read, repeated(" ", "/summary add", "x")
    yield "Message: an image's address", pipe.IMAGE_URL.match, repeated("x", "data:image/")
    yield "History: calls with one id", shape, repeated("x")
    yield "Parameter's name: accents", pipe.valve_named, accents
    context = SimpleNamespace(
        settings=settings, request=pipe.ChatRequest({}, {}), is_on_terminal=False
    )
    skills = partial(pipe.without_host_skills, context=context)
    yield "System prompt: open skills", skills, repeated('<available_skills><skill name="')
    yield "Code block: backticks", pipe.fenced, repeated("` ``")
    yield "Shortening to tokens", lambda text: pipe.shorten_to_tokens(text, 99), repeated("汉 a")
    yield "Model's id", pipe.NOT_FOR_CHAT.search, repeated("/-tt")
    label = repeated("1 in, ", "copilotsdk-a (")
    yield "Model's label", lambda text: pipe.is_official_label(text, "a"), label


def tool_cases(pipe, route):
    def recall(text):
        pipe.recalled_passages([pipe.Message("user", text)], text)

    skill = partial(pipe.parse_skill, fallback_name="skill")
    yield "Patch: stars", pipe.PATCH_PATH.findall, repeated("***      ")
    yield "Page: open doctypes", lambda text: pipe.rich_page(text, "", text), repeated(" <!doctype")
    yield (
        "Page: open styles",
        lambda text: pipe.rich_page(text, "", text),
        repeated("body {height "),
    )
    yield "Page: open scripts", pipe.INLINE_SCRIPT.split, repeated("<script ")
    yield "Page: open names", pipe.NAMED_FILE.findall, repeated("'a.b c")
    yield "Page: built names", pipe.BUILT_NAME.findall, repeated("'a'+")
    yield "Recall: Chinese", recall, repeated("汉字")
    yield "Recall: accents", recall, accents
    yield "File's name", pipe.safe_name, repeated("./\\")
    yield "Skill: open front matter", skill, repeated("\n--", "---\n")
    yield "Skill: merged YAML", skill, merged_yaml
    address = repeated("/tree/.git", "https://github.com/a/b", "\n")
    yield "Skill's address", pipe.GITHUB_FOLDER.fullmatch, address


def valve_cases(pipe, route):
    yield "Valve: accents", pipe.tidy, accents
    yield "Valve: list", pipe.read_list, repeated("' ,")
    yield "Valve: windows", partial(pipe.read_windows, ""), repeated("1,000 ")
    yield "Valve: headers", partial(pipe.read_pairs, ""), repeated('"a": "b",', "{", '"a": 1}')
    yield "Valve: key", partial(pipe.read_secret, ""), repeated(" ", "Bearer", "x")
    yield "Valve: address", partial(pipe.read_base_url, ""), repeated("/chat", "http://a.example")
    yield "Valve: endpoints", pipe.read_named_entries, repeated('{"name": "a"},', "[", "{}]")


def milliseconds(work, text, refusal):
    """CPU time: the best of three, or the first if that is slow."""
    times = []
    while len(times) < 3 and sum(times) < 300:
        started = time.thread_time()
        with contextlib.suppress(refusal):
            work(text)
        times.append(1000 * (time.thread_time() - started))
    return min(times)


def growth_rows():
    pipe = load_pipe_module()
    endpoint = pipe.build_endpoint(pipe.EndpointEntry(base_url="http://a.example"))
    route = pipe.Route.to(pipe.Model(id="model"), endpoint)
    for cases in (stream_cases, error_cases, chat_cases, tool_cases, valve_cases):
        for name, work, text in cases(pipe, route):
            small, large = (milliseconds(work, text(n), pipe.PipeError) for n in (SIZE, 10 * SIZE))
            ratio = large / max(small, 0.001)
            mark = " **above linear**" if ratio > WORST_GROWTH and large > NOTICEABLE_MS else ""
            yield name, f"{small:.2f} ms", f"{large:.2f} ms", f"{ratio:.0f}x{mark}"
