"""The settings and services that one request uses."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import aiohttp

from copilot_pipe.config.overrides import ParameterLayer
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.usage import Usage
from copilot_pipe.openwebui.host import Host
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.openwebui.server import HostServer


@dataclass(frozen=True, repr=False)
class RequestContext:
    request: ChatRequest
    settings: Settings
    host: Host
    http: aiohttp.ClientSession
    reply: Reply
    usage: Usage


def shared_settings(valves: AdminValves, server: HostServer) -> Settings:
    return Settings(valves, server.data_dir(), private_paths=server.private_paths())


async def load_settings(valves: AdminValves, request: ChatRequest, host: Host) -> Settings:
    user = request.user.get("valves") or PersonalValves()
    models = await host.models.parameter_layers(request)
    # The host has copied the chosen model's parameters into the body, beside the chat's own.
    copied = models[-1].parameters if models else {}
    own = {name: value for name, value in request.body.items() if copied.get(name) != value}
    settings = replace(shared_settings(valves, host.server), user=user)
    return reduce(Settings.under, [*models, ParameterLayer(own)], settings)
