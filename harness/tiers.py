"""Which tier each test is in. A test can also name its tier itself, with a mark."""

import re

TIERS = ("host", "browser", "servers", "root", "slow")
# No quick test lies in these folders, and their modules import the dependency group `clients`.
OUTER_FOLDERS = ("tests/host", "tests/deployment", "tests/servers")
BY_FIXTURE = {
    "browser": "browser",
    "local_model": "servers",
    "mcp_server": "host",
    "libreoffice": "slow",
}
# By a pattern for the start of a test's id.
BY_ID = {
    "tests/host/": "host",
    "tests/servers/": "servers",
    "tests/runtime/test_localhost.py": "root",
    "tests/runtime/test_sandboxes.py::test_(an_unconfined|without_landlock|bubblewrap)": "root",
    "tests/runtime/test_(sandboxes|limits).py::.*\\[(stock|private|non-root|bubblewrap)": "root",
}
# Each test of the runtime starts one, which takes a second. Only these files are quick.
QUICK_RUNTIME_FILES = ("test_gate", "test_history", "test_official", "test_agent", "test_modes")


def tiers_of(test):
    tiers = {tier for tier in TIERS if test.get_closest_marker(tier)}
    tiers |= {BY_FIXTURE[name] for name in test.fixturenames if name in BY_FIXTURE}
    tiers |= {tier for pattern, tier in BY_ID.items() if re.match(pattern, test.nodeid)}
    is_slow = test.path.parent.name == "runtime" and test.path.stem not in QUICK_RUNTIME_FILES
    return tiers or {"slow" if is_slow else "quick"}
