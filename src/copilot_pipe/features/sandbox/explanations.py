"""What the sandbox withholds, told to the model beforehand and when a command runs into it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from copilot_pipe.config.package_names import EVERY_PACKAGE, only_allowed
from copilot_pipe.core.concurrency import in_thread_if_large
from copilot_pipe.features.sandbox.access import Sandbox
from copilot_pipe.features.sandbox.libraries import has_pip
from copilot_pipe.features.sandbox.network.proxy import SandboxProxy

NETWORK_ERROR = (
    "name resolution|Network is unreachable|resolve host|EAI_AGAIN|ENETUNREACH|getaddrinfo|"
    r"Failed to connect to (?!localhost|127\.|0\.0\.0\.0|::1)"
)
INSTALL_ERROR = r"No matching distrib|npm (error|ERR!) (code EPERM|syscall connect)"
SOCKET_ERROR = r"(socket|listen|connect|urlopen)(?s:.){0,400}not permitted"
TMP_ERROR = r"denied:? '?(/var)?/tmp\b|(?<![\w/.])(/var)?/tmp\b.{0,200}Permission denied"
POOL_ERROR = r"(SemLock|sem_open|shm_open|/dev/shm)(?s:.){0,400}Permission denied"
# Tests print a failure's cause long before their end. Only the lines with these words are searched.
TELLING_WORDS = (
    *("not permitted", "denied", "resol", "nreachable", "UNREACH", "EAI_", "getaddrinfo"),
    *("connect to", "No matching", "EPERM"),
)
MOST_OCCURRENCES, PASSAGE_CHARACTERS = 10, 500


def telling_passages(output: str) -> str:
    passages = []
    for word in TELLING_WORDS:
        end = len(output)
        for _ in range(MOST_OCCURRENCES):
            if (end := output.rfind(word, 0, end)) < 0:
                break
            passages.append(output[max(end - PASSAGE_CHARACTERS, 0) : end + PASSAGE_CHARACTERS])
    return "\n".join(passages)


@dataclass(frozen=True, repr=False)
class SandboxLimits:
    sandbox: Sandbox
    proxy: SandboxProxy | None
    can_install: bool
    can_download: bool

    def facts(self, *, has_npm: bool) -> list[str]:
        is_landlock = self.sandbox.kind.startswith("landlock")
        facts = ["Temporary files go in $TMPDIR." + " There is no /tmp." * is_landlock]
        if not self.proxy:
            lacks = ", and no socket or process pool" * is_landlock
            no_modes = ["chmod has no effect."] * (self.sandbox.kind == "landlock without a uid")
            return [*facts, f"The shell has no network{lacks}.", *no_modes]
        facts += ["A reply's commands share a private localhost."]
        if not has_pip():
            facts += ["Python has no pip, except in a new venv."]
        elif allowed := self.proxy.mirror.allowed:
            only = "" if EVERY_PACKAGE in allowed else f" {only_allowed(allowed)}"
            facts += [f"pip install{' and npm install work' if has_npm else ' works'}.{only}"]
        return [*facts, self._reach]

    @property
    def _reach(self) -> str:
        if not self.proxy:
            return "The shell has no network."
        if self.proxy.outbound.is_open:
            return "Programs that follow HTTPS_PROXY reach public hosts."
        if hosts := self.proxy.outbound.listed.entries:
            return f"Programs that follow HTTPS_PROXY reach only {', '.join(hosts)}."
        return (
            "The shell has no other network."
            if self.proxy.mirror.allowed
            else "The shell has no network."
        )

    async def explain(self, output: str) -> str:
        """A bare permission error makes a model try to mend code that is sound."""
        if self.sandbox.kind == "none":
            return ""
        passages = await in_thread_if_large(len(output), lambda: telling_passages(output))
        advice = self._advice()
        notes = [note for error, note in advice.items() if re.search(error, passages, re.I)]
        if troubles := self.proxy.take_troubles() if self.proxy else ():
            is_host = any("SANDBOX_HOSTS" in trouble for trouble in troubles)
            notes = [*(f"{one}." for one in troubles), *notes, *[advice[NETWORK_ERROR]] * is_host]
        if not notes:
            return ""
        return (
            f"\n[The sandbox refused this; the code may be sound. {' '.join(dict.fromkeys(notes))} "
            "If that will not do, the user can select an Open Terminal, which has no such limits.]"
        )

    def _advice(self) -> dict[str, str]:
        files = "Use download for a public file" if self.can_download else "Ask the user for files"
        advice = {NETWORK_ERROR: f"{self._reach} {files}, and clone_repository for a repository."}
        if not self.proxy:
            way = (
                "install_packages for Python packages" if self.can_install else "what is installed"
            )
            advice[INSTALL_ERROR] = f"pip and npm reach no index. Use {way}."
        if self.sandbox.kind.startswith("landlock"):
            advice[TMP_ERROR] = "It closes /tmp. Use $TMPDIR."
            advice[SOCKET_ERROR] = "Its localhost has TCP and Unix streams, but no UDP."
        if self.sandbox.kind.startswith("landlock") and not self.proxy:
            advice[SOCKET_ERROR] = (
                "It allows no socket, even on localhost. Call the code in-process."
            )
            advice[POOL_ERROR] = "It allows no process pool or shared memory. Use threads."
        return advice
