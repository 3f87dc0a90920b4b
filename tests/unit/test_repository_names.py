"""A repository's name, as people copy it."""

from pathlib import Path

import pytest

from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.github.git import repository_url

SETTINGS = Settings(AdminValves(GIT_HOSTS="GitLab.example， http://git.lan:3000/"), Path())


@pytest.mark.parametrize(
    "given",
    [
        "octo/sums.js",
        " `octo/sums.js`\n",
        "“octo/sums.js”",
        "<`octo/sums.js`>",
        "octo/sums.js#7",
        "ｏｃｔｏ／sums.js",
        "octo/sums.js\u200b\u00a0",
        "GitHub.com/octo/sums.js/",
        "http://www.github.com/octo/sums.js.git",
        "<https://github.com/octo/sums.js/issues/7?x=1>",
        "git@github.com:octo/sums.js.git",
        "ssh://git@github.com/octo/sums.js.git",
    ],
)
def test_each_spelling_names_the_same_repository(given):
    assert str(repository_url(SETTINGS, given)) == "https://github.com/octo/sums.js.git"


def test_a_listed_host_is_reached_as_the_admin_wrote_it():
    assert str(repository_url(SETTINGS, "http://gitlab.example/a/b/c")).startswith("https://")
    assert str(repository_url(SETTINGS, "git.lan:3000/a/b")) == "http://git.lan:3000/a/b.git"


@pytest.mark.parametrize(
    "given",
    [
        "",
        "sums",
        "octo/..",
        "../octo/sums",
        "https://intranet/octo/sums",
        "file:///srv/repository",
        "ext::sh -c id",
        "https://github.com.evil.example/octo/sums",
        "https://me:canary@github.com/octo/sums",
        "git.lan/a/b",
        "gitlab.example/a/../b",
    ],
)
def test_any_other_is_refused(given):
    with pytest.raises(ToolError, match="GIT_HOSTS") as refusal:
        repository_url(SETTINGS, given)
    assert "canary" not in str(refusal.value)
