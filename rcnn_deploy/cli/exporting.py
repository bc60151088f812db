"""What `export`, `verify`, `tune` and `demo` print of their checks."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from rcnn_deploy.cli.console import say, show_table
from rcnn_deploy.core.errors import require_extra

if TYPE_CHECKING:
    from rcnn_deploy.evaluation.agreement import Agreement
    from rcnn_deploy.exporting.proof.parity_report import ParityReport


def require_export_packages(job: str) -> None:
    require_extra("train", job, "tensorflow", "tf2onnx", "onnx_ir")
    require_extra("cpu", job, "onnxruntime")


class Narrator:
    """Prints each step and check, and keeps them for `--json`."""

    def __init__(self) -> None:
        self.report: dict[str, Any] = {}
        self._started = time.monotonic()

    def on_step(self, name: str) -> None:
        say(f"[{time.monotonic() - self._started:3.0f} s] {name}")

    def on_parity(self, report: ParityReport) -> None:
        self.report |= report.to_json()
        show_table(
            f"ONNX on {report.provider} against Keras",
            ("Stage", "Compared", "Error", "Limit", ""),
            (
                (stage, quantity, f"{error:.2g}", f"{limit:g}", "ok" if error <= limit else "FAILS")
                for (stage, quantity, limit, _), error in report.rows()
            ),
        )
        say(f"{report.objects} objects were matched in {report.images} images.")
        if report.forced:
            say("No image had an object, so these were forced by muting the background class.")
        if report.near_ties:
            say(f"Rounding tipped a near tie in {report.near_ties} batches; Keras followed suit.")

    def on_agreement(self, found: Agreement, photos: int) -> None:
        from rcnn_deploy.exporting.proof.gate import LEAST, shortfalls

        self.report |= {"passed": not shortfalls(found), "agreement": found.to_json()}
        show_table(
            f"Agreement with float32 on {photos} photos",
            ("Figure", "Value", "Least"),
            (
                (name, f"{value:.4g}", LEAST.get(name, ""))
                for name, value in found.to_json().items()
            ),
        )
