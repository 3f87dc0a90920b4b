"""No command takes the disk, whether or not its files have names. Each disk here is a small one."""

import contextlib
import os
import shlex
import shutil
import subprocess
import time

import pytest

from harness.contained import ContainedPipe
from harness.wires import call

pytestmark = pytest.mark.root
DISK_MB, INODES = 200, 4_000
FILL = """import ctypes, mmap, os, socket, tempfile, time
libc, held, (ours, theirs) = ctypes.CDLL(None), [], socket.socketpair()
{before}
for n in range(40):
    file = tempfile.TemporaryFile(buffering=0)
    file.write(bytes(8 << 20))
    {keep}
    time.sleep(0.02)
time.sleep(20)
print('survived')"""
HOLDERS = {
    "open": ("", "held.append(file)"),
    "child": ("", "os.fork() or (time.sleep(20), os._exit(0))"),
    "mapped": ("", "libc.mmap(None, 4096, 1, 1, file.fileno(), ctypes.c_long(0))"),
    "parked": ("", "socket.send_fds(ours, [b'x'], [file.fileno()])"),
    "unreadable": ("libc.prctl(4, 0, 0, 0, 0)", "held.append(file)"),
}


def python(source, **more):
    return call("bash", command=f"python -c {shlex.quote(source)}", **more)


def fill(holder, **more):
    before, keep = HOLDERS[holder]
    return python(FILL.format(before=before, keep=keep), **more)


@pytest.fixture(
    scope="module", params=["stock", "private", "non-root", "bubblewrap", "non-root bubblewrap"]
)
def server(request, shared_provider):
    with contextlib.closing(ContainedPipe(request.param, shared_provider)) as server:
        server.data.mkdir(exist_ok=True)
        options = f"size={DISK_MB}m,nr_inodes={INODES},uid={server.uid},mode=755"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", server.data], check=True)
        yield server
    subprocess.run(["umount", "--lazy", server.data], check=True)


def test_unnamed_files_count_against_the_workspace(server, provider):
    holders = ("open", "child", "mapped", "parked")
    small = python("import tempfile, time; f = tempfile.TemporaryFile(); f.write(bytes(9 << 20))")
    *ended, spared = server.run(*map(fill, holders), small, WORKSPACE_MB=30)
    for result in ended:
        assert "30 MB (WORKSPACE_MB)" in result and "survived" not in result
    assert "exit code 0" in spared


def test_the_reserve_holds_and_another_users_command_goes_on(server, provider):
    done = server.data / "copilot_workspace/bob/calm/done"
    wait = "head -c 2M /dev/zero > own; until [ -e go ]; do sleep 0.1; done; touch done"
    provider.say(call("bash", command=wait), call("bash", command="sleep 60"))
    server.say(user="bob", chat="calm", waits=False)
    try:
        wait_for(done.with_name("own"))
        provider.reset()
        background = fill("open", mode="async"), call("read_bash", shellId="3", delay=30)
        *ended, _, later = server.run(*map(fill, ("open", "parked", "unreadable")), *background)
        for result in (*ended, later):
            assert "free disk space" in result and "No space left" not in result
        provider.say(call("bash", command="sleep 60"))
        done.with_name("go").touch()
        wait_for(done)
    finally:
        server.stop_replies()
    assert shutil.disk_usage(server.data).free > DISK_MB << 19


def wait_for(path):
    for _ in range(600):
        if path.exists():
            return
        time.sleep(0.05)
    pytest.fail(f"{path.name} was never made")


def test_empty_files_leave_the_host_its_inodes(server, provider):
    many = f"""import os, time
for n in range({INODES}):
    open(os.environ['TMPDIR'] + f'/{{n}}', 'w').close()
    time.sleep(0.001)"""
    (result,) = server.run(python(many))
    assert "free disk space" in result and "No space left" not in result
    assert os.statvfs(server.data).f_favail > INODES // 2


def test_space_cannot_be_taken_in_one_call(server, provider):
    reserve = """import fcntl, struct
fcntl.ioctl(open('f', 'w'), 0x4030582A, struct.pack('hhqq24x', 0, 0, 0, 20 << 20))"""
    memory = python("import os; os.memfd_create('m')")
    reserved, in_memory = server.run(python(reserve), memory)
    assert "not permitted" in reserved and "not implemented" in in_memory


def test_an_unconfined_command_is_held_too(server, provider):
    in_memory = """import os, time
for n in range(8):
    os.write(os.memfd_create('m'), bytes(8 << 20))
time.sleep(20)"""
    options = {"SHELL_ACCESS": "unconfined_everyone", "WORKSPACE_MB": 30}
    results = server.run(fill("open"), python(in_memory), **options)
    assert all("30 MB (WORKSPACE_MB)" in result for result in results)


def test_a_busy_command_is_not_charged_with_what_others_write(server, provider):
    folder = server.data / "copilot_workspace/bob/busy"
    busy = """import os, time
with open('/dev/null', 'wb') as nowhere:
    nowhere.write(bytes(50 << 20))
open('begun', 'w').close()
while not os.path.exists('go'):
    time.sleep(0.05)
time.sleep(2)
open('done', 'w').close()"""
    provider.say(python(busy), call("bash", command="sleep 60"))
    server.say(user="bob", chat="busy", waits=False, WORKSPACE_MB=10)
    try:
        wait_for(folder / "begun")
        (server.data / "upload").write_bytes(bytes(40 << 20))
        (folder / "go").touch()
        wait_for(folder / "done")
    finally:
        (server.data / "upload").unlink(missing_ok=True)
        server.stop_replies()
