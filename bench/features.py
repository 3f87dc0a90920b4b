"""Whole turns that use a feature, through the browser's socket and the API, at two sizes."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from bench.rig import PIPE
from bench.tables import row, table
from harness import documents
from harness.github import GitHub
from harness.openwebui import EVERYONE
from harness.projects import Folder
from harness.site import Site
from harness.wires import call

ROUNDS, IDLE_JOBS, JOBS_PER_USER = 3, 30, 4


def bash(command, **more):
    return call("bash", command=command, **more)


def files(count):
    return f"for n in {{1..{count}}}; do seq $n $((n + 50)) > $n.txt; done"


def cases(rig, github, folder):
    """Each has its usual size, and prepares a chat, a message, its calls and its attachments."""

    def document(pages):
        upload = rig.admin.upload("a.docx", documents.long_report(pages))
        return rig.admin.chat(PIPE), "Read it", [call("view", path="a.docx")], [upload]

    def project(count):
        held = Folder(rig.admin, {f"{n}.csv": b"a,1\n" * 2_000 for n in range(count)})
        calls = (
            bash("wc -l project/*; echo b,2 >> project/0.csv"),
            call("save_to_project", path="project/0.csv"),
        )
        return held.chat(), "Add a row", calls, []

    def clone(count):
        name = f"octo/r{len(github.repositories)}"
        github.add_repository(name, folder).commit(
            {f"d{n % 20}/{n}.py": f"x = {n}\n" * 50 for n in range(count)}
        )
        return (
            rig.admin.chat(PIPE),
            "Clone it",
            [call("clone_repository", repository=f"{github.url}/{name}")],
            [],
        )

    def diff(count):
        rig.provider.say(bash(files(count)), "done", bash("sed -i s/5/6/ *.txt"), "done")
        (chat := rig.admin.chat(PIPE)).say("Make them")
        chat.say("Change them")
        return chat, "/diff", None, []

    def beside_job(count):
        rig.admin.chat(PIPE).say("/jobs stop all")
        rig.provider.say(bash(files(count)), bash("sleep 600", detach=True), "done")
        (chat := rig.admin.chat(PIPE)).say("Start it")
        return chat, "List them", [bash("ls | wc -l")], []

    yield "Reading a Word file of 20 pages", 20, document
    yield "Reading a project's 10 files, and saving one", 10, project
    yield "Cloning 200 files", 200, clone
    yield "`/diff` of 5 files", 5, diff
    yield "A command beside a job, with 100 files", 100, beside_job


def turn_seconds(rig, prepared, *, browser):
    chat, text, calls, uploads = prepared
    rig.provider.say(*([*calls, "done"] if calls else ()))
    milliseconds = rig.turn(chat, text, browser=browser, files=uploads)[1]
    reply = chat.finished_reply()
    assert not reply.error and not any('"error"' in result for result in reply.results), (
        reply.results
    )
    return milliseconds


def features(rig):
    table("Whole turn, ms", "Browser", "Ten times the size", "API", "Ten times the size")
    with contextlib.closing(GitHub()) as github, tempfile.TemporaryDirectory() as folder:
        rig.set_valves(GIT_HOSTS=github.url)
        for name, size, prepare in cases(rig, github, Path(folder)):
            medians = (
                statistics.median(
                    turn_seconds(rig, prepare(n), browser=browser) for _ in range(ROUNDS)
                )
                for browser in (True, False)
                for n in (size, 10 * size)
            )
            row(name, *(f"{median:.0f}" for median in medians))
    rig.admin.chat(PIPE).say("/jobs stop all")
    rig.set_valves()


def neighbours(rig):
    def hi():
        worker = psutil.Process(rig.host.process.pid)
        before = sum(worker.cpu_times()[:4])
        time.sleep(5)
        share = (sum(worker.cpu_times()[:4]) - before) / 5
        times = [rig.turn(rig.admin.chat(PIPE))[1] for _ in range(21)]
        return f"{statistics.median(times):.0f} ms", f"{share:.0%}"

    def start(name, *commands):
        rig.provider.say(*(bash(command, detach=True) for command in commands), "done")
        (chat := rig.admin.add_user(name).chat(PIPE)).say("Go")
        return chat

    form = {"id": PIPE, "name": PIPE, "meta": {}, "params": {}, "access_grants": EVERYONE}
    rig.admin.http.post("/api/v1/models/create", json=form)  # Another part may have shared it.
    table('A user\'s "hi"', "Whole turn", "The worker's use of a core meanwhile")
    with contextlib.closing(Site()) as site:
        rig.set_valves(SANDBOX_HOSTS=site.host)
        row("On a calm server", *hi())
        counts = [min(JOBS_PER_USER, IDLE_JOBS - n) for n in range(0, IDLE_JOBS, JOBS_PER_USER)]
        chats = [start(f"idle{n}", *["sleep 600"] * count) for n, count in enumerate(counts)]
        time.sleep(2)
        row(f"Beside {IDLE_JOBS} idle jobs", *hi())
        assert (
            sum(chat.say("/jobs stop all").text.count("was stopped") for chat in chats) == IDLE_JOBS
        )
        chat = start(
            "busy", f"curl -s --noproxy '' -o /dev/null '{site.url}/sales.csv?[1-9999999]'"
        )
        row("Beside another user's requests through the proxy, at full speed", *hi())
        assert "was stopped" in chat.say("/jobs stop all").text
    rig.set_valves()
