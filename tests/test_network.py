"""No test can reach a real service by accident."""

import subprocess
import sys

import pytest

from harness import install, network

LIST_INTERFACES = "from harness import network; print(*network.interfaces())"


def test_tests_and_what_they_start_have_only_loopback():
    if reason := network.refusal():
        pytest.skip(f"this machine allows no network namespace: {reason}")
    assert network.interfaces() == ["lo"]
    command = [sys.executable, "-c", LIST_INTERFACES]
    assert subprocess.check_output(command, cwd=install.ROOT, text=True).split() == ["lo"]
