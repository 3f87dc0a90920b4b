"""Backing up and restoring a server as the manual says, and deleting one of its users."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from harness import install
from harness.billing import billed
from harness.files import find
from harness.github import GitHub
from harness.openwebui import FUNCTION_ID, Host, User, wait_until
from harness.postgres import postgres_programs, running_postgres
from harness.wires import call

pytestmark = [pytest.mark.host, pytest.mark.xdist_group("day_two")]


def run_from_the_manual(heading, data, database):
    manual = (install.ROOT / "docs/operations.md").read_text()
    section = re.search(rf"### {heading}\n(.*?)\n##", manual, re.S)[1]
    script, for_postgres = re.findall(r"```sh\n(.*?)```", section, re.S)
    env = os.environ | {"DATA_DIR": str(data)}
    if database:
        script += for_postgres
        env["DATABASE_URL"] = database.url.replace("+psycopg", "")
        env["PATH"] = f"{postgres_programs()}:{env['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=data.parent, env=env, check=True)


def run(chat, github, command):
    github.say(call("bash", command=command), "Done.")
    return chat.say("Run it.").results[0].split("\n\n")[0]


def move_in(user, github, login):
    """Leave some of everything that the pipe keeps for a user."""
    codes = len(github.codes)
    with ThreadPoolExecutor() as pool:
        signing_in = pool.submit(user.chat().say, "/login")
        wait_until(lambda: len(github.codes) > codes)
        github.enter(list(github.codes.values())[-1]["user_code"], login)
        assert login in str(signing_in.result().output)
    github.say(billed(cost=7))
    user.ask(f"{FUNCTION_ID}.my-llama", "An API call.")
    chat = user.chat()
    github.say(call("install_packages", packages=["greet==2.0"]), "Done.")
    assert chat.say("An early question. " * 200).results[0].startswith("Installed")
    run(chat, github, "echo one > log")
    early = chat.leaf
    run(chat, github, "echo two > log")
    published = chat.say("/files log").message["files"][0]["id"]
    chat.say("/compact now")
    return SimpleNamespace(user=user, chat=chat, early=early, late=chat.leaf, published=published)


def usage_rows(admin):
    return re.findall(r"^\| `(?:ann|bob)` .*", admin.chat().say("/usage all").text, re.M)


@pytest.fixture(
    scope="module", params=["SQLite", pytest.param("PostgreSQL", marks=pytest.mark.servers)]
)
def database(request):
    with running_postgres() if request.param == "PostgreSQL" else nullcontext() as database:
        yield database


@pytest.fixture(scope="module")
def restored(tmp_path_factory, index, database):
    folder, github = tmp_path_factory.mktemp("day-two"), GitHub()
    env = index.pip | {"OFFLINE_MODE": "false", "BYPASS_MODEL_ACCESS_CONTROL": "true"}
    env |= {"ENABLE_PIP_INSTALL_FRONTMATTER_REQUIREMENTS": "false"}
    env |= {"DATABASE_URL": database.url} if database else {}
    host = Host(folder, **env)
    try:
        admin = host.sign_up()
        admin.save_function()
        admin.set_valves(**github.valves, BYOK_BASE_URL=f"{github.url}/v1")
        ann, bob = (move_in(admin.add_user(n), github, f"{n}-on-github") for n in ("ann", "bob"))
        usage = usage_rows(admin)
        host.stop()
        run_from_the_manual("Back up", host.data, database)
        if database:
            database.rows("TRUNCATE chat, file, copilot_pipe_day_v1 CASCADE")
        run_from_the_manual("Restore", host.data, database)
        subprocess.run(["rm", "-r", f"{host.data}.old"], check=True)
        host = Host(folder, **env)
        for person in (ann, bob):
            person.user = person.chat.user = User(host, person.user.account)
        admin = User(host, admin.account)
        admin.models()
        yield SimpleNamespace(admin=admin, ann=ann, bob=bob, github=github, usage=usage)
    finally:
        host.stop()
        github.close()


def assert_nothing_is_lost(person, github):
    chat, user = person.chat, person.user
    chat.leaf, summaries = person.late, len(github.summaries)
    assert run(chat, github, "cat log; python -c 'import greet'") == "two\ngreet 2.0"
    assert "SUMMARY" in str(github.last.chat) and len(github.summaries) == summaries
    chat.leaf = person.early
    assert run(chat, github, "cat log") == "one"
    assert user.http.get(f"/api/v1/files/{person.published}/content").text == "two\n"
    assert "fake-official" in user.chat(f"{FUNCTION_ID}.own_copilot").say("/models").text


def test_a_restored_backup_has_files_versions_summaries_packages_sign_ins_and_spending(restored):
    assert len(restored.usage) == 2 and usage_rows(restored.admin) == restored.usage
    assert_nothing_is_lost(restored.ann, restored.github)


def test_a_deleted_user_leaves_only_their_spending_and_what_others_use(restored):
    admin, bob, data = restored.admin, restored.bob, restored.admin.host.data

    def sweep():
        admin.save_function()  # A new worker sweeps at once.
        admin.models()
        admin.chat().say("/help")

    def exists(file_id):
        return admin.http.get(f"/api/v1/files/{file_id}/content").is_success

    upload = bob.user.upload("own.txt", b"Open WebUI keeps this.")["id"]
    shared = restored.ann.user.chat()
    run(shared, restored.github, "echo shared > report")
    shared.user.post(f"/api/v1/chats/{shared.id}/share", {"share_mode": "continue"})
    grant = {"principal_type": "user", "principal_id": bob.user.id, "permission": "read"}
    shared.user.post(f"/api/v1/chats/shared/{shared.id}/access/update", {"access_grants": [grant]})
    shared.user = bob.user
    in_anns_chat = shared.say("/files report").message["files"][0]["id"]
    spent = usage_rows(admin)

    admin.request("DELETE", f"/api/v1/users/{bob.user.id}")
    assert usage_rows(admin) == spent
    sweep()
    wait_until(lambda: not exists(bob.published))
    assert not find(data, f"{bob.published}*") and not find(data, f"github/{bob.user.id}")
    assert (
        find(data, f"{bob.chat.id}/log")
        and "Deleted users" in admin.chat().say("/storage all").text
    )

    (mark,) = find(data, f"{bob.user.id}/deleted")
    os.utime(mark, (0, 0))  # A day passes.
    sweep()
    wait_until(lambda: not find(data, bob.user.id))
    assert usage_rows(admin) == spent and exists(upload) and exists(in_anns_chat)
    assert_nothing_is_lost(restored.ann, restored.github)
