"""
title: GitHub Copilot SDK Pipe
description: The GitHub Copilot agent for every user, on Copilot models or your own key.
version: 2.0.0
license: MIT
required_open_webui_version: 0.12.0
requirements: github-copilot-sdk==1.0.25, genai-prices~=0.4, matplotlib~=3.9, mammoth~=1.11, pypdfium2~=5.0, openpyxl, xlrd, pypdf, python-docx, python-pptx, chardet>=7.4

What it executes. Each worker runs one Copilot runtime, which is downloaded once from GitHub's
releases unless COPILOT_CLI_PATH names one. The agent's commands run with bash, as SHELL_ACCESS
allows. The launcher below starts them, and confines them with Landlock or with bwrap, unshare,
mount, nsenter and slirp4netns; a trial command finds out which works. The document reader below
runs in the sandbox where there is one. pip fetches wheels outside the sandbox and installs them
inside it. git clones and pushes outside the sandbox, and never runs there on a workspace's .git.
The system's sh, grep and cut end a command if the server dies, its chown, chmod, diff, find and rm
work on the pipe's own files, and fc-list finds fonts. The pipe also runs a chat's Open WebUI tools
and the admin's request filters. Scripts in the user's tab style dialogs, tell whether the chat is
open and what its theme is, and show the pages that the agent publishes.

What it contacts. It contacts GitHub and GitHub's MCP server if a GH_TOKEN is set or a user signs
in, and GitHub or GIT_HOSTS to clone. It calls the endpoints in the admin's and the users' valves,
and with HOST_MODELS those of Open WebUI's own connections. A user's address must be public or in
USER_ENDPOINT_HOSTS. It asks the admin's endpoints whether they refuse a made-up key. It reaches a
chat's terminal, an address from which an admin installs a skill, and the index of the server's pip
as PACKAGE_INSTALLS allows. It contacts nothing else, but a chat's tools can, and so can commands
that are unconfined or have SANDBOX_NETWORK.

What it stores. Each chat's workspace lies under DATA_DIR/copilot_workspace. The runtime, versions,
summaries, models' reasoning, tools' images, usage, what is known of models, records of pushes and
each user's packages lie under DATA_DIR/.copilot/pipe. Some short-lived files lie in the system's
temporary folder. Open WebUI gets replies, titles, published files, files saved to a folder, task
lists, skills and the price in a shared model's name. Three tables in its database, copilot_pipe_*,
hold spending and the spenders' names. With AUDIT_LOG, its log gets each tool call. A terminal gets
attachments, and for one reply the files of a folder, a knowledge base or a referenced chat. No key
is stored, except the GitHub token of a user who sends /login, encrypted with the server's secret.

What it deletes. A chat's state and workspace go a day after the chat was deleted or, if it is
unsaved, at most a day after its last use. Old versions of files go at a storage limit. A deleted
user's sign-in, packages and published files go, and /logout removes a sign-in. The agent can delete
its workspace's files, its user's packages, and skills that its user may delete. When it replaces a
folder's file, the old entry goes and the file itself stays. The pipe clears its own caches and
temporary copies, and deletes nothing else that was there before it.

It keeps the interface of the Copilot SDK pipe in Fu-Jie/openwebui-extensions.
"""

# Open WebUI runs black over a function on Save, and no chat moves meanwhile.
# This file is formatted already, so the next line spares it most of that work.
# fmt: off

# Contents. Each section is one file of src/copilot_pipe; edit it there.
#   config: the valves, reading what people typed into them, and the merged settings.
#   core: errors, messages, token counts, texts, and records on disk.
#   providers: who pays, where a request goes, and how each provider wants to be spoken to.
#   spend: what may be spent, and what was.
#   compaction: the gate, the plan for a summary, its making, its store and its search.
#   workspace: a chat's files, from their first version until they are removed.
#   openwebui: the request, the reply, and every use of the host's own code.
#   sdk: the Copilot runtime, its sessions, and the gateway that its requests pass.
#   tools: what the agent can do.
#   github: signing users in, and the tools that act on their own account.
#   chat: turns, summaries, commands and the model menu.
#   commands: the slash commands, which the pipe answers itself.
#   pipe.py: The class that Open WebUI calls. Translations follow it.

from __future__ import annotations

import asyncio
import base64
import codecs
import contextlib
import copy
import csv
import ctypes
import dataclasses
import difflib
import errno
import fcntl
import fnmatch
import glob
import hashlib
import heapq
import hmac
import html
import importlib
import inspect
import io
import ipaddress
import itertools
import json
import logging
import math
import mimetypes
import operator
import os
import posixpath
import pwd
import re
import secrets
import select
import shlex
import shutil
import signal
import site
import sqlite3
import ssl
import stat
import struct
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import threading
import time
import traceback
import unicodedata
import urllib.request
import uuid
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Container,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from ctypes import c_int, c_uint, c_uint64
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, unique
from functools import cache, cached_property, lru_cache, partial, reduce, wraps
from importlib.util import find_spec
from itertools import product, takewhile
from os.path import commonprefix
from pathlib import Path, PurePosixPath
from socket import AF_INET, AF_INET6, SOCK_DGRAM
from socket import socket as new_socket
from typing import (
    IO,
    TYPE_CHECKING,
    Annotated,
    Any,
    BinaryIO,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    NoReturn,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    get_args,
)
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

import aiohttp
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)
from yarl import URL

if TYPE_CHECKING:
    import httpx
    from copilot import CopilotClient, CopilotSession
    from copilot.copilot_request_handler import CopilotRequestContext, CopilotRequestHandler
    from copilot.session import InfiniteSessionConfig
    from copilot.session_events import PermissionRequest, SessionEvent
    from copilot.tools import ToolInvocation, ToolResult
    from genai_prices.types import PriceCalculation
# ==== config/valves.py: Every setting that an admin or a user can change.
#
# An admin's valve states its scope, which says whether a workspace model or a chat may set it too. A valve belongs to
# the group that was last opened above it.


@dataclass(frozen=True)
class Scope:
    """Who may set a valve for one model or chat. An admin's model may set it to anything."""

    per_chat: bool = True
    # What holds when anyone else asks for another value. It must never allow more than `now`.
    narrow: Callable[[Any, Any], Any] = lambda now, asked: now


def strictest(width: Callable[[Any], float]) -> Scope:
    return Scope(narrow=lambda now, asked: min(now, asked, key=width))


def both_modes(now: str, asked: str) -> str:
    """Neither check includes the other, so the result may name both."""
    return ", ".join(mode for mode in ("interactive", "plan") if mode in now + asked) or now


SERVER_WIDE = Scope(per_chat=False)  # Credentials, addresses, paths, budgets and logs are.
ADMINS_CHOICE = Scope()  # No value is narrower than another.
ANYONES_CHOICE = Scope(narrow=lambda now, asked: asked)  # No value gives a right.
PERMISSION = strictest(bool)
CEILING = strictest(lambda value: math.inf if value is None else value)
LIMIT = strictest(lambda value: value if value > 0 else math.inf)
DENY_LIST = Scope(narrow=lambda now, asked: f"{now}, {asked}" if now.strip() else asked)
# `apply_layer` narrows this one, so that the valves import nothing and can open the built file.
PACKAGE_LIST = Scope(narrow=lambda now, asked: now)
SHELL_LEVEL = strictest(["off", "auto", "unconfined_admins", "unconfined_everyone"].index)


# Under Controls > Valves, Open WebUI saves a password field only on Enter. These are therefore
# text fields, which it saves when they are left.
USER_SECRETS = ("GH_TOKEN", "BYOK_API_KEY", "BYOK_BEARER_TOKEN", "BYOK_HEADERS")


def valve(default: object, description: str, scope: Scope | None = None, group: str = "", **options: Any) -> Any:
    field = Field(default=default, description=description, **options)
    field.metadata += [mark for mark in (scope, group) if mark]
    return field


def secret_valve(description: str, group: str = "") -> Any:
    hidden = {"input": {"type": "password"}}
    return valve("", description, SERVER_WIDE, group, json_schema_extra=hidden)


def masked(valves: type[BaseModel], name: str, description: str) -> str:
    """A user's secret gets a style in its description, which shows its text field as dots."""
    if valves is not PersonalValves or name not in USER_SECRETS:
        return description
    field = f"textarea[placeholder$={name}]"
    return f"{description}<style>{field} {{ -webkit-text-security: disc }}</style>"


def valve_marks(valves: type[BaseModel], kind: type) -> dict[str, Any]:
    fields = valves.model_fields.items()
    return {name: mark for name, f in fields for mark in f.metadata if isinstance(mark, kind)}


def valve_groups(valves: type[BaseModel]) -> dict[str, str]:
    opened, group = valve_marks(valves, str), ""
    return {name: (group := opened.get(name, group)) for name in valves.model_fields}


def add_valve_titles(schema: dict[str, Any], valves: type[BaseModel]) -> None:
    """The host shows one long list, so each title names its group."""
    for name, group in valve_groups(valves).items():
        field = schema["properties"][name]
        field["title"] = f"{group} · {name}"
        field["description"] = masked(valves, name, field["description"])


class ForgivingValves(BaseModel, json_schema_extra=add_valve_titles):
    """Values are checked in the chat: the host would hide the reason for a refused save."""

    @field_validator("*", mode="before")
    @classmethod
    def _fold_choices(cls, value: object, info: ValidationInfo) -> object:
        field = cls.model_fields[info.field_name or ""]
        if not isinstance(value, str) or field.annotation is str:
            return value
        return value.strip().lower() or field.default


class AdminValves(ForgivingValves):
    GH_CLIENT_ID: str = valve(
        "",
        "Client ID of your GitHub app. Users then send `/login` and use their own Copilot seat.",
        SERVER_WIDE,
        group="Start here",
    )
    GH_TOKEN: str = secret_valve("GitHub token with Copilot access, for the official models.")
    BYOK_BASE_URL: str = valve("", "Your own endpoint, such as `https://api.openai.com/v1`.", SERVER_WIDE)
    BYOK_API_KEY: str = secret_valve("Its key. Leave blank for a keyless server (Ollama, vLLM).")

    HOST_MODELS: str = valve(
        "",
        "Models of Open WebUI's own connections to offer the agent on: ids or patterns, comma-separated. `*` is all.",
        SERVER_WIDE,
        group="Models",
    )
    BYOK_MODELS: str = valve(
        "", "Model ids to offer, comma-separated. Blank offers all that the endpoint lists.", SERVER_WIDE
    )
    EXCLUDE_KEYWORDS: str = valve(
        "", "Hide and refuse models whose id or name holds one of these, comma-separated.", DENY_LIST
    )
    REASONING_EFFORT: Literal["low", "medium", "high", "xhigh"] = valve(
        "medium", "Thinking depth for official models that support it.", ANYONES_CHOICE
    )
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning, unless a user chooses.", ANYONES_CHOICE)
    GH_HOST: str = valve("", "GitHub Enterprise only: your host, such as `example.ghe.com`.", SERVER_WIDE)
    MODEL_CACHE_TTL: int = valve(3600, "Seconds to keep a model list. 0 fetches it every time.", SERVER_WIDE)

    BYOK_TYPE: Literal["openai", "anthropic", "azure"] = valve(
        "openai", "The dialect that your own endpoint speaks.", SERVER_WIDE, group="Endpoints"
    )
    BYOK_WIRE_API: Literal["completions", "responses"] = valve(
        "completions", "The OpenAI or Azure route to use.", SERVER_WIDE
    )
    BYOK_BEARER_TOKEN: str = secret_valve("A bearer token, sent instead of the key.")
    BYOK_HEADERS: str = secret_valve('Extra request headers as JSON: `{"X-Team": "docs", "X-User": "{{USER_EMAIL}}"}`.')
    BYOK_AZURE_API_VERSION: str = valve(
        "", "Azure only: a dated `api-version`. Blank uses Azure's v1 API.", SERVER_WIDE
    )
    BYOK_ENDPOINTS: str = secret_valve(
        "More endpoints as a JSON list, each with `name`, `base_url` and optionally `type`, "
        "`api_key`, `bearer_token`, `models`, `wire_api`, `context_window`, `headers`, "
        "`azure_api_version`, `infinite_session`."
    )
    ALLOW_USER_ENDPOINTS: bool = valve(True, "Let users set their own base URL, at a public address.", SERVER_WIDE)
    USER_ENDPOINT_HOSTS: str = valve(
        "", "Private hosts that users' base URLs may name too: `gpu.lan:8000, 10.1.0.0/16`.", SERVER_WIDE
    )
    LIST_OWN_MODEL: bool = valve(
        False, "List an entry that runs the first model in each user's own `BYOK_MODELS`.", SERVER_WIDE
    )

    USER_BUDGET: str = valve(
        "",
        "What each user may spend on your keys: `5 USD/day`, `10k tokens/day`, or several.",
        SERVER_WIDE,
        group="Spending",
    )
    GROUP_BUDGETS: str = valve(
        "", "Instead, for each member of a group: `Research=50 USD/month`. The most generous applies.", SERVER_WIDE
    )
    TOTAL_BUDGET: str = valve("", "What all users together may spend on your keys: `$500/month`.", SERVER_WIDE)
    BYOK_PRICES: str = valve(
        "",
        "US dollars per million tokens: `model=in/out` or `model=in/out/cached/written`, comma-separated.",
        SERVER_WIDE,
    )
    MAX_MULTIPLIER: float = valve(
        1.0, "Hide and refuse official models with a higher multiplier. 0 leaves only free ones.", CEILING
    )
    MAX_PRICE: float | None = valve(
        None, "Hide and refuse models dearer than this, in US dollars per million tokens, input or output.", CEILING
    )
    MAX_REQUESTS_PER_TURN: int = valve(
        200, "Model requests that one message may cause before the agent is paused. 0: no limit.", LIMIT
    )

    INFINITE_SESSION: bool = valve(True, "Summarise long chats on official models.", PERMISSION, group="Summaries")
    INFINITE_SESSION_BYOK: bool = valve(
        False, "Summarise long chats on BYOK models. Each summary is a request on that key.", PERMISSION
    )
    COMPACTION_MODEL: str = valve(
        "", "A cheaper model for summaries, with the same payer. Blank: the chat's model.", ADMINS_CHOICE
    )
    BYOK_CONTEXT_WINDOW: str = valve(
        "", "Window in tokens: `32k`, or `model=size` pairs. Blank reads it from the model list.", ADMINS_CHOICE
    )
    COMPACTION_THRESHOLD: float = valve(0.8, "Share of the window at which a summary starts.", ADMINS_CHOICE)
    BUFFER_THRESHOLD: float = valve(0.95, "Share of the window at which the agent waits for it.", ADMINS_CHOICE)

    SESSION_MODE: Literal["autopilot", "interactive", "plan"] = valve(
        "autopilot",
        "`interactive` confirms each change. In `plan` the agent only reads and asks until the user approves its plan.",
        Scope(narrow=both_modes),
        group="Agent",
    )
    ENABLE_AGENT_TOOLS: bool = valve(
        True, "Offer the workspace, shell, sub-agents and skills. Off makes a plain chat.", PERMISSION
    )
    ENABLE_OPENWEBUI_TOOLS: bool = valve(True, "Offer Open WebUI's Python and built-in tools.", PERMISSION)
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Offer the chat's OpenAPI tool servers.", PERMISSION)
    ENABLE_MCP_SERVER: bool = valve(True, "Offer the chat's MCP servers.", PERMISSION)
    ENABLE_GITHUB_TOOLS: bool = valve(
        True, "Offer GitHub's tools. They use each user's own token, never yours.", PERMISSION
    )
    GIT_HOSTS: str = valve("", "More hosts whose public repositories may be cloned, such as `gitlab.com`.", SERVER_WIDE)
    ENABLE_OPENWEBUI_SKILLS: bool = valve(True, "Offer Open WebUI's skills and `manage_skills`.", PERMISSION)
    DISABLED_SKILLS: str = valve("", "Names of skills to withhold, comma-separated.", DENY_LIST)
    AGENT_TEAM_TAG: str = valve("", "Workspace models with this tag become named sub-agents.", ANYONES_CHOICE)
    AGENT_TEAM_MODEL_IDS: str = valve("", "Without a tag: those models' ids, comma-separated.", ANYONES_CHOICE)
    AGENT_TEAM_LEADER: str = valve("", "The member that coordinates the others. Blank: the first.", ANYONES_CHOICE)

    SHELL_ACCESS: Literal["auto", "off", "unconfined_admins", "unconfined_everyone"] = valve(
        "auto",
        "`auto`: a sandboxed shell for everyone; where the sandbox does not work, only admins "
        "get a shell and confirm each command. Send `/doctor` in a chat to see which applies.",
        SHELL_LEVEL,
        group="Shell",
    )
    SANDBOX_NETWORK: bool = valve(
        False, "Let the sandboxed shell use the network. Installed packages persist per user.", PERMISSION
    )
    PACKAGE_INSTALLS: str = valve(
        "*",
        "Python packages that the agent may install into its sandbox from this server's index: "
        "`*` for all, `off`, or names, comma-separated. Under OFFLINE_MODE it installs none.",
        PACKAGE_LIST,
    )
    COMMAND_MEMORY_MB: int = valve(2048, "Memory that one command may use. 0: no limit.", LIMIT)
    WORKSPACE_MB: int = valve(
        2048, "Size of a chat's files. Their versions take up to twice that again. 0: no limit.", LIMIT
    )
    USER_STORAGE_MB: int = valve(
        10240, "Size of all of a user's files, versions and packages together. 0: no limit.", SERVER_WIDE
    )
    TOOL_TIMEOUT: int = valve(1800, "Seconds that one tool call or command may take. 0: no limit.", LIMIT)
    CUSTOM_ENV_VARS: str = secret_valve(
        "JSON object of variables for the runtime. **The agent's shell can read them.**"
    )

    TIMEOUT: int = valve(
        300, "Seconds of a model's silence after which a reply is given up. 0: never.", LIMIT, group="Server"
    )
    AUDIT_LOG: bool = valve(
        False, "Log each tool call and command as JSON, with its outcome and approver.", SERVER_WIDE
    )
    DEBUG: bool = valve(False, "Log each message's route, summary decision and timings.", SERVER_WIDE)
    LOG_LEVEL: str = valve("error", "The runtime's own: none, error, warning, info, debug or all.", SERVER_WIDE)
    COPILOT_CLI_PATH: str = valve(
        "", "The runtime's executable. Blank: the variable of this name, else a download.", SERVER_WIDE
    )
    COPILOTSDK_CONFIG_DIR: str = valve("", "Folder for state. Blank: `DATA_DIR/.copilot`.", SERVER_WIDE)
    OPENWEBUI_SKILLS_SHARED_DIR: str = valve(
        "", "Skills on disk, under `shared/`. Blank: `DATA_DIR/cache/copilot-openwebui-skills`.", SERVER_WIDE
    )


class PersonalValves(ForgivingValves):
    GH_TOKEN: str = valve("", "Your GitHub token: official models then use your own quota.", group="Start here")
    BYOK_BASE_URL: str = valve("", "Your own endpoint. It never receives the admin's key.")
    BYOK_API_KEY: str = valve("", "Your own key.")

    BYOK_MODELS: str = valve(
        "", 'On your own key: the models to allow. The entry "My own model" runs the first.', group="Models"
    )
    EXCLUDE_KEYWORDS: str = valve("", "More keywords of models to refuse.")
    REASONING_EFFORT: Literal["", "low", "medium", "high", "xhigh"] = valve("", "Thinking depth for official models.")
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning. Unset, the admin decides.")

    BYOK_TYPE: Literal["", "openai", "anthropic", "azure"] = valve("", "Your endpoint's dialect.", group="Endpoints")
    BYOK_WIRE_API: Literal["", "completions", "responses"] = valve("", "Your OpenAI route.")
    BYOK_BEARER_TOKEN: str = valve("", "Your bearer token, sent instead of the key.")
    BYOK_HEADERS: str = valve("", "On your own key: extra request headers as JSON.")
    BYOK_AZURE_API_VERSION: str = valve("", "On your own Azure key: a dated `api-version`.")

    BUDGET: str = valve("", "What may be spent on your own key: `5 USD/day`, `1M tokens/month`.", group="Spending")
    BYOK_PRICES: str = valve("", "On your own key, US dollars per million tokens: `model=in/out`.")
    MAX_MULTIPLIER: float | None = valve(None, "Your multiplier ceiling. On the admin's token, the lower one holds.")
    MAX_PRICE: float | None = valve(None, "Your price ceiling. Off your own Copilot seat, the admin's holds too.")

    INFINITE_SESSION: Literal["inherit", "on", "off"] = valve(
        "inherit", "Summarise long chats on official models. `on` needs your own token.", group="Summaries"
    )
    INFINITE_SESSION_BYOK: Literal["inherit", "on", "off"] = valve(
        "inherit", "Summarise long chats on BYOK models. `on` needs your own key."
    )
    COMPACTION_MODEL: str = valve("", "A model for your summaries. Blank: the admin's choice.")
    BYOK_CONTEXT_WINDOW: str = valve("", "On your own key: `32k`, or `model=size` pairs.")

    SESSION_MODE: Literal["autopilot", "interactive", "plan"] = valve(
        "autopilot", "How freely the agent acts. The admin's choice holds as well.", group="Agent"
    )
    ENABLE_AGENT_TOOLS: bool = valve(True, "Turn off to withhold the agent's own tools.")
    ENABLE_OPENWEBUI_TOOLS: bool = valve(True, "Turn off to withhold Python and built-in tools.")
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Turn off to withhold OpenAPI tool servers.")
    ENABLE_MCP_SERVER: bool = valve(True, "Turn off to withhold MCP servers.")
    ENABLE_GITHUB_TOOLS: bool = valve(True, "Turn off to withhold GitHub's tools.")
    ENABLE_OPENWEBUI_SKILLS: bool = valve(True, "Turn off to withhold Open WebUI's skills.")
    DISABLED_SKILLS: str = valve("", "More skills to withhold.")
    AGENT_TEAM_TAG: str = valve("", "Your own team: workspace models with this tag.")
    AGENT_TEAM_MODEL_IDS: str = valve("", "Your own team: workspace models' ids, comma-separated.")
    AGENT_TEAM_LEADER: str = valve("", "The member that coordinates your team. Blank: the first.")

    DEBUG: bool = valve(False, "Log your messages' route, summary decision and timings.", group="Server")


VALVE_SCOPES: dict[str, Scope] = valve_marks(AdminValves, Scope)

# ==== core/languages/english.py: Everything that the pipe says to people, in English. Other languages translate these.


class Phrase(Enum):
    """Its value is the English text."""


@unique
class Say(Phrase):
    # Setting up
    no_credentials = (
        "No source of models is set. In Admin Panel > Functions, open this function's valves and "
        "set GH_CLIENT_ID, GH_TOKEN, BYOK_BASE_URL or HOST_MODELS."
    )
    no_models = "MAX_MULTIPLIER or filters hide all"
    warming_up = "Copilot is loading; reload the page"
    own_model = "My own model"
    no_own_model = (
        'Send "/login" to use your own Copilot seat, or set your BYOK_BASE_URL or key, and '
        'BYOK_MODELS, under Controls > Valves. If "/models" chose a model in this chat, '
        '"/models default" goes back.'
    )
    not_a_model = "This entry is a notice. Reload the page and choose a model. {detail}"
    old_host = "This pipe needs Open WebUI {needed} or newer; this is {found}. Please upgrade it."
    no_sdk = (
        "The Copilot SDK did not load ({detail}). Install github-copilot-sdk=={needed} in Open "
        "WebUI's Python and restart Open WebUI."
    )
    wrong_sdk = (
        "Copilot SDK {found} is loaded, but {needed} is needed. Restart Open WebUI. If this stays, "
        "remove other functions that require another version."
    )
    downloading = "Downloading the Copilot runtime. This happens once."
    download_failed = (
        "The Copilot runtime could not be downloaded ({detail}). Offline, get the npm package "
        "@github/copilot-<platform>@{version} and set COPILOT_CLI_PATH to its executable."
    )
    no_executable = "COPILOT_CLI_PATH names no executable file: {path}"
    start_failed = "The Copilot runtime at {path} did not start ({detail}). Check COPILOT_CLI_PATH."

    # Valves
    bad_choice = '{name} cannot be "{value}". Use one of: {choices}.'
    bad_window = (
        '{name} cannot use "{value}". Write one size of 1,000 tokens or more, such as 32k, or '
        "pairs such as my-model=32k, other=128000."
    )
    bad_json = "{name} is not valid JSON: see line {line}, column {column}. Use straight double quotes."
    bad_pairs = '{name} must be a JSON object of names and one-line values, such as {{"NAME": "value"}}.'
    given_twice = '{name} gives "{field}" two values. Remove one, or check the braces between them.'
    no_exceptions = '{name} cannot use "{value}": it takes no exceptions. List what is allowed.'
    no_patterns = '{name} cannot use "{value}": it takes no patterns. Write plain words, comma-separated.'
    bad_packages = (
        '{name} cannot use "{value}". Write only * for all, only off, or the names of packages '
        "without versions, comma-separated."
    )
    installs_are_off = "The agent cannot install packages. {cause}"
    bad_secret = "{name} holds a line break or a character that no key has. Paste it again."
    bad_url = "{name} must be an address that starts with http:// or https://, with no password in it."
    bad_endpoint_name = 'Entry {number} of BYOK_ENDPOINTS needs its own "name", of letters, digits and dashes.'
    bad_thresholds = (
        "COMPACTION_THRESHOLD ({start}) must be above 0 and below BUFFER_THRESHOLD ({wait}), which "
        "is at most 1. An admin can correct them; the defaults are 0.8 and 0.95."
    )
    user_endpoints_off = "The admin has turned off ALLOW_USER_ENDPOINTS. Clear your own BYOK_BASE_URL."
    private_endpoint = (
        "Your BYOK_BASE_URL names {source}, which has no public address, so nothing was sent. "
        "Check it, or ask an admin to add that host to USER_ENDPOINT_HOSTS."
    )
    admins_server = (
        "{source} is one of the admin's own servers, and no key of yours pays there. Clear your "
        "BYOK_BASE_URL and choose its model in the menu."
    )
    key_not_counted = (
        "No key of yours pays at {source}, so the admin's budgets and models apply. To end this "
        "notice, clear your key and BYOK_BASE_URL under Controls > Valves."
    )
    filter_refused = "A filter on this server stopped the request to the model: {detail}"
    bad_field = '{name} has no field "{value}". Use: {choices}.'
    valve_too_long = "Your valve {name} has more than {limit:,} characters. Shorten it."

    # Valves that a model or a chat sets
    of_model = "the parameters of the model {model}"
    of_chat = "this chat's parameters"
    of_user = "your own valves"
    server_wide = "{name} can be set only in the function's valves. Remove it from {origin}."
    bad_override = "{name} in {origin} cannot be {value}. Expected: {expected}."
    bad_parameter = "{cause} It is set in {origin}."
    nearly_a_valve = (
        "{typed} in {origin} is nearly the name of the valve {name}. Nothing was sent. Whoever set "
        "it can correct or remove it."
    )
    a_switch = "on or off"
    a_text = "a text of at most {length:,} characters"
    a_count = "a whole number from 0 to {limit}"
    a_number = "a number such as 0.5, from 0 to {limit}"
    setting_from = "{setting} comes from {origin}."
    setting_ignored = "{setting} in {origin} is ignored: only an admin's own model can set that."

    # Models
    no_token = 'Official models need a GitHub account. Send "/login", or set your GH_TOKEN under Controls > Valves.'
    no_endpoint = "No endpoint is set for {model}. Check BYOK_BASE_URL and BYOK_ENDPOINTS."
    unknown_model = "{source} does not offer {model} to this account. Choose another model."
    not_in_models = "{model} is not in BYOK_MODELS ({models}). Choose one of those."
    too_costly = "{model} costs {cost}x, more than MAX_MULTIPLIER ({ceiling}) allows."
    excluded = '{model} is excluded by "{keyword}" in EXCLUDE_KEYWORDS.'
    substituted = "The runtime tried to use {other} instead of {model}. Nothing was sent; choose another."
    copilot_listing = (
        "GitHub Copilot listed no models ({detail}). Check that GH_TOKEN has Copilot access and "
        "that this server reaches GitHub. If GitHub is down, try again later."
    )
    bad_listing = (
        "{source} did not answer with a list of at most {limit:,} models. Check that the base URL "
        "is complete (often it ends in /v1), or name the models in BYOK_MODELS."
    )
    no_list_yet = "{source} has not listed its models yet. It is slow, or it does not answer."
    azure_needs_models = "Name the Azure deployments of {source} in BYOK_MODELS."
    bad_token = (
        "GitHub refused GH_TOKEN. It must be a fine-grained personal access token (github_pat_…) "
        'with the "Copilot Requests" permission, of an account that has Copilot. Classic tokens '
        "(ghp_…) do not work. For GitHub Enterprise, also set GH_HOST."
    )
    auto_chose = '"auto" chose {model} ({price}).'
    auto_failed = 'GitHub gave no usable model for "auto". Try again, or choose another model.'
    not_in_own_models = (
        '{model} is not among your own models ({models}). Send "/models" and one of those names to use it in this chat.'
    )
    no_model_access = "You have no access to {model}. An admin can grant it under Admin Panel > Settings > Models."
    no_host_model = "Open WebUI's connections offer no {model} that HOST_MODELS allows. Choose another model."
    hidden_prompt = (
        "This model has a system prompt that you may not read, so it cannot run on your own "
        "endpoint. Choose another model, or clear your BYOK_BASE_URL."
    )

    # Signing in to GitHub
    own_copilot = "My Copilot account"
    no_app = (
        "Signing in needs GH_CLIENT_ID, which an admin can set. Instead, [create a fine-grained "
        'token]({url}) with the account permission "Copilot Requests", paste it into GH_TOKEN '
        "under Controls > Valves, and send `/models`."
    )
    token_in_chat = (
        "A token does not belong in a chat, so it was not used. Delete that message and revoke the "
        "token. Send `/login` alone, or put [a new one]({url}) into GH_TOKEN under Controls > "
        "Valves."
    )
    sign_in_needs_chat = 'Send "/login" in a chat of your own in Open WebUI.'
    enter_code = (
        "Open <{url}> and enter this code within {minutes} minutes. Stop cancels the sign-in.\n\n## `{code}`\n\n"
    )
    waiting_for_code = "Waiting for you to enter {code} at {url}"
    signed_in = "You are signed in as {login}. `/models` lists the models of this account."
    signed_out = "Your sign-in is deleted here. You can also [revoke it on GitHub]({url})."
    not_signed_in = "You are not signed in. A GH_TOKEN of your own is under Controls > Valves."
    sign_in_expired = 'The code has expired. Send "/login" for a new one.'
    sign_in_refused = 'The sign-in was cancelled on GitHub. Send "/login" to try again.'
    sign_in_failed = (
        "The sign-in failed ({detail}). An admin should check GH_CLIENT_ID and GH_HOST, and that "
        "the app has the device flow enabled."
    )
    sign_in_ended = (
        "GitHub does not accept your sign-in: it has expired or was revoked, or the account has no "
        'Copilot. Send "/login" to sign in again, or "/logout".'
    )
    choose_own_model = 'Send "/models" to see the models of your account, and choose one.'
    payer_seat = "you, with the Copilot seat of {login}"
    confirm_github = "Run {tool} on GitHub, in your name?"
    confirm_pull_request = "Push to {head}, for a pull request into {base}?"
    diff_cut = "**Only the first {length:,} characters of the diff are shown. All of it is pushed.**"

    # Providers
    unreachable = "{source} could not be reached ({detail}). Check the address, proxy and certificates."
    no_answer_in_time = "no answer in time"
    refused_key = "{source} refused the credentials ({status}): {words} — Check the key or token."
    refused_quota = (
        "{source} reports that the quota or credit is used up ({status}): {words} — Top up, or choose another model."
    )
    refused_address = (
        "{source} answered {status}: {words} — Check the model's name, BYOK_WIRE_API and the base "
        "URL (often it ends in /v1)."
    )
    refused_rate = "{source} is limiting requests ({status}): {words} — Wait a little, then regenerate."
    refused_other = "{source} answered {status}: {words} — Regenerate to try again."
    retrying = "The request to {source} failed. Retry {n} of {of}…"
    stream_cut = "The reply of {source} broke off. Continue it, or regenerate."
    silent = "Nothing happened for {seconds} seconds (TIMEOUT), so the reply was ended. Try again."
    cut_at_limit = "The reply reached its token limit; Continue gets more."
    no_vision = "This model cannot see images."
    premium = "Premium requests: {this_reply:g} for this reply, {used} used, {left} left."
    refused_request = (
        "{source} refused the request ({status}): {words} — Check the chat's parameters and "
        "attachments, or choose another model."
    )
    refused_output = "{source} has no room for so long an answer ({status}): {words} — Lower max_tokens."
    reply_too_large = "The reply of {source} is beyond the pipe's limits for size, so it was ended."
    filtered = "The provider's content filter ended the reply."
    empty_answer = "The model gave an empty answer."
    no_tools = "This model cannot call tools, so it answers without tools."
    tools_left_out = "The provider refuses the definitions of these tools, so they are off: {names}."
    parameters_left_out = "The model does not take {names} here, so that was left out."
    ollama_window = (
        "Ollama would read only part of it. To give it more room, raise OLLAMA_CONTEXT_LENGTH on "
        "its server and restart it."
    )
    ollama_num_ctx = (
        "Ollama would read only part of it. To give it more room, raise the model's num_ctx, or "
        "OLLAMA_CONTEXT_LENGTH on its server."
    )

    # Faults and limits
    stopped = "Stopped."
    tell_admin = "Only an admin can change that, so please tell one."
    runtime_died = "The Copilot runtime stopped. The chat is safe; your next message starts it again."
    runtime_error = "The Copilot runtime reports: {detail} — Regenerate to try again."
    disk_failed = (
        "The pipe could not use its files ({detail}). An admin should check that DATA_DIR and "
        "COPILOTSDK_CONFIG_DIR are writable and not full."
    )
    unexpected = "The pipe failed ({detail}). Try again; an admin can send /doctor and read the log."
    too_many_requests = (
        'The agent was paused after {limit} model requests (MAX_REQUESTS_PER_TURN). Send "continue" to let it go on.'
    )
    too_many_messages = "This chat has more than {limit:,} messages. Please start a new one."
    too_many_tools = "{count:,} tools are selected; the limit is {limit:,}. Deselect some."
    empty_message = "There is no message to answer."
    bad_messages = '"messages" must be a list of objects with a role and content.'
    bad_part = 'Messages can hold text and images, but not "{kind}". Attach it as a file instead.'
    upload_missing = "{name} is gone or is not yours to read, so the agent does not have it."
    upload_too_large = "{name} is over {limit} MB, so it was not copied to the workspace."
    switched_off = "An admin has switched this function off. Reload the page and choose another model."
    account_changed = "An admin has changed or removed your account, so this reply was ended."
    signed_out_meanwhile = "This reply was ended, because your sign-in to GitHub was removed."
    key_changed = (
        "This reply was ended, because the key or the models for {source} were changed. Send "
        '"continue" to go on with what is set now.'
    )
    right_narrowed = (
        'This reply was ended, because {valves} was changed. Send "continue" to go on with what is set now.'
    )
    too_many_replies = "Too many replies are being written at once. Try again in a moment."
    message_too_large = "Message {number} has more than {limit:,} characters. Edit it, and send the text as a file."
    bad_tools = 'Each of "tools" must be a function with a name.'

    # Compaction
    over_image_limit = "GitHub Copilot limits this model to {limit} image(s) in a chat."
    over_limit = "That is more than {source} takes for this model."
    too_long = "This is too long for the model. ({detail})"
    too_long_off = (
        "This chat is too long for the model, at about {size:,} tokens. Nothing was summarised, "
        'because {valve} is off, as decided by {decided_by}. Send "/compact now" to pay for a '
        "summary, choose a model with a larger window, or start a new chat. ({detail})"
    )
    tools_fill_window = (
        "The tools and system prompt alone are too long for this model's window. Turn off "
        "ENABLE_OPENWEBUI_TOOLS or ENABLE_AGENT_TOOLS under Controls > Valves, or choose a model "
        "with a larger window. ({detail})"
    )
    tools_crowd_window = "Tools take {size:,} tokens, so summaries will be frequent; see ENABLE_OPENWEBUI_TOOLS."
    compact_too_long = (
        "Even small parts of the chat were refused as too long. Check BYOK_CONTEXT_WINDOW and "
        "COMPACTION_MODEL. ({detail})"
    )
    near_window = 'Nearly full: {size:,} of {window:,} tokens. Send "/compact now" to make room.'
    turn_on_summaries = "For automatic summaries, turn on {valve} under Controls > Valves."
    summaries_are_off = "Automatic summaries are off, as decided by {decided_by}."
    assumed_window = "Assuming a window of {window:,} tokens; BYOK_CONTEXT_WINDOW sets the real one."
    compacting = "Summarising earlier messages…"
    compacted = "Chat summarised: {before:,} → {after:,} tokens. /summary shows it."
    kept_messages = "Recent messages kept word for word: {count}."
    clipped = "A message was too long to summarise whole; its middle was left out."
    nothing_to_compact = "There is nothing new to summarise that would free room, so nothing was spent."
    nothing_to_refocus = (
        'The chat has a summary already, so nothing was spent. To replace it, send "/summary drop" '
        "and then this command again."
    )
    summary_cut = "The summary was too long, and was cut. /summary shows what is left."
    compact_paused = (
        'Summarising was paused after {limit} requests (MAX_REQUESTS_PER_TURN). Send "/compact now" to go on.'
    )
    no_summary = "The model gave no summary, so the chat is unchanged. Try again."
    summary_failed = "A summary failed: {detail}"
    host_summary_declined = "Open WebUI's own summary was declined, because {valve} is off."
    by_admin = "the admin's valve {valve}"
    by_endpoint = "this endpoint's entry in BYOK_ENDPOINTS"
    by_workspace = "the workspace model's {parameter}"
    by_chat = "this chat's parameter {parameter}"
    by_user = "your own valve {valve}"
    too_long_message = (
        "Your last message is too long for the model, and no summary can help: the chat has about "
        "{size:,} tokens. Edit it to have less text or fewer images, or choose a model with a "
        "larger window. A new message would not help, as this one stays in the chat. ({detail})"
    )
    too_long_unsummarised = (
        "This chat is too long for the model, at about {size:,} tokens, and its summary failed. "
        'Send "/compact now" to try again. ({detail})'
    )
    other_parameter = " (the parameter {given} has no effect here; this model's is `{parameter}`)"
    summary_model = "Summaries are made by {model}."
    summary_other_payer = (
        "Summaries are made by the chat's model, because COMPACTION_MODEL {model} would change who pays."
    )
    summary_model_failed = (
        "Summaries are made by the chat's model, because COMPACTION_MODEL {model} cannot be used: {detail}"
    )
    no_summary_in_use = "No summary is in use: the model reads the whole chat."
    summary_dropped = (
        "The summary is dropped. The model reads the whole chat again: about {size:,} of {window:,} tokens."
    )
    bad_note = 'Write the note after "/summary add". All notes together can have {limit:,} characters.'
    summary_shown = (
        "The model reads this in place of the first {count} messages, from {first} to {last}:\n\n"
        "{text}\n\n"
        "`/summary add <note>` adds to it. `/summary drop` goes back to the full chat."
    )
    too_long_reply = (
        "This reply is too long to be continued, with the chat at about {size:,} tokens. Send a "
        "new message instead. ({detail})"
    )
    too_long_notes = (
        "The summary and your notes make this chat too long, at about {size:,} tokens. Send "
        '"/summary drop", then "/compact now". ({detail})'
    )

    # Tools
    subagent_working = "{name} is using {tool}…"
    question = "The agent asks"
    confirm_tool = "Run {tool}?"
    confirm_write = "Change this file?"
    allow_once = "Allow this once"
    allow_rest = "Allow all for the rest of this reply"
    confirm_sandboxed = "Run this command in the sandbox?"
    confirm_command = "Run this command on the server, with no sandbox?"
    subagent_compacted = "A sub-agent's own work was summarised."
    subagent_thinking = "{name} is at work…"
    subagent_cost = "{name}: {cost}, requests: {count}."
    team_incomplete = "Of the models that AGENT_TEAM_TAG or AGENT_TEAM_MODEL_IDS names, {count} can be used here."
    no_such_leader = "AGENT_TEAM_LEADER names no member of the team, so {name} leads it."
    tool_running = "{tool} has been running for {time}…"
    fetching_packages = "Fetching {names}…"
    installing_packages = "Installing {names}…"
    confirm_plan = "Carry out this plan?"
    what_to_change = "What should change in the plan?"
    still_planning = "Nothing is changed until you approve a plan or send /plan off."
    plan_off = "Planning is off. The agent can change things again."
    plan_stays = "The agent still has to plan first, because SESSION_MODE is `plan`."
    awaiting_user = "The agent is waiting for you. Send a message to go on."
    upload_not_on_terminal = "{name} could not be put on the terminal ({detail})."
    waiting_for_answer = "Waiting for your answer…"
    click_to_download = "Click the name above to download this file."

    # A chat's files
    files_recovered = 'Files of an interrupted reply were recovered: {names}. See "/files recovered".'
    recovered_advice = "\n\n`/files recovered <path>` or `/files recovered all` gives a download."
    version_removed = (
        "This message's files were removed to make room for newer ones. The workspace has those of "
        "an earlier message, or none."
    )
    own_unversioned = (
        "Some files do not fit and have no version: {names}. They do not follow branches or copies "
        "of this chat. Delete files, branches or chats to make room."
    )
    rebuildable_unversioned = "Left out of the versions, since they can be rebuilt: {names}."
    workspace_full = "This chat's files have reached their limit of {workspace:,} MB. Delete some."
    storage_full = "Your files have reached your limit of {user:,} MB. Delete files or chats."
    disk_full = "The server's disk has no room for this. Delete files or chats, or tell an admin."
    upload_no_room = "{name} does not fit, so the agent does not have it."
    upload_mangled = "A temporary chat passes on only UTF-8 text, so {name} arrived damaged. Use a normal chat."
    zip_left_out = "{name} lacks {names}, which a zip cannot hold."

    # Commands
    help = (
        "- `/context`: the model, who pays, the window's use and this chat's totals.\n"
        "- `/compact now` or `/compact <what to keep>`: summarise the chat. This is paid for.\n"
        "- `/summary`: show the summary in use. Also `/summary add <note>` and `/summary drop`.\n"
        "- `/usage`: what you have spent, and what is left. Admins: `/usage all`, `/usage all last "
        "month`.\n"
        "- `/files`: list the workspace. `/files <path>` or `/files all` gives a download.\n"
        "- `/diff`: show the latest change to the files. `/diff <path>` shows one file.\n"
        "- `/storage`: your chats by the size of their files. Admins: `/storage all`.\n"
        "- `/plan <task>`: the agent plans, and changes nothing until you approve or send "
        "`/plan off`. This is a "
        "normal, paid message.\n"
        "- `/login`, `/logout`: sign in to GitHub to use your own Copilot seat, or sign out.\n"
        "- `/models`: list your own models. `/models <name>` uses one in this chat.\n"
        "- `/doctor`: check the installation (admins). `/doctor deep` pays for a tiny request to "
        "each source.\n"
        "- `/help`: this list.\n\n"
        "The others are free. The model sees neither these commands nor their answers."
    )
    mistyped_command = 'There is no such command. Did you mean "/{name}"? Nothing was spent.'
    nothing_to_continue = "A command's answer cannot be continued. Send a message instead."
    commands_not_run = (
        "Not run: {names}. A command has to be a message of its own, and Open WebUI joins what is "
        "sent during a reply. Send it again by itself."
    )
    context = (
        "- **Model**: {model} at {source}\n"
        "- **Who pays**: {payer}\n"
        "- **Window**: `{bar}` {percent}%, about {size:,} of {window:,} tokens{assumed}\n"
        "- **Compaction**: {state}, decided by {decided_by}{ignored}{summary}"
    )
    payer_user = "you, with your own key"
    payer_own_seat = "you, with your own Copilot seat"
    payer_admin = "this server, with the admin's key"
    window_assumed = " (assumed; see BYOK_CONTEXT_WINDOW)"
    summary_covers = "A summary stands for the first {count} messages; `/summary` shows it."
    needs_own_key = " (your own “on” counts only on your own key)"
    check_retrieval = "Attachments"
    retrieval_off = "The agent reads them as files, and Open WebUI does not search them first."
    retrieval_on = (
        "The agent reads them as files, but Open WebUI still searches them first, which can cost "
        "a request for each message. To stop that, untick File Context among this model's "
        "capabilities under Admin Panel > Settings > Models."
    )
    check_compaction = "Compaction"
    compaction_states = "{official} for official models, {byok} for BYOK."
    on = "on"
    off = "off"
    spent_agent = "Replies"
    spent_subagents = "Sub-agents"
    spent_compaction = "Summaries"
    spent_tasks = "Titles, tags and other tasks"
    spent_total = "**Total**"
    admins_only = "Only an admin can use /doctor."
    check_runtime = "Runtime"
    check_copilot = "Official models"
    check_endpoint = "BYOK"
    check_shell = "Shell"
    check_copilot_unset = "none is shared; set GH_TOKEN to add them, or GH_CLIENT_ID for own seats."
    check_own_seats = "users bring their own seats. Send `/login` to try GH_CLIENT_ID."
    check_libraries = "Documents and charts"
    libraries_present = "all their libraries are installed."
    libraries_missing = (
        "some libraries are missing, and with them only their own formats or charts. Run "
        "{command} on the server. For a read-only or offline image, add that to its Dockerfile."
    )
    check_endpoint_unset = "BYOK_BASE_URL is not set."
    runtime_works = "{version} with SDK {sdk}, at {path}."
    source_works = "{source} lists its models and accepts the settings. Models offered: {count}."
    shell_off = "nobody has one (SHELL_ACCESS is off)."
    shell_auto = "everyone has a sandboxed one; its network is {state}."
    shell_unconfined_admins = "unconfined for admins; sandboxed for others, with the network {state}."
    shell_unconfined_everyone = "**unconfined for everyone**: any user can read all of this server's data."
    no_sandbox = (
        "no sandbox works here, so {who} It takes a kernel with Landlock, or bubblewrap and user "
        "namespaces; or connect Open Terminal. Then send /doctor again. The test command said: "
        "{detail}"
    )
    no_sandbox_auto = "users have no shell and admins confirm each command."
    no_sandbox_unconfined_admins = "users have no shell; admins have an unconfined one."
    own_models = "{source} offers {models}. Send `/models <name>` to use one in this chat."
    own_model_unlisted = (
        "{source} does not list {model}, so messages may fail until you choose again. It offers {models}."
    )
    own_model_chosen = (
        "From here on, this chat uses {model} at {source}. `/models default` goes back, and "
        "picking another entry in the menu ends it too."
    )
    own_model_holds = 'Model: {model} at {source}, chosen with "/models". Paid by {payer}.'
    own_model_failed = 'This chat uses {model}, chosen with "/models". "/models default" goes back to the menu.'
    own_model_ended = 'Your choice of {model} with "/models" has ended, so the menu decides.'
    own_model_left = "From here on, this chat uses the model that is chosen in the menu."
    check_host_models = "Open WebUI's connections"
    source_unlisted = "{source} has no model list, so its address, key and model names could not be checked."
    key_unchecked = "{source} lists its models to anyone, so the key could not be checked. Models offered: {count}."
    nothing_offered = "none of the models of {source} is offered."
    unknown_named_model = "{valve} names {model}, which {source} does not list. Check its spelling."
    unknown_host_pattern = "{pattern} in HOST_MODELS matches no model."
    host_models_offered = "HOST_MODELS offers {count}."
    proved = "{model} at {source} answered and called a tool."
    proved_chat_only = "{model} at {source} answered, but called no tool."
    doctor_shallow = (
        "These are the shared settings, and nothing was spent, so no chat was tried. `/doctor "
        "deep` sends one tiny request to each source."
    )
    no_files = "The workspace is empty."
    files_listed = "**Files in the workspace: {count:,}**{names}"
    more_files = "and {count:,} more"
    files_changed = "\n\n**The last change**{names}"
    files_on_terminal = "**In {folder} on the terminal: {count:,}**{names}"
    files_in_browser = "Only your browser reaches this terminal. Its files are in the Files panel."
    terminal_unlisted = "The terminal's files cannot be listed. {detail}"
    files_borrowed = "\n\n**From the folder, attached chats and knowledge: {count:,}**{names}"
    changes_counted = 'Files changed: {count:,}. "/diff" shows the change.'
    diff_empty = "No reply on this branch has made such a change to the workspace."
    diff_removed = "The version before this change was removed to make room."
    diff_maybe_removed = "No such change is among the versions that are left. Others were removed to make room."
    diff_not_compared = (
        " (not compared: it is not text, is too large, differs too much, has no changed line, or "
        "its earlier content was not kept)"
    )
    diff_left_out = " (left out here: `/diff <path>` shows it)"
    diff_more_lines = "{count:,} more lines are left out."
    instructions_unreadable = "The folder's {name} is not text, so it does not apply."
    saved_to_project = '"{name}" was saved to the folder.'
    copies_left = "Copies of borrowed files are still on the terminal. {detail}"
    file_added = "added"
    file_changed = "changed"
    file_deleted = "deleted"
    folder_cloned = "a repository was cloned here"
    files_not_zipped = (
        "\n\n**Not in the download: {count:,}**{names}\n\n"
        "`/files <path>` fetches one of these files, if the workspace has room for it."
    )
    files_advice = "\n\n`/files <path>` downloads a file or folder, and `/files all` everything."
    no_download = '"{name}" cannot be downloaded ({detail}). "/files" lists what there is.'
    sandbox_bubblewrap = "It is bubblewrap: a command sees only its workspace, the system's programs and Python."
    sandbox_landlock = (
        "It is Landlock with seccomp and a user id of its own. A command can tell whether a path "
        "exists and how large it is, but cannot open it."
    )
    sandbox_landlock_shared = (
        "It is Landlock with seccomp, under the server's own user id. A command can tell whether a "
        "path exists and how large it is, but cannot open it; chmod has no effect."
    )
    no_sandbox_network = (
        "SANDBOX_NETWORK stays off, because only bubblewrap with slirp4netns can keep this "
        "server's loopback shut: {detail}"
    )
    nothing_listed = "{source} lists no chat model."
    unknown_summary_model = "COMPACTION_MODEL names {model}, which is not offered. Check its spelling."
    download_link = "[Download]({url}) {name}"

    # The menu, where a name has about 35 characters
    menu_unset = "Set GH_TOKEN or BYOK_BASE_URL"
    menu_unreachable = "unreachable"
    menu_waiting = "no answer yet"
    menu_key = "key refused"
    menu_token = "token refused"
    menu_list = "has no model list"
    menu_other = "send /doctor"
    nothing_left = "No model is left. Check MAX_MULTIPLIER, MAX_PRICE, EXCLUDE_KEYWORDS, BYOK_MODELS and HOST_MODELS."
    menu_empty = "No model is offered: send /doctor"

    # Spending
    bad_budget = (
        '{name} cannot use "{value}". Write a budget such as 5 USD/day, $20/month, 10k tokens/day or 500 credits/month.'
    )
    bad_group_budget = 'GROUP_BUDGETS cannot use "{value}". Write it as Research=50 USD/month.'
    unknown_group = 'GROUP_BUDGETS names the group "{group}", which Open WebUI does not have. An admin can correct it.'
    bad_prices = (
        'BYOK_PRICES cannot use "{value}". Write US dollars per million tokens, such as '
        "my-model=2.5/10, or my-model=2.5/10/0.25/3 with the prices for reading and writing the "
        "cache."
    )
    bad_period = '"{value}" is not a period. Write today, last month, 30 days, 2030-01, or 2030-01-01 to 2030-01-15.'
    not_free = "{model} is paid for by the token, and MAX_MULTIPLIER (0) allows only free models."
    too_dear = "{model} costs {price:g} USD per million tokens, more than MAX_PRICE ({ceiling:g}) allows."
    budget_used_up = (
        "The budget {valve} of {budget} is used up, so the agent has paused; its work is kept. The "
        "budget resets on {resets}. {advice}"
    )
    budget_too_small = (
        "The next request needs about {needed}, but only {left} is left of the budget {valve} of "
        "{budget}. It was not sent, and the work so far is kept. To need less, edit a long "
        "message or start a new chat. The budget resets on {resets}. {advice}"
    )
    budget_pause = '{cause} Then send "{resume}".'
    compact_command = "/compact now"
    continue_word = "continue"
    own_key_would_work = "Your own key, set under Controls > Valves, would work now."
    raise_own_budget = "You can raise it under Controls > Valves."
    raise_shared_budget = "You can raise it in the function's valves, under Admin Panel > Functions."
    ask_for_budget = "An admin can raise it."
    budget_needs_price = (
        "{valve} is a budget in money, and the price of {model} is not known. Add it to "
        "BYOK_PRICES, such as {model}=2.5/10 (0/0 if it is free), or write the budget in tokens."
    )
    budget_needs_admins_price = (
        "Your budget is in money, and the price of {model} is not known. Choose another model, or "
        "ask an admin to add its price."
    )
    budget_warning = "{used} of {budget} is used ({valve})."
    budget_left = "**{valve}**: {left} left of {budget}. It resets on {resets}."
    no_budget = "No budget limits you. Days are counted in UTC."
    ledger_busy = "The record of spending cannot be read, because the database is busy or down. Try again in a moment."
    cannot_count = (
        "The request was not sent, because the server could not record it ({detail}). An admin "
        "should check that the server's disk is writable and not full."
    )
    per_day = "{amount} a day"
    per_week = "{amount} a week"
    per_month = "{amount} a month"
    in_tokens = "{amount} tokens"
    in_credits = "{amount} credits"
    cost_unknown = "unknown"
    cost_known = "{cost}"
    cost_with_credits = "{cost} ({credits:,.12g} credits)"
    cost_partly_unknown = "{cost} + {count:,} unknown"
    summary_cost = "Cost: {cost}."
    summary_paid_before = "It had been paid for already."
    two_sentences = "{first} {second}"
    spending_head = "| {subject} | Requests | Cost | Input | Output | Cached | Reasoning |\n|-|-|-|-|-|-|-|"
    spent_others = "{count:,} others"
    tokens_estimated = "Not reported by the provider, and so estimated: the tokens of {count:,} of these requests."
    cached_share = "{percent}% of the input came from the provider's cache."
    this_chat = "This chat"
    today = "Today"
    this_month = "This month"
    span_of_days = "{first} to {last}"
    on_own_key = "(own key)"
    by_person = "User"
    stored_in_chat = "Chat"
    storage_head = "| {subject} | Size |\n|-|-:|\n"
    stored_packages = "Installed packages"
    stored_unsaved = "Temporary chats and files"
    stored_deleted = "Deleted chats, and other people's"
    stored_by_deleted = "Deleted users"
    storage_left = "You can store {size} more. To make room, delete files or chats."
    disk_left = "The server's disk has {size} free."
    storage_for_admins = 'Only an admin can see everyone\'s storage. "/storage" shows your own.'
    by_model = "Model"
    by_kind = "Kind"
    usage_for_admins = 'Only an admin can see everyone\'s usage. "/usage" shows your own.'
    usage_of_everyone = "**Spent on this server's keys, {span} (UTC)**"
    usage_csv = "\n\n[{name}]({url}) has every row, and those of users' own keys."
    check_budgets = "Budgets"
    budgets_read = "they are understood, and the ledger can be read."
    budgets_unset = "none is set. The ledger can be read."


# ==== core/advice.py: Whose settings a text points to. A reader who cannot change them is told who can.

ADMINS_MATTERS = {
    *(Say.no_credentials, Say.no_endpoint, Say.nothing_left, Say.old_host),
    *(Say.no_sdk, Say.wrong_sdk, Say.download_failed, Say.no_executable, Say.start_failed),
    Say.installs_are_off,
    *(Say.bad_endpoint_name, Say.bad_group_budget, Say.team_incomplete, Say.no_such_leader),
}
PAYERS_MATTERS = {
    *(Say.bad_token, Say.copilot_listing, Say.bad_listing, Say.azure_needs_models),
    *(Say.unreachable, Say.refused_key, Say.refused_quota, Say.refused_address),
    *(Say.ollama_window, Say.assumed_window, Say.compact_too_long, Say.bad_budget, Say.bad_prices),
}


def beyond_reach(*, is_admin: bool, is_payer: bool) -> set[Phrase]:
    return set() if is_admin else {*ADMINS_MATTERS, *(() if is_payer else PAYERS_MATTERS)}


# ==== core/text.py: A sentence that is put into a language once its reader is known.


class Text:
    def __init__(self, key: Phrase, **values: object) -> None:
        self.key = key
        self.values = values

    def render(self, language: str = "en", beyond_reach: Container[Phrase] = ()) -> str:
        """The reader cannot follow the advice of the texts in `beyond_reach`."""
        if self.key in beyond_reach:
            return Text(Say.two_sentences, first=self, second=Text(Say.tell_admin)).render(language)
        values = {
            name: value.render(language, beyond_reach) if isinstance(value, Text) else value
            for name, value in self.values.items()
        }
        table: dict[Any, str] = translations(language)
        return table.get(self.key, self.key.value).format(**values)


def translations(language: str) -> dict[Say, str]:
    """For a tag such as zh-TW, or an Accept-Language header."""
    base, *regions = re.split(r"[-_]", re.split(r"[,;]", language[:50].strip().lower())[0])
    if base == "zh" and {"tw", "hk", "mo", "hant"} & set(regions):
        return SIMPLIFIED_CHINESE | TRADITIONAL_CHINESE
    tables = {
        "zh": SIMPLIFIED_CHINESE,
        "ja": JAPANESE,
        "ko": KOREAN,
        "fr": FRENCH,
        "de": GERMAN,
        "it": ITALIAN,
        "es": SPANISH,
        "vi": VIETNAMESE,
        "id": INDONESIAN,
        "ru": RUSSIAN,
    }
    return tables.get(base, {})


def on_or_off(state: bool) -> Text:
    return Text(Say.on if state else Say.off)


# ==== core/errors.py: What can go wrong. Code tells errors apart by their class, and words them only for a reader.

log = logging.getLogger(__name__)
Excess = Literal["tokens", "images", "bytes"]  # It is what a request has too many of.


class PipeError(Exception):
    """A failure that the user reads, in their language."""

    status = 400  # This and the next are for API callers.
    retry_after: int | None = None
    summary = Say.menu_other  # The model menu has room for these few words only.
    subject = ""  # It is the valve or the source that is at fault, where one is.

    def __init__(self, key: Phrase, **values: object) -> None:
        self.text = Text(key, **values)
        self.labels: dict[str, str] = {}  # They are an OpenAI error's `type` and `code`.
        super().__init__(self.text.render())

    def with_status(self, status: int) -> Self:
        self.status = status
        return self


class SettingError(PipeError):
    """A valve holds something that cannot be used."""

    def __init__(self, key: Phrase, name: str, **values: object) -> None:
        super().__init__(key, name=name, **values)
        self.subject = name


class SourceError(PipeError):
    """A provider or GitHub gave no usable answer."""

    def __init__(self, key: Phrase, source: str, **values: object) -> None:
        super().__init__(key, source=source, **values)
        self.subject = source


class UnreachableError(SourceError):
    status, summary = 502, Say.menu_unreachable


class NoAnswerYetError(SourceError):
    summary = Say.menu_waiting


class KeyRefusedError(SourceError):
    summary = Say.menu_key


class TokenRefusedError(PipeError):
    status, summary = 401, Say.menu_token

    def __init__(self) -> None:
        super().__init__(Say.bad_token)


class NoSuchRouteError(SourceError):
    """The server answers, but not at this path or not with what belongs there."""

    summary = Say.menu_list


class StreamCutError(SourceError):
    status = 502


class StaleReasoningError(SourceError):
    """The provider no longer accepts reasoning that it gave earlier."""


class TooLongError(PipeError):
    """The request does not fit. `window` and `size` are in tokens, if the provider named them."""

    def __init__(
        self, detail: object, window: int | None = None, size: int | None = None, measure: Excess = "tokens"
    ) -> None:
        super().__init__(Say.too_long, detail=detail)
        self.detail, self.window, self.size, self.measure = detail, window, size, measure
        self.labels = {"type": "invalid_request_error", "code": "context_length_exceeded"}

    def with_advice(self, key: Phrase, **values: object) -> PipeError:
        advice = PipeError(key, detail=self.detail, **values)
        advice.labels = self.labels
        return advice


class BudgetError(PipeError):
    """A budget has no room for the next request."""

    status = 402

    def __init__(self, cause: Text, resume: Text | None = None) -> None:
        super().__init__(Say.budget_pause, cause=cause, resume=resume or Text(Say.continue_word))
        self.cause = cause


class RequestLimitError(PipeError):
    """One message has caused as many requests as it may."""

    def __init__(self, limit: int) -> None:
        super().__init__(Say.too_many_requests, limit=limit)
        self.limit = limit


class RightEndedError(PipeError):
    """A right that the reply needs was taken away."""

    status = 403


class RuntimeCallError(PipeError):
    """The Copilot runtime is alive, but has refused a call or failed a turn."""

    status = 500

    def __init__(self, detail: str) -> None:
        super().__init__(Say.runtime_error, detail=detail)
        self.detail = detail


class RuntimeDiedError(PipeError):
    status = 500

    def __init__(self) -> None:
        super().__init__(Say.runtime_died)


class ToolError(Exception):
    """A failure that the model reads, as the result of its tool call."""


# ==== core/json_values.py: JSON from outside: read without trusting its shape, and written so that any parser takes it.

Json = dict[str, Any]
FINITE_NUMBERS = {"Infinity": sys.float_info.max, "-Infinity": -sys.float_info.max}


MAX_JSON_PARTS = 1_000_000


def count_parts(text: str | bytes) -> int:
    content = text.encode(errors="replace") if isinstance(text, str) else text
    return content.count(b",") + 2 * content.count(b"[") + 2 * content.count(b"{")


def parse_json(text: str | bytes) -> Any:
    """The value, or None if the text is not JSON or has too many parts.

    Parsing holds every thread of the process, and takes long only for very many small parts.
    """
    try:
        if len(text) > MAX_JSON_PARTS and count_parts(text) > MAX_JSON_PARTS:
            return None
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def dump_json(value: object) -> bytes:
    """Strict JSON. Python would also write `Infinity` and halves of an emoji."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        return dump_json(json.loads(json.dumps(value), parse_constant=FINITE_NUMBERS.get))
    return text.encode(errors="replace")


def well_formed(text: str) -> str:
    """The text without halves of an emoji, which browsers and tools can send."""
    return text.encode(errors="replace").decode()


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0


def as_amount(value: object) -> float | None:
    """A price or a cost, as a number or as text. A negative one stands for "it depends"."""
    try:
        amount = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < 1e15 else None


# ==== core/messages.py: Messages, prompts and answers, in a form that belongs to no provider.

IMAGE_URL = re.compile(r"data:(image/[\w.+-]{1,100})[^,]{0,200};base64,")
INTERRUPTED = "Error: interrupted before it finished."
UNANSWERED = "The user has not answered, so the reply ended here. This was neither allowed nor refused."
# A stored chat shows an approval only as this result of that tool, so neither may be reworded.
PLAN_TOOL, PLAN_APPROVED = "propose_plan", "The user approved the plan. Carry it out."


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True)
class Trace:
    """Reasoning and signatures that a model wants back. Only their `origin` may be sent them."""

    origin: str
    data: Json


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: tuple[str, ...] = ()  # They are data URLs.
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    trace: Trace | None = None
    shown_as: str | None = None  # It is the text as later turns will have it, if that differs.
    failed: bool = False  # The call that this result answers was refused or raised an error.

    @property
    def lasting_text(self) -> str:
        return (self.text if self.shown_as is None else self.shown_as).strip()


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json
    # A tool with a grammar takes bare text, which its calls hold as "input".
    grammar: Json | None = None
    strict: bool | None = None

    @cached_property
    def text(self) -> str:
        return f"{self.name}{self.description}{self.parameters}"


@dataclass(frozen=True)
class ToolOutput:
    text: str
    images: tuple[str, ...] = ()
    failed: bool = False
    files: Sequence[Json] = ()  # This and the next are for the user, in the host's form.
    embeds: Sequence[str] = ()


@dataclass(frozen=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    parameters: Json = field(default_factory=dict)  # They have OpenAI's names.
    needs_tools: bool = False  # An API caller brought the tools, and cannot do without them.


@dataclass(frozen=True)
class Answer:
    message: Message
    finish: Literal["stop", "length", "content_filter"] = "stop"


@dataclass
class History:
    """The visible chat, and a digest of each of its prefixes."""

    messages: list[Message] = field(default_factory=list)
    # Digest n covers the first n messages.
    digests: list[str] = field(default_factory=lambda: [""])

    def extend(self, messages: Iterable[Message]) -> None:
        # Stored summaries are named by these digests: a change needs a migration.
        for message in messages:
            calls = [(call.name, call.arguments) for call in message.calls]
            facts = (message.role, message.lasting_text, message.images, calls)
            self.messages.append(message)
            self.digests.append(digest_of(self.digests[-1], *facts))


@dataclass(frozen=True)
class UserTurn:
    """One message that the user sent on this branch, commands included."""

    digest: str  # It covers the history up to and including this message.
    command: str = ""
    argument: str = ""
    is_answered: bool = False  # A command that was refused has no reply, and does not count.


def last_question(messages: Sequence[Message]) -> int:
    """The place of the user's latest message, or 0."""
    return next((n for n in reversed(range(len(messages))) if messages[n].role == "user"), 0)


def split_image(url: str) -> tuple[str, str]:
    """A data URL's media type and base64 data."""
    head, _, data = url.partition(",")
    return head.removeprefix("data:").partition(";")[0], data


def call_arguments(given: object) -> Json:
    """Arguments as an object, also when they came as JSON text or as bare text."""
    parsed = parse_json(given) if isinstance(given, str) else given
    return parsed if isinstance(parsed, dict) else {"input": given} if given else {}


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:24]}"


# ==== core/chat_format.py: Messages and tools in OpenAI's chat format, which the host and the runtime both use.

SYSTEM_ROLES = ("system", "developer")
TEXT_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def read_content(content: object) -> tuple[str, tuple[str, ...]]:
    """Text and images. An image that is only an address stays text: we fetch nothing."""
    if not isinstance(content, list):
        return well_formed(str(content or "")), ()
    texts, images = [], []
    for part in (p if isinstance(p, dict) else {"text": str(p)} for p in content):
        image = part.get("image_url")
        url = as_text(image) or as_text(as_object(image).get("url"))
        if IMAGE_URL.match(url):
            images.append(url)
        elif text := part.get("text") or url:
            texts.append(str(text))
        elif part.get("type") not in ("text", "input_text", "output_text"):
            raise PipeError(Say.bad_part, kind=part.get("type"))
    return well_formed("\n".join(texts)), tuple(images)


def read_call(call: Json) -> Call:
    function = as_object(call.get("function") or call.get("custom"))
    arguments = call_arguments(function.get("arguments", function.get("input")))
    return Call(str(call.get("id")), str(function.get("name")), arguments)


def chat_call(call: Call) -> Json:
    function = {"name": call.name, "arguments": dump_json(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def chat_message(message: Message) -> Json:
    entry: Json = {"role": message.role, "content": message.text}
    if message.role == "tool":
        entry["tool_call_id"] = message.call_id
    if message.images:
        entry["content"] = [{"type": "text", "text": message.text}] if message.text else []
        entry["content"] += [{"type": "image_url", "image_url": {"url": u}} for u in message.images]
    return entry | ({"tool_calls": list(map(chat_call, message.calls))} if message.calls else {})


def failure_result(reason: str) -> str:
    """A failed call's result, in the form that the host's own tools use."""
    return well_formed(json.dumps({"error": reason}, ensure_ascii=False))


def read_message(entry: Json) -> Message:
    text, images = read_content(entry.get("content"))
    if entry["role"] == "user":
        return Message("user", text, images)
    if entry["role"] == "tool":
        # The host hands back only a result's text, so a failure is known by its form.
        failed = text == UNANSWERED or text.startswith('{"error":')
        return Message("tool", text, call_id=str(entry.get("tool_call_id")), failed=failed)
    calls = tuple(map(read_call, as_objects(entry.get("tool_calls"))))
    return Message("assistant", text, calls=calls)


def read_system(entries: list[Json]) -> str:
    texts = (read_content(e.get("content"))[0] for e in entries if e["role"] in SYSTEM_ROLES)
    return "\n\n".join(texts)


def read_tool(entry: Json) -> ToolSpec:
    tool = as_object(entry.get("function") or entry.get("custom"))
    if not as_text(tool.get("name")):
        raise PipeError(Say.bad_tools)
    spec = ToolSpec(tool["name"], as_text(tool.get("description")), TEXT_SCHEMA)
    if "custom" in entry:
        return replace(spec, grammar=as_object(as_object(tool.get("format")).get("grammar")))
    schema = as_object(tool.get("parameters")) or {"type": "object", "properties": {}}
    return replace(spec, parameters=schema, strict=tool.get("strict"))


# ==== core/concurrency.py: Working beside the host without holding up its event loop or its threads.

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")
LARGE_BYTES = 200_000
# The host signs users in on asyncio's default pool. This one starts a thread only when none is
# idle, and has room for every reply, so that no user's work waits in line behind another's.
PIPE_THREADS = ThreadPoolExecutor(1024, thread_name_prefix="copilot-pipe")


async def in_thread(work: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(PIPE_THREADS, partial(work, *args, **kwargs))


async def in_thread_if_large(size: float, work: Callable[[], Result]) -> Result:
    """For a small piece, the way to a thread and back costs more than the work."""
    return await in_thread(work) if size > LARGE_BYTES else work()


class SharedTask(Generic[Result]):
    """One piece of work for many waiters. It goes on when they leave."""

    def __init__(self) -> None:
        self._task: asyncio.Task[Result] | None = None
        self.started_at = -math.inf

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> asyncio.Task[Result]:
        """Start the work, unless it is under way."""
        if self._task is None or self._task.done():
            self._task, self.started_at = asyncio.create_task(work()), time.monotonic()
        return self._task

    async def join(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        return await asyncio.shield(self.start(work))

    async def cancel(self) -> None:
        await cancel_all([self._task] if self._task else [])


class TaskSet:
    """Work that nobody waits for, held so that it can be ended and its failures are logged."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def add(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning("Background work of the Copilot pipe failed: %r", error)

    async def finish(self, seconds: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def cancel(self) -> None:
        await cancel_all(self._tasks)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)


async def finish_despite_stop(work: Coroutine[Any, Any, Result]) -> Result:
    """Run the work to its end. A cancellation takes effect only then."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])


# ==== core/disk.py: Files that survive a power cut, and damage that costs only the file. All of it blocks.


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def path_name(identifier: str) -> str:
    """Ordinary ids keep upstream's folder name. Others get one that cannot collide or climb."""
    plain = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", identifier)
    return identifier if plain else f"id.{short_digest(identifier)}"


def flush_to_disk(path: Path) -> os.stat_result:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes, *, is_durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        if is_durable:
            flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Readers, also those after a crash, find the old content or the new."""
    replace_file(path, content, is_durable=True)
    flush_to_disk(path.parent)


@contextlib.contextmanager
def despite_full_disk() -> Iterator[None]:
    """Go on without what cannot be written, since the user must still be able to delete."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        log.warning("The disk is full: %s", error)


def write_cache(path: Path, text: str) -> None:
    """Write what can be found out again. On a full disk the outdated text goes."""
    with despite_full_disk():
        return replace_file(path, text.encode(), is_durable=False)
    path.unlink(missing_ok=True)


def write_record(path: Path, record: BaseModel) -> None:
    write_durably(path, dump_json(record.model_dump()))


Record = TypeVar("Record", bound=BaseModel)


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """None if the file is missing or damaged. A damaged one is set aside."""
    try:
        return kind.model_validate(parse_json(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValidationError, IsADirectoryError, PermissionError) as error:
        log.warning("%s is damaged (%s) and is set aside", path, type(error).__name__)
        with contextlib.suppress(FileNotFoundError):  # Another worker was quicker.
            path.replace(path.with_name(f"damaged-{uuid.uuid4().hex[:8]}-{path.name}"))
        return None


def remove_folder(folder: Path) -> None:
    """With the system's tools, because Python's recurse and the agent can nest without end."""
    remove = ["rm", "-rf", "--", str(folder)]
    if os.path.lexists(folder) and subprocess.run(remove, capture_output=True).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", "--", str(folder)], capture_output=True)
        if complaint := subprocess.run(remove, capture_output=True, text=True, errors="replace").stderr:
            raise OSError(complaint[:300])


def try_flock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.asynccontextmanager
async def file_lock(path: Path) -> AsyncIterator[None]:
    """Shut out other replies, on any worker. Waiting holds no thread."""

    def open_lock() -> BinaryIO:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb")

    with await in_thread(open_lock) as file:
        while not try_flock(file.fileno()):  # noqa: ASYNC110  Another process sets no event.
            await asyncio.sleep(0.05)
        yield


def try_lock(resources: contextlib.ExitStack, path: Path, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock a file or a folder until the resources close or the process dies, if it is free."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o644)
    resources.callback(os.close, descriptor)
    return try_flock(descriptor, kind)


def new_scratch_folder(state_dir: Path) -> Path:
    """The folder is for one reply. The sweep removes it after an hour, unless it is locked."""
    folder = state_dir / "scratch" / uuid.uuid4().hex
    folder.mkdir(mode=0o700, parents=True)
    return folder.resolve()


# ==== core/chat_store.py: The folder of records that the pipe keeps for one user's chat.
#
# Files are replaced whole or appended to, so workers share them without a lock.


class Note(BaseModel):
    at: float = 0


@dataclass(frozen=True)
class ChatStore:
    """Every method blocks; call it in a thread."""

    folder: Path
    workspace: Path
    is_new: bool = False  # No model has answered in it yet.
    chat_id: str = ""  # It is blank for a chat that the host does not save.
    guest: str = ""  # It names the user if the chat is somebody else's.

    def read(self, name: str, kind: type[Record]) -> Record | None:
        return read_record(self.folder / f"{name}.json", kind)

    def write(self, name: str, record: BaseModel) -> None:
        write_record(self.folder / f"{name}.json", record)

    def names(self, prefix: str) -> set[str]:
        """The rest of each record's name that starts so."""
        found = (name for name in os.listdir(self.folder) if name.startswith(prefix))
        return {name.removeprefix(prefix).removesuffix(".json") for name in found}

    def first_time(self, occasion: str) -> bool:
        name = f"said-{short_digest(occasion)}"
        if first := not self.read(name, Note):
            self.write(name, Note(at=time.time()))
        return first

    def siblings(self, prefix: str) -> Iterator[Path]:
        """Find records in all of the owner's chats. A guest sees only those of this chat."""
        chats = glob.escape(self.folder.name) if self.guest else "*"
        state_dir, user = self.folder.parents[2], self.folder.parent.name
        for kind in ("chats", "unsaved"):
            root = state_dir / kind / user
            # `Path.glob` would fail if a chat were swept away meanwhile.
            found = glob.iglob(f"{chats}/{prefix}*.json", root_dir=root, include_hidden=True)
            yield from map(root.joinpath, found)

    def lock(self, subject: str) -> Path:
        """The file that this user's replies lock to take turns at something."""
        return self.folder.parents[2] / "locks" / short_digest(self.folder.parent.name + subject)


# ==== core/database.py: The database that holds the ledger. All of it blocks.

Query = Callable[[str, Json], list[Sequence[Any]]]  # It takes SQL with `:name` values.


class Database:
    """A SQLite file of our own. Inside Open WebUI, the host's database takes its place."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def table(self, name: str) -> str:
        return name

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Query]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._file)) as database, database:
            database.execute("PRAGMA journal_mode=WAL")  # A writer then holds up no reader.
            yield lambda statement, values: database.execute(statement, values).fetchall()


# ==== core/downloads.py: Reading a response within a limit.


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


# ==== core/encodings.py: The encoding of a text that somebody has saved.

# Given all encodings, chardet often takes one of these for a rare one.
# It finds most Turkish only as iso8859-9, and then names cp1254, the superset.
USUAL_ENCODINGS = "cp1252 cp1251 cp1253 cp1254 iso8859-9 cp1255 cp1256 cp874 gb18030 cp932 cp949 cp950 utf-16"
# These would spoil Western text, in which ñ becomes ń, so only their languages' users get them.
REGIONAL_ENCODINGS = {
    **dict.fromkeys(("pl", "cs", "sk", "hu", "sl", "hr", "bs", "ro"), "cp1250"),
    **dict.fromkeys(("lt", "lv", "et"), "cp1257"),
}
GOOD_BYTES_PER_STRAY = 5  # Text in another encoding is seldom so nearly UTF-8 by chance.


def encoding_of(path: str, content: bytes, language: str = "", chosen: str = "") -> str:
    """`chosen` replaces the guess unless the text is UTF-8. `path` only names it in an error."""
    readable = content.decode(errors="ignore")
    if not (stray := len(content) - len(readable.encode())):
        return "utf-8"
    beyond_ascii = len(content) - stray - len(readable.encode("ascii", "ignore"))
    # chardet rules UTF-8 out for one stray byte, which would garble all the rest.
    if not chosen and beyond_ascii > GOOD_BYTES_PER_STRAY * stray:
        return "utf-8"
    from chardet import detect

    likely = f"{USUAL_ENCODINGS} {REGIONAL_ENCODINGS.get(language[:2].lower(), '')}"
    try:
        encoding = detect(
            content,
            max_bytes=len(content),
            compat_names=False,
            prefer_superset=not chosen,
            include_encodings=[chosen] if chosen else likely.split(),
            no_match_encoding=chosen or "cp1252",
        )["encoding"]
    except ValueError:
        raise ToolError(f"{chosen} is not a known encoding.") from None
    if not encoding:
        raise ToolError(f"{path} is not text in a usual encoding.")
    if encoding == "utf-16":  # Python would write it back in this machine's byte order.
        return "utf-16-be" if content.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
    return encoding


def decoded_text(path: str, content: bytes, language: str) -> str:
    """Decode in the likeliest encoding, and refuse what is binary."""
    text = content.decode(encoding_of(path, content, language), "replace")
    if "\0" in text:
        raise ToolError(f"{path} is not text.")
    return text


# ==== core/images.py: Images at a size that every provider takes. The same image always gives the same bytes.

LONGEST_SIDE = 2_000  # This is Anthropic's limit for requests with many images.
LARGEST_IMAGE = 3_500_000  # It counts characters of base64. Anthropic takes 5 million.
KEPT_IMAGES = 32
# A chat sends its images with each message, so they are kept under their digests.
SHRUNK_IMAGES: dict[str, str] = {}


def fit_image(url: str) -> str:
    """Slow; call it in a thread. Without Pillow, which the host has, the image stays as it is."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        return url
    key = hashlib.sha256(url.encode()).hexdigest()
    if shrunk := SHRUNK_IMAGES.get(key):
        return shrunk
    packed = io.BytesIO()
    try:
        with Image.open(io.BytesIO(base64.b64decode(split_image(url)[1]))) as original:
            if len(url) <= LARGEST_IMAGE and max(original.size) <= LONGEST_SIDE:
                return url
            original.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            image = ImageOps.exif_transpose(original).convert("RGBA")
            flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
            flat.convert("RGB").save(packed, "JPEG", quality=80)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        log.debug("An image is left for the provider to judge: %r", error)
        return url
    if len(SHRUNK_IMAGES) >= KEPT_IMAGES:
        SHRUNK_IMAGES.clear()
    shrunk = f"data:image/jpeg;base64,{base64.b64encode(packed.getvalue()).decode()}"
    SHRUNK_IMAGES[key] = shrunk
    return shrunk


def with_fitted_images(message: Message) -> Message:
    images = tuple(map(fit_image, message.images))
    return message if images == message.images else replace(message, images=images)


# ==== core/markup.py: Putting outside text into Markdown, and finding tags in it, all in linear time.

THINKING_TAGS = ("<think>", "</think>")  # The host takes these blocks out of a reply's text.
ATTACHMENT_TAGS = ("<attached_files>", "</attached_files>")
SHORTEST_SECRET = 8  # Stand-in keys such as "ollama" also occur as plain words.


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


class Secrets:
    """The keys that one reply has used, so that nothing shown or logged holds one."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def add(self, secrets: Iterable[str]) -> None:
        self._known.update(secrets)

    def redact(self, text: str) -> str:
        return redact(text, sorted(self._known, key=len, reverse=True))


def fenced(text: str, language: str = "") -> str:
    """A code block that the text cannot break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def code_span(text: object) -> str:
    return f"`{' '.join(str(text).replace('`', ' ').split())}`"


def as_markdown(text: str) -> str:
    """Plain text on one line, in which the page finds no link, tag, formula or emphasis."""
    return re.sub(r"[\\`*_\[\]<>$~|#&]", r"\\\g<0>", " ".join(text.split()))


def shorten(text: str, length: int) -> str:
    """At most about `length` characters: the beginning and the end."""
    half = max(length // 2, 1)
    return text if len(text) <= length else f"{text[:half]}\n[…]\n{text[-half:]}"


def split_blocks(text: str, opening: str, closing: str) -> list[str]:
    """The text in pieces, with the blocks at the odd places.

    A pattern would search to the end of the text again from each opening that is never closed.
    """
    pieces, position = [], 0
    while (start := text.find(opening, position)) >= 0 and (end := text.find(closing, start)) >= 0:
        end += len(closing)
        pieces += [text[position:start], text[start:end]]
        position = end
    return [*pieces, text[position:]]


def without_blocks(text: str, opening: str, closing: str) -> str:
    """The text less those blocks and the white space after each."""
    first, *others = split_blocks(text, opening, closing)[::2]
    return first + "".join(piece.lstrip() for piece in others)


def without_opening_thought(text: str) -> str:
    """Some chat templates write the opening tag themselves, so that an answer only closes it."""
    thought, closing, answer = text.partition(THINKING_TAGS[1])
    is_quoted = thought.count("`") % 2 or not answer.startswith("\n")
    return answer.lstrip() if closing and not (is_quoted or THINKING_TAGS[0] in thought) else text


# ==== core/tokens.py: The one count of a prompt's size: an estimate, corrected by what the provider reported.

IMAGE_TOKENS = 1_000
MESSAGE_TOKENS = 5
# It keeps a template's fixed cost from passing for a high rate in a tiny prompt.
STEADYING_TOKENS = 500


def text_tokens(text: str) -> int:
    """Four ASCII characters, or one Chinese character, make about a token."""
    extra_bytes = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return (2 * len(text) + 3 * extra_bytes) // 8


def message_tokens(message: Message) -> int:
    calls = sum(text_tokens(f"{c.name}{c.arguments}") + 4 * MESSAGE_TOKENS for c in message.calls)
    return text_tokens(message.text) + calls + IMAGE_TOKENS * len(message.images) + MESSAGE_TOKENS


def overhead_tokens(prompt: Prompt) -> int:
    """The system prompt and the tools, which no summary can shrink."""
    tools = sum(text_tokens(tool.text) + 2 * MESSAGE_TOKENS for tool in prompt.tools)
    return text_tokens(prompt.system) + tools


def prompt_tokens(prompt: Prompt) -> int:
    return overhead_tokens(prompt) + sum(map(message_tokens, prompt.messages))


def shorten_to_tokens(text: str, tokens: int) -> str:
    while (size := text_tokens(text)) > max(tokens, MESSAGE_TOKENS):
        text = shorten(text, len(text) * tokens // size * 19 // 20 - 8)
    return text


@dataclass(frozen=True)
class TokenScale:
    """One prompt's size by our estimate and by the provider's count."""

    estimated: int = 0
    reported: int = 0

    @property
    def rate(self) -> float:
        rate = (self.reported + STEADYING_TOKENS) / (self.estimated + STEADYING_TOKENS)
        return min(max(rate, 0.4), 4.0)

    def count(self, estimate: int) -> int:
        counted = round((estimate + STEADYING_TOKENS) * self.rate) - STEADYING_TOKENS
        return max(counted, estimate // 3)


# ==== core/usage.py: What requests used and cost: one request's charge, sums of them, and one reply's usage.

RequestKind = Literal["agent", "subagents", "compaction", "tasks"]
USAGE_FIELDS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
NANO = 10**9
HIGHEST_CHARGE = 1e6  # It keeps an absurd report from overflowing the ledger's columns.


@dataclass
class Tokens:
    """One request's usage. `input` includes what was read from the cache or written to it."""

    input: int = 0
    output: int = 0
    cached: int = 0
    reasoning: int = 0
    cache_written: int = 0


@dataclass(frozen=True)
class Totals:
    """Sums over requests, in whole numbers so that they add up exactly. The names are stored."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    nano_usd: int = 0
    nano_credits: int = 0
    priced: int = 0  # This and the next two count requests.
    tokens_estimated: int = 0
    cost_estimated: int = 0

    def __add__(self, other: Totals) -> Totals:
        return Totals(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Totals) -> Totals:
        return Totals(*map(operator.sub, vars(self).values(), vars(other).values()))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usd(self) -> float:
        return self.nano_usd / NANO

    @property
    def credits(self) -> float:
        return self.nano_credits / NANO

    @property
    def unpriced(self) -> int:
        return self.requests - self.priced

    @property
    def is_cost_unknown(self) -> bool:
        """A refused request is known to be free, which says nothing of those beside it."""
        return self.unpriced > 0 and not self.nano_usd

    def for_host(self) -> Json:
        shown: Json = {name: getattr(self, name) for name in (*USAGE_FIELDS, "requests")}
        shown["cost"] = None if self.unpriced else self.usd
        if self.credits:
            shown["credits"] = self.credits
        if self.unpriced or self.cost_estimated:
            shown["cost_note"] = "Unknown" if self.unpriced else "An estimate"
        if self.tokens_estimated:
            shown["tokens_note"] = "Not reported by the provider, so an estimate"
        return shown


TOTALS_FIELDS = tuple(column.name for column in dataclasses.fields(Totals))


@dataclass(frozen=True)
class Charge:
    """One request's tokens and cost. None is unknown, which is never the same as zero."""

    tokens: Tokens
    usd: float | None = 0
    credits: float | None = None
    tokens_estimated: bool = False
    cost_estimated: bool = False

    @property
    def totals(self) -> Totals:
        return Totals(
            requests=1,
            input_tokens=self.tokens.input,
            output_tokens=self.tokens.output,
            cached_tokens=self.tokens.cached,
            reasoning_tokens=self.tokens.reasoning,
            nano_usd=round(min(self.usd or 0, HIGHEST_CHARGE) * NANO),
            nano_credits=round(min(self.credits or 0, HIGHEST_CHARGE) * NANO),
            priced=int(self.usd is not None),
            tokens_estimated=int(self.tokens_estimated),
            cost_estimated=int(self.cost_estimated),
        )


@dataclass
class PremiumRequests:
    """On a Copilot plan that counts requests. `used` and `left` are the account's."""

    this_reply: float = 0
    used: int | None = None
    left: int | None = None


@dataclass
class Usage:
    """One reply's, or one chat's."""

    parts: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    by_subagent: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    last_input: int = 0
    last_output: int = 0
    premium: PremiumRequests | None = None
    earlier: Json = field(default_factory=dict)  # The reply had shown this before Continue.

    @property
    def total(self) -> Totals:
        return sum(self.parts.values(), Totals())

    def add(self, kind: RequestKind, charge: Charge, subagent: str = "") -> None:
        self.parts[kind] += charge.totals
        if subagent:
            self.by_subagent[subagent] += charge.totals
        if kind == "agent" and charge.tokens.input:
            self.last_input, self.last_output = charge.tokens.input, charge.tokens.output

    def for_host(self, *, displayed: bool) -> Json:
        total = self.total
        usage = total.for_host() | {"total_tokens": total.tokens}
        # The host reads these two as the chat's size; API clients read them as the bill.
        usage["prompt_tokens"] = self.last_input if displayed else total.input_tokens
        usage["completion_tokens"] = self.last_output if displayed else total.output_tokens
        for kind in ("compaction", "subagents"):
            if kind in self.parts:
                usage[kind] = self.parts[kind].for_host()
        if self.by_subagent:
            usage["team"] = {name: part.for_host() for name, part in self.by_subagent.items()}
        if self.premium:
            premium = vars(self.premium).items()
            usage["premium_requests"] = {name: n for name, n in premium if n is not None}
        return added_usage(self.earlier, usage)


def added_usage(earlier: Json, later: Json) -> Json:
    """The usage of a reply that was continued, in the host's form."""
    whole, not_sums = earlier | later, {"prompt_tokens", "completion_tokens", "used", "left"}
    for name in earlier.keys() & later.keys() - not_sums:
        values = (earlier[name], later[name])
        if all(isinstance(value, dict) for value in values):
            whole[name] = added_usage(*values)
        elif all(isinstance(value, int | float) for value in values):
            whole[name] = round(sum(values), 9)
        elif None in values:
            whole[name] = None
    if whole.get("cost", 0) is None:
        whole["cost_note"] = "Unknown"
    return whole


# ==== config/parsing.py: Reading lists, sizes, switches and addresses as people really write them.

SMALLEST_WINDOW = 1_000

SWITCH_WORDS = {**dict.fromkeys(("true", "on", "yes", "1"), True), **dict.fromkeys(("false", "off", "no", "0"), False)}
# Open WebUI's editor and phones turn straight quotes into curly ones.
QUOTE_MARKS = "\"'`“”‘’"
# A list in brackets was pasted from JSON or YAML. Others may have been joined to it by commas.
PASTED_LIST = re.compile(
    rf"(?:^|(?<=,)) ?\[(?=\s*+[{QUOTE_MARKS}\]]|[^\[\],]*+,)"
    r"((?:[^\[\]]|\[[^\[\]]*+\])*+)\](?=\s*+(?:,|$))"
)
# People write exceptions so, and each would be read as one more name.
EXCEPTION_PATTERN = re.compile(
    r"(^|\s)([!^~-]|(except|excluding|exclude|without|but|not|minus|sauf|sans|außer|ausser|ohne"
    r"|excepto|exceto|salvo|menos|tranne|кроме):?(\s|$))|除了|除外",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """Undo what keyboards and clipboards add: full-width signs, invisible marks, spaces."""
    # In slices, because normalising a long run of accents costs the square of its length.
    slices = (unicodedata.normalize("NFKC", text[n : n + 128]) for n in range(0, len(text), 128))
    return re.sub("[\ufeff\u200b]", "", text if text.isascii() else "".join(slices)).strip()


def unquoted(text: str) -> str:
    return text.strip(f" {QUOTE_MARKS}")


def read_list(text: str) -> tuple[str, ...]:
    listed = PASTED_LIST.sub(r"\1", tidy(text))
    if listed.startswith(("- ", "• ")):  # Each line has a bullet.
        listed = re.sub(r"(?m)^ *[-•] ", "", listed)
    items = map(unquoted, re.split(r"[,;、\t\r\n]", listed))
    return tuple(dict.fromkeys(item for item in items if item))


def read_plain_list(name: str, text: str) -> tuple[str, ...]:
    """A list that decides what is allowed, where a misread exception would allow its subject."""
    items = read_list(text)
    if exception := next(filter(EXCEPTION_PATTERN.search, items), ""):
        raise SettingError(Say.no_exceptions, name, value=exception[:200])
    return items


def read_denied(name: str, text: str) -> tuple[str, ...]:
    """Names or keywords in lower case. A pattern would match nothing, and so withhold nothing."""
    items = read_list(text.lower())
    if pattern := next((item for item in items if re.search(r"[*|]|^[!^]|\$$", item)), ""):
        raise SettingError(Say.no_patterns, name, value=pattern[:200])
    return items


def read_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """One of the choices; the first if the value is blank."""
    choice = tidy(str(value or "")).lower() or choices[0]
    if choice not in choices:
        raise SettingError(Say.bad_choice, name, value=value, choices=", ".join(choices))
    return choice


def parameter_name(key: str) -> str:
    return tidy(key[:200]).lower().replace("-", "_").replace(" ", "_")


def read_switch(name: str, value: object) -> bool | None:
    """None means inherit."""
    word = tidy(str(value)).lower()
    if value is None or word in ("", "inherit"):
        return None
    if word not in SWITCH_WORDS:
        raise SettingError(Say.bad_choice, name, value=value, choices="on, off, inherit")
    return SWITCH_WORDS[word]


def read_windows(name: str, text: str) -> dict[str, int]:
    """`32k`, or `model=size` pairs. The key "" holds the size for every other model."""
    ungrouped = re.sub(r"(?<=\d)[,_ '](?=\d{3}(?![\w.=:/-]))", "", tidy(text))
    windows: dict[str, int] = {}
    for item in read_list(ungrouped):
        cut = max(item.rfind("="), item.rfind(":"))
        model, written = item[: max(cut, 0)].strip().lower(), item[cut + 1 :].strip().lower()
        found = re.fullmatch(r"(\d{1,12}(?:\.\d{1,6})?) *([km]?)", written)
        size = int(float(found[1]) * {"": 1, "k": 1_000, "m": 1_000_000}[found[2]]) if found else 0
        if size < SMALLEST_WINDOW or "=" in model or windows.setdefault(model, size) != size:
            raise SettingError(Say.bad_window, name, value=item[:200])
    return windows


def read_json(name: str, text: str) -> object:
    def without_conflicts(pairs: list[tuple[str, object]]) -> dict[str, object]:
        """Two entries that lack the braces between them would send one's key to the other."""
        fields = dict(pairs)
        for key, value in pairs:
            if fields[key] is not value and fields[key] != value:
                raise SettingError(Say.given_twice, name, field=key[:40])
        return fields

    try:
        return json.loads(text.strip().lstrip("\ufeff"), object_pairs_hook=without_conflicts)
    except json.JSONDecodeError as error:
        # The text may hold a secret, so name only the place.
        raise SettingError(Say.bad_json, name, line=error.lineno, column=error.colno) from None
    except (ValueError, RecursionError):  # A number or a nesting is too large for Python.
        raise SettingError(Say.bad_json, name, line=1, column=1) from None


def read_pairs(name: str, value: object) -> dict[str, str]:
    """A JSON object of names and plain values."""
    if isinstance(value, str):
        value = read_json(name, value) if tidy(value) else {}
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[\w-]+", key.strip(), re.ASCII)
        and isinstance(item, str | int | float)
        and str(item).strip().isprintable()
        for key, item in value.items()
    ):
        raise SettingError(Say.bad_pairs, name)
    return {
        key.strip(): json.dumps(item) if isinstance(item, bool) else str(item).strip() for key, item in value.items()
    }


def read_secret(name: str, text: str) -> str:
    secret = re.sub(r"(?i)^bearer\s+", "", tidy(text).strip(QUOTE_MARKS).strip())
    if not (secret.isascii() and secret.isprintable()):
        raise SettingError(Say.bad_secret, name)
    return secret


def read_base_url(name: str, text: str) -> URL:
    """The endpoint's root, also when the address of one of its routes was pasted."""
    try:
        url = URL(tidy(text).strip(QUOTE_MARKS))
        host = url.host
    except ValueError:
        raise SettingError(Say.bad_url, name) from None
    if url.scheme not in ("http", "https") or not host or url.user or url.password:
        raise SettingError(Say.bad_url, name)
    # Those are the routes of Ollama's own API.
    path = re.sub(r"^/api/(chat|generate|tags)$", "/v1", url.path.rstrip("/"))
    root = re.sub(r"(/chat)?/completions$|/(responses|messages|models)$", "", path)
    return url.with_path(root).with_query(url.query)


# ==== config/amounts.py: Reading budgets, prices and periods as people write them.

Unit = Literal["USD", "tokens", "credits"]
Period = Literal["day", "week", "month"]
NUMBER = r"\d{1,15}(?:\.\d{1,9})?|\.\d{1,9}"
BUDGET_PATTERN = re.compile(
    rf"(?P<before>\$|usd|us\$)? ?(?P<number>{NUMBER}) ?(?P<factor>k|m|million)? ?"
    r"(?P<after>\$|usd|dollars?|tokens?|(?:ai )?credits?)? ?(?:/|per|a|each|every)? ?"
    r"(?P<period>day|daily|week|weekly|month|monthly|mo)\.?"
)
# A comma between thousands, or in a group's quoted name, does not end an item.
ITEM_PATTERN = re.compile(r'(?:"[^"=:\n]{1,200}" *[=:]|(?<=\d),(?=\d{3}(?!\d))|[^,;、\t\r\n])+')
THOUSANDS_PATTERN = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[,_ '’]\d{3}){1,4}(?!\d)")
# The key is a unit's first letter.
UNITS: dict[str, Unit] = {"t": "tokens", "c": "credits", "a": "credits"}
PERIODS: dict[str, Period] = {"d": "day", "w": "week", "m": "month"}


@dataclass(frozen=True)
class Budget:
    amount: float
    unit: Unit
    period: Period


class Prices(BaseModel, frozen=True):
    """US dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None


def amount_items(text: str) -> list[str]:
    """Repeated items stay, as two groups can have the same budget. Only a blank has none."""
    items = (unquoted(" ".join(item.split())) for item in ITEM_PATTERN.findall(tidy(text)))
    return list(filter(None, items)) or list(filter(None, [tidy(text)]))


def read_budget(name: str, item: str) -> Budget:
    ungrouped = THOUSANDS_PATTERN.sub(lambda number: re.sub(r"\D", "", number[0]), item)
    found = BUDGET_PATTERN.fullmatch(ungrouped.lower())
    unit = found and (found["after"] or found["before"])
    # In much of the world "1.000" is a thousand.
    is_unclear = found and not found["factor"] and re.fullmatch(r"[1-9]\d*\.\d{3}", found["number"])
    if not found or not unit or is_unclear or (found["before"] and unit[0] in UNITS):
        raise SettingError(Say.bad_budget, name, value=item[:200])
    factor = {"k": 1_000, "m": 1_000_000}.get((found["factor"] or " ")[0], 1)
    return Budget(float(found["number"]) * factor, UNITS.get(unit[0], "USD"), PERIODS[found["period"][0]])


def read_budgets(name: str, text: str) -> list[Budget]:
    """All of them must hold. Only a blank or the word "unlimited" means no budget."""
    parts = [part for item in amount_items(text) for part in re.split(r"(?i) and | ?\+ ?", item)]
    return [read_budget(name, part) for part in parts if part.lower() != "unlimited"]


def group_key(name: str) -> str:
    return unquoted(" ".join(tidy(name).casefold().split()))


def read_group_budgets(text: str) -> dict[str, list[Budget]]:
    """By `group_key`. An item without a name belongs to the group before it."""
    groups: dict[str, list[Budget]] = {}
    group = ""
    for item in amount_items(text):
        cut = max(item.rfind("="), item.rfind(":"))
        group = group_key(item[:cut]) if cut >= 0 else group
        if not group or not unquoted(item[cut + 1 :]):
            raise PipeError(Say.bad_group_budget, value=item[:200])
        groups.setdefault(group, []).extend(read_budgets("GROUP_BUDGETS", item[cut + 1 :]))
    return groups


def read_prices(text: str) -> dict[str, Prices]:
    """`model=in/out/cached/written`, or less of it, by the id or pattern in lower case."""
    prices: dict[str, Prices] = {}
    for item in read_list(text):
        cut = max(item.rfind("="), item.rfind(":"))
        model, written = unquoted(item[: max(cut, 0)]).lower(), item[cut + 1 :].lower()
        numbers = [part.replace("usd", "").strip(f" ${QUOTE_MARKS}") for part in written.split("/")]
        if not model or len(numbers) not in (2, 3, 4) or not all(re.fullmatch(NUMBER, n) for n in numbers):
            raise PipeError(Say.bad_prices, value=item[:200])
        stated = Prices(**dict(zip(Prices.model_fields, map(float, numbers), strict=False)))
        # A comma is missing, or the model has two prices.
        if "=" in model or prices.setdefault(model, stated) != stated:
            raise PipeError(Say.bad_prices, value=item[:200])
    return prices


def period_days(period: Period, today: date) -> tuple[date, date]:
    """Its first day, and the first of the next. Weeks begin on Monday."""
    if period == "month":
        first = today.replace(day=1)
        return first, (first + timedelta(31)).replace(day=1)
    first = today - timedelta(today.weekday() if period == "week" else 0)
    return first, first + timedelta(7 if period == "week" else 1)


def read_span(text: str, today: date) -> tuple[date, date]:
    """The first and the last day of a period that a report was asked for."""
    words = " ".join(tidy(text).lower().split()).replace("today", "day").replace("yesterday", "last day")
    if found := re.fullmatch(r"(this |last )?(day|week|month)|", words):
        period = PERIODS[(found[2] or "month")[0]]
        first = period_days(period, today)[0]
        return (
            (period_days(period, first - timedelta(1))[0], first - timedelta(1))
            if found[1] == "last "
            else (first, today)
        )
    if found := re.fullmatch(r"(?:last )?([1-9]\d{0,3}) ?d(?:ays?)?", words):
        return today - timedelta(int(found[1]) - 1), today
    ends = [
        re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", end)
        for end in re.split(r" ?(?:\.\.|[\u2013\u2014]) ?| to | - | ", words)
    ]
    with contextlib.suppress(ValueError, OverflowError):  # The calendar has no such day.
        if len(ends) <= 2 and (start := ends[0]) and (end := ends[-1]):
            first, last = (date(int(e[1]), int(e[2]), int(e[3] or 1)) for e in (start, end))
            last = last if end[3] else period_days("month", last)[1] - timedelta(1)
            if first <= last:
                return first, last
    raise PipeError(Say.bad_period, value=text[:200])


def utc_today() -> date:
    return datetime.now(UTC).date()


# ==== config/endpoint_entries.py: An endpoint as it was typed: in the `BYOK_*` valves, or as an entry of
# `BYOK_ENDPOINTS`.


class EndpointEntry(BaseModel, extra="forbid", frozen=True):
    name: str = ""
    type: str = ""
    wire_api: str = ""
    base_url: str = ""
    api_key: str = ""
    bearer_token: str = ""
    headers: Any = ""
    models: str = ""
    context_window: str = ""
    azure_api_version: str = ""
    infinite_session: Any = None

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        """In JSON, a valve's comma-separated text may also be written as a list or an object."""
        if cls.model_fields[info.field_name or ""].annotation is not str:
            return value
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        text = "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")
        return text if unquoted(tidy(text)) else ""

    @classmethod
    def from_valves(cls, valves: AdminValves | PersonalValves) -> EndpointEntry:
        prefixed = {name: f"BYOK_{name.upper()}" for name in cls.model_fields}
        return cls(**{n: getattr(valves, v) for n, v in prefixed.items() if hasattr(valves, v)})

    def label(self, key: str) -> str:
        """The place where one of its fields was typed."""
        return f"BYOK_ENDPOINTS ({self.name}: {key})" if self.name else f"BYOK_{key.upper()}"

    @property
    def has_key(self) -> bool:
        return any(read_secret(self.label(k), getattr(self, k)) for k in ("bearer_token", "api_key"))


@dataclass(frozen=True, repr=False)
class HostConnection:
    """One of Open WebUI's own connections, as the admin set it up there."""

    kind: Literal["openai", "ollama"]
    index: int
    url: str
    key: str
    options: Json

    @property
    def prefix(self) -> str:
        """What the host puts before the ids of its models."""
        return f"{self.options['prefix_id']}." if self.options.get("prefix_id") else ""


def read_entry(name: str, fields: Json) -> EndpointEntry | PipeError:
    try:
        return EndpointEntry(**fields | {"name": name})
    except ValidationError as error:
        place, unknown = f"BYOK_ENDPOINTS ({name})", error.errors()[0]["loc"][0]
        choices = ", ".join(EndpointEntry.model_fields)
        return SettingError(Say.bad_field, place, value=unknown, choices=choices)


def read_named_entries(text: str) -> dict[str, EndpointEntry | PipeError]:
    """By name. An entry with a mistake holds its error, so that the others keep working."""
    try:
        listed = read_json("BYOK_ENDPOINTS", text) if tidy(text) else []
    except PipeError as failure:
        return {"BYOK_ENDPOINTS": failure}
    entries: dict[str, EndpointEntry | PipeError] = {}
    for number, given in enumerate(listed if isinstance(listed, list) else [listed], 1):
        fields = {parameter_name(k).removeprefix("byok_"): v for k, v in as_object(given).items()}
        name = tidy(str(fields.get("name") or "")).lower()
        if re.fullmatch(r"[\w .-]+", name) and name not in entries:
            entries[name] = read_entry(name, fields)
        else:
            entries[f"BYOK_ENDPOINTS #{number}"] = PipeError(Say.bad_endpoint_name, number=number)
    return entries


# ==== config/package_names.py: Reading PACKAGE_INSTALLS.

EVERY_PACKAGE = "*"
PACKAGE_WORDS = {
    **SWITCH_WORDS,
    **dict.fromkeys((EVERY_PACKAGE, "all", "any", "everything", "enabled"), True),
    **dict.fromkeys(("none", "nothing", "disabled"), False),
}
# A word of digits and dots is a version, as in "duckdb 1.1".
PACKAGE_NAME = re.compile(r"(?!v?[\d.]+$)[a-z0-9]([\w.-]*[a-z0-9])?", re.ASCII)


def project_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read_packages(text: str) -> set[str]:
    """Give the allowed names, or `EVERY_PACKAGE` alone."""
    items = read_plain_list("PACKAGE_INSTALLS", text.lower())
    for item in items:
        if item in PACKAGE_WORDS:
            is_clear = PACKAGE_WORDS[item] or len(items) == 1
        else:
            words = map(unquoted, item.split())
            is_clear = all(PACKAGE_NAME.fullmatch(w) and w not in PACKAGE_WORDS for w in words)
        if not is_clear:
            raise SettingError(Say.bad_packages, "PACKAGE_INSTALLS", value=item[:200])
    if any(map(PACKAGE_WORDS.get, items)):
        return {EVERY_PACKAGE}
    names = (unquoted(word) for item in items for word in item.split())
    return {project_name(name) for name in names if name not in PACKAGE_WORDS}


def common_packages(now: str, asked: str) -> str:
    """Keep the names that both lists allow."""
    if not (wanted := read_packages(asked)):
        return "off"
    try:
        allowed = read_packages(now)
    except SettingError:
        return now  # Such a value allows nothing, and is named where the agent would use it.
    if EVERY_PACKAGE in wanted:
        return now
    return asked if EVERY_PACKAGE in allowed else ", ".join(sorted(allowed & wanted)) or "off"


# ==== config/spelling.py: Telling a slip of the fingers from another word.


def is_within_slips(typed: str, meant: str, slips: int) -> bool:
    """A slip is a letter that is missing, extra, wrong, or swapped with the next."""
    if typed == meant or not slips or abs(len(typed) - len(meant)) > slips:
        return typed == meant
    start = len(commonprefix([typed, meant]))
    typed, meant = typed[start:], meant[start:]
    repairs = [(typed[1:], meant), (typed, meant[1:]), (typed[1:], meant[1:])]
    repairs += [(typed[2:], meant[2:])] if typed[:2] == meant[1::-1] else []
    return any(is_within_slips(*repair, slips - 1) for repair in repairs)


# ==== config/overrides.py: Valves that a workspace model or a chat sets through its parameters.

MAX_USER_VALVE = 20_000  # It is counted in characters.
LARGEST_SETTING = 10**9
# In exactly this spelling, these are parameters of Open WebUI, OpenRouter and other gateways.
PROVIDERS_OWN = ("reasoning_effort", "reasoningEffort", "debug")
LETTERS_FOR_TWO_SLIPS = 12  # Two slips can make a shorter name another word.


@dataclass(frozen=True)
class ParameterLayer:
    """The parameters of one stored model or, without a name, those of the chat itself."""

    parameters: Json
    model: str = ""
    may_widen: bool = False

    @property
    def origin(self) -> Text:
        return Text(Say.of_model, model=code_span(self.model)) if self.model else Text(Say.of_chat)


@dataclass(frozen=True)
class Override:
    valve: str
    layer: ParameterLayer
    asked: Any
    before: Any
    value: Any


def valve_named(parameter: str) -> str:
    """The valve that a parameter names, or nearly. It is blank for a provider's parameter."""
    return "" if parameter in PROVIDERS_OWN else nearest_valve(parameter_name(parameter).upper())


@lru_cache(maxsize=1_000)
def nearest_valve(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name)
    for slips in range(3 if len(letters) >= LETTERS_FOR_TWO_SLIPS else 2):
        for valve in AdminValves.model_fields:
            if is_within_slips(letters, valve.replace("_", ""), slips):
                return valve
    return ""


def read_override(name: str, given: object, origin: Text) -> Any:
    """The value as the valve's own type."""
    if not VALVE_SCOPES.get(name, SERVER_WIDE).per_chat:
        raise SettingError(Say.server_wide, name, origin=origin)  # The value may be a secret.
    items = given if isinstance(given, list) else [given]
    text = ", ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
    if len(text) <= MAX_USER_VALVE and not isinstance(given, dict):
        with contextlib.suppress(ValidationError):
            value = getattr(AdminValves.model_validate({name: tidy(text).strip(QUOTE_MARKS)}), name)
            # In much of the world "1.000" is a thousand.
            is_unclear = isinstance(value, int) and re.search(r"\.\d{3}", text)
            if isinstance(value, str) or value is None:
                return value
            if 0 <= value <= LARGEST_SETTING and not is_unclear:
                return value
    kind: Any = AdminValves.model_fields[name].annotation
    choices = ", ".join(choice for choice in get_args(kind) if isinstance(choice, str))
    wording = {bool: Say.a_switch, str: Say.a_text, int: Say.a_count}.get(kind, Say.a_number)
    expected = choices or Text(wording, length=MAX_USER_VALVE, limit=LARGEST_SETTING)
    shown = code_span(text[:100])
    raise SettingError(Say.bad_override, name, origin=origin, value=shown, expected=expected)


def read_parameter(key: str, given: object, origin: Text) -> Any:
    name = valve_named(key)
    if parameter_name(key).upper() != name:
        raise SettingError(Say.nearly_a_valve, name, typed=code_span(key[:100]), origin=origin)
    value = read_override(name, given, origin)
    if VALVE_SCOPES[name] is PACKAGE_LIST:
        try:
            read_packages(value)
        except SettingError as error:
            raise SettingError(Say.bad_parameter, name, origin=origin, cause=error.text) from None
    return value


def apply_layer(valves: AdminValves, layer: ParameterLayer) -> list[Override]:
    """Two spellings of one name both count, the later on top of the earlier."""
    overrides, values = [], dict[str, Any]()
    for key, given in layer.parameters.items():
        name = valve_named(key)
        if name and given is not None and str(given).strip().lower() not in ("", "inherit"):
            asked, scope = read_parameter(key, given, layer.origin), VALVE_SCOPES[name]
            now = values.get(name, getattr(valves, name))
            narrow = common_packages if scope is PACKAGE_LIST else scope.narrow
            values[name] = asked if layer.may_widen else narrow(now, asked)
            overrides.append(Override(name, layer, asked, now, values[name]))
    return overrides


# ==== config/settings.py: The one place where the settings of the admin, the model, the chat and the user are merged.

STATE_VERSION = 1
GITHUB_COM = URL("https://github.com")
UPSTREAM_DATA_DIR = "/app/backend/data"
ToolSwitch = Literal[
    "ENABLE_AGENT_TOOLS",
    "ENABLE_OPENWEBUI_TOOLS",
    "ENABLE_OPENAPI_SERVER",
    "ENABLE_MCP_SERVER",
    "ENABLE_GITHUB_TOOLS",
    "ENABLE_OPENWEBUI_SKILLS",
]


class SignIn(BaseModel, frozen=True):
    """A user's sign-in to GitHub. One that has ended has no token, and is not replaced unasked."""

    login: str = ""
    access_token: str = Field(default="", repr=False)
    refresh_token: str = Field(default="", repr=False)  # Only a token that expires has one.
    expires_at: float = 0


@dataclass(frozen=True, repr=False)
class Settings:
    admin: AdminValves  # The overrides have been applied to these.
    data_dir: Path
    user: PersonalValves = field(default_factory=PersonalValves)
    layers: tuple[ParameterLayer, ...] = ()  # The models' come first, and the chat's last.
    overrides: tuple[Override, ...] = ()
    private_paths: tuple[Path, ...] = ()  # The host keeps secrets and users' data there.
    sign_in: SignIn | None = None

    def __post_init__(self) -> None:
        for name, value in self.user:
            if isinstance(value, str) and len(value) > MAX_USER_VALVE:
                raise SettingError(Say.valve_too_long, name, limit=MAX_USER_VALVE)

    def under(self, layer: ParameterLayer) -> Settings:
        """These settings with a model's or a chat's parameters laid over them."""
        overrides = apply_layer(self.admin, layer)
        admin = self.admin.model_copy(update={o.valve: o.value for o in overrides})
        layers = (*self.layers, layer)
        return replace(self, admin=admin, layers=layers, overrides=(*self.overrides, *overrides))

    @property
    def shared(self) -> Settings:
        """The admin's valves alone. Whatever serves more than one chat must use these."""
        admin = self.admin.model_copy(update={o.valve: o.before for o in reversed(self.overrides)})
        return Settings(admin, self.data_dir, private_paths=self.private_paths)

    @cached_property
    def named_entries(self) -> dict[str, EndpointEntry | PipeError]:
        return read_named_entries(self.admin.BYOK_ENDPOINTS)

    @property
    def github_url(self) -> URL:
        host = tidy(self.admin.GH_HOST).lower().strip(QUOTE_MARKS) or str(GITHUB_COM)
        return read_base_url("GH_HOST", host if "://" in host else f"https://{host}").origin()

    @property
    def has_source(self) -> bool:
        """Whether the admin has named anywhere to get models from."""
        admin = self.admin
        valves = (admin.GH_TOKEN, admin.GH_CLIENT_ID, admin.BYOK_BASE_URL, admin.HOST_MODELS)
        return bool(self.named_entries) or any(map(tidy, valves))

    def ceiling(self, valve: Literal["MAX_MULTIPLIER", "MAX_PRICE"], *, own_seat: bool) -> float:
        """The admin's guards the admin's money, and so does not bind a user's own Copilot seat."""
        sides = [self.user] if own_seat else [self.user, self.admin]
        ceilings = (getattr(side, valve) for side in sides)
        return min((ceiling for ceiling in ceilings if ceiling is not None), default=math.inf)

    @cached_property
    def admin_prices(self) -> dict[str, Prices]:
        return read_prices(self.admin.BYOK_PRICES)

    @cached_property
    def excluded_keywords(self) -> tuple[str, ...]:
        return read_denied("EXCLUDE_KEYWORDS", f"{self.admin.EXCLUDE_KEYWORDS},{self.user.EXCLUDE_KEYWORDS}")

    @property
    def disabled_skills(self) -> tuple[str, ...]:
        return read_denied("DISABLED_SKILLS", f"{self.admin.DISABLED_SKILLS},{self.user.DISABLED_SKILLS}")

    @property
    def reasoning_effort(self) -> str:
        return self.user.REASONING_EFFORT or self.admin.REASONING_EFFORT

    @property
    def show_thinking(self) -> bool:
        chose = "SHOW_THINKING" in self.user.model_fields_set
        return (self.user if chose else self.admin).SHOW_THINKING

    @property
    def debug(self) -> bool:
        return self.admin.DEBUG or self.user.DEBUG

    @property
    def timeout(self) -> int | None:
        return self.admin.TIMEOUT if self.admin.TIMEOUT > 0 else None

    @property
    def tool_timeout(self) -> int | None:
        return self.admin.TOOL_TIMEOUT if self.admin.TOOL_TIMEOUT > 0 else None

    @property
    def session_modes(self) -> set[str]:
        """Both sides' choices hold: a user can add a check, not take the admin's away."""
        return {*read_list(self.admin.SESSION_MODE), self.user.SESSION_MODE}

    @cached_property
    def pipe_dir(self) -> Path:
        return self._folder(self.admin.COPILOTSDK_CONFIG_DIR, ".copilot") / "pipe"

    @property
    def state_dir(self) -> Path:
        return self.pipe_dir / f"v{STATE_VERSION}"

    @property
    def skills_dir(self) -> Path:
        default = "cache/copilot-openwebui-skills"
        return self._folder(self.admin.OPENWEBUI_SKILLS_SHARED_DIR, default) / "shared"

    def allows(self, switch: ToolSwitch) -> bool:
        """A user can narrow an ENABLE_* valve, not widen it."""
        return bool(getattr(self.admin, switch) and getattr(self.user, switch))

    def _folder(self, value: str, default: str) -> Path:
        """Upstream stored its Docker paths as values, also on hosts that are not in Docker."""
        text = value.strip().rstrip("/")
        if text in ("", f"{UPSTREAM_DATA_DIR}/{default}"):
            text = default
        return self.data_dir / Path(text).expanduser()


# ==== config/environment.py: The environment of the programs that the pipe starts.

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
INHERITED_VARIABLES = (
    *("LANG", "TZ", "NO_PROXY", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")


def agent_environment(settings: Settings) -> dict[str, str]:
    """The variables of the runtime and of commands: a few of the host's, and the admin's."""
    environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
    environment |= {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    if authority := os.environ.get("AIOHTTP_CLIENT_SSL_CERT_FILE"):
        environment["NODE_EXTRA_CA_CERTS"] = authority
    for name in filter(os.environ.get, PROXY_VARIABLES):
        # The agent's shell inherits this environment, so a proxy's password stays out.
        proxy = os.environ[name]
        environment[name] = str(URL(proxy if "://" in proxy else f"http://{proxy}").with_user(None))
    return environment | read_pairs("CUSTOM_ENV_VARS", settings.admin.CUSTOM_ENV_VARS)


# ==== providers/sources.py: Sources of models: where a request goes, with which credential, and so who pays.

WireName = Literal["completions", "responses", "anthropic", "ollama"]
WIRE_PATHS: dict[WireName, str] = {
    "completions": "chat/completions",
    "responses": "responses",
    "anthropic": "messages",
    "ollama": "api/chat",
}


class Payer(Enum):
    """The owner of the credential that is sent. It is set only where the credential is chosen."""

    ADMIN = "admin"
    USER = "user"


@dataclass(frozen=True)
class CopilotAccount:
    token: str = field(repr=False)
    payer: Payer
    login: str = ""  # A sign-in has it, and keeps it when its token is refreshed.
    label = "GitHub Copilot"

    @property
    def secrets(self) -> list[str]:
        return [self.token]

    @property
    def identity(self) -> str:
        return digest_of(self.login or self.token)


@dataclass(frozen=True)
class Endpoint:
    name: str  # It is blank for the endpoint that BYOK_BASE_URL names.
    dialect: str
    wire: WireName
    root: URL = field(repr=False)
    # They hold the credential, and templates that are yet to be filled.
    headers: dict[str, str] = field(repr=False)
    payer: Payer
    models: tuple[str, ...] = ()
    windows: dict[str, int] = field(default_factory=dict)
    azure_api_version: str = ""
    compaction: bool | None = None
    is_at_users_address: bool = False
    addresses: tuple[str, ...] | None = None  # Only these are connected to. None allows any.
    connection: HostConnection | None = None

    @property
    def host_prefix(self) -> str:
        """What the host puts before the ids of this connection's models."""
        return self.connection.prefix if self.connection else ""

    @property
    def label(self) -> str:
        return self.name or self.root.host_port_subcomponent or ""

    @property
    def secrets(self) -> list[str]:
        return header_secrets(self.headers) + list(self.root.query.values())

    @property
    def identity(self) -> str:
        """Differs between credentials, so that nothing learnt or listed with one serves another."""
        return digest_of(self.dialect, self.wire, str(self.root), self.headers)

    def url(self, path: str) -> URL:
        return self.root.joinpath(path, encoded=True).with_query(self.root.query)

    def ollama_url(self, path: str) -> URL:
        """Ollama's own API lies beside its imitation of OpenAI's."""
        base = self.root.path.rstrip("/").removesuffix("/v1")
        return self.root.with_path(f"{base}/{path}", keep_query=True)

    def inference_url(self, model: str, wire: WireName) -> URL:
        path = WIRE_PATHS[wire]
        if wire == "ollama":
            return self.ollama_url(path)
        if self.dialect != "azure":
            return self.url(path)
        if not self.azure_api_version:
            return self.url(f"openai/v1/{path}").without_query_params("api-version")
        if wire == "completions":
            path = f"deployments/{quote(model, safe='')}/{path}"
        return self.url(f"openai/{path}").update_query({"api-version": self.azure_api_version})


Source = CopilotAccount | Endpoint


def header_secrets(headers: dict[str, str]) -> list[str]:
    return [value.removeprefix("Bearer ") for value in headers.values()]


# ==== providers/profiles.py: A model's abilities and quirks, as data.
#
# They come from the table here, then the model list, then what the endpoint has refused.

EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Profile(BaseModel, frozen=True):
    wire: WireName | None = None  # It is set if the model needs another route than its endpoint's.
    window: int | None = None
    output_limit: int | None = None
    sees_images: bool = True
    max_images: int | None = None
    calls_tools: bool = True
    streams: bool = True
    reasons: bool | None = None
    efforts: tuple[str, ...] | None = None  # With None, any effort that is asked for is sent.
    adaptive_thinking: bool = False
    thinks_unasked: bool = False  # It then hides its thinking, unless a summary is asked for.
    opens_in_thought: bool = False  # Its template writes `<think>`, and the answer only closes it.
    tools_need_no_effort: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    call_ids: Literal["plain", "nine_characters", "verbatim"] = "plain"
    has_system_role: bool = True
    answers_every_result: bool = False  # No user message may follow a tool's result.
    needs_reasoning: bool = False
    needs_signature: bool = False
    cuts_prompts: bool = False  # It answers from part of a prompt that is too long.
    served_as: str = ""  # Its replies name this model, as those of an Azure deployment do.
    refused_fields: tuple[str, ...] = ()
    refused_tools: tuple[str, ...] = ()  # They are digests, so that a mended tool is tried again.
    # Each field was refused only beside the parameters of this digest, which may be the cause.
    refused_beside: tuple[tuple[str, str], ...] = ()

    def changed(self, changes: ProfileChanges) -> Self:
        return self.model_copy(update=changes.model_dump()) if changes else self

    def for_parameters(self, parameters: Json) -> Self:
        given = digest_of(parameters) if self.refused_beside else ""
        names = (name for name, beside in self.refused_beside if beside == given)
        return self.changed(ProfileChanges(refused_fields=(*self.refused_fields, *names)))

    def refuses(self, tool: ToolSpec) -> bool:
        return bool(self.refused_tools) and digest_of(tool.text) in self.refused_tools

    def effort(self, wanted: str | None) -> str | None:
        """The deepest supported level that is not above the wanted one, else the lightest."""
        if self.efforts is None or not wanted:
            return wanted
        supported = [level for level in EFFORT_ORDER if level in self.efforts]
        if not supported or wanted not in EFFORT_ORDER:
            return None
        within = EFFORT_ORDER[: EFFORT_ORDER.index(wanted) + 1]
        return next((level for level in reversed(supported) if level in within), supported[0])


class ProfileChanges(Profile, frozen=True):
    """Only the fields that were named count. The others are left as they are."""

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)

    @model_serializer
    def _named_fields(self) -> Json:
        return {name: getattr(self, name) for name in self.model_fields_set}


NO_SAMPLING = ("temperature", "top_p", "top_k")
MISTRAL_RULES = ProfileChanges(call_ids="nine_characters", answers_every_result=True)
# Each pattern is tried on the model's name without its owner. A later row overrides an earlier.
# A row only saves a refused request: `corrections` learns the same from the endpoint's answer.
KNOWN_MODELS: tuple[tuple[str, ProfileChanges], ...] = (
    (r"(chat)?gpt-[34]", ProfileChanges(reasons=False)),
    (r"o\d|gpt-[5-9]", ProfileChanges(reasons=True, limit_field="max_completion_tokens")),
    (r"gpt-[\d.]+-chat", ProfileChanges(reasons=False)),
    (r"claude-3-7|claude-[a-z]+-[4-9]", ProfileChanges(output_limit=32_000)),
    (r"claude-(sonnet|opus)-4[.-][6-9](?!\d)", ProfileChanges(adaptive_thinking=True)),
    (r"claude-opus-4[.-][7-9](?!\d)", ProfileChanges(refused_fields=NO_SAMPLING)),
    (
        r"claude-[a-z]+-[5-9](?!\d)",
        ProfileChanges(adaptive_thinking=True, thinks_unasked=True, refused_fields=NO_SAMPLING),
    ),
    (r"(open-)?(mi[sxn]|code|dev|magi|pix)[a-z]*tral", MISTRAL_RULES),
    (r"kimi", ProfileChanges(call_ids="verbatim")),
    (r"deepseek-(reasoner|v4)", ProfileChanges(needs_reasoning=True)),
)


def known_profile(model: str) -> Profile:
    name = model.lower().rpartition("/")[2][:100]
    name = re.sub(r"^([a-z-]+\.){1,2}(?=[a-z])", "", name)  # Bedrock's is like `us.anthropic.`.
    profile = Profile()
    for pattern, changes in KNOWN_MODELS:
        profile = profile.changed(changes) if re.match(pattern, name) else profile
    return profile


# ==== providers/routes.py: A route: one model at one source.

OUTPUT_RESERVE = 8_192
ASSUMED_WINDOW = 128_000


class Model(BaseModel, frozen=True):
    """What a source lists of a model."""

    id: str
    name: str = ""
    abilities: ProfileChanges = ProfileChanges()
    multiplier: float | None = None
    token_prices: Json = {}  # These are Copilot's, in credits.
    prices: Prices | None = None


@dataclass(frozen=True)
class Route:
    model: Model
    source: Source
    profile: Profile
    auto_token: str = field(default="", repr=False)  # GitHub issues it when `auto` chooses a model.

    @classmethod
    def to(cls, model: Model, source: Source) -> Route:
        profile = known_profile(model.id).changed(model.abilities)
        windows = source.windows if isinstance(source, Endpoint) else {}
        if window := windows.get(model.id.lower()) or windows.get(""):
            profile = profile.changed(ProfileChanges(window=window))
        return cls(model, source, profile)

    def changed(self, changes: ProfileChanges) -> Route:
        return replace(self, profile=self.profile.changed(changes))

    @property
    def endpoint(self) -> Endpoint | None:
        return self.source if isinstance(self.source, Endpoint) else None

    @property
    def is_byok_model(self) -> bool:
        return self.endpoint is not None

    @property
    def github_token(self) -> str:
        return self.source.token if isinstance(self.source, CopilotAccount) else ""

    @property
    def is_at_users_address(self) -> bool:
        return bool(self.endpoint and self.endpoint.is_at_users_address)

    @property
    def host_id(self) -> str:
        """The id by which the host knows the model, if it is on one of the host's connections."""
        return (self.endpoint.host_prefix if self.endpoint else "") + self.model.id

    @property
    def payer(self) -> Payer:
        return self.source.payer

    @property
    def wire(self) -> WireName:
        return self.profile.wire or (self.endpoint.wire if self.endpoint else "completions")

    @cached_property
    def identity(self) -> str:
        return digest_of(self.source.identity, self.model.id)

    @property
    def window(self) -> int:
        return self.profile.window or ASSUMED_WINDOW

    @property
    def limit(self) -> int:
        """The tokens that a chat may fill. Copilot lists that; others list the whole window."""
        return prompt_limit(self.window) if self.is_byok_model else self.window


def prompt_limit(window: int) -> int:
    """A window less the room for the answer."""
    return window - min(OUTPUT_RESERVE, window // 4)


# ==== providers/refusals.py: What a provider's error means. It reads the same as a status, a 200 body or an event.

ERROR_BYTES = 65_536
LONGEST_WORDS = 600
JUDGED_CHARACTERS = 4_000
# An error that names no status gets the first of these that fits.
ERROR_STATUSES = {
    "rate_limit|resource_exhausted|too_many_requests|limit_requests|throttl": 429,
    "authentication|api_key": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "invalid|bad_request": 400,
    "overloaded": 529,
    "unavailable|over_capacity": 503,
    "server_(had_an_)?error|api_error|internal": 500,
    "upstream": 502,
    "timeout": 504,
}
# What follows these keys is quoted from the chat, and could say anything.
QUOTATION = re.compile(r"""(?s),\s?\\{0,7}["'](failed_generation|input)\\{0,7}["']:.*""")
NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|credit balance|no credit|out of credits|"
    r"budget[_ ](has been )?exceeded|billing_(error|hard_limit)|quota_exceeded|"
    r"n't have any credits|specified API usage limits",
    re.I,
)
WRONG_KEY = re.compile(r"api[_ -]?key (is )?(not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key", re.I)
MODERATED = re.compile(r"moderation|flagged", re.I)
RATE_LIMITED = re.compile(r"rate[_ -]?limit|per (minute|hour|day)\b|\bTP[MD]\b|tokens, please wait", re.I)
TOO_LONG = re.compile(
    r"(exceed|maximum|longer|larger|greater|too long|overflow|fit).{0,80}context[ "
    r"_-]?(length|window|size|limit)|"
    r"context[ _-]?(length|window|size|limit).{0,80}(exceed|only|overflow|is full|"
    r"too)|prompt is too long|max_prompt_tokens|"
    r"(prompt|input) token count|input (is )?too long|maximum (prompt|model|sequence) length|"
    r"reduce the length|model token limit|max[_-]model[_-]len|too many (input )?tokens|"
    r"(prompt|input)\b[^\"]{0,60}tokens[^\"]{0,40}(at most|exceeds|must be <=)|"
    r"range of input length|(prompt|input)( length( \d+)?)? exceeds|exceed max message tokens|"
    r"too many images|too much media|at most [1-9]\d? image|request (entity )?too large",
    re.I,
)
TOO_MANY_IMAGES = re.compile(r"too many images|too much media|at most \d+ image", re.I)
STATED_WINDOW = re.compile(
    r"(?:length is(?: only)?|length of|limit of|context size \(|allowed \(|\d(?: tokens)? > |"
    r"at most|max_total_tokens=|input length should be \[1,) ?(\d{4,9})\b",
    re.I,
)
STATED_SIZE = re.compile(
    r"(\d{1,9}) in the messages|(?:request|prompt) (?:has|contains) (\d{1,9}) (?:input )?tok|"
    r"context limit: (\d{1,9}) \+|(?:resulted in|too long:|request \(|count \(|count of) ?(\d{1,9})"
)


class RefusalKind(Enum):
    """Each has the class of error that it becomes, and that error's text."""

    QUOTA = SourceError, Say.refused_quota
    RATE = SourceError, Say.refused_rate
    KEY = KeyRefusedError, Say.refused_key
    ADDRESS = NoSuchRouteError, Say.refused_address
    REQUEST = SourceError, Say.refused_request
    OUTPUT_LIMIT = SourceError, Say.refused_output
    SERVER = SourceError, Say.refused_other
    TOO_LONG = SourceError, Say.too_long


class Refusal(Exception):
    """A provider's error, not yet judged."""

    def __init__(self, status: int, text: str, retry_after: int | None = None) -> None:
        super().__init__(status)
        self.status, self.retry_after = status, retry_after
        self.words = provider_words(text)
        # The raw text has the error's code and type.
        judged = (self.words, text[:JUDGED_CHARACTERS])
        self.evidence = " ".join(QUOTATION.sub("", part) for part in judged)
        self._fields = as_object(as_object(parse_json(text)).get("error"))

    @classmethod
    def in_reply(cls, error: object) -> Refusal:
        """An error that came with status 200, given the status that it would have had."""
        fields = as_object(error)
        numbers = (as_count(fields.get(key)) for key in ("code", "status", "status_code"))
        text = dump_json({"error": error})[:ERROR_BYTES].decode(errors="replace")
        names = " ".join(as_text(fields.get(key)) for key in ("code", "type", "status"))
        by_name = named_status(names) or named_status(provider_words(text)) or 400
        status = next((number for number in numbers if 400 <= number < 600), by_name)
        return cls(status, text)

    @property
    def kind(self) -> RefusalKind:
        if self.status == 402 or NO_CREDIT.search(self.evidence):
            return RefusalKind.QUOTA
        if self.status == 429 or RATE_LIMITED.search(self.evidence):
            return RefusalKind.RATE
        if self.status == 403 and MODERATED.search(self.evidence):
            return RefusalKind.REQUEST
        if self.status in (401, 403, 407) or WRONG_KEY.search(self.evidence):
            return RefusalKind.KEY
        if self.status == 413 or (self.status <= 500 and TOO_LONG.search(self.evidence)):
            return RefusalKind.OUTPUT_LIMIT if self._blames_output else RefusalKind.TOO_LONG
        if self.status in (404, 405) or self.status < 400:
            return RefusalKind.ADDRESS
        return RefusalKind.SERVER if self.status == 408 or self.status >= 500 else RefusalKind.REQUEST

    @property
    def _blames_output(self) -> bool:
        """Whether the room that was asked for the answer is too much, and the chat is not."""
        if not re.search(r"max_(\w+_)?tokens|in the completion|output tokens", self.words):
            return False
        window, size = self.stated_sizes
        # Past the limit, vLLM stops counting and names a lower bound.
        if floor := re.search(r"contains at least (\d{1,9})", self.words):
            size = int(floor[1])
        if window and size:
            return size <= prompt_limit(window)
        return not re.search(r"(?i)prompt|input|message|request too large", self.words)

    @property
    def stated_sizes(self) -> tuple[int | None, int | None]:
        """The window and the prompt's size."""
        words = re.sub(r"(?<=\d),(?=\d{3})", "", self.words)
        window, size = STATED_WINDOW.search(words), STATED_SIZE.search(words)
        return int(window[1]) if window else None, int(size[size.lastindex or 0]) if size else None

    @property
    def is_retryable(self) -> bool:
        """Whether the same request may succeed a moment later."""
        is_limited = self.kind is RefusalKind.RATE and self.status != 413
        return is_limited or self.kind is RefusalKind.SERVER

    def error(self, source: str, secrets: Collection[str] = ()) -> PipeError:
        words = redact(self.words, secrets)
        if self.kind is RefusalKind.TOO_LONG:
            detail = f"{source} ({self.status}): {words}"
            if TOO_MANY_IMAGES.search(words):
                return TooLongError(detail, *self.stated_sizes, "images")
            return TooLongError(detail, *self.stated_sizes, "bytes" if self.status == 413 else "tokens")
        error_class, key = self.kind.value
        failure: PipeError = error_class(key, source, status=self.status, words=words)
        labels = {key: redact(as_text(self._fields.get(key)), secrets) for key in ("type", "code")}
        failure.labels = {k: v for k, v in labels.items() if re.fullmatch(r"[\w.-]{1,80}", v)}
        failure.retry_after = self.retry_after
        return failure.with_status(self.status if self.status >= 400 else 502)


def named_status(words: str) -> int | None:
    name = "_".join(words.lower().split())
    return next((status for kind, status in ERROR_STATUSES.items() if re.search(kind, name)), None)


def provider_words(text: str, depth: int = 3) -> str:
    """The cause in plain words, from wherever the provider or a proxy before it put them."""
    found = parse_json(text)
    if found is None:
        found = page_words(text) if text.lstrip().startswith("<") else text
    while isinstance(found, dict | list) and (inner := inner_error(found)):
        if depth and (raw := as_object(as_object(found).get("metadata")).get("raw")):
            return provider_words(as_text(raw) or json.dumps(raw), depth - 1)
        found = inner
    return " ".join(well_formed(str(found)).split())[:LONGEST_WORDS]


def inner_error(found: Json | list[Any]) -> object:
    if isinstance(found, list):
        findings = [  # A validator lists its findings, each with its place.
            f"{'.'.join(map(str, item.get('loc') or ()))}: {item['msg']}"
            for item in as_objects(found)
            if "msg" in item and isinstance(item.get("loc", []), list)
        ]
        return "; ".join(findings) or (found[0] if found else None)
    return next(filter(None, map(found.get, ("message", "error", "detail", "msg", "errors"))), None)


def page_words(page: str) -> str:
    page = re.sub(r"(?i)</?(style|script)", lambda tag: tag[0].lower(), page)
    for tag in ("style", "script"):
        page = without_blocks(page, f"<{tag}", f"</{tag}>")
    return html.unescape(" ".join(re.sub(r"<[^<>]*>", " ", page).split())[:LONGEST_WORDS])


# ==== providers/http.py: The HTTP client that all requests to providers share.

CONNECT_SECONDS = 15


def new_http_session(tls: ssl.SSLContext | bool) -> aiohttp.ClientSession:
    """Follows the host's proxy variables. Users share it, so it keeps no cookies."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        # Looking for a proxy costs each request two trips to a thread.
        trust_env=bool(urllib.request.getproxies()),
    )


async def read_refusal(response: aiohttp.ClientResponse, secrets: Iterable[str]) -> Refusal:
    text = (await read_at_most(response, ERROR_BYTES)).decode(errors="replace")
    wait = seconds_until(response.headers.get("retry-after", ""))
    return Refusal(response.status, redact(text, secrets), wait)


def seconds_until(retry_after: str) -> int | None:
    """The header gives seconds or a date."""
    if moment := parsedate_tz(retry_after):
        with contextlib.suppress(ValueError, OverflowError):  # No calendar has such a year.
            return max(math.ceil(mktime_tz(moment) - time.time()), 0)
    return as_count(retry_after) if retry_after.isdecimal() else None


def network_error(source: str, error: Exception) -> PipeError:
    # Only a connector's error is sure to name no more than the host and the cause.
    cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
    detail = Text(Say.no_answer_in_time) if isinstance(error, TimeoutError) else cause
    return UnreachableError(Say.unreachable, source, detail=detail)


# ==== providers/addresses.py: Where a user's own endpoint may lead: to public addresses, and to hosts that the admin
# lists.
#
# Its name is looked up once for a reply, and every request goes to the addresses that were judged.

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
NAT64 = ipaddress.ip_network("64:ff9b::/96")
GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
# Python takes some of these for global, but Azure and Oracle serve a machine's metadata there.
CLOUD_NETWORKS = (ipaddress.ip_network("168.63.129.16"), ipaddress.ip_network("192.0.0.0/24"))


def is_public(address: IPAddress) -> bool:
    if address in NAT64:
        return is_public(ipaddress.IPv4Address(address.packed[-4:]))
    if address.version == 6 and (address not in GLOBAL_IPV6 or address.sixtofour):
        return False
    is_clouds = any(address in network for network in CLOUD_NETWORKS)
    return address.is_global and not address.is_multicast and not is_clouds


def is_this_machine(address: IPAddress) -> bool:
    """A socket can be bound only to one of the machine's own addresses."""
    family = AF_INET if address.version == 4 else AF_INET6
    with contextlib.suppress(OSError), new_socket(family) as probe:
        probe.bind((str(address), 0))
        return True
    return False


async def look_up_host(url: URL) -> list[IPAddress]:
    """The host's addresses, IPv4 first. There are none if this server cannot find them."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, None)
    except (OSError, ValueError):
        return []
    given = (ipaddress.ip_address(entry[4][0]) for entry in found)
    plain = dict.fromkeys(getattr(address, "ipv4_mapped", None) or address for address in given)
    return sorted(plain, key=lambda address: address.version)


def server_names(url: URL, addresses: list[IPAddress]) -> set[str]:
    """Two spellings of one server share one of these. Public HTTPS sites share addresses too."""
    private = {"" if is_this_machine(a) else str(a) for a in addresses if not is_public(a)}
    public = map(str, addresses if url.scheme == "http" else ())
    return {str(url.raw_host).rstrip("."), *private, *public}


def pinned_endpoint(endpoint: Endpoint, addresses: list[IPAddress], listed: str) -> Endpoint:
    """Raises unless users may reach all of these addresses."""
    root, networks = endpoint.root, []
    for entry in re.findall(r'[^\s"“”]+', " ".join(read_plain_list("USER_ENDPOINT_HOSTS", listed))):
        try:
            networks.append(ipaddress.ip_network(entry, strict=False))
        except ValueError:
            host = read_base_url("USER_ENDPOINT_HOSTS", entry if "//" in entry else f"http://{entry}")
            if host.explicit_port not in (None, root.port):
                continue
            if host.host == root.host:
                return replace(endpoint, addresses=None)  # The admin vouches for the name.
            networks += (ipaddress.ip_network(a) for a in addresses if str(a) == host.host)
    # A name without an address gets the same answer, so that nobody learns which names exist.
    if not addresses or not all(is_public(a) or any(a in n for n in networks) for a in addresses):
        raise PipeError(Say.private_endpoint, source=endpoint.label).with_status(403)
    return replace(endpoint, addresses=tuple(map(str, addresses)))


def address_guard(source: Source) -> list[aiohttp.ClientMiddlewareType]:
    """A proxy too is given the address in place of the name, so that it looks up nothing anew."""
    if not isinstance(source, Endpoint) or (addresses := source.addresses) is None:
        return []

    async def connect(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if "authorization" not in source.headers:  # aiohttp adds one from the server's .netrc.
            request.headers.popall("authorization", None)
        request.server_hostname = source.root.raw_host
        failure: Exception = PipeError(Say.private_endpoint, source=source.label)
        for address in addresses:
            request.url = request.url.with_host(address)
            try:
                return await send(request)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                failure = error
        raise failure

    return [connect]


# ==== providers/event_stream.py: Cutting a reply's bytes into events: server-sent events, JSON lines, or one whole
# body.

MAX_EVENT_BYTES = 32_000_000
STREAM_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")


class EventSplitter:
    def __init__(self, *, json_lines: bool = False) -> None:
        self._json_lines = json_lines
        self._unfinished = bytearray()
        self._after_return = False
        self._is_error = False  # The current event's name says so.
        self._data = bytearray()  # An event's data can be spread over several lines.
        self.other_text = bytearray()  # What is no event is a whole JSON body, or a proxy's page.

    @property
    def held_bytes(self) -> int:
        return len(self._unfinished) + len(self._data) + len(self.other_text)

    def feed(self, chunk: bytes) -> Iterator[Json | None]:
        """The events that this chunk completes. None stands for `[DONE]`."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            # A chunk can begin with the other half of the last one's line break.
            is_half = self._after_return and not self._unfinished and chunk.startswith(b"\n")
            self._after_return = chunk.endswith(b"\r")
            lines = bytes(self._unfinished + chunk[is_half:end]).splitlines()
            self._unfinished.clear()
            for line in lines:
                yield from self._read_line(line.removeprefix(b"\xef\xbb\xbf"))
        self._unfinished += chunk[end:]

    def finish(self) -> Iterator[Json | None]:
        yield from self.feed(b"\n")
        yield from self._flush()
        whole = parse_json(bytes(self.other_text))
        yield from as_objects(whole if isinstance(whole, list) else [whole])

    def _read_line(self, line: bytes) -> Iterator[Json | None]:
        is_data = line.startswith((b"data:", b"error:"))
        data = line.partition(b":")[2].strip() if is_data else line
        if data == b"[DONE]":
            yield from self._flush()
            yield None
        elif (is_data or self._json_lines) and not self._data and isinstance(event := parse_event(data), dict):
            yield as_error(event) if self._is_error or line.startswith(b"error:") else event
        elif is_data:
            self._data += data
        elif not line or line.startswith(b"event:"):
            yield from self._flush()
            self._is_error = line.partition(b":")[2].strip() == b"error"
        elif not line.startswith(STREAM_FIELDS):
            self.other_text += line + b" "

    def _flush(self) -> Iterator[Json]:
        if data := bytes(self._data):
            event = parse_event(data)
            if self._is_error:
                event = as_error(event or data.decode(errors="replace"))
            yield from as_objects([event])
        self._data.clear()


def as_error(event: object) -> Json:
    """The event in the shape that most providers give an error, unless it has it."""
    fields = as_object(event)
    return fields if fields.get("error") else fields | {"error": event}


def parse_event(data: bytes) -> Any:
    return parse_json(data.decode(errors="replace"))


# ==== providers/parameters.py: The chat's parameters: all that the host would send to its own connection, and none of
# ours.

REQUEST_FIELDS = (
    *("model", "messages", "input", "instructions", "system", "tools", "stream", "stream_options"),
    *("n", "metadata", "params", "features", "files", "copilot_files"),
)
TOOL_PARAMETERS = ("tool_choice", "parallel_tool_calls")
OUTPUT_PARAMETERS = ("max_tokens", "max_completion_tokens")
OFFICIAL_PARAMETERS = ("reasoning_effort", "response_format", *TOOL_PARAMETERS)
# With these, OpenRouter and LiteLLM would run other models than BYOK_MODELS allows.
MODEL_CHOOSERS = ("models", "fallbacks")


def read_parameters(body: Json, route: Route, default_effort: str) -> Json:
    withheld = REQUEST_FIELDS + (MODEL_CHOOSERS if route.endpoint and route.endpoint.models else ())
    parameters = {
        name: value
        for name, value in body.items()
        if name not in withheld and not valve_named(name) and value not in (None, "", [])
    }
    if isinstance(parameters.get("stop"), str):
        parameters["stop"] = [parameters["stop"]]
    # The host's field holds text such as `15:-100, 7:5`.
    if isinstance(biases := parameters.get("logit_bias"), str):
        pairs = re.findall(r"(\d{1,9}) ?: ?(-?\d{1,9})", biases)
        parameters["logit_bias"] = {token: max(-100, min(int(bias), 100)) for token, bias in pairs}
    if "reasoning_effort" in parameters:
        parameters["reasoning_effort"] = str(parameters["reasoning_effort"]).strip().lower()
    if route.is_byok_model:
        return parameters
    asked = {name: parameters[name] for name in OFFICIAL_PARAMETERS if name in parameters}
    return {"reasoning_effort": default_effort, **asked}


def asked_output_limit(parameters: Json) -> int:
    return as_count(parameters.get("max_completion_tokens") or parameters.get("max_tokens"))


# ==== providers/shaping.py: Shaping a prompt so that a model's endpoint and template accept it, whatever its wire
# format.

UNSEEN_IMAGE = "[An image was attached, which this model cannot see.]"
# Strict templates refuse a chat that the assistant opens, or a user who follows a tool.
OPENING = Message("user", "(The conversation begins.)")
ACKNOWLEDGEMENT = Message("assistant", "(I have read the results.)")
RESULT_IMAGES = "The images that the tools returned:"


def shape_prompt(prompt: Prompt, route: Route, *, results_hold_images: bool) -> Prompt:
    profile = route.profile
    has_tools = profile.calls_tools or prompt.needs_tools
    messages = [as_received(message, route) for message in prompt.messages]
    messages = list(paired(messages, profile))
    if not results_hold_images:
        messages = list(with_images_after_results(messages))
    if not has_tools:
        messages = list(map(told_in_words, messages))
    system, tools = prompt.system, prompt.tools if has_tools else ()
    if profile.refused_tools and not prompt.needs_tools:
        tools = [tool for tool in tools if not profile.refuses(tool)]
    if system and not profile.has_system_role:
        system, messages = "", [Message("user", system), *messages]
    parameters = {k: v for k, v in prompt.parameters.items() if tools or k not in TOOL_PARAMETERS}
    if effort := profile.effort(parameters.pop("reasoning_effort", None)):
        parameters["reasoning_effort"] = effort
    for name in profile.refused_fields:
        parameters.pop(name, None)
    return Prompt(system, alternating(messages, profile), tools, parameters)


def trace_origin(route: Route) -> str:
    return f"{route.identity}-{route.wire}"


def trace_data(message: Message) -> Json:
    return message.trace.data if message.trace else {}


def as_received(message: Message, route: Route) -> Message:
    """The message with only what this model may and can be given."""
    if message.trace and message.trace.origin != trace_origin(route):
        message = replace(message, trace=None)
    if message.role == "assistant":  # The host trims what it stores.
        return replace(message, text=without_opening_thought(message.text).strip("\n").rstrip())
    if message.images and not route.profile.sees_images:
        return replace(message, text=f"{message.text}\n{UNSEEN_IMAGE}".strip(), images=())
    return with_fitted_images(message)


def accepted_id(call_id: str, profile: Profile, used: set[str]) -> str:
    legal = {"plain": r"[\w-]{1,40}", "nine_characters": r"[A-Za-z0-9]{9}", "verbatim": r".+"}
    if call_id in used or not re.fullmatch(legal[profile.call_ids], call_id, re.ASCII):
        call_id = digest_of(call_id, len(used))[:9]
    used.add(call_id)
    return call_id


def paired(messages: list[Message], profile: Profile) -> Iterator[Message]:
    """Each call followed by its result, in the order of the calls, under an id of its own."""
    used: set[str] = set()
    position = 0
    while position < len(messages):
        message, position = messages[position], position + 1
        if not message.calls:
            yield told_in_words(message)
            continue
        results: defaultdict[str, deque[Message]] = defaultdict(deque)
        while position < len(messages) and messages[position].role == "tool":
            results[messages[position].call_id].append(messages[position])
            position += 1
        calls = [replace(call, id=accepted_id(call.id, profile, used)) for call in message.calls]
        yield replace(message, calls=tuple(calls))
        for original, call in zip(message.calls, calls, strict=True):
            found = results[original.id]
            yield replace(found.popleft() if found else Message("tool", INTERRUPTED), call_id=call.id)


def with_images_after_results(messages: list[Message]) -> Iterator[Message]:
    for role, group in itertools.groupby(messages, lambda message: message.role):
        run = list(group)
        images = tuple(image for message in run for image in message.images)
        if role == "tool" and images:
            yield from (replace(message, images=()) for message in run)
            yield Message("user", RESULT_IMAGES, images)
        else:
            yield from run


def told_in_words(message: Message) -> Message:
    """A call or a result as plain text, for where it cannot stand as one."""
    if message.role == "tool":
        return Message("user", f"[Result of a tool]\n{message.text}", message.images)
    if not message.calls:
        return message
    calls = (f"[Called {call.name} {dump_json(call.arguments).decode()}]" for call in message.calls)
    return Message("assistant", "\n".join([message.text, *calls]).strip())


def alternating(messages: list[Message], profile: Profile) -> list[Message]:
    ordered: list[Message] = []
    for role, group in itertools.groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "assistant" and not ordered:
            ordered.append(OPENING)
        if role == "user" and ordered and ordered[-1].role == "tool":
            ordered += [ACKNOWLEDGEMENT] if profile.answers_every_result else []
        if role != "tool" and len(run) > 1:
            text = "\n\n".join(message.text for message in run if message.text)
            images = tuple(image for message in run for image in message.images)
            run = [replace(run[-1], text=text, images=images)]
        ordered += run
    return ordered


# ==== providers/wires/order.py: The order of an answer's thoughts, texts and calls. Providers demand it back as it was.

USUAL_ORDER = ("thought", "text", "call")


@dataclass
class AnswerPart:
    kind: str  # It is one of USUAL_ORDER.
    pieces: list[str] = field(default_factory=list)
    phase: str = ""  # OpenAI tells commentary from the final answer by it.


def order_trace(parts: Iterable[AnswerPart]) -> Json:
    """It is empty for the usual answer, which a message describes by itself."""
    kept = [part for part in parts if part.kind != "text" or "".join(part.pieces).strip()]
    order = [part.kind for part in kept]
    texts = [(well_formed("".join(p.pieces)), p.phase) for p in kept if p.kind == "text"]
    is_plain = len(texts) <= 1 and not any(phase for _, phase in texts)
    is_usual = is_plain and order == sorted(order, key=USUAL_ORDER.index)
    return {} if is_usual else {"order": order, "texts": texts}


def in_order(
    message: Message, thoughts: list[Json], as_item: Callable[[str, str], Json], calls: list[Json]
) -> list[Json]:
    """A text that the user has edited, or a filter has changed, goes back as it is now."""
    trace = trace_data(message)
    texts = trace.get("texts") or [("", "")]
    if "".join("".join(text for text, _ in texts).split()) != "".join(message.text.split()):
        texts = [(message.text, texts[-1][1])]
    said = [as_item(text, phase) for text, phase in texts if text.strip()]
    left = dict(zip(USUAL_ORDER, map(deque, (thoughts, said, calls)), strict=True))
    placed = [left[kind].popleft() for kind in trace.get("order", ()) if left[kind]]
    return placed + [item for items in left.values() for item in items]


# ==== providers/wires/base.py: What every wire format does: build a request, and read the reply's events into an
# answer.

TUNING_PARAMETERS = ("temperature", "top_p", "top_k", "reasoning_effort")
# Providers give these reasons for an early end.
AT_LIMIT = re.compile(r"length|max_(output_)?tokens|context_window", re.I)
FILTERED = re.compile(r"content_filter|refusal|sensitive|safety|recitation|guardrail", re.I)
BROKEN_OFF = re.compile(r"error|abort|insufficient|malformed|failed", re.I)
THINKING_TOKENS_PER_SECOND = 50  # It is a guess, for hidden thinking that is cut short.

Piece = tuple[Literal["text", "thinking"], str]


def openai_tokens(usage: Json, input_name: str, output_name: str) -> Tokens:
    """xAI and Gemini bill reasoning without counting it as output. Their total has it."""

    def count(name: str, within: str = "") -> int:
        return as_count(as_object(usage.get(f"{within}_details")).get(name) or usage.get(name))

    read, written = count(input_name), count(output_name)
    # Gateways to Anthropic keep its names, and some leave these counts out of the prompt's.
    hits, writes = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    total = count("total_tokens")
    if hits + writes > read or total >= read + written + hits + writes:
        read += hits + writes
    cached = count("cached_tokens", input_name) or count("prompt_cache_hit_tokens") or hits
    reasoning = count("reasoning_tokens", output_name)
    uncounted = reasoning if reasoning > written else 0
    if read and total:
        uncounted = max(total - read - written, 0)
    stored = count("cache_write_tokens", input_name) or writes
    return Tokens(read, written + uncounted, cached, reasoning or uncounted, stored)


@dataclass
class CallDraft:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    characters: int = 0

    def add(self, arguments: object) -> None:
        """A piece of JSON text or, from some providers, the object itself."""
        if arguments:
            self.arguments.append(as_text(arguments) or json.dumps(arguments))
            self.characters += len(self.arguments[-1])


class Wire(ABC):
    """One request and its reply."""

    results_hold_images: ClassVar[bool] = True
    json_lines: ClassVar[bool] = False
    has_end_mark: ClassVar[bool] = False  # Only one format defines `[DONE]`.
    headers: ClassVar[dict[str, str]] = {}

    def __init__(self, route: Route) -> None:
        self.route, self.profile = route, route.profile
        self.tokens = Tokens()
        self.reported_usd: float | None = None
        self.reported_credits: float | None = None
        self.served_as = ""  # It is the model that the reply names.
        self.output_estimate = 0  # It is counted in tokens.
        self.left_out: list[str] = []  # These parameters were asked for and could not be sent.
        self.is_complete = False
        self.finish: Literal["stop", "length", "content_filter"] = "stop"
        self.failure: Refusal | None = None  # It is raised once the usage after it has been read.
        self.texts: list[str] = []
        self.drafts: list[CallDraft] = []
        self.hidden_steps = 0  # It counts signs of work without text, such as encrypted reasoning.
        self.parts: list[AnswerPart] = []
        self.thinking_since: float | None = None  # While it is set, a keep-alive is progress.
        self.opens_in_thought = self.profile.opens_in_thought  # The reply can show otherwise.
        self._lead: list[str] | None = [] if self.opens_in_thought else None
        self._break = ""  # It comes before the next text.
        self._said = 0
        self._pieces: list[Piece] = []

    def request(self, prompt: Prompt) -> bytes:
        self.profile = self.route.profile.for_parameters(prompt.parameters)
        route = replace(self.route, profile=self.profile)
        shaped = shape_prompt(prompt, route, results_hold_images=self.results_hold_images)
        body = {"model": self.route.model.id, "stream": self.profile.streams}
        body = self.accepted(body | self.build(shaped))
        sent = {*body, *as_object(body.get("options"))}
        if sent & {"thinking", "reasoning", "think"} or not self.route.is_byok_model:
            sent.add("reasoning_effort")
        asked = {name for name, value in prompt.parameters.items() if value != "none"}
        self.left_out = [name for name in TUNING_PARAMETERS if name in asked - sent]
        return dump_json(body)

    @abstractmethod
    def build(self, prompt: Prompt) -> Json:
        """The request's body, less its model."""

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Take in one event of a stream, or a whole reply."""

    @abstractmethod
    def trace(self) -> Json:
        """What the model wants back with this answer."""

    def read(self, events: Iterable[Json | None]) -> None:
        for event in events:
            if event is None:
                self.is_complete |= self.has_end_mark
                continue
            self._read_cost(event)
            self.read_event(event)  # This comes first, because usage can stand beside an error.
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise Refusal.in_reply(event.get("error") or event)
        if self._lead and self.is_complete and self.finish != "length":  # It was the answer.
            lead, self._lead, self.opens_in_thought = self._lead, None, False
            self.say("".join(lead))

    def _read_cost(self, event: Json) -> None:
        """Copilot's credits, the dollars of OpenRouter and LiteLLM, and the model to price."""
        whole = as_object(event.get("response") or event.get("message")) | event
        self.served_as = self.served_as or well_formed(as_text(whole.get("model"))[:200])
        if (nano := as_amount(as_object(whole.get("copilot_usage")).get("total_nano_aiu"))) is not None:
            self.reported_credits = nano / 1e9
        usage = as_object(whole.get("usage"))
        if (usd := as_amount(usage.get("cost"))) is not None:
            # On a key of one's own at OpenRouter, its cost is only the fee.
            upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost")
            self.reported_usd = usd + ((usage.get("is_byok") and as_amount(upstream)) or 0)

    @property
    def characters(self) -> int:
        """Of the text, the thinking and the calls so far."""
        return self._said + sum(draft.characters for draft in self.drafts)

    def take_pieces(self) -> list[Piece]:
        """The text and thinking that were read since the last call, with each run joined."""
        runs, self._pieces = itertools.groupby(self._pieces, lambda piece: piece[0]), []
        pieces = [(kind, well_formed("".join(text for _, text in run))) for kind, run in runs]
        self._said += sum(len(text) for _, text in pieces)
        tokens = sum(max(text_tokens(text), 1) for _, text in pieces)
        if since := self.thinking_since:
            self.thinking_since = time.monotonic()
            tokens = max(tokens, int((self.thinking_since - since) * THINKING_TOKENS_PER_SECOND))
            self.hidden_steps += 1
        self.output_estimate += tokens
        return pieces

    def answer(self, used_ids: Collection[str]) -> Answer:
        calls: dict[str, Call] = {}
        # A call that was cut short must not run.
        for draft in self.drafts if self.finish == "stop" else ():
            is_usable = draft.id and draft.id not in used_ids and draft.id not in calls
            call_id = well_formed(draft.id[:200]) if is_usable else new_call_id()
            arguments = call_arguments("".join(draft.arguments))
            strict = parse_json(dump_json(arguments)) or {}
            calls[call_id] = Call(call_id, well_formed(draft.name) or "unnamed", strict)
        trace = Trace(trace_origin(self.route), data) if (data := self.trace()) else None
        text = well_formed("".join(self.texts))
        self.opens_in_thought |= without_opening_thought(text) != text
        message = Message("assistant", text, calls=tuple(calls.values()), trace=trace)
        return Answer(message, self.finish)

    def say(self, text: object) -> None:
        if not (text and isinstance(text, str)):
            return
        if self._lead is not None:
            thought, closing, rest = text.partition(THINKING_TAGS[1])
            self._lead.append(thought)
            self._pieces.append(("thinking", thought.removeprefix(THINKING_TAGS[0])))
            self._lead = None if closing else self._lead
            return self.say(rest.lstrip())
        self.texts.append(self._break + text)
        self._pieces.append(("text", self.texts[-1]))
        self._break = ""

    def think(self, text: object) -> None:
        if text and isinstance(text, str):
            self._pieces.append(("thinking", text))
            self._lead = self._lead or None  # This server sets thinking apart by itself.
            self._break = self._break[:1]  # The host too joins texts around thinking with one.

    def add_call(self, call_id: object, name: object, arguments: object) -> CallDraft:
        draft = CallDraft(as_text(call_id), as_text(name))
        draft.add(arguments)
        self.drafts.append(draft)
        self.parts.append(AnswerPart("call"))
        return draft

    def end_text(self) -> None:
        """The next text is a new message or block, and must not run on."""
        self._break = self._break or ("\n\n" if self.texts else "")

    def end(self, reason: object) -> None:
        self.is_complete, words = True, as_text(reason)
        if AT_LIMIT.search(words):
            self.finish = "length"
        elif FILTERED.search(words):
            self.finish = "content_filter"
        elif BROKEN_OFF.search(words):
            self.failure = Refusal(502, words)

    def accepted(self, fields: Json) -> Json:
        """The fields less those that are empty or that this endpoint has refused."""
        refused = self.profile.refused_fields
        return {k: v for k, v in fields.items() if k not in refused and v not in (None, [], {})}

    def output_limit(self, parameters: Json) -> int | None:
        """Take the asked limit out of the parameters, and give it within what the model allows."""
        asked = asked_output_limit(parameters)
        for name in OUTPUT_PARAMETERS:
            parameters.pop(name, None)
        return min(asked, self.profile.output_limit or asked) or None


def described(tool: ToolSpec) -> str:
    """A tool's description, for a format in which bare text must come as an argument."""
    if tool.grammar is None:
        return tool.description
    return f'{tool.name}: put text of this grammar in "input".\n{tool.grammar.get("definition")}'


def function_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": described(tool), "parameters": tool.parameters}
    return {"type": "function", "function": function | ({"strict": True} if tool.strict else {})}


def chosen_tool(parameters: Json) -> str:
    """The name of the one tool that `tool_choice` demands, if it does."""
    return as_text(as_object(as_object(parameters.get("tool_choice")).get("function")).get("name"))


# ==== providers/wires/anthropic.py: Anthropic's Messages API.

NOT_IN_MESSAGES = ("seed", "frequency_penalty", "presence_penalty", "logit_bias", "user")
THINKING_BUDGETS = {"minimal": 1_024, "low": 1_024, "medium": 4_096, "high": 16_384, "xhigh": 32_768, "max": 49_152}
USAGE_NAMES = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
DEFAULT_OUTPUT_LIMIT = 8_192  # The API demands a limit.


def text_block(text: str, phase: str = "") -> Json:
    return {"type": "text", "text": text}


def thought_blocks(message: Message) -> list[Json]:
    return list(trace_data(message).get("blocks", ()))


def anthropic_tool_choice(body: Json) -> Json | None:
    kind = {"required": "any", "none": "none"}.get(as_text(body.get("tool_choice")), "auto")
    choice: Json = {"type": "tool", "name": name} if (name := chosen_tool(body)) else {"type": kind}
    if body.pop("parallel_tool_calls", None) is False and kind != "none":
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


def ask_for_format(body: Json) -> str:
    """Pass a schema on. JSON without one has no field here, so it is asked for in words."""
    wanted = as_object(body.pop("response_format", None))
    if schema := as_object(wanted.get("json_schema")).get("schema"):
        output = {"format": {"type": "json_schema", "schema": schema}}
        body["output_config"] = as_object(body.get("output_config")) | output
    return "Answer with one JSON object only." if wanted.get("type") == "json_object" else ""


def content_blocks(message: Message) -> list[Json]:
    if message.role == "assistant":
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in message.calls
        ]
        return in_order(message, thought_blocks(message), text_block, calls)
    blocks = [text_block(message.text)] if message.text.strip() else []
    for kind, data in map(split_image, message.images):
        blocks.append({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
    if message.role == "tool":
        content = blocks if message.images else message.text
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": content}]
    return blocks


class AnthropicWire(Wire):
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._usage: Json = {}
        self._open_calls: dict[str, CallDraft] = {}  # The key is the block's index.
        # The key is the block's index, and then the name of a field.
        self._thoughts: dict[str, defaultdict[str, list[str]]] = {}

    def build(self, prompt: Prompt) -> Json:
        body = {k: v for k, v in prompt.parameters.items() if k not in NOT_IN_MESSAGES}
        asked_limit = self.output_limit(body)
        body["max_tokens"] = asked_limit or self.profile.output_limit or DEFAULT_OUTPUT_LIMIT
        body["stop_sequences"] = body.pop("stop", None)
        body["tool_choice"] = anthropic_tool_choice(body)
        self._ask_for_thinking(body, prompt.messages, may_grow=not asked_limit)
        system = "\n\n".join(filter(None, [prompt.system, ask_for_format(body)]))
        system_blocks = [text_block(system)] if system else []
        tools = [
            {"name": tool.name, "description": described(tool), "input_schema": tool.parameters}
            for tool in prompt.tools
        ]
        messages: list[Json] = []
        for by_model, run in itertools.groupby(prompt.messages, lambda m: m.role == "assistant"):
            blocks = [block for message in run for block in content_blocks(message)]
            messages.append({"role": "assistant" if by_model else "user", "content": blocks})
        for marked in (*tools[-1:], *system_blocks, *messages[-1]["content"][-1:]):
            marked.update(self.accepted({"cache_control": {"type": "ephemeral"}}))
        return body | {"system": system_blocks, "tools": tools, "messages": messages}

    def _ask_for_thinking(self, body: Json, messages: Sequence[Message], *, may_grow: bool) -> None:
        """The API refuses thinking beside sampling, a forced tool, or a call that had none."""
        effort = body.pop("reasoning_effort", None)
        is_forced = as_object(body["tool_choice"]).get("type") in ("any", "tool")
        if effort in THINKING_BUDGETS and "thinking" not in body and not is_forced:
            budget = THINKING_BUDGETS[effort]
            turn = (m for m in messages[last_question(messages) :] if m.role == "assistant")
            began_without = any(not thought_blocks(message) for message in itertools.islice(turn, 1))
            if self.profile.adaptive_thinking:
                body["thinking"] = self.accepted({"type": "adaptive", "display": "summarized"})
                body["output_config"] = {"effort": effort.replace("minimal", "low")}
            elif not began_without:
                if may_grow and not self.profile.output_limit:
                    body["max_tokens"] += budget
                budget = min(budget, body["max_tokens"] * 3 // 4)
                if budget >= THINKING_BUDGETS["low"]:
                    body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if self.profile.thinks_unasked and "thinking" not in body and not is_forced:
            body["thinking"] = self.accepted({"type": "adaptive", "display": "summarized"})
        thinks = as_object(body.get("thinking")).get("type") in ("enabled", "adaptive")
        for name in NO_SAMPLING if thinks and "thinking" not in self.profile.refused_fields else ():
            body.pop(name, None)

    def read_event(self, event: Json) -> None:
        index = str(event.get("index"))
        kind = event.get("type")
        if kind == "message_start":
            self._read_usage(as_object(event.get("message")).get("usage"))
        elif kind == "content_block_start":
            self._open_block(index, as_object(event.get("content_block")))
        elif kind == "content_block_delta":
            self._add_to_block(index, as_object(event.get("delta")))
        elif kind == "content_block_stop":
            self.thinking_since = None
        elif kind == "message_delta":
            self._read_usage(event.get("usage"))
            if reason := as_object(event.get("delta")).get("stop_reason"):
                self.end(reason)
        elif kind == "message_stop":
            self.is_complete = True
        elif kind == "message":
            self._read_usage(event.get("usage"))
            for number, block in enumerate(as_objects(event.get("content"))):
                self._open_block(str(number), block)
            self.end(event.get("stop_reason"))

    def _read_usage(self, usage: object) -> None:
        given = as_object(usage)
        self._usage |= {name: n for name in USAGE_NAMES if (n := as_count(given.get(name)))}
        fresh, output, cached, written = (self._usage.get(name, 0) for name in USAGE_NAMES)
        thought = as_count(as_object(given.get("output_tokens_details")).get("thinking_tokens"))
        self.tokens = Tokens(fresh + cached + written, output, cached, thought, written)

    def _open_block(self, index: str, block: Json) -> None:
        if block.get("type") == "tool_use":
            self._open_calls[index] = self.add_call(block.get("id"), block.get("name"), block.get("input"))
            self.end_text()
        elif block.get("type") in ("thinking", "redacted_thinking"):
            self._thoughts[index] = defaultdict(list, type=[block["type"]])
            self.parts.append(AnswerPart("thought"))
            self.thinking_since = time.monotonic()
            self.end_text()
        else:
            self.parts.append(AnswerPart("text"))
        self._add_to_block(index, block)

    def _add_to_block(self, index: str, delta: Json) -> None:
        self.say(delta.get("text"))
        for part in self.parts[-1:]:
            part.pieces.append(as_text(delta.get("text")))
        self.think(delta.get("thinking"))
        if index in self._open_calls:
            self._open_calls[index].add(delta.get("partial_json"))
        for name in ("thinking", "signature", "data") if index in self._thoughts else ():
            if name in delta:
                self._thoughts[index][name].append(as_text(delta[name]))

    def trace(self) -> Json:
        blocks = [{k: "".join(v) for k, v in block.items()} for block in self._thoughts.values()]
        return ({"blocks": blocks} if blocks else {}) | order_trace(self.parts)


# ==== providers/wires/completions.py: OpenAI's chat completions, as the many servers that imitate it really speak it.

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Google documents this value for calls that its own model did not make.
UNSIGNED_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}
COPILOT_CACHE_MARK = {"copilot_cache_control": {"type": "ephemeral"}}


class CompletionsWire(Wire):
    results_hold_images = False
    has_end_mark = True

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        # The key is the field in which the pieces came.
        self._reasoning: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._signatures: dict[str, object] = {}  # The key is the call's place in the answer.
        self._open_calls: dict[str, int] = {}  # It maps the provider's index to a call's place.

    def build(self, prompt: Prompt) -> Json:
        body = dict(prompt.parameters)
        limit_field = self._limit_field(body)
        body[limit_field] = self.output_limit(body)
        if prompt.tools and self.profile.tools_need_no_effort:
            body["reasoning_effort"] = "none"
        messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
        messages += map(self._message, prompt.messages)
        tools = list(map(function_tool, prompt.tools))
        if not self.route.is_byok_model:  # The runtime sends Copilot this too.
            body["snippy"] = {"enabled": False}
        if "claude" in self.route.model.id.lower():
            self._mark_for_cache(messages, tools)
        usage = {"include_usage": True} if self.profile.streams else None
        return body | {"messages": messages, "tools": tools, "stream_options": usage}

    def _mark_for_cache(self, messages: list[Json], tools: list[Json]) -> None:
        """Claude caches only up to a mark. OpenRouter and LiteLLM take one on a part of a text."""
        if not self.route.is_byok_model:
            for marked in (*tools[-1:], messages[0], messages[-1]):
                marked.update(COPILOT_CACHE_MARK)
        elif tools and (mark := self.accepted({"cache_control": {"type": "ephemeral"}})):
            for message in (messages[0], messages[-1]):
                if isinstance(text := message["content"], str):
                    message["content"] = [{"type": "text", "text": text or "(empty)"}]
                message["content"][-1].update(mark)

    def _limit_field(self, parameters: Json) -> str:
        """Most servers know only the older name, so the host too keeps the newer for OpenAI's."""
        endpoint = self.route.endpoint
        is_openai = endpoint and (endpoint.dialect == "azure" or endpoint.root.host == "api.openai.com")
        is_kept = is_openai and "max_completion_tokens" in parameters
        return self.profile.limit_field or ("max_completion_tokens" if is_kept else "max_tokens")

    def _message(self, message: Message) -> Json:
        entry = chat_message(message)
        if message.role != "assistant":
            return entry
        trace = trace_data(message)
        needed = {"reasoning_content": ""} if self.profile.needs_reasoning else {}
        for place, call in enumerate(entry.get("tool_calls", ())):
            unsigned = UNSIGNED_CALL if self.profile.needs_signature and not place else None
            extra = {"extra_content": trace.get("signatures", {}).get(str(place), unsigned)}
            call.update(self.accepted(extra))
        return entry | self.accepted({**needed, **trace.get("fields", {})})

    def read_event(self, event: Json) -> None:
        groq = as_object(event.get("x_groq"))
        usage = as_object(event.get("usage") or groq.get("usage"))
        tokens = openai_tokens(usage, "prompt_tokens", "completion_tokens") if usage else None
        if tokens and (tokens.input or tokens.output):
            self.tokens = tokens
        if groq.get("error"):
            raise Refusal.in_reply(groq["error"])
        for choice in as_objects(event.get("choices"))[:1]:
            if "message" in choice and "delta" not in choice:
                self.is_complete = True
            self._read_delta(as_object(choice.get("delta", choice.get("message"))))
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise Refusal.in_reply(choice.get("error") or event.get("error") or {"code": 502})
            if choice.get("finish_reason"):
                self.end(choice["finish_reason"])

    def _read_delta(self, delta: Json) -> None:
        if name := next((name for name in REASONING_FIELDS if as_text(delta.get(name))), None):
            self._reasoning[name].append(delta[name])
            self.think(delta[name])
        if opaque := as_text(delta.get("reasoning_opaque")):
            self._reasoning["reasoning_opaque"] = [opaque]
        self._details += as_objects(delta.get("reasoning_details"))
        self.hidden_steps = len(self._details)
        self.say(delta.get("content") or delta.get("refusal"))
        for part in as_objects(delta.get("content")):  # Mistral's reasoning models send parts.
            self.say(part.get("text"))
            for thought in as_objects(part.get("thinking")):
                self.think(thought.get("text"))
        for call in as_objects(delta.get("tool_calls")):
            self._read_call(call)

    def _read_call(self, call: Json) -> None:
        """Providers repeat or leave out a call's index, id and name, in every combination."""
        function, index = as_object(call.get("function")), str(call.get("index"))
        call_id, name = as_text(call.get("id")), as_text(function.get("name"))
        place = self._open_calls.get(index)
        if place is None and not name and self.drafts:
            place = len(self.drafts) - 1
        if place is None or (name and is_another_call(self.drafts[place], call_id, function)):
            place = self._open_calls[index] = len(self.drafts)
            self.drafts.append(CallDraft())
        draft = self.drafts[place]
        draft.id, draft.name = draft.id or call_id, draft.name or name
        draft.add(function.get("arguments"))
        if call.get("extra_content"):
            self._signatures[str(place)] = call["extra_content"]

    def trace(self) -> Json:
        fields: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = joined_details(self._details)
        return self.accepted({"fields": fields, "signatures": self._signatures})


def is_another_call(draft: CallDraft, call_id: str, function: Json) -> bool:
    if draft.name not in ("", function["name"]) or (draft.id and call_id not in ("", draft.id)):
        return True
    arguments = function.get("arguments")
    starts_anew = isinstance(arguments, dict) or as_text(arguments).startswith("{")
    return starts_anew and bool(draft.arguments) and draft.arguments[-1].endswith("}")


def joined_details(details: list[Json]) -> list[Json]:
    """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
    blocks: list[Json] = []
    for (kind, _), group in itertools.groupby(details, lambda d: (d.get("type"), d.get("index"))):
        run = list(group)
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(kind))
        if key:
            fields = {name: value for piece in run for name, value in piece.items() if value is not None}
            run = [fields | {key: "".join(as_text(piece.get(key)) for piece in run)}]
        blocks += run
    return blocks


# ==== providers/wires/ollama.py: Ollama's own API. Only it takes `num_ctx`, and can be told not to cut a prompt.

OLLAMA_FIELDS = ("format", "keep_alive", "think")  # All other parameters are options.


class OllamaWire(Wire):
    results_hold_images = False
    json_lines = True

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._thinking: list[str] = []

    def build(self, prompt: Prompt) -> Json:
        options = {k: v for k, v in prompt.parameters.items() if k not in TOOL_PARAMETERS}
        options |= as_object(options.pop("options", None))
        options["num_predict"] = self.output_limit(options) or options.get("num_predict")
        body = {name: options.pop(name, None) for name in OLLAMA_FIELDS}
        if effort := options.pop("reasoning_effort", None):
            body["think"] = effort != "none" and effort
        if wanted := as_object(options.pop("response_format", None)):
            any_json = "json" if wanted.get("type") == "json_object" else None
            body["format"] = as_object(wanted.get("json_schema")).get("schema") or any_json
        messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
        return body | {
            "messages": [*messages, *map(self._message, prompt.messages)],
            "tools": list(map(function_tool, prompt.tools)),
            "options": self.accepted(options),
            "truncate": False,
        }

    def _message(self, message: Message) -> Json:
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call in message.calls
        ]
        images = [split_image(url)[1] for url in message.images]
        parts = {"images": images, "tool_calls": calls, "tool_call_id": message.call_id or None}
        return {"role": message.role, "content": message.text, **trace_data(message), **self.accepted(parts)}

    def read_event(self, event: Json) -> None:
        message = as_object(event.get("message"))
        self._thinking.append(as_text(message.get("thinking")))
        self.think(message.get("thinking"))
        self.say(message.get("content"))
        for call in as_objects(message.get("tool_calls")):
            function = as_object(call.get("function"))
            self.add_call(call.get("id"), function.get("name"), function.get("arguments"))
        if event.get("done"):
            self.tokens = Tokens(as_count(event.get("prompt_eval_count")), as_count(event.get("eval_count")))
            self.end(event.get("done_reason"))

    def trace(self) -> Json:
        return {"thinking": text} if (text := "".join(self._thinking)) else {}


# ==== providers/wires/responses.py: OpenAI's Responses API.

NOT_IN_RESPONSES = ("stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias")


def answer_items(message: Message, calls: list[Json]) -> list[Json]:
    def as_item(text: str, phase: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
        return item | ({"phase": phase} if phase else {})

    return in_order(message, trace_data(message).get("items", []), as_item, calls)


def responses_tool(tool: ToolSpec) -> Json:
    named = {"name": tool.name, "description": tool.description}
    if tool.grammar:
        return {"type": "custom", **named, "format": {"type": "grammar", **tool.grammar}}
    return {"type": "function", **named, "parameters": tool.parameters, "strict": bool(tool.strict)}


def call_item(call: Call, bare_tools: set[str]) -> Json:
    item = {"type": "function_call", "arguments": dump_json(call.arguments).decode()}
    if call.name in bare_tools:
        item = {"type": "custom_tool_call", "input": str(call.arguments.get("input"))}
    return {**item, "call_id": call.id, "name": call.name}


def input_items(messages: Sequence[Message], bare_tools: set[str]) -> Iterator[Json]:
    kinds: dict[str, str] = {}
    for message in messages:
        parts: list[Json] = [{"type": "input_text", "text": message.text}] if message.text else []
        parts += [{"type": "input_image", "image_url": url, "detail": "auto"} for url in message.images]
        if message.role == "user":
            yield {"type": "message", "role": "user", "content": parts}
        elif message.role == "tool":
            kind, output = kinds[message.call_id], parts if message.images else message.text
            yield {"type": f"{kind}_output", "call_id": message.call_id, "output": output}
        else:
            calls = [call_item(call, bare_tools) for call in message.calls]
            kinds |= {call["call_id"]: call["type"] for call in calls}
            yield from answer_items(message, calls)


class ResponsesWire(Wire):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._reasoning: list[Json] = []
        self._finished_items = 0
        self._streamed: set[str] = set()  # The open item has sent these kinds as deltas.

    def build(self, prompt: Prompt) -> Json:
        body = {k: v for k, v in prompt.parameters.items() if k not in NOT_IN_RESPONSES}
        body["max_output_tokens"] = self.output_limit(body) or body.get("max_output_tokens")
        effort = body.pop("reasoning_effort", None)
        summary = "auto" if effort or self.profile.reasons else None
        reasoning = self.accepted({"summary": summary, "effort": effort})
        body["reasoning"] = reasoning | as_object(body.get("reasoning"))
        if name := chosen_tool(body):
            body["tool_choice"] = {"type": "function", "name": name}
        if wanted := as_object(body.pop("response_format", None)):
            wanted = {"type": wanted.get("type"), **as_object(wanted.get("json_schema"))}
            body["text"] = {**as_object(body.get("text")), "format": wanted}
        bare = {tool.name for tool in prompt.tools if tool.grammar}
        return {
            "instructions": prompt.system or None,
            "input": list(input_items(prompt.messages, bare)),
            "tools": list(map(responses_tool, prompt.tools)),
            "store": False,
            "include": None if self.profile.reasons is False else ["reasoning.encrypted_content"],
        } | body

    def read_event(self, event: Json) -> None:
        kind = as_text(event.get("type")).removeprefix("response.")
        if kind in ("output_text.delta", "refusal.delta"):
            self._streamed.add("message")
            self.say(event.get("delta"))
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta"):
            self._streamed.add("reasoning")
            self.think(event.get("delta"))
        elif kind == "reasoning_summary_part.added" and event.get("summary_index"):
            self.think("\n\n")
        elif kind in ("function_call_arguments.delta", "custom_tool_call_input.delta"):
            # The finished item has the arguments whole.
            self.hidden_steps += bool(event.get("delta"))
        elif kind == "output_item.added" and as_object(event.get("item")).get("type") == "reasoning":
            self.thinking_since = time.monotonic()
        elif kind == "output_item.done":
            self.thinking_since = None
            self.hidden_steps += 1
            self._read_item(as_object(event.get("item")))
        elif kind in ("completed", "incomplete", "failed", "done"):
            self._read_response(as_object(event.get("response")))
        elif kind == "" and "output" in event:
            self._read_response(event)

    def _read_item(self, item: Json) -> None:
        self._finished_items += 1
        kind = as_text(item.get("type"))
        parts = as_objects(item.get("summary")) + as_objects(item.get("content"))
        for part in () if kind in self._streamed else parts:
            (self.say if kind == "message" else self.think)(part.get("text") or part.get("refusal"))
        self._streamed.discard(kind)
        if kind == "message":
            texts = [as_text(part.get("text") or part.get("refusal")) for part in parts]
            self.parts.append(AnswerPart("text", texts, as_text(item.get("phase"))))
            self.end_text()
        elif kind == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            # With nothing stored at the provider, an item that is only an id would be refused.
            kept = self.accepted({key: item.get(key) for key in ("id", "encrypted_content", "content")})
            self._reasoning.append({"type": kind, "summary": item.get("summary") or [], **kept})
            self.parts.append(AnswerPart("thought"))
        elif kind in ("function_call", "custom_tool_call"):
            given = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
            self.add_call(item.get("call_id"), item.get("name"), given)

    def _read_response(self, response: Json) -> None:
        self.tokens = openai_tokens(as_object(response.get("usage")), "input_tokens", "output_tokens")
        if response.get("error") or response.get("status") == "failed":
            raise Refusal.in_reply(response.get("error") or {"code": 502})
        for item in () if self._finished_items else as_objects(response.get("output")):
            self._read_item(item)
        self.end(as_object(response.get("incomplete_details")).get("reason"))

    def trace(self) -> Json:
        return ({"items": self._reasoning} if self._reasoning else {}) | order_trace(self.parts)


# ==== providers/transport.py: One request to a model: sending it, and reading its reply within limits.

MAX_REPLY_CHARACTERS = 8_000_000
MAX_STREAM_BYTES = 256_000_000  # A few characters can come in an event of hundreds of bytes.
MAX_CALLS = 256
WIRES: dict[WireName, type[Wire]] = {
    "completions": CompletionsWire,
    "responses": ResponsesWire,
    "anthropic": AnthropicWire,
    "ollama": OllamaWire,
}


async def read_reply(
    response: aiohttp.ClientResponse,
    wire: Wire,
    on_progress: Callable[[list[Piece]], None],
    copy: bytearray | None = None,
) -> None:
    """Feed the reply to the wire. Keep-alives and empty deltas do not count as progress."""
    splitter, received = EventSplitter(json_lines=wire.json_lines), 0

    async def take(events: Iterator[Json | None], size: int) -> None:
        before = wire.characters + wire.hidden_steps
        found = await in_thread_if_large(size, lambda: list(events))
        try:
            await in_thread_if_large(size, lambda: wire.read(found))
        finally:
            pieces = wire.take_pieces()
            if before < wire.characters + wire.hidden_steps <= MAX_REPLY_CHARACTERS:
                on_progress(pieces)
        if (
            wire.characters > MAX_REPLY_CHARACTERS
            or splitter.held_bytes > MAX_EVENT_BYTES
            or received > MAX_STREAM_BYTES
            or len(wire.drafts) > MAX_CALLS
        ):
            raise SourceError(Say.reply_too_large, wire.route.source.label).with_status(502)

    try:
        async for chunk in response.content.iter_any():
            received += len(chunk)
            if copy is not None:
                copy += chunk
            await take(splitter.feed(chunk), len(chunk) + splitter.held_bytes)
            # A full buffer would be read without ever yielding to the event loop.
            await asyncio.sleep(0)
    except aiohttp.ClientError:
        if not wire.is_complete:
            raise StreamCutError(Say.stream_cut, wire.route.source.label) from None
    await take(splitter.finish(), splitter.held_bytes)
    if wire.failure:
        raise wire.failure
    if not wire.is_complete:
        if splitter.other_text.strip():
            raise Refusal(response.status, splitter.other_text[:ERROR_BYTES].decode(errors="replace"))
        raise StreamCutError(Say.stream_cut, wire.route.source.label)


# ==== providers/listing.py: Asking an endpoint which models it has, and what they can do.

LISTING_SECONDS = 15
MAX_LISTING_BYTES = 32_000_000
MAX_LISTED_MODELS = 10_000
MAX_ID_LENGTH = 500
WINDOW_KEYS = (
    *("max_input_tokens", "max_model_len", "n_ctx", "loaded_context_length", "context_length"),
    *("context_window", "max_context_length", "context_size", "inputTokenLimit"),
)
OUTPUT_KEYS = ("max_output_tokens", "max_completion_tokens", "outputTokenLimit")
OPENROUTER_PRICES = ("prompt", "completion", "input_cache_read", "input_cache_write")
LITELLM_PRICES = (
    *("input_cost_per_token", "output_cost_per_token"),
    *("cache_read_input_token_cost", "cache_creation_input_token_cost"),
)
NOT_FOR_CHAT = re.compile(
    r"embed(?!ded)|rerank|whisper|dall-e|moderation|transcri|realtime|speech\b|(^|[-/_])tts|^sora|"
    r"(^|/)(gpt-image|chatgpt-image|imagen|veo-|bge-)|^(davinci|babbage)-\d",
    re.I,
)
Models = dict[str, Model]


async def fetch_json(
    http: aiohttp.ClientSession, url: URL, headers: dict[str, str], source: str, **options: Any
) -> Any:
    method = "POST" if options.get("json") else "GET"
    try:
        async with (
            asyncio.timeout(LISTING_SECONDS),
            http.request(method, url, headers=headers, allow_redirects=False, **options) as response,
        ):
            if response.status != 200:
                secrets = header_secrets(headers) + list(url.query.values())
                raise (await read_refusal(response, secrets)).error(source)
            content = await read_at_most(response, MAX_LISTING_BYTES)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise network_error(source, error) from None
    return await in_thread_if_large(len(content), lambda: parse_json(content))


def listed_entries(found: object, source: str) -> list[Json]:
    entries = found.get("data", found.get("models")) if isinstance(found, dict) else found
    if not isinstance(entries, list) or len(entries) > MAX_LISTED_MODELS:
        raise NoSuchRouteError(Say.bad_listing, source, limit=MAX_LISTED_MODELS)
    return [entry if isinstance(entry, dict) else {"id": entry} for entry in entries]


def listed_size(entry: Json, keys: tuple[str, ...]) -> int | None:
    holders = [entry, *as_objects(list(entry.values()))]
    sizes = (as_count(holder.get(key)) for key in keys for holder in holders)
    return next((size for size in sizes if size >= SMALLEST_WINDOW), None)


def listed_abilities(entry: Json, endpoint: Endpoint) -> ProfileChanges:
    """Read the fields of Anthropic, OpenRouter, Mistral and LiteLLM, where the entry has them."""

    def supports(*names: str) -> bool | None:
        given = {**as_object(entry.get("model_info")), **entry, **as_object(entry.get("capabilities"))}
        marks = (as_object(given.get(n)).get("supported", given.get(n)) for n in names)
        return next((mark for mark in marks if isinstance(mark, bool)), None)

    def offers(listed: object, name: str, otherwise: bool | None) -> bool | None:
        return name in listed if isinstance(listed, list) else otherwise

    inputs = as_object(entry.get("architecture")).get("input_modalities")
    output_keys = ("max_tokens", *OUTPUT_KEYS) if endpoint.wire == "anthropic" else OUTPUT_KEYS
    thinking = as_object(as_object(as_object(entry.get("capabilities")).get("thinking")).get("types"))
    sees = supports("vision", "image_input", "supports_vision")
    calls = supports("function_calling", "supports_function_calling")
    findings = {
        "adaptive_thinking": bool(as_object(thinking.get("adaptive")).get("supported")) or None,
        "window": listed_size(entry, WINDOW_KEYS),
        "output_limit": listed_size(entry, output_keys),
        "sees_images": offers(inputs, "image", otherwise=sees),
        "calls_tools": offers(entry.get("supported_parameters"), "tools", otherwise=calls),
    }
    return ProfileChanges.model_validate({k: v for k, v in findings.items() if v is not None})


def scaled_prices(holder: Json, keys: Sequence[str], factor: float) -> Prices | None:
    """From the keys of the prices for input, output, cached input and writing to the cache."""
    amounts = zip(Prices.model_fields, (as_amount(holder.get(key)) for key in keys), strict=True)
    known = {name: round(amount * factor, 9) for name, amount in amounts if amount is not None}
    return Prices(**known) if {"input", "output"} <= known.keys() else None


def listed_prices(entry: Json) -> Prices | None:
    openrouter = scaled_prices(as_object(entry.get("pricing")), OPENROUTER_PRICES, 1e6)
    return openrouter or scaled_prices(as_object(entry.get("model_info")) | entry, LITELLM_PRICES, 1e6)


def is_for_chat(entry: Json, model_id: str) -> bool:
    if mode := as_text(entry.get("mode") or as_object(entry.get("model_info")).get("mode")):
        return mode in ("chat", "responses")
    outputs = as_object(entry.get("architecture")).get("output_modalities")
    return (
        (not isinstance(outputs, list) or "text" in outputs)
        and as_object(entry.get("capabilities")).get("completion_chat") is not False
        and entry.get("type") not in ("embedding", "embeddings", "image", "audio", "rerank")
        and not NOT_FOR_CHAT.search(model_id)
    )


def read_models(entries: list[Json], endpoint: Endpoint, abilities: ProfileChanges) -> Models:
    models = {}
    for entry in entries:
        model_id = well_formed(str(entry.get("id") or entry.get("name") or ""))
        if 0 < len(model_id) <= MAX_ID_LENGTH and is_for_chat(entry, model_id):
            name = well_formed(as_text(entry.get("name"))[:MAX_ID_LENGTH])
            listed = listed_abilities(entry, endpoint).changed(abilities)
            models[model_id] = Model(id=model_id, name=name, abilities=listed, prices=listed_prices(entry))
    return models


async def fetch_from(http: aiohttp.ClientSession, endpoint: Endpoint, url: URL, body: Json | None = None) -> Any:
    """It is fetched for nobody in particular, so the headers' templates stay out."""
    fixed = {name: value for name, value in endpoint.headers.items() if "{{" not in value}
    headers, guard = WIRES[endpoint.wire].headers | fixed, address_guard(endpoint)
    return await fetch_json(http, url, headers, endpoint.label, json=body, middlewares=guard)


async def list_endpoint(http: aiohttp.ClientSession, endpoint: Endpoint) -> Models:
    if endpoint.dialect == "azure":  # It lists base models, but requests go to deployments.
        raise NoSuchRouteError(Say.azure_needs_models, endpoint.label)
    url = endpoint.url("api/tags" if endpoint.wire == "ollama" else "models")
    url = url.update_query(limit=1000) if endpoint.wire == "anthropic" else url
    entries = listed_entries(await fetch_from(http, endpoint, url), endpoint.label)
    # Ollama gives every model a tag, and says nothing else of it.
    is_tagged = all(":" in str(e.get("id")) and len(e) <= 4 for e in entries) and entries
    is_ollama = endpoint.wire == "ollama" or (is_tagged and await ollama_state(http, endpoint) is not None)
    shared = ProfileChanges(cuts_prompts=True) if is_ollama else ProfileChanges()
    if is_ollama and endpoint.wire == "completions":  # Only its own API can refuse to cut.
        shared = shared.changed(ProfileChanges(wire="ollama"))
    return await in_thread(read_models, entries, endpoint, shared)


async def ollama_state(http: aiohttp.ClientSession, endpoint: Endpoint) -> list[Json] | None:
    """The models that Ollama has loaded; None if this endpoint does not answer as Ollama."""
    try:
        found = await fetch_from(http, endpoint, endpoint.ollama_url("api/ps"))
    except PipeError as failure:
        log.debug("%s is not Ollama: %s", endpoint.label, failure)
        return None
    return as_objects(found["models"]) if "models" in as_object(found) else None


async def ollama_window(http: aiohttp.ClientSession, endpoint: Endpoint, model: str) -> int | None:
    """The window that the model is loaded with, which only the server's settings decide."""
    loaded = await ollama_state(http, endpoint) or []
    ours = (entry for entry in loaded if entry.get("name") in (model, f"{model}:latest"))
    return next((as_count(entry.get("context_length")) or None for entry in ours), None)


# ==== providers/copilot_models.py: Reading Copilot's model list.

USD_PER_CREDIT = 0.01
COPILOT_PRICES = ("input_price", "output_price", "cache_read_price", "cache_write_price")
COPILOT_WIRES: dict[str, WireName] = {
    "/v1/messages": "anthropic",
    "/responses": "responses",
    "/chat/completions": "completions",
}
AUTO_MODEL = Model(id="auto", name="Auto")
# A model that only `auto` may choose is listed without these.
SELECTABLE = {"model_picker_enabled": True, "policy": {"state": "enabled"}}


def official_model(entry: Json) -> Model | None:
    capabilities, billing = as_object(entry.get("capabilities")), as_object(entry.get("billing"))
    supports, limits = (as_object(capabilities.get("supports")), as_object(capabilities.get("limits")))
    if (
        entry.get("model_picker_enabled") is False
        or entry["id"] == "auto"
        or capabilities.get("type", "chat") != "chat"
        or as_object(entry.get("policy")).get("state") == "disabled"
    ):
        return None
    prices = as_object(billing.get("token_prices"))
    routes = entry.get("supported_endpoints") or ()
    default_tier = as_object(prices.get("default"))
    # A longer prompt than the default tier's is billed at a dearer one.
    longest_prompt = default_tier.get("max_prompt_tokens") or limits.get("max_prompt_tokens")
    abilities = ProfileChanges(
        wire=next((wire for path, wire in COPILOT_WIRES.items() if path in routes), None),
        window=longest_prompt or limits.get("max_context_window_tokens"),
        output_limit=limits.get("max_output_tokens"),
        efforts=tuple(supports.get("reasoning_effort") or ()),
        sees_images=bool(supports.get("vision")),
        max_images=as_count(as_object(limits.get("vision")).get("max_prompt_images")) or None,
        calls_tools=supports.get("tool_calls") is not False,
    )
    return Model(
        id=entry["id"],
        name=entry.get("name") or "",
        abilities=abilities,
        multiplier=billing.get("multiplier"),
        token_prices=prices,
        prices=copilot_prices(prices, 0),
    )


def copilot_prices(token_prices: Json, prompt_size: int) -> Prices | None:
    """In dollars, those of the tier that a prompt of this size is billed at."""
    tier = as_object(token_prices.get("default"))
    if 0 < as_count(tier.get("max_prompt_tokens")) < prompt_size:
        tier = as_object(token_prices.get("long_context")) or tier
    batch = as_count(token_prices.get("batch_size")) or 1
    return scaled_prices(tier, COPILOT_PRICES, USD_PER_CREDIT * 1e6 / batch)


def official_price(model: Model) -> str:
    if model == AUTO_MODEL:
        return "price varies"
    if model.multiplier is not None:
        return f"{model.multiplier or 0}x"
    prices = model.token_prices.get("default") or {}
    if not {"input_price", "output_price"} <= prices.keys():
        return "price not listed"
    batch = f"{model.token_prices.get('batch_size', 1):,}".replace(",000,000", "M")
    return f"{prices['input_price']:g} in, {prices['output_price']:g} out per {batch}"


def official_label(model: Model) -> str:
    mark = "🔥 " if model.multiplier == 0 else ""
    return f"{mark}copilotsdk-{model.id} ({official_price(model)})"


def is_official_label(name: str, model_id: str) -> bool:
    """Whether the name is one that `official_label` gave this model, at whatever price."""
    price = r"([\d.]+x|price not listed|\S+ in, \S+ out per \S+)"
    return bool(re.fullmatch(rf"(🔥 )?copilotsdk-{re.escape(model_id)} \({price}\)", name))


# ==== providers/attempt.py: One request to a model, from its admission to its count.

QUOTA_HEADER = "x-quota-snapshot-premium_interactions"
AUTO_TOKEN_HEADER = "copilot-session-token"
BYTES_PER_TOKEN = 8  # It is a generous guess, which only decides whether to use a thread.
Outcome = Literal["answered", "failed", "stopped"]


class Listener(Protocol):
    def text(self, text: str) -> None: ...
    def thinking(self, text: str) -> None: ...


class RequestMeter(Protocol):
    """No request leaves without `admit`, and each that was admitted is settled."""

    async def admit(self, attempt: Attempt) -> None: ...
    async def settle(self, attempt: Attempt, outcome: Outcome) -> None: ...


@dataclass(frozen=True, repr=False)
class Destination:
    """Where a request goes, and the headers that authorise it."""

    url: URL
    headers: dict[str, str]

    def secrets(self, route: Route) -> list[str]:
        """The source's own, and a token that the host has put in for this user."""
        return [*route.source.secrets, self.headers.get("authorization", "").split(" ")[-1]]


@dataclass(frozen=True, repr=False)
class PreparedRequest(Destination):
    """A request to Copilot that the runtime has made. It is sent as it is."""

    body: bytes  # If it is blank, the pipe builds one.

    @property
    def wire(self) -> WireName:
        return next(wire for path, wire in COPILOT_WIRES.items() if self.url.path.endswith(path))


@dataclass(frozen=True, repr=False)
class ModelRequest:
    prompt: Prompt
    kind: RequestKind
    listener: Listener | None = None  # It is shown the answer as that arrives.
    scale: TokenScale = field(default_factory=TokenScale)
    by_user: bool = False  # The user set it off, and not the agent. Copilot bills by this.
    subagent: str = ""
    prepared: PreparedRequest | None = None

    def rebuilt(self, prompt: Prompt) -> Self:
        """Of a request that the runtime has made, only the address and the headers stay."""
        prepared = self.prepared and replace(self.prepared, body=b"")
        return replace(self, prompt=prompt, prepared=prepared)


@dataclass(repr=False)
class Attempt:
    route: Route
    request: ModelRequest
    expected: int  # It is the prompt's size in tokens, by our count.
    is_held: bool  # The answer is shown only by `release`.

    def __post_init__(self) -> None:
        self.wire = WIRES[self.route.wire](self.route)
        self.body = b""
        self.response = bytearray()  # It is kept only for the runtime, which reads it too.
        self.quota = ""
        self.has_output = False
        self.is_billed = True  # This holds until the request is seen to be refused.
        self._unshown: list[Piece] = []

    async def build(self) -> Self:
        prompt, prepared = self.request.prompt, self.request.prepared
        if prepared and prepared.body:
            self.body = prepared.body
            return self
        has_images = any(message.images for message in prompt.messages)
        size = math.inf if has_images else BYTES_PER_TOKEN * self.expected
        self.body = await in_thread_if_large(size, lambda: self.wire.request(prompt))
        return self

    async def send(
        self, http: aiohttp.ClientSession, to: Destination, meter: RequestMeter, silence: int | None
    ) -> None:
        headers = {"content-type": "application/json", **self.wire.headers, **to.headers}
        headers |= {AUTO_TOKEN_HEADER: self.route.auto_token} if self.route.auto_token else {}
        guard = address_guard(self.route.source)
        post = partial(http.post, allow_redirects=False, middlewares=guard)
        await meter.admit(self)
        outcome: Outcome = "stopped"
        try:
            async with (
                asyncio.timeout(silence) as deadline,
                post(to.url, headers=headers, data=io.BytesIO(self.body)) as response,
            ):
                if response.status != 200:
                    self.is_billed = False
                    raise await read_refusal(response, to.secrets(self.route))
                # LiteLLM sends 0 here for a stream, whose cost it does not know yet.
                cost = as_amount(response.headers.get("x-litellm-response-cost"))
                self.wire.reported_usd = cost or None
                self.quota = response.headers.get(QUOTA_HEADER, "")
                on_progress = partial(self._on_progress, deadline, silence)
                copy = self.response if self.request.prepared else None
                await read_reply(response, self.wire, on_progress, copy)
            outcome = "answered"
        except Exception as error:
            outcome = "failed"
            if isinstance(error, Refusal | aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                self.is_billed = self.has_output or bool(self.wire.tokens.input)
            if isinstance(error, TimeoutError) and deadline.expired():
                raise PipeError(Say.silent, seconds=silence).with_status(504) from None
            raise
        finally:
            await finish_despite_stop(meter.settle(self, outcome))

    def release(self) -> None:
        if listener := self.request.listener:
            for kind, text in self._unshown:
                (listener.text if kind == "text" else listener.thinking)(text)
        self._unshown.clear()

    async def answer(self) -> Answer:
        used = {call.id for message in self.request.prompt.messages for call in message.calls}
        return await in_thread_if_large(self.wire.characters, lambda: self.wire.answer(used))

    def _on_progress(self, deadline: asyncio.Timeout, silence: int | None, pieces: list[Piece]) -> None:
        if silence and not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time() + silence)
        self.has_output |= bool(pieces)
        self._unshown += pieces
        if not self.is_held:
            self.release()


# ==== providers/corrections.py: Corrections: when an endpoint refuses what the pipe added or can do without, the way
# round it.

# A request is whole without these fields. Users ask for the first group; the pipe adds the rest.
ASKED_FIELDS = ("temperature", "top_p", "top_k", "reasoning_effort", "thinking", "reasoning")
ADDED_FIELDS = (
    *("stream_options", "include", "store", "summary", "display", "cache_control", "output_config"),
    *("reasoning_content", "reasoning_details", "extra_content"),
)
MAX_REFUSED_CASES = 50
FIELD_ALIASES = {
    "include": "encrypted.content",
    "summary": "reasoning summaries",
    "stream_options": "include_usage",
    "reasoning_effort": "support (thinking|reasoning)",
}
UNWANTED = (
    r"unsupported|unknown|unrecognized|unexpected|not (be )?(support|allow|permit)|n't support|"
    r"deprecated|extra.(input|forbidden)|additional propert|must be verified|only the default|"
    r"only [\d.]+ is allowed"
)
NO_IMAGES = (
    r"image inputs?( modality)? (is|are) not|support image input|image_url.? is not supported|"
    r"(not|n't) support (the )?(image(?! (format|type|size))|vision|multimodal)|"
    r"content.type is invalid, allowed values: \[.text.\]|"
    r"image_url is only supported|unknown variant .image_url|not a (multimodal|vision)|"
    r"(images?|vision) (is|are) not (supported|enabled)|at most 0 image|content must be a string|"
    r"missing data required for image input"
)
NO_TOOLS = (
    r"(not|n't) support (tool|function)|support tool use|enable-auto-tool-choice|requires --jinja|"
    r"(tools?|tool use|(tool|function).calling).? (is|are) not (supported|enabled)|"
    # The field as a whole, not a part of one tool.
    r"(un(supported|known) (parameter|field)|argument supplied):? \W{0,2}tools(?![.\[\w])|"
    r"support parameters: \[[^]]{0,200}'tools'|\btools: extra input"
)
# Each row pairs what an endpoint says with what that tells of its model.
SYMPTOMS: tuple[tuple[str, ProfileChanges], ...] = (
    (NO_IMAGES, ProfileChanges(sees_images=False)),
    (NO_TOOLS, ProfileChanges(calls_tools=False)),
    (r"max_tokens.{0,200}use .?max_completion_tokens", ProfileChanges(limit_field="max_completion_tokens")),
    (r"length of 9", MISTRAL_RULES),
    (r"after role .tool|must alternate|last role", ProfileChanges(answers_every_result=True)),
    (
        r"system (role|messages?) (is |are )?not|(not|n't) support .?system|developer instruction",
        ProfileChanges(has_system_role=False),
    ),
    (r"reasoning_content.{0,80}(passed back|missing)|missing.{0,20}reasoning_c", ProfileChanges(needs_reasoning=True)),
    (r"missing.{0,20}thought_signature", ProfileChanges(needs_signature=True)),
    (r"thinking.type.enabled.? is not supported", ProfileChanges(adaptive_thinking=True)),
    (r"adaptive thinking is not|tag .adaptive", ProfileChanges(adaptive_thinking=False, thinks_unasked=False)),
    (r"verified to stream|streaming is not supported|stream.? does not support", ProfileChanges(streams=False)),
)
STALE_TRACE = (
    r"(invalid|corrupted).{0,20}signature|signature.{0,20}not valid|"
    r"encrypted.content.{0,80}(verif|decrypt)|thinking.{0,100}cannot be modified"
)
BAD_SCHEMA = r"schema|parameters|function_declarations"
TOOL_PLACE = r"(?:function_declarations\[|tools[.[])(\d+)(?!\d|]\.function_declarations)"
OUTPUT_LIMIT = r"max_\w{0,11}tokens.{0,80}?(?:\d > |at most |less than or equal to .?|<= |\[1, )(\d{3,7})\b"


def says(refusal: Refusal, pattern: str) -> re.Match[str] | None:
    return re.search(pattern, refusal.evidence, re.I)


def names_field(refusal: Refusal, name: str) -> bool:
    return bool(says(refusal, rf"\b({name}|{FIELD_ALIASES.get(name, name)})\b"))


def route_corrections(refusal: Refusal, route: Route) -> Iterator[ProfileChanges]:
    may_move = route.wire == "completions" and not route.profile.tools_need_no_effort
    if may_move and says(refusal, r"/responses|responses api"):
        yield ProfileChanges(wire="responses")
    was_moved = route.wire == "responses" and route.endpoint and route.endpoint.wire != route.wire
    if was_moved and refusal.status in (404, 405):  # A gateway lacks that route.
        yield ProfileChanges(wire="completions", tools_need_no_effort=True)


def without_field(name: str, profile: Profile, prompt: Prompt) -> ProfileChanges:
    """A user's field may be refused for its value or its company, so only that case is learned."""
    if name not in ASKED_FIELDS and name not in prompt.parameters:
        return ProfileChanges(refused_fields=(*profile.refused_fields, name))
    cases = (*profile.refused_beside, (name, digest_of(prompt.parameters)))
    return ProfileChanges(refused_beside=cases[-MAX_REFUSED_CASES:])


def field_corrections(refusal: Refusal, profile: Profile, prompt: Prompt) -> Iterator[ProfileChanges]:
    effort = profile.effort(prompt.parameters.get("reasoning_effort"))
    if effort in EFFORT_ORDER and says(refusal, rf"effort.{{0,200}}\b{effort}\b|\b{effort}\b.{{0,80}}(effort|values)"):
        yield ProfileChanges(efforts=tuple(e for e in profile.efforts or EFFORT_ORDER if e != effort))
    if limit := says(refusal, OUTPUT_LIMIT):
        yield ProfileChanges(output_limit=int(limit[1]))
    if says(refusal, r"temperature.{0,20}top_p.{0,20}both"):
        yield without_field("top_p", profile, prompt)
    if says(refusal, UNWANTED):
        for name in (*ADDED_FIELDS, *ASKED_FIELDS):
            if names_field(refusal, name):
                yield without_field(name, profile, prompt)
        if names_field(refusal, "max_completion_tokens"):
            yield ProfileChanges(limit_field="max_tokens")


def tool_correction(refusal: Refusal, profile: Profile, prompt: Prompt) -> ProfileChanges | None:
    """Leave out the tools whose schemas the provider blames, by their names or their places."""
    if prompt.needs_tools or refusal.status not in (400, 422) or not says(refusal, BAD_SCHEMA):
        return None
    sent = [tool for tool in prompt.tools if not profile.refuses(tool)]
    named = [t for t in sent if says(refusal, rf"(function|tool)\W{{1,3}}{re.escape(t.name)}['`\\\"]")]
    places = set(re.findall(TOOL_PLACE, refusal.evidence))
    blamed = named or [tool for place, tool in enumerate(sent) if str(place) in places]
    digests = [digest_of(tool.text) for tool in blamed]
    return ProfileChanges(refused_tools=(*profile.refused_tools, *digests)) if blamed else None


def corrections(refusal: Refusal, route: Route, prompt: Prompt) -> Iterator[ProfileChanges]:
    """Changes to the profile that could mend the request, the likeliest first."""
    is_models_limit = refusal.kind is RefusalKind.OUTPUT_LIMIT and not refusal.stated_sizes[1]
    may_help = refusal.kind in (RefusalKind.REQUEST, RefusalKind.ADDRESS, RefusalKind.SERVER)
    if not (may_help or is_models_limit):
        return
    yield from route_corrections(refusal, route)
    for pattern, changes in SYMPTOMS:
        if says(refusal, pattern) and not (prompt.needs_tools and not changes.calls_tools):
            yield changes
    yield from field_corrections(refusal, route.profile, prompt)
    yield from filter(None, [tool_correction(refusal, route.profile, prompt)])


def prompt_correction(refusal: Refusal, prompt: Prompt) -> Prompt | None:
    """A change that mends this request only, and so is not remembered."""
    window, size = refusal.stated_sizes
    if refusal.kind is RefusalKind.OUTPUT_LIMIT and window:
        asked = asked_output_limit(prompt.parameters)
        if asked >= window:  # No answer could reach such a limit.
            rest = {k: v for k, v in prompt.parameters.items() if k not in OUTPUT_PARAMETERS}
            return replace(prompt, parameters=rest)
        if not asked:  # The limit was the pipe's own.
            room = window - (size or prompt_limit(window))
            return replace(prompt, parameters={**prompt.parameters, "max_tokens": room})
    elif says(refusal, STALE_TRACE):
        return replace(prompt, messages=[replace(m, trace=None) for m in prompt.messages])
    return None


# ==== providers/overrides.py: What endpoints' refusals have taught about their models. All workers share it.
#
# It is kept for each user, because a refusal can quote or depend on whatever a user has sent.

OVERRIDE_SECONDS = 7 * 86_400  # Models and gateways get better, so nothing is believed for long.
OVERRIDES_FOLDER = "lessons"


class LearnedOverrides(BaseModel):
    changes: ProfileChanges
    at: float


class OverrideStore:
    """One user's, for one route. Every method blocks."""

    def __init__(self, state_dir: Path, route: Route, user_id: str) -> None:
        # A window that was set or listed anew starts a new record.
        name = digest_of(route.identity, route.profile.window, user_id)
        self._path = state_dir / OVERRIDES_FOLDER / f"{name}.json"

    def read(self) -> ProfileChanges:
        found = read_record(self._path, LearnedOverrides)
        if not found or time.time() - found.at > OVERRIDE_SECONDS:
            return ProfileChanges()
        # None takes back what was learned, so that the listed value holds again.
        named = found.changes.model_dump().items()
        return ProfileChanges.model_validate({k: v for k, v in named if v is not None})

    def add(self, changes: ProfileChanges) -> None:
        record = LearnedOverrides(changes=self.read().changed(changes), at=time.time())
        write_record(self._path, record)


def forget_overrides(state_dir: Path) -> None:
    remove_folder(state_dir / OVERRIDES_FOLDER)


# ==== providers/client.py: The model client, which is the only way to a model. It corrects and retries a request.
#
# Whether a request may be repeated is decided here, from what that request itself has shown.

RETRIES = 2
MAX_CORRECTIONS = 8
LONGEST_RETRY_WAIT = 30
SMALLEST_CUT = 1_000  # No window is smaller.
BYTES_PER_MESSAGE = 100  # It is a rough cost of counting, which only decides on a thread.


@dataclass(frozen=True, repr=False)
class Completion:
    """A model's answer, and what its request showed."""

    answer: Answer
    scale: TokenScale | None  # It is None if the provider did not report the prompt's size.
    left_out: Sequence[str]  # The model does not take these parameters.
    dropped_reasoning: bool  # The provider answered only without the earlier reasoning.
    response: bytes  # It is Copilot's answer to a prepared request, as it came.


@dataclass(repr=False)
class ModelClient:
    """One route's, for one reply. Several agents can ask through it at once."""

    http: aiohttp.ClientSession
    route: Route  # It includes what has been learned of the model.
    locate: Callable[[Attempt], Awaitable[Destination]]
    filtered: Callable[[Prompt], Awaitable[Prompt]]  # It applies the admin's filters.
    overrides: OverrideStore
    meter: RequestMeter
    show_progress: Callable[[Text], None]
    timeout: int | None
    _served_window: int | None = None  # Ollama has loaded the model with this window.

    async def ask(self, request: ModelRequest) -> Completion:
        if (prompt := await self.filtered(request.prompt)) != request.prompt:
            request = request.rebuilt(prompt)
        estimate = await in_thread_if_large(BYTES_PER_MESSAGE * len(prompt.messages), lambda: prompt_tokens(prompt))
        expected = request.scale.count(estimate)
        images = sum(len(message.images) for message in prompt.messages)
        # An image can take far fewer tokens than we count, so only the text is sure to be there.
        least = request.scale.count(estimate - IMAGE_TOKENS * images)
        if 0 < (most := self.route.profile.max_images or 0) < images:
            raise TooLongError(Text(Say.over_image_limit, limit=most), measure="images")
        await self._refuse_what_cannot_fit(prompt, least if self.route.is_byok_model else expected)
        began = route = self.route
        is_held = route.profile.cuts_prompts and may_be_cut(expected, route.profile.window)
        if request.prepared:  # Of the routes that a model has, the runtime has chosen one.
            route = route.changed(ProfileChanges(wire=request.prepared.wire))
        try:
            attempt = await self._until_answered(Attempt(route, request, expected, is_held))
        except TooLongError as error:
            if route.wire == "ollama":
                await self._find_served_window(prompt)
                raise self._cut_error() from None
            known = self.route.profile.window or math.inf
            if error.window and SMALLEST_WINDOW <= error.window < known:
                await self._learn(ProfileChanges(window=error.window))
            raise
        answer = await attempt.answer()
        await self._learn_from(attempt, began)
        read = attempt.wire.tokens.input
        if route.profile.cuts_prompts:
            await self._find_served_window(prompt)
        if is_held:
            if was_cut(least, read, self._served_window):
                raise self._cut_error()
            attempt.release()
        return Completion(
            answer=answer,
            scale=TokenScale(estimate, read) if read else None,
            left_out=attempt.wire.left_out,
            dropped_reasoning=has_traces(prompt) and not has_traces(attempt.request.prompt),
            response=bytes(attempt.response),
        )

    async def _until_answered(self, attempt: Attempt) -> Attempt:
        source, retried, corrected = self.route.source.label, 0, 0
        retries = RETRIES if attempt.request.kind in ("agent", "subagents") else 0
        # GitHub sometimes refuses a good token once, so its own client tries again.
        may_repeat_401 = not self.route.is_byok_model
        await attempt.build()
        while True:
            destination = attempt.request.prepared or await self.locate(attempt)
            wait: float | None = None
            try:
                await attempt.send(self.http, destination, self.meter, self.timeout)
                return attempt
            except Refusal as refusal:
                if refusal.status == 401 and may_repeat_401 and not attempt.has_output:
                    attempt, may_repeat_401 = await replace(attempt).build(), False
                    continue
                may_correct = corrected < MAX_CORRECTIONS and not attempt.has_output
                if may_correct and (mended := await corrected_attempt(attempt, refusal)):
                    attempt, corrected = mended, corrected + 1
                    continue
                failure = refusal.error(source, destination.secrets(self.route))
                is_retryable, wait = refusal.is_retryable, refusal.retry_after
            except StreamCutError as cut:
                failure, is_retryable, wait = cut, True, 0
            except aiohttp.ClientError as error:
                failure = network_error(source, error)
                is_retryable = not isinstance(error, aiohttp.ClientSSLError)
            wait = 2**retried if wait is None else wait
            may_retry = retried < retries and wait <= LONGEST_RETRY_WAIT and not attempt.has_output
            if not (is_retryable and may_retry):
                raise failure
            retried += 1
            self.show_progress(Text(Say.retrying, source=source, n=retried, of=retries))
            await asyncio.sleep(wait)
            attempt = await replace(attempt).build()

    async def _learn_from(self, answered: Attempt, began: Route) -> None:
        """Only a correction that has led to an answer is believed."""
        # Compared with the client's route, this would undo what other agents have learned since.
        known = began.profile.changed(ProfileChanges(wire=began.wire))
        route, wire = answered.route, answered.wire
        shown = route.profile.changed(ProfileChanges(wire=route.wire, opens_in_thought=wire.opens_in_thought))
        is_outgrown = known.window and wire.tokens.input > known.window
        if is_outgrown and (await in_thread(self.overrides.read)).window:
            shown = shown.changed(ProfileChanges(window=None))
        # Elsewhere the name can be a router's choice for this one request.
        if route.endpoint and route.endpoint.dialect == "azure":
            shown = shown.changed(ProfileChanges(served_as=wire.served_as))
        if changes := {name: value for name, value in shown if value != getattr(known, name)}:
            await self._learn(ProfileChanges.model_validate(changes))

    async def _learn(self, changes: ProfileChanges) -> None:
        self.route = self.route.changed(changes)
        await in_thread(self.overrides.add, changes)

    async def _refuse_what_cannot_fit(self, prompt: Prompt, size: int) -> None:
        """Most providers say "too long" themselves. Ollama would cut, and Copilot bill more."""
        if not self.route.is_byok_model and size > self.route.window:
            raise TooLongError(Text(Say.over_limit, source=self.route.source.label))
        # On its own API Ollama refuses by itself, and may be loaded with another user's num_ctx.
        if self.route.profile.cuts_prompts and self.route.wire != "ollama":
            await self._find_served_window(prompt)
            if self._served_window and size > self._served_window:
                raise self._cut_error()

    async def _find_served_window(self, prompt: Prompt) -> None:
        if self._served_window or not (endpoint := self.route.endpoint):
            return
        if self.route.wire == "ollama" and (asked := as_count(prompt.parameters.get("num_ctx"))):
            self._served_window = asked
            self.route = self.route.changed(ProfileChanges(window=asked))
            return
        self._served_window = await ollama_window(self.http, endpoint, self.route.model.id)
        if self._served_window and self._served_window != self.route.profile.window:
            await self._learn(ProfileChanges(window=self._served_window))

    def _cut_error(self) -> TooLongError:
        remedy = Say.ollama_num_ctx if self.route.wire == "ollama" else Say.ollama_window
        return TooLongError(Text(remedy), self._served_window)


def may_be_cut(expected: int, window: int | None) -> bool:
    """Whether an answer must be held back until its usage shows how much was read."""
    return expected > (window * 0.6 if window else SMALLEST_CUT)


def was_cut(expected: int, read: int, window: int | None) -> bool:
    """Ollama drops the oldest messages whole, then cuts what is left to exactly its window."""
    if not read:
        return False
    if not window:
        return read < expected * 0.5
    return read >= window - 1 or expected > window or read < expected * 0.7


def has_traces(prompt: Prompt) -> bool:
    return any(message.trace for message in prompt.messages)


async def corrected_attempt(refused: Attempt, refusal: Refusal) -> Attempt | None:
    """The first correction that makes another request than the refused one."""
    route, request = refused.route, refused.request
    if request.prepared:  # Only the runtime can make that request again.
        if says(refusal, STALE_TRACE) and has_traces(request.prompt):
            raise StaleReasoningError(
                Say.refused_request, route.source.label, status=refusal.status, words=refusal.words
            )
        if not (change := tool_correction(refusal, route.profile, request.prompt)):
            return None
        rebuilt = request.rebuilt(request.prompt)
        return await replace(refused, route=route.changed(change), request=rebuilt).build()
    changes = corrections(refusal, route, request.prompt)
    options = [replace(refused, route=route.changed(change)) for change in changes]
    if mended := prompt_correction(refusal, request.prompt):
        options.insert(0, replace(refused, request=replace(request, prompt=mended)))
    for option in options:
        if (await option.build()).body != refused.body:
            return option
    return None


# ==== providers/credentials.py: Choosing between the admin's and the user's credential. The two are never mixed.


def own_account(settings: Settings) -> CopilotAccount | None:
    """The user's sign-in, or else the token in their valves."""
    if sign_in := settings.sign_in:
        if not sign_in.access_token:
            raise PipeError(Say.sign_in_ended).with_status(401)
        return CopilotAccount(sign_in.access_token, Payer.USER, sign_in.login)
    token = read_secret("GH_TOKEN", settings.user.GH_TOKEN)
    return CopilotAccount(token, Payer.USER) if token else None


def copilot_account(settings: Settings) -> CopilotAccount | None:
    if own := own_account(settings):
        return own
    token = read_secret("GH_TOKEN", settings.admin.GH_TOKEN)
    return CopilotAccount(token, Payer.ADMIN) if token else None


def key_header(dialect: str, key: str) -> dict[str, str]:
    header = {"anthropic": "x-api-key", "azure": "api-key"}.get(dialect)
    return {header or "authorization": key if header else f"Bearer {key}"} if key else {}


def build_endpoint(entry: EndpointEntry, payer: Payer = Payer.ADMIN) -> Endpoint:
    label = entry.label
    dialect = read_choice(label("type"), entry.type, ("openai", "anthropic", "azure"))
    route = read_choice(label("wire_api"), entry.wire_api, ("completions", "responses"))
    wire: WireName = "responses" if route == "responses" else "completions"
    root = read_base_url(label("base_url"), entry.base_url)
    if dialect == "anthropic":
        root = root.with_path(root.path.rstrip("/").removesuffix("/v1") + "/v1", keep_query=True)
    if dialect == "azure":
        root = root.with_path(f"{root.path}/".partition("/openai/")[0].rstrip("/"), keep_query=True)

    if token := read_secret(label("bearer_token"), entry.bearer_token):
        headers = key_header("openai", token)
    else:
        headers = key_header(dialect, read_secret(label("api_key"), entry.api_key))
    for name, value in read_pairs(label("headers"), entry.headers or {}).items():
        if payer is Payer.ADMIN or name.lower() != "host":  # It could lead to another server.
            headers[name.lower()] = value
    models = read_plain_list(label("models"), entry.models)
    return Endpoint(
        name=entry.name,
        dialect=dialect,
        wire="anthropic" if dialect == "anthropic" else wire,
        root=root,
        headers=headers,
        payer=payer,
        models=() if models == ("*",) else models,
        windows=read_windows(label("context_window"), entry.context_window),
        azure_api_version=tidy(entry.azure_api_version) or root.query.get("api-version", ""),
        compaction=read_switch(label("infinite_session"), entry.infinite_session),
    )


def main_endpoint(settings: Settings) -> Endpoint | None:
    """The user's own endpoint, the admin's with the user's key, or the admin's untouched.

    A user's own reaches no address until `PayerCheck` has judged it.
    """
    shared = EndpointEntry.from_valves(settings.admin)
    own = EndpointEntry.from_valves(settings.user)
    dialect = {"type": own.type or shared.type, "wire_api": own.wire_api or shared.wire_api}
    own = own.model_copy(update=dialect)
    if own.base_url and not is_same_address(own, shared):
        if not settings.admin.ALLOW_USER_ENDPOINTS:
            raise PipeError(Say.user_endpoints_off)
        return replace(build_endpoint(own, Payer.USER), is_at_users_address=True, addresses=())
    if not shared.base_url:
        return None
    return with_own_key(shared, own) if own.has_key else build_endpoint(shared)


def is_same_address(own: EndpointEntry, shared: EndpointEntry) -> bool:
    def address(entry: EndpointEntry) -> str:
        root = read_base_url("BYOK_BASE_URL", entry.base_url).with_query(None)
        return str(root).rstrip("/").removesuffix("/v1")

    return bool(shared.base_url) and address(own) == address(shared)


def with_own_key(shared: EndpointEntry, own: EndpointEntry) -> Endpoint:
    admins = build_endpoint(shared)
    inherited = {
        # The admin's address may carry the admin's key in its query.
        "base_url": str(read_base_url("BYOK_BASE_URL", shared.base_url).with_query(None)),
        "context_window": own.context_window or shared.context_window,
        "azure_api_version": own.azure_api_version or admins.azure_api_version,
    }
    endpoint = build_endpoint(own.model_copy(update=inherited), Payer.USER)
    if admins.models and not shared.has_key:  # A server that needs no key takes any.
        allowed = tuple(model for model in endpoint.models if model in admins.models)
        return replace(endpoint, models=allowed or admins.models)
    return endpoint


def find_endpoint(settings: Settings, name: str) -> Endpoint | None:
    if not name:
        return main_endpoint(settings)
    entries = settings.named_entries
    entry = entries.get(name) or entries.get("BYOK_ENDPOINTS")
    if isinstance(entry, PipeError):
        raise entry
    return build_endpoint(entry) if entry else None


def connection_endpoint(connection: HostConnection) -> Endpoint:
    url, key, config = connection.url, connection.key, connection.options
    is_azure = config.get("azure") or config.get("provider") == "azure"
    is_dated = is_azure and "/openai/v1" not in url
    entry = EndpointEntry(
        type="azure" if is_azure else "openai",
        wire_api="responses" if config.get("api_type") == "responses" else "",
        base_url=url,
        api_key=key if config.get("auth_type") in (None, "bearer") else "",
        azure_api_version=config.get("api_version", "2023-03-15-preview") if is_dated else "",
    )
    endpoint = build_endpoint(entry)
    # Its model list can be read only in its own format.
    if endpoint.root.host == "api.anthropic.com":
        endpoint = build_endpoint(entry.model_copy(update={"type": "anthropic"}))
    custom = {name.lower(): str(value) for name, value in as_object(config.get("headers")).items()}
    return replace(
        endpoint,
        wire="ollama" if connection.kind == "ollama" else endpoint.wire,
        headers=endpoint.headers | custom,
        models=tuple(config.get("model_ids") or ()),
        connection=connection,
    )


def host_endpoints(connections: Iterable[HostConnection]) -> list[Endpoint]:
    endpoints = []
    for connection in connections:
        try:
            endpoints.append(connection_endpoint(connection))
        except PipeError as failure:
            place = f"{connection.kind} connection {connection.index + 1}"
            log.warning("The host's %s cannot be used: %s", place, failure)
    return endpoints


# ==== providers/model_ids.py: What a model id means. The id alone decides between Copilot and an endpoint.

OFFICIAL_PREFIXES = ("github_copilot_sdk-", "copilotsdk-", "copilot - ", "copilot-")
PLACEHOLDER_IDS = ("no_credentials", "warming_up", "none", "own_model", "own_copilot")
NAMED_ID = re.compile(r"byok:([^/]*)/(.+)")
HOST_SOURCE = "@host"  # No entry of BYOK_ENDPOINTS can have this name.


def problem_id(number: int) -> str:
    """The id of a menu entry that only reports a problem."""
    return f"byok:@problem/{number + 1}" if number else "none"


def is_notice(model_id: str) -> bool:
    return model_id in ("warming_up", "none") or model_id.startswith("byok:@problem/")


def is_byok_model(model_id: str) -> bool:
    return not model_id.startswith(OFFICIAL_PREFIXES)


def official_name(model_id: str) -> str:
    prefix = next(prefix for prefix in OFFICIAL_PREFIXES if model_id.startswith(prefix))
    return model_id.removeprefix(prefix)


def byok_id(endpoint_name: str, model: str) -> str:
    """Verbatim, as upstream has it, unless that would read as another kind of id."""
    plain = is_byok_model(model) and model not in PLACEHOLDER_IDS and not NAMED_ID.match(model)
    return model if plain and not endpoint_name else f"byok:{endpoint_name}/{model}"


def split_byok_id(model_id: str) -> tuple[str, str]:
    named = NAMED_ID.fullmatch(model_id)
    return (named[1], named[2]) if named else ("", model_id)


# ==== providers/payers.py: Whether a user's endpoint is really their own, and whether their key is really what pays.

MADE_UP_KEY = "sk-not-a-real-key"
KEY_CHECK_SECONDS = 600


def admins_endpoints(settings: Settings) -> Iterator[Endpoint]:
    for name in ("", *settings.named_entries):
        try:
            yield from filter(None, [find_endpoint(settings.shared, name)])
        except PipeError as failure:
            log.debug("An endpoint of the admin's cannot be read: %s", failure)


async def refuses_made_up_key(http: aiohttp.ClientSession, endpoint: Endpoint) -> bool:
    """Some servers list their models to anyone, so a chat with no model and no message follows."""
    headers = key_header(endpoint.dialect, MADE_UP_KEY)
    probed = replace(endpoint, root=endpoint.root.with_query(None), headers=headers)
    chat = probed.inference_url("none", probed.wire)
    for url, body in ((probed.url("models"), None), (chat, {"model": ""})):
        try:
            await fetch_from(http, probed, url, body)
        except KeyRefusedError:
            return True
        except SourceError as failure:
            if failure.status in (408, 429, 502, 503, 504):  # It may never have seen the key.
                raise
    return False


@dataclass(repr=False)
class PayerCheck:
    """One worker's. It remembers which of the admin's servers check keys."""

    http: Callable[[], aiohttp.ClientSession]
    _verdicts: dict[str, tuple[bool, float]] = field(default_factory=dict)

    async def judged(self, settings: Settings, own: Endpoint, connections: list[Endpoint]) -> Endpoint:
        """The user's endpoint, or the admin's if it is that server and takes any key."""
        addresses = await look_up_host(own.root)
        if own.is_at_users_address:
            own = pinned_endpoint(own, addresses, settings.admin.USER_ENDPOINT_HOSTS)
        names = server_names(own.root, addresses)
        for admins in (*admins_endpoints(settings), *connections):
            if admins.root.port != own.root.port:
                continue
            if not names & server_names(admins.root, await look_up_host(admins.root)):
                continue
            # A provider on the internet that has given the admin a key is sure to check keys.
            is_hosted = own.root.scheme == "https" and all(map(is_public, addresses))
            has_own_key = own.headers and not own.headers.items() <= admins.headers.items()
            if has_own_key and ((is_hosted and admins.headers) or await self._checks_keys(admins)):
                continue
            if admins.name or admins.connection:
                raise PipeError(Say.admins_server, source=own.label).with_status(403)
            # The user's key still goes out, so that a wrong verdict spends nothing of the admin's.
            theirs = replace(admins, root=admins.root.with_query(None), headers=own.headers)
            return theirs if has_own_key else admins
        return own

    async def _checks_keys(self, endpoint: Endpoint) -> bool:
        verdict, until = self._verdicts.get(endpoint.identity, (False, 0.0))
        if time.monotonic() >= until:
            verdict = await refuses_made_up_key(self.http(), endpoint)
            self._verdicts[endpoint.identity] = verdict, time.monotonic() + KEY_CHECK_SECONDS
        return verdict


# ==== spend/pricing.py: What a request cost: as the provider reported, else by the best price that is known.

# No model costs this much a million tokens. Chutes lists that price in the field for one token.
HIGHEST_LISTED_PRICE = 2_000
LIBRARY_PRICES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Only their makers run these, so a gateway pays the maker's price. Anyone can host the others.
CLOSED_MODELS = re.compile(r"(?!.*(\db\b|gguf|distill))(gpt-[3-9]|chatgpt|o\d|codex|claude|gemini|grok-[3-9])", re.I)


def stated_prices(settings: Settings, route: Route, prompt_size: int) -> Prices | None:
    """From BYOK_PRICES, the payer's and the longest pattern first, else from the model list."""
    source, model = route.source, route.model
    if not route.endpoint and model.prices:  # Copilot's own list is what it bills by.
        return copilot_prices(model.token_prices, prompt_size)
    tables = [read_prices(settings.user.BYOK_PRICES)] if source.payer is Payer.USER else []
    if not route.is_at_users_address:
        tables.append(settings.admin_prices)
    ids = (f"{source.label}/{model.id}", model.id, route.profile.served_as)
    names = [name.lower() for name in ids if name]
    for table in tables:
        patterns = [pattern for pattern in table if "*" in pattern and fnmatch.filter(names, pattern)]
        for name in (*names, *sorted(patterns, key=len, reverse=True)):
            if name in table:
                return table[name]
    is_absurd = any((price or 0) > HIGHEST_LISTED_PRICE for _, price in model.prices or ())
    return None if is_absurd else model.prices


def library_quote(route: Route, tokens: Tokens) -> PriceCalculation | None:
    """What `genai-prices`, if it is installed, says that this host charges. Slow."""
    if not route.endpoint or route.profile.cuts_prompts:
        return None
    try:
        from genai_prices import Usage as PricedUsage
        from genai_prices import calc_price
    except ImportError:
        return None
    cached = min(tokens.cached, tokens.input)
    usage = PricedUsage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=cached,
        cache_write_tokens=min(tokens.cache_written, tokens.input - cached),
    )
    address = str(route.endpoint.root.with_query(None))
    for name in filter(None, (route.profile.served_as, route.model.id)):
        with contextlib.suppress(LookupError):
            return calc_price(usage, name, provider_api_url=address)
        if CLOSED_MODELS.match(bare_name := name.rpartition("/")[2]):
            with contextlib.suppress(LookupError):
                return calc_price(usage, bare_name)
    return None


def library_prices(quote: PriceCalculation, prompt_size: int) -> Prices:
    """Those of the tier that a prompt of this size is billed at."""

    def price(name: str) -> float | None:
        given = getattr(quote.model_price, name)
        passed = [tier.price for tier in getattr(given, "tiers", ()) if prompt_size > tier.start]
        return None if given is None else float([getattr(given, "base", given), *passed][-1])

    fresh, output, cached, written = map(price, LIBRARY_PRICES)
    return Prices(input=fresh or 0, output=output or 0, cached=cached, cache_write=written)


def completed(stated: Prices, quote: PriceCalculation, prompt_size: int) -> Prices:
    """What the stated prices leave out, for the cache or a long prompt, by the library's ratios."""
    base, tier, found = library_prices(quote, 0), library_prices(quote, prompt_size), {}
    for name, price in stated:
        anchor = "input" if price is None else name
        if getattr(base, anchor) and getattr(tier, name) is not None:
            found[name] = getattr(stated, anchor) * (getattr(tier, name) / getattr(base, anchor))
    return stated.model_copy(update=found)


def base_prices(settings: Settings, route: Route) -> Prices | None:
    """The prices at which the ledger books a short prompt. Slow."""
    if stated := stated_prices(settings, route, 0):
        return stated
    quote = library_quote(route, Tokens())
    return library_prices(quote, 0) if quote else None


def cost_at(prices: Prices, tokens: Tokens) -> float:
    fresh = max(tokens.input - tokens.cached - tokens.cache_written, 0)
    cached = prices.input if prices.cached is None else prices.cached
    written = prices.input if prices.cache_write is None else prices.cache_write
    prompt = fresh * prices.input + tokens.cached * cached + tokens.cache_written * written
    return (prompt + tokens.output * prices.output) / 1e6


def priced_charge(settings: Settings, route: Route, tokens: Tokens, *, is_estimate: bool = False) -> Charge:
    """The charge for a request whose cost was not reported. Slow; call it in a thread."""
    stated, quote = stated_prices(settings, route, tokens.input), library_quote(route, tokens)
    if stated:
        usd = cost_at(completed(stated, quote, tokens.input) if quote else stated, tokens)
        is_guess = (
            usd != cost_at(stated, tokens)
            or (tokens.cached > 0 and stated.cached is None)
            or (tokens.cache_written > 0 and stated.cache_write is None)
        )
    elif quote:
        usd, is_guess = float(quote.total_price), True
    else:
        return Charge(tokens, 0 if route.model.multiplier == 0 else None, None, is_estimate)
    credits = usd / USD_PER_CREDIT if usd and not route.is_byok_model else None
    return Charge(tokens, usd, credits, is_estimate, bool(usd) and (is_estimate or is_guess))


def charge_for(settings: Settings, route: Route, wire: Wire, expected: int) -> Charge:
    """For a request that the provider took on. What it did not report counts by estimate."""
    tokens = wire.tokens
    if is_estimate := not tokens.input or (not wire.is_complete and tokens.output < wire.output_estimate):
        arguments = (piece for draft in wire.drafts for piece in draft.arguments)
        output = max(tokens.output, wire.output_estimate + text_tokens("".join(arguments)))
        tokens = replace(tokens, input=tokens.input or expected, output=output)
    if wire.reported_credits is not None:
        return Charge(tokens, wire.reported_credits * USD_PER_CREDIT, wire.reported_credits, is_estimate)
    if wire.reported_usd is not None:
        return Charge(tokens, wire.reported_usd, None, is_estimate)
    if wire.served_as:
        route = route.changed(ProfileChanges(served_as=wire.served_as))
    return priced_charge(settings, route, tokens, is_estimate=is_estimate)


def dollars(amount: float) -> str:
    """With enough digits that a small amount does not read as nothing."""
    digits = 2 if amount >= 0.1 or not amount else min(1 - math.floor(math.log10(amount)), 9)
    return f"${amount:,.{digits}f}"


def cost_text(totals: Totals) -> Text:
    if totals.is_cost_unknown:
        return Text(Say.cost_unknown)
    amount: object = ("≈" if totals.cost_estimated else "") + dollars(totals.usd)
    if totals.credits:
        amount = Text(Say.cost_with_credits, cost=amount, credits=round(totals.credits, 2))
    key = Say.cost_partly_unknown if totals.unpriced else Say.cost_known
    return Text(key, cost=amount, count=totals.unpriced)


# ==== spend/budgets.py: Budgets: which ones bind a user, and how much of each is used.

WARNING_SHARE = 0.8
EVERYONE = "*"  # It stands in the place of a user's id.
DailyTotals = dict[str, Totals]  # The key is the day, as in 2030-01-31.
PERIOD_NAMES: dict[Period, Say] = {"day": Say.per_day, "week": Say.per_week, "month": Say.per_month}


@dataclass(frozen=True)
class Allowance:
    """Budgets that must all hold."""

    valve: str
    budgets: Sequence[Budget]
    is_shared: bool = False  # It is for all users together.

    def statuses(self, units: Container[Unit], spent: DailyTotals, needed: Totals) -> Iterator[BudgetStatus]:
        for budget in self.budgets:
            if (unit := budget.unit) in units:
                first, resets = period_days(budget.period, utc_today())
                used = sum((totals for day, totals in spent.items() if day >= str(first)), Totals())
                yield BudgetStatus(self.valve, budget, amount_in(unit, used), resets, amount_in(unit, needed))


@dataclass(frozen=True)
class BudgetStatus:
    valve: str
    budget: Budget
    used: float
    resets: date
    needed: float  # The next request's prompt would take this much.

    @property
    def share(self) -> float:
        return self.used / self.budget.amount if self.budget.amount else math.inf

    @property
    def has_room(self) -> bool:
        return self.share < 1 and round(self.used + self.needed, 9) <= self.budget.amount

    def text(self, key: Say, **more: object) -> Text:
        budget = self.budget
        return Text(
            key,
            valve=self.valve,
            budget=Text(PERIOD_NAMES[budget.period], amount=in_unit(budget.amount, budget.unit)),
            used=in_unit(self.used, budget.unit),
            left=in_unit(max(budget.amount - self.used, 0), budget.unit),
            needed=in_unit(self.needed, budget.unit),
            resets=f"{self.resets} 00:00 UTC",
            **more,
        )


def in_unit(amount: float, unit: Unit) -> object:
    if unit == "USD":
        return dollars(amount)
    number = f"{amount:,.2f}".rstrip("0").rstrip(".")
    return Text(Say.in_tokens if unit == "tokens" else Say.in_credits, amount=number)


def allowances(settings: Settings, payer: Payer, groups: Mapping[str, bool]) -> list[list[Allowance]]:
    """Each inner list must have one allowance with room. `groups`: whether the user is in each."""
    if payer is Payer.USER:
        choices = [[Allowance("BUDGET", read_budgets("BUDGET", settings.user.BUDGET))]]
    else:
        admin = settings.admin
        by_group = read_group_budgets(admin.GROUP_BUDGETS)
        if unknown := by_group.keys() - groups.keys():
            raise PipeError(Say.unknown_group, group=min(unknown))
        default = Allowance("USER_BUDGET", read_budgets("USER_BUDGET", admin.USER_BUDGET))
        theirs = [Allowance(f"GROUP_BUDGETS ({name})", budgets) for name, budgets in by_group.items() if groups[name]]
        total = Allowance("TOTAL_BUDGET", read_budgets("TOTAL_BUDGET", admin.TOTAL_BUDGET), is_shared=True)
        choices = [theirs or [default], [total]]
    return [options for options in choices if all(option.budgets for option in options)]


def amount_in(unit: Unit, totals: Totals) -> float:
    return {"USD": totals.usd, "credits": totals.credits, "tokens": totals.tokens}[unit]


def most_generous(options: Iterable[Iterable[BudgetStatus]]) -> list[BudgetStatus]:
    """Budgets in different units and periods compare by how much of them is left."""
    return min(map(list, options), key=lambda found: max([(False, 0.0), *map(tightness, found)]))


def tightness(status: BudgetStatus) -> tuple[bool, float]:
    return not status.has_room, status.share


# ==== spend/ceilings.py: Which models are too dear or unwanted.


def is_own_seat(source: Source) -> bool:
    return isinstance(source, CopilotAccount) and source.payer is Payer.USER


def rejection_reason(settings: Settings, source: Source, model: Model) -> PipeError | None:
    """Why a model is neither listed nor run, if there is a reason. An endpoint's model blocks."""
    ceiling = settings.ceiling("MAX_MULTIPLIER", own_seat=is_own_seat(source))
    if (cost := model.multiplier or 0) > ceiling:
        return PipeError(Say.too_costly, model=model.id, cost=cost, ceiling=ceiling)
    if refusal := price_rejection(settings, Route.to(model, source)):
        return refusal
    for keyword in settings.excluded_keywords:
        if keyword in model.id.lower() or keyword in model.name.lower():
            return PipeError(Say.excluded, model=model.id, keyword=keyword)
    return None


def price_rejection(settings: Settings, route: Route) -> PipeError | None:
    model, own_seat = route.model, is_own_seat(route.source)
    max_multiplier = settings.ceiling("MAX_MULTIPLIER", own_seat=own_seat)
    max_price = settings.ceiling("MAX_PRICE", own_seat=own_seat)
    must_be_free = not route.endpoint and model.multiplier is None and max_multiplier <= 0
    # Prices are read only where they matter, so that a typo in them does not empty the menu.
    prices = base_prices(settings, route) if must_be_free or max_price < math.inf else None
    price = max(prices.input, prices.output) if prices else None
    if must_be_free and price != 0:
        return PipeError(Say.not_free, model=model.id)
    if price is not None and price > max_price:
        return PipeError(Say.too_dear, model=model.id, price=price, ceiling=max_price)
    return None


def permitted_ids(settings: Settings, endpoint: Endpoint, models: Iterable[Model]) -> list[str]:
    """Blocks."""
    return [model.id for model in models if not rejection_reason(settings, endpoint, model)]


# ==== spend/ledger_tables.py: The ledger's tables, in SQL that SQLite and PostgreSQL both read. All of it blocks.
#
# Version 1 is in the names: a new layout gets new tables and a migration.

GROUPING = ("function_id", "user_id", "payer", "day", "source", "model", "kind")
SENT = "sent"  # It is the outcome of a request that has not ended, or whose worker has died.
COUNTS = ", ".join(TOTALS_FIELDS)
SUMS = ", ".join(f"SUM({name})" for name in TOTALS_FIELDS)
IN_SCOPE = "function_id = :function AND day BETWEEN :first AND :last"


class LedgerRow(BaseModel):
    """One model request. It holds no message text."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: float = Field(default_factory=time.time)
    user_id: str
    user_name: str = ""
    payer: str
    source: str
    model: str
    kind: str
    outcome: str
    counts: Totals

    @property
    def has_ended(self) -> bool:
        return self.outcome != SENT

    @property
    def day(self) -> str:
        return str(datetime.fromtimestamp(self.at, UTC).date())


@dataclass(frozen=True)
class UsageRow:
    """What one user spent on one model and kind of request in some days."""

    user_id: str
    payer: str
    source: str
    model: str
    kind: str
    totals: Totals


def as_totals(numbers: Sequence[Any]) -> Totals:
    return Totals(*(int(number or 0) for number in numbers))


class LedgerTables:
    """One row for each request, and their sums by day, which keep budgets and reports quick."""

    def __init__(self, database: Database, function_id: str) -> None:
        self._database, self._function = database, function_id
        self.requests = database.table("copilot_pipe_request_v1")
        self.days = database.table("copilot_pipe_day_v1")
        self.users = database.table("copilot_pipe_user_v1")  # A name here outlasts its user.
        self._exist = False
        self._creating = threading.Lock()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Query]:
        with self._creating:
            if not self._exist:
                try:
                    self._create()
                except Exception as error:  # Of two workers that create them at once, one fails.
                    log.info("The ledger's tables are tried again: %s", repr(error)[:300])
                    self._create()
                self._exist = True
        with self._database.transaction() as query:
            yield query

    def _create(self) -> None:
        columns = [f"{name} TEXT NOT NULL" for name in GROUPING]
        common = ", ".join([*columns, *(f"{name} BIGINT NOT NULL" for name in TOTALS_FIELDS)])
        own = "id TEXT PRIMARY KEY, created_at DOUBLE PRECISION NOT NULL, outcome TEXT NOT NULL"
        key = f"PRIMARY KEY ({', '.join(GROUPING)})"
        with self._database.transaction() as query:
            query(f"CREATE TABLE IF NOT EXISTS {self.requests} ({own}, {common})", {})
            query(f"CREATE TABLE IF NOT EXISTS {self.days} ({common}, {key})", {})
            query(f"CREATE TABLE IF NOT EXISTS {self.users} (id TEXT PRIMARY KEY, name TEXT)", {})

    def insert(self, row: LedgerRow) -> None:
        """Once, however often and in whatever order workers try. An end replaces its estimate."""
        values = {**row.model_dump(), "function_id": self._function, "day": row.day}
        values |= vars(row.counts) | {"created_at": row.at}

        def into(table: str, *names: str) -> str:
            return f"INSERT INTO {table} AS t ({', '.join(names)}) VALUES (:{', :'.join(names)})"

        additions = ", ".join(f"{name} = t.{name} + excluded.{name}" for name in TOTALS_FIELDS)
        add = into(self.days, *GROUPING, *TOTALS_FIELDS)
        add += f" ON CONFLICT ({', '.join(GROUPING)}) DO UPDATE SET {additions}"
        new = into(self.requests, "id", "created_at", "outcome", *GROUPING, *TOTALS_FIELDS)
        new += " ON CONFLICT DO NOTHING RETURNING id"
        take_back = f"DELETE FROM {self.requests} WHERE id = :id AND outcome = '{SENT}' RETURNING {COUNTS}"
        with self.transaction() as query:
            if not query(new, values):
                if not (row.has_ended and (estimates := query(take_back, values))):
                    return
                query(new, values)
                values |= vars(row.counts - as_totals(estimates[0]))
            query(add, values)
            query(add, values | {"user_id": EVERYONE, "source": "", "model": "", "kind": ""})
            if row.user_name:
                self._write_name(query, row.user_id, row.user_name)

    def names(self) -> dict[str, str]:
        with self.transaction() as query:
            return {row[0]: row[1] for row in query(f"SELECT id, name FROM {self.users}", {})}

    def keep_names(self, names: Mapping[str, str]) -> None:
        """Name those whose rows an earlier release wrote, while the host still knows them."""
        unnamed = f"SELECT user_id FROM {self.days} EXCEPT SELECT id FROM {self.users}"
        with self.transaction() as query:
            ids = {row[0] for row in query(unnamed, {})}
        for user_id in ids & names.keys():
            with self.transaction() as query:
                self._write_name(query, user_id, names[user_id])

    def _write_name(self, query: Query, user_id: str, name: str) -> None:
        change = "ON CONFLICT (id) DO UPDATE SET name = :name WHERE t.name <> :name"
        values = {"id": user_id, "name": name}
        query(f"INSERT INTO {self.users} AS t VALUES (:id, :name) {change}", values)

    def daily(
        self, user_id: str, payer: str, days: tuple[date, date], ids: Sequence[str] = ()
    ) -> tuple[DailyTotals, dict[str, Totals]]:
        """The sums by day, and what they include of each of these requests, as of one moment."""
        marks = {f"id{number}": request for number, request in enumerate(ids)}
        included = f"SELECT id, {COUNTS} FROM {self.requests} WHERE id IN (:{', :'.join(marks)})"
        theirs = "user_id = :user AND payer = :payer"
        statement = f"SELECT day, {SUMS} FROM {self.days} WHERE {IN_SCOPE} AND {theirs} GROUP BY day"
        values = {**self._scope(days), **marks, "user": user_id, "payer": payer}
        with self.transaction() as query:
            rows = query(f"{statement} UNION ALL {included}" if ids else statement, values)
        found = {row[0]: as_totals(row[1:]) for row in rows}
        stored = {request: found.pop(request) for request in ids if request in found}
        return found, stored

    def usage_rows(self, user_id: str | None, days: tuple[date, date]) -> list[UsageRow]:
        """One user's, or everyone's."""
        keys = "user_id, payer, source, model, kind"
        theirs = "user_id = :user" if user_id else "user_id <> :user"
        statement = f"SELECT {keys}, {SUMS} FROM {self.days} WHERE {IN_SCOPE} AND {theirs} GROUP BY {keys}"
        with self.transaction() as query:
            rows = query(statement, {**self._scope(days), "user": user_id or EVERYONE})
        return [UsageRow(row[0], row[1], row[2], row[3], row[4], as_totals(row[5:])) for row in rows]

    def _scope(self, days: tuple[date, date]) -> Json:
        return {"function": self._function, "first": str(days[0]), "last": str(days[1])}


# ==== spend/ledger.py: The ledger: every model request, kept in the host's database and outliving its chat.
#
# A row is first written to a spool folder that all workers see, so a busy database delays no reply and loses no row.
# Each request is written twice: by estimate before it is sent, as `<id>.sent`, and as it has ended, as `<id>.json`. A
# file leaves the spool only when the database has its row.

BUSY_SECONDS = 0.5  # A budget waits so long for the database before it uses its last reading.
REST_SECONDS = 2  # A database that was busy is not asked again for so long.
GATHER_SECONDS = 0.3  # This keeps storing out of the way of the reply's next step.
LONGEST_WAIT = 20
LONGEST_FLIGHT = 3_600  # An older estimate was left by a dead worker, and needs no file any more.
MOST_UNSURE_ROWS = 2_000
MOST_ROWS_ON_A_SNAPSHOT = 10_000


@dataclass
class Snapshot:
    """The database's sums at one moment, and the rows that this worker has seen since."""

    spent: DailyTotals
    counted: dict[str, Totals]  # This is what `spent` holds of rows that may be in the spool.

    def count(self, row: LedgerRow) -> None:
        if row.has_ended or row.id not in self.counted:
            news = row.counts - self.counted.get(row.id, Totals())
            self.spent[row.day] = self.spent.get(row.day, Totals()) + news
            self.counted[row.id] = row.counts


class Ledger:
    def __init__(self, state_dir: Path, tables: LedgerTables) -> None:
        self.tables = tables
        self._spool, self._locks = state_dir / "ledger-spool", state_dir / "locks"
        self._seen: dict[str, LedgerRow | None] = {}  # The spool's files never change.
        self._unspooled: dict[str, LedgerRow] = {}  # The disk had no room for these.
        self._stored_estimates: set[str] = set()
        self._gathering: SharedTask[None] = SharedTask()
        self._storing: SharedTask[None] = SharedTask()
        self._has_news = False
        self._readers = ThreadPoolExecutor(2, thread_name_prefix="copilot-ledger")
        self._snapshots: dict[tuple[str, str], Snapshot] = {}
        self._busy_at = -math.inf
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def turn(self, user_id: str) -> AsyncIterator[None]:
        """Requests on one budget are checked and entered one at a time, on all workers."""
        async with self._queues[user_id], file_lock(self._locks / short_digest(f"${user_id}")):
            yield

    async def begin(self, estimate: LedgerRow) -> None:
        """Enter a request that is about to be sent. If this raises, it must not be."""
        path, content = self._spool / f"{estimate.id}.sent", dump_json(estimate.model_dump())
        # It outlives a killed worker without fsync, for which the request would have to wait.
        await in_thread(replace_file, path, content, is_durable=False)
        self._count(estimate)

    async def end(self, row: LedgerRow) -> None:
        try:
            await in_thread(write_record, self._spool / f"{row.id}.json", row)
        except OSError as error:
            log.warning("A row of the ledger waits in memory for the database: %r", error)
            self._unspooled[row.id] = row
        self._count(row)

    def store_spooled(self) -> asyncio.Task[None]:
        """Move the spooled rows, any worker's, into the database."""
        self._has_news = True
        return self._storing.start(self._store)

    async def daily(self, user_id: str, payer: Payer, since: date) -> DailyTotals:
        # The spool is read first, so a row that leaves it meanwhile is found in the database.
        spooled = await in_thread(self._spooled)
        rows = [row for row in spooled if row.payer == payer.value and user_id in (EVERYONE, row.user_id)]
        key, ids = (user_id, payer.value), [row.id for row in rows[:MOST_UNSURE_ROWS]]
        query = partial(self.tables.daily, user_id, payer.value, (since, date.max), ids)
        if key not in self._snapshots:
            self._snapshots[key] = Snapshot(*await self.read(query))
        elif time.monotonic() - self._busy_at > REST_SECONDS:
            try:
                self._snapshots[key] = Snapshot(*await self.read(query, BUSY_SECONDS))
            except PipeError:
                self._busy_at = time.monotonic()
        for row in rows:
            self._snapshots[key].count(row)
        return self._snapshots[key].spent

    async def read(self, query: Callable[[], Result], seconds: float = LONGEST_WAIT) -> Result:
        """On threads of its own, so that a busy database holds two connections and no more."""
        try:
            return await asyncio.wait_for(asyncio.get_running_loop().run_in_executor(self._readers, query), seconds)
        except Exception as error:
            log.warning("The ledger could not be read: %s", repr(error)[:300])
            raise PipeError(Say.ledger_busy).with_status(503) from error

    async def close(self) -> None:
        if self._gathering.is_running or self._storing.is_running:
            await self._gathering.cancel()
            await asyncio.wait([self.store_spooled()], timeout=2)
        await self._storing.cancel()

    def _count(self, row: LedgerRow) -> None:
        for key in ((row.user_id, row.payer), (EVERYONE, row.payer)):
            if snapshot := self._snapshots.get(key):
                snapshot.count(row)
                if len(snapshot.counted) > MOST_ROWS_ON_A_SNAPSHOT:
                    del self._snapshots[key]
        self._gathering.start(self._store_soon)

    def _spooled(self) -> list[LedgerRow]:
        """The latest that is known of each request."""
        self._seen = seen = {
            path.name: self._seen.get(path.name) or read_record(path, LedgerRow)
            for path in self._spool.glob("*.*")
            if not path.name.startswith("damaged-")
        }
        rows = sorted(filter(None, seen.values()), key=lambda row: row.has_ended)
        return list(({row.id: row for row in rows} | self._unspooled).values())

    def _store_row(self, row: LedgerRow) -> None:
        """An estimate stays in the spool, where a budget sees it even if the database is busy."""
        if row.has_ended or row.id not in self._stored_estimates:
            self.tables.insert(row)
            self._stored_estimates.add(row.id)
        if row.has_ended or time.time() - row.at > LONGEST_FLIGHT:
            for suffix in ("sent", "json"):
                (self._spool / f"{row.id}.{suffix}").unlink(missing_ok=True)
            self._unspooled.pop(row.id, None)

    async def _store_soon(self) -> None:
        await asyncio.sleep(GATHER_SECONDS)
        self.store_spooled()

    async def _store(self) -> None:
        tries: Counter[str] = Counter()
        failures = 0
        while self._has_news:
            self._has_news = False
            try:
                rows = await in_thread(self._spooled)
                self._stored_estimates &= {row.id for row in rows}
                # A row that the database refuses goes last, so that it holds up no other.
                for row in sorted(rows, key=lambda row: tries[row.id]):
                    tries[row.id] += 1
                    await in_thread(self._store_row, row)
                    del tries[row.id]
            except Exception as error:
                log.warning("The ledger will be written later: %s", repr(error)[:300])
                self._has_news, failures = True, failures + 1
                await asyncio.sleep(min(failures, 10))


# ==== spend/meter.py: The meter: every model request of a reply is admitted, priced and recorded here.


@dataclass(repr=False)
class Meter:
    settings: Settings
    user_id: str
    usage: Usage
    ledger: Ledger
    groups: Callable[[], Awaitable[Mapping[str, bool]]]
    is_admin: bool
    user_name: str
    routes: dict[str, Route] = field(default_factory=dict)  # The reply has asked these, by identity.
    _groups: Mapping[str, bool] | None = None
    _admitted: int = 0
    _in_flight: dict[int, LedgerRow] = field(default_factory=dict)  # The key is an attempt's id.

    async def admit(self, attempt: Attempt) -> None:
        """Enter a request in the ledger, by the cost of its prompt, if the budgets have room."""
        route, limit = attempt.route, self.settings.admin.MAX_REQUESTS_PER_TURN
        if 0 < limit <= self._admitted:
            raise RequestLimitError(limit)
        self._admitted += 1
        self.routes[route.identity] = route
        estimate = await in_thread(self._estimate, route, attempt.expected)
        row = LedgerRow(
            user_id=self.user_id,
            user_name=self.user_name,
            payer=route.payer.value,
            source=route.source.label,
            model=route.model.id[:MAX_ID_LENGTH].replace("\0", ""),
            kind=attempt.request.kind,
            outcome=SENT,
            counts=estimate.totals,
        )
        try:
            async with await self._turn(route.payer):
                await self._require_room(route, row.counts)
                self._in_flight[id(attempt)] = row
                await finish_despite_stop(self.ledger.begin(row))
        except OSError as error:
            raise PipeError(Say.cannot_count, detail=error.strerror).with_status(503) from error
        except asyncio.CancelledError:
            if self._in_flight.get(id(attempt)) is row:  # It was entered, but will not be sent.
                attempt.is_billed = False
                await finish_despite_stop(self.settle(attempt, "stopped"))
            raise

    async def settle(self, attempt: Attempt, outcome: Outcome) -> None:
        """Replace an admitted request's estimate, however the request ended."""
        route, request, charge = attempt.route, attempt.request, Charge(Tokens())
        if attempt.is_billed:
            charge = await in_thread(charge_for, self.settings, route, attempt.wire, attempt.expected)
            self._count_premium_request(attempt)
        self.usage.add(request.kind, charge, request.subagent)
        ended = {"outcome": outcome, "counts": charge.totals}
        await self.ledger.end(self._in_flight.pop(id(attempt)).model_copy(update=ended))

    def forget_groups(self) -> None:
        self._groups = None

    def _estimate(self, route: Route, prompt_size: int) -> Charge:
        """Blocks. A typo in the prices fails here, before anything is paid."""
        served = route.profile.served_as
        if served and (refusal := price_rejection(self.settings, route)):
            raise refusal  # Only its replies have shown which model a deployment is.
        return priced_charge(self.settings, route, Tokens(prompt_size), is_estimate=True)

    async def _turn(self, payer: Payer) -> AbstractAsyncContextManager[None]:
        if not (choices := await self._allowances(payer)):
            return contextlib.nullcontext()
        is_shared = any(options[0].is_shared for options in choices)
        return self.ledger.turn(EVERYONE if is_shared else self.user_id)

    async def _require_room(self, route: Route, needed: Totals) -> None:
        for status in await self.budget_statuses(route.payer, route, needed):
            if status.budget.unit != "tokens" and needed.unpriced:
                can_price = self.is_admin or route.payer is Payer.USER
                key = Say.budget_needs_price if can_price else Say.budget_needs_admins_price
                raise PipeError(key, valve=status.valve, model=route.model.id)
            if not status.has_room:
                key = Say.budget_used_up if status.share >= 1 else Say.budget_too_small
                raise BudgetError(status.text(key, advice=Text(self._advice(route))))

    def _advice(self, route: Route) -> Say:
        if route.payer is Payer.USER:
            return Say.raise_own_budget
        if self.is_admin:
            return Say.raise_shared_budget
        # A user's key is sent only to Copilot, and to a main endpoint that needs one.
        main = route.endpoint and not (route.endpoint.name or route.endpoint.connection)
        takes_key = main and EndpointEntry.from_valves(self.settings.admin).has_key
        return Say.own_key_would_work if takes_key or not route.endpoint else Say.ask_for_budget

    def _count_premium_request(self, attempt: Attempt) -> None:
        """Copilot's header reads `ent=300&rem=55.5`: the entitlement, and the percentage left."""
        model = attempt.route.model
        if attempt.wire.reported_credits is not None:  # This plan has no premium requests.
            self.usage.premium = None
        elif model.multiplier is not None and not model.token_prices:
            premium = self.usage.premium = self.usage.premium or PremiumRequests()
            premium.this_reply += model.multiplier if attempt.request.by_user else 0
            quota = URL.build(query_string=attempt.quota).query
            if entitled := as_count(quota.get("ent")):
                left = round(entitled * float(quota.get("rem") or 0) / 100)
                premium.used, premium.left = entitled - left, max(left, 0)

    async def nearest_budget(self, route: Route) -> BudgetStatus | None:
        """The budget that is closest to its end, if it is time to warn of it."""
        nearly = [s for s in await self.budget_statuses(route.payer, route) if s.share >= WARNING_SHARE]
        return max(nearly, key=lambda status: status.share, default=None)

    async def budget_statuses(
        self, payer: Payer, route: Route | None = None, needed: Totals | None = None
    ) -> list[BudgetStatus]:
        """Of the budgets that bind this user on that payer's credentials, the longest first."""
        if not (choices := await self._allowances(payer)):
            return []
        units = await in_thread(units_spent, self.settings, route) if route else get_args(Unit)
        today = utc_today()
        since = min(period_days("week", today)[0], period_days("month", today)[0])
        found: list[BudgetStatus] = []
        for options in choices:
            spent = await self.ledger.daily(EVERYONE if options[0].is_shared else self.user_id, payer, since)
            found += most_generous(option.statuses(units, spent, needed or Totals()) for option in options)
        return sorted(found, key=lambda status: status.resets, reverse=True)

    async def _allowances(self, payer: Payer) -> list[list[Allowance]]:
        has_groups = payer is Payer.ADMIN and tidy(self.settings.admin.GROUP_BUDGETS)
        if self._groups is None and has_groups:
            self._groups = await self.groups()
        return allowances(self.settings, payer, self._groups or {})


def units_spent(settings: Settings, route: Route) -> tuple[Unit, ...]:
    """Only budgets in these units bind a model, so a free one outlasts the money. Blocks."""
    if priced_charge(settings, route, Tokens(1, 1)).usd == 0:
        return ("tokens",)
    return ("tokens", "USD") if route.is_byok_model else ("tokens", "USD", "credits")


def require_prices(settings: Settings, routes: Iterable[Route], valve: str) -> None:
    """A budget in money cannot hold a model whose price is unknown. Blocks."""
    for route in routes:
        if priced_charge(settings, route, Tokens(1, 1)).usd is None:
            raise PipeError(Say.budget_needs_price, valve=valve, model=route.model.id)


# ==== compaction/notes.py: What a branch shows of its summaries: the user's notes, and where a summary could be taken.


def summary_action(argument: str) -> tuple[str, str]:
    """What `/summary` is asked to do, and the note that it is to add."""
    word = next((word for word in ("add", "drop") if argument.lower().startswith(word)), "show")
    return word, argument[len(word) :].lstrip(":：").strip() if word == "add" else ""


@dataclass(frozen=True)
class BranchNotes:
    """As of the last `/summary drop`. A marker stands for the screen at one user's message."""

    notes: tuple[str, ...] = ()
    markers: Sequence[str] = ("",)


def read_branch_notes(turns: Iterable[UserTurn]) -> BranchNotes:
    notes: tuple[str, ...] = ()
    markers = [""]  # Release 1.0's summaries have a blank marker.
    commands = ""  # It is a digest of those that changed the summary.
    for turn in turns:
        if turn.command == "compact":
            commands = digest_of(commands, turn.argument)
        elif turn.command == "summary" and turn.is_answered:
            action, note = summary_action(turn.argument)
            if action == "drop":
                notes, markers, commands = (), [], digest_of(commands)
            elif note and note not in notes:
                notes += (note,)
        markers.append(turn.digest + commands)
    return BranchNotes(notes, markers)


# ==== compaction/gate.py: The gate: the only place that decides whether a chat may be summarised unasked.


class CompactionGate(TypedDict, total=False):
    """The shape of the SDK's `InfiniteSessionConfig`, which is the object that is passed here."""

    enabled: bool
    background_compaction_threshold: float
    buffer_exhaustion_threshold: float


@dataclass(frozen=True)
class CompactionDecision:
    """What the gate is built from, and how to explain it. Only the gate itself is obeyed."""

    enabled: bool
    decided_by: Text
    valve: str
    start_at: float
    wait_at: float
    remark: Text | None = None  # It explains a choice that was made and does not count.


def read_thresholds(settings: Settings) -> tuple[float, float]:
    start_at, wait_at = settings.admin.COMPACTION_THRESHOLD, settings.admin.BUFFER_THRESHOLD
    if not 0 < start_at < wait_at <= 1:
        raise PipeError(Say.bad_thresholds, start=start_at, wait=wait_at)
    return start_at, wait_at


def decide_compaction(settings: Settings, route: Route) -> CompactionDecision:
    """The most specific choice wins, but only the payer's side can say yes."""
    valve, other = "INFINITE_SESSION", "INFINITE_SESSION_BYOK"
    if route.is_byok_model:
        valve, other = other, valve
    parameter, remark = valve.lower(), None
    # Each holds who chose, what they chose, and whether they may say yes.
    choices: list[tuple[Say, bool | None, bool]] = []
    if route.endpoint:
        choices.append((Say.by_endpoint, route.endpoint.compaction, True))
    overrides = [override for override in settings.overrides if override.valve == valve]
    choices += [(Say.by_workspace, o.asked, o.layer.may_widen) for o in overrides if o.layer.model]
    users_choice = read_switch(valve, getattr(settings.user, valve))
    choices.append((Say.by_user, users_choice, route.payer is Payer.USER))
    choices += [(Say.by_chat, o.asked, False) for o in overrides if not o.layer.model]
    if not overrides and any(override.valve == other for override in settings.overrides):
        remark = Text(Say.other_parameter, given=code_span(other.lower()), parameter=parameter)

    decider, enabled = Say.by_admin, bool(getattr(settings.shared.admin, valve))
    for who, choice, may_enable in choices:
        if choice is not None and (may_enable or not choice):
            decider, enabled = who, choice
    if users_choice and not enabled:
        remark = Text(Say.needs_own_key)
    decided_by = Text(decider, valve=valve, parameter=parameter)
    return CompactionDecision(enabled, decided_by, valve, *read_thresholds(settings), remark)


# ==== compaction/plan.py: Whether a summary would help, and which messages it should stand for.

SUMMARY_HEADING = "The earlier part of this conversation was replaced by this summary:"
SHORTEST_SUMMARY = 150
LONGEST_SUMMARY = 4_000
LEAST_WORTH_SUMMARISING = 500
ROOMY_SHARE = 0.3  # A chat that fills only this share of its limit has many turns of room.
WORTHWHILE_SHARE = 0.625  # A summary that could wait must free this share of the threshold.
ALMOST_ALL = 0.95
URGENT_SHARE = 0.1  # One that cannot wait must free this share of the limit.
WHOLE_QUESTION_SHARE = 0.4  # A question is repeated whole if it fills no more of the limit.


@dataclass(frozen=True)
class Summary:
    covers: int  # It stands for this many of the chat's first messages.
    digest: str
    text: str
    notes: tuple[str, ...] = ()  # The user added these.
    focus: str = ""  # The user asked it to keep this.
    marker: str = ""  # It is the branch marker of the message at which the chat took it.

    @property
    def message(self) -> Message:
        notes = (f"The user adds: {note}" for note in self.notes)
        return Message("user", "\n\n".join([SUMMARY_HEADING, self.text, *notes]))


class Occasion(Enum):
    AFTER_REPLY = "after the reply"
    BEFORE_REQUEST = "before a request"
    OVERFLOW = "the chat does not fit"
    TOO_MANY_IMAGES = "its images do not fit"
    ASKED = "the user asked"


@dataclass(frozen=True)
class ContextBudget:
    """A chat against its model's window. The sizes are tokens as the provider counts them."""

    messages: Sequence[Message]
    summary: Summary | None
    overhead: int  # This one is our own estimate.
    scale: TokenScale
    limit: int
    window: int
    is_window_known: bool

    @property
    def start(self) -> int:
        return self.summary.covers if self.summary else 0

    def read_by_model(self, summary: Summary | None) -> list[Message]:
        """The messages, less those that the summary stands for."""
        if not summary:
            return list(self.messages)
        question = last_question(self.messages)
        is_open = self.messages[-1].role != "assistant" and question < summary.covers
        repeated = [self._repeated(self.messages[question])] if is_open else []
        return [summary.message, *repeated, *self.messages[summary.covers :]]

    def _repeated(self, question: Message) -> Message:
        """A question that is still being answered stays beside the summary, whole if it can."""
        if self.scale.count(self.overhead + message_tokens(question)) <= self.limit * WHOLE_QUESTION_SHARE:
            return replace(question, images=())
        return Message("user", shorten_to_tokens(question.text, self.limit // 10))

    def size_of(self, messages: Iterable[Message]) -> int:
        return self.scale.count(self.overhead + sum(map(message_tokens, messages)))

    @property
    def size(self) -> int:
        return self.size_of(self.read_by_model(self.summary))

    def size_after(self, end: int) -> int:
        """The size with the first `end` messages summarised, not counting the summary's text."""
        return self.size_of(self.read_by_model(Summary(end, "", "", self.notes)))

    @property
    def notes(self) -> tuple[str, ...]:
        return self.summary.notes if self.summary else ()

    @property
    def summary_excess(self) -> int:
        """By how much the summary is too long, if it was made for a larger window."""
        size = text_tokens(self.summary.text) * self.scale.rate if self.summary else 0
        return max(int(size) - self.limit // 8, 0)

    def summary_length(self, end: int) -> int:
        """The tokens that a summary may have, so that it shrinks the chat, to half if it can."""
        left = self.size_after(end)
        spare = self.limit // 2 - left if left < self.limit // 2 else (self.window - left) // 2
        length = min(LONGEST_SUMMARY, self.limit // 8, spare, (self.size - left) // 2)
        return max(length, SHORTEST_SUMMARY)

    def unanswerable(self) -> bool:
        """Whether the last message is a question that does not fit even alone."""
        least = self.size_after(len(self.messages) - 1) + SHORTEST_SUMMARY
        return self.messages[-1].role == "user" and least > self.window


def overflow_occasion(budget: ContextBudget, error: TooLongError) -> Occasion:
    """A refusal of a request's images, by their number or their bytes, is not about tokens."""
    read = budget.read_by_model(budget.summary)
    image_bytes = sum(len(image) for message in read for image in message.images)
    is_by_number = image_bytes and error.measure == "images"
    is_by_bytes = error.measure == "bytes" and image_bytes > sum(len(message.text) for message in read)
    return Occasion.TOO_MANY_IMAGES if is_by_number or is_by_bytes else Occasion.OVERFLOW


def latest_calls(messages: Sequence[Message]) -> int:
    return next((n for n in reversed(range(len(messages))) if messages[n].calls), 0)


def end_for_images(budget: ContextBudget) -> int | None:
    """The earliest end that takes an image out. An unanswered question keeps its own."""
    messages = budget.messages
    ends = [last_question(messages)]
    if messages[-1].role == "tool":
        ends += [latest_calls(messages), len(messages)]
    return next((end for end in ends if any(m.images for m in messages[budget.start : end])), None)


def possible_ends(budget: ContextBudget, occasion: Occasion) -> list[int]:
    """Where a summary could end, earliest first. Nothing unread is summarised while it fits."""
    messages, last = budget.messages, len(budget.messages)
    if occasion is Occasion.ASKED:
        return [last]
    question = last_question(messages)
    ends = [question]
    previous = last_question(messages[:question])
    if messages[-1].role == "user" and budget.size_after(previous) <= budget.limit * ROOMY_SHARE:
        ends.insert(0, previous)
    if messages[-1].role == "tool":
        calls = max(latest_calls(messages), question)
        ends.append(calls)
        fits = budget.size_after(calls) + budget.summary_length(calls) <= budget.limit
        if occasion is Occasion.OVERFLOW and (not fits or not frees(budget, calls)):
            ends.append(last)
    return ends


def frees(budget: ContextBudget, end: int) -> int:
    """The tokens that summarising up to there takes out; 0 if too few to be worth a request."""
    if end < budget.start:
        return 0
    new = sum(map(message_tokens, budget.messages[budget.start : end])) + budget.summary_excess
    freed = budget.size - budget.size_after(end)
    return freed if min(new, freed) >= LEAST_WORTH_SUMMARISING else 0


def plan_summary(budget: ContextBudget, gate: CompactionGate, occasion: Occasion) -> int | None:
    """How many messages a new summary should stand for; None if none is due or none would help."""
    if not budget.messages or (occasion is not Occasion.ASKED and budget.unanswerable()):
        return None
    if occasion is Occasion.TOO_MANY_IMAGES:
        return end_for_images(budget)
    needed = 1.0
    if occasion in (Occasion.AFTER_REPLY, Occasion.BEFORE_REQUEST):
        start_at, wait_at = (gate["background_compaction_threshold"], gate["buffer_exhaustion_threshold"])
        threshold = start_at if occasion is Occasion.AFTER_REPLY else wait_at
        if budget.size < budget.limit * threshold:
            return None
        can_wait = occasion is Occasion.AFTER_REPLY or budget.size < (budget.limit + budget.window) / 2
        needed = budget.limit * (start_at * WORTHWHILE_SHARE if can_wait else URGENT_SHARE)
    ends = [end for end in possible_ends(budget, occasion) if frees(budget, end) >= needed]
    halving = (end for end in ends if budget.size_after(end) + budget.limit // 8 <= budget.limit // 2)
    return next(halving, ends[-1] if ends else None)


def overflow_advice(
    error: TooLongError, budget: ContextBudget, gate: CompactionGate, occasion: Occasion
) -> PipeError | None:
    """What to tell the user if no summary could help. None if one could."""
    overhead = budget.size_of(())
    threshold = budget.limit * gate["background_compaction_threshold"]
    if (budget.is_window_known or error.window) and overhead > max(threshold, budget.size / 2):
        return error.with_advice(Say.tools_fill_window)
    if plan_summary(budget, gate, occasion) is not None:
        return None
    if overhead > ALMOST_ALL * budget.size:  # No shorter message would help.
        return error.with_advice(Say.tools_fill_window)
    if budget.notes and not budget.unanswerable():
        return error.with_advice(Say.too_long_notes, size=budget.size)
    is_reply = budget.messages[-1].role == "assistant"
    return error.with_advice(Say.too_long_reply if is_reply else Say.too_long_message, size=budget.size)


# ==== compaction/store.py: Stored summaries. Each chat holds its own copy, so a summary goes with the last that uses
# it.


class SummaryRecord(BaseModel):
    text: str = Field(min_length=1)
    focus: str = ""
    moment: str = ""  # It is the branch marker.
    is_dropped: bool = False  # Release 1.1 dropped a summary so, for all branches.


def save_summary(store: ChatStore, summary: Summary) -> None:
    record = SummaryRecord(text=summary.text, focus=summary.focus, moment=summary.marker)
    store.write(f"summary-{summary.digest}", record)


def stored_summaries(history: History, paths: Iterable[Path], *, with_dropped: bool = False) -> Iterator[Summary]:
    """Those that stand for a prefix of this branch, the longest first."""
    places = {f"summary-{digest}.json": covers for covers, digest in enumerate(history.digests)}
    for path in sorted((p for p in paths if p.name in places), key=lambda p: -places[p.name]):
        if (record := read_record(path, SummaryRecord)) and (with_dropped or not record.is_dropped):
            covers = places[path.name]
            yield Summary(covers, history.digests[covers], record.text, focus=record.focus, marker=record.moment)


def own_summaries(store: ChatStore, history: History, *, with_dropped: bool = False) -> Iterator[Summary]:
    return stored_summaries(history, store.folder.glob("summary-*.json"), with_dropped=with_dropped)


def summary_in_use(store: ChatStore, history: History, markers: Collection[str]) -> Summary | None:
    """A chat that begins with a history is a fork, and takes over the summary that it shows."""
    # After `/summary drop` the blank marker is gone, and only a summary taken since then counts.
    shown = (s for s in own_summaries(store, history) if "" in markers or s.marker in markers)
    own = next(shown, None)
    if own or not store.is_new or len(history.messages) < 2 or store.names("summary-"):
        return own
    others = stored_summaries(history, store.siblings("summary-"), with_dropped=True)
    if inherited := next((summary for summary in others if summary.marker in markers), None):
        save_summary(store, inherited)
    return inherited


def paid_summary(store: ChatStore, history: History, after: int, end: int, focus: str) -> Summary | None:
    """The longest that this user has bought, in any chat, which ends between those places.

    It must have been told to keep the same `focus`: this is how a user replaces a poor summary.
    Without one, any of the chat's own will do too.
    """
    own = list(own_summaries(store, history, with_dropped=True))
    found = stored_summaries(history, store.siblings("summary-"), with_dropped=True)
    fitting = (s for s in found if s.focus == focus or (not focus and s in own))
    return next((s for s in fitting if after < s.covers <= end), None)


# ==== compaction/conversation.py: What one agent has said and read, the summary that stands for its start, and its
# size.

SHARE_OF_REFUSED = 0.8
REFUSAL_SECONDS = 86_400  # Its cause may have been a passing one, such as too many tools.
# A size further from ours is that of something else, such as the prompt and the answer together.
PLAUSIBLE_RATIOS = (0.6, 1.7)


class ChatMeasure(BaseModel):
    """What the chat's latest request to one model taught about its size."""

    overhead: int = 0
    estimated: int = 0
    reported: int = 0
    refused: int = 0  # It is the smallest size that was too long, where no window was named.
    refused_at: float = 0


@dataclass(repr=False)
class Conversation:
    """The chat's, or a sub-agent's. A sub-agent's has no store, and ends with its task."""

    history: History
    store: ChatStore | None = None
    branch: BranchNotes = field(default_factory=BranchNotes)
    summary: Summary | None = None
    measure: ChatMeasure = field(default_factory=ChatMeasure)

    @property
    def scale(self) -> TokenScale:
        return TokenScale(self.measure.estimated, self.measure.reported)

    def budget(self, route: Route) -> ContextBudget:
        limit, window, measure = route.limit, route.window, self.measure
        if time.time() - measure.refused_at < REFUSAL_SECONDS and measure.refused <= window:
            window = max(measure.refused - 1, SMALLEST_WINDOW)
            limit = min(limit, int(window * SHARE_OF_REFUSED))
        is_known = bool(route.profile.window)
        return ContextBudget(self.history.messages, self.summary, measure.overhead, self.scale, limit, window, is_known)

    def note_size(self, scale: TokenScale) -> None:
        self.measure.estimated, self.measure.reported = scale.estimated, scale.reported

    def note_overflow(self, error: TooLongError, prompt: Prompt, route: Route) -> Occasion:
        """Learn what a refusal tells of the size, and say what kind of summary it calls for."""
        estimate, (lowest, highest) = prompt_tokens(prompt), PLAUSIBLE_RATIOS
        if error.size and lowest < error.size / max(self.scale.count(estimate), 1) < highest:
            self.note_size(TokenScale(estimate, error.size))
        occasion = overflow_occasion(self.budget(route), error)
        # Where the provider names no window, its refusal is the best evidence of one.
        if occasion is Occasion.OVERFLOW and not error.window and route.is_byok_model:
            self.measure.refused, self.measure.refused_at = self.budget(route).size, time.time()
        return occasion

    async def adopt(self, summary: Summary) -> None:
        self.summary = replace(summary, notes=self.branch.notes, marker=self.branch.markers[-1])
        if self.store:
            await asyncio.shield(in_thread(save_summary, self.store, self.summary))


# ==== compaction/prompt.py: The requests that make a summary. A chat that does not fit into one is read in stages.

SUMMARY_SYSTEM = "You summarise conversations faithfully."
SUMMARY_TASK = """\
Summarise the conversation above, so that an assistant can carry it on from the summary alone. Use
its language, and at most {words} words. Keep names, numbers, dates, file paths and the user's
wishes exactly. Where a decision was changed, give the latest. {focus}Write three sections:
<overview>what the user wants</overview>
<facts>what was said, decided and done</facts>
<next_steps>what is still open</next_steps>"""
SUMMARY_TASK_TOKENS = 300
SPEAKERS = {"user": "User", "assistant": "Assistant", "tool": "Tool result"}


def transcript_entry(message: Message) -> str:
    calls = (f"[Called {call.name} {dump_json(call.arguments).decode()}]" for call in message.calls)
    images = ["[image]"] * len(message.images)
    text = without_opening_thought(message.text) if message.role == "assistant" else message.text
    return f"{SPEAKERS[message.role]}: " + "\n".join([text, *calls, *images]).strip()


@dataclass(frozen=True)
class Stage:
    transcript: str
    covers: int
    begun: int = 0  # The transcript also holds this many characters of the next message.
    is_clipped: bool = False


def next_stage(messages: Sequence[Message], start: int, begun: int, end: int, budget: int) -> Stage:
    """As much as fits the budget. Only a message that is larger by itself loses its middle."""
    entries: list[str] = []
    room = budget
    for position in range(start, end):
        entry = transcript_entry(messages[position])[begun if position == start else 0 :]
        size = text_tokens(entry) + 1
        if size > budget and room >= budget // 2:
            entries.append(shorten_to_tokens(entry, room))
            return Stage("\n\n".join(entries), position + 1, is_clipped=True)
        if size > room:
            part = entry[: len(entry) * room // size] if size <= budget else ""
            part = part if room > budget // 8 and text_tokens(part) <= room else ""
            return Stage("\n\n".join([*entries, part]), position, len(part))
        entries.append(entry)
        room -= size
    return Stage("\n\n".join(entries), end)


def summary_prompt(earlier: str, transcript: str, focus: str, tokens: int, parameters: Json) -> Prompt:
    lead = f"Summary of what came before:\n{earlier}\n\n" if earlier else ""
    stress = f"Above all, keep: {focus}\n" if focus else ""
    task = SUMMARY_TASK.format(words=tokens // 2, focus=stress)
    text = f"<conversation>\n{lead}{transcript}\n</conversation>\n\n{task}"
    return Prompt(SUMMARY_SYSTEM, [Message("user", text)], parameters=parameters)


def summary_text(answer: Answer) -> str:
    """Blank if a filter stopped the model, or if it never got past its thinking."""
    text = without_blocks(without_opening_thought(answer.message.text), *THINKING_TAGS).strip()
    return "" if answer.finish == "content_filter" or text.startswith(THINKING_TAGS[0]) else text


# ==== compaction/compactor.py: Making summaries. Each is bought once, if it helps, and if the gate or the user says so.

SMALL_WINDOW = 32_000
SHARE_FOR_TRANSCRIPT = 0.87  # The rest of the window is for the summary and for a wrong estimate.
LOWEST_TRUSTED_RATE = 0.8
SHRINK_AFTER_REFUSAL = 0.6
MAX_REFUSED_SUMMARIES = 3
LONGEST_FOCUS = 500  # It is counted in tokens.


class Audience(Protocol):
    def progress(self, text: Text) -> None: ...
    def notice(self, text: Text) -> None: ...


@dataclass(frozen=True)
class Shrinkage:
    before: int
    after: int


@dataclass(repr=False)
class Compactor:
    """One reply's, for its chat and its sub-agents."""

    gate: CompactionGate
    client: ModelClient  # It is the chat's, whose window the conversation has to fit.
    summary_client: Callable[[], Awaitable[ModelClient]]
    audience: Audience
    has_failed: bool = False  # After one summary has failed, the reply buys no other.

    async def compact(self, conversation: Conversation, occasion: Occasion, focus: str = "") -> Shrinkage | None:
        """Summarise what the occasion calls for. None if nothing is allowed, due or of use."""

        def budget() -> ContextBudget:
            return conversation.budget(self.client.route)

        def plan() -> Awaitable[int | None]:
            work = 2 * BYTES_PER_MESSAGE * len(conversation.history.messages)
            return in_thread_if_large(work, lambda: plan_summary(budget(), self.gate, occasion))

        is_allowed = occasion is Occasion.ASKED or (self.gate["enabled"] and not self.has_failed)
        if not is_allowed or (end := await plan()) is None:
            return None
        before, history, store = budget().size, conversation.history, conversation.store
        earlier_focus = conversation.summary.focus if conversation.summary else ""
        focus = shorten_to_tokens(focus, LONGEST_FOCUS) or earlier_focus
        self.audience.progress(Text(Say.compacting))
        # Forks have the same first message, and so take turns instead of paying twice.
        async with file_lock(store.lock(history.digests[1])) if store else contextlib.nullcontext():
            if store and (paid := await in_thread(paid_summary, store, history, budget().start, end, focus)):
                await conversation.adopt(paid)
                end = await plan() if budget().size > budget().limit // 2 else None
            if end is not None:
                await self._summarise_in_stages(conversation, end, focus)
        return Shrinkage(before, budget().size)

    async def _summarise_in_stages(self, conversation: Conversation, end: int, focus: str) -> None:
        """It goes on until half of the limit is free. What is left then is kept word for word."""
        client = await self.summary_client()
        longest = max(client.route.limit // 8, SHORTEST_SUMMARY)
        length = min(conversation.budget(self.client.route).summary_length(end), longest)
        begun, refusals, shrunk = 0, 0, 1.0
        while True:
            budget = conversation.budget(self.client.route)
            window = budget.window if client is self.client else client.route.window
            limit = window * SHARE_FOR_TRANSCRIPT
            # It may have been made for a larger window than the one that must read it now.
            earlier = shorten_to_tokens(budget.summary.text, window // 2) if budget.summary else ""
            room = int(limit * shrunk / max(budget.scale.rate, LOWEST_TRUSTED_RATE))
            room = max(room - text_tokens(earlier + focus) - SUMMARY_TASK_TOKENS, LEAST_WORTH_SUMMARISING)
            stage = await in_thread(next_stage, budget.messages, budget.start, begun, end, room)
            prompt = summary_prompt(earlier, stage.transcript, focus, length, summary_parameters(client.route))
            scale = budget.scale if client is self.client else TokenScale()
            try:
                answer = (await client.ask(ModelRequest(prompt, "compaction", scale=scale))).answer
            except TooLongError as error:
                refusals += 1
                if refusals >= MAX_REFUSED_SUMMARIES:
                    raise PipeError(Say.compact_too_long, detail=error.detail) from None
                if not (error.window and error.window < window):  # Else the window was the cause.
                    shrunk = min(shrunk, prompt_tokens(prompt) / limit) * SHRINK_AFTER_REFUSAL
                continue
            text = self._kept_text(answer, int(length / budget.scale.rate), stage)
            digest = conversation.history.digests[stage.covers]
            await conversation.adopt(Summary(stage.covers, digest, text, focus=focus))
            begun = stage.begun
            splits_calls = stage.covers < end and budget.messages[stage.covers].role == "tool"
            is_roomy = conversation.budget(self.client.route).size <= budget.limit // 2
            if stage.covers >= end or (is_roomy and not splits_calls):
                return

    def _kept_text(self, answer: Answer, tokens: int, stage: Stage) -> str:
        if not (text := summary_text(answer)):
            raise PipeError(Say.no_summary)
        if stage.is_clipped:
            self.audience.notice(Text(Say.clipped))
        kept = shorten_to_tokens(text, tokens)
        if kept != text or answer.finish == "length":
            self.audience.notice(Text(Say.summary_cut))
        return kept


def summary_parameters(route: Route) -> Json:
    """The chat's own parameters could cut a summary short. A small model can ramble, though."""
    parameters: Json = {} if route.is_byok_model else {"reasoning_effort": "low"}
    if route.window < SMALL_WINDOW:
        parameters["max_tokens"] = max(route.window // 16, SHORTEST_SUMMARY)
    return parameters


# ==== compaction/search.py: Searching the original messages that a summary stands for. It asks no model.

RECALL = "recall"
# Text without stops, such as JSON, is taken in pieces that end between words.
SENTENCE = re.compile(r".{1,300}?(?:[.!?]\s|[\n。！？]|\Z)|.{1,300}\b|.{1,300}", re.S)
THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
SURROUNDINGS = 150  # So many characters are shown on each side of a matching sentence.
NEIGHBOUR_WEIGHT = 0.15  # A term counts this much if only the sentence before or after holds it.
# Each better match with the same terms lowers a score, so that the results vary.
REPEAT_WEIGHT = 0.75
MOST_PASSAGES = 8
LONGEST_QUERY = 500
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # These scripts put no space between words.


@dataclass(frozen=True)
class Match:
    number: int  # It is the number of its message.
    start: int
    end: int
    terms: frozenset[str]  # The sentence holds these terms of the query.
    nearby: frozenset[str]
    has_phrase: bool


def word_stem(word: str) -> str:
    if not word.isalpha():
        return word
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word[:12]))
    return re.sub(r"(?<=...)(ing|ie[sd]|ed|es|e|s|y)$", "", unaccented)[:6]


def search_terms(text: str) -> list[str]:
    """Words by their stem, and pairs of characters where there are no spaces."""
    terms, plain = [], THOUSANDS_SEPARATOR.sub("", tidy(text).casefold())
    for run in re.findall(rf"[{UNSPACED}]+|[^\W_{UNSPACED}]+", plain):
        if re.match(rf"[{UNSPACED}]", run):
            terms += [*run, *map("".join, itertools.pairwise(run))]
        else:
            terms.append(word_stem(run))
    return terms


def searchable_texts(messages: Sequence[Message]) -> dict[int, str]:
    """By message number. Earlier searches are left out: they would match best, and add nothing."""
    searches: set[str] = set()
    texts = {}
    for number, message in enumerate(messages, 1):
        if message.role != "tool":
            searches = {call.id for call in message.calls if call.name == RECALL}
        if message.call_id not in searches:
            calls = tuple(call for call in message.calls if call.id not in searches)
            texts[number] = transcript_entry(replace(message, calls=calls))
    return texts


def matching_sentences(texts: dict[int, str], query: str) -> Iterator[Match]:
    wanted, phrase = frozenset(search_terms(query)), query.strip().casefold()
    for number, text in texts.items():
        sentences = list(SENTENCE.finditer(text))
        held = [wanted.intersection(search_terms(sentence[0])) for sentence in sentences]
        for place, (sentence, terms) in enumerate(zip(sentences, held, strict=True)):
            if terms:
                nearby = terms.union(*held[max(place - 1, 0) : place + 2]) - terms
                yield Match(number, *sentence.span(), terms, nearby, phrase in sentence[0].casefold())


def best_matches(matches: Sequence[Match]) -> list[Match]:
    """By the rarity of their terms. Of equals the latest wins, as it may overrule the others."""
    holders = Counter(term for match in matches for term in match.terms)
    rarity = {term: math.log(1 + len(matches) / count) for term, count in holders.items()}

    def score(match: Match) -> float:
        own, nearby = (math.fsum(map(rarity.__getitem__, t)) for t in (match.terms, match.nearby))
        return own * (2 if match.has_phrase else 1) + nearby * NEIGHBOUR_WEIGHT

    alike: defaultdict[frozenset[str], list[Match]] = defaultdict(list)
    for match in reversed(matches):
        alike[match.terms].append(match)
    ranked = (
        (score(match) * REPEAT_WEIGHT**rank, match)
        for group in alike.values()
        for rank, match in enumerate(heapq.nlargest(MOST_PASSAGES, group, key=score))
    )
    return [match for _, match in heapq.nlargest(MOST_PASSAGES, ranked, key=lambda pair: pair[0])]


def recalled_passages(messages: Sequence[Message], query: str) -> list[str]:
    """The best matches with their surroundings, in the chat's order. Those that touch are one."""
    texts = searchable_texts(messages)
    best = best_matches(list(matching_sentences(texts, query[:LONGEST_QUERY])))
    spans: list[tuple[int, int, int]] = []
    for match in sorted(best, key=lambda match: (match.number, match.start)):
        start = max(match.start - SURROUNDINGS, 0)
        if spans and spans[-1][0] == match.number and start <= spans[-1][2]:
            start = spans.pop()[1]
        spans.append((match.number, start, match.end + SURROUNDINGS))
    return [f"[Message {number}] {texts[number][start:end]}" for number, start, end in spans]


# ==== workspace/paths.py: Reading and writing the agent's folder, where any name may be a planted link.

LONGEST_PATH = 4_096
WORKSPACES_FOLDER = "copilot_workspace"
DRAFT_FILE = ".copilot-draft"  # A file has this name until it is whole.
HOME_FOLDER = ".home"  # Commands have their home and their caches here.
OUTSIDE_WORKSPACE = "File tools work only inside the workspace. Give a path relative to it."


def is_inside(workspace: Path, path: str) -> bool:
    # The runtime expands a leading "~", which joining would take for a folder's name.
    if path.startswith("~") or "\0" in path or len(path) > LONGEST_PATH:
        return False
    # A ".." after a link leads elsewhere for the system than for code that tidies the path first.
    readings = (workspace / path, os.path.normpath(workspace / path))
    return all(Path(os.path.realpath(reading)).is_relative_to(workspace) for reading in readings)


def all_inside(workspace: Path, paths: Iterable[str]) -> bool:
    return all(is_inside(workspace, path) for path in paths)


def is_vacant(path: Path) -> bool:
    """Tell whether the name is free, in a folder that no link leads to."""
    is_real = os.path.realpath(path.parent) == str(path.parent) and os.path.isdir(path.parent)
    return is_real and not os.path.lexists(path)


def relative_inside(workspace: Path, path: str) -> str:
    """The path from the workspace to a place in it, whose last part is not followed."""
    whole = Path(os.path.normpath(workspace / path)) if is_inside(workspace, os.path.dirname(path)) else workspace
    if workspace not in whole.parents or path.startswith("~") or "\0" in path:
        raise ToolError(OUTSIDE_WORKSPACE)
    return str((whole.parent.resolve() / whole.name).relative_to(workspace))


def open_inside(workspace: Path, relative: str, flags: int) -> int:
    """Open each folder in turn and follow no link, so that a command cannot swap one in."""
    *folders, name = PurePosixPath(relative).parts
    if relative.startswith("/") or ".." in (*folders, name):
        raise ToolError(f"{relative} is outside the workspace.")
    current = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            if flags & os.O_CREAT:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=current)
            inner = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
            os.close(current)
            current = inner
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=current)
    finally:
        os.close(current)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ToolError(f"{relative} is not a regular file.")
    return descriptor


def read_inside(workspace: Path, path: str) -> BinaryIO:
    if not is_inside(workspace, path) or (real := (workspace / path).resolve()) == workspace:
        raise ToolError(OUTSIDE_WORKSPACE)
    return os.fdopen(open_inside(workspace, str(real.relative_to(workspace)), os.O_RDONLY), "rb")


def write_inside(workspace: Path, relative: str, *, replace: bool) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL)
    return os.fdopen(open_inside(workspace, relative, flags), "wb")


def save_inside(root: Path, path: str, content: bytes, *, replace: bool = False) -> None:
    with write_inside(root, path, replace=replace) as file:
        file.write(content)


def place_file(workspace: Path, relative: str, chunks: Iterable[bytes]) -> None:
    """Write a file whole or not at all. No command may be able to swap its folders."""
    draft = workspace / DRAFT_FILE
    try:
        with write_inside(workspace, DRAFT_FILE, replace=True) as file:
            file.writelines(chunks)
        draft.replace(workspace / relative)
    finally:
        draft.unlink(missing_ok=True)


# ==== workspace/quota.py: How much a user's files take, and how much room is left. Every function blocks.
#
# A folder's size is noted whenever it is measured, so a user's total needs no walk over all chats.

BLOCK_UNIT = 512  # The system counts a file's blocks in this unit.
RESERVED_SHARE = 0.1  # The host keeps this much of its disk, up to LARGEST_RESERVE.
LARGEST_RESERVE = 1 << 30
NEARLY_FULL_SHARE = 0.1  # Storage is nearly full with this share left, up to NEARLY_FULL_BYTES.
NEARLY_FULL_BYTES = 100 << 20
VERSIONS_SHARE = 2  # A chat's versions may take this many times WORKSPACE_MB.
UNLIMITED = 1 << 60
StorageLimit = Literal["workspace", "user", "disk"]


class FreeSpace(NamedTuple):
    size: int  # It is negative above the limit.
    limit: StorageLimit


class NoSpaceError(ToolError):
    def __init__(self, storage: UserStorage, limit: StorageLimit) -> None:
        super().__init__(f"This would pass {storage.describe(limit)}.")
        self.limit = limit


class FolderSize(BaseModel):
    path: str
    size: int = 0
    largest_file: int = 0


def limit_bytes(megabytes: int) -> int:
    return megabytes << 20 if megabytes > 0 else UNLIMITED


def real_size(length: int, blocks: int = 1) -> int:
    """A sparse file counts by its length, as its copies do. A tiny one counts by its blocks."""
    return max(length, blocks * BLOCK_UNIT, BLOCK_UNIT)


def find_files(folder: Path, *expression: str) -> bytes:
    """The system's `find` reaches any depth, follows no link, and leaves Python free meanwhile."""
    return subprocess.run(["find", folder, *expression], capture_output=True).stdout


def measure_folder(folder: Path) -> FolderSize:
    """Each hard link counts, since a version restores it as a file of its own."""
    numbers = map(int, find_files(folder, "-mindepth", "1", "-printf", "%s %b ").split())
    sizes = list(map(real_size, numbers, numbers))
    return FolderSize(path=str(folder), size=sum(sizes), largest_file=max(sizes, default=0))


def spare_disk(folder: Path, held: int = 0) -> int:
    """Count the bytes that a user may still take from the disk.

    The host keeps a reserve. A user also leaves free as much as they hold, up to a second reserve.
    """
    disk = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents))))
    reserve = min(int(disk.total * RESERVED_SHARE), LARGEST_RESERVE)
    return max((disk.free - reserve - held) // 2, disk.free - 2 * reserve)


@dataclass(frozen=True)
class UserStorage:
    """One user's folders and their limits. A limit of 0 is none."""

    data_dir: Path
    state_dir: Path
    user: str  # This is the `path_name` of their id.
    workspace_mb: int = 0
    user_mb: int = 0
    usual_workspace_mb: int = 0  # This is the limit before any model's or chat's parameters.

    @property
    def versions_bytes(self) -> int:
        """A lower limit in somebody's parameters must not cost a chat its earlier versions."""
        return VERSIONS_SHARE * max(map(limit_bytes, (self.workspace_mb, self.usual_workspace_mb)))

    @property
    def margin(self) -> int:
        """With less room than this, deleted chats and old versions are removed at once."""
        return min(NEARLY_FULL_BYTES, int(limit_bytes(self.user_mb) * NEARLY_FULL_SHARE))

    @property
    def notes(self) -> Path:
        return self.state_dir / "sizes" / self.user

    def free_space(self) -> FreeSpace:
        """Tell from the notes how much more the user may store, in any chat or as packages."""
        used = self.used()
        spare = min(spare_disk(folder, used) for folder in (self.data_dir, self.state_dir))
        return min(FreeSpace(limit_bytes(self.user_mb) - used, "user"), FreeSpace(spare, "disk"))

    def space_in(self, *sizes: FolderSize) -> FreeSpace:
        """Tell how much more a workspace may take, together with its temporary folder."""
        left = limit_bytes(self.workspace_mb) - sum(one.size for one in sizes)
        return min(FreeSpace(left, "workspace"), self.free_space())

    def used(self) -> int:
        return sum(folder.size for folder in self.folder_sizes())

    def folder_sizes(self) -> list[FolderSize]:
        if not (self.notes / "complete").exists():  # Earlier releases noted no sizes.
            for objects in self.state_dir.glob(f"chats/{self.user}/*/objects"):
                self.measure(objects)
                self.measure(self.data_dir / WORKSPACES_FOLDER / self.user / objects.parent.name)
            self.measure(self.state_dir / "packages" / self.user)
            write_cache(self.notes / "complete", "")
        sizes = []
        for record in self.notes.glob("*.json"):
            noted = read_record(record, FolderSize)
            if noted and noted.size and os.path.exists(noted.path):
                sizes.append(noted)
            else:
                record.unlink(missing_ok=True)
        return sizes

    def measure(self, folder: Path) -> FolderSize:
        return self.note(measure_folder(folder))

    def noted(self, folder: Path) -> FolderSize:
        return read_record(self._record(str(folder)), FolderSize) or self.measure(folder)

    def note(self, size: FolderSize) -> FolderSize:
        write_cache(self._record(size.path), size.model_dump_json())
        return size

    def describe(self, limit: StorageLimit) -> str:
        """Name a limit to the model, with what helps."""
        return {
            "workspace": f"the workspace's size limit of {self.workspace_mb} MB (WORKSPACE_MB)",
            "user": f"the limit of {self.user_mb} MB for all of the user's chats (USER_STORAGE_MB)",
            "disk": "the limit of the server's free disk space",
        }[limit] + "; delete files"

    def _record(self, folder: str) -> Path:
        return self.notes / f"{short_digest(os.path.realpath(folder))}.json"


# ==== workspace/jobs.py: Heavy work on files. Each user has one job at a time, so that nobody holds up anybody else.

# A thread that keeps Python busy slows every request of the host, so a long job makes pauses.
FULL_SPEED_SECONDS = 0.1
SECONDS_BETWEEN_PAUSES = 0.005
PAUSE_PER_SECOND_OF_WORK = 2


class SavedChats(Protocol):
    """This reads the saved chats from the host's database."""

    async def is_deleted(self, chat_id: str) -> bool: ...

    async def branches(self, chat_id: str) -> dict[str, list[Message]]:
        """Give each branch under the id of its last message."""

    async def originals(self, user_id: str, chat_id: str = "") -> dict[str, str]:
        """Map the user's clones and forks, or only the one named, to their originals."""


class JobStopped(Exception):
    pass


@dataclass
class FileJob:
    storage: UserStorage
    chats: SavedChats
    loop: asyncio.AbstractEventLoop
    stop: threading.Event = field(default_factory=threading.Event)
    _paced_from: float = 0  # This is a reading of the thread's processor time.

    def perform(self, work: Callable[[FileJob], Result]) -> Result:
        self._paced_from = time.thread_time() + FULL_SPEED_SECONDS
        return work(self)

    def check(self) -> None:
        """Pause if that is due, and end the job if it was stopped."""
        if (worked := time.thread_time() - self._paced_from) > SECONDS_BETWEEN_PAUSES:
            self._paced_from += worked
            self.stop.wait(PAUSE_PER_SECOND_OF_WORK * worked)
        if self.stop.is_set():
            raise JobStopped

    def ask(self, question: Coroutine[Any, Any, Result]) -> Result:
        """Wait in the job's thread for an answer from the host."""
        answer = asyncio.run_coroutine_threadsafe(question, self.loop)
        while not wait([answer], timeout=0.1).done:
            self.check()
        return answer.result()

    def chunks(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(1 << 20):
            self.check()
            yield chunk


async def run_job(storage: UserStorage, chats: SavedChats, work: Callable[[FileJob], Result]) -> Result:
    """A cancellation ends the work at its next `check`, and waits for that."""
    job = FileJob(storage, chats, asyncio.get_running_loop())
    async with file_lock(storage.state_dir / "locks" / f"files-{storage.user}"):
        running = job.loop.run_in_executor(PIPE_THREADS, job.perform, work)
        try:
            return await asyncio.shield(running)
        finally:
            job.stop.set()
            while not running.done():
                with contextlib.suppress(asyncio.CancelledError, JobStopped):
                    await asyncio.shield(running)


# ==== workspace/trees.py: Versions of a folder, with each content stored once. Links and `.git` are data like any
# other.
#
# Every function blocks, and expects that no command is running in the folder.

SYNCS_AT_ONCE = 16  # The file system then commits them together.
STORED_DIGEST = re.compile(r"\0file \d+ -?\d+ (\w{64})")


class FileEntry(NamedTuple):
    mode: int
    modified_ns: int
    digest: str

    def __str__(self) -> str:
        return f"file {self.mode} {self.modified_ns} {self.digest}"


class LinkEntry(NamedTuple):
    target: str

    def __str__(self) -> str:
        return f"link {self.target}"


Entry = FileEntry | LinkEntry | Literal["folder"]  # An entry is stored as its `str`.
Tree = dict[str, Entry]


def parse_entry(text: str) -> Entry:
    if text.startswith("file"):
        _, mode, modified_ns, digest = text.split()
        return FileEntry(int(mode), int(modified_ns), digest)
    return "folder" if text == "folder" else LinkEntry(text.removeprefix("link "))


@dataclass(frozen=True)
class TreeStore:
    objects: Path

    def object_path(self, digest: str) -> Path:
        return self.objects / digest

    def has(self, digest: str) -> bool:
        return os.path.exists(f"{self.objects}/{digest}")  # A `Path` would take longer than this.

    def size_of(self, entries: Iterable[Entry]) -> int:
        paths = (self.object_path(e.digest) for e in entries if isinstance(e, FileEntry))
        return sum(path.stat().st_size for path in paths if path.exists())

    def load(self, digest: str) -> Tree:
        fields = self._read(digest).split("\0") if digest else []
        return dict(zip(fields[::2], map(parse_entry, fields[1::2]), strict=True))

    def objects_of(self, digest: str) -> set[str]:
        """Name a tree's own object and those of its files. A damaged tree has none."""
        try:
            return {digest, *STORED_DIGEST.findall(self._read(digest))} if digest else set()
        except (FileNotFoundError, zlib.error) as error:
            log.warning("A version in %s is damaged (%s)", self.objects, error)
            return set()

    def save(self, job: FileJob, root: Path, tree: Tree, unstored: dict[str, str]) -> tuple[str, int]:
        """Store the tree and its new contents. Give its digest, and the bytes that were added."""
        content = os.fsencode("\0".join(f"{path}\0{tree[path]}" for path in sorted(tree)))
        digest = hashlib.sha256(content).hexdigest() if tree else ""
        sources = {name: path for path, name in unstored.items()}
        # No object gets its name before it is whole and on the disk.
        drafts = self.objects / "drafts"
        drafts.mkdir(parents=True, exist_ok=True)
        try:
            for name, path in sources.items():
                with open(root / path, "rb") as file, open(drafts / name, "wb") as copy:
                    copy.writelines(job.chunks(file))
            if not self.has(digest):
                # Level 0 adds only a checksum. Compressing would take 20 ms for 10,000 files.
                (drafts / digest).write_bytes(zlib.compress(content, 0))
                sources[digest] = ""
            with ThreadPoolExecutor(SYNCS_AT_ONCE) as pool:
                written = list(pool.map(flush_to_disk, map(drafts.joinpath, sources)))
            for name in sources:
                (drafts / name).replace(self.object_path(name))
        finally:
            shutil.rmtree(drafts)
        flush_to_disk(self.objects)
        return digest, sum(real_size(facts.st_size, facts.st_blocks) for facts in written)

    def restore(self, job: FileJob, root: Path, present: Tree, wanted: Tree) -> None:
        """Turn the folder from one tree into another. What is in neither stays."""
        for path in sorted(present, reverse=True):
            if present[path] != wanted.get(path):
                job.check()
                if present[path] != "folder":
                    (root / path).unlink()
                elif not os.listdir(root / path):
                    (root / path).rmdir()
        for path in sorted(path for path in wanted if wanted[path] != present.get(path)):
            target, entry = root / path, wanted[path]
            if os.path.lexists(target):  # It is a folder that holds something unversioned.
                target.rename(target.with_name(f"unversioned-{uuid.uuid4().hex[:8]}"))
            if entry == "folder":
                target.mkdir()
            elif isinstance(entry, LinkEntry):
                target.symlink_to(entry.target)
            elif (stored := self.object_path(entry.digest)).exists():
                with stored.open("rb") as file:
                    place_file(root, path, job.chunks(file))
                target.chmod(entry.mode)
                os.utime(target, ns=(entry.modified_ns,) * 2)  # `make` goes by the date.
            else:
                log.warning("The stored content of %s is lost", target)

    def take_over(self, job: FileJob, other: TreeStore, digest: str) -> None:
        """Share another chat's tree, so that it lasts as long as either chat."""
        self.objects.mkdir(parents=True, exist_ok=True)
        for name in other.objects_of(digest) - set(os.listdir(self.objects)):
            job.check()
            if (source := other.object_path(name)).exists():
                try:
                    os.link(source, self.object_path(name))
                except OSError:  # Some volumes have no hard links.
                    with source.open("rb") as file:
                        place_file(self.objects, name, job.chunks(file))

    def _read(self, digest: str) -> str:
        return os.fsdecode(zlib.decompress(self.object_path(digest).read_bytes()))


# ==== workspace/agents_file.py: Reading a file of instructions for agents, wherever it lies. Everything here blocks.

INSTRUCTIONS_FILE = "AGENTS.md"
LONGEST_INSTRUCTIONS = 20_000
INSTRUCTIONS_BYTES = 4 * LONGEST_INSTRUCTIONS  # No character has more than four.


def instructions_text(file: BinaryIO, language: str) -> str:
    """Decode a file of instructions, and cut it to the longest allowed."""
    # It reads on to a line's end, because half a character would spoil the guess.
    content = file.read(INSTRUCTIONS_BYTES) + file.readline(INSTRUCTIONS_BYTES)
    text = re.sub(r"\r\n?", "\n", decoded_text(INSTRUCTIONS_FILE, content, language))
    cut = "\n[The rest is left out.]" if len(text) > LONGEST_INSTRUCTIONS else ""
    return text[:LONGEST_INSTRUCTIONS].strip("\ufeff \r\n") + cut


def read_instructions(trees: TreeStore, tree: Tree, language: str) -> str:
    if not isinstance(entry := tree.get(INSTRUCTIONS_FILE), FileEntry):
        return ""
    with trees.object_path(entry.digest).open("rb") as file:
        try:
            return instructions_text(file, language)
        except (ToolError, ImportError) as error:  # The version must be saved all the same.
            log.warning("A workspace's instructions cannot be read: %s", error)
            return "[It cannot be read as text.]"


# ==== workspace/scanning.py: Reading a folder as a tree. Every function blocks, and expects that no command is running.

MAX_VERSIONED_FILES = 50_000
LONGEST_VERSIONED_PATH = 1_000
# A command can overshoot WORKSPACE_MB before it is ended, and its files still get a version.
LARGEST_VERSION_SHARE = 1.5
REBUILDABLE_NAMES = {"node_modules", "__pycache__", ".tox", ".mypy_cache", ".gradle", ".next"}
REBUILDABLE_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
FileStats = dict[str, os.stat_result]


def top_among(path: str, tops: Container[str]) -> str:
    """Find the path or one of its folders among the tops. Give "" if none is there."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return path


@dataclass
class Scan:
    tree: Tree = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)  # An unchanged file keeps its stamp.
    facts: FileStats = field(default_factory=dict)
    rebuildable: set[str] = field(default_factory=set)  # These are folders, pipes and sockets.
    left_out: list[str] = field(default_factory=list)
    unstored: dict[str, str] = field(default_factory=dict)  # It maps paths to new contents.

    @property
    def own_left_out(self) -> list[str]:
        return [path for path in self.left_out if not top_among(path, self.rebuildable)]

    @property
    def unstored_size(self) -> int:
        contents = {digest: self.facts[path].st_size for path, digest in self.unstored.items()}
        return sum(map(real_size, contents.values()))

    def fit(self, paths: Iterable[str], room: int) -> None:
        """Leave out those of the paths that pass the room: the rebuildable, then the largest."""
        sizes, dropped = Counter[str](), set()
        for path in paths:
            sizes[top_among(path, self.rebuildable) or path] += real_size(self.facts[path].st_size)
        for path in sorted(sizes, key=lambda path: (path in self.rebuildable, sizes[path])):
            if (room := room - sizes[path]) < 0:
                dropped.add(path)
        if dropped:
            self.left_out += sorted(dropped)
            self.facts = {p: f for p, f in self.facts.items() if not top_among(p, dropped)}
            self.tree = {path: entry for path, entry in self.tree.items() if path in self.facts}
            self.unstored = {p: digest for p, digest in self.unstored.items() if p in self.facts}

    def fit_unstored(self, room: int) -> None:
        if self.unstored_size > room:
            self.fit(self.unstored, room)


def read_folder(folder: Path, prefix: str, most: int | None) -> FileStats:
    """A descriptor spares the kernel from following the whole path for each entry."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):  # An agent can lock the server out.
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            chosen = itertools.islice(entries, most)
            return {prefix + entry.name: entry.stat(follow_symlinks=False) for entry in chosen}
    finally:
        os.close(descriptor)


def folders_among(entries: FileStats) -> deque[str]:
    return deque(path for path, facts in entries.items() if stat.S_ISDIR(facts.st_mode))


def list_folder(job: FileJob, root: Path, skipped: Container[str]) -> Scan:
    """List the user's own files from the top down, and then each rebuildable folder that fits."""
    scan = Scan(facts={p: f for p, f in read_folder(root, "", None).items() if p not in skipped})

    def read(folder: str, pending: int = 0) -> FileStats | None:
        job.check()
        room = max(MAX_VERSIONED_FILES - len(scan.facts) - pending, 0)
        entries = read_folder(root / folder, f"{folder}/", room + 1)
        return entries if len(entries) <= room and len(folder) <= LONGEST_VERSIONED_PATH else None

    waiting = folders_among(scan.facts)
    while waiting:
        folder = waiting.popleft()
        marks = (f"{root}/{folder}/{mark}" for mark in REBUILDABLE_MARKS)
        if os.path.basename(folder) in REBUILDABLE_NAMES or any(map(os.path.lexists, marks)):
            scan.rebuildable.add(folder)
        elif (entries := read(folder)) is None:
            scan.left_out.append(folder)
        else:
            scan.facts |= entries
            waiting += folders_among(entries)
    for top in sorted(scan.rebuildable):
        waiting, found = deque([top]), FileStats()
        while waiting and (entries := read(waiting[0], len(found))) is not None:
            found |= entries
            waiting += folders_among(entries)
            waiting.popleft()
        scan.left_out += [top] if waiting else []
        scan.facts |= {} if waiting else found
    for folder in scan.left_out:
        del scan.facts[folder]
    return scan


def scan_folder(job: FileJob, root: Path, trees: TreeStore, known: Scan, touched: Container[str] | None) -> Scan:
    """Read what has changed since the known scan. Nothing is stored.

    Only the inode's time shows that a file was overwritten by one of the same size and date. A
    sandbox that changes owners moves that time for every file, and names the `touched` instead.
    """
    scan, changed = list_folder(job, root, (HOME_FOLDER, DRAFT_FILE)), []
    # A sparse file can be far too long to read.
    room = min(limit_bytes(job.storage.workspace_mb) * LARGEST_VERSION_SHARE, shutil.disk_usage(root).total)
    for path, facts in scan.facts.items():
        if stat.S_ISREG(facts.st_mode):
            moved = facts.st_ctime_ns if touched is None else 0
            stamp = hash((facts.st_ino, facts.st_size, facts.st_mtime_ns, moved, facts.st_mode))
            scan.stamps[path] = stamp
            if known.stamps.get(path) == stamp and not (touched and path in touched):
                scan.tree[path] = known.tree[path]
                room -= facts.st_size
            else:
                changed.append(path)
        elif stat.S_ISDIR(facts.st_mode):
            scan.tree[path] = "folder"
        elif stat.S_ISLNK(facts.st_mode):
            scan.tree[path] = LinkEntry(os.readlink(root / path))
        else:
            scan.rebuildable.add(path)
            scan.left_out.append(path)
    scan.fit(changed, int(room))
    for path in filter(scan.facts.__contains__, changed):
        facts, digest = scan.facts[path], hashlib.sha256()
        if not facts.st_mode & stat.S_IRUSR:
            os.chmod(root / path, facts.st_mode | stat.S_IRUSR)
        with open(f"{root}/{path}", "rb") as file:
            for chunk in job.chunks(file):
                digest.update(chunk)
        scan.tree[path] = FileEntry(facts.st_mode & 0o777, facts.st_mtime_ns, digest.hexdigest())
        if not trees.has(digest.hexdigest()):
            scan.unstored[path] = digest.hexdigest()
    return scan


# ==== workspace/originals.py: Cloned and borrowed files as they arrived, so that only a reply's edits count as its
# changes.
#
# The originals lie beside the folder for the length of one reply. A version keeps only those that a diff will show.
# Every function blocks.

LARGEST_COMPARED_FILE = 5_000_000
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_comparable(start: bytes) -> bool:
    """Judge a file by its bytes, of which one more than the limit is enough."""
    is_text = b"\0" not in start or start.startswith(UTF16_MARKS)
    return is_text and len(start) <= LARGEST_COMPARED_FILE


@dataclass(frozen=True)
class Originals:
    root: Path  # The agent works here.
    folder: Path  # Each content is named by its digest, and `index` lists paths and entries.

    def keep_file(self, job: FileJob, path: str) -> None:
        self.folder.mkdir(exist_ok=True)
        self._note([(path, self._copy(job, path))])

    def keep_clone(self, job: FileJob, name: str) -> None:
        self.folder.mkdir(exist_ok=True)
        entries: Tree = {name: "folder"}
        for inner, facts in list_folder(job, self.root / name, [".git"]).facts.items():
            path = f"{name}/{inner}"
            if stat.S_ISREG(facts.st_mode):
                entries[path] = self._copy(job, path)
            elif stat.S_ISLNK(facts.st_mode):
                entries[path] = LinkEntry(os.readlink(self.root / path))
        self._note(entries.items())

    def starting_point(self, known: Tree, now: Tree) -> tuple[Tree, list[str]]:
        """Give the tree from which the reply's edits began, and the clones that are still there."""
        if not (arrived := self._read()):
            return known, []
        clones = {name for name in arrived if arrived[name] == now.get(name) == "folder"}
        gone = {path for path in arrived if path not in now and not top_among(path, clones)}
        before = {path: entry for path, entry in arrived.items() if path not in gone} | known
        folders = {name for name, entry in arrived.items() if entry == "folder"}
        for path in gone:
            if not top_among(path, folders):  # A borrowed file has gone back, and is not deleted.
                before.pop(path, None)
        return before, sorted(clones)

    def needed(self, before: Tree, now: Tree, shown: Iterable[str], room: int) -> Iterator[str]:
        """Name the contents that a diff of these paths needs, as far as they fit."""
        for path in shown:
            old = before.get(path)
            if not (isinstance(old, FileEntry) and (file := self.folder / old.digest).exists()):
                continue
            if isinstance(now.get(path), FileEntry):
                with read_inside(self.root, path) as edited:
                    if not is_comparable(edited.read(LARGEST_COMPARED_FILE + 1)):
                        continue
            if (size := real_size(file.stat().st_size)) <= room:
                room -= size
                yield old.digest

    def remove(self) -> None:
        remove_folder(self.folder)

    def _copy(self, job: FileJob, path: str) -> FileEntry:
        job.check()
        with read_inside(self.root, path) as file:
            digest = hashlib.sha256(start := file.read(LARGEST_COMPARED_FILE + 1))
            for chunk in job.chunks(file):
                digest.update(chunk)
            facts = os.fstat(file.fileno())
        if is_comparable(start) and len(start) < spare_disk(self.folder):
            (draft := self.folder / "draft").write_bytes(start)
            draft.replace(self.folder / digest.hexdigest())
        return FileEntry(facts.st_mode & 0o777, facts.st_mtime_ns, digest.hexdigest())

    def _note(self, entries: Iterable[tuple[str, Entry]]) -> None:
        with open(self.folder / "index", "ab") as index:
            index.write(os.fsencode("".join(f"{path}\0{entry}\0" for path, entry in entries)))

    def _read(self) -> Tree:
        index, tree = self.folder / "index", Tree()
        # A crash can cut the last entry short.
        fields = os.fsdecode(index.read_bytes()).split("\0")[:-1] if index.exists() else []
        for path, entry in zip(fields[::2], map(parse_entry, fields[1::2]), strict=False):
            if entry == "folder":  # A clone takes the place of an earlier one of its name.
                tree = {old: one for old, one in tree.items() if not top_among(old, {path})}
            tree[path] = entry
        return tree


# ==== workspace/versions.py: The records of a chat's versions, and the names under which messages find them.
#
# Files change only through tool calls and attachments, so a version is named after the call or the answer that went
# with the change. That name is in the visible chat, and follows it through edits and forks.

ORIGIN = "origin"  # This version holds the files that were there before any other.
RECOVERED = "recovered"  # This one holds what the latest interrupted reply left.
QUESTION_MARK = "q"  # It begins the name of a version that belongs to no answer yet.
UNANSWERED_MARK = "u"  # It begins the name for a reply of which the host has kept nothing.
MOST_NOTED_CHANGES = 50
MOST_NOTED_UNVERSIONED = 1_000
MOST_NAMED_FILES = 5
BOOKKEEPING = re.compile(r"(^|/)\.git/|^\.skills/|^tool-output-\w+\.txt$")  # Nobody reviews these.
Change = Literal["added", "changed", "deleted"]


class Version(BaseModel):
    tree: str = Field(default="", pattern=r"^[0-9a-f]*$")
    uploads: dict[str, str] = {}  # This maps the host's ids to file names.
    before: str = Field(default="", pattern=r"^[0-9a-f]*$")  # The changes began at this tree.
    changes: dict[str, Change] = {}
    changed: int = 0  # It also counts the changes that are not noted.
    cloned: list[str] = []  # The files of these folders count as changes only once edited.
    unversioned: list[str] = Field(default=[], validation_alias=AliasChoices("unversioned", "beyond"))
    lacks_own_files: bool = False  # Not everything that is unversioned can be rebuilt.
    instructions: str = ""
    saved_at: float = 0
    is_removed: bool = False  # Its files made room for newer ones, and only this record is left.

    @property
    def outline(self) -> dict[str, str]:
        """Say what happened to each clone, and to each of the noted files."""
        return {**{f"{name}/": "cloned" for name in self.cloned}, **self.changes}


def call_key(call: Call) -> str:
    return digest_of(call.id, call.name, call.arguments)


def version_keys(messages: Sequence[Message]) -> list[str]:
    """List the keys under which a branch's versions may be stored, oldest first."""
    keys, branch = list[str](), ""
    for message in messages:
        if message.role == "user":
            if keys and keys[-1].startswith(QUESTION_MARK):
                keys.append(UNANSWERED_MARK + branch)
            branch = digest_of(branch, without_blocks(message.lasting_text, *ATTACHMENT_TAGS))
            keys.append(QUESTION_MARK + branch)
        elif message.calls:
            keys += map(call_key, message.calls)
            branch = keys[-1]
        elif message.role == "assistant":
            text = message.lasting_text
            keys.append(digest_of(branch, text) if text else UNANSWERED_MARK + branch)
    return keys


def read_version(store: ChatStore, key: str) -> Version | None:
    version = store.read(f"version-{key}", Version)
    if version and not version.saved_at:  # An earlier release wrote it.
        version.saved_at = (store.folder / f"version-{key}.json").stat().st_mtime
    return version


def latest_version(store: ChatStore, keys: Sequence[str]) -> tuple[str, Version, bool]:
    """Find a branch's files: their key, their version, and whether a later one was removed."""
    saved, is_outdated = store.names("version-"), False
    for key in (*reversed(keys), ORIGIN):
        if key in saved and (version := read_version(store, key)):
            if not version.is_removed:
                return key, version, is_outdated
            is_outdated = True
    return ORIGIN, Version(), is_outdated


def trees_of(store: ChatStore) -> TreeStore:
    return TreeStore(store.folder / "objects")


def own_files_first(path: str) -> tuple[bool, str]:
    """This sort key keeps the likes of `.git` and `node_modules` from filling a list."""
    return "/." in f"/{path}" or not REBUILDABLE_NAMES.isdisjoint(path.split("/")), path


def first_names(paths: Sequence[str]) -> str:
    names = [well_formed(path)[-60:] for path in paths[:MOST_NAMED_FILES]]
    return ", ".join(names + ["…"] * (len(paths) > len(names)))


def without_date(entry: Entry | None) -> Entry | None:
    return entry._replace(modified_ns=0) if isinstance(entry, FileEntry) else entry


def changes_between(before: Tree, after: Tree, left_out: Container[str]) -> dict[str, Change]:
    changes: dict[str, Change] = {}
    for path in dict(after.items() ^ before.items()):
        old, new = without_date(before.get(path)), without_date(after.get(path))
        is_own = not (top_among(path, left_out) or BOOKKEEPING.search(path))
        if old != new and "folder" not in (old, new) and is_own:
            changes[well_formed(path)] = "changed" if old and new else "added" if new else "deleted"
    return changes


def first_changes(changes: dict[str, Change]) -> dict[str, Change]:
    noted = heapq.nsmallest(MOST_NOTED_CHANGES, changes, key=own_files_first)
    return {path: changes[path] for path in noted}


# ==== workspace/checkouts.py: The folders in which replies work, and what each of them holds. Every method blocks.
#
# A chat has its own folder. A reply that finds it taken gets another beside it.

# A reply that died leaves "working". One that was stopped during a long save leaves "unsaved".
FolderStatus = Literal["saved", "working", "unsaved"]


class CheckedOut(BaseModel):
    tree: str | None = None  # It is None while the folder turns from one tree into another.
    status: FolderStatus = "saved"
    keys: list[str] = []  # The folder's files are saved under these version keys.
    uploads: dict[str, str] = {}


class Stamps(BaseModel):
    """The last scan of a folder, so that the next need not read unchanged files."""

    tree: str = Field(default="", pattern=r"^[0-9a-f]*$")
    stamps: list[int | None] = []  # They are in the order of the tree's paths.


@dataclass(frozen=True)
class Checkout:
    chat: ChatStore
    own: ChatStore  # It has this folder's records and its files.

    @classmethod
    def beside(cls, chat: ChatStore, name: str) -> Checkout:
        folder = chat.folder / f"beside-{name}"
        return cls(chat, ChatStore(folder, (folder / "files").resolve()))

    @classmethod
    def all_of(cls, chat: ChatStore) -> list[Checkout]:
        return [cls(chat, chat), *(cls.beside(chat, name) for name in chat.names("beside-"))]

    @property
    def path(self) -> Path:
        return self.own.workspace

    @property
    def originals(self) -> Originals:
        return Originals(self.path, self.own.folder / "originals")

    @property
    def is_beside(self) -> bool:
        return self.own is not self.chat

    def lock(self, resources: contextlib.ExitStack) -> bool:
        try:
            return try_lock(resources, self.own.folder / "workspace.lock")
        except FileNotFoundError:  # Its reply has just removed it.
            return False

    def state(self) -> CheckedOut:
        if state := self.own.read("checked-out", CheckedOut):
            return state
        if self.is_beside:
            return CheckedOut()
        if not (self.path.is_dir() and set(os.listdir(self.path)) - {HOME_FOLDER}):
            return CheckedOut(tree="")
        if self.chat.names("version-"):
            # Release 1.1 removed the record for as long as a reply was working.
            last = self.own.read("stamps", Stamps) or Stamps()
            return CheckedOut(tree=last.tree, status="working", keys=[RECOVERED])
        # Files of release 1.0, or of upstream, are the state of every earlier message.
        return CheckedOut(tree="", status="unsaved", keys=[ORIGIN])

    def record(self, state: CheckedOut) -> None:
        with despite_full_disk():
            self.own.write("checked-out", state)

    def last_scan(self, digest: str) -> Scan:
        """Give the tree that the folder held, with the stamps that are known of it."""
        last = self.own.read("stamps", Stamps) or Stamps()
        try:
            tree = trees_of(self.chat).load(digest)
        except (FileNotFoundError, zlib.error) as error:
            log.warning("A version in %s is damaged (%s)", self.chat.folder, error)
            return Scan()
        stamped = zip(sorted(tree), last.stamps if last.tree == digest else (), strict=False)
        return Scan(tree=tree, stamps={path: stamp for path, stamp in stamped if stamp})

    def note_scan(self, digest: str, tree: Tree, stamps: dict[str, int]) -> None:
        record = Stamps(tree=digest, stamps=list(map(stamps.get, sorted(tree))))
        write_cache(self.own.folder / "stamps.json", record.model_dump_json())


# ==== workspace/borrowed.py: Copies of files that are kept elsewhere, which belong to no version. Every function
# blocks.

Stamp = tuple[int, float]  # It is a file's size and date.


class Borrowed(BaseModel):
    stamps: dict[str, Stamp] = {}


def stamp_of(root: Path, path: str) -> Stamp | None:
    """Give None if no file is there, or if a link leads to it."""
    file = root / path
    if not os.path.lexists(file) or Path(os.path.realpath(file.parent)) != file.parent:
        return None
    return (status := file.lstat()).st_size, status.st_mtime


def copy_in(job: FileJob, source: BinaryIO, root: Path, path: str) -> None:
    with write_inside(root, path, replace=True) as copy:
        copy.writelines(job.chunks(source))
        copy.flush()
        # With a date in the past, even a change within the clock's next tick shows.
        os.utime(copy.fileno(), (int(os.fstat(source.fileno()).st_mtime) - 1,) * 2)


def remove_borrowed(checkout: Checkout) -> None:
    """Remove the unchanged copies, and the folders that held nothing else."""
    for path, stamp in (checkout.own.read("borrowed", Borrowed) or Borrowed()).stamps.items():
        with contextlib.suppress(OSError):  # A folder that is not empty stays.
            if stamp_of(checkout.path, path) == stamp:
                (checkout.path / path).unlink()
                for folder in PurePosixPath(path).parents[:-1]:
                    (checkout.path / folder).rmdir()
    (checkout.own.folder / "borrowed.json").unlink(missing_ok=True)


# ==== workspace/changes.py: Finding a change among a branch's versions. Every function blocks.

SAME_PATH = 3  # No match is closer.


def branch_versions(store: ChatStore, keys: Sequence[str]) -> Iterator[Version]:
    """Give the versions under these keys, newest first."""
    saved = store.names("version-")
    found = (read_version(store, key) for key in (*reversed(keys), ORIGIN) if key in saved)
    versions = list(filter(None, found))
    for place, version in enumerate(versions):
        if version.changes and not version.changed:  # Release 1.1 noted no count and no start.
            earlier = (one.tree for one in versions[place:] if one.tree != version.tree)
            update = {"before": next(earlier, ""), "changed": len(version.changes)}
            yield version.model_copy(update=update)
        elif version not in versions[place + 1 : place + 2]:  # A reply saves under two keys.
            yield version


def every_change(trees: TreeStore, version: Version) -> dict[str, Change]:
    """A version notes only its first changes, so the others come from its trees."""
    is_kept = all(map(trees.has, filter(None, (version.before, version.tree))))
    if version.changed <= len(version.changes) or not is_kept:
        return version.changes
    before, after = trees.load(version.before), trees.load(version.tree)
    left_out = set(version.unversioned)
    for path in before.keys() | after.keys():
        folder, _, name = path.rpartition("/")
        if name in REBUILDABLE_NAMES or name in REBUILDABLE_MARKS:
            left_out.add(path if name in REBUILDABLE_NAMES else folder)
    return changes_between(before, after, left_out)


def closeness(path: str, wanted: str) -> int:
    """Rank a path or its folder above a whole name in it, and that above a part of a name."""
    if f"{path}/".startswith(f"{wanted}/"):
        return SAME_PATH
    path, wanted = (unicodedata.normalize("NFC", one).casefold() for one in (path, wanted))
    return (f"/{wanted}/" in f"/{path}/") + (wanted in path)


def narrowed(trees: TreeStore, version: Version, wanted: str) -> tuple[int, Version]:
    """Keep of a version the changes that match best, and say how well they do."""
    changes = every_change(trees, version)
    ranks = {path: closeness(path, wanted) for path in (*changes, *version.cloned)}
    if not (best := max(ranks.values(), default=0)):
        # A file that was never edited came with its clone.
        cloned = [name for name in version.cloned if wanted.startswith(f"{name}/")]
        return len(cloned), Version(cloned=cloned)
    chosen = {path: change for path, change in changes.items() if ranks[path] == best}
    cloned = [name for name in version.cloned if ranks[name] == best]
    update = {"changes": first_changes(chosen), "changed": len(chosen), "cloned": cloned}
    return best, version.model_copy(update=update)


def find_change(job: FileJob, store: ChatStore, keys: Sequence[str], wanted: str) -> Version:
    """Find the latest change to the wanted path, or to any if that is blank.

    If there is none, the result `is_removed` where a removed version may have held it.
    """
    best, found = 0, Version()
    for version in branch_versions(store, keys):
        job.check()
        if version.is_removed and not best:
            found = version
        elif version.outline and not wanted:
            return version
        elif version.outline and (match := narrowed(trees_of(store), version, wanted))[0] > best:
            best, found = match
            if best == SAME_PATH:
                break
    return found


# ==== workspace/copies.py: Passing versions on to clones and forks. Every function blocks.
#
# The host does not tell a function when a chat is copied. So a copy takes its versions at its first message, or when
# its original is about to lose any.

INHERITED_MARK = "inherited"


def has_inherited(store: ChatStore) -> bool:
    return (store.folder / INHERITED_MARK).exists()


def likeliest_source(store: ChatStore, wanted: set[str]) -> list[ChatStore]:
    """Find the chat with most of the keys. Unrelated ones can share questions, but no calls."""
    answered = (key for key in wanted if not key.startswith((QUESTION_MARK, UNANSWERED_MARK)))
    names = {f"version-{key}.json" for key in answered}
    found = Counter(path.parent for path in store.siblings("version-") if path.name in names)
    del found[store.folder]
    best = heapq.nlargest(1, found, key=lambda folder: (found[folder], folder.stat().st_mtime))
    return [ChatStore(folder, folder) for folder in best]


def inherit_versions(job: FileJob, store: ChatStore, original: ChatStore | None, keys: Iterable[str]) -> None:
    """Take the versions that this chat's branches name from the same user's other chats."""
    wanted = set(keys).union(*map(version_keys, job.ask(job.chats.branches(store.chat_id)).values()))
    sources = [(original, wanted | {ORIGIN})] if original and original.folder.exists() else []
    # The original may be an unused copy itself, and an import or an API call names none.
    sources += [(source, wanted) for source in likeliest_source(store, wanted)]
    for source, names in sources:
        for key in (names & source.names("version-")) - store.names("version-"):
            if version := read_version(source, key):
                for tree in (version.tree, version.before):
                    trees_of(store).take_over(job, trees_of(source), tree)
                store.write(f"version-{key}", version)
    job.storage.measure(trees_of(store).objects)
    (store.folder / INHERITED_MARK).touch()


# ==== workspace/places.py: Where a chat's files lie, and which of those folders the pipe may delete. All of it blocks.

# A file here, under the user's and the chat's name, marks a workspace that the pipe made.
# It lies beside the workspaces, so that it outlasts the state folder.
OWN_WORKSPACES = Path(WORKSPACES_FOLDER, ".made-by-pipe")
LEASE_FILE = "in-use.lock"


class ChatRecord(BaseModel):
    id: str
    our_workspace: str | None = None  # Earlier releases marked their own workspace here.


class UnsavedLink(BaseModel):
    folder: str = Field(pattern=r"^\w+$")


def saved_store(storage: UserStorage, chat_id: str) -> ChatStore:
    place = Path(WORKSPACES_FOLDER, storage.user, path_name(chat_id))
    # Outside Docker, upstream kept its workspaces in the server's working directory.
    workspace = (place if place.is_dir() else storage.data_dir / place).resolve()
    folder = storage.state_dir / "chats" / storage.user / place.name
    return ChatStore(folder, workspace, chat_id=chat_id)


def own_mark(storage: UserStorage, store: ChatStore) -> Path:
    return storage.data_dir / OWN_WORKSPACES / storage.user / store.folder.name


def is_own_workspace(storage: UserStorage, store: ChatStore) -> bool:
    record = store.read("chat", ChatRecord)
    return own_mark(storage, store).exists() or bool(record and record.our_workspace)


def open_saved_store(storage: UserStorage, chat_id: str) -> ChatStore:
    store = saved_store(storage, chat_id)
    with despite_full_disk():
        if not (record := store.read("chat", ChatRecord)):
            store.write("chat", record := ChatRecord(id=chat_id))
        mark = own_mark(storage, store)
        if (record.our_workspace or not store.workspace.exists()) and not mark.exists():
            write_durably(mark, chat_id.encode(errors="replace"))
    store.workspace.mkdir(parents=True, exist_ok=True)
    return store


def open_unsaved_store(storage: UserStorage, opening: str, previous_reply: str = "", reply: str = "") -> ChatStore:
    """One tab reuses its temporary id, so each reply leaves a link for the message after it."""
    parent = storage.state_dir / "unsaved" / storage.user
    link = read_record(parent / f"link-{short_digest(previous_reply)}", UnsavedLink)
    link = link or UnsavedLink(folder=short_digest(opening))
    if reply:
        write_record(parent / f"link-{short_digest(reply)}", link)
    (folder := parent / link.folder).joinpath("workspace").mkdir(parents=True, exist_ok=True)
    folder.touch()
    return ChatStore(folder, (folder / "workspace").resolve())


# ==== workspace/keeper.py: Saving a chat's versions within their limits, and turning a folder into one of them.

HOST_DELAY_SECONDS = 60  # The host may take this long to store a reply whose version is saved.


@dataclass(frozen=True)
class Keeper:
    """One job's work on one chat. Every method blocks."""

    job: FileJob
    store: ChatStore
    language: str = ""  # It is the user's, and helps to tell the encoding of their instructions.
    branch: Sequence[str] = ()  # These are the version keys of the running reply's branch.
    reply_id: str = ""

    @property
    def trees(self) -> TreeStore:
        return trees_of(self.store)

    def save(self, checkout: Checkout, state: CheckedOut, touched: Container[str] | None = None) -> Version:
        """Make the folder's files the version under the state's keys, as far as they fit."""
        digest = began = state.tree or ""
        remove_borrowed(checkout)
        known = checkout.last_scan(digest)
        scan = scan_folder(self.job, checkout.path, self.trees, known, touched)
        self._note_size(checkout, scan)
        if scan.tree != known.tree or scan.unstored or not known.tree:
            if ORIGIN not in state.keys:  # An upgrade removes nothing.
                self._make_room(checkout, scan)
            scan.fit_unstored(self._room())
            digest = self._store(checkout.path, scan.tree, scan.unstored)
        checkout.note_scan(digest, scan.tree, scan.stamps)
        earlier = scan.tree if ORIGIN in state.keys else known.tree
        before, cloned = checkout.originals.starting_point(earlier, scan.tree)
        own = scan.own_left_out
        left_out = list(dict.fromkeys([*own, *scan.left_out]))
        changes = changes_between(before, scan.tree, {*left_out, *scan.rebuildable})
        if changes and before != earlier:
            began = self._store_start(checkout, before, scan.tree, changes)
        version = Version(
            tree=digest,
            uploads=state.uploads,
            before=began,
            changes=first_changes(changes),
            changed=len(changes),
            cloned=cloned,
            unversioned=list(map(well_formed, left_out[:MOST_NOTED_UNVERSIONED])),
            lacks_own_files=bool(own),
            instructions=read_instructions(self.trees, scan.tree, self.language),
            saved_at=time.time(),
        )
        for key in state.keys:
            if key != RECOVERED or version.outline or own:
                self.store.write(f"version-{key}", version)
        return version

    def release(self, checkout: Checkout, state: CheckedOut, version: Version) -> None:
        """A folder beside the chat's own stays only for files that no version holds."""
        remove_borrowed(checkout)
        checkout.originals.remove()
        if checkout.is_beside and not version.lacks_own_files:
            remove_folder(checkout.own.folder)
        else:
            checkout.record(state.model_copy(update={"tree": version.tree, "status": "saved"}))

    def settle(self) -> Version | None:
        """Save the unsaved folders that no reply holds. Return what a crashed reply left."""
        recovered = None
        for checkout in Checkout.all_of(self.store):
            with contextlib.ExitStack() as resources:
                if not checkout.lock(resources):
                    continue
                if (state := checkout.state()).status == "saved":
                    if checkout.is_beside and state.tree is None:  # It was never finished.
                        remove_folder(checkout.own.folder)
                else:
                    remove_folder(self.trees.objects / "drafts")
                    self.job.storage.measure(self.trees.objects)
                    version = Keeper(self.job, self.store, self.language).save(checkout, state)
                    self.release(checkout, state, version)
                    if state.status == "working" and (version.outline or version.lacks_own_files):
                        recovered = version
        return recovered

    def switch(self, checkout: Checkout, version: Version, touched: Container[str] | None) -> bool:
        """Give the folder the version's files, unless one that no version holds is in the way."""
        wanted = self.trees.load(version.tree)
        known = checkout.last_scan(checkout.state().tree or "")
        scan = scan_folder(self.job, checkout.path, self.trees, known, touched)
        scan.fit(scan.unstored, 0)
        if not wanted.keys().isdisjoint(scan.own_left_out):
            return False
        stays = {*scan.left_out, *(path for path in version.unversioned if path not in wanted)}
        present, reached = (
            {path: entry for path, entry in tree.items() if not (stays and top_among(path, stays))}
            for tree in (scan.tree, wanted)
        )
        kept = {path for path, entry in reached.items() if present.get(path) == entry}
        growth = self.trees.size_of(reached[path] for path in reached.keys() - kept)
        growth -= self.trees.size_of(present[path] for path in present.keys() - kept)
        self._require_space(growth)
        checkout.own.write("checked-out", CheckedOut())
        self.trees.restore(self.job, checkout.path, present, reached)
        # A restored file can reuse an inode, so only the others keep their stamps.
        stamps = {path: stamp for path, stamp in scan.stamps.items() if path in kept}
        checkout.note_scan(version.tree, wanted, stamps)
        self.job.storage.measure(checkout.path)
        return True

    def bring_back(self, root: Path, version: Version) -> None:
        """Restore each missing unversioned file from the first later version that holds it."""
        missing = {path for path in version.unversioned if is_vacant(root / path)}
        saved = filter(None, (read_version(self.store, key) for key in self.store.names("version-")))
        for other in sorted(saved, key=lambda other: other.saved_at) if missing else ():
            if other.saved_at > version.saved_at and missing and self.trees.objects_of(other.tree):
                tree = self.trees.load(other.tree)
                found = {path: entry for path, entry in tree.items() if top_among(path, missing)}
                self._require_space(self.trees.size_of(found.values()))
                self.trees.restore(self.job, root, {}, found)
                missing -= found.keys()

    def inherit(self, original_id: str) -> None:
        original = saved_store(self.job.storage, original_id) if original_id else None
        if original and original.workspace.exists():
            original.folder.mkdir(parents=True, exist_ok=True)
            Keeper(self.job, original, self.language).settle()
        inherit_versions(self.job, self.store, original, self.branch)

    def hand_over(self) -> None:
        """Copy versions to the clones and forks that were never used, before any is removed."""
        storage, own_id = self.job.storage, self.store.chat_id
        for copy_id, original_id in self.job.ask(self.job.chats.originals(storage.user)).items():
            copy = saved_store(storage, copy_id)
            is_anothers = original_id != own_id and has_inherited(saved_store(storage, original_id))
            if copy_id != own_id and not is_anothers and not has_inherited(copy):
                copy.folder.mkdir(parents=True, exist_ok=True)
                Keeper(self.job, copy, self.language).inherit(original_id)

    def _store(self, source: Path, tree: Tree, unstored: dict[str, str]) -> str:
        stored = self.job.storage.noted(self.trees.objects)
        digest, added = self.trees.save(self.job, source, tree, unstored)
        self.job.storage.note(FolderSize(path=stored.path, size=stored.size + added))
        return digest

    def _store_start(self, checkout: Checkout, start: Tree, now: Tree, paths: Iterable[str]) -> str:
        """Store the tree from which the edits began, with the originals of the edited files."""
        needed = checkout.originals.needed(start, now, paths, self._room())
        unstored = {name: name for name in needed if not self.trees.has(name)}
        return self._store(checkout.originals.folder, start, unstored)

    def _require_space(self, size: int) -> None:
        if size > max((free := self.job.storage.free_space()).size, 0):
            raise NoSpaceError(self.job.storage, free.limit)

    def _note_size(self, checkout: Checkout, scan: Scan) -> None:
        """The scan has seen nearly every file, so a second walk is rarely needed."""
        found = measure_folder(checkout.path if scan.left_out else checkout.path / HOME_FOLDER)
        sizes = [real_size(facts.st_size, facts.st_blocks) for facts in scan.facts.values()]
        size = found.size + (0 if scan.left_out else sum(sizes))
        largest = max([found.largest_file, *sizes])
        self.job.storage.note(FolderSize(path=str(checkout.path), size=size, largest_file=largest))

    def _room(self, margin: int = 0) -> int:
        storage = self.job.storage
        allowed = storage.versions_bytes - storage.noted(self.trees.objects).size
        return min(allowed, storage.free_space().size - margin)

    def _make_room(self, checkout: Checkout, scan: Scan) -> None:
        """Remove as few old versions as will do. They must not take the room that work needs."""
        if scan.unstored_size <= (room := self._room(self.job.storage.margin)):
            return
        gain = sum(size for _, _, size in self._removable(checkout, scan))
        scan.fit_unstored(self._room() + gain)  # No version goes for a file that cannot fit.
        if gain and (lacking := scan.unstored_size - room) > 0:
            self.hand_over()
            for keys, objects, size in self._removable(checkout, scan):
                for key in keys:
                    self.store.write(f"version-{key}", Version(is_removed=True))
                for name in objects:
                    self.trees.object_path(name).unlink(missing_ok=True)
                if (lacking := lacking - size) <= 0:
                    break
            self.job.storage.measure(self.trees.objects)

    def _removable(self, saving: Checkout, scan: Scan) -> list[tuple[list[str], set[str], int]]:
        """List old versions, oldest first: their keys, and the objects and bytes that they free."""
        found = {key: read_version(self.store, key) for key in self.store.names("version-")}
        versions = {key: version for key, version in found.items() if version}
        outdated = self._outdated(versions)
        latest = {version.tree for key, version in versions.items() if key not in outdated}
        others = (other for other in Checkout.all_of(self.store) if other.path != saving.path)
        latest |= {other.state().tree or "" for other in others} | {""}
        kept = {entry.digest for entry in scan.tree.values() if isinstance(entry, FileEntry)}
        kept = kept.union(*map(self.trees.objects_of, latest))
        keys_by_tree = defaultdict[str, list[str]](list)
        for key in sorted(outdated, key=lambda key: -versions[key].saved_at):
            if versions[key].tree not in latest:
                keys_by_tree[versions[key].tree].append(key)
        sizes = {path.name: path.stat() for path in self.trees.objects.glob("*") if path.is_file()}
        removable = []
        # Objects that no version names come last here, and so are removed first.
        for tree, keys in (*keys_by_tree.items(), ("", [])):
            self.job.check()
            objects = (self.trees.objects_of(tree) if tree else set(sizes)) & sizes.keys() - kept
            kept |= objects
            size = sum(real_size(sizes[name].st_size, sizes[name].st_blocks) for name in objects)
            removable.append((keys, objects, size))
        return removable[::-1]

    def _outdated(self, versions: dict[str, Version]) -> set[str]:
        """Find the versions that are no branch's latest. The running reply is replacing its own.

        Where the host stores no chat, only the running reply's branch is known.
        """
        outdated = {ORIGIN, *self.branch} & versions.keys() if self.branch else set()
        if branches := self.job.ask(self.job.chats.branches(self.store.chat_id)):
            recent = time.time() - HOST_DELAY_SECONDS
            outdated |= {key for key, version in versions.items() if version.saved_at < recent}
            latest = set[str]()
            for last_id, messages in branches.items():
                keys = [key for key in (ORIGIN, *version_keys(messages)) if key in versions]
                outdated.update(keys)
                latest.update(keys[-1:] if last_id != self.reply_id else ())
            outdated -= latest
        return outdated


# ==== workspace/sweep.py: Removing the files of deleted and expired chats. The sweep logs a failure, and goes on.

HOUR_SECONDS = 3_600
UNSAVED_LIFETIME = 24 * HOUR_SECONDS
DELETED_LIFETIME = 24 * HOUR_SECONDS  # A restored backup makes newer chats look deleted.


def tidy_each(root: Path, pattern: str, tidy_up: Callable[[Path], None]) -> None:
    for path in map(root.joinpath, glob.glob(pattern, root_dir=root)):
        try:
            tidy_up(path)
        except Exception as error:
            log.warning("The Copilot pipe could not tidy up %s: %r", path, error)


def is_older(path: Path, lifetime: float) -> bool:
    return time.time() - path.stat().st_mtime >= lifetime


def remove_if_unused(path: Path, lifetime: float, lock: str = "") -> None:
    with contextlib.ExitStack() as resources:
        if is_older(path, lifetime) and try_lock(resources, path / lock):
            remove_folder(path)


def remove_if_expired(path: Path) -> None:
    """Every API call makes an unsaved chat, so one without files or later messages goes sooner."""
    if path.is_dir():
        has_files = any((path / "workspace").glob("*")) or (path / "objects").exists()
        lifetime = UNSAVED_LIFETIME if has_files else min(UNSAVED_LIFETIME, HOUR_SECONDS)
        remove_if_unused(path, lifetime, LEASE_FILE)
    elif not (link := read_record(path, UnsavedLink)) or not (path.parent / link.folder).exists():
        remove_if_unused(path, min(UNSAVED_LIFETIME, HOUR_SECONDS))


def users_with_files(data_dir: Path, state_dir: Path) -> set[str]:
    return {path.name for path in (*state_dir.glob("chats/*"), *(data_dir / OWN_WORKSPACES).glob("*"))}


def stores_of(storage: UserStorage) -> list[ChatStore]:
    """List the user's saved chats, also those of which only a workspace of ours is left."""
    ids = {mark.read_text() for mark in (storage.data_dir / OWN_WORKSPACES / storage.user).glob("*")}
    for folder in (storage.state_dir / "chats" / storage.user).glob("*"):
        if record := read_record(folder / "chat.json", ChatRecord):
            ids.add(record.id)
        elif folder.name == path_name(folder.name):  # A digest would not tell the chat's id.
            ids.add(folder.name)
    return [saved_store(storage, chat_id) for chat_id in ids if chat_id]


def remove_chat(job: FileJob, store: ChatStore) -> None:
    with contextlib.ExitStack() as resources:
        if not try_lock(resources, store.folder / LEASE_FILE):
            return
        if store.names("version-") or any(store.workspace.glob("*")):
            Keeper(job, store).hand_over()
        if is_own_workspace(job.storage, store):
            remove_folder(store.workspace)
        job.storage.note(FolderSize(path=str(store.workspace)))  # Upstream's stays, but uncounted.
        remove_folder(store.folder)
        own_mark(job.storage, store).unlink(missing_ok=True)


def has_waited(folder: Path, is_deleted: bool, grace: float) -> bool:
    mark = folder / "deleted"
    if not is_deleted:
        mark.unlink(missing_ok=True)
    elif not mark.exists():
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return is_deleted and is_older(mark, grace)


async def remove_deleted_chats(storage: UserStorage, chats: SavedChats, grace: float) -> None:
    # Without limits, the last files of a chat get a version for its copies while the disk allows.
    unlimited = replace(storage, workspace_mb=0, user_mb=0)
    for store in await in_thread(stores_of, storage):
        try:
            if await in_thread(has_waited, store.folder, await chats.is_deleted(store.chat_id), grace):
                await run_job(unlimited, chats, partial(remove_chat, store=store))
        except Exception as error:
            log.warning("The Copilot pipe could not tidy up %s: %r", store.folder, error)


async def sweep_chats(data_dir: Path, state_dir: Path, chats: SavedChats) -> None:
    await in_thread(tidy_each, state_dir, "unsaved/*/*", remove_if_expired)
    for user in await in_thread(users_with_files, data_dir, state_dir):
        await remove_deleted_chats(UserStorage(data_dir, state_dir, user), chats, DELETED_LIFETIME)


# ==== workspace/branch.py: A workspace as part of the branch: each message starts from the files as they stood there.

SAVE_AFTER_STOP_SECONDS = 1  # The next message finishes a save that takes longer.


class BranchWorkspace:
    """One reply's files. They are not touched until a tool needs them."""

    def __init__(
        self,
        store: ChatStore,
        storage: UserStorage,
        chats: SavedChats,
        messages: Sequence[Message],
        reply_id: str,
        language: str,
    ) -> None:
        self.store, self.storage, self._chats = store, storage, chats
        self._keeper = partial(Keeper, store=store, language=language, reply_id=reply_id)
        self.messages, self.asked = messages, list(messages)  # The reply adds only to `messages`.
        self._lock = asyncio.Lock()
        self._resources = contextlib.ExitStack()
        self._checkout: Checkout | None = None
        self._keys, self._saved, self._question_key = list[str](), set[str](), ""
        self.key, self.version = ORIGIN, Version()
        self.recovered: Version | None = None
        self.is_outdated = False  # The branch's latest version was removed, so it has an older one.
        self.limit_reached: StorageLimit | None = None
        # A sandbox that changes the files' owners collects here what its commands have touched.
        self.touched: set[str] | None = None

    @property
    def is_checked_out(self) -> bool:
        return self._checkout is not None

    def has_version(self, call: Call) -> bool:
        return call_key(call) in self._saved

    async def open(self) -> None:
        store = self.store
        is_unsettled, is_first = await finish_despite_stop(in_thread(self._lease))
        with despite_full_disk():
            if is_unsettled:
                self.recovered = await self.run(Keeper.settle)
            if is_first:
                found = store.chat_id and await self._chats.originals(self.storage.user, store.chat_id)
                if found or (store.is_new and len(self.asked) > 1):
                    await self.run(lambda keeper: keeper.inherit(found[store.chat_id] if found else ""))
                await in_thread((store.folder / INHERITED_MARK).touch)
        await in_thread(self._find_version)

    async def run(self, work: Callable[[Keeper], Result]) -> Result:
        """Run blocking work as one of the user's file jobs. Stop ends it at its next `check`."""
        keeper = partial(self._keeper, branch=self._keys)
        try:
            return await run_job(self.storage, self._chats, lambda job: work(keeper(job)))
        except NoSpaceError as error:
            self.limit_reached = error.limit
            raise

    @contextlib.asynccontextmanager
    async def exclusive(self) -> AsyncIterator[Path]:
        """Give the folder to one tool at a time, in the order of the calls."""
        async with self._lock:
            if not self._checkout:
                await self._reclaim(0)
            yield (self._checkout or await self.run(self._check_out)).path

    async def path(self) -> Path:
        if self._checkout:
            return self._checkout.path
        async with self.exclusive() as path:
            return path

    async def has_space(self, size: int) -> bool:
        """Tell whether the workspace may grow by this much. If not, the user will hear why."""
        path, storage = await self.path(), self.storage
        await self._reclaim(size)
        if size > (free := await in_thread(lambda: storage.space_in(storage.measure(path)))).size:
            self.limit_reached = free.limit
        return size <= free.size

    def tree(self) -> Tree:
        """Load the list of this version's files. It blocks."""
        return trees_of(self.store).load(self.version.tree)

    async def latest_change(self, wanted: str) -> Version:
        """Find the branch's latest change to the wanted path, or to any if that is blank."""
        return await self.run(lambda k: find_change(k.job, self.store, self._keys, wanted))

    async def keep_original(self, path: str) -> None:
        """Note a borrowed file as it is now, so that only later edits count as changes."""
        if checkout := self._checkout:
            with despite_full_disk():
                await self.run(lambda keeper: checkout.originals.keep_file(keeper.job, path))

    async def keep_clone(self, name: str) -> None:
        """Note a cloned folder as it is now, so that only later edits count as changes."""
        if checkout := self._checkout:
            with despite_full_disk():
                await self.run(lambda keeper: checkout.originals.keep_clone(keeper.job, name))

    def note_borrowed(self, stamps: dict[str, Stamp]) -> None:
        """Have these copies removed before the folder is saved or used again. It blocks."""
        if self._checkout and stamps:
            self._checkout.own.write("borrowed", Borrowed(stamps=stamps))

    def turn_to_recovered(self) -> bool:
        """Switch to the files of the latest interrupted reply, if there are any. It blocks."""
        if is_there := RECOVERED in self._saved:
            self.messages, self.asked, self._keys = [], [], []
            self.key, self.version, self.is_outdated = latest_version(self.store, [RECOVERED])
        return is_there

    async def save_uploads(self, uploads: dict[str, str]) -> None:
        self.version = self.version.model_copy(update={"uploads": uploads})

        def save(keeper: Keeper) -> None:
            if self._checkout:
                state = self._state("saved", list(filter(None, [self._question_key])))
                self.version = keeper.save(self._checkout, state, self.touched)
                self._checkout.record(self._working_state())

        await self.run(save)

    async def close(self, keys: list[str], *, is_stopped: bool) -> None:
        """Save the files as the version under the keys, and give up the lease."""
        with self._resources:
            if not (checkout := self._checkout):
                return
            state = self._state("unsaved" if keys else "saved", keys or [self.key])
            # A shutdown looks like Stop, but the host then keeps nothing of the reply.
            state.keys += [self._unanswered_key()] if keys and is_stopped else []

            def save(keeper: Keeper) -> None:
                if keys:
                    self.version = keeper.save(checkout, state, self.touched)
                    self._forget_question()
                keeper.release(checkout, state, self.version)
                state.status = "saved"

            try:
                with contextlib.suppress(TimeoutError), despite_full_disk():
                    async with asyncio.timeout(SAVE_AFTER_STOP_SECONDS if is_stopped else None):
                        await self.run(save)
            finally:
                await finish_despite_stop(in_thread(self._finish, checkout, state))

    def _finish(self, checkout: Checkout, state: CheckedOut) -> None:
        if state.status != "saved":
            checkout.record(state)
        if (free := self.storage.space_in(self.storage.noted(checkout.path))).size <= 0:
            self.limit_reached = free.limit

    def _state(self, status: FolderStatus, keys: list[str]) -> CheckedOut:
        version = self.version
        return CheckedOut(tree=version.tree, status=status, keys=keys, uploads=version.uploads)

    def _working_state(self) -> CheckedOut:
        """If the server dies, the host may keep this reply's calls, only its text, or nothing."""
        asked, called = self._keys[-1:], version_keys(self.messages)[-1:]
        return self._state("working", [*{*asked, *called, self._unanswered_key()}, RECOVERED])

    def _unanswered_key(self) -> str:
        return version_keys([*self.asked, Message("assistant")])[-1]

    def _lease(self) -> tuple[bool, bool]:
        """Hold off the sweep. Tell whether there are files to save, and whether to inherit."""
        try_lock(self._resources, self.store.folder / LEASE_FILE, fcntl.LOCK_SH)
        self._resources.callback(os.utime, self.store.folder)
        self._keys, is_unsettled = version_keys(self.asked), False
        for checkout in Checkout.all_of(self.store):
            with contextlib.ExitStack() as resources:
                is_unsettled |= checkout.state().status != "saved" and checkout.lock(resources)
        return is_unsettled, not has_inherited(self.store)

    def _find_version(self) -> None:
        keys, self._saved = list(self._keys), self.store.names("version-")
        # A question that is asked again may have other attachments, so it starts before its own.
        if self.asked and self.asked[-1].role == "user":
            self._question_key = keys.pop()
            self._forget_question()
        self.key, self.version, self.is_outdated = latest_version(self.store, keys)
        if self.key.startswith(UNANSWERED_MARK) and self.version.outline:
            self.recovered = self.recovered or self.version
            if read_version(self.store, RECOVERED) != self.recovered:  # A shutdown saved it.
                self._saved.add(RECOVERED)
                with despite_full_disk():
                    self.store.write(f"version-{RECOVERED}", self.recovered)

    def _forget_question(self) -> None:
        """Another branch can have the same question with other attachments."""
        (self.store.folder / f"version-{self._question_key}.json").unlink(missing_ok=True)

    async def _reclaim(self, size: int) -> None:
        """For a user who is nearly out of space, deleting a chat must help at once."""
        if (await in_thread(self.storage.free_space)).size < size + self.storage.margin:
            await remove_deleted_chats(self.storage, self._chats, grace=0)

    def _check_out(self, keeper: Keeper) -> Checkout:
        with despite_full_disk():
            keeper.settle()
        own, *others = Checkout.all_of(self.store)
        fresh = Checkout.beside(self.store, uuid.uuid4().hex)
        for checkout in (*(one for one in others if self.key in one.state().keys), own, fresh):
            checkout.path.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as resources:
                if not checkout.lock(resources):
                    continue
                remove_borrowed(checkout)
                state = checkout.state()
                if state.status != "saved" and set(state.keys).isdisjoint(self._keys):
                    raise NoSpaceError(self.storage, "disk")  # Another branch's files are unsaved.
                is_ready = state.tree == self.version.tree
                if not (is_ready or keeper.switch(checkout, self.version, self.touched)):
                    continue
                keeper.bring_back(checkout.path, self.version)
                checkout.record(self._working_state())
                self._resources.enter_context(resources.pop_all())
                self._checkout = checkout
                break
        return checkout


# ==== openwebui/request.py: One call from the host, and what can be told from it.

HostCallback = Callable[[Json], Awaitable[Any]]
MAX_MESSAGES = 20_000
MAX_MESSAGE_CHARACTERS = 8_000_000
HOST_SUMMARY_TASK = "context_compaction"


@dataclass(frozen=True, repr=False)
class ChatRequest:
    body: Json
    user: Json = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    tools: dict[str, Json] = field(default_factory=dict)
    files: list[Json] = field(default_factory=list)
    task: str | None = None
    http: Any = None
    emit: HostCallback | None = None
    call: HostCallback | None = None
    received_at: float = field(default_factory=time.monotonic)

    @property
    def model_id(self) -> str:
        """The id without the function's, which ends at the first dot."""
        return str(self.body.get("model", "")).split(".", 1)[-1]

    @cached_property
    def messages(self) -> list[Json]:
        messages = self.body.get("messages") or []
        if not isinstance(messages, list) or not all(isinstance(m, dict) and "role" in m for m in messages):
            raise PipeError(Say.bad_messages)
        if len(messages) > MAX_MESSAGES:
            raise PipeError(Say.too_many_messages, limit=MAX_MESSAGES)
        for number, content in enumerate((message.get("content") for message in messages), 1):
            texts = [content, *(part.get("text") for part in as_objects(content))]
            if sum(len(as_text(text)) for text in texts) > MAX_MESSAGE_CHARACTERS:
                raise PipeError(Say.message_too_large, number=number, limit=MAX_MESSAGE_CHARACTERS)
        return messages

    @property
    def system(self) -> str:
        return read_system(self.messages)

    @property
    def question(self) -> Json:
        """The user's latest message as the page holds it, where the host tells us."""
        return as_object(self.metadata.get("user_message"))

    @property
    def question_id(self) -> str:
        return as_text(self.metadata.get("user_message_id"))

    @property
    def entry(self) -> str:
        """The menu entry that the message was sent to. It is blank on the host's task model."""
        model = as_text(self.body.get("model"))
        if not self.task:
            return as_text(self.metadata.get("model_id")) or model
        chosen = as_text(as_object(self.metadata.get("model")).get("id"))
        entry = as_text(as_object(self.metadata.get("task_body")).get("model")) or chosen
        return entry if entry == model or (entry == chosen and self.is_for_chosen_model) else ""

    @property
    def typed(self) -> str:
        """The user's latest message as the chat shows it, where the host tells us."""
        return as_text(self.question.get("content"))

    @property
    def user_id(self) -> str:
        return str(self.user.get("id") or "anonymous")

    @property
    def is_admin(self) -> bool:
        return self.user.get("role") == "admin"

    @property
    def chat_id(self) -> str:
        return str(self.metadata.get("chat_id") or "")

    @property
    def is_saved(self) -> bool:
        return bool(self.chat_id) and not self.chat_id.startswith(("temporary:", "local:", "channel:"))

    @property
    def is_displayed(self) -> bool:
        """Whether the host builds a chat message from our reply. API clients get it raw."""
        is_in_chat = bool(self.chat_id) and not self.chat_id.startswith("channel:")
        return is_in_chat and bool(self.metadata.get("message_id")) and not self.task

    @property
    def is_continuation(self) -> bool:
        return self.is_displayed and bool(self.metadata.get("assistant_message_id"))

    @property
    def task_branch(self) -> list[Json]:
        """The messages of the chat that a task is about."""
        form = as_object(self.metadata.get("task_body"))
        return as_objects(form.get("branch") or form.get("messages"))

    @property
    def is_api_call(self) -> bool:
        """Whether a program reads our reply just as we give it."""
        return not self.chat_id and not self.task

    @property
    def wants_json(self) -> bool:
        """Whether a program will parse the text of a reply in which the agent may use its tools."""
        wanted = as_object(self.body.get("response_format")).get("type")
        is_agents = self.is_api_call and not self.caller_tools
        return is_agents and wanted in ("json_object", "json_schema")

    @property
    def caller_tools(self) -> list[Json]:
        """Tools that the caller runs itself. When it names any, the host adds none."""
        return [] if self.tools or self.is_displayed else as_objects(self.body.get("tools"))

    @property
    def model_metadata(self) -> Json:
        """The settings in the host of the model that the chat has chosen."""
        return as_object(as_object(as_object(self.metadata.get("model")).get("info")).get("meta"))

    @property
    def is_for_chosen_model(self) -> bool:
        """Side by side, the host describes the first model to every reply."""
        model = as_object(self.metadata.get("model"))
        base = as_object(model.get("info")).get("base_model_id")
        return self.body.get("model") in (model.get("id"), base)

    @property
    def has_browser(self) -> bool:
        socket = str(self.metadata.get("session_id") or "")
        attached = bool(self.call and socket) and not socket.startswith("automation:")
        return attached and self.is_displayed

    @property
    def is_unasked_summary(self) -> bool:
        """Whether this is the host's own compaction, and the user did not ask for it."""
        asked = self.http is not None and self.http.url.path.endswith("/compact")
        return self.task == HOST_SUMMARY_TASK and not asked

    @property
    def params(self) -> Json:
        return self.metadata.get("params") or {}

    @property
    def language(self) -> str:
        on_page = as_object(self.metadata.get("variables")).get("{{USER_LANGUAGE}}")
        of_browser = self.http.headers.get("accept-language") if self.http else None
        in_profile = as_object(as_object(self.user.get("settings")).get("ui")).get("language")
        return str(on_page or of_browser or in_profile or "en")


# ==== openwebui/queries.py: What the parts of the host's interface share inside Open WebUI.
#
# Its modules are imported inside functions, because the pipe also runs as a plain library.

AsyncFunction = Callable[Parameters, Coroutine[Any, Any, Result]]


class WebUIPart:
    def __init__(self, env: Any, queries: asyncio.Semaphore) -> None:
        self.env = env  # It is the host's module of settings.
        self.queries = queries
        # The host loads a function as a module that is named after it.
        self.function_id = re.sub(r"^function_|_[0-9a-f]{32}$", "", __name__)

    @property
    def chat_table(self) -> Any:
        from open_webui.models.chats import Chats

        return Chats


def uninterrupted(work: AsyncFunction[Parameters, Result]) -> AsyncFunction[Parameters, Result]:
    """Mark a function that reaches the host's database, so that Stop waits for it.

    On SQLite, Open WebUI 0.12 puts the connection of a cancelled query back into its pool with
    the read still open. Whoever gets it next sees old data, and cannot write.
    """

    @wraps(work)
    async def to_its_end(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        return await finish_despite_stop(work(*arguments, **options))

    return to_its_end


def host_query(query: AsyncFunction[Parameters, Result]) -> AsyncFunction[Parameters, Result]:
    """Mark a method that only queries the database. Such methods must not call each other."""

    @wraps(query)
    async def in_turn(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        part: Any = arguments[0]
        async with part.queries:
            return await uninterrupted(query)(*arguments, **options)

    return in_turn


async def run_statement(statement: Any) -> Any:
    """Run a statement of SQLAlchemy on the host's database, and give its buffered result."""
    from open_webui.internal.db import get_async_db

    async with get_async_db() as database, database.begin():
        return await database.execute(statement)


def host_user(request: ChatRequest) -> Any:
    """Return the user in the form that the host's own functions take."""
    from open_webui.models.users import UserModel

    return UserModel(**request.user)


# ==== openwebui/chat_rows.py: The host's saved chats.

LONGEST_TITLE = 100


def chat_messages(chat: Any) -> Json:
    history = as_object(as_object(chat.chat if chat else None).get("history"))
    return as_object(history.get("messages"))


class HostChats:
    async def is_deleted(self, chat_id: str) -> bool:
        return False

    async def titles(self, user_id: str) -> dict[str, str]:
        """Map the id of each of the user's chats to its title."""
        return {}

    async def owner(self, request: ChatRequest) -> str:
        """Give the id of the chat's owner if the user may write in it, and else the user's own."""
        return request.user_id

    async def stored_messages(self, request: ChatRequest) -> Json:
        """Give all messages of the saved chat by id, if the request's question is among them."""
        return {}

    async def own_chat(self, request: ChatRequest, chat_id: str) -> tuple[str, str] | None:
        """Give its title and the id of the last message on screen, if the chat is the user's."""
        return None

    async def originals(self, user_id: str, chat_id: str) -> dict[str, str]:
        """Map the user's clones and forks, or only the one named, to their originals."""
        return {}

    async def branches(self, chat_id: str) -> dict[str, list[Json]]:
        """Give each branch as the host would send it, under the id of its last message."""
        return {}

    async def save_tasks(self, request: ChatRequest, tasks: list[Json]) -> None:
        """Store the chat's task list."""

    async def title(self, chat_id: str) -> str:
        return ""

    async def retitle(self, request: ChatRequest) -> None:
        """Name the chat as Open WebUI would if this message were its first."""

    async def stored_reply(self, request: ChatRequest) -> Json:
        return {}

    async def update_reply(self, request: ChatRequest, fields: Json) -> None:
        """Store fields of the reply that the host will not take from our stream."""

    async def emit_unstored(self, request: ChatRequest, kind: str, data: object) -> None:
        if request.emit:
            await request.emit({"type": kind, "data": data})


class WebUIChats(WebUIPart, HostChats):
    @host_query
    async def is_deleted(self, chat_id: str) -> bool:
        # Unlike get_chat_by_id, this raises when the database fails instead of answering None.
        return await self.chat_table.get_chat_title_by_id(chat_id) is None

    @host_query
    async def titles(self, user_id: str) -> dict[str, str]:
        from open_webui.models.chats import Chat, select

        rows = await run_statement(select(Chat.id, Chat.title).where(Chat.user_id == user_id))
        return {chat_id: title or "" for chat_id, title in rows}

    @host_query
    async def owner(self, request: ChatRequest) -> str:
        chat_id, chat = request.chat_id, None
        if not await self.chat_table.is_chat_owner(chat_id, request.user_id):
            chat = await self.chat_table.get_accessible_chat_by_id(chat_id, host_user(request), permission="write")
        return str(chat.user_id) if chat else request.user_id

    @host_query
    async def stored_messages(self, request: ChatRequest) -> Json:
        if not (request.is_saved and request.question_id):
            return {}
        # The messages' own rows do not say which entries stood side by side.
        chat = await self.chat_table.get_chat_by_id(request.chat_id)
        if request.question_id not in (messages := chat_messages(chat)):
            return {}
        # A message that names no author is the owner's.
        return {key: {"user_id": chat.user_id} | as_object(one) for key, one in messages.items()}

    @host_query
    async def own_chat(self, request: ChatRequest, chat_id: str) -> tuple[str, str] | None:
        chat = await self.chat_table.get_chat_by_id_and_user_id(chat_id, request.user_id)
        return (chat.title, str(as_object(chat.chat.get("history")).get("currentId"))) if chat else None

    @host_query
    async def originals(self, user_id: str, chat_id: str) -> dict[str, str]:
        from open_webui.models.chats import Chat, select

        query = select(Chat.id, Chat.chat["originalChatId"].as_string())
        chosen = Chat.id == chat_id if chat_id else Chat.user_id == user_id
        rows = await run_statement(query.where(chosen))
        return {copy: original for copy, original in rows if original}

    @host_query
    async def branches(self, chat_id: str) -> dict[str, list[Json]]:
        from open_webui.utils.middleware import get_message_list, process_messages_with_output

        def replay(last_id: str) -> list[Json]:
            return list(process_messages_with_output(get_message_list(messages, last_id)))

        messages = await self.chat_table.get_messages_map_by_chat_id(chat_id) or {}
        last_ids = messages.keys() - {message.get("parentId") for message in messages.values()}
        return await in_thread(lambda: {last_id: replay(last_id) for last_id in last_ids})

    @host_query
    async def save_tasks(self, request: ChatRequest, tasks: list[Json]) -> None:
        if request.is_saved:
            await self.chat_table.update_chat_tasks_by_id(request.chat_id, tasks)

    @host_query
    async def title(self, chat_id: str) -> str:
        return as_text(await self.chat_table.get_chat_title_by_id(chat_id))

    @uninterrupted
    async def retitle(self, request: ChatRequest) -> None:
        from open_webui.routers.tasks import generate_title

        answer, chat_id = None, request.chat_id
        page = as_object(as_object(request.user.get("settings")).get("ui"))
        if as_object(page.get("title")).get("auto") is not False:
            messages = [{"role": "user", "content": request.typed}]
            form = {"model": request.metadata["model"]["id"], "messages": messages}
            form |= {"chat_id": chat_id, "branch": request.messages}  # It comes back with the task.
            answer = await generate_title(request.http, form, host_user(request))
        choice = next(iter(as_objects(as_object(answer).get("choices"))), {})
        text = as_text(as_object(choice.get("message")).get("content"))
        generated = as_object(parse_json(text[text.find("{") : text.rfind("}") + 1])).get("title")
        title = (as_text(generated) or request.typed)[:LONGEST_TITLE]
        await self.chat_table.update_chat_title_by_id(chat_id, title)
        await self.emit_unstored(request, "chat:title", title)

    @host_query
    async def stored_reply(self, request: ChatRequest) -> Json:
        if not (request.is_saved and request.is_displayed):
            return {}
        # The message's own row will not do, because the host adds to its usage at every save.
        messages = chat_messages(await self.chat_table.get_chat_by_id(request.chat_id))
        return as_object(messages.get(request.metadata["message_id"]))

    @host_query
    async def update_reply(self, request: ChatRequest, fields: Json) -> None:
        if request.is_saved and request.is_displayed:
            place = (request.chat_id, request.metadata["message_id"])
            await self.chat_table.upsert_message_to_chat_by_id_and_message_id(*place, fields)

    async def emit_unstored(self, request: ChatRequest, kind: str, data: object) -> None:
        from open_webui.socket.main import get_event_emitter

        if emit := await get_event_emitter(request.metadata, update_db=False):
            await emit({"type": kind, "data": data})


# ==== openwebui/connections.py: The host's own connections, and the headers that it would send on one.


class HostConnections:
    async def enabled(self) -> list[HostConnection]:
        """List the enabled connections in the order in which the host prefers them."""
        return []

    async def headers(
        self, request: ChatRequest, url: str, templates: dict[str, str], connection: HostConnection | None
    ) -> dict[str, str]:
        """Fill in the templates for this user, and add the headers that the host would send."""
        return {}


class WebUIConnections(WebUIPart, HostConnections):
    @host_query
    async def enabled(self) -> list[HostConnection]:
        from open_webui.routers import ollama, openai

        found = []
        enabled, urls, keys, configs = await openai.get_openai_runtime_config()
        for index, url in enumerate(urls if enabled else ()):
            options = configs.get(str(index), configs.get(url, {}))
            key = keys[index] if index < len(keys) else ""
            found.append(HostConnection("openai", index, url, key, options))
        enabled, urls, configs = await ollama.get_ollama_runtime_config()
        for index, url in enumerate(urls if enabled else ()):
            options = ollama.resolve_api_config(configs, index, url)
            found.append(HostConnection("ollama", index, url, options.get("key") or "", options))
        return [connection for connection in found if connection.options.get("enable", True)]

    @host_query
    async def headers(
        self, request: ChatRequest, url: str, templates: dict[str, str], connection: HostConnection | None
    ) -> dict[str, str]:
        from open_webui.routers import openai

        if not request.http:
            return {}
        key, options = "", {"auth_type": "none", "headers": templates}
        if connection and connection.kind == "openai":
            url, key, options = await openai.get_openai_connection(connection.index)
        built, cookies = await openai.get_headers_and_cookies(
            request.http, url, key, options, request.metadata, user=host_user(request)
        )
        headers = {name.lower(): value for name, value in built.items()}
        if cookies and options.get("forward_cookies"):
            headers["cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        return headers


# ==== openwebui/output_items.py: A reply's parts, and the items in which the host stores and shows them.

PartKind = Literal[
    "content", "reasoning_content", "tool_calls", "item", "event", "attachments", "checkpoint", "usage", "error"
]
Part = tuple[PartKind, Any]
# The page shows the text of an item whose type it does not know, and no model is sent it.
LIVE_OUTPUT = "copilot:output"
NOTICE_ITEM = "copilot:notice"
LIVE_LINES = 10
LIVE_COLUMNS = 200
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def result_item(call_id: str, result: ToolOutput) -> Json:
    """A tool's result as an item of the host's output."""
    item: Json = {"type": "function_call_output", "id": f"fco_{call_id}", "call_id": call_id}
    item["status"] = "failed" if result.failed else "completed"
    item["output"] = [{"type": "input_text", "text": result.text}]
    shown = {"files": list(result.files), "embeds": list(result.embeds)}
    return item | {name: value for name, value in shown.items() if value}


def joined(parts: list[Part]) -> tuple[Json, Json, list[Json]]:
    """Join the parts into a message, a dict with the error and usage, and the host's items."""
    message: Json = {"role": "assistant", "content": ""}
    result: Json = {}
    output: dict[str, Json] = {}  # This holds the host's items by id.
    for kind, run in itertools.groupby(parts, lambda part: part[0]):
        values = [value for _, value in run]
        if kind == "item":
            output |= {item["id"]: item for item in values}
        elif kind in ("error", "usage", "tool_calls"):
            (message if kind == "tool_calls" else result)[kind] = values[-1]
        else:
            message[kind] = message.get(kind, "") + "".join(values)
            item = text_item("message" if kind == "content" else "reasoning", "".join(values))
            output[item["id"]] = item
    return message, result, list(output.values())


def text_item(kind: str, text: str) -> Json:
    item = {"type": kind, "id": uuid.uuid4().hex, "status": "completed", "role": "assistant"}
    return {**item, "content": [{"type": "output_text", "text": text}]}


def latest_lines(printed: str) -> str:
    """Return the last lines as a terminal shows them, where a progress bar overwrites its line."""
    lines = TERMINAL_CODES.sub("", printed).rstrip().split("\n")[-LIVE_LINES:]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2][-LIVE_COLUMNS:] for line in lines)


def interrupted_result(printed: str) -> ToolOutput:
    return ToolOutput(INTERRUPTED + (printed and f" It had printed:\n{printed}"), failed=True)


def as_interrupted(items: list[Json], printed: Mapping[str, str]) -> list[Json]:
    """Give each running call a result, or the host would drop it from the history."""
    answered = {item["call_id"] for item in items if item["type"] == "function_call_output"}
    marked, results = [], []
    for item in items:
        if is_running := item["type"] == "function_call" and item["call_id"] not in answered:
            call_id = item["call_id"]
            results.append(result_item(call_id, interrupted_result(printed.get(call_id, ""))))
        marked.append(item | {"status": "failed"} if is_running else item)
    # Nothing may stand between the results of one answer.
    return sorted([*marked, *results], key=lambda item: item["type"] == LIVE_OUTPUT)


# ==== openwebui/server.py: The host as a server: its version, folders, database and users, and our function in it.

OLDEST_HOST = (0, 12)


@dataclass(frozen=True, repr=False)
class Account:
    """A user who may use the server."""

    is_admin: bool
    valves: PersonalValves


class HostServer:
    function_id = ""
    is_http = False  # API callers reach the pipe through the host's web framework.

    def is_offline(self) -> bool:
        return False

    def pip_options(self) -> list[str]:
        return []

    def data_dir(self) -> Path:
        return Path(os.environ.get("DATA_DIR") or Path.home() / ".copilot-sdk-pipe").absolute()

    def private_paths(self) -> tuple[Path, ...]:
        """Where the host keeps secrets and user data, besides its environment."""
        return self.data_dir(), Path.cwd() / ".webui_secret_key", Path.cwd() / ".env"

    def secret_key(self) -> str:
        """Return the key with which users' sign-ins are encrypted."""
        return os.environ.get("WEBUI_SECRET_KEY", "")

    def tls(self) -> ssl.SSLContext | bool:
        return True

    def database(self, state_dir: Path) -> Database:
        return Database(state_dir / "ledger.db")

    def require_recent(self) -> None:
        """Raise if the host is too old."""

    def is_unloaded(self, pipe: object) -> bool:
        return False

    async def is_switched_off(self) -> bool:
        return False

    async def stored_valves(self, pipe: Any) -> AdminValves:
        """Give the admin's valves as they are now, whichever worker has saved them."""
        valves: AdminValves = pipe.valves
        return valves

    async def accounts(self, requests: Iterable[ChatRequest]) -> dict[str, Account]:
        """Give these requests' users as they are now. Those who were shut out are missing."""
        return {one.user_id: Account(one.is_admin, one.user.get("valves") or PersonalValves()) for one in requests}

    async def default_language(self) -> str:
        return "en"

    async def store_valve_texts(self) -> None:
        """Have the valves shown in other languages too."""

    async def groups(self, user_id: str) -> dict[str, bool]:
        """Map each group's `group_key` to whether the user is a member."""
        return {}

    async def user_names(self) -> dict[str, str]:
        """Map every user's id to their name. It is empty where nobody keeps a list of users."""
        return {}


class WebUIDatabase(Database):
    def __init__(self, schema: str | None) -> None:
        self._schema = schema

    def table(self, name: str) -> str:
        return f'"{self._schema}".{name}' if self._schema else name

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Query]:
        from open_webui.internal.db import engine
        from sqlalchemy import text

        with engine.begin() as connection:

            def query(statement: str, values: Json) -> list[Sequence[Any]]:
                result = connection.execute(text(statement), values)
                return list(result) if result.returns_rows else []

            yield query


class WebUIServer(WebUIPart, HostServer):
    is_http = True

    def is_offline(self) -> bool:
        return bool(self.env.OFFLINE_MODE)

    def pip_options(self) -> list[str]:
        return [*self.env.PIP_OPTIONS, *self.env.PIP_PACKAGE_INDEX_OPTIONS]

    def data_dir(self) -> Path:
        return Path(self.env.DATA_DIR)

    def private_paths(self) -> tuple[Path, ...]:
        return *super().private_paths(), Path(self.env.BASE_DIR) / ".env"

    def secret_key(self) -> str:
        return str(self.env.OAUTH_SESSION_TOKEN_ENCRYPTION_KEY)

    def tls(self) -> ssl.SSLContext | bool:
        context: ssl.SSLContext | bool = self.env.AIOHTTP_CLIENT_SESSION_SSL
        return context

    def database(self, state_dir: Path) -> Database:
        return WebUIDatabase(self.env.DATABASE_SCHEMA)

    def require_recent(self) -> None:
        if tuple(map(int, re.findall(r"\d+", self.env.VERSION))) < OLDEST_HOST:
            needed = ".".join(map(str, OLDEST_HOST))
            raise PipeError(Say.old_host, found=self.env.VERSION, needed=needed)

    def is_unloaded(self, pipe: object) -> bool:
        """The host has no unload hook, but saving or deleting a function drops it from a cache."""
        main = sys.modules.get("open_webui.main")
        return main is not None and pipe not in main.app.state.FUNCTIONS.values()

    @host_query
    async def is_switched_off(self) -> bool:
        """The host goes on calling a function that is off, for as long as its models are cached."""
        from open_webui.models.functions import Function
        from sqlalchemy import select

        # The host's own query would load all our source.
        found = await run_statement(select(Function.is_active).where(Function.id == self.function_id))
        return not found.scalar()  # A deleted function has no row.

    @host_query
    async def stored_valves(self, pipe: Any) -> AdminValves:
        from open_webui.models.functions import Function
        from open_webui.utils.valves import decrypt_valves
        from sqlalchemy import select

        # The host's own query answers a failure of the database as if no valve were set.
        found = await run_statement(select(Function.valves).where(Function.id == self.function_id))
        stored = decrypt_valves(found.scalar()).items()
        return AdminValves(**{name: value for name, value in stored if value is not None})

    @host_query
    async def accounts(self, requests: Iterable[ChatRequest]) -> dict[str, Account]:
        from open_webui.models.users import User
        from open_webui.utils.auth import VERIFIED_USER_ROLES
        from open_webui.utils.valves import decrypt_valves
        from sqlalchemy import select

        def valves(settings: object) -> PersonalValves:
            stored = as_object(as_object(as_object(settings).get("functions")).get("valves"))
            try:
                return PersonalValves(**decrypt_valves(stored.get(self.function_id)))
            except ValidationError:  # The host gives a reply the defaults then, and logs why.
                return PersonalValves()

        query = select(User.id, User.role, User.settings).where(
            User.id.in_({one.user_id for one in requests}), User.role.in_(VERIFIED_USER_ROLES)
        )
        rows = await run_statement(query)
        return {key: Account(role == "admin", valves(settings)) for key, role, settings in rows}

    @host_query
    async def default_language(self) -> str:
        """The host asks for the menu without saying for whom."""
        from open_webui.models.config import Config

        return as_text(await Config.get("ui.default_locale")) or "en"

    @host_query
    async def store_valve_texts(self) -> None:
        """The host translates valves from the function's row. What an admin has put there stays."""
        from open_webui.models.functions import Function
        from sqlalchemy import select, update

        ours = Function.id == self.function_id
        meta = as_object((await run_statement(select(Function.meta).where(ours))).scalar())
        languages = as_object(meta.get("i18n"))
        chinese = chinese_valve_texts("valves", AdminValves, CHINESE_ADMIN_VALVES)
        chinese |= chinese_valve_texts("user_valves", PersonalValves, CHINESE_USER_VALVES)
        chinese |= as_object(languages.get("zh-CN"))
        if chinese != languages.get("zh-CN"):
            translated = meta | {"i18n": languages | {"zh-CN": chinese}}
            await run_statement(update(Function).where(ours).values(meta=translated))

    @host_query
    async def groups(self, user_id: str) -> dict[str, bool]:
        from open_webui.models.groups import Groups

        theirs = await Groups.get_groups_by_member_id(user_id, include_inherited=True)
        groups = {group_key(group.name): False for group in await Groups.get_all_groups()}
        return groups | {group_key(group.name): True for group in theirs}

    @host_query
    async def user_names(self) -> dict[str, str]:
        from open_webui.models.users import User
        from sqlalchemy import select

        return dict((await run_statement(select(User.id, User.name))).all())


def chinese_valve_texts(prefix: str, valves: type[BaseModel], table: dict[str, str]) -> Json:
    texts, groups = {}, valve_groups(valves)
    for name, description in table.items():
        texts[f"{prefix}.{name}.title"] = f"{CHINESE_GROUPS[groups[name]]} · {name}"
        texts[f"{prefix}.{name}.description"] = masked(valves, name, description)
    return texts


# ==== openwebui/reply.py: Everything that the user sees of one message.

HIDDEN_STATUS = {"description": "", "done": True, "hidden": True}


class Reply:
    """The work writes here without waiting. `ReplyStream` hands the parts on to the host."""

    def __init__(self, request: ChatRequest, redact: Callable[[str], str]) -> None:
        self.request = request
        self.pending: deque[Part] = deque()
        self.has_news = asyncio.Event()
        self.show_thinking = True
        self.is_payer = True  # It is False once the admin's key is known to be in use.
        self.finish_reason = "stop"
        self.texts: list[str] = []
        self.is_over = False
        self.open_dialogs = 0
        self.open_cards: dict[str, Json] = {}
        self.printed: dict[str, str] = {}  # It has the output of each card's running command.
        self._live: Json = {}  # This item shows the latest lines.
        self.sources: list[Json] = []
        self.stored_files: dict[tuple[str, str], str] = {}  # It has ids by name and digest.
        self.first_text_at: float | None = None
        self.files: dict[str, Json] = {}
        self.embeds: dict[str, str] = {}
        self.closing_texts: dict[str, str] = {}
        self.redact = redact
        self._notices: list[str] = []
        self._last_kind = ""
        self._busy = False
        self._needs_break = False
        # Where JSON is wanted, other text is held back: it may only announce a call.
        self._prose: list[str] | None = [] if request.wants_json else None

    def put(self, kind: PartKind, value: object) -> None:
        self.pending.append((kind, value))
        self._last_kind = self._last_kind if kind == "event" else kind
        self.has_news.set()

    def render(self, text: Text) -> str:
        beyond = beyond_reach(is_admin=self.request.is_admin, is_payer=self.is_payer)
        return well_formed(self.redact(text.render(self.request.language, beyond)))

    def text(self, text: str) -> None:
        if self._prose is not None:
            if self._prose or not text.lstrip().startswith(("{", "[")):
                self._prose += [text] if self._prose or text.strip() else []
                return
            self._prose = None
        self.settle()
        if self._last_kind == "reasoning_content" and self.texts and self.request.is_displayed:
            text = text.removeprefix("\n")  # The host puts it back when it joins the two texts.
        self.texts.append(f"\n\n{text}" if self._needs_break else text)
        self.put("content", self.texts[-1])
        self._needs_break = False
        self.first_text_at = self.first_text_at or time.monotonic()

    def say(self, text: Text) -> None:
        self.text(self.render(text))

    def hand_calls_to_caller(self, calls: Sequence[Call]) -> None:
        self.finish_reason = "tool_calls"
        self.put("tool_calls", [chat_call(call) | {"index": n} for n, call in enumerate(calls)])

    def thinking(self, text: str) -> None:
        if self.show_thinking:
            self.put("reasoning_content", text)

    def event(self, kind: str, data: Json) -> None:
        if self.request.emit and self.request.is_displayed:
            self.put("event", {"type": kind, "data": data})

    def show_attachments(self) -> None:
        """Show and store the files and embeds so far."""
        if self.request.is_displayed and (self.files or self.embeds):
            self.put("attachments", None)

    def progress(self, text: Text) -> None:
        """Show a status that goes away when the wait is over."""
        self._busy = True
        self.event("status", {"description": self.render(text), "done": False})

    def downloading(self) -> None:
        self.progress(Text(Say.downloading))

    def settle(self) -> None:
        if self._busy:
            self._busy = False
            self.event("status", HIDDEN_STATUS)

    def notice(self, text: Text) -> None:
        """Say this where the reply ends, to the user alone."""
        if (words := self.render(text)) not in self._notices:
            self._notices.append(words)

    def open_card(self, call: Call) -> None:
        if not self.request.is_displayed:
            self._needs_break = self.first_text_at is not None
            self._prose = self._prose and []
            return
        item = self.open_cards[call.id] = {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": json.dumps(call.arguments, ensure_ascii=False),
            "status": "completed",  # Otherwise the host would leave the call out of the history.
        }
        self.put("item", item)

    def show_printed(self, call_id: str, printed: str) -> None:
        self.printed[call_id] = printed
        if lines := latest_lines(printed):
            item = text_item(LIVE_OUTPUT, fenced(lines, "text"))
            if item["content"] != self._live.get("content"):
                self._live = item | {"id": self._live.get("id", item["id"])}
                self.put("item", self._live)

    def attach(self, output: ToolOutput) -> None:
        """Show a result's images and widgets with the reply, where it has no card."""
        self.files |= {file["url"]: file for file in output.files}
        self.embeds |= {embed: embed for embed in output.embeds}

    def close_card(self, call_id: str, result: ToolOutput) -> None:
        if not (call := self.open_cards.pop(call_id, None)):
            return
        if result.failed:  # The page marks a card by its call.
            self.put("item", {**call, "status": "failed"})
        # The host cannot remove an item, so the next result takes the place of the latest lines.
        item, live, self._live = result_item(call["call_id"], result), self._live, {}
        self.put("item", item | {"id": live.get("id", item["id"])})

    def conclude(self, *, has_failed: bool) -> None:
        prose, self._prose = self._prose, None
        if prose:
            self.text("".join(prose))
        for call_id in list(self.open_cards):  # The host would run a call that has no result.
            self.close_card(call_id, interrupted_result(self.printed.get(call_id, "")))
        for text in self.closing_texts.values():
            self.text(f"\n\n{text}")
        self.show_attachments()
        if self._notices and self.request.is_displayed:
            self._show_notices(is_unfinished=has_failed or self.finish_reason == "length")
        self.settle()

    def show_stopped(self) -> None:
        self.conclude(has_failed=True)
        words = " ".join([*self._notices, self.render(Text(Say.stopped))])
        self.event("status", {"description": words, "done": True})

    def _show_notices(self, *, is_unfinished: bool) -> None:
        """Continue cannot remove an item, so one after unfinished text would split that text."""
        words, self._busy = " ".join(self._notices), False
        self.event("status", {"description": words, "done": True, "hidden": not is_unfinished})
        if is_unfinished:  # The status stands above the reply, and so can be out of view.
            return self.event("notification", {"type": "warning", "content": words})
        quote = "\n>\n".join(f"> {as_markdown(notice)}" for notice in self._notices)
        self.put("item", text_item(NOTICE_ITEM, quote))


# ==== openwebui/stream.py: Running a reply's work, and giving what it writes to the host however it ends.

EVENT_KINDS = ("event", "attachments", "checkpoint")  # These parts go beside the reply.
Work = Coroutine[Any, Any, None]
STORING_POLLS = 50
UNSAVED_STOP_SECONDS = 0.5  # By then the host has told the page its own view of a stopped reply.


class ReplyStream:
    def __init__(self, reply: Reply, usage: Usage, chats: HostChats, background: TaskSet) -> None:
        self.reply, self.request = reply, reply.request
        self.failure: PipeError | None = None
        self._usage, self._chats, self._background = usage, chats, background
        self._earlier: Json = {}  # It is the stored reply that this one continues.
        self._shown = self._attachments()
        self._from_tools: dict[str, list[Any]] = {}  # The host's tools attached these themselves.
        self._sent: list[Part] = []
        self._emitting = TaskSet()

    async def take_over(self) -> None:
        """On Continue, keep the reply's usage and files, and remove what said that it had ended."""
        if not self.request.is_continuation:
            return
        reply = self.reply
        self._earlier = earlier = await self._chats.stored_reply(self.request)
        reply.files = {str(file.get("url")): file for file in as_objects(earlier.get("files"))}
        reply.embeds = {embed: embed for embed in earlier.get("embeds") or ()}
        self._shown, self._usage.earlier = self._attachments(), as_object(earlier.get("usage"))
        await self._chats.update_reply(self.request, {"error": None})
        reply.event("status", HIDDEN_STATUS)
        if earlier.get("error") or not self.request.is_saved:
            # Only this event makes the page clear an error.
            cleared = {"id": self.request.metadata["message_id"], "error": None}
            reply.event("chat:outlet", {"messages": [cleared]})
        reply.show_thinking = False  # A block of it would split the text that is carried on.

    async def parts(self, work: Work) -> AsyncGenerator[Part, None]:
        """Run the work, and give what it writes. Closing this stops the work."""
        pending, has_news = self.reply.pending, self.reply.has_news
        task = asyncio.create_task(self._complete(work))
        task.add_done_callback(lambda _: has_news.set())
        try:
            while pending or not task.done():
                if not pending:
                    has_news.clear()
                    await has_news.wait()
                    continue
                kind, value = pending.popleft()
                if isinstance(value, str):  # Text that arrived while the host was busy is joined.
                    texts = [value]
                    while pending and pending[0][0] == kind:
                        texts.append(pending.popleft()[1])
                    value = "".join(texts)
                if kind in EVENT_KINDS:
                    # The host stores events. Stop must neither cut that off nor wait for it
                    # before it ends the work.
                    await asyncio.shield(self._emitting.add(self._emit(kind, value)))
                else:
                    self._remember(kind, value)
                    yield kind, value
        finally:
            self.reply.is_over = True
            if task.cancel():
                await asyncio.shield(self._report_stop(task))

    async def all_parts(self, work: Work) -> list[Part]:
        """Run a reply that does not stream."""
        try:
            return [part async for part in self.parts(work)]
        except asyncio.CancelledError:  # The host would keep none of a stopped one.
            unsent = [part for part in self.reply.pending if part[0] not in EVENT_KINDS]
            if self.request.is_displayed and (output := joined([*self._sent, *unsent])[2]):
                await self._show_output([*as_objects(self._earlier.get("output")), *output])
            raise

    async def _complete(self, work: Work) -> None:
        """Turn an exception into an error part, because the host would lose the partial reply."""
        try:
            await work
        except PipeError as error:
            self.failure = error
        except OSError as error:
            self.failure = PipeError(Say.disk_failed, detail=error).with_status(500)
        except Exception as error:
            log.error("The Copilot pipe failed. %s", self.reply.redact(traceback.format_exc()))
            detail = f"{type(error).__name__}: {error}"
            self.failure = PipeError(Say.unexpected, detail=detail).with_status(500)
        self.reply.conclude(has_failed=bool(self.failure))
        if self._usage.parts:
            self.reply.put("usage", self._shown_usage())
        if self.failure:
            words = self.reply.render(self.failure.text)
            # The host reads `detail`; OpenAI's clients read `message`.
            self.reply.put("error", {"detail": words, "message": words, **self.failure.labels})

    async def _report_stop(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        await self._emitting.finish()
        if self._usage.parts and self.request.is_displayed:
            usage = {"usage": self._shown_usage()}
            await self._chats.update_reply(self.request, usage)
            await self._chats.emit_unstored(self.request, "chat:completion", usage)
        if self.reply.open_cards:
            self._background.add(self._mark_interrupted())
        self.reply.show_stopped()
        for kind, value in self.reply.pending:
            if kind in EVENT_KINDS:
                await self._emit(kind, value)

    def _remember(self, kind: PartKind, value: Any) -> None:
        last_kind, last = self._sent[-1] if self._sent else ("", {})
        if kind == last_kind == "item" and last["id"] == value["id"]:
            self._sent.pop()
        self._sent.append((kind, value))

    def _output_if_interrupted(self) -> list[Json]:
        items = [*as_objects(self._earlier.get("output")), *joined(self._sent)[2]]
        return as_interrupted(items, self.reply.printed)

    async def _mark_interrupted(self) -> None:
        """After Stop the host shows a running call as a success, and drops it from the history."""
        if not self.request.is_saved and not self.request.is_continuation:
            await asyncio.sleep(UNSAVED_STOP_SECONDS)
            return await self._show_output(self._output_if_interrupted())
        for _ in range(STORING_POLLS):
            await asyncio.sleep(0.1)
            if (stored := await self._chats.stored_reply(self.request)).get("done"):
                items = as_objects(stored.get("output"))
                return await self._show_output(as_interrupted(items, self.reply.printed))

    async def _show_output(self, output: list[Json]) -> None:
        await self._chats.update_reply(self.request, {"output": output, "done": True})
        await self._chats.emit_unstored(self.request, "chat:completion", {"output": output})

    async def _emit(self, kind: PartKind, value: Any) -> None:
        if kind == "attachments":
            await self._show_attachments()
        elif kind == "event" and self.request.emit:
            await self.request.emit(value)
        elif kind == "checkpoint" and not self.reply.is_over:
            # The host keeps a running reply only in its memory.
            await self._chats.update_reply(self.request, {"output": self._output_if_interrupted()})

    async def _show_attachments(self) -> None:
        """The page replaces a reply's list with each event, while the host would store them all."""
        request, shown, self._shown = self.request, self._shown, self._attachments()
        stored = await self._chats.stored_reply(request)
        for kind, ours in self._shown.items():
            theirs = [item for item in stored.get(kind) or () if item not in shown[kind] + ours]
            if ours != shown[kind] or (ours and theirs != self._from_tools.get(kind, [])):
                self._from_tools[kind], items = theirs, theirs + ours
                await self._chats.update_reply(request, {kind: items})
                page_adds = kind == "files" and request.chat_id.startswith("temporary:")
                sent = [item for item in items if not (page_adds and item in shown[kind])]
                await self._chats.emit_unstored(request, kind, {kind: sent})

    def _attachments(self) -> dict[str, list[Any]]:
        return {"files": [*self.reply.files.values()], "embeds": [*self.reply.embeds.values()]}

    def _shown_usage(self) -> Json:
        return self._usage.for_host(displayed=self.request.is_displayed)


# ==== openwebui/delivery.py: Handing a reply to the host: as a stream of chunks, or whole.

# With no index, the browser would put an item before the last one instead of after it.
AFTER_ALL_ITEMS = 1_000_000
LONGEST_CHUNK = 64_000  # This counts characters. The host works on a chunk without a pause.
API_ROUTES = ("/chat/completions", "/messages")


async def deliver(stream: ReplyStream, work: Work, server: HostServer) -> Any:
    request = stream.request
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.body.get("model")}
    over_http = request.is_api_call and request.http is not None and server.is_http
    if request.body.get("stream"):
        chunks = reply_chunks(stream, work, head | {"object": "chat.completion.chunk"})
        return event_stream_response(chunks) if over_http else chunks
    answering = whole_reply(stream, work, head | {"object": "chat.completion"})
    result = await (while_caller_waits(request, answering) if over_http else answering)
    return error_response(result, stream) if over_http and "error" in result else result


async def reply_chunks(stream: ReplyStream, work: Work, head: Json) -> AsyncGenerator[Json, None]:
    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    reply, request, role = stream.reply, stream.request, {"role": "assistant"}
    usage = None
    async with contextlib.aclosing(stream.parts(work)) as parts:
        async for kind, value in parts:
            if kind == "item":
                added = {"type": "response.output_item.added", "item": value}
                yield {**added, "output_index": AFTER_ALL_ITEMS}
            elif kind == "usage":
                usage = value
            elif kind == "error":
                if usage:
                    yield chunk({}) | {"usage": usage}
                if is_anthropic_route(request):
                    yield chunk({**role, "content": value["message"]})
                yield {"error": value}
                return
            else:
                for start in range(0, len(value), LONGEST_CHUNK):
                    yield chunk({**role, kind: value[start : start + LONGEST_CHUNK]})
                    role = {}
    counted = {"usage": usage} if usage else {}
    separate = as_object(request.body.get("stream_options")).get("include_usage") and counted
    # In a chat the host adds the plain "stop" itself.
    finish = reply.finish_reason if request.is_api_call or reply.finish_reason != "stop" else None
    yield chunk(role if request.is_api_call else {}, finish) | ({} if separate else counted)
    if separate:
        yield {**head, "choices": [], **counted}


async def while_caller_waits(request: ChatRequest, answering: Coroutine[Any, Any, Json]) -> Json:
    """Stop the reply when an API caller disconnects. The host does that only for a stream."""
    if not request.http.url.path.endswith(API_ROUTES):  # Other routes may have answered already.
        return await answering

    async def hang_up() -> None:
        while (await request.http.receive())["type"] != "http.disconnect":
            pass

    answer, watch = asyncio.create_task(answering), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([answer, watch], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all([answer, watch])
    if not answer.cancelled():
        return answer.result()
    watch.result()
    return {"error": dict.fromkeys(("detail", "message"), Text(Say.stopped).render("en"))}


async def whole_reply(stream: ReplyStream, work: Work, head: Json) -> Json:
    message, result, output = joined(await stream.all_parts(work))
    if "error" in result and stream.request.task == HOST_SUMMARY_TASK:
        # After a plain error the host would cut the chat to a crude excerpt. An answer that it
        # cannot read makes it report the failure and keep every message.
        return {**result, "choices": [None]}
    if "error" in result and not output:
        return result
    if stream.request.is_displayed:
        result["output"] = output
    choice = {"index": 0, "message": message, "finish_reason": stream.reply.finish_reason}
    return {**head, "choices": [choice], **result}


def event_stream_response(chunks: AsyncGenerator[Json, None]) -> Any:
    """After a plain generator the host adds "stop", also where the reply ended in tool calls."""
    from starlette.responses import StreamingResponse

    async def lines() -> AsyncIterator[str]:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield f"data: {dump_json(chunk).decode()}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


def is_anthropic_route(request: ChatRequest) -> bool:
    """On that route the host may pass on only a message's text, so an error must be text."""
    return bool(request.http and request.http.url.path.endswith("/messages"))


def error_response(result: Json, stream: ReplyStream) -> Any:
    """A StreamingResponse is the only response whose status the host lets a pipe set."""
    from starlette.responses import StreamingResponse

    if is_anthropic_route(stream.request):
        # That route would take a response for a stream.
        message = {"role": "assistant", "content": result["error"]["message"]}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], **result}
    body = dump_json(result)
    failure = stream.failure or PipeError(Say.stopped)
    headers = {"retry-after": str(failure.retry_after)} if failure.retry_after else None
    response = StreamingResponse([body], failure.status, headers, "application/json")
    response.body = body  # The host takes the text for its log from here.
    return response


# ==== openwebui/dialogs.py: Asking the person at the browser. A dialog waits for them through reloads and other chats.
#
# The host's own pending calls cannot serve: it runs an approved call itself, and so only its own tools, and takes no
# question without two or three short choices.

DIALOG_SECONDS = 12 * 3_600
LOOK_SECONDS = 1
TAB_ANSWER_SECONDS = 2
# The page's dialogs do not scroll, so a long one would push its buttons off the screen. They also
# leave Markdown unstyled.
PAGE_PROBE = """
if (!document.getElementById("copilot-dialogs")) document.head.insertAdjacentHTML("beforeend",
  `<style id="copilot-dialogs">
  .z-99999999 .text-gray-500.flex-1 { flex: none; max-height: 62dvh; overflow: auto }
  .z-99999999 .text-gray-500.flex-1 {
    color: #333; overflow-wrap: anywhere; .dark & { color: #ddd }
    h1, h2, h3, h4, p, ol, ul, th, td, blockquote { all: revert; font-size: 1em }
    h1, h2, h3, h4, p, ol, ul { margin: .5em 0 } ol, ul { padding-inline-start: 1.6em }
    pre { white-space: pre-wrap; font: .9em/1.5 monospace }
    ins, del { display: block; text-decoration: none }
    ins { background: #2ea04330 } del { background: #f8514930 }
    a[tabindex] { position: absolute; outline: none }
    select { position: sticky; bottom: 0; background-color: #eee }
    .dark & select { background-color: #262626 } }
  form section.rounded-2xl { max-height: 55dvh; overflow: auto; overflow-wrap: anywhere }
  form section.rounded-2xl .leading-relaxed { white-space: pre-line }
  </style>`);
return { path: location.pathname, covered: !!document.querySelector(".z-99999999") };"""
PROBE_EVENT = {"type": "execute", "data": {"code": PAGE_PROBE}}
# A dialog's first control gets the focus, and on a list a stray Enter would approve.
FOCUS_HOLDER = '<a tabindex="0"></a>\n\n'
QUESTION_CARD = "request:user_input"  # It sits above the input. Other dialogs cover the page.
TabState = Literal["elsewhere", "covered", "free"]  # A "covered" tab shows the chat under a dialog.


class NoAnswer(Exception):
    """Nobody answered a dialog, or they cancelled a question. The agent must not go on."""


async def call_browser(request: ChatRequest, kind: str, data: Json, seconds: float | None) -> Any:
    """Have the tab that sent the message do something. Return None if it does not answer."""
    if not request.has_browser or not request.call:
        return None
    try:
        async with asyncio.timeout(seconds):
            return await request.call({"type": kind, "data": data})
    except TimeoutError:
        return None


async def call_tab(request: ChatRequest, socket: str, event: Json) -> Any:
    """Call a tab directly. The host's call drops a question and its draft after four minutes."""
    from open_webui.socket.main import sio

    place = {"chat_id": request.chat_id, "message_id": request.metadata["message_id"]}
    dialog = {"interaction_id": uuid.uuid4().hex}
    shown = event | {"data": event["data"] | dialog}
    try:
        return await sio.call("events", place | {"data": shown}, to=socket, timeout=None)
    finally:
        if event is not PROBE_EVENT:
            closing = {"type": "request:interaction:done", "data": dialog}
            await sio.emit("events", place | {"data": closing}, to=socket)


def connected_tabs(request: ChatRequest) -> list[str]:
    """List the sockets, on any worker, that could be showing the chat. It blocks."""
    from open_webui.socket.main import SESSION_POOL

    theirs = [one for one, user in list(SESSION_POOL.items()) if user.get("id") == request.user_id]
    return [one for one in theirs if request.is_saved or one == request.metadata["session_id"]]


async def look_at_tab(request: ChatRequest, socket: str) -> TabState:
    """A tab that shows another chat does not answer."""
    try:
        async with asyncio.timeout(TAB_ANSWER_SECONDS):  # `wait_for` can lose a cancellation.
            seen = as_object(await call_tab(request, socket, PROBE_EVENT))
    except TimeoutError:
        return "elsewhere"
    path = as_text(seen.get("path"))
    is_leaving = path.startswith("/c/") and request.chat_id not in path
    if not path or is_leaving:
        return "elsewhere"
    return "covered" if seen.get("covered") else "free"


async def answer_in_tab(request: ChatRequest, socket: str, event: Json) -> Any:
    """Keep the dialog in one tab whenever that has the chat open, until it is answered there."""
    # The sender's tab is asked even if the probe fails, which a security policy can cause.
    ignores_probe = socket == request.metadata["session_id"]
    while True:
        if await look_at_tab(request, socket) == "free" or ignores_probe:
            ignores_probe = False
            answer = await show_once(request, socket, event)
            if as_object(answer).get("status") == "cancelled":
                await asyncio.sleep(LOOK_SECONDS)  # Leaving the chat also cancels the dialog.
                if await look_at_tab(request, socket) != "elsewhere":
                    return answer
            elif answer is not None and "error" not in as_object(answer):
                return answer
        await asyncio.sleep(LOOK_SECONDS)


async def show_once(request: ChatRequest, socket: str, event: Json) -> Any:
    """Return None if the page dropped the dialog. Only a question card reports that itself."""
    showing = asyncio.create_task(call_tab(request, socket, event))
    is_dropped = False
    try:
        # It waits once more after a look, for an answer that was on its way.
        while not (await asyncio.wait([showing], timeout=LOOK_SECONDS))[0]:
            if is_dropped:
                return None
            if event["type"] != QUESTION_CARD:
                is_dropped = await look_at_tab(request, socket) == "free"
        return showing.result()
    finally:
        await cancel_all([showing])


async def show_until_answered(request: ChatRequest, event: Json) -> Any:
    """Return the first answer from any tab of the user, even a tab that is opened later."""
    tabs: dict[str, asyncio.Task[Any]] = {}
    try:
        # An unsaved chat ends with its tab.
        while (sockets := await in_thread(connected_tabs, request)) or request.is_saved:
            await cancel_all([tabs.pop(closed) for closed in tabs.keys() - sockets])
            for socket in sockets - tabs.keys():
                tabs[socket] = asyncio.create_task(answer_in_tab(request, socket, event))
            if not tabs:
                await asyncio.sleep(LOOK_SECONDS)
                continue
            answered, _ = await asyncio.wait(tabs.values(), timeout=LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if answered:
                return answered.pop().result()
        return None
    finally:
        await cancel_all(list(tabs.values()))


class HostDialogs:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def confirm(self, reply: Reply, title: Text, markdown: str, choices: Sequence[Say] = ()) -> bool | Say:
        """Return the choice that was made, or else yes or no. With no browser, it is no."""
        dialog: Json = {"title": reply.render(title), "message": markdown}
        if options := [{"value": one.name, "label": reply.render(Text(one))} for one in choices]:
            dialog |= {"type": "select", "options": options, "value": choices[0].name}
            dialog |= {"message": FOCUS_HOLDER + markdown, "placeholder": dialog["title"]}
        kind = "input" if choices else "confirmation"
        answer = await self._show(reply, {"type": kind, "data": dialog})
        if reply.request.has_browser and not isinstance(answer, bool | str):
            raise NoAnswer
        # The page confirms a plain question with whatever value its last dialog held.
        return next((one for one in choices if one.name == answer), bool(answer))

    async def ask(self, reply: Reply, question: str, choices: list[str]) -> str:
        options = [{"label": choice, "description": ""} for choice in choices]
        asked = {"id": "q", "header": reply.render(Text(Say.question)), "question": question}
        questions = [{**asked, "options": options, "allow_other": True}]
        dialog = {"questions": questions, "timeout_ms": DIALOG_SECONDS * 1000}
        result = as_object(await self._show(reply, {"type": QUESTION_CARD, "data": dialog}))
        chosen = as_object(as_object(result.get("answers")).get("q"))
        if not (answer := as_text(chosen.get("label") or chosen.get("text"))):
            raise NoAnswer
        return well_formed(answer)

    async def _show(self, reply: Reply, event: Json) -> Any:
        """Return None if nobody answers. Dialogs queue, as the browser shows one at a time."""
        request = reply.request
        # Replies side by side answer one message, and share the queue.
        question = as_text(as_object(request.metadata.get("user_message")).get("id"))
        lock = self._locks.setdefault((request.user_id, question or str(id(reply))), asyncio.Lock())
        reply.open_dialogs += 1
        try:
            async with lock, asyncio.timeout(DIALOG_SECONDS):
                if reply.is_over or not request.has_browser:
                    return None
                reply.progress(Text(Say.waiting_for_answer))
                return await self._wait_for_answer(request, event)
        except TimeoutError:
            return None
        finally:
            reply.open_dialogs -= 1
            reply.settle()

    async def _wait_for_answer(self, request: ChatRequest, event: Json) -> Any:
        return await call_browser(request, event["type"], event["data"], None)


class WebUIDialogs(HostDialogs):
    async def _wait_for_answer(self, request: ChatRequest, event: Json) -> Any:
        return await show_until_answered(request, event)


# ==== openwebui/terminal.py: Open Terminal, the host's remote computer, when the chat has one selected.

TERMINAL_SECONDS = 300


class MissingOnTerminal(ToolError):
    pass


def is_terminal_tool(tool: Json) -> bool:
    return tool.get("type") == "terminal" or as_object(tool.get("server")).get("is_terminal") is True


@dataclass(frozen=True, repr=False)
class RemoteTerminal:
    http: aiohttp.ClientSession
    url: URL
    headers: dict[str, str]
    cookies: dict[str, str]

    @classmethod
    def selected(cls, request: ChatRequest, http: aiohttp.ClientSession) -> RemoteTerminal | None:
        """Return the chat's terminal, or None if it has none that the server can reach.

        The host has checked access and chosen the headers, but keeps them in its tools' closures
        and offers no function for them. tests/host/test_terminal.py fails if their names change.
        """
        for tool in request.tools.values():
            if tool.get("type") == "terminal":
                bound = inspect.getclosurevars(inspect.unwrap(tool["callable"])).nonlocals
                headers = {k: v for k, v in bound["hdrs"].items() if k.lower() != "content-type"}
                return cls(http, URL(bound["srv_data"]["url"]), headers, dict(bound["cks"]))
        return None

    @contextlib.asynccontextmanager
    async def _request(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        options |= {"headers": self.headers, "cookies": self.cookies}
        try:
            async with (
                asyncio.timeout(TERMINAL_SECONDS),
                self.http.request(method, self.url / path, **options) as response,
            ):
                if not response.ok:
                    words = (await response.content.read(1_000)).decode(errors="replace")
                    kind = MissingOnTerminal if response.status == 404 else ToolError
                    raise kind(f"The terminal answered {response.status}: {words}")
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ToolError(f"The terminal could not be reached: {type(error).__name__}") from None

    async def folder(self) -> PurePosixPath:
        """Where this chat's commands run."""
        async with self._request("GET", "files/cwd") as response:
            return PurePosixPath((await response.json())["cwd"])

    async def entries(self, folder: PurePosixPath) -> dict[str, Json]:
        async with self._request("GET", "files/list", params={"directory": str(folder)}) as listed:
            return {str(one["name"]): one for one in as_objects((await listed.json())["entries"])}

    async def stamp(self, path: PurePosixPath) -> tuple[int, float] | None:
        """Give a file's size and date."""
        try:
            entry = (await self.entries(path.parent)).get(path.name)
        except MissingOnTerminal:
            return None
        return (entry["size"], entry["modified"]) if entry else None

    async def delete(self, path: PurePosixPath) -> None:
        async with self._request("DELETE", "files/delete", params={"path": str(path)}):
            pass

    async def read(self, path: str, file: BinaryIO, limit: int) -> None:
        """Write a file up to a little over the limit."""
        place = {"path": str(await self.folder() / path)}
        await self._fetch("GET", "files/view", file, limit, params=place)

    async def upload(self, path: PurePosixPath, content: BinaryIO) -> None:
        form = aiohttp.FormData(quote_fields=False)
        form.add_field("file", content, filename=path.name)
        async with self._request("POST", "files/upload", params={"directory": str(path.parent)}, data=form):
            pass

    async def download(self, path: str, file: BinaryIO, limit: int) -> str:
        """Write a file, or a folder as a zip, up to a little over the limit. Return its name."""
        full_path = await self.folder() / path
        try:
            await self.read(str(full_path), file, limit)
        except ToolError as not_a_file:
            try:
                await self.entries(full_path)
            except ToolError:
                raise not_a_file from None
            await self._fetch("POST", "files/archive", file, limit, json={"paths": [str(full_path)]})
            return f"{full_path.name}.zip"
        return full_path.name

    async def _fetch(self, method: str, path: str, file: BinaryIO, limit: int, **options: Any) -> None:
        async with self._request(method, path, **options) as response:
            while file.tell() <= limit and (chunk := await response.content.read(1 << 20)):
                await in_thread(file.write, chunk)


# ==== openwebui/files.py: The host's uploads, and what it makes of a tool's result.

PREVIEW_BYTES = 100_000
PUBLISHED_MARK = "copilot_pipe"  # This key in its metadata tells our copy from an upload.


@dataclass(frozen=True)
class HostToolResult:
    text: str
    files: Sequence[Json] = ()
    embeds: Sequence[str] = ()
    events: Sequence[Json] = ()  # They refresh a terminal's files.
    sources: list[Json] = field(default_factory=list)


async def upload_as(request: ChatRequest, owner: Any, name: str, content: BinaryIO, metadata: Json) -> Any:
    """The host does not index the file, because that could cost money."""
    from fastapi import HTTPException, UploadFile
    from open_webui.models.files import Files
    from open_webui.routers.files import upload_file_handler
    from starlette.datastructures import Headers

    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    opening = await in_thread(content.read, PREVIEW_BYTES)
    content.seek(0)
    upload = UploadFile(content, filename=name, headers=Headers({"content-type": kind}))
    try:
        stored = await upload_file_handler(request.http, file=upload, metadata=metadata, process=False, user=owner)
    except HTTPException as refusal:
        raise ToolError(refusal.detail) from None
    preview = opening.decode("utf-8-sig", "replace")  # The page shows it when the chip is clicked.
    if b"\0" in opening or kind == "application/pdf":
        preview = Text(Say.click_to_download).render(request.language)
    await Files.update_file_data_by_id(stored.id, {"content": preview})
    return stored


class HostFiles:
    can_store = False

    async def upload(self, request: ChatRequest, file_id: str, *, is_granted: bool = False) -> tuple[str, Path] | None:
        """The name and local path of an upload, if this user may read it or a folder grants it."""
        return None

    async def store(self, request: ChatRequest, name: str, content: BinaryIO) -> str:
        """Keep a file for the user to download, and give its id."""
        raise ToolError("Files can be handed over only in Open WebUI.")

    async def remove_orphans(self) -> None:
        """Delete what was stored for deleted users, unless a chat or a knowledge base has it."""

    async def tool_result(self, request: ChatRequest, name: str, arguments: Json, result: object) -> HostToolResult:
        return HostToolResult(result if isinstance(result, str) else json.dumps(result, default=str))


class WebUIFiles(WebUIPart, HostFiles):
    can_store = True

    @host_query
    async def _readable_upload(self, request: ChatRequest, file_id: str, is_granted: bool) -> Any:
        from open_webui.models.files import Files
        from open_webui.utils.access_control.files import has_access_to_file

        file = await Files.get_file_by_id(file_id)
        if not file or not file.path:
            return None
        is_theirs = is_granted or file.user_id == request.user_id or request.is_admin
        return file if is_theirs or await has_access_to_file(file_id, "read", host_user(request)) else None

    async def upload(self, request: ChatRequest, file_id: str, *, is_granted: bool = False) -> tuple[str, Path] | None:
        from open_webui.storage.provider import Storage

        if not (file := await self._readable_upload(request, file_id, is_granted)):
            return None
        try:
            path = await in_thread(Storage.get_file, file.path)
        except RuntimeError as error:  # The host's cloud storages raise this for a missing object.
            log.warning("The upload %s could not be fetched: %s", file_id, error)
            return None
        return (file.meta or {}).get("name") or file.filename, Path(path)

    @uninterrupted
    async def store(self, request: ChatRequest, name: str, content: BinaryIO) -> str:
        stored = await upload_as(request, host_user(request), name, content, {PUBLISHED_MARK: "1"})
        if request.is_saved and request.is_displayed:
            message_id = request.metadata["message_id"]
            await self.chat_table.insert_chat_files(request.chat_id, message_id, [stored.id], request.user_id)
        return str(stored.id)

    @host_query
    async def remove_orphans(self) -> None:
        from open_webui.models.chats import Chat, ChatFile
        from open_webui.models.files import File, Files
        from open_webui.models.knowledge import KnowledgeFile
        from open_webui.models.users import User
        from open_webui.storage.provider import Storage
        from sqlalchemy import select

        query = select(File.id, File.path).where(
            ~select(User.id).where(User.id == File.user_id).exists(),
            File.meta["data"][PUBLISHED_MARK].as_string().is_not(None),
            ~select(ChatFile.id).join(Chat).where(ChatFile.file_id == File.id).exists(),
            ~select(KnowledgeFile.id).where(KnowledgeFile.file_id == File.id).exists(),
        )
        for file_id, path in await run_statement(query):
            await in_thread(Storage.delete_file, path)  # If this fails, the row keeps it findable.
            await Files.delete_file_by_id(file_id)

    @uninterrupted
    async def tool_result(self, request: ChatRequest, name: str, arguments: Json, result: object) -> HostToolResult:
        from open_webui.utils import middleware

        tool, events, sources = request.tools[name], list[Json](), list[Json]()
        kind, in_browser = tool.get("type", ""), bool(tool.get("direct"))
        text, files, embeds = await middleware.process_tool_result(
            request.http, name, result, kind, in_browser, request.metadata, host_user(request)
        )
        capabilities = as_object(request.model_metadata.get("capabilities"))
        if text and name in middleware.CITATION_TOOL_NAMES and capabilities.get("citations", True):
            cite = middleware.get_citation_source_from_tool_result
            sources = cite(name, arguments, text, tool.get("tool_id", ""))

        async def collect(event: Json) -> None:
            events.append(event)

        if is_terminal_tool(tool):
            await middleware.terminal_event_handler(name, arguments, text or "", collect)
        return HostToolResult(text or "", files, embeds, events, sources)


# ==== openwebui/model_rows.py: The host's stored models: their parameters, their names, and who may use them.


@dataclass(frozen=True)
class StoredModels:
    bases: set[str]  # Workspace models are built on these ids of ours.
    names: dict[str, str]  # The host shows these, by our id, in place of the names that we list.
    disabled: set[str]  # They are full ids, of any source.


@dataclass(frozen=True)
class TeamModel:
    id: str
    name: str
    description: str
    prompt: str
    tags: set[str]  # They are in lower case.
    is_hidden: bool = False  # The user may not read its prompt.


class HostModels:
    async def parameter_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        """List the base model's and then the workspace model's parameters, if they set valves."""
        return []

    async def stored_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        """List them as they are stored now, whatever the request shows of them."""
        return []

    async def hides_prompt(self, request: ChatRequest) -> bool:
        """Whether the chat's model has a system prompt that this user may use but not read."""
        return False

    async def require_access(self, request: ChatRequest, model_id: str) -> None:
        """Raise unless the host lets this user run the model."""

    async def with_settings_of(self, request: ChatRequest, model_id: str) -> tuple[ChatRequest, Json]:
        """The request with that model's parameters and system prompt, and the model's metadata."""
        return request, {}

    async def stored(self) -> StoredModels:
        return StoredModels(set(), {}, set())

    async def rename(self, model_id: str, name: str) -> None:
        """Change the name that the host shows for one of our models."""

    async def usable_presets(self, request: ChatRequest, is_wanted: Callable[[TeamModel], bool]) -> list[TeamModel]:
        """The wanted workspace models that this user may use, with their templates filled in."""
        return []


def row_parameters(row: Any) -> Json:
    parameters: Json = row.params.model_dump()
    return parameters | (parameters.pop("custom_params", None) or {})


async def chosen_rows(request: ChatRequest) -> list[Any]:
    """The rows of the chat's workspace model and of its base, where they exist."""
    from open_webui.models.models import Models

    chosen = request.metadata.get("model_id") or as_object(request.metadata.get("model")).get("id")
    ids = dict.fromkeys(filter(None, (request.metadata.get("selected_model_id"), chosen, request.body["model"])))
    rows = [await Models.get_model_by_id(model_id) for model_id in ids]
    return [row for row in rows if row and request.body["model"] in (row.id, row.base_model_id)]


async def has_model_grant(request: ChatRequest, row: Any, permission: str) -> bool:
    from open_webui.models.access_grants import AccessGrants

    if request.is_admin or row.user_id == request.user_id:
        return True
    grant = {"resource_type": "model", "resource_id": row.id, "permission": permission}
    return bool(await AccessGrants.has_access(user_id=request.user_id, **grant))


async def is_admins_work(row: Any) -> bool:
    """Whether an admin owns the model and saved it last. Its editors need not be admins."""
    from open_webui.models.model_history import ModelHistories
    from open_webui.models.users import Users

    version = await ModelHistories.get_history_by_id(row.id, row.version_id)
    ids = {row.user_id, version.user_id if version else row.user_id}
    users = [await Users.get_user_by_id(user_id) for user_id in ids]
    return all(user and user.role == "admin" for user in users)


class WebUIModels(WebUIPart, HostModels):
    async def parameter_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        # The host copies the chosen model's parameters into the body, so most chats need no query.
        is_base = request.metadata.get("model_id") == request.body.get("model")
        if is_base and not any(map(valve_named, request.body)):
            return []
        return await self.stored_layers(request)

    @host_query
    async def stored_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        from open_webui.utils.payload import apply_model_params_to_body_openai

        layers = []
        for row in reversed(await chosen_rows(request)):
            parameters = apply_model_params_to_body_openai(row.params.model_dump(), {})
            if any(map(valve_named, parameters)):
                is_open = self.env.BYPASS_MODEL_ACCESS_CONTROL
                may_use = is_open or await has_model_grant(request, row, "read")
                layers.append(ParameterLayer(parameters, row.name, may_use and await is_admins_work(row)))
        return layers

    @host_query
    async def hides_prompt(self, request: ChatRequest) -> bool:
        for row in () if request.is_admin else await chosen_rows(request):
            if row_parameters(row).get("system") and not await has_model_grant(request, row, "write"):
                return True
        return False

    @host_query
    async def require_access(self, request: ChatRequest, model_id: str) -> None:
        from fastapi import HTTPException
        from open_webui.models.models import Models
        from open_webui.utils.access_control import check_model_access

        row = await Models.get_model_by_id(model_id)
        refusal = PipeError(Say.no_model_access, model=model_id).with_status(403)
        try:
            await check_model_access(host_user(request), row, self.env.BYPASS_MODEL_ACCESS_CONTROL)
        except HTTPException:
            raise refusal from None
        if row and not row.is_active:
            raise refusal

    @host_query
    async def with_settings_of(self, request: ChatRequest, model_id: str) -> tuple[ChatRequest, Json]:
        from open_webui.models.models import Models
        from open_webui.utils import payload

        if not (row := await Models.get_model_by_id(model_id)):
            return request, {}
        parameters, user = row.params.model_dump(), host_user(request)
        system = parameters.pop("system", None)
        body = payload.apply_model_params_to_body_openai(parameters, {}) | request.body
        body["messages"] = [dict(message) for message in request.messages]
        body = await payload.apply_system_prompt_to_body(system, body, request.metadata, user)
        return replace(request, body=body), row.meta.model_dump()

    @host_query
    async def stored(self) -> StoredModels:
        from open_webui.models.models import Models

        ours, rows = f"{self.function_id}.", await Models.get_all_models()
        base_ids = (row.base_model_id or "" for row in rows)
        bases = {base.removeprefix(ours) for base in base_ids if base.startswith(ours)}
        names = {row.id.removeprefix(ours): row.name for row in rows if row.id.startswith(ours)}
        return StoredModels(bases, names, {row.id for row in rows if not row.is_active})

    @host_query
    async def rename(self, model_id: str, name: str) -> None:
        from open_webui.models.models import Model as ModelRow
        from sqlalchemy import update

        row = update(ModelRow).where(ModelRow.id == f"{self.function_id}.{model_id}")
        await run_statement(row.values(name=name))

    @host_query
    async def usable_presets(self, request: ChatRequest, is_wanted: Callable[[TeamModel], bool]) -> list[TeamModel]:
        from open_webui.models.models import Models
        from open_webui.utils.payload import resolve_system_prompt

        usable = []
        for row in await Models.get_all_models():
            meta, prompt = row.meta.model_dump(), as_text(row_parameters(row).get("system"))
            tags = {str(as_object(t).get("name", t)).casefold() for t in meta.get("tags") or ()}
            model = TeamModel(row.id, row.name, as_text(meta.get("description")), prompt, tags)
            if not (row.base_model_id and row.is_active and is_wanted(model)):
                continue
            if self.env.BYPASS_MODEL_ACCESS_CONTROL or await has_model_grant(request, row, "read"):
                prompt = await resolve_system_prompt(prompt, request.metadata, host_user(request))
                is_hidden = not await has_model_grant(request, row, "write")
                usable.append(replace(model, prompt=prompt, is_hidden=is_hidden))
        return usable


# ==== openwebui/filters.py: The admin's `request` filters. The host runs them once, before it calls the pipe.

# A filter may ask one of our models for its verdict, which must not start that filter again.
IS_FILTERING = ContextVar("is_filtering", default=False)


class HostFilters:
    async def find(self, request: ChatRequest, host_ids: Sequence[str]) -> list[Any]:
        """List the global filters and those of the chat's model and of `host_ids`, in order."""
        return []

    async def apply(self, request: ChatRequest, filters: list[Any], body: Json) -> Json:
        return body


class WebUIFilters(WebUIPart, HostFilters):
    @host_query
    async def find(self, request: ChatRequest, host_ids: Sequence[str]) -> list[Any]:
        from open_webui.models.models import Models
        from open_webui.utils.filter import get_filter_context, get_filter_functions

        http = request.http
        if IS_FILTERING.get() or not (http and await get_filter_context(http).get_active_filters()):
            return []
        rows = [await Models.get_model_by_id(host_id) for host_id in host_ids]
        behind = [row.meta.model_dump() for row in rows if row]
        described = [row.meta.model_dump() for row in await chosen_rows(request)] + behind
        described += [request.model_metadata] if request.is_for_chosen_model else []
        attached = [name for meta in described for name in meta.get("filterIds") or ()]
        # The page has no switch for a filter of the model behind an entry, so its default holds.
        switched_on = [name for meta in behind for name in meta.get("defaultFilterIds") or ()]
        switched_on += request.metadata.get("filter_ids") or ()
        model = {"info": {"meta": {"filterIds": attached}}}
        found = await get_filter_functions(http, model, switched_on)
        return [one for one in found if hasattr(http.app.state.FUNCTIONS[one.id], "request")]

    @uninterrupted
    async def apply(self, request: ChatRequest, filters: list[Any], body: Json) -> Json:
        from open_webui.utils.filter import get_filter_context, process_filter_functions
        from open_webui.utils.middleware import get_system_oauth_token

        http, metadata, user = request.http, request.metadata, host_user(request)
        arguments = {
            "__event_emitter__": request.emit,
            "__event_call__": request.call,
            "__user__": user.model_dump(exclude={"valves"}),
            "__metadata__": metadata,
            "__oauth_token__": await get_system_oauth_token(http, user),
            "__request__": http,
            "__model__": as_object(metadata.get("model")),
            "__chat_id__": metadata.get("chat_id"),
            "__message_id__": metadata.get("message_id"),
        }
        body = body | {"model": metadata.get("model_id") or request.body["model"]}
        body["metadata"] = metadata
        IS_FILTERING.set(True)  # This task is the only one that sees it.
        try:
            result, _ = await process_filter_functions(
                http, get_filter_context(http), filters, "request", body, arguments
            )
        except Exception as error:  # Raising is how a filter refuses a request.
            raise PipeError(Say.filter_refused, detail=error).with_status(403) from None
        return as_object(result)


# ==== openwebui/history.py: Reading the visible chat from the host's request. Commands and their answers stay out of
# it.

BLANK_REPLY = "\u200b"  # Release 1.1 stored this as the text of a reply that was only an error.
LONGEST_COMMAND = 20_000
QUEUE_JOINT = "\n\n"  # The page joins queued messages with this separator.
# Open WebUI's page takes `/model` for itself now, but stored chats still hold it.
RENAMED_COMMANDS = {"model": "models"}
CommandSyntax = Mapping[str, str]  # It gives the pattern of each command's argument.
MISTYPED = "?"  # It stands for a command's name, and its argument is the command that was meant.
# Each is nearly a command that takes any text, but before several words it begins a sentence.
ORDINARY_WORDS = (
    *("file", "filed", "filer", "fills", "films", "fires", "fixes", "filters", "flies", "tiles"),
    *("miles", "compat", "compacted", "diffs", "modes", "modals", "plans", "plane", "planet"),
    "plant",
)


def match_command(text: str, syntax: CommandSyntax) -> tuple[str, str] | None:
    """Return a command's name and argument. Other text that starts with a slash is a message."""
    typed = without_blocks(text, *ATTACHMENT_TAGS).strip()
    if not typed.startswith(("/", "／")) or len(typed) > LONGEST_COMMAND:
        return None
    first, *others = typed.split(QUEUE_JOINT)
    if others and all(match_command(other, syntax) for other in others):
        return match_command(first, syntax)
    word, argument = [*typed[1:].split(maxsplit=1), "", ""][:2]
    name = word.lower().rstrip(".?!:。？！：")
    name = RENAMED_COMMANDS.get(name, name)
    if name not in syntax:
        meant = "" if others else command_meant(name, argument, syntax)
        return (MISTYPED, meant) if meant else None
    return (name, argument) if re.fullmatch(syntax[name], argument, re.I | re.S) else None


def command_meant(word: str, argument: str, syntax: CommandSyntax) -> str:
    """Name the command that this nearly is, if the argument would suit it."""
    if not re.fullmatch("[a-z]{3,12}", word) or (word in ORDINARY_WORDS and " " in argument):
        return ""
    swapped = [n for n in syntax if sorted(n) == sorted(word) and is_within_slips(word, n, 1)]
    for name in swapped or difflib.get_close_matches(word, syntax, cutoff=0.8):
        takes_any = not argument or name == "plan"  # `/plan <task>` is not in the syntax.
        if takes_any or re.fullmatch(syntax[name], argument, re.I | re.S):
            return name
    return ""


def commands_not_run(text: str, syntax: CommandSyntax) -> list[str]:
    """The commands that stand in a message beside other text, or behind another command."""
    paragraphs = text.strip().split(QUEUE_JOINT)[bool(match_command(text, syntax)) :]
    matches = (match_command(paragraph, syntax) for paragraph in paragraphs)
    names = (match[0] for match in matches if match and match[0] != MISTYPED)
    return [f"/{name}" for name in dict.fromkeys(names)]


def asks_for_plan(message: Message) -> bool:
    """`/plan <task>` is a message like any other, which the agent answers in plan mode."""
    typed = without_blocks(message.lasting_text, *ATTACHMENT_TAGS)
    # It also counts where the page has queued it behind other text.
    return bool(re.search(r"(^|\n\n)[/／]plan(?!\s+off\W?(\n\n|$))(\s|$)", typed.lstrip(), re.I))


def typed_text(request: ChatRequest, text: str) -> str:
    """The last message without what the host put around it for this turn alone."""
    typed: object = request.typed
    if not typed and request.metadata.get("sources"):
        typed = request.metadata.get("base_user_prompt")
    return typed if isinstance(typed, str) and typed and typed in text else text


@dataclass(frozen=True)
class VisibleChat:
    history: History
    turns: Sequence[UserTurn]
    is_planning: bool  # Since the last `/plan <task>` there was no approval and no `/plan off`.
    commands_not_run: Sequence[str] = ()  # These commands are in the last message.

    @property
    def last_turn(self) -> UserTurn:
        return self.turns[-1] if self.turns else UserTurn("")

    def latest_argument(self, *commands: str) -> str:
        """Return the latest argument of these commands on this branch that was not refused."""
        counted = [turn for turn in self.turns if turn.is_answered]
        arguments = (turn.argument for turn in reversed(counted) if turn.command in commands)
        return next(filter(None, arguments), "")


def has_reply(entries: Sequence[Json], index: int) -> bool:
    following = entries[index + 1] if index + 1 < len(entries) else {}
    content = str(following.get("content") or "").strip(BLANK_REPLY)
    return following.get("role") == "assistant" and bool(content or following.get("tool_calls"))


def read_visible_chat(request: ChatRequest, syntax: CommandSyntax) -> VisibleChat:
    entries = [entry for entry in request.messages if entry["role"] not in SYSTEM_ROLES]
    last_user = max((n for n, entry in enumerate(entries) if entry["role"] == "user"), default=-1)
    history, turns, command, argument = History(), [], "", ""
    is_planning, proposals = False, set[str]()
    for index, message in enumerate(map(read_message, entries)):
        if message.role == "user":
            typed = typed_text(request, message.text) if index == last_user else message.text
            command, argument = (not request.task and match_command(typed, syntax)) or ("", "")
            if command == MISTYPED and has_reply(entries, index):
                command, argument = "", ""  # A model has answered it, so it was a message.
            files = "".join(split_blocks(message.text, *ATTACHMENT_TAGS)[-2:-1])
            shown = files + without_blocks(typed, *ATTACHMENT_TAGS).strip()
            message = replace(message, shown_as=shown)
            is_planning = command != "plan" and (is_planning or asks_for_plan(message))
        elif message.call_id in proposals and PLAN_APPROVED in message.text and not message.failed:
            is_planning = False
        elif message.role == "assistant":
            proposals = {call.id for call in message.calls if call.name == PLAN_TOOL}
            message = replace(message, text=message.text.strip(BLANK_REPLY))
        has_content = message.text.strip() or message.images or message.calls
        if not command and (has_content or message.role == "tool"):
            history.extend([message])
        if message.role == "user":
            is_answered = bool(command) and index != last_user and has_reply(entries, index)
            turns.append(UserTurn(history.digests[-1], command, argument, is_answered))
    return VisibleChat(history, turns, is_planning, commands_not_run(request.typed, syntax))


# ==== openwebui/projects.py: The files that a chat can borrow: those of its folder, and those of its knowledge bases.


@dataclass(frozen=True)
class ListedFile:
    id: str
    name: str
    size: int


@dataclass(frozen=True)
class Project:
    """A folder of the host that the user may read."""

    id: str
    is_writable: bool
    files: list[ListedFile]
    entries: list[Json]  # These also name its knowledge bases.


def ids_of(entries: list[Json], kind: str) -> list[str]:
    return list(dict.fromkeys(str(e["id"]) for e in entries if e.get("type") == kind and "id" in e))


def listed_files(rows: list[Any]) -> list[ListedFile]:
    """List the newest file first, so that it keeps a name that several files share."""
    metas = ((row.id, dict(row.meta or {})) for row in sorted(rows, key=lambda r: -r.created_at))
    return [ListedFile(key, meta.get("name") or key, meta.get("size") or 0) for key, meta in metas]


class HostProjects:
    async def find(self, request: ChatRequest) -> Project | None:
        return None

    async def knowledge(self, request: ChatRequest, project: Project | None) -> list[tuple[str, list[ListedFile]]]:
        """Give the name and files of each knowledge base of the chat, its model and its folder."""
        return []

    async def put(self, request: ChatRequest, project: Project, name: str, content: BinaryIO, old_id: str) -> str:
        """Add a file in the place of the old one, if there is one, and give its id."""
        raise NotImplementedError


class WebUIProjects(WebUIPart, HostProjects):
    @host_query
    async def find(self, request: ChatRequest) -> Project | None:
        """The host finds the folder in the same way, but does not tell a function."""
        from open_webui.models.files import Files
        from open_webui.models.folders import Folders
        from open_webui.utils.access_control.files import get_owner_accessible_folder_files
        from open_webui.utils.access_control.folders import has_folder_access

        async def may(action: str) -> bool:
            return request.is_admin or await has_folder_access(user_id, folder, action, None)

        user_id = request.user_id
        stored_id = request.is_saved and await self.chat_table.get_chat_folder_id(request.chat_id, user_id)
        folder_id = stored_id or request.metadata.get("folder_id")
        folder = folder_id and await Folders.get_folder_by_id(folder_id)
        if not (folder and await may("read")):
            return None
        entries = await get_owner_accessible_folder_files(folder)
        files = listed_files(await Files.get_file_metadatas_by_ids(ids_of(entries, "file")))
        return Project(folder.id, await may("write"), files, entries)

    @uninterrupted
    async def knowledge(self, request: ChatRequest, project: Project | None) -> list[tuple[str, list[ListedFile]]]:
        from open_webui.models.knowledge import Knowledges
        from open_webui.utils.access_control.files import get_accessible_folder_files

        named = [*request.files, *as_objects(request.model_metadata.get("knowledge"))]
        asked = [entry for entry in named if entry.get("type") == "collection"]
        entries = asked and await get_accessible_folder_files(asked, host_user(request))
        granted = project.entries if project else []
        return [
            (base.name, listed_files(await Knowledges.get_file_metadatas_by_id(base_id)))
            for base_id in ids_of([*entries, *granted], "collection")
            if (base := await Knowledges.get_knowledge_by_id(base_id))
        ]

    @uninterrupted
    async def put(self, request: ChatRequest, project: Project, name: str, content: BinaryIO, old_id: str) -> str:
        from open_webui.models.config import Config
        from open_webui.models.folders import Folders, FolderUpdateForm
        from open_webui.models.users import Users
        from open_webui.routers.folders import check_folders_permission

        await check_folders_permission(request.http, host_user(request))
        owner_id = (await Folders.get_folder_by_id(project.id)).user_id
        limit = int(await Config.get("folders.max_file_count") or 0)
        if not old_id and 0 < limit <= len(project.entries):
            raise ToolError(f"A folder may hold {limit} files, and this one is full.")
        # A folder holds only files that its owner can read.
        file = await upload_as(request, await Users.get_user_by_id(owner_id), name, content, {})
        entry = {"type": "file", "id": file.id, "url": file.id, "name": name, "status": "uploaded"}
        entry |= {"size": file.meta["size"], "file": {"id": file.id, "meta": file.meta}}
        entries = as_object((await Folders.get_folder_by_id(project.id)).data).get("files") or []
        form = FolderUpdateForm(data={"files": [*(e for e in entries if e["id"] != old_id), entry]})
        if not await Folders.update_folder_by_id_and_user_id(project.id, owner_id, form):
            raise ToolError("Open WebUI could not change the folder.")
        return str(file.id)


# ==== openwebui/skill_rows.py: The host's skills. Changes go through its routes, so its rules apply.


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    content: str
    files: list[Json] = field(default_factory=list)  # Each has a path, content and encoding.
    row: Any = None
    folder: Path | None = None


def pack_skill_file(path: str, data: bytes) -> Json:
    try:
        return {"path": path, "content": data.decode()}
    except UnicodeDecodeError:
        return {"path": path, "content": base64.b64encode(data).decode(), "encoding": "base64"}


def unpack_skill_file(file: Json) -> bytes:
    content: str = file["content"]
    return base64.b64decode(content) if file.get("encoding") else content.encode()


def has_no_host_skills(request: ChatRequest) -> bool:
    """When the host adds its built-in tools, `view_skill` is among them if any skill exists."""
    has_looked = any(tool.get("type") == "builtin" for tool in request.tools.values())
    return has_looked and "view_skill" not in request.tools


class HostSkills:
    are_supported = False

    async def readable(self, request: ChatRequest, *, switched_off: bool = False) -> list[Skill]:
        return []

    async def save(self, request: ChatRequest, skill: Skill) -> None:
        raise ToolError("Skills can be saved only in Open WebUI.")

    async def delete(self, request: ChatRequest, skill: Skill) -> None:
        raise ToolError("Skills can be deleted only in Open WebUI.")


class WebUISkills(WebUIPart, HostSkills):
    are_supported = True

    @host_query
    async def readable(self, request: ChatRequest, *, switched_off: bool = False) -> list[Skill]:
        from open_webui.models.skills import Skill as SkillRow
        from open_webui.models.skills import Skills
        from sqlalchemy import select

        if not (await run_statement(select(SkillRow.id).limit(1))).first():
            return []  # The host's own search takes several queries.
        skills = []
        for row in await Skills.get_skills(user_id=request.user_id):
            files = [file for file in row.data.get("files", []) if file["path"] != "SKILL.md"]
            if row.is_active != switched_off:
                skills.append(Skill(row.name, row.description or "", row.content, files, row))
        return skills

    @host_query
    async def save(self, request: ChatRequest, skill: Skill) -> None:
        from open_webui.models.skills import SkillForm
        from open_webui.routers import skills as routes

        form: Json = {"name": skill.name, "description": skill.description}
        form["files"] = [{"path": "SKILL.md", "content": skill.content}, *skill.files]
        user, row = host_user(request), skill.row
        if row:
            update = SkillForm(id=row.id, meta=row.meta, expected_version_id=row.version_id, **form)
            await routes.update_skill_by_id(request.http, row.id, update, user, None)
        else:
            slug = re.sub(r"[^a-z0-9]+", "-", skill.name.lower()).strip("-")
            new = SkillForm(id=f"{slug or 'skill'}-{uuid.uuid4().hex[:6]}", **form)
            await routes.create_new_skill(request.http, new, user, None)

    @host_query
    async def delete(self, request: ChatRequest, skill: Skill) -> None:
        from open_webui.routers import skills as routes

        await routes.delete_skill_by_id(request.http, skill.row.id, host_user(request), None)


# ==== openwebui/host.py: The one interface to the host, in parts by topic.
#
# Each part's base class is what the pipe does as a plain library. Its `WebUI` subclass does the same inside Open WebUI.
# Only `Host` asks which of the two applies.

MOST_QUERIES = 4  # The host's pool has few connections, and everyone needs them.


class Host:
    def __init__(self, env: Any = None) -> None:
        """`env` is Open WebUI's module of settings. A plain library has none."""
        shared = env, asyncio.Semaphore(MOST_QUERIES)
        self.server = WebUIServer(*shared) if env else HostServer()
        self.chats = WebUIChats(*shared) if env else HostChats()
        self.models = WebUIModels(*shared) if env else HostModels()
        self.connections = WebUIConnections(*shared) if env else HostConnections()
        self.files = WebUIFiles(*shared) if env else HostFiles()
        self.projects = WebUIProjects(*shared) if env else HostProjects()
        self.skills = WebUISkills(*shared) if env else HostSkills()
        self.filters = WebUIFilters(*shared) if env else HostFilters()
        self.dialogs = WebUIDialogs() if env else HostDialogs()


def find_host() -> Host:
    return Host(sys.modules.get("open_webui.env"))


# ==== openwebui/menu_entries.py: Reading from a saved chat which entry of the model menu each message was sent to.


def is_side_by_side(question: Json) -> bool:
    return len(question.get("models") or ()) > 1


def exchanges_on_entry(request: ChatRequest, stored: Json) -> list[Json]:
    """Give the user's questions and replies on this branch, since they last used another entry."""
    own_id = None if request.task else request.metadata.get("message_id")
    own = as_object(stored.get(as_text(own_id)))
    entry = own.get("model") or request.entry  # An arena or a filter may have replaced the entry.
    exchanges: list[Json] = []
    for question, shown in branch_upwards(stored, request.question_id, own):
        is_past = question.get("id") != request.question_id
        if is_past and question.get("user_id") != request.user_id:
            continue  # What others pick in a shared chat neither makes nor ends a choice.
        replies = [stored[child] for child in question.get("childrenIds") or () if child in stored]
        if is_side_by_side(question) and entry in question["models"]:
            replies = [reply for reply in replies if reply.get("model") == entry]
            shown = shown if shown.get("model") == entry else next(reversed(replies), {})
        if is_past and shown.get("model") != entry:
            break
        if is_past:
            asked = {"role": "user", "content": question.get("content")}
            exchanges += [{"role": "assistant", "content": reply_text(shown)}, asked]
        if any(reply.get("model") != entry for reply in replies_before(shown, replies)):
            break  # The question was regenerated after a visit to another entry.
    # The current question stands last, so that the reply before it counts as given.
    return [*reversed(exchanges), {"role": "user", "content": ""}]


def branch_upwards(stored: Json, question_id: str, reply: Json) -> Iterator[tuple[Json, Json]]:
    """Give each question with the reply that the branch shows, the latest first."""
    message, seen = as_object(stored.get(question_id)), set[int]()
    while message and id(message) not in seen:  # An imported chat may hold a circle.
        seen.add(id(message))
        if message.get("role") == "user":
            yield message, reply
        reply = message if message.get("role") == "assistant" else {}
        message = as_object(stored.get(as_text(message.get("parentId"))))


def replies_before(shown: Json, replies: list[Json]) -> Iterator[Json]:
    return takewhile(lambda reply: reply is not shown, replies)


def reply_text(reply: Json) -> str:
    items = (item for item in as_objects(reply.get("output")) if item.get("type") == "message")
    parts = (part for item in items for part in as_objects(item.get("content")))
    return "".join(as_text(part.get("text")) for part in parts) or as_text(reply.get("content"))


# ==== sdk/events.py: What the runtime wants from the pipe while it runs an agent.

MAIN_AGENT = ""  # A sub-agent has the id that the runtime gave it.


@dataclass(frozen=True, repr=False)
class ModelWanted:
    """The runtime waits for the model's response. An empty response refuses the request."""

    request: PreparedRequest
    response: asyncio.Future[bytes]


@dataclass(frozen=True, repr=False)
class ToolWanted:
    call_id: str
    result: asyncio.Future[Message]


Wanted = ModelWanted | ToolWanted


def fulfil(future: asyncio.Future[Result], value: Result) -> None:
    """Set the result, unless the SDK has cancelled the future because the runtime gave up."""
    if not future.done():
        future.set_result(value)


# ==== sdk/session_config.py: SessionConfig: all that a session is opened with, behind the compaction gate.

# The stand-in key must not be blank, nor the type "azure": the runtime would then ask the cloud
# for this server's own identity token.
STAND_IN_PROVIDER = {
    "name": "byok",
    "type": "openai",
    "base_url": "https://byok.invalid",
    "api_key": "stand-in-5c1e7f0b9a4d",  # The runtime blanks these letters in tools' results.
}
# Near its limit the runtime summarises and drops messages whatever `enabled` says, so it is told
# of no limit. The pipe applies the gate, with the model's real window.
UNLIMITED_WINDOW = 1_000_000_000
# The runtime hides some older models that Copilot still lists, such as gpt-4.1, by their names.
# It is therefore also told of each model under an alias with this prefix.
MODEL_ALIAS = "listed."


@dataclass(frozen=True)
class Subagent:
    name: str
    description: str
    prompt: str
    display_name: str


@dataclass(frozen=True, repr=False)
class SessionConfig:
    """Sessions with equal configs are interchangeable, so one can be opened in advance."""

    model: str
    github_token: str  # It is blank for a BYOK model.
    infinite_sessions: InfiniteSessionConfig
    tools: tuple[ToolSpec, ...] = ()
    subagents: tuple[Subagent, ...] = ()
    # The rest is for official models only, whose requests the runtime makes.
    system: str = ""
    reasoning_effort: str | None = None
    history: tuple[Message, ...] = ()


def infinite_session_config(decision: CompactionDecision) -> InfiniteSessionConfig:
    return {
        "enabled": decision.enabled,
        "background_compaction_threshold": decision.start_at,
        "buffer_exhaustion_threshold": decision.wait_at,
    }


def model_options(config: SessionConfig) -> Json:
    """The arguments of `create_session` that choose the model."""
    if config.github_token:
        return {
            "model": config.model,
            "github_token": config.github_token,
            "reasoning_effort": config.reasoning_effort,
            "capi": {"enable_web_socket_responses": False},  # They would bypass the gateway.
            "hooks": {"on_user_prompt_transformed": keep_prompt},
        }
    from copilot.session import ModelCapabilitiesOverride, ModelSupportsOverride

    # Only a named provider's limits override what the runtime knows of a model's name.
    limits = dict.fromkeys(("max_prompt_tokens", "max_context_window_tokens"), UNLIMITED_WINDOW)
    sees = ModelCapabilitiesOverride(supports=ModelSupportsOverride(vision=True))
    return {
        "providers": [STAND_IN_PROVIDER],
        "models": [{"id": config.model, "provider": "byok", "capabilities": sees, **limits}],
        "model": f"byok/{config.model}",
    }


async def keep_prompt(hook_input: Json, _: object) -> Json:
    """The runtime would put the time before each message, which the chat does not show."""
    return {"modifiedTransformedPrompt": hook_input["prompt"]}


# ==== sdk/gateway.py: The gateway: every request that the runtime wants to make ends here.
#
# The runtime holds no BYOK address or key, and reaches no model by itself. What it asks goes to the reply that owns the
# session, or is refused.

AGENT_INTERACTIONS = ("conversation-user", "conversation-agent", "conversation-subagent")
CONNECTION_HEADERS = ("host", "content-length", "accept-encoding")
AUTO_PATHS = ("/auto", "/models/session", "/models/session/intent")  # These run no model.
MAX_AUTO_BYTES = 1_000_000
PATIENT_SECONDS = 60  # The runtime repeats a request whose response has not begun in ten minutes.


@dataclass(frozen=True, repr=False)
class CopilotListing:
    """Copilot's model list as the runtime fetched it, and how to fetch it again."""

    url: URL
    headers: dict[str, str]
    entries: list[Json]
    fetched_at: float


async def fetch_copilot_list(http: aiohttp.ClientSession, url: URL, headers: dict[str, str]) -> list[Json]:
    source = CopilotAccount.label
    try:
        return listed_entries(await fetch_json(http, url, headers, source), source)
    except KeyRefusedError:
        raise TokenRefusedError from None


class Gateway:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self.listeners: dict[str, Callable[[str, ModelWanted], None]] = {}  # Keys are session ids.
        self.listings: dict[str, CopilotListing] = {}  # These three are keyed by GitHub token.
        self.listing_failures: dict[str, PipeError] = {}
        self.auto_discounts: dict[str, Json] = {}  # Each value maps models to discounts.

    def handler(self) -> CopilotRequestHandler:
        from copilot.copilot_request_handler import CopilotRequestHandler

        class Handler(CopilotRequestHandler):
            send_request = self.send

        return Handler()

    async def send(self, request: httpx.Request, ctx: CopilotRequestContext) -> httpx.Response:
        headers = {k: v for k, v in request.headers.items() if k not in CONNECTION_HEADERS}
        url = URL(str(request.url), encoded=True)
        if request.method == "GET" and url.path.endswith("/models"):
            return await self._list_copilot_models(url, headers)
        if request.method == "POST" and url.path.endswith(AUTO_PATHS):
            return await self._ask_auto(url, headers, request.content)
        if "content-encoding" in headers:  # The runtime then sends a body that we can read.
            return refuse("Send it uncompressed.", 415)
        listener = self.listeners.get(ctx.session_id or "")
        # The runtime's own summaries end here too, because the pipe makes those.
        if not listener or ctx.interaction_type not in AGENT_INTERACTIONS:
            return refuse("Nobody asked for this request.")
        wanted = ModelWanted(PreparedRequest(url, headers, request.content), asyncio.Future())
        listener((ctx.parent_agent_id and ctx.agent_id) or MAIN_AGENT, wanted)
        await asyncio.wait([wanted.response], timeout=PATIENT_SECONDS)
        return model_response(wanted)

    async def _ask_auto(self, url: URL, headers: dict[str, str], body: bytes) -> httpx.Response:
        import httpx

        async with self._http.post(url, headers=headers, data=body, allow_redirects=False) as sent:
            answer = as_object(parse_json(await read_at_most(sent, MAX_AUTO_BYTES)))
        if discounts := as_object(answer.get("discounted_costs")):
            self.auto_discounts.setdefault(bearer_token(headers), {}).update(discounts)
        if chosen := as_object(answer.get("selected_model")):
            answer["selected_model"] = without_limits(chosen)
        return httpx.Response(sent.status, json=answer)

    async def _list_copilot_models(self, url: URL, headers: dict[str, str]) -> httpx.Response:
        import httpx

        token = bearer_token(headers)
        try:
            entries = await fetch_copilot_list(self._http, url, headers)
        except PipeError as failure:
            self.listing_failures[token] = failure
            return refuse("There is no list.")
        self.listings[token] = CopilotListing(url, headers, entries, time.monotonic())
        models = list(map(without_limits, entries))
        aliases = [model | SELECTABLE | {"id": MODEL_ALIAS + model["id"]} for model in models]
        return httpx.Response(200, json={"data": models + aliases})


def bearer_token(headers: dict[str, str]) -> str:
    return headers.get("authorization", "").split(" ")[-1]


def without_limits(entry: Json) -> Json:
    """The model as the runtime is told of it, so that it drops neither messages nor images."""
    capabilities = as_object(entry.get("capabilities"))
    limits = as_object(capabilities.get("limits")) | {
        "max_prompt_tokens": UNLIMITED_WINDOW,
        "max_context_window_tokens": 2 * UNLIMITED_WINDOW,
    }
    if vision := as_object(limits.get("vision")):
        limits["vision"] = vision | {"max_prompt_images": UNLIMITED_WINDOW}
    # The runtime also enforces the limit of the default price tier.
    billing = as_object(entry.get("billing"))
    billing = {name: value for name, value in billing.items() if name != "token_prices"}
    capabilities = {"type": "chat", "supports": {}, **capabilities, "limits": limits}
    return {**entry, "capabilities": capabilities, "billing": billing}


def refuse(reason: str, status: int = 400) -> httpx.Response:
    """400 is the one status that the runtime neither retries nor reads as a sign-in failure."""
    import httpx

    return httpx.Response(status, json={"error": {"message": reason}})


def model_response(wanted: ModelWanted) -> httpx.Response:
    import httpx

    class LateBody(httpx.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            yield b"\n"
            yield await wanted.response

    is_stream = b'"stream":true' in wanted.request.body
    headers = {"content-type": "text/event-stream" if is_stream else "application/json"}
    if not wanted.response.done():
        return httpx.Response(200, headers=headers, stream=LateBody())
    if not (content := wanted.response.result()):
        return refuse("The reply has ended.")
    return httpx.Response(200, headers=headers, content=content)


# ==== sdk/process.py: One Copilot runtime process, with a private folder and a minimal environment.

LOG_LEVELS = ("error", "none", "warning", "info", "debug", "all")
ANSWER_SECONDS = 30
# The SDK needs the first three to call our tools and handlers.
NEEDED_EVENTS = (
    "external_tool.requested",
    "external_tool.completed",
    "permission.requested",
    "session.error",
    "session.truncation",
)


@dataclass(frozen=True)
class RuntimeSpec:
    """Everything that shapes the process. When it changes, the runtime is replaced."""

    executable: str
    pipe_dir: Path
    state_dir: Path
    log_level: Any
    environment: dict[str, str] = field(repr=False)


def runtime_spec(settings: Settings) -> RuntimeSpec:
    admin = settings.admin
    environment = {
        "MALLOC_ARENA_MAX": "1",  # With a thread for each session, arenas would cost a tenth more.
        "COPILOT_ALLOW_GET_PROVIDER_ENDPOINT": "true",
    }
    if settings.github_url != GITHUB_COM:
        environment["COPILOT_GH_HOST"] = settings.github_url.host_port_subcomponent or ""
    executable = unquoted(admin.COPILOT_CLI_PATH.strip()) or os.environ.get("COPILOT_CLI_PATH", "")
    log_level = read_choice("LOG_LEVEL", admin.LOG_LEVEL, LOG_LEVELS)
    environment |= agent_environment(settings)
    return RuntimeSpec(executable, settings.pipe_dir, settings.state_dir, log_level, environment)


def handle_if_needed(handle: Callable[[Json], None], message: Json) -> None:
    """Drop needless events in the SDK's reader thread, before they reach the event loop."""
    method = message.get("method")
    is_unwanted = method == "session.event" and message["params"]["event"]["type"] not in NEEDED_EVENTS
    if not (is_unwanted or method == "session.lifecycle"):
        handle(message)


class Runtime:
    """Each runtime has a private folder, so no two processes ever write one session log."""

    client: CopilotClient

    def __init__(self, spec: RuntimeSpec, executable: Path, http: aiohttp.ClientSession) -> None:
        self.spec = spec
        self.executable = executable
        self.is_stale = False
        self.leases = 0
        self.used_at = time.monotonic()
        self.gateway = Gateway(http)
        self.background_tasks = TaskSet()
        self.death: asyncio.Future[None] = asyncio.Future()
        # The key is a model's name, and whether it is an official one.
        self.file_tool_specs: dict[tuple[str, bool], list[ToolSpec]] = {}
        self._model_names: dict[str, set[str]] = {}  # The key is a GitHub token.
        self._ping: SharedTask[None] = SharedTask()
        self._unanswered_checks = 0
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="copilot-runtime")
        self.folder = spec.state_dir / "runtimes" / uuid.uuid4().hex
        self.temp_dir = runtime_temp_dir(self.folder)
        self.empty_folder = self.temp_dir / "empty"

    async def start(self) -> None:
        self.client = await in_thread(self._prepare)
        try:
            await asyncio.wait_for(self.client.start(), ANSWER_SECONDS)
        except asyncio.CancelledError:
            await self.stop()
            raise
        except Exception as error:
            await self.stop()
            raise PipeError(Say.start_failed, path=self.executable, detail=repr(error)) from error
        # The SDK reads each message's header byte by byte, and waits for the GIL after each.
        process: Any = self.client._cli_process
        process.stdout = io.BufferedReader(process.stdout)
        connection: Any = self.client._client
        connection._send_message = partial(self._send, process)
        connection._handle_message = partial(handle_if_needed, connection._handle_message)

    async def _send(self, process: Any, message: Json) -> None:
        """Replace the SDK's writer, which parks each write in the host's thread pool.

        There, a frozen runtime would hold every thread. The SDK also writes what is not JSON.
        """

        def write() -> None:
            content = dump_json(message)
            unsent = memoryview(b"Content-Length: %d\r\n\r\n%s" % (len(content), content))
            while unsent:
                unsent = unsent[process.stdin.write(unsent) :]

        await asyncio.get_running_loop().run_in_executor(self._writer, write)

    def _prepare(self) -> CopilotClient:
        from copilot import CopilotClient, RuntimeConnection

        self.folder.mkdir(mode=0o700, parents=True)
        self.temp_dir.mkdir(mode=0o700)
        self.empty_folder.mkdir()
        # The runtime would run git in each workspace, outside the sandbox, under whatever
        # configuration the agent wrote there.
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "git").symlink_to("/bin/false")
        path = f"{self.folder / 'bin'}:{self.spec.environment['PATH']}"
        private = {"HOME": str(self.folder), "TMPDIR": str(self.temp_dir), "PATH": path}
        return CopilotClient(
            connection=RuntimeConnection.for_stdio(path=str(self.executable)),
            mode="empty",
            base_directory=str(self.folder),
            working_directory=str(self.folder),
            env=self.spec.environment | private,
            log_level=self.spec.log_level,
            use_logged_in_user=False,
            request_handler=self.gateway.handler(),
        )

    @property
    def is_running(self) -> bool:
        process = self.client._cli_process
        return process is not None and process.poll() is None

    @property
    def is_usable(self) -> bool:
        return self.is_running and not self.is_stale

    def check(self, max_unanswered: int) -> None:
        """Ping the runtime, which dies without an event, and kill it if it is frozen."""
        self._unanswered_checks = self._unanswered_checks + 1 if self._ping.is_running else 0
        if self._unanswered_checks >= max_unanswered and (process := self.client._cli_process):
            log.warning("The Copilot runtime does not answer, and is killed")
            self.is_stale = True
            process.kill()
        elif self.is_running:
            self._ping.start(self._answer_ping)
            return
        fulfil(self.death, None)

    async def _answer_ping(self) -> None:
        try:
            await self.client.ping()
        except Exception as error:
            log.warning("The Copilot runtime has ended: %s", type(error).__name__)
            self.is_stale = True

    def explain(self, error: Exception, token: str = "") -> PipeError:
        """Turn the failure of a call to the runtime into an error for the user."""
        from copilot._jsonrpc import JsonRpcError

        if not isinstance(error, JsonRpcError):
            log.warning("A call to the Copilot runtime failed: %s", type(error).__name__)
            return RuntimeDiedError()
        # The runtime gives all its errors one code, so only the words show a refused token.
        if token and re.search(r"(?i)\b(40[13]|token)\b|authenticat|credentials", error.message):
            return TokenRefusedError()
        return RuntimeCallError(redact(error.message, [token]))

    async def version(self) -> str:
        try:
            return (await self.client.get_status()).version
        except Exception as error:
            raise self.explain(error) from error

    async def copilot_listing(self, token: str) -> CopilotListing:
        """Return the model list for this token. A runtime fetches it only once."""
        from copilot.generated.rpc import ModelsListRequest

        if token not in self._model_names:
            request = ModelsListRequest.from_dict({"gitHubToken": token})
            try:
                found = await self.client.rpc.models.list(request, timeout=ANSWER_SECONDS)
            except Exception as error:
                raise self._explain_listing(error, token) from None
            if token in self.gateway.listings:
                self._model_names[token] = {model.id for model in found.models}
        if not (listing := self.gateway.listings.get(token)):
            raise TokenRefusedError
        return listing

    async def name_of(self, model: str, token: str) -> str:
        """The name under which the runtime agrees to use an official model."""
        await self.copilot_listing(token)
        return model if model in self._model_names[token] else MODEL_ALIAS + model

    def _explain_listing(self, error: Exception, token: str) -> PipeError:
        if not isinstance(failure := self.explain(error, token), RuntimeCallError):
            return failure
        unexplained = UnreachableError(Say.copilot_listing, CopilotAccount.label, detail=failure.detail)
        return self.gateway.listing_failures.get(token, unexplained)

    async def stop(self) -> None:
        """Stop the process by force. That loses nothing, because its sessions are deleted too."""
        process = self.client._cli_process  # The SDK would leave its pipes open.
        await self._ping.cancel()
        if self.is_running:  # The SDK would log each call that it cuts short.
            await self.background_tasks.finish(1)
        await self.client.force_stop()
        await self.background_tasks.finish(ANSWER_SECONDS)
        self._writer.shutdown(wait=False, cancel_futures=True)
        await in_thread(self._clean_up, process)

    def _clean_up(self, process: Any) -> None:
        for pipe in (process.stdin, process.stdout, process.stderr) if process else ():
            pipe.close()
        remove_folder(self.folder)
        remove_folder(self.temp_dir)


def runtime_temp_dir(runtime_folder: Path) -> Path:
    """This lies outside the state folder, whose path may be too long for the sandbox's sockets."""
    return Path(tempfile.gettempdir(), f"copilot-pipe-{runtime_folder.name[:12]}")


# ==== sdk/install.py: Loading the SDK and finding the runtime's executable.

SDK_VERSION = "1.0.25"
RUNTIME_VERSION = "1.0.102"
DOWNLOAD_SECONDS = 900


def load_sdk() -> None:
    """Import the SDK late: the import takes seconds, and a failure would disable the function."""
    try:
        found = getattr(importlib.import_module("copilot"), "__version__", "?")
    except ImportError as error:
        raise PipeError(Say.no_sdk, needed=SDK_VERSION, detail=error) from error
    if found != SDK_VERSION:
        raise PipeError(Say.wrong_sdk, found=found, needed=SDK_VERSION)


async def find_runtime(configured: str, pipe_dir: Path, on_download: Callable[[], None]) -> Path:
    folder = pipe_dir / f"runtime-{RUNTIME_VERSION}"

    def downloaded() -> str:
        return str(next(folder.glob("prebuilds/[!.]*/copilot-runtime"), ""))

    if not (configured or await in_thread(downloaded)):
        on_download()
        await download_runtime(folder)
    wanted = configured or await in_thread(downloaded)
    if not (path := await in_thread(lambda: shutil.which(Path(wanted).expanduser()))):
        raise PipeError(Say.no_executable, path=wanted or folder)
    return await in_thread(Path(path).resolve)


async def download_runtime(folder: Path) -> None:
    """Use a child process, because the SDK reads the destination only from its environment."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "copilot", "download-runtime"),
        env={**os.environ, "COPILOT_CLI_EXTRACT_DIR": str(folder)},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, stderr = await asyncio.wait_for(process.communicate(), DOWNLOAD_SECONDS)
    except TimeoutError:
        stderr = f"not finished after {DOWNLOAD_SECONDS} s".encode()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        detail = stderr.decode(errors="replace").strip()[-400:]
        raise PipeError(Say.download_failed, detail=detail, version=RUNTIME_VERSION)


# ==== sdk/seed.py: Giving a session on an official model the chat's history.
#
# The SDK has no call that imports one. A session is resumed from a log that we write in the format of the pinned
# runtime, which tests/runtime/test_official.py checks against a plain session.

SEED_TIME = "2000-01-01T00:00:00.000Z"  # It is fixed, so that a chat always gives the same log.
CALL_ITEMS = ("function_call", "custom_tool_call")


def image_blobs(message: Message, kind: str) -> list[Any]:
    images = map(split_image, message.images)
    return [{"type": kind, "mimeType": media_type, "data": data} for media_type, data in images]


def message_event(message: Message, event_id: str, model: str) -> tuple[str, Json]:
    if message.role == "user":
        attachments = image_blobs(message, "blob")
        return "user.message", {"content": message.text, "attachments": attachments}
    if message.role == "tool":
        result = {"content": message.text, "binaryResultsForLlm": image_blobs(message, "image")}
        done = {"toolCallId": message.call_id, "success": True, "result": result}
        return "tool.execution_complete", done
    calls = [{"toolCallId": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    answer: Json = {"messageId": event_id, "content": message.text, "toolRequests": calls}
    # Without its origin, the runtime takes reasoning for another model's and drops it.
    answer |= {"model": model, "providerId": "copilot"}
    if message.trace and (blocks := message.trace.data.get("blocks")):
        answer["reasoningBlocks"] = {"provider": "anthropic-messages", "blocks": blocks}
    return "assistant.message", answer


def write_seed(folder: Path, config: SessionConfig) -> None:
    """Write the history as a session log. The folder's name is the session's id. It blocks."""
    ids = [str(uuid.UUID(int=number, version=4)) for number in range(len(config.history) + 1)]
    start = {"sessionId": folder.name, "version": 1, "producer": "copilot-agent"}
    start |= {"copilotVersion": RUNTIME_VERSION, "startTime": SEED_TIME}
    events = [("session.start", start)]
    events += map(message_event, config.history, ids[1:], itertools.repeat(config.model))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "events.jsonl").open("wb") as file:
        for (kind, data), event_id, parent in zip(events, ids, [None, *ids], strict=False):
            place = {"id": event_id, "parentId": parent, "timestamp": SEED_TIME}
            file.write(dump_json({"type": kind, "data": data, **place}) + b"\n")


def restore_reasoning(body: Json, history: Sequence[Message]) -> bool:
    """Put back the reasoning that the runtime drops or reorders, and tell if there was any."""
    answers = [message for message in history if message.role == "assistant"]
    if not any(m.trace and m.trace.data.keys() & {"items", "fields", "order"} for m in answers):
        return False
    if "input" in body:
        body["input"] = list(with_reasoning_items(body["input"], iter(answers)))
        return True
    entries = (entry for entry in body["messages"] if entry["role"] == "assistant")
    for entry, answer in zip(entries, answers, strict=False):
        trace = trace_data(answer)
        entry |= trace.get("fields", {})
        if "order" in trace:
            calls = [b for b in as_objects(entry["content"]) if b["type"] == "tool_use"]
            entry["content"] = in_order(answer, thought_blocks(answer), text_block, calls)
    return True


def with_reasoning_items(items: list[Json], answers: Iterator[Message]) -> Iterator[Json]:
    def is_by_model(item: Json) -> bool:
        return item.get("role") == "assistant" or item.get("type") in (*CALL_ITEMS, "reasoning")

    for by_model, run in itertools.groupby(items, is_by_model):
        answer = next(answers, None) if by_model else None
        trace = trace_data(answer) if answer else {}
        if answer and "order" in trace:
            yield from answer_items(answer, [i for i in run if i.get("type") in CALL_ITEMS])
        else:
            yield from (*trace.get("items", ()), *run)


# ==== sdk/session.py: One SDK session, from opening to deletion. Both run in the background.

QUIET_SECONDS = 0.2  # Background work waits this long, so that it does not slow a reply.


class Session:
    def __init__(
        self, runtime: Runtime, config: SessionConfig, options: Json, older: Session | None = None, session_id: str = ""
    ) -> None:
        """The session opens after a short delay, or at first use. `older` had the same id."""
        self.id = session_id or str(uuid.uuid4())
        self.runtime, self.config = runtime, config
        self.folder = runtime.folder / "session-state" / self.id
        self.closing: asyncio.Task[None] | None = None
        self._is_needed, self._is_replaced = asyncio.Event(), asyncio.Event()
        self._opening = runtime.background_tasks.add(self._open(options, older))

    @property
    def has_failed_to_open(self) -> bool:
        return self._opening.done() and isinstance(self._opening.result(), Exception)

    async def call(self, call: Callable[[CopilotSession], Awaitable[Result]]) -> Result:
        self._is_needed.set()
        try:
            if isinstance(handle := await asyncio.shield(self._opening), Exception):
                raise handle
            return await call(handle)
        except PipeError:
            raise
        except Exception as error:
            raise self.runtime.explain(error, self.config.github_token) from error

    def close(self) -> asyncio.Task[None]:
        self.closing = self.closing or self.runtime.background_tasks.add(self._delete())
        return self.closing

    async def _open(self, options: Json, older: Session | None) -> CopilotSession | Exception:
        """A failure is kept for whoever uses the session, which may be nobody."""
        await quiet_moment(self._is_needed)
        try:
            if older:
                older._is_replaced.set()
                await asyncio.shield(older.close())
            if self.closing or not self.runtime.is_running:
                return RuntimeDiedError()
            async with asyncio.timeout(ANSWER_SECONDS):  # It may be waiting for GitHub.
                return await self._create(options)
        except TimeoutError:
            return RuntimeCallError("no answer")
        except Exception as error:
            return error

    async def _create(self, options: Json) -> CopilotSession:
        config, client = self.config, self.runtime.client
        if token := config.github_token:
            config = replace(config, model=await self.runtime.name_of(config.model, token))
        arguments: Json = {
            **model_options(config),
            "infinite_sessions": config.infinite_sessions,
            "system_message": {"mode": "replace", "content": config.system},
            "streaming": True,
            "working_directory": str(self.runtime.empty_folder),
            "large_output": {"enabled": False},  # The pipe bounds every result itself.
            "disabled_mcp_servers": ["github-mcp-server"],
            **options,  # They give the session its tools.
        }
        if not config.history:
            return await client.create_session(session_id=self.id, **arguments)
        await in_thread(write_seed, self.folder, config)
        return await client.resume_session(self.id, **arguments)

    async def _delete(self) -> None:
        self._is_needed.set()  # A session that has not begun to open then never does.
        await quiet_moment(self._is_replaced)
        handle = await self._opening
        try:
            if not isinstance(handle, Exception) and self.runtime.is_running:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await handle.abort()
                    await handle.disconnect()
                    await self.runtime.client.delete_session(self.id)
        except Exception as error:
            log.warning("A Copilot session did not close cleanly: %s", type(error).__name__)
        await in_thread(remove_folder, self.folder)
        lock = self.folder.parent / ".session-operation-locks" / f"{self.id}.lock"
        await in_thread(lock.unlink, missing_ok=True)


async def quiet_moment(unless: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(QUIET_SECONDS):
            await unless.wait()


# ==== sdk/agent_session.py: A session in which the runtime runs an agent and its sub-agents for one reply.

# The runtime's built-in agents are excluded, because they choose models of their own.
BUILTIN_AGENTS = ("explore", "task", "general-purpose", "code-review", "research", "security-review")
DELEGATION_TOOL = "task"


class AgentSession(Session):
    def __init__(self, runtime: Runtime, config: SessionConfig, older: Session | None, session_id: str) -> None:
        from copilot import Tool

        self._inboxes: defaultdict[str, asyncio.Queue[Wanted]] = defaultdict(asyncio.Queue)
        self._waiting: list[asyncio.Future[bytes]] = []
        self._failure: asyncio.Future[PipeError] = asyncio.Future()
        # Approvals are the tool runner's, and a deferred tool would be hidden from the model.
        ours: Json = {"overrides_built_in_tool": True, "skip_permission": True, "defer": "never"}
        delegable = [spec.name for spec in config.tools if spec.name != DELEGATION_TOOL]
        options = {
            "tools": [Tool(s.name, s.description, self._on_tool_call, s.parameters, **ours) for s in config.tools],
            "available_tools": ["custom:*"],
            "excluded_builtin_agents": list(BUILTIN_AGENTS),
            "custom_agents": [asdict(agent) | {"tools": delegable} for agent in config.subagents],
            "include_sub_agent_streaming_events": False,
            "on_event": self._on_event,
        }
        super().__init__(runtime, config, options, older, session_id)

    async def send(self, message: Message | None) -> None:
        """Start the agent with the user's message, or go on from the history without one.

        Only a message marks the request as the user's, which is the one that Copilot bills.
        """
        from copilot.generated.rpc import SendMessagesRequest

        async def start(handle: CopilotSession) -> None:
            # Until now a request under this id could have come from the older session.
            self.runtime.gateway.listeners[self.id] = self._on_model_request
            if message:
                await handle.send(message.text, attachments=image_blobs(message, "blob") or None)
            else:
                await handle.rpc.send_messages(SendMessagesRequest([]))

        await self.call(start)

    @contextlib.asynccontextmanager
    async def subagent(self, name: str, task: str) -> AsyncIterator[str]:
        """Start a sub-agent, and yield its id."""
        from copilot.generated.rpc import TasksCancelRequest, TasksStartAgentRequest

        start = TasksStartAgentRequest(name, name, task)
        agent_id = (await self.call(lambda handle: handle.rpc.tasks.start_agent(start))).agent_id
        yield agent_id
        # If it ended by itself, the runtime would add a notice of its own to the chat's history.
        await self.call(lambda handle: handle.rpc.tasks.cancel(TasksCancelRequest(agent_id)))

    async def receive(self, agent_id: str) -> Wanted:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self.unless_failed(self._inboxes[agent_id].get())
        except TimeoutError:
            raise RuntimeCallError("no answer") from None

    async def unless_failed(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Do the work, but end it if the session or the runtime fails meanwhile."""
        task = asyncio.create_task(work)
        endings: list[asyncio.Future[Any]] = [task, self._failure, self.runtime.death]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_all([task])
        if task.cancelled():
            raise self._failure.result() if self._failure.done() else RuntimeDiedError()
        return task.result()

    def end_with(self, wanted: ModelWanted, response: bytes) -> None:
        """Give the last answer a little later, so that reading it does not slow the reply's end."""
        # Closing refuses what still waits, and deletes the session after QUIET_SECONDS.
        self._waiting = [f for f in self._waiting if f is not wanted.response]
        asyncio.get_running_loop().call_later(QUIET_SECONDS / 2, fulfil, wanted.response, response)

    def close(self) -> asyncio.Task[None]:
        if not self.closing:
            self.runtime.gateway.listeners.pop(self.id, None)
            for response in self._waiting:
                fulfil(response, b"")
        return super().close()

    def _on_model_request(self, agent_id: str, wanted: ModelWanted) -> None:
        self._waiting = [*(future for future in self._waiting if not future.done()), wanted.response]
        self._inboxes[agent_id].put_nowait(wanted)

    async def _on_tool_call(self, invocation: ToolInvocation) -> ToolResult:
        from copilot.tools import ToolBinaryResult, ToolResult

        wanted = ToolWanted(invocation.tool_call_id, asyncio.Future())
        self._inboxes[invocation.agent_id or MAIN_AGENT].put_nowait(wanted)
        result = await wanted.result
        images = [ToolBinaryResult(data, kind) for kind, data in map(split_image, result.images)]
        return ToolResult(result.text, binary_results_for_llm=images or None)

    def _on_event(self, event: SessionEvent) -> None:
        from copilot import session_events as sdk

        data = event.data
        if isinstance(data, sdk.SessionErrorData) and not event.agent_id:
            fulfil(self._failure, RuntimeCallError(data.message))
        elif isinstance(data, sdk.SessionTruncationData):
            fulfil(self._failure, RuntimeCallError("it would leave out part of the chat"))


def bare_session(runtime: Runtime, model: str, token: str) -> contextlib.closing[AgentSession]:
    """A session with no tools and no history, for what the runtime tells only within one."""
    config = SessionConfig(model, token, {"enabled": False})
    return contextlib.closing(AgentSession(runtime, config, older=None, session_id=""))


# ==== sdk/auto.py: Copilot's `auto`: GitHub chooses a model, and issues a token that goes with requests to it.

OLD_LIST_SECONDS = 300


async def auto_route(runtime: Runtime, account: CopilotAccount, messages: Sequence[Message]) -> Route:
    """The runtime negotiates the choice, in a session whose request to the model is never sent.

    The reply then runs as on any other model, with its window, price and ceilings known. The
    runtime keeps a session on the choice for its first message, so a chat's first is given too.
    """
    first = next((m.lasting_text.strip() for m in messages if m.role == "user"), "")
    images = tuple(image for message in messages for image in message.images)[-1:]
    with bare_session(runtime, AUTO_MODEL.id, account.token) as session:
        await session.send(Message("user", first or "Hello", images))
        wanted = await session.receive(MAIN_AGENT)
    assert isinstance(wanted, ModelWanted)  # The session has no tools.
    name = json.loads(wanted.request.body)["model"].removeprefix(MODEL_ALIAS)
    token = wanted.request.headers.get(AUTO_TOKEN_HEADER, "")
    listing = await runtime.copilot_listing(account.token)
    listed = (official_model(e | SELECTABLE) for e in listing.entries if e.get("id") == name)
    # Without a token, the runtime has fallen back on a model that nobody chose.
    if not (token and (model := next(listed, None))):
        # The model may be newer than the list, which only a new runtime fetches again.
        runtime.is_stale |= bool(token) and time.monotonic() - listing.fetched_at > OLD_LIST_SECONDS
        raise PipeError(Say.auto_failed).with_status(502)
    discount = runtime.gateway.auto_discounts.get(account.token, {}).get(name)
    if discount and model.multiplier:
        multiplier = round(model.multiplier * (1 - discount), 4)
        model = model.model_copy(update={"multiplier": multiplier})
    return replace(Route.to(model, account), auto_token=token)


# ==== sdk/copilot_api.py: What only the runtime can get from GitHub: the model list, and the right to ask a model.

INTERACTION_TYPES = {"compaction": "conversation-compaction"}


async def list_copilot(runtime: Runtime, http: aiohttp.ClientSession, token: str) -> Models:
    if token.startswith("ghp_"):
        raise TokenRefusedError
    asked_at = time.monotonic()
    listing = await runtime.copilot_listing(token)
    entries = listing.entries
    if listing.fetched_at < asked_at:
        entries = await fetch_copilot_list(http, listing.url, listing.headers)
    # Every plan has `auto`, and the Free and Student plans have nothing else.
    return {model.id: model for model in (*map(official_model, entries), AUTO_MODEL) if model}


async def is_known_to(runtime: Runtime, token: str, model: Model) -> bool:
    """Whether the runtime's own copy of the list, which it never renews, has the model as it is."""
    entries = (await runtime.copilot_listing(token)).entries
    listed = (official_model(entry) for entry in entries if entry.get("id") == model.id)
    return model == AUTO_MODEL or model in listed


async def copilot_login(runtime: Runtime, route: Route) -> str:
    """The name of the account that the route's token belongs to."""
    with bare_session(runtime, route.model.id, route.github_token) as session:
        return (await session.call(lambda handle: handle.rpc.git_hub_auth.get_status())).login or ""


async def copilot_destination(runtime: Runtime, route: Route) -> Destination:
    """Where a request that needs no agent goes, as the SDK authorises it."""
    with bare_session(runtime, route.model.id, route.github_token) as session:
        endpoint = await session.call(lambda handle: handle.rpc.provider.get_endpoint())
    path = next(path for path, wire in COPILOT_WIRES.items() if wire == route.wire)
    headers = {name.lower(): value for name, value in endpoint.headers.items()}
    return Destination(URL(endpoint.base_url) / path[1:], headers)


def copilot_marks(request: ModelRequest) -> dict[str, str]:
    """The headers with which the runtime would mark the request. Copilot bills by them."""
    initiator = "user" if request.by_user else "agent"
    interaction = INTERACTION_TYPES.get(request.kind, f"conversation-{initiator}")
    has_images = any(message.images for message in request.prompt.messages)
    vision = {"copilot-vision-request": "true"} if has_images else {}
    return {"x-initiator": initiator, "x-interaction-type": interaction, **vision}


# ==== sdk/handover.py: What passes between the pipe and a session. It differs between BYOK and official models.
#
# On a BYOK model the runtime only runs the loop: the pipe makes each request from its own prompt. On an official model
# the runtime also makes the requests, and so is given all that they hold.

# Several providers refuse a chat that ends with the assistant, or answer it from the start.
CONTINUE = Message("user", "Continue your last reply from exactly where it stopped, without repeating it.")
ANY_ARGUMENTS = {"type": "object"}
LEFT_WITH_PIPE = "(The pipe holds this.)"
# The runtime has no setting for these, so the pipe builds a request that has one.
CALLERS_PARAMETERS = {"response_format", *TOOL_PARAMETERS}
# The runtime tells a sub-agent that it works in the runtime's own folder, which is not true here.
RUNTIMES_FOLDER_NOTE = re.compile(
    rb"<environment_context>[^<]{0,400}/copilot-pipe-\w+/empty.{0,400}?</environment_context>"
)


class ByokHandover:
    """The runtime gets the user's words, and the names and ids of the calls."""

    def __init__(self, config: SessionConfig, route: Callable[[], Route]) -> None:
        self._config, self._route = config, route

    async def opening(self, prompt: Prompt, *, by_user: bool) -> tuple[SessionConfig, Message | None]:
        """Return the config for a session that starts at this prompt, and its first message."""
        tools = tuple(ToolSpec(tool.name, tool.name, ANY_ARGUMENTS) for tool in prompt.tools)
        subagents = tuple(replace(agent, prompt=agent.name) for agent in self._config.subagents)
        text = prompt.messages[last_question(prompt.messages)].text.strip()
        config = replace(self._config, tools=tools, subagents=subagents)
        return config, Message("user", text or LEFT_WITH_PIPE)

    async def next_config(self, prompt: Prompt) -> SessionConfig | None:
        """Return the config for the chat's next message, or None if it needs no special one."""
        return None

    def can_go_on(self, before: Prompt, after: Prompt, *, saw_results: bool) -> bool:
        """Tell whether a session that has run the calls for `before` can go on with `after`."""
        return before.tools == after.tools

    async def request(
        self, request: PreparedRequest, prompt: Prompt, seeded: Sequence[Message]
    ) -> PreparedRequest | None:
        return None

    def response(self, completion: Completion) -> bytes:
        bare = (replace(call, arguments={}) for call in completion.answer.message.calls)
        calls = [chat_call(call) | {"index": index} for index, call in enumerate(bare)]
        delta = {"role": "assistant", "content": LEFT_WITH_PIPE, "tool_calls": calls}
        choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
        event = {"id": "answer", "object": "chat.completion.chunk", "choices": [choice]}
        return b"data: %s\n\ndata: [DONE]\n\n" % dump_json(event)

    async def result(self, result: Message) -> Message:
        return Message("tool", LEFT_WITH_PIPE)


class OfficialHandover(ByokHandover):
    async def opening(self, prompt: Prompt, *, by_user: bool) -> tuple[SessionConfig, Message | None]:
        if by_user and prompt.messages[-1].role != "user":  # Copilot would take it for the agent's.
            prompt = replace(prompt, messages=[*prompt.messages, CONTINUE])
        has_images = any(message.images for message in prompt.messages)
        work = math.inf if has_images else BYTES_PER_MESSAGE * len(prompt.messages)
        shaped = await in_thread_if_large(work, lambda: shape_prompt(prompt, self._route(), results_hold_images=True))
        history = [replace(message, shown_as=None, failed=False) for message in shaped.messages]
        message = history.pop() if by_user else None
        tools, effort = tuple(shaped.tools), shaped.parameters.get("reasoning_effort")
        config = replace(
            self._config, tools=tools, system=shaped.system, reasoning_effort=effort, history=tuple(history)
        )
        return config, message

    async def next_config(self, prompt: Prompt) -> SessionConfig | None:
        question = last_question(prompt.messages)
        shown = [*prompt.messages[:question], *map(as_handed_back, prompt.messages[question:])]
        config, _ = await self.opening(replace(prompt, messages=shown), by_user=True)
        return config

    def can_go_on(self, before: Prompt, after: Prompt, *, saw_results: bool) -> bool:
        has_same_start = after.messages[: len(before.messages)] == before.messages
        return saw_results and has_same_start and before.tools == after.tools

    async def request(self, request: PreparedRequest, prompt: Prompt, seeded: Sequence[Message]) -> PreparedRequest:
        def checked() -> PreparedRequest:
            content = RUNTIMES_FOLDER_NOTE.sub(b"You work in the chat's workspace.", request.body)
            body, model = json.loads(content), self._config.model
            named, body["model"] = body.get("model"), model
            if named not in (model, MODEL_ALIAS + model):  # The runtime swaps an unknown model.
                raise PipeError(Say.substituted, model=model, other=named)
            if CALLERS_PARAMETERS & prompt.parameters.keys():
                return replace(request, body=b"")
            is_changed = restore_reasoning(body, seeded) or named != model
            return replace(request, body=dump_json(body) if is_changed else content)

        return await in_thread_if_large(len(request.body), checked)

    def response(self, completion: Completion) -> bytes:
        return completion.response

    async def result(self, result: Message) -> Message:
        work = math.inf if result.images else 0
        return await in_thread_if_large(work, lambda: as_received(result, self._route()))


def as_handed_back(message: Message) -> Message:
    """The host will give this reply's messages as the chat shows them. It trims only answers."""
    is_as_typed = message.role == "user" and message.text.strip() == message.lasting_text
    is_kept = is_as_typed or message.role == "tool"
    return message if is_kept else replace(message, text=message.lasting_text)


# ==== sdk/pool.py: Sessions that are opened ahead of their message, so that no reply waits for one.

MOST_READY_SESSIONS = 24  # Each takes about 3 MB of the runtime's memory.
READY_SECONDS = 600


class SessionPool:
    """A session serves one reply. It is handed out only for exactly the config that it has."""

    def __init__(self) -> None:
        self._ready: dict[AgentSession, float] = {}  # The value is when it expires.
        self._holders: dict[str, AgentSession] = {}  # This has the latest session of each id.

    def take(self, runtime: Runtime, config: SessionConfig, session_id: str = "") -> AgentSession:
        """Return a session with the given id, or with a new id if another reply is using it."""
        fits_any_chat = not (session_id or config.history)
        alike = (one for one in self._ready if one.runtime is runtime and one.config == config)
        fitting = (one for one in alike if fits_any_chat or one.id == session_id)
        ready = next((one for one in fitting if not one.has_failed_to_open), None)
        session = ready or self._new(runtime, config, session_id)
        self._ready.pop(session, None)
        if fits_any_chat:  # The next chat gets a spare.
            self.prepare(runtime, config)
        return session

    def prepare(self, runtime: Runtime, config: SessionConfig, session_id: str = "") -> None:
        if runtime.is_usable:
            self._ready[self._new(runtime, config, session_id)] = time.monotonic() + READY_SECONDS
        if len(self._ready) > MOST_READY_SESSIONS:
            self._discard(next(iter(self._ready)))

    def tick(self) -> None:
        for session, expires in list(self._ready.items()):
            if time.monotonic() > expires or not session.runtime.is_usable:
                self._discard(session)
        for session in list(self._holders.values()):
            if session.closing and session.closing.done():
                del self._holders[session.id]

    def clear(self) -> None:
        for session in list(self._ready):
            self._discard(session)

    def _new(self, runtime: Runtime, config: SessionConfig, session_id: str) -> AgentSession:
        older = self._holders.get(session_id)
        if older in self._ready:
            self._discard(older)
        elif older and not older.closing:
            older, session_id = None, ""
        session = AgentSession(runtime, config, older, session_id)
        self._holders[session.id] = session
        return session

    def _discard(self, session: AgentSession) -> None:
        del self._ready[session]
        session.close()


# ==== sdk/driver.py: The driver: it sends a message to a session, and serves what the runtime's loop then asks for.
#
# The runtime decides when the model is asked and when tools run, for the chat and for sub-agents alike. The pipe owns
# the history. When a summary or new tools leave a session out of step with it, the agent goes on in a new one.

MOST_SUBAGENTS = 4  # The runtime refuses to run more at once in one session.


class Agent(Protocol):
    """The pipe's side of one agent."""

    async def next_prompt(self) -> Prompt: ...

    async def ask(self, prompt: Prompt, prepared: PreparedRequest | None) -> Completion | None:
        """Ask the model. Return None if it refused the prompt, and the next will differ."""

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message] | None:
        """Return the results by call id, or None if the agent must stop."""


class Driver:
    """A driver runs the agent and the sub-agents of one reply."""

    _session: AgentSession

    def __init__(
        self, pool: SessionPool, runtime: Runtime, config: SessionConfig, route: Callable[[], Route], session_id: str
    ) -> None:
        self.session_id = session_id  # It stays blank on BYOK, where no provider sees one.
        self._pool, self._runtime = pool, runtime
        self._handover = (OfficialHandover if config.github_token else ByokHandover)(config, route)
        self._subagent_slots = asyncio.Semaphore(MOST_SUBAGENTS)
        self._has_answered = False

    async def run(self, agent: Agent) -> None:
        prompt: Prompt | None = await agent.next_prompt()
        while prompt:
            config, message = await self._handover.opening(prompt, by_user=not self._has_answered)
            self._session = self._pool.take(self._runtime, config, self.session_id)
            if config.github_token:
                self.session_id = self.session_id or self._session.id
            with contextlib.closing(self._session):
                await self._session.send(message)
                prompt = await self._serve(agent, MAIN_AGENT, prompt)

    async def run_subagent(self, name: str, agent: Agent) -> None:
        async with self._subagent_slots:
            prompt: Prompt | None = await agent.next_prompt()
            while prompt:
                # The runtime starts a sub-agent from a text alone, also after a summary.
                task = "\n\n".join(told_in_words(message).text for message in prompt.messages)
                async with self._session.subagent(name, task) as agent_id:
                    prompt = await self._serve(agent, agent_id, prompt)

    async def prepare_next(self, prompt: Prompt) -> None:
        """Open the session that the chat's next message will most likely need."""
        if config := await self._handover.next_config(prompt):
            self._pool.prepare(self._runtime, config, self.session_id)

    async def _serve(self, agent: Agent, agent_id: str, prompt: Prompt) -> Prompt | None:
        """Return None when the agent is done, or the prompt for a new session."""
        session, handover, is_main = self._session, self._handover, agent_id == MAIN_AGENT
        calls: Sequence[Call] = ()  # The model's latest answer made these calls.
        results: dict[str, Message] = {}
        handed_over: set[str] = set()
        while True:
            wanted = await session.receive(agent_id)
            # All of an answer's calls start together, so that they keep the model's order. This
            # also gives a result to a call that the runtime has skipped as unknown.
            if calls and not results:
                if not (finished := await session.unless_failed(agent.run_calls(calls))):
                    return None
                results = finished
            if isinstance(wanted, ToolWanted):
                result = results.get(wanted.call_id) or Message("tool", INTERRUPTED)
                handed_over.add(wanted.call_id)
                fulfil(wanted.result, await handover.result(result))
                continue
            completion, saw_results = None, handed_over == results.keys()
            is_current = not calls
            while not completion:
                if not is_current:
                    before, prompt = prompt, await agent.next_prompt()
                    if not handover.can_go_on(before, prompt, saw_results=saw_results):
                        return prompt
                seeded = session.config.history if is_main else ()
                prepared = await handover.request(wanted.request, prompt, seeded)
                completion, is_current = await agent.ask(prompt, prepared), False
            self._has_answered = True
            calls, results, handed_over = completion.answer.message.calls, {}, set()
            if not calls:
                if is_main:
                    session.end_with(wanted, handover.response(completion))
                # Whatever the runtime asks from here on, such as "continue", is refused.
                return None
            fulfil(wanted.response, handover.response(completion))


# ==== sdk/file_tools.py: The runtime's own file tools. They run in a session that gets no message and reaches no model.

# The runtime offers each model those of its family: rg and apply_patch replace others for some.
FILE_TOOLS = ("view", "create", "edit", "apply_patch", "grep", "rg", "glob")
MAX_DESCRIBED_MODELS = 256
# The runtime gives no definition of this one, because it would send it as a grammar.
PATCH_TOOL = ToolSpec(
    "apply_patch",
    "Edit files. The input starts with the line `*** Begin Patch` and ends with `*** End Patch`. "
    "Between them, `*** Add File: path` has lines that start with +, `*** Delete File: path` has "
    "none, and `*** Update File: path` has an optional `*** Move to: path` and hunks, each an `@@` "
    "line and lines that start with a space, - or +.",
    TEXT_SCHEMA,
)
PathCheck = Callable[[list[str]], str]  # It gives the reason for refusing these paths, if any.


def requested_paths(request: PermissionRequest) -> list[str] | None:
    """Return the files that a tool is about to read or change, or None for any other request."""
    from copilot import session_events as sdk

    if isinstance(request, sdk.PermissionRequestRead):
        return [request.path]
    if isinstance(request, sdk.PermissionRequestWrite):
        return [request.file_name, *(e.before.path for e in request.file_edits or () if e.before)]
    return None


async def run_runtime_tool(session: Session, name: str, arguments: object) -> ToolOutput:
    from copilot.generated.rpc import ToolsExecuteRequest

    request = ToolsExecuteRequest(arguments, name)
    result = await session.call(lambda handle: handle.rpc.tools.execute(request))
    fields = {"textResultForLlm": result} if isinstance(result, str) else as_object(result)
    pictures = as_objects(fields.get("binaryResultsForLlm"))
    images = tuple(f"data:{picture['mimeType']};base64,{picture['data']}" for picture in pictures)
    text = as_text(fields.get("textResultForLlm")) or as_text(fields.get("error"))
    return ToolOutput(text, images, failed=fields.get("resultType", "success") != "success")


class FileToolSession(Session):
    def __init__(self, runtime: Runtime, config: SessionConfig, workspace: Path, check: PathCheck) -> None:
        self._check = check
        bare = SessionConfig(config.model, config.github_token, config.infinite_sessions)
        options = {
            "working_directory": str(workspace),
            "available_tools": [f"builtin:{name}" for name in FILE_TOOLS],
            "on_permission_request": self._on_permission,
        }
        super().__init__(runtime, bare, options)

    async def run_tool(self, name: str, arguments: object) -> ToolOutput:
        return await run_runtime_tool(self, name, arguments)

    async def _on_permission(self, request: PermissionRequest, _: object) -> Any:
        """This is a second check, on the paths as the runtime has read them."""
        from copilot.generated.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

        if self.closing or not (paths := requested_paths(request)):
            return PermissionDecisionReject("Only files can be used.")
        reason = await in_thread(self._check, paths)
        return PermissionDecisionReject(reason) if reason else PermissionDecisionApproveOnce()


async def describe_tools(handle: CopilotSession) -> list[ToolSpec]:
    await handle.rpc.tools.initialize_and_validate()
    tools = (await handle.rpc.tools.get_current_metadata()).tools or ()
    return [ToolSpec(t.name, t.description, t.input_schema) if t.input_schema else PATCH_TOOL for t in tools]


async def file_tool_specs(runtime: Runtime, config: SessionConfig) -> list[ToolSpec]:
    """Return the file tools as the runtime defines them for this model."""
    known, key = runtime.file_tool_specs, (config.model, bool(config.github_token))
    if key not in known:
        session = FileToolSession(runtime, config, runtime.empty_folder, lambda _: "No.")
        with contextlib.closing(session):
            specs = await session.call(describe_tools)
        if len(known) >= MAX_DESCRIBED_MODELS:
            known.clear()
        known[key] = specs
    return known[key]


# ==== sdk/manager.py: This worker's runtime: started on first need, watched, replaced, and ended.

RUNTIME_IDLE_SECONDS = 3_600
WATCHED_SECONDS = 120  # A runtime is pinged for so long after its last use.
LONGEST_FREEZE = 10


class RuntimeManager:
    def __init__(self, http: Callable[[], aiohttp.ClientSession]) -> None:
        self._http = http
        self._runtimes: list[Runtime] = []  # One is current. Stale ones finish their replies.
        self._starting: SharedTask[None] = SharedTask()
        self._downloading = asyncio.Event()
        self._stopping = TaskSet()
        self._freeze_limit = LONGEST_FREEZE
        self.sessions = SessionPool()

    @contextlib.asynccontextmanager
    async def lease(self, settings: Settings, on_download: Callable[[], None] = lambda: None) -> AsyncIterator[Runtime]:
        spec = runtime_spec(settings)
        self._freeze_limit = min(LONGEST_FREEZE, max(settings.shared.timeout or LONGEST_FREEZE, 3))
        while not (runtime := self._current(spec)):
            await self._wait_for_start(spec, on_download)
        runtime.leases += 1
        try:
            yield runtime
        finally:
            runtime.leases -= 1
            runtime.used_at = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return self._starting.is_running or any(runtime.leases for runtime in self._runtimes)

    @property
    def folders(self) -> list[Path]:
        return [runtime.folder for runtime in self._runtimes]

    def tick(self) -> None:
        """Check the runtimes, and stop those that are idle or stale. This runs every second."""
        self.sessions.tick()
        for runtime in list(self._runtimes):
            idle = 0 if runtime.leases else time.monotonic() - runtime.used_at
            if idle < WATCHED_SECONDS:
                runtime.check(self._freeze_limit)
            if not runtime.leases and (idle > RUNTIME_IDLE_SECONDS or not runtime.is_usable):
                self._runtimes.remove(runtime)
                self._stopping.add(runtime.stop())

    def retire(self) -> None:
        """Have each runtime end once its replies have."""
        for runtime in self._runtimes:
            runtime.is_stale = True

    async def close(self) -> None:
        await self._starting.cancel()
        self.sessions.clear()
        while self._runtimes:
            self._stopping.add(self._runtimes.pop().stop())
        await self._stopping.finish()

    def _current(self, spec: RuntimeSpec) -> Runtime | None:
        return next((r for r in self._runtimes if r.is_usable and r.spec == spec), None)

    async def _wait_for_start(self, spec: RuntimeSpec, on_download: Callable[[], None]) -> None:
        starting = self._starting.start(lambda: self._start(spec))
        downloading = asyncio.create_task(self._downloading.wait())
        try:
            await asyncio.wait([starting, downloading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            downloading.cancel()
        if not starting.done():
            on_download()
        await asyncio.shield(starting)

    async def _start(self, spec: RuntimeSpec) -> None:
        await in_thread(load_sdk)
        try:
            executable = await find_runtime(spec.executable, spec.pipe_dir, self._downloading.set)
        finally:
            self._downloading.clear()
        runtime = Runtime(spec, executable, self._http())
        await runtime.start()
        self.retire()
        self._runtimes.append(runtime)


# ==== sdk/mcp_session.py: A remote MCP server's tools. They run in a session that gets no message and reaches no model.

MCP_SERVER = "remote"
MCP_PREFIX = f"{MCP_SERVER}-"  # The runtime puts this before the name of each tool.
MCP_MILLISECONDS = 120_000


class McpSession(Session):
    def __init__(self, runtime: Runtime, url: str, headers: dict[str, str]) -> None:
        self._lock, self._specs = asyncio.Lock(), list[ToolSpec]()
        self._may_write = self._wants_to_write = False
        server = {"type": "http", "url": url, "headers": headers, "timeout": MCP_MILLISECONDS}
        options = {
            "mcp_servers": {MCP_SERVER: server | {"tools": ["*"]}},
            "available_tools": ["mcp:*"],
            "on_permission_request": self._on_permission,
        }
        super().__init__(runtime, SessionConfig("none", "", {"enabled": False}), options)

    async def tools(self) -> dict[str, ToolSpec]:
        """List the server's tools. The list is empty if the server could not be used."""
        async with self._lock:
            self._specs = self._specs or await self.call(describe_tools)
        return {spec.name.removeprefix(MCP_PREFIX): spec for spec in self._specs}

    async def run_tool(self, name: str, arguments: Json, *, may_write: bool) -> ToolOutput | None:
        """Return None if the call needs approval, because the tool is not marked read-only."""
        async with self._lock:  # Otherwise one call could use up the approval of another.
            self._may_write, self._wants_to_write = may_write, False
            result = await run_runtime_tool(self, MCP_PREFIX + name, arguments)
            return None if self._wants_to_write and not may_write else result

    async def _on_permission(self, request: PermissionRequest, _: object) -> Any:
        """The runtime asks only before a tool that is not read-only."""
        from copilot.generated.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

        self._wants_to_write = True
        is_allowed = self._may_write and not self.closing
        return PermissionDecisionApproveOnce() if is_allowed else PermissionDecisionReject("No.")


# ==== tools/approvals.py: What a person reads before they approve a call.

# These open HTML, a picture or a link's definition, each of which can hide words.
HIDING_MARKUP = re.compile(r"<|!(?=\[)|\](?=:)")
DIFF_TAGS = {"+": "ins", "-": "del"}


def wholly_visible(markdown: str) -> str:
    """Disarm markup that can hide words. Unlike an escape, a word joiner does not show in code."""
    return HIDING_MARKUP.sub("\\g<0>\u2060", markdown)


def call_question(call: Call) -> tuple[Text, str]:
    """Show every argument of a call. Strings keep their line breaks, so that they can be read."""
    shown = (
        f"{name}:\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in call.arguments.items()
    )
    return Text(Say.confirm_tool, tool=call.name), fenced("\n\n".join(shown))


def change_question(arguments: Json) -> tuple[Text, str]:
    """Show a new file, an edit or a patch as a diff, with every other argument above it."""
    rest = {name: str(value) for name, value in arguments.items()}
    old = rest.pop("old_str", "").splitlines()
    new = rest.pop("new_str" if "new_str" in rest else "file_text", "").splitlines()
    patch = rest.pop("input" if "input" in rest else "patch", "").splitlines()
    diff = list(difflib.unified_diff(old, new, n=len(old)))[3:]  # This drops the header.
    lines = [f"{name}: {value}" for name, value in rest.items()] + patch + diff
    marked = (
        f"<{tag}>{line}</{tag}>" if (tag := DIFF_TAGS.get(line[:1])) else f"{line}\n"
        for line in map(html.escape, lines)
    )
    return Text(Say.confirm_write), f"<pre>{''.join(marked)}</pre>"


# ==== tools/arguments.py: Arguments as models really send them, put into the form that a tool expects.

JSON_TYPES = {str: "string", int: "integer number", float: "number", bool: "boolean", list: "array", dict: "object"}
LOOK_ALIKES = str.maketrans("‘’ʼ“”‐‑‒–—−", "'''\"\"------")
# Models fall back on the names that other agents' tools give these arguments.
OTHER_NAMES = {
    "path": ("file_path", "filename"),
    "filename": ("path", "file_path"),
    "file_text": ("content", "contents"),
    "old_str": ("old_string",),
    "new_str": ("new_string",),
}


def schema_options(schema: Json) -> dict[str, Json]:
    """Map each type that a schema allows to the part of the schema that describes it."""
    parts = (schema, *as_objects(schema.get("anyOf") or schema.get("oneOf")))
    return {kind: part for part in parts for kind in re.findall(r"\w+", str(part.get("type", "")))}


def readings_of(value: Any, options: dict[str, Json]) -> list[Any]:
    """List what the value may stand for, the likeliest first."""
    if not isinstance(value, str):
        is_whole = isinstance(value, float) and value.is_integer()
        text = [json.dumps(value, ensure_ascii=False)] if type(value) in (int, float, dict) else []
        return [value, *([int(value)] if is_whole else []), *text, [value]]
    parsed = parse_json(value) or parse_json(value.lower())
    if isinstance(parsed, list) and "array" in options:
        return [parsed]
    numbers = re.fullmatch(r"\d+([-, ]+\d+)+", value) and re.findall(r"\d+", value)
    is_range = as_object(options.get("array", {}).get("items")).get("type") == "integer"
    return [value, *([] if parsed is None else [parsed]), (is_range and numbers) or [value]]


def conformed(value: Any, schema: Json) -> Any:
    """Coerce a value to its schema's type. If that fails, leave it for the tool to refuse."""
    options = schema_options(schema)
    if value is None or not options or (isinstance(value, str) and set(options) == {"string"}):
        return value
    for reading, (kind, part) in itertools.product(readings_of(value, options), options.items()):
        if kind in JSON_TYPES.get(type(reading), "").split():
            if kind == "array":
                return [conformed(item, as_object(part.get("items"))) for item in reading]
            return conformed_arguments(reading, part) if kind == "object" else reading
    return value


def conformed_arguments(arguments: Json, schema: Json) -> Json:
    """A null stands for an omitted argument, unless the schema requires one or allows a null."""
    parts = {name: as_object(part) for name, part in as_object(schema.get("properties")).items()}
    optional = [name for name in parts if name not in (schema.get("required") or ())]
    return {
        name: conformed(value, parts.get(name, {}))
        for name, value in arguments.items()
        if value is not None or name not in optional or "null" in schema_options(parts[name])
    }


def with_own_names(arguments: Json, schema: Json) -> Json:
    known = as_object(schema.get("properties")).keys()
    own = {other: name for name in known - arguments.keys() for other in OTHER_NAMES.get(name, ())}
    return {key if key in known else own.get(key, key): value for key, value in arguments.items()}


def appearance(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).translate(LOOK_ALIKES)
    return "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")


def existing_spelling(root: Path, path: str) -> str:
    """Respell a missing path as the one on disk that looks the same, if there is one. It blocks."""
    found, path = Path(), path.removeprefix(f"{root}/")
    if not is_inside(root, path) or os.path.lexists(root / path):
        return path
    for part in Path(path).parts:
        is_folder = is_inside(root, str(found)) and (root / found).is_dir()
        names = os.listdir(root / found) if is_folder else []
        alike = [name for name in names if appearance(name) == appearance(part)]
        found /= alike[0] if len(alike) == 1 else part
    return str(found)


# ==== tools/tool.py: A tool that the pipe runs for the model, and the little that it may touch.

# "reads" is asked about only in the host's "ask" mode, and is allowed while planning.
Effect = Literal["none", "reads", "changes"]
Arguments = TypeVar("Arguments", bound=BaseModel)
ToolFunction = Callable[[Arguments], Awaitable[ToolOutput]]


@dataclass(frozen=True, repr=False)
class ToolContext:
    request: ChatRequest
    reply: Reply
    settings: Settings
    host: Host
    secrets: Secrets
    workspace: BranchWorkspace
    http: aiohttp.ClientSession
    messages: Sequence[Message]  # They are this branch's, and grow as the reply does.
    terminal: RemoteTerminal | None = None  # If set, it takes the place of the workspace.
    project_note: str = ""  # It gives the instructions that the chat's folder holds.


@dataclass(frozen=True)
class AgentTool:
    spec: ToolSpec
    run: Callable[[Json], Awaitable[ToolOutput]]
    effect: Effect = "changes"
    always_asks: bool = False
    question: Callable[[Json], tuple[Text, str]] | None = None  # It gives a title and Markdown.
    has_own_clock: bool = False  # The runner does not apply TOOL_TIMEOUT to it.
    is_offered: Callable[[], bool] = lambda: True


def checked_arguments(arguments: type[Arguments], given: Json) -> Arguments:
    try:
        return arguments.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        findings = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise ToolError("; ".join(findings)) from None


def typed_tool(
    name: str, description: str, arguments: type[Arguments], run: ToolFunction[Arguments], *, effect: Effect = "changes"
) -> AgentTool:
    """Make a tool whose schema and checks both come from the model of its arguments."""

    async def checked(given: Json) -> ToolOutput:
        return await run(checked_arguments(arguments, given))

    return AgentTool(ToolSpec(name, description, plain_schema(arguments)), checked, effect)


@cache
def plain_schema(arguments: type[BaseModel]) -> Json:
    """Drop the schema's titles, defaults and references, which cost tokens and can be refused."""
    whole = arguments.model_json_schema()

    def plain(schema: Json) -> Json:
        schema = whole["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        kept = {key: schema[key] for key in ("type", "enum", "description") if key in schema}
        if "properties" in schema:
            kept["properties"] = {name: plain(part) for name, part in schema["properties"].items()}
            kept["required"] = schema.get("required", [])
        if "items" in schema:
            kept["items"] = plain(schema["items"])
        return kept | ({"anyOf": list(map(plain, schema["anyOf"]))} if "anyOf" in schema else {})

    return plain(whole)


def folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


ANY_CASE = BeforeValidator(folded)

# ==== tools/audit.py: The audit log: a line of JSON when a tool call or command is asked for, and one when it ends.

# The running call's task notes here how it was approved and how it ends.
AUDIT_ENDING = ContextVar[Json]("audit_ending")
LONGEST_AUDITED = 2_000
SECRET_VALVES = ("GH_TOKEN", "BYOK_API_KEY", "BYOK_BEARER_TOKEN", "BYOK_HEADERS", "BYOK_ENDPOINTS", "CUSTOM_ENV_VARS")
# Of a tool's arguments only these are logged: the others can hold anything that was said.
AUDITED_ARGUMENTS = (
    "command",
    "path",
    "paths",
    "filename",
    "source",
    "destination",
    "action",
    "skill",
    "skill_name",
    "packages",
    "tool",
    "repository",
    "fork",
    "branch",
)
LIKE_A_SECRET = re.compile(
    r"(?i)((?:key|token|secret|password|passwd|authorization)[\"']? ?[=: ] ?"
    r"|bearer |(?:-u|--user) [\"']?[^\s:]{1,100}:)"
    r"""(?:"[^"]*"|'[^']*'|["']?(?:bearer |basic |token )?[^\s"']+)"""
    r"|\b(?:sk-|gh[pousr]_|github_pat_)[\w-]{8,}|(://[^\s/:@]{1,100}:)[^\s/@]{1,200}(?=@)"
)


def audit(settings: Settings, request: ChatRequest, entry: Json, used: Secrets) -> None:
    if not settings.admin.AUDIT_LOG:
        return
    typed = " ".join(getattr(valves, name, "") for valves in (settings.admin, settings.user) for name in SECRET_VALVES)
    secrets = re.split(r"[\s\"',{}\[\]]+", typed)

    def masked(value: object) -> object:
        if not isinstance(value, str | list):
            return value
        text = redact(used.redact(str(value)[: 2 * LONGEST_AUDITED]), secrets)[:LONGEST_AUDITED]
        return LIKE_A_SECRET.sub(lambda found: f"{found[1] or found[2] or ''}***", text)

    who = {"user_id": request.user_id, "user": request.user.get("email"), "chat_id": request.chat_id}
    log.info("copilot_audit %s", json.dumps(who | {key: masked(value) for key, value in entry.items()}))


@contextlib.contextmanager
def audited(settings: Settings, request: ChatRequest, entry: Json, used: Secrets) -> Iterator[Json]:
    """Log a call before and after it runs, so that it is on record even if the server dies."""
    entry = entry | {"id": uuid.uuid4().hex}
    audit(settings, request, entry | {"outcome": "requested"}, used)
    ending: Json = {"approved_by": None}
    reset = AUDIT_ENDING.set(ending)
    try:
        yield ending
        ending.setdefault("outcome", "done")
    except asyncio.CancelledError:
        ending["outcome"] = "stopped"
        raise
    finally:
        AUDIT_ENDING.reset(reset)
        audit(settings, request, {**entry, "outcome": "failed", **ending}, used)


def audited_call(context: ToolContext, call: Call) -> contextlib.AbstractContextManager[Json]:
    entry = {"tool": call.name} | {
        "argument_tool" if name == "tool" else name: str(call.arguments[name])
        for name in AUDITED_ARGUMENTS
        if name in call.arguments
    }
    return audited(context.settings, context.request, entry, context.secrets)


# ==== tools/citations.py: Numbering a tool's sources, so that the model can cite them.


def source_names(sources: Iterable[Json]) -> dict[str, str]:
    """Give the names by id, in the order in which the page numbers them."""
    names: dict[str, str] = {}
    for source in sources:
        origin, parts = as_object(source.get("source")), as_objects(source.get("metadata"))
        for part, _ in zip([*parts, {}], source.get("document") or (), strict=False):
            key = str(part.get("source") or origin.get("id"))
            names.setdefault(key, key if "://" in key else str(part.get("name") or key))
    return names


async def citation_note(context: ToolContext, sources: list[Json]) -> str:
    """Show a result's sources, and tell the model their numbers."""
    request, reply = context.request, context.reply
    if not sources or not request.is_displayed:
        return ""
    stored = (await context.host.chats.stored_reply(request)).get("sources")
    reply.sources += sources
    for source in sources:
        reply.event("source", source)
    known = [*as_objects(request.metadata.get("sources")), *as_objects(stored), *reply.sources]
    numbers = {key: number for number, key in enumerate(source_names(known), 1)}
    listed = "".join(f"\n[{numbers[key]}] {name}" for key, name in source_names(sources).items())
    return listed and f"\n\nIn this reply, cite these sources by their numbers:{listed}"


# ==== tools/schemas.py: Mending the common faults in tools' schemas, for each of which a provider refuses a request.

SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")
INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def repaired_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(repaired_schema, schema))
    if not isinstance(schema, dict):
        return schema
    fixed = schema | {key: repaired_schema(schema[key]) for key in INNER_SCHEMAS if key in schema}
    for key in schema.keys() & SCHEMAS_BY_NAME:
        fixed[key] = {name: repaired_schema(s) for name, s in as_object(schema[key]).items()}
    if "array" in str(schema.get("type")) and schema.get("items") is None:
        fixed["items"] = {}
    if not isinstance(schema.get("required", []), list):
        del fixed["required"]
    return fixed


# ==== tools/host_tools.py: The tools that Open WebUI chose and access-checked for this chat.

MAX_HOST_TOOLS = 1_000
# The agent has tools of its own in the place of these built-in tools of Open WebUI.
TWIN_TOOLS = (
    *("ask_user", "create_tasks", "update_task", "delegate_task"),
    *("view_skill", "read_skill_file", "grep_skill_files", "create_skill", "update_skill_files"),
)
READING_PREFIXES = (
    *("get_", "list_", "search_", "query_", "view_", "read_"),
    *("grep_", "glob_", "match_", "fetch_", "calculate_", "display_"),
)


def host_tool_effect(name: str, tool: Json) -> Effect:
    """Only the host's own tools are known well enough to be taken for harmless by their name."""
    is_known = tool.get("type") == "builtin" or is_terminal_tool(tool)
    return "reads" if is_known and name.startswith(READING_PREFIXES) else "changes"


def has_terminal(tools: dict[str, Json]) -> bool:
    return any(map(is_terminal_tool, tools.values()))


def uses_terminal(context: ToolContext) -> bool:
    """Most chats have none selected, and then the offered tools need not be worked out."""
    return has_terminal(context.request.tools) and has_terminal(offered_tools(context))


def tool_switch(tool: Json) -> ToolSwitch:
    if tool.get("type") == "mcp":
        return "ENABLE_MCP_SERVER"
    on_server = tool.get("type") in ("external", "terminal") or tool.get("direct")
    return "ENABLE_OPENAPI_SERVER" if on_server else "ENABLE_OPENWEBUI_TOOLS"


def offered_tools(context: ToolContext) -> dict[str, Json]:
    if context.request.params.get("function_calling") == "legacy":
        return {}  # Open WebUI has already run them.
    twins: tuple[str, ...] = TWIN_TOOLS if context.settings.allows("ENABLE_AGENT_TOOLS") else ()
    if twins and has_terminal(context.request.tools):
        # Only Open WebUI's tools can read a terminal's skills.
        twins = tuple(name for name in twins if name not in ("view_skill", "read_skill_file"))
    return {
        name: tool
        for name, tool in context.request.tools.items()
        if context.settings.allows(tool_switch(tool))
        and not name.startswith("_")
        and not (tool.get("type") == "builtin" and name in twins)
    }


def free_name(name: str, taken: Collection[str]) -> str:
    """Give a name that every provider accepts and no other tool has."""
    base = candidate = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "tool"
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{base[:58]}_{number}"
    return candidate


def host_tools(context: ToolContext, taken: set[str]) -> list[AgentTool]:
    offered = offered_tools(context)
    if len(offered) > MAX_HOST_TOOLS:
        raise PipeError(Say.too_many_tools, count=len(offered), limit=MAX_HOST_TOOLS)
    deferred = set(context.request.metadata.get("deferred_tools") or ())
    deferred = deferred if "call_tool" in offered else set()
    tools, taken = [], set(taken)
    for name, tool in offered.items():
        if name not in deferred:
            schema = {"type": "object", "properties": {}, **(tool["spec"].get("parameters") or {})}
            spec = ToolSpec(free_name(name, taken), as_text(tool["spec"].get("description")), repaired_schema(schema))
            taken.add(spec.name)
            tools.append(AgentTool(spec, partial(run_host_tool, context, offered, name), host_tool_effect(name, tool)))
    return tools


async def run_host_tool(context: ToolContext, offered: dict[str, Json], name: str, given: Json) -> ToolOutput:
    if name == "call_tool" and offered[name].get("type") == "builtin":  # Tool search wraps a call.
        name, given = given["tool_name"], json.loads(given.get("params") or "{}")
    if not (tool := offered.get(name)):
        raise ToolError(f"There is no tool {name}.")
    # Reserved arguments such as __user__ are bound already, but a caller could override them.
    declared = (tool["spec"].get("parameters") or {}).get("properties") or {}
    arguments = {
        key: value
        for key, value in conformed_arguments(given, tool["spec"].get("parameters") or {}).items()
        if tool.get("type") == "mcp" or (key in declared and not re.fullmatch(r"__\w+__", key))
    }
    if tool.get("direct"):
        socket = context.request.metadata.get("session_id")
        call = {"id": str(uuid.uuid4()), "name": name, "params": arguments, "session_id": socket}
        event = {**call, "server": tool["server"]}
        result = await call_browser(context.request, "execute:tool", event, None)
        if result is None:
            raise ToolError("The browser that runs this tool did not answer.")
    else:
        result = await tool["callable"](**arguments)
    read = await context.host.files.tool_result(context.request, name, arguments, result)
    for event in read.events:
        context.reply.event(event["type"], event["data"])
    files = [file for file in read.files if file.get("url")]
    urls = [file["url"] for file in files]
    for part in as_objects(result):  # Of an MCP result's images Open WebUI gives only addresses.
        if part.get("type") == "image":
            urls.append(f"data:{part.get('mimeType')};base64,{part.get('data')}")
    images = tuple(dict.fromkeys(url for url in urls if IMAGE_URL.match(url)))
    text = read.text + await citation_note(context, read.sources)
    return ToolOutput(text, images, files=files, embeds=read.embeds)


class OtherTool(BaseModel):
    name: str
    arguments: Json = {}


def within_tool_limit(tools: list[AgentTool], room: int) -> list[AgentTool]:
    """Providers take only so many tools, so one more tool stands for those beyond."""
    if len(tools) <= room:
        return tools
    others = {tool.spec.name: tool for tool in tools[room - 1 :]}

    async def call_other(given: OtherTool) -> ToolOutput:
        if given.name not in others:
            raise ToolError(f"There is no tool {given.name}.")
        return await others[given.name].run(given.arguments)

    specs = (tool.spec for tool in others.values())
    menu = "".join(f"\n- {s.name}: {s.description} {json.dumps(s.parameters)}" for s in specs)
    name = free_name("call_other_tool", {tool.spec.name for tool in tools})
    return [*tools[: room - 1], typed_tool(name, f"Call one of these tools:{menu}", OtherTool, call_other)]


# ==== tools/page_text.py: The encodings of pages, style sheets and scripts. Every function blocks.

BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
DECLARED_CHARSET = re.compile(
    r"""((?:<meta\s[^<>]{0,200}?charset\s{0,9}=|\A@charset|\A<\?xml\s[^<>]{0,99}?encoding=)"""
    r"""[\s"']{0,9})([\w-]{1,40})""",
    re.I | re.A,
)
DECLARATION_BYTES = 8_192
# Python also has codecs that no browser knows, such as the very slow `punycode`.
WEB_CODECS = ("cp", "iso", "koi8", "euc", "gb", "big5", "shift", "mac", "tis", "ascii")
# Browsers read these as their supersets: https://encoding.spec.whatwg.org/#names-and-labels
WEB_SUPERSETS = {
    **dict.fromkeys(("ascii", "iso8859-1"), "cp1252"),
    **dict.fromkeys(("gb2312", "gbk"), "gb18030"),
    **dict.fromkeys(("tis-620", "iso8859-11"), "cp874"),
    "iso8859-9": "cp1254",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "cp950",
}


def legacy_codec(label: str) -> str:
    """Give "" for Unicode, and for a label that names no encoding of the web."""
    try:
        name = codecs.lookup(label.lower().removeprefix("x-").replace("windows-", "cp")).name
    except LookupError:
        return ""
    return WEB_SUPERSETS.get(name, name) if name.startswith(WEB_CODECS) else ""


def web_encoding(content: bytes, language: str, inherited: str) -> str:
    """Choose as a browser does, except that evident UTF-8 outranks a declaration."""
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    declared = DECLARED_CHARSET.search(content[:DECLARATION_BYTES].decode("latin-1"))
    stated = legacy_codec(declared[2] if declared else inherited)
    for encoding in filter(None, (stated,) if content.isascii() else ("utf-8", stated)):
        with contextlib.suppress(UnicodeDecodeError):
            content.decode(encoding)
            return encoding
    try:
        return encoding_of("", content, language)
    except ToolError:  # A browser shows even what is no text.
        return "latin-1"


def decode_web_text(content: bytes, language: str, inherited: str = "") -> tuple[str, str]:
    """Give the text and its encoding. `inherited` is that of the page that names the file."""
    encoding = web_encoding(content, language, inherited)
    return content.decode(encoding, "replace"), encoding


def page_as_utf8(page: str) -> bytes:
    """The mark holds even where a picture has pushed the declaration out of a browser's sight."""
    declared = DECLARED_CHARSET.sub(r"\1utf-8", page, count=1 + page.startswith("<?xml"))
    return declared.encode("utf-8" if declared.isascii() else "utf-8-sig")


# ==== tools/page_assets.py: Putting a page's local pictures, styles, scripts and fonts into the page itself.

MAX_EMBED_BYTES = 5_000_000
MOST_PAGE_ASSETS = 50
LOCAL_ASSET = re.compile(
    r"""(<(?:img|script|link|source)\b[^<>]{0,300}?\s(?:src|href)="""
    r"""|(?-i:(?<![\w.])url)\(|@import )"""
    r"""(["']?)(?![a-z]{1,10}:|//|/api/|#|url\()"""
    r"""((?<=["'])[^"'<>\n]{1,500}|[^"'<>()\s]{1,500})""",
    re.I,
)
ASSET_TYPES = ("image/", "font/", "audio/", "video/", "text/css", "text/javascript")


def base64_url(kind: str, content: bytes) -> str:
    return f"data:{kind};charset=utf-8;base64,{base64.b64encode(content).decode()}"


@dataclass(repr=False)
class PageAssets:
    fetch: Callable[[str, BinaryIO], Awaitable[object]]
    language: str = ""  # The user's language helps to tell a file's encoding.
    missing: list[str] = field(default_factory=list)
    _urls: dict[str, str] = field(default_factory=dict)
    _room: int = 2 * MAX_EMBED_BYTES

    async def put_into(self, text: str, folder: PurePosixPath, encoding: str = "") -> str:
        """A file that states no encoding may have `encoding`, which the text was saved in."""
        pieces = await in_thread(LOCAL_ASSET.split, text)
        for place in range(3, len(pieces), 4):  # These are the addresses.
            name = unquote(re.split("[?#]", html.unescape(pieces[place]))[0]).lstrip("/")
            path = posixpath.normpath(folder / name)
            if path not in self._urls and len(self._urls) < MOST_PAGE_ASSETS:
                self._urls[path] = ""  # Style sheets can import each other.
                self._urls[path] = await self._data_url(path, encoding)
            if 0 < len(url := self._urls.get(path, "")) <= self._room:
                self._room -= len(url)
                pieces[place] = url
            elif name not in self.missing and len(self.missing) < MOST_PAGE_ASSETS:
                self.missing.append(name)
        return "".join(pieces)

    async def _data_url(self, path: str, inherited: str) -> str:
        kind = (mimetypes.guess_type(path)[0] or "").replace("application/j", "text/j")
        if not kind.startswith(ASSET_TYPES):
            return ""
        with tempfile.TemporaryFile() as file:
            try:
                await self.fetch(path, file)
            except (ToolError, OSError):
                return ""
            if file.tell() > MAX_EMBED_BYTES:
                return ""
            file.seek(0)
            content = await in_thread(file.read)
        if not kind.startswith(("text/", "image/svg")):
            return base64_url(kind, content)
        text, encoding = await in_thread(decode_web_text, content, self.language, inherited)
        if kind == "text/javascript":
            return base64_url(kind, text.encode())
        if kind != "text/css":  # Chromium reads an SVG picture only as UTF-8.
            return base64_url(kind, await in_thread(page_as_utf8, text))
        # A style sheet stays legible, because `rich_page` looks for the colours that a page sets.
        style = await self.put_into(text, PurePosixPath(path).parent, encoding)
        return f"data:{kind};charset=utf-8,{await in_thread(quote, style, ':')}"


# ==== tools/richui.py: A published page as an embed that fits, follows the theme and can offer prompts.

BRIDGE_MARKER = 'data-openwebui-richui-bridge="1"'
BRIDGE_STYLE = """
:root { color-scheme: light; --richui-bg: #fff; --richui-surface: #f5f5f5; --richui-text: #1f2937;
  --richui-muted: #6b7280; --richui-border: #e5e7eb; --richui-accent: #2563eb; }
:root[data-theme=dark] { color-scheme: dark; --richui-bg: #171717; --richui-surface: #262626;
  --richui-text: #ececec; --richui-muted: #a3a3a3; --richui-border: #404040;
  --richui-accent: #60a5fa; }
:where(body) { margin: 0; padding: 12px; font-family: system-ui, sans-serif;
  background: var(--richui-bg); color: var(--richui-text); }
"""
BRIDGE_SCRIPT = r"""
(() => {
  const root = document.documentElement, published = document.currentScript.dataset.theme;
  const post = (type, more) => parent.postMessage({ type, ...more }, "*");
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const host = window.frameElement?.ownerDocument.documentElement; // It needs the same origin.
  const selections = {};
  const attribute = (element, name) => element.getAttribute("data-openwebui-" + name);
  let reported = 0, lastGap = 0;

  const bridge = {
    fill: (text) => post("input:prompt", { text: String(text) }),
    submit: (text) =>
      text ? post("input:prompt:submit", { text: String(text) }) : post("action:submit"),
    prompt: (text) => bridge.submit(text),
    openLink: (url) => /^(https?:|mailto:|\/)/i.test(url) && open(url, "_blank", "noopener"),
    copy(text) {
      const area = Object.assign(document.createElement("textarea"), { value: text });
      document.body.append(area);
      area.select();
      document.execCommand("copy"); // A sandboxed frame has no clipboard API.
      area.remove();
    },
    reportHeight() {
      const height = Math.ceil(Math.max(root.offsetHeight, document.body.offsetHeight));
      const gap = height - innerHeight;
      // A page sized by its viewport grows with every report, so the reports stop then.
      if (height === reported || (gap > 0 && gap === lastGap)) return;
      [reported, lastGap] = [height, gap];
      post("iframe:height", { height });
    },
    syncTheme() {
      const chosen = published ? published === "dark" : systemDark.matches;
      const dark = host && published !== "fixed" ? host.classList.contains("dark") : chosen;
      root.dataset.theme = dark ? "dark" : "light";
      root.classList.toggle("dark", dark);
    },
    setSelection(key, value) { selections[key] = value; },
    getSelection: (key) => selections[key],
    getSelections: () => ({ ...selections }),
    selectionSummary: () =>
      Object.entries(selections).map(([key, value]) => `${key}: ${value}`).join("; "),
    applyTemplate: (template) =>
      template.replace(/\{\{\s*([^{}]+?)\s*\}\}/g, (_, key) => String(selections[key] ?? "")),
  };
  window.OpenWebUIBridge = bridge;

  function select(element, key) {
    const value = attribute(element, "value") ?? element.textContent.trim();
    const several = /^multi/.test(attribute(element, "selection-mode") ?? "");
    const before = [selections[key] ?? []].flat();
    const toggled = before.includes(value) ? before.filter((v) => v !== value) : [...before, value];
    bridge.setSelection(key, several ? toggled : value);
    for (const other of document.querySelectorAll("[data-openwebui-select]")) {
      if (attribute(other, "select") !== key) continue;
      const its = attribute(other, "value") ?? other.textContent.trim();
      other.setAttribute("aria-pressed", [selections[key]].flat().includes(its));
    }
  }

  function act(element) {
    const text = (name) => {
      const template = attribute(element, name + "-template");
      return template === null ? attribute(element, name) : bridge.applyTemplate(template);
    };
    const key = attribute(element, "select");
    if (key) select(element, key);
    const fills = attribute(element, "action") === "fill";
    if (text("prompt")) (fills ? bridge.fill : bridge.submit)(text("prompt"));
    if (text("copy")) bridge.copy(text("copy"));
    if (text("link")) bridge.openLink(text("link"));
    return key || text("prompt") || text("copy") || text("link");
  }

  addEventListener("click", (event) => {
    for (const element of event.composedPath().filter((node) => node instanceof Element)) {
      if (element.onclick) return;
      if (act(element)) return event.preventDefault();
    }
  });
  addEventListener("DOMContentLoaded", () =>
    new ResizeObserver(bridge.reportHeight).observe(document.body));
  systemDark.addEventListener("change", bridge.syncTheme);
  if (host) new MutationObserver(bridge.syncTheme).observe(host, { attributeFilter: ["class"] });
  bridge.syncTheme();
})();
"""


def rich_page(html: str, theme: object) -> str:
    """The bridge goes first, so that the page's own scripts can use it and its styles win."""
    if BRIDGE_MARKER in html:
        return html
    chosen = {"light": "light", "dark": "dark", "oled-dark": "dark"}.get(str(theme), "")
    # A page that sets colours and knows no dark theme was made for a white sheet.
    sets_colours = re.search(r"(color|background)[\w-]{0,20}\s{0,5}[:=]", html, re.I)
    if sets_colours and not re.search(r"--richui-|prefers-color-scheme|data-theme|\.dark\b", html):
        chosen = "fixed"
    body = re.sub(r"\A\s*<!doctype[^>]*>", "", html, flags=re.I)
    return (
        f'<!doctype html><meta charset="utf-8"><style>{BRIDGE_STYLE}</style>'
        f'<script {BRIDGE_MARKER} data-theme="{chosen}">{BRIDGE_SCRIPT}</script>{body}'
    )


# ==== tools/uploads.py: The chat's attachments, copied to the agent's computer once and then left to the agent.

MAX_FILE_BYTES = 500_000_000
MAX_STEM_BYTES = 200


class UploadRecord(BaseModel):
    """Where an upload went that no version of the workspace knows of."""

    name: str


def attached_files(request: ChatRequest) -> dict[str, str]:
    """Give the names by id. The browser wrote these entries, so only the id may find a file."""
    latest = (request.metadata.get("user_message") or {}).get("files") or []
    found = {}
    for entry in (*(request.body.get("copilot_files") or []), *request.files, *latest):
        file = (entry["file"] if isinstance(entry.get("file"), dict) else {}) | entry
        if file.get("id") and file.get("type", "file") in ("file", "image"):
            found[str(file["id"])] = str(file.get("name") or file.get("filename") or file["id"])
    return found


def attached_texts(request: ChatRequest) -> dict[str, tuple[str, bytes]]:
    """In a temporary chat the browser uploads nothing, and sends the text that it extracted."""
    found = {}
    for entry in request.files:
        if entry.get("type") == "text" and entry.get("id") and as_text(entry.get("content")):
            name = as_text(entry.get("name"))
            name += ".txt" if name.lower().endswith((".pdf", ".docx")) else ""
            found[str(entry["id"])] = name, entry["content"].encode(errors="replace")
    return found


def safe_name(name: str) -> tuple[str, str]:
    """Give the stem and suffix of a name that stays in its folder and fits the file system."""
    last = re.sub(r"[\x00-\x1f\x7f]", "_", re.split(r"[/\\]", name)[-1]).strip()
    path = Path(last if last.strip(".") else "file")
    suffix = path.suffix if len(path.suffix) <= 10 else ""
    stem = path.name.removesuffix(suffix).encode(errors="replace")[:MAX_STEM_BYTES]
    return stem.decode(errors="ignore"), suffix


def unused_name(name: str, taken: Collection[str]) -> str:
    stem, suffix = safe_name(name)
    names = (f"{stem}{f' ({n})' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    return next(n for n in names if n not in taken and n not in (HOME_FOLDER, ".skills"))


def copy_upload(workspace: Path, name: str, chunks: Iterable[bytes], outdated: Collection[str] = ()) -> str:
    """Give the name that it got. It takes the place of an upload that has left the chat."""
    name = unused_name(name, {DRAFT_FILE, *os.listdir(workspace)} - set(outdated))
    remove_folder(workspace / name)
    place_file(workspace, name, chunks)
    return name


async def import_upload(context: ToolContext, name: str, source: Path | bytes, outdated: Collection[str]) -> str:
    """Give the name that it got, or "" if it does not fit."""
    workspace = context.workspace

    def copy(keeper: Keeper) -> str:
        with io.BytesIO(source) if isinstance(source, bytes) else open_to_read(source) as file:
            return copy_upload(folder, name, keeper.job.chunks(file), outdated)

    size = len(source) if isinstance(source, bytes) else await in_thread(os.path.getsize, source)
    if not await workspace.has_space(size):
        context.reply.notice(Text(Say.upload_no_room, name=name))
        return ""
    folder = await workspace.path()
    return await workspace.run(copy)


def open_to_read(path: Path) -> BinaryIO:
    return path.open("rb")


async def usable_upload(
    context: ToolContext, file_id: str, label: str, *, is_granted: bool = False
) -> tuple[str, Path] | None:
    upload = await context.host.files.upload(context.request, file_id, is_granted=is_granted)
    if not upload or not await in_thread(upload[1].is_file):
        context.reply.notice(Text(Say.upload_missing, name=label))
    elif (await in_thread(upload[1].stat)).st_size > MAX_FILE_BYTES:
        context.reply.notice(Text(Say.upload_too_large, name=label, limit=MAX_FILE_BYTES // 10**6))
    else:
        return upload
    return None


async def import_uploads(context: ToolContext, store: ChatStore) -> list[str]:
    """Copy new attachments to the agent's computer, and give the names of all that are there."""
    attached = attached_files(context.request)
    if uses_terminal(context):
        return await upload_to_terminal(context, store, attached)
    texts = attached_texts(context.request)
    attached |= {file_id: name for file_id, (name, _) in texts.items()}
    workspace, version = context.workspace, context.workspace.version
    uploads = dict(version.uploads)
    for file_id, name in version.uploads.items():
        # A copy of the chat lacks an attachment that no version holds.
        if name in version.unversioned and not await in_thread(os.path.lexists, await workspace.path() / name):
            del uploads[file_id]
    for file_id in [file_id for file_id in attached if file_id not in uploads]:
        if earlier := await in_thread(store.read, f"upload-{short_digest(file_id)}", UploadRecord):
            uploads[file_id] = earlier.name  # Release 1.0 copied it.
        elif upload := texts.get(file_id) or await usable_upload(context, file_id, attached[file_id]):
            if isinstance(upload[1], bytes) and "\ufffd".encode() in upload[1]:
                context.reply.notice(Text(Say.upload_mangled, name=attached[file_id]))
            outdated = [name for known, name in uploads.items() if known not in attached]
            if name := await import_upload(context, upload[0], upload[1], outdated):
                uploads = {known: held for known, held in uploads.items() if held != name}
                uploads[file_id] = name
    if uploads != workspace.version.uploads:
        await workspace.save_uploads(uploads)
    return list(uploads.values())


async def upload_to_terminal(context: ToolContext, store: ChatStore, attached: dict[str, str]) -> list[str]:
    paths, terminal = [], context.terminal
    for file_id, label in attached.items():
        note = f"upload-{digest_of(file_id, context.request.metadata.get('terminal_id'))}"
        try:
            if not terminal:
                raise ToolError("only the browser reaches it")
            async with file_lock(store.folder / "uploads.lock"):  # Parallel replies would race.
                if not (record := await in_thread(store.read, note, UploadRecord)):
                    if not (upload := await usable_upload(context, file_id, label)):
                        continue
                    folder = await terminal.folder()
                    path = folder / unused_name(upload[0], await terminal.entries(folder))
                    with await in_thread(open_to_read, upload[1]) as content:
                        await terminal.upload(path, content)
                    await in_thread(store.write, note, record := UploadRecord(name=str(path)))
                    context.reply.event("terminal:write_file", {"path": str(path)})
            paths.append(record.name)
        except ToolError as error:
            context.reply.notice(Text(Say.upload_not_on_terminal, name=label, detail=error))
    return paths


# ==== tools/publish.py: Handing a workspace file to the user through the host's storage.

THEME_SECONDS = 2
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
PUBLISH_TOOL = "publish_file_from_workspace"
PUBLISH_DESCRIPTION = (
    "Give the user a file, or a folder as a zip. Images and HTML show in the chat; in HTML, "
    'an element with data-openwebui-prompt="..." sends that prompt when clicked.'
)


class Publish(BaseModel):
    filename: str
    embed_type: Annotated[Literal["richui", "artifacts"], BeforeValidator(lambda v: folded(v) or "richui")] = "richui"


def copy_for_user(job: FileJob, source: BinaryIO, target: IO[bytes], file: BinaryIO) -> None:
    """The copy ends soon after the file has passed the size that can be published."""
    for chunk in job.chunks(source):
        if file.tell() > MAX_FILE_BYTES:
            break
        target.write(chunk)


def pack_folder(job: FileJob, workspace: Path, folder: Path, file: BinaryIO) -> list[str]:
    """Give the paths that the zip lacks. Links are stored as links."""
    scan = list_folder(job, folder, [HOME_FOLDER] if folder == workspace else [])
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path, facts in scan.facts.items():
            entry = zipfile.ZipInfo(well_formed(path), time.localtime()[:6])
            entry.external_attr, entry.compress_type = facts.st_mode << 16, zipfile.ZIP_DEFLATED
            if stat.S_ISLNK(facts.st_mode):
                archive.writestr(entry, os.fsencode(os.readlink(folder / path)))
            elif stat.S_ISDIR(facts.st_mode):
                archive.mkdir(entry.filename, stat.S_IMODE(facts.st_mode))
            elif stat.S_ISREG(facts.st_mode) and facts.st_size <= MAX_FILE_BYTES:
                with read_inside(workspace, str(folder / path)) as source, archive.open(entry, "w") as copy:
                    copy_for_user(job, source, copy, file)
            else:
                scan.left_out.append(path)
    return sorted(scan.left_out)


async def fetch_file(context: ToolContext, path: str, file: BinaryIO) -> tuple[str, list[str]]:
    """Copy the agent's file, or its folder as a zip. Give the name and the paths left out."""

    def copy(keeper: Keeper) -> tuple[str, list[str]]:
        if not is_inside(workspace, found := existing_spelling(workspace, path)):
            raise ToolError(OUTSIDE_WORKSPACE)
        if (folder := (workspace / found).resolve()).is_dir():
            name = f"{'workspace' if folder == workspace else folder.name}.zip"
            return name, pack_folder(keeper.job, workspace, folder, file)
        with read_inside(workspace, found) as source:
            copy_for_user(keeper.job, source, file, file)
        return PurePosixPath(found).name, []

    if context.terminal:
        return await context.terminal.download(path, file, MAX_FILE_BYTES), []
    if uses_terminal(context):
        raise ToolError("Only the user's browser reaches this terminal. Use display_file.")
    async with context.workspace.exclusive() as workspace:
        return await context.workspace.run(copy)


@dataclass(frozen=True)
class StoredFile:
    id: str
    name: str
    size: int
    page: str  # It is the text of an HTML file that is small enough to show.
    missing: list[str]  # These files could not be put into the page or the zip.

    @property
    def url(self) -> str:
        return f"/api/v1/files/{self.id}/content"


async def check_size(context: ToolContext, name: str, size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise ToolError(f"{name} has {size} bytes; 1 to {MAX_FILE_BYTES} can be stored.")
    if size > await in_thread(spare_disk, context.settings.data_dir):
        raise NoSpaceError(context.workspace.storage, "disk")


async def store_file(context: ToolContext, path: str) -> StoredFile:
    """Put a file into the host's storage, unless this reply has stored the same already."""
    page, known, language = "", context.reply.stored_files, context.request.language
    assets = PageAssets(partial(fetch_file, context), language)
    with tempfile.TemporaryFile() as file:
        name, left_out = await fetch_file(context, path, file)
        await check_size(context, name, size := file.tell())
        if left_out:
            context.reply.notice(Text(Say.zip_left_out, name=name, names=first_names(left_out)))
        content: Any = file
        file.seek(0)
        if name.lower().endswith((".html", ".htm")) and size <= MAX_EMBED_BYTES:
            text, encoding = await in_thread(lambda: decode_web_text(file.read(), language))
            page = await assets.put_into(text, PurePosixPath(path).parent, encoding)
            file.seek(0)
            if page != text:
                content = io.BytesIO(whole := await in_thread(page_as_utf8, page))
                size = len(whole)
        key = name, (await in_thread(hashlib.file_digest, content, "sha256")).hexdigest()
        if key not in known:
            content.seek(0)
            known[key] = await context.host.files.store(context.request, name, content)
    return StoredFile(known[key], name, size, page, assets.missing + left_out[:MOST_NAMED_FILES])


async def publish(context: ToolContext, given: Publish) -> ToolOutput:
    stored = await store_file(context, path := given.filename.strip())
    name, url, page = stored.name, stored.url, stored.page
    suffix = PurePosixPath(name).suffix.lower()
    shown = {"type": "file", "id": stored.id, "url": stored.id, "name": name, "size": stored.size}
    key = str(PurePosixPath(path))  # Publishing again replaces the earlier entry.
    context.reply.files[key] = shown | ({"type": "image", "url": url} if suffix in IMAGE_SUFFIXES else {})
    if page and given.embed_type == "artifacts":
        context.reply.closing_texts[key] = fenced(page, "html")
    elif page:  # A sandboxed frame cannot see the page around it, so it is told the theme now.
        query = {"code": "return localStorage.theme"}
        theme = await call_browser(context.request, "execute", query, THEME_SECONDS)
        context.reply.embeds[key] = await in_thread(rich_page, page, theme)
    context.reply.show_attachments()
    hint = "It is attached to your reply. To link it, use download_url unchanged."
    result = {"filename": name, "download_url": url, "hint": hint}
    if stored.missing:
        result["warning"] = f"It lacks these files, missing or too large: {stored.missing}"
    return ToolOutput(json.dumps(result, ensure_ascii=False))


def publish_tool(context: ToolContext) -> AgentTool:
    return typed_tool(PUBLISH_TOOL, PUBLISH_DESCRIPTION, Publish, partial(publish, context))


# ==== tools/borrowing.py: Files that are kept elsewhere, and copied to the agent's computer for one reply.

MOST_FILES_AT_ONCE = 500
MOST_BYTES_AT_ONCE = 100_000_000
MOST_NAMED_LOANS = 100
LONGEST_FETCH_NOTES = 2_000
SAVE_TOOL = "save_to_project"
COMPUTER_TOOLS = (*FILE_TOOLS, "bash", "move", "delete", PUBLISH_TOOL, SAVE_TOOL)


def uses_computer(context: ToolContext, tool: str) -> bool:
    return tool in COMPUTER_TOOLS or is_terminal_tool(context.request.tools.get(tool, {}))


@dataclass(frozen=True)
class Loan:
    source: str | Path  # It is the id of an upload, or a file of another chat.
    size: int


@dataclass(repr=False)
class BorrowedFiles:
    """The copies are removed after the reply. One that the agent has changed stays in the chat."""

    context: ToolContext
    loans: dict[str, Loan] = field(default_factory=dict)
    due: set[str] = field(default_factory=set)  # The next call fetches these, named or not.
    fetched: dict[str, Loan] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # An unchanged copy keeps its stamp.
    _notes: str = ""
    _room: int = MOST_BYTES_AT_ONCE
    _home: PurePosixPath | None = None  # On a terminal, the copies lie under this folder.
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def offer(self, folder: str, files: Mapping[str, Loan]) -> None:
        for name, loan in sorted(files.items(), key=lambda file: file[1].size):
            self.loans[path := f"{folder}/{name}"] = loan
            if len(files) <= MOST_FILES_AT_ONCE and loan.size <= self._room:
                self._room -= loan.size
                self.due.add(path)

    def renew(self, path: str, loan: Loan) -> None:
        self.loans[path] = loan
        self.due.add(path)

    def prompt(self) -> str:
        names = json.dumps(list(self.loans)[:MOST_NAMED_LOANS], ensure_ascii=False)
        more = len(self.loans) - MOST_NAMED_LOANS
        note = f"These files are on your computer too: {well_formed(names)}"
        note += f" and {more} more." if more > 0 else ""
        if waiting := len(self.loans) - len(self.due):
            note += f"\n{waiting} of them appear there only once a call has the file's name in it."
        return note if self.loans else ""

    async def fetch(self, mention: str) -> None:
        """Copy the files that are due, and those whose names occur in `mention`."""
        if not self.loans:
            return
        async with self._lock:
            named = {p for p in self.loans.keys() - self.fetched if p.split("/")[-1] in mention}
            wanted, self.due, workspace = sorted(self.due | named), set(), self.context.workspace
            size = sum(self.loans[path].size for path in wanted)
            if size and not (self.context.terminal or await workspace.has_space(size)):
                self._notes += f"\n[The workspace has no room to fetch {wanted}]"
                return
            for path in wanted:
                self.fetched[path] = self.loans[path]
                try:
                    await self._fetch(path)
                except (ToolError, OSError) as error:
                    self._notes += f"\n[{path} was not fetched: {error}]"
            if wanted:
                await in_thread(workspace.note_borrowed, dict(self.stamps))

    def take_notes(self) -> str:
        """Give what the model must know of the fetched files, once."""
        notes, self._notes = self._notes, ""
        return shorten(well_formed(notes), LONGEST_FETCH_NOTES)

    async def stamp(self, path: str) -> Stamp | None:
        if not (terminal := self.context.terminal):
            async with self.context.workspace.exclusive() as root:
                return await in_thread(stamp_of, root, path)
        self._home = self._home or await terminal.folder()
        return await terminal.stamp(self._home / path)

    async def give_back(self) -> None:
        """Remove the copies from a terminal. A workspace does that itself, also after a crash."""
        if self.stamps and not self.context.terminal:
            return await in_thread(self.context.workspace.note_borrowed, self.stamps)
        try:
            for path, stamp in self.stamps.items():
                if self.context.terminal and self._home and await self.stamp(path) == stamp:
                    await self.context.terminal.delete(self._home / path)
        except ToolError as error:
            self.context.reply.notice(Text(Say.copies_left, detail=error))

    async def _fetch(self, wanted: str) -> None:
        context, source, path = self.context, self.loans[wanted].source, wanted
        if isinstance(source, str):
            if not (upload := await usable_upload(context, source, wanted, is_granted=True)):
                raise ToolError("it is missing or too large")
            source = upload[1]
        folder, _, name = wanted.rpartition("/")
        taken = {name}
        while await self.stamp(path) not in (None, self.stamps.get(path)):
            path = f"{folder}/{unused_name(name, taken)}"
            taken.add(PurePosixPath(path).name)
        try:
            with await in_thread(open_to_read, source) as content:
                if context.terminal and self._home:
                    await context.terminal.upload(self._home / path, content)
                else:
                    root = await context.workspace.path()
                    await context.workspace.run(lambda k: copy_in(k.job, content, root, path))
                    await context.workspace.keep_original(path)
        finally:  # A partial copy gets a stamp too, so that it is removed later.
            if stamp := await self.stamp(path):
                self.stamps[path] = stamp
        if path != wanted:
            self._notes += f"\n[{wanted} is an unsaved local file. The stored one is now {path}.]"


# ==== tools/live_output.py: Showing what a command prints while it runs.

# Each call runs in a task of its own. A sub-agent's calls inherit the card of their `task` call.
RUNNING_CARD = ContextVar("running_card", default="")
LIVE_SECONDS = 0.5
FIRST_CHECKPOINT_SECONDS = 2
CHECKPOINT_SECONDS = 10  # Open WebUI rewrites the whole chat for each checkpoint.


@contextlib.contextmanager
def showing_output(reply: Reply, read: Callable[[], str]) -> Iterator[None]:
    """If the wait is cut short, the call's result holds what was printed."""
    card = RUNNING_CARD.get()

    async def watch() -> None:
        stored, due = "", time.monotonic() + FIRST_CHECKPOINT_SECONDS
        while card:
            await asyncio.sleep(LIVE_SECONDS)
            reply.show_printed(card, printed := read())
            if printed != stored and time.monotonic() > due:
                stored, due = printed, time.monotonic() + CHECKPOINT_SECONDS
                reply.put("checkpoint", None)

    watching = asyncio.create_task(watch())
    try:
        yield
        reply.printed.pop(card, None)
    except asyncio.CancelledError:
        reply.printed[card] = read()
        raise
    finally:
        watching.cancel()


# ==== tools/runner.py: Running a call: its approval, its time limit, and the size of its result.

DECLINED = "The user did not approve this."
ONLY_PLANNING = "Nothing may be changed until the user approves your plan. Call propose_plan."
LONGEST_RESULT = 20_000  # This is in bytes.
RESULT_PREVIEW = 2_000
PROGRESS_SECONDS = 10


@dataclass(repr=False)
class ToolRunner:
    context: ToolContext
    tools: dict[str, AgentTool] = field(default_factory=dict)
    has_file_tools: bool = False
    is_planning: bool = False
    awaits_user: bool = False  # A dialog got no answer.
    _allows_rest: bool = False  # The user has approved whatever else this reply does.
    _approvals: asyncio.Lock = field(default_factory=asyncio.Lock)

    @cached_property
    def borrowed(self) -> BorrowedFiles:
        return BorrowedFiles(self.context)

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values() if tool.is_offered()]

    def add(self, tools: Iterable[AgentTool]) -> None:
        for tool in tools:
            name = free_name(tool.spec.name, self.tools.keys())
            self.tools[name] = replace(tool, spec=replace(tool.spec, name=name))

    async def run(self, call: Call) -> ToolOutput:
        with audited_call(self.context, call) as ending:
            output = await self._answer(call)
            ending.setdefault("outcome", "failed" if output.failed else "done")
            return output

    async def confirm(self, title: Text, markdown: str, choices: Sequence[Say] = ()) -> bool | Say:
        """Every approval is asked for here, so that the audit log has it."""
        if self.awaits_user:
            raise NoAnswer
        context = self.context
        answer = await context.host.dialogs.confirm(context.reply, title, markdown, choices)
        AUDIT_ENDING.get().update(self._approval() if answer else {"outcome": "declined"})
        return answer

    def _approval(self, *, was_shown: bool = True) -> Json:
        request = self.context.request
        return {"approved_by": request.user.get("email") or request.user_id, "shown": was_shown}

    async def _answer(self, call: Call) -> ToolOutput:
        if call.id in self.context.reply.open_cards:
            RUNNING_CARD.set(call.id)
        try:
            output = await self._run(call)
            text = await self._bounded(output.text, call.name)
            return replace(output, text=text + self.borrowed.take_notes())
        except NoAnswer:
            self.awaits_user = True
            AUDIT_ENDING.get().update(outcome="unanswered")
            return ToolOutput(UNANSWERED, failed=True)
        except PipeError:
            raise
        except Exception as error:  # The model reads whatever a tool raises, and mends it.
            log.debug("The tool %s failed: %s", call.name, type(error).__name__)
            kind = "" if isinstance(error, ToolError) else f"{type(error).__name__}: "
            message = shorten(self.context.secrets.redact(f"{kind}{error}"), RESULT_PREVIEW)
            return ToolOutput(failure_result(message + self.borrowed.take_notes()), failed=True)

    async def _run(self, call: Call) -> ToolOutput:
        if not (tool := self.tools.get(call.name)):
            raise ToolError(f"There is no tool {call.name}.")
        arguments = with_own_names(call.arguments, schema := tool.spec.parameters)
        call = replace(call, arguments=conformed_arguments(arguments, schema))
        await self._approve(tool, call)
        if uses_computer(self.context, call.name):
            await self.borrowed.fetch("\n".join(map(str, call.arguments.values())))
        seconds = None if tool.has_own_clock else self.context.settings.tool_timeout
        showing = asyncio.create_task(self._show_progress(call.name))
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await tool.run(call.arguments)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ToolError(f"{call.name} was ended after {seconds} seconds (TOOL_TIMEOUT).") from None
        finally:
            showing.cancel()

    async def _approve(self, tool: AgentTool, call: Call) -> None:
        context = self.context
        if self.awaits_user:
            raise NoAnswer
        if self.is_planning and tool.effect == "changes":
            AUDIT_ENDING.get().update(outcome="refused")
            raise ToolError(ONLY_PLANNING)
        asks = (tool.effect != "none" and context.request.params.get("tool_approval_mode") == "ask") or (
            tool.effect == "changes" and "interactive" in context.settings.session_modes
        )
        if tool.always_asks or asks:
            async with self._approvals:  # One answer may settle the calls that wait behind it.
                await self._ask(tool, call)

    async def _ask(self, tool: AgentTool, call: Call) -> None:
        if self.awaits_user:
            raise NoAnswer
        if self._allows_rest and not tool.always_asks:
            return AUDIT_ENDING.get().update(self._approval(was_shown=False))
        question = await in_thread(tool.question, call.arguments) if tool.question else call_question(call)
        choices = () if tool.always_asks else (Say.allow_once, Say.allow_rest)
        if not (answer := await self.confirm(*question, choices)):
            raise ToolError(DECLINED)
        self._allows_rest |= answer is Say.allow_rest

    async def _show_progress(self, name: str) -> None:
        for seconds in itertools.count(PROGRESS_SECONDS, PROGRESS_SECONDS):
            await asyncio.sleep(PROGRESS_SECONDS)
            if not self.context.reply.open_dialogs:
                elapsed = f"{seconds // 60}:{seconds % 60:02}"
                self.context.reply.progress(Text(Say.tool_running, tool=name, time=elapsed))

    async def _bounded(self, text: str, tool: str) -> str:
        """A long result goes to the workspace, if the agent has the tools to read it there."""
        content = await in_thread_if_large(len(text), lambda: text.encode(errors="replace"))
        if len(content) <= LONGEST_RESULT or tool in ("view", "skill"):
            return shorten(content.decode(), MAX_MESSAGE_CHARACTERS // 2)
        if not (self.has_file_tools and await self.context.workspace.has_space(len(content))):
            kept = shorten(content.decode(), len(text) * LONGEST_RESULT // len(content))
            return f"The result has {len(content):,} bytes, so its middle is left out.\n{kept}"
        name = f"tool-output-{uuid.uuid4().hex[:8]}.txt"
        await in_thread(save_inside, await self.context.workspace.path(), name, content)
        advice = f"The result has {len(content):,} bytes and is saved as {name}; use view or grep."
        return f"{advice}\n{well_formed(shorten(text, RESULT_PREVIEW))}"


# ==== tools/asking.py: Tools that turn to the user: a question, and a plan to approve.

PLANNING_PROMPT = (
    "Plan first. Read and ask what you need, then call propose_plan. Until the user approves it, "
    "no tool can change anything."
)


class Question(BaseModel, coerce_numbers_to_str=True):
    question: str
    choices: list[str] = Field([], description="The first is shown as your recommendation")


class Plan(BaseModel):
    plan: str = Field(description="The steps, in Markdown")


def ask_user_tool(context: ToolContext) -> AgentTool:
    async def ask(given: Question) -> ToolOutput:
        answer = await context.host.dialogs.ask(context.reply, given.question, given.choices)
        return ToolOutput(f"User {'selected' if answer in given.choices else 'responded'}: {answer}")

    tool = typed_tool("ask_user", "Ask the user one question, and wait.", Question, ask, effect="none")
    return replace(tool, has_own_clock=True)


def plan_tool(runner: ToolRunner) -> AgentTool:
    async def propose(given: Plan) -> ToolOutput:
        context = runner.context
        if not context.request.has_browser:
            raise ToolError("Nobody can approve a plan here. Give it as your answer.")
        if not await runner.confirm(Text(Say.confirm_plan), wholly_visible(given.plan)):
            raise ToolError(f"The user did not approve the plan. {await wanted_change()}")
        runner.is_planning = False
        return ToolOutput(PLAN_APPROVED)

    async def wanted_change() -> str:
        dialogs, reply = runner.context.host.dialogs, runner.context.reply
        try:
            change = await dialogs.ask(reply, reply.render(Text(Say.what_to_change)), [])
        except NoAnswer:
            runner.awaits_user = True
            return "They have not said why."
        return f"Propose a revised one. They say: {change}"

    tool = typed_tool(PLAN_TOOL, "Ask the user to approve your plan.", Plan, propose, effect="none")
    return replace(tool, has_own_clock=True)


# ==== tools/shell/launcher.py: How a command starts: a launcher takes on the limits and the sandbox, then becomes the
# command.
#
# The launcher is a process of its own because nothing that it does can be undone.

LAUNCHER = r'''"""Takes on the limits in its first argument, then becomes the command in the others.

Any step that fails ends it before the command runs.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would slow every command's start.
import os
import resource
import sys

NICENESS = 10
PR_SET_SECCOMP, PR_SET_SECUREBITS, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT = 22, 28, 38, 47
SECCOMP_MODE_FILTER, SECBIT_NO_SETUID_FIXUP, PR_CAP_AMBIENT_RAISE = 2, 4, 2
CAPABILITY_VERSION_3, CAP_DAC_OVERRIDE = 0x20080522, 1
LANDLOCK_RESTRICT_SELF, BPF_INSTRUCTION_BYTES = 446, 8


def confine(plan: dict[str, int]) -> None:
    import ctypes

    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong

    def call(name: str, *values: object) -> None:
        padded = (*values, 0, 0, 0, 0)[:6]  # prctl wants its unused arguments to be zero.
        if libc[name](*(word(value) if isinstance(value, int) else value for value in padded)):
            sys.exit(f"The sandbox failed: {os.strerror(ctypes.get_errno())}")

    rules = os.pread(plan["filter"], os.fstat(plan["filter"]).st_size, 0)
    code, capabilities = ctypes.create_string_buffer(rules), plan["dac"] << CAP_DAC_OVERRIDE
    if uid := plan.get("uid"):
        os.fchmod(sys.stdout.fileno(), 0o666)  # The new user must be able to open /dev/stdout.
        if capabilities:
            call("prctl", PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
        os.setgroups([])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1)
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(*[capabilities] * 3))
    if capabilities:
        call("prctl", PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE)
    call("syscall", LANDLOCK_RESTRICT_SELF, plan["ruleset"])
    program = (word * 2)(len(rules) // BPF_INSTRUCTION_BYTES, ctypes.addressof(code))
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program)
    os.close(plan["ruleset"])
    os.close(plan["filter"])


def give_way() -> None:
    """Outside containers Linux often shares time by session, which has a niceness of its own."""
    os.nice(NICENESS)
    try:
        with open("/proc/self/autogroup", "w") as session:
            session.write(str(NICENESS))
    except OSError:  # This kernel has no such groups, or allows no more changes just now.
        pass


def launch(words: list[str], command: list[str]) -> None:
    plan = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    give_way()
    for name in plan.keys() & {"DATA", "FSIZE", "NPROC", "CORE"}:
        kind = getattr(resource, f"RLIMIT_{name}")
        ceiling = resource.getrlimit(kind)[1]
        limit = plan[name] if ceiling == resource.RLIM_INFINITY else min(plan[name], ceiling)
        resource.setrlimit(kind, (limit, limit))
    if "ruleset" in plan:
        confine(plan)
    elif "filter" in plan:  # Bubblewrap reads it to its end, so each command needs its own offset.
        os.dup2(os.open(f"/proc/self/fd/{plan['filter']}", os.O_RDONLY), plan["filter"])
    # Python ignores these signals, and the command would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    launch(sys.argv[1].split(), sys.argv[2:])
'''
Stream = int | IO[bytes]


@dataclass(frozen=True)
class Cell:
    """The folders of one reply's commands."""

    workspace: Path
    scratch: Path  # It holds their temporary files.
    packages: Path | None = None
    installs: bool = False  # Otherwise the packages can only be read.
    touched: set[str] = field(default_factory=set)  # Landlock names changed files here.

    @property
    def folders(self) -> list[Path]:
        return list(filter(None, (self.workspace, self.scratch, self.packages)))

    @property
    def writable(self) -> list[Path]:
        return self.folders if self.installs else [self.workspace, self.scratch]


class Confinement:
    """This base class confines nothing, and each sandbox overrides it. Every method blocks."""

    plan: dict[str, int]  # The launcher follows it. Only `open` sets it, so nothing starts before.
    wrapper: Sequence[str] = ()

    def __init__(self, cell: Cell, *, has_network: bool = True) -> None:
        self.cell = replace(cell, installs=cell.installs or has_network)
        self.resources = contextlib.ExitStack()

    def open(self) -> None:
        self.plan = {}

    def start(
        self, program: list[str], limits: dict[str, int], env: dict[str, str], streams: tuple[Stream, Stream, Stream]
    ) -> subprocess.Popen[bytes]:
        self.take_in_new_files()
        plan = " ".join(f"{name} {value}" for name, value in (limits | self.plan).items())
        line = [sys.executable, "-I", "-S", "-c", LAUNCHER, plan, *self.wrapper, *program]
        passed = [self.plan[name] for name in ("ruleset", "filter") if name in self.plan]
        cwd, (stdin, stdout, stderr) = self.cell.workspace, streams
        return subprocess.Popen(
            line, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=passed, start_new_session=True
        )

    def filter_descriptor(self, code: bytes) -> int:
        file = self.resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.write(code)
        return file.fileno()

    def take_in_new_files(self) -> None:
        """Let commands work on what the pipe has written since the last one."""


# ==== tools/shell/processes.py: Finding, measuring and ending the processes of a command. Every function blocks.

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
COMMAND_MARK = "COPILOT_COMMAND_ID"
# It kills a command's process group, and then whatever is in its session or carries its mark.
GUARD_SCRIPT = """read -r _; exec 2>&-; kill -KILL "-$1"
for round in 1 2 3; do kill -KILL $({
  grep -lE "[)] . [0-9]+ [0-9]+ $1 " /proc/[0-9]*/stat; grep -lzx "$2" /proc/[0-9]*/environ
} | cut -d/ -f3); done"""


class ProcessFacts(NamedTuple):
    pid: int
    parent: int
    session: int
    threads: int
    memory: int
    uid: int


def running_processes() -> Iterator[ProcessFacts]:
    for name in filter(str.isdecimal, os.listdir("/proc")):
        # A process can end at any moment.
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            parent, session, threads, pages = (int(fields[place]) for place in (1, 3, 17, 21))
            if fields[0] != b"Z" or threads > 1:
                uid = os.fstat(file.fileno()).st_uid
                yield ProcessFacts(int(name), parent, session, threads, pages * PAGE_BYTES, uid)


def family_of(root: int) -> list[ProcessFacts]:
    """List the processes of the root's session, and all that descend from them."""
    children: defaultdict[int, list[ProcessFacts]] = defaultdict(list)
    family: list[ProcessFacts] = []
    for process in running_processes():
        (family if process.session == root else children[process.parent]).append(process)
    for member in family:  # The list grows during the loop.
        family += children.pop(member.pid, [])
    return family


def memory_of(family: list[ProcessFacts], limit: int) -> int:
    """Shared pages count once. Finding them is slow, so it is done only above the limit."""
    if (roughly := sum(process.memory for process in family)) <= limit:
        return roughly
    total = 0
    for process in family:
        try:
            share = re.search(r"Pss: +(\d+)", Path(f"/proc/{process.pid}/smaps_rollup").read_text())
        except OSError:  # A container hides this for another user's process.
            share = None
        total += int(share[1]) * 1024 if share else process.memory
    return total


def end_family(root: int) -> None:
    """Return when none is left, so that the workspace is then safe to touch."""
    for _ in range(500):
        family = family_of(root)
        # The group is always signalled, since a listing can miss a process that has just forked.
        for target in (-root, *(member.pid for member in family)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)
        if not family:
            return
        time.sleep(0.01)
    raise OSError("a command could not be ended")


@contextlib.contextmanager
def ending_with_server(process: subprocess.Popen[bytes], mark: str = "") -> Iterator[None]:
    """End the process's family on leaving. If the server dies, a guard sees its input close."""
    line = ["/bin/sh", "-c", GUARD_SCRIPT, "guard", str(process.pid), f"{COMMAND_MARK}={mark}"]
    with contextlib.ExitStack() as stack:
        stack.callback(process.wait)
        stack.callback(end_family, process.pid)
        guard = subprocess.Popen(line, env={}, stdin=subprocess.PIPE, start_new_session=True)
        stack.callback(stack.enter_context(guard).kill)
        yield


def end_marked(mark: str) -> None:
    """Kill the marked processes, since an unconfined command's can leave its session and tree."""
    marker = f"{COMMAND_MARK}={mark}".encode()
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has just ended, or belongs to someone else.
            if marker in Path(f"/proc/{name}/environ").read_bytes().split(b"\0"):
                os.kill(int(name), signal.SIGKILL)


# ==== tools/shell/command.py: One running command, watched so that it cannot hurt the server.

MAX_PROCESSES = 256  # Threads count too.
MAX_OUTPUT_BYTES = 50_000_000
KEPT_OUTPUT_BYTES = 4_000_000
LATEST_OUTPUT_BYTES = 16_000
WATCH_SECONDS = 0.1
DISK_SECONDS = 1.0
AMPLE_FREE_BYTES = 1 << 30  # No command writes this much within WATCH_SECONDS.
TIDYING_BYTES = 64 << 10  # A command that only deletes may still make a few folders or locks.
MEMORY_REACHED = "reached the memory limit of {} MB (COMMAND_MEMORY_MB)"
PROCESSES_REACHED = f"reached the limit of {MAX_PROCESSES} processes and threads"
OUT_OF_MEMORY = re.compile(rb"\n  .*\n[\w.]*MemoryError|annot allocate|out of memory|bad_alloc|memory exhausted")
OUT_OF_PROCESSES = re.compile(rb"fork: (retry: )?Resource|BlockingIOError: \[Errno 11|start new thread")


class DiskUse(NamedTuple):
    held: int
    largest_file: int
    free: FreeSpace
    disk_free: int  # The disk's own count is quick to read, and shows when a walk cannot wait.


class ShellCommand:
    def __init__(
        self, command: str, env: dict[str, str], confinement: Confinement, settings: Settings, storage: UserStorage
    ) -> None:
        """Start the command. It blocks."""
        self._cell, self._storage = confinement.cell, storage
        self._memory_mb, self._seconds = settings.admin.COMMAND_MEMORY_MB, settings.tool_timeout
        self._disk_at_start, self._ending = self._disk_use(), contextlib.ExitStack()
        limits = self._kernel_limits(confinement.plan.get("uid", os.getuid()))
        streams = (subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT)
        self._process = confinement.start(["bash", "-c", command], limits, env, streams)
        self._ending.enter_context(ending_with_server(self._process, env[COMMAND_MARK]))
        self._output, self._received = bytearray(), 0
        self._output_closed = asyncio.Event()
        self.verdict = ""  # This says why it was ended, or which limit it ran into.

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def output(self) -> str:
        left_out = self._received - len(self._output)
        cut = f"[{left_out:,} earlier bytes are left out]\n" if left_out else ""
        return cut + self._output.decode(errors="replace")

    def latest_output(self) -> str:
        cut = "[…]\n" if self._received > LATEST_OUTPUT_BYTES else ""
        return cut + self._output[-LATEST_OUTPUT_BYTES:].decode(errors="replace")

    async def watch(self) -> None:
        """Return when the command and all that it started have ended."""
        assert self._process.stdout
        pipe, loop = self._process.stdout, asyncio.get_running_loop()
        started = time.monotonic()
        os.set_blocking(pipe.fileno(), False)
        loop.add_reader(pipe.fileno(), self._read, pipe.fileno())
        try:
            await self._wait_within_limits()
        finally:
            await finish_despite_stop(in_thread(self._ending.close))
            loop.remove_reader(pipe.fileno())
            self._read(pipe.fileno())
            pipe.close()
        self.verdict = self.verdict or self._kernel_verdict()
        # Measuring is slow with many files, and is done before the next command in any case.
        if time.monotonic() - started > WATCH_SECONDS or self._disk_at_start.free.size < AMPLE_FREE_BYTES:
            self.verdict = self.verdict or await in_thread(self._disk_verdict)

    def _read(self, descriptor: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if not (chunk := os.read(descriptor, 1 << 20)):
                asyncio.get_running_loop().remove_reader(descriptor)
                self._output_closed.set()
            self._received += len(chunk)
            self._output += chunk
            del self._output[:-KEPT_OUTPUT_BYTES]

    async def _wait_within_limits(self) -> None:
        started = measured = time.monotonic()
        disk = self._disk_at_start
        while not self.verdict and self._process.poll() is None:
            if self._output_closed.is_set():  # The command is probably just ending.
                await asyncio.sleep(min(WATCH_SECONDS, (time.monotonic() - started) / 20))
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._output_closed.wait(), WATCH_SECONDS)
            if time.monotonic() - started < WATCH_SECONDS:
                continue
            self.verdict = await in_thread(self._process_verdict, time.monotonic() - started)
            written = disk.disk_free - (await in_thread(shutil.disk_usage, self._cell.workspace)).free
            if time.monotonic() - measured > DISK_SECONDS or written > max(disk.free.size, 0):
                self.verdict = self.verdict or await in_thread(self._disk_verdict)
                measured = time.monotonic()

    def _disk_use(self) -> DiskUse:
        cell = self._cell
        sizes = [self._storage.measure(folder) for folder in (cell.workspace, cell.scratch)]
        held, rooms = sum(one.size for one in sizes), []
        if cell.packages and cell.installs:  # In a shared chat they can be another user's.
            installer = replace(self._storage, user=cell.packages.name)
            held += installer.measure(cell.packages).size
            rooms.append(installer.free_space())
        free = min([*rooms, self._storage.space_in(*sizes)])
        return DiskUse(held, sizes[0].largest_file, free, shutil.disk_usage(cell.workspace).free)

    def _kernel_limits(self, uid: int) -> dict[str, int]:
        """The kernel enforces these for each process. `watch` checks their sum."""
        # The kernel counts all of a user's threads, the host's among them, and none of root's.
        others = sum(p.threads for p in running_processes() if p.uid == uid) if uid else 0
        limits, disk = {"CORE": 0, "NPROC": others + 2 * MAX_PROCESSES}, self._disk_at_start
        # The largest file can still grow. With no space at all, reading and deleting still work.
        limits["FSIZE"] = disk.largest_file + disk.free.size if disk.free.size > 0 else 0
        return limits | ({"DATA": self._memory_mb << 20} if self._memory_mb > 0 else {})

    def _disk_verdict(self) -> str:
        """Blame a command for a full workspace only if it added to it, so that deleting works."""
        disk = self._disk_use()
        is_over = disk.free.size <= 0 and disk.held > self._disk_at_start.held + TIDYING_BYTES
        return f"reached {self._storage.describe(disk.free.limit)}" if is_over else ""

    def _process_verdict(self, seconds: float) -> str:
        memory, family = self._memory_mb << 20, family_of(self._process.pid)
        if sum(process.threads for process in family) > MAX_PROCESSES:
            return PROCESSES_REACHED
        if 0 < memory < memory_of(family, memory):
            return MEMORY_REACHED.format(self._memory_mb)
        if self._seconds and seconds > self._seconds:
            return f"was ended after {self._seconds} seconds (TOOL_TIMEOUT)"
        if self._received > MAX_OUTPUT_BYTES:
            return f"wrote more than {MAX_OUTPUT_BYTES:,} bytes of output"
        return ""

    def _kernel_verdict(self) -> str:
        """Guess from how a command failed which of the kernel's limits it has reached."""
        tail = self._output[-2_000:] if self.exit_code else b""
        preface = f"completed with exit code {self.exit_code}; it may have "
        if self._memory_mb > 0 and OUT_OF_MEMORY.search(tail):
            return preface + MEMORY_REACHED.format(self._memory_mb)
        was_refused = self._disk_at_start.free.size <= 0 and b"File too large" in tail
        if was_refused or self.exit_code in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            return f"reached {self._storage.describe(self._disk_at_start.free.limit)}"
        return preface + PROCESSES_REACHED if OUT_OF_PROCESSES.search(tail) else ""


# ==== tools/shell/own_programs.py: Running one of the pipe's own programs under limits, in a sandbox or outside.

PROGRAM_MEMORY = 1 << 30


@contextlib.asynccontextmanager
async def scratch_folder(state_dir: Path) -> AsyncIterator[Path]:
    folder = await in_thread(new_scratch_folder, state_dir)
    try:
        yield folder
    finally:
        await finish_despite_stop(in_thread(remove_folder, folder))


@dataclass(frozen=True, repr=False)
class OwnProgram:
    source: str
    confinement: Confinement
    largest_file: int
    variables: Mapping[str, str] | None = None
    check: Callable[[], None] = lambda: None  # It may block, and raises to end the program.

    async def run(self, *arguments: object, stdin: BinaryIO | None = None) -> tuple[int, str]:
        """Give the exit code, and the output or, after a failure, the errors."""
        program = [sys.executable, "-P", "-W", "ignore", "-c", self.source, *map(str, arguments)]
        try:
            process, *files = await finish_despite_stop(in_thread(self._start, program, stdin))
            started = time.monotonic()
            while process.poll() is None:
                await asyncio.sleep(min(DISK_SECONDS, (time.monotonic() - started) / 10 + 0.02))
                await in_thread(self.check)
            (file := files[bool(process.returncode)]).seek(0)
            return process.returncode, (await in_thread(file.read)).decode(errors="replace")
        finally:
            await finish_despite_stop(in_thread(self.confinement.resources.close))

    def _start(self, program: list[str], stdin: BinaryIO | None) -> tuple[subprocess.Popen[bytes], BinaryIO, BinaryIO]:
        self.confinement.open()
        resources, scratch = self.confinement.resources, str(self.confinement.cell.scratch)
        output, errors = (resources.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        plain = {"PATH": SYSTEM_PATH, "HOME": scratch, "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
        env = {**(self.variables or plain), "TMPDIR": scratch}
        limits = {"CORE": 0, "DATA": PROGRAM_MEMORY, "FSIZE": self.largest_file}
        streams = (stdin or subprocess.DEVNULL, output, errors)
        process = self.confinement.start(program, limits, env, streams)
        resources.enter_context(ending_with_server(process))
        return process, output, errors


# ==== tools/comparison.py: Comparing two texts within limits of time and memory. Stop ends a comparison.

COMPARISON_SECONDS = 10
LARGEST_COMPARISON = 12 * LARGEST_COMPARED_FILE  # Texts grow in UTF-8, and each line gets a sign.
# `difflib` can take minutes, and no thread can be ended. `diff` exits with 1 for a difference.
DIFF_PROGRAM = "import subprocess, sys; sys.exit(subprocess.call(['diff', '-U2', 'old', 'new']) not in (0, 1))"


async def compare_texts(state_dir: Path, old: bytes, new: bytes, language: str) -> list[str]:
    """Give the lines of a unified diff, without its header. A `ToolError` says why not."""
    if max(len(old), len(new)) > LARGEST_COMPARED_FILE:
        raise ToolError("The file is too large to compare.")
    try:
        async with asyncio.timeout(COMPARISON_SECONDS), scratch_folder(state_dir) as folder:
            for name, content in (("old", old), ("new", new)):
                text = await in_thread(decoded_text, "The file", content, language)
                await finish_despite_stop(in_thread((folder / name).write_text, text, "utf-8"))
            unconfined = Confinement(Cell(folder, folder))
            code, output = await OwnProgram(DIFF_PROGRAM, unconfined, LARGEST_COMPARISON).run()
    except TimeoutError:
        raise ToolError(f"The comparison was ended after {COMPARISON_SECONDS} seconds.") from None
    if code:
        raise ToolError(f"The comparison failed: {output.strip()[-200:]}")
    return await in_thread(lambda: output.replace("\r", "").split("\n")[2:-1])


# ==== tools/shell/seccomp.py: The system calls that no sandboxed command may make, refused through the system's
# libseccomp.

REFUSED_CALLS = (
    # These would get past this filter.
    *("io_uring_setup", "io_uring_enter", "io_uring_register"),
    # These reach other processes.
    *("ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_getfd", "kcmp"),
    *("ioprio_set", "migrate_pages", "move_pages", "perf_event_open"),
    # These would let users share data.
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd"),
    *("msgrcv", "msgctl", "mq_open", "mq_unlink", "keyctl", "add_key", "request_key"),
    # These would get past the rules on paths.
    *("inotify_add_watch", "fanotify_init", "open_by_handle_at", "unshare", "setns", "bpf"),
    *("userfaultfd", "syslog"),
)
ONLY_FOR_ITSELF = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr")
ATTRIBUTE_CALLS = ("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr")
OWNERS_CALLS = ("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat")
TIME_CALLS = ("utime", "utimes", "futimesat", "utimensat")
SESSION_CALLS = ("setsid", "setpgid")  # These are ignored, so no process leaves its group.
# libseccomp may not know these, such as fchmodat2. They have one number on every processor.
NEW_CALLS = range(451, 512)
FILE_FLAG_REQUESTS = (0x40086602, 0x401C5820)  # They are FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR.
NAMESPACE_FLAGS = (1 << 17, *(1 << bit for bit in range(25, 31)))  # They are CLONE_NEW*.
SECCOMP_ALLOW, SECCOMP_ERRNO = 0x7FFF0000, 0x00050000
NOT_EQUAL, EQUAL, GREATER, MASKED_EQUAL, LOW_32_BITS = 1, 4, 6, 7, 0xFFFFFFFF
AF_NETLINK, NOT_WRITING = 16, (os.O_RDONLY, 3)  # Mode 3 opens for neither reading nor writing.


class Comparison(ctypes.Structure):
    _fields_ = (("argument", c_uint), ("operator", c_int), ("first", c_uint64), ("second", c_uint64))


@cache
def call_filter(*ignored: str, has_own_network: bool = False, guards_truncation: bool = False) -> bytes:
    """Compile the filter. Ignored calls report success and do nothing, so programs carry on."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(SECCOMP_ALLOW))

    def add_rule(call: str | int, code: int, *when: Comparison) -> None:
        number = call if isinstance(call, int) else library.seccomp_syscall_resolve_name(call.encode())
        conditions = (Comparison * len(when))(*when)
        if library.seccomp_rule_add_array(rules, SECCOMP_ERRNO | code, number, len(when), conditions):
            raise OSError(f"libseccomp cannot filter {call}")

    def add_rules(code: int, *calls: str | int) -> None:
        for call in calls:
            add_rule(call, code)

    try:
        add_rules(errno.EPERM, *REFUSED_CALLS)
        # fallocate would fill a disk faster than its use is measured.
        add_rules(errno.ENOTSUP, *ATTRIBUTE_CALLS, "fallocate")
        add_rules(errno.ENOSYS, "clone3", "memfd_create", *NEW_CALLS)
        add_rules(0, *SESSION_CALLS, *(call for call in ignored if call != "utimensat"))
        if "utimensat" in ignored:
            # If setting a path's time to now seemed to work, `touch` would assume that it exists.
            to_now = Comparison(2, EQUAL, 0)
            add_rule("utimensat", errno.EPERM, Comparison(1, NOT_EQUAL, 0), to_now)
            add_rule("utimensat", 0, Comparison(1, EQUAL, 0), to_now)
            add_rule("utimensat", 0, Comparison(2, NOT_EQUAL, 0))
        for call in (*ONLY_FOR_ITSELF, "setpriority"):
            add_rule(call, errno.EPERM, Comparison(0, NOT_EQUAL, 0))
        add_rule("setpriority", errno.EPERM, Comparison(1, NOT_EQUAL, 0))
        # `timeout` signals the group that it believes it has made, which is the whole command.
        add_rule("kill", 0, Comparison(0, MASKED_EQUAL, LOW_32_BITS, 0))
        if has_own_network:  # A namespace does not hold the rarer families, such as AF_VSOCK.
            add_rule("socket", errno.EAFNOSUPPORT, Comparison(0, GREATER, AF_NETLINK))
        else:
            add_rule("socket", errno.EPERM)
            # A pair of datagram sockets can still send to a path.
            add_rule("socketpair", errno.EPERM, Comparison(1, MASKED_EQUAL, SOCK_DGRAM, SOCK_DGRAM))
        if guards_truncation:
            # Before version 3, Landlock lets these empty a file that they may not write.
            add_rule("truncate", errno.EPERM)
            add_rule("openat2", errno.ENOSYS)  # A filter cannot see its flags.
            mask = os.O_TRUNC | os.O_ACCMODE
            for (call, arg), mode in product((("open", 1), ("openat", 2)), NOT_WRITING):
                add_rule(call, errno.EPERM, Comparison(arg, MASKED_EQUAL, mask, os.O_TRUNC | mode))
        for request in FILE_FLAG_REQUESTS:
            add_rule("ioctl", errno.EPERM, Comparison(1, MASKED_EQUAL, LOW_32_BITS, request))
        for flag in NAMESPACE_FLAGS:
            add_rule("clone", errno.EPERM, Comparison(0, MASKED_EQUAL, flag, flag))
        with tempfile.TemporaryFile() as file:
            if library.seccomp_export_bpf(rules, file.fileno()):
                raise OSError("libseccomp could not write its filter")
            return os.pread(file.fileno(), 1 << 20, 0)
    finally:
        library.seccomp_release(rules)


# ==== tools/shell/visible_paths.py: What a confined command may read outside its workspace.

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/var/cache/fontconfig")
# Services keep passwords elsewhere in /etc.
PUBLIC_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "nsswitch.conf", "fonts"),
    *("mime.types", "localtime", "ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    # pip fails if it finds one of these and cannot read it.
    *("os-release", "debian_version", "lsb-release", "redhat-release", "alpine-release"),
)


def public_parts(folder: Path, private: list[Path]) -> Iterator[Path]:
    """Yield the folder or, if it holds a private path, everything beside that path."""
    real = folder.resolve()
    if not any(path.is_relative_to(real) for path in private):
        yield folder
    elif real not in private and not folder.is_symlink():
        for child in folder.iterdir():
            yield from public_parts(child, private)


@dataclass(frozen=True)
class VisiblePaths:
    paths: list[Path]
    links: dict[Path, str]  # On many systems /bin only points into /usr.
    is_whole: bool  # No folder had to be split round a private path.


def visible_paths(settings: Settings) -> VisiblePaths:
    """Find the system's programs and the server's Python. It blocks."""
    private = [path.resolve() for path in (*settings.private_paths, settings.pipe_dir) if path.exists()]
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    system = [Path(name) for name in SYSTEM_FOLDERS]
    links = {path: os.readlink(path) for path in system if path.is_symlink()}
    roots = [path for path in system if path not in links]
    python = {prefix / part for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg")}
    python |= {Path(site.getusersitepackages())} if site.ENABLE_USER_SITE else set()
    roots += [path for path in sorted(python) if not any(map(path.is_relative_to, system))]
    roots = [root for root in (*roots, *(Path("/etc", name) for name in PUBLIC_ETC)) if root.exists()]
    paths = [part for root in roots for part in public_parts(root, private) if part.exists()]
    return VisiblePaths(paths, links, paths == roots)


# ==== tools/shell/bubblewrap.py: The sandbox where the server may make namespaces: a command sees a small system of its
# own.

SLIRP_RESOLVER = "nameserver 10.0.2.3\n"
NETWORK_SECONDS = 10
TEMPORARY_FOLDERS = (Path("/tmp"), Path("/dev/shm"))


class Bubblewrap(Confinement):
    def __init__(self, cell: Cell, visible: VisiblePaths, path: str, *, network: bool) -> None:
        super().__init__(cell, has_network=network)
        self._visible, self._path, self._network = visible, path, network

    def open(self) -> None:
        line: list[object] = [*self._protect_devices()] if os.geteuid() == 0 else []
        line += [self._program("bwrap"), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        line += ["--setenv", "TMPDIR", "/tmp", "--chdir", self.cell.workspace, *self._mounts()]
        if self._network:
            resolver = self.resources.enter_context(tempfile.NamedTemporaryFile("w", buffering=1))  # noqa: SIM115
            resolver.write(SLIRP_RESOLVER)
            line += ["--share-net", "--ro-bind", resolver.name, "/etc/resolv.conf"]
            line = [*self._enter_network(), *line]
        # What is not bound lies in memory, where no limit would count it.
        for folder in (*self._mount_ancestors(), "/proc", "/dev", "/"):
            line += ["--remount-ro", folder]
        calls = self.filter_descriptor(call_filter(has_own_network=True))
        self.wrapper, self.plan = [*map(str, line), "--seccomp", str(calls)], {"filter": calls}

    def _mounts(self) -> list[object]:
        line: list[object] = ["--proc", "/proc", "--dev", "/dev"]
        for folder in TEMPORARY_FOLDERS:
            line += ["--bind", self.cell.scratch, folder]
        for folder in self._mount_ancestors():
            line += ["--tmpfs", folder]
        for link, target in self._visible.links.items():
            line += ["--symlink", target, link]
        for path in self._visible.paths:
            line += ["--ro-bind", path, path]
        for path in filter(None, (self.cell.workspace, self.cell.packages)):
            line += ["--bind" if path in self.cell.writable else "--ro-bind", path, path]
        return line

    def _mount_ancestors(self) -> set[Path]:
        """Give the folders directly in a command's /tmp under which something is mounted.

        Left writable, one could become a link that the next command's mounts would follow.
        """
        bound = filter(None, (self.cell.workspace, self.cell.packages, *self._visible.paths))
        return {top for path in bound for top in path.parents if top.parent in TEMPORARY_FOLDERS}

    def _program(self, name: str) -> str:
        if not (found := shutil.which(name, path=self._path)):
            raise OSError(f"{name} is not installed")
        return found

    def _protect_devices(self) -> list[object]:
        """Bubblewrap lends the server's own /dev/null and the like, whose mode root can change."""
        script = '"$0" -n -o remount,bind,ro /dev && exec "$@"'
        unshare, shell, mount = map(self._program, ("unshare", "sh", "mount"))
        return [unshare, "-Urm", shell, "-c", script, mount]

    def _start(self, *line: object) -> subprocess.Popen[bytes]:
        """Start a helper that ends when its input closes, and so also if the server dies."""
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        helper = subprocess.Popen(list(map(str, line)), env={}, stdin=pipe, stdout=pipe, stderr=nowhere)
        self.resources.enter_context(helper)
        self.resources.callback(helper.kill)
        assert helper.stdout
        is_ready = select.select([helper.stdout], [], [], NETWORK_SECONDS)[0]
        if not (is_ready and helper.stdout.read(1)):
            raise OSError(f"{line[0]} did not start")
        return helper

    def _enter_network(self) -> list[object]:
        """Makes a network for this reply that reaches all but the server's loopback."""
        holder = self._start(self._program("unshare"), "-Urn", self._program("sh"), "-c", "echo; read _")
        # slirp4netns reports on descriptor 3 that it is ready, and logs to descriptor 1.
        options = "--configure --disable-host-loopback --ready-fd 3 --exit-fd 0"
        slirp = f'exec "$0" {options} {holder.pid} tap0 3>&1 >&2'
        self._start(self._program("sh"), "-c", slirp, self._program("slirp4netns"))
        return [self._program("nsenter"), "--preserve-credentials", "-U", "-n", "-t", holder.pid]


# ==== tools/shell/landlock.py: The sandbox for a default container, which allows no namespaces.
#
# Landlock holds a command to its folders, seccomp refuses what Landlock does not govern, and where the server is root
# each reply's commands get a user id of their own.

CREATE_RULESET, ADD_RULE = 444, 445  # These system calls have one number on every processor.
ASK_VERSION, RULE_PATH_BENEATH, SCOPE_SOCKETS_AND_SIGNALS = 1, 1, 0b11
FS_EXECUTE, FS_WRITE, FS_READ, FS_LIST, FS_TRUNCATE = 1, 2, 4, 8, 1 << 14
FS_RIGHTS = {1: (1 << 13) - 1, 2: (1 << 14) - 1, 3: (1 << 15) - 1}  # The key is the version.
FS_MAKE_DEVICES = (1 << 6) | (1 << 11)
FS_ON_FILES = FS_EXECUTE | FS_WRITE | FS_READ | FS_TRUNCATE
GOVERNS_TRUNCATION, GOVERNS_SIGNALS = 3, 6  # These are versions of Landlock.
SHARED_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")
SANDBOX_UIDS = range(20_000, 60_000)  # A rootless container maps these too.
Identity = Literal["own uid", "own uid in private folders", "the server's uid"]


def system_call(number: int, *values: bytes | int | None) -> int:
    arguments = (ctypes.c_long(value) if isinstance(value, int) else value for value in values)
    if (result := ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)) < 0:
        raise OSError(f"Landlock: {os.strerror(ctypes.get_errno())}")
    return int(result)


def landlock_version() -> int:
    return system_call(CREATE_RULESET, None, 0, ASK_VERSION)


class Landlock(Confinement):
    """With "own uid in private folders", commands may pass folders such as /root that lie on the
    way to their own. Landlock still decides what they can open.
    """

    def __init__(self, cell: Cell, visible: VisiblePaths, identity: Identity, claims: Path) -> None:
        super().__init__(cell, has_network=False)
        self._visible, self._identity, self._claims = visible, identity, claims
        self._handed_at = 0

    def open(self) -> None:
        version = landlock_version()
        is_shared = self._identity == "the server's uid"
        if is_shared and version < GOVERNS_SIGNALS:
            raise OSError(f"this kernel's Landlock (version {version}) is too old")
        if not self._visible.is_whole:  # A rule for a folder covers all that is below it.
            raise OSError("DATA_DIR lies inside a system folder or the Python installation")
        keeps_dac = self._identity == "own uid in private folders"
        ignored = (*(OWNERS_CALLS if is_shared else ()), *(TIME_CALLS if is_shared or keeps_dac else ()))
        code = call_filter(*ignored, guards_truncation=version < GOVERNS_TRUNCATION)
        calls = self.filter_descriptor(code)
        plan = {"ruleset": self._ruleset(version), "filter": calls, "dac": int(keeps_dac)}
        if not is_shared:
            plan["uid"] = self._claim_uid()
            self.resources.callback(self._hand_over, plan["uid"], os.geteuid(), os.getegid())
        self.plan = plan

    def take_in_new_files(self) -> None:
        if uid := self.plan.get("uid"):
            self._hand_over(None, uid, uid)

    def _ruleset(self, version: int) -> int:
        scopes = SCOPE_SOCKETS_AND_SIGNALS if version >= GOVERNS_SIGNALS else 0
        governed = FS_RIGHTS[min(version, GOVERNS_TRUNCATION)]
        handled = struct.pack("QQQ", governed, 0, scopes)
        ruleset = system_call(CREATE_RULESET, handled, len(handled), 0)
        self.resources.callback(os.close, ruleset)
        readable = (*self._visible.paths, *map(Path, MACHINE_FACTS), *self.cell.folders)
        grants = dict.fromkeys(readable, FS_EXECUTE | FS_READ | FS_LIST)
        grants |= dict.fromkeys(map(Path, SHARED_DEVICES), FS_READ | FS_WRITE | FS_TRUNCATE)
        grants |= dict.fromkeys(self.cell.writable, ~FS_MAKE_DEVICES)
        for path in filter(Path.exists, grants):
            opened = os.open(path, os.O_PATH)
            try:
                granted = grants[path] & governed & (governed if path.is_dir() else FS_ON_FILES)
                rule = struct.pack("=Qi", granted, opened)
                system_call(ADD_RULE, ruleset, RULE_PATH_BENEATH, rule, 0)
            finally:
                os.close(opened)
        return ruleset

    def _claim_uid(self) -> int:
        """Picks a user id that no account has and no other reply holds, on any worker."""
        self._claims.mkdir(parents=True, exist_ok=True)
        accounts = {account.pw_uid for account in pwd.getpwall()}
        while True:
            uid = secrets.choice(SANDBOX_UIDS)
            claim = self.resources.enter_context((self._claims / f"uid-{uid}").open("wb"))
            if try_flock(claim.fileno()) and uid not in accounts:
                return uid

    def _hand_over(self, owner: int | None, uid: int, gid: int) -> None:
        """Changes the files' owner and follows no link. Between replies the server owns them."""
        if self._handed_at:  # chown moves each inode's time, which shows what a command changed.
            since = "@{}.{:09}".format(*divmod(self._handed_at, 10**9))
            found = find_files(self.cell.workspace, "-newerct", since, "-printf", "%P\\0")
            self.cell.touched.update(os.fsdecode(found).split("\0"))
        only = [f"--from={owner}"] if owner else []
        line = ["chown", "-hRP", *only, f"{uid}:{gid}", "--", *self.cell.writable]
        if complaint := subprocess.run(list(map(str, line)), capture_output=True).stderr:
            log.warning("Some files kept their owner: %r", complaint[:300])
        self._handed_at = self.cell.scratch.stat().st_ctime_ns  # chown does the workspace first.


# ==== tools/shell/environment.py: A command's variables, and its home folder.

# Matplotlib takes each character from the first of these that has it.
PLOT_FONTS = (
    *("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC"),
    *("WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
)


def libraries_in(prefix: Path) -> str:
    return sysconfig.get_path("purelib", "posix_prefix", {"base": str(prefix)})


def shell_environment(base: dict[str, str], cell: Cell, request: ChatRequest) -> dict[str, str]:
    """Give a command the server's Python and a private home, but none of the server's variables."""
    name = "".join(filter(str.isprintable, str(request.user.get("name") or "Agent")))
    variables: dict[str, object] = {
        "HOME": cell.workspace / HOME_FOLDER,
        "TMPDIR": cell.scratch,
        # A sandbox's user id has no account to take a name from.
        "USER": "agent",
        "BASH_FUNC_whoami%%": '() { command whoami 2>&- || echo "$USER"; }',
        "MPLBACKEND": "Agg",
        "PYTHONUNBUFFERED": 1,  # Otherwise a script shows nothing while it runs, or after Stop.
        **{f"GIT_{who}_NAME": name for who in ("AUTHOR", "COMMITTER")},
        "EMAIL": request.user.get("email") or "agent@localhost",
        "GIT_CONFIG_NOSYSTEM": 1,
        # Libraries start a thread, with its memory, for each of a large server's cores.
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), min(os.cpu_count() or 1, 4)),
    }
    # Where commands can only read the user's packages, their own installations go into their home.
    home = cell.workspace / HOME_FOLDER / ".local"
    prefixes = [*filter(None, [cell.packages]), home][:: 1 if cell.installs else -1]
    variables.update(PIP_PREFIX=prefixes[0], NPM_CONFIG_PREFIX=prefixes[0])
    variables["PYTHONPATH"] = os.pathsep.join(map(libraries_in, prefixes))
    variables |= {} if cell.installs else {"PIP_RETRIES": 0, "PIP_DISABLE_PIP_VERSION_CHECK": 1}
    path = [*(prefix / "bin" for prefix in prefixes), Path(sys.executable).parent, base["PATH"]]
    variables["PATH"] = os.pathsep.join(map(str, path))
    return base | {key: str(value) for key, value in variables.items()}


@cache
def plot_settings() -> bytes:
    """Give a matplotlibrc with only the installed fonts, since Matplotlib warns of missing ones."""
    fc_list = shutil.which("fc-list")
    installed = subprocess.run([fc_list, ":", "family"], capture_output=True).stdout if fc_list else b""
    fonts = [PLOT_FONTS[0], *(font for font in PLOT_FONTS[1:] if font.encode() in installed)]
    return f"font.family: {', '.join(fonts)}\n".encode()


def furnish_home(workspace: Path) -> None:
    files = {".config/matplotlib/matplotlibrc": plot_settings()}
    files |= dict.fromkeys((".gitignore", ".ignore"), b"*\n")  # They keep it out of git and grep.
    # In a venv, pip must install into that venv.
    leave_prefix = f"import os, sys\nif sys.prefix != {sys.prefix!r}: os.environ.pop('PIP_PREFIX', 0)"
    files[f"{libraries_in(Path('.local'))}/sitecustomize.py"] = leave_prefix.encode()
    for name, content in files.items():
        # It is there from an earlier reply, or the agent has put something else in its place.
        with contextlib.suppress(OSError, ToolError):
            save_inside(workspace, f"{HOME_FOLDER}/{name}", content)


# ==== tools/shell/reply_shell.py: One reply's shell: starting, reading and stopping its commands.

MAX_COMMANDS_PER_USER = 4  # This many run at once on one worker.
MAX_COMMANDS = 32
LONGEST_COMMAND_LINE = 120_000  # The kernel allows an argument 128 KiB.


class ReplyShell:
    def __init__(
        self,
        confine: Callable[[Cell], Confinement],
        settings: Settings,
        request: ChatRequest,
        storage: UserStorage,
        packages: Path | None = None,
        running: Counter[str] | None = None,
    ) -> None:
        self._running = Counter[str]() if running is None else running  # It counts by user.
        self._confine, self._settings, self._storage = confine, settings, storage
        self._request, self._packages = request, packages
        self._confinement: Confinement | None = None
        self._commands: dict[str, tuple[ShellCommand, asyncio.Task[None]]] = {}
        self.touched: set[str] = set()
        self._mark = uuid.uuid4().hex

    @property
    def is_running(self) -> bool:
        return any(not watching.done() for _, watching in self._commands.values())

    async def start(self, workspace: Path, command: str) -> str:
        """Give the command's id."""
        user = self._request.user_id
        if len(command.encode(errors="replace")) > LONGEST_COMMAND_LINE:
            raise ToolError(f"A command can have {LONGEST_COMMAND_LINE:,} bytes. Put it into a file.")
        if self._running[user] >= MAX_COMMANDS_PER_USER or self._running.total() >= MAX_COMMANDS:
            raise ToolError(
                f"The limit of commands running at once is reached ({MAX_COMMANDS_PER_USER} for a "
                f"user, {MAX_COMMANDS} for the server). Wait for one, or stop one."
            )

        async def launch() -> str:
            self._running[user] += 1
            try:
                running = await in_thread(self._spawn, workspace, well_formed(command))
            except BaseException:
                self._running[user] -= 1
                raise
            watching = asyncio.create_task(running.watch())
            watching.add_done_callback(lambda _: self._running.subtract([user]))
            self._commands[shell_id := str(len(self._commands))] = running, watching
            await asyncio.sleep(0)  # A task that is cancelled before it starts skips its `finally`.
            return shell_id

        return await finish_despite_stop(launch())

    async def read(self, shell_id: str, seconds: float) -> ToolOutput:
        """Give a command's output, once it has ended or `seconds` have passed."""
        command, watching = self._find(shell_id)
        await asyncio.wait([watching], timeout=max(seconds, 0))
        if not watching.done():
            state = "is still running. Use read_bash for more, or stop_bash"
        elif not watching.cancelled() and (error := watching.exception()):
            raise error
        else:
            state = command.verdict or f"completed with exit code {command.exit_code}"
        failed = watching.done() and bool(command.exit_code or command.verdict)
        return ToolOutput(f"{command.output}\n<shellId: {shell_id} {state}>".lstrip("\n"), failed=failed)

    def latest_output(self, shell_id: str) -> Callable[[], str]:
        return self._find(shell_id)[0].latest_output

    async def stop(self, shell_id: str) -> ToolOutput:
        await cancel_all([self._find(shell_id)[1]])
        return ToolOutput(f"<shellId: {shell_id} is stopped>")

    async def aclose(self) -> None:
        await cancel_all(watching for _, watching in self._commands.values())
        if self._confinement:
            await in_thread(self._confinement.resources.close)

    def _find(self, shell_id: str) -> tuple[ShellCommand, asyncio.Task[None]]:
        if shell_id not in self._commands:
            raise ToolError(f"There is no command {shell_id}. Commands end with the reply that started them.")
        return self._commands[shell_id]

    def temporary_folder(self, workspace: Path) -> Path:
        """Give the commands' $TMPDIR, and set up the sandbox if no command has yet. It blocks."""
        return self._opened(workspace).cell.scratch

    def _opened(self, workspace: Path) -> Confinement:
        if self._confinement:
            return self._confinement
        scratch = new_scratch_folder(self._settings.state_dir)
        confinement = self._confine(Cell(workspace, scratch, self._packages, touched=self.touched))
        with confinement.resources as resources:
            resources.callback(remove_folder, scratch)
            try_lock(resources, scratch)  # This holds off the sweep.
            if self._packages:
                self._packages.mkdir(parents=True, exist_ok=True)
            furnish_home(workspace)
            confinement.open()
            resources.callback(end_marked, self._mark)
            self._confinement, confinement.resources = confinement, resources.pop_all()
        return confinement

    def _spawn(self, workspace: Path, command: str) -> ShellCommand:
        confinement = self._opened(workspace)
        base = agent_environment(self._settings) | {COMMAND_MARK: self._mark}
        env = shell_environment(base, confinement.cell, self._request)
        return ShellCommand(command, env, confinement, self._settings, self._storage)


# ==== tools/shell/access.py: Who gets a shell, and which sandbox this server can hold it in.

Shell = Literal["none", "sandboxed", "confirmed", "unconfined"]
PROBE_SECONDS = 60
PROBE_PAUSES = (math.inf, 0, 10, 60)  # Each failure in a row delays the next probe longer.


@dataclass(frozen=True)
class Sandbox:
    kind: Literal["bubblewrap", "landlock", "landlock without a uid", "none"]
    confine: Callable[[Cell], Confinement] = Confinement
    network: bool = False
    problem: str = ""  # It says why no better kind works.


def wants_sandbox(access: str, *, is_admin: bool) -> bool:
    return access == "auto" or (access == "unconfined_admins" and not is_admin)


def decide_shell(access: str, request: ChatRequest, sandbox: Sandbox) -> Shell:
    if not wants_sandbox(access, is_admin=request.is_admin):
        return "none" if access == "off" else "unconfined"
    if sandbox.kind != "none":
        return "sandboxed"
    return "confirmed" if request.is_admin and request.has_browser else "none"


def possible_sandboxes(settings: Settings) -> Iterator[Sandbox]:
    """Yields the best kind first. It blocks."""
    visible, path = visible_paths(settings), agent_environment(settings)["PATH"]
    for network in dict.fromkeys((settings.admin.SANDBOX_NETWORK, False)):
        yield Sandbox("bubblewrap", partial(Bubblewrap, visible=visible, path=path, network=network), network)
    landlock = partial(Landlock, visible=visible, claims=settings.state_dir / "locks")
    if os.geteuid() == 0:
        yield Sandbox("landlock", partial(landlock, identity="own uid"))
        yield Sandbox("landlock", partial(landlock, identity="own uid in private folders"))
    yield Sandbox("landlock without a uid", partial(landlock, identity="the server's uid"))


async def sandbox_problem(sandbox: Sandbox, settings: Settings, folder: Path) -> str:
    """Says why the sandbox fails, by running a real command against a planted file."""
    canary, workspace = folder / "canary", folder / "workspace"
    script = (
        f"open({str(workspace / 'own')!r}, 'w'); import os, json; "
        f"os.listdir({sysconfig.get_path('purelib')!r}); print('works-' + str(6 * 7))"
    )
    hidden = shlex.quote(str(canary))
    command = f"{shlex.quote(sys.executable)} -c {shlex.quote(script)}; chmod 777 {hidden} 2>&-; cat {hidden} 2>&-"
    # This shell counts only its own commands, so that the probe runs also on a full server.
    storage = UserStorage(folder, folder, "probe")
    shell = ReplyShell(sandbox.confine, settings, ChatRequest({}), storage)
    try:
        async with contextlib.aclosing(shell):
            probe = await shell.start(workspace, command)
            output = (await shell.read(probe, PROBE_SECONDS)).text
    except OSError as error:
        return str(error)
    if "planted" in output or (await in_thread(canary.stat)).st_mode & 0o111:
        return "a command reached a file outside its workspace"
    if "works-42" in output:
        return ""
    return output.partition("<shellId")[0].strip()[-300:] or "no output"


async def find_sandbox(settings: Settings) -> Sandbox:
    def plant(folder: Path) -> None:
        folder.chmod(0o755)
        (folder / "workspace").mkdir()
        (folder / "canary").write_text("planted")

    # The result serves every chat, so no limit that one of them has set may spoil it.
    limits = ("COMMAND_MEMORY_MB", "WORKSPACE_MB", "TOOL_TIMEOUT")
    unlimited, problems = settings.admin.model_copy(update=dict.fromkeys(limits, 0)), list[str]()
    async with scratch_folder(settings.state_dir) as folder:
        await in_thread(plant, folder)
        for sandbox in await in_thread(lambda: list(possible_sandboxes(settings))):
            problem = await sandbox_problem(sandbox, Settings(unlimited, settings.data_dir), folder)
            if not problem:
                return replace(sandbox, problem="; ".join(problems[:1]))
            problems.append(problem)
    return Sandbox("none", problem="; ".join(dict.fromkeys(problems)))


class SandboxFinder:
    """Probes once for each set of the valves that matter, and again if it found nothing."""

    def __init__(self) -> None:
        self._found: dict[str, Sandbox] = {}
        self._failures: Counter[str] = Counter()
        self._probes: defaultdict[str, SharedTask[Sandbox]] = defaultdict(SharedTask)

    async def find(self, settings: Settings, *, again: bool = False) -> Sandbox:
        key = digest_of(str(settings.pipe_dir), settings.admin.SANDBOX_NETWORK, settings.admin.CUSTOM_ENV_VARS)
        probe, failures = self._probes[key], self._failures[key]
        pause = PROBE_PAUSES[min(failures, len(PROBE_PAUSES) - 1)]
        if again or key not in self._found or time.monotonic() - probe.started_at > pause:
            self._found[key] = found = await probe.join(lambda: find_sandbox(settings))
            self._failures[key] = failures + 1 if found.kind == "none" else 0
        return self._found[key]


# ==== tools/documents.py: Reading PDF, Word, Excel, PowerPoint and zip files, in the sandbox where there is one.

DOCUMENT_NAME = re.compile(r"\.(pdf|zip|(do[ct]|xl[st]|p[po]t|pps)[xmb]?|od[tsp])$", re.I)
DOCUMENT_SECONDS = 60
LARGEST_EXCERPT = 20_000_000  # This is in bytes, and includes the images.
DOCUMENT_READER = r'''"""Reads the document on its input, and prints some of its lines and images as JSON.

Its arguments are the first and the last line, a page, and the most characters to give.
"""

import base64
import csv
import datetime
import io
import itertools
import json
import posixpath
import re
import sys
import time
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import unescape
from importlib.util import find_spec
from typing import Any

Lines = Iterator[str | Callable[[], str]]  # A function stands for an image, and draws it.
Parts = dict[str, bytes]
MOST_IMAGES, IMAGE_PIXELS, COUNTING_SECONDS, SCAN_CHARACTERS = 4, 1600, 2, 100
LISTED_FORMULAS, LARGEST_ZIP_MEMBER = 20, 200_000
WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
OLD_OFFICE = b"\xd0\xcf\x11\xe0"
GRAPHICS = {"chart": "Chart", "chartex": "Chart", "diagram": "SmartArt", "ole": "Embedded object"}
ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
TWO_COLUMNS = re.compile(r"^ *(\S+ {1,4}){4,}\S+ {5,}(\S+ {1,4}){4,}\S+$")
NO_RENDERER = "[No image: the server lacks pypdfium2. /doctor tells an admin how to add it.]"
LOCKED = "it is locked with a password. Ask for a copy without one"


class Unreadable(Exception):
    pass


def chosen(items: Iterable[Any], page: str) -> list[tuple[int, Any]]:
    """The page is a number or a sheet's name. Without one, all are chosen."""
    numbered = list(enumerate(items, 1))
    found = [one for one in numbered if str(one[0]) == page]
    found = found or [one for one in numbered if one[1] == page]
    if page and not found:
        raise Unreadable(f"page must be from 1 to {len(numbered)}")
    return found or numbered


def csv_line(cells: Iterable[object]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n").rstrip(",")


def xml(content: bytes) -> Any:
    from lxml import etree

    return etree.fromstring(content, etree.XMLParser(resolve_entities=False))


def text_in(element: Any) -> str:
    return "".join(part.text or "" for part in element.iter("{*}t"))


def unread(graphic: Any) -> str:
    """Names a picture, a chart or the like, with its alternative text."""
    data = graphic.find(".//{*}graphicData")
    kind = "" if data is None else data.get("uri", "").rpartition("/")[2]
    words = " ".join(graphic.xpath(".//@descr")[:1])
    return f"[{GRAPHICS.get(kind, 'Picture')}, not read{words and ': '}{words}]"


def office_parts(archive: zipfile.ZipFile) -> Parts:
    """Read the XML parts, and make Strict files, slide shows and templates look like usual ones."""
    parts = dict.fromkeys(archive.namelist(), b"")
    for name in (name for name in parts if name.endswith((".xml", ".rels"))):
        usual = rb"//schemas.openxmlformats.org/\1/2006/"
        parts[name] = re.sub(rb"//purl\.oclc\.org/ooxml/(\w+)/", usual, archive.read(name))
    types = parts["[Content_Types].xml"]
    parts["[Content_Types].xml"] = re.sub(rb"(presentation)ml\.\w+\.main", rb"\1ml.\1.main", types)
    return parts


def packed(parts: Parts) -> io.BytesIO:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file


def related(parts: Parts, name: str, *kinds: str) -> Iterator[str]:
    folder, base = posixpath.split(name.lstrip("/"))
    for link in xml(parts.get(posixpath.join(folder, "_rels", f"{base}.rels"), b"<none/>")):
        if link.get("Type").rpartition("/")[2] in kinds:
            yield posixpath.normpath(posixpath.join(folder, link.get("Target"))).lstrip("/")


def word_value(element: Any, path: str) -> Any:
    found = element.find("/".join(WORD + step for step in path.split("/")))
    return None if found is None else found.get(f"{WORD}val", "on")


def word_run(text: str) -> Any:
    run = xml(f'<r xmlns="{WORD[1:-1]}"><t/></r>'.encode())
    run[0].text = text
    return run


def number_paragraphs(body: Any, styles: Any, numbering: Any) -> None:
    """Writes out the numbers that Word computes, because a contract refers to them."""
    by_style = {style.get(f"{WORD}styleId"): style for style in styles}
    abstract = {item.get(f"{WORD}abstractNumId"): item for item in numbering}
    lists = {item.get(f"{WORD}numId"): item for item in numbering.iter(f"{WORD}num")}
    counters: dict[str, dict[int, int]] = {}
    for paragraph in body.iter(f"{WORD}p"):
        sources = [paragraph, by_style.get(word_value(paragraph, "pPr/pStyle"), paragraph)]
        sources.append(by_style.get(word_value(sources[1], "basedOn"), paragraph))
        list_id, depth = (
            next(filter(None, (word_value(s, f"pPr/numPr/{name}") for s in sources)), "0")
            for name in ("numId", "ilvl")
        )
        if list_id not in lists or word_value(paragraph, "pPr/rPr/del"):
            continue
        family, depth = word_value(own := lists[list_id], "abstractNumId"), int(depth)
        found = (*abstract.get(family, own).iter(f"{WORD}lvl"), *own.iter(f"{WORD}lvl"))
        if depth not in (levels := {int(level.get(f"{WORD}ilvl")): level for level in found}):
            continue
        counts = {n: count for n, count in counters.get(family, {}).items() if n <= depth}
        for restart in own.findall(f"*[@{WORD}ilvl='{depth}']/{WORD}startOverride"):
            counts[depth] = int(restart.get(f"{WORD}val")) - 1
            restart.getparent().remove(restart)
        label = word_value(levels[depth], "lvlText") or ""
        for n in (n for n in levels if n <= depth):
            start, form = int(word_value(levels[n], "start") or 0), word_value(levels[n], "numFmt")
            count = counts[n] = counts[n] + (n == depth) if n in counts else start
            letter = chr(ord("a") + (count - 1) % 26) * ((count + 25) // 26)
            roman = "x" * (count // 10) + ROMAN_UNITS[count % 10]
            forms = {"lowerLetter": letter, "upperLetter": letter.upper()}
            forms |= {"lowerRoman": roman, "upperRoman": roman.upper()}
            label = label.replace(f"%{n + 1}", forms.get(form, str(count)))
        counters[family] = counts
        is_bullet = word_value(levels[depth], "numFmt") == "bullet"
        paragraph.insert(0, word_run(f"{'  ' * depth}{'-' if is_bullet else label} "))


def spell_out(root: Any) -> None:
    """Puts text in the place of what mammoth would drop in silence."""
    from lxml import etree

    etree.strip_elements(root, "{*}Fallback")
    etree.strip_tags(root, "{*}AlternateContent", "{*}Choice", f"{WORD}fldSimple", f"{WORD}ruby")
    etree.strip_tags(root, f"{WORD}rubyBase", f"{WORD}dir", f"{WORD}bdo", "{*}oMathPara")
    for part in reversed(list(root.iter("{*}drawing", "{*}pict", "{*}object", "{*}oMath"))):
        if boxes := part.findall(f".//{WORD}txbxContent"):
            part.tag, part[:] = f"{WORD}pict", boxes
        elif part.tag.endswith("oMath"):
            symbols = " ".join(symbol.text or "" for symbol in part.iter("{*}t"))
            part.getparent().replace(part, word_run(f"[Equation, layout not read: {symbols}]"))
        else:
            part.getparent().replace(part, word_run(unread(part)))
    for part in list(root.iter(f"{WORD}altChunk")):
        part.tag, part[:] = f"{WORD}p", [word_run("[Embedded document, not read]")]
    for run in list(root.iter(f"{WORD}r")):
        if word_value(run, "rPr/vanish") in ("on", "1", "true") and text_in(run):
            run[:] = word_run("[Hidden text, not read]")


def read_word(parts: Parts, main: str) -> Lines:
    import mammoth
    from lxml import etree

    if re.search(rb"<\w+:(ins|del|moveTo) ", parts[main]):
        yield "[It has tracked changes. This is the text with all of them accepted.]"
    body = xml(parts[main]).find(f"{WORD}body")
    for kind in ("header", "footer"):
        for margin in (xml(parts[name]) for name in related(parts, main, kind)):
            if text_in(margin) or margin.find(".//{*}drawing") is not None:
                etree.strip_tags(margin, f"{WORD}hyperlink")  # The body lacks their targets.
                etree.SubElement(body, f"{WORD}p").append(word_run(f"## Page {kind}"))
                body.extend(margin)
    spell_out(body)
    for styles, numbering in itertools.product(
        related(parts, main, "styles"), related(parts, main, "numbering")
    ):
        number_paragraphs(body, xml(parts[styles]), xml(parts.pop(numbering)))
    parts[main] = etree.tostring(body.getparent())
    for name in related(parts, main, "footnotes", "endnotes", "comments"):
        spell_out(notes := xml(parts[name]))
        parts[name] = etree.tostring(notes)
    plain = "comment-reference => sup\nb =>\ni =>\nr[style-name='Strong'] =>"
    html = mammoth.convert_to_html(packed(parts), style_map=plain, include_embedded_style_map=False)
    # Tables, links and struck text keep their tags, less those that HTML does not need.
    text = re.sub(r'<li id="(\w+)-(\d+)">', r"[\1 \2] ", html.value)
    text = re.sub(r'<a href="#((?:foot|end)note)-(\d+)".*?</a>', r"[\1 \2]", text)
    text = re.sub(r' ?<a href="#\w+-ref-\d+">↑</a>', "", text)
    text = re.sub(r'<a (?:href="#|id=)[^>]*>(.*?)</a>', r"\1", text)
    text = re.sub(r"<h(\d)>", lambda heading: "#" * int(heading[1]) + " ", text)
    text = re.sub(r"(</p>)?</t[dh]>|<p>|</?(ol|li|dl|dd|thead|tbody)>|<dt[^>]*>", "", text)
    yield unescape(re.sub(r"</(p|h\d|tr|dt)>|<br />|(?<=</table>)", "\n", text)).rstrip()


def cell_text(value: Any, number_format: str) -> str:
    """A number keeps all its digits, but a percentage and a code such as 00123 look as shown."""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    if "%" in re.sub(r'"[^"]*"|[\\_].', "", number_format):
        return f"{value * 100:.15g}%"
    return f"{value:.15g}".zfill(0 if number_format.strip("0") else len(number_format))


def sheet_rows(values: Any, formulas: Any) -> Lines:
    listed, empty_rows = [], 0
    for sheet in filter(None, (values, formulas)):
        sheet.reset_dimensions()  # Many programs state a wrong size.
    for row, sources in itertools.zip_longest(values.rows, formulas.rows if formulas else ()):
        cells = [cell_text(cell.value, cell.number_format or "") for cell in row]
        for place, source in enumerate(sources or ()):
            if source.data_type == "f":
                formula, stored = str(getattr(source.value, "text", source.value)), row[place]
                listed.append(f"{source.coordinate} {formula}")
                # A program that does not calculate stores no value, or a zero.
                if stored.data_type == "n" and not stored.value:
                    cells[place] = f"0 [{formula}]" if cells[place] else formula
        if any(cells):
            yield from [""] * empty_rows + [csv_line(cells)]
        empty_rows = 0 if any(cells) else empty_rows + 1
    if listed:
        yield f"[Formulas: {len(listed)}, starting with {'; '.join(listed[:LISTED_FORMULAS])}]"


def read_workbook(parts: Parts, page: str) -> Lines:
    import openpyxl

    file = packed(parts)
    values = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    formulas = openpyxl.load_workbook(file, read_only=True, keep_links=False)
    yield f"[Sheets: {csv_line(values.sheetnames)}]"
    for _, name in chosen(values.sheetnames, page):
        sheet = values[name]
        yield f"## Sheet {name}" + ("" if sheet.sheet_state == "visible" else " (hidden)")
        if sheet in values.chartsheets:
            yield "[Chart, not read]"
            continue
        part = sheet._worksheet_path
        yield from sheet_rows(sheet, re.search(rb"[<:]f[ >]", parts[part]) and formulas[name])
        if merged := re.findall(rb'mergeCell ref="([\w:]+)"', parts[part]):
            yield f"[Merged cells: {b' '.join(merged).decode()}]"
        for extra in (xml(parts[name]) for name in related(parts, part, "comments", "drawing")):
            for note in extra.iter("{*}comment"):
                yield f"[Comment on {note.get('ref')}: {text_in(note)}]"
            yield from map(unread, extra.iter("{*}graphicFrame", "{*}pic"))
            yield from filter(None, map(text_in, extra.iter("{*}p")))


def read_old_workbook(content: bytes, page: str) -> Lines:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=sys.stderr)

    def shown(cell: Any) -> str:
        value, form = cell.value, book.format_map.get(book.xf_list[cell.xf_index].format_key)
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(value, book.datemode)
            value = moment.time() if value < 1 else moment
        elif cell.ctype in (xlrd.XL_CELL_BOOLEAN, xlrd.XL_CELL_ERROR):
            is_error = cell.ctype == xlrd.XL_CELL_ERROR
            value = xlrd.error_text_from_code[value] if is_error else bool(value)
        return cell_text(value, form.format_str if form else "")

    yield f"[Sheets: {csv_line(book.sheet_names())}. Charts and pictures in .xls are not read.]"
    for _, name in chosen(book.sheet_names(), page):
        sheet = book.sheet_by_name(name)
        yield f"## Sheet {sheet.name}" + (" (hidden)" if sheet.visibility else "")
        yield "\n".join(csv_line(map(shown, row)) for row in sheet.get_rows()).rstrip()
        for (row, column), note in sheet.cell_note_map.items():
            yield f"[Comment on {xlrd.cellname(row, column)}: {note.text}]"


def read_shapes(shapes: Any) -> Lines:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from read_shapes(shape.shapes)
        elif getattr(shape, "has_table", False):
            yield from (csv_line(cell.text for cell in row.cells) for row in shape.table.rows)
        elif shape.has_text_frame:
            lines = ("  " * line.level + line.text for line in shape.text_frame.paragraphs)
            yield from (line.replace("\v", "\n") for line in lines if line.strip())
        elif not hasattr(shape, "begin_x"):  # A connector is only a line.
            yield unread(shape.element)


def read_slides(parts: Parts, page: str) -> Lines:
    import pptx

    for number, slide in chosen(pptx.Presentation(packed(parts)).slides, page):
        yield f"## Slide {number}" + (" (hidden)" if slide.element.get("show") == "0" else "")
        yield from read_shapes(slide.shapes)
        for newer in slide.element.iterfind(".//{*}spTree//{*}Choice"):
            yield f"[Equation or other object, layout not read: {text_in(newer)}]"
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text:
            yield f"Notes: {notes.text}"
        for link in slide.part.rels.values():
            if link.reltype.endswith("/comments"):
                for comment in xml(link.target_part.blob).iter("{*}cm"):
                    yield f"[Comment: {' '.join(comment.itertext())}]"


def page_image(content: bytes, number: int) -> str:
    import pypdfium2

    document = pypdfium2.PdfDocument(content)
    document.init_forms()
    page, file = document[number - 1], io.BytesIO()
    page.render(IMAGE_PIXELS / max(page.get_size())).to_pil().convert("RGB").save(file, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def page_text(page: Any) -> str:
    """The layout keeps a table's columns, but it mixes columns of prose and loses rotated text."""
    plain = page.extract_text() if "/Contents" in page else ""
    layout = plain and page.extract_text(extraction_mode="layout")
    lines = [line for line in layout.split("\n") if line]
    is_prose = sum(bool(TWO_COLUMNS.search(line)) for line in lines) > max(len(lines) / 3, 5)
    is_whole = len("".join(layout.split())) >= len("".join(plain.split()))
    # Only a line with a wide gap needs its spaces. In others they come from justifying.
    lines = [line if "   " in line else " ".join(line.split()) for line in lines]
    text = "\n".join(lines) if is_whole and not is_prose else plain
    return re.sub("[ﬀ-ﬆ]", lambda ligature: unicodedata.normalize("NFKD", ligature[0]), text)


def read_pdf(content: bytes, wanted: str) -> Lines:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable(LOCKED)
    yield f"[Pages: {len(reader.pages)}. Drawings are not read; give page to see one as an image.]"
    for name, field in (reader.get_fields() or {}).items():
        if "/FT" in field:
            yield f"[Form field {name}: {str(field.value or '').removeprefix('/')}]"
    for number, page in chosen(reader.pages, wanted):
        yield f"## Page {number}"
        yield (text := page_text(page))
        for note in (item.get_object() for item in page.annotations or ()):
            if "/Contents" in note:
                yield f"[Comment: {note['/Contents']}]"
        pictures, length = len(page.images), len("".join(text.split()))
        if wanted or not length or (pictures and length < SCAN_CHARACTERS):
            yield partial(page_image, content, number) if find_spec("pypdfium2") else NO_RENDERER
        elif pictures:
            yield f"[Pictures on this page, not read: {pictures}]"


def read_zip(archive: zipfile.ZipFile) -> Lines:
    yield from (f"{item.filename} ({item.file_size} bytes)" for item in archive.infolist())
    for item in (item for item in archive.infolist() if item.file_size):
        if item.flag_bits & 1:
            raise Unreadable(LOCKED)
        content = archive.read(item) if item.file_size < LARGEST_ZIP_MEMBER else b"\0"
        try:
            text = "" if b"\0" in content else content.decode()
        except UnicodeDecodeError:
            text = ""
        yield f"## {item.filename}\n{text or '[Not read here. Unpack it to view it.]'}"


def read_any(content: bytes, page: str) -> Lines:
    """The content decides, because a file's suffix is often wrong."""
    if content.startswith(OLD_OFFICE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise Unreadable(LOCKED)
        if any(f"{name}Document".encode("utf-16-le") in content for name in ("Word", "Point ")):
            raise Unreadable("it has the format of Office 2003. Ask for a .docx or .pptx")
        return read_old_workbook(content, page)
    if not content.startswith(b"PK"):
        return read_pdf(content, page)
    archive = zipfile.ZipFile(io.BytesIO(content))
    parts = office_parts(archive) if "[Content_Types].xml" in archive.namelist() else {}
    main = next(related(parts, "", "officeDocument"), "") if parts else ""
    if main.startswith("word/"):
        return read_word(parts, main)
    if main.endswith(".bin"):
        raise Unreadable("it is a binary workbook. Ask for an .xlsx, or use pyxlsb")
    if main.startswith("xl/"):
        return read_workbook(parts, page)
    if "mimetype" in archive.namelist() and "content.xml" in archive.namelist():
        raise Unreadable("it has LibreOffice's own format. Ask for a .docx, .xlsx or .pptx")
    return read_slides(parts, page) if main.startswith("ppt/") else read_zip(archive)


def cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"the server lacks the library {error.name}. /doctor tells an admin how to add it"
    if isinstance(error, MemoryError):
        return "it unpacks to more than fits into memory"
    if isinstance(error, Unreadable):
        return str(error)
    if "encrypted" in str(error):  # xlrd has one class for all its errors.
        return LOCKED
    return f"it is damaged or incomplete ({repr(error)[:200]})"


def excerpt(first: int, last: int, page: str, room: int) -> tuple[str, list[str]]:
    lines: list[str] = []
    images: list[str] = []
    number, shown_to, deadline = 0, 0, float("inf")
    try:
        for item in read_any(sys.stdin.buffer.read(), page):
            for line in ["[It is given as an image.]"] if callable(item) else item.split("\n"):
                number += 1
                if number < first or shown_to:
                    continue
                if (lines and len(line) > room) or number > last > 0 or len(images) == MOST_IMAGES:
                    shown_to, deadline = number - 1, time.monotonic() + COUNTING_SECONDS
                    continue
                images += [item()] if callable(item) else []
                lines.append(line if len(line) <= room else f"{line[:room]} [The line goes on.]")
                room -= len(line) + 1
            if time.monotonic() > deadline:
                break
    except Exception as error:  # The libraries raise anything on a damaged file.
        if not lines:
            sys.exit(cause(error))
        lines.append(f"[The rest cannot be read: {cause(error)}.]")
    if shown_to and shown_to != last:
        total = f"{'over ' * (time.monotonic() > deadline)}{number:,}"
        lines.append(f"[It has {total} lines. Use view_range [{shown_to + 1}, -1] for more.]")
    return "\n".join(lines), images


if __name__ == "__main__":
    first, last, page, room = sys.argv[1:]
    print(json.dumps(excerpt(int(first), int(last), "" if page == "0" else page, int(room))))
'''


class View(BaseModel):
    path: str
    view_range: list[int] = Field(default_factory=list)
    page: int | str = 0  # Models also give a sheet by its name.
    encoding: str = ""

    @property
    def lines(self) -> list[int]:
        first, last, *_ = *(self.view_range or [1]), -1
        return [max(first, 1), last]


def is_document(root: Path, path: str) -> bool:
    """Many systems export HTML or CSV under an Office file's name, and that is text. It blocks."""
    if not DOCUMENT_NAME.search(path):
        return False
    with read_inside(root, path) as file:
        return file.read(2) in (b"PK", b"\xd0\xcf") or path.lower().endswith(".pdf")


async def read_document(root: Path, given: View, sandbox: Sandbox, state_dir: Path) -> ToolOutput:
    async with scratch_folder(state_dir) as folder:
        reader = OwnProgram(DOCUMENT_READER, sandbox.confine(Cell(folder, folder)), LARGEST_EXCERPT)
        try:
            with await in_thread(read_inside, root, given.path) as file:
                async with asyncio.timeout(DOCUMENT_SECONDS):
                    code, output = await reader.run(*given.lines, given.page, LONGEST_RESULT, stdin=file)
        except TimeoutError:
            code, output = 1, f"it took more than {DOCUMENT_SECONDS} seconds"
    if code:
        cause = output.strip().rpartition("\n")[2] or "the reader crashed"
        raise ToolError(f"{given.path} cannot be read: {cause}.")
    text, images = await in_thread(json.loads, output)
    return ToolOutput(str(text) or "It holds no text there.", tuple(map(str, images)))


# ==== tools/excerpts.py: The excerpts that the host's retrieval puts beside attachments which the agent can read.

EXCERPT_LEFT_OUT = "This file is on your computer. Read it there."


def is_read_as_file(source: Json, uploads: Iterable[str]) -> bool:
    """Tell whether the agent reads this file itself. Audio and full-context files stay inline."""
    file = as_object(source.get("source"))
    stem, suffix = safe_name(as_text(file.get("name")))
    is_text = (mimetypes.guess_type(f"a{suffix}")[0] or "").startswith("text/")
    copy_name = re.compile(rf"{re.escape(stem)}( \(\d+\))?{re.escape(suffix)}")
    return (
        file.get("type") == "file"
        and file.get("context") != "full"
        and (is_text or suffix.lower() == ".json" or bool(DOCUMENT_NAME.search(suffix)))
        and any(map(copy_name.fullmatch, uploads))
    )


def without_excerpts(text: str, request: ChatRequest, uploads: Iterable[str]) -> str:
    """Take out what the host's retrieval has copied from attachments. It mangles tables."""
    sources = as_objects(request.metadata.get("sources"))
    copied = [source for source in sources if is_read_as_file(source, uploads)]
    asked = as_text(request.metadata.get("base_user_prompt"))
    if copied and copied == sources and asked and text.endswith(asked):
        return asked
    for excerpt in (excerpt for source in copied for excerpt in source.get("document") or ()):
        text = text.replace(f">{excerpt}</source>", f">{EXCERPT_LEFT_OUT}</source>")
    return text


# ==== tools/file_links.py: Turning the paths that the model links into addresses that the reader can open.

LINK_TARGET = re.compile(
    r"\]\((?P<target><[^<>\n]{1,500}>|(?:[^()\n]|\([^()\n]{0,50}\)){1,500})\)"
    r"|\](\([^\n]{0,500})?\Z"  # The rest of this one may still come.
)
# Models write a path as the computers that they were trained on had it.
PATH_SCHEME = re.compile(r"(sandbox|file|attachment|computer):(//)?", re.I)
FOREIGN_ROOT = re.compile(r"^/+(mnt/data/|workspace/)?")
WEB_ADDRESS = re.compile(r"[a-z][a-z0-9+]{1,20}:|//|#|www\.|/(api|static)/|/[^.]*$|[./]*$", re.I)
MOST_LINKS = 50
NO_PICTURE = "/api/v1/files/missing/content"  # For a bare path the page would show its own logo.


def linked_path(target: str) -> str:
    """Give "" for a link that does not lead to the agent's computer."""
    target = re.sub(r' +"[^"]*"$', "", target).strip("<> ")
    if scheme := PATH_SCHEME.match(target):
        target = target[scheme.end() :]
    return "" if WEB_ADDRESS.match(target) else unquote(re.sub(r"#[\w=-]*$|:\d+$", "", target))


def open_code_mark(markdown: str, opening: str) -> str:
    """Give the mark of the code that is still open after the text, given the one before it."""
    for mark in re.findall("`+|~~~+", markdown):
        opening = "" if mark == opening else opening or mark
    return opening


class FileLinks:
    """It passes one answer on to the reply, and holds it back while a linked file is stored."""

    def __init__(self, reply: Reply, store: Callable[[str], Awaitable[StoredFile]]) -> None:
        self._reply, self._store = reply, store
        self._shown, self._held = list[str](), ""
        self._scanned, self._code_mark = 0, ""  # Each shown piece is scanned for code only once.
        self._storing: asyncio.Task[None] | None = None
        self._urls: dict[str, str] = {}

    def thinking(self, text: str) -> None:
        self._reply.thinking(text)

    def text(self, text: str) -> None:
        self._held += text
        while not self._storing and (link := LINK_TARGET.search(self._held)):
            self._pass_on(link.start())
            if not link["target"]:
                return
            self._code_mark = open_code_mark("".join(self._shown[self._scanned :]), self._code_mark)
            self._scanned = len(self._shown)
            if not self._code_mark and (path := linked_path(link["target"])):
                self._storing = asyncio.create_task(self._replace(link, path))
            else:
                self._pass_on(len(link[0]))
        if not self._storing:
            self._pass_on(len(self._held))

    async def finish(self, written: str) -> str:
        """Give the answer as the chat has it."""
        while self._storing:
            await self._storing
        self._pass_on(len(self._held))
        return "".join(self._shown) if self._urls else written

    async def aclose(self) -> None:
        await cancel_all([self._storing] if self._storing else [])
        self._pass_on(len(self._held))

    def _pass_on(self, length: int) -> None:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            self._shown.append(text)
            self._reply.text(text)

    async def _replace(self, link: re.Match[str], path: str) -> None:
        if path not in self._urls and len(self._urls) < MOST_LINKS:
            self._urls[path] = await self._url(path)
        is_picture = path.lower().endswith(IMAGE_SUFFIXES)
        target = f"]({self._urls.get(path) or (NO_PICTURE if is_picture else link['target'])})"
        self._held, self._storing = target + self._held[len(link[0]) :], None
        self._pass_on(len(target))
        self.text("")

    async def _url(self, path: str) -> str:
        for reading in dict.fromkeys([path, FOREIGN_ROOT.sub("", path)]):
            try:
                return (await self._store(reading)).url
            except (ToolError, OSError) as error:
                detail = error.strerror if isinstance(error, OSError) else error
        if PurePosixPath(path).suffix:
            self._reply.notice(Text(Say.no_download, name=path, detail=detail))
        return ""


# ==== tools/text_files.py: Text as people save it: in other encodings than UTF-8, and with mixed line endings.
#
# The runtime's tools know only UTF-8. Everything here blocks.

LARGEST_TEXT = 50_000_000


@dataclass(frozen=True, repr=False)
class TextFile:
    path: str
    content: bytes
    encoding: str

    @classmethod
    def read(cls, root: Path, path: str, language: str, chosen: str) -> TextFile:
        with read_inside(root, path) as file:
            content = file.read(LARGEST_TEXT) + file.readline(LARGEST_TEXT)
        return cls(path, content, encoding_of(path, content, language, chosen))

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, errors="replace")

    @property
    def note(self) -> str:
        cut = " Only its first 50 MB are read." if len(self.content) >= LARGEST_TEXT else ""
        return "" if self.encoding == "utf-8" else f"[{self.path} is in {self.encoding}.{cut}]\n"

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            lacked = text[error.start]
            raise ToolError(f"{self.path} is in {self.encoding}, which has no {lacked}.") from None


def with_endings_of(old: str, new: str) -> str:
    """The runtime's apply_patch gives all lines one ending, and drops a last empty line."""
    before, after = (io.StringIO(text, newline="").readlines() for text in (old, new))
    after += [line for line in before[-1:] if not line.strip("\r\n")]
    bare = [[line.rstrip("\r\n") for line in lines] for lines in (before, after)]
    if 0 < old.count("\r\n") < old.count("\n"):
        for _, start, end, first, last in difflib.SequenceMatcher(a=bare[0], b=bare[1]).get_opcodes():
            for source, target in zip(range(start, end), range(first, last), strict=False):
                ending = before[source][len(bare[0][source]) :]
                if ending and after[target] != bare[1][target]:
                    after[target] = bare[1][target] + ending
    return "".join(after)


# ==== tools/runtime_files.py: The runtime's tools for viewing, searching and editing, made to work on text in any
# encoding.

UPDATED_FILE = re.compile(r"\*\*\*\s*Update File:(.*)(?:\n\*\*\*\s*Move to:(.*))?((?:\n(?!\*\*\*).*)*)", re.I)
# In UTF-8, no continuation byte follows ASCII, and one follows each leading byte.
NOT_UTF8 = r"(?-u)(^|[\x00-\x7F])[\x80-\xC1]|[\xC2-\xFF]([^\x80-\xBF]|$)"
NO_MATCHES = "No matches found."
MOST_CONVERTED_FILES = 100
GUESS_NOTE = "[If letters look wrong, view it with another encoding, such as cp1250.]\n"


def reason_to_refuse(root: Path, paths: list[str]) -> str:
    return "" if all_inside(root, paths) else OUTSIDE_WORKSPACE


@dataclass(repr=False)
class RuntimeFiles:
    """Each call is held to the folder `root`, and its paths have been checked."""

    open_session: Callable[[Path, PathCheck], FileToolSession]
    state_dir: Path
    language: str  # It is the user's, and makes some encodings more likely.
    _sessions: dict[Path, FileToolSession] = field(default_factory=dict)
    _encodings: dict[Path, str] = field(default_factory=dict)  # The model chose these in a view.

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    async def run(self, root: Path, tool: str, arguments: object) -> ToolOutput:
        if root not in self._sessions:
            self._sessions[root] = self.open_session(root, partial(reason_to_refuse, root))
        output = await self._sessions[root].run_tool(tool, arguments)
        # The folder's place differs between the branches and forks that will read this.
        is_content = tool == "view" and not output.failed
        return output if is_content else replace(output, text=output.text.replace(f"{root}/", ""))

    async def view_text(self, root: Path, arguments: Json, encoding: str) -> ToolOutput:
        # Models fill these in before they have seen the file.
        encoding = re.sub(r"(?i)^(utf.?8.*|auto)$", "", encoding)
        path = arguments["path"]
        chosen = encoding or self._encodings.get(root / path, "")
        if not (file := await in_thread(TextFile.read, root, path, self.language, chosen)).note:
            return await self.run(root, "view", arguments)
        self._encodings[root / path] = chosen
        _, output = await self._on_copies(root, [path], "view", arguments)
        hint = "" if chosen or file.encoding.startswith("utf") else GUESS_NOTE
        return replace(output, text=file.note + hint + output.text)

    async def search(self, root: Path, tool: str, arguments: Json) -> ToolOutput:
        # Otherwise $ would match at the end of no line that Windows wrote.
        arguments |= {"pattern": re.sub(r"(?<!\\)\$$", r"\\r?$", str(arguments.get("pattern", "")))}
        output = await self.run(root, tool, arguments)
        places = {key: arguments.pop(key) for key in ("paths", "glob", "type") if key in arguments}
        others = await self.run(root, tool, places | {"pattern": NOT_UTF8})
        if output.failed or others.failed or others.text == NO_MATCHES:
            return output
        names = others.text.splitlines()
        notes, converted = await self._on_copies(root, names, tool, arguments)
        garbled = re.compile(f"({'|'.join(map(re.escape, notes))})($|[:-])")
        found = [line for line in output.text.split("\n") if not (notes and garbled.match(line))]
        found = [line for line in (*found, converted.text) if line != NO_MATCHES] or [NO_MATCHES]
        if len(names) > MOST_CONVERTED_FILES:
            found.append("[More files are not UTF-8 and were not searched. Narrow the paths.]")
        return replace(output, text="".join(notes.values()) + "\n".join(found))

    async def _on_copies(
        self, root: Path, names: list[str], tool: str, arguments: Json
    ) -> tuple[dict[str, str], ToolOutput]:
        """Run the tool on UTF-8 copies, and also give each file's note about its encoding."""
        notes: dict[str, str] = {}

        def copy() -> None:
            for name in names[:MOST_CONVERTED_FILES]:
                # A binary file, or any file without chardet, is left to the runtime.
                with contextlib.suppress(OSError, ToolError, ImportError):
                    chosen = self._encodings.get(root / name, "")
                    file = TextFile.read(root, relative_inside(root, name), self.language, chosen)
                    save_inside(copies, file.path, file.text.encode(), replace=True)
                    notes[name] = file.note

        async with scratch_folder(self.state_dir) as copies:
            await finish_despite_stop(in_thread(copy))
            output = await self.run(copies, tool, arguments)
            self._sessions.pop(copies).close()
        return notes, output

    async def edit(self, root: Path, tool: str, arguments: Json | str) -> ToolOutput:
        """The runtime gets each file as UTF-8, and afterwards the file has its encoding again."""
        originals: dict[Path, tuple[TextFile, Path]] = {}  # The path is a move's target.

        def put(path: Path, content: bytes) -> None:
            if path.read_bytes() != content:
                path.write_bytes(content)

        def convert(changes: list[tuple[str, str, str]]) -> None:
            for name, target, added in changes:
                if (path := (root / name.strip()).resolve()).is_file():
                    chosen = self._encodings.get(root / name.strip(), "")
                    file = TextFile.read(root, name.strip(), self.language, chosen)
                    if len(file.content) >= LARGEST_TEXT or file.encode(file.text) != file.content:
                        raise ToolError(f"Editing could damage {file.path}. Use a script.")
                    file.encode(added)  # This refuses a character that the encoding lacks.
                    originals[path] = file, root / target.strip()
            for path, (file, _) in originals.items():
                put(path, file.text.encode())

        def convert_back() -> None:
            for path, (file, target) in originals.items():
                if (path := path if path.exists() else target).is_file():
                    text = path.read_bytes().decode(errors="ignore")
                    if tool == "apply_patch" and text != file.text:
                        text = with_endings_of(file.text, text)
                    put(path, file.encode(text))

        if isinstance(arguments, str):
            changes = UPDATED_FILE.findall(arguments)
        else:
            changes = [(str(arguments.get("path")), "", str(arguments.get("new_str")))]
        await in_thread(convert, changes)
        try:
            output = await self.run(root, tool, arguments)
        finally:
            await in_thread(convert_back)
        return replace(output, text="".join(f.note for f, _ in originals.values()) + output.text)


# ==== tools/files.py: The file tools: the runtime's own, held to the workspace, and those that it lacks.

CHANGING_TOOLS = ("create", "edit", "apply_patch")
PATCH_PATH = re.compile(r"\*\*\*\s*(?:(?:Add|Update|Delete) File|Move to):(.*)", re.I)
# A command prints the real place of $TMPDIR, which bubblewrap shows as /tmp.
TEMPORARY_PATH = re.compile(r"(\$TMPDIR|\$\{TMPDIR\}|/.*/scratch/[0-9a-f]{32}|/tmp)(?:/|$)(.*)")
# The runtime's descriptions are longer, and demand absolute paths, which differ between chats.
SHORT_DESCRIPTIONS = {
    "view": "Read a file, an image or a folder. PDF, Office and zip files come as text. "
    "view_range is [first line, last line].",
    "create": "Create a new file, and its folders.",
    "edit": "Replace the one occurrence of old_str in a file.",
    "grep": "Search files' contents with ripgrep.",
    "rg": "Search files' contents with ripgrep.",
    "glob": "Find files by pattern.",
}
VIEWED_IMAGE = re.compile(r"\.(png|jpe?g|gif|webp|bmp|ico|tiff?|heic|avif)$", re.I)
COMMAND_IN_THE_WAY = "A command is still running in the workspace. Wait for it, stop it, or use bash for this."


class Create(BaseModel):
    path: str
    file_text: str


class Move(BaseModel):
    source: str
    destination: str


class Delete(BaseModel):
    path: str


def check_paths(workspace: Path, arguments: Json) -> None:
    """Refuse paths early, since the runtime's editors read a file before they ask permission."""
    paths: list[str] = []
    for key, value in arguments.items():
        if key in ("path", "paths") and value:
            paths += map(str, value if isinstance(value, list) else [value])
        elif key in ("input", "patch"):
            paths += (path.strip() for path in PATCH_PATH.findall(str(value)))
    if not all_inside(workspace, paths):
        raise ToolError(OUTSIDE_WORKSPACE)
    if special := [p for p in paths if (workspace / p).is_fifo() or (workspace / p).is_socket()]:
        raise ToolError(f"{special[0]} is not a regular file.")


def place_of(workspace: Path, path: str) -> Path:
    return workspace / relative_inside(workspace, existing_spelling(workspace, path))


def move_path(workspace: Path, given: Move) -> ToolOutput:
    source, target = place_of(workspace, given.source), place_of(workspace, given.destination)
    if not os.path.lexists(source):
        raise ToolError(f"{given.source} does not exist.")
    is_folder = target.is_dir() or (given.destination.endswith("/") and source.is_file())
    if is_folder and not target.is_symlink():
        target /= source.name
    if source in target.parents:
        raise ToolError(f"{given.source} cannot be moved into itself.")
    if os.path.lexists(target):
        raise ToolError(f"{given.destination} exists already.")
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
    return ToolOutput(f"Moved {given.source} to {given.destination}")


def delete_path(workspace: Path, given: Delete) -> ToolOutput:
    if not os.path.lexists(target := place_of(workspace, given.path)):
        raise ToolError(f"{given.path} does not exist.")
    remove_folder(target)
    return ToolOutput(f"Deleted {given.path}")


def respelled(root: Path, header: re.Match[str]) -> str:
    return f"{header[0].removesuffix(header[1])} {existing_spelling(root, header[1].strip())}"


def shortened(spec: ToolSpec) -> ToolSpec:
    if spec.name not in SHORT_DESCRIPTIONS:
        return spec
    given = as_object(spec.parameters.get("properties")).items()
    properties = {name: {k: v for k, v in part.items() if k != "description"} for name, part in given}
    if spec.name == "view":
        page = {"type": "integer", "description": "One sheet or slide, or a PDF page with its image"}
        properties |= {"page": page, "encoding": {"type": "string"}}
    return ToolSpec(spec.name, SHORT_DESCRIPTIONS[spec.name], spec.parameters | {"properties": properties})


def without_home(listing: ToolOutput) -> ToolOutput:
    """Hide the shell's home folder from a listing, since it holds caches and no user's files."""
    text = re.sub(rf"(?m)^(\./)?{re.escape(HOME_FOLDER)}(/.*)?$\n?", "", listing.text).rstrip("\n")
    return replace(listing, text=text or "No files found.")


@dataclass(frozen=True, repr=False)
class FileTools:
    context: ToolContext
    runtime: RuntimeFiles
    shell: ReplyShell
    is_sandboxed: bool
    sandboxes: SandboxFinder

    def tools(self, specs: Iterable[ToolSpec], *, has_shell: bool) -> list[AgentTool]:
        tools = []
        for spec in map(shortened, specs):
            effect: Effect = "changes" if spec.name in CHANGING_TOOLS else "none"
            run = self._create if spec.name == "create" else partial(self._run, spec)
            tools.append(AgentTool(spec, run, effect, question=change_question))
        if not has_shell:
            move, delete = partial(self._change, move_path), partial(self._change, delete_path)
            tools.append(typed_tool("move", "Move or rename a file or folder.", Move, move))
            tools.append(typed_tool("delete", "Delete a file or folder.", Delete, delete))
        return tools

    def _locate(self, workspace: Path, arguments: Json) -> tuple[Path, Json]:
        """Give the folder that a call is held to, and its paths as they are there. It blocks."""
        root, key = workspace, "path" if "path" in arguments else "paths"
        given = arguments.get(key) or []
        paths = list(map(str, given if isinstance(given, list) else [given]))
        if len(paths) == 1 and (found := TEMPORARY_PATH.fullmatch(paths[0].removeprefix(f"{root}"))):
            scratch = self.shell.temporary_folder(workspace)
            if found[1] != "/tmp" or os.path.lexists(scratch / found[2]):
                root, paths = scratch, [found[2] or "."]
        if paths := [existing_spelling(root, path) for path in paths]:
            arguments = arguments | {key: paths if key == "paths" else paths[0]}
        for key in arguments.keys() & {"input", "patch"}:
            arguments = arguments | {key: PATCH_PATH.sub(partial(respelled, root), str(arguments[key]))}
        check_paths(root, arguments)
        return root, arguments

    async def _require_space(self, size: int) -> None:
        """Call this under the workspace's lock, or a later call could overtake this one."""
        if size and not await (workspace := self.context.workspace).has_space(size):
            raise NoSpaceError(workspace.storage, workspace.limit_reached or "disk")

    async def _run(self, spec: ToolSpec, arguments: Json) -> ToolOutput:
        async with self.context.workspace.exclusive() as workspace:
            root, arguments = await in_thread(self._locate, workspace, arguments)
            if spec.name == "view":
                return await self._view(root, checked_arguments(View, arguments), arguments)
            self._require_no_command()
            if spec.name in CHANGING_TOOLS:
                await self._require_space(len(dump_json(arguments)))
                patch = arguments.get("input") or arguments.get("patch")
                given = str(patch) if spec is PATCH_TOOL else arguments
                return await finish_despite_stop(self.runtime.edit(root, spec.name, given))
            if spec.name == "glob":
                return without_home(await self.runtime.run(root, "glob", arguments))
            return await self.runtime.search(root, spec.name, arguments)

    def _require_no_command(self) -> None:
        """The runtime is not confined, and a command could swap a checked path for a link."""
        if self.is_sandboxed and self.shell.is_running:
            raise ToolError(COMMAND_IN_THE_WAY)

    async def _view(self, root: Path, given: View, arguments: Json) -> ToolOutput:
        settings, is_file = self.context.settings, await in_thread((root / given.path).is_file)
        if is_file and await in_thread(is_document, root, given.path):
            sandbox = await self.sandboxes.find(settings)
            return await read_document(root, given, sandbox, settings.state_dir)
        self._require_no_command()
        arguments = {key: arguments[key] for key in arguments.keys() - {"page", "view_range", "encoding"}}
        arguments |= {"view_range": given.lines} if given.view_range else {}
        if is_file and not VIEWED_IMAGE.search(given.path):
            return await self.runtime.view_text(root, arguments, given.encoding)
        output = await self.runtime.run(root, "view", arguments)
        return output if is_file else without_home(output)

    async def _change(
        self, change: Callable[[Path, Arguments], ToolOutput], given: Arguments, size: int = 0
    ) -> ToolOutput:
        async with self.context.workspace.exclusive() as workspace:
            await self._require_space(size)
            return await finish_despite_stop(in_thread(change, workspace, given))

    async def _create(self, arguments: Json) -> ToolOutput:
        given = checked_arguments(Create, arguments)
        return await self._change(self._write, given, len(dump_json(given.model_dump())))

    def _write(self, workspace: Path, given: Create) -> ToolOutput:
        root, located = self._locate(workspace, {"path": given.path})
        if os.path.lexists(root / (path := located["path"])):
            raise ToolError(f"{given.path} exists already. Use edit.")
        save_inside(root, relative_inside(root, path), given.file_text.encode(errors="replace"))
        return ToolOutput(f"Created file {given.path} with {len(given.file_text)} characters")


# ==== tools/instructions.py: The instructions that a repository holds for agents.

REPOSITORY_FILES = (INSTRUCTIONS_FILE, ".github/copilot-instructions.md")
NAMED_FOLDER = re.compile(r"""(?:\bcd|\s-C) +["']?([\w./-]+)|(?<![\w.:/-])([\w./-]+)/""")
MOST_REPOSITORIES = 8


def named_folders(call: Call) -> list[PurePosixPath]:
    """Give the folders that a call works in, each after those that hold it."""
    given = call.arguments
    script = str(given.get("command") or given.get("input") or "")[:LONGEST_INSTRUCTIONS]
    named = [given.get(key) for key in ("path", "cwd", "directory")]
    named += map("".join, NAMED_FOLDER.findall(script))
    paths = (PurePosixPath(path[:500]) for path in named if isinstance(path, str))
    folders = dict.fromkeys(one for path in paths for one in (*reversed(path.parents), path))
    return [one for one in folders if REBUILDABLE_NAMES.isdisjoint(one.parts)][:MOST_REPOSITORIES]


def read_in_workspace(root: Path, paths: list[str], language: str) -> dict[str, str]:
    """Read the given paths, and the instructions of each top-level folder. It blocks."""
    unpacked = [path for name in REPOSITORY_FILES for path in glob.glob(f"*/{name}", root_dir=root)]
    found = {}
    for path in (*REPOSITORY_FILES, *paths, *sorted(unpacked)[:MOST_REPOSITORIES]):
        with contextlib.suppress(OSError, ToolError), read_inside(root, path) as file:
            found[well_formed(path)] = instructions_text(file, language)
    return found


async def repository_instructions(context: ToolContext, call: Call) -> dict[str, str]:
    """Give the texts by path. Most folders have none, so a failed read means nothing."""
    paths = [str(folder / name) for folder in named_folders(call) for name in REPOSITORY_FILES]
    language = context.request.language
    if context.workspace.is_checked_out:
        return await in_thread(read_in_workspace, await context.workspace.path(), paths, language)
    found = {}
    for path in paths:
        with contextlib.suppress(ToolError):
            if context.terminal:
                await context.terminal.read(path, file := io.BytesIO(), LONGEST_INSTRUCTIONS)
                file.seek(0)
                found[path] = await in_thread(instructions_text, file, language)
    return found


# ==== tools/libraries.py: Which Python libraries for documents and data this server has. Looking for them blocks.

# These are among the file's requirements.
NEEDED_LIBRARIES = "matplotlib mammoth pypdfium2 openpyxl xlrd pypdf python-docx python-pptx chardet"
USEFUL_LIBRARIES = "pandas scipy sklearn matplotlib PIL openpyxl docx pptx pypdf fpdf bs4 pytest"


def useful_libraries() -> list[str]:
    return list(filter(find_spec, USEFUL_LIBRARIES.split()))


def missing_libraries() -> list[str]:
    return [n for n in NEEDED_LIBRARIES.split() if not find_spec(n.removeprefix("python-"))]


# ==== tools/skills.py: The skills that this user may read, loaded when the model asks for one.

SWITCHED_OFF = "The skill {} is switched off. The user can switch it on under Workspace > Skills."
LINK_FILE = ".owui_id"
HOST_SKILL_HEAD = re.compile(r'<skill (?:id="([^"]*)" )?name="([^"]*)">')
LONGEST_FRONT_MATTER = 20_000


def parse_skill(text: str, fallback_name: str) -> Skill:
    import yaml

    opening = text[:LONGEST_FRONT_MATTER]
    head = re.match(r"---[ \t\r]*\n(.*?)\n---", opening, re.S)
    try:
        fields = yaml.safe_load(head[1]) if head else {}
    except (yaml.YAMLError, ValueError, RecursionError):  # An unquoted colon is the usual cause.
        fields = dict(re.findall(r"^(name|description):(.*)", opening, re.M)[::-1])
    # Only scalars are kept, because a list of aliases can be endless when written out.
    plain = {k: str(v).strip() for k, v in as_object(fields).items() if isinstance(v, str | int)}
    return Skill(plain.get("name") or fallback_name, plain.get("description", ""), text)


def add_folder_skills(skills: list[Skill], root: Path) -> list[Skill]:
    """Add the shared folder's skills. One that is linked to a row stays as private as that row."""
    by_row = {skill.row.id: skill for skill in skills}
    shared = []
    for path in sorted(root.glob("*/SKILL.md")):
        link = path.with_name(LINK_FILE)
        if not link.exists():
            skill = parse_skill(path.read_text("utf-8-sig", "replace"), path.parent.name)
            shared.append(replace(skill, folder=path.parent))
        elif (row_id := link.read_text().strip()) in by_row:
            by_row[row_id] = replace(by_row[row_id], folder=path.parent)
    return [*by_row.values(), *shared]


async def readable_skills(context: ToolContext, *, ask_host: bool = True) -> list[Skill]:
    if not context.host.skills.are_supported:
        return []
    settings = context.settings
    ask_host = ask_host and settings.allows("ENABLE_OPENWEBUI_SKILLS")
    rows = await context.host.skills.readable(context.request) if ask_host else []
    skills = await in_thread(add_folder_skills, rows, settings.skills_dir)
    disabled = set(settings.disabled_skills)
    allowed = (s for s in skills if not disabled & {s.name.lower(), s.row and s.row.id})
    return sorted(allowed, key=lambda skill: skill.name)


def without_host_skills(system: str, context: ToolContext) -> str:
    """The host lists skills for tools that we withhold, and knows nothing of DISABLED_SKILLS."""
    settings = context.settings
    is_off, disabled = not settings.allows("ENABLE_OPENWEBUI_SKILLS"), set(settings.disabled_skills)

    def is_withheld(block: str) -> bool:
        head = HOST_SKILL_HEAD.match(block)
        return bool(head and (is_off or {head[1], head[2].lower()} & disabled))

    if settings.allows("ENABLE_AGENT_TOOLS") and not uses_terminal(context):
        system = without_blocks(system, "<available_skills>", "</available_skills>")
    pieces = enumerate(split_blocks(system, "<skill ", "</skill>"))
    return "".join(piece for n, piece in pieces if not (n % 2 and is_withheld(piece))).strip()


def find_skill(skills: list[Skill], name: object) -> Skill | None:
    wanted = str(name).strip().lower()
    return next((s for s in skills if wanted in (s.name.lower(), s.row and s.row.id)), None)


async def require_skill(context: ToolContext, name: object) -> Skill:
    if not (skill := find_skill(await readable_skills(context), name)):
        off = await context.host.skills.readable(context.request, switched_off=True)
        raise ToolError(SWITCHED_OFF.format(name) if find_skill(off, name) else f"There is no skill named {name}.")
    return skill


def skill_files(skill: Skill) -> list[Json]:
    files = {}
    for path in skill.folder.rglob("*") if skill.folder else ():
        name = str(path.relative_to(skill.folder or ""))
        if path.is_file() and not path.is_symlink() and name not in ("SKILL.md", LINK_FILE):
            files[name] = pack_skill_file(name, path.read_bytes())
    return list((files | {file["path"]: file for file in skill.files}).values())


def write_skill_files(workspace: Path, folder: str, files: list[Json]) -> None:
    for file in files:
        save_inside(workspace, f"{folder}/{file['path']}", unpack_skill_file(file), replace=True)


async def unpack_skill(context: ToolContext, skill: Skill) -> str:
    """Put the skill's files into the workspace, and tell the model of them."""
    if not (files := await in_thread(skill_files, skill)):
        return ""
    if not await context.workspace.has_space(sum(len(file["content"]) for file in files)):
        return "Its files do not fit into the workspace."
    folder = f".skills/{path_name(skill.name.replace(' ', '-'))}"
    async with context.workspace.exclusive() as workspace:
        await in_thread(write_skill_files, workspace, folder, files)
    return f"Its files are in {folder}: {', '.join(file['path'] for file in files)}"


class LoadSkill(BaseModel):
    skill: str


async def load_skill(context: ToolContext, given: LoadSkill) -> ToolOutput:
    skill = await require_skill(context, given.skill)
    note = await unpack_skill(context, skill)
    return ToolOutput(f"{skill.content}\n\n{note}" if note else skill.content)


async def skill_tools(context: ToolContext) -> list[AgentTool]:
    """On a terminal the host's own tools load skills, since they know the terminal's too."""
    if uses_terminal(context) or not context.host.skills.are_supported:
        return []
    skills = await readable_skills(context, ask_host=not has_no_host_skills(context.request))
    menu = "".join(f"\n- {skill.name}: {skill.description[:300]}" for skill in skills)
    description = f"Load a skill's instructions and files before doing what it covers:{menu}"
    tool = typed_tool("skill", description, LoadSkill, partial(load_skill, context), effect="none")

    def is_offered() -> bool:
        """Offer the tool if there are skills, or if this reply may have created one."""
        turn = context.messages[last_question(context.messages) :]
        return bool(skills) or any(call.name == "manage_skills" for m in turn for call in m.calls)

    return [replace(tool, is_offered=is_offered)]


async def chosen_skill_notes(context: ToolContext, system: str) -> list[str]:
    """The host puts a skill that was chosen with `$` into the prompt, but not its files."""
    if uses_terminal(context) or "<skill " not in system:
        return []
    heads = map(HOST_SKILL_HEAD.match, split_blocks(system, "<skill ", "</skill>")[1::2])
    skills, notes = await readable_skills(context), []
    for head in filter(None, heads):
        skill = find_skill(skills, head[1] or head[2])
        if skill and (skill.files or skill.folder):
            notes.append(f"The skill {skill.name}: {await unpack_skill(context, skill)}")
    return notes


# ==== tools/skill_archive.py: Reading skills out of a download. Nothing in it is written to disk.

MAX_ARCHIVE_BYTES = 50_000_000  # This limits both the packed and the unpacked size.
MAX_ARCHIVE_ENTRIES = 5_000
ARCHIVE_SECONDS = 120
GITHUB_FOLDER = re.compile(
    r"https://github\.com/([^/]+/[^/]+?)(?:\.git)?(?:/(?:tree|blob)/([^/]+)(/.*?)?)?(?:/SKILL\.md)?"
)


def archive_source(url: str) -> tuple[str, str]:
    """Give the address to fetch, and the folder to take from it."""
    found = GITHUB_FOLDER.fullmatch(url.rstrip("/")) if len(url) <= LONGEST_PATH else None
    if not found:
        return url, ""
    folder = (found[3] or "").removesuffix("/SKILL.md").strip("/")
    return f"https://codeload.github.com/{found[1]}/tar.gz/{found[2] or 'HEAD'}", folder


def archive_entries(data: bytes) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield each entry's name, size and content. Links and folders have no content."""
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as bundle:
            for item in bundle.infolist():
                plain = not item.is_dir() and not stat.S_ISLNK(item.external_attr >> 16)
                yield item.filename, item.file_size, bundle.open(item) if plain else None
    else:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for member in tar:
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def read_archive(data: bytes, folder: str = "") -> list[Skill]:
    files, total = {}, 0
    for count, (name, size, content) in enumerate(archive_entries(data), 1):
        path, total = PurePosixPath(name.replace("\\", "/")), total + size
        if path.is_absolute() or ".." in path.parts or len(name) > LONGEST_PATH:
            raise ToolError(f"The archive holds a path that leaves it: {name}")
        if total > MAX_ARCHIVE_BYTES or count > MAX_ARCHIVE_ENTRIES:
            raise ToolError(f"The limit is {MAX_ARCHIVE_BYTES} bytes in {MAX_ARCHIVE_ENTRIES} entries.")
        if content and PurePosixPath(*path.parts[1:]).is_relative_to(folder):
            files[path] = content.read(size)
    skills = {}
    for main in (path for path in files if path.name == "SKILL.md"):
        text = files[main].decode("utf-8-sig", "replace")
        skills[main.parent] = parse_skill(text, main.parent.name or "skill")
    if not skills:
        raise ToolError("The archive holds no SKILL.md.")
    for path in files:  # Each other file belongs to the nearest skill above it.
        owner = next((parent for parent in path.parents if parent in skills), None)
        if owner and path.name != "SKILL.md":
            skills[owner].files.append(pack_skill_file(str(path.relative_to(owner)), files[path]))
    return list(skills.values())


async def download_skills(http: aiohttp.ClientSession, url: str) -> list[Skill]:
    address, folder = archive_source(url.strip())
    async with asyncio.timeout(ARCHIVE_SECONDS), http.get(address) as response:
        if response.status != 200:
            raise ToolError(f"The download was answered with status {response.status}.")
        data = await read_at_most(response, MAX_ARCHIVE_BYTES + 1)
    if len(data) > MAX_ARCHIVE_BYTES:
        raise ToolError(f"The download is larger than {MAX_ARCHIVE_BYTES} bytes.")
    return await in_thread(read_archive, data, folder)


# ==== tools/manage_skills.py: manage_skills: upstream's actions, on Open WebUI's skills and under its permissions.

NO_PERMISSION = (
    "The user may not do this. Creating skills needs the Skills permission, which an admin grants "
    "in Open WebUI's group settings, and changing one needs write access to it."
)


class ManageSkills(BaseModel):
    action: Annotated[Literal["list", "install", "create", "edit", "delete", "show"], ANY_CASE]
    skill_name: str = ""
    url: str | list[str] = ""
    description: str = ""
    content: str = ""
    files: dict[str, str] = {}
    force: bool = False
    dry_run: bool = False
    output_format: Annotated[Literal["text", "json"], BeforeValidator(lambda v: folded(v) or "text")] = "text"

    @model_validator(mode="after")
    def _has_its_subject(self) -> Self:
        needed = {"list": "action", "install": "url"}.get(self.action, "skill_name")
        if not getattr(self, needed):
            raise ValueError(f"{self.action} needs {needed}.")
        return self


def edited(skill: Skill, given: ManageSkills) -> Skill:
    changed = dict(given.files)
    if not (content := changed.pop("SKILL.md", None) or given.content or skill.content):
        raise ToolError("A skill needs content.")
    kept = [file for file in skill.files if file["path"] not in changed]
    files = kept + [{"path": path, "content": text} for path, text in changed.items()]
    # A name at the head of the text renames it, as in the host's editor.
    named = parse_skill(content, skill.name) if content != skill.content else skill
    name = named.name if skill.row else skill.name
    description = given.description or named.description or skill.description
    return replace(skill, name=name, description=description, content=content, files=files)


async def new_skills(context: ToolContext, given: ManageSkills) -> list[Skill]:
    if given.action == "create":
        skills = [edited(Skill(given.skill_name.strip(), "", ""), given)]
    elif not context.request.is_admin:
        raise ToolError("Only an admin can install skills from an address.")
    else:
        urls = [given.url] if isinstance(given.url, str) else given.url
        skills = [skill for url in urls for skill in await download_skills(context.http, url)]
    known = await readable_skills(context)
    off = await context.host.skills.readable(context.request, switched_off=True)
    for index, skill in enumerate(skills):
        if find_skill(off, skill.name):
            raise ToolError(SWITCHED_OFF.format(skill.name))
        if existing := find_skill(known, skill.name):
            if not given.force:
                raise ToolError(f"{skill.name} exists already; pass force to replace it.")
            skills[index] = replace(skill, row=existing.row)
    return skills


async def perform_skill_action(context: ToolContext, given: ManageSkills) -> Json:
    if given.action == "list":
        return {"skills": {skill.name: skill.description for skill in await readable_skills(context)}}
    if given.action == "show":
        skill = await require_skill(context, given.skill_name)
        files = [file["path"] for file in await in_thread(skill_files, skill)]
        return {"name": skill.name, "description": skill.description, "files": files, "content": skill.content}
    if given.action in ("create", "install"):
        skills = await new_skills(context, given)
    else:
        if not (skill := await require_skill(context, given.skill_name)).row:
            raise ToolError(f"{skill.name} is in the server's shared folder; only its admin can change it.")
        skills = [edited(skill, given) if given.action == "edit" else skill]
    store = context.host.skills.delete if given.action == "delete" else context.host.skills.save
    for skill in () if given.dry_run else skills:
        await store(context.request, skill)
    return {"action": given.action, "skills": [skill.name for skill in skills], "dry_run": given.dry_run}


def manage_skills_tool(context: ToolContext) -> AgentTool:
    async def manage(given: ManageSkills) -> ToolOutput:
        try:
            result = await perform_skill_action(context, given)
        except Exception as error:
            if getattr(error, "status_code", None) in (401, 403):  # Open WebUI names no cause.
                raise ToolError(NO_PERMISSION) from error
            raise
        if given.output_format == "json":
            return ToolOutput(json.dumps(result, ensure_ascii=False))
        return ToolOutput("\n".join(f"{key}: {value}" for key, value in result.items()))

    description = "Manage the user's skills. url: GitHub folder, zip or tar.gz. files: path to text. force overwrites."
    return typed_tool("manage_skills", description, ManageSkills, manage)


# ==== tools/packages.py: install_packages: the pipe fetches wheels, and pip installs them offline in the sandbox.

WHEEL_FETCHER = r'''"""Runs pip outside the sandbox, where nothing that it fetches may run."""

import runpy
import sys
from typing import Any

from pip._internal.req.req_install import InstallRequirement

accept = InstallRequirement.__init__


def accept_names_only(self: Any, req: Any, *rest: Any, **options: Any) -> None:
    """A wheel can depend on an address, which pip would fetch and build despite --only-binary."""
    if req is None or req.url:
        sys.exit("ERROR: A dependency is an address, and only the index's wheels are fetched.")
    accept(self, req, *rest, **options)


def refuse_programs(event: str, _: object) -> None:
    if event == "subprocess.Popen":  # This is how pip would start a build.
        raise PermissionError("no program may run while wheels are fetched")


InstallRequirement.__init__ = accept_names_only
sys.addaudithook(refuse_programs)
runpy.run_module("pip", run_name="__main__")
'''
WHEEL_INSTALLER = r'''"""Installs wheels in the sandbox. Its arguments are the prefix, its libraries and the wheels."""

import importlib.metadata
import os
import runpy
import shutil
import sys
from pathlib import Path

prefix, libraries, *wheels = sys.argv[1:]
os.umask(0o022)  # Each reply's commands may have another user id.
# pip removes no earlier version from a prefix.
for name in (Path(wheel).name.partition("-")[0] for wheel in wheels):
    for earlier in list(importlib.metadata.distributions(name=name, path=[libraries])):
        for file in [Path(libraries, file) for file in earlier.files or ()]:
            if file.parent.suffix == ".dist-info" and file.parent.exists():
                shutil.rmtree(file.parent)
            file.unlink(missing_ok=True)
sys.argv[1:] = ["install", "-q", "--no-index", "--no-deps", "-I", "--prefix", prefix, *wheels]
runpy.run_module("pip", run_name="__main__")
'''
VERSION_CLAUSE = r" *(?:[<>]=?|[=!~]=) *\d[\w.*+!]* *"
REQUIREMENT = re.compile(rf"([a-z0-9][\w.-]*)(?:\[[\w, -]+\])?(?:{VERSION_CLAUSE}(?:,{VERSION_CLAUSE})*)?", re.I | re.A)
NEXT_NAME = re.compile(r" *, *(?=[a-z])(?![^\[]*\])", re.I)  # Models send several in one text.
ARCHIVE_NAME = re.compile(r"\.(whl|zip|tar|t[gbxl]z|gz|bz2|xz|lz|lzma) *(\[|$)", re.I)
# The host's options are meant for `pip install`, and `pip download` refuses these.
INSTALL_OPTION = re.compile(r"-U|--(upgrade|user|force-|break-|no-warn|no-compile|root-user).*")
FETCH_OPTIONS = "--only-binary=:all: --no-input --no-cache-dir --disable-pip-version-check -q"
BLOCK_BYTES, COMPILED_GROWTH = 4_096, 3  # Bytecode triples the size of a module.


class InstallPackages(BaseModel):
    packages: list[str] = Field([], max_length=50, description="As name or name==1.2")
    reset: bool = Field(False, description="First remove all that were installed earlier")


def installable_names(context: ToolContext) -> set[str]:
    """A mistake in PACKAGE_INSTALLS allows nothing, and stops nothing else that the agent does."""
    if context.host.server.is_offline():
        return set()
    try:
        return read_packages(context.settings.admin.PACKAGE_INSTALLS)
    except SettingError as error:
        context.reply.notice(Text(Say.installs_are_off, cause=error.text))
        return set()


def check_requirement(requirement: str, allowed: set[str]) -> None:
    found = REQUIREMENT.fullmatch(requirement)
    if not found or ARCHIVE_NAME.search(requirement):
        raise ToolError(f"{requirement} is not a name with an optional version, such as six==1.17.")
    if not {EVERY_PACKAGE, project_name(found[1])} & allowed:
        raise ToolError(f"The admin allows only {', '.join(sorted(allowed))} (PACKAGE_INSTALLS).")


def installed_size(wheel: Path) -> int:
    with zipfile.ZipFile(wheel) as archive:
        sizes = [(item.filename, item.file_size + BLOCK_BYTES) for item in archive.infolist()]
    return sum(size * (COMPILED_GROWTH if name.endswith(".py") else 1) for name, size in sizes)


def pip_failure(errors: str) -> ToolError:
    """The index's address may hold a token, so no address is passed on."""
    errors = re.sub(r"\b\w+://\S+|(?<=host=)\S+|(?<=url: )\S+|(?<=': )/\S*", "…", errors)
    return ToolError(f"pip failed. Only wheels can be installed.\n{errors.strip()[-1_000:]}")


def missing_pins(report: Path, prefix: Path) -> list[str]:
    """List the pins that the user lacks. Folder names tell, as pip must not read those packages."""
    needed = (item["metadata"] for item in json.loads(report.read_bytes())["install"])
    pins = {f"{project_name(item['name'])}=={item['version']}" for item in needed}
    found = (path.stem.rpartition("-") for path in Path(libraries_in(prefix)).glob("*.dist-info"))
    return sorted(pins - {f"{project_name(name)}=={version}" for name, _, version in found})


@dataclass(frozen=True, repr=False)
class Installation:
    folder: Path  # It holds the wheels.
    room: int
    options: list[str]

    def require_room(self, size: int) -> None:
        if size > self.room:
            raise ToolError(f"Only {max(self.room, 0) >> 20} MB of the user's storage are left.")

    async def fetch(self, *arguments: object) -> None:
        def check() -> None:
            self.require_room(measure_folder(self.folder).size)

        unconfined = Confinement(Cell(self.folder, self.folder))
        fetcher = OwnProgram(WHEEL_FETCHER, unconfined, self.room + 1, os.environ, check)
        code, errors = await fetcher.run(*arguments, *self.options, *FETCH_OPTIONS.split())
        if code:
            self.require_room(self.room + (os.strerror(errno.EFBIG) in errors))
            raise pip_failure(errors)

    async def install(self, sandbox: Sandbox, prefix: Path, storage: UserStorage) -> None:
        wheels = await in_thread(lambda: list(self.folder.glob("*.whl")))
        self.require_room(await in_thread(lambda: sum(map(installed_size, wheels))))
        await in_thread(prefix.mkdir, parents=True, exist_ok=True)
        cell = Cell(self.folder, self.folder, prefix, installs=True)
        installer = OwnProgram(WHEEL_INSTALLER, sandbox.confine(cell), self.room)
        code, errors = await installer.run(prefix, libraries_in(prefix), *wheels)
        await in_thread(storage.measure, prefix)
        if code:
            raise pip_failure(errors)


def install_packages_tool(context: ToolContext, sandbox: Sandbox, prefix: Path) -> AgentTool:
    state_dir, allowed = context.settings.state_dir, installable_names(context)
    storage = replace(context.workspace.storage, user=prefix.name)  # The chat may be another's.
    options = [o for o in context.host.server.pip_options() if not INSTALL_OPTION.fullmatch(o)]

    async def install(given: InstallPackages) -> ToolOutput:
        requirements = [part for text in given.packages for part in NEXT_NAME.split(text.strip())]
        for requirement in requirements:
            check_requirement(requirement, allowed)
        lock = file_lock(state_dir / "locks" / f"packages-{prefix.name}")
        async with lock, scratch_folder(state_dir) as folder:
            if given.reset:  # The folder itself stays, because running sandboxes hold it.
                await in_thread(lambda: list(map(remove_folder, prefix.glob("*"))))
                await in_thread(storage.measure, prefix)
            if not requirements:
                return ToolOutput("They are removed." if given.reset else "No package was named.")
            context.reply.progress(Text(Say.fetching_packages, names=", ".join(requirements)))
            job = Installation(folder, (await in_thread(storage.free_space)).size, options)
            job.require_room(BLOCK_BYTES)
            await job.fetch("install", "--dry-run", "--report", folder / "report", *requirements)
            if not (pins := await in_thread(missing_pins, folder / "report", prefix)):
                return ToolOutput("They are installed already.")
            await job.fetch("download", "--no-deps", "--dest", folder, *pins)
            context.reply.progress(Text(Say.installing_packages, names=", ".join(pins)))
            # Stop waits for this, because half a package would not import.
            await finish_despite_stop(job.install(sandbox, prefix, storage))
        return ToolOutput(f"Installed {', '.join(pins)}, for all of this user's chats.")

    description = "Install Python packages for the shell."
    description += "" if EVERY_PACKAGE in allowed else f" Allowed: {', '.join(sorted(allowed))}."
    return typed_tool("install_packages", description, InstallPackages, install)


# ==== tools/project.py: A folder of Open WebUI as a project: its files under project/, and saving one to it.

PROJECT_FOLDER = "project"
SAVE_DESCRIPTION = (
    "Add a file to project/ for every chat of this project, or replace the one of that name. "
    "What you only write under project/ stays in this chat."
)
REPLACED_MEANWHILE = (
    "Nothing was saved, because the project's {name} was replaced after this chat had read it. "
    "Your next call fetches the new one. Merge it into your file, and save that again."
)


class SaveToProject(BaseModel):
    path: str


class KnownFiles(BaseModel):
    """The ids, by name, of the project's files as this chat has met or saved them."""

    ids: dict[str, str] = {}


def loans_of(files: Iterable[ListedFile]) -> dict[str, Loan]:
    loans: dict[str, Loan] = {}
    for file in files:
        loans[unused_name(file.name, loans)] = Loan(file.id, file.size)
    return loans


async def project_note(context: ToolContext, project: Project | None) -> str:
    for file in project.files if project else ():
        if file.name.lower() == INSTRUCTIONS_FILE.lower() and (
            upload := await usable_upload(context, file.id, file.name, is_granted=True)
        ):
            with await in_thread(open_to_read, upload[1]) as content:
                try:
                    text = await in_thread(instructions_text, content, context.request.language)
                    return f"The project's {INSTRUCTIONS_FILE} says:\n{text}"
                except ToolError:
                    context.reply.notice(Text(Say.instructions_unreadable, name=file.name))
    return ""


async def known_files(context: ToolContext, met: dict[str, str], saved: dict[str, str]) -> dict[str, str]:
    """Update and give the chat's record of ids. `met` only fills gaps, and `saved` overwrites."""
    store = context.workspace.store
    known = (await in_thread(store.read, "project", KnownFiles) or KnownFiles()).ids
    if (ids := met | known | saved) != known:
        await in_thread(store.write, "project", KnownFiles(ids=ids))
    return ids


async def offer_project(borrowed: BorrowedFiles, project: Project) -> None:
    borrowed.offer(PROJECT_FOLDER, loans := loans_of(project.files))
    await known_files(borrowed.context, {name: str(one.source) for name, one in loans.items()}, {})


async def save_to_project(borrowed: BorrowedFiles, lock: Path, given: SaveToProject) -> ToolOutput:
    context, path = borrowed.context, posixpath.normpath(given.path.strip())
    request, projects = context.request, context.host.projects
    place = f"{PROJECT_FOLDER}/{posixpath.basename(path)}"
    stamp = await borrowed.stamp(place) if f"/{path}".endswith(f"/{place}") else None
    # A copy that this reply has fetched may be newer than what the chat had met before.
    origin = borrowed.fetched.get(place) if stamp and place in borrowed.stamps else None
    with tempfile.TemporaryFile() as file:
        name, left_out = await fetch_file(context, path, file)
        if left_out:
            raise ToolError(f"Nothing was saved, because the zip would lack {left_out[0]}.")
        await check_size(context, name := unused_name(name, ()), size := file.tell())
        saved = f"{PROJECT_FOLDER}/{name}"
        async with file_lock(lock):
            if not (project := await projects.find(request)) or not project.is_writable:
                raise ToolError("The user may not change this project.")
            old, known = loans_of(project.files).get(name), await known_files(context, {}, {})
            old_id = str(old.source) if old else ""
            if old and old != origin and old_id != known.get(name):
                await known_files(context, {}, {name: old_id})
                borrowed.renew(saved, old)
                raise ToolError(REPLACED_MEANWHILE.format(name=name))
            file.seek(0)
            new_id = await projects.put(request, project, name, file, old_id)
    await known_files(context, {}, {name: new_id})
    borrowed.renew(saved, Loan(new_id, size))
    if stamp and saved == place:  # The agent's file is now a copy like the others.
        borrowed.stamps[place] = stamp
        if not context.terminal:
            await context.workspace.keep_original(place)
    context.reply.notice(Text(Say.saved_to_project, name=name))
    return ToolOutput(f"{'Replaced' if old else 'Added'} {saved} for every chat of the project.")


def save_tool(borrowed: BorrowedFiles, project: Project) -> AgentTool:
    lock = borrowed.context.settings.state_dir / "locks" / f"project-{path_name(project.id)}"
    run = partial(save_to_project, borrowed, lock)
    return typed_tool(SAVE_TOOL, SAVE_DESCRIPTION, SaveToProject, run)


# ==== tools/recall.py: The tool `recall`, which the model has while a summary is in use.


class Recall(BaseModel, coerce_numbers_to_str=True):
    query: str


def recall_tool(context: ToolContext, covered: Callable[[], int]) -> AgentTool:
    """`covered` gives how many messages the summary stands for now."""

    async def recall(given: Recall) -> ToolOutput:
        found = await in_thread(recalled_passages, context.messages[: covered()], given.query)
        return ToolOutput("\n\n".join(found) or "Nothing matches. Try other words.")

    description = (
        "Search the original messages behind the summary by keywords, and get the matching "
        "passages word for word, oldest first. Use it for details that the summary lacks."
    )
    tool = typed_tool(RECALL, description, Recall, recall, effect="none")
    return replace(tool, is_offered=lambda: covered() > 0)


# ==== tools/shell/bash_tools.py: bash, read_bash and stop_bash.

LONGEST_READ = 600


class Bash(BaseModel):
    command: str
    mode: Annotated[Literal["sync", "async"], ANY_CASE] = "sync"
    initial_wait: float = Field(0, description="Seconds to wait before it goes on in the background")


class ReadBash(BaseModel):
    shellId: str
    delay: float = Field(0, description="Seconds to wait for its end")


class StopBash(BaseModel):
    shellId: str


def bash_tools(
    context: ToolContext, shell: ReplyShell, access: Shell, explain: Callable[[str], str]
) -> list[AgentTool]:
    async def explained(shell_id: str, seconds: float) -> ToolOutput:
        with showing_output(context.reply, shell.latest_output(shell_id)):
            output = await shell.read(shell_id, seconds)
        return replace(output, text=output.text + explain(output.text))

    async def bash(given: Bash) -> ToolOutput:
        async with context.workspace.exclusive() as workspace:
            shell_id = await shell.start(workspace, given.command)
            wait = given.initial_wait if given.initial_wait > 0 else math.inf
            return await explained(shell_id, 0 if given.mode == "async" else min(wait, 1e9))

    async def read(given: ReadBash) -> ToolOutput:
        return await explained(given.shellId, min(given.delay, LONGEST_READ))

    async def stop(given: StopBash) -> ToolOutput:
        return await shell.stop(given.shellId)

    title = Say.confirm_sandboxed if access == "sandboxed" else Say.confirm_command
    description = (
        "Run a Bash command in the workspace. What it starts with & ends with it; mode async "
        "leaves it running until your reply ends."
    )
    run = replace(
        typed_tool("bash", description, Bash, bash),
        question=lambda given: (Text(title), fenced(str(given.get("command")))),
        always_asks=access == "confirmed",
        has_own_clock=True,
    )
    return [
        run,
        typed_tool("read_bash", "Read a running command's output.", ReadBash, read, effect="none"),
        typed_tool("stop_bash", "End a running command.", StopBash, stop, effect="none"),
    ]


# ==== tools/shell/explanations.py: What the sandbox withholds, told to the model beforehand and when a command runs
# into it.

SANDBOX_LIMITS = {
    "landlock": "There is no /tmp, socket or process pool.",
    "landlock without a uid": "There is no /tmp, socket or process pool, and chmod has no effect.",
}
NETWORK_ERROR = "name resolution|Network is unreachable|resolve host|EAI_AGAIN|No matching distrib"
SOCKET_ERROR = r"(socket|listen|connect|urlopen)(?s:.){0,400}not permitted"
TMP_ERROR = r"denied:? '?(/var)?/tmp\b|(?<![\w/.])(/var)?/tmp\b.{0,200}Permission denied"
POOL_ERROR = r"(SemLock|sem_open|shm_open|/dev/shm)(?s:.){0,400}Permission denied"
LANDLOCK_ADVICE = {
    SOCKET_ERROR: "It allows no socket, even on localhost. Call the code in-process.",
    TMP_ERROR: "It closes /tmp. Use $TMPDIR.",
    POOL_ERROR: "It allows no process pool or shared memory. Use threads or subprocess.",
}
EXPLAINED_CHARACTERS = 20_000


def refusal_note(output: str, sandbox: Sandbox, *, can_install: bool) -> str:
    """A bare permission error makes a model try to mend code that is sound."""
    advice = dict(LANDLOCK_ADVICE) if sandbox.kind in SANDBOX_LIMITS else {}
    if sandbox.kind != "none" and not sandbox.network:
        way = "Use install_packages for Python packages" if can_install else "Use what is installed"
        advice[NETWORK_ERROR] = f"It has no network. {way}, and ask the user to attach other files."
    tail = output[-EXPLAINED_CHARACTERS:]
    notes = " ".join(note for error, note in advice.items() if re.search(error, tail, re.I))
    return notes and (
        f"\n[The sandbox refused this; the code may be sound. {notes} If that will not do, the "
        "user can select an Open Terminal, which has no such limits.]"
    )


# ==== tools/todos.py: The agent's plan in the host's task list. It lives in the chat, so it follows branches.

TASK_STATUSES = {"done": "completed", "blocked": "pending"}  # Open WebUI lacks these two.


class Todo(BaseModel, coerce_numbers_to_str=True):
    title: str
    status: Annotated[Literal["pending", "in_progress", "done", "blocked"], ANY_CASE]


class TodoList(BaseModel):
    todos: list[Todo]


async def update_todos(context: ToolContext, given: TodoList) -> ToolOutput:
    tasks = []
    for number, todo in enumerate(given.todos, 1):
        title = f"{todo.title} (blocked)" if todo.status == "blocked" else todo.title
        status = TASK_STATUSES.get(todo.status, todo.status)
        tasks.append({"id": str(number), "content": title, "status": status})
    await context.host.chats.save_tasks(context.request, tasks)
    context.reply.event("chat:message:tasks", {"tasks": tasks})
    return ToolOutput("The list is shown.")


def todo_tool(context: ToolContext) -> AgentTool:
    description = "Show the user your plan for multi-step work. Send the whole list each time."
    return typed_tool("update_todos", description, TodoList, partial(update_todos, context), effect="none")


async def clear_earlier_todos(context: ToolContext) -> None:
    """The host keeps one list for the chat, and would show it again beside an unrelated reply."""
    question = last_question(context.messages)
    previous = context.messages[last_question(context.messages[:question]) : question]
    had_list = any(call.name == "update_todos" for m in previous for call in m.calls)
    if had_list and not context.request.is_continuation:
        await update_todos(context, TodoList(todos=[]))


# ==== tools/toolset.py: Which tools this user gets in this chat, and what the model is told about them.

MAX_TOOLS = 128  # OpenAI and Copilot take this many in one request.
WORKSPACE_CALLS = {*CHANGING_TOOLS, "bash", "move", "clone_repository"}


def base_prompt(shell: Shell, sandbox: Sandbox, libraries: list[str], *, on_terminal: bool) -> str:
    """Give the part of the prompt that is the same in every chat, so that providers cache it."""
    lines = [
        "You are GitHub Copilot, an agent in an Open WebUI chat.",
        "Use tools only when they help, and answer in Markdown in the user's language.",
        "Your computer is the terminal." if on_terminal else "You have a workspace; give paths relative to it.",
        "The user sees a file only once you publish it, or link or embed its path.",
    ]
    if shell != "none":
        lines.append(f"The shell has Python{' with ' * bool(libraries)}{', '.join(libraries)}.")
    if shell == "sandboxed":
        lines.append("Temporary files go in $TMPDIR." + ("" if sandbox.network else " It has no network."))
        lines += [SANDBOX_LIMITS[sandbox.kind]] if sandbox.kind in SANDBOX_LIMITS else []
    return "\n".join([*lines, f"Today is {date.today()}."])


def has_made_files(messages: Sequence[Message]) -> bool:
    run = {m.call_id for m in messages if m.role == "tool" and not m.failed}
    return any(c.name in WORKSPACE_CALLS and c.id in run for m in messages for c in m.calls)


def instructions_note(context: ToolContext) -> str:
    instructions = "" if context.terminal else context.workspace.version.instructions
    note = instructions and f"The workspace's {INSTRUCTIONS_FILE} says:\n{instructions}"
    return f"{context.project_note}\n\n{note}".strip()


def workspace_notes(context: ToolContext, uploads: list[str]) -> list[str]:
    workspace, notes = context.workspace, []
    if uploads:
        notes.append(f"The user's attachments are on your computer: {json.dumps(uploads, ensure_ascii=False)}")
    if context.terminal:
        return [*notes, instructions_note(context)]
    if workspace.is_outdated:
        notes.append("The latest files of this branch were removed to make room. Check what is left.")
    elif workspace.key.startswith(UNANSWERED_MARK) and (changes := workspace.version.outline):
        notes.append(f"An interrupted reply left these changes: {json.dumps(changes, ensure_ascii=False)}")
    elif workspace.key == ORIGIN and not workspace.version.tree and has_made_files(context.messages):
        notes.append("This chat was copied without its files: what earlier messages made is not in the workspace.")
    return [*notes, instructions_note(context)]


@dataclass(repr=False)
class Toolset:
    """Assembles a reply's tools. `resources` ends what they start."""

    runner: ToolRunner
    resources: contextlib.AsyncExitStack
    notes: list[str] = field(default_factory=list)  # They are the system prompt's parts.

    async def add_computer(
        self, runtime: Runtime, config: SessionConfig, sandboxes: SandboxFinder, running: Counter[str]
    ) -> None:
        """Add the shell and the file tools, unless the chat has a terminal selected."""
        context = self.runner.context
        settings, request = context.settings, context.request
        if uses_terminal(context):
            self.notes.append(base_prompt("none", Sandbox("none"), [], on_terminal=True))
            return
        is_wanted = wants_sandbox(settings.admin.SHELL_ACCESS, is_admin=request.is_admin)
        sandbox = await sandboxes.find(settings) if is_wanted else Sandbox("none")
        access = decide_shell(settings.admin.SHELL_ACCESS, request, sandbox)
        packages = settings.state_dir / "packages" / path_name(request.user_id)
        storage = context.workspace.storage
        shell = ReplyShell(sandbox.confine, settings, request, storage, packages, running)
        is_chowned = sandbox.kind == "landlock" and access == "sandboxed"
        context.workspace.touched = shell.touched if is_chowned else None
        runtime_files = RuntimeFiles(partial(FileToolSession, runtime, config), settings.state_dir, request.language)
        files = FileTools(context, runtime_files, shell, access == "sandboxed", sandboxes)
        self.resources.callback(runtime_files.close)
        self.resources.push_async_callback(shell.aclose)
        can_install = access == "sandboxed" and bool(installable_names(context))
        explain = partial(refusal_note, sandbox=sandbox, can_install=can_install)
        self.runner.add(bash_tools(context, shell, access, explain) if access != "none" else ())
        self.runner.add([install_packages_tool(context, sandbox, packages)] if can_install else ())
        self.runner.add(files.tools(await file_tool_specs(runtime, config), has_shell=access != "none"))
        self.runner.has_file_tools = True
        libraries = await in_thread(useful_libraries)
        self.notes.append(base_prompt(access, sandbox, libraries, on_terminal=False))

    async def add_own_tools(self) -> None:
        context = self.runner.context
        self.runner.add([ask_user_tool(context)] if context.request.has_browser else ())
        self.runner.add([todo_tool(context)])
        await clear_earlier_todos(context)
        if context.host.files.can_store:
            self.runner.add([publish_tool(context)])
        if context.host.skills.are_supported and context.settings.allows("ENABLE_OPENWEBUI_SKILLS"):
            self.runner.add([manage_skills_tool(context)])

    def add_host_tools(self, later: Sequence[AgentTool] = ()) -> None:
        """Call this last, because these tools differ between chats and so end a cached prefix."""
        runner, context = self.runner, self.runner.context
        if runner.is_planning or "plan" in context.settings.session_modes:
            runner.is_planning, later = True, [*later, plan_tool(runner)]
            self.notes.append(PLANNING_PROMPT)
        tools = host_tools(context, {*runner.tools, *(FILE_TOOLS if runner.has_file_tools else ())})
        runner.add([*within_tool_limit(tools, MAX_TOOLS - len(runner.tools) - len(later)), *later])


# ==== github/api.py: GitHub's addresses for GH_HOST, and requests to them.

GITHUB = "GitHub"
GITHUB_SECONDS = 20
MAX_GITHUB_BYTES = 2_000_000


@dataclass(frozen=True, repr=False)
class GitHubClient:
    web: URL
    http: aiohttp.ClientSession
    token: str = ""

    @property
    def api(self) -> URL:
        """Enterprise Server has its API under a path, and GitHub's own sites on a subdomain."""
        is_hosted = self.web == GITHUB_COM or str(self.web.host).endswith(".ghe.com")
        return self.web.with_host(f"api.{self.web.host}") if is_hosted else self.web / "api/v3"

    @property
    def mcp(self) -> URL:
        """An Enterprise Server has none, unless its admin puts one at this path."""
        if self.web == GITHUB_COM:
            return URL("https://api.githubcopilot.com/mcp/")
        is_hosted = str(self.web.host).endswith(".ghe.com")
        return (self.web.with_host(f"copilot-api.{self.web.host}") if is_hosted else self.web) / "mcp"

    async def request(self, url: URL, **body: Any) -> Any:
        """Give the answer's JSON, also that of a refusal. A request with a body is a POST."""
        headers = {"accept": "application/json"}
        headers |= {"authorization": f"Bearer {self.token}"} if self.token else {}
        method = "POST" if body else "GET"
        try:
            async with (
                asyncio.timeout(GITHUB_SECONDS),
                self.http.request(method, url, headers=headers, allow_redirects=not body, **body) as response,
            ):
                answer = parse_json(await read_at_most(response, MAX_GITHUB_BYTES))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise network_error(GITHUB, error) from None
        if response.status == 401 and self.token:
            raise TokenRefusedError
        if response.status >= 500 or answer is None:
            raise UnreachableError(Say.unreachable, GITHUB, detail=f"HTTP {response.status}")
        return answer


def github_folder(settings: Settings, user_id: str) -> Path:
    """It holds the user's sign-in, and the record of the branches that were pushed for them."""
    return settings.state_dir / "github" / path_name(user_id)


# ==== github/account.py: What GitHub's tools share: the user's own token, and their approval of each write.


def users_github(context: ToolContext) -> GitHubClient:
    """Give a client with the user's own token or none, and never with the admin's."""
    token = account.token if (account := own_account(context.settings)) else ""
    context.secrets.add([token])
    return GitHubClient(context.settings.github_url, context.http, token)


async def confirm_github_write(runner: ToolRunner, title: Text, markdown: str) -> None:
    """No mode and no earlier answer stands in for this approval."""
    if runner.is_planning:
        AUDIT_ENDING.get().update(outcome="refused")
        raise ToolError(ONLY_PLANNING)
    if not await runner.confirm(title, markdown):
        raise ToolError(DECLINED)


# ==== github/git.py: Running git outside the sandbox, in a folder that only the pipe has written.

GIT_SECONDS = 300
MAX_REPOSITORY_BYTES = 500 << 20
GIT_MEASURE_SECONDS = 0.5
GIT_PROGRAM = "import os, sys; os.execvp('git', ['git', *sys.argv[1:]])"
# git asks this only for the host that it is set for, and only when that wants a password.
TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
REPOSITORY_PATH = re.compile(r"[\w~-][\w.~-]*(/\.?[\w~-][\w.~-]*)+", re.ASCII)


def repository_url(settings: Settings, given: str) -> URL:
    """Parse `owner/name`, or an address as people copy it. The admin must have allowed its host."""
    bare = tidy(given).strip(f"<> {QUOTE_MARKS}")
    text = re.sub(r"^(\w+://)?(git@|www\.)?|[?#].*", "", bare)
    # The form for SSH has a colon where the others have a slash.
    host, _, path = re.sub(r":(?!\d+/)", "/", text, count=1).strip("/").partition("/")
    hosts = (h if "://" in h else f"https://{h}" for h in read_list(settings.admin.GIT_HOSTS))
    origins = [settings.github_url, *(read_base_url("GIT_HOSTS", h).origin() for h in hosts)]
    origin = next((o for o in origins if o.host_port_subcomponent == host.lower()), None)
    if not (origin or "." in host or ":" in given):
        origin, path = settings.github_url, f"{host}/{path}"
    if origin == settings.github_url:  # The address of an issue or a file names its repository.
        path = "/".join(path.split("/")[:2])
    if not origin or not REPOSITORY_PATH.fullmatch(path):
        allowed = ", ".join(map(str, origins))
        raise ToolError(f"Give owner/name, or an address at {allowed}. GIT_HOSTS can add hosts.")
    return origin / f"{path.removesuffix('.git')}.git"


@dataclass(repr=False)
class Git:
    settings: Settings
    github: GitHubClient
    folder: Path
    room: int  # The folder may hold this many bytes.
    _measured_at: float = 0

    def require_room(self, size: int) -> None:
        if size > self.room:
            raise ToolError(f"The repository needs more than the {self.room >> 20} MB allowed.")

    async def run(self, *arguments: object) -> str:
        unconfined = Confinement(Cell(self.folder, self.folder))
        program = OwnProgram(GIT_PROGRAM, unconfined, self.room, self._variables(), self._watch)
        settings = (
            *("-c", f"credential.{self.github.web}.helper={self.github.token and TOKEN_HELPER}"),
            # Only GitHub may redirect, as it does for a renamed repository.
            *("-c", "http.followRedirects=false"),
            *("-c", f"http.{self.github.web}.followRedirects=initial"),
            *("-c", "gc.auto=0", "-c", "pack.threads=2", "-c", "core.quotePath=false"),
        )
        try:
            async with asyncio.timeout(GIT_SECONDS):
                code, output = await program.run(*settings, *arguments)
        except TimeoutError:
            raise ToolError(f"git was ended after {GIT_SECONDS} seconds.") from None
        self.require_room((await in_thread(measure_folder, self.folder)).size)
        if code:
            self.require_room(self.room + (os.strerror(errno.EFBIG) in output))
            raise ToolError(f"git failed: {output.strip()[-1_000:]}".replace(f"{self.folder}/", ""))
        return output.strip()

    def _watch(self) -> None:
        if time.monotonic() - self._measured_at > GIT_MEASURE_SECONDS:
            self.require_room(measure_folder(self.folder).size)
            self._measured_at = time.monotonic()

    def _variables(self) -> dict[str, str]:
        variables = agent_environment(self.settings)
        variables |= {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ}
        if authority := variables.get("NODE_EXTRA_CA_CERTS") or variables.get("SSL_CERT_FILE"):
            variables["GIT_SSL_CAINFO"] = authority
        return variables | {
            "HOME": str(self.folder),
            "GITHUB_TOKEN": self.github.token,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_DEFAULT_REF_FORMAT": "files",
        }


@contextlib.asynccontextmanager
async def private_git(context: ToolContext, room: int) -> AsyncIterator[Git]:
    async with scratch_folder(context.settings.state_dir) as folder:
        yield Git(context.settings, users_github(context), folder, max(room, 0))


# ==== github/clone.py: clone_repository: the server fetches a repository, since commands may have no network.

CLONED_COMMITS = 100


class Clone(BaseModel, str_strip_whitespace=True):
    repository: str = Field(description="owner/name, or an address")
    branch: str = ""
    folder: str = Field("", pattern=r"^(\w[\w .-]*)?$")


def move_into(workspace: Path, source: Path, name: str) -> None:
    """A copy from another disk is made beside the workspace, where no command can plant a link."""
    with tempfile.TemporaryDirectory(dir=workspace.parent) as beside:
        os.rename(shutil.move(source, beside), workspace / name)


def clone_tool(context: ToolContext) -> AgentTool:
    async def clone(given: Clone) -> ToolOutput:
        url, storage = repository_url(context.settings, given.repository), context.workspace.storage
        name = given.folder or url.name.removesuffix(".git").lstrip(".")
        options = [f"--depth={CLONED_COMMITS}", *([f"--branch={given.branch}"] * bool(given.branch))]
        async with context.workspace.exclusive() as workspace:
            if await in_thread(os.path.lexists, workspace / name):
                raise ToolError(f"{name} exists already. Use it, or give another folder.")
            free = await in_thread(lambda: storage.space_in(storage.measure(workspace)))
            async with private_git(context, min(free.size, MAX_REPOSITORY_BYTES)) as git:
                try:
                    await git.run("clone", "-q", "--template=", *options, "--", url, "clone")
                except ToolError as error:
                    advice = "" if git.github.token else "\nIf it is private, /login helps."
                    raise ToolError(f"{error}{advice}") from None
                state = await git.run("-C", "clone", "status", "--short", "--branch")
                await finish_despite_stop(in_thread(move_into, workspace, git.folder / "clone", name))
            await context.workspace.keep_clone(name)
        return ToolOutput(f"Cloned into {name}/, with up to {CLONED_COMMITS} commits.\n{state}")

    return typed_tool("clone_repository", "Clone a git repository into the workspace.", Clone, clone)


# ==== github/mcp_tool.py: GitHub's MCP server behind one small tool, so that only a chat that uses it pays for the
# rest.


def as_json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class GitHubCall(BaseModel):
    tool: str = Field("", description="Omit it to list the tools")
    # It is text, because some providers refuse an object whose properties are not declared.
    arguments: Annotated[str, BeforeValidator(as_json_text)] = Field(
        "", description="A JSON object. Omit it to read the tool's definition"
    )


def mcp_signature(name: str, spec: ToolSpec) -> str:
    required = spec.parameters.get("required") or ()
    names = (n if n in required else f"{n}?" for n in spec.parameters.get("properties") or ())
    return f"{name}({', '.join(names)}): {' '.join(spec.description.split())[:120]}"


def github_mcp_tool(runner: ToolRunner, connect: Callable[[], McpSession]) -> AgentTool:
    async def run(given: GitHubCall) -> ToolOutput:
        session, name = connect(), given.tool.strip()
        if not (tools := await session.tools()):
            github = users_github(runner.context)
            await github.request(github.api / "user")  # This tells if the token is the cause.
            raise ToolError(f"{github.mcp} cannot be reached, or a policy of GitHub forbids it.")
        if name not in tools:
            listed = "\n".join(map(mcp_signature, tools, tools.values()))
            return ToolOutput(f"The tools are:\n{listed}", failed=bool(name))
        if not given.arguments.strip():
            return ToolOutput(f"{tools[name].description}\n{json.dumps(tools[name].parameters)}")
        if not isinstance(arguments := parse_json(given.arguments), dict):
            raise ToolError("arguments must be a JSON object.")
        may_write = False
        while not (output := await session.run_tool(name, arguments, may_write=may_write)):
            shown = call_question(Call("", name, arguments))[1]
            await confirm_github_write(runner, Text(Say.confirm_github, tool=name), shown)
            may_write = True
        return output

    description = "Use GitHub as the user: issues, pull requests, code search, repositories."
    tool = typed_tool("github", description, GitHubCall, run, effect="reads")
    return replace(tool, has_own_clock=True)


# ==== github/pull_request.py: open_pull_request: the workspace's commits, shown, approved, pushed and proposed.
#
# The agent has written the workspace's `.git`, so git never runs on it here. Its objects and branches are copied, and
# then fetched into a new repository, which checks each object against its name.

GIT_DATA = re.compile(r"HEAD|shallow|packed-refs|refs/heads/.+|objects/(\w\w/\w+|pack/[\w-]+\.(pack|idx))")
LONGEST_SHOWN_DIFF = 200_000


class PullRequest(BaseModel, str_strip_whitespace=True):
    path: str = Field(description="The clone's folder")
    repository: str = Field(description="owner/name")
    branch: str = Field(pattern=r"^\w[^\s:*]*$", description="A new one, or one that you pushed")
    title: str = Field(min_length=1)
    body: str = ""
    base: str = Field("", pattern=r"^[^\s:*]*$")
    fork: str = Field("", description="The user's fork, if they cannot push to the repository")


def copy_git_data(workspace: Path, path: str, git: Git) -> None:
    """Copy a clone's objects and branches, but no link, hook, setting or alternate. It blocks."""
    folder, size = relative_inside(workspace, os.path.join(path, ".git")), 0
    walked = (Path(top, name) for top, _, names in os.walk(workspace / folder) for name in names)
    names = [str(file.relative_to(workspace / folder)) for file in walked]
    if "HEAD" not in names or (workspace / folder).is_symlink():
        raise ToolError(f"{path} is not the top folder of a clone.")
    (git.folder / "copy" / "refs").mkdir(parents=True)  # git knows a repository by this.
    for name in filter(GIT_DATA.fullmatch, names):
        (target := git.folder / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        source = os.fdopen(open_inside(workspace, f"{folder}/{name}", os.O_RDONLY), "rb")
        with source, target.open("wb") as copy:
            while chunk := source.read(1 << 20):
                git.require_room(size := size + copy.write(chunk))


async def find_repository(context: ToolContext, git: Git, given: str) -> Json:
    url = repository_url(context.settings, given)
    if url.origin() != git.github.web:
        raise ToolError(f"Pull requests can be opened only at {git.github.web}.")
    name = url.path.strip("/").removesuffix(".git")
    if "full_name" not in (found := as_object(await git.github.request(git.github.api / "repos" / name))):
        raise ToolError(f"GitHub says of {name}: {found.get('message')}")
    return found


def pushed_mark(context: ToolContext, url: URL, branch: str, commit: str) -> Path:
    folder = github_folder(context.settings, context.request.user_id)
    return folder / "pushed" / digest_of(str(url), branch, commit)


async def own_branch_tip(context: ToolContext, git: Git, url: URL, branch: str) -> str:
    """Give the remote tip, or "". It must be an ancestor of HEAD that this tool has pushed."""
    listed = (await git.run("ls-remote", url, ref := f"refs/heads/{branch}")).splitlines()
    tip = next((line.split()[0] for line in listed if line.split()[1] == ref), "")
    if tip and not (
        await in_thread(pushed_mark(context, url, branch, tip).exists)
        and tip in await git.run("-C", "checked", "rev-list", "refs/heads/proposed")
    ):
        raise ToolError(f"{branch} exists on GitHub with other commits. Choose a new branch.")
    return tip


async def proposal(runner: ToolRunner, git: Git, given: PullRequest, pushed: str) -> str:
    """Give what the user reads before they approve. Commits up to `pushed` were shown before."""
    span = ["refs/heads/base..refs/heads/proposed", *([f"^{pushed}"] if pushed else [])]
    commits = await git.run("-C", "checked", "log", "--format=%h %s", *span)
    if not commits:
        raise ToolError("HEAD has no commit that the base lacks. Commit your changes first.")
    # Each commit is shown, since a secret that a later one removes would be pushed all the same.
    diff = git.folder / "diff"
    options = ("--reverse", "--patch", "--cc", "--stat=60,40", "--format=%n%h %s")
    await git.run("-C", "checked", "log", *options, f"--output={diff}", *span)
    with await in_thread(diff.open, errors="replace") as file:
        text = await in_thread(file.read, LONGEST_SHOWN_DIFF + 1)
    # Only the patch is coloured, or a bullet in the body would look like a removed line.
    parts = {"title": given.title, "body": f"\n{given.body}\n", "commits": f"\n{commits}"}
    _, shown = await in_thread(change_question, parts | {"patch": text})
    warning = runner.context.reply.render(Text(Say.diff_cut, length=LONGEST_SHOWN_DIFF))
    return f"{warning}\n\n{shown}" if len(text) > LONGEST_SHOWN_DIFF else shown


async def propose(runner: ToolRunner, git: Git, given: PullRequest) -> ToolOutput:
    context, github, branch = runner.context, git.github, given.branch
    target = await find_repository(context, git, given.repository)
    source = await find_repository(context, git, given.fork) if given.fork else target
    target_url, url = (github.web / f"{one['full_name']}.git" for one in (target, source))
    base = given.base or target["default_branch"]
    await git.run("init", "-q", "--bare", "--template=", "checked")
    fetch = ("-C", "checked", "fetch", "-q", "--no-tags")
    await git.run(*fetch, "--update-shallow", git.folder / "copy", "HEAD:refs/heads/proposed")
    await git.run(*fetch, target_url, f"refs/heads/{base}:refs/heads/base")
    tip = await own_branch_tip(context, git, url, branch)

    title = Text(Say.confirm_pull_request, head=f"{source['full_name']}:{branch}", base=f"{target['full_name']}:{base}")
    commit = await git.run("-C", "checked", "rev-parse", "refs/heads/proposed")
    shown = await proposal(runner, git, given, "" if tip == commit else tip)
    # The lease makes GitHub refuse the push if anyone has made or moved the branch meanwhile.
    lease = f"--force-with-lease=refs/heads/{branch}:{tip}"
    push = ("-C", "checked", "push", "-q", lease, url, f"{commit}:refs/heads/{branch}")
    await git.run(*push, "--dry-run")  # It sends no commit, but fails without the right to push.
    await confirm_github_write(runner, title, shown)
    await in_thread(write_durably, pushed_mark(context, url, branch, commit), b"")
    await git.run(*push)

    pulls = github.api / "repos" / target["full_name"] / "pulls"
    ends = {"head": f"{source['owner']['login']}:{branch}", "base": base}
    if earlier := as_objects(await github.request(pulls.with_query(ends))):
        return ToolOutput(f"Pushed to the open pull request {earlier[0]['html_url']}")
    made = await github.request(pulls, json=ends | {"title": given.title, "body": given.body})
    if "html_url" not in made:
        raise ToolError(f"{branch} is pushed, but GitHub refused the pull request: {made}")
    return ToolOutput(f"Opened {made['html_url']}. Give the user this link.")


def pull_request_tool(runner: ToolRunner) -> AgentTool:
    async def run(given: PullRequest) -> ToolOutput:
        context = runner.context
        async with contextlib.AsyncExitStack() as resources:
            async with context.workspace.exclusive() as workspace:
                spare = await in_thread(spare_disk, context.settings.state_dir)
                room = min(spare, 3 * MAX_REPOSITORY_BYTES)  # It holds two copies, and the base.
                git = await resources.enter_async_context(private_git(context, room))
                await finish_despite_stop(in_thread(copy_git_data, workspace, given.path, git))
            return await propose(runner, git, given)

    description = "Push a clone's HEAD to GitHub and open a pull request. Commit first."
    # It asks for approval itself, once it has the diff.
    tool = typed_tool("open_pull_request", description, PullRequest, run, effect="reads")
    return replace(tool, has_own_clock=True)


# ==== github/sign_in.py: Signing in with GitHub's device flow, and keeping the token current.
#
# https://docs.github.com/en/apps/oauth-apps/building-oauth-apps/authorizing-oauth-apps#device-flow

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
SLOW_DOWN_SECONDS = 5
# A refresh ends the old token, so it is early only while no other reply is using that.
EARLY_REFRESH_SECONDS = 2 * 3_600
LATE_REFRESH_SECONDS = 120


class SignIns:
    """One user's sign-in to the admin's app. The plain methods block."""

    def __init__(self, settings: Settings, user_id: str, secret: str, http: aiohttp.ClientSession) -> None:
        self._settings, self._user_id, self._secret, self._http = settings, user_id, secret, http
        self.client_id = tidy(settings.admin.GH_CLIENT_ID).strip(QUOTE_MARKS)
        self._file = github_folder(settings, user_id) / "sign-in-1"  # The number is the format's.

    async def start(self) -> Json:
        """Give the code for the user to enter, where to enter it, and how to wait for that."""
        if not self._secret:
            raise PipeError(Say.sign_in_failed, detail="no WEBUI_SECRET_KEY")
        # A GitHub App ignores the scope, and has the permissions that it was registered with.
        code = await self._post("device/code", scope="repo")
        if "device_code" not in code:
            raise sign_in_failure(code)
        return code

    async def finish(self, code: Json) -> SignIn:
        """Wait for the user, and store their token."""
        interval, deadline = code["interval"], time.monotonic() + code["expires_in"]
        asked = {"device_code": code["device_code"], "grant_type": DEVICE_GRANT}
        while time.monotonic() < deadline:
            await asyncio.sleep(interval)
            try:
                answer = await self._post("oauth/access_token", **asked)
            except UnreachableError as failure:
                log.warning("A sign-in goes on waiting: %s", failure)
                continue
            if token := answer.get("access_token"):
                github = GitHubClient(self._settings.github_url, self._http, token)
                if "login" not in (user := as_object(await github.request(github.api / "user"))):
                    raise sign_in_failure(user)
                async with file_lock(self._file.with_name("change.lock")):
                    return await in_thread(self._store, user["login"], answer)
            if answer.get("error") == "slow_down":
                interval = answer.get("interval") or interval + SLOW_DOWN_SECONDS
            elif answer.get("error") != "authorization_pending":
                raise sign_in_failure(answer)
        raise PipeError(Say.sign_in_expired)

    async def login(self) -> str:
        """Name the account that the user is signed in to now, if there is one."""
        sign_in = await in_thread(self._read) if self.client_id else None
        return sign_in.login if sign_in and sign_in.access_token else ""

    async def forget(self) -> bool:
        """Delete the stored sign-in, and tell whether there was one."""
        async with file_lock(self._file.with_name("change.lock")):
            if was_there := await in_thread(self._file.exists):
                await in_thread(self._file.unlink)
        return was_there

    @contextlib.asynccontextmanager
    async def in_use(self) -> AsyncIterator[Settings]:
        """Yield the settings with the user's sign-in, for the length of one reply."""
        if not self.client_id or not await in_thread(self._file.exists):
            yield self._settings
            return
        with await in_thread(lambda: self._file.with_name("use.lock").open("wb")) as use:
            # A refresh token works once, so workers take turns and Stop waits for the new one.
            async with file_lock(self._file.with_name("change.lock")):
                margin = EARLY_REFRESH_SECONDS if try_flock(use.fileno()) else LATE_REFRESH_SECONDS
                fcntl.flock(use, fcntl.LOCK_SH)
                sign_in = await finish_despite_stop(self._current(margin))
            try:
                yield replace(self._settings, sign_in=sign_in)
            except (TokenRefusedError, KeyRefusedError) as error:
                if isinstance(error, KeyRefusedError) and error.subject != CopilotAccount.label:
                    raise
                raise PipeError(Say.sign_in_ended).with_status(401) from None

    async def _current(self, margin: int) -> SignIn | None:
        old = await in_thread(self._read)
        if not (old and old.refresh_token and old.expires_at - time.time() < margin):
            return old
        asked = {"grant_type": "refresh_token", "refresh_token": old.refresh_token}
        try:
            answer = await self._post("oauth/access_token", **asked)
        except UnreachableError as failure:
            log.warning("A sign-in could not be refreshed, and is tried again later: %s", failure)
            return old
        if answer.get("access_token") or answer.get("error") == "bad_refresh_token":
            return await in_thread(self._store, old.login, answer)
        log.warning("A sign-in could not be refreshed: %s", sign_in_failure(answer))
        return old

    async def _post(self, path: str, **form: str) -> Json:
        github = GitHubClient(self._settings.github_url, self._http)
        form["client_id"] = self.client_id
        return as_object(await github.request(github.web / "login" / path, data=form))

    def _cipher(self) -> Any:
        """Its key is this user's at this GitHub, so the token can go to no other."""
        from cryptography.fernet import Fernet

        purpose = dump_json([self._user_id, str(self._settings.github_url)])
        return Fernet(base64.urlsafe_b64encode(hmac.digest(self._secret.encode(), purpose, "sha256")))

    def _store(self, login: str, answer: Json) -> SignIn:
        expires_at = time.time() + as_count(answer.get("expires_in"))
        sign_in = SignIn.model_validate(answer | {"login": login, "expires_at": expires_at})
        write_durably(self._file, self._cipher().encrypt(sign_in.model_dump_json().encode()))
        return sign_in

    def _read(self) -> SignIn | None:
        from cryptography.fernet import InvalidToken

        try:
            return SignIn.model_validate_json(self._cipher().decrypt(self._file.read_bytes()))
        except FileNotFoundError:
            return None
        except InvalidToken:  # The server's secret or GH_HOST has changed.
            return SignIn()


def sign_in_failure(answer: Json) -> PipeError:
    # GitHub's documentation gives both names for an expired code.
    if (error := answer.get("error")) in ("expired_token", "token_expired"):
        return PipeError(Say.sign_in_expired)
    if error == "access_denied":
        return PipeError(Say.sign_in_refused)
    return PipeError(Say.sign_in_failed, detail=code_span(error or answer.get("message")))


# ==== github/tools.py: Which of GitHub's tools a reply gets.


def add_github_tools(toolset: Toolset, runtime: Runtime) -> None:
    runner, settings = toolset.runner, toolset.runner.context.settings

    @cache
    def connect() -> McpSession:
        github = users_github(runner.context)
        session = McpSession(runtime, str(github.mcp), {"Authorization": f"Bearer {github.token}"})
        toolset.resources.callback(session.close)
        return session

    if not settings.allows("ENABLE_GITHUB_TOOLS"):
        return
    runner.add([clone_tool(runner.context)] if runner.has_file_tools else ())
    if settings.sign_in or tidy(settings.user.GH_TOKEN):
        runner.add([github_mcp_tool(runner, connect)])
        runner.add([pull_request_tool(runner)] if "bash" in runner.tools else ())


# ==== chat/borrowed_files.py: What a reply may borrow: the files of its folder, referenced chats and knowledge bases.


def files_of_branch(stores: list[ChatStore], messages: list[Message]) -> dict[str, Loan]:
    """A clone that was never used still has its files in its original's store. It blocks."""
    store = stores[0] if has_inherited(stores[0]) else stores[-1]
    if not store.folder.exists():
        return {}
    trees, loans = trees_of(store), {}
    for path, entry in trees.load(latest_version(store, version_keys(messages))[1].tree).items():
        if isinstance(entry, FileEntry) and REBUILDABLE_NAMES.isdisjoint(path.split("/")):
            loans[path] = Loan(trees.object_path(entry.digest), trees.size_of([entry]))
    return loans


async def offer_files(borrowed: BorrowedFiles, project: Project | None, chats: SavedChats) -> None:
    request, host = borrowed.context.request, borrowed.context.host
    storage = replace(borrowed.context.workspace.storage, user=path_name(request.user_id))
    names: list[str] = []
    if project:
        await offer_project(borrowed, project)
    for chat_id in ids_of(request.files, "chat"):
        if shown := await host.chats.own_chat(request, chat_id):
            ids = [chat_id, *(await chats.originals(request.user_id, chat_id)).values()]
            stores = await in_thread(list, (saved_store(storage, one) for one in ids))
            branches = await chats.branches(chat_id)
            messages = branches.get(shown[1]) or max(branches.values(), key=len, default=[])
            names.append(unused_name(shown[0], names))
            borrowed.offer(f"chats/{names[-1]}", await in_thread(files_of_branch, stores, messages))
    for name, files in await host.projects.knowledge(request, project):
        names.append(unused_name(name, names))
        borrowed.offer(f"knowledge/{names[-1]}", await in_thread(loans_of, files))


# ==== chat/context.py: The settings and services that one request uses.


@dataclass(frozen=True, repr=False)
class RequestContext:
    request: ChatRequest
    settings: Settings
    host: Host
    http: aiohttp.ClientSession
    reply: Reply
    usage: Usage
    secrets: Secrets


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


# ==== chat/chat_state.py: Opening a chat's store, and recording what the chat has spent.

MEASURE_PREFIX = "measure-"


class Spending(BaseModel):
    parts: dict[str, Totals]


def record_chat_usage(store: ChatStore, usage: Usage) -> None:
    with (store.folder / "usage.jsonl").open("a") as totals:
        # The leading break keeps this line whole after one that a crash tore.
        totals.write("\n" + Spending(parts=usage.parts).model_dump_json())
        totals.flush()
        os.fsync(totals.fileno())
    store.folder.touch()


def read_chat_usage(store: ChatStore) -> Usage:
    path, usage = store.folder / "usage.jsonl", Usage()
    for line in filter(None, path.read_bytes().splitlines() if path.exists() else ()):
        try:
            for kind, counts in Spending.model_validate_json(line).parts.items():
                usage.parts[kind] += counts
        except ValidationError:
            log.warning("A damaged line of %s is left out", path)
    return usage


def user_storage(settings: Settings, user: str) -> UserStorage:
    """The user is given by the `path_name` of their id."""
    limits = settings.admin.WORKSPACE_MB, settings.admin.USER_STORAGE_MB
    usual = settings.shared.admin.WORKSPACE_MB
    return UserStorage(settings.data_dir, settings.state_dir, user, *limits, usual)


def unsaved_names(request: ChatRequest, history: History) -> tuple[str, ...]:
    """Name the first message, the previous reply and this reply. An API call names the first."""
    question, tab = as_object(request.metadata.get("user_message")), request.chat_id
    if not question.get("id"):
        return (tab + "".join(history.digests[:2]),)
    reply = f"{tab} {request.metadata.get('message_id')}" if request.is_displayed else ""
    return f"{tab} {question['id']}", f"{tab} {question.get('parentId')}", reply


async def open_store(context: RequestContext, history: History) -> ChatStore:
    """A shared chat has one store, which is its owner's."""
    request, user = context.request, path_name(context.request.user_id)
    own = user_storage(context.settings, user)

    def has_own_store() -> bool:
        """Earlier releases gave each participant a workspace, and those who used it keep it."""
        store = saved_store(own, request.chat_id)
        return has_inherited(store) or any(store.workspace.glob("[!.]*"))

    is_own = not request.is_saved or await in_thread(has_own_store)
    owner = user if is_own else path_name(await context.host.chats.owner(request))

    def open_folders() -> ChatStore:
        if not request.is_saved:
            store = open_unsaved_store(own, *unsaved_names(request, history))
        elif owner == user:
            store = open_saved_store(own, request.chat_id)
        else:
            store = replace(open_saved_store(replace(own, user=owner), request.chat_id), guest=user)
        return replace(store, is_new=not store.names(MEASURE_PREFIX))

    return await in_thread(open_folders)


# ==== chat/branch_files.py: Opening a branch's workspace for a reply, and saving it afterwards.

LIMIT_WORDS = {"workspace": Say.workspace_full, "user": Say.storage_full, "disk": Say.disk_full}


@dataclass(frozen=True)
class StoredChats:
    """The host's chats, read as a request for each of their branches would be."""

    rows: HostChats
    syntax: CommandSyntax

    async def is_deleted(self, chat_id: str) -> bool:
        return await self.rows.is_deleted(chat_id)

    async def originals(self, user_id: str, chat_id: str = "") -> dict[str, str]:
        return await self.rows.originals(user_id, chat_id)

    async def branches(self, chat_id: str) -> dict[str, list[Message]]:
        def read(entries: list[Json]) -> list[Message]:
            return read_visible_chat(ChatRequest({"messages": entries}), self.syntax).history.messages

        stored = await self.rows.branches(chat_id) if chat_id else {}
        return {last_id: await in_thread(read, entries) for last_id, entries in stored.items()}


def reply_keys(workspace: BranchWorkspace, reply: Reply) -> list[str]:
    """Return the version keys under which the next message will find this reply's files."""
    added = workspace.messages[len(workspace.asked) :]
    if added and not reply.request.is_displayed:  # An API caller sends back the text alone.
        added = [Message("assistant", "".join(reply.texts))]
    if calls := [call_key(message.calls[0]) for message in added if message.calls]:
        return calls[:1] + calls[1:][-1:]
    return version_keys([*workspace.asked, *added])[-1:] if added else []


def unversioned_warning(version: Version) -> Text | None:
    key = Say.own_unversioned if version.lacks_own_files else Say.rebuildable_unversioned
    return Text(key, names=first_names(version.unversioned)) if version.unversioned else None


def file_notices(workspace: BranchWorkspace) -> Iterator[Text]:
    """Give what the user must know of their files after this reply. It blocks."""
    store, storage, version = workspace.store, workspace.storage, workspace.version
    if limit := workspace.limit_reached:
        yield Text(LIMIT_WORDS[limit], workspace=storage.workspace_mb, user=storage.user_mb)
    if workspace.is_outdated:
        yield Text(Say.version_removed)
    warning = unversioned_warning(version) if workspace.is_checked_out else None
    with despite_full_disk():
        if warning and (version.lacks_own_files or store.first_time(str(version.unversioned))):
            yield warning
        if (found := workspace.recovered) and store.first_time(f"recovered {found.tree}"):
            yield Text(Say.files_recovered, names=first_names([*found.outline, *found.unversioned]))


@contextlib.asynccontextmanager
async def branch_workspace(
    context: RequestContext, chats: SavedChats, store: ChatStore, messages: Sequence[Message]
) -> AsyncIterator[BranchWorkspace]:
    """Give the files of this branch. What the reply makes of them is kept, however it ends."""
    storage = user_storage(context.settings, store.folder.parent.name)
    reply_id, is_stopped = as_text(context.request.metadata.get("message_id")), False
    workspace = BranchWorkspace(store, storage, chats, messages, reply_id, context.request.language)
    try:
        await workspace.open()
        yield workspace
    except asyncio.CancelledError:
        is_stopped = True
        raise
    finally:
        keys = reply_keys(workspace, context.reply) if workspace.is_checked_out else []
        earlier = workspace.version
        await workspace.close(keys, is_stopped=is_stopped)
        for notice in await in_thread(list, file_notices(workspace)):
            context.reply.notice(notice)
        if workspace.version is not earlier and workspace.version.changed:
            context.reply.notice(Text(Say.changes_counted, count=workspace.version.changed))


def tool_context(given: RequestContext, workspace: BranchWorkspace) -> ToolContext:
    context = ToolContext(
        given.request, given.reply, given.settings, given.host, given.secrets, workspace, given.http, workspace.messages
    )
    if not uses_terminal(context):
        return context
    return replace(context, terminal=RemoteTerminal.selected(given.request, given.http))


# ==== chat/hidden_parts.py: The parts of messages that the host does not hand back: reasoning, signatures, tools'
# images.


class HiddenParts(BaseModel):
    origin: str = ""
    trace: Json = {}
    images: list[str] = []


def hidden_part_keys(messages: Sequence[Message]) -> Iterator[str]:
    """Yield a key for each message. It changes when it or an earlier question is edited."""
    questions = ""
    for message in messages:
        if message.role == "user":
            questions = digest_of(questions, message.lasting_text)
        calls = [call.id for call in message.calls] or message.call_id
        yield digest_of(questions, message.role, calls or message.lasting_text)


def save_hidden_parts(store: ChatStore, messages: Sequence[Message], start: int) -> None:
    for message, key in itertools.islice(zip(messages, hidden_part_keys(messages), strict=True), start, None):
        if trace := message.trace:
            store.write(f"unseen-{key}", HiddenParts(origin=trace.origin, trace=trace.data))
        elif message.role == "tool" and message.images:
            store.write(f"unseen-{key}", HiddenParts(images=list(message.images)))


def restore_hidden_parts(store: ChatStore, history: History) -> None:
    messages = history.messages
    if store.is_new and len(messages) > 1:  # The chat may be a fork of another.
        wanted = {f"unseen-{key}.json" for key in hidden_part_keys(messages)}
        for path in [path for path in store.siblings("unseen-") if path.name in wanted]:
            if parts := read_record(path, HiddenParts):
                store.write(path.stem, parts)
    saved = store.names("unseen-")
    for index, key in enumerate(hidden_part_keys(messages) if saved else ()):
        if key in saved and (parts := store.read(f"unseen-{key}", HiddenParts)):
            trace = Trace(parts.origin, parts.trace) if parts.trace else None
            messages[index] = replace(messages[index], trace=trace, images=tuple(parts.images))


def forget_traces(store: ChatStore, origin: str) -> None:
    for key in store.names("unseen-"):
        if (parts := store.read(f"unseen-{key}", HiddenParts)) and parts.origin == origin:
            (store.folder / f"unseen-{key}.json").unlink(missing_ok=True)


# ==== chat/filtering.py: A prompt in the form that Open WebUI's filters expect, and back.


def body_for_filters(prompt: Prompt) -> Json:
    """Return a copy, because filters change the body in place."""
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    messages += map(chat_message, with_images_after_results(list(prompt.messages)))
    tools = {"tools": list(map(function_tool, prompt.tools))} if prompt.tools else {}
    return copy.deepcopy(prompt.parameters | tools) | {"stream": True, "messages": messages}


def added_once(before: str, after: str) -> str:
    """The host has run most filters already, so what one of them adds may be there by now."""
    head, found, tail = after.partition(before) if before else ("", "", "")
    return before if found and head.strip() in before and tail.strip() in before else after


def filtered_prompt(prompt: Prompt, body: Json, route: Route) -> Prompt:
    """Read the filters' body back. The result equals the prompt if they changed nothing."""
    entries = ChatRequest(body).messages
    shown = list(with_images_after_results(list(prompt.messages)))
    messages = [read_message(entry) for entry in entries if entry["role"] not in SYSTEM_ROLES]
    for index, old in enumerate(shown if len(shown) == len(messages) else ()):
        messages[index] = replace(messages[index], text=added_once(old.text, messages[index].text))

    def content(message: Message) -> object:
        return message.role, message.text, message.images, message.calls

    def name(message: Message) -> object:
        return message.role, tuple(call.id for call in message.calls) or message.text

    if list(map(content, messages)) != list(map(content, shown)):
        traces = {name(message): message.trace for message in shown}  # Models demand them back.
        prompt = replace(prompt, messages=[replace(m, trace=traces.get(name(m))) for m in messages])
    if (tools := body.get("tools") or []) != list(map(function_tool, prompt.tools)):
        bare = {tool.name: tool for tool in prompt.tools if tool.grammar}
        prompt = replace(prompt, tools=[bare.get(t.name, t) for t in map(read_tool, tools)])
    parameters = read_parameters(body, route, "")
    if parameters != read_parameters(prompt.parameters, route, ""):
        prompt = replace(prompt, parameters=parameters)
    return replace(prompt, system=added_once(prompt.system, read_system(entries)))


# ==== chat/clients.py: Model clients for one reply. They share its meter.


@dataclass(repr=False)
class ClientFactory:
    context: RequestContext
    meter: Meter
    runtimes: RuntimeManager
    _copilot: dict[str, Destination] = field(default_factory=dict)  # Both are keyed by route.
    _headers: dict[str, dict[str, str]] = field(default_factory=dict)
    _host_ids: list[str] = field(default_factory=list)  # Their filters also see summaries.

    def connect(self, route: Route) -> ModelClient:
        """Make a client for the route, with what has been learned of its model. It blocks."""
        context = self.context
        overrides = OverrideStore(context.settings.state_dir, route, context.request.user_id)
        context.secrets.add([*route.source.secrets, route.auto_token])
        self._host_ids += [route.host_id] if route.endpoint and route.endpoint.connection else []
        return ModelClient(
            context.http,
            route.changed(overrides.read()),
            self._locate,
            partial(self._filtered, route, tuple(self._host_ids)),
            overrides,
            self.meter,
            context.reply.progress,
            context.settings.timeout,
        )

    async def _filtered(self, route: Route, host_ids: tuple[str, ...], prompt: Prompt) -> Prompt:
        host, request = self.context.host, self.context.request
        if not (filters := await host.filters.find(request, host_ids)):
            return prompt
        body = await host.filters.apply(request, filters, await in_thread(body_for_filters, prompt))
        return await in_thread(filtered_prompt, prompt, body, route)

    async def _locate(self, attempt: Attempt) -> Destination:
        route, context = attempt.route, self.context
        if endpoint := route.endpoint:
            if route.identity not in self._headers:
                self._headers[route.identity] = await self._endpoint_headers(endpoint)
            url = endpoint.inference_url(route.model.id, route.wire)
            return Destination(url, self._headers[route.identity])
        if (key := trace_origin(route)) not in self._copilot:
            async with self.runtimes.lease(context.settings, context.reply.downloading) as runtime:
                self._copilot[key] = await copilot_destination(runtime, route)
        found = self._copilot[key]
        return replace(found, headers=found.headers | copilot_marks(attempt.request))

    async def _endpoint_headers(self, endpoint: Endpoint) -> dict[str, str]:
        templates = {name: value for name, value in endpoint.headers.items() if "{{" in value}
        connections, request = self.context.host.connections, self.context.request
        added = await connections.headers(request, str(endpoint.root), templates, endpoint.connection)
        if endpoint.is_at_users_address:  # A signed identity is for the admin's servers only.
            added = {name: value for name, value in added.items() if name in templates}
        return endpoint.headers | added


# ==== chat/model_lists.py: Each source's last good model list, kept on disk and refreshed behind the scenes.

RETRY_LISTING_SECONDS = 30
MAX_CACHED_LISTS = 256
BRIEF_WAIT = 0.7  # A page load waits this many seconds for a source.
Fetch = Callable[[], Awaitable[Models]]


class StoredList(BaseModel):
    models: list[Model]


class ModelList:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.models: Models | None = None
        self.failure: PipeError | None = None
        self._fetched_at = -math.inf
        self._fetching: SharedTask[None] = SharedTask()

    async def read(self, fetch: Fetch, ttl: int, first_wait: float) -> Models | None:
        """Return the list, or None while it loads. Raise if there is none because of a failure.

        `first_wait` is how long the very first fetch is waited for, by all callers together.
        """
        if self.models is None and (stored := await in_thread(read_record, self._path, StoredList)):
            self.models = self.models or {model.id: model for model in stored.models}
        lifetime = min(ttl, RETRY_LISTING_SECONDS) if self.failure else ttl
        if time.monotonic() - self._fetched_at >= lifetime:
            fetching = self._fetching.start(lambda: self._fetch(fetch))
            is_first = self.models is None and not self.failure
            patience = first_wait if is_first else BRIEF_WAIT if ttl <= 0 or self.models is None else 0
            if (wait := self._fetching.started_at + patience - time.monotonic()) > 0:
                await asyncio.wait([fetching], timeout=wait)
        if self.models is None and self.failure:
            raise self.failure.with_traceback(None)
        return self.models

    async def refresh(self, fetch: Fetch) -> Models:
        """Fetch the list from the source now."""
        await self._fetching.join(lambda: self._fetch(fetch))
        if self.failure:
            raise self.failure.with_traceback(None)
        return self.models or {}

    async def close(self) -> None:
        await self._fetching.cancel()

    async def _fetch(self, fetch: Fetch) -> None:
        try:
            self.models, self.failure = await fetch(), None
            await in_thread(write_record, self._path, StoredList(models=list(self.models.values())))
        except PipeError as failure:
            log.warning("Could not list models: %s", failure)
            self.failure = failure
        except OSError as error:
            log.warning("Could not keep a model list: %s", error)
            if self.models is None:
                self.failure = PipeError(Say.disk_failed, detail=error)
        finally:
            self._fetched_at = time.monotonic()


class ModelLists:
    """The lists are kept by credential, so that no user sees another's."""

    def __init__(self, runtimes: RuntimeManager, http: Callable[[], aiohttp.ClientSession]) -> None:
        self._runtimes, self._http = runtimes, http
        self._lists: dict[Path, ModelList] = {}

    async def read(self, settings: Settings, source: Source, first_wait: float) -> Models | None:
        fetch, ttl = partial(self._fetch, settings, source), settings.admin.MODEL_CACHE_TTL
        return await self._list(settings, source).read(fetch, ttl, first_wait)

    async def refresh(self, settings: Settings, source: Source) -> Models:
        return await self._list(settings, source).refresh(partial(self._fetch, settings, source))

    async def close(self) -> None:
        for model_list in list(self._lists.values()):
            await model_list.close()

    def _list(self, settings: Settings, source: Source) -> ModelList:
        path = settings.state_dir / "lists" / f"{digest_of(source.identity, settings.admin.GH_HOST)}.json"
        found = self._lists[path] = self._lists.pop(path, ModelList(path))
        if len(self._lists) > MAX_CACHED_LISTS:
            del self._lists[next(iter(self._lists))]
        return found

    async def _fetch(self, settings: Settings, source: Source) -> Models:
        if isinstance(source, Endpoint):
            return await list_endpoint(self._http(), source)
        async with self._runtimes.lease(settings) as runtime:
            return await list_copilot(runtime, self._http(), source.token)


# ==== chat/menu.py: The host's model menu. Each source stands alone: one that fails or is slow hides no other.

FIRST_OFFICIAL_WAIT = 10  # The runtime has to start before Copilot's first list.
MENU_WIDTH = 35  # It is counted in characters.


@dataclass
class Menu:
    names: dict[str, str] = field(default_factory=dict)  # The key is the id.
    problems: dict[str, PipeError] = field(default_factory=dict)  # The key is the source.
    is_loading: bool = False
    language: str = "en"

    def entries(self) -> list[Json]:
        names = dict(self.names)
        if self.is_loading:
            names["warming_up"] = Text(Say.warming_up).render(self.language)
        for number, (source, failure) in enumerate(self.problems.items()):
            cause = Text(failure.summary).render(self.language)
            label = source.removeprefix("BYOK_ENDPOINTS (").removesuffix(")")
            room = MENU_WIDTH - len(f"⚠ : {cause}")
            label = label if len(label) <= room else f"{label[: room - 1].rstrip()}…"
            names[problem_id(number)] = f"⚠ {label}: {cause}"
        return [{"id": model_id, "name": name} for model_id, name in names.items()]


def names_model(entry: str, host_id: str) -> bool:
    """Match the entry literally, because an id may hold brackets, and then as a pattern."""
    return entry.lower() == host_id.lower() or fnmatch.fnmatchcase(host_id.lower(), entry.lower())


def is_host_model_offered(settings: Settings, host_id: str) -> bool:
    entries = read_plain_list("HOST_MODELS", settings.admin.HOST_MODELS)
    return any(names_model(entry, host_id) for entry in entries)


class MenuBuilder:
    def __init__(self, host: Host, lists: ModelLists) -> None:
        self._host, self._lists = host, lists
        self._renaming = TaskSet()

    async def build(self, settings: Settings) -> Menu:
        menu = Menu(language=await self._host.server.default_language())
        sections = {CopilotAccount.label: self._official_section(settings)}
        for name in ("", *settings.named_entries):
            sections[name or "BYOK_BASE_URL"] = self._endpoint_section(settings, name)
        if tidy(settings.admin.HOST_MODELS):
            sections["HOST_MODELS"] = self.host_section(settings)
        results = await asyncio.gather(*sections.values(), return_exceptions=True)
        for source, result in zip(sections, results, strict=True):
            if isinstance(result, PipeError):
                menu.problems[result.subject or source] = result
            elif isinstance(result, BaseException):
                log.error("Listing %s failed", source, exc_info=result)
                menu.problems[source] = PipeError(Say.unexpected, detail=type(result).__name__)
            else:
                menu.names |= result or {}
                menu.is_loading |= result is None
        if tidy(settings.admin.GH_CLIENT_ID):
            menu.names["own_copilot"] = Text(Say.own_copilot).render(menu.language)
        if settings.admin.LIST_OWN_MODEL:
            menu.names["own_model"] = Text(Say.own_model).render(menu.language)
        if not menu.entries():
            cause = Say.no_models if tidy(settings.admin.GH_TOKEN) else Say.menu_empty
            model_id, key = ("none", cause) if settings.has_source else ("no_credentials", Say.menu_unset)
            menu.names[model_id] = Text(key).render(menu.language)
        return menu

    async def _official_section(self, settings: Settings) -> dict[str, str] | None:
        if not (account := copilot_account(settings)):
            return {}
        if (listed := await self._lists.read(settings, account, FIRST_OFFICIAL_WAIT)) is None:
            return None
        labels = {m.id: official_label(m) for m in listed.values() if not rejection_reason(settings, account, m)}
        names = {OFFICIAL_PREFIXES[0] + name: label for name, label in labels.items()}
        stored = await self._host.models.stored()
        for model_id, label in names.items():  # Sharing a model made the host store its label.
            shown = stored.names.get(model_id, label)
            if shown != label and is_official_label(shown, official_name(model_id)):
                # A brief wait lets this listing show the new label, unless the database is busy.
                await asyncio.wait([self._renaming.add(self._host.models.rename(model_id, label))], timeout=0.2)
        # The host runs a workspace model only if its base is listed, under whatever prefix.
        for base in sorted(stored.bases):
            if base.startswith(OFFICIAL_PREFIXES[1:]) and official_name(base) in labels:
                names[base] = f"{labels[official_name(base)]} [old id]"
        return names

    async def _offered_ids(self, settings: Settings, endpoint: Endpoint) -> list[str]:
        models = {name: Model(id=name) for name in endpoint.models}
        if (listed := models or await self._lists.read(settings, endpoint, BRIEF_WAIT)) is None:
            raise NoAnswerYetError(Say.no_list_yet, endpoint.label)
        return await in_thread(permitted_ids, settings, endpoint, listed.values())

    async def _endpoint_section(self, settings: Settings, name: str) -> dict[str, str]:
        if not (endpoint := find_endpoint(settings, name)):
            return {}
        ids = await self._offered_ids(settings, endpoint)
        return {byok_id(name, model): f"{model} ({name})" if name else model for model in ids}

    async def host_section(self, settings: Settings) -> dict[str, str]:
        endpoints = host_endpoints(await self._host.connections.enabled())
        disabled = (await self._host.models.stored()).disabled
        lists = (self._offered_ids(settings, endpoint) for endpoint in endpoints)
        results = await asyncio.gather(*lists, return_exceptions=True)
        names = {}
        for endpoint, ids in zip(endpoints, results, strict=True):
            prefix = endpoint.host_prefix
            for host_id in (prefix + name for name in (ids if isinstance(ids, list) else ())):
                if host_id not in disabled and is_host_model_offered(settings, host_id):
                    names[byok_id(HOST_SOURCE, host_id)] = f"{host_id} (agent)"
        failures = [result for result in results if isinstance(result, BaseException)]
        for failure in failures:  # A connection that is down may be one that the pipe does not use.
            if not (names and isinstance(failure, PipeError)):
                raise failure
        return names


# ==== chat/routing.py: Resolving a model id to its route, for this user.

ROUTE_WAIT = 3  # A message waits this many seconds for an endpoint's first list, then goes on.


def choice_notice(route: Route) -> Text:
    """The host heads each reply with the menu's entry. A choice runs only on the user's account."""
    payer = Text(Say.payer_user if route.is_byok_model else Say.payer_own_seat)
    return Text(Say.own_model_holds, model=route.model.id, source=route.source.label, payer=payer)


@dataclass(frozen=True, repr=False)
class Router:
    context: RequestContext
    lists: ModelLists
    runtimes: RuntimeManager
    menus: MenuBuilder
    payers: PayerCheck

    @property
    def settings(self) -> Settings:
        return self.context.settings

    async def choose(self, own_model: str, messages: Sequence[Message]) -> tuple[Route, ChatRequest]:
        """The chat's route and request, each with the model's settings in the host applied."""
        request, models = self.context.request, self.context.host.models
        if not is_byok_model(request.model_id) and (account := copilot_account(self.settings)):
            self.context.reply.is_payer = account.payer is Payer.USER  # Its list can fail first.
        try:
            route = await self.resolve(request.model_id, own_model, messages)
        except PipeError:
            if own_model:  # The failure is not that of the model which heads the reply.
                self.context.reply.notice(Text(Say.own_model_failed, model=own_model))
            raise
        if own_model:
            self.context.reply.notice(choice_notice(route))
        self.context.reply.is_payer = route.payer is Payer.USER
        if route.auto_token:
            price = official_price(route.model)
            self.context.reply.notice(Text(Say.auto_chose, model=route.model.id, price=price))
        described = [request.model_metadata] if request.is_for_chosen_model and not own_model else []
        if route.endpoint and route.endpoint.connection:
            request, metadata = await models.with_settings_of(request, route.host_id)
            described.append(metadata)
        # Only "no" counts, because the host's editor ticks Vision for every model.
        if any(as_object(meta.get("capabilities")).get("vision") is False for meta in described):
            route = route.changed(ProfileChanges(sees_images=False))
        return route, request

    async def resolve(self, model_id: str, own_model: str = "", messages: Sequence[Message] = ()) -> Route:
        """`own_model` is what the user chose with `/models`. `auto` chooses by the messages."""
        endpoint_name, name = split_byok_id(model_id)
        if own_model:
            source, name = await self.own_source(own_model)
            route = await (self.at_endpoint(source, name) if isinstance(source, Endpoint) else self._official(name))
        elif model_id in PLACEHOLDER_IDS or is_notice(model_id):
            route = await self._placeholder(model_id)
        elif not is_byok_model(model_id):
            route = await self._official(official_name(model_id))
        elif endpoint_name == HOST_SOURCE:
            route = await self._host_model(name)
        elif endpoint := await self.endpoint(endpoint_name):
            route = await self.at_endpoint(endpoint, name)
        else:
            raise PipeError(Say.no_endpoint, model=name)
        route = await self.admitted(route, messages)
        request, models = self.context.request, self.context.host.models
        if route.endpoint and route.endpoint.connection:
            await models.require_access(request, route.host_id)
        if route.is_at_users_address and await models.hides_prompt(request):
            raise PipeError(Say.hidden_prompt).with_status(403)
        return route

    async def admitted(self, route: Route, messages: Sequence[Message] = ()) -> Route:
        """The route, or for `auto` the one that GitHub chooses, if it is within the ceilings."""
        if refusal := await in_thread(rejection_reason, self.settings, route.source, route.model):
            raise refusal
        if isinstance(route.source, Endpoint) or route.model != AUTO_MODEL:
            return route
        async with self.runtimes.lease(self.settings, self.context.reply.downloading) as runtime:
            try:
                chosen = await auto_route(runtime, route.source, messages)
            except PipeError:
                # The runtime does not say if the token was refused, but asking for the list does.
                await self.lists.refresh(self.settings, route.source)
                raise
        return await self.admitted(chosen)

    async def endpoint(self, name: str = "") -> Endpoint | None:
        """Find the named endpoint, or the main one. For a user's own, check who really pays."""
        endpoint = find_endpoint(self.settings, name)
        if not endpoint or endpoint.payer is Payer.ADMIN:
            return endpoint
        offers_hosts = tidy(self.settings.admin.HOST_MODELS)
        connections = await self.context.host.connections.enabled() if offers_hosts else []
        judged = await self.payers.judged(self.settings, endpoint, host_endpoints(connections))
        if judged.payer is Payer.ADMIN:
            self.context.reply.notice(Text(Say.key_not_counted, source=judged.label))
        return judged

    async def own_endpoint(self) -> Endpoint | None:
        endpoint = await self.endpoint()
        return endpoint if endpoint and endpoint.payer is Payer.USER else None

    async def own_source(self, name: str) -> tuple[Source, str]:
        """Find the source of a `/models` name. If the user has both, a prefix means Copilot."""
        endpoint, is_bare = await self.own_endpoint(), is_byok_model(name)
        if not (endpoint and is_bare) and (account := own_account(self.settings)):
            return account, (name if is_bare else official_name(name)).lower()
        if not endpoint:
            raise PipeError(Say.no_own_model)
        return endpoint, name

    async def at_endpoint(self, endpoint: Endpoint, name: str) -> Route:
        if endpoint.models and name not in endpoint.models:
            key = Say.not_in_own_models if endpoint.payer is Payer.USER else Say.not_in_models
            raise PipeError(key, model=name, models=", ".join(endpoint.models))
        return Route.to((await self.listed(endpoint)).get(name) or Model(id=name), endpoint)

    async def listed(self, endpoint: Endpoint) -> Models:
        try:
            is_listable = endpoint.dialect != "azure"
            return (is_listable and await self.lists.read(self.settings, endpoint, ROUTE_WAIT)) or {}
        except PipeError as failure:  # Many endpoints can chat but have no model list.
            log.debug("%s lists no models: %s", endpoint.label, failure)
            return {}

    async def _official(self, name: str) -> Route:
        if not (account := copilot_account(self.settings)):
            raise PipeError(Say.no_token)
        async with self.runtimes.lease(self.settings, self.context.reply.downloading) as runtime:
            models = await self.lists.read(self.settings, account, 0) or {}
            if name not in models or not await is_known_to(runtime, account.token, models[name]):
                models = await self.lists.refresh(self.settings, account)
                if name in models and not await is_known_to(runtime, account.token, models[name]):
                    runtime.is_stale = True  # Only a new runtime fetches the list again.
        if name not in models:
            raise PipeError(Say.unknown_model, model=name, source=account.label).with_status(404)
        return Route.to(models[name], account)

    async def _host_model(self, host_id: str) -> Route:
        offered = (
            host_endpoints(await self.context.host.connections.enabled())
            if is_host_model_offered(self.settings, host_id)
            else []
        )
        candidates = [e for e in offered if e.connection and host_id.startswith(e.connection.prefix)]
        for endpoint in candidates:
            name = host_id.removeprefix(endpoint.host_prefix)
            if name in (endpoint.models or await self.listed(endpoint)):
                return await self.at_endpoint(endpoint, name)
        raise PipeError(Say.no_host_model, model=host_id).with_status(404)

    async def _placeholder(self, model_id: str) -> Route:
        if is_notice(model_id):
            menu = await self.menus.build(self.settings.shared)
            reasons = [failure.text for failure in menu.problems.values()]
            reasons += [Text(Say.nothing_left)] if "none" in menu.names else []
            reply = self.context.reply
            reply.is_payer = False  # The menu has only the admin's sources.
            raise PipeError(Say.not_a_model, detail=" ".join(map(reply.render, reasons)))
        endpoint = None if model_id == "own_copilot" else await self.own_endpoint()
        if endpoint and (own := read_list(self.settings.user.BYOK_MODELS)):
            return await self.at_endpoint(endpoint, own[0])
        if own_account(self.settings):
            raise PipeError(Say.choose_own_model)
        advice = {"own_model": Say.no_own_model, "own_copilot": Say.no_token}
        raise PipeError(advice.get(model_id, Say.no_credentials))


# ==== chat/summary_model.py: Which model writes a chat's summaries.


async def summary_route(router: Router, own: Route) -> tuple[Route, Text | None]:
    """Return the route for summaries, and the reason if COMPACTION_MODEL cannot be used."""
    settings, request, host = router.settings, router.context.request, router.context.host
    users_choice = tidy(settings.user.COMPACTION_MODEL).strip(QUOTE_MARKS)
    if not (name := users_choice or tidy(settings.admin.COMPACTION_MODEL).strip(QUOTE_MARKS)):
        return own, None
    prefix = f"{host.server.function_id}."
    name = name.removeprefix(prefix)
    try:
        model_id = await summary_model_id(router, own, name)
        route = await router.resolve(model_id)
        if route.payer is not own.payer:
            return own, Text(Say.summary_other_payer, model=code_span(name))
        if users_choice and route.payer is Payer.ADMIN:
            await host.models.require_access(request, prefix + model_id)
    except PipeError as failure:
        return own, Text(Say.summary_model_failed, model=code_span(name), detail=failure.text)
    return route, None


async def summary_model_id(router: Router, own: Route, name: str) -> str:
    """A bare name means a model of the chat's own source, if that has it."""
    if not is_byok_model(name) or NAMED_ID.match(name):
        return name
    if not own.endpoint:
        for model in await router.lists.read(router.settings, own.source, 0) or ():
            if model.lower() == name.lower():
                return OFFICIAL_PREFIXES[0] + model
    for is_own in (True, False):
        if not (endpoint := own.endpoint if is_own else await router.endpoint()):
            continue
        prefix = endpoint.host_prefix
        for model in endpoint.models or await router.listed(endpoint) or [name]:
            if name.lower() in (model.lower(), (prefix + model).lower()):
                return byok_id(HOST_SOURCE if endpoint.connection else endpoint.name, prefix + model)
    raise PipeError(Say.unknown_model, model=name, source=own.source.label)


async def summary_client(router: Router, clients: ClientFactory, own: ModelClient) -> ModelClient:
    route, _ = await summary_route(router, own.route)
    return own if route.identity == own.route.identity else await in_thread(clients.connect, route)


# ==== chat/deleted_users.py: Removing what the pipe holds for deleted users. The host does not tell a pipe about them.

# Each of these state folders has one folder for each user.
USER_FOLDERS = ("github", "packages", "unsaved", "sizes", "chats")


def user_roots(settings: Settings) -> list[Path]:
    return [*map(settings.state_dir.joinpath, USER_FOLDERS), settings.data_dir / OWN_WORKSPACES]


def users_on_disk(settings: Settings) -> set[str]:
    """Give the `path_name` of everyone who has a folder. It blocks."""
    return {path.name for root in user_roots(settings) for path in root.glob("*") if path.is_dir()}


def remove_if_deleted_user(settings: Settings, user: str, is_deleted: bool) -> None:
    """Remove the sign-in at once, but the files after a delay, in case a backup is restored."""
    storage = UserStorage(settings.data_dir, settings.state_dir, user)
    if is_deleted:
        remove_folder(settings.state_dir / "github" / user)
    if has_waited(storage.notes, is_deleted, DELETED_LIFETIME):
        for store in stores_of(storage):
            if is_own_workspace(storage, store):
                remove_folder(store.workspace)
        for root in user_roots(settings):
            remove_folder(root / user)
        workspaces = settings.data_dir / WORKSPACES_FOLDER / user
        if workspaces.is_dir() and not any(workspaces.iterdir()):
            workspaces.rmdir()


async def sweep_users(settings: Settings, found: set[str], living_ids: Iterable[str]) -> None:
    """The folders must have been found first, or a user who is new would look deleted."""
    living = set(map(path_name, living_ids))
    for user in found:
        try:
            await in_thread(remove_if_deleted_user, settings, user, user not in living)
        except Exception as error:
            log.warning("The Copilot pipe could not tidy up after the user %s: %r", user, error)


# ==== chat/rights.py: What a running reply was allowed when it began, and whether that still holds.
#
# A lower budget reaches the reply's meter, which pauses it at its next request. Any other loss ends the reply, because
# its tools and commands were set up under the earlier rights.

# These bind a request to a model, so they are judged by what they mean for the reply's models.
REQUEST_VALVES = (
    *("MAX_MULTIPLIER", "MAX_PRICE", "MAX_REQUESTS_PER_TURN", "EXCLUDE_KEYWORDS", "TIMEOUT"),
    *("INFINITE_SESSION", "INFINITE_SESSION_BYOK"),
)
# These give the agent something that has no narrower value, so any change may take it away.
GRANTING_VALVES = ("CUSTOM_ENV_VARS", "GIT_HOSTS", "GH_HOST")


def narrowed_valves(before: Settings, now: Settings) -> Iterator[str]:
    """Name the valves that allow the agent less than they did."""
    for old, new in ((before.admin, now.admin), (before.user, now.user)):
        for name, value in old:
            scope, latest = VALVE_SCOPES.get(name, ANYONES_CHOICE), getattr(new, name)
            if latest == value or scope is ANYONES_CHOICE or name in REQUEST_VALVES:
                continue
            if name in GRANTING_VALVES or scope.narrow(value, latest) != value:
                yield name
    if limit_bytes(now.admin.USER_STORAGE_MB) < limit_bytes(before.admin.USER_STORAGE_MB):
        yield "USER_STORAGE_MB"
    if before.user.GH_TOKEN.strip() not in ("", now.user.GH_TOKEN.strip()):
        yield "GH_TOKEN"


def credential(route: Route, settings: Settings, connections: Sequence[HostConnection]) -> str:
    """Identify the key with which these settings allow the route's model. Blank means none."""
    if not (used := route.endpoint):
        account = copilot_account(settings)
        return account.identity if account else ""
    if used.connection:
        offered = connections if is_host_model_offered(settings, route.host_id) else ()
        found = next((e for e in host_endpoints(offered) if e.identity == used.identity), None)
    else:
        found = find_endpoint(settings, used.name)
    if not found or route.model.id not in (found.models or [route.model.id]):
        return ""
    return found.identity + (settings.admin.USER_ENDPOINT_HOSTS if used.is_at_users_address else "")


def require_route(route: Route, before: Settings, now: Settings, connections: Sequence[HostConnection]) -> None:
    """Raise unless the model may still be asked as it was. It blocks."""
    first = [route.endpoint.connection] if route.endpoint and route.endpoint.connection else []
    if credential(route, now, connections) != credential(route, before, first):
        raise RightEndedError(Say.key_changed, source=route.source.label)
    if refusal := rejection_reason(now, route.source, route.model):
        raise refusal
    if (gate := decide_compaction(before, route)).enabled > decide_compaction(now, route).enabled:
        raise RightEndedError(Say.right_narrowed, valves=gate.valve)


@dataclass(repr=False, eq=False)
class RunningReply:
    context: RequestContext  # Its settings are those that the reply began with.
    meter: Meter
    deadline: asyncio.Timeout
    reason: PipeError | None = None  # The reply was ended for this.
    models_read_at: float = field(default_factory=time.monotonic)
    _layers: Sequence[ParameterLayer] | None = None
    _usable: set[str] = field(default_factory=set)

    @property
    def host_models(self) -> list[str]:
        """The ids of the models that it has asked on the host's own connections."""
        routes = self.meter.routes.values()
        return [route.host_id for route in routes if route.endpoint and route.endpoint.connection]

    def end(self, reason: PipeError) -> None:
        if not self.reason:
            self.reason = reason
            self.deadline.reschedule(0)

    async def review(self, valves: AdminValves, account: Account | None, connections: Sequence[HostConnection]) -> None:
        """Raise if the reply has lost a right. `account` is its user's, as it is stored now."""
        context = self.context
        request, before = context.request, context.settings
        if not account or account.is_admin < request.is_admin:
            raise RightEndedError(Say.account_changed)
        layers = before.layers if self._layers is None else (*self._layers, before.layers[-1])
        now = reduce(Settings.under, layers, replace(before.shared, admin=valves, user=account.valves))
        if before.sign_in and before.sign_in.access_token:
            sign_ins = SignIns(now, request.user_id, context.host.server.secret_key(), context.http)
            if await sign_ins.login() != before.sign_in.login:
                raise RightEndedError(Say.signed_out_meanwhile)
        self.meter.settings = now = replace(now, sign_in=before.sign_in)
        if self.meter.routes and (names := ", ".join(dict.fromkeys(narrowed_valves(before, now)))):
            raise RightEndedError(Say.right_narrowed, valves=names)
        for route in list(self.meter.routes.values()):
            await in_thread(require_route, route, before, now, connections)

    async def read_models(self) -> None:
        """Read what takes queries for each reply: its models' rights, and its user's groups."""
        request, models = self.context.request, self.context.host.models
        self.models_read_at = time.monotonic()
        self._layers = await models.stored_layers(request)
        self.meter.forget_groups()
        behind = self.host_models
        for model_id in {request.body["model"], request.metadata.get("model_id") or "", *behind} - {""}:
            try:
                await models.require_access(request, model_id)
                self._usable.add(model_id)
            except PipeError:
                # A task or another function can use a model that the user never had a right to.
                if model_id in self._usable or model_id in behind:
                    raise


# ==== chat/sweep.py: Removing what is no longer needed from the state folder.

CACHE_LIFETIME = 30 * 24 * HOUR_SECONDS


def remove_dead_runtime(folder: Path) -> None:
    if is_older(folder, HOUR_SECONDS):  # A live worker touches its runtime's folder.
        remove_folder(runtime_temp_dir(folder))
        remove_folder(folder)


async def sweep_state(settings: Settings, chats: SavedChats) -> None:
    for pattern, tidy_up in (
        ("runtimes/*", remove_dead_runtime),
        ("scratch/*", partial(remove_if_unused, lifetime=HOUR_SECONDS)),
        ("locks/*", partial(remove_if_unused, lifetime=24 * HOUR_SECONDS)),
        (f"{OVERRIDES_FOLDER}/*", partial(remove_if_unused, lifetime=CACHE_LIFETIME)),
        ("lists/*", partial(remove_if_unused, lifetime=CACHE_LIFETIME)),
    ):
        await in_thread(tidy_each, settings.state_dir, pattern, tidy_up)
    await sweep_chats(settings.data_dir, settings.state_dir, chats)


# ==== chat/worker.py: What one worker of the host keeps between messages, and the upkeep of it.

TICK_SECONDS = 1.0
MODEL_READINGS_PER_TICK = 8  # Each takes several queries, so many replies take turns.
SWEEP_SECONDS = 600
MAX_REPLIES = 256  # Each running reply holds a connection, and perhaps a session.
MAX_REPLIES_PER_USER = 64


class Worker:
    def __init__(self, host: Host, pipe: object, commands: CommandSyntax) -> None:
        self.host = host
        self.chats = StoredChats(host.chats, commands)
        self.runtimes = RuntimeManager(self.http)
        self.lists = ModelLists(self.runtimes, self.http)
        self.payers = PayerCheck(self.http)
        self.menus = MenuBuilder(host, self.lists)
        self.sandboxes = SandboxFinder()
        self.running_commands: Counter[str] = Counter()  # The key is a user.
        self.background_tasks = TaskSet()
        self._has_translated = False
        self._pipe = pipe
        self._http: aiohttp.ClientSession | None = None
        self._janitor: SharedTask[None] = SharedTask()
        self._upkeep: dict[str, SharedTask[None]] = defaultdict(SharedTask)
        self._replies: dict[Reply, RunningReply] = {}
        self._settings: Settings | None = None  # These are the latest reply's, for the sweep.
        self._ledgers: dict[Path, Ledger] = {}

    def translate_valves_once(self) -> None:
        if not self._has_translated:
            self._has_translated = True
            self.background_tasks.add(self.host.server.store_valve_texts())

    def ledger(self, settings: Settings) -> Ledger:
        if settings.state_dir not in self._ledgers:
            server = self.host.server
            tables = LedgerTables(server.database(settings.state_dir), server.function_id)
            self._ledgers[settings.state_dir] = Ledger(settings.state_dir, tables)
        return self._ledgers[settings.state_dir]

    def meter(self, context: RequestContext) -> Meter:
        return self._replies[context.reply].meter

    def router(self, context: RequestContext) -> Router:
        return Router(context, self.lists, self.runtimes, self.menus, self.payers)

    def clients(self, context: RequestContext) -> ClientFactory:
        return ClientFactory(context, self.meter(context), self.runtimes)

    def http(self) -> aiohttp.ClientSession:
        if not self._http:
            self._http = new_http_session(self.host.server.tls())
            self._janitor.start(self._look_after)
        return self._http

    @contextlib.asynccontextmanager
    async def serving(self, context: RequestContext) -> AsyncIterator[None]:
        """Admit a reply, and end it if it loses a right meanwhile."""
        request, settings = context.request, context.settings
        own = sum(reply.request.user_id == request.user_id for reply in self._replies)
        if len(self._replies) >= MAX_REPLIES or own >= MAX_REPLIES_PER_USER:
            raise PipeError(Say.too_many_replies).with_status(429)
        self._settings = settings.shared
        groups = partial(self.host.server.groups, request.user_id)
        who = request.is_admin, as_text(request.user.get("name"))
        meter = Meter(settings, request.user_id, context.usage, self.ledger(settings), groups, *who)
        running = self._replies[context.reply] = RunningReply(context, meter, asyncio.timeout(None))
        try:
            async with running.deadline:
                yield
        except TimeoutError:
            if not (running.reason and running.deadline.expired()):
                raise
            raise running.reason from None
        finally:
            del self._replies[context.reply]

    async def close(self) -> None:
        await asyncio.sleep(0)  # A task that is cancelled before it starts skips its `finally`.
        await self._janitor.cancel()

    async def _look_after(self) -> None:
        """This loop waits only for the clock, so slow upkeep cannot keep a frozen runtime alive."""
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                if self.host.server.is_unloaded(self._pipe) and not self._replies and not self.runtimes.is_busy:
                    return
                self.runtimes.tick()
                if self._replies or self.runtimes.folders:
                    self._start_upkeep(self._enforce_rights)
                swept_at = self._upkeep[self._sweep.__name__].started_at
                if self._settings and time.monotonic() - swept_at > SWEEP_SECONDS:
                    self._start_upkeep(self._sweep)
        finally:
            for job in self._upkeep.values():
                await job.cancel()
            for ledger in self._ledgers.values():
                await ledger.close()
            await self.lists.close()
            await self.runtimes.close()
            http, self._http = self._http, None
            if http:
                await http.close()

    def _start_upkeep(self, job: Callable[[], Awaitable[None]]) -> None:
        async def logged() -> None:
            try:
                await job()
            except Exception:
                log.exception("The upkeep of the Copilot pipe failed; it will be tried again")

        self._upkeep[job.__name__].start(logged)

    async def _enforce_rights(self) -> None:
        """Every worker reads the same database and disk, so a right ends on all of them."""
        server, replies = self.host.server, list(self._replies.values())
        if await server.is_switched_off():
            self.runtimes.retire()
            for running in self._replies.values():
                running.end(RightEndedError(Say.switched_off))
        if not (replies := [running for running in replies if self._is_running(running)]):
            return
        valves = await server.stored_valves(self._pipe)
        accounts = await server.accounts([running.context.request for running in replies])
        connections = await self.host.connections.enabled() if tidy(valves.HOST_MODELS) else []
        replies.sort(key=lambda running: running.models_read_at)
        for place, running in enumerate(replies):
            try:
                if place < MODEL_READINGS_PER_TICK:
                    await running.read_models()
                await running.review(valves, accounts.get(running.context.request.user_id), connections)
            except PipeError as loss:
                if self._is_running(running):
                    running.end(loss)

    def _is_running(self, running: RunningReply) -> bool:
        return running.context.reply in self._replies and not running.reason

    async def _sweep(self) -> None:
        for folder in self.runtimes.folders:
            await in_thread(folder.touch)
        for ledger in self._ledgers.values():
            ledger.store_spooled()  # A worker that died may have left entries.
        if self._settings:
            await sweep_state(self._settings, self.chats)
            await self._sweep_users(self._settings)

    async def _sweep_users(self, settings: Settings) -> None:
        found = await in_thread(users_on_disk, settings)
        if names := await self.host.server.user_names():
            await sweep_users(settings, found, names)
            await in_thread(self.ledger(settings).tables.keep_names, names)
            await self.host.files.remove_orphans()


# ==== chat/open_chat.py: One message's view of its chat: the conversation, the model to ask, and what is stored.


class SessionRecord(BaseModel):
    """The id that the chat's sessions have at GitHub."""

    id: str = Field(pattern=r"^[0-9a-f-]{36}$")


class ShownUsage(BaseModel):
    """The usage is kept for Continue in a temporary chat, which Open WebUI does not store."""

    usage: Json


@dataclass(repr=False)
class OpenChat:
    context: RequestContext
    config: SessionConfig
    decision: CompactionDecision
    meter: Meter
    client: ModelClient
    compactor: Compactor
    conversation: Conversation
    store: ChatStore
    stored_count: int  # The request brought this many messages.
    session_id: str
    is_planning: bool
    _reported: Totals = field(default_factory=Totals)

    @property
    def route(self) -> Route:
        return self.client.route

    @property
    def messages(self) -> list[Message]:
        return self.conversation.history.messages

    @property
    def budget(self) -> ContextBudget:
        return self.conversation.budget(self.route)

    @property
    def parameters(self) -> Json:
        context = self.context
        return read_parameters(context.request.body, self.route, context.settings.reasoning_effort)

    def compaction_notice(self, shrinkage: Shrinkage) -> Text:
        """The notice names what this reply's summaries have cost since the previous notice."""
        usage = self.context.usage
        usage.last_input, usage.last_output = shrinkage.after, 0
        spent = usage.parts.get("compaction", Totals())
        unreported, self._reported = spent - self._reported, spent
        cost = (
            Text(Say.summary_cost, cost=cost_text(unreported)) if unreported.requests else Text(Say.summary_paid_before)
        )
        sizes = Text(Say.compacted, before=shrinkage.before, after=shrinkage.after)
        return Text(Say.two_sentences, first=sizes, second=cost)

    async def warn_of_budget(self) -> None:
        if status := await self.meter.nearest_budget(self.route):
            self.context.reply.notice(status.text(Say.budget_warning))

    async def say_once(self, text: Text, occasion: str = "") -> None:
        mark = f"{text.key.name} {self.route.model.id}{occasion}{self.store.guest}"
        if await in_thread(self.store.first_time, mark):
            self.context.reply.notice(text)

    async def keep_session_id(self, session_id: str) -> None:
        if session_id and not self.session_id:
            await in_thread(self.store.write, f"session{self.store.guest}", SessionRecord(id=session_id))

    def save(self) -> None:
        """Store what the reply has added. It blocks."""
        save_hidden_parts(self.store, self.messages, self.stored_count)
        if self.context.usage.parts:
            record_chat_usage(self.store, self.context.usage)
        if self.conversation.measure != ChatMeasure() and not self.context.request.task:
            self.store.write(measure_name(self.route), self.conversation.measure)
        if self.context.request.is_displayed and not self.context.request.is_saved:
            shown = ShownUsage(usage=self.context.usage.for_host(displayed=True))
            self.store.write(usage_name(self.context.request), shown)


def usage_name(request: ChatRequest) -> str:
    return f"usage-{short_digest(str(request.metadata['message_id']))}"


def measure_name(route: Route) -> str:
    return f"{MEASURE_PREFIX}{route.identity}"


def load_conversation(store: ChatStore, visible: VisibleChat, route: Route) -> Conversation:
    """Add the stored reasoning, summary and size to the visible chat. It blocks."""
    history, branch = visible.history, read_branch_notes(visible.turns)
    restore_hidden_parts(store, history)
    if summary := summary_in_use(store, history, branch.markers):
        summary = replace(summary, notes=branch.notes)
    measure = store.read(measure_name(route), ChatMeasure) or ChatMeasure()
    return Conversation(history, store, branch, summary, measure)


@contextlib.asynccontextmanager
async def open_chat(
    context: RequestContext,
    worker: Worker,
    visible: VisibleChat,
    route: Route,
    config: SessionConfig,
    decision: CompactionDecision,
) -> AsyncIterator[OpenChat]:
    """What the reply adds is stored, however it ends."""
    request, history = context.request, visible.history
    clients, router = worker.clients(context), worker.router(context)
    store = await open_store(context, history)

    def load() -> OpenChat:
        client = clients.connect(route)
        conversation = Conversation(history) if request.task else load_conversation(store, visible, route)
        if request.is_continuation and (shown := store.read(usage_name(request), ShownUsage)):
            context.usage.earlier = shown.usage
        for_summaries = partial(summary_client, router, clients, client)
        compactor = Compactor(config.infinite_sessions, client, for_summaries, context.reply)
        session = store.read(f"session{store.guest}", SessionRecord) if config.github_token else None
        return OpenChat(
            context,
            config,
            decision,
            clients.meter,
            client,
            compactor,
            conversation,
            store,
            stored_count=len(history.messages),
            session_id=session.id if session else "",
            is_planning=visible.is_planning,
        )

    chat = await in_thread(load)
    started = time.monotonic()
    try:
        yield chat
    finally:
        await finish_despite_stop(in_thread(chat.save))
        if context.settings.debug:
            log_message(chat, started)


def log_message(chat: OpenChat, ready: float) -> None:
    route, request, reply = chat.route, chat.context.request, chat.context.reply
    log.info(
        "model=%r via=%r byok=%s payer=%s task=%s compaction=%s (%s) limit=%d "
        "requests=%d ready=%.0fms first_text=%s total=%.0fms",
        *(route.model.id, route.source.label, route.is_byok_model, route.payer.value),
        *(request.task, "on" if chat.compactor.gate["enabled"] else "off"),
        *(chat.decision.decided_by.render(), route.limit),
        *(chat.context.usage.total.requests, (ready - request.received_at) * 1000),
        f"{(reply.first_text_at - request.received_at) * 1000:.0f}ms" if reply.first_text_at else "none",
        (time.monotonic() - request.received_at) * 1000,
    )


# ==== chat/turn.py: A turn: the pipe's side of an agent while the runtime runs its loop.


class Turn(ABC):
    """A turn adds answers and tool results to a conversation, and keeps it within the window."""

    def __init__(self, chat: OpenChat, conversation: Conversation, system: str, runner: ToolRunner) -> None:
        self._chat, self._conversation, self._reply = chat, conversation, chat.context.reply
        self._system, self._runner = system, runner
        self._finishing = asyncio.Lock()

    @abstractmethod
    def _frame(self) -> Prompt:
        """The prompt without its messages."""

    @abstractmethod
    def _request(self, prompt: Prompt) -> ModelRequest: ...

    @abstractmethod
    async def _record(self, prompt: Prompt, completion: Completion) -> Message:
        """Add the answer to the history, and give it as it stands there."""

    @abstractmethod
    async def _run_call(self, call: Call) -> ToolOutput: ...

    @abstractmethod
    def _announce_summary(self, shrinkage: Shrinkage) -> None: ...

    @abstractmethod
    def _give_up(self, advice: PipeError) -> NoReturn:
        """The conversation is too long, and no summary will be made."""

    async def next_prompt(self) -> Prompt:
        frame = self._frame()
        sent = frame if self._chat.route.profile.calls_tools else replace(frame, tools=())
        self._conversation.measure.overhead = overhead_tokens(sent)
        await self.make_room(Occasion.BEFORE_REQUEST)
        return self.prompt()

    def prompt(self) -> Prompt:
        conversation = self._conversation
        messages = conversation.budget(self._chat.route).read_by_model(conversation.summary)
        last = conversation.history.messages[-1]
        if last.role == "assistant" and not last.calls:
            messages.append(CONTINUE)
        return replace(self._frame(), messages=messages)

    async def ask(self, prompt: Prompt, prepared: PreparedRequest | None) -> Completion | None:
        request = replace(self._request(prompt), scale=self._conversation.scale, prepared=prepared)
        try:
            completion = await self._chat.client.ask(request)
        except TooLongError as error:
            await self._recover(error, prompt)
            return None
        except StaleReasoningError:
            await self._forget_reasoning()
            return None
        if completion.scale:
            self._conversation.note_size(completion.scale)
        if completion.dropped_reasoning:
            await self._forget_reasoning()
        message = await self._record(prompt, completion)
        return replace(completion, answer=replace(completion.answer, message=message))

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message] | None:
        results = {}

        async def run(call: Call) -> None:
            output = await self._run_call(call)
            results[call.id] = Message("tool", output.text, output.images, call_id=call.id, failed=output.failed)
            self._conversation.history.extend([results[call.id]])

        tasks = [asyncio.create_task(run(call)) for call in calls]
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION))[0]:
                task.result()
        finally:
            await cancel_all(tasks)
        return None if self._runner.awaits_user else results

    async def make_room(self, occasion: Occasion) -> None:
        """Summarise if that is due. A failure gives a notice, and the answer goes on."""
        compactor = self._chat.compactor
        try:
            if shrinkage := await compactor.compact(self._conversation, occasion):
                self._announce_summary(shrinkage)
        except PipeError as failure:
            compactor.has_failed = True
            self._reply.notice(Text(Say.summary_failed, detail=failure.text))

    async def _run_tool(self, call: Call) -> ToolOutput:
        """A repository's instructions come with the result, unless the model has them in view."""
        context, summary = self._runner.context, self._conversation.summary
        output = await self._runner.run(call)
        async with self._finishing:  # The results keep the order in which the calls ended.
            is_relevant = uses_computer(context, call.name) and not output.failed
            found = await repository_instructions(context, call) if is_relevant else {}
        for path, text in found.items():
            in_view = self._conversation.history.messages[summary.covers if summary else 0 :]
            if not any(text in one for one in (self._system, *(m.text for m in in_view))):
                note = f"\n\n{path} has these instructions for work in that repository:\n{text}"
                output = replace(output, text=output.text + note)
        return output

    async def _recover(self, error: TooLongError, prompt: Prompt) -> None:
        """Summarise if that is allowed and helps; otherwise give advice that works."""
        conversation, compactor, route = self._conversation, self._chat.compactor, self._chat.route
        occasion = conversation.note_overflow(error, prompt, route)
        budget, decision = conversation.budget(route), self._chat.decision
        if advice := overflow_advice(error, budget, compactor.gate, occasion):
            self._give_up(advice)
        if not compactor.gate["enabled"]:
            cause = {"valve": decision.valve, "decided_by": decision.decided_by}
            self._give_up(error.with_advice(Say.too_long_off, size=budget.size, **cause))
        if compactor.has_failed:
            self._give_up(error.with_advice(Say.too_long_unsummarised, size=budget.size))
        if not (shrinkage := await compactor.compact(conversation, occasion)):
            self._give_up(error)
        self._announce_summary(shrinkage)

    async def _forget_reasoning(self) -> None:
        """Drop the reasoning that the provider has refused, so that it is not sent again."""
        messages = self._conversation.history.messages
        messages[:] = [replace(message, trace=None) for message in messages]
        if store := self._conversation.store:
            await in_thread(forget_traces, store, trace_origin(self._chat.route))


# ==== chat/subagents.py: Sub-agents. Each runs in the chat's session, on a conversation of its own.

SUBAGENT_FULL = "I ran out of room before I finished. Give me a smaller task."
SUBAGENT_UNPAID = "I had to stop, because no more can be spent. This is what I had done:"
HELPER = Subagent(
    "helper",
    "Does one self-contained task with your tools.",
    "Do the task that you are given, then report the result briefly. Give paths relative to the workspace.",
    "helper",
)


class Delegation(BaseModel):
    agent_type: str
    prompt: str = Field(description="The task, with all its context")


class OutOfRoom(Exception):
    """A sub-agent's conversation is too long, and no summary will be made."""


def task_tool(chat: OpenChat, runner: ToolRunner, driver: Callable[[], Driver], team: Sequence[Subagent]) -> AgentTool:
    members = {member.name: member for member in team}

    async def delegate(given: Delegation) -> ToolOutput:
        if not (member := members.get(given.agent_type)):
            raise ToolError(f"agent_type is one of: {', '.join(members)}.")
        return await SubagentTurn(chat, runner, member, given.prompt).run(driver())

    menu = "".join(f"\n- {member.name}: {member.description}" for member in team)
    description = f"Hand a task to a sub-agent. agent_type:{menu}"
    tool = typed_tool(DELEGATION_TOOL, description, Delegation, delegate, effect="none")
    return replace(tool, has_own_clock=True)


def with_instructions(member: Subagent, context: ToolContext) -> Subagent:
    return replace(member, prompt=f"{member.prompt}\n\n{instructions_note(context)}".strip())


class SubagentTurn(Turn):
    def __init__(self, chat: OpenChat, runner: ToolRunner, member: Subagent, task: str) -> None:
        conversation = Conversation(History())
        conversation.history.extend([Message("user", task)])
        conversation.note_size(chat.conversation.scale)
        super().__init__(chat, conversation, with_instructions(member, runner.context).prompt, runner)
        self._member = member
        self._specs = [spec for spec in runner.specs if spec.name != DELEGATION_TOOL]

    async def run(self, driver: Driver) -> ToolOutput:
        self._reply.progress(Text(Say.subagent_thinking, name=self._member.display_name))
        messages = self._conversation.history.messages
        try:
            await driver.run_subagent(self._member.name, self)
        except OutOfRoom:
            return ToolOutput(SUBAGENT_FULL)
        except BudgetError:
            # The work was paid for, so it goes into the chat, whose next request then pauses.
            steps = [told_in_words(message).text for message in messages[1:]]
            return ToolOutput("\n\n".join([SUBAGENT_UNPAID, *steps]))
        if self._runner.awaits_user:
            return ToolOutput(UNANSWERED, failed=True)
        return ToolOutput(messages[-1].text.strip() or "The sub-agent gave no answer.")

    def _frame(self) -> Prompt:
        # The form that a caller wants the answer in is not a sub-agent's concern.
        given = self._chat.parameters.items()
        parameters = {k: v for k, v in given if k not in ("response_format", "tool_choice")}
        return Prompt(self._system, (), self._specs, parameters)

    def _request(self, prompt: Prompt) -> ModelRequest:
        return ModelRequest(prompt, "subagents", subagent=self._member.display_name)

    async def _record(self, prompt: Prompt, completion: Completion) -> Message:
        self._conversation.history.extend([completion.answer.message])
        return completion.answer.message

    async def _run_call(self, call: Call) -> ToolOutput:
        if call.name == DELEGATION_TOOL:
            return ToolOutput(failure_result("A sub-agent cannot start another."), failed=True)
        name = self._member.display_name
        self._reply.progress(Text(Say.subagent_working, name=name, tool=call.name))
        output = await self._run_tool(call)
        self._reply.attach(output)
        return output

    def _announce_summary(self, shrinkage: Shrinkage) -> None:
        self._reply.notice(Text(Say.subagent_compacted))

    def _give_up(self, advice: PipeError) -> NoReturn:
        raise OutOfRoom from advice


# ==== chat/chat_turn.py: The turn of the chat's own agent, which the user watches.


class ChatTurn(Turn):
    """This turn adds to the chat's history exactly what the screen shows."""

    def __init__(self, chat: OpenChat, system: str, runner: ToolRunner) -> None:
        super().__init__(chat, chat.conversation, system, runner)
        self._caller_tools = list(map(read_tool, chat.context.request.caller_tools))
        self._has_answered = False
        self._links: FileLinks | None = None

    async def run(self, driver: Driver) -> None:
        await self._warn_of_assumed_window()
        try:
            await driver.run(self)
        finally:
            await finish_despite_stop(self._chat.keep_session_id(driver.session_id))
        if self._runner.is_planning and self._chat.is_planning:
            self._reply.notice(Text(Say.still_planning))
        if self._runner.awaits_user:
            await self._chat.warn_of_budget()
            return self._reply.notice(Text(Say.awaiting_user))
        await self._finish()
        await driver.prepare_next(self.prompt())

    async def run_for_caller(self) -> None:
        """An API caller that brings tools runs the loop itself, so this is one request."""
        await self._warn_of_assumed_window()
        while not (completion := await self.ask(await self.next_prompt(), None)):
            pass
        if calls := completion.answer.message.calls:
            return self._reply.hand_calls_to_caller(calls)
        await self._finish()

    async def ask(self, prompt: Prompt, prepared: PreparedRequest | None) -> Completion | None:
        if PUBLISH_TOOL not in self._runner.tools or not self._reply.request.is_displayed:
            return await super().ask(prompt, prepared)
        self._links = FileLinks(self._reply, self._store_linked)
        async with contextlib.aclosing(self._links):
            return await super().ask(prompt, prepared)

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message] | None:
        for call in calls:
            self._reply.open_card(call)
        results = await super().run_calls(calls)
        self._reply.settle()
        return results

    async def _store_linked(self, path: str) -> StoredFile:
        await self._runner.borrowed.fetch(path)
        return await store_file(self._runner.context, path)

    def _frame(self) -> Prompt:
        tools = self._caller_tools or self._runner.specs
        return Prompt(self._system, (), tools, self._chat.parameters, bool(self._caller_tools))

    def _request(self, prompt: Prompt) -> ModelRequest:
        return ModelRequest(prompt, "agent", self._links or self._reply, by_user=not self._has_answered)

    async def _record(self, prompt: Prompt, completion: Completion) -> Message:
        self._has_answered, message = True, completion.answer.message
        # A version of the files is named after its calls, so another branch's must not recur.
        is_taken = self._runner.context.workspace.has_version
        calls = [replace(c, id=new_call_id()) if is_taken(c) else c for c in message.calls]
        text = await self._links.finish(message.text) if self._links else message.text
        shown = await in_thread_if_large(len(text), lambda: without_blocks(text, *THINKING_TAGS))
        message = replace(message, calls=tuple(calls), shown_as=shown)
        if text.strip() or calls:
            self._conversation.history.extend([message])
        await self._report_losses(prompt, completion)
        return message

    async def _run_call(self, call: Call) -> ToolOutput:
        output = await self._run_tool(call)
        self._reply.close_card(call.id, output)
        return output

    def _announce_summary(self, shrinkage: Shrinkage) -> None:
        self._reply.notice(self._chat.compaction_notice(shrinkage))

    def _give_up(self, advice: PipeError) -> NoReturn:
        raise advice

    async def _warn_of_assumed_window(self) -> None:
        profile = self._chat.route.profile
        if self._chat.compactor.gate["enabled"] and not (profile.window or profile.cuts_prompts):
            await self._chat.say_once(Text(Say.assumed_window, window=ASSUMED_WINDOW))

    async def _report_losses(self, prompt: Prompt, completion: Completion) -> None:
        chat, profile, answer = self._chat, self._chat.route.profile, completion.answer
        if answer.finish != "stop":
            self._reply.finish_reason = answer.finish
            self._reply.notice(Text(Say.cut_at_limit if answer.finish == "length" else Say.filtered))
        elif not (answer.message.text.strip() or answer.message.calls):
            self._reply.notice(Text(Say.empty_answer))
        if not profile.sees_images and any(message.images for message in prompt.messages):
            if any(message.images for message in prompt.messages[last_question(prompt.messages) :]):
                self._reply.notice(Text(Say.no_vision))
            await chat.say_once(Text(Say.no_vision))
        if not profile.calls_tools and prompt.tools and not prompt.needs_tools:
            await chat.say_once(Text(Say.no_tools))
        if names := ", ".join(tool.name for tool in prompt.tools if profile.refuses(tool)):
            await chat.say_once(Text(Say.tools_left_out, names=names), names)
        if names := ", ".join(completion.left_out):
            await chat.say_once(Text(Say.parameters_left_out, names=names), names)

    async def _finish(self) -> None:
        await self.make_room(Occasion.AFTER_REPLY)
        await self._chat.warn_of_budget()
        await self._warn_of_window()
        usage = self._chat.context.usage
        for name, spent in usage.by_subagent.items():
            if name != HELPER.display_name:
                cost = cost_text(spent)
                self._reply.notice(Text(Say.subagent_cost, name=name, count=spent.requests, cost=cost))
        if usage.premium and usage.premium.left is not None:
            self._reply.notice(Text(Say.premium, **vars(usage.premium)))

    async def _warn_of_window(self) -> None:
        chat, budget, gate = self._chat, self._chat.budget, self._chat.compactor.gate
        threshold, size = budget.limit * gate["background_compaction_threshold"], budget.size
        if budget.is_window_known and not gate["enabled"] and size >= threshold:
            warning = Text(Say.near_window, size=size, window=chat.route.window)
            decision = chat.decision
            if self._reply.is_payer or self._reply.request.is_admin:
                key = Say.turn_on_summaries if self._reply.is_payer else Say.summaries_are_off
                advice = Text(key, valve=decision.valve, decided_by=decision.decided_by)
                warning = Text(Say.two_sentences, first=warning, second=advice)
            self._reply.notice(warning)
        if gate["enabled"] and budget.size_of(()) > budget.limit / 2:
            await chat.say_once(Text(Say.tools_crowd_window, size=budget.size_of(())))


# ==== chat/team.py: An agent team: workspace models as named sub-agents. Each lends only its system prompt.


@dataclass(frozen=True)
class Team:
    members: Sequence[Subagent] = ()
    leaders_prompt: str = ""


async def load_team(chat: OpenChat) -> Team:
    """Load the user's team if they name one, and otherwise the admin's."""
    settings, models_in_host = chat.context.settings, chat.context.host.models
    is_users = tidy(settings.user.AGENT_TEAM_TAG + settings.user.AGENT_TEAM_MODEL_IDS)
    valves = settings.user if is_users else settings.admin
    tag = tidy(valves.AGENT_TEAM_TAG).strip(QUOTE_MARKS).casefold()
    ids = read_list(valves.AGENT_TEAM_MODEL_IDS.casefold())
    if not (tag or ids):
        return Team()
    models = await models_in_host.usable_presets(
        chat.context.request, lambda m: tag in m.tags if tag else m.id.casefold() in ids
    )
    models.sort(key=lambda model: (0 if tag else ids.index(model.id.casefold()), model.id))
    if chat.route.is_at_users_address:
        models = [m for m in models if not m.is_hidden]  # The user's server would see the prompt.
    if len(models) < (1 if tag else len(ids)):
        await chat.say_once(Text(Say.team_incomplete, count=len(models)))
    if not models:
        return Team()
    wanted = tidy(settings.user.AGENT_TEAM_LEADER or valves.AGENT_TEAM_LEADER).casefold()
    named = [model for model in models if wanted in (model.id.casefold(), model.name.casefold())]
    leader = (named or models)[0]
    if wanted and not named:
        await chat.say_once(Text(Say.no_such_leader, name=leader.name))
    members: dict[str, Subagent] = {}
    for model in models:
        name = free_name(model.id if model.id.isascii() else "member", {HELPER.name, *members})
        description = " ".join(f"{model.name}. {model.description}".split())[:300]
        members[name] = Subagent(name, description, model.prompt or HELPER.prompt, model.name)
    lead = f"You lead a team as {leader.name}. Use task to give its members the work that suits them."
    return Team(list(members.values()), f"{lead}\n{leader.prompt}")


# ==== chat/answers.py: Answering a message with the agent, and the host's tasks without it.

GITHUB_TOKENS = re.compile(r"\b(gh[a-z]|github_pat)_\w{20,}")


async def answer_message(chat: OpenChat, worker: Worker) -> None:
    if not chat.messages:
        raise PipeError(Say.empty_message)
    async with branch_workspace(chat.context, worker.chats, chat.store, chat.messages) as workspace:
        context = tool_context(chat.context, workspace)
        project = await context.host.projects.find(context.request)
        context = replace(context, project_note=await project_note(context, project))
        toolset = Toolset(ToolRunner(context), contextlib.AsyncExitStack())
        try:
            await run_agent(chat, worker, toolset, project)
        finally:
            await finish_despite_stop(toolset.resources.aclose())


async def run_agent(chat: OpenChat, worker: Worker, toolset: Toolset, project: Project | None) -> None:
    runner, context = toolset.runner, toolset.runner.context
    conversation, config, system = chat.conversation, chat.config, context.request.system
    runner.is_planning = chat.is_planning
    recall = recall_tool(context, lambda: conversation.summary.covers if conversation.summary else 0)
    if context.request.caller_tools:
        toolset.add_host_tools([recall])
        return await ChatTurn(chat, await system_prompt(toolset, system), runner).run_for_caller()

    lease = worker.runtimes.lease(context.settings, context.reply.downloading)
    runtime = await toolset.resources.enter_async_context(lease)
    if context.settings.allows("ENABLE_AGENT_TOOLS"):
        toolset.resources.push_async_callback(runner.borrowed.give_back)
        await toolset.add_computer(runtime, config, worker.sandboxes, worker.running_commands)
        await toolset.add_own_tools()
        if context.terminal or not uses_terminal(context):
            await offer_files(runner.borrowed, project, worker.chats)
            runner.add([save_tool(runner.borrowed, project)] if project and project.is_writable else ())
        team = await load_team(chat)
        members = (HELPER, *team.members)
        runner.add([task_tool(chat, runner, lambda: driver, members), *await skill_tools(context)])
        add_github_tools(toolset, runtime)
        toolset.add_host_tools([recall])
        toolset.notes += await chosen_skill_notes(context, context.request.system)
        uploads = await import_uploads(context, chat.store)
        if chat.route.profile.calls_tools and context.request.metadata.get("sources"):
            system = await drop_excerpts(chat, uploads)
        toolset.notes += [team.leaders_prompt, runner.borrowed.prompt(), *workspace_notes(context, uploads)]
        config = replace(config, subagents=tuple(with_instructions(m, context) for m in members))
    else:
        toolset.add_host_tools([recall])
        toolset.notes.append(context.project_note)
    driver = Driver(worker.runtimes.sessions, runtime, config, lambda: chat.route, chat.session_id)
    await ChatTurn(chat, await system_prompt(toolset, system), runner).run(driver)


async def drop_excerpts(chat: OpenChat, uploads: list[str]) -> str:
    """Remove the uploads' excerpts from the question. Return the system prompt without them."""
    request, index = chat.context.request, last_question(chat.messages)
    text = await in_thread(without_excerpts, chat.messages[index].text, request, uploads)
    chat.messages[index] = replace(chat.messages[index], text=text)
    return await in_thread(without_excerpts, request.system, request, uploads)


async def system_prompt(toolset: Toolset, given: str) -> str:
    context = toolset.runner.context
    custom = await in_thread_if_large(len(given), lambda: without_host_skills(given, context))
    return "\n\n".join(filter(None, [*toolset.notes, custom]))


async def answer_task(chat: OpenChat) -> None:
    """Titles, tags and the like are one request, with nothing added."""
    request, reply = chat.context.request, chat.context.reply
    if request.is_unasked_summary and not chat.config.infinite_sessions["enabled"]:
        raise PipeError(Say.host_summary_declined, valve=chat.decision.valve)
    if not chat.messages:
        raise PipeError(Say.empty_message)
    # The host adds a workspace model's prompt to a task without saying whose it is.
    system = "" if chat.route.is_at_users_address else request.system
    # The host's prompt quotes the chat, in which a token may have been pasted after /login.
    messages = [replace(m, text=GITHUB_TOKENS.sub("***", m.text)) for m in chat.messages]
    prompt = Prompt(system, messages, parameters=chat.parameters)
    completion = await chat.client.ask(ModelRequest(prompt, "tasks", reply, by_user=True))
    reply.finish_reason = completion.answer.finish


# ==== chat/model_choice.py: The choice made with `/models`. It binds its author, on the menu entry on which it was
# made.
#
# A request does not say which entries the earlier messages went to. The host stores that for a saved chat. In any other
# chat, each reply leaves a record for the next. Without either, the menu decides.


class ChoiceRecord(BaseModel):
    entry: str
    model: str  # It is blank where the menu's model answers.


def chosen_name(argument: str) -> str:
    """The model's id. It is blank for `default`."""
    name = "-".join(argument.strip(QUOTE_MARKS).split())
    return "" if name.lower() == "default" else name


async def own_model_choice(context: RequestContext, visible: VisibleChat, syntax: CommandSyntax) -> str:
    """Give the choice that holds for this request. Every reply calls this, to pass it on."""
    request = context.request
    if request.task:
        visible = await in_thread(read_entries, request.task_branch, syntax)
    is_in_channel = request.chat_id.startswith("channel:")  # No notice would name the model there.
    if is_in_channel or not (visible.latest_argument("models") and request.entry):
        return ""
    if stored := await context.host.chats.stored_messages(request):
        exchanges = await in_thread(exchanges_on_entry, request, stored)
        visible = await in_thread(read_entries, exchanges, syntax)
        return chosen_name(visible.latest_argument("models"))
    name = chosen_name(visible.latest_argument("models"))
    if request.is_api_call and request.model_id in PLACEHOLDER_IDS:
        return name  # Such an entry stands for the caller's own models, and names no other.
    return await passed_on(context, visible.turns, name)


def read_entries(entries: Sequence[object], syntax: CommandSyntax) -> VisibleChat:
    return read_visible_chat(ChatRequest({"messages": entries}), syntax)


async def passed_on(context: RequestContext, turns: Sequence[UserTurn], name: str) -> str:
    """Keep the name if the replies before this one had it, on the same entry."""
    request, store = context.request, await open_store(context, History())
    names = earlier_records(request, turns)
    records = await in_thread(lambda: [store.read(record, ChoiceRecord) for record in names])
    holds = all(record == ChoiceRecord(entry=request.entry, model=name) for record in records)
    if name and not holds and (not records[0] or records[0].model):
        context.reply.notice(Text(Say.own_model_ended, model=name))
    if not request.task:
        await record_choice(context, turns, name if holds else "")
    return name if holds else ""


async def record_choice(context: RequestContext, turns: Sequence[UserTurn], name: str) -> None:
    request, store = context.request, await open_store(context, History())
    reply = request.metadata.get("message_id") if request.question.get("id") else turns_key(turns)
    await in_thread(store.write, record_name(reply), ChoiceRecord(entry=request.entry, model=name))


def earlier_records(request: ChatRequest, turns: Sequence[UserTurn]) -> list[str]:
    """Name the records of the previous reply, and of the earlier replies to this question."""
    question = request.question
    if not question.get("id"):
        return [record_name(turns_key(turns[:-1]))]
    replies = [] if is_side_by_side(question) else list(question.get("childrenIds") or ())
    own = request.metadata.get("message_id") or next(reversed(replies), "")  # A task has no id.
    earlier = takewhile(lambda reply: reply != own, replies)
    return list(map(record_name, [question.get("parentId"), *earlier]))


def turns_key(turns: Sequence[UserTurn]) -> str:
    """An API caller's messages have no ids."""
    return digest_of([(turn.digest, turn.command, turn.argument) for turn in turns])


def record_name(reply: object) -> str:
    return f"choice-{digest_of(reply)}"


# ==== commands/differences.py: The part of `/context` that says which settings differ from the admin's, and who set
# them.


def setting_span(name: str, value: object) -> str:
    return code_span(f"{name} = {json.dumps(value, ensure_ascii=False)[:200]}")


def setting_differences(settings: Settings) -> list[Text]:
    """List the differences in the order in which they were applied."""
    lines = []
    for override in settings.overrides:
        if override.asked != override.before:
            is_ignored = override.value == override.before
            key = Say.setting_ignored if is_ignored else Say.setting_from
            setting = setting_span(override.valve, override.asked if is_ignored else override.value)
            lines.append(Text(key, setting=setting, origin=override.layer.origin))
    for name, value in settings.user:
        is_per_chat = VALVE_SCOPES.get(name, SERVER_WIDE).per_chat  # The others hold secrets.
        if is_per_chat and value != PersonalValves.model_fields[name].default:
            setting = setting_span(name, value)
            lines.append(Text(Say.setting_from, setting=setting, origin=Text(Say.of_user)))
    return lines


# ==== commands/invocation.py: What a command is run with.


@dataclass(frozen=True, repr=False)
class Invocation:
    argument: str
    context: RequestContext
    worker: Worker
    visible: VisibleChat
    # This resolves the chat's model. A command that does not call it works without one.
    open_chat: Callable[[], AbstractAsyncContextManager[OpenChat]]

    @contextlib.asynccontextmanager
    async def open_workspace(self) -> AsyncIterator[BranchWorkspace]:
        """Give the branch's files. This needs no model."""
        store = await open_store(self.context, self.visible.history)
        messages = list(self.visible.history.messages)
        if messages and messages[-1].role == "user":  # Its reply was lost, but not its files.
            messages.append(Message("assistant"))
        async with branch_workspace(self.context, self.worker.chats, store, messages) as workspace:
            yield workspace


# ==== commands/spending_tables.py: Showing what was spent.

MOST_TABLE_ROWS = 50
SPENT_LABELS = {
    "agent": Say.spent_agent,
    "subagents": Say.spent_subagents,
    "compaction": Say.spent_compaction,
    "tasks": Say.spent_tasks,
}


def cell(name: str) -> str:
    """Format a name so that it stays text in a Markdown table."""
    return code_span(name[:100]).replace("|", r"\|")


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """Namesakes are told apart by the start of their id."""
    counts = Counter(names.values())
    return {key: f"{name} ({key[:8]})" if counts[name] > 1 else name for key, name in names.items()}


def shown_cost(reply: Reply, totals: Totals) -> str:
    """Escape the dollar signs, because the page reads text between two of them as a formula."""
    return reply.render(cost_text(totals)).replace("$", r"\$")


def spending_table(reply: Reply, subject: Text, rows: Sequence[tuple[str, Totals]], *, with_note: bool = True) -> str:
    total = sum((totals for _, totals in rows), Totals())
    shown = list(rows[:MOST_TABLE_ROWS])
    if rest := rows[MOST_TABLE_ROWS:]:
        others = reply.render(Text(Say.spent_others, count=len(rest)))
        shown.append((others, sum((totals for _, totals in rest), Totals())))
    lines = [reply.render(Text(Say.spending_head, subject=subject))]
    for label, totals in (*shown, (reply.render(Text(Say.spent_total)), total)):
        tokens = " | ".join(f"{getattr(totals, name):,}" for name in USAGE_FIELDS)
        # A phone shows only the first columns, so the cost comes before the tokens.
        lines.append(f"| {label} | {totals.requests:,} | {shown_cost(reply, totals)} | {tokens} |")
    if with_note and total.tokens_estimated:
        lines += ["", reply.render(Text(Say.tokens_estimated, count=total.tokens_estimated))]
    return "\n\n" + "\n".join(lines) + "\n\n"


# ==== commands/context.py: `/context`: the model, who pays, how full the window is, and what the chat has cost.

BAR_CELLS = 20


async def context_command(invocation: Invocation) -> None:
    reply = invocation.context.reply
    async with invocation.open_chat() as chat:
        reply.say(await context_report(chat, invocation.worker.router(chat.context)))
        spent = await in_thread(read_chat_usage, chat.store)
    kinds = [kind for kind in SPENT_LABELS if kind in spent.parts or kind == "agent"]
    rows = [(reply.render(Text(SPENT_LABELS[kind])), spent.parts[kind]) for kind in kinds]
    reply.text(spending_table(reply, Text(Say.this_chat), rows))
    if read := spent.total.input_tokens:
        reply.say(Text(Say.cached_share, percent=round(100 * spent.total.cached_tokens / read)))


async def context_report(chat: OpenChat, router: Router) -> Text:
    route, size, summary = chat.route, chat.budget.size, chat.conversation.summary
    filled = min(round(BAR_CELLS * size / route.window), BAR_CELLS)
    summariser, reason = await summary_route(router, route)
    remarks = [
        summary and Text(Say.summary_covers, count=summary.covers),
        summariser is not route and Text(Say.summary_model, model=code_span(summariser.model.id)),
        reason,
        *setting_differences(chat.context.settings),
    ]
    return Text(
        Say.context,
        model=code_span(route.model.id),
        source=code_span(route.source.label),
        payer=await payer_text(route, router),
        bar="█" * filled + "░" * (BAR_CELLS - filled),
        percent=round(100 * size / route.window),
        size=size,
        window=route.window,
        assumed="" if route.profile.window else Text(Say.window_assumed),
        state=on_or_off(chat.config.infinite_sessions["enabled"]),
        decided_by=chat.decision.decided_by,
        ignored=chat.decision.remark or "",
        summary="".join(f"\n- {chat.context.reply.render(text)}" for text in remarks if text),
    )


async def payer_text(route: Route, router: Router) -> Text:
    if route.payer is Payer.ADMIN or isinstance(route.source, Endpoint):
        return Text(Say.payer_user if route.payer is Payer.USER else Say.payer_admin)
    async with router.runtimes.lease(router.settings) as runtime:
        login = route.source.login or await copilot_login(runtime, route)
    return Text(Say.payer_seat, login=code_span(login))


# ==== commands/files.py: `/files`: what this branch's workspace holds, and downloads of it. It asks no model.

MOST_LISTED_FILES = 100
MOST_FILES_OF_A_FOLDER = 20
CHANGE_WORDS = {
    "added": Say.file_added,
    "changed": Say.file_changed,
    "deleted": Say.file_deleted,
    "cloned": Say.folder_cloned,
}


async def files_command(invocation: Invocation) -> None:
    reply, path = invocation.context.reply, invocation.argument.strip(QUOTE_MARKS)
    async with invocation.open_workspace() as workspace:
        word, _, rest = path.partition(" ")
        is_recovered = word.lower() == RECOVERED and await in_thread(workspace.turn_to_recovered)
        if is_recovered:
            path = unquoted(rest)
        context = tool_context(invocation.context, workspace)
        borrowed = BorrowedFiles(context)
        project = await context.host.projects.find(context.request)
        if not is_recovered:
            await import_uploads(context, workspace.store)
            await offer_files(borrowed, project, invocation.worker.chats)
        tree = await in_thread(workspace.tree)
        if path:
            # A listed name means that file, even if it is "all" or begins with "~".
            path = f"./{path}" if path in tree else "." if path.lower() == "all" else path
            try:
                return await download_with_borrowed(borrowed, path)
            finally:
                await finish_despite_stop(borrowed.give_back())
    if uses_terminal(context):
        return await list_terminal(context)
    files = {well_formed(name) for name, entry in tree.items() if entry != "folder"}
    if files := files | {*workspace.version.unversioned}:
        reply.say(Text(Say.files_listed, count=len(files), names=file_list(reply, files)))
    elif not borrowed.loans:
        return reply.say(Text(Say.no_files))
    if loans := borrowed.loans.keys():
        reply.say(Text(Say.files_borrowed, count=len(loans), names=file_list(reply, loans)))
    if warning := unversioned_warning(workspace.version):
        reply.notice(warning)
    if outline := (version := workspace.version).outline:
        listed = list(outline.items())[:MOST_FILES_OF_A_FOLDER]
        lines = [change_line(reply, name, change) for name, change in listed]
        more = max(version.changed + len(version.cloned), len(outline)) - len(lines)
        lines += [reply.render(Text(Say.more_files, count=more))] if more else []
        reply.say(Text(Say.files_changed, names=bullets(lines)))
    reply.say(Text(Say.recovered_advice if is_recovered else Say.files_advice))


def change_line(reply: Reply, path: str, change: str) -> str:
    return f"{code_span(path)}: {reply.render(Text(CHANGE_WORDS[change]))}"


def file_list(reply: Reply, paths: Collection[str]) -> str:
    """A folder with many files is one line, with their number."""
    counts = Counter(path.rpartition("/")[0] for path in paths)
    crowded = {folder for folder, count in counts.items() if count > MOST_FILES_OF_A_FOLDER}
    lines = Counter[str]()
    for path in sorted(paths, key=own_files_first):
        parts = path.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        folded = (f"{one}/" for one in folders if one in crowded or own_files_first(one)[0])
        lines[next(folded, path)] += 1
    names = [code_span(name) + f" ({count:,})" * (count > 1) for name, count in lines.items()]
    if (more := sum(list(lines.values())[MOST_LISTED_FILES:])) > 0:
        names[MOST_LISTED_FILES:] = [reply.render(Text(Say.more_files, count=more))]
    return bullets(names)


async def list_terminal(context: ToolContext) -> None:
    try:
        if not context.terminal:
            return context.reply.say(Text(Say.files_in_browser))
        entries = await context.terminal.entries(folder := await context.terminal.folder())
    except ToolError as error:
        raise PipeError(Say.terminal_unlisted, detail=error) from None
    paths = [name + "/" * (one["type"] == "directory") for name, one in entries.items()]
    names = file_list(context.reply, paths)
    context.reply.say(Text(Say.files_on_terminal, folder=code_span(folder), count=len(paths), names=names))


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n- {line}" for line in lines)


async def download_with_borrowed(borrowed: BorrowedFiles, path: str) -> None:
    """Include the borrowed files at or under the path, and name those that did not arrive."""
    reply, start = borrowed.context.reply, f"{posixpath.normpath(path)}/".removeprefix("./")
    wanted = [one for one in borrowed.loans if f"{one}/".casefold().startswith(start.casefold())]
    if wanted:
        await borrowed.fetch(path)
    missing = [one for one in wanted if not await borrowed.stamp(one)]
    try:
        await offer_download(borrowed.context, path)
    finally:
        if missing and missing != [start.rstrip("/")]:
            reply.say(Text(Say.files_not_zipped, count=len(missing), names=file_list(reply, missing)))


async def offer_download(context: ToolContext, path: str) -> None:
    try:
        result = json.loads((await publish(context, Publish(filename=path))).text)
    except (ToolError, OSError) as error:
        detail = error.strerror if isinstance(error, OSError) else error
        raise PipeError(Say.no_download, name=path, detail=detail) from None
    url, name = f"{result['download_url']}?attachment=true", code_span(result["filename"])
    context.reply.text(context.reply.render(Text(Say.download_link, url=url, name=name)))


# ==== commands/diff.py: `/diff`: the latest change to this branch's files. It asks no model.

DIFF_SECONDS = 20  # No further comparison starts after this long.
LONGEST_DIFF = 20_000
MOST_DIFF_LINES = 60  # One file gets this many, unless it is the only one.
LONGEST_DIFF_LINE = 300


def compared_content(trees: TreeStore, entry: Entry | None) -> bytes:
    """Read one byte more than can be compared. It blocks."""
    if not isinstance(entry, FileEntry):
        return f"{entry}\n".encode(errors="replace") if entry else b""
    with trees.object_path(entry.digest).open("rb") as file:
        return file.read(LARGEST_COMPARED_FILE + 1)


@dataclass(repr=False)
class DiffPage:
    reply: Reply
    trees: TreeStore
    state_dir: Path
    _room: int = LONGEST_DIFF

    async def render(self, version: Version) -> str:
        before = await in_thread(self.trees.load, version.before)
        after = await in_thread(self.trees.load, version.tree)
        most_lines = MOST_DIFF_LINES if len(version.changes) > 1 else LONGEST_DIFF
        page, deadline = list[str](), time.monotonic() + DIFF_SECONDS
        for path, change in version.outline.items():
            page.append(change_line(self.reply, path, change))
            if change == "cloned":
                continue
            if self._room <= 0 or time.monotonic() > deadline:
                page[-1] += self.reply.render(Text(Say.diff_left_out))
            elif (path in before or change == "added") and (
                lines := await self._compare(before.get(path), after.get(path))
            ):
                page += self._excerpt(lines, most_lines)
            else:
                page[-1] += self.reply.render(Text(Say.diff_not_compared))
        if (more := version.changed - len(version.changes)) > 0:
            page.append(self.reply.render(Text(Say.more_files, count=more)))
        return "\n\n".join(page)

    async def _compare(self, old: Entry | None, new: Entry | None) -> list[str]:
        try:
            first, second = [await in_thread(compared_content, self.trees, e) for e in (old, new)]
            return await compare_texts(self.state_dir, first, second, self.reply.request.language)
        except (ToolError, FileNotFoundError):
            return []

    def _excerpt(self, lines: list[str], most: int) -> list[str]:
        shown = []
        for line in lines[:most]:
            line = line[:LONGEST_DIFF_LINE] + "…" * (len(line) > LONGEST_DIFF_LINE)
            self._room -= len(line) + 1
            if self._room > 0:
                shown.append(line)
        parts = [fenced("\n".join(shown), "diff")] if shown else []
        if more := len(lines) - len(shown):
            parts.append(self.reply.render(Text(Say.diff_more_lines, count=more)))
        return parts


async def diff_command(invocation: Invocation) -> None:
    reply, state_dir = invocation.context.reply, invocation.context.settings.state_dir
    wanted = posixpath.normpath(invocation.argument.strip(QUOTE_MARKS)).strip("/")
    async with invocation.open_workspace() as workspace:
        version = await workspace.latest_change("" if wanted == "." else wanted)
        trees = trees_of(workspace.store)
        if not version.outline:
            reply.say(Text(Say.diff_maybe_removed if version.is_removed else Say.diff_empty))
        elif version.before and not await in_thread(trees.has, version.before):
            reply.say(Text(Say.diff_removed))
        else:
            reply.text(await DiffPage(reply, trees, state_dir).render(version))


# ==== commands/doctor.py: `/doctor`: an admin's check of the shared settings. Only `/doctor deep` spends.

PROOF_TOOL = ToolSpec("ping", "Report that you are there.", {"type": "object", "properties": {}})
PROOF_PROMPT = Prompt("", [Message("user", "Call the tool ping.")], [PROOF_TOOL], {"max_tokens": 200})
SANDBOX_KINDS = {
    "bubblewrap": Say.sandbox_bubblewrap,
    "landlock": Say.sandbox_landlock,
    "landlock without a uid": Say.sandbox_landlock_shared,
}
SHELL_FINDINGS = {
    "off": Say.shell_off,
    "auto": Say.shell_auto,
    "unconfined_admins": Say.shell_unconfined_admins,
    "unconfined_everyone": Say.shell_unconfined_everyone,
}


@dataclass(frozen=True)
class Finding:
    mark: Literal["✅", "❔", "⚪", "❌"]  # These mean good, not checkable, not in use and broken.
    text: Text


async def doctor_command(invocation: Invocation) -> None:
    context = replace(invocation.context, settings=invocation.context.settings.shared)
    await Doctor(context, invocation.worker, is_deep=bool(invocation.argument)).examine()


class Doctor:
    def __init__(self, context: RequestContext, worker: Worker, *, is_deep: bool) -> None:
        self._context, self._worker, self._is_deep = context, worker, is_deep
        self._settings, self._reply = context.settings, context.reply
        self._offered: list[Route] = []  # The checks of the sources fill this in.

    async def examine(self) -> None:
        if not self._context.request.is_admin:
            raise PipeError(Say.admins_only).with_status(403)
        await in_thread(forget_overrides, self._settings.state_dir)
        has_runtime = await self._check(Say.check_runtime, self._runtime())
        if has_runtime:
            await self._check(Say.check_copilot, self._copilot())
        for name in ("", *self._settings.named_entries):
            await self._check(Say.check_endpoint, self._named_endpoint(name))
        if tidy(self._settings.admin.HOST_MODELS):
            for endpoint in host_endpoints(await self._context.host.connections.enabled()):
                await self._check(Say.check_host_models, self._endpoint(endpoint))
            await self._check(Say.check_host_models, self._host_patterns())
        await self._check(Say.check_compaction, self._compaction())
        await self._check(Say.check_budgets, self._budgets())
        await self._check(Say.check_shell, self._shell())
        await self._check(Say.check_libraries, self._libraries())
        if self._context.host.files.can_store and self._settings.allows("ENABLE_AGENT_TOOLS"):
            await self._check(Say.check_retrieval, self._retrieval())
        if not self._is_deep:
            self._reply.text("\n" + self._reply.render(Text(Say.doctor_shallow)))

    async def _check(self, title: Say, check: Awaitable[Finding]) -> bool:
        try:
            finding = await check
        except PipeError as error:
            finding = Finding("❌", error.text)
        except OSError as error:
            finding = Finding("❌", Text(Say.disk_failed, detail=error))
        values = finding.text.values
        quoted = {k: code_span(v) for k, v in values.items() if k in ("words", "detail") and not isinstance(v, Text)}
        words = self._reply.render(Text(finding.text.key, **values | quoted))
        self._reply.text(f"- {finding.mark} **{self._reply.render(Text(title))}**: {words}\n")
        return finding.mark != "❌"

    async def _runtime(self) -> Finding:
        async with self._worker.runtimes.lease(self._settings, self._reply.downloading) as runtime:
            version, path = await runtime.version(), code_span(runtime.executable)
        return Finding("✅", Text(Say.runtime_works, version=version, sdk=SDK_VERSION, path=path))

    async def _copilot(self) -> Finding:
        if not (account := copilot_account(self._settings)):
            if tidy(self._settings.admin.GH_CLIENT_ID):
                return Finding("❔", Text(Say.check_own_seats))
            return Finding("⚪", Text(Say.check_copilot_unset))
        models = await self._worker.lists.refresh(self._settings, account)
        offered = [m for m in models.values() if not rejection_reason(self._settings, account, m)]
        if not offered:
            raise PipeError(Say.nothing_left)
        self._offered += (Route.to(model, account) for model in offered if model != AUTO_MODEL)
        if self._is_deep:
            cheapest = Route.to(min(offered, key=official_cost), account)
            return await self._prove(await self._worker.router(self._context).admitted(cheapest))
        return Finding("✅", Text(Say.source_works, source=account.label, count=len(offered)))

    async def _named_endpoint(self, name: str) -> Finding:
        if not self._settings.has_source:
            raise PipeError(Say.no_credentials)
        if not (endpoint := find_endpoint(self._settings, name)):
            return Finding("⚪", Text(Say.check_endpoint_unset))
        return await self._endpoint(endpoint)

    async def _endpoint(self, endpoint: Endpoint) -> Finding:
        self._context.secrets.add(endpoint.secrets)
        source, listed = code_span(endpoint.label), await self._listing(endpoint)
        if listed is not None:
            self._check_spelling(endpoint, listed)
        models = {n: (listed or {}).get(n) or Model(id=n) for n in endpoint.models or listed or ()}
        offered = [
            name
            for name in await in_thread(permitted_ids, self._settings, endpoint, models.values())
            if not endpoint.connection or is_host_model_offered(self._settings, endpoint.host_prefix + name)
        ]
        if not offered:
            cause = Say.nothing_offered if models else Say.nothing_listed
            return Finding("⚪" if endpoint.connection else "❌", Text(cause, source=source))
        self._offered += (Route.to(models[name], endpoint) for name in offered)
        if self._is_deep:
            return await self._prove(Route.to(models[offered[0]], endpoint))
        if listed is None:
            return Finding("❔", Text(Say.source_unlisted, source=source))
        if await self._lists_for_anyone(endpoint):
            return Finding("❔", Text(Say.key_unchecked, source=source, count=len(offered)))
        return Finding("✅", Text(Say.source_works, source=source, count=len(offered)))

    async def _listing(self, endpoint: Endpoint) -> Models | None:
        """Return None for an endpoint that has no list, if the admin has named its models."""
        try:
            return await self._worker.lists.refresh(self._settings, endpoint)
        except NoSuchRouteError:
            if endpoint.models:
                return None
            raise

    async def _lists_for_anyone(self, endpoint: Endpoint) -> bool:
        try:
            await list_endpoint(self._context.http, replace(endpoint, headers={}))
        except PipeError as failure:
            return not isinstance(failure, KeyRefusedError)
        return True

    @staticmethod
    def _check_spelling(endpoint: Endpoint, listed: Models) -> None:
        known = {*listed, *(name.removesuffix(":latest") for name in listed)}
        unknown = {
            "models": {n for n in endpoint.models if n not in known and is_for_chat({}, n)},
            "context_window": endpoint.windows.keys() - {"", *(name.lower() for name in known)},
        }
        for key, names in unknown.items():
            if names:
                valve = EndpointEntry(name="" if endpoint.connection else endpoint.name).label(key)
                model, source = code_span(min(names)), endpoint.label
                raise PipeError(Say.unknown_named_model, valve=valve, model=model, source=source)

    async def _prove(self, route: Route) -> Finding:
        client = await in_thread(self._worker.clients(self._context).connect, route)
        answer = (await client.ask(ModelRequest(PROOF_PROMPT, "tasks", by_user=True))).answer
        names = {"source": code_span(route.source.label), "model": code_span(route.model.id)}
        if any(call.name == PROOF_TOOL.name for call in answer.message.calls):
            return Finding("✅", Text(Say.proved, **names))
        return Finding("❔", Text(Say.proved_chat_only, **names))

    async def _host_patterns(self) -> Finding:
        names = await self._worker.menus.host_section(self._settings)
        ids = [split_byok_id(model_id)[1] for model_id in names]
        for pattern in read_list(self._settings.admin.HOST_MODELS.lower()):
            if not any(names_model(pattern, host_id) for host_id in ids):
                raise PipeError(Say.unknown_host_pattern, pattern=code_span(pattern))
        return Finding("✅", Text(Say.host_models_offered, count=len(ids)))

    async def _compaction(self) -> Finding:
        read_thresholds(self._settings)
        admin = self._settings.admin
        name = tidy(admin.COMPACTION_MODEL).strip(QUOTE_MARKS)
        ids = [route.model.id.lower() for route in self._offered]
        if name and not name.lower().endswith(tuple(ids)):  # The name may have an id's prefix.
            raise PipeError(Say.unknown_summary_model, model=code_span(name))
        official, byok = on_or_off(admin.INFINITE_SESSION), on_or_off(admin.INFINITE_SESSION_BYOK)
        return Finding("✅", Text(Say.compaction_states, official=official, byok=byok))

    async def _budgets(self) -> Finding:
        admin, ledger = self._settings.admin, self._worker.ledger(self._settings)
        read_prices(admin.BYOK_PRICES)
        groups = await self._context.host.server.groups(self._context.request.user_id)
        for options in allowances(self._settings, Payer.ADMIN, groups):
            for option in options:
                if any(budget.unit == "USD" for budget in option.budgets):
                    await in_thread(require_prices, self._settings, self._offered, option.valve)
        await ledger.daily(EVERYONE, Payer.ADMIN, utc_today())
        is_set = tidy(admin.USER_BUDGET + admin.GROUP_BUDGETS + admin.TOTAL_BUDGET)
        return Finding("✅", Text(Say.budgets_read)) if is_set else Finding("⚪", Text(Say.budgets_unset))

    async def _libraries(self) -> Finding:
        if not (missing := await in_thread(missing_libraries)):
            return Finding("✅", Text(Say.libraries_present))
        command = code_span(f"{sys.executable} -m pip install {' '.join(missing)}")
        return Finding("❌", Text(Say.libraries_missing, command=command))

    async def _retrieval(self) -> Finding:
        capabilities = as_object(self._context.request.model_metadata.get("capabilities"))
        if capabilities.get("file_context", True):
            return Finding("❔", Text(Say.retrieval_on))
        return Finding("✅", Text(Say.retrieval_off))

    async def _shell(self) -> Finding:
        access = self._settings.admin.SHELL_ACCESS
        if not wants_sandbox(access, is_admin=False):
            return Finding("✅", Text(SHELL_FINDINGS[access]))
        sandbox = await self._worker.sandboxes.find(self._settings, again=True)
        if sandbox.kind == "none":
            who = Say.no_sandbox_auto if access == "auto" else Say.no_sandbox_unconfined_admins
            raise PipeError(Say.no_sandbox, detail=sandbox.problem, who=Text(who))
        found = Text(SHELL_FINDINGS[access], state=on_or_off(sandbox.network))
        found = Text(Say.two_sentences, first=found, second=Text(SANDBOX_KINDS[sandbox.kind]))
        if self._settings.admin.SANDBOX_NETWORK and not sandbox.network:
            why = Text(Say.no_sandbox_network, detail=code_span(sandbox.problem))
            return Finding("❌", Text(Say.two_sentences, first=found, second=why))
        return Finding("✅", found)


def official_cost(model: Model) -> tuple[bool, float, float]:
    prices = as_object(model.token_prices.get("default"))
    return model == AUTO_MODEL, model.multiplier or 0, prices.get("output_price", 0)


# ==== commands/login.py: `/login` and `/logout`: a user's own GitHub account.


def sign_ins_of(context: RequestContext) -> SignIns:
    secret = context.host.server.secret_key()
    return SignIns(context.settings, context.request.user_id, secret, context.http)


async def login_command(invocation: Invocation) -> None:
    context = invocation.context
    reply, sign_ins = context.reply, sign_ins_of(context)
    if not sign_ins.client_id or invocation.argument:
        url = context.settings.github_url / "settings/personal-access-tokens/new"
        return reply.say(Text(Say.token_in_chat if invocation.argument else Say.no_app, url=url))
    if not context.request.is_displayed:  # In a channel, anyone could enter the code.
        raise PipeError(Say.sign_in_needs_chat)
    code = await sign_ins.start()
    shown = {"code": code["user_code"], "url": code["verification_uri"]}
    reply.say(Text(Say.enter_code, minutes=math.ceil(code["expires_in"] / 60), **shown))
    reply.progress(Text(Say.waiting_for_code, **shown))  # It also shows where nothing streams.
    reply.say(Text(Say.signed_in, login=code_span((await sign_ins.finish(code)).login)))


async def logout_command(invocation: Invocation) -> None:
    context = invocation.context
    key = Say.signed_out if await sign_ins_of(context).forget() else Say.not_signed_in
    context.reply.say(Text(key, url=context.settings.github_url / "settings/applications"))


# ==== commands/models.py: `/models`: the models of a user's own Copilot account and endpoint.

MOST_LISTED_MODELS = 200


async def models_command(invocation: Invocation) -> None:
    context, name = invocation.context, chosen_name(invocation.argument)
    if invocation.argument and not name:
        context.reply.say(Text(Say.own_model_left))
    else:
        await show_own_models(invocation, name)
    if invocation.argument and not await context.host.chats.stored_messages(context.request):
        await record_choice(context, invocation.visible.turns, name)


async def show_own_models(invocation: Invocation, name: str) -> None:
    context = invocation.context
    source, name = await invocation.worker.router(context).own_source(name)
    if isinstance(source, Endpoint):
        await show_endpoint_models(invocation, source, name)
    if isinstance(source, CopilotAccount):
        await show_copilot_models(invocation, source, name)
    elif not name and (account := own_account(context.settings)):
        context.reply.text("\n\n")
        await show_copilot_models(invocation, account, name, OFFICIAL_PREFIXES[-1])


async def show_copilot_models(invocation: Invocation, account: CopilotAccount, name: str, prefix: str = "") -> None:
    """A name that cannot be used is refused, so the chat keeps its earlier choice."""
    settings, reply = invocation.context.settings, invocation.context.reply
    invocation.context.secrets.add(account.secrets)
    models = await invocation.worker.lists.refresh(settings, account)
    if name in models:
        if refusal := rejection_reason(settings, account, models[name]):
            raise refusal
        return reply.say(Text(Say.own_model_chosen, model=code_span(name), source=account.label))
    offered = [m for m in models.values() if not rejection_reason(settings, account, m)]
    if not offered:
        raise PipeError(Say.nothing_left)
    listed = ", ".join(f"{code_span(prefix + m.id)} ({official_price(m)})" for m in offered)
    if name:
        raise PipeError(Say.not_in_own_models, model=code_span(name), models=listed)
    reply.say(Text(Say.own_models, source=account.label, models=listed))


async def show_endpoint_models(invocation: Invocation, endpoint: Endpoint, name: str) -> None:
    context, worker = invocation.context, invocation.worker
    context.secrets.add(endpoint.secrets)
    offered = endpoint.models or list(await worker.lists.refresh(context.settings, endpoint))
    key = Say.own_model_chosen if name in offered else Say.own_model_unlisted if name else Say.own_models
    models = ", ".join(map(code_span, offered[:MOST_LISTED_MODELS]))
    context.reply.say(Text(key, model=code_span(name), source=code_span(endpoint.label), models=models))


# ==== commands/storage.py: `/storage`: what counts against a user's limit, and everyone's total for an admin.

STORAGE_KINDS = {"packages": Say.stored_packages, "unsaved": Say.stored_unsaved}


async def storage_command(invocation: Invocation) -> None:
    if not invocation.argument:
        return await show_own_storage(invocation.context)
    if not invocation.context.request.is_admin:
        raise PipeError(Say.storage_for_admins).with_status(403)
    await show_everyones_storage(invocation.context)


def in_megabytes(size: int) -> str:
    """It rounds up, so that small files do not look like none."""
    return f"{math.ceil(10 * size / 2**20) / 10:,.1f} MB"


def size_table(reply: Reply, subject: Say, sizes: Counter[str]) -> str:
    rows = (+sizes).most_common()
    if rest := rows[MOST_TABLE_ROWS:]:
        others = reply.render(Text(Say.spent_others, count=len(rest)))
        rows[MOST_TABLE_ROWS:] = [(others, sum(size for _, size in rest))]
    rows.append((reply.render(Text(Say.spent_total)), sizes.total()))
    head = reply.render(Text(Say.storage_head, subject=Text(subject)))
    return head + "".join(f"| {label} | {in_megabytes(size)} |\n" for label, size in rows) + "\n"


async def show_own_storage(context: RequestContext) -> None:
    reply, user_id = context.reply, context.request.user_id
    storage = user_storage(context.settings, path_name(user_id))
    links = {
        path_name(chat_id): f"[{cell(title.strip() or chat_id)}](/c/{quote(chat_id, safe='')})"
        for chat_id, title in (await context.host.chats.titles(user_id)).items()
    }

    def label(folder: Path) -> str:
        """A folder lies at `kind/user/chat`. Only those of running commands name no user."""
        parts = (*folder.parts, "")
        index = parts.index(storage.user) if storage.user in parts else 0
        kind = STORAGE_KINDS.get(parts[index - 1]) if index else Say.stored_unsaved
        link = None if kind else links.get(parts[index + 1])
        return link or reply.render(Text(kind or Say.stored_deleted))

    sizes = Counter[str]()
    for folder in await in_thread(storage.folder_sizes):
        sizes[label(Path(folder.path))] += folder.size
    reply.text(size_table(reply, Say.stored_in_chat, sizes))
    free = await in_thread(storage.free_space)
    reply.say(Text(Say.storage_left, size=in_megabytes(max(free.size, 0))))


async def show_everyones_storage(context: RequestContext) -> None:
    reply, settings, sizes = context.reply, context.settings, Counter[str]()
    names = distinct_names(await context.host.server.user_names())
    labels = {path_name(user_id): cell(name) for user_id, name in names.items()}
    for user in await in_thread(users_on_disk, settings):
        label = labels.get(user) or reply.render(Text(Say.stored_by_deleted))
        sizes[label] += await in_thread(user_storage(settings, user).used)
    reply.text(size_table(reply, Say.by_person, sizes))
    disk = await in_thread(shutil.disk_usage, settings.data_dir)
    reply.say(Text(Say.disk_left, size=in_megabytes(disk.free)))


# ==== commands/summaries.py: `/compact` and `/summary`.

QUOTED_CHARACTERS = 60
LONGEST_NOTES = 4_000


async def compact_command(invocation: Invocation) -> None:
    """The user asked for this summary, so the gate does not apply."""
    # The page keeps a bare "/compact" for the host's own feature, so we tell people to add a word.
    is_bare = invocation.argument.lower().rstrip(".!。") == "now"
    focus, reply = "" if is_bare else invocation.argument, invocation.context.reply
    async with invocation.open_chat() as chat:
        # The usual advice of these three, to send "continue", would not work here.
        try:
            shrinkage = await chat.compactor.compact(chat.conversation, Occasion.ASKED, focus)
        except StreamCutError as failure:
            raise PipeError(Say.no_summary) from failure
        except RequestLimitError as failure:
            raise PipeError(Say.compact_paused, limit=failure.limit) from failure
        except BudgetError as failure:
            raise BudgetError(failure.cause, Text(Say.compact_command)) from failure
        if not shrinkage:
            has_other_focus = focus and chat.conversation.summary
            return reply.say(Text(Say.nothing_to_refocus if has_other_focus else Say.nothing_to_compact))
        await chat.warn_of_budget()
        reply.say(chat.compaction_notice(shrinkage))
        if kept := len(chat.messages) - chat.budget.start:
            reply.text(" " + reply.render(Text(Say.kept_messages, count=kept)))


async def summary_command(invocation: Invocation) -> None:
    async with invocation.open_chat() as chat:
        chat.context.reply.say(summary_answer(chat, *summary_action(invocation.argument)))


def summary_answer(chat: OpenChat, action: str, note: str) -> Text:
    conversation = chat.conversation
    if not (summary := conversation.summary):
        if action == "add":  # It is refused, so that no later summary takes the note up.
            raise PipeError(Say.no_summary_in_use)
        return Text(Say.no_summary_in_use)
    if action == "drop":  # Later messages read this from the chat, so other branches keep theirs.
        conversation.summary = None
        return Text(Say.summary_dropped, size=chat.budget.size, window=chat.route.window)
    if action == "add":  # Later messages read the note from the chat, so it follows branches.
        summary = replace(summary, notes=tuple(dict.fromkeys([*summary.notes, note])))
        if not note or len("".join(summary.notes)) > LONGEST_NOTES:
            raise PipeError(Say.bad_note, limit=LONGEST_NOTES)
    first, last = (opening_words(chat.messages[place]) for place in (0, summary.covers - 1))
    text = fenced(summary.message.text.removeprefix(SUMMARY_HEADING).strip(), "text")
    return Text(Say.summary_shown, count=summary.covers, first=first, last=last, text=text)


def opening_words(message: Message) -> str:
    text = without_blocks(transcript_entry(message), *ATTACHMENT_TAGS)
    return code_span(text[:QUOTED_CHARACTERS] + ("…" if len(text) > QUOTED_CHARACTERS else ""))


# ==== commands/usage.py: `/usage`: a person's own spending, and everyone's for an admin.

CHART_CELLS = 30
MOST_CHART_DAYS = 92
CSV_NAMES = ("user", "user_id", "payer", "source", "model", "kind")
CSV_COSTS = ("cost_usd", "credits", "requests_of_unknown_cost", "requests_of_estimated_cost")


async def usage_command(invocation: Invocation) -> None:
    context, worker = invocation.context, invocation.worker
    word, period = [*invocation.argument.split(maxsplit=1), "", ""][:2]
    if word.lower() == "all" and not context.request.is_admin:
        raise PipeError(Say.usage_for_admins).with_status(403)
    ledger = worker.ledger(context.settings)
    await asyncio.wait([ledger.store_spooled()], timeout=BUSY_SECONDS)
    if word.lower() == "all":
        await show_everyones_usage(context, ledger, read_span(period, utc_today()))
    else:
        await show_own_usage(context.reply, worker.meter(context), invocation.argument)


def summed_by(rows: Iterable[UsageRow], label: Callable[[UsageRow], str]) -> list[tuple[str, Totals]]:
    """Sum the rows by label, with the most expensive first."""
    sums: defaultdict[str, Totals] = defaultdict(Totals)
    for row in rows:
        sums[label(row)] += row.totals
    return sorted(sums.items(), key=lambda pair: (-pair[1].nano_usd, -pair[1].input_tokens))


def model_label(reply: Reply, row: UsageRow) -> str:
    on_own_key = f" {reply.render(Text(Say.on_own_key))}" if row.payer == Payer.USER.value else ""
    return f"{cell(row.model)} {cell(row.source)}{on_own_key}"


def span_title(days: tuple[date, date]) -> Text:
    return Text(Say.span_of_days, first=days[0], last=days[1])


async def show_own_usage(reply: Reply, meter: Meter, period: str) -> None:
    ledger, today = meter.ledger, utc_today()
    days = read_span(period, today)
    usual = [(Text(Say.today), (today, today)), (Text(Say.this_month), days)]
    for title, span in [(span_title(days), days)] if period else usual:
        rows = await ledger.read(partial(ledger.tables.usage_rows, meter.user_id, span))
        reply.text(spending_table(reply, title, summed_by(rows, partial(model_label, reply))))
    found = [status for payer in Payer for status in await meter.budget_statuses(payer)]
    lines = [f"- {reply.render(status.text(Say.budget_left))}" for status in found]
    reply.text("\n".join(lines).replace("$", r"\$") or reply.render(Text(Say.no_budget)))


async def show_everyones_usage(context: RequestContext, ledger: Ledger, days: tuple[date, date]) -> None:
    reply, host = context.reply, context.host
    rows = await ledger.read(partial(ledger.tables.usage_rows, None, days))
    daily, _ = await ledger.read(partial(ledger.tables.daily, EVERYONE, Payer.ADMIN.value, days))
    known = await ledger.read(ledger.tables.names) | await host.server.user_names()
    names = distinct_names({row.user_id: known.get(row.user_id, row.user_id) for row in rows})
    shared = [row for row in rows if row.payer == Payer.ADMIN.value]

    def report() -> str:
        by_person = summed_by(shared, lambda row: cell(names[row.user_id]))
        by_model = summed_by(shared, partial(model_label, reply))
        by_kind = summed_by(shared, lambda row: reply.render(Text(SPENT_LABELS[row.kind])))
        return (
            spending_table(reply, Text(Say.by_person), by_person, with_note=False)
            + spending_table(reply, Text(Say.by_model), by_model, with_note=False)
            + spending_table(reply, Text(Say.by_kind), by_kind)
            + daily_chart(reply, daily)
        )

    reply.say(Text(Say.usage_of_everyone, span=span_title(days)))
    reply.text(await in_thread(report))
    table = await in_thread(usage_csv, rows, names)
    if not (host.files.can_store and context.request.http):
        return reply.text("\n\n" + fenced(table, "csv"))
    name = f"copilot-usage-{days[0]}-{days[1]}.csv"
    file_id = await host.files.store(context.request, name, io.BytesIO(table.encode("utf-8-sig")))
    url = f"/api/v1/files/{file_id}/content?attachment=true"
    reply.say(Text(Say.usage_csv, name=name, url=url))


def daily_chart(reply: Reply, daily: DailyTotals) -> str:
    """Chart the daily costs, or the daily tokens if some cost is unknown."""
    total = sum(daily.values(), Totals())
    by_cost = total.nano_usd and not total.unpriced
    days = sorted(daily)[-MOST_CHART_DAYS:]
    heights = {day: daily[day].nano_usd if by_cost else daily[day].tokens for day in days}
    highest, lines = max(heights.values(), default=0) or 1, []
    for day, height in heights.items():
        amount = cost_text(daily[day]) if by_cost else Text(Say.in_tokens, amount=f"{height:,}")
        bar = "█" * math.ceil(CHART_CELLS * height / highest)
        lines.append(f"{day} {bar} {reply.render(amount)}")
    return fenced("\n".join(lines), "text") if lines else ""


def as_text_cell(text: str) -> str:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{text}" if tidy(text).startswith(("=", "+", "-", "@")) else text


def usage_csv(rows: Iterable[UsageRow], names: Mapping[str, str]) -> str:
    output, counted = io.StringIO(), ("requests", *USAGE_FIELDS)
    writer = csv.writer(output)
    writer.writerow((*CSV_NAMES, *counted, *CSV_COSTS))
    for row in rows:
        totals = row.totals
        texts = (names[row.user_id], row.user_id, row.payer, row.source, row.model, row.kind)
        counts = (getattr(totals, name) for name in counted)
        usd = "" if totals.is_cost_unknown else f"{totals.usd:.9f}"
        costs = (usd, totals.credits or "", totals.unpriced, totals.cost_estimated)
        writer.writerow((*map(as_text_cell, texts), *counts, *costs))
    return output.getvalue()


# ==== commands/table.py: Every slash command. Neither a command nor its answer reaches the model.


@dataclass(frozen=True)
class Command:
    pattern: str  # Its argument has to match this. Otherwise the text is a message.
    run: Callable[[Invocation], Awaitable[None]]


async def help_command(invocation: Invocation) -> None:
    invocation.context.reply.say(Text(Say.help))


async def plan_off_command(invocation: Invocation) -> None:
    """Later messages find this command in the chat, so it holds on this branch only."""
    is_forced = "plan" in invocation.context.settings.session_modes
    invocation.context.reply.say(Text(Say.plan_stays if is_forced else Say.plan_off))


COMMANDS = {
    "plan": Command("off[.!。！]?", plan_off_command),
    "help": Command("", help_command),
    "context": Command("", context_command),
    "doctor": Command("(-*deep)?", doctor_command),
    "compact": Command(r"(?!now\s*\n\n).*", compact_command),
    "summary": Command(r"((drop|show)[.!。！]?|add([\s:：].*)?)?", summary_command),
    "usage": Command(r"((all|this|last|past|from|since)\s.*|\d.*|\S*(\s+\d{4})?)", usage_command),
    "files": Command(r"[^\n]{0,300}", files_command),
    "diff": Command(r"[^\n]{0,300}", diff_command),
    "storage": Command("(-*all)?", storage_command),
    "models": Command(r"\S*|[\w.-]+( [\w.-]+){1,3}", models_command),
    # A token that is pasted after it must not go to a model as a message.
    "login": Command(r"((\S*|.*[\W_])(gh[a-z]|github_pat)_.*)?", login_command),
    "logout": Command("", logout_command),
}
COMMAND_SYNTAX = {name: command.pattern for name, command in COMMANDS.items()}


def report_commands_not_run(reply: Reply, visible: VisibleChat) -> None:
    if visible.commands_not_run:
        reply.notice(Text(Say.commands_not_run, names=", ".join(visible.commands_not_run)))


def refuse_to_continue(reply: Reply) -> None:
    """The answer stays as it is. Text or a notice would be stored with it at each press."""
    words = reply.render(Text(Say.nothing_to_continue))
    reply.event("notification", {"type": "info", "content": words})


async def run_command(name: str, invocation: Invocation) -> None:
    if name == MISTYPED:
        raise PipeError(Say.mistyped_command, name=invocation.argument)
    context = invocation.context
    with audited(context.settings, context.request, {"command": f"/{name}"}, context.secrets):
        await COMMANDS[name].run(invocation)


# ==== commands/host_tasks.py: The host's tasks around commands: those that are skipped, and the title that comes later.

SKIPPED_AFTER_COMMAND = ("title_generation", "tags_generation", "follow_up_generation", "query_generation")
# Open WebUI asks for the title while the first reply is still on its way.
SKIPPED_AFTER_ERROR = ("tags_generation", "follow_up_generation")


def is_needless_task(request: ChatRequest) -> bool:
    """Commands and refused messages are free, so the tasks that follow them must be free too."""
    if request.task in SKIPPED_AFTER_COMMAND and match_command(request.typed, COMMAND_SYNTAX):
        return True
    has_failed = any(message.get("error") for message in request.task_branch[-1:])
    return request.task in SKIPPED_AFTER_ERROR and has_failed


def name_chat_begun_by_commands(context: RequestContext, worker: Worker, visible: VisibleChat) -> None:
    """Open WebUI names a chat only at its first message, and a command makes a poor title."""
    request, chats, earlier = context.request, context.host.chats, visible.turns[:-1]

    async def rename() -> None:
        if match_command(await chats.title(request.chat_id), COMMAND_SYNTAX):
            await chats.retitle(request)

    can_name = request.is_saved and request.is_for_chosen_model and request.typed.strip()
    if can_name and earlier and all(turn.command for turn in earlier):
        worker.background_tasks.add(rename())


# ==== pipe.py: The class that Open WebUI calls.


class Pipe:
    Valves = AdminValves
    UserValves = PersonalValves

    def __init__(self) -> None:
        self.valves = self.Valves()
        self._host = find_host()
        self._worker = Worker(self._host, self, COMMAND_SYNTAX)

    async def pipes(self) -> list[Json]:
        try:
            self._host.server.require_recent()
        except PipeError as failure:
            return [{"id": "none", "name": f"⚠ {failure}"}]
        self._worker.translate_valves_once()
        menu = await self._worker.menus.build(shared_settings(self.valves, self._host.server))
        return menu.entries()

    async def pipe(
        self,
        body: Json,
        __user__: Json | None = None,
        __metadata__: Json | None = None,
        __tools__: dict[str, Json] | None = None,
        __files__: list[Json] | None = None,
        __task__: str | None = None,
        __request__: Any = None,
        __event_emitter__: HostCallback | None = None,
        __event_call__: HostCallback | None = None,
    ) -> Any:
        request = ChatRequest(
            body,
            user=__user__ or {},
            metadata=__metadata__ or {},
            tools=__tools__ or {},
            files=__files__ or [],
            task=__task__,
            http=__request__,
            emit=__event_emitter__,
            call=__event_call__,
        )
        usage, secrets = Usage(), Secrets()
        reply = Reply(request, secrets.redact)
        stream = ReplyStream(reply, usage, self._host.chats, self._worker.background_tasks)
        work = self._respond(self.valves, stream, usage, secrets)
        return await deliver(stream, work, self._host.server)

    async def _respond(self, valves: AdminValves, stream: ReplyStream, usage: Usage, secrets: Secrets) -> None:
        """Load the settings, and then run a command or answer with the chat's model."""
        host, worker, request, reply = self._host, self._worker, stream.request, stream.reply
        host.server.require_recent()
        settings = await load_settings(valves, request, host)
        reply.show_thinking = settings.show_thinking and not request.task
        visible = await in_thread(read_visible_chat, request, COMMAND_SYNTAX)
        if request.is_continuation and visible.last_turn.command:
            return refuse_to_continue(reply)
        await stream.take_over()
        if await host.server.is_switched_off():
            raise RightEndedError(Say.switched_off)
        sign_ins = SignIns(settings, request.user_id, host.server.secret_key(), worker.http())
        context = RequestContext(request, settings, host, worker.http(), reply, usage, secrets)
        async with sign_ins.in_use() as settings, worker.serving(context := replace(context, settings=settings)):
            own_model = await own_model_choice(context, visible, COMMAND_SYNTAX)
            opening, turn = partial(self._open_chat, context, visible, own_model), visible.last_turn
            report_commands_not_run(reply, visible)
            if turn.command:
                return await run_command(turn.command, Invocation(turn.argument, context, worker, visible, opening))
            if is_needless_task(request):
                return reply.text("{}")
            async with opening() as chat:
                if request.task:
                    await answer_task(chat)
                else:
                    name_chat_begun_by_commands(context, worker, visible)
                    await answer_message(chat, worker)

    @contextlib.asynccontextmanager
    async def _open_chat(
        self, context: RequestContext, visible: VisibleChat, own_model: str
    ) -> AsyncIterator[OpenChat]:
        """The route resolves `is_byok_model`, and that chooses the valve behind the gate."""
        # GitHub's `auto` reads these, and no filter has seen those of a task yet.
        messages = () if context.request.task else visible.history.messages
        route, request = await self._worker.router(context).choose(own_model, messages)
        decision = decide_compaction(context.settings, route)
        config = SessionConfig(route.model.id, route.github_token, infinite_session_config(decision))
        context = replace(context, request=request)
        async with open_chat(context, self._worker, visible, route, config, decision) as chat:
            yield chat

    async def aclose(self) -> None:
        """Stop the runtime. Only a program that uses the pipe as a library calls this."""
        await self._worker.close()


# ==== core/languages/chinese.py: The texts in Simplified Chinese.

SIMPLIFIED_CHINESE: dict[Say, str] = {
    Say.no_credentials: (
        "尚未设置模型来源。请在“管理员面板 > 函数”中打开此函数的配置项，"
        "设置 GH_CLIENT_ID、GH_TOKEN、BYOK_BASE_URL 或 HOST_MODELS。"
    ),
    Say.no_models: "模型均被 MAX_MULTIPLIER 等过滤",
    Say.warming_up: "Copilot：仍在加载，请刷新页面",
    Say.own_model: "我自己的模型",
    Say.no_own_model: (
        "发送“/login”可使用你自己的 Copilot 席位；或者，"
        "请在“对话高级设置 > 配置项”中设置你的 BYOK_BASE_URL 或密钥，以及 BYOK_MODELS。若本对话曾用"
        "“/models”选择模型，发送“/models default”即可恢复。"
    ),
    Say.not_a_model: "此条目只是提示。请刷新页面并选择一个模型。{detail}",
    Say.old_host: "此管道需要 Open WebUI {needed} 或更新版本，当前为 {found}。请先升级。",
    Say.no_sdk: (
        "无法加载 Copilot SDK（{detail}）。请在 Open WebUI 的 Python 环境中安装 "
        "github-copilot-sdk=={needed}，然后重启 Open WebUI。"
    ),
    Say.wrong_sdk: (
        "已加载 Copilot SDK {found}，但需要 {needed}。请重启 Open WebUI；若问题仍在，请移除依赖其他版本的函数。"
    ),
    Say.downloading: "正在下载 Copilot 运行时，仅需一次。",
    Say.download_failed: (
        "无法下载 Copilot 运行时（{detail}）。离线环境请获取 npm 包 @github/copilot-<平台>@"
        "{version}，并将 COPILOT_CLI_PATH 设为其可执行文件。"
    ),
    Say.no_executable: "COPILOT_CLI_PATH 指向的不是可执行文件：{path}",
    Say.start_failed: ("位于 {path} 的 Copilot 运行时未能启动（{detail}）。请检查 COPILOT_CLI_PATH。"),
    Say.bad_choice: "{name} 不能是“{value}”。可选值：{choices}。",
    Say.bad_window: (
        "{name} 无法使用“{value}”。请填写一个不小于 1,000 的大小（如 32k），或成对填写（如 "
        "my-model=32k, other=128000）。"
    ),
    Say.bad_json: "{name} 不是有效的 JSON：见第 {line} 行第 {column} 列。请使用半角双引号。",
    Say.bad_pairs: '{name} 必须是由名称和单行值组成的 JSON 对象，例如 {{"NAME": "value"}}。',
    Say.given_twice: "{name} 为“{field}”给出了两个值。请删除一个，或检查两者之间的花括号。",
    Say.no_exceptions: "{name} 无法使用“{value}”：不支持排除项。请列出允许的内容。",
    Say.no_patterns: "{name} 无法使用“{value}”：不支持通配模式。请填写普通词语，用逗号分隔。",
    Say.bad_packages: ("{name} 无法使用“{value}”。请只填 * 表示全部、只填 off，或填写不带版本的包名（逗号分隔）。"),
    Say.installs_are_off: "智能体无法安装软件包。{cause}",
    Say.bad_secret: "{name} 含有换行或密钥中不应出现的字符，请重新粘贴。",
    Say.bad_url: "{name} 必须是以 http:// 或 https:// 开头且不含密码的地址。",
    Say.bad_endpoint_name: ('BYOK_ENDPOINTS 的第 {number} 项需要唯一的 "name"，由字母、数字和短横线组成。'),
    Say.bad_thresholds: (
        "COMPACTION_THRESHOLD（{start}）必须大于 0 且小于 BUFFER_THRESHOLD（{wait}），后者最大为 1"
        "。请管理员修改，默认值为 0.8 和 0.95。"
    ),
    Say.user_endpoints_off: "管理员已关闭 ALLOW_USER_ENDPOINTS。请清空你自己的 BYOK_BASE_URL。",
    Say.private_endpoint: (
        "你的 BYOK_BASE_URL 指向 {source}，它没有公网地址，因此未发送任何内容。"
        "请检查地址，或请管理员把该主机加入 USER_ENDPOINT_HOSTS。"
    ),
    Say.admins_server: (
        "{source} 是管理员自己的服务器，在那里不会由你的密钥付费。请清空你的 BYOK_BASE_URL，并在菜单中选择它的模型。"
    ),
    Say.key_not_counted: (
        "在 {source} 不会由你的密钥付费，因此适用管理员的预算和模型。"
        "在“对话高级设置 > 配置项”中清空你的密钥和 BYOK_BASE_URL 后，此提示不再出现。"
    ),
    Say.filter_refused: "本服务器的过滤器拦截了发往模型的请求：{detail}",
    Say.bad_field: "{name} 没有“{value}”字段。可用字段：{choices}。",
    Say.valve_too_long: "你的 {name} 超过 {limit:,} 个字符，请缩短。",
    Say.of_model: "模型 {model} 的参数",
    Say.of_chat: "此对话的参数",
    Say.of_user: "你自己的设置",
    Say.server_wide: "{name} 只能在函数的设置中填写。请将它从{origin}中删除。",
    Say.bad_override: "{origin}中的 {name} 不能是 {value}。应为：{expected}。",
    Say.bad_parameter: "{cause}该值来自{origin}。",
    Say.nearly_a_valve: ("{origin}中的 {typed} 与配置项 {name} 的名称相近。未发送任何内容。请设置者更正或删除。"),
    Say.a_switch: "on 或 off",
    Say.a_text: "不超过 {length:,} 个字符的文本",
    Say.a_count: "0 到 {limit} 之间的整数",
    Say.a_number: "0 到 {limit} 之间的数，例如 0.5",
    Say.setting_from: "{setting} 来自{origin}。",
    Say.setting_ignored: "{origin}中的 {setting} 已被忽略：只有管理员自己的模型才能这样设置。",
    Say.own_copilot: "我的 Copilot 账号",
    Say.no_app: (
        "登录需要管理员设置 GH_CLIENT_ID。你也可以[创建细粒度令牌]({url})并授予账号权限"
        "“Copilot Requests”，把它填入“对话高级设置 > 配置项”中的 GH_TOKEN，然后发送 `/models`。"
    ),
    Say.token_in_chat: (
        "令牌不应出现在对话中，因此未被使用。请删除该消息并撤销该令牌。请单独发送 `/login`，"
        "或把[新令牌]({url})填入“对话高级设置 > 配置项”中的 GH_TOKEN。"
    ),
    Say.sign_in_needs_chat: "请在 Open WebUI 中你自己的对话里发送“/login”。",
    Say.enter_code: "请在 {minutes} 分钟内在 <{url}> 输入此代码。停止即取消。\n\n## `{code}`\n\n",
    Say.waiting_for_code: "正在等待你在 {url} 输入 {code}",
    Say.signed_in: "你已登录为 {login}。`/models` 可列出该账号的模型。",
    Say.signed_out: "你的登录信息已从此处删除。你还可以[在 GitHub 上撤销授权]({url})。",
    Say.not_signed_in: "你尚未登录。你自己的 GH_TOKEN 位于“对话高级设置 > 配置项”中。",
    Say.sign_in_expired: "代码已过期。请发送“/login”获取新代码。",
    Say.sign_in_refused: "登录已在 GitHub 上被取消。发送“/login”可重试。",
    Say.sign_in_failed: "登录失败（{detail}）。请管理员检查 GH_CLIENT_ID、GH_HOST 及设备流设置。",
    Say.sign_in_ended: ("GitHub 不接受你的登录：已过期、被撤销，或该账号没有 Copilot。请发送“/login”或“/logout”。"),
    Say.choose_own_model: "请发送“/models”查看你账号的模型，并选择一个。",
    Say.payer_seat: "你，使用 {login} 的 Copilot 席位",
    Say.confirm_github: "以你的名义在 GitHub 上运行 {tool}？",
    Say.confirm_pull_request: "推送到 {head}，并向 {base} 发起拉取请求？",
    Say.diff_cut: "**此处只显示差异的前 {length:,} 个字符，但全部内容都会被推送。**",
    Say.no_token: ("官方模型需要 GitHub 账号。请发送“/login”，或在“对话高级设置 > 配置项”中设置 GH_TOKEN。"),
    Say.no_endpoint: "未为 {model} 设置端点。请检查 BYOK_BASE_URL 和 BYOK_ENDPOINTS。",
    Say.unknown_model: "{source} 未向此账户提供 {model}。请选择其他模型。",
    Say.not_in_models: "{model} 不在 BYOK_MODELS（{models}）中。请从中选择。",
    Say.too_costly: "{model} 的倍率为 {cost}x，超过了 MAX_MULTIPLIER（{ceiling}）。",
    Say.excluded: "{model} 被 EXCLUDE_KEYWORDS 中的“{keyword}”排除。",
    Say.substituted: "运行时试图用 {other} 代替 {model}。未发送任何请求，请选择其他模型。",
    Say.copilot_listing: (
        "无法获取 GitHub Copilot 的模型列表（{detail}）。请确认 GH_TOKEN 具有 Copilot 权限，且服务"
        "器可以访问 GitHub。如果 GitHub 出现故障，请稍后再试。"
    ),
    Say.bad_listing: (
        "{source} 未返回模型列表（上限 {limit:,} 个）。请确认基础地址完整（通常以 /v1 结尾），或在 "
        "BYOK_MODELS 中填写模型。"
    ),
    Say.no_list_yet: "{source} 尚未返回模型列表。它可能较慢，或没有响应。",
    Say.azure_needs_models: "请在 BYOK_MODELS 中填写 {source} 的 Azure 部署名称。",
    Say.bad_token: (
        "GitHub 拒绝了 GH_TOKEN。它必须是具有“Copilot Requests”权限的细粒度个人访问令牌（"
        "github_pat_…），且账户已开通 Copilot。经典令牌（ghp_…）不可用。GitHub Enterprise 还需设置 "
        "GH_HOST。"
    ),
    Say.auto_chose: "“auto”选择了 {model}（{price}）。",
    Say.auto_failed: "GitHub 没有为“auto”提供可用的模型。请重试，或选择其他模型。",
    Say.not_in_own_models: (
        "{model} 不在你自己的模型（{models}）中。发送“/models”加上其中一个名称，即可在本对话中使用。"
    ),
    Say.no_model_access: "你无权使用 {model}。管理员可在“管理员面板 > 设置 > 模型”中授权。",
    Say.no_host_model: "Open WebUI 的外部连接中没有 HOST_MODELS 允许的 {model}。请选择其他模型。",
    Say.hidden_prompt: (
        "此模型带有你无权查看的系统提示词，因此不能在你自己的端点上运行。请选择其他模型，或清空你的 BYOK_BASE_URL。"
    ),
    Say.unreachable: "无法连接 {source}（{detail}）。请检查地址、代理和证书。",
    Say.refused_key: "{source} 拒绝了凭据（{status}）：{words} — 请检查密钥或令牌。",
    Say.no_answer_in_time: "等待响应超时",
    Say.refused_quota: "{source} 提示额度已用完（{status}）：{words} — 请充值或选择其他模型。",
    Say.refused_address: (
        "{source} 返回 {status}：{words} — 请检查模型名称、BYOK_WIRE_API 和基础地址（通常以 /v1 结尾）。"
    ),
    Say.refused_rate: "{source} 正在限流（{status}）：{words} — 请稍候再重新生成。",
    Say.refused_other: "{source} 返回 {status}：{words} — 可重新生成以再次尝试。",
    Say.retrying: "请求 {source} 失败，正在重试（{n}/{of}）…",
    Say.stream_cut: "{source} 的回复中断了。请继续回答或重新生成。",
    Say.silent: "{seconds} 秒内没有任何响应（TIMEOUT），回复已结束。请重试。",
    Say.cut_at_limit: "回复已达到 token 上限，可点击“继续回答”。",
    Say.no_vision: "此模型无法识别图片。",
    Say.premium: "高级请求：本次 {this_reply:g}，已用 {used}，剩余 {left}。",
    Say.refused_request: ("{source} 拒绝了请求（{status}）：{words} — 请检查对话的参数和附件，或选择其他模型。"),
    Say.refused_output: "{source} 无法容纳这么长的回答（{status}）：{words} — 请调低 max_tokens。",
    Say.reply_too_large: "{source} 的回复超出了管道的大小上限，已被终止。",
    Say.filtered: "服务商的内容过滤器终止了回复。",
    Say.empty_answer: "模型返回了空回答。",
    Say.no_tools: "此模型无法调用工具，将在没有工具的情况下回答。",
    Say.tools_left_out: "服务商拒绝了这些工具的定义，因此未启用：{names}。",
    Say.parameters_left_out: "此模型在当前情况下不接受 {names}，已略去。",
    Say.ollama_window: ("Ollama 只会读取其中一部分。如需更大的窗口，请在其服务器上调高 OLLAMA_CONTEXT_LENGTH 并重启。"),
    Say.ollama_num_ctx: (
        "Ollama 只会读取其中一部分。如需更大的窗口，请调高模型的 num_ctx 或其服务器的 OLLAMA_CONTEXT_LENGTH。"
    ),
    Say.stopped: "已停止。",
    Say.tell_admin: "只有管理员能更改此项，请告知管理员。",
    Say.runtime_died: "Copilot 运行时已停止。对话不受影响，发送下一条消息即可重新启动。",
    Say.runtime_error: "Copilot 运行时报告：{detail} — 可重新生成以再次尝试。",
    Say.disk_failed: ("管道无法读写文件（{detail}）。请管理员确认 DATA_DIR 和 COPILOTSDK_CONFIG_DIR 可写且未满。"),
    Say.unexpected: "管道出错（{detail}）。请重试；管理员可发送 /doctor 并查看日志。",
    Say.too_many_requests: ("智能体在 {limit} 次模型请求后已暂停（MAX_REQUESTS_PER_TURN）。发送“继续”即可接着执行。"),
    Say.too_many_messages: "此对话已超过 {limit:,} 条消息，请新建对话。",
    Say.too_many_tools: "已选择 {count:,} 个工具，上限为 {limit:,}。请减少一些。",
    Say.empty_message: "没有可回复的消息。",
    Say.bad_messages: '"messages" 必须是包含 role 和 content 的对象列表。',
    Say.bad_part: "消息只能包含文本和图片，不支持“{kind}”。请改为以文件形式上传。",
    Say.upload_missing: "{name} 已不存在或你无权读取，智能体无法使用它。",
    Say.upload_too_large: "{name} 超过 {limit} MB，未复制到工作区。",
    Say.switched_off: "管理员已停用此函数。请刷新页面并选择其他模型。",
    Say.account_changed: "管理员已更改或删除你的账号，此回复已结束。",
    Say.signed_out_meanwhile: "你的 GitHub 登录已被移除，此回复已结束。",
    Say.key_changed: "{source} 的密钥或模型已更改，此回复已结束。发送“继续”即可按当前设置继续。",
    Say.right_narrowed: "{valves} 已更改，此回复已结束。发送“继续”即可按当前设置继续。",
    Say.too_many_replies: "同时生成的回复过多，请稍后重试。",
    Say.message_too_large: ("第 {number} 条消息超过 {limit:,} 个字符。请编辑它，并以文件形式发送文本。"),
    Say.bad_tools: '"tools" 中的每一项都必须是带名称的函数。',
    Say.over_image_limit: "GitHub Copilot 限制此模型在一个对话中最多使用 {limit} 张图片。",
    Say.over_limit: "这超过了 {source} 对此模型的上限。",
    Say.too_long: "内容对此模型来说太长。（{detail}）",
    Say.too_long_off: (
        "此对话约有 {size:,} 个 token，对模型来说太长。由于 {valve} 已关闭（由{decided_by} 决定），"
        "未进行任何压缩。你可以发送“/compact now”付费生成摘要、改用窗口更大的模型，或新建对话。（"
        "{detail}）"
    ),
    Say.tools_fill_window: (
        "仅工具和系统提示词就已占满此模型的窗口。请在“对话高级设置 > 配置项”中关闭 "
        "ENABLE_OPENWEBUI_TOOLS 或 ENABLE_AGENT_TOOLS，或改用窗口更大的模型。（{detail}）"
    ),
    Say.tools_crowd_window: ("工具占用 {size:,} token，压缩会比较频繁；可关闭 ENABLE_OPENWEBUI_TOOLS。"),
    Say.compact_too_long: (
        "即使只发送对话的一小部分，也因过长被拒绝。请检查 BYOK_CONTEXT_WINDOW 和 COMPACTION_MODEL。（{detail}）"
    ),
    Say.near_window: "窗口将满：{size:,} / {window:,} token。请发送“/compact now”腾出空间。",
    Say.turn_on_summaries: "如需自动压缩，请在“对话高级设置 > 配置项”中开启 {valve}。",
    Say.summaries_are_off: "自动压缩已关闭，由{decided_by}决定。",
    Say.assumed_window: "暂按 {window:,} token 的窗口处理；可用 BYOK_CONTEXT_WINDOW 设置实际大小。",
    Say.compacting: "正在压缩较早的消息…",
    Say.compacted: "对话已压缩：{before:,} → {after:,} token。发送 /summary 可查看。",
    Say.kept_messages: "最后 {count} 条消息已原样保留。",
    Say.clipped: "有一条消息过长，无法完整压缩，已略去其中间部分。",
    Say.nothing_to_compact: "没有可通过压缩腾出空间的新内容，未产生费用。",
    Say.nothing_to_refocus: ("此对话已有摘要，未产生费用。如需替换，请先发送“/summary drop”，再重新发送此命令。"),
    Say.summary_cut: "摘要过长，已被截断。/summary 可查看保留的内容。",
    Say.compact_paused: ("压缩在 {limit} 次请求后已暂停（MAX_REQUESTS_PER_TURN）。发送“/compact now”即可继续。"),
    Say.no_summary: "模型未返回摘要，对话保持不变。请重试。",
    Say.summary_failed: "压缩失败：{detail}",
    Say.host_summary_declined: "由于 {valve} 已关闭，已拒绝 Open WebUI 自带的压缩。",
    Say.by_admin: "管理员的 {valve}",
    Say.by_endpoint: "BYOK_ENDPOINTS 中此端点的设置",
    Say.by_workspace: "工作空间模型的 {parameter}",
    Say.by_chat: "此对话的参数 {parameter}",
    Say.by_user: "你自己的 {valve}",
    Say.too_long_message: (
        "你的最后一条消息对此模型来说太长，压缩也无济于事：对话约有 {size:,} 个 token。请编辑该消息"
        "以减少文字或图片，或改用窗口更大的模型。另发新消息无效，因为它仍在对话中。（{detail}）"
    ),
    Say.too_long_unsummarised: (
        "此对话约有 {size:,} 个 token，对模型来说太长，且压缩失败。请发送“/compact now”重试。（{detail}）"
    ),
    Say.other_parameter: "（参数 {given} 在此无效；此模型应使用 `{parameter}`）",
    Say.summary_model: "摘要由 {model} 生成。",
    Say.summary_other_payer: ("摘要由本对话的模型生成，因为使用 COMPACTION_MODEL {model} 会改变付费方。"),
    Say.summary_model_failed: ("摘要由本对话的模型生成，因为 COMPACTION_MODEL {model} 不可用：{detail}"),
    Say.no_summary_in_use: "当前没有使用摘要：模型读取的是完整对话。",
    Say.summary_dropped: "已弃用摘要。模型将重新读取完整对话：约 {size:,} / {window:,} token。",
    Say.bad_note: "请在“/summary add”之后写上备注。所有备注合计不得超过 {limit:,} 个字符。",
    Say.summary_shown: (
        "模型读取的是以下内容，它代替了前 {count} 条消息（从 {first} 到 {last}）：\n\n"
        "{text}\n\n"
        "`/summary add <备注>` 可补充内容，`/summary drop` 可恢复完整对话。"
    ),
    Say.too_long_reply: ("此回复太长，无法继续：对话约有 {size:,} 个 token。请改为发送新消息。（{detail}）"),
    Say.too_long_notes: (
        "摘要和你的备注使对话过长，约有 {size:,} 个 token。请先发送“/summary drop”，再发送“/compact now”。（{detail}）"
    ),
    Say.subagent_working: "{name} 正在使用 {tool}…",
    Say.question: "智能体提问",
    Say.confirm_tool: "运行 {tool}？",
    Say.confirm_write: "修改此文件？",
    Say.allow_once: "仅允许这一次",
    Say.allow_rest: "本条回复中的后续操作全部允许",
    Say.confirm_sandboxed: "在沙箱中运行此命令？",
    Say.confirm_command: "在服务器上（无沙箱）运行此命令？",
    Say.subagent_compacted: "子智能体自己的工作记录已被压缩。",
    Say.subagent_thinking: "{name} 正在工作…",
    Say.subagent_cost: "{name}：费用 {cost}，{count} 次请求。",
    Say.team_incomplete: ("AGENT_TEAM_TAG 或 AGENT_TEAM_MODEL_IDS 指定的模型中，有 {count} 个可在此使用。"),
    Say.no_such_leader: "AGENT_TEAM_LEADER 指定的不是团队成员，因此由 {name} 担任负责人。",
    Say.tool_running: "{tool} 已运行 {time}…",
    Say.fetching_packages: "正在获取 {names}…",
    Say.installing_packages: "正在安装 {names}…",
    Say.confirm_plan: "执行此计划？",
    Say.what_to_change: "计划需要怎样修改？",
    Say.still_planning: "在你批准计划或发送 /plan off 之前，不会做任何更改。",
    Say.plan_off: "已退出计划模式，智能体可以再次进行更改。",
    Say.plan_stays: "由于 SESSION_MODE 为 `plan`，智能体仍须先制定计划。",
    Say.awaiting_user: "智能体正在等待你的答复。发送消息即可继续。",
    Say.upload_not_on_terminal: "无法将 {name} 传到终端（{detail}）。",
    Say.files_recovered: "已恢复一条被中断的回复的文件：{names}。用“/files recovered”查看。",
    Say.recovered_advice: "\n\n用 `/files recovered <路径>` 或 `/files recovered all` 下载。",
    Say.version_removed: "为腾出空间，这条消息的文件已被移除。工作区现为更早的文件，或为空。",
    Say.own_unversioned: (
        "空间不足，部分文件没有保存版本：{names}。它们不会跟随分支或此对话的副本。请删除文件、分支或对话以腾出空间。"
    ),
    Say.rebuildable_unversioned: "以下内容可以重新生成，未保存版本：{names}。",
    Say.workspace_full: "此对话的文件已达到 {workspace:,} MB 的上限。请删除一些。",
    Say.storage_full: "你的文件已达到 {user:,} MB 的上限。请删除文件或对话。",
    Say.disk_full: "服务器磁盘空间不足。请删除文件或对话，或告知管理员。",
    Say.upload_no_room: "空间不足，智能体没有收到 {name}。",
    Say.upload_mangled: "临时对话只传递 UTF-8 文本，{name} 已损坏。请使用普通对话。",
    Say.zip_left_out: "{name} 不包含 {names}，因为压缩包无法容纳。",
    Say.waiting_for_answer: "正在等待你的答复…",
    Say.click_to_download: "点击上方的文件名即可下载。",
    Say.help: (
        "- `/context`：模型、付费方、窗口用量及本对话的累计用量。\n"
        "- `/compact now` 或 `/compact <要保留的重点>`：压缩对话，会产生费用。\n"
        "- `/summary`：查看正在使用的摘要。另有 `/summary add <备注>` 和 `/summary drop`。\n"
        "- `/usage`：你的用量和剩余预算。管理员：`/usage all`、`/usage all last month`。\n"
        "- `/files`：列出工作区文件。`/files <路径>` 或 `/files all` 可下载。\n"
        "- `/diff`：显示文件最近一次的改动。`/diff <路径>` 只显示一个文件。\n"
        "- `/storage`：按文件大小列出你的对话。管理员：`/storage all`。\n"
        "- `/plan <任务>`：智能体先制定计划，经你批准或发送 `/plan off` 后才做更改。"
        "这是一条正常计费的消息。\n"
        "- `/login`、`/logout`：登录 GitHub 以使用你自己的 Copilot 席位，或退出登录。\n"
        "- `/models`：列出你自己的模型。`/models <名称>` 在本对话中使用该模型。\n"
        "- `/doctor`：检查安装情况（管理员）。`/doctor deep` 会向每个来源发送一次很小的付费请求。\n"
        "- `/help`：显示此列表。\n\n"
        "其余命令均免费。模型看不到这些命令及其回复。"
    ),
    Say.mistyped_command: "没有这个命令。您是想发送“/{name}”吗？未产生任何费用。",
    Say.nothing_to_continue: "命令的回答无法继续。请改为发送消息。",
    Say.commands_not_run: (
        "未执行：{names}。命令必须单独成为一条消息，而 Open WebUI 会合并回复期间发送的内容。请单独再发送一次。"
    ),
    Say.context: (
        "- **模型**：{model}（{source}）\n"
        "- **付费方**：{payer}\n"
        "- **窗口**：`{bar}` {percent}%，约 {size:,} / {window:,} token{assumed}\n"
        "- **压缩**：{state}，由{decided_by} 决定{ignored}{summary}"
    ),
    Say.payer_user: "你（使用自己的密钥）",
    Say.payer_own_seat: "你（使用自己的 Copilot 席位）",
    Say.payer_admin: "本服务器（使用管理员的密钥）",
    Say.window_assumed: "（假定值，见 BYOK_CONTEXT_WINDOW）",
    Say.summary_covers: "前 {count} 条消息已由摘要代替，发送 `/summary` 可查看。",
    Say.needs_own_key: "（仅在使用自己的密钥时才能开启）",
    Say.check_retrieval: "附件",
    Say.retrieval_off: "智能体将附件作为文件读取，Open WebUI 不会事先检索。",
    Say.retrieval_on: (
        "智能体将附件作为文件读取，但 Open WebUI 仍会事先检索，每条消息可能因此多一次请求。"
        "如需关闭，请在“管理员设置 > 模型”中取消此模型的“文件上下文”能力。"
    ),
    Say.check_compaction: "压缩",
    Say.compaction_states: "官方模型：{official}；BYOK：{byok}。",
    Say.on: "开启",
    Say.off: "关闭",
    Say.spent_agent: "回复",
    Say.spent_subagents: "子智能体",
    Say.spent_compaction: "摘要",
    Say.spent_tasks: "标题、标签等任务",
    Say.spent_total: "**合计**",
    Say.admins_only: "只有管理员可以使用 /doctor。",
    Say.check_runtime: "运行时",
    Say.check_copilot: "官方模型",
    Say.check_endpoint: "BYOK",
    Say.check_shell: "Shell",
    Say.check_copilot_unset: "未共享；可设置 GH_TOKEN，或设置 GH_CLIENT_ID 让用户自带席位。",
    Say.check_own_seats: "用户使用自己的席位。发送 `/login` 可试用 GH_CLIENT_ID。",
    Say.check_libraries: "文档与图表",
    Say.libraries_present: "所需的库均已安装。",
    Say.libraries_missing: (
        "缺少一些库，仅影响对应的格式或图表。请在服务器上运行 {command}。"
        "如果镜像只读或离线，请把该命令写入其 Dockerfile。"
    ),
    Say.check_endpoint_unset: "未设置 BYOK_BASE_URL。",
    Say.runtime_works: "{version}（SDK {sdk}），位于 {path}。",
    Say.source_works: "{source} 可列出模型并接受当前设置。可用模型：{count} 个。",
    Say.shell_off: "已对所有人关闭（SHELL_ACCESS 为 off）。",
    Say.shell_auto: "所有人都使用沙箱 Shell，其网络已{state}。",
    Say.shell_unconfined_admins: "管理员不受限制；其他人使用沙箱，其网络已{state}。",
    Say.shell_unconfined_everyone: "**所有人均不受限制**：任何用户都能读取本服务器的全部数据。",
    Say.no_sandbox: (
        "此处没有可用的沙箱，因此{who}沙箱需要支持 Landlock 的内核，或 bubblewrap 加用户命名空间；"
        "也可以连接 Open Terminal。之后再次发送 /doctor。测试命令的输出：{detail}"
    ),
    Say.no_sandbox_auto: "普通用户没有 Shell，管理员需逐条确认命令。",
    Say.no_sandbox_unconfined_admins: "普通用户没有 Shell，管理员的 Shell 不受限制。",
    Say.own_models: "{source} 提供 {models}。发送 `/models <名称>` 即可在本对话中使用。",
    Say.own_model_unlisted: ("{source} 未列出 {model}，在重新选择之前消息可能会失败。可用模型：{models}。"),
    Say.own_model_chosen: (
        "从现在起，本对话使用 {source} 的 {model}。发送 `/models default` 可恢复，在菜单中改选其他条目也会结束此选择。"
    ),
    Say.own_model_holds: "模型：{source} 的 {model}，通过“/models”选择。付费方：{payer}。",
    Say.own_model_failed: "本对话使用通过“/models”选择的 {model}。发送“/models default”可恢复。",
    Say.own_model_ended: "通过“/models”对 {model} 的选择已结束，现以菜单为准。",
    Say.own_model_left: "从现在起，本对话使用菜单中选择的模型。",
    Say.check_host_models: "Open WebUI 的外部连接",
    Say.source_unlisted: "{source} 没有模型列表，因此无法检查其地址、密钥和模型名称。",
    Say.key_unchecked: "{source} 向任何人列出模型，因此无法检查密钥。可用模型：{count} 个。",
    Say.nothing_offered: "{source} 的模型均未提供。",
    Say.unknown_named_model: "{valve} 中的 {model} 不在 {source} 的列表中，请检查拼写。",
    Say.unknown_host_pattern: "HOST_MODELS 中的 {pattern} 未匹配任何模型。",
    Say.host_models_offered: "HOST_MODELS 提供 {count} 个模型。",
    Say.proved: "{source} 的 {model} 已回答并调用了工具。",
    Say.proved_chat_only: "{source} 的 {model} 已回答，但未调用工具。",
    Say.doctor_shallow: (
        "以上检查的是共享设置，未产生费用，因此没有实际对话。`/doctor deep` 会向每个来源发送一次很小的请求。"
    ),
    Say.no_files: "工作区为空。",
    Say.files_listed: "**工作区文件：{count:,} 个**{names}",
    Say.more_files: "另有 {count:,} 个",
    Say.files_changed: "\n\n**最近一次更改**{names}",
    Say.files_on_terminal: "**终端的 {folder} 中：{count:,}**{names}",
    Say.files_in_browser: "只有你的浏览器能访问此终端，其文件见“文件”面板。",
    Say.terminal_unlisted: "无法列出终端的文件。{detail}",
    Say.files_borrowed: "\n\n**来自文件夹、引用的对话和知识库：{count:,}**{names}",
    Say.changes_counted: "改动的文件：{count:,} 个。发送“/diff”可查看改动。",
    Say.diff_empty: "此分支上没有回复对工作区做过这样的改动。",
    Say.diff_removed: "为腾出空间，此改动之前的版本已被删除。",
    Say.diff_maybe_removed: "现存的版本中没有这样的改动。其他版本已为腾出空间而删除。",
    Say.diff_not_compared: "（未比较：不是文本、文件过大、差异过多、没有改动的行，或未保留原内容）",
    Say.diff_left_out: "（此处未显示，可用 `/diff <路径>` 查看）",
    Say.diff_more_lines: "另有 {count:,} 行未显示。",
    Say.instructions_unreadable: "文件夹中的 {name} 不是文本，因此未生效。",
    Say.saved_to_project: "“{name}”已保存到文件夹。",
    Say.copies_left: "借用文件的副本仍留在终端上。{detail}",
    Say.file_added: "新增",
    Say.file_changed: "已修改",
    Say.file_deleted: "已删除",
    Say.folder_cloned: "已在此克隆仓库",
    Say.files_not_zipped: (
        "\n\n**未包含在下载中：{count:,} 个**{names}\n\n工作区空间足够时，可用 `/files <路径>` 获取其中的单个文件。"
    ),
    Say.files_advice: "\n\n`/files <路径>` 可下载文件或文件夹，`/files all` 可下载全部。",
    Say.no_download: "无法下载“{name}”（{detail}）。发送“/files”可查看现有文件。",
    Say.sandbox_bubblewrap: "沙箱为 bubblewrap：命令只能看到自己的工作区、系统程序和 Python。",
    Say.sandbox_landlock: (
        "沙箱为 Landlock 加 seccomp，并使用独立的用户 ID。命令可得知某路径是否存在及其大小，但无法打开。"
    ),
    Say.sandbox_landlock_shared: (
        "沙箱为 Landlock 加 seccomp，使用服务器自身的用户 ID。命令可得知某路径是否存在及其大小，但"
        "无法打开；chmod 不生效。"
    ),
    Say.no_sandbox_network: (
        "SANDBOX_NETWORK 保持关闭，因为只有 bubblewrap 加 slirp4netns 才能屏蔽本服务器的回环地址：{detail}"
    ),
    Say.nothing_listed: "{source} 没有列出任何对话模型。",
    Say.unknown_summary_model: "COMPACTION_MODEL 中的 {model} 未被提供，请检查拼写。",
    Say.download_link: "[下载]({url}) {name}",
    Say.menu_unset: "请设置 GH_TOKEN 或 BYOK_BASE_URL",
    Say.menu_unreachable: "无法连接",
    Say.menu_waiting: "尚未响应",
    Say.menu_key: "密钥被拒绝",
    Say.menu_token: "令牌被拒绝",
    Say.menu_list: "没有模型列表",
    Say.menu_other: "请发送 /doctor",
    Say.nothing_left: (
        "没有可用的模型。请检查 MAX_MULTIPLIER、MAX_PRICE、EXCLUDE_KEYWORDS、BYOK_MODELS 和 HOST_MODELS。"
    ),
    Say.menu_empty: "没有可用的模型：请发送 /doctor",
    Say.bad_budget: (
        "{name} 无法使用“{value}”。请按 5 USD/day、$20/month、10k tokens/day 或 500 credits/month 的格式填写。"
    ),
    Say.bad_group_budget: ("GROUP_BUDGETS 无法使用“{value}”。请按 Research=50 USD/month 的格式填写。"),
    Say.unknown_group: "GROUP_BUDGETS 中的用户组“{group}”在 Open WebUI 中不存在。请管理员修改。",
    Say.bad_prices: (
        "BYOK_PRICES 无法使用“{value}”。请填写每百万 token 的美元价格，如 my-model=2.5/10，或带缓存"
        "读写价格的 my-model=2.5/10/0.25/3。"
    ),
    Say.bad_period: (
        "“{value}”不是有效的时间段。请填写 today、last month、30 days、2030-01 或 2030-01-01 to 2030-01-15。"
    ),
    Say.not_free: "{model} 按 token 计费，而 MAX_MULTIPLIER（0）只允许免费模型。",
    Say.too_dear: "{model} 每百万 token 需 {price:g} 美元，超过了 MAX_PRICE（{ceiling:g}）。",
    Say.budget_used_up: (
        "预算 {valve}（{budget}）已用完，智能体已暂停，已完成的工作会保留。预算将于 {resets} 重置。{advice}"
    ),
    Say.budget_too_small: (
        "下一次请求约需 {needed}，但预算 {valve}（{budget}）只剩 {left}。请求未发送，已完成的工作会"
        "保留。编辑较长的消息或新建对话可减少用量。预算将于 {resets} 重置。{advice}"
    ),
    Say.budget_pause: "{cause}之后发送“{resume}”即可。",
    Say.compact_command: "/compact now",
    Say.continue_word: "继续",
    Say.own_key_would_work: "在“对话高级设置 > 配置项”中设置你自己的密钥即可立即使用。",
    Say.raise_own_budget: "你可以在“对话高级设置 > 配置项”中调高它。",
    Say.raise_shared_budget: "你可以在“管理员面板 > 函数”中此函数的配置项里调高它。",
    Say.ask_for_budget: "管理员可以调高它。",
    Say.budget_needs_price: (
        "{valve} 是金额预算，但 {model} 的价格未知。请将其加入 BYOK_PRICES，如 {model}=2.5/10（免费"
        "则填 0/0），或改用 token 预算。"
    ),
    Say.budget_needs_admins_price: (
        "你的预算按金额计算，但 {model} 的价格未知。请选择其他模型，或请管理员添加其价格。"
    ),
    Say.budget_warning: "{valve} 已用 {used}（{budget}）。",
    Say.budget_left: "**{valve}**：{budget}，剩余 {left}。将于 {resets} 重置。",
    Say.no_budget: "你没有预算限制。日期按 UTC 计算。",
    Say.ledger_busy: "数据库繁忙或不可用，无法读取用量记录。请稍后重试。",
    Say.cannot_count: ("服务器无法记录该请求（{detail}），因此未发送。请管理员确认服务器磁盘可写且未满。"),
    Say.per_day: "每天 {amount}",
    Say.per_week: "每周 {amount}",
    Say.per_month: "每月 {amount}",
    Say.in_tokens: "{amount} token",
    Say.in_credits: "{amount} 积分",
    Say.cost_unknown: "未知",
    Say.cost_known: "{cost}",
    Say.cost_with_credits: "{cost}（{credits:,.12g} 积分）",
    Say.cost_partly_unknown: "{cost} + {count:,} 次未知",
    Say.summary_cost: "费用：{cost}。",
    Say.summary_paid_before: "此摘要之前已付费。",
    Say.two_sentences: "{first}{second}",
    Say.spending_head: "| {subject} | 请求 | 费用 | 输入 | 输出 | 缓存 | 推理 |\n|-|-|-|-|-|-|-|",
    Say.spent_others: "其他 {count:,} 项",
    Say.tokens_estimated: "其中 {count:,} 次请求的 token 数服务商未报告，为估算值。",
    Say.cached_share: "输入中有 {percent}% 来自服务商的缓存。",
    Say.this_chat: "本对话",
    Say.today: "今天",
    Say.this_month: "本月",
    Say.span_of_days: "{first} 至 {last}",
    Say.on_own_key: "（自己的密钥）",
    Say.by_person: "用户",
    Say.stored_in_chat: "对话",
    Say.storage_head: "| {subject} | 大小 |\n|-|-:|\n",
    Say.stored_packages: "已安装的软件包",
    Say.stored_unsaved: "临时对话和临时文件",
    Say.stored_deleted: "已删除的对话和他人的对话",
    Say.stored_by_deleted: "已删除的用户",
    Say.storage_left: "你还可以存储 {size}。删除文件或对话可腾出空间。",
    Say.disk_left: "服务器磁盘剩余 {size}。",
    Say.storage_for_admins: "只有管理员可以查看所有人的存储用量。发送“/storage”可查看你自己的。",
    Say.by_model: "模型",
    Say.by_kind: "类型",
    Say.usage_for_admins: "只有管理员可以查看所有人的用量。发送“/usage”可查看你自己的用量。",
    Say.usage_of_everyone: "**本服务器密钥的用量，{span}（UTC）**",
    Say.usage_csv: "\n\n[{name}]({url}) 包含所有明细，以及用户自己密钥的用量。",
    Say.check_budgets: "预算",
    Say.budgets_read: "设置有效，用量记录可读取。",
    Say.budgets_unset: "未设置。用量记录可读取。",
}

# ==== core/languages/french.py: Statuses and short notices in French.

FRENCH: dict[Say, str] = {
    Say.downloading: "Téléchargement du moteur Copilot. Cela n'a lieu qu'une fois.",
    Say.retrying: "La requête vers {source} a échoué. Nouvel essai {n} sur {of}…",
    Say.stopped: "Arrêté.",
    Say.compacting: "Résumé des messages précédents…",
    Say.compacted: "Conversation résumée : {before:,} → {after:,} jetons. /summary l'affiche.",
    Say.summary_cost: "Coût : {cost}.",
    Say.near_window: "Presque plein : {size:,} jetons sur {window:,}. Envoyez « /compact now ».",
    Say.cut_at_limit: "La réponse a atteint sa limite de jetons ; vous pouvez la continuer.",
    Say.no_vision: "Ce modèle ne voit pas les images.",
    Say.no_tools: "Ce modèle ne peut pas appeler d'outils et répond donc sans eux.",
    Say.filtered: "Le filtre de contenu du fournisseur a mis fin à la réponse.",
    Say.empty_answer: "Le modèle a donné une réponse vide.",
    Say.premium: ("Requêtes premium : {this_reply:g} pour cette réponse, {used} utilisées, {left} restantes."),
    Say.budget_warning: "{used} utilisés sur {budget} ({valve}).",
    Say.per_day: "{amount} par jour",
    Say.per_week: "{amount} par semaine",
    Say.per_month: "{amount} par mois",
    Say.in_tokens: "{amount} jetons",
    Say.in_credits: "{amount} crédits",
    Say.cost_unknown: "inconnu",
    Say.question: "L'agent demande",
    Say.confirm_tool: "Exécuter {tool} ?",
    Say.confirm_write: "Modifier ce fichier ?",
    Say.confirm_sandboxed: "Exécuter cette commande dans le bac à sable ?",
    Say.confirm_command: "Exécuter cette commande sur le serveur, sans bac à sable ?",
    Say.confirm_plan: "Exécuter ce plan ?",
    Say.waiting_for_answer: "En attente de votre réponse…",
    Say.awaiting_user: "L'agent vous attend. Envoyez un message pour continuer.",
    Say.tool_running: "{tool} s'exécute depuis {time}…",
    Say.subagent_thinking: "{name} travaille…",
    Say.subagent_working: "{name} utilise {tool}…",
    Say.subagent_cost: "{name} : {cost}, requêtes : {count}.",
}

# ==== core/languages/german.py: Statuses and short notices in German.

GERMAN: dict[Say, str] = {
    Say.downloading: "Die Copilot-Laufzeit wird heruntergeladen. Das geschieht nur einmal.",
    Say.retrying: "Die Anfrage an {source} ist fehlgeschlagen. Wiederholung {n} von {of}…",
    Say.stopped: "Angehalten.",
    Say.compacting: "Frühere Nachrichten werden zusammengefasst…",
    Say.compacted: ("Chat zusammengefasst: {before:,} → {after:,} Token. /summary zeigt das Ergebnis."),
    Say.summary_cost: "Kosten: {cost}.",
    Say.near_window: "Fast voll: {size:,} von {window:,} Token. Senden Sie „/compact now“.",
    Say.cut_at_limit: "Die Antwort hat ihr Token-Limit erreicht; Sie können sie fortsetzen.",
    Say.no_vision: "Dieses Modell kann keine Bilder sehen.",
    Say.no_tools: "Dieses Modell kann keine Werkzeuge aufrufen und antwortet ohne sie.",
    Say.filtered: "Der Inhaltsfilter des Anbieters hat die Antwort beendet.",
    Say.empty_answer: "Das Modell hat eine leere Antwort gegeben.",
    Say.premium: ("Premium-Anfragen: {this_reply:g} für diese Antwort, {used} verbraucht, {left} übrig."),
    Say.budget_warning: "{used} von {budget} verbraucht ({valve}).",
    Say.per_day: "{amount} pro Tag",
    Say.per_week: "{amount} pro Woche",
    Say.per_month: "{amount} pro Monat",
    Say.in_tokens: "{amount} Token",
    Say.in_credits: "{amount} Credits",
    Say.cost_unknown: "unbekannt",
    Say.question: "Der Agent fragt",
    Say.confirm_tool: "{tool} ausführen?",
    Say.confirm_write: "Diese Datei ändern?",
    Say.confirm_sandboxed: "Diesen Befehl in der Sandbox ausführen?",
    Say.confirm_command: "Diesen Befehl ohne Sandbox auf dem Server ausführen?",
    Say.confirm_plan: "Diesen Plan ausführen?",
    Say.waiting_for_answer: "Warten auf Ihre Antwort…",
    Say.awaiting_user: "Der Agent wartet auf Sie. Senden Sie eine Nachricht, um fortzufahren.",
    Say.tool_running: "{tool} läuft seit {time}…",
    Say.subagent_thinking: "{name} arbeitet…",
    Say.subagent_working: "{name} verwendet {tool}…",
    Say.subagent_cost: "{name}: {cost}, Anfragen: {count}.",
}

# ==== core/languages/indonesian.py: Statuses and short notices in Indonesian.

INDONESIAN: dict[Say, str] = {
    Say.downloading: "Mengunduh runtime Copilot. Ini hanya terjadi sekali.",
    Say.retrying: "Permintaan ke {source} gagal. Percobaan ulang {n} dari {of}…",
    Say.stopped: "Dihentikan.",
    Say.compacting: "Meringkas pesan sebelumnya…",
    Say.compacted: "Obrolan diringkas: {before:,} → {after:,} token. /summary menampilkannya.",
    Say.summary_cost: "Biaya: {cost}.",
    Say.near_window: 'Hampir penuh: {size:,} dari {window:,} token. Kirim "/compact now".',
    Say.cut_at_limit: "Balasan mencapai batas token; Anda dapat melanjutkannya.",
    Say.no_vision: "Model ini tidak dapat melihat gambar.",
    Say.no_tools: "Model ini tidak dapat memanggil alat, jadi menjawab tanpa alat.",
    Say.filtered: "Filter konten penyedia mengakhiri balasan.",
    Say.empty_answer: "Model memberi jawaban kosong.",
    Say.premium: ("Permintaan premium: {this_reply:g} untuk balasan ini, {used} terpakai, {left} tersisa."),
    Say.budget_warning: "{used} dari {budget} terpakai ({valve}).",
    Say.per_day: "{amount} per hari",
    Say.per_week: "{amount} per minggu",
    Say.per_month: "{amount} per bulan",
    Say.in_tokens: "{amount} token",
    Say.in_credits: "{amount} kredit",
    Say.cost_unknown: "tidak diketahui",
    Say.question: "Agen bertanya",
    Say.confirm_tool: "Jalankan {tool}?",
    Say.confirm_write: "Ubah berkas ini?",
    Say.confirm_sandboxed: "Jalankan perintah ini di sandbox?",
    Say.confirm_command: "Jalankan perintah ini di server, tanpa sandbox?",
    Say.confirm_plan: "Laksanakan rencana ini?",
    Say.waiting_for_answer: "Menunggu jawaban Anda…",
    Say.awaiting_user: "Agen menunggu Anda. Kirim pesan untuk melanjutkan.",
    Say.tool_running: "{tool} telah berjalan selama {time}…",
    Say.subagent_thinking: "{name} sedang bekerja…",
    Say.subagent_working: "{name} sedang memakai {tool}…",
    Say.subagent_cost: "{name}: {cost}, permintaan: {count}.",
}

# ==== core/languages/italian.py: Statuses and short notices in Italian.

ITALIAN: dict[Say, str] = {
    Say.downloading: "Download del runtime di Copilot. Avviene una sola volta.",
    Say.retrying: "La richiesta a {source} non è riuscita. Nuovo tentativo {n} di {of}…",
    Say.stopped: "Interrotto.",
    Say.compacting: "Riassunto dei messaggi precedenti…",
    Say.compacted: "Chat riassunta: {before:,} → {after:,} token. /summary mostra il riassunto.",
    Say.summary_cost: "Costo: {cost}.",
    Say.near_window: 'Quasi piena: {size:,} token su {window:,}. Invia "/compact now".',
    Say.cut_at_limit: "La risposta ha raggiunto il limite di token; puoi continuarla.",
    Say.no_vision: "Questo modello non vede le immagini.",
    Say.no_tools: "Questo modello non può usare strumenti, quindi risponde senza.",
    Say.filtered: "Il filtro dei contenuti del fornitore ha interrotto la risposta.",
    Say.empty_answer: "Il modello ha dato una risposta vuota.",
    Say.premium: ("Richieste premium: {this_reply:g} per questa risposta, {used} usate, {left} rimaste."),
    Say.budget_warning: "Usati {used} su {budget} ({valve}).",
    Say.per_day: "{amount} al giorno",
    Say.per_week: "{amount} a settimana",
    Say.per_month: "{amount} al mese",
    Say.in_tokens: "{amount} token",
    Say.in_credits: "{amount} crediti",
    Say.cost_unknown: "sconosciuto",
    Say.question: "L'agente chiede",
    Say.confirm_tool: "Eseguire {tool}?",
    Say.confirm_write: "Modificare questo file?",
    Say.confirm_sandboxed: "Eseguire questo comando nella sandbox?",
    Say.confirm_command: "Eseguire questo comando sul server, senza sandbox?",
    Say.confirm_plan: "Eseguire questo piano?",
    Say.waiting_for_answer: "In attesa della tua risposta…",
    Say.awaiting_user: "L'agente ti sta aspettando. Invia un messaggio per continuare.",
    Say.tool_running: "{tool} è in esecuzione da {time}…",
    Say.subagent_thinking: "{name} è al lavoro…",
    Say.subagent_working: "{name} sta usando {tool}…",
    Say.subagent_cost: "{name}: {cost}, richieste: {count}.",
}

# ==== core/languages/japanese.py: Statuses and short notices in Japanese.

JAPANESE: dict[Say, str] = {
    Say.downloading: "Copilot ランタイムをダウンロードしています。初回のみです。",
    Say.retrying: "{source} へのリクエストに失敗しました。再試行 {n}/{of}…",
    Say.stopped: "停止しました。",
    Say.compacting: "以前のメッセージを要約しています…",
    Say.compacted: ("チャットを要約しました：{before:,} → {after:,} トークン。/summary で確認できます。"),
    Say.summary_cost: "費用：{cost}。",
    Say.near_window: ("まもなく上限です：{size:,} / {window:,} トークン。「/compact now」を送ってください。"),
    Say.cut_at_limit: "応答がトークン上限に達しました。続きを生成できます。",
    Say.no_vision: "このモデルは画像を認識できません。",
    Say.no_tools: "このモデルはツールを呼び出せないため、ツールなしで回答します。",
    Say.filtered: "プロバイダーのコンテンツフィルターが応答を終了しました。",
    Say.empty_answer: "モデルの回答が空でした。",
    Say.premium: "プレミアムリクエスト：今回 {this_reply:g}、使用済み {used}、残り {left}。",
    Say.budget_warning: "{budget} のうち {used} を使用しました（{valve}）。",
    Say.per_day: "1 日 {amount}",
    Say.per_week: "1 週間 {amount}",
    Say.per_month: "1 か月 {amount}",
    Say.in_tokens: "{amount} トークン",
    Say.in_credits: "{amount} クレジット",
    Say.cost_unknown: "不明",
    Say.question: "エージェントからの質問",
    Say.confirm_tool: "{tool} を実行しますか？",
    Say.confirm_write: "このファイルを変更しますか？",
    Say.confirm_sandboxed: "このコマンドをサンドボックスで実行しますか？",
    Say.confirm_command: "このコマンドをサンドボックスなしでサーバー上で実行しますか？",
    Say.confirm_plan: "この計画を実行しますか？",
    Say.waiting_for_answer: "回答を待っています…",
    Say.awaiting_user: "エージェントが待機しています。メッセージを送ると再開します。",
    Say.tool_running: "{tool} を実行中（{time}）…",
    Say.subagent_thinking: "{name} が作業中…",
    Say.subagent_working: "{name} が {tool} を使用中…",
    Say.subagent_cost: "{name}：費用 {cost}、リクエスト {count} 件。",
}

# ==== core/languages/korean.py: Statuses and short notices in Korean.

KOREAN: dict[Say, str] = {
    Say.downloading: "Copilot 런타임을 내려받는 중입니다. 한 번만 필요합니다.",
    Say.retrying: "{source} 요청에 실패했습니다. 재시도 {n}/{of}…",
    Say.stopped: "중지되었습니다.",
    Say.compacting: "이전 메시지를 요약하는 중…",
    Say.compacted: "대화를 요약했습니다: {before:,} → {after:,} 토큰. /summary로 볼 수 있습니다.",
    Say.summary_cost: "비용: {cost}.",
    Say.near_window: '거의 찼습니다: {size:,} / {window:,} 토큰. "/compact now"를 보내세요.',
    Say.cut_at_limit: "응답이 토큰 한도에 도달했습니다. 이어서 생성할 수 있습니다.",
    Say.no_vision: "이 모델은 이미지를 볼 수 없습니다.",
    Say.no_tools: "이 모델은 도구를 호출할 수 없어 도구 없이 답합니다.",
    Say.filtered: "제공업체의 콘텐츠 필터가 응답을 종료했습니다.",
    Say.empty_answer: "모델이 빈 답변을 보냈습니다.",
    Say.premium: "프리미엄 요청: 이번 응답 {this_reply:g}, 사용 {used}, 남음 {left}.",
    Say.budget_warning: "{budget} 중 {used} 사용({valve}).",
    Say.per_day: "하루 {amount}",
    Say.per_week: "주 {amount}",
    Say.per_month: "월 {amount}",
    Say.in_tokens: "{amount} 토큰",
    Say.in_credits: "{amount} 크레딧",
    Say.cost_unknown: "알 수 없음",
    Say.question: "에이전트의 질문",
    Say.confirm_tool: "{tool}을(를) 실행할까요?",
    Say.confirm_write: "이 파일을 변경할까요?",
    Say.confirm_sandboxed: "이 명령을 샌드박스에서 실행할까요?",
    Say.confirm_command: "이 명령을 샌드박스 없이 서버에서 실행할까요?",
    Say.confirm_plan: "이 계획을 실행할까요?",
    Say.waiting_for_answer: "답변을 기다리는 중…",
    Say.awaiting_user: "에이전트가 기다리고 있습니다. 메시지를 보내면 계속합니다.",
    Say.tool_running: "{tool} 실행 중({time})…",
    Say.subagent_thinking: "{name} 작업 중…",
    Say.subagent_working: "{name}이(가) {tool} 사용 중…",
    Say.subagent_cost: "{name}: 비용 {cost}, 요청 {count}회.",
}

# ==== core/languages/russian.py: Statuses and short notices in Russian.

RUSSIAN: dict[Say, str] = {
    Say.downloading: "Загружается среда выполнения Copilot. Это нужно один раз.",
    Say.retrying: "Запрос к {source} не удался. Повтор {n} из {of}…",
    Say.stopped: "Остановлено.",
    Say.compacting: "Составляется сводка прежних сообщений…",
    Say.compacted: "Чат сжат: {before:,} → {after:,} токенов. /summary покажет сводку.",
    Say.summary_cost: "Стоимость: {cost}.",
    Say.near_window: "Почти заполнено: {size:,} из {window:,} токенов. Отправьте «/compact now».",
    Say.cut_at_limit: "Ответ достиг лимита токенов; его можно продолжить.",
    Say.no_vision: "Эта модель не видит изображений.",
    Say.no_tools: "Эта модель не умеет вызывать инструменты и отвечает без них.",
    Say.filtered: "Фильтр содержимого провайдера прервал ответ.",
    Say.empty_answer: "Модель дала пустой ответ.",
    Say.premium: ("Премиум-запросы: {this_reply:g} за этот ответ, использовано {used}, осталось {left}."),
    Say.budget_warning: "Использовано {used} из {budget} ({valve}).",
    Say.per_day: "{amount} в день",
    Say.per_week: "{amount} в неделю",
    Say.per_month: "{amount} в месяц",
    Say.in_tokens: "{amount} токенов",
    Say.in_credits: "{amount} кредитов",
    Say.cost_unknown: "неизвестно",
    Say.question: "Вопрос агента",
    Say.confirm_tool: "Запустить {tool}?",
    Say.confirm_write: "Изменить этот файл?",
    Say.confirm_sandboxed: "Выполнить эту команду в песочнице?",
    Say.confirm_command: "Выполнить эту команду на сервере без песочницы?",
    Say.confirm_plan: "Выполнить этот план?",
    Say.waiting_for_answer: "Ожидание вашего ответа…",
    Say.awaiting_user: "Агент ждёт вас. Отправьте сообщение, чтобы продолжить.",
    Say.tool_running: "{tool} выполняется уже {time}…",
    Say.subagent_thinking: "{name} работает…",
    Say.subagent_working: "{name} использует {tool}…",
    Say.subagent_cost: "{name}: {cost}, запросов: {count}.",
}

# ==== core/languages/spanish.py: Statuses and short notices in Spanish.

SPANISH: dict[Say, str] = {
    Say.downloading: "Descargando el entorno de Copilot. Solo ocurre una vez.",
    Say.retrying: "La solicitud a {source} ha fallado. Reintento {n} de {of}…",
    Say.stopped: "Detenido.",
    Say.compacting: "Resumiendo los mensajes anteriores…",
    Say.compacted: "Chat resumido: {before:,} → {after:,} tokens. /summary lo muestra.",
    Say.summary_cost: "Coste: {cost}.",
    Say.near_window: "Casi lleno: {size:,} de {window:,} tokens. Envía «/compact now».",
    Say.cut_at_limit: "La respuesta alcanzó su límite de tokens; puedes continuarla.",
    Say.no_vision: "Este modelo no puede ver imágenes.",
    Say.no_tools: "Este modelo no puede usar herramientas, así que responde sin ellas.",
    Say.filtered: "El filtro de contenido del proveedor terminó la respuesta.",
    Say.empty_answer: "El modelo dio una respuesta vacía.",
    Say.premium: ("Solicitudes premium: {this_reply:g} en esta respuesta, {used} usadas, {left} restantes."),
    Say.budget_warning: "Se han usado {used} de {budget} ({valve}).",
    Say.per_day: "{amount} al día",
    Say.per_week: "{amount} a la semana",
    Say.per_month: "{amount} al mes",
    Say.in_tokens: "{amount} tokens",
    Say.in_credits: "{amount} créditos",
    Say.cost_unknown: "desconocido",
    Say.question: "El agente pregunta",
    Say.confirm_tool: "¿Ejecutar {tool}?",
    Say.confirm_write: "¿Cambiar este archivo?",
    Say.confirm_sandboxed: "¿Ejecutar este comando en el entorno aislado?",
    Say.confirm_command: "¿Ejecutar este comando en el servidor, sin aislamiento?",
    Say.confirm_plan: "¿Llevar a cabo este plan?",
    Say.waiting_for_answer: "Esperando tu respuesta…",
    Say.awaiting_user: "El agente te espera. Envía un mensaje para continuar.",
    Say.tool_running: "{tool} lleva {time} en ejecución…",
    Say.subagent_thinking: "{name} está trabajando…",
    Say.subagent_working: "{name} está usando {tool}…",
    Say.subagent_cost: "{name}: {cost}, solicitudes: {count}.",
}

# ==== core/languages/traditional_chinese.py: Statuses and short notices in Traditional Chinese.

TRADITIONAL_CHINESE: dict[Say, str] = {
    Say.downloading: "正在下載 Copilot 執行環境，只需一次。",
    Say.retrying: "向 {source} 發出的請求失敗，正在重試（{n}/{of}）…",
    Say.stopped: "已停止。",
    Say.compacting: "正在摘要較早的訊息…",
    Say.compacted: "對話已摘要：{before:,} → {after:,} token。傳送 /summary 可查看。",
    Say.summary_cost: "費用：{cost}。",
    Say.near_window: "視窗將滿：{size:,} / {window:,} token。請傳送「/compact now」。",
    Say.cut_at_limit: "回覆已達 token 上限，可按「繼續回應」。",
    Say.no_vision: "此模型無法辨識圖片。",
    Say.no_tools: "此模型無法呼叫工具，將在沒有工具的情況下回答。",
    Say.filtered: "服務商的內容過濾器終止了回覆。",
    Say.empty_answer: "模型傳回了空白的回答。",
    Say.premium: "進階請求：本次 {this_reply:g}，已用 {used}，剩餘 {left}。",
    Say.budget_warning: "{valve} 已用 {used}（{budget}）。",
    Say.per_day: "每天 {amount}",
    Say.per_week: "每週 {amount}",
    Say.per_month: "每月 {amount}",
    Say.in_tokens: "{amount} 個 token",
    Say.in_credits: "{amount} 點數",
    Say.cost_unknown: "未知",
    Say.question: "代理程式提問",
    Say.confirm_tool: "執行 {tool}？",
    Say.confirm_write: "修改此檔案？",
    Say.confirm_sandboxed: "在沙箱中執行此指令？",
    Say.confirm_command: "在伺服器上（無沙箱）執行此指令？",
    Say.confirm_plan: "執行此計畫？",
    Say.waiting_for_answer: "正在等待你的答覆…",
    Say.awaiting_user: "代理程式正在等你。傳送訊息即可繼續。",
    Say.tool_running: "{tool} 已執行 {time}…",
    Say.subagent_thinking: "{name} 正在工作…",
    Say.subagent_working: "{name} 正在使用 {tool}…",
    Say.subagent_cost: "{name}：費用 {cost}，{count} 次請求。",
}

# ==== core/languages/vietnamese.py: Statuses and short notices in Vietnamese.

VIETNAMESE: dict[Say, str] = {
    Say.downloading: "Đang tải môi trường chạy Copilot. Việc này chỉ diễn ra một lần.",
    Say.retrying: "Yêu cầu tới {source} thất bại. Thử lại lần {n}/{of}…",
    Say.stopped: "Đã dừng.",
    Say.compacting: "Đang tóm tắt các tin nhắn trước…",
    Say.compacted: "Đã tóm tắt cuộc trò chuyện: {before:,} → {after:,} token. Gửi /summary để xem.",
    Say.summary_cost: "Chi phí: {cost}.",
    Say.near_window: 'Sắp đầy: {size:,} / {window:,} token. Hãy gửi "/compact now".',
    Say.cut_at_limit: "Câu trả lời đã chạm giới hạn token; bạn có thể cho viết tiếp.",
    Say.no_vision: "Mô hình này không xem được hình ảnh.",
    Say.no_tools: "Mô hình này không gọi được công cụ nên sẽ trả lời mà không dùng công cụ.",
    Say.filtered: "Bộ lọc nội dung của nhà cung cấp đã kết thúc câu trả lời.",
    Say.empty_answer: "Mô hình đã trả lời rỗng.",
    Say.premium: "Yêu cầu cao cấp: {this_reply:g} cho câu trả lời này, đã dùng {used}, còn {left}.",
    Say.budget_warning: "Đã dùng {used} trong {budget} ({valve}).",
    Say.per_day: "{amount} mỗi ngày",
    Say.per_week: "{amount} mỗi tuần",
    Say.per_month: "{amount} mỗi tháng",
    Say.in_tokens: "{amount} token",
    Say.in_credits: "{amount} tín dụng",
    Say.cost_unknown: "không rõ",
    Say.question: "Tác tử hỏi",
    Say.confirm_tool: "Chạy {tool}?",
    Say.confirm_write: "Thay đổi tệp này?",
    Say.confirm_sandboxed: "Chạy lệnh này trong hộp cát?",
    Say.confirm_command: "Chạy lệnh này trên máy chủ, không có hộp cát?",
    Say.confirm_plan: "Thực hiện kế hoạch này?",
    Say.waiting_for_answer: "Đang chờ bạn trả lời…",
    Say.awaiting_user: "Tác tử đang chờ bạn. Hãy gửi tin nhắn để tiếp tục.",
    Say.tool_running: "{tool} đã chạy được {time}…",
    Say.subagent_thinking: "{name} đang làm việc…",
    Say.subagent_working: "{name} đang dùng {tool}…",
    Say.subagent_cost: "{name}: {cost}, số yêu cầu: {count}.",
}

# ==== core/languages/chinese_valves.py: The valves' groups and descriptions in Simplified Chinese.

CHINESE_GROUPS = {
    "Start here": "从这里开始",
    "Models": "模型",
    "Endpoints": "端点",
    "Spending": "费用",
    "Summaries": "摘要",
    "Agent": "智能体",
    "Shell": "Shell",
    "Server": "服务器",
}
CHINESE_ADMIN_VALVES = {
    "GH_CLIENT_ID": "你的 GitHub 应用的 Client ID。用户发送 `/login` 即可使用自己的 Copilot 席位。",
    "GH_TOKEN": "具有 Copilot 权限的 GitHub 令牌，用于官方模型。",
    "BYOK_BASE_URL": "你自己的端点，例如 `https://api.openai.com/v1`。",
    "BYOK_API_KEY": "该端点的密钥。无需密钥的服务（Ollama、vLLM）请留空。",
    "HOST_MODELS": ("在 Open WebUI 已有连接的哪些模型上提供智能体：ID 或通配符，用逗号分隔。`*` 表示全部。"),
    "BYOK_MODELS": "要提供的模型 ID，用逗号分隔。留空则提供端点列出的全部模型。",
    "EXCLUDE_KEYWORDS": "隐藏并拒绝 ID 或名称含有这些词的模型，用逗号分隔。",
    "REASONING_EFFORT": "支持此功能的官方模型的思考深度。",
    "SHOW_THINKING": "显示模型的推理过程，除非用户另有选择。",
    "GH_HOST": "仅限 GitHub Enterprise：你的主机名，例如 `example.ghe.com`。",
    "MODEL_CACHE_TTL": "模型列表的缓存秒数。0 表示每次都重新获取。",
    "BYOK_TYPE": "你自己的端点所使用的协议。",
    "BYOK_WIRE_API": "使用 OpenAI 或 Azure 的哪个接口。",
    "BYOK_BEARER_TOKEN": "Bearer 令牌，将代替密钥发送。",
    "BYOK_HEADERS": '额外的请求头（JSON）：`{"X-Team": "docs", "X-User": "{{USER_EMAIL}}"}`。',
    "BYOK_AZURE_API_VERSION": "仅限 Azure：带日期的 `api-version`。留空则使用 Azure 的 v1 接口。",
    "BYOK_ENDPOINTS": (
        "更多端点（JSON 列表）。每项包含 `name`、`base_url`，可选 `type`、`api_key`、`bearer_token`"
        "、`models`、`wire_api`、`context_window`、`headers`、`azure_api_version`、"
        "`infinite_session`。"
    ),
    "ALLOW_USER_ENDPOINTS": "允许用户设置自己的基础地址，但必须是公网地址。",
    "USER_ENDPOINT_HOSTS": "用户的基础地址还可以使用的内网主机：`gpu.lan:8000, 10.1.0.0/16`。",
    "LIST_OWN_MODEL": "列出一个条目，用于运行每位用户自己的 `BYOK_MODELS` 中的第一个模型。",
    "USER_BUDGET": "每位用户可使用你的密钥花费多少：`5 USD/day`、`10k tokens/day`，可填多个。",
    "GROUP_BUDGETS": "改为按用户组的成员设置：`Research=50 USD/month`。取最宽松的一项。",
    "TOTAL_BUDGET": "所有用户合计可使用你的密钥花费多少：`$500/month`。",
    "BYOK_PRICES": ("每百万 token 的美元价格：`模型=输入/输出` 或 `模型=输入/输出/缓存读/缓存写`，用逗号分隔。"),
    "MAX_MULTIPLIER": "隐藏并拒绝倍率更高的官方模型。0 表示只保留免费模型。",
    "MAX_PRICE": "隐藏并拒绝高于此价格的模型，单位为每百万 token（输入或输出）的美元数。",
    "MAX_REQUESTS_PER_TURN": "一条消息最多可触发多少次模型请求，之后智能体暂停。0 表示不限。",
    "INFINITE_SESSION": "压缩官方模型上的长对话。",
    "INFINITE_SESSION_BYOK": "压缩 BYOK 模型上的长对话。每次摘要都是使用该密钥的一次请求。",
    "COMPACTION_MODEL": "用于生成摘要的较便宜模型，付费方须相同。留空则使用对话的模型。",
    "BYOK_CONTEXT_WINDOW": "窗口大小（token）：`32k` 或 `模型=大小`。留空则从模型列表读取。",
    "COMPACTION_THRESHOLD": "窗口占用达到此比例时开始生成摘要。",
    "BUFFER_THRESHOLD": "窗口占用达到此比例时，智能体等待摘要完成。",
    "SESSION_MODE": ("`interactive` 会确认每项更改。`plan` 模式下，计划获批之前智能体只能读取和提问。"),
    "ENABLE_AGENT_TOOLS": "提供工作区、Shell、子智能体和技能。关闭后为普通对话。",
    "ENABLE_OPENWEBUI_TOOLS": "提供 Open WebUI 的 Python 工具和内置工具。",
    "ENABLE_OPENAPI_SERVER": "提供对话的 OpenAPI 工具服务器。",
    "ENABLE_MCP_SERVER": "提供对话的 MCP 服务器。",
    "ENABLE_GITHUB_TOOLS": "提供 GitHub 工具。它们只使用各用户自己的令牌，绝不使用你的令牌。",
    "GIT_HOSTS": "允许克隆其公开仓库的其他主机，例如 `gitlab.com`。",
    "ENABLE_OPENWEBUI_SKILLS": "提供 Open WebUI 的技能和 `manage_skills`。",
    "DISABLED_SKILLS": "不提供的技能名称，用逗号分隔。",
    "AGENT_TEAM_TAG": "带有此标签的工作空间模型会成为具名子智能体。",
    "AGENT_TEAM_MODEL_IDS": "未设置标签时：这些模型的 ID，用逗号分隔。",
    "AGENT_TEAM_LEADER": "负责协调的成员。留空则为第一个。",
    "SHELL_ACCESS": (
        "`auto`：所有人都使用沙箱 Shell；沙箱不可用时，仅管理员有 Shell，且需逐条确认命令。在对话中"
        "发送 `/doctor` 可查看当前情况。"
    ),
    "SANDBOX_NETWORK": "允许沙箱 Shell 使用网络。已安装的软件包按用户保留。",
    "PACKAGE_INSTALLS": (
        "智能体可从本服务器的软件源安装到沙箱的 Python 包：`*` 表示全部，`off` 表示关闭，"
        "或填写包名（用逗号分隔）。OFFLINE_MODE 下不会安装。"
    ),
    "COMMAND_MEMORY_MB": "单条命令可使用的内存。0 表示不限。",
    "WORKSPACE_MB": "一个对话的文件可占用的大小。其版本最多再占用两倍。0：不限制。",
    "USER_STORAGE_MB": "一个用户的全部文件、版本和软件包合计可占用的大小。0：不限制。",
    "TOOL_TIMEOUT": "单次工具调用或命令最多可运行的秒数。0 表示不限。",
    "CUSTOM_ENV_VARS": "运行时的环境变量（JSON 对象）。**智能体的 Shell 可以读取它们。**",
    "TIMEOUT": "模型无响应多少秒后放弃回复。0 表示永不放弃。",
    "AUDIT_LOG": "以 JSON 记录每次工具调用和命令，包括结果和批准人。",
    "DEBUG": "记录每条消息的路由、压缩决定和耗时。",
    "LOG_LEVEL": "运行时自身的日志级别：none、error、warning、info、debug 或 all。",
    "COPILOT_CLI_PATH": "运行时的可执行文件。留空则使用同名环境变量，否则自动下载。",
    "COPILOTSDK_CONFIG_DIR": "状态文件夹。留空则为 `DATA_DIR/.copilot`。",
    "OPENWEBUI_SKILLS_SHARED_DIR": (
        "磁盘上的技能，位于 `shared/` 下。留空则为 `DATA_DIR/cache/copilot-openwebui-skills`。"
    ),
}
CHINESE_USER_VALVES = {
    "GH_TOKEN": "你的 GitHub 令牌：官方模型将使用你自己的额度。",
    "BYOK_BASE_URL": "你自己的端点。它不会收到管理员的密钥。",
    "BYOK_API_KEY": "你自己的密钥。",
    "BYOK_TYPE": "你的端点所使用的协议。",
    "BYOK_BEARER_TOKEN": "你的 Bearer 令牌，将代替密钥发送。",
    "BYOK_MODELS": "使用自己的密钥时允许的模型。“我自己的模型”条目会运行第一个。",
    "BYOK_WIRE_API": "你的 OpenAI 接口。",
    "BYOK_CONTEXT_WINDOW": "使用自己的密钥时：`32k` 或 `模型=大小`。",
    "BYOK_HEADERS": "使用自己的密钥时：额外的请求头（JSON）。",
    "BYOK_AZURE_API_VERSION": "使用自己的 Azure 密钥时：带日期的 `api-version`。",
    "INFINITE_SESSION": "压缩官方模型上的长对话。`on` 需要你自己的令牌。",
    "INFINITE_SESSION_BYOK": "压缩 BYOK 模型上的长对话。`on` 需要你自己的密钥。",
    "COMPACTION_MODEL": "为你生成摘要的模型。留空则由管理员决定。",
    "BUDGET": "你自己的密钥可花费多少：`5 USD/day`、`1M tokens/month`。",
    "BYOK_PRICES": "使用自己的密钥时，每百万 token 的美元价格：`模型=输入/输出`。",
    "MAX_MULTIPLIER": "你的倍率上限。使用管理员的令牌时，以较低者为准。",
    "MAX_PRICE": "你的价格上限。除非使用你自己的 Copilot 席位，管理员的上限同样有效。",
    "EXCLUDE_KEYWORDS": "更多要拒绝的模型关键词。",
    "REASONING_EFFORT": "官方模型的思考深度。",
    "SHOW_THINKING": "显示模型的推理过程。未设置时由管理员决定。",
    "SESSION_MODE": "智能体的自主程度。你的设置与管理员的设置同时生效。",
    "AGENT_TEAM_TAG": "你自己的团队：带有此标签的工作空间模型。",
    "AGENT_TEAM_MODEL_IDS": "你自己的团队：工作空间模型的 ID，用逗号分隔。",
    "AGENT_TEAM_LEADER": "负责协调你的团队的成员。留空则为第一个。",
    "ENABLE_AGENT_TOOLS": "关闭后不提供智能体自己的工具。",
    "ENABLE_OPENWEBUI_TOOLS": "关闭后不提供 Python 工具和内置工具。",
    "ENABLE_OPENAPI_SERVER": "关闭后不提供 OpenAPI 工具服务器。",
    "ENABLE_MCP_SERVER": "关闭后不提供 MCP 服务器。",
    "ENABLE_GITHUB_TOOLS": "关闭后不提供 GitHub 工具。",
    "ENABLE_OPENWEBUI_SKILLS": "关闭后不提供 Open WebUI 的技能。",
    "DISABLED_SKILLS": "更多不提供的技能。",
    "DEBUG": "记录你的消息的路由、压缩决定和耗时。",
}
