"""A real Open WebUI on loopback, and a user of its API."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import uuid

import httpx

from harness import container, install
from harness.processes import children_named

FUNCTION_ID = "github_copilot_official_sdk_pipe"
PASSWORD = "only-on-loopback"
EVERYONE = [{"principal_type": "user", "principal_id": "*", "permission": "read"}]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_taken(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__qualname__} did not hold within {seconds} s")
        time.sleep(0.05)
    return result


class Server:
    """A child process that serves HTTP on loopback."""

    def __init__(self, command, port, log, health="/health", **options):
        self.url, self.log, self.health = f"http://127.0.0.1:{port}", log, health
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        try:
            wait_until(self._is_up, 600)
        except BaseException:
            self.stop()
            raise

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"The server ended:\n{self.log.read_text()[-3000:]}")
        try:
            return httpx.get(self.url + self.health, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Host(Server):
    def __init__(self, folder, port=None, python=None, limits=None, hides=(), **env):
        """`limits` is a kind of container. `hides` names programs that it lacks."""
        self.data = folder / "data"
        self.python = python or install.open_webui()
        port = port or free_port()
        for name in ("data", "static"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        settings = {
            "DATA_DIR": str(self.data),
            "STATIC_DIR": str(folder / "static"),
            "WEBUI_SECRET_KEY": "canary-host-secret-of-at-least-32-bytes",
            "COPILOT_CLI_PATH": os.environ.get("COPILOT_CLI_PATH") or str(install.runtime()),
            "OFFLINE_MODE": "true",
            "RAG_EMBEDDING_ENGINE": "openai",
            "RAG_OPENAI_API_BASE_URL": f"http://127.0.0.1:{port}/no-embeddings",
            "ENABLE_OPENAI_API": "false",
            "ENABLE_OLLAMA_API": "false",
            "ENABLE_VERSION_UPDATE_CHECK": "false",
            "ENABLE_EVALUATION_ARENA_MODELS": "false",
            "ANONYMIZED_TELEMETRY": "false",
        }
        hiding = "".join(f"mount --bind /dev/null {shutil.which(name)}; " for name in hides)
        command = [
            *(("unshare", "--mount", "sh", "-ec", f'{hiding}exec "$@"', "sh") if hides else ()),
            *(container.prefix(limits) if limits else ()),
            self.python.with_name("open-webui"),
            "serve",
            "--host=127.0.0.1",
            f"--port={port}",
        ]
        log = folder / f"host-{port}.log"
        super().__init__(command, port, log, env={**os.environ, **settings, **env}, cwd=folder)

    def runtimes(self):
        return children_named("copilot-runtime", self.process.pid)

    def sign_up(self, name="admin"):
        """The first account is the admin."""
        form = {"name": name, "email": f"{name}@example.com", "password": PASSWORD}
        return User(self, User(self, {}).post("/api/v1/auths/signup", form))


class User:
    def __init__(self, host, account):
        self.host, self.account, self.id = host, account, account.get("id")
        headers = {"Authorization": f"Bearer {account['token']}"} if account else {}
        self.http = httpx.Client(base_url=host.url, headers=headers, timeout=280, trust_env=False)

    def request(self, method, path, **options):
        response = self.http.request(method, path, **options)
        if not response.is_success:
            raise RuntimeError(f"{method} {path}: {response.status_code} {response.text[:500]}")
        return response.json()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body=None):
        return self.request("POST", path, json=body)

    def add_user(self, name):
        form = {"name": name, "email": f"{name}@example.com", "password": PASSWORD, "role": "user"}
        return User(self.host, self.post("/api/v1/auths/add", form))

    def save_function(self, id=FUNCTION_ID, content=None, name="GitHub Copilot"):
        content = content or install.PIPE_FILE.read_text()
        form = {"id": id, "name": name, "content": content, "meta": {"description": name}}
        if any(function["id"] == id for function in self.get("/api/v1/functions/")):
            self.post(f"/api/v1/functions/id/{id}/update", form)
        else:
            self.post("/api/v1/functions/create", form)
            self.post(f"/api/v1/functions/id/{id}/toggle")

    def set_valves(self, id=FUNCTION_ID, **valves):
        self.post(f"/api/v1/functions/id/{id}/valves/update", valves)
        return self.models()

    def set_user_valves(self, **valves):
        self.post(f"/api/v1/functions/id/{FUNCTION_ID}/valves/user/update", valves)

    def models(self):
        return {
            model["id"]: model["name"] for model in self.get("/api/models?refresh=true")["data"]
        }

    def ask(self, model, text):
        """An API call. Gives the reply's text."""
        body = {"model": model, "messages": [{"role": "user", "content": text}]}
        return self.post("/api/chat/completions", body)["choices"][0]["message"]["content"]

    def upload(self, name, content):
        file = self.request("POST", "/api/v1/files/?process=false", files={"file": (name, content)})
        return {"type": "file", "id": file["id"], "url": file["id"], "name": name}

    def add_model(self, id, base, **custom_params):
        form = {"id": id, "name": id, "base_model_id": f"{FUNCTION_ID}.{base}", "meta": {}}
        params = {"system": "You are a pirate.", "custom_params": custom_params}
        self.post("/api/v1/models/create", {**form, "params": params, "access_grants": EVERYONE})
        self.models()
        return id

    def chat(self, model=f"{FUNCTION_ID}.my-llama", history=None):
        return SavedChat(self, model, history)


def saved_history(messages):
    """One branch, as the host stores it."""
    stored, parent = {}, None
    for number, message in enumerate(messages):
        id = f"m{number}"
        stored[id] = {"id": id, "parentId": parent, "childrenIds": [], **message}
        stored[id].update(done=True, timestamp=number)
        if parent:
            stored[parent]["childrenIds"].append(id)
        parent = id
    return {"messages": stored, "currentId": parent}


class SavedChat:
    """A saved chat, driven as the browser drives it. `say` returns the stored reply."""

    def __init__(self, user, model, history=None):
        self.user, self.model = user, model
        history = history or {"messages": {}, "currentId": None}
        chat = {"title": "Chat", "models": [self.model], "history": history}
        self.id = user.post("/api/v1/chats/new", {"chat": chat})["id"]
        self.leaf, self.question = history["currentId"], None

    def form(self, text=None, files=(), **extra):
        """Without text, it regenerates the last reply."""
        if text is not None:
            self.question = {"id": str(uuid.uuid4()), "parentId": self.leaf, "role": "user"}
            self.question.update(content=text, files=list(files), childrenIds=[], timestamp=0)
        self.leaf = str(uuid.uuid4())
        return {
            "model": self.model,
            "stream": True,
            "chat_id": self.id,
            "id": self.leaf,
            "parent_id": self.question["parentId"],
            "user_message": self.question,
            "messages": [{"role": "user", "content": self.question["content"]}],
            **extra,
        }

    def say(self, text=None, files=(), **extra):
        self.user.post("/api/chat/completions", self.form(text, files, **extra))
        return wait_until(self.finished_reply, 120)

    def start(self, text):
        """As from a tab, for which the host answers in a task that Stop can end."""
        self.user.post("/api/chat/completions", self.form(text, session_id="tab"))

    def stop(self):
        self.user.post(f"/api/tasks/chat/{self.id}/stop")

    @property
    def is_running(self):
        return bool(self.user.get(f"/api/tasks/chat/{self.id}")["task_ids"])

    def stored(self):
        return self.user.get(f"/api/v1/chats/{self.id}")

    def finished_reply(self, id=None):
        message = self.stored()["chat"]["history"]["messages"].get(id or self.leaf, {})
        return StoredReply(message) if message.get("done") else None


class StoredReply:
    def __init__(self, message):
        self.message = message
        self.output = message.get("output") or []
        self.usage = message.get("usage")
        self.error = str(message.get("error") or "")
        self.statuses = [status.get("description") for status in message.get("statusHistory", [])]
        parts = (part for item in self.items("message") for part in item["content"])
        self.text = "".join(part["text"] for part in parts)
        results = self.items("function_call_output")
        self.results = [item["output"][0]["text"] for item in results]

    def items(self, kind):
        return [item for item in self.output if item["type"] == kind]


class QueryWatch:
    """The pipe in query_watch.py, on the worker that this admin talks to."""

    ID = "query_watch"

    def __init__(self, admin):
        self.admin = admin
        admin.save_function(self.ID, (install.ROOT / f"harness/{self.ID}.py").read_text(), self.ID)
        admin.models()

    def report(self, stop_in=""):
        return json.loads(self.admin.ask(self.ID, stop_in))

    def remove(self):
        self.admin.request("DELETE", f"/api/v1/functions/id/{self.ID}/delete")


@contextlib.contextmanager
def two_workers(folder, **env):
    """Two hosts on one data folder, joined by Redis."""
    port = free_port()
    command = [install.redis(), "--bind", "127.0.0.1", "--port", str(port)]
    env |= {"REDIS_URL": f"redis://127.0.0.1:{port}/0", "WEBSOCKET_MANAGER": "redis"}
    with contextlib.ExitStack() as stack:
        redis = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        stack.callback(redis.wait)
        stack.callback(redis.terminate)
        wait_until(lambda: is_taken(port))
        hosts = []
        for _ in range(2):
            hosts.append(Host(folder, **env))
            stack.callback(hosts[-1].stop)
        yield hosts
