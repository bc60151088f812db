"""What `bench` measured. The fields are the keys of its JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.profiling.profile import Cost, Profile
from rcnn_deploy.benchmark.timing import Latency
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.reports import Block, Caution, Report, Table

_ROWS_SHOWN = 10


@dataclass(frozen=True)
class Measurement:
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


@dataclass(frozen=True, repr=False)
class BenchResult(Report):
    machine: Machine
    images: int
    generated_images: bool
    skipped_images: tuple[str, ...]
    rounds: int
    warmup: int
    results: tuple[Measurement, ...]

    def label(self, result: Measurement) -> str:
        """The model's name, with the batch size and thread count where they aren't the default."""
        parts = [result.model]
        if any(other.batch != 1 for other in self.results):
            parts.append(f"batch {result.batch}")
        if result.threads:
            parts.append(f"{result.threads} thread{'s' if result.threads > 1 else ''}")
        return ", ".join(parts)

    @property
    def error(self) -> InputError | None:
        skipped = len(self.skipped_images)
        return InputError(f"Images that could not be used: {skipped}.") if skipped else None

    def blocks(self) -> Iterator[Block]:
        several = len(self.results) > 1
        totals, phases, processes = [], [], []
        for r in self.results:
            label, ms = self.label(r), r.image_ms
            figures = map(_figure, (ms.median, ms.p90, ms.p99, r.images_per_second))
            totals.append([label, *figures, *[f"{r.speedup:.2f}×"] * several])
            figures = map(_figure, (r.decode_ms, r.graph_ms, r.paste_ms))
            phases.append([label, *figures, f"{r.detections_per_image:.1f}"])
            figures = map(_figure, (r.load_ms, r.first_run_ms, r.peak_memory_mb))
            where = f"{r.provider.removesuffix('ExecutionProvider')}, {r.precision}"
            processes.append([label, *figures, where + ", by replay" * bool(r.replayed_share)])
        columns = ["model", "median", "p90", "p99", "images/s", *["speed"] * several]
        yield Table("Milliseconds for each image, from its file to pasted masks", columns, totals)
        columns = ["model", "decode", "graph", "paste", "objects/image"]
        yield Table("Median milliseconds by phase", columns, phases)
        columns = ["model", "load ms", "first run ms", "peak MB", "ran on"]
        yield Table("In a process of its own", columns, processes)
        for r in self.results:
            yield from _profile_blocks(self.label(r), r.profile) if r.profile else ()
        yield f"Images: {self.images}. Rounds: {self.rounds}, after {self.warmup} to warm up."
        yield str(self.machine)
        yield from map(Caution, dict.fromkeys(_caveats(self)))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _caveats(report: BenchResult) -> Iterable[str]:
    for reason in report.skipped_images:
        yield f"Skipped: {reason}"
    if report.generated_images:
        yield (
            "These are generated images, in which a model may find nothing; its mask head and "
            "pasting then cost less than on photos. Give --images DIR for real figures."
        )
    for result in report.results:
        if not result.detections_per_image and not report.generated_images:
            yield f"{result.model} found no objects, so images that hold some will take longer."
        if result.fixed_shape:
            _, height, width = result.fixed_shape
            yield f"{result.model} has a fixed shape, so it ran on {width}×{height} copies."
        if (share := result.replayed_share) is not None and share < 1:
            yield f"{result.model} needed the plain graph in {1 - share:.0%} of the runs."
        if nodes := result.cpu_nodes:
            names = listing(nodes, _ROWS_SHOWN)
            yield f"{result.model} fell back to the CPU for {names}. --json lists them all."


def _profile_blocks(label: str, profile: Profile) -> Iterator[Block]:
    total, peak = profile.total, profile.peak_gmac_per_second
    width = 5 if peak else 3

    def table(title: str, column: str, costs: Iterable[tuple[str, Cost]]) -> Table:
        rows = []
        for name, cost in costs:
            gmac = cost.fp32_gmac + cost.int8_gmac
            work = [_figure(gmac), f"{cost.share_of_peak:.0%}"] if gmac else ["", ""]
            rows.append([name, _figure(cost.ms), f"{cost.share_of_time:.1%}", *work][:width])
        return Table(
            f"{label}: {title}", [column, "ms", "of time", "GMAC", "of peak"][:width], rows
        )

    yield table("by stage", "stage", [*profile.by_stage.items(), ("total", profile.total)])
    yield table("slowest operators", "operator", list(profile.by_operator.items())[:_ROWS_SHOWN])
    yield table("slowest nodes", "node", list(profile.slowest_nodes.items())[:_ROWS_SHOWN])
    if peak is None:
        yield (
            "Each node ran alone here, and its time includes a launch, which replay saves. The "
            "stage called runtime is the nodes that onnxruntime adds.\n"
        )
        return
    yield (
        f"Each image takes {_figure(total.fp32_gmac)} GMAC (billion multiply-adds) in fp32 and "
        f"{_figure(total.int8_gmac)} in int8. This machine's matrix multiply peaks at "
        f"{_figure(peak.fp32)} and {_figure(peak.int8)} GMAC/s, so the graph runs at "
        f"{total.share_of_peak:.0%} of peak. The stage called runtime is the nodes that "
        "onnxruntime adds, such as changes of layout.\n"
    )


def _figure(value: float) -> str:
    """About three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"
