"""`rcnn-deploy doctor`."""

from __future__ import annotations

from dataclasses import asdict

from rcnn_deploy.cli.console import say, show_table
from rcnn_deploy.cli.options import JsonFile
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs


def command(json_file: JsonFile = None) -> None:
    """Check the installation, try CUDA, and give the fix for each fault."""
    from rcnn_deploy.inference.runtime.diagnosis import examine, versions

    check_outputs(report=json_file)
    installed, findings = versions(), examine()
    show_table("Versions", ["Part", "Version"], installed.items())
    rows = [(finding.topic, finding.status, finding.detail) for finding in findings]
    show_table("Checks", ["Check", "Result", "Detail"], rows)
    for finding in findings:
        if finding.fix:
            say(f"{finding.topic}: {finding.detail}. {finding.fix}")
    if json_file:
        write_json(json_file, {"versions": installed, "checks": [asdict(f) for f in findings]})
    if faults := [finding.topic for finding in findings if finding.status == "fault"]:
        raise CheckFailedError(f"Something is wrong with {' and '.join(faults)}; see above.")
