"""How far a model may depart from the float32 one, over all objects and within each class."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rcnn_deploy.evaluation.agreement import Agreement
from rcnn_deploy.evaluation.wording import counted

# Fewer are too few to judge a model by, or a class.
LEAST_OBJECTS = 5
LEAST_SHARE = 0.9
LEAST = dict.fromkeys(("recall", "precision", "box_iou", "mask_iou"), LEAST_SHARE)
# A class of small objects has lower overlaps than the model's mean: a pixel is more of each.
LEAST_CLASS_IOU = 0.8
# Gross errors may be chance in one object of so many.
OBJECTS_FOR_EACH_MOVED, OBJECTS_FOR_EACH_WRONG_MASK = 100, 200


class Chance(NamedTuple):
    """What is put down to chance."""

    deviations: int  # standard deviations
    most_shift: float  # however much the scores wobble, as a share of the objects


# A class is allowed more, as there may be dozens, and one would often be unlucky.
OVERALL, IN_A_CLASS = Chance(2, 1 / 3), Chance(3, 1 / 2)


def shortfalls(found: Agreement) -> list[str]:
    """Why the model fails, in a phrase for each reason."""
    lacking = list(_under(found, LEAST))
    # An object whose proposal only just makes the cut can come or go. Where that happens at all,
    # some photo will have one of each, which looks like a move.
    if found.moved > min(2 * found.alone, found.objects // OBJECTS_FOR_EACH_MOVED):
        lacking.append(f"it puts {counted(found.moved, 'confident object')} in a wrong place")
    if found.wrong_masks > 1 + found.objects // OBJECTS_FOR_EACH_WRONG_MASK:
        lacking.append(f"it gives {found.wrong_masks} confident objects a wrong mask")
    for name, own in judged_classes(found).items():
        lacking += (f"for {name}, {phrase}" for phrase in _under(own, _least_for_class(own)))
    return [*shifts(found, 1 - LEAST_SHARE), *lacking]


def shifts(found: Agreement, share: float) -> list[str]:
    """Where a user gets more or fewer objects: by over `share`, and not by a mere wobble."""
    parts = {"objects": (found, OVERALL)}
    if len(found.by_class) > 1:  # A lone class would only repeat the whole.
        parts |= {f"of {n}": (own, IN_A_CLASS) for n, own in judged_classes(found).items()}
    return [
        f"it reports {part.reported} {what} in place of {part.objects}"
        for what, (part, chance) in parts.items()
        if abs(part.added - part.dropped) > _most_shift(part, share, chance)
    ]


def judged_classes(found: Agreement) -> dict[str, Agreement]:
    """Those that either model reports often enough, so that an invented class is judged too."""
    return {
        name: own
        for name, own in found.by_class.items()
        if max(own.objects, own.reported) >= LEAST_OBJECTS
    }


def _most_shift(found: Agreement, share: float, chance: Chance) -> float:
    # A wobble sends as many objects each way, so the rarer direction measures it. With n each way,
    # the net change has a standard deviation of √(2n). The 1 allows for n being 0 by chance.
    wobble = chance.deviations * (1 + math.sqrt(2 * min(found.dropped, found.added)))
    most = max(share * found.objects, min(wobble, chance.most_shift * found.objects))
    return round(most, 6)  # So that exactly a tenth is not over a tenth.


def _least_for_class(own: Agreement) -> dict[str, float]:
    """A share of a few objects is uncertain, so it fails only if it is clearly under the limit."""
    least = {}
    for name, count in (("recall", own.objects), ("precision", own.reported)):
        if count:
            deviation = math.sqrt(LEAST_SHARE * (1 - LEAST_SHARE) / count)
            least[name] = round(LEAST_SHARE - IN_A_CLASS.deviations * deviation, 2)
    if own.objects >= LEAST_OBJECTS:
        least |= dict.fromkeys(("box_iou", "mask_iou"), LEAST_CLASS_IOU)
    return least


def _under(found: Agreement, limits: dict[str, float]) -> Iterator[str]:
    figures = found.figures()
    for name, least in limits.items():
        if not figures.get(name, least) >= least:
            yield f"{name} is {figures[name]:.3f}, under {least}"
