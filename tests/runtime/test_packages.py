"""install_packages, against a real index on loopback."""

import json

import pytest

from harness.direct import DirectChat
from harness.wires import Reply, call


def installing(*packages):
    return call("install_packages", packages=list(packages))


@pytest.fixture(autouse=True)
def pip_uses_the_index(index, monkeypatch):
    for name, value in index.pip.items():
        monkeypatch.setenv(name, value)


async def test_a_package_is_installed_for_one_user_and_runs_only_in_the_sandbox(
    pipe, provider, index
):
    using = call("bash", command="python -c 'import shout, greet, greet_old'")
    provider.say(
        installing("Shout, greet < 2"),
        using,
        installing("greet==2.0"),
        installing("shout>=1"),
        "ok",
    )
    answer = await DirectChat(pipe).say("hi")
    first, used, upgraded, again = answer.results
    assert first.startswith("Installed greet==1.0, shout==1.0") and "exit code 0" in used
    assert upgraded.startswith("Installed greet==2.0,") and "installed already" in again
    assert {"Fetching Shout, greet < 2…", "Installing greet==2.0…"} <= set(answer.statuses)
    for user, missing in (("ann", "greet_old"), ("bob", "shout")):
        provider.say(using, "ok")
        (result,) = (await DirectChat(pipe, user=user).say("hi")).results
        assert f"No module named '{missing}'" in result
    assert not index.trace.exists()
    provider.say(call("install_packages", reset=True), using, "ok")
    assert "No module named 'shout'" in (await DirectChat(pipe).say("hi")).results[1]


async def test_only_wheels_that_fit_are_installed(make_pipe, provider, index, data):
    provider.say(
        *map(installing, ("source", "detour", "large")), call("bash", command="true"), "ok"
    )
    source, detour, large, _ = (await DirectChat(make_pipe(USER_STORAGE_MB=2)).say("hi")).results
    assert "No matching distribution" in source and "is an address" in detour
    assert "storage" in large and not list(data.glob("**/packages/ann/*"))
    assert not index.trace.exists() and "index-password" not in json.dumps(provider.last.body)


async def test_only_allowed_names_with_versions_are_taken(make_pipe, provider, index):
    wheel = "greet-1.0-py3-none-any.whl"
    given = [f"{index.url}/packages/{wheel}", f"greet @ {index.url}", wheel, ".", "./greet", ""]
    given += ["-e.", "greet --pre", "greet\n--pre", "greet; os_name=='a'", "greet==1/../a"]
    calls = [installing(text).calls[0] for text in (*given, "shout")]
    provider.say(Reply(calls=calls), "ok")
    await DirectChat(make_pipe(PACKAGE_INSTALLS="Greet, a_b")).say("hi")
    *results, other = (text for role, text in provider.last.chat if role == "tool")
    assert ["is not a name" in result for result in results] == [True] * len(given)
    assert "allows only a-b, greet" in other


async def test_it_is_a_change_and_can_be_turned_off(make_pipe, provider):
    provider.say(installing("greet"), "ok")
    pipe = make_pipe(SESSION_MODE="interactive")
    answer = await DirectChat(pipe).say("hi")
    assert "install_packages" in provider.last.tools and "bash" in provider.last.tools
    assert "Installed" not in answer.results[0] and not any("Fetch" in s for s in answer.statuses)
    for value in ("off", " OFF ", ""):
        pipe.valves.PACKAGE_INSTALLS = value
        await DirectChat(pipe).say("hi")
        assert "install_packages" not in provider.last.tools


async def test_packages_come_back_after_a_change_of_python(pipe, provider, data):
    provider.say(installing("shout", "greet==1.0"), "ok")
    await DirectChat(pipe).say("hi")
    (current,) = data.glob(".copilot/pipe/v1/packages/ann/lib/*")
    old = current.rename(current.with_name("python3.9"))
    provider.say(call("bash", command="python -c 'import shout, greet'"), "ok")
    (result,) = (await DirectChat(pipe).say("hi")).results
    assert result.startswith("shout 1.0\ngreet 1.0\n") and not old.exists()
