"""What the mirror and the proxy parse themselves."""

import html.parser
import random

import pytest
from yarl import URL

from copilot_pipe.features.sandbox.network.index_pages import links_on
from copilot_pipe.providers.addresses import sandbox_hosts

PIECES = ("<a ", ">", '"', "'", " href=", "//TOKEN@x/", "a-1.whl", "#sha256=ab", "?TOKEN", "%22")
PIECES += ("&quot;", " data-yanked=", " onclick=", "\n", "%2f", "&lt;script&gt;")


def test_any_page_gives_only_plain_links_to_the_mirror():
    chance, tags, parser = random.Random(1), [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    for _ in range(2_000):
        for link in links_on("".join(chance.choices(PIECES, k=20))):
            parser.feed(link.anchor)
    assert len(tags) > 1_000
    for tag, attributes in tags:
        assert tag == "a" and attributes.keys() <= {"href", "data-yanked"}
        assert "TOKEN" not in attributes["href"] and "/" not in attributes["href"]


@pytest.mark.parametrize(
    ("listed", "covered", "other"),
    [
        ("Data.Example.com", "https://data.example.com./a", "https://a.data.example.com"),
        ("*.example.com", "https://a.b.example.com", "https://badexample.com"),
        ("https://git.lan:3000/；x", "http://git.lan:3000", "http://git.lan"),
        ("- 10.1.0.0/16\n- x", "http://10.1.2.3", "http://10.1.2.3.example.com"),
        ("“bücher.example”", "https://xn--bcher-kva.example", "https://bucher.example"),
    ],
)
def test_listed_hosts_cover_what_was_meant(listed, covered, other):
    assert sandbox_hosts(listed).covers(URL(covered))
    assert not sandbox_hosts(listed).covers(URL(other))
