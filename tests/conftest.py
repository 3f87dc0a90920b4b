import pytest

from harness.provider import Provider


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
