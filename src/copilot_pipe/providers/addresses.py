"""Where users' endpoints and commands may lead: to public addresses, and to listed hosts.

A name is looked up once, and every request goes to the addresses that were judged.
"""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from socket import AF_INET, AF_INET6
from socket import socket as new_socket

import aiohttp
from yarl import URL

from copilot_pipe.config.parsing import read_base_url, read_plain_list
from copilot_pipe.core.errors import AccessError, SettingError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.http import CONNECT_SECONDS
from copilot_pipe.providers.sources import Endpoint, Source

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


@dataclass(frozen=True)
class ListedHosts:
    """The names, addresses and networks in a valve. An entry without a port has every port."""

    hosts: tuple[URL, ...] = ()
    networks: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...] = ()

    @classmethod
    def read(cls, valve: str, text: str) -> ListedHosts:
        hosts, networks = [], []
        for entry in re.findall(r'[^\s"“”]+', " ".join(read_plain_list(valve, text))):
            try:
                networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                hosts.append(read_base_url(valve, entry if "//" in entry else f"http://{entry}"))
        return cls(tuple(hosts), tuple(networks))

    @property
    def entries(self) -> list[str]:
        names = (f"{one.host}:{one.explicit_port}".removesuffix(":None") for one in self.hosts)
        return [*names, *(str(network).removesuffix("/32") for network in self.networks)]

    def vouches_for(self, url: URL) -> bool:
        """The admin has listed this very name, wherever it leads."""
        return str(url.host).rstrip(".") in self._names_at(url)

    def covers(self, url: URL) -> bool:
        """Tell without a look-up, since a name that is looked up has left the server."""
        name = str(url.host).rstrip(".")
        with contextlib.suppress(ValueError):
            if any(ipaddress.ip_address(name) in network for network in self.networks):
                return True
        patterns = (one[1:] for one in self._names_at(url) if re.match(r"\*(\.|$)", one))
        return self.vouches_for(url) or name.endswith(tuple(patterns))

    def allows(self, url: URL, addresses: list[IPAddress]) -> bool:
        """A name without an address is refused too, so that nobody learns which names exist."""
        names = self._names_at(url)
        return bool(addresses) and all(
            is_public(one) or str(one) in names or any(one in net for net in self.networks)
            for one in addresses
        )

    def _names_at(self, url: URL) -> set[str]:
        at_port = (host for host in self.hosts if host.explicit_port in (None, url.port))
        return {str(host.host).rstrip(".") for host in at_port}


def sandbox_hosts(text: str) -> ListedHosts:
    """A path would read as a limit, while the whole host were open."""
    listed = ListedHosts.read("SANDBOX_HOSTS", text)
    for host in listed.hosts:
        if host.path != "/" or not re.fullmatch(r"\*|(\*\.)?[\w.:-]+", str(host.raw_host)):
            raise SettingError(
                Say.bad_hosts, "SANDBOX_HOSTS", value=f"{host.host}{host.path}"[:200]
            )
    return listed


def pinned_endpoint(endpoint: Endpoint, addresses: list[IPAddress], listed: str) -> Endpoint:
    """Raises unless users may reach all of these addresses."""
    hosts = ListedHosts.read("USER_ENDPOINT_HOSTS", listed)
    if hosts.vouches_for(endpoint.root):
        return replace(endpoint, addresses=None)
    if not hosts.allows(endpoint.root, addresses):
        raise AccessError(Say.private_endpoint, source=endpoint.label)
    return replace(endpoint, addresses=tuple(map(str, addresses)))


def address_guard(source: Source) -> list[aiohttp.ClientMiddlewareType]:
    if not isinstance(source, Endpoint) or source.addresses is None:
        return []
    refusal = AccessError(Say.private_endpoint, source=source.label)
    return [only_to(source.addresses, refusal, has_authorization="authorization" in source.headers)]


def only_to(
    addresses: Sequence[str], if_none: Exception, *, has_authorization: bool
) -> aiohttp.ClientMiddlewareType:
    """A proxy too is given the address in place of the name, so that it looks up nothing anew."""

    async def connect(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if not has_authorization:  # aiohttp adds one from the server's .netrc.
            request.headers.popall("authorization", None)
        request.server_hostname, failure = request.server_hostname or request.url.raw_host, if_none
        for address in addresses:
            request.url = request.url.with_host(address)
            try:
                return await send(request)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                failure = error
        raise failure

    return connect
