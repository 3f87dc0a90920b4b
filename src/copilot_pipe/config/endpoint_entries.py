"""An endpoint as it was typed: in the `BYOK_*` valves, or as an entry of `BYOK_ENDPOINTS`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, ValidationInfo, field_validator

from copilot_pipe.config.parsing import parameter_name, read_json, read_secret, tidy, unquoted
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.errors import PipeError, SettingError
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.core.languages.english import Say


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
        return any(
            read_secret(self.label(k), getattr(self, k)) for k in ("bearer_token", "api_key")
        )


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
            place = f"BYOK_ENDPOINTS #{number}"
            entries[place] = SettingError(Say.bad_endpoint_name, place, number=number)
    return entries
