"""The demo's model: a real small one, on Ollama."""

from harness.model_servers import MODEL, Ollama

LOCAL_MODEL = MODEL
LOCAL_WINDOW = 4096
LOCAL_VALVES = {
    "BYOK_MODELS": LOCAL_MODEL,
    "BYOK_CONTEXT_WINDOW": str(LOCAL_WINDOW),
    "ENABLE_AGENT_TOOLS": False,
    "ENABLE_OPENWEBUI_TOOLS": False,
}


def start_local_model(folder, threads=0):
    print(f"==> Starting {LOCAL_MODEL} on Ollama", flush=True)
    return Ollama(folder, LOCAL_WINDOW, threads)
