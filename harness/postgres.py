"""A PostgreSQL server of one test's own, on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import install
from harness.openwebui import free_port, wait_until


def postgres_programs():
    """Their folder, which Debian keeps off the PATH."""

    def find():
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        return found and Path(found).resolve().parent

    if not find():
        install.program("initdb", "postgresql")
    return find()


class Postgres:
    def __init__(self, port):
        self.url = f"postgresql+psycopg://postgres@127.0.0.1:{port}/postgres"
        self._address = ["--host=127.0.0.1", f"--port={port}", "--username=postgres"]

    def is_up(self):
        return not subprocess.run(
            [postgres_programs() / "pg_isready", "-q", *self._address]
        ).returncode

    def _psql(self):
        return [postgres_programs() / "psql", "-XAtq", "-vON_ERROR_STOP=1", *self._address]

    def rows(self, statement):
        output = subprocess.check_output([*self._psql(), "-c", statement], text=True)
        return [line.split("|") for line in output.splitlines()]

    @contextlib.contextmanager
    def locked(self, table):
        """Nobody else can read or write the table meanwhile."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(self._psql(), text=True, **pipes) as session:
            print(f"BEGIN; LOCK {table}; SELECT 'held';", file=session.stdin, flush=True)
            assert session.stdout.readline() == "held\n"
            yield


@contextlib.contextmanager
def running_postgres():
    # It refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    programs, port = postgres_programs(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        setup = ("--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")
        install.run(programs / "initdb", "--no-sync", *setup, "data", **options)
        command = [programs / "postgres", "-F", "-Ddata", "-h127.0.0.1", f"-p{port}", "-k", ""]
        command.append("-clog_min_messages=fatal")
        with subprocess.Popen(command, **options) as server:
            try:
                database = Postgres(port)
                wait_until(database.is_up, 60)
                yield database
            finally:
                server.send_signal(signal.SIGINT)  # does not wait for its clients
