"""What the sandbox withholds, told to the model beforehand and when a command runs into it."""

from __future__ import annotations

import re

from copilot_pipe.features.sandbox.access import Sandbox

SANDBOX_LIMITS = {
    "landlock": "There is no /tmp, socket or process pool.",
    "landlock without a uid": "There is no /tmp, socket or process pool, and chmod has no effect.",
}
NETWORK_ERROR = "name resolution|Network is unreachable|resolve host|EAI_AGAIN|No matching distrib"
SOCKET_ERROR = r"(socket|listen|connect|urlopen)(?s:.){0,400}not permitted"
TMP_ERROR = r"denied:? '?(/var)?/tmp\b|(?<![\w/.])(/var)?/tmp\b.{0,200}Permission denied"
POOL_ERROR = r"(SemLock|sem_open|shm_open|/dev/shm)(?s:.){0,400}Permission denied"
LANDLOCK_ADVICE = {
    SOCKET_ERROR: "It allows no socket, even on localhost. Call the code in-process.",
    TMP_ERROR: "It closes /tmp. Use $TMPDIR.",
    POOL_ERROR: "It allows no process pool or shared memory. Use threads or subprocess.",
}
EXPLAINED_CHARACTERS = 20_000


def refusal_note(output: str, sandbox: Sandbox, *, can_install: bool) -> str:
    """A bare permission error makes a model try to mend code that is sound."""
    advice = dict(LANDLOCK_ADVICE) if sandbox.kind in SANDBOX_LIMITS else {}
    if sandbox.kind != "none" and not sandbox.network:
        way = "Use install_packages for Python packages" if can_install else "Use what is installed"
        advice[NETWORK_ERROR] = f"It has no network. {way}, and ask the user to attach other files."
    tail = output[-EXPLAINED_CHARACTERS:]
    notes = " ".join(note for error, note in advice.items() if re.search(error, tail, re.I))
    return notes and (
        f"\n[The sandbox refused this; the code may be sound. {notes} If that will not do, the "
        "user can select an Open Terminal, which has no such limits.]"
    )
