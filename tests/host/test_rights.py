"""A right that ends, ends for the replies that are under way."""

import uuid

import psutil
import pytest

from harness.openwebui import EVERYONE, FUNCTION_ID, wait_until
from harness.wires import Reply, call
from tests.host.test_connections import ON_HOST, connect, offer


def start_command(chat, provider):
    """Gives a test of whether the reply's long command still runs."""
    seconds = f"200.{uuid.uuid4().int % 10**9}"
    provider.say(call("bash", command=f"echo kept > note; sleep {seconds}"))
    chat.start("Work")

    def is_running():
        commands = (one.info["cmdline"] for one in psutil.process_iter(["cmdline"]))
        return ["sleep", seconds] in commands

    wait_until(is_running, 90)
    return is_running


def set_role(admin, user, role):
    form = {"role": role, "name": user.account["name"], "email": user.account["email"]}
    admin.post(f"/api/v1/users/{user.id}/update", form | {"profile_image_url": "/user.png"})


@pytest.mark.parametrize("loss", ["deleted", "pending", "demoted"])
def test_a_user_who_is_shut_out_spends_and_runs_nothing_more(admin, provider, loss):
    user = admin.add_user(f"leaver-{loss}")
    set_role(admin, user, "admin" if loss == "demoted" else "user")
    is_running = start_command(user.chat(), provider)
    if loss == "deleted":
        admin.request("DELETE", f"/api/v1/users/{user.id}")
    else:
        set_role(admin, user, "user" if loss == "demoted" else "pending")
    wait_until(lambda: not is_running())
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"BYOK_API_KEY": "sk-another-key"}, "the key or the models"),
        ({"BYOK_MODELS": "gpt-4.1"}, "the key or the models"),
        ({"EXCLUDE_KEYWORDS": "llama"}, "EXCLUDE_KEYWORDS"),
        ({"SHELL_ACCESS": "off"}, "SHELL_ACCESS was changed"),
        ({"SESSION_MODE": "interactive"}, "SESSION_MODE was changed"),
        ({"USER_STORAGE_MB": 100}, "USER_STORAGE_MB was changed"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_what_the_admin_takes_away_ends_the_reply(admin, ann, provider, valves, change, cause):
    is_running = start_command(chat := ann.chat(), provider)
    admin.set_valves(**valves | change)
    assert cause in wait_until(chat.finished_reply).error
    assert not is_running() and len(provider.requests) == 1


def test_the_page_says_why_and_continue_goes_on_without_the_shell(
    admin, ann, provider, valves, open_tab
):
    tab = open_tab(ann)
    provider.say(call("bash", command="echo kept > note; echo started; sleep 200"))
    tab.send("Work")
    tab.sees("started")
    admin.set_valves(**valves, SHELL_ACCESS="off")
    tab.sees("SHELL_ACCESS was changed")
    tab.settled()
    provider.say(call("view", path="note"), "Read it.")
    tab.say("continue", "Read it.")
    assert "bash" not in provider.last.tools and "kept" in provider.last.chat[-1][1]


def test_a_users_own_valves_and_a_workspace_model_count_too(admin, ann, provider):
    start_command(chat := ann.chat(), provider)
    ann.set_user_valves(ENABLE_AGENT_TOOLS=False)
    assert "ENABLE_AGENT_TOOLS was changed" in wait_until(chat.finished_reply).error
    ann.set_user_valves()
    model = admin.add_model("loses-its-shell", "my-llama")
    start_command(chat := ann.chat(model), provider)
    stored = admin.get(f"/api/v1/models/model?id={model}")
    stored["params"]["custom_params"] = {"shell_access": "off"}
    admin.post(f"/api/v1/models/model/update?id={model}", stored)
    assert "SHELL_ACCESS was changed" in wait_until(chat.finished_reply).error


def test_a_lower_budget_pauses_the_reply_and_other_changes_do_not(admin, ann, provider, valves):
    provider.answer = lambda seen: call("bash", command=f"sleep 0.5; echo {seen.number}")
    (chat := ann.chat()).start("Work")
    wait_until(lambda: provider.requests, 60)
    harmless = {"USER_BUDGET": "900M tokens/day", "GH_TOKEN": "", "WORKSPACE_MB": 4096}
    admin.set_valves(**valves | harmless, INFINITE_SESSION=False, REASONING_EFFORT="low")
    later = len(provider.requests) + 5
    wait_until(lambda: len(provider.requests) > later, 60)
    admin.set_valves(**valves, USER_BUDGET="10 tokens/day")
    assert "USER_BUDGET" in wait_until(chat.finished_reply).error


def test_logout_in_another_chat_ends_the_reply(admin, ann, github):
    admin.set_valves(**github.valves)
    wait_until(lambda: f"{FUNCTION_ID}.own_copilot" in ann.models())
    (chat := ann.chat(f"{FUNCTION_ID}.own_copilot")).start("/login")
    wait_until(lambda: github.polls, 60)
    github.enter("WDJB-0000", "ann-on-github")
    wait_until(chat.finished_reply)
    chat.say("/models fake-official")
    is_running = start_command(chat, github)
    ann.chat(chat.model).say("/logout")
    assert "sign-in to GitHub was removed" in wait_until(chat.finished_reply).error
    assert not is_running() and len(github.requests) == 1


@pytest.mark.parametrize("loss", ["connection's key", "share"])
def test_the_hosts_own_connections_and_shares_count_too(guarded_host, provider, loss):
    admin, name = guarded_host.admin, f"llama-{uuid.uuid4().hex[:8]}"
    provider.models = [{"id": name}]
    connect(admin, (provider, "sk-host-key", {}))
    guarded_host.ann.set_user_valves()
    wait_until(lambda: offer(admin) and ON_HOST + name in admin.models())
    for id in (name, ON_HOST + name):
        form = {"id": id, "name": id, "meta": {}, "params": {}}
        admin.post("/api/v1/models/create", form | {"access_grants": EVERYONE})
    guarded_host.ann.models()
    provider.say(Reply("half of it", end="stall"))
    (chat := guarded_host.ann.chat(ON_HOST + name)).start("hi")
    wait_until(lambda: provider.requests, 60)
    if loss == "share":
        admin.post("/api/v1/models/model/access/update", {"id": name, "access_grants": []})
    else:
        connect(admin, (provider, "sk-new-key", {}))
    assert wait_until(chat.finished_reply).error
    wait_until(lambda: provider.last.hung_up)
