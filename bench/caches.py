"""How much of a prompt a provider's cache can reuse."""

import json
import os
import tempfile
from pathlib import Path

from bench.rig import PIPE
from bench.tables import row, table
from harness.model_servers import MODEL, LlamaCpp, Ollama
from harness.openwebui import FUNCTION_ID


def first_tokens_on_llama_cpp(rig, folder):
    """Milliseconds for two new chats, one after the other."""
    ollama = Ollama(folder, 4_096)
    try:
        converted = ollama.model_file
    finally:
        ollama.stop()
    server = LlamaCpp(folder, 8_192, 2, converted)
    try:
        rig.set_valves(BYOK_BASE_URL=f"{server.url}/v1")
        chats = [rig.admin.chat(f"{FUNCTION_ID}.{MODEL}") for _ in range(3)]
        chats[0].say("/context")
        asked = {"browser": False, "params": {"max_tokens": 4, "temperature": 0}}
        return [rig.turn(chat, "Say hello.", **asked)[0] for chat in chats[1:]]
    finally:
        server.stop()
        rig.set_valves()


def caches(rig):
    table("Prompt caches", "Measured", "Target")
    other, prompts = rig.admin.add_user("second-user"), []
    rig.admin.post(f"/api/v1/users/{other.id}/update", {"role": "admin"})
    for user in (rig.admin, other):
        user.chat(PIPE).say("hi", session_id="a-socket")
        seen = rig.provider.last
        prompts.append(json.dumps([seen.system, seen.body["tools"], seen.chat]))
    share = len(os.path.commonprefix(prompts)) / len(prompts[0])
    row("Prompt shared by two users' new chats", f"{share:.0%}", "90%")
    chat = rig.admin.chat(PIPE)
    for text in ("one", "two", None):
        rig.turn(chat, text)
    first, again = (json.dumps(seen.body) for seen in rig.provider.requests[-2:])
    row(
        "A regenerated request against the first",
        "the same" if first == again else "differs",
        "the same",
    )
    with tempfile.TemporaryDirectory() as folder:
        first, second = first_tokens_on_llama_cpp(rig, Path(folder))
    measured = f"{second:.0f} / {first:.0f} ms, {second / first:.2f}x"
    row("llama.cpp: first token of a second new chat, against the first", measured, "0.25x")
