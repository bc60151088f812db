"""Time each command and Python call on small and large inputs, in one source tree or in two.

python -m benchmarks.speed.commands --against ../older-checkout
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.environments import HERE, ROOT, positive, run_script, run_step
from benchmarks.harness.systems import require_test_data
from benchmarks.speed.command_cases import CASES, Case
from benchmarks.speed.command_inputs import Inputs, python_in
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.timing import speedup
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, err, print_blocks

TIMER = Path(__file__).with_name("command_timer.py")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_memory_mb: float


def run_once(case: Case, tree: Path, paths: dict[str, Path]) -> Cost:
    """In a new process and an empty folder, with a cache of its own that starts empty."""
    with tempfile.TemporaryDirectory(prefix="rcnn-deploy-") as folder:
        result = Path(folder, "cost.json")
        python_in(tree, Path(folder), TIMER, result, *case.arguments(paths))
        return Cost(*json.loads(result.read_text()))


def measure(
    case: Case, trees: dict[str, Path], inputs: Inputs, rounds: int, seconds: float
) -> dict[str, list[Cost]]:
    """The trees take turns, and each round starts with another, until either limit is reached."""
    paths = {name: inputs.path(name) for name in case.inputs}
    costs: dict[str, list[Cost]] = {name: [] for name in trees}
    for index in range(rounds):
        for name in list(trees)[:: -1 if index % 2 else 1]:
            costs[name].append(run_once(case, trees[name], paths))
        if sum(cost.seconds for each in costs.values() for cost in each) > seconds:
            break
    return costs


def summarise(costs: dict[str, list[Cost]]) -> dict[str, dict[str, float]]:
    """Each tree's medians and, with two trees, the median of the ratios within rounds."""
    columns = {name: list(zip(*each, strict=True)) for name, each in costs.items()}
    row = {
        name: dict(zip(Cost._fields, map(statistics.median, each), strict=True))
        | {"rounds": len(costs[name])}
        for name, each in columns.items()
    }
    if "against" in costs:
        ratios = map(speedup, columns["against"], columns["this"])
        row["gain"] = dict(zip(Cost._fields, ratios, strict=True))
    return row


def table(rows: dict[str, dict[str, dict[str, float]]]) -> Table:
    def cell(row: dict[str, dict[str, float]], key: str) -> str:
        form = ",.0f" if key == "peak_memory_mb" else ".3g"
        this = f"{row['this'][key]:{form}}"
        if "against" not in row:
            return this
        return f"{row['against'][key]:{form}} → {this} ({row['gain'][key]:.1f}×)"

    cells = ([name, *(cell(row, key) for key in Cost._fields)] for name, row in rows.items())
    return Table("Medians", ["case", "seconds", "CPU seconds", "peak MB"], cells)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--against", type=Path, metavar="TREE", help="an older checkout to compare with")
    add("--only", default="", metavar="REGEX", help=f"choose among: {', '.join(CASES)}")
    add("--rounds", type=positive, default=5, help="the most runs of a case in each tree")
    add("--seconds", type=float, default=10, help="start no new round of a case after this long")
    add("--work", type=Path, default=HERE / ".envs/work/commands", help="keeps the inputs")
    add("--json", type=Path, default=HERE / "results/commands.json")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    require_test_data()
    cases = {name: case for name, case in CASES.items() if re.search(arguments.only, name)}
    if not cases:
        raise InputError(f"No case matches {arguments.only}. --help lists them.")
    trees = {"this": ROOT}
    if arguments.against:
        trees["against"] = arguments.against.resolve()
    for tree in trees.values():
        if not (tree / "rcnn_deploy/__main__.py").exists():
            raise InputError(f"{tree} is not a checkout of rcnn-deploy.")
        run_step(f"Compiling {tree}", sys.executable, "-m", "compileall", tree / "rcnn_deploy")

    # The older tree makes the models, since it may refuse the newer one's.
    inputs = Inputs(arguments.work.resolve(), trees.get("against", ROOT))
    machine, rows = Machine.describe(), {}
    for name, case in cases.items():
        rows[name] = summarise(measure(case, trees, inputs, arguments.rounds, arguments.seconds))
        err.print(f"{name}: {rows[name]['this']['seconds']:.3g} s")
        write_json(arguments.json, {"machine": asdict(machine), "cases": rows})
    print_blocks(table(rows), str(machine), f"Wrote {arguments.json}")


if __name__ == "__main__":
    run_script(main)
