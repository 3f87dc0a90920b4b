"""Installs what the tests, the benchmark and the demo run on, once, under .cache/."""

import functools
import hashlib
import itertools
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
PIPE_FILE = ROOT / "github_copilot_sdk.py"
RUNTIME_VERSION = "1.0.102"
HOST_VERSION = "0.12.4"
HOST_PYTHON = "3.12"  # Open WebUI's image has it.
OLLAMA_VERSION = "0.24.0"
LLAMA_CPP_VERSION = "9222"
LITELLM_VERSION = "1.108.22"
OPEN_TERMINAL_VERSION = "0.14.5"
VERDACCIO_VERSION = "6.1.6"
RATTLER = "py-rattler==0.30.0"
HUGGINGFACE_HUB = "huggingface-hub==2.8.0"
MODEL_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Open WebUI's local speech, OCR and embedding models: 6 GB that a chat does not need.
HOST_EXCLUDES = (
    *("torch", "sentence-transformers", "transformers", "accelerate", "einops", "sentencepiece"),
    *("faster-whisper", "onnxruntime", "opencv-python-headless", "rapidocr", "pyarrow"),
)
# Set once the tests have begun: they have no network.
is_closed = False


class Unavailable(Exception):
    """This machine lacks something that cannot be installed on it. The text names it."""


def announce(description):
    if is_closed:
        raise RuntimeError(f"Too late to install {description}. List it in harness/needs.py.")
    print(f"==> Installing {description}", file=sys.stderr, flush=True)


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def uv(*arguments):
    run(sys.executable, "-m", "uv", "--quiet", *arguments)


def run_with(requirement, *command, **options):
    """Runs a command of a Python package that is needed only while something is installed."""
    uv_run = (sys.executable, "-m", "uv", "--quiet", "run", "--no-project", "--isolated")
    run(*uv_run, "--no-cache", "--with", requirement, *command, **options)


def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def clients():
    """Adds the dependency group of that name to the Python that runs the tests."""
    requirements = project()["dependency-groups"]["clients"]
    receipt = Path(sys.prefix, "clients-installed")
    if not receipt.exists() or receipt.read_text() != str(requirements):
        announce("Playwright and the packages of OpenAI and Anthropic (250 MB)")
        uv("pip", "install", "--python", sys.executable, "--compile-bytecode", *requirements)
        receipt.write_text(str(requirements))


def once(name, description, install):
    folder = CACHE / name
    if not (folder / "installed").exists():
        announce(description)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        install(folder)
        (folder / "installed").touch()
    return folder


@functools.cache
def can_sudo():
    return bool(shutil.which("sudo")) and subprocess.run(["sudo", "true"]).returncode == 0


def apt_install(package):
    if not shutil.which("apt-get"):
        raise Unavailable(f"{package} is not installed, and there is no apt")
    if os.geteuid() and (is_closed or not can_sudo()):
        raise Unavailable(f"{package} is not installed, and apt needs root")
    announce(f"{package} with apt")
    apt = [*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "-qq", "-y"]
    run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", package, stdout=subprocess.DEVNULL)


def program(name, package=None):
    """A system program's path. Where there is apt, a missing one is installed."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not shutil.which(name, path=path):
        apt_install(package or name)
    return shutil.which(name, path=path)


def sandbox_programs():
    if is_closed:  # A test that needs them has said so in needs.py.
        return []
    return [program("bwrap", "bubblewrap"), program("git")]


def chinese_font():
    if not subprocess.check_output([program("fc-list", "fontconfig"), ":lang=zh"]):
        apt_install("fonts-wqy-microhei")


def npm_pack(package, folder):
    """Downloads a package's archive. A machine without npm borrows one, which needs no root."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if not shutil.which("npm"):
            conda_install(Path(scratch, "node"), "nodejs 22.*")
        env = os.environ | {"PATH": f"{os.environ['PATH']}:{scratch}/node/bin"}
        command = ("npm", "pack", "--silent", "--cache", Path(scratch, "cache"), package)
        run(*command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    return next(folder.glob("*.tgz"))


def runtime():
    """GitHub's npm package, whose executable unpacks the slim runtime when it first runs."""
    processor = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    target = f"{sys.platform}-{processor}"

    def install(folder):
        archive = npm_pack(f"@github/copilot-{target}@{RUNTIME_VERSION}", folder)
        with tarfile.open(archive) as tar:
            (folder / "cli").write_bytes(tar.extractfile("package/copilot").read())
        archive.unlink()
        (folder / "cli").chmod(0o755)
        run(folder / "cli", "--version", env={"HOME": folder, "XDG_CACHE_HOME": folder})
        (folder / "cli").unlink()

    folder = once(f"runtime-{RUNTIME_VERSION}", "the Copilot runtime (240 MB)", install)
    return next(folder.glob(f"**/prebuilds/{target}/copilot-runtime"))


def python_of(version):
    def install(folder):
        conda_install(folder / "env", f"python {version}.*")
        # Its bytecode arrives stale, and a sandbox could never renew it.
        python, library = (folder / f"env/{part}/python{version}" for part in ("bin", "lib"))
        run(python, "-m", "compileall", "-q", "-j0", "-x", "/tests?/", library)

    return once(f"python-{version}", f"Python {version}", install) / f"env/bin/python{version}"


def environment(name, description, *requirements, python=sys.executable, has_pip=True):
    def install(folder):
        (folder / "excludes").write_text("\n".join(HOST_EXCLUDES))
        uv("venv", *["--seed"] * has_pip, "--python", python, folder / "venv")
        options = ("--compile-bytecode", "--excludes", folder / "excludes")
        uv("pip", "install", "--python", folder / "venv", *options, *requirements)

    return once(name, description, install) / "venv/bin/python"


def with_requirements(python):
    """Adds the function's requirements, as Open WebUI does when the function is saved."""
    header = (ROOT / "src/copilot_pipe/__init__.py").read_text()
    line = re.search(r"^requirements: (.*)", header, re.M)[1]
    receipt = python.parents[2] / f"requirements-{hashlib.sha256(line.encode()).hexdigest()[:8]}"
    if not receipt.exists():
        announce("the function's requirements")
        uv("pip", "install", "--python", python, "--compile-bytecode", *line.split(", "))
        receipt.touch()
    return python


def host_environment(name, description, **options):
    name, requirement = f"{name}-{HOST_VERSION}-{HOST_PYTHON}", f"open-webui=={HOST_VERSION}"
    return environment(name, description, requirement, python=python_of(HOST_PYTHON), **options)


def open_webui():
    return with_requirements(host_environment("host", "Open WebUI (1 GB)"))


def bare_open_webui():
    return host_environment("bare", "Open WebUI without the SDK (1 GB)", has_pip=False)


def open_terminal():
    name, requirement = (f"open-terminal{mark}{OPEN_TERMINAL_VERSION}" for mark in ("-", "=="))
    return environment(name, "Open Terminal", requirement).with_name("open-terminal")


def system_python():
    """One that any user may run, as in the image. The tests' own may lie in a private home."""
    python, libraries = program("/usr/bin/python3", "python3"), ("aiohttp", "pandas")
    description = "pandas for the system's Python"
    return with_requirements(environment("system-python", description, *libraries, python=python))


def upstream_sdk():
    return environment("sdk-0.1.30", "upstream's SDK", "github-copilot-sdk==0.1.30")


def wheelhouse():
    """What it takes to build and install this project with no network."""
    package = project()["project"]
    requirements = project()["build-system"]["requires"] + package["dependencies"]
    requirements += itertools.chain(*package["optional-dependencies"].values())

    def install(folder):
        for python in (sys.executable, open_webui()):
            run(python, "-m", "pip", "wheel", "--quiet", "--wheel-dir", folder, *requirements)

    digest = hashlib.sha256(str([HOST_PYTHON, requirements]).encode()).hexdigest()[:8]
    return once(f"wheels-{digest}", "wheels of the project's requirements", install)


def build_wheels():
    """What pip needs to build a project."""

    def install(folder):
        run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--dest",
            folder,
            "setuptools==80.9.0",
        )

    return once("build-wheels", "the wheel of setuptools", install)


def node():
    """It must lie where every sandbox shows it."""
    if not shutil.which("npm", path="/usr/local/bin:/usr/bin"):
        apt_install("npm")


def verdaccio():
    def install(folder):
        node()
        options = ("--silent", "--no-package-lock", "--cache", folder / "cache", "--prefix", folder)
        run("npm", "install", *options, f"verdaccio@{VERDACCIO_VERSION}")
        shutil.rmtree(folder / "cache")

    folder = once(f"verdaccio-{VERDACCIO_VERSION}", "Verdaccio (70 MB)", install)
    return folder / "node_modules/.bin/verdaccio"


def libreoffice():
    for part in ("writer", "calc", "impress"):
        program(f"lo{part}", f"libreoffice-{part}")
    return program("soffice")


def pandoc():
    return program("pandoc")


def document_wheels():
    """What the pipe fetches on first use."""
    source = (ROOT / "src/copilot_pipe/features/documents/libraries.py").read_text()
    pins = [f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)": "([\d.]+)"', source)]

    def install(folder):
        for python in ("3.11", "3.12"):
            options = ("--quiet", "--no-deps", "--python-version", python, "--dest", folder)
            run(sys.executable, "-m", "pip", "download", *options, *pins)

    digest = hashlib.sha256(str(pins).encode()).hexdigest()[:8]
    return once(f"document-wheels-{digest}", "the document libraries' wheels (40 MB)", install)


def chromium():
    return shutil.which("google-chrome") or program("chromium")


def redis():
    return program("redis-server")


def conda_install(folder, spec):
    run_with(RATTLER, "python", "-P", ROOT / "harness/conda.py", folder, spec)


def conda_program(name, description, package, version):
    def install(folder):
        conda_install(folder / "env", f"{package} =={version} cpu*")

    return once(f"{package}-{version}", description, install) / "env/bin" / name


def ollama():
    return conda_program("ollama", "Ollama (80 MB)", "ollama", OLLAMA_VERSION)


def llama_cpp():
    return conda_program("llama-server", "llama.cpp (900 MB)", "llama.cpp", LLAMA_CPP_VERSION)


def litellm():
    requirement = f"litellm[proxy]=={LITELLM_VERSION}"
    python = environment(f"litellm-{LITELLM_VERSION}", "LiteLLM (700 MB)", requirement)
    return python.with_name("litellm")


def model_weights():
    def install(folder):
        download = (HUGGINGFACE_HUB, "hf", "download", "--quiet", MODEL_REPOSITORY)
        files = ("--include", "*.json", "--include", "model.safetensors")
        run_with(*download, *files, "--local-dir", folder, stdout=subprocess.DEVNULL)

    return once("smollm2-weights", f"{MODEL_REPOSITORY} (270 MB)", install)
