"""Reading a request's image, within limits on its bytes and on the time that it takes."""

import asyncio
import io
import sys
from collections.abc import AsyncGenerator

from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from rcnn_deploy.serving.schema import Options

# How long a client may keep the service waiting.
PATIENCE_SECONDS = 10.0
LEAST_BYTES_A_SECOND = 20_000


class _FormParser(MultiPartParser):
    spool_max_size = sys.maxsize  # The body is bounded, and a container may have no disk to write.


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_upload(request: Request, megabytes: float) -> bytes:
    """The body or, if that is a multipart form, its one file."""
    chunks = _bounded(request, megabytes)
    if is_form(request):
        return await _file_in_form(request, chunks)
    with io.BytesIO() as body:
        async for chunk in chunks:
            body.write(chunk)
        return body.getvalue()


async def _bounded(request: Request, megabytes: float) -> AsyncGenerator[bytes, None]:
    declared, received = int(request.headers.get("content-length", 0)), 0
    stream, now = request.stream(), asyncio.get_running_loop().time
    deadline = now() + PATIENCE_SECONDS
    while max(declared, received) <= megabytes * 1e6:
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(stream)
        except StopAsyncIteration:
            return
        except TimeoutError:
            raise HTTPException(
                408, f"The body stopped, or came too slowly, after {received:,} bytes."
            ) from None
        received += len(chunk)
        # Bytes buy time, but it can't be saved up: both a trickle and a stall run out of it.
        deadline = min(deadline + len(chunk) / LEAST_BYTES_A_SECOND, now() + PATIENCE_SECONDS)
        yield chunk
    raise HTTPException(
        413,
        f"The body is too large; the limit is {megabytes:g} MB. Send a smaller file, or serve "
        "with a higher --max-megabytes.",
    )


async def _file_in_form(request: Request, chunks: AsyncGenerator[bytes, None]) -> bytes:
    try:
        form = await _FormParser(request.headers, chunks, max_files=1, max_fields=32).parse()
    except (MultiPartException, FormParserError) as error:
        raise HTTPException(400, f"The form can't be read: {error}") from None
    if misplaced := sorted(form.keys() & Options.model_fields):
        raise HTTPException(400, f"{misplaced[0]} belongs in the URL's query, not in the form.")
    for _, part in form.multi_items():
        if not isinstance(part, str):
            with part.file as file:
                return file.read()
    raise HTTPException(
        400,
        "The form holds no file, or is cut short. Attach the image, as curl does with "
        "-F file=@photo.jpg.",
    )
