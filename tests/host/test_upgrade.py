"""Pasting this file over upstream's, with the state that upstream left."""

import hashlib
import subprocess

from harness import install
from harness.openwebui import FUNCTION_ID
from harness.wires import call

FUNCTION = "github_copilot_sdk_pipe"
SHARED = {
    "GH_TOKEN": "",
    "BYOK_TYPE": "",
    "BYOK_BASE_URL": "",
    "BYOK_API_KEY": "",
    "BYOK_BEARER_TOKEN": "",
    "BYOK_MODELS": "",
    "BYOK_WIRE_API": "",
    "REASONING_EFFORT": "",
    "SHOW_THINKING": True,
    "ENABLE_OPENWEBUI_TOOLS": True,
    "ENABLE_OPENAPI_SERVER": True,
    "ENABLE_MCP_SERVER": True,
    "ENABLE_OPENWEBUI_SKILLS": True,
    "DISABLED_SKILLS": "",
    "EXCLUDE_KEYWORDS": "",
    "MAX_MULTIPLIER": None,
    "DEBUG": False,
}
ADMIN = SHARED | {
    "BYOK_TYPE": "openai",
    "BYOK_WIRE_API": "completions",
    "REASONING_EFFORT": "medium",
    "MAX_MULTIPLIER": 1.0,
    "INFINITE_SESSION": True,
    "COMPACTION_THRESHOLD": 0.8,
    "BUFFER_THRESHOLD": 0.95,
    "TIMEOUT": 300,
    "LOG_LEVEL": "error",
    "MODEL_CACHE_TTL": 3600,
    "CUSTOM_ENV_VARS": "",
    "COPILOTSDK_CONFIG_DIR": "/app/backend/data/.copilot",
    "OPENWEBUI_SKILLS_SHARED_DIR": "/app/backend/data/cache/copilot-openwebui-skills",
    "OPENWEBUI_UPLOAD_PATH": "/app/backend/data/uploads",
    "SESSION_MODE": "autopilot",
}
# Only stores valves, as upstream's function did.
STAND_IN = """
from pydantic import BaseModel

class Pipe:
    class Valves(BaseModel, extra="allow"): ...
    class UserValves(BaseModel, extra="allow"): ...
    def __init__(self):
        self.valves = self.Valves()
    def pipe(self, body):
        return ""
"""
OLD_SESSION = """
import asyncio, sys
from copilot import CopilotClient, PermissionHandler

async def main(chat, config, url):
    client = CopilotClient({"use_logged_in_user": False})
    await client.start()
    session = await client.create_session({
        "session_id": chat, "config_dir": config, "model": "my-llama", "streaming": True,
        "provider": {"type": "openai", "base_url": url, "api_key": "key"},
        "on_permission_request": PermissionHandler.approve_all,
    })
    await session.send_and_wait({"prompt": "old question"})
    await client.stop()

asyncio.run(main(*sys.argv[1:]))
"""
OLD_REPLY = '<details type="tool_calls" name="bash" done="true"></details>\nold answer'


def fingerprint(paths):
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def test_pasting_over_upstream(host, admin, ann, bob, provider, valves, tmp_path):
    assert (len(ADMIN) - 1, len(SHARED)) == (27, 17)
    admin.save_function(FUNCTION, STAND_IN)
    admin.set_valves(FUNCTION, **ADMIN | valves)
    own = SHARED | {"BYOK_API_KEY": "sk-anns-key"}
    ann.post(f"/api/v1/functions/id/{FUNCTION}/valves/user/update", own)
    messages = {
        "q": {"id": "q", "role": "user", "content": "old question", "parentId": None},
        "a": {"id": "a", "role": "assistant", "content": OLD_REPLY, "parentId": "q", "done": True},
    }
    chat = ann.chat(f"{FUNCTION}.my-llama", {"messages": messages, "currentId": "a"})
    old_sdk = install.upstream_sdk()
    arguments = (chat.id, host.data / ".copilot", f"{provider.url}/v1")
    home = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "COPILOT_OFFLINE": "true"}
    subprocess.run([old_sdk, "-c", OLD_SESSION, *arguments], env=home, cwd=tmp_path, check=True)
    row = ann.post("/api/v1/skills/create", {"id": "diary", "name": "diary", "content": "Write."})
    skills = "cache/copilot-openwebui-skills/shared"
    files = {
        f"copilot_workspace/{ann.id}/{chat.id}/TODO.md": "old work",
        "copilot_workspace/api_key_chat_id_mapping.json": "{}",
        f"{skills}/legacy/SKILL.md": "---\nname: legacy\ndescription: Use: always\n---\nOld ways.",
        f"{skills}/diary/SKILL.md": "Write.",
        f"{skills}/diary/.owui_id": row["id"],
        f"{skills}/diary/notes.txt": "ann's notes",
    }
    for name, text in files.items():
        (host.data / name).parent.mkdir(parents=True, exist_ok=True)
        (host.data / name).write_text(text)
    old_log = host.data / ".copilot/session-state" / chat.id / "events.jsonl"
    before = fingerprint([old_log, *(host.data / name for name in files)])

    try:
        admin.save_function(FUNCTION)
        assert f"{FUNCTION}.github_copilot_sdk-fake-official" in admin.models()
        provider.say(
            call("skill", skill="legacy"),
            call("skill", skill="diary"),
            call("bash", command="cat TODO.md .skills/diary/notes.txt", description="read"),
        )
        results = chat.say("new question").results
        assert provider.last.chat[:3] == [
            *(("user", "old question"), ("assistant", OLD_REPLY), ("user", "new question"))
        ]
        assert provider.last.headers["authorization"] == "Bearer sk-anns-key"
        assert "Old ways." in results[0] and results[2].startswith("old workann's notes")
        bob.chat(f"{FUNCTION_ID}.my-llama").say("hi")
        assert "legacy: Use: always" in str(provider.last.body)
        assert "diary" not in str(provider.last.body)
        assert fingerprint(before) == before
    finally:
        admin.request("DELETE", f"/api/v1/functions/id/{FUNCTION}/delete")
        ann.request("DELETE", "/api/v1/skills/id/diary/delete")
