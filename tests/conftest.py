import pytest

from harness.provider import Provider


def pytest_addoption(parser):
    parser.addoption(
        "--host", action="append", help="an Open WebUI version; default: all supported"
    )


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
