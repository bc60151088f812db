"""How connections end: never before the client can read its answer, and never too late."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from rcnn_deploy.serving import uploads


class Connection(H11Protocol):
    """uvicorn alone would wait for ever for a request's headers, or for its answer to be read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._check.cancel()
        super().connection_lost(exc)

    def eof_received(self) -> None:
        if self.cycle and self.cycle.more_body and not self.cycle.response_started:
            self.cycle.disconnected = True
            self.send_400_response('{"detail": "The body is truncated. Send it again."}')

    def _wait(self) -> tuple[object, int] | None:
        """Tells one wait for the client from the next. None while it is our turn."""
        unread = self.transport.get_write_buffer_size()
        if self.cycle and not self.cycle.response_complete and not unread:
            return None
        return self.cycle, unread

    def _check_later(self) -> None:
        self._check = self.loop.call_later(uploads.PATIENCE_SECONDS, self._drop_if, self._wait())

    def _drop_if(self, earlier: tuple[object, int] | None) -> None:
        if earlier is not None and earlier == self._wait():
            self.transport.abort()
        else:
            self._check_later()


def lingering(app: ASGIApp) -> ASGIApp:
    """`app`, with the rest of a refused body read and dropped after the refusal has been sent.

    Closing a socket that has unread bytes resets it, and many clients read nothing until they have
    sent everything. They would see a broken pipe where we sent a 413 or a 503.
    """

    async def lingers(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_sending = "content-length" in headers or "transfer-encoding" in headers

        async def read() -> Message:
            nonlocal is_sending
            message = await receive()
            is_sending = message.get("more_body", False)
            return message

        async def write(message: Message) -> None:
            if is_sending and message["type"] == "http.response.body":
                await send({**message, "more_body": True})
            else:
                await send(message)

        await app(scope, read, write)
        if is_sending:
            with suppress(TimeoutError):
                async with asyncio.timeout(uploads.PATIENCE_SECONDS):
                    while is_sending:
                        await read()
            await send({"type": "http.response.body"})

    return lingers
