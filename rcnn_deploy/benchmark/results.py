"""What `bench` measured. The fields are the keys of its JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.profiling.profile import Profile
from rcnn_deploy.benchmark.timing import Latency


@dataclass(frozen=True)
class Result:
    """One model at one batch size and thread count, from an image file to pasted masks."""

    model: str
    precision: str
    target: str
    fixed_shape: tuple[int, int, int] | None
    provider: str
    cpu_nodes: tuple[str, ...]  # those that fell back from a GPU, the heavy ones first
    replayed_share: float | None  # of the timed runs; None unless the file is one to replay
    batch: int
    threads: int | None  # None: onnxruntime's choice
    batch_ms: Latency
    image_ms: Latency  # a batch's time over its size
    # Medians for one image.
    decode_ms: float
    graph_ms: float
    paste_ms: float
    images_per_second: float
    speedup: float  # over the report's first result
    detections_per_image: float
    load_ms: float
    first_run_ms: float
    peak_memory_mb: float
    profile: Profile | None


@dataclass(frozen=True)
class Report:
    machine: Machine
    images: int
    generated_images: bool
    skipped_images: tuple[str, ...]
    rounds: int
    warmup: int
    results: tuple[Result, ...]

    def label(self, result: Result) -> str:
        """The model's name, with the batch size and thread count where they aren't the default."""
        parts = [result.model]
        if any(other.batch != 1 for other in self.results):
            parts.append(f"batch {result.batch}")
        if result.threads:
            parts.append(f"{result.threads} thread{'s' if result.threads > 1 else ''}")
        return ", ".join(parts)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
