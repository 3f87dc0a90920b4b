"""Where a user's own endpoint may lead: to public addresses, and to hosts that the admin lists.

Its name is looked up once for a reply, and every request goes to the addresses that were judged.
"""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import re
from dataclasses import replace
from socket import AF_INET, AF_INET6
from socket import socket as new_socket

import aiohttp
from yarl import URL

from copilot_pipe.config.parsing import read_base_url, read_plain_list
from copilot_pipe.core.errors import AccessError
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


def pinned_endpoint(endpoint: Endpoint, addresses: list[IPAddress], listed: str) -> Endpoint:
    """Raises unless users may reach all of these addresses."""
    root, networks = endpoint.root, []
    for entry in re.findall(r'[^\s"“”]+', " ".join(read_plain_list("USER_ENDPOINT_HOSTS", listed))):
        try:
            networks.append(ipaddress.ip_network(entry, strict=False))
        except ValueError:
            host = read_base_url(
                "USER_ENDPOINT_HOSTS", entry if "//" in entry else f"http://{entry}"
            )
            if host.explicit_port not in (None, root.port):
                continue
            if host.host == root.host:
                return replace(endpoint, addresses=None)  # The admin vouches for the name.
            networks += (ipaddress.ip_network(a) for a in addresses if str(a) == host.host)
    # A name without an address gets the same answer, so that nobody learns which names exist.
    if not addresses or not all(is_public(a) or any(a in n for n in networks) for a in addresses):
        raise AccessError(Say.private_endpoint, source=endpoint.label)
    return replace(endpoint, addresses=tuple(map(str, addresses)))


def address_guard(source: Source) -> list[aiohttp.ClientMiddlewareType]:
    """A proxy too is given the address in place of the name, so that it looks up nothing anew."""
    if not isinstance(source, Endpoint) or (addresses := source.addresses) is None:
        return []

    async def connect(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if "authorization" not in source.headers:  # aiohttp adds one from the server's .netrc.
            request.headers.popall("authorization", None)
        request.server_hostname = source.root.raw_host
        failure: Exception = AccessError(Say.private_endpoint, source=source.label)
        for address in addresses:
            request.url = request.url.with_host(address)
            try:
                return await send(request)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                failure = error
        raise failure

    return [connect]
