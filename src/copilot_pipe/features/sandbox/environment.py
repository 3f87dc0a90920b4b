"""A command's variables."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from copilot_pipe.config.environment import PROXY_VARIABLES
from copilot_pipe.features.sandbox.home import (
    LOCAL_NAMES,
    OWN_PREFIX,
    PROXY_ADDRESS,
    STARTUP_FOLDER,
)
from copilot_pipe.features.sandbox.launcher import Confinement
from copilot_pipe.features.sandbox.network.mirror import PYTHON_INDEX
from copilot_pipe.features.sandbox.network.switch import ClosedProxy
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.paths import HOME_FOLDER

NOBODYS_ADDRESS = "agent@copilot.invalid"  # Nobody can register a name under .invalid.
# These break tests that set or read a proxy of their own, so they wait until a host is allowed.
OUTBOUND_VARIABLES = {**dict.fromkeys(PROXY_VARIABLES, PROXY_ADDRESS), "no_proxy": LOCAL_NAMES}
LOCALHOST_VARIABLES = {
    "HTTPS_PROXY": PROXY_ADDRESS,
    "NO_PROXY": LOCAL_NAMES,
    "NODE_USE_ENV_PROXY": 1,
    **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{PROXY_ADDRESS}{PYTHON_INDEX}"),
    "NPM_CONFIG_REGISTRY": PROXY_ADDRESS,
    "NPM_CONFIG_REPLACE_REGISTRY_HOST": "always",  # Lock files then keep the real addresses.
    **dict.fromkeys(("NPM_CONFIG_AUDIT", "NPM_CONFIG_FUND"), "false"),
    **dict.fromkeys(("PIP_RETRIES", "NPM_CONFIG_FETCH_RETRIES"), 1),
    "NPM_CONFIG_FETCH_RETRY_MINTIMEOUT": 500,
}
CLOSED_VARIABLES = dict.fromkeys(("PIP_RETRIES", "NPM_CONFIG_FETCH_RETRIES"), 0)


def shell_environment(
    base: dict[str, str],
    confinement: Confinement,
    request: ChatRequest,
    address: str,
    proxy: ClosedProxy | None,
) -> dict[str, str]:
    """Give a command the server's Python and a private home, but none of the server's variables."""
    folders = confinement.folders
    name = "".join(filter(str.isprintable, str(request.user.get("name") or "Agent")))
    name = "Agent" if "@" in name else name  # Single sign-on often gives the address as the name.
    variables: dict[str, object] = {
        "HOME": folders.workspace / HOME_FOLDER,
        "TMPDIR": folders.scratch,
        # A sandbox's user id has no account to take a name from.
        "USER": "agent",
        "BASH_FUNC_whoami%%": '() { command whoami 2>&- || echo "$USER"; }',
        "MPLBACKEND": "Agg",
        "PYTHONUNBUFFERED": 1,  # Otherwise a script shows nothing while it runs, or after Stop.
        **{f"GIT_{who}_NAME": name for who in ("AUTHOR", "COMMITTER")},
        "EMAIL": address,
        "GIT_CONFIG_NOSYSTEM": 1,
        # Libraries start a thread, with its memory, for each of a large server's cores.
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), min(os.cpu_count() or 1, 4)),
    }
    own = folders.workspace / OWN_PREFIX
    variables.update(NPM_CONFIG_PREFIX=own, PYTHONPATH=folders.workspace / STARTUP_FOLDER)
    variables.update(PIP_DISABLE_PIP_VERSION_CHECK=1, NPM_CONFIG_UPDATE_NOTIFIER="false")
    if confinement.plan:
        variables |= LOCALHOST_VARIABLES if folders.has_localhost else CLOSED_VARIABLES
    if confinement.plan and proxy:
        # Curl asks the proxy either way, so that a host that it wants is named to the user.
        curl = {"CURL_HOME": str(folders.workspace / STARTUP_FOLDER)}
        variables |= OUTBOUND_VARIABLES if proxy.leads_out else curl
    programs = (prefix / "bin" for prefix in (own, folders.packages) if prefix)
    path = [*programs, Path(sys.executable).parent, base["PATH"]]
    variables["PATH"] = os.pathsep.join(map(str, path))
    return base | {key: str(value) for key, value in variables.items()}
