"""`serve`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rcnn_deploy.checkpoints.opening import refuse_checkpoint
from rcnn_deploy.core.errors import require_extra
from rcnn_deploy.core.images import MAX_IMAGE_PIXELS
from rcnn_deploy.core.interrupts import stop_on_signals
from rcnn_deploy.core.pictures.channels import ChannelChoice
from rcnn_deploy.core.progress import Progress, note, warn
from rcnn_deploy.core.reports import Block, Report
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.jobs.calling import AnyPath, Count, as_list, job
from rcnn_deploy.serving.schema import Limits


@dataclass(frozen=True, repr=False)
class ServeResult(Report):
    url: str
    pictures: int

    def blocks(self) -> Iterator[Block]:
        yield f"Stopped. Pictures answered: {self.pictures:,}."


@job
def serve(
    model: AnyPath,
    *,
    host: str = "127.0.0.1",
    port: Annotated[int, Field(ge=0, le=65535)] = 8000,
    allow_host: Sequence[str] | str | None = None,
    score_threshold: float | None = None,
    tile: str | int = "auto",
    channels: ChannelChoice = None,
    device: str = "auto",
    threads: int | None = None,
    max_megabytes: Annotated[float, Field(gt=0, le=2000)] = 32,
    max_megapixels: Annotated[float, Field(gt=0, le=MAX_IMAGE_PIXELS // 10**6)] = 64,
    max_queue: Count = 32,
    progress: Progress = False,
) -> ServeResult:
    """Answer images over HTTP, with a page to try them on.

    It returns after Ctrl-C or SIGTERM, once the requests that have begun are answered. When it is
    ready, `progress` gets a note whose `values` hold the `port`.
    """
    require_extra("serve", "Serving", "fastapi", "uvicorn", "prometheus_client", "python_multipart")
    from rcnn_deploy.serving.server import listen, running

    refuse_checkpoint(Path(model))
    limits = Limits(max_megabytes=max_megabytes, max_megapixels=max_megapixels, max_queue=max_queue)
    with listen(host, port) as listener:  # A busy port is told before a slow load.
        predictor = Predictor(
            model, device, threads, score_threshold, tile, capture_any_time=True, channels=channels
        )
        with (
            stop_on_signals(even_if_ignored=True) as stop,
            running(predictor, listener, limits, as_list(allow_host)) as service,
        ):
            where = f"on {predictor.session.where} at {service.url}"
            note(f"Serving {model} {where}. Press Ctrl-C to stop.", port=service.port)
            if service.is_public:
                warn("Whoever can reach this port can use the model: there is no login and no TLS.")
            while not (stop.is_set() or service.ended.done()):
                wait([service.ended], timeout=0.1)
    pictures = service.metrics.registry.get_sample_value("rcnn_predict_seconds_count")
    return ServeResult(service.url, int(pictures or 0))
