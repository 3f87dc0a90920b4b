"""Chooses the tests' tier, installs what they need, and takes the network from them."""

import os
import shutil
import subprocess
import sys

import pytest

from harness import install, needs, network, tiers
from harness.github import GitHub
from harness.npm_registry import NpmRegistry
from harness.openwebui import Server, free_port
from harness.package_index import PackageIndex
from harness.provider import Provider
from harness.site import Site

OUTER_FOLDERS = [install.ROOT / folder for folder in tiers.OUTER_FOLDERS]


def pytest_addoption(parser):
    parser.addoption(
        "--install-only", action="store_true", help="install what the chosen tests need, and end"
    )


def is_quick_run(config):
    return config.option.markexpr == "quick"


def collects_outer_folders(config):
    paths = [(config.invocation_params.dir / name.split("::")[0]).resolve() for name in config.args]
    return not is_quick_run(config) and any(
        folder.is_relative_to(path) or path.is_relative_to(folder)
        for folder in OUTER_FOLDERS
        for path in paths
    )


def install_for_chosen_tests(config):
    """A child collects and installs. By the time that this process collects, it has no network."""
    command = [sys.executable, "-m", "pytest", "--install-only", *config.invocation_params.args]
    child = subprocess.run(command, cwd=config.invocation_params.dir, stdout=subprocess.PIPE)
    if child.returncode == pytest.ExitCode.INTERNAL_ERROR:  # Other faults show again in this run.
        raise pytest.UsageError(f"The installation failed.\n{child.stdout.decode()[-2_000:]}")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """It comes first, because other plugins open sockets for the parallel workers."""
    option = config.option
    names_paths = config.args_source == pytest.Config.ArgsSource.ARGS
    if not (names_paths or option.markexpr or option.keyword):
        option.markexpr = "quick"
    if hasattr(config, "workerinput") or option.help:
        install.is_closed = True
        return
    if collects_outer_folders(config):
        install.clients()
    if option.install_only:
        option.collectonly = True
    if option.collectonly:
        return
    install_for_chosen_tests(config)
    install.is_closed = True
    if reason := network.refusal():
        print(f"The tests keep this machine's network: {reason}", file=sys.stderr)
    else:
        network.enter_loopback_only()


def pytest_ignore_collect(collection_path, config):
    return (is_quick_run(config) and collection_path in OUTER_FOLDERS) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for tier in tiers.tiers_of(item):
            item.add_marker(tier)
        if item.nodeid.startswith("tests/servers/"):  # Each server then starts only once.
            item.add_marker(pytest.mark.xdist_group("servers"))
        elif item.nodeid.startswith("tests/host/"):  # Some files start a host of their own.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    # The long groups come first, so that short tests keep both workers busy until the end.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/servers/"))


def pytest_collection_finish(session):
    if session.config.option.install_only:
        for item in session.items:
            needs.prepare(item)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if reason := needs.prepare(item):
        pytest.skip(f"It cannot run here: {reason}.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI must run every test."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


def pytest_terminal_summary(terminalreporter, config):
    if is_quick_run(config):
        others = ", ".join(tiers.TIERS)
        terminalreporter.write_line(f"These were the quick tests. Choose others with -m: {others}.")


@pytest.fixture(scope="session")
def shared_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    index = PackageIndex(tmp_path_factory.mktemp("index"))
    yield index
    index.stop()


@pytest.fixture(scope="session")
def document_index(index):
    for wheel in install.document_wheels().glob("*.whl"):
        shutil.copy(wheel, index.folder)
    return index


@pytest.fixture
def libreoffice():
    return install.libreoffice()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    registry = NpmRegistry(tmp_path_factory.mktemp("registry"))
    yield registry
    registry.stop()


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture
def other_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def github():
    github = GitHub()
    yield github
    github.close()


@pytest.fixture(scope="module")
def mcp_server(tmp_path_factory):
    """The address of a real MCP server, to put behind the scripted GitHub."""
    port = free_port()
    command = [install.open_webui(), "-P", install.ROOT / "harness/github_mcp.py", str(port)]
    server = Server(command, port, tmp_path_factory.mktemp("mcp") / "log")
    yield f"{server.url}/mcp"
    server.stop()
