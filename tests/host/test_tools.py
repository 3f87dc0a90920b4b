"""Open WebUI's tools, files and skills in the agent's hands."""

import functools
import http.server
import json
import re
import threading
import zipfile

from harness.openwebui import EVERYONE
from harness.wires import call

PYTHON_TOOL = '''
class Tools:
    runs = 0

    def quote(self, text: str, __user__: dict) -> str:
        """Quote a text."""
        Tools.runs += 1
        return f"{text}by {__user__['name']}, run {Tools.runs}"
'''


def bash(command):
    return call("bash", command=command, description="run")


def manage(action, **arguments):
    return call("manage_skills", action=action, **arguments)


def publish(name, **more):
    return call("publish_file_from_workspace", filename=name, **more)


def test_python_openapi_and_mcp_tools(admin, ann, provider, tool_servers):
    for name, grants in (("quoter", EVERYONE), ("private", [])):
        source = PYTHON_TOOL.replace("quote(", f"{name}(")
        form = {"id": name, "name": name, "content": source, "meta": {}, "access_grants": grants}
        admin.post("/api/v1/tools/create", form)
    chat, chosen = ann.chat(), ["quoter", "private", *tool_servers]
    for run in (1, 2):  # the second turn reuses the session, but the host connects anew
        provider.say(
            call("quoter", text='a "b" <c>\n', __user__={"name": "admin"}),
            call("weather", city="Oslo"),
            call("maths_double", number=21),
            call("maths_double", number=-1),
            "done",
        )
        reply = chat.say("hi", tool_ids=chosen)
        assert reply.results[0] == f'a "b" <c>\nby ann, run {run}'
        assert json.loads(reply.results[1]) == {"city": "Oslo", "sky": "clear"}
        assert reply.results[2] == "42" and "only positive" in reply.results[3]
        assert reply.items("function_call_output")[3]["status"] == "failed"
    assert len(provider.requests) == 10 and "private" not in provider.last.tools

    ann.set_user_valves(ENABLE_MCP_SERVER=False)
    chat.say("hi", tool_ids=chosen)
    assert "weather" in provider.last.tools and "maths_double" not in provider.last.tools


def test_the_hosts_builtin_tools_and_task_list(ann, provider):
    todos = [{"title": "Read", "status": "done"}, {"title": "Write", "status": "in_progress"}]
    provider.say(call("get_current_timestamp"), call("update_todos", todos=todos))
    chat = ann.chat()
    reply = chat.say("hi", session_id="a-socket")
    assert "current_timestamp" in reply.results[0]
    assert [task["status"] for task in chat.stored()["tasks"]] == ["completed", "in_progress"]
    assert provider.last.tools.count("ask_user") == 1 and "create_tasks" not in provider.last.tools


def test_the_sandbox_has_the_hosts_libraries_but_not_its_secrets(admin, ann, provider, host):
    admin.upload("private.txt", b"CANARY-upload")
    provider.say(
        bash("python -c 'import pandas; print(pandas.Series([40, 2]).sum())'"),
        bash(f"env; cat /proc/*/environ {host.data}/uploads/*; ls {host.data}"),
    )
    results = ann.chat().say("hi").results
    assert results[0].startswith("42")
    assert "canary" not in results[1].lower() and "webui.db" not in results[1]
    assert "install_packages" not in provider.last.tools  # This host has OFFLINE_MODE on.


def test_an_attachment_stays_on_its_branch(ann, provider):
    chat, leaves = ann.chat(), {}
    for name in ("", "first.csv", "second.csv"):  # the same question, sent three times
        chat.leaf = None
        chat.say("Look", [ann.upload(name, b"1")] if name else [])
        leaves[name] = chat.leaf
    for name, leaf in leaves.items():
        chat.leaf = leaf
        provider.say(bash("ls"), "done")
        listing = chat.say("List them").results[0]
        assert re.findall(r"\w+\.csv", listing) == re.findall(r"\w+\.csv", name)


def test_uploads_arrive_whole_and_the_agents_edits_survive(admin, ann, provider, host):
    chat, raw = ann.chat(), bytes(range(256))
    files = [ann.upload("销售 报告.csv", raw), ann.upload("销售 报告.csv", b"second")]
    stolen = admin.upload("admins.txt", b"CANARY") | {"path": "/etc/passwd"}
    provider.say(bash("echo edited > '销售 报告 (2).csv'"))
    reply = chat.say("hi", [*files, stolen])
    assert "admins.txt is gone or is not yours" in reply.statuses[-1]
    chat.say("again", files)
    workspace = host.data / "copilot_workspace" / ann.id / chat.id
    found = {path.name: path.read_bytes() for path in workspace.iterdir() if path.is_file()}
    assert found == {"销售 报告.csv": raw, "销售 报告 (2).csv": b"edited\n"}
    assert all(name in provider.last.system for name in found)


def test_publishing(ann, bob, provider, host):
    provider.say(
        bash(
            f"echo one >'a b.txt'; echo '<p>hi' >p.html; ln -s {host.data}/webui.db link; mkfifo f"
        ),
        publish("a b.txt"),
        bash("echo two > 'a b.txt'"),
        publish("a b.txt"),
        publish("p.html", embed_type="artifacts"),
        *map(publish, ("link", "../../../webui.db", "f", "missing")),
        "done",
    )
    reply = ann.chat().say("hi")
    first, second, page, *refused = (json.loads(reply.results[i]) for i in (1, 3, 4, 5, 6, 7, 8))
    assert [ann.http.get(r["download_url"]).text for r in (first, second)] == ["one\n", "two\n"]
    assert not bob.http.get(second["download_url"]).is_success
    attached = [f"/api/v1/files/{file['id']}/content" for file in reply.message["files"]]
    assert attached == [second["download_url"], page["download_url"]]
    assert ann.http.get(page["download_url"]).text == "<p>hi\n" and "```html\n<p>hi" in reply.text
    assert [list(result) for result in refused] == [["error"]] * 4


def test_skills_are_private_and_load_on_demand(ann, bob, provider):
    files = {"scripts/run.py": "print('bundled')"}
    provider.say(
        manage(
            "create", skill_name="Haiku", description="Short poems", content="SECRET", files=files
        )
    )
    chat = ann.chat()
    chat.say("make a skill")
    assert [skill["name"] for skill in ann.get("/api/v1/skills/")] == ["Haiku"]
    provider.say(
        manage("edit", skill_name="haiku", content="Five, seven, five."),
        call("skill", skill="Haiku"),
        bash("python .skills/Haiku/scripts/run.py"),
        manage("delete", skill_name="Haiku", dry_run=True),
        "done",
    )
    results = ann.chat().say("a poem", session_id="a-socket").results
    offered = json.dumps(provider.requests[2].body)
    assert offered.count("Short poems") == 1 and "SECRET" not in offered
    assert results[1].startswith("Five, seven, five.") and "bundled" in results[2]

    provider.say(
        manage("list"),
        manage("show", skill_name="Haiku"),
        manage("delete", skill_name="Haiku"),
        "done",
    )
    results = bob.chat().say("hi").results
    assert "Haiku" not in results[0] and all("no skill named" in result for result in results[1:])
    ann.set_user_valves(DISABLED_SKILLS=" HAIKU ")
    ann.chat().say("hi", session_id="a-socket")
    assert "Haiku" not in json.dumps(provider.last.body)
    ann.set_user_valves()
    provider.say(manage("delete", skill_name="Haiku"))
    chat.say("remove it")
    assert ann.get("/api/v1/skills/") == []


def test_only_admins_install_skills_and_only_admins_change_them(admin, ann, provider, tmp_path):
    with zipfile.ZipFile(tmp_path / "skill.zip", "w") as archive:
        archive.writestr(
            "repo/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy up."
        )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        install = manage("install", url=f"http://127.0.0.1:{server.server_port}/skill.zip")
        provider.say(install, "done", install, install, "done")
        assert "Only an admin" in ann.chat().say("hi").results[0]
        assert "pass force" in admin.chat().say("hi").results[1]
        server.shutdown()
    (skill,) = admin.get("/api/v1/skills/")
    assert (skill["name"], skill["description"]) == ("tidy", "Tidies")
    admin.post(f"/api/v1/skills/id/{skill['id']}/access/update", {"access_grants": EVERYONE})
    provider.say(call("skill", skill="tidy"), manage("edit", skill_name="tidy", content="mine"))
    results = ann.chat().say("hi").results
    assert "Tidy up." in results[0] and "needs write access" in results[1]
    admin.request("DELETE", f"/api/v1/skills/id/{skill['id']}/delete")
