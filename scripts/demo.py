"""Open WebUI on loopback with the pipe installed. Its data stays in .cache/demo."""

import argparse
import contextlib
import os
import secrets
import signal
import sys

from harness import install
from harness.local_model import LOCAL_MODEL, LOCAL_VALVES, start_local_model
from harness.openwebui import FUNCTION_ID, Host, User, is_taken


def valves_from_environment():
    names = [name for name in os.environ if name == "GH_TOKEN" or name.startswith("BYOK_")]
    return {name: os.environ[name] for name in names if os.environ[name].strip()}


def main():
    parser = argparse.ArgumentParser(prog="scripts/run demo", description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    port = parser.parse_args().port
    if is_taken(port):
        parser.error(f"port {port} is in use; choose another with --port")
    folder = install.CACHE / "demo"
    folder.mkdir(parents=True, exist_ok=True)
    valves = valves_from_environment()
    is_local = not valves.keys() & {"GH_TOKEN", "BYOK_BASE_URL", "BYOK_ENDPOINTS"}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    with contextlib.ExitStack() as running, contextlib.suppress(KeyboardInterrupt):
        env = {"WEBUI_AUTH": "false", "WEBUI_SECRET_KEY": secrets.token_hex(32)}
        # With no sign-in, no other site's page may talk to it.
        env["CORS_ALLOW_ORIGIN"] = f"http://127.0.0.1:{port};http://localhost:{port}"
        # It has no embedding model; the agent reads attachments from its workspace.
        env |= {"ENABLE_PERSISTENT_CONFIG": "false", "BYPASS_EMBEDDING_AND_RETRIEVAL": "true"}
        # The tests' hosts are offline, but here the agent may install packages.
        env["OFFLINE_MODE"] = os.environ.get("OFFLINE_MODE", "false")
        if is_local:
            model = start_local_model(folder)
            running.callback(model.stop)
            valves = {"BYOK_BASE_URL": f"{model.url}/v1", **LOCAL_VALVES}
            env["DEFAULT_MODELS"] = f"{FUNCTION_ID}.{LOCAL_MODEL}"
            env |= {f"ENABLE_{task}_GENERATION": "false" for task in ("TITLE", "TAGS", "FOLLOW_UP")}
        if sys.platform == "linux":  # elsewhere the sandbox needs no further programs
            install.sandbox_programs()
        python = install.open_webui()
        print("==> Starting Open WebUI", flush=True)
        host = Host(folder, port=port, python=python, **env)
        running.callback(host.stop)
        admin = User(
            host, User(host, {}).post("/api/v1/auths/signin", {"email": "", "password": ""})
        )
        admin.save_function()
        for name in admin.set_valves(**valves).values():
            print(f"    {name}")
        if is_local:
            print("This tiny local model is only for a first look, and runs without tools.")
            print("For the real agent, set GH_TOKEN, or BYOK_BASE_URL and BYOK_API_KEY.")
        print(f"==> Ready at {host.url}. Ctrl+C stops it; its log is {host.log}", flush=True)
        host.process.wait()


if __name__ == "__main__":
    main()
