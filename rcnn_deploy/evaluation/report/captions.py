"""What a picture says about its outlines, without being pointed at.

Where there is room, each mistake has its class and score written on it. In a crowded picture it
has only its class's number, and a key under the picture says the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from unicodedata import east_asian_width

import numpy as np

from rcnn_deploy.evaluation.report.markup import Content, Html, chip, short, tag
from rcnn_deploy.evaluation.report.shapes import Shape

_MOST_CAPTIONS, _MOST_NUMBERS, _MOST_SCORES, _MOST_CLASSES = 8, 60, 3, 20
# Letters are this share of a picture's long side, which makes them 11 pixels high on a phone.
_LETTER_SHARE = 1 / 29

Outlined = tuple[Shape, list[np.ndarray]]  # with its polygons, the largest first


def captions(
    outlined: Sequence[Outlined],
    visible: Sequence[Shape],
    size: tuple[int, int],
    numbers: Mapping[str, int],
) -> tuple[Html, Html | None]:
    """What goes on a picture of `size` (width, height), and what goes under it."""
    mistakes = [pair for pair in outlined if pair[0].stands_out]
    named = outlined if len(outlined) <= _MOST_CAPTIONS else mistakes
    letter = round(max(size) * _LETTER_SHARE)
    if len(named) <= _MOST_CAPTIONS:
        written = list(_written([(*pair, pair[0].titled(18)) for pair in named], size, letter))
        if all(written[: len(mistakes)]):
            return tag("g", written, font_size=letter), None
    # With one class there is nothing to tell apart, and numbers would only hide the objects.
    numbers = numbers if len(numbers) > 1 else {}
    counts = Counter(shape.name for shape, _ in mistakes)
    rarest = sorted(mistakes, key=lambda pair: counts[pair[0].name])[:_MOST_NUMBERS]
    numbered = [(*pair, str(numbers[pair[0].name])) for pair in rarest if numbers]
    key = _key([shape for shape in visible if shape.stands_out], numbers)
    return tag("g", _written(numbered, size, letter), font_size=letter), key


def _written(
    texts: Sequence[tuple[Shape, list[np.ndarray], str]], size: tuple[int, int], letter: int
) -> Iterator[Html | None]:
    """Each stands on its outline's top, or lower if that is taken. None if there is no room."""
    line = round(1.2 * letter)
    taken: list[tuple[int, float, int]] = []
    for shape, parts, text in texts:
        across, down = parts[0].T
        half = letter * sum(0.5 if east_asian_width(c) in "WF" else 0.35 for c in text) + 2
        middle = across[down <= down.min() + letter].mean()
        x, top = round(max(min(middle, size[0] - half), half)), max(down.min() - 4, letter)
        # It must still touch its outline, or it would seem to be another's.
        rows = range(top, min(top + 3 * line, max(down.max() + line, top + 1), size[1]), line)
        free = [
            y
            for y in rows
            if all(abs(x - at) >= half + reach or abs(y - row) >= line for at, reach, row in taken)
        ]
        if free and 2 * half <= size[0]:
            taken.append((x, half, free[0]))
            yield tag("text", text, x=x, y=free[0], class_=shape.style)
        else:
            yield None


def _key(mistakes: Sequence[Shape], numbers: Mapping[str, int]) -> Html:
    """A line for each colour, with its classes and their scores."""
    groups: dict[tuple[str, str], dict[str, list[Shape]]] = defaultdict(lambda: defaultdict(list))
    for shape in sorted(mistakes, key=lambda shape: numbers.get(shape.name, 0)):
        groups[shape.remark, shape.style][shape.name].append(shape)
    lines = []
    for (remark, style), by_name in groups.items():
        entries = [_entry(own, numbers.get(name)) for name, own in by_name.items()]
        if (more := len(entries) - _MOST_CLASSES) > 0:
            entries[_MOST_CLASSES:] = [f"and {more:,} more"]
        spans = (tag("span", entry, class_="entry") for entry in entries)
        lines.append(tag("li", chip(remark, style), spans, class_=style))
    return tag("ul", lines, class_="key")


def _entry(shapes: Sequence[Shape], number: int | None) -> Content:
    text = short(shapes[0].name, 40) + f" ×{len(shapes):,}" * (len(shapes) > 1)
    if scores := [f"{score:.2f}" for score in sorted(s.score for s in shapes if s.score)]:
        is_few = len(scores) <= _MOST_SCORES
        text += f" ({', '.join(scores)})" if is_few else f" ({scores[0]} to {scores[-1]})"
    return [tag("strong", str(number)), " ", text] if number else text
