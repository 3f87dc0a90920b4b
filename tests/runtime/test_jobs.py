"""Commands that outlive their reply, and commands that a correction takes over."""

import asyncio
import copy
import re
import time

import psutil
import pytest

from harness.direct import DirectChat, eventually
from harness.wires import call

GATED = "echo begun; until test -e $TMPDIR/{0}; do sleep 0.05; done; {1}"


def job(command, gate="go", **more):
    return call("bash", command=GATED.format(gate, command), detach=True, **more)


def bash(command):
    return call("bash", command=command)


def gated():
    own = {process.pid for process in psutil.Process().children(recursive=True)}
    found = (p for p in psutil.process_iter(["name", "cmdline"]) if p.pid in own)
    return [p for p in found if p.info["name"] == "bash" and "echo begun" in str(p.info["cmdline"])]


@pytest.fixture
def run(provider):
    async def run(chat, *calls, message="Go"):
        provider.say(*calls, "Done")
        answer = await chat.say(message)
        assert not answer.error
        return answer.results

    return run


@pytest.fixture
def release(data):
    def release(gate="go"):
        for folder in data.glob(".copilot/pipe/v1/scratch/*"):
            (folder / gate).touch()

    return release


def id_in(result):
    return re.search(r"job-\w{6}", result)[0]


def wait_for(result):
    return call("read_bash", shellId=id_in(result), delay=20)


async def test_the_chat_goes_on_and_the_files_arrive_on_their_branch(make_pipe, run, release):
    chat = DirectChat(make_pipe())
    await run(chat, bash("echo old > both; echo x > gone"))
    before_job = copy.deepcopy(chat.messages)
    (started,) = await run(chat, job("echo job > both; echo job > made; rm gone; echo ended"))
    chat.pipe = make_pipe()  # Another worker.
    (seen,) = await run(chat, bash("echo later > both; echo later > own; ls"))
    assert "made" not in seen and "You work in a copy" in seen
    assert "is running" in (listing := (await chat.say("/jobs")).text) and "begun" in listing
    assert "no jobs" in (await DirectChat(chat.pipe, user="bob").say("/jobs")).text
    (stranger,) = await run(DirectChat(chat.pipe, user="bob"), wait_for(started))
    assert "There is no command" in stranger
    look = bash("grep -r . * | sort")
    _, ended, files = await run(chat, bash("true"), lambda _: release() or wait_for(started), look)
    assert "ended\n" in ended and "exit code 0" in ended
    expected = ["both:later", f"{id_in(started)}/both:job", "made:job", "own:later"]
    assert files.split()[:4] == expected and "gone" not in files
    with_job, chat.messages = chat.messages, before_job
    assert (await run(chat, look))[0].split()[:3] == ["both:old", "gone:x", "<shellId:"]
    chat.messages = with_job
    assert (await run(chat, look))[0].split()[:4] == expected


async def test_one_job_delivers_while_another_runs_on(pipe, run, release):
    chat = DirectChat(pipe)
    short, long = await run(chat, job("echo 1 > a"), job("echo 2 > b", "later"))
    release()
    assert (await run(chat, wait_for(short), bash("cat a b")))[1].startswith("1\ncat: b")
    assert "was stopped" in (await chat.say(f"/jobs stop `{id_in(long).upper()}`")).text
    assert not gated() and "none of your" in (await chat.say("/jobs stop")).error


async def test_a_job_keeps_its_limits_and_ends_with_its_right(make_pipe, run):
    chat = DirectChat(make_pipe(TOOL_TIMEOUT=2))
    (started,) = await run(chat, job("true"))
    await eventually(lambda: not gated())
    assert "TOOL_TIMEOUT" in (await run(chat, wait_for(started)))[0]
    chat = DirectChat(pipe := make_pipe())
    *_, refused = await run(chat, *(job(f"echo {number}") for number in range(5)))
    assert "limit of commands" in refused
    pipe.valves = pipe.valves.model_copy(update={"ENABLE_JOBS": False})
    await eventually(lambda: not gated())
    assert "turned off" in (await run(chat, job("true")))[0]
    assert (
        "saved chat" in (await run(DirectChat(make_pipe(), chat_id="temporary:a"), job("true")))[0]
    )


async def test_a_link_that_a_job_swaps_in_leaks_nothing(module, tmp_path):
    (secret := tmp_path / "other").mkdir()
    (secret / "a").write_text("canary")
    (root := tmp_path / "workspace").mkdir()
    (root / "d").symlink_to(secret)
    for path in ("d", "d/a"):
        with pytest.raises(OSError):
            module.open_for_scan(root, path, 0, 0o400)


async def test_a_command_that_ends_with_its_reply_is_named(pipe, provider):
    provider.say(call("bash", command="sleep 99", mode="async"), "I will tell you")
    assert 'ended with this reply: "sleep 99"' in (await DirectChat(pipe).say("Go")).notices


async def stopped(chat, provider):
    provider.say(bash(GATED.format("go", "echo made > a; echo ended")))
    await chat.stop_when(lambda: chat.answer.live, "Go")
    await eventually(lambda: {process.status() for process in gated()} == {"stopped"})


async def test_a_correction_takes_the_command_over(make_pipe, provider, run, release):
    await stopped(chat := DirectChat(make_pipe()), provider)
    chat.pipe = make_pipe()

    def reads_on(seen):
        assert seen.chat[-1][1].startswith("Use B") and "begun" in seen.chat[-1][1]
        time.sleep(2.5)
        release()
        return wait_for(seen.chat[-1][1])

    ended, file = await run(chat, reads_on, bash("cat a"), message="Use B")
    assert "ended\n" in ended and file.startswith("made") and len(provider.requests) == 4


async def test_a_command_that_was_taken_over_ends_with_that_reply(pipe, provider):
    await stopped(chat := DirectChat(pipe), provider)
    assert "ended with this reply" in (await chat.say("Never mind")).notices and not gated()


async def test_stop_alone_halts_at_once_and_then_ends(pipe, provider, run, release):
    await stopped(chat := DirectChat(pipe), provider)
    release()
    await eventually(lambda: not gated(), 5)
    await asyncio.sleep(0.5)
    assert len(provider.requests) == 1 and "No such file" in (await run(chat, bash("cat a")))[0]


async def test_regenerating_at_once_ends_the_stopped_command(pipe, provider):
    await stopped(chat := DirectChat(pipe), provider)
    provider.say(bash("true"), "Done")
    assert "copy" not in (await chat.regenerate()).results[0] and not gated()


async def test_a_file_that_fits_no_version_arrives_too(make_pipe, run, release):
    chat = DirectChat(make_pipe(USER_STORAGE_MB=100))
    await run(chat, job("true", "later"))
    (second,) = await run(chat, job("head -c 60M /dev/urandom > model.bin"))
    release()
    assert "model.bin" in (await run(chat, wait_for(second), bash("ls")))[1]
