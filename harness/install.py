"""Installs what the tests, the benchmark and the demo run on, once, under .cache/."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
PIPE_FILE = ROOT / "github_copilot_sdk.py"
SDK = "github-copilot-sdk==1.0.25"
RUNTIME_VERSION = "1.0.102"
HOST_VERSIONS = ("0.12.4", "0.10.2")
# Open WebUI's local speech, OCR and embedding models: 6 GB that a chat does not need.
HOST_EXCLUDES = (
    *("torch", "sentence-transformers", "transformers", "accelerate", "einops", "sentencepiece"),
    *("faster-whisper", "onnxruntime", "opencv-python-headless", "rapidocr", "pyarrow"),
)
progress_stream = sys.stderr


def announce(description):
    print(f"==> Installing {description}", file=progress_stream, flush=True)


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def uv(*arguments):
    run(sys.executable, "-m", "uv", "--quiet", *arguments)


def once(name, description, install):
    folder = CACHE / name
    if not (folder / "installed").exists():
        announce(description)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        install(folder)
        (folder / "installed").touch()
    return folder


def program(name, package=None):
    """A system program's path. Where there is apt, a missing one is installed."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not shutil.which(name, path=path):
        if not shutil.which("apt-get"):
            sys.exit(f"Please install {package or name}, then run this again.")
        announce(f"{package or name} with apt")
        apt = [*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "-qq", "-y"]
        run(*apt, "update")
        run(*apt, "install", "--no-install-recommends", package or name, stdout=subprocess.DEVNULL)
    return shutil.which(name, path=path)


def sandbox_programs():
    return [program("bwrap", "bubblewrap"), program("slirp4netns"), program("iptables")]


def runtime():
    """GitHub's npm package, whose executable unpacks the slim runtime when it first runs."""
    processor = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    target = f"{sys.platform}-{processor}"

    def install(folder):
        package = f"@github/copilot-{target}@{RUNTIME_VERSION}"
        run(program("npm"), "pack", "--silent", package, cwd=folder, stdout=subprocess.DEVNULL)
        archive = next(folder.glob("*.tgz"))
        with tarfile.open(archive) as tar:
            (folder / "cli").write_bytes(tar.extractfile("package/copilot").read())
        (folder / "cli").chmod(0o755)
        run(folder / "cli", "--version", env={"HOME": folder, "XDG_CACHE_HOME": folder})
        archive.unlink()

    folder = once(f"runtime-{RUNTIME_VERSION}", "the Copilot runtime (130 MB)", install)
    return next(folder.glob(f"**/prebuilds/{target}/copilot-runtime"))


def environment(name, description, *requirements):
    def install(folder):
        (folder / "excludes").write_text("\n".join(HOST_EXCLUDES))
        uv("venv", "--seed", "--python", sys.executable, folder / "venv")
        options = ("--compile-bytecode", "--excludes", folder / "excludes")
        uv("pip", "install", "--python", folder / "venv", *options, *requirements)

    return once(name, description, install) / "venv/bin/python"


def open_webui(version=HOST_VERSIONS[0]):
    description = f"Open WebUI {version} (1 GB)"
    return environment(f"host-{version}", description, f"open-webui=={version}", SDK, "matplotlib")


def local_model_server():
    def install(folder):
        uv("venv", "--seed", "--python", sys.executable, folder / "venv")
        # pip, because it honours a machine's own index settings, which often name a CPU build.
        pip = (folder / "venv/bin/python", "-m", "pip", "install", "--quiet")
        run(*pip, "torch==2.13.0", "transformers[serving]~=5.0", "pillow", "requests")

    description = "PyTorch and Transformers (1.3 GB, more with CUDA)"
    return once("local-model", description, install) / "venv/bin/transformers"
