"""The service on a socket, in a thread of its own."""

import errno
import ipaddress
import os
import socket
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import uvicorn
from PIL.Image import DecompressionBombWarning

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.model import score_scale
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.serving.app import make_app
from rcnn_deploy.serving.connections import Connection, lingering
from rcnn_deploy.serving.detector import Detector
from rcnn_deploy.serving.metrics import Metrics
from rcnn_deploy.serving.origins import guard, host_name
from rcnn_deploy.serving.schema import Limits, Model

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Service:
    url: str
    port: int
    is_public: bool
    metrics: Metrics
    ended: Future[None]


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = socket.getaddrinfo(host.strip("[]"), port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"--host takes an address such as 127.0.0.1, not {host!r}.") from None
    except OSError as error:
        fix = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
        reason = os.strerror(error.errno or 0)
        raise InputError(
            f"Can't listen on {host}, port {port}: {reason}. Choose another {fix}."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, each answer can wait for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def running(
    predictor: Predictor, listener: socket.socket, limits: Limits, names: Sequence[str] = ()
) -> Iterator[Service]:
    """Serve until the block ends, and then finish the requests that have begun.

    names: those that clients may use, besides addresses and a private network's names.
    """
    # Errors name the model, and clients have no business with its folder.
    file_name = os.fsencode(predictor.session.name).rpartition(os.fsencode(os.sep))[2]
    predictor.session.name = file_name.decode(errors="replace")
    host, port = listener.getsockname()[:2]
    address, metrics = ipaddress.ip_address(host), Metrics()
    detector = Detector(predictor, limits.max_megapixels, metrics)
    app = make_app(_describe(predictor, limits), detector, metrics)
    guarded = guard(app, set(map(host_name, names)) - {""}, not address.is_loopback)
    routes = {getattr(route, "path", "") for route in app.routes}
    config = uvicorn.Config(
        lingering(metrics.watch(guarded, routes)),
        http=Connection,
        ws="none",
        loop="asyncio",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=list(_HEADERS.items()),
    )
    server = uvicorn.Server(config)
    shown = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
    with (
        # We have our own limit, and Python would remember each of these warnings for ever.
        warnings.catch_warnings(action="ignore", category=DecompressionBombWarning),
        closing(detector),
        # The caller's thread keeps its signals and, in a notebook, its own event loop.
        ThreadPoolExecutor(1, "rcnn-deploy-http") as thread,
    ):
        ended = thread.submit(server.run, [listener])
        try:
            yield Service(f"http://{shown}:{port}", port, not address.is_loopback, metrics, ended)
        finally:
            server.should_exit = True
            try:
                ended.result()
            except KeyboardInterrupt:  # The requests then end as if their clients had left.
                for connection in list(server.server_state.connections):
                    connection.loop.call_soon_threadsafe(connection.transport.abort)
                raise


def _describe(predictor: Predictor, limits: Limits) -> Model:
    spec, session, threshold = predictor.spec, predictor.session, predictor.score_threshold
    return Model(
        name=session.name,
        class_names=spec.class_names,
        masks=spec.masks,
        score_threshold=spec.score_threshold if threshold is None else threshold,
        max_detections=spec.max_detections,
        lowers_scores=score_scale(spec) < 1,
        fixed_shape=session.fixed_shape,
        precision=session.info.precision,
        device=session.where,
        batch_size=predictor.batch_size(),
        limits=limits,
    )
