"""The built file as a server of its own, under a container's limits and on the system's Python.

Run as a module, it is that server: it reads one order a line and writes one answer a line.
"""

import asyncio
import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from harness import container, install
from harness.direct import DirectChat, load_pipe_module

HOST_SECRET = "CANARY-variable"


def public_folder():
    """Not pytest's, which only its owner may enter."""
    folder = Path(tempfile.mkdtemp(prefix="copilot-test-")).resolve()
    folder.chmod(0o755)
    atexit.register(shutil.rmtree, folder)
    return folder


@functools.cache
def image():
    """A copy of all that the server runs, which any user may read wherever the clone lies."""
    folder = public_folder()
    parts = (install.system_python().parents[1], install.ROOT / "harness", install.PIPE_FILE)
    install.run("cp", "-a", *parts, folder)
    install.run("cp", "-a", install.runtime().parents[2], folder / "runtime")
    install.run("sed", "-i", f"1c#!{folder}/venv/bin/python", folder / "venv/bin/pip")
    install.run("chmod", "-R", "a+rX", folder)
    return folder


class ContainedPipe:
    """`kind` is a kind of container, or `private`: stock, with its data in a 0700 folder.

    After " on Landlock " it can name an older version, whose rights the pipe then asks for.
    """

    def __init__(self, kind, provider, **variables):
        kind, _, landlock = kind.partition(" on Landlock ")
        self.kind, self.provider, self.folder = kind, provider, public_folder()
        self.uid = container.NOBODY if "non-root" in kind else 0
        self.data = self.folder / "data"
        self.folder.chmod(0o700 if kind == "private" else 0o755)
        os.chown(self.folder, self.uid, self.uid)
        self.prefix = container.prefix("stock" if kind == "private" else kind)
        runtime = image() / "runtime" / Path(*install.runtime().parts[-3:])
        variables |= {"DATA_DIR": self.data, "HOME": self.folder, "COPILOT_CLI_PATH": runtime}
        self.process = subprocess.Popen(
            [*self.prefix, image() / "venv/bin/python", "-m", "harness.contained", landlock],
            cwd=image(),
            env={"PATH": os.defpath, "WEBUI_SECRET_KEY": HOST_SECRET, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def plant(self, path, text):
        """A file of the server's own user, by its path in the data folder."""
        path = self.data / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        for part in (path, *path.parents):
            if part.is_relative_to(self.data):
                os.chown(part, self.uid, self.uid)
        return path

    def say(self, text="hi", *, chat=None, user="ann", role="user", waits=True, **valves):
        """No text regenerates. A reply that is not waited for goes on until `stop_replies`."""
        valves["BYOK_BASE_URL"] = f"{self.provider.url}/v1"
        return self._ask(text=text, chat=chat, user=user, role=role, waits=waits, valves=valves)

    def run(self, *calls, **options):
        """The results of these calls, after which the reply must have gone on."""
        self.provider.say(*calls, "done")
        answer = self.say(**options)
        assert (answer.text, answer.error) == ("done", "")
        return answer.results

    def stop_replies(self):
        self._ask()

    def close(self):
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()

    def _ask(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return SimpleNamespace(**json.loads(self.process.stdout.readline()))


async def serve(landlock):
    module = load_pipe_module()
    if os.environ.get("WITHOUT_BROKER"):  # As on a kernel whose seccomp has no listeners.
        module.BROKER = "raise OSError('no listener')"
    if os.environ.get("WITHOUT_LIBREOFFICE"):
        module.DOCUMENT_MODULES["images"] += "\nby_libreoffice = lambda *_: b''"
        module.has_libreoffice = lambda: False
    if landlock:
        module.landlock_version = lambda: int(landlock)
    pipe, chats, unfinished = module.Pipe(), {}, []

    async def stop_replies():
        for reply in unfinished:
            reply.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        return {}

    async def say(text, chat, user, role, waits, valves):
        pipe.valves = pipe.Valves(**valves)
        new = DirectChat(pipe, user=user, role=role, chat_id=chat)
        chat = chats.setdefault(new.metadata["chat_id"], new)
        saying = chat.say(text) if text else chat.regenerate()
        if not waits:
            unfinished.append(asyncio.create_task(saying))
            return {}
        answer = await saying
        return {
            name: getattr(answer, name)
            for name in ("text", "error", "results", "statuses", "notices")
        }

    while line := await asyncio.to_thread(sys.stdin.readline):
        order = json.loads(line)
        print(json.dumps(await (say(**order) if order else stop_replies())), flush=True)
    await stop_replies()
    await pipe.aclose()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
