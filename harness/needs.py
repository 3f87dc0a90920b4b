"""What each test runs on. It is installed before the tests lose the network.

A need is a function that installs or checks something, and raises `Unavailable` if it cannot.
"""

import ctypes
import functools
import inspect
import os
import shutil
import subprocess

from harness import install, network
from harness.install import Unavailable
from harness.installations import full_image
from harness.postgres import postgres_programs

RELEASES = ("c303dc2", "298472a", "dcb7b7f")  # The newest comes first.
LANDLOCK_CREATE_RULESET, ASK_VERSION = 444, 1


def succeeds(*command):
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, cwd=install.ROOT, capture_output=True).returncode == 0


def root():
    if os.geteuid():
        raise Unavailable("it needs root")


def network_namespace():
    if reason := network.refusal():
        raise Unavailable(f"this machine allows no network namespace: {reason}")


def any_sandbox():
    """One that is there already, because the quick tests install no system program."""
    landlock = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, ASK_VERSION)
    if landlock >= (6 if os.geteuid() else 1):
        return
    if not succeeds("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"):
        raise Unavailable("the agent's shell needs bubblewrap, or the Landlock of Linux 6.12")


def git_clone():
    if not ((install.ROOT / ".git").exists() and succeeds("git", "rev-parse", "HEAD")):
        raise Unavailable("this copy is not a git clone")


def released_files():
    for release in RELEASES:
        if not succeeds("git", "cat-file", "-e", f"{release}:{install.PIPE_FILE.name}"):
            raise Unavailable(f"this copy's git history lacks the release {release}")


BY_MARK = {
    "root": (root, install.sandbox_programs, install.system_python),
    "host": (install.sandbox_programs, install.open_webui),
    "browser": (install.chromium,),
}
OLLAMA = (install.ollama, install.model_weights)
BY_FIXTURE = {
    "ollama": OLLAMA,
    "local_model": OLLAMA,
    "llama_cpp": (install.llama_cpp,),
    "litellm": (install.litellm,),
    "registry": (install.node, install.verdaccio),
    "index": (install.build_wheels,),
    "document_index": (install.document_wheels,),
    "libreoffice": (install.libreoffice, install.pandoc),
    "host_without_sdk": (install.bare_open_webui, install.wheelhouse),
}
# By the start of a test's id.
BY_ID = {
    "tests/test_network.py": (network_namespace,),
    "tests/servers/test_real_model.py": (*OLLAMA, install.llama_cpp, install.litellm),
    "tests/host/test_release_upgrade.py": (released_files,),
    "tests/host/test_delivery.py": (install.document_wheels,),
    "tests/host/test_terminal.py": (install.open_terminal,),
    "tests/host/test_upgrade.py": (install.upstream_sdk,),
    "tests/deployment/test_container.py": (install.chinese_font,),
    "tests/deployment/test_deployments.py::test_two_workers": (install.redis,),
    "tests/deployment/test_installations.py": (
        install.bare_open_webui,
        install.wheelhouse,
        install.pandoc,
    ),
    "tests/deployment/test_installations.py::test_the_full_image": (root, full_image),
    "tests/deployment/test_library.py": (install.wheelhouse,),
    "tests/deployment/test_library.py::test_it_answers_as_an_installed_library[git]": (git_clone,),
    "tests/deployment/test_postgres.py": (install.redis, postgres_programs),
}


def needs_of(test):
    needs = [need for mark in BY_MARK if test.get_closest_marker(mark) for need in BY_MARK[mark]]
    needs += [need for name in test.fixturenames for need in BY_FIXTURE.get(name, ())]
    needs += [need for start in BY_ID if test.nodeid.startswith(start) for need in BY_ID[start]]
    if test.name.endswith("[PostgreSQL]"):
        needs.append(postgres_programs)
    if not test.nodeid.startswith("tests/unit/"):
        needs.append(install.runtime)
        if "bash" in inspect.getsource(test.function):
            needs.append(any_sandbox)
    return needs


@functools.cache
def _obstacle(need):
    try:
        need()
    except Unavailable as reason:
        return str(reason)
    return ""


def prepare(test):
    """Installs what the test needs. Gives the reason why it cannot run here, or ""."""
    return next(filter(None, map(_obstacle, needs_of(test))), "")


def released_file(release):
    command = ["git", "show", f"{release}:{install.PIPE_FILE.name}"]
    return subprocess.check_output(command, cwd=install.ROOT, encoding="utf-8")
