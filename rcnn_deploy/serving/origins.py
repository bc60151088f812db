"""Keeping foreign web pages out.

A page from anywhere can have its visitor's browser post to this machine, which the Origin header
gives away. It can also point its own name at this machine (DNS rebinding) and so pass as our
origin. The Host header gives that away.
"""

import ipaddress
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def host_name(address: str) -> str:
    """The name in NAME, NAME:PORT or a URL, in lower case; "" if there is none."""
    with suppress(ValueError):
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    return ""


def guard(app: ASGIApp, names: Collection[str], any_host: bool) -> ASGIApp:
    """`app` for its own page and for programs. `names` are trusted as hosts and as origins."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        stranger = _stranger(Headers(scope=scope), names, any_host)
        if stranger is None:
            return await app(scope, receive, send)
        detail = f"{stranger} is refused. If that name is yours, serve with --allow-host NAME."
        await JSONResponse({"detail": detail}, 403)(scope, receive, send)

    return guarded


def _stranger(headers: Headers, names: Collection[str], any_host: bool) -> str | None:
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if not (any_host or host_name(host) in names or _cannot_be_rebound(host_name(host))):
        return f"The host {host:.200}"
    if (
        origin is None
        or origin.partition("://")[2].lower() == host.lower()
        # Only a browser can set this, and it holds where a proxy has replaced the host.
        or headers.get("sec-fetch-site") == "same-origin"
        or host_name(origin) in names
    ):
        return None
    return f"A request from the web page at {origin:.200}"


def _cannot_be_rebound(name: str) -> bool:
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return True
    return name.rpartition(".")[2] == "localhost"
