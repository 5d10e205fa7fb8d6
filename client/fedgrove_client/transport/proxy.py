"""The proxy through which a site dials its coordinator.

httpx can read the environment itself, but it fails on an IPv6 range in NO_PROXY, reads no range as
one, and fails on a setting for other traffic that it does not understand.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import httpx

from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import Invite


def proxy_for(invite: Invite) -> httpx.Proxy | None:
    """Return the proxy from HTTPS_PROXY, or else ALL_PROXY, or the settings of Windows or macOS."""
    settings = getproxies()
    url = settings.get("https") or settings.get("all")
    if not url or _is_exempt(invite, settings.get("no", "")):
        return None
    try:
        return httpx.Proxy(url if "://" in url else f"http://{url}")
    except (ValueError, httpx.InvalidURL):
        variable = "HTTPS_PROXY" if settings.get("https") else "ALL_PROXY"
        raise UserError(
            f"{variable} names no proxy that fedgrove can use. Give it as http://HOST:PORT, "
            "or as socks5://HOST:PORT."
        ) from None


def _is_exempt(invite: Invite, no_proxy: str) -> bool:
    for entry in map(str.strip, no_proxy.split(",")):
        with suppress(ValueError):
            if entry == "*" or ip_address(invite.host) in ip_network(entry.strip("[]"), False):
                return True
    return bool(proxy_bypass(invite.address))
