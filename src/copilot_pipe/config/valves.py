"""Every setting that an admin or a user can change."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationInfo, field_validator


def valve(default: object, description: str) -> Any:
    return Field(default=default, description=description)


def secret_valve(description: str) -> Any:
    return Field("", description=description, json_schema_extra={"input": {"type": "password"}})


VALVE_GROUPS = {
    "Start here": "GH_TOKEN BYOK_BASE_URL BYOK_API_KEY",
    "Models": (
        "HOST_MODELS BYOK_MODELS EXCLUDE_KEYWORDS REASONING_EFFORT SHOW_THINKING GH_HOST "
        "MODEL_CACHE_TTL"
    ),
    "Endpoints": (
        "BYOK_TYPE BYOK_WIRE_API BYOK_BEARER_TOKEN BYOK_HEADERS BYOK_AZURE_API_VERSION "
        "BYOK_ENDPOINTS ALLOW_USER_ENDPOINTS LIST_OWN_MODEL"
    ),
    "Spending": (
        "BUDGET USER_BUDGET GROUP_BUDGETS TOTAL_BUDGET BYOK_PRICES MAX_MULTIPLIER MAX_PRICE "
        "MAX_REQUESTS_PER_TURN"
    ),
    "Summaries": (
        "INFINITE_SESSION INFINITE_SESSION_BYOK COMPACTION_MODEL BYOK_CONTEXT_WINDOW "
        "COMPACTION_THRESHOLD BUFFER_THRESHOLD"
    ),
    "Agent": (
        "SESSION_MODE ENABLE_AGENT_TOOLS ENABLE_OPENWEBUI_TOOLS ENABLE_OPENAPI_SERVER "
        "ENABLE_MCP_SERVER ENABLE_OPENWEBUI_SKILLS DISABLED_SKILLS AGENT_TEAM_TAG "
        "AGENT_TEAM_MODEL_IDS AGENT_TEAM_LEADER"
    ),
    "Shell": (
        "SHELL_ACCESS SANDBOX_NETWORK COMMAND_MEMORY_MB WORKSPACE_MB TOOL_TIMEOUT CUSTOM_ENV_VARS"
    ),
    "Server": (
        "TIMEOUT AUDIT_LOG DEBUG LOG_LEVEL COPILOT_CLI_PATH COPILOTSDK_CONFIG_DIR "
        "OPENWEBUI_SKILLS_SHARED_DIR"
    ),
}


def valve_group(name: str) -> str:
    return next(group for group, names in VALVE_GROUPS.items() if name in names.split())


def valve_title(name: str, _: object) -> str:
    """The host shows one long list, so each title names its group."""
    return f"{valve_group(name)} · {name}"


class ForgivingValves(BaseModel, field_title_generator=valve_title):
    """Values are checked in the chat: the host would hide the reason for a refused save."""

    @field_validator("*", mode="before")
    @classmethod
    def _fold_choices(cls, value: object, info: ValidationInfo) -> object:
        field = cls.model_fields[info.field_name or ""]
        if not isinstance(value, str) or field.annotation is str:
            return value
        return value.strip().lower() or field.default


class AdminValves(ForgivingValves):
    GH_TOKEN: str = secret_valve("GitHub token with Copilot access, for the official models.")
    BYOK_BASE_URL: str = valve("", "Your own endpoint, such as `https://api.openai.com/v1`.")
    BYOK_API_KEY: str = secret_valve("Its key. Leave blank for a keyless server (Ollama, vLLM).")

    HOST_MODELS: str = valve(
        "",
        "Models of Open WebUI's own connections to offer the agent on: ids or patterns, "
        "comma-separated. `*` is all.",
    )
    BYOK_MODELS: str = valve(
        "", "Model ids to offer, comma-separated. Blank offers all that the endpoint lists."
    )
    EXCLUDE_KEYWORDS: str = valve(
        "", "Hide and refuse models whose id or name holds one of these, comma-separated."
    )
    REASONING_EFFORT: Literal["low", "medium", "high", "xhigh"] = valve(
        "medium", "Thinking depth for official models that support it."
    )
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning, unless a user chooses.")
    GH_HOST: str = valve("", "GitHub Enterprise only: your host, such as `example.ghe.com`.")
    MODEL_CACHE_TTL: int = valve(3600, "Seconds to keep a model list. 0 fetches it every time.")

    BYOK_TYPE: Literal["openai", "anthropic", "azure"] = valve(
        "openai", "The dialect that your own endpoint speaks."
    )
    BYOK_WIRE_API: Literal["completions", "responses"] = valve(
        "completions", "The OpenAI or Azure route to use."
    )
    BYOK_BEARER_TOKEN: str = secret_valve("A bearer token, sent instead of the key.")
    BYOK_HEADERS: str = secret_valve(
        'Extra request headers as JSON: `{"X-Team": "docs", "X-User": "{{USER_EMAIL}}"}`.'
    )
    BYOK_AZURE_API_VERSION: str = valve(
        "", "Azure only: a dated `api-version`. Blank uses Azure's v1 API."
    )
    BYOK_ENDPOINTS: str = secret_valve(
        "More endpoints as a JSON list, each with `name`, `base_url` and optionally `type`, "
        "`api_key`, `bearer_token`, `models`, `wire_api`, `context_window`, `headers`, "
        "`azure_api_version`, `infinite_session`."
    )
    ALLOW_USER_ENDPOINTS: bool = valve(
        True, "Let users set their own base URL. This server then sends requests to it."
    )
    LIST_OWN_MODEL: bool = valve(
        False, "List an entry that runs the first model in each user's own `BYOK_MODELS`."
    )

    USER_BUDGET: str = valve(
        "", "What each user may spend on your keys: `5 USD/day`, `10k tokens/day`, or several."
    )
    GROUP_BUDGETS: str = valve(
        "",
        "Instead, for each member of a group: `Research=50 USD/month`. The most generous applies.",
    )
    TOTAL_BUDGET: str = valve("", "What all users together may spend on your keys: `$500/month`.")
    BYOK_PRICES: str = valve(
        "",
        "US dollars per million tokens: `model=in/out` or `model=in/out/cached`, comma-separated.",
    )
    MAX_MULTIPLIER: float = valve(
        1.0, "Hide and refuse official models with a higher multiplier. 0 leaves only free ones."
    )
    MAX_PRICE: float | None = valve(
        None,
        "Hide and refuse models dearer than this, in US dollars per million tokens, "
        "input or output.",
    )
    MAX_REQUESTS_PER_TURN: int = valve(
        200, "Model requests that one message may cause before the agent is paused. 0: no limit."
    )

    INFINITE_SESSION: bool = valve(True, "Summarise long chats on official models.")
    INFINITE_SESSION_BYOK: bool = valve(
        False, "Summarise long chats on BYOK models. Each summary is a request on that key."
    )
    COMPACTION_MODEL: str = valve(
        "", "A cheaper model for summaries, with the same payer. Blank: the chat's model."
    )
    BYOK_CONTEXT_WINDOW: str = valve(
        "", "Window in tokens: `32k`, or `model=size` pairs. Blank reads it from the model list."
    )
    COMPACTION_THRESHOLD: float = valve(0.8, "Share of the window at which a summary starts.")
    BUFFER_THRESHOLD: float = valve(0.95, "Share of the window at which the agent waits for it.")

    SESSION_MODE: Literal["autopilot", "interactive", "plan"] = valve(
        "autopilot",
        "`interactive` confirms each change. In `plan` the agent only reads and asks until the "
        "user approves its plan.",
    )
    ENABLE_AGENT_TOOLS: bool = valve(
        True, "Offer the workspace, shell, sub-agents and skills. Off makes a plain chat."
    )
    ENABLE_OPENWEBUI_TOOLS: bool = valve(True, "Offer Open WebUI's Python and built-in tools.")
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Offer the chat's OpenAPI tool servers.")
    ENABLE_MCP_SERVER: bool = valve(True, "Offer the chat's MCP servers.")
    ENABLE_OPENWEBUI_SKILLS: bool = valve(True, "Offer Open WebUI's skills and `manage_skills`.")
    DISABLED_SKILLS: str = valve("", "Names of skills to withhold, comma-separated.")
    AGENT_TEAM_TAG: str = valve("", "Workspace models with this tag become named sub-agents.")
    AGENT_TEAM_MODEL_IDS: str = valve("", "Without a tag: those models' ids, comma-separated.")
    AGENT_TEAM_LEADER: str = valve("", "The member that coordinates the others. Blank: the first.")

    SHELL_ACCESS: Literal["auto", "off", "unconfined_admins", "unconfined_everyone"] = valve(
        "auto",
        "`auto`: a sandboxed shell for everyone; where the sandbox does not work, only admins "
        "get a shell and confirm each command. Send `/doctor` in a chat to see which applies.",
    )
    SANDBOX_NETWORK: bool = valve(
        False, "Let the sandboxed shell use the network. Installed packages persist per user."
    )
    COMMAND_MEMORY_MB: int = valve(2048, "Memory that one command may use. 0: no limit.")
    WORKSPACE_MB: int = valve(
        2048,
        "Size to which commands may fill a chat's workspace, with its temporary files and the "
        "user's packages. 0: no limit.",
    )
    TOOL_TIMEOUT: int = valve(1800, "Seconds that one tool call or command may take. 0: no limit.")
    CUSTOM_ENV_VARS: str = secret_valve(
        "JSON object of variables for the runtime. **The agent's shell can read them.**"
    )

    TIMEOUT: int = valve(
        300, "Seconds of a model's silence after which a reply is given up. 0: never."
    )
    AUDIT_LOG: bool = valve(False, "Log each tool call and command as one line of JSON.")
    DEBUG: bool = valve(False, "Log each message's route, summary decision and timings.")
    LOG_LEVEL: str = valve("error", "The runtime's own: none, error, warning, info, debug or all.")
    COPILOT_CLI_PATH: str = valve(
        "", "The runtime's executable. Blank: the variable of this name, else a download."
    )
    COPILOTSDK_CONFIG_DIR: str = valve("", "Folder for state. Blank: `DATA_DIR/.copilot`.")
    OPENWEBUI_SKILLS_SHARED_DIR: str = valve(
        "", "Skills on disk, under `shared/`. Blank: `DATA_DIR/cache/copilot-openwebui-skills`."
    )


class PersonalValves(ForgivingValves):
    GH_TOKEN: str = secret_valve("Your GitHub token: official models then use your own quota.")
    BYOK_BASE_URL: str = valve("", "Your own endpoint. It never receives the admin's key.")
    BYOK_API_KEY: str = secret_valve("Your own key.")

    BYOK_MODELS: str = valve(
        "", 'On your own key: the models to allow. The entry "My own model" runs the first.'
    )
    EXCLUDE_KEYWORDS: str = valve("", "More keywords of models to refuse.")
    REASONING_EFFORT: Literal["", "low", "medium", "high", "xhigh"] = valve(
        "", "Thinking depth for official models."
    )
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning. Unset, the admin decides.")

    BYOK_TYPE: Literal["", "openai", "anthropic", "azure"] = valve("", "Your endpoint's dialect.")
    BYOK_WIRE_API: Literal["", "completions", "responses"] = valve("", "Your OpenAI route.")
    BYOK_BEARER_TOKEN: str = secret_valve("Your bearer token, sent instead of the key.")
    BYOK_HEADERS: str = secret_valve("On your own key: extra request headers as JSON.")
    BYOK_AZURE_API_VERSION: str = valve("", "On your own Azure key: a dated `api-version`.")

    BUDGET: str = valve("", "What may be spent on your own key: `5 USD/day`, `1M tokens/month`.")
    BYOK_PRICES: str = valve("", "On your own key, US dollars per million tokens: `model=in/out`.")
    MAX_MULTIPLIER: float | None = valve(None, "A lower multiplier ceiling than the admin's.")
    MAX_PRICE: float | None = valve(None, "A lower price ceiling than the admin's.")

    INFINITE_SESSION: Literal["inherit", "on", "off"] = valve(
        "inherit", "Summarise long chats on official models. `on` needs your own token."
    )
    INFINITE_SESSION_BYOK: Literal["inherit", "on", "off"] = valve(
        "inherit", "Summarise long chats on BYOK models. `on` needs your own key."
    )
    COMPACTION_MODEL: str = valve("", "A model for your summaries. Blank: the admin's choice.")
    BYOK_CONTEXT_WINDOW: str = valve("", "On your own key: `32k`, or `model=size` pairs.")

    SESSION_MODE: Literal["autopilot", "interactive", "plan"] = valve(
        "autopilot", "How freely the agent acts. The admin's choice holds as well."
    )
    ENABLE_AGENT_TOOLS: bool = valve(True, "Turn off to withhold the agent's own tools.")
    ENABLE_OPENWEBUI_TOOLS: bool = valve(True, "Turn off to withhold Python and built-in tools.")
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Turn off to withhold OpenAPI tool servers.")
    ENABLE_MCP_SERVER: bool = valve(True, "Turn off to withhold MCP servers.")
    ENABLE_OPENWEBUI_SKILLS: bool = valve(True, "Turn off to withhold Open WebUI's skills.")
    DISABLED_SKILLS: str = valve("", "More skills to withhold.")
    AGENT_TEAM_TAG: str = valve("", "Your own team: workspace models with this tag.")
    AGENT_TEAM_MODEL_IDS: str = valve("", "Your own team: workspace models' ids, comma-separated.")
    AGENT_TEAM_LEADER: str = valve("", "The member that coordinates your team. Blank: the first.")

    DEBUG: bool = valve(False, "Log your messages' route, summary decision and timings.")
