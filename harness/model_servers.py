"""Model servers that others wrote, on loopback: Ollama, llama.cpp and LiteLLM."""

import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import httpx

from harness import install
from harness.openwebui import Server, free_port

MODEL = "smollm2:135m"
MODEL_WITHOUT_TOOLS = "smollm2:plain"
# The model's own template has no tools. With these and a few worked calls, it can make one.
TEMPLATES = Path(__file__).with_name("templates")


def own_environment(home, **variables):
    """Nothing of the caller's: these servers take keys and addresses from many variables."""
    home.mkdir(parents=True, exist_ok=True)
    return {"PATH": os.environ["PATH"], "HOME": str(home), **variables}


class Ollama(Server):
    """Offers MODEL and MODEL_WITHOUT_TOOLS, converted from the weights. 0 threads: all cores."""

    key = ""

    def __init__(self, folder, window, threads=0):
        program, weights, port = install.ollama(), install.model_weights(), free_port()
        env = own_environment(
            folder / "ollama",
            OLLAMA_HOST=f"127.0.0.1:{port}",
            OLLAMA_CONTEXT_LENGTH=str(window),
            OLLAMA_NO_CLOUD="1",
        )
        super().__init__([program, "serve"], port, folder / "ollama.log", "/api/version", env=env)
        try:
            modelfile = folder / "ollama/Modelfile"
            # It refuses a path that leads through a link.
            modelfile.write_text(f'FROM "{weights.resolve()}"\nPARAMETER num_thread {threads}\n')
            create = [program, "create", MODEL, "--file", modelfile]
            result = subprocess.run(create, env=env, capture_output=True, text=True)
            if result.returncode:
                raise RuntimeError(f"Ollama could not convert the model: {result.stderr[-500:]}")
            self._derive(MODEL_WITHOUT_TOOLS, "ollama_plain.gotmpl")
            self._derive(MODEL, "ollama_tools.gotmpl")
        except BaseException:
            self.stop()
            raise

    def post(self, path, **body):
        response = httpx.post(self.url + path, json=body, timeout=120, trust_env=False)
        return response.raise_for_status().json()

    def _derive(self, name, template):
        recipe = {"from": MODEL, "template": (TEMPLATES / template).read_text()}
        self.post("/api/create", model=name, stream=False, **recipe)

    @property
    def model_file(self):
        """The converted weights, a GGUF file."""
        modelfile = self.post("/api/show", model=MODEL)["modelfile"]
        return Path(re.search(r"^FROM (.+)$", modelfile, re.MULTILINE)[1])


class LlamaCpp(Server):
    """Offers a GGUF file as MODEL."""

    key = ""

    def __init__(self, folder, window, threads, model_file):
        port = free_port()
        command = [install.llama_cpp(), "--host", "127.0.0.1", "--port", str(port), "--offline"]
        command += ["--model", model_file, "--alias", MODEL, "--ctx-size", str(window)]
        command += ["--parallel", "1", "--chat-template-file", TEMPLATES / "llama_cpp_tools.jinja"]
        command += ["--threads", str(threads)]
        env = own_environment(folder / "llama.cpp")
        super().__init__(command, port, folder / "llama.cpp.log", env=env)


class LiteLlm(Server):
    """A proxy. `models` maps each name that it offers to LiteLLM's `vendor/model` and a URL."""

    def __init__(self, folder, models):
        port, config = free_port(), folder / "litellm.json"
        routes = [
            {
                "model_name": name,
                "litellm_params": {"model": model, "api_base": url, "api_key": "k"},
            }
            for name, (model, url) in models.items()
        ]
        config.write_text(json.dumps({"model_list": routes}))
        command = [install.litellm(), "--host", "127.0.0.1", "--port", str(port)]
        command += ["--config", config, "--telemetry", "False"]
        self.key = f"sk-{secrets.token_hex(32)}"
        env = own_environment(
            folder / "litellm",
            LITELLM_MASTER_KEY=self.key,
            LITELLM_LOCAL_MODEL_COST_MAP="True",
            LITELLM_MODE="PRODUCTION",  # or it would read any .env file above its own folder
        )
        log = folder / "litellm.log"
        super().__init__(command, port, log, "/health/liveliness", env=env, cwd=folder)
