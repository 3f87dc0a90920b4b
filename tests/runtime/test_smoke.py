"""`scripts/run smoke`, against the scripted GitHub."""

import os
import subprocess
import sys

from harness import install
from harness.openwebui import wait_until
from harness.provider import official_model
from harness.wires import Reply, call


def smoke(github, token):
    variables = os.environ | github.valves | {"GH_TOKEN": token}
    line = [sys.executable, "-m", "scripts.smoke"]
    return subprocess.run(line, cwd=install.ROOT, env=variables, capture_output=True, text=True)


def test_the_smoke_test_passes_and_fails_for_the_right_reasons(github, mcp_server):
    github.mcp_url, token = mcp_server, github.add_token("ann-on-github")
    github.official_models.append(official_model("free", multiplier=0))
    calls = call("create", path="smoke.txt", file_text="ready").calls + call("github").calls
    github.say("ready", Reply(calls=calls), "done", "ready")
    passed = smoke(github, token)
    assert [line[:2] for line in passed.stdout.splitlines()] == ["ok"] * 5, passed
    assert [seen.model for seen in github.requests] == ["free"] * 3 + ["fake-official"]
    assert passed.returncode == 0 and token not in passed.stdout + passed.stderr

    github.auto_paths.clear()  # The model now also calls no tool.
    failed = smoke(github, token)
    assert failed.returncode == 1 and failed.stdout.count("FAILED") == 3, failed


def test_with_a_repository_it_signs_in_proposes_and_cleans_up(github, mcp_server, tmp_path):
    (scratch := github.add_repository("octo/scratch", tmp_path, writers=["ann"])).commit({"a": ""})
    line = [sys.executable, "-m", "scripts.smoke", "--repository", scratch.name]
    variables = os.environ | github.valves | {"GH_TOKEN": github.add_token("someone else")}
    with subprocess.Popen(line, cwd=install.ROOT, env=variables, stdout=subprocess.PIPE) as smoke:
        wait_until(lambda: github.codes)
        github.enter("WDJB-0000", "ann")
        printed = smoke.stdout.read().decode()
    steps = ("sign-in", "clone", "push and pull request", "clean-up")
    assert all(f"ok     {step}" in printed for step in steps), printed
    assert scratch.branches == ["trunk"] and scratch.pulls[0]["state"] == "closed"
