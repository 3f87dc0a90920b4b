"""`download`, and the proxy's limits, against sites on loopback."""

import contextlib
import logging
import re
import shlex
from urllib.parse import quote

import pytest

from harness.direct import DirectChat
from harness.site import SALES, Site
from harness.wires import call

FUZZER = """
import os, random, socket
chance, port = random.Random(1), int(os.environ["HTTPS_PROXY"].rpartition(":")[2])
pieces = [b"GET ", b"CONNECT ", b"http://", b"/-/python/", b"/-/", b"..", b"%2f", b"%00", b"[",
          b"@", b":", b"99999", b"a", b"/", b"\\xff", b"xn--", b".tgz", b"#", b"?"]
for _ in range(300):
    line = chance.choice(pieces[:2]) + b"".join(chance.choices(pieces[2:], k=chance.randint(0, 6)))
    open("last", "wb").write(line)
    with socket.create_connection(("127.0.0.1", port), 5) as near:
        near.sendall(line + b" HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
        assert near.recv(12)[9:10] in b"4", line
held = [socket.create_connection(("127.0.0.1", port), 5) for _ in range(70)]
print("closed" * (held[-1].recv(1) == b""))
"""


def download(url, **more):
    return call("download", url=url, **more)


@pytest.fixture
def asking(module, make_pipe, monkeypatch):
    """The sites count as public. The user gives these answers, and their questions are noted."""
    monkeypatch.setattr(module, "is_public", lambda address: str(address) == "127.0.0.2")

    def asking(*answers, **valves):
        async def browser(event):
            if event["type"] == "confirmation":
                chat.asked.append(event["data"]["message"])
                return answers[len(chat.asked) - 1]

        chat = DirectChat(make_pipe(**valves), chat_id="chat")
        chat.browser, chat.asked = browser, []
        return chat

    return asking


@pytest.mark.parametrize("written", ["Get {}.", "[this]({})", "请下载{}，谢谢", "<{}#top>", "`{}`"])
async def test_the_users_own_address_needs_no_question(asking, provider, site, data, written):
    provider.say(download(f"{site.url}/a.csv"), download(f"{site.url}/a.csv"))
    chat = asking()
    saved, again = (await chat.say(written.format(f"{site.url}/a.csv"))).results
    assert (data / "copilot_workspace/ann/chat/a.csv").read_bytes() == SALES and not chat.asked
    assert saved.startswith("Saved a.csv") and "exists already" in again and len(site.seen) == 1


async def test_any_other_address_is_shown_first(asking, provider, site):
    provider.say(download(f"{site.url}/a.csv?secret"), download(f"{site.url}/a.c", path="in/"))
    chat = asking(False, True)
    refused, saved = (await chat.say(f"Get {site.url}/a.csv")).results
    assert "a.csv?secret" in chat.asked[0] and "did not approve" in refused
    assert saved.startswith("Saved in/a.c") and [path for path, *_ in site.seen] == ["/a.c"]


async def test_each_redirect_is_judged(asking, provider, site):
    with contextlib.closing(Site()) as other:
        targets = (f"{site.url}/a", f"{other.url}/secret", f"{provider.url}/v1/models", "file:///a")
        provider.say(
            *(download(f"{site.url}/to?{quote(one)}", path=str(n)) for n, one in enumerate(targets))
        )
        chat = asking(False, True, SANDBOX_HOSTS=site.host)
        listed, unlisted, private, file = (await chat.say("hi")).results
    assert listed.startswith("Saved") and "did not approve" in unlisted and not other.seen
    assert "has no public address" in private and "http or https" in file


async def test_it_is_bounded_and_can_be_turned_off(asking, provider, site, data):
    provider.say(*(download(f"{site.url}/{name}") for name in ("large", "missing")))
    provider.say(download(site.url, path="../out"))
    large, missing, outside = (
        await asking(SANDBOX_HOSTS=site.host, WORKSPACE_MB=2).say("hi")
    ).results
    assert "larger than" in large and "404" in missing and "inside the workspace" in outside
    assert not list((data / "copilot_workspace/ann").rglob("*[!t]"))
    await asking(ENABLE_DOWNLOADS=False).say("hi")
    assert "download" not in provider.last.tools


async def test_public_hosts_are_reached_by_the_servers_proxy_and_logged(
    asking, provider, site, monkeypatch, caplog
):
    """The site stands in for the proxy, and the address behind it is never connected to."""
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("http_proxy", f"http://server:proxy-password@{site.host}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    provider.say(call("bash", command="curl -s 127.0.0.2:9/a 127.0.0.3:9/b; env"))
    (result,) = (await asking(SANDBOX_NETWORK=True, AUDIT_LOG=True).say("hi")).results
    ((path, headers, _),) = site.seen
    assert path == "http://127.0.0.2:9/a" and "Proxy-Authorization" in headers
    assert result.startswith("month,units") and "proxy-password" not in result
    hosts = re.findall(r'"host": "(.*?)", "outcome": "(\w+)"', caplog.text)
    assert hosts == [("127.0.0.2:9", "allowed"), ("127.0.0.3:9", "refused")]


async def test_malformed_requests_and_floods_harm_nothing(make_pipe, provider, caplog):
    provider.say(call("bash", command=f"python -c {shlex.quote(FUZZER)} || cat last"))
    (result,) = (await DirectChat(make_pipe(PACKAGE_INSTALLS="off")).say("hi")).results
    assert result.startswith("closed") and not caplog.records, result


@pytest.mark.parametrize("hosts", ["github.com/my-org", "*.com, !evil.com", "a*b.com"])
async def test_unclear_hosts_are_named_and_open_nothing(make_pipe, provider, hosts):
    answer = await DirectChat(make_pipe(SANDBOX_HOSTS=hosts)).say("hi")
    assert "SANDBOX_HOSTS" in answer.notices and "no other network" in provider.last.system
