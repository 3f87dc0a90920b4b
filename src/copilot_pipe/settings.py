"""Settings: the one place where the admin's, the workspace model's and the user's are merged."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from .endpoints import Endpoint, build_endpoint, main_endpoint, named_endpoint_fields
from .host import WorkspaceModel, host_data_dir, host_env, host_workspace_model
from .request import ChatRequest
from .typed_input import read_list, read_secret, tidy
from .valves import AdminValves, PersonalValves

STATE_VERSION = 1
UPSTREAM_DATA_DIR = "/app/backend/data"


def parameter_name(key: str) -> str:
    return tidy(key).lower().replace("-", "_").replace(" ", "_")


def folder_valve(value: str, default: str) -> Path:
    """Upstream stored its Docker paths as values, also on hosts that are not in Docker."""
    text = value.strip().rstrip("/")
    if text in ("", f"{UPSTREAM_DATA_DIR}/{default}"):
        text = default
    return host_data_dir() / Path(text).expanduser()


@dataclass(frozen=True, repr=False)
class Settings:
    admin: AdminValves
    user: PersonalValves = field(default_factory=PersonalValves)
    workspace_model: WorkspaceModel | None = None

    @property
    def github_token(self) -> str:
        own = read_secret("GH_TOKEN", self.user.GH_TOKEN)
        return own or read_secret("GH_TOKEN", self.admin.GH_TOKEN)

    @property
    def has_own_github_token(self) -> bool:
        return bool(tidy(self.user.GH_TOKEN))

    @property
    def max_multiplier(self) -> float:
        ceilings = (self.admin.MAX_MULTIPLIER, self.user.MAX_MULTIPLIER)
        return min(ceiling for ceiling in ceilings if ceiling is not None)

    @property
    def excluded_keywords(self) -> tuple[str, ...]:
        return read_list(f"{self.admin.EXCLUDE_KEYWORDS},{self.user.EXCLUDE_KEYWORDS}".lower())

    @property
    def disabled_skills(self) -> tuple[str, ...]:
        return read_list(f"{self.admin.DISABLED_SKILLS},{self.user.DISABLED_SKILLS}".lower())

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
    def pipe_dir(self) -> Path:
        return folder_valve(self.admin.COPILOTSDK_CONFIG_DIR, ".copilot") / "pipe"

    @property
    def state_dir(self) -> Path:
        return self.pipe_dir / f"v{STATE_VERSION}"

    @property
    def skills_dir(self) -> Path:
        default = "cache/copilot-openwebui-skills"
        return folder_valve(self.admin.OPENWEBUI_SKILLS_SHARED_DIR, default) / "shared"

    def allows(self, switch: str) -> bool:
        """A user can narrow an ENABLE_* valve, not widen it."""
        return bool(getattr(self.admin, switch) and getattr(self.user, switch))

    def endpoint(self, name: str) -> Endpoint | None:
        if not name:
            return main_endpoint(self.admin, self.user)
        fields = named_endpoint_fields(self.admin).get(name)
        return None if fields is None else build_endpoint(fields, name)


async def load_settings(admin: AdminValves, request: ChatRequest) -> Settings:
    # The host copies a workspace model's parameters into the body, so most chats need no query.
    overridden = any(parameter_name(key).startswith("infinite_session") for key in request.body)
    return Settings(
        admin,
        request.user.get("valves") or PersonalValves(),
        await host_workspace_model(request) if overridden and host_env() else None,
    )
