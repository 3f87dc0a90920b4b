"""Endpoints: where a BYOK request goes, and with whose credentials."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from yarl import URL

from .errors import PipeError
from .request import Json
from .typed_input import (
    read_base_url,
    read_json,
    read_list,
    read_pairs,
    read_secret,
    read_switch,
    read_windows,
    tidy,
)
from .valves import AdminValves, PersonalValves

ENDPOINT_FIELDS = (
    *("type", "wire_api", "base_url", "api_key", "bearer_token", "headers"),
    *("models", "context_window", "azure_api_version"),
)
WIRE_PATHS = {"completions": "chat/completions", "responses": "responses", "anthropic": "messages"}


@dataclass(frozen=True)
class Endpoint:
    name: str  # blank for the one that the single-endpoint valves describe
    dialect: str
    wire: str
    root: URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    models: tuple[str, ...]
    windows: dict[str, int]
    azure_api_version: str
    compaction: bool | None
    is_users_own: bool

    @property
    def label(self) -> str:
        return self.name or self.root.host_port_subcomponent or ""

    @property
    def secrets(self) -> list[str]:
        values = [*self.headers.values(), *self.root.query.values()]
        return [value.removeprefix("Bearer ") for value in values]

    def url(self, path: str) -> URL:
        return self.root.joinpath(path, encoded=True).with_query(self.root.query)

    def inference_url(self, model: str) -> URL:
        path = WIRE_PATHS[self.wire]
        if self.dialect != "azure":
            return self.url(path)
        if not self.azure_api_version:
            return self.url(f"openai/v1/{path}").without_query_params("api-version")
        if self.wire == "completions":
            path = f"deployments/{quote(model, safe='')}/{path}"
        return self.url(f"openai/{path}").update_query({"api-version": self.azure_api_version})


def read_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    choice = tidy(str(value or choices[0])).lower()
    if choice not in choices:
        raise PipeError("bad_choice", name=name, value=value, choices=", ".join(choices))
    return choice


def field_text(value: object) -> str:
    """In JSON, a valve's comma-separated text may also be written as a list or an object."""
    if isinstance(value, dict):
        return "\n".join(f"{key}={item}" for key, item in value.items())
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")


def build_endpoint(fields: Json, name: str = "", *, is_users_own: bool = False) -> Endpoint:
    def label(key: str) -> str:
        return f"BYOK_ENDPOINTS ({name}: {key})" if name else f"BYOK_{key.upper()}"

    text = {key: field_text(fields.get(key)) for key in ENDPOINT_FIELDS}
    dialect = read_choice(label("type"), text["type"], ("openai", "anthropic", "azure"))
    wire = read_choice(label("wire_api"), text["wire_api"], ("completions", "responses"))
    root = read_base_url(label("base_url"), text["base_url"])
    if dialect == "anthropic":
        root = root.with_path(root.path.rstrip("/").removesuffix("/v1") + "/v1", keep_query=True)
    if dialect == "azure":
        root = root.with_path(re.sub(r"/openai(/.*)?$", "", root.path), keep_query=True)

    headers = {}
    if token := read_secret(label("bearer_token"), text["bearer_token"]):
        headers["authorization"] = f"Bearer {token}"
    elif key := read_secret(label("api_key"), text["api_key"]):
        header = {"anthropic": "x-api-key", "azure": "api-key"}.get(dialect)
        headers[header or "authorization"] = key if header else f"Bearer {key}"
    extra = read_pairs(label("headers"), fields.get("headers") or {})
    return Endpoint(
        name=name,
        dialect=dialect,
        wire="anthropic" if dialect == "anthropic" else wire,
        root=root,
        headers=headers | {header.lower(): value for header, value in extra.items()},
        models=read_list(text["models"]),
        windows=read_windows(label("context_window"), text["context_window"]),
        azure_api_version=tidy(text["azure_api_version"]) or root.query.get("api-version", ""),
        compaction=read_switch(label("infinite_session"), fields.get("infinite_session")),
        is_users_own=is_users_own,
    )


def filled_fields(valves: AdminValves | PersonalValves) -> Json:
    values = {key: getattr(valves, f"BYOK_{key.upper()}") for key in ENDPOINT_FIELDS}
    return {key: value for key, value in values.items() if tidy(value)}


def main_endpoint(admin: AdminValves, user: PersonalValves) -> Endpoint | None:
    """The admin's endpoint as this user's valves change it. Credentials are never mixed."""
    shared, own = filled_fields(admin), filled_fields(user)
    dialect = {key: (shared | own).get(key) for key in ("type", "wire_api")}
    if "base_url" in own:
        personal = build_endpoint(own | dialect, is_users_own=True)
        if "base_url" not in shared or personal.root != build_endpoint(shared).root:
            if not admin.ALLOW_USER_ENDPOINTS:
                raise PipeError("user_endpoints_off")
            return personal
    if "base_url" not in shared:
        return None
    if own.keys() & {"api_key", "bearer_token"}:
        kept = shared.keys() & {"base_url", "context_window", "azure_api_version"}
        return build_endpoint({key: shared[key] for key in kept} | own | dialect, is_users_own=True)
    return build_endpoint(shared | dialect)


def named_endpoint_fields(admin: AdminValves) -> dict[str, Json]:
    """Unbuilt, so that a mistake in one endpoint leaves the others working."""
    listed = read_json("BYOK_ENDPOINTS", admin.BYOK_ENDPOINTS) if tidy(admin.BYOK_ENDPOINTS) else []
    named: dict[str, Json] = {}
    for entry in listed if isinstance(listed, list) else [listed]:
        pairs = entry.items() if isinstance(entry, dict) else ()
        fields = {key.strip().lower().removeprefix("byok_"): value for key, value in pairs}
        name = tidy(str(fields.pop("name", None) or "")).lower()
        if not re.fullmatch(r"[\w .-]+", name) or name in named:
            raise PipeError("bad_endpoint_name")
        if unknown := fields.keys() - {*ENDPOINT_FIELDS, "infinite_session"}:
            choices = ", ".join(("name", *ENDPOINT_FIELDS, "infinite_session"))
            raise PipeError(
                "bad_choice", name="BYOK_ENDPOINTS", value=min(unknown), choices=choices
            )
        named[name] = fields
    return named
