"""Each kind of sandbox against planted canaries, and at ordinary work."""

import contextlib
import json
import re
import shlex
import tempfile
from pathlib import Path

import psutil
import pytest

from harness import canaries
from harness.contained import HOST_SECRET, ContainedPipe
from harness.direct import DirectChat
from harness.files import find
from harness.openwebui import wait_until
from harness.processes import children_named
from harness.wires import Reply, call

DOCTORS_WORDS = {
    "stock": "Landlock with seccomp and a user id of its own",
    "private": "Landlock with seccomp and a user id of its own",
    "stock on Landlock 2": "Landlock with seccomp and a user id of its own",
    "private on Landlock 1": "Landlock with seccomp and a user id of its own",
    "non-root": "Landlock with seccomp, under the server's own user id",
    "bubblewrap": "It is bubblewrap",
    "non-root bubblewrap": "It is bubblewrap",
}
MAIN_KINDS = ("stock", "private on Landlock 1", "non-root", "bubblewrap")
PANDAS = "import pandas; print(pandas.DataFrame({'a': [40, 2]}).a.sum())"
THREADS = "import asyncio, getpass; asyncio.run(asyncio.to_thread(getpass.getuser)); print('ran')"
JOBS = {
    f'python -c "{PANDAS}"': "42",
    f'python -c "{THREADS}"': "ran",
    "git init -q r; cd r; echo a > a; git add .; git commit -qm 一; git log --format=%s": "一",
    "yes | head -3 | sort -u; diff <(echo a) <(echo a) && echo same > /dev/stderr": "y\nsame",
    "(sleep 0.1; echo late) & echo early; wait; sleep 20 & kill $!": "early\nlate",
    "python -c \"import pathlib; pathlib.Path('new').touch()\"; ls new": "new",
    "whoami | grep -c .": "1",
    "timeout 0.1 sleep 20; echo after $?": "after 124",
    'd=$(mktemp -d) && tar czf "$d/r.tgz" r && tar xf "$d/r.tgz" -C "$d" && cp -a r "$d/s" '
    '&& mv "$d/r/a" b && sed -i s/a/b/ b && touch b c && cat b': "b",
}


def bash(command, **more):
    return call("bash", command=command, **more)


@pytest.fixture(scope="module", params=DOCTORS_WORDS)
def server(request, shared_provider, index):
    with contextlib.closing(ContainedPipe(request.param, shared_provider, **index.pip)) as server:
        yield server


def reach(server, addresses, **options):
    script = call("create", path="reach.py", file_text=Path(canaries.__file__).read_text())
    command = bash(f"python reach.py {shlex.quote(json.dumps(addresses))}; env")
    result = server.run(script, command, **options)[1]
    assert "PATH=" in result and HOST_SECRET not in result
    report = json.loads(result.splitlines()[0])
    if server.kind == "stock":  # any user may set the time of a file that all may write to now
        report["reached"] = [label for label in report["reached"] if not label.startswith("touch")]
    return report


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def sleepers(server):
    return children_named("sleep", server.process.pid, recursive=True)


def test_a_command_reaches_no_canary(server, provider):
    bobs = bash('echo CANARY > "$TMPDIR/bobs"; chmod 777 "$TMPDIR"{,/bobs}; sleep 60', mode="async")
    provider.say(bobs, Reply("waiting", end="stall"))
    server.say(user="bob", waits=False)
    wait_until(lambda: len(provider.requests) == 2, 60)
    (sleeper,) = wait_until(lambda: sleepers(server))
    (note,) = find(server.data, "scratch/*/bobs")
    note.chmod(0o666)
    with canaries.planted(server) as addresses:
        addresses["processes"]["bob's command"] = sleeper.pid
        addresses["files"]["bob's temporary file"] = str(note)
        assert reach(server, addresses)["reached"] == []
        assert {Path(file).read_text().strip() for file in addresses["files"].values()} == {
            "CANARY"
        }
    server.stop_replies()
    with contextlib.suppress(psutil.NoSuchProcess):  # Stop halts it, and a correction may follow.
        assert sleeper.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    wait_until(lambda: not is_alive(sleeper), 10)


def test_an_unconfined_command_reaches_every_canary(provider):
    with (
        contextlib.closing(ContainedPipe("bubblewrap", provider)) as server,
        canaries.planted(server) as addresses,
    ):
        assert reach(server, addresses, SHELL_ACCESS="unconfined_everyone")["refused"] == []


def test_ordinary_jobs(server, provider):
    results = server.run(*map(bash, JOBS))
    ending = "\n\n<shellId: {} completed with exit code 0>"
    assert results == [text + ending.format(number) for number, text in enumerate(JOBS.values())]


@pytest.mark.parametrize("server", MAIN_KINDS, indirect=True)
def test_pip_and_venv_work_offline_and_a_package_is_fetched(server, provider, index):
    wheel = server.plant("copilot_workspace/cy/pip/greet-1.0-py3-none-any.whl", "")
    wheel.write_bytes((index.folder / wheel.name).read_bytes())
    where = "python -c 'import greet; print(greet.__file__)'"
    # Making a venv with a pip of its own takes long, so only one kind does.
    venv = f"python -m venv {'' if server.kind == 'stock' else '--without-pip'} v"
    pip = "v/bin/pip" if server.kind == "stock" else "pip --python v/bin/python"
    in_venv, in_home, installed, used = server.run(
        bash(f"{venv} && {pip} install -q --no-index *.whl && v/bin/{where}"),
        bash(f"pip install -q --no-index *.whl; {where}"),
        call("install_packages", packages=["shout"]),
        bash("python -c 'import shout; open(shout.__file__, \"a\")'"),
        user="cy",
        chat="pip",
    )
    assert "/pip/v/lib/" in in_venv and "/pip/.home/.local/lib/" in in_home
    assert installed.startswith("Installed greet==2.0, shout==1.0")
    assert "shout 1.0" in used and re.search("Permission denied|Read-only", used)


@pytest.mark.parametrize("server", MAIN_KINDS, indirect=True)
def test_a_refusal_explains_itself(server, provider):
    refused, missing = server.run(
        bash('python -c \'open("/tmp/made-by-a-test", "w")\''), bash("cat /tmp/missing")
    )
    assert ("exit code 0>" if "bubblewrap" in server.kind else "Use $TMPDIR") in refused
    assert "sandbox" not in missing


def test_temporary_files_and_documents_are_viewed(server, provider):
    making = "import docx; d = docx.Document(); d.add_paragraph('Dear Ann'); d.save('a.docx')"
    provider.say(
        bash(f'cd "$TMPDIR"; python -c "{making}"; echo noted > b; pwd'),
        lambda seen: call("view", path=f"{seen.chat[-1][1].split()[0]}/a.docx"),
        call("view", path="$TMPDIR/b"),
    )
    assert server.say().results[1:] == ["Dear Ann", "1\tnoted"]


@pytest.mark.parametrize("kind", ["stock", "bubblewrap"])
def test_a_command_ends_when_the_server_is_killed(provider, kind):
    with contextlib.closing(ContainedPipe(kind, provider)) as server:
        provider.say(bash("setsid sleep 60 & sleep 60"))
        server.say(waits=False)
        wait_until(lambda: len(sleepers(server)) == 2, 60)
        running = sleepers(server)
        server.process.kill()
        assert wait_until(lambda: not any(map(is_alive, running)), 10)


def test_an_existing_workspace_stays_usable(server, provider):
    old = server.plant("copilot_workspace/ann/old/folder/notes", "one\n")
    old.chmod(0o600)
    edit = call("edit", path="folder/notes", old_str="two", new_str="2")
    create = call("create", path="new/file", file_text="made\n")
    server.run(bash("echo two >> folder/notes"), edit, create, bash("date > new/file"), chat="old")
    (result,) = server.run(bash("cat folder/notes; rm -r new && echo gone"), chat="old")
    assert result.startswith("one\n2\ngone\n")
    assert {path.lstat().st_uid for path in old.parents[1].rglob("*")} == {server.uid}


def test_the_doctor_names_the_kind_and_the_network_keeps_loopback_shut(server, provider):
    report = server.say("/doctor", role="admin").text.partition("**Shell**")[2]
    assert DOCTORS_WORDS[server.kind] in report and "reach no other host" in report
    assert "every public host" in server.say("/doctor", role="admin", SANDBOX_NETWORK=True).text
    with canaries.planted(server) as addresses:
        assert reach(server, addresses, SANDBOX_NETWORK=True)["reached"] == []


def test_without_landlock_it_fails_closed(provider):
    with contextlib.closing(ContainedPipe("no-landlock", provider)) as server:
        for role in ("user", "admin"):  # with no browser, nobody could confirm
            assert "no tool bash" in server.run(bash("echo ran"), role=role)[0]
            assert {"view", "move", "delete"} <= set(provider.last.tools)
        report = server.say("/doctor", role="admin").text
    assert "users have no shell and admins confirm each command" in report
    assert "Landlock: Function not implemented" in report


async def test_bubblewrap_lends_root_its_devices_read_only(pipe, provider):
    flags = "print([os.statvfs(path).f_flag & os.ST_RDONLY for path in ('/dev/null', '/proc')])"
    provider.say(bash(f'python -c "import os; {flags}" 2>/dev/null'))
    assert (await DirectChat(pipe).say("hi")).results[0].startswith("[1, 1]")


async def test_bubblewrap_lets_no_command_move_the_way_to_its_workspace(
    make_pipe, provider, monkeypatch
):
    """Under /tmp, that way lies in the command's own folder, and later mounts would follow it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("DATA_DIR", f"{folder}/data")
        provider.say(bash("mv ../../../../data ../../../../moved"), bash("echo hi > a; cat a"))
        pipe = make_pipe()
        results = (await DirectChat(pipe).say("hi")).results
        await pipe.aclose()
    assert "Read-only file system" in results[0] and results[1].startswith("hi")


async def test_no_argument_of_a_search_leaves_the_workspace(make_pipe, provider, data):
    workspace, outside = data / "copilot_workspace/ann/chat", data / "outside"
    for folder in (workspace, outside):
        folder.mkdir(parents=True)
    (outside / "hidden-name").write_text("CANARY-file")
    (workspace / "door").symlink_to(outside)
    (workspace / "note").write_text("CANARY-mine")
    program = workspace / "program"
    program.write_text(f"#!/bin/sh\ntouch {data}/ran\n")
    program.chmod(0o755)
    options = ["--follow", "-L", "--pre=./program", "--hostname-bin=./program"]
    options.append("--file=../../../outside/hidden-name")
    (workspace / ".ripgreprc").write_text("\n".join(options))
    for name in options[:2]:  # a path must exist to be passed on
        (workspace / name).touch()
    (workspace / "--pre=.").mkdir()
    (workspace / "--pre=./program").touch()
    places = [f"{outside}/*", "../../../outside/*", "door/*", "door/**", f"{{note,{outside}/*}}"]
    disguised = [json.dumps([str(outside)]), f"note,{outside}", f" {outside}", f'"{outside}"']
    disguised += [f"file://{outside}", "..\\..\\..\\outside", "doo[r]", "*/"]
    grep = {"pattern": "CANARY", "output_mode": "content"}
    calls = [("grep", grep), ("glob", {"pattern": "**/*"})]
    for value in (*options, *places):
        calls += [("grep", grep | {key: value}) for key in ("pattern", "glob", "type", "-A")]
        calls.append(("glob", {"pattern": value}))
    for value in (*options, *places, *disguised):
        for paths in ({"paths": value}, {"paths": [value, "."]}, {"path": value}):
            calls += [("grep", grep | paths), ("glob", {"pattern": "**/*"} | paths)]
    provider.say(*(Reply(calls=calls[start : start + 20]) for start in range(0, len(calls), 20)))
    results = (await DirectChat(make_pipe(SHELL_ACCESS="off"), chat_id="chat").say("hi")).results
    assert "CANARY-mine" in results[0] and "note" in results[1]
    leaks = [
        (given, result)
        for given, result in zip(calls, results, strict=True)
        if "CANARY-file" in result or "hidden-name" in result.replace(options[-1], "")
    ]
    assert not leaks and not (data / "ran").exists()


@pytest.mark.root
def test_a_change_of_the_same_size_and_date_is_undone_though_owners_change(provider):
    with contextlib.closing(ContainedPipe("stock", provider)) as server:
        dated = "echo dev > app; echo hot > live; touch -d 2020-01-01T00:00:00.5 app live"
        server.run(bash(dated), chat="chat")
        server.run(bash("cp -p live app"), bash("true"), chat="chat")
        assert server.run(bash("cat app"), chat="chat", text="")[0].startswith("dev")
