"""`doctor`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.reports import Block, Report, Table
from rcnn_deploy.inference.runtime.diagnosis import Finding, examine, versions
from rcnn_deploy.jobs.calling import AnyPath, job, optional_path


@dataclass(frozen=True, repr=False)
class DoctorResult(Report):
    versions: dict[str, str]
    checks: Sequence[Finding]

    def blocks(self) -> Iterator[Block]:
        yield Table("Versions", ["Part", "Version"], self.versions.items())
        rows = [(check.topic, check.status, check.detail) for check in self.checks]
        yield Table("Checks", ["Check", "Result", "Detail"], rows)
        yield from (f"{c.topic}: {c.detail}. {c.fix}" for c in self.checks if c.fix)

    @property
    def error(self) -> CheckFailedError | None:
        faults = " and ".join(check.topic for check in self.checks if check.status == "fault")
        return CheckFailedError(f"Something is wrong with {faults}; see above.") if faults else None


@job
def doctor(*, json: AnyPath | None = None) -> DoctorResult:
    """Check the installation, try CUDA, and give the fix for each fault."""
    json = optional_path(json)
    check_outputs(report=json)
    result = DoctorResult(versions(), examine())
    if json:
        write_json(json, asdict(result))
    return result
