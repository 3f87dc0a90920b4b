"""A developer's computer in each kind of sandbox: its localhost, pip, npm and other hosts."""

import contextlib
import json
import os
import shlex
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from harness import canaries
from harness.contained import ContainedPipe
from harness.openwebui import wait_until
from harness.processes import children_named
from harness.site import Site
from harness.wires import Reply, call

pytestmark = pytest.mark.usefixtures("provider")
KINDS = ("stock", "private on Landlock 1", "non-root", "bubblewrap", "non-root bubblewrap")
STREAMS = """
import asyncio, concurrent.futures, multiprocessing.shared_memory, socket

async def echo(reader, writer):
    writer.write(await reader.read(9))
    writer.close()

async def talk():
    six = await asyncio.start_server(echo, "::1")
    await asyncio.start_unix_server(echo, "door")
    port = six.sockets[0].getsockname()[1]
    for opening in (asyncio.open_connection("::1", port), asyncio.open_unix_connection("door")):
        reader, writer = await opening
        writer.write(b"echo")
        print((await reader.read()).decode())

asyncio.run(talk())
print(list(concurrent.futures.ProcessPoolExecutor(2).map(abs, [-1, -2])))
multiprocessing.shared_memory.SharedMemory(create=True, size=9).unlink()
taken = socket.create_server(("127.0.0.1", 0))
ports = {socket.create_server: taken.getsockname()[1], socket.create_connection: 9}
for attempt, port in ports.items():
    try:
        attempt(("127.0.0.1", port))
    except OSError as error:
        print(error.errno)
"""
CLOSED_PEER = """
import socket, time

def outcome(sock):
    time.sleep(0.05)
    try:
        return sock.send(b"late")
    except OSError as error:
        return type(error).__name__

server = socket.create_server(("127.0.0.1", 0))
for first in ("client", "server", "shut down"):
    ends = [socket.create_connection(server.getsockname()), server.accept()[0]]
    closed, left = ends[::-1] if first == "server" else ends
    if first == "shut down":
        left.shutdown(socket.SHUT_WR)
    closed.close()
    print(outcome(left), outcome(left))
"""
NODE = (
    "const s = require('http').createServer((q, r) => r.end('served')).listen(0, async () => {"
    "console.log(await (await fetch('http://localhost:' + s.address().port)).text());"
    "process.exit()})"
)
SECOND_LISTENER = """
import ctypes
libc, allow = ctypes.CDLL(None, use_errno=True), (ctypes.c_uint64 * 1)(0x7FFF0000 << 32 | 6)
number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"seccomp")
program = (ctypes.c_ulong * 2)(1, ctypes.addressof(allow))
print(libc.syscall(number, 1, 8, program), ctypes.get_errno())
"""
BESIDE_A_BROKER = """
import time
def give_up(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, give_up)
found, reached = list(attempts(**json.loads(sys.argv[1])).items())[:4], []
found.append(("UDP", lambda: socket.socket(type=socket.SOCK_DGRAM)))
report = open("ready", "w")
while not os.path.exists("go"):
    time.sleep(0.02)
for label, attempt in found:
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with contextlib.suppress(OSError):
        attempt()
        reached.append(label)
print(json.dumps(reached), file=report, flush=True)
"""
PROJECT = '[project]\nname = "{}"\nversion = "9"\ndependencies = ["greet<2"]\n'


def bash(command, **more):
    return call("bash", command=command, **more)


def python(script, *arguments):
    return shlex.join(["python", "-c", script, *arguments])


@pytest.fixture(scope="module", params=KINDS)
def server(request, shared_provider, index, registry):
    variables = index.pip | registry.npm
    with contextlib.closing(ContainedPipe(request.param, shared_provider, **variables)) as server:
        yield server


def test_commands_serve_and_reach_their_own_sockets(server, provider):
    wait = "for n in $(seq 50); do curl -sf localhost:8000/page && break; sleep 0.1; done"
    _, page, streams, node = server.run(
        bash("echo served > page; exec python -m http.server 8000", mode="async"),
        bash(wait),
        bash(python(STREAMS)),
        bash(f"node -e {shlex.quote(NODE)}"),
    )
    assert page.startswith("served") and node.startswith("served")
    assert streams.startswith("echo\necho\n[1, 2]\n98\n111\n")
    assert "private localhost" in provider.last.system


def test_tcp_takes_one_send_after_its_peer_has_closed(server):
    outside = subprocess.check_output([sys.executable, "-c", CLOSED_PEER], text=True)
    assert outside.startswith("4 BrokenPipeError")
    assert server.run(bash(python(CLOSED_PEER)))[0].startswith(outside)


def test_another_reply_has_another_localhost(server, provider):
    listening = bash("exec python -m http.server 8000", mode="async")
    provider.say(
        listening, bash("until curl -s localhost:8000; do sleep 0.1; done"), Reply(end="silent")
    )
    server.say(user="bob", waits=False)
    wait_until(lambda: len(provider.requests) == 3, 60)
    assert "exit code 7" in server.run(bash("curl -s localhost:8000"))[0]
    server.stop_replies()


@pytest.mark.parametrize("server", KINDS[:3], indirect=True)
@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGKILL, signal.SIGSTOP])
def test_no_canary_is_reached_whatever_becomes_of_the_broker(server, provider, fate):
    """The script waits for the broker's fate, and gives up each attempt that hangs."""
    wait_until(lambda: not children_named("broker", server.process.pid))  # Stop waits to steer.
    with canaries.planted(server) as addresses:
        script = Path(canaries.__file__).read_text().partition("if __name__")[0] + BESIDE_A_BROKER
        provider.say(call("create", path="r.py", file_text=script))
        provider.say(bash(f"python r.py {shlex.quote(json.dumps(addresses))}"), "done")
        server.say(chat=f"fate-{fate}", waits=False)
        workspace = server.data / f"copilot_workspace/ann/fate-{fate}"
        wait_until((workspace / "ready").exists, 60)
        (broker,) = children_named("broker", server.process.pid)
        # The pipe would end the command as soon as it saw that the broker has gone.
        os.kill(server.process.pid, signal.SIGSTOP if fate == signal.SIGKILL else signal.SIGCONT)
        try:
            broker.send_signal(fate)
            (workspace / "go").touch()
            report = wait_until(lambda: (workspace / "ready").read_text(), 60)
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        server.stop_replies()
    assert json.loads(report) == []


@pytest.mark.parametrize("server", KINDS[:3], indirect=True)
def test_a_command_can_neither_listen_in_nor_read_the_broker(server):
    listener, memory = server.run(
        bash(python(SECOND_LISTENER)), bash("cat /proc/$PPID/{environ,maps}; ls /proc/$PPID/fd")
    )
    assert listener.startswith("-1 1\n") and memory.count("Permission denied") == 3


def test_pip_and_npm_install_through_the_mirror(server, provider, index, registry):
    results = server.run(
        bash("echo 'shout' > r.txt; pip install -q -r r.txt && python -c 'import shout, greet'"),
        bash("echo {} > package.json; npm install shout && npx shout; cat package-lock.json"),
        bash("rm -r node_modules .home/.npm; npm ci && npx shout"),
        bash("env; curl -si ${PIP_INDEX_URL}greet/ $NPM_CONFIG_REGISTRY/shout"),
        bash(
            "r=$NPM_CONFIG_REGISTRY; curl -sX PUT -d DATA $r/shout; curl -sH 'X: DATA' $r/no?DATA"
        ),
    )
    assert "shout 1.0\ngreet 2.0" in results[0] and "HELLO" in results[1] and "HELLO" in results[2]
    assert f'"resolved": "{registry.url}/shout/-/' in results[1] and "only reads" in results[4]
    assert not any(secret in str(results) for secret in ("index-password", registry.token))
    assert "DATA" not in registry.log.read_text() and not index.trace.exists()
    assert "No module named" in server.run(bash("python -c 'import shout'"))[0]


@pytest.mark.parametrize("server", ["stock", "non-root"], indirect=True)
def test_a_projects_own_code_and_pins_win(server):
    """The server has openpyxl and docx, and the user has greet 2.0."""
    results = server.run(
        call("install_packages", packages=["greet==2.0"]),
        call("create", path="a/pyproject.toml", file_text=PROJECT.format("openpyxl")),
        call("create", path="a/src/openpyxl/__init__.py", file_text="print('the clone')"),
        call("create", path="b/pyproject.toml", file_text=PROJECT.format("python-docx")),
        call("create", path="b/docx/__init__.py", file_text="print('the other clone')"),
        bash("cd a; python -c 'import openpyxl, greet'"),
        bash("pip install -qe a -e b; PYTHONPATH=x python -c 'import openpyxl,docx,greet,pandas'"),
        bash(
            "python -m venv --without-pip v && pip --python v install -q shout && "
            "v/bin/python -c 'import shout, pandas'"
        ),
        call("install_packages", packages=["greet"]),
        user="dee",
    )
    assert results[5].startswith("the clone\ngreet 2.0")
    assert "the clone\nthe other clone\ngreet 1.0\n\n" in results[6], results[6]
    assert results[7].startswith("shout 1.0") and "No module named 'pandas'" in results[7]
    assert "imports its own greet first" in results[8]


@pytest.mark.parametrize("server", ["stock"], indirect=True)
def test_an_installation_that_was_killed_is_made_again(server):
    cut = "cd .home/.local/lib/*/site-packages; rm greet.py greet-*/{INSTALLER,RECORD}"
    install = bash("pip install -q greet && python -c 'import greet'")
    assert server.run(install, bash(cut), install)[2].startswith("greet 2.0")


@pytest.mark.parametrize("server", ["stock", "bubblewrap"], indirect=True)
def test_the_mirror_holds_to_the_admins_list(server, index):
    both = bash("pip install -q shout && echo {} > package.json && npm install shout && echo both")
    allowed, refused = server.run(
        both, bash("pip install large; npm install large"), PACKAGE_INSTALLS="shout"
    )
    assert "both" in allowed and "large is not allowed. The admin allows only shout" in refused
    assert "allows no packages" in server.run(both, PACKAGE_INSTALLS="off")[0]


def test_only_listed_hosts_are_reached(server, provider, site):
    (authority := trustme.CA()).issue_cert("127.0.0.2").configure_cert(
        tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    )
    with contextlib.closing(Site(tls)) as secure:
        calls = (
            call("create", path="ca.pem", file_text=authority.cert_pem.bytes().decode()),
            bash(f"curl -sS -d posted {site.url}/a.csv"),
            bash(f"curl -sS --cacert ca.pem {secure.url}/large | wc -c"),
        )
        for valves in ({}, {"SANDBOX_NETWORK": True}, {"SANDBOX_HOSTS": "127.0.0.2:1"}):
            provider.say(*calls, "done")
            answer = server.say(**valves)
            for one, result in zip((site, secure), answer.results[1:], strict=True):
                assert f"this; the code may be sound. {one.host} " in result and not one.seen
                assert one.host in answer.notices
        _, plain, tunnelled = server.run(*calls, SANDBOX_HOSTS=f"{site.url}/， {secure.host}")
    assert plain.startswith("month,units") and tunnelled.startswith(f"{5 << 20}\n")
    assert site.seen[0][2] == b"posted" and site.seen[0][1]["Host"] == site.host


@pytest.mark.parametrize("server", KINDS[:1], indirect=True)
def test_a_projects_tests_meet_no_http_proxy_until_a_host_is_allowed(server):
    script = (
        "import socket, urllib.request as r; print(*r.getproxies(), socket.getservbyname('http'))"
    )
    printed = server.run(bash(python(script)))[0].split()
    assert {"https", "80"} <= set(printed) and "http" not in printed


def test_without_a_broker_the_closed_sandbox_stays(provider):
    with contextlib.closing(ContainedPipe("stock", provider, WITHOUT_BROKER="1")) as server:
        late = "seq 99999; exit 1"
        served, fetched = server.run(
            bash(f"python -m http.server; {late}"), bash("curl -sS http://files.invalid")
        )
        assert "no socket or process pool" in provider.last.system
        assert "in-process" in served and "Use download" in fetched
        assert "Commands have no localhost" in server.say("/doctor", role="admin").text
