"""The service's routes."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.serving.detector import Detector, NotAnImageError
from rcnn_deploy.serving.metrics import Metrics
from rcnn_deploy.serving.schema import IMAGE_BODY, PROBLEMS, Model, Options, Prediction
from rcnn_deploy.serving.uploads import is_form, read_upload

# The other files in page/ are served under their own names.
_PAGES = {"index.html": "/", "docs.html": "/docs"}
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HOW_TO_SEND = "The body is an image file's own bytes, as from curl --data-binary @photo.jpg."
_CLIENT_LEFT = 499  # nginx's number. Only the metrics see it.


def make_app(model: Model, detector: Detector, metrics: Metrics) -> FastAPI:
    app = FastAPI(
        title="rcnn-deploy",
        version=metadata.version("rcnn-deploy"),
        docs_url=None,  # FastAPI's viewers load their scripts from other hosts, so /docs is ours.
        redoc_url=None,
        redirect_slashes=False,  # Behind a proxy, the redirect would name the wrong host.
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={RequestValidationError: _bad_query},
    )
    held = 0
    metrics.queue.set_function(lambda: held)

    @contextmanager
    def place_in_queue() -> Iterator[None]:
        nonlocal held
        if held >= model.limits.max_queue:
            detail = f"The service is busy, with {held} requests in its queue. Try again."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        held += 1
        try:
            yield
        finally:
            held -= 1

    @app.post(
        "/predict",
        response_model=Prediction,
        response_description="The picture's objects",
        responses=PROBLEMS,
        openapi_extra={"requestBody": IMAGE_BODY},
    )
    async def predict(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Find the objects in one image."""
        try:
            with place_in_queue():  # Taken before the body is read, so it bounds bodies too.
                answer = await _answer(request, options, detector, model.limits.max_megabytes)
            return Response(answer, media_type="application/json")
        except Exception as error:
            # An error and its future refer to each other, which would keep the picture in memory
            # until the garbage collector came by.
            traceback.clear_frames(error.__traceback__)
            return _explain(error, request)

    @app.get("/health", response_description='Always {"status": "ok"}')
    async def health() -> dict[str, str]:
        """Answers once the model is loaded, however full the queue is."""
        return {"status": "ok"}

    @app.get("/model", response_description="The model that is being served")
    async def describe() -> Model:
        """The model's classes and settings, and the service's limits."""
        return model

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        response_description="Text in Prometheus's format",
        name="metrics",
    )
    async def measure(request: Request) -> Response:
        """Counts and timings, for Prometheus."""
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.registry), media_type=kind)

    for file in (resources.files("rcnn_deploy.serving") / "page").iterdir():
        if kind := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = _PAGES.get(file.name, f"/{file.name}")
            app.add_route(path, _page_file(file, kind), include_in_schema=False)
    return app


async def _answer(request: Request, options: Options, detector: Detector, megabytes: float) -> str:
    work = asyncio.create_task(detector.answer(await read_upload(request, megabytes), options))
    # Once the body is read, the only message that can come says that the client has left.
    left = asyncio.ensure_future(request.receive())
    left.add_done_callback(lambda _: work.cancel())
    try:
        await asyncio.wait([work])
    finally:
        left.cancel()
    if work.cancelled():
        raise ClientDisconnect
    return work.result()


def _explain(error: Exception, request: Request) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, NotAnImageError) and not is_form(request):
        return JSONResponse({"detail": f"{error} {_HOW_TO_SEND}"}, 400)
    if isinstance(error, InputError):
        return JSONResponse({"detail": str(error)}, 400)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=_CLIENT_LEFT)
    logging.getLogger("rcnn_deploy").error("A prediction failed.", exc_info=error)
    return JSONResponse({"detail": "The model failed. The service's log has the cause."}, 500)


async def _bad_query(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    detail = (
        f"The query's {first['loc'][-1]!s:.100} can't be used: {first['msg']}. "
        f"The parameters are {', '.join(Options.model_fields)}."
    )
    return JSONResponse({"detail": detail}, 422)


def _page_file(file: Traversable, kind: str) -> Callable[[Request], Awaitable[Response]]:
    content = file.read_bytes()

    async def page_file(_: Request) -> Response:
        return Response(content, media_type=kind)

    return page_file
