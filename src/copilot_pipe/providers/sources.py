"""Sources of models: where a request goes, with which credential, and so who pays."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from yarl import URL

from copilot_pipe.config.endpoint_entries import HostConnection
from copilot_pipe.core.json_values import digest_of

WireName = Literal["completions", "responses", "anthropic", "ollama"]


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
    name: str  # The endpoint of BYOK_BASE_URL has no name.
    dialect: str  # A key of DIALECTS.
    wire: WireName
    root: URL = field(repr=False)
    # The headers hold the credential, and templates that are yet to be filled.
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


Source = CopilotAccount | Endpoint


def header_secrets(headers: dict[str, str]) -> list[str]:
    return [value.removeprefix("Bearer ") for value in headers.values()]
