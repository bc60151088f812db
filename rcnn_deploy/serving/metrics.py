"""Prometheus metrics. No label holds a client's text, so their number is bounded."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rcnn_deploy.core.detections import Detections

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_BATCH_SIZES = (1, 2, 4, 8, 16)


class Metrics:
    def __init__(self) -> None:
        # Not the library's global one, which belongs to the program that calls us.
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "rcnn_requests", "Requests answered", ["route", "status"], registry=registry
        )
        self.predict_seconds = Histogram(
            "rcnn_predict_seconds", "From request to result", buckets=_SECONDS, registry=registry
        )
        self.model_seconds = Histogram(
            "rcnn_model_seconds", "One batch in the model", buckets=_SECONDS, registry=registry
        )
        self.batch_size = Histogram(
            "rcnn_batch_size", "Pictures in a batch", buckets=_BATCH_SIZES, registry=registry
        )
        self.queue = Gauge("rcnn_queue", "Requests held, from upload to answer", registry=registry)
        self._objects = Counter("rcnn_objects", "Objects found", ["class_name"], registry=registry)

    def count_objects(self, found: Detections) -> None:
        for name in found.class_name.tolist():
            self._objects.labels(name).inc()

    def watch(self, app: ASGIApp, routes: Collection[str]) -> ASGIApp:
        """`app`, with its answers counted."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            route, start = scope["path"] if scope["path"] in routes else "other", time.monotonic()

            async def counted(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.requests.labels(route, message["status"]).inc()
                    if (route, message["status"]) == ("/predict", 200):
                        self.predict_seconds.observe(time.monotonic() - start)
                await send(message)

            await app(scope, receive, counted)

        return watched
