"""Speed against AP, for every model that the search tried."""

from matplotlib.figure import Figure

from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.tuning.proxy import allowed_fall
from rcnn_deploy.tuning.result import TuneResult

STYLES = {
    "chosen": {"marker": "*", "color": "tab:green", "s": 220},
    "kept": {"marker": "o", "color": "tab:blue"},
    "not kept": {"marker": "x", "color": "tab:red"},
}


def plot_trials(result: TuneResult) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    original = result.trials[0].verdict
    kind, allowed = "Box" if original.mask_ap is None else "Mask", result.budget
    basis = "on the search's images"
    if result.unsteadiness:
        allowed = allowed_fall(result.budget, result.unsteadiness[kind.lower()])
        basis = "against the original's objects"
    axes.axhline(original.ap - allowed, color="grey", linestyle="--", label="budget")
    axes.set(xlabel="Times as fast as the original", ylabel=f"{kind} AP {basis}")
    unlabelled = set(STYLES)
    for trial in result.trials:
        kind = trial.outcome if trial.outcome in STYLES else "not kept"
        point = (trial.speedup, trial.verdict.ap)
        axes.scatter(*point, label=kind if kind in unlabelled else None, **STYLES[kind])  # type: ignore[arg-type]
        # Steeply, since the steps that lose nothing crowd along one level line.
        axes.annotate(trial.name, point, (2, 7), textcoords="offset points", size=8, rotation=65)
        unlabelled.discard(kind)
    axes.margins(0.1, 0.3)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_path(result.plot) as partial:
        figure.savefig(partial, dpi=110)
