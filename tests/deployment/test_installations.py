"""On each usual installation, the file is pasted and does a job with a command and a document."""

import contextlib
import os
from pathlib import Path

import pytest

from copilot_pipe.upkeep.requirements import REQUIREMENTS
from harness import container, documents, install
from harness.contained import image, public_folder
from harness.installations import full_image, layer, public_layer
from harness.openwebui import FUNCTION_ID, Host, User
from harness.wires import call

pytestmark = [pytest.mark.host, pytest.mark.root]
CHART = "python -c 'import sys, matplotlib, mammoth; print(*sys.version_info[:2])'"


def online(wheels=None):
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels or install.wheelhouse())}
    return pip | {"OFFLINE_MODE": "false"}


@contextlib.contextmanager
def pasted(folder, provider, **options):
    host = Host(folder, **{"limits": "stock"} | options)
    try:
        (admin := host.sign_up()).save_function()
        admin.set_valves(BYOK_BASE_URL=f"{provider.url}/v1")
        yield admin
    finally:
        host.stop()


def does_a_job(admin, provider):
    """Give what /doctor says."""
    provider.say(call("bash", command=CHART), call("view", path="a.docx"), "Done")
    command, document = (
        admin.chat().say("Go", [admin.upload("a.docx", documents.contract())]).results
    )
    assert command.startswith("3 12\n") and "The supplier is not liable" in document
    report = admin.chat().say("/doctor").text
    assert "✅ **Documents and charts" in report and "✅ **Shell" in report, report
    return report


def test_the_full_image_works_offline(tmp_path, provider):
    python, variables = full_image()
    with pasted(tmp_path, provider, python=python, **variables) as admin:
        report = does_a_job(admin, provider)
        assert "❌" not in report and "✅ **Programs" in report and "LibreOffice draws" in report
        assert str(Path(variables["COPILOT_CLI_PATH"]).resolve()) in report


def test_the_slim_image_offers_no_tool_that_needs_git(tmp_path, provider):
    with pasted(tmp_path, provider, hides=("git", "pandoc")) as admin:
        assert "--no-install-recommends git pandoc" in does_a_job(admin, provider)
        assert "clone_repository" not in provider.last.tools


def test_a_worker_that_missed_the_save_installs_the_requirements(tmp_path, provider):
    toggle = f"/api/v1/functions/id/{FUNCTION_ID}/toggle"
    with pasted(tmp_path, provider) as admin:
        admin.post(toggle)
    host = Host(tmp_path, python=layer(tmp_path / "venv"), limits="stock", **online())
    try:
        (admin := User(host, admin.account)).post(toggle)
        admin.models()
        does_a_job(admin, provider)
    finally:
        host.stop()


def test_an_installation_by_uv_has_no_pip(tmp_path, provider):
    python = layer(tmp_path / "venv", has_pip=False)
    wheels = ("--offline", "--no-index", "--find-links", install.wheelhouse())
    install.uv("pip", "install", "--python", python, *wheels, *REQUIREMENTS)
    settings = {"OFFLINE_MODE": "false", "ENABLE_PIP_INSTALL_FRONTMATTER_REQUIREMENTS": "false"}
    with pasted(tmp_path, provider, python=python, **settings) as admin:
        assert f"uv pip install --python {python} pip" in does_a_job(admin, provider)
        assert "install_packages" not in provider.last.tools


def test_a_server_that_is_not_root_has_its_libraries_in_the_user_site(provider):
    python, home = public_layer(shared := public_folder()), public_folder()
    for folder in (home, home / "data", home / "static"):
        folder.mkdir(exist_ok=True)
        os.chown(folder, container.NOBODY, container.NOBODY)
    runtime = image() / "runtime" / Path(*install.runtime().parts[-3:])
    settings = online(shared / install.wheelhouse().name) | {"HOME": str(home)}
    with pasted(
        home, provider, python=python, limits="non-root", COPILOT_CLI_PATH=str(runtime), **settings
    ) as admin:
        does_a_job(admin, provider)
        assert list(home.glob(".local/lib/*/site-packages/mammoth"))
