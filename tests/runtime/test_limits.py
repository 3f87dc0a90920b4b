"""One command cannot hurt the server. Every loop here has an end of its own."""

import asyncio
import contextlib
import os

import pytest

from harness.contained import ContainedPipe
from harness.direct import DirectChat
from harness.wires import call

HOLD = "python -c \"import time; held = b'x' * ({} << 20); time.sleep({})\""


def bash(command, **more):
    return call("bash", command=command, **more)


@pytest.fixture(scope="module", params=["stock", "non-root", "bubblewrap"])
def server(request, shared_provider):
    with contextlib.closing(ContainedPipe(request.param, shared_provider)) as server:
        yield server


def test_memory_of_one_process_and_of_several(server, provider):
    small, large, several = server.run(
        bash(HOLD.format(20, 0)),
        bash(HOLD.format(120, 0)),
        bash(f"for n in 1 2 3; do {HOLD.format(40, 20)} & done; wait"),
        COMMAND_MEMORY_MB=80,
    )
    assert "exit code 0" in small
    assert all("limit of 80 MB (COMMAND_MEMORY_MB)" in result for result in (large, several))


def test_processes_and_priority(server, provider):
    many, niceness = server.run(
        bash("for n in {1..280}; do sleep 20 & done; wait"),
        bash("nice; nice -n -5 nice 2>/dev/null"),
    )
    assert "limit of 256 processes" in many
    assert niceness.split()[:2] == [str(min(os.nice(0) + 10, 19))] * 2


def test_a_full_workspace_takes_no_more_and_can_be_cleared(server, provider):
    one_file, _, quickly, more, cleared, again, slowly = server.run(
        bash("head -c 5M /dev/zero > large"),
        bash("rm large"),
        bash("for n in 1 2 3; do head -c 1M /dev/zero > part$n; done"),
        bash("head -c 1M /dev/zero > more"),
        bash("wc -c < more; rm part*"),
        bash("head -c 1M /dev/zero > more"),
        bash('for n in 1 2; do head -c 1M /dev/zero > "$TMPDIR/$n"; done; sleep 20; echo survived'),
        WORKSPACE_MB=2,
    )
    assert all("2 MB (WORKSPACE_MB)" in result for result in (one_file, quickly, more, slowly))
    assert cleared.startswith("0\n") and "exit code 0" in cleared and "exit code 0" in again
    assert "survived" not in slowly


def test_commands_at_once_and_their_time(server, provider):
    waiting = [bash("sleep 20", mode="async")] * 5
    *_, fourth, fifth, _, room = server.run(*waiting, call("stop_bash", shellId=0), bash("true"))
    assert "still running" in fourth and "commands running at once" in fifth
    assert "exit code 0" in room
    (slow,) = server.run(bash("echo begun; sleep 20; echo survived"), TOOL_TIMEOUT=2)
    assert slow.split("\n\n") == ["begun", "<shellId: 0 was ended after 2 seconds (TOOL_TIMEOUT)>"]


async def test_the_servers_limit_counts_every_users_commands(pipe, provider, module):
    module.MAX_COMMANDS = 1
    pipe._worker.shared(module.Sandboxes).running["bob"] += 1
    provider.say(bash("true"))
    assert "1 in all" in (await DirectChat(pipe).say("hi")).results[0]


async def test_endless_output_is_ended(pipe, provider, module):
    module.MAX_OUTPUT_BYTES = 10_000
    provider.say(bash("seq 3000; sleep 20"))
    assert "more than 10,000 bytes of output" in (await DirectChat(pipe).say("hi")).results[0]


async def test_a_quiet_job_outlasts_timeout_and_shows_that_it_runs(make_pipe, provider, module):
    module.PROGRESS_SECONDS = 1
    provider.say(bash("sleep 4; echo baked"), "done")
    answer = await DirectChat(make_pipe(TIMEOUT=2)).say("hi")
    assert (answer.text, answer.error) == ("done", "") and "baked" in answer.results[0]
    assert any("bash has been running for 0:02" in status for status in answer.statuses)


async def test_tool_timeout_ends_a_tool_of_the_host_and_the_reply_goes_on(make_pipe, provider):
    chat = DirectChat(make_pipe(TOOL_TIMEOUT=1))
    chat.tools = {"slow": {"spec": {}, "callable": lambda: asyncio.sleep(20)}}
    provider.say(call("slow"), "done")
    answer = await chat.say("hi")
    assert answer.text == "done" and "ended after 1 seconds (TOOL_TIMEOUT)" in answer.results[0]


async def test_a_commands_session_gives_way_too(pipe, provider):
    provider.say(bash("cat /proc/self/autogroup"))
    (result,) = (await DirectChat(pipe).say("go")).results
    assert ("nice 10" if os.path.exists("/proc/self/autogroup") else "No such file") in result
