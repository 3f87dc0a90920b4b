"""Judge a model's summaries: compact chats with planted facts through the pipe, and count.

The model is the one that BYOK_BASE_URL and BYOK_MODELS name in the environment, where the other
BYOK_* valves and COMPACTION_MODEL count too. Without them it is the tests' local model.
"""

import argparse
import asyncio
import contextlib
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import install, network
from harness.direct import DirectChat, load_pipe_module
from harness.model_servers import MODEL, Ollama
from harness.provider import Provider
from harness.wires import Reply
from scripts.planted_facts import LANGUAGES, planted_chat

LOCAL_WINDOW = 2_048
REMOTE_WINDOW = 16_000
COLUMNS = (
    *("Language", "Facts summarised", "In the summary", "Found by `recall`", "All facts"),
    *("In the compacted chat", "In the truncated chat", "Size left", "Requests", "Tokens paid"),
)


async def look_behind(chat, facts, reader):
    """What a model reads of the chat, and what `recall` gives for each fact's question.

    A scripted model makes the calls, so the figure does not depend on a model's skill with tools.
    """
    chat.pipe.valves = chat.pipe.Valves(
        BYOK_BASE_URL=f"{reader.url}/v1", BYOK_MODELS=chat.model, SHELL_ACCESS="off"
    )
    reader.reset()
    reader.say(Reply(calls=[("recall", {"query": fact.question}) for fact in facts]), "Done.")
    answer = await chat.say("?")
    if answer.error:
        sys.exit(f"recall could not be called: {answer.error}")
    results = {m["tool_call_id"]: m["content"] for m in answer.messages if m["role"] == "tool"}
    read = "".join(text for role, text in reader.requests[0].chat if role != "call")
    return read, [results[f"call_1_{number}"] for number in range(len(facts))]


async def judge(pipe, valves, reader, messages, facts):
    """One chat's counts. One whose summary failed counts only for what it cost."""
    pipe.valves = pipe.Valves(**valves, ENABLE_AGENT_TOOLS=False)
    chat = DirectChat(pipe, valves["BYOK_MODELS"])
    chat.messages = list(messages)
    answer = await chat.say("/compact now")
    counts = Counter(requests=answer.usage.get("requests"), paid=answer.usage.get("total_tokens"))
    shown = (await chat.say("/summary")).text
    if answer.error or not (covers := re.search(r"first (\d+) messages", shown)):
        print(f"No summary: {answer.error or answer.text}", file=sys.stderr)
        return Counter({name: count or 0 for name, count in counts.items()}, failed=1)
    summary = re.sub(r"\\(.)", r"\1", "\n".join(re.findall(r"^> (.*)", shown, re.M)))
    print(f"{answer.text}\n{summary}", file=sys.stderr, flush=True)

    read, recalled = await look_behind(chat, facts, reader)
    texts = [message["content"] for message in messages]
    whole, behind = "".join(texts), "".join(texts[: int(covers[1])])
    counts.update(before=len(whole), after=len(read), facts=len(facts))
    for fact, passages in zip(facts, recalled, strict=True):
        counts.update(compacted=fact.answer in read, truncated=fact.answer in whole[-len(read) :])
        if fact.answer in behind:
            counts.update(behind=1, summary=fact.answer in summary, recall=fact.answer in passages)
    return counts


def report(language, counts):
    def share(part, whole):
        return f"{counts[part] / counts[whole]:.0%}" if counts[whole] else "-"

    label = f"{language} ({counts['failed']} failed)" if counts["failed"] else language
    cells = (
        *(label, counts["behind"], share("summary", "behind"), share("recall", "behind")),
        *(counts["facts"], share("compacted", "facts"), share("truncated", "facts")),
        *(share("after", "before"), counts["requests"], f"{counts['paid']:,}"),
    )
    return "| " + " | ".join(map(str, cells)) + " |"


async def evaluate(valves, window, options):
    """Prints the table. False if a summary failed."""
    pipe, reader, rows, failures = load_pipe_module().Pipe(), Provider(), [], 0
    try:
        for language in [options.language] if options.language else LANGUAGES:
            counts = Counter()
            for seed in range(options.chats):
                messages, facts = planted_chat(language, seed, int(window * options.length))
                counts.update(await judge(pipe, valves, reader, messages, facts))
            rows.append(report(language, counts))
            failures += counts["failed"]
    finally:
        await pipe.aclose()
        reader.close()
    print(f"{valves['BYOK_MODELS']}: window {window:,}, chats of {options.length} windows\n")
    print(f"| {' | '.join(COLUMNS)} |", "|-" * len(COLUMNS) + "|", *rows, sep="\n")
    return not failures


def read_options():
    parser = argparse.ArgumentParser("scripts/run eval", description=__doc__)
    parser.add_argument("--chats", type=int, default=2, help="per language; default: 2")
    parser.add_argument("--length", type=float, default=2.5, help="in windows; default: 2.5")
    parser.add_argument("--language", choices=LANGUAGES, help="default: both")
    parser.add_argument("--threads", type=int, default=1, help="of the local model; default: 1")
    parser.add_argument(
        "--window",
        type=int,
        help=f"default: BYOK_CONTEXT_WINDOW, else {REMOTE_WINDOW}, or {LOCAL_WINDOW} if local",
    )
    options = parser.parse_args()
    if options.chats < 1 or options.length <= 0:
        parser.error("--chats and --length must be above zero")
    return options


def main():
    options = read_options()
    valves = {k: v for k, v in os.environ.items() if k.startswith(("BYOK_", "COMPACTION_MODEL"))}
    is_local = not valves.get("BYOK_BASE_URL")
    if not is_local and not re.fullmatch(r"[^,\s]+", valves.get("BYOK_MODELS", "")):
        sys.exit("Name the one model to judge in BYOK_MODELS.")
    stated = valves.get("BYOK_CONTEXT_WINDOW", "").lower().replace("k", "000")
    if stated and not stated.isdigit() and not options.window:
        sys.exit("Give the window as one number, in --window or BYOK_CONTEXT_WINDOW.")
    window = options.window or int(stated or (LOCAL_WINDOW if is_local else REMOTE_WINDOW))

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        os.environ.update(DATA_DIR=folder, COPILOT_CLI_PATH=str(install.runtime()))
        if is_local:
            install.ollama(), install.model_weights()
            if not network.refusal():
                network.enter_loopback_only()
            server = Ollama(Path(folder), window, options.threads)
            servers.callback(server.stop)
            valves = {"BYOK_BASE_URL": f"{server.url}/v1", "BYOK_MODELS": MODEL}
        valves["BYOK_CONTEXT_WINDOW"] = str(window)
        sys.exit(not asyncio.run(evaluate(valves, window, options)))


if __name__ == "__main__":
    main()
