"""Every setting that an admin or a user can change.

An admin's valve states its scope, which says whether a workspace model or a chat may set it too.
A valve belongs to the group that was last opened above it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationInfo, field_validator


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


def valve(
    default: object, description: str, scope: Scope | None = None, group: str = "", **options: Any
) -> Any:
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
        "Client ID of your GitHub app. Users then sign in, and chat on their own Copilot seat.",
        SERVER_WIDE,
        group="Start here",
    )
    GH_TOKEN: str = secret_valve("GitHub token with Copilot access, for the official models.")
    BYOK_BASE_URL: str = valve(
        "", "Your own endpoint, such as `https://api.openai.com/v1`.", SERVER_WIDE
    )
    BYOK_API_KEY: str = secret_valve("Its key. Leave blank for a keyless server (Ollama, vLLM).")

    HOST_MODELS: str = valve(
        "",
        "Models of Open WebUI's own connections to offer the agent on: ids or patterns, "
        "comma-separated. `*` is all.",
        SERVER_WIDE,
        group="Models",
    )
    BYOK_MODELS: str = valve(
        "",
        "Model ids to offer, comma-separated. Blank offers all that the endpoint lists.",
        SERVER_WIDE,
    )
    EXCLUDE_KEYWORDS: str = valve(
        "",
        "Hide and refuse models whose id or name holds one of these, comma-separated.",
        DENY_LIST,
    )
    REASONING_EFFORT: Literal["low", "medium", "high", "xhigh"] = valve(
        "medium", "Thinking depth for official models that support it.", ANYONES_CHOICE
    )
    SHOW_THINKING: bool = valve(
        True, "Show the model's reasoning, unless a user chooses.", ANYONES_CHOICE
    )
    GH_HOST: str = valve(
        "", "GitHub Enterprise only: your host, such as `example.ghe.com`.", SERVER_WIDE
    )
    MODEL_CACHE_TTL: int = valve(
        3600, "Seconds to keep a model list. 0 fetches it every time.", SERVER_WIDE
    )

    BYOK_TYPE: Literal["openai", "anthropic", "azure"] = valve(
        "openai", "The dialect that your own endpoint speaks.", SERVER_WIDE, group="Endpoints"
    )
    BYOK_WIRE_API: Literal["completions", "responses"] = valve(
        "completions", "The OpenAI or Azure route to use.", SERVER_WIDE
    )
    BYOK_BEARER_TOKEN: str = secret_valve("A bearer token, sent instead of the key.")
    BYOK_HEADERS: str = secret_valve(
        'Extra request headers as JSON: `{"X-Team": "docs", "X-User": "{{USER_EMAIL}}"}`.'
    )
    BYOK_AZURE_API_VERSION: str = valve(
        "", "Azure only: a dated `api-version`. Blank uses Azure's v1 API.", SERVER_WIDE
    )
    BYOK_ENDPOINTS: str = secret_valve(
        "More endpoints as a JSON list, each with `name`, `base_url` and optionally `type`, "
        "`api_key`, `bearer_token`, `models`, `wire_api`, `context_window`, `headers`, "
        "`azure_api_version`, `infinite_session`."
    )
    ALLOW_USER_ENDPOINTS: bool = valve(
        True, "Let users set their own base URL, at a public address.", SERVER_WIDE
    )
    USER_ENDPOINT_HOSTS: str = valve(
        "",
        "Private hosts that users' base URLs may name too: `gpu.lan:8000, 10.1.0.0/16`.",
        SERVER_WIDE,
    )
    LIST_OWN_MODEL: bool = valve(
        False,
        "List an entry that runs the first model in each user's own `BYOK_MODELS`.",
        SERVER_WIDE,
    )

    USER_BUDGET: str = valve(
        "",
        "What each user may spend on your keys: `5 USD/day`, `10k tokens/day`, or several.",
        SERVER_WIDE,
        group="Spending",
    )
    GROUP_BUDGETS: str = valve(
        "",
        "Instead, for each member of a group: `Research=50 USD/month`. The most generous applies.",
        SERVER_WIDE,
    )
    TOTAL_BUDGET: str = valve(
        "", "What all users together may spend on your keys: `$500/month`.", SERVER_WIDE
    )
    BYOK_PRICES: str = valve(
        "",
        "US dollars per million tokens: `model=in/out` or `model=in/out/cached/written`, "
        "comma-separated.",
        SERVER_WIDE,
    )
    MAX_MULTIPLIER: float = valve(
        1.0,
        "Hide and refuse official models with a higher multiplier. 0 leaves only free ones.",
        CEILING,
    )
    LONG_CONTEXT: bool = valve(
        False,
        "Use an official model's long-context tier, if it has one. The window is larger, and "
        "GitHub charges more for a prompt that exceeds the usual one.",
        PERMISSION,
    )
    MAX_PRICE: float | None = valve(
        None,
        "Hide and refuse models dearer than this, in US dollars per million tokens, "
        "input or output.",
        CEILING,
    )
    MAX_REQUESTS_PER_TURN: int = valve(
        200,
        "Model requests that one message may cause before the agent is paused. 0: no limit.",
        LIMIT,
    )

    INFINITE_SESSION: bool = valve(
        True, "Summarise long chats on official models.", PERMISSION, group="Summaries"
    )
    INFINITE_SESSION_BYOK: bool = valve(
        False,
        "Summarise long chats on BYOK models. Each summary is a request on that key.",
        PERMISSION,
    )
    COMPACTION_MODEL: str = valve(
        "",
        "A cheaper model for summaries, with the same payer. Blank: the chat's model.",
        ADMINS_CHOICE,
    )
    BYOK_CONTEXT_WINDOW: str = valve(
        "",
        "Window in tokens: `32k`, or `model=size` pairs. Blank reads it from the model list.",
        ADMINS_CHOICE,
    )
    COMPACTION_THRESHOLD: float = valve(
        0.8, "Share of the chat's room in the window at which a summary starts.", ADMINS_CHOICE
    )
    BUFFER_THRESHOLD: float = valve(
        0.95, "Share of that room at which the agent waits for it.", ADMINS_CHOICE
    )

    SESSION_MODE: Literal["autopilot", "interactive", "plan"] = valve(
        "autopilot",
        "`interactive` confirms each change. In `plan` the agent only reads and asks until the "
        "user approves its plan.",
        Scope(narrow=both_modes),
        group="Agent",
    )
    ENABLE_AGENT_TOOLS: bool = valve(
        True,
        "Offer the workspace, shell, sub-agents and skills. Off makes a plain chat.",
        PERMISSION,
    )
    ENABLE_OPENWEBUI_TOOLS: bool = valve(
        True, "Offer Open WebUI's Python and built-in tools.", PERMISSION
    )
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Offer the chat's OpenAPI tool servers.", PERMISSION)
    ENABLE_MCP_SERVER: bool = valve(True, "Offer the chat's MCP servers.", PERMISSION)
    ENABLE_GITHUB_TOOLS: bool = valve(
        True, "Offer GitHub's tools. They use each user's own token, never yours.", PERMISSION
    )
    GIT_HOSTS: str = valve(
        "", "More hosts whose public repositories may be cloned, such as `gitlab.com`.", SERVER_WIDE
    )
    ENABLE_OPENWEBUI_SKILLS: bool = valve(
        True, "Offer Open WebUI's skills and `manage_skills`.", PERMISSION
    )
    DISABLED_SKILLS: str = valve("", "Names of skills to withhold, comma-separated.", DENY_LIST)
    AGENT_TEAM_TAG: str = valve(
        "", "Workspace models with this tag become named sub-agents.", ANYONES_CHOICE
    )
    AGENT_TEAM_MODEL_IDS: str = valve(
        "", "Without a tag: those models' ids, comma-separated.", ANYONES_CHOICE
    )
    AGENT_TEAM_LEADER: str = valve(
        "", "The member that coordinates the others. Blank: the first.", ANYONES_CHOICE
    )

    SHELL_ACCESS: Literal["auto", "off", "unconfined_admins", "unconfined_everyone"] = valve(
        "auto",
        "`auto`: a sandboxed shell for everyone; where the sandbox does not work, only admins "
        "get a shell and confirm each command. Send `/doctor` in a chat to see which applies.",
        SHELL_LEVEL,
        group="Shell",
    )
    SANDBOX_HOSTS: str = valve(
        "",
        "Hosts that sandboxed commands may reach, and `download` without asking, comma-separated: "
        "`data.example.com`, `*.example.org`, `git.lan:3000`.",
        ADMINS_CHOICE,
    )
    SANDBOX_NETWORK: bool = valve(
        False, "Let sandboxed commands reach every public host, over HTTP and HTTPS.", PERMISSION
    )
    PACKAGE_INSTALLS: str = valve(
        "*",
        "Python and npm packages that the agent may install from this server's indexes: "
        "`*` for all, `off`, or names, comma-separated. Under OFFLINE_MODE it installs none.",
        PACKAGE_LIST,
    )
    ENABLE_DOWNLOADS: bool = valve(
        True,
        "Offer `download`. The user confirms each address that they did not write. "
        "OFFLINE_MODE turns it off too.",
        PERMISSION,
    )
    ENABLE_JOBS: bool = valve(
        True, "Let a command go on after its reply as a job, within the same limits.", PERMISSION
    )
    ENABLE_JOB_WAKING: bool = valve(
        True,
        "Let a job's end wake the model, if it asked for that. Those requests count as part of "
        "the message that started the job.",
        PERMISSION,
    )
    COMMAND_MEMORY_MB: int = valve(2048, "Memory that one command may use. 0: no limit.", LIMIT)
    WORKSPACE_MB: int = valve(
        2048,
        "Size of a chat's files. Their versions take up to twice that again. 0: no limit.",
        LIMIT,
    )
    USER_STORAGE_MB: int = valve(
        10240,
        "Size of all of a user's files, versions and packages together. 0: no limit.",
        SERVER_WIDE,
    )
    TOOL_TIMEOUT: int = valve(
        1800, "Seconds that one tool call or command may take. 0: no limit.", LIMIT
    )
    CUSTOM_ENV_VARS: str = secret_valve(
        "JSON object of variables for the runtime. **The agent's shell can read them.**"
    )

    TIMEOUT: int = valve(
        300,
        "Seconds of a model's silence after which a reply is given up. 0: never.",
        LIMIT,
        group="Server",
    )
    AUDIT_LOG: bool = valve(
        False, "Log each tool call and command as JSON, with its outcome and approver.", SERVER_WIDE
    )
    DEBUG: bool = valve(
        False, "Log each message's route, summary decision and timings.", SERVER_WIDE
    )
    LOG_LEVEL: str = valve(
        "error", "The runtime's own: none, error, warning, info, debug or all.", SERVER_WIDE
    )
    COPILOT_CLI_PATH: str = valve(
        "",
        "The runtime's executable. Blank: the variable of this name, else a download.",
        SERVER_WIDE,
    )
    COPILOTSDK_CONFIG_DIR: str = valve(
        "", "Folder for state. Blank: `DATA_DIR/.copilot`.", SERVER_WIDE
    )
    OPENWEBUI_SKILLS_SHARED_DIR: str = valve(
        "",
        "Skills on disk, under `shared/`. Blank: `DATA_DIR/cache/copilot-openwebui-skills`.",
        SERVER_WIDE,
    )


class PersonalValves(ForgivingValves):
    GH_TOKEN: str = valve(
        "", "Your GitHub token: official models then use your own quota.", group="Start here"
    )
    BYOK_BASE_URL: str = valve("", "Your own endpoint. It never receives the admin's key.")
    BYOK_API_KEY: str = valve("", "Your own key.")

    BYOK_MODELS: str = valve(
        "",
        'On your own key: the models to allow. The entry "My own model" runs the first.',
        group="Models",
    )
    EXCLUDE_KEYWORDS: str = valve("", "More keywords of models to refuse.")
    REASONING_EFFORT: Literal["", "low", "medium", "high", "xhigh"] = valve(
        "", "Thinking depth for official models."
    )
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning. Unset, the admin decides.")

    BYOK_TYPE: Literal["", "openai", "anthropic", "azure"] = valve(
        "", "Your endpoint's dialect.", group="Endpoints"
    )
    BYOK_WIRE_API: Literal["", "completions", "responses"] = valve("", "Your OpenAI route.")
    BYOK_BEARER_TOKEN: str = valve("", "Your bearer token, sent instead of the key.")
    BYOK_HEADERS: str = valve("", "On your own key: extra request headers as JSON.")
    BYOK_AZURE_API_VERSION: str = valve("", "On your own Azure key: a dated `api-version`.")

    BUDGET: str = valve(
        "", "What may be spent on your own key: `5 USD/day`, `1M tokens/month`.", group="Spending"
    )
    BYOK_PRICES: str = valve("", "On your own key, US dollars per million tokens: `model=in/out`.")
    MAX_MULTIPLIER: float | None = valve(
        None, "Your multiplier ceiling. On the admin's token, the lower one holds."
    )
    MAX_PRICE: float | None = valve(
        None, "Your price ceiling. Off your own Copilot seat, the admin's holds too."
    )

    INFINITE_SESSION: Literal["inherit", "on", "off"] = valve(
        "inherit",
        "Summarise long chats on official models. `on` needs your own token.",
        group="Summaries",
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

    DEBUG: bool = valve(
        False, "Log your messages' route, summary decision and timings.", group="Server"
    )


VALVE_SCOPES: dict[str, Scope] = valve_marks(AdminValves, Scope)
