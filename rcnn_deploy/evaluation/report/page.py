"""One self-contained page: no script, and nothing to fetch."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.files.outputs import check_file
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.reports import Caution
from rcnn_deploy.evaluation.errors.causes import CAUSES, LEAST_COST
from rcnn_deploy.evaluation.errors.comparison import Comparison, MarkedModel, on_equal_terms
from rcnn_deploy.evaluation.errors.verdict import comparison_summary, comparison_table
from rcnn_deploy.evaluation.report import charts
from rcnn_deploy.evaluation.report.close_ups import cause_examples, labels_to_check
from rcnn_deploy.evaluation.report.confusion import confusion_section
from rcnn_deploy.evaluation.report.examples import Examples
from rcnn_deploy.evaluation.report.markup import (
    Html,
    chip,
    section,
    short,
    table,
    tag,
    with_options,
)
from rcnn_deploy.evaluation.result import EvaluateResult
from rcnn_deploy.evaluation.wording import counted, percent, points, signed_points

MOST_CLASSES, MOST_COMPARED_CLASSES = 100, 15
# An earlier page is known by this start, so it must not change.
_START = (
    '<!DOCTYPE html>\n<html lang="en">\n<meta name="generator" content="rcnn-deploy evaluate">\n'
)
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
"""


def check_page(path: Path, inputs: Iterable[Path | str]) -> None:
    """Raise unless `path` can be written, and is new or an earlier page."""

    def is_page(earlier: Path) -> bool:
        with earlier.open("rb") as file:
            return file.read(len(_START)) == _START.encode()

    check_file(path, "report page", is_page, inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, as in --report {path.stem}.html.")


def write_page(
    path: Path,
    result: EvaluateResult,
    models: Sequence[MarkedModel],
    data: str,
    notes: Iterable[str],
    rendering: Rendering,
) -> None:
    """`models` are the model and, if `result` has a comparison, the other one."""
    errors, examples = result.errors, Examples(models[0], rendering)
    title = f"{short(models[0].name)} on {short(data)}"
    sections = {
        "causes": ("Causes", _causes(result)),
        "examples": ("Examples", cause_examples(examples, errors)),
        "threshold": ("Precision and recall", _curves(result)),
        "classes": ("Classes", _classes(result)),
        "confusion": ("Confusion", confusion_section(errors)),
        "photos": ("Worst photos", examples.worst(errors)),
        "labels": ("Labels to check", labels_to_check(examples, errors.suspect_labels)),
    }
    if result.comparison:
        compared = _comparison(result.comparison, models, examples)
        sections = {"comparison": ("Two models", compared), **sections}
    sizes = (result.images, "photo"), (result.objects, "object"), (len(result.by_class), "class")
    remarks = (
        tag("p", with_options(remark), class_="caution" if isinstance(remark, Caution) else "note")
        for remark in (*result.conclusions(), *notes, *result.remarks())
    )
    body = tag(
        "body",
        tag(
            "header",
            tag("h1", title),
            tag("p", " · ".join(counted(*size) for size in sizes), class_="lead"),
            tag("div", _headlines(result), class_="headlines"),
            remarks,
        ),
        tag("nav", (tag("a", name, href=f"#{anchor}") for anchor, (name, _) in sections.items())),
        tag("main", (content for _, content in sections.values())),
        tag(
            "footer",
            "Made by rcnn-deploy evaluate. Its manual's docs/bad-results.md goes on from here.",
        ),
        examples.gallery.pixels(),
    )
    style = Html(resources.files(__package__).joinpath("page.css").read_text("utf-8"))
    page = _START + _HEAD + tag("title", title) + tag("style", style) + body + "\n</html>\n"
    write_bytes(path, page.encode(errors="replace"))


def _headlines(result: EvaluateResult) -> Iterator[Html]:
    counts = result.errors.counts
    figures = [
        (
            f"{kind.title()} AP",
            points(result.ap(kind)),
            f"of 100; AP50 is {points(result.ap(kind, '50'))}",
        )
        for kind in reversed(result.kinds)
    ]
    predictions = counted(counts.correct + counts.false, "prediction")
    figures += [
        ("Precision", percent(counts.precision), f"{counts.correct:,} of {predictions} right"),
        (
            "Recall",
            percent(counts.recall),
            f"{counts.correct:,} of {counted(result.objects, 'object')} found",
        ),
    ]
    for name, value, detail in figures:
        yield tag("div", tag("span", name), tag("strong", value), tag("small", detail))


def _causes(result: EvaluateResult) -> Html:
    errors, causes = result.errors, {cause.key: cause for cause in CAUSES}
    rows = (
        [
            [
                tag(
                    "a",
                    chip(causes[key].name, key),
                    href=f"#{key}" if cost.ap >= LEAST_COST else None,
                ),
                tag("small", causes[key].meaning),
            ],
            tag("strong", points(cost.ap)),
            points(cost.ap50),
            f"{cost.mistakes:,}",
            with_options(causes[key].remedy),
        ]
        for key, cost in errors.causes.items()
    )
    columns = ["Cause", "AP lost", "AP50 lost", "Mistakes", "What to try"]
    return section(
        "causes",
        f"Where {points(1 - result.ap(errors.kind))} points of {errors.kind} AP are lost",
        "Average precision (AP) is 100 if every object is found, exactly, with nothing false "
        "scored above it. AP50 asks only that a prediction and its label overlap by half "
        "(an IoU of 0.5), so it forgives loose outlines. Both weigh every class alike, and take in "
        "low scores too. Mistakes are what you would see: they are counted at an IoU of 0.5 and "
        f"the model's score threshold of {errors.counts.threshold:g}, as are precision and recall.",
        charts.share_bar({key: cost.ap for key, cost in errors.causes.items()}, "large"),
        table(columns, rows, "causes stacking"),
    )


def _curves(result: EvaluateResult) -> Html:
    errors = result.errors
    sweep = errors.by_threshold
    marks = {f"model's {errors.counts.threshold:g}": errors.counts.threshold}
    if result.best_threshold not in (None, errors.counts.threshold):
        marks[f"best {result.best_threshold:g}"] = result.best_threshold or 0
    by_threshold = {
        "F1": [(c.threshold, c.f1) for c in sweep],
        "precision": [(c.threshold, c.precision) for c in sweep if c.precision is not None],
        "recall": [(c.threshold, c.recall) for c in sweep],
    }
    by_recall = {
        "IoU 0.5": charts.by_recall(errors.precision50),
        "IoU 0.75": charts.by_recall(errors.precision75),
    }
    return section(
        "threshold",
        "Precision and recall",
        "Precision is the share of predictions that are right, and recall the share of objects "
        "that are found. A higher score threshold trades recall for precision; F1 balances the "
        f"two. {result.threshold_advice()}",
        tag(
            "div",
            charts.line_chart("By threshold", "score threshold", by_threshold, marks),
            charts.line_chart("Precision by recall, mean of classes", "recall", by_recall),
            class_="columns",
        ),
    )


def _classes(result: EvaluateResult) -> Html:
    kind = result.errors.kind
    names = sorted(result.by_class, key=lambda name: result.by_class[name].ap(kind))
    rows = []
    for name in names[:MOST_CLASSES]:
        figures, errors = result.by_class[name], result.errors.by_class[name]
        rows.append(
            [
                short(name),
                f"{figures.objects:,}",
                tag("strong", points(figures.ap(kind))),
                points(figures.ap(kind, "50")),
                percent(errors.counts.precision),
                percent(errors.counts.recall),
                charts.sparkline(errors.precision50),
                charts.share_bar(errors.causes),
            ]
        )
    shared = ["Objects", f"{kind.title()} AP", "AP50"]
    limits = {"small": "under 32²", "medium": "32² to 96²", "large": "over 96²"}
    sizes = (
        [
            f"{size}, {limits[size]} pixels",
            f"{figures.objects:,}",
            tag("strong", points(figures.ap(kind))),
            points(figures.ap(kind, "50")),
        ]
        for size, figures in result.by_size.items()
    )
    return section(
        "classes",
        "Classes and sizes",
        "The weakest class comes first. A class with few objects scores high or low by chance."
        + f" These are {MOST_CLASSES}; --json has them all." * (len(names) > MOST_CLASSES),
        tag("p", chip("AP", "correct"), (chip(cause.name, cause.key) for cause in CAUSES)),
        table(
            ["Class", *shared, "Precision", "Recall", "Curve", "AP and what is lost"],
            rows,
            "classes stacking",
        ),
        table(["Size", *shared], sizes, "narrow"),
    )


def _comparison(comparison: Comparison, models: Sequence[MarkedModel], examples: Examples) -> Html:
    overall, sides = comparison_table(comparison), (comparison.model, comparison.other)
    columns = [short(column, 30) for column in overall.columns[1:]]
    first, second = ([f.ap(comparison.kind) for f in s.scores.by_class.values()] for s in sides)
    by_class = zip(comparison.model.scores.by_class, first, second, strict=True)
    rows = [
        [short(name), points(a), points(b), signed_points(a - b)]
        for name, a, b in sorted(by_class, key=lambda row: -abs(row[2] - row[1]))
    ]
    return section(
        "comparison",
        f"Against {short(comparison.other.name)}",
        f"{overall.title}. Each is at its own threshold. {comparison_summary(comparison)} The "
        f"other sections are about {short(comparison.model.name)} alone.",
        tag(
            "div",
            table(["Overall", *columns], overall.rows, "compared"),
            table(
                [f"{comparison.kind.title()} AP by class", *columns],
                rows[:MOST_COMPARED_CLASSES],
                "compared",
            ),
            class_="columns",
        ),
        tag(
            "p",
            chip("found by one alone, or outlined differently", "missed"),
            (chip(cause.name, cause.key) for cause in CAUSES[1:]),
        )
        if comparison.photos
        else None,
        examples.differing(comparison, on_equal_terms(*models)),
    )
