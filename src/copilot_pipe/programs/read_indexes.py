"""Prints the sources of the server's pip or npm as JSON, with their credentials.

The first argument is "pip" or "npm", and the others are pip's options.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

Source = dict[str, object]


def basic(pair: str) -> str:
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def pip_sources() -> Iterator[Source]:
    from pip._internal.commands import create_command
    from pip._vendor.requests.utils import get_netrc_auth

    options, _ = create_command("install").parse_args(sys.argv[2:])
    indexes = [] if options.no_index else [options.index_url, *options.extra_index_urls]
    for place in filter(None, (*indexes, *options.find_links)):
        url = place if "://" in place else Path(place).expanduser().absolute().as_uri()
        parts, login = urlsplit(url), get_netrc_auth(url)
        trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & {*options.trusted_hosts}
        yield {
            "url": url,
            "is_flat": place not in indexes,
            "authorization": basic(":".join(login)) if login else "",
            "authorities": options.cert or os.environ.get("REQUESTS_CA_BUNDLE", ""),
            "certificate": options.client_cert or "",
            "is_verified": not trusted,
            "proxy": options.proxy or "",
        }


def npm_secrets(files: list[str]) -> dict[str, str]:
    """npm prints no credentials, so they are read from where it keeps them."""
    found = {}
    for file in filter(os.path.isfile, files):
        for key, value in re.findall(r"(?m)^\s*(//\S+?)\s*=(.*)", Path(file).read_text()):
            found[key] = os.path.expandvars(value.strip().strip("\"'"))
    given = os.environ.items()
    return found | {k[11:]: v for k, v in given if k.lower().startswith("npm_config_//")}


def npm_authorization(url: str, secrets: dict[str, str]) -> str:
    place = url.partition(":")[2].rstrip("/")
    while place.strip("/"):  # The longest prefix of the address counts.
        token, pair, user, password = (
            secrets.get(f"{place}/:{key}") or secrets.get(f"{place}:{key}")
            for key in ("_authToken", "_auth", "username", "_password")
        )
        if token or pair:
            return f"Bearer {token}" if token else f"Basic {pair}"
        if user and password:
            return basic(f"{user}:{base64.b64decode(password).decode()}")
        place = place.rpartition("/")[0]
    return ""


def npm_sources() -> Iterator[Source]:
    if not shutil.which("npm"):
        return
    config = json.loads(subprocess.check_output(["npm", "config", "list", "--json"]))
    secrets = npm_secrets([config["globalconfig"], config["userconfig"]])
    for key, url in config.items():
        if re.fullmatch(r"(@.*:)?registry", key):
            yield {
                "url": url,
                "scope": key.removesuffix("registry").rstrip(":"),
                "authorization": npm_authorization(url, secrets),
                "authorities": config["cafile"] or os.environ.get("NODE_EXTRA_CA_CERTS", ""),
                "is_verified": config["strict-ssl"],
                "proxy": config["https-proxy"] or config["proxy"] or "",
            }


print(json.dumps(list(pip_sources() if sys.argv[1] == "pip" else npm_sources())))
