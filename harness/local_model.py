"""A real small model behind `transformers serve`, for the demo."""

from harness import install
from harness.openwebui import Server, free_port

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOCAL_VALVES = {
    "BYOK_MODELS": LOCAL_MODEL,
    "BYOK_CONTEXT_WINDOW": "8192",
    "ENABLE_AGENT_TOOLS": False,
    "ENABLE_OPENWEBUI_TOOLS": False,
}


def start_local_model(folder):
    program, port = install.local_model_server(), free_port()
    print(f"==> Starting {LOCAL_MODEL} (downloads 270 MB once)", flush=True)
    command = [program, "serve", LOCAL_MODEL, "--host=127.0.0.1", f"--port={port}"]
    return Server([*command, "--dtype=float32", "--max-model-len=8192"], port, folder / "model.log")
