"""Measure the built file in real Open WebUI against a bare relay. Prints Markdown tables."""

import argparse
import os
import platform
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench.caches import caches
from bench.commands import commands
from bench.crowd import crowd_rows
from bench.documents import formats
from bench.features import features, neighbours
from bench.files import workspaces
from bench.growth import SIZE, growth_rows
from bench.jobs import jobs
from bench.ledger import ledger
from bench.projects import projects, published_projects
from bench.rig import NATIVE, OFFICIAL, PIPE, RELAY, Rig, history
from bench.saving import saving
from bench.soak import soak_rows
from bench.tables import row, table
from harness import install, network
from harness.postgres import postgres_programs
from harness.wires import Reply, call

DELTAS = [f"w{number} " for number in range(5_000)]


def speed(rig):
    def report(name, target, rounds, measure):
        *pipes, relay, native = rig.compare(rounds, measure)
        cells = [
            f"{p:.0f} ms, {p / r:.2f}x" for ours in pipes for p, r in zip(ours, relay, strict=True)
        ]
        row(name, *cells, f"{relay[1]:.0f} ms", f"{native[1]:.0f} ms", target)

    def chats(exchanges, **extra):
        models = (PIPE, OFFICIAL, RELAY, NATIVE)
        made = {model: rig.admin.chat(model, history(exchanges)) for model in models}
        for chat in made.values():
            rig.turn(chat, **extra)
        return made

    def long_reply(model):
        rig.provider.say(Reply(DELTAS))
        times = rig.turn(chat := warm[model])
        assert chat.finished_reply().text == "".join(DELTAS).strip()
        return times

    heads = [
        f"{kind}, {to}" for kind in ("BYOK", "Official") for to in ("first token", "whole turn")
    ]
    table("Time, and its ratio to the relay's", *heads, "Relay", "The host's connection", "Target")
    warm = chats(0)
    report("Warm turn in a saved chat", "1.5x / 1.6x", 20, lambda model: rig.turn(warm[model]))
    report("A caller over HTTP", "1.8x", 20, rig.api_turn)
    report("First turn of a new chat", "1.7x", 20, lambda model: rig.turn(rig.admin.chat(model)))
    long = chats(193)
    report("Turn 200", "1.5x", 12, lambda model: rig.turn(long[model]))
    report("Regenerate at turn 200", "3x", 12, lambda model: rig.turn(long[model], None))
    warm = chats(0)
    report("5,000 deltas, text intact", "1.5x, whole turn", 5, long_reply)


def tools(rig):
    def ten_calls(model):
        rig.provider.say(*(call("list_knowledge_bases", count=n + 1) for n in range(10)), "done")
        return rig.turn(rig.admin.chat(model))

    table("Tools, whole turn", "Measured", "Target")
    *pipes, (_, native) = rig.compare(10, ten_calls, (PIPE, OFFICIAL, NATIVE))
    for kind, (_, pipe) in zip(("BYOK", "official"), pipes, strict=True):
        measured = f"{(pipe - native) / 10:.0f} ms ({pipe:.0f} against {native:.0f} ms in all)"
        row(f"Each step of ten tool calls, above the host's own loop, {kind}", measured, "30 ms")


def prompts(rig):
    table("Request", "Measured", "Target")
    rig.turn(rig.admin.chat(PIPE), browser=False)
    row('"hi", without the host\'s tools', f"{rig.provider.last.tokens:,} tokens", "")
    rig.turn(rig.admin.chat(PIPE))
    row('"hi", with them', f"{rig.provider.last.tokens:,} tokens", "4,000")
    before = len(rig.provider.requests)
    form = {"model": PIPE, "messages": [{"role": "user", "content": "hi"}]}
    rig.admin.post("/api/v1/tasks/title/completions", form)
    seen = rig.provider.last
    added = seen.tokens - len(seen.chat[-1][1]) // 4
    requests = len(rig.provider.requests) - before
    row("A title task", f"{requests} request, {added} tokens above the host's prompt", "1; 100")


def load(rig):
    table("Load", *rig.footprint())
    row("Before", *rig.footprint().values())
    chats = [rig.admin.chat(PIPE) for _ in range(50)]
    rig.provider.say(*[Reply("one two three four five", pause=1.5)] * 50)
    with rig.peak() as peak, ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda chat: chat.say("hi"), chats))
    answered = sum(reply.text == "one two three four five" for reply in replies)
    row(f"50 chats at once, {answered} answered (peak)", *peak.values())
    for number in range(1, 501):
        assert rig.admin.chat(PIPE).say("hi").text
        if number in (100, 300, 500):
            row(f"After {number} chats in a row", *rig.footprint().values())
    time.sleep(rig.idle_seconds)
    row(f"After {rig.idle_seconds} s idle", *rig.footprint().values())


def scale(rig):
    def messages(count):
        chat = rig.admin.chat(PIPE, history(count // 2))
        return lambda: rig.turn(chat)[1]

    def upload(megabytes):
        file = rig.admin.upload("data.bin", os.urandom(megabytes * 10**6))
        return lambda: rig.turn(rig.admin.chat(PIPE), files=[file])[1]

    def many_tools(count):
        methods = (
            f'    def tool_{n}(self, text: str) -> str:\n        "Tool {n}."\n'
            for n in range(count)
        )
        form = {"id": f"t{count}", "name": f"t{count}", "meta": {}}
        rig.admin.post(
            "/api/v1/tools/create", {**form, "content": "class Tools:\n" + "".join(methods)}
        )
        return lambda: rig.turn(rig.admin.chat(PIPE), tool_ids=[f"t{count}"])[1]

    def models(count):
        rig.provider.models = [
            {"id": "my-llama"},
            *({"id": f"model-{n}"} for n in range(count - 1)),
        ]

        def listing():
            started = time.perf_counter()
            assert len(rig.set_valves(MODEL_CACHE_TTL=0)) >= count
            return 1000 * (time.perf_counter() - started)

        return listing

    table("Time, and growth of host and runtime", "Usual size", "Ten times that")
    for name, prepare, usual in (
        ("Rebuilding a chat of 200 messages", messages, 200),
        ("A turn with a 10 MB upload", upload, 10),
        ("A first turn with 20 tools", many_tools, 20),
        ("Listing 100 models", models, 100),
    ):
        cells = []
        for size in (usual, 10 * usual):
            measure, before = prepare(size), rig.footprint()
            with rig.peak() as peak:
                milliseconds = measure()
            growth = sum(peak[key] - before[key] for key in ("host MB", "runtime MB"))
            cells.append(f"{milliseconds:.0f} ms, +{growth} MB")
        row(name, *cells)
    rig.provider.reset()
    rig.set_valves()


def stalls(rig):
    table("Longest stall of the event loop, ms", "In the pipe", "Garbage collector", "Any cause")
    file = rig.admin.upload("data.bin", os.urandom(100 * 10**6))
    for name, exchanges, replies, files in (
        ("Ordinary turns", 0, ["hello"] * 20, []),
        ("5,000 deltas", 0, [Reply(DELTAS)] * 2, []),
        ("2,000 messages", 1_000, ["hello"] * 2, []),
        ("A 100 MB upload", 0, ["hello"], [file]),
    ):
        chat = rig.admin.chat(PIPE, history(exchanges))
        rig.provider.say(*replies)
        with rig.stalls() as longest:
            for _ in replies:
                rig.turn(chat, files=files)
        row(name, longest["pipe"], longest["collector"], longest["any"])


def growth():
    table("CPU time on the worst text", f"{SIZE:,} characters", "Ten times that", "Growth")
    for cells in growth_rows():
        row(*cells)


def crowd():
    table("200 chats at once on two workers and PostgreSQL", "Measured", "Target")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for cells in crowd_rows(Path(folder)):
            row(*cells)


def soak(minutes, database):
    table(f"Soak of {minutes:g} min on two workers and {database}", "Measured", "Target")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for cells in soak_rows(Path(folder), minutes, database):
            row(*cells)


def on_one_host(parts, idle_seconds):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        rig = Rig(Path(folder))
        rig.idle_seconds = idle_seconds
        try:
            rig.start()
            for part in parts:
                part(rig)
        finally:
            rig.stop()


def main():
    parts = (
        jobs,
        speed,
        tools,
        workspaces,
        prompts,
        caches,
        load,
        scale,
        stalls,
        commands,
        projects,
        formats,
        features,
        neighbours,
        ledger,
    )
    rigged = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(prog="scripts/run bench", description=__doc__)
    parser.add_argument(
        "--only",
        action="append",
        choices=[*rigged, "growth", "saving", "crowd", "soak"],
        help="default: all but soak",
    )
    parser.add_argument("--idle", type=int, default=10, help="seconds to wait after the 500 chats")
    parser.add_argument("--minutes", type=float, default=10, help="length of the soak")
    parser.add_argument("--sqlite", action="store_true", help="soak on it instead of PostgreSQL")
    options = parser.parse_args()
    names = options.only or [*rigged, "growth", "saving", "crowd"]
    servers = (
        (install.ollama, install.model_weights, install.llama_cpp) if "caches" in names else ()
    )
    for need in (
        install.runtime,
        install.sandbox_programs,
        install.open_webui,
        install.redis,
        *servers,
        *([install.build_wheels, published_projects] if "projects" in names else ()),
        *([install.build_wheels, install.document_wheels] if "formats" in names else ()),
        *([install.libreoffice, install.pandoc] if "formats" in names else ()),
        *([postgres_programs] if {"soak", "crowd"} & {*names} else ()),
    ):
        need()
    if not network.refusal():
        network.enter_loopback_only()
    memory = psutil.virtual_memory().total / 2**30
    print(f"{platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB")
    if chosen := [rigged[name] for name in names if name in rigged]:
        on_one_host(chosen, options.idle)
    if "growth" in names:
        growth()
    if "saving" in names:
        saving()
    if "crowd" in names:
        crowd()
    if "soak" in names:
        soak(options.minutes, "SQLite" if options.sqlite else "PostgreSQL")


main()
