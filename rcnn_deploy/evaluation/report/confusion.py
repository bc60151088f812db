"""The confusion matrix. Its cells have the colours of the causes, and add up to their mistakes."""

from collections import Counter
from collections.abc import Sequence

from rcnn_deploy.evaluation.errors.analysis import Confusion, Errors
from rcnn_deploy.evaluation.errors.causes import CAUSES, LEAST_COST
from rcnn_deploy.evaluation.report.markup import Html, section, short, table, tag
from rcnn_deploy.evaluation.wording import points

MOST_MATRIX_CLASSES = 20
_MOST_COLUMNS_ON_A_PHONE, _MOST_LEVEL_HEADINGS = 3, 7

# A row or a column: a class, or else None and the cause of having no class on that side.
_Line = tuple[str | None, str | None]
_OTHERS: _Line = (None, None)


def confusion_section(errors: Errors) -> Html:
    wrong, extra = errors.causes["wrong_class"], sum(cell.extra for cell in errors.confusion)
    how_many = {0: "no prediction has", 1: "1 prediction has"}.get(
        wrong.mistakes, f"{wrong.mistakes:,} predictions have"
    )
    explanation = (
        "A row is a labelled class, and its cells are what the model made of those objects. The "
        "colours are those of the causes. The last rows hold the other false predictions, and a "
        "poor outline counts both there and in its object's row. "
        f"At the model's threshold, {how_many} the wrong class."
    )
    if extra:
        explanation += (
            f" For {extra:,}, the object has another prediction too, or is of a class that "
            "the model lacks, so a row can add up to more than its objects."
        )
    if not wrong.mistakes and wrong.ap >= LEAST_COST:
        explanation += f" The {points(wrong.ap)} points that this cause costs are at lower scores."
    return section("confusion", "Confusion matrix", explanation, _matrix(errors.confusion))


def _matrix(cells: Sequence[Confusion]) -> Html:
    """The classes with the most mix-ups get a row; the rest share one, and are put last."""
    mixed, seen = Counter[str](), Counter[str]()
    for cell in cells:
        for name in filter(None, (cell.labelled_as, cell.predicted_as)):
            seen[name] += cell.count
            mixed[name] += cell.causes.get("wrong_class", 0)
    ranked = sorted(seen, key=lambda name: (-mixed[name], -seen[name]))
    shown = sorted(ranked[:MOST_MATRIX_CLASSES], key=lambda name: -seen[name])
    titles: dict[_Line, str] = {(name, None): short(name, 30) for name in shown}
    titles[_OTHERS] = f"({len(ranked) - len(shown):,} others)"
    titles |= {(None, cause.key): f"({cause.name})" for cause in CAUSES}

    def line(name: str | None, cause: str) -> _Line:
        return (None, cause) if name is None else (name, None) if name in shown else _OTHERS

    squares: dict[tuple[_Line, _Line], Counter[str]] = {}
    totals = Counter[_Line]()
    for cell in cells:
        for cause, count in (cell.causes or {"correct": cell.count}).items():
            row, column = line(cell.labelled_as, cause), line(cell.predicted_as, cause)
            squares.setdefault((row, column), Counter())[cause] += count
            totals[row] += count

    def square(row: _Line, column: _Line) -> list[Html]:
        """Only where the other classes meet themselves does a square have two colours."""
        return [
            tag("span", f"{n:,}", class_=cause, style=f"--share:{12 + 58 * n / totals[row]:.0f}%")
            for cause, n in squares.get((row, column), {}).items()
        ]

    used = {column for _, column in squares}
    columns = [each for each in titles if each in used or each[0]]
    styles = " stacking" * (len(columns) > _MOST_COLUMNS_ON_A_PHONE)
    return table(
        ["Labelled ↓ Predicted →", *(titles[column] for column in columns)],
        ([titles[row], *(square(row, c) for c in columns)] for row in titles if totals[row]),
        "matrix" + styles + " upright" * (len(columns) > _MOST_LEVEL_HEADINGS),
    )
