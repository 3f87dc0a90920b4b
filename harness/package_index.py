"""A real package index on loopback, pypiserver, with a few small packages."""

import shutil
import sys
import zipfile

from harness import install
from harness.openwebui import Server, free_port


class PackageIndex(Server):
    """`shout` needs `greet`. `detour` needs `source` by its address, and that has no wheel."""

    def __init__(self, folder):
        self.folder, port = folder / "packages", free_port()
        self.folder.mkdir()
        self.trace = folder / "ran"  # A package's code makes this file, wherever it can.
        leave_trace = f"import os; os.system('touch {self.trace} 2>&-')"
        for wheel in install.build_wheels().glob("*.whl"):
            shutil.copy(wheel, self.folder)
        self.add_wheel("greet", "1.0", {"greet_old.py": ""})
        self.add_wheel("greet", "2.0", {"greet.pth": leave_trace})
        self.add_wheel("shout", "1.0", needs=["greet"])
        self.add_wheel("large", "1.0", {"zeros": bytes(5 << 20)})
        address = f"http://127.0.0.1:{port}/packages/source-1.0.zip"
        self.add_wheel("detour", "1.0", needs=[f"source @ {address}"])
        with zipfile.ZipFile(self.folder / "source-1.0.zip", "w") as archive:
            archive.writestr("source-1.0/setup.py", leave_trace)
        options = ["--interface=127.0.0.1", f"--port={port}", "--disable-fallback", "-v"]
        command = [sys.executable, "-m", "pypiserver", "run", *options, self.folder]
        super().__init__(command, port, folder / "log")
        self.pip = {
            "PIP_INDEX_URL": f"http://ann:index-password@127.0.0.1:{port}/simple",
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
            "PIP_CONFIG_FILE": "/dev/null",
        }

    def add_wheel(self, name, version, files=(), needs=()):
        info = f"{name}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            f"{name}.py": f"print('{name} {version}')",
            f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {n}" for n in needs]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            **dict(files),
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in (*files, f"{info}/RECORD"))
        path = self.folder / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
            for file, content in files.items():
                wheel.writestr(file, content)
