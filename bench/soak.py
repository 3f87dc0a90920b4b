"""Mixed chats on two workers, while runtimes die and freeze, endpoints hang and Stop is pressed."""

import contextlib
import itertools
import json
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

import httpx
import psutil

from harness import install
from harness.openwebui import FUNCTION_ID, QueryWatch, User, two_workers, wait_until
from harness.postgres import running_postgres
from harness.provider import GITHUB_TOKEN, Provider
from harness.wires import Reply, call

TIMEOUT = 10
LONGEST_REPLY = 120
STOP_GRACE = 2  # seconds in which a request may have been on its way
TALKERS = 4
MESSAGES_PER_CHAT = 8
MODELS = ("my-llama", "byok:lab/my-llama", "github_copilot_sdk-fake-official")
# The provider's answers to each kind of message. One more request than these was not asked for.
SCRIPTS = {
    "plain": [Reply("one two three")],
    "slow": [Reply("one two three four five six", pause=0.4)],
    "tool": [call("glob", pattern="*"), Reply("found")],
    "large": [call("create", path="note", file_text="x" * 100_000), Reply("written")],
    "sub-agent": [
        call("task", agent_type="helper", name="help", description="help", prompt="MARK"),
        Reply("helped"),
        Reply("done"),
    ],
    "job": [
        call("bash", command="echo a > MARK; sleep 2; echo b >> MARK", detach=True),
        Reply("on it"),
    ],
    "busy": [Reply("busy", status=503, headers={"Retry-After": "1"}), Reply("at last")],
    "cut": [Reply("half of it", end="cut")],
    "hung": [Reply(end="silent")],
}
ERRORS = {
    "TIMEOUT": "timed out",
    "broke off": "cut",
    "runtime stopped": "lost the runtime",
    "Copilot could not be reached": "got no list from GitHub",
    "its summary failed": "lost a summary",
}


@dataclass
class Question:
    kind: str
    requests: int = 0
    ended_at: float | None = None
    seconds: float = 0
    outcome: str = "never ended"


class PatientUser(User):
    """Notes a request that the host fails, and makes it again, as a person would."""

    def __init__(self, host, account, failures):
        super().__init__(host, account)
        self.failures = failures

    def request(self, method, path, **options):
        for _ in range(5):
            try:
                return super().request(method, path, **options)
            except RuntimeError as failure:
                self.failures.append(failure)
                time.sleep(0.5)
        raise self.failures[-1]


class Soak:
    def __init__(self, folder, stack, database):
        install.sandbox_programs()
        self.questions, self.numbers, self.unasked = {}, itertools.count(), []
        self.host_failures, self.jobs = [], {}
        self.faults, self.waits, self.over = Counter(), {}, threading.Event()
        self.provider = stack.enter_context(contextlib.closing(Provider()))
        self.provider.answer = self.answer
        is_postgres = database == "PostgreSQL"
        env = {"DATABASE_URL": stack.enter_context(running_postgres()).url} if is_postgres else {}
        self.hosts, self.frozen = stack.enter_context(two_workers(folder, **env)), []
        stack.callback(lambda: [runtime.kill() for runtime in self.still_frozen()])
        admin = self.hosts[0].sign_up()
        self.users = [PatientUser(host, admin.account, self.host_failures) for host in self.hosts]
        admin.save_function()
        url = self.provider.url
        admin.set_valves(
            GH_TOKEN=GITHUB_TOKEN,
            BYOK_BASE_URL=f"{url}/v1",
            BYOK_ENDPOINTS=json.dumps([{"name": "lab", "type": "anthropic", "base_url": url}]),
            CUSTOM_ENV_VARS=json.dumps({"COPILOT_DEBUG_GITHUB_API_URL": url}),
            MODEL_CACHE_TTL=5,
            TIMEOUT=TIMEOUT,
        )
        ids = {f"{FUNCTION_ID}.{model}" for model in MODELS}
        wait_until(lambda: all(ids <= user.models().keys() for user in self.users), 120)
        self.query_watches = [QueryWatch(user) for user in self.users]
        self.cut_queries()  # starts them

    def cut_queries(self):
        return [asker for watch in self.query_watches for asker in watch.report()["cut"]]

    def answer(self, seen):
        marks = re.findall(r"question-\d+", " ".join(t for role, t in seen.chat if role == "user"))
        if not marks:
            self.unasked.append("for no message")
            return "unasked"
        question = self.questions[marks[-1]]
        script, question.requests = SCRIPTS[question.kind], question.requests + 1
        is_late = question.ended_at and time.monotonic() > question.ended_at + STOP_GRACE
        if is_late or question.requests > len(script):
            self.unasked.append(f"{question.kind}, {'late' if is_late else 'repeated'}")
            return "unasked"
        reply = script[question.requests - 1]
        if question.kind == "sub-agent" and reply.calls:
            return call("task", **reply.calls[0][1] | {"prompt": marks[-1]})
        if question.kind == "job" and reply.calls:
            command = reply.calls[0][1]["command"].replace("MARK", file_of(marks[-1]))
            return call("bash", command=command, detach=True)
        return reply

    def ask(self, chat, kind, stop_after=None):
        mark, started = f"question-{next(self.numbers)}", time.monotonic()
        question = self.questions[mark] = Question(kind)
        chat.start(mark)
        if stop_after is not None:
            time.sleep(stop_after)
            chat.stop()
            question.ended_at = time.monotonic()
        while time.monotonic() - started < LONGEST_REPLY:
            if not chat.is_running:
                reply = chat.finished_reply()
                if stop_after is not None:
                    question.outcome = "stopped"
                elif reply:
                    question.outcome = outcome_of(reply)
                if question.outcome != "never ended":
                    break
            time.sleep(0.3)
        if kind == "job" and question.outcome == "answered" and "is a job" in reply.results[0]:
            self.jobs[chat.id, mark] = chat
        question.ended_at = question.ended_at or time.monotonic()
        question.seconds = time.monotonic() - started
        return question.outcome

    def talk(self, seed):
        chance = random.Random(seed)
        for number in itertools.takewhile(lambda _: not self.over.is_set(), itertools.count()):
            if number % MESSAGES_PER_CHAT == 0:
                chat = self.users[0].chat()
            chat.user = chance.choice(self.users)
            chat.model = f"{FUNCTION_ID}.{chance.choice(MODELS)}"
            stop_after = chance.uniform(0, 2) if chance.random() < 0.2 else None
            self.ask(chat, chance.choice(list(SCRIPTS)), stop_after)

    def disturb(self):
        chance = random.Random(0)
        for fault in itertools.cycle(("frozen", "hung lists", "killed")):
            if self.over.wait(chance.uniform(5, 20)):
                break
            self.provider.listing_hangs = fault == "hung lists"
            if fault == "hung lists":
                self.faults[fault] += 1
                continue
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):  # it is being replaced
                runtime = chance.choice(chance.choice(self.hosts).runtimes())
                (runtime.suspend if fault == "frozen" else runtime.kill)()
                self.frozen += [runtime] if fault == "frozen" else []
                self.faults[fault] += 1
        self.provider.listing_hangs = False

    def watch(self, path, pause):
        while not self.over.wait(pause):
            for user in self.users:
                started = time.monotonic()
                with contextlib.suppress(httpx.TimeoutException):
                    user.get(path)
                self.waits[path] = max(self.waits.get(path, 0), time.monotonic() - started)

    def check_summaries(self):
        """Only the official model has compaction on. It takes each request off the provider's
        list, which would otherwise keep every body.
        """
        while not self.over.wait(0.2):
            while self.provider.requests:
                seen = self.provider.requests.pop(0)
                if seen.is_summary and seen.model == "my-llama":
                    self.unasked.append("summary")

    def kill_worker_with_jobs(self):
        """One worker dies in mid-reply. Give how many of its jobs and replies the other names."""
        chats = [self.users[1].chat() for _ in range(3)]
        for chat in chats[1:]:
            self.ask(chat, "job")
        self.questions[mark := f"question-{next(self.numbers)}"] = Question("hung")
        chats[0].start(mark)
        time.sleep(0.8)
        self.hosts[1].process.kill()
        time.sleep(8)
        for chat in chats:
            chat.user = self.users[0]
        ends = ("server stopped", "has finished")
        return sum(any(end in str(chat.stored()) for end in ends) for chat in chats), len(chats)

    def lost_files(self):
        for (_, mark), chat in self.jobs.items():
            chat.user = self.users[0]
            if "Download" not in chat.say(f"/files {file_of(mark)}").text:
                yield mark

    def still_frozen(self):
        return [runtime for runtime in self.frozen if runtime.is_running()]

    def settled_footprint(self):
        """After each worker has run a tool on each source, so that each has one used runtime."""
        for user, model in itertools.product(self.users, MODELS):
            outcomes = (self.ask(user.chat(f"{FUNCTION_ID}.{model}"), "tool") for _ in range(2))
            assert "answered" in outcomes
        time.sleep(3)
        hosts = [psutil.Process(host.process.pid) for host in self.hosts]
        children = [child for host in hosts for child in host.children(recursive=True)]
        return {
            "Child processes": len(children),
            "Workers' descriptors": sum(host.num_fds() for host in hosts),
            "Workers' threads": sum(host.num_threads() for host in hosts),
            "Workers' MB": sum(host.memory_info().rss for host in hosts) // 10**6,
            "Runtimes' MB": sum(child.memory_info().rss for child in children) // 10**6,
        }

    def run(self, minutes):
        with ThreadPoolExecutor(TALKERS + 4) as pool:
            jobs = [pool.submit(self.talk, seed) for seed in range(TALKERS)]
            jobs += [pool.submit(self.disturb), pool.submit(self.check_summaries)]
            jobs.append(pool.submit(self.watch, "/health", 0.2))
            jobs.append(pool.submit(self.watch, "/api/models", 3))
            try:
                wait(jobs, 60 * minutes, FIRST_EXCEPTION)
            finally:
                self.over.set()
        for job in jobs:
            job.result()


def file_of(mark):
    """A stopped command is quoted in the next message, where it must not pass for a question."""
    return mark.replace("question", "written")


def outcome_of(reply):
    known = (name for words, name in ERRORS.items() if words in reply.error)
    return next(known, reply.error[:120]) if reply.error else "answered"


def counted(things):
    return ", ".join(f"{count} {name}" for name, count in Counter(things).most_common()) or "0"


def soak_rows(folder, minutes, database):
    with contextlib.ExitStack() as stack:
        soak = Soak(folder, stack, database)
        before = soak.settled_footprint()
        warming = len(soak.questions)
        soak.run(minutes)
        questions = list(soak.questions.values())[warming:]
        after = soak.settled_footprint()
        ended = sum(question.outcome != "never ended" for question in questions)
        yield "Faults", counted(soak.faults), ""
        yield "Replies that ended", f"{ended} of {len(questions)}", "all"
        yield "How", counted(question.outcome for question in questions), ""
        longest = max(question.seconds for question in questions)
        yield "Longest reply", f"{longest:.1f} s", f"TIMEOUT ({TIMEOUT} s) after its last progress"
        for path, seconds in soak.waits.items():
            yield f"Longest wait for `{path}`", f"{1000 * seconds:.0f} ms", ""
        yield "Queries cut off, by who asked", counted(soak.cut_queries()), "none of the pipe's"
        yield "Requests that the host failed", len(soak.host_failures), ""
        yield "Frozen runtimes left", len(soak.still_frozen()), "0"
        for name in before:
            yield f"{name}, before and after", f"{before[name]}, {after[name]}", "about the same"
        yield (
            "Named after a worker was killed",
            "{} of {}".format(*soak.kill_worker_with_jobs()),
            "all",
        )
        yield (
            "Jobs, and those whose file is lost",
            f"{len(soak.jobs)}, {len([*soak.lost_files()])}",
            "none lost",
        )
        marked = (
            p for p in psutil.process_iter(["cmdline"]) if "> written-" in str(p.info["cmdline"])
        )
        yield "Jobs' processes left", len([*marked]), "0"
        yield "Unasked requests", counted(soak.unasked), "0"
