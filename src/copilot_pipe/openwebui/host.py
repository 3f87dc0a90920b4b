"""The one interface to the host, in parts by topic.

Each part's base class is what the pipe does as a plain library. Its `WebUI` subclass does the same
inside Open WebUI. Only `Host` asks which of the two applies.
"""

from __future__ import annotations

import asyncio
import sys
from typing import Any

from copilot_pipe.core.errors import ServerError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.chat_rows import HostChats, WebUIChats
from copilot_pipe.openwebui.connections import HostConnections, WebUIConnections
from copilot_pipe.openwebui.dialogs import HostDialogs, WebUIDialogs
from copilot_pipe.openwebui.files import HostFiles, WebUIFiles
from copilot_pipe.openwebui.filters import HostFilters, WebUIFilters
from copilot_pipe.openwebui.later import HostLater, WebUILater
from copilot_pipe.openwebui.model_rows import HostModels, WebUIModels
from copilot_pipe.openwebui.names import HOST_NAMES, missing_name
from copilot_pipe.openwebui.projects import HostProjects, WebUIProjects
from copilot_pipe.openwebui.server import HostServer, WebUIServer
from copilot_pipe.openwebui.skill_rows import HostSkills, WebUISkills

MOST_QUERIES = 4  # The host's pool has few connections, and everyone needs them.


class Host:
    def __init__(self, env: Any = None) -> None:
        """`env` is Open WebUI's module of settings. A plain library has none."""
        shared = env, asyncio.Semaphore(MOST_QUERIES)
        lacking = {part: name for part in HOST_NAMES if env and (name := missing_name(part))}
        self._core_lacks = lacking.pop("core", "")
        self.parts_off = [Text(Say.host_part_off, part=p, name=n) for p, n in lacking.items()]
        has = HOST_NAMES.keys() - lacking if env else ()
        self.server = WebUIServer(*shared) if env else HostServer()
        self.chats = WebUIChats(*shared) if env else HostChats()
        self.models = WebUIModels(*shared) if env else HostModels()
        self.filters = WebUIFilters(*shared) if env else HostFilters()
        self.connections = WebUIConnections(*shared) if "connections" in has else HostConnections()
        self.files = WebUIFiles(*shared) if "files" in has else HostFiles()
        self.projects = WebUIProjects(*shared) if "projects" in has else HostProjects()
        self.skills = WebUISkills(*shared) if "skills" in has else HostSkills()
        self.later = WebUILater(*shared) if "notifications" in has else HostLater()
        self.dialogs = WebUIDialogs() if "dialogs" in has else HostDialogs()

    def require_fit(self) -> None:
        """Refuse before anything is spent, rather than fail in the middle of a reply."""
        self.server.require_recent()
        if self._core_lacks:
            raise ServerError(Say.host_changed, name=self._core_lacks)


def find_host() -> Host:
    return Host(sys.modules.get("open_webui.env"))
