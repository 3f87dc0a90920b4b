"""The one place where the settings of the admin, the model, the chat and the user are merged."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from yarl import URL

from copilot_pipe.config.amounts import Prices, read_prices
from copilot_pipe.config.endpoint_entries import EndpointEntry, read_named_entries
from copilot_pipe.config.overrides import MAX_USER_VALVE, Override, ParameterLayer, apply_layer
from copilot_pipe.config.parsing import (
    read_base_url,
    read_denied,
    read_list,
    read_value,
    tidy,
)
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.errors import PipeError, SettingError
from copilot_pipe.core.languages.english import Say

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
        host = read_value(self.admin.GH_HOST).lower() or str(GITHUB_COM)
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
        return read_denied(
            "EXCLUDE_KEYWORDS", f"{self.admin.EXCLUDE_KEYWORDS},{self.user.EXCLUDE_KEYWORDS}"
        )

    @property
    def disabled_skills(self) -> tuple[str, ...]:
        return read_denied(
            "DISABLED_SKILLS", f"{self.admin.DISABLED_SKILLS},{self.user.DISABLED_SKILLS}"
        )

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
