"""Each fault ends in an answer or a clear message, and the next message works."""

import asyncio
import functools
import glob
import hashlib
import http.server
import io
import sys
import tarfile
import threading

import psutil
import pytest

from harness import install
from harness.direct import DirectChat, eventually
from harness.files import files_holding, find
from harness.openwebui import free_port
from harness.wires import Reply, call


def sleepers(seconds):
    """Commands of the agent, known by an unusual length of sleep."""
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if process.info["cmdline"] == ["sleep", seconds]]


async def assert_recovers(chat, provider):
    provider.script.clear()
    shown = chat.answer.text
    answer = await chat.say("next")
    assert (answer.error, answer.text) == ("", f"reply {len(provider.requests)}")
    assert provider.last.chat[0][1].split("\n\n")[0] == "hi"
    assert not shown or ("assistant", shown) in provider.last.chat


@pytest.mark.parametrize(
    ("status", "requests"), [(400, 1), (401, 1), (402, 1), (404, 1), (429, 3), (503, 3)]
)
async def test_a_refusal_is_shown_in_the_providers_words(pipe, provider, status, requests):
    chat = DirectChat(pipe)
    provider.say(*[Reply("Not for sk-admin-key", status=status, headers={"Retry-After": "0"})] * 9)
    answer = await chat.say("hi")
    assert "Not for ***" in answer.error and str(status) in answer.error
    assert len(provider.requests) == answer.usage["requests"] == requests
    assert sum("Retry" in status for status in answer.statuses) == requests - 1
    await assert_recovers(chat, provider)


async def test_a_retry_that_succeeds_and_a_wait_that_is_too_long(pipe, provider):
    chat = DirectChat(pipe)
    provider.say(Reply("busy", status=500), Reply(end="cut"), "at last")
    assert (await chat.say("hi")).text == "at last"
    provider.say(Reply("slow down", status=429, headers={"Retry-After": "120"}))
    assert "slow down" in (await chat.say("hi")).error and len(provider.requests) == 4


async def test_a_refused_connection(make_pipe, provider):
    chat = DirectChat(make_pipe(BYOK_BASE_URL=f"http://127.0.0.1:{free_port()}/v1"))
    assert "could not be reached" in (await chat.say("hi")).error
    chat.pipe.valves.BYOK_BASE_URL = f"{provider.url}/v1"
    await assert_recovers(chat, provider)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("end", "words"), [("cut", "broke off"), ("stall", "TIMEOUT")])
async def test_a_broken_stream_keeps_its_text_once(make_pipe, provider, end, words, stream):
    chat = DirectChat(make_pipe(TIMEOUT=1))
    provider.say(Reply("half of it", end=end))
    answer = await chat.say("hi", stream=stream)
    assert answer.text == "half of it" and words in answer.error and len(provider.requests) == 1
    await assert_recovers(chat, provider)


async def test_timeout_bounds_silence_not_length(make_pipe, provider):
    chat = DirectChat(make_pipe(TIMEOUT=1))
    provider.say(Reply("a b c d e f g h", pause=0.3), Reply(end="silent"))
    assert (await chat.say("hi", stream=False)).text == "a b c d e f g h"
    assert "TIMEOUT" in (await chat.say("hi")).error
    await eventually(lambda: provider.last.hung_up)


async def test_a_reply_cut_at_its_token_limit_buys_no_continuation(pipe, provider):
    chat = DirectChat(pipe)
    provider.say(Reply("as far as it got", end="length"))
    answer = await chat.say("hi", max_tokens=5)
    await asyncio.sleep(0.3)
    assert answer.text == "as far as it got" and "token limit" in answer.notices
    assert len(provider.requests) == 1
    await assert_recovers(chat, provider)


async def test_stop_closes_the_connection(pipe, provider):
    chat = DirectChat(pipe)
    provider.say(Reply("half of it", end="stall"))
    answer = await chat.stop_when(lambda: "it" in chat.answer.text, "hi")
    await eventually(lambda: provider.last.hung_up)
    assert answer.notices == "Stopped."
    await assert_recovers(chat, provider)


@pytest.mark.parametrize("access", ["auto", "unconfined_everyone"])
async def test_stop_ends_the_turns_commands(make_pipe, provider, access):
    chat = DirectChat(make_pipe(SHELL_ACCESS=access))
    provider.say(
        call("bash", command="sleep 601.5", description="wait", mode="async"),
        call(
            "bash", command="setsid nohup sleep 601.5 >/dev/null & sleep 601.5", description="wait"
        ),
    )
    await chat.stop_when(lambda: len(sleepers("601.5")) == 3, "hi")
    await eventually(lambda: not sleepers("601.5"))
    await assert_recovers(chat, provider)


async def test_a_background_command_neither_holds_the_reply_nor_spends_later(pipe, provider):
    provider.say(call("bash", command="sleep 602.5", description="wait", mode="async"), "started")
    assert (await DirectChat(pipe).say("hi")).text == "started"
    await eventually(lambda: not sleepers("602.5"))
    await asyncio.sleep(0.3)
    assert len(provider.requests) == 2


async def test_the_runtime_killed_while_idle(pipe, provider, runtimes):
    chat = DirectChat(pipe)
    await chat.say("hi")
    (runtime,) = runtimes()
    runtime.kill()
    await eventually(lambda: not runtime.is_running())
    await assert_recovers(chat, provider)


async def test_the_runtime_killed_during_a_tool_call(make_pipe, provider, runtimes):
    chat = DirectChat(make_pipe(SHELL_ACCESS="unconfined_everyone"))
    delegation = call("task", agent_type="helper", prompt="wait")
    provider.say(Reply("Running.", calls=delegation.calls), call("bash", command="sleep 603.5"))
    turn = asyncio.create_task(chat.say("hi"))
    await eventually(lambda: sleepers("603.5"))
    runtimes()[0].kill()
    answer = await turn
    assert "runtime stopped" in answer.error and answer.items[-1]["status"] == "failed"
    await assert_recovers(chat, provider)
    assert [role for role, _ in provider.last.chat] == ["user", "assistant", "call", "tool", "user"]
    await eventually(lambda: not sleepers("603.5"))


async def test_an_unwritable_state_folder(make_pipe, provider, tmp_path):
    (tmp_path / "taken").write_text("a file, which stops root too")
    chat = DirectChat(make_pipe(COPILOTSDK_CONFIG_DIR=str(tmp_path / "taken")))
    assert "COPILOTSDK_CONFIG_DIR" in (await chat.say("hi")).error
    (tmp_path / "taken").unlink()
    await assert_recovers(chat, provider)


async def test_a_shaping_valve_replaces_the_runtime_after_its_turns(pipe, provider, runtimes):
    provider.say(Reply("a b c d e f", pause=0.2))
    slow = asyncio.create_task(DirectChat(pipe).say("hi"))
    await eventually(lambda: provider.requests)
    (first,) = runtimes()
    pipe.valves = pipe.valves.model_copy(update={"LOG_LEVEL": " Warning"})
    await DirectChat(pipe).say("hi")
    assert (await slow).text == "a b c d e f"
    await eventually(lambda: len(runtimes()) == 1 and runtimes() != [first])


async def test_closing_leaves_nothing_behind(make_pipe, provider, runtimes, data):
    idle = psutil.Process().num_fds()
    pipe = make_pipe()
    provider.answer = lambda seen: Reply("text", end="stall" if "stall" in seen.chat[0][1] else "")
    chats = [DirectChat(pipe) for _ in range(20)]
    stops = [chat.stop_when(lambda chat=chat: chat.answer.text, "stall") for chat in chats[:5]]
    await asyncio.gather(*stops, *(chat.say("hi") for chat in chats[5:]))
    assert len(runtimes()) == 1
    await pipe.aclose()
    await eventually(lambda: not runtimes() and psutil.Process().num_fds() <= idle)
    await eventually(lambda: not list(data.glob(".copilot/pipe/v1/runtimes/*")))


async def test_no_session_outlives_its_reply(pipe, provider, data):
    """One blank session stays, which is ready for the next message of any chat."""
    for _ in range(3):
        provider.say(call("glob", pattern="*"))
        assert (await DirectChat(pipe).say("a canary")).results
    sessions = f"{data}/.copilot/pipe/v1/runtimes/*/session-state/*"
    await eventually(lambda: len(glob.glob(sessions)) == 1)
    assert not files_holding(data, b"canary")


async def test_an_older_sdk_in_memory_asks_for_a_restart(pipe, monkeypatch):
    older = type(sys)("copilot")
    older.__version__ = "0.1.30"
    monkeypatch.setitem(sys.modules, "copilot", older)
    assert "Restart Open WebUI" in (await DirectChat(pipe).say("hi")).error


@pytest.fixture
def release_mirror(tmp_path, data, monkeypatch):
    """GitHub's release page, on loopback and empty."""
    folder = tmp_path / "mirror" / f"v{install.RUNTIME_VERSION}"
    folder.mkdir(parents=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(
            "COPILOT_CLI_DOWNLOAD_BASE_URL", f"http://127.0.0.1:{server.server_port}"
        )
        monkeypatch.delenv("COPILOT_CLI_PATH")
        yield folder
        server.shutdown()


async def test_the_runtime_is_downloaded_once_into_the_data_folder(
    make_pipe, provider, data, release_mirror
):
    chat = DirectChat(make_pipe())
    error = (await chat.say("hi")).error
    assert "COPILOT_CLI_PATH" in error and "@github/copilot" in error

    runtime, packed = install.runtime(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as tar:
        for part in ("prebuilds", "ripgrep"):
            tar.add(runtime.parents[2] / part, f"package/{part}")
    name = f"github-copilot-{install.RUNTIME_VERSION}-{runtime.parent.name}.tgz"
    (release_mirror / name).write_bytes(packed.getvalue())
    (release_mirror / "SHA256SUMS.txt").write_text(
        f"{hashlib.sha256(packed.getvalue()).hexdigest()}  {name}\n"
    )
    provider.say(
        call("bash", command="echo needle > hay", description="write"),
        call("grep", pattern="needle"),
    )
    answer = await chat.say("hi")
    assert "Downloading" in answer.statuses[0] and "hay" in answer.results[1]
    assert find(data, "copilot-runtime")

    (release_mirror / name).unlink()
    answer = await DirectChat(make_pipe()).say("hi")
    assert answer.text and not answer.statuses


async def test_a_renamed_part_of_the_sdk_fails_before_anything_is_spent(pipe, module, provider):
    module.SDK_INTERNALS += ("_client._renamed",)
    (fault, *_) = (await DirectChat(pipe, role="admin").say("/doctor")).faults
    assert "_renamed" in fault and "_renamed" in (await DirectChat(pipe).say("hi")).error
    assert not provider.requests


def test_the_gate_has_the_sdks_shape(module):
    from copilot.session import InfiniteSessionConfig

    ours = module.InfiniteSessionConfig
    assert ours.__optional_keys__ == InfiniteSessionConfig.__optional_keys__
