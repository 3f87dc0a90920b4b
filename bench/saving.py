"""What Save in the function editor costs. Open WebUI runs black on its event loop for it."""

import statistics
import tempfile
from pathlib import Path

import psutil

from bench.tables import row, table
from harness import install
from harness.needs import RELEASES, released_file
from harness.openwebui import Host

ROUNDS = 5


def saving():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        host = Host(Path(folder))
        try:
            compare_saves(host.sign_up(), psutil.Process(host.process.pid))
        finally:
            host.stop()


def compare_saves(admin, host):
    def cpu_seconds(code):
        before = sum(host.cpu_times()[:2])
        admin.post("/api/v1/utils/code/format", {"code": code})
        return sum(host.cpu_times()[:2]) - before

    files = (install.PIPE_FILE.read_text(), released_file(RELEASES[1]))
    rounds = [[cpu_seconds(code) for code in files] for _ in range(ROUNDS)]
    ours, released = map(statistics.median, zip(*rounds, strict=True))
    table("Saving the function", "This file", "Release 1.1", "Ratio", "Target")
    row("Lines", *(f"{len(code.splitlines()):,}" for code in files), "", "")
    row(
        "CPU-seconds in black", f"{ours:.1f}", f"{released:.1f}", f"{ours / released:.2f}x", "0.45x"
    )
