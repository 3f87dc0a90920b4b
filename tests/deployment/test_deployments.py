"""Two workers, and a provider behind a private certificate authority."""

import ssl

import pytest
import trustme

from harness import install
from harness.openwebui import User, two_workers, wait_until
from harness.provider import Provider
from harness.wires import Reply, call

pytestmark = [pytest.mark.host, pytest.mark.servers]


@pytest.fixture
def secure_provider(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    provider = Provider(tls)
    yield provider
    provider.close()


@pytest.fixture
def workers(tmp_path, secure_provider):
    authority = str(tmp_path / "authority.pem")
    with two_workers(tmp_path, AIOHTTP_CLIENT_SSL_CERT_FILE=authority) as hosts:
        yield hosts


def test_two_workers_alternate_turns_of_one_chat(workers, secure_provider):
    provider, first = secure_provider, workers[0].sign_up()
    users = [first, User(workers[1], first.account)]
    first.save_function()
    valves = {"INFINITE_SESSION_BYOK": True, "BYOK_CONTEXT_WINDOW": "40k"}
    first.set_valves(BYOK_BASE_URL=f"{provider.url}/v1", **valves)
    users[1].models()
    chat, expected = first.chat(), []
    for number in range(6):
        chat.user = users[number % 2]
        expected.append(("user", f"question {number}"))
        reply = chat.say(f"question {number}")
        assert provider.last.chat == expected
        expected.append(("assistant", reply.text))

    provider.say(
        call("create", path="note", file_text="from the second"), "ok", call("view", path="note")
    )
    chat.say("write")
    chat.user = first
    assert "from the second" in chat.say("read").results[0]
    for number in range(12):
        chat.user = users[number % 2]
        chat.say("the " * 2_000)
    for user in users:
        chat.user = user
        chat.say("after the summary")
        assert len(provider.summaries) == 1 and "SUMMARY" in provider.last.chat[0][1]

    provider.say(Reply("half of it", end="stall"))
    asked = len(provider.requests)
    chat.start("a long answer from the second worker")
    wait_until(lambda: len(provider.requests) > asked)
    first.set_valves(BYOK_BASE_URL=f"{provider.url}/v1", **valves, SHELL_ACCESS="off")
    assert "SHELL_ACCESS was changed" in wait_until(chat.finished_reply).error
    first.set_valves(BYOK_BASE_URL=f"{provider.url}/v1", **valves)

    (old,) = workers[1].runtimes()
    first.save_function(content=install.PIPE_FILE.read_text() + "# saved again\n")
    users[1].models()
    wait_until(lambda: not old.is_running() and not workers[0].runtimes())
