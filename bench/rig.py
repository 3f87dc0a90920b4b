"""Real Open WebUI with the built pipe and the relay, an instant provider, and a stopwatch."""

import contextlib
import json
import statistics
import threading
import time
from pathlib import Path

import psutil
import socketio

from harness import install
from harness.openwebui import FUNCTION_ID, Host, saved_history, wait_until
from harness.provider import GITHUB_TOKEN, Provider, official_model

PIPE, RELAY, NATIVE = f"{FUNCTION_ID}.my-llama", "relay", "my-llama"
OFFICIAL = f"{FUNCTION_ID}.github_copilot_sdk-fake-official"


def history(exchanges):
    return saved_history(
        {"role": role, "content": f"Message {number}. " + "Some ordinary words. " * sentences}
        for number in range(exchanges)
        for role, sentences in (("user", 5), ("assistant", 25))
    )


class Rig:
    def __init__(self, folder):
        install.sandbox_programs()
        self.provider = Provider()
        self.host = Host(folder, DATABASE_SQLITE_PRAGMA_BUSY_TIMEOUT="60000")
        self.first_text, self.done, self.socket = {}, {}, socketio.Client()

    def start(self):
        self.admin = admin = self.host.sign_up()
        admin.save_function()
        for name in (RELAY, "stall_watch"):
            admin.save_function(name, (Path(__file__).parent / f"{name}.py").read_text(), name)
        admin.set_valves(RELAY, URL=f"{self.provider.url}/v1/chat/completions")
        connection = {"OPENAI_API_BASE_URLS": [f"{self.provider.url}/v1"], "OPENAI_API_KEYS": [""]}
        admin.post(
            "/openai/config/update",
            {"ENABLE_OPENAI_API": True, "OPENAI_API_CONFIGS": {}, **connection},
        )
        self.set_valves()
        wait_until(lambda: {PIPE, OFFICIAL} <= admin.models().keys(), 60)
        self.socket.on("events", self._on_event)
        self.socket.connect(
            self.host.url,
            auth={"token": admin.account["token"]},
            socketio_path="/ws/socket.io",
            transports=["websocket"],
        )
        for model in (PIPE, OFFICIAL, RELAY, NATIVE) * 3:
            self.turn(admin.chat(model))

    def stop(self):
        self.socket.disconnect()
        self.host.stop()

    def set_valves(self, **valves):
        self.provider.official_models = [official_model("fake-official", window=200_000)]
        usual = {
            "GH_TOKEN": GITHUB_TOKEN,
            "CUSTOM_ENV_VARS": json.dumps({"COPILOT_DEBUG_GITHUB_API_URL": self.provider.url}),
            "BYOK_BASE_URL": f"{self.provider.url}/v1",
            "BYOK_PRICES": "*=1/2",
            "USER_BUDGET": "$9999/month",
        }
        return self.admin.set_valves(**usual | valves)

    def _on_event(self, event):
        if event["data"].get("type") == "response:completion":
            self.first_text.setdefault(event["message_id"], time.perf_counter())
        elif event["data"].get("type") == "chat:completion" and event["data"]["data"].get("done"):
            self.done[event["message_id"]] = time.perf_counter()

    def turn(self, chat, text="hi", browser=True, **extra):
        """Milliseconds until the socket has the first text, and until it has "done".

        A browser names its socket in the request, which makes the host add its built-in tools.
        """
        form = chat.form(text, session_id=self.socket.get_sid() if browser else None, **extra)
        started = time.perf_counter()
        self.admin.post("/api/chat/completions", form)
        ended = wait_until(lambda: self.done.get(form["id"]), 120)
        time.sleep(0.6)  # Closing its session and opening another stay out of the next turn.
        return 1000 * (self.first_text[form["id"]] - started), 1000 * (ended - started)

    def api_turn(self, model):
        """Milliseconds until a caller has the stream's first line, and until it has ended."""
        question = {"role": "user", "content": f"hi {time.time()}"}  # A repeated one regenerates.
        form = {"model": model, "stream": True, "messages": [question]}
        started = time.perf_counter()
        with self.admin.http.stream("POST", "/api/chat/completions", json=form) as response:
            times = [time.perf_counter() for _ in response.iter_lines()]
        ended = time.perf_counter()
        assert response.is_success
        time.sleep(0.6)
        return 1000 * (times[0] - started), 1000 * (ended - started)

    def compare(self, rounds, measure, models=(PIPE, OFFICIAL, RELAY, NATIVE)):
        """Medians of (first text, whole turn) for each model, interleaved."""
        times = {model: [] for model in models}
        for number in range(rounds):
            for model in models[:: 1 if number % 2 else -1]:
                times[model].append(measure(model))
        return [[statistics.median(c) for c in zip(*rows, strict=True)] for rows in times.values()]

    def footprint(self):
        host, (runtime,) = psutil.Process(self.host.process.pid), self.host.runtimes()
        return {
            "processes": len(host.children(recursive=True)),
            "host descriptors": host.num_fds(),
            "runtime descriptors": runtime.num_fds(),
            "host MB": host.memory_info().rss // 10**6,
            "runtime MB": runtime.memory_info().rss // 10**6,
        }

    @contextlib.contextmanager
    def peak(self):
        highest, done = self.footprint(), threading.Event()

        def watch():
            while not done.wait(0.05):
                highest.update({k: max(v, highest[k]) for k, v in self.footprint().items()})

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield highest
        finally:
            done.set()
            watcher.join()

    @contextlib.contextmanager
    def stalls(self):
        longest = {}
        self.admin.ask("stall_watch", "start")
        yield longest
        longest.update(json.loads(self.admin.ask("stall_watch", "stop")))
