"""Real projects' installation and tests, inside a default container's sandbox and outside."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.tables import row, table
from harness import install
from harness.contained import ContainedPipe, image
from harness.npm_registry import NpmRegistry
from harness.package_index import PackageIndex
from harness.wires import call

PYTHON_PROJECTS = {
    "requests==2.32.5": "pytest==8.4.2 pytest-httpbin==2.1.0 httpbin==0.10.2 trustme PySocks",
    "waitress==3.0.2": "pytest==8.4.2 pytest-cov",
}
NPM_PROJECT = "@fastify/cors@11.1.0"
# Its linters and compiler are left out, since the test registry takes minutes to list them.
NPM_INSTALL = "npm pkg delete devDependencies && npm install --no-audit --no-fund fastify@5 cors@2"
PYTEST = "v/bin/python -m pytest -q -p no:cacheprovider --tb=line tests"


def published_projects():
    """Their archives, and all that they need, so that the benchmark itself needs no network."""

    def fetch(folder):
        pip = (sys.executable, "-m", "pip", "download", "--quiet", "--dest")
        for project, needs in PYTHON_PROJECTS.items():
            name = project.partition("=")[0]
            install.run(*pip, folder, "--no-deps", f"--no-binary={name}", project)
            install.run(*pip, folder / "wheels", project, "wheel", *needs.split())
        archive = install.npm_pack(NPM_PROJECT, folder)
        upstream = subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip()
        with tempfile.TemporaryDirectory() as scratch:
            install.run("tar", "xf", archive, "--strip-components=1", "-C", scratch)
            (folder / "npm").mkdir()
            registry = NpmRegistry(folder / "npm", upstream)
            try:
                env = os.environ | registry.npm | {"npm_config_cache": f"{scratch}/cache"}
                # Dash would drop the token's variable, whose name has slashes.
                install.run("bash", "-c", NPM_INSTALL, cwd=scratch, env=env)
            finally:
                registry.stop()

    return install.once("published-projects", "three published projects", fetch)


def steps_of(archive):
    if archive.suffix == ".tgz":
        return NPM_INSTALL, "node --test --test-reporter=tap"
    needs = next(
        needs for name, needs in PYTHON_PROJECTS.items() if archive.name.startswith(name[:5])
    )
    return f"python3 -m venv v && v/bin/pip install -q -e . {needs}", PYTEST


def inside(server, archive, steps):
    """Give each step's seconds, and the last one's output."""
    server.plant(f"copilot_workspace/ann/{archive.name[:5]}/a", "").write_bytes(
        archive.read_bytes()
    )
    moments = []

    def timed(command):
        return lambda seen: moments.append(time.perf_counter()) or command

    calls = [call("bash", command=step) for step in ("tar xf a --strip-components=1; rm a", *steps)]
    server.provider.say(*map(timed, (*calls, "done")))
    results = server.say(chat=archive.name[:5]).results
    return moments[2] - moments[1], moments[3] - moments[2], results[-1]


def outside(variables, archive, steps):
    with tempfile.TemporaryDirectory() as folder:
        install.run("tar", "xf", archive, "--strip-components=1", "-C", folder)
        env = variables | {"HOME": folder, "PATH": f"{image()}/venv/bin:{os.defpath}"}
        times = []
        for step in steps:
            started = time.perf_counter()
            ran = subprocess.run(
                ["bash", "-c", step], cwd=folder, env=env, capture_output=True, text=True
            )
            times.append(time.perf_counter() - started)
    return *times, ran.stdout


def passed(output):
    return int("".join(re.findall(r"(\d+) passed|# pass (\d+)", output)[-1]))


def projects(rig):
    table("Inside / outside", "Tests that pass", "Installation", "Tests", "Target")
    published = published_projects()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(published / "npm/storage", folder / "npm/storage")
        index, registry = PackageIndex(folder), NpmRegistry(folder / "npm")
        stack.callback(index.stop)
        stack.callback(registry.stop)
        shutil.copytree(published / "wheels", index.folder, dirs_exist_ok=True)
        variables = index.pip | registry.npm
        server = ContainedPipe("stock", rig.provider, **variables)
        stack.callback(server.close)
        for archive in sorted(published.glob("*gz")):
            steps = steps_of(archive)
            *ours, our_output = inside(server, archive, steps)
            *theirs, their_output = outside(variables, archive, steps)
            counts = passed(our_output), passed(their_output)
            times = (
                f"{a:.1f} / {b:.1f} s, {a / b:.2f}x" for a, b in zip(ours, theirs, strict=True)
            )
            share = "{} / {}, {:.1%}".format(*counts, counts[0] / counts[1])
            row(archive.name, share, *times, "99%; 1.2x")
    rig.provider.reset()
