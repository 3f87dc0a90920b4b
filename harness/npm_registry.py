"""A real npm registry on loopback, Verdaccio, which answers only those who have its token."""

import base64
import hashlib
import io
import json
import tarfile

import httpx

from harness import install
from harness.openwebui import Server, free_port


class NpmRegistry(Server):
    """`shout` needs `@team/greet`."""

    def __init__(self, folder, upstream=""):
        """With `upstream`, it fetches and keeps what it lacks."""
        port = free_port()
        rights = {"access": "$authenticated", "publish": "$authenticated"}
        config = {
            "storage": "storage",
            "auth": {"htpasswd": {"file": "htpasswd"}},
            "packages": {"**": rights},
            "max_body_size": "100mb",
            "log": {"type": "stdout", "level": "http"},
        }
        if upstream:
            config["uplinks"], rights["proxy"] = {"upstream": {"url": upstream}}, "upstream"
        (folder / "config.yaml").write_text(json.dumps(config))
        command = [install.verdaccio(), "-c", folder / "config.yaml", "-l", f"127.0.0.1:{port}"]
        super().__init__(command, port, folder / "log", "/-/ping")
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        account = {"name": "server", "password": "only-on-loopback"}
        self.token = self.http.put("/-/user/org.couchdb.user:server", json=account).json()["token"]
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        # The server's npm finds the registry by these variables.
        self.npm = {
            "npm_config_registry": self.url,
            f"npm_config_//127.0.0.1:{port}/:_authToken": self.token,
        }
        if not upstream:
            self._add_examples()

    def _add_examples(self):
        self.add("@team/greet", "module.exports = 'hello'")
        script = "#!/usr/bin/env node\nconsole.log(require('@team/greet').toUpperCase())"
        self.add("shout", script, dependencies={"@team/greet": "1"}, bin={"shout": "index.js"})

    def add(self, name, script, **fields):
        manifest, content = {"name": name, "version": "1.0.0", **fields}, io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            for file, text in {"package.json": json.dumps(manifest), "index.js": script}.items():
                entry = tarfile.TarInfo(f"package/{file}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        self.publish(manifest, content.getvalue())

    def publish(self, manifest, archive):
        name, version = manifest["name"], manifest["version"]
        file = f"{name.rpartition('/')[2]}-{version}.tgz"
        dist = {
            "tarball": f"{self.url}/{name}/-/{file}",
            "shasum": hashlib.sha1(archive).hexdigest(),
        }
        record = {
            "name": name,
            "dist-tags": {"latest": version},
            "versions": {version: manifest | {"dist": dist}},
            "_attachments": {file: {"data": base64.b64encode(archive).decode()}},
        }
        self.http.put(f"/{name.replace('/', '%2f')}", json=record).raise_for_status()
