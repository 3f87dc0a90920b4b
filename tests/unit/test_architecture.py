"""The checks that keep the source in shape: the build's refusals, and the types."""

import re
import shutil
import subprocess
import sys

import pytest

from bench import growth
from copilot_pipe.features.documents.libraries import DOCUMENT_PINS, pin_of
from copilot_pipe.upkeep.requirements import REQUIREMENTS
from harness import install
from harness.installations import recipe
from scripts.joining import BuildError, join

SOURCE = install.ROOT / "src/copilot_pipe"


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(SOURCE, tmp_path / "src/copilot_pipe")


@pytest.mark.parametrize(
    ("path", "code", "reason"),
    [
        ("core/new.py", "if True:\n    x = 1", "top-level If"),
        ("core/new.py", "print(1)", "top-level Expr"),
        ("core/new.py", "x = 1\nimport os", "import after"),
        ("core/new.py", "from copilot_pipe.chat.turn import Turn", "core may not import from chat"),
        ("core/new.py", "from copilot_pipe.core.new import x", "circle"),
        ("features/team/new.py", "from copilot_pipe.features.github.git import Git", "may not"),
        ("agent/new.py", "def f():\n    import copilot", "only sdk"),
        ("chat/new.py", "def f():\n    from open_webui.env import X", "only openwebui"),
        ("chat/new.py", "from copilot_pipe.core.text import Text as T", "as they are"),
        ("chat/new.py", "class Route: ...", "Route means both"),
        ("chat/new.py", "from time import time", "time means both"),
        ("chat/new.py", "x = SIMPLIFIED_CHINESE", "before the translations"),
        ("chat/new.py", "x = 'from config'", "would rewrite"),
        ("chat/new.py", "def f(x):\n    match x:\n        case 1: ...", "three times"),
        ("chat/__init__.py", "x = 1", "left out"),
    ],
)
def test_the_build_refuses_what_it_cannot_join(source, path, code, reason):
    (source / path).write_text(f'"""New."""\n{code}\n')
    with pytest.raises(BuildError, match=reason):
        join(source)


def test_the_built_file_opens_with_what_it_does_and_ends_with_translations():
    text = install.PIPE_FILE.read_text()
    marks = ("What it executes", "contacts", "stores", "deletes", "# Contents", "class AdminValves")
    places = [
        text.index(mark) for mark in (*marks, "class Say", "class Pipe:", "\nSIMPLIFIED_CHINESE")
    ]
    assert places == sorted(places)
    assert re.search(r"^# ==== (.*?):", text, re.M)[1] == "config/valves.py"


@pytest.mark.slow
def test_misspellings_fail_the_type_check(source, tmp_path):
    misspellings = {
        "sdk/agent_session.py": [
            ("sdk.SessionErrorData", "sdk.SesionErrorData"),
            ("event.agent_id", "event.agent_ident"),
        ],
        "chat/chat_turn.py": [("Say.empty_answer", "Say.emty_answer")],
    }
    for path, pairs in misspellings.items():
        for right, wrong in pairs:
            (source / path).write_text((source / path).read_text().replace(right, wrong))
    shutil.copy(install.ROOT / "pyproject.toml", tmp_path)
    found = subprocess.run(
        [sys.executable, "-m", "mypy"], cwd=tmp_path, capture_output=True, text=True
    )
    assert all(name in found.stdout for name in ("SesionErrorData", "agent_ident", "emty_answer"))


def test_the_growth_benchmark_fits_the_source(monkeypatch):
    """It calls the pipe's own functions by name, so a rename would break it unseen."""
    monkeypatch.setattr(growth, "SIZE", 100)
    names = [name for name, *_ in growth.growth_rows()]
    assert len(set(names)) == len(names) > 30


def test_a_worker_mends_the_requirements_that_the_file_names():
    assert f"requirements: {', '.join(REQUIREMENTS)}\n" in install.PIPE_FILE.read_text()
    assert all(pin_of(name) in recipe() for name in DOCUMENT_PINS)
    assert all(requirement in recipe() for requirement in REQUIREMENTS)
