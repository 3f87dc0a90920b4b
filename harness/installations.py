"""The ways in which people install Open WebUI, each as a thin layer over one copy of it."""

import hashlib
import os
import re
import shutil
import subprocess

from harness import install

START = "#!{}\nimport sys\nfrom open_webui import app\nsys.exit(app())\n"


def packages_of(python):
    return next(python.parents[1].glob("lib/python3.*/site-packages"))


def layer(folder, *, has_pip=True, base=None, packages=None):
    """A Python with Open WebUI, and none of the function's requirements."""
    base = base or install.python_of(install.HOST_PYTHON)
    install.run(
        base, "-m", "venv", "--system-site-packages", *["--without-pip"] * (not has_pip), folder
    )
    python = folder / "bin/python"
    (packages_of(python) / "host.pth").write_text(
        str(packages or packages_of(install.bare_open_webui()))
    )
    (script := folder / "bin/open-webui").write_text(START.format(python))
    script.chmod(0o755)
    return python


def public_layer(folder):
    """The same where any user can read it, and only root can write."""
    sources = (
        install.python_of(install.HOST_PYTHON).parents[1],
        packages_of(install.bare_open_webui()),
    )
    for source in (*sources, install.wheelhouse()):
        if subprocess.run(["cp", "-al", source, folder], capture_output=True).returncode:
            install.run("cp", "-a", source, folder)  # It lies on another disk.
    base = folder / f"env/bin/python{install.HOST_PYTHON}"
    return layer(folder / "venv", base=base, packages=folder / "site-packages")


def recipe():
    manual = (install.ROOT / "docs/installing.md").read_text()
    return re.search(r"```dockerfile\n(.*?)```", manual, re.S)[1].replace("\\\n", "")


def full_image():
    """Run the manual's Dockerfile as a script, with a folder of our own for /opt.

    Give its Python and its variables.
    """

    def steps(kind, folder):
        return re.findall(rf"(?m)^{kind} (.*)", recipe().replace("/opt", str(folder)))

    def build(folder):
        python = layer(folder / "venv")
        env = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
        for step in steps("RUN", folder):
            # This machine may have its node from elsewhere, and needs apt's lists again.
            step = step.replace("nodejs npm", "" if shutil.which("npm") else "nodejs npm")
            step = step.replace("&& rm -rf /var/lib/apt/lists/*", "")
            install.run("sh", "-ec", step, cwd=folder, env=env, stdout=subprocess.DEVNULL)

    digest = hashlib.sha256(recipe().encode()).hexdigest()[:8]
    folder = install.once(f"full-image-{digest}", "the manual's full image", build)
    return folder / "venv/bin/python", dict(one.split("=", 1) for one in steps("ENV", folder))
