"""Keeping foreign web pages out.

A page from anywhere can have its visitor's browser post to this machine, which the Origin header
gives away. It can also point its own name at this machine (DNS rebinding) and so pass as our
origin. The Host header gives that away: it must be a name that no stranger can own.
"""

import ipaddress
import re
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# The public DNS has none of these. Kubernetes names a service NAME.NAMESPACE.svc, with or without
# .cluster.local, and Docker names its host host.docker.internal.
_PRIVATE_DOMAINS = (".local", ".internal", ".home.arpa", ".lan", ".svc")


def host_name(address: str) -> str:
    """The name in NAME, NAME:PORT or a URL, in lower case; "" if there is none."""
    with suppress(ValueError):
        name = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return name.removesuffix(".")  # A full name may end with the root's dot.
    return ""


def guard(app: ASGIApp, names: Collection[str], is_public: bool) -> ASGIApp:
    """`app` for its own page and for programs. `names` are trusted as hosts and as origins.

    is_public: other machines can connect, so the names that a private network gives are hosts too.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Headers(scope=scope), names, is_public)
        if refusal is None:
            return await app(scope, receive, send)
        await JSONResponse({"detail": refusal}, 403)(scope, receive, send)

    return guarded


def _refusal(headers: Headers, names: Collection[str], is_public: bool) -> str | None:
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    name = host_name(host)
    if not (name in names or _is_fixed(name) or (is_public and _is_private(name))):
        return f"The host {host:.200} is refused. {_how_to_allow(name)}"
    if (
        origin is None
        or origin.partition("://")[2].lower() == host.lower()
        # Only a browser can set this, and it holds where a proxy has replaced the host.
        or headers.get("sec-fetch-site") == "same-origin"
        or host_name(origin) in names
    ):
        return None
    fix = _how_to_allow(host_name(origin))
    return f"A request from the web page at {origin:.200} is refused. {fix}"


def _how_to_allow(name: str) -> str:
    """The user may paste this into a shell, so it repeats only what is plainly a name."""
    shown = name if re.fullmatch(r"\w[\w.-]{0,252}", name, re.ASCII) else "NAME"
    return f"If that name is yours, serve with --allow-host {shown}"


def _is_fixed(name: str) -> bool:
    """Whether it means one machine without asking a name server."""
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return True
    return name.rpartition(".")[2] == "localhost"


def _is_private(name: str) -> bool:
    """Whether only the user's own network can give it out, as it does a container's one word."""
    # Docker also gives CONTAINER.NETWORK, and no public domain ends like Compose's shop_default.
    is_in_network = "_" in name.rpartition(".")[2]
    return bool(name) and ("." not in name or is_in_network or name.endswith(_PRIVATE_DOMAINS))
