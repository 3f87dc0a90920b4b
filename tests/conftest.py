import os

import pytest

from harness import install
from harness.provider import Provider


def pytest_addoption(parser):
    parser.addoption(
        "--host", action="append", help="an Open WebUI version; default: all supported"
    )


def pytest_configure(config):
    # Fixtures install for minutes, and pytest would capture what they say.
    install.progress_stream = os.fdopen(os.dup(2), "w")
    config.add_cleanup(install.progress_stream.close)


@pytest.fixture(scope="session")
def shared_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest.fixture
def other_provider():
    provider = Provider()
    yield provider
    provider.close()
