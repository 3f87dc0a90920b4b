"""What the pipe itself starts for a user has limits, and ends with Stop."""

import asyncio
import contextlib
import gzip
import io
import shutil
import tarfile
import zipfile

import psutil
import pytest

from harness.direct import DirectChat, eventually
from harness.processes import children_named
from harness.wires import call


def bash(command):
    return call("bash", command=command)


async def test_a_search_that_finds_too_much_is_ended(pipe, provider, module):
    module.MAX_OUTPUT_BYTES = 100_000
    search = call("grep", pattern="y", paths="large", output_mode="content")
    provider.say(bash("yes | head -c 20M > large"), search, "done")
    assert "found too much" in (await DirectChat(pipe).say("go")).results[1]
    await eventually(lambda: not children_named("rg", recursive=True, zombies=False))


async def test_stop_ends_an_installation_and_a_retry_installs(pipe, provider, index, monkeypatch):
    def is_installing():
        for process in children_named("python*", recursive=True):
            with contextlib.suppress(psutil.Error):
                if any(word.endswith(".whl") for word in process.cmdline()):
                    return True
        return False

    for name, value in index.pip.items():
        monkeypatch.setenv(name, value)
    install, use = call("install_packages", packages=["greet"]), bash("python -c 'import greet'")
    provider.say(install)
    saying = asyncio.create_task(DirectChat(pipe).say("go"))
    await eventually(is_installing, 60)
    saying.cancel()
    await asyncio.wait([saying])
    assert not is_installing()
    provider.say(install, use, "done")
    installed, used = (await DirectChat(pipe).say("go")).results
    assert installed.startswith("Installed greet==2.0") and "greet 2.0" in used


async def test_an_own_program_has_a_limit_of_time_and_of_output(module, tmp_path):
    async def run(source):
        confinement = module.Confinement(module.SandboxFolders(tmp_path, tmp_path))
        await module.OwnProgram(source, confinement, 1 << 20).run()

    module.LARGEST_PROGRAM_OUTPUT = 1_000
    with pytest.raises(module.ToolError, match="bytes of output"):
        await run("import time; print('x' * 2000, flush=True); time.sleep(20)")
    module.PROGRAM_SECONDS = module.SYSTEM_TOOL_SECONDS = 0.2
    with pytest.raises(module.ToolError, match="was ended after"):
        await run("import time; time.sleep(20)")
    with pytest.raises(TimeoutError):
        module.complaint_of("sleep", 20)


def test_a_skills_archive_cannot_unpack_without_a_bound(module):
    module.MAX_ARCHIVE_BYTES, module.MAX_ARCHIVE_ENTRIES = 10_000, 10
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        entry = tarfile.TarInfo("r/SKILL.md")
        entry.pax_headers = {"comment": "x" * 1_000_000}
        tar.addfile(entry)
    with pytest.raises(module.ToolError, match="The limit is"):
        module.read_archive(gzip.compress(packed.getvalue()))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as bundle:
        bundle.writestr("r/SKILL.md", "Text")
    with pytest.raises(module.ToolError, match="Deflate"):
        module.read_archive(packed.getvalue())


async def test_a_commands_cost_does_not_grow_with_the_users_chats(pipe, provider, module, data):
    module.sweep_state = lambda *_: asyncio.sleep(0)  # The sweep reads every note.
    storage = module.UserStorage(data, data / ".copilot/pipe/v1", "ann")
    for number in range(500):
        (folder := data / f"copilot_workspace/ann/{number}").mkdir(parents=True)
        storage.note(module.FolderSize(path=str(folder), size=1_000))
    assert storage.used() == 500_000
    read, reads = module.read_record, []
    module.read_record = lambda path, kind: reads.append(path) or read(path, kind)
    provider.say(bash("echo 1 > a; echo 2 > $TMPDIR/b"), bash("echo 2 > b"), "done")
    await DirectChat(pipe).say("go")
    assert len(reads) < 250
    assert 500_000 < storage.used() == sum(folder.size for folder in storage.folder_sizes())


async def test_the_sweep_puts_the_total_right(module, data):
    state = data / ".copilot/pipe/v1"
    storage = module.UserStorage(data, state, "ann")
    assert storage.used() == 0
    for number in range(30):
        (folder := data / f"folder-{number}").mkdir()
        storage.note(module.FolderSize(path=str(folder), size=1_000))
    shutil.rmtree(data / "folder-0")
    await module.sweep_state(module.Settings(module.AdminValves(), data), None)
    assert storage.used() == 29_000
