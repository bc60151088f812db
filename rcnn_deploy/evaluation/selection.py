"""The part of a dataset that a model is judged on, under the model's class names."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal

from rcnn_deploy.core.errors import InputError, close_match_hint, listing
from rcnn_deploy.data.areas import unseen_strips
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS, clean_name

Split = Literal["unseen", "all"]
ON_TRAINING_PHOTOS = "or pass --split all to judge on training photos, whose scores flatter."


@dataclass(frozen=True)
class Selection:
    """`notes` tell the user how `judged` came about."""

    whole: Dataset
    judged: Dataset
    notes: tuple[str, ...] = ()

    @property
    def left_out(self) -> int:
        return len(self.whole) - len(self.judged)


def select(
    data: Dataset,
    class_names: Sequence[str],
    training_photos: Set[str],
    split: Split = "unseen",
    class_map: Mapping[str, str] | None = None,
    with_strips: bool = False,
) -> Selection:
    """`class_map` goes from the data's names to the model's `class_names`.

    with_strips: keep the held-out part of a picture that training split by area.
    """
    renames = (
        _checked(class_map, data, class_names) if class_map else _implied_renames(data, class_names)
    )
    notes = [f"The data's {old!r} counts as the model's {new!r}." for old, new in renames.items()]
    judged = data = data.renamed(renames)
    if split == "unseen" and training_photos:
        judged = data.without(training_photos)
        if with_strips and (strips := tuple(unseen_strips(data, training_photos))):
            judged = replace(judged, samples=judged.samples + strips)
            notes.append(
                f"Training split {len(strips):,} of these pictures by area, so only the strip that "
                "it held out is judged."
            )
        if data.has_objects and not judged.has_objects:
            rest = ", and the others have no labelled object" if len(judged) else ""
            raise InputError(
                f"The model trained on {len(data) - len(judged):,} of these {len(data):,} photos"
                f"{rest}, so none is left to judge it on. Give other labelled photos, "
                + ON_TRAINING_PHOTOS
            )
        if len(judged) < len(data):
            notes.append(
                f"Left out {len(data) - len(judged):,} of {len(data):,} photos, as the model "
                "trained on them. --split all keeps them."
            )
    return Selection(data, judged, tuple(notes))


def no_record(model: str, record: str | None = None) -> str:
    """`record` is the file that would list an exported model's training photos."""
    said = f"{model} has no record of its training photos, so none were left out for it."
    if record is None:
        return said
    return (
        f"{said} If it trained on some of these, its scores are too high. For a model from "
        f"`train`, put the {record} that was written with it beside it, or evaluate its checkpoint."
    )


def _checked(class_map: Mapping[str, str], data: Dataset, model: Sequence[str]) -> dict[str, str]:
    def spelt(name: str, known: Sequence[str], owner: str) -> str:
        for candidate in known:
            if clean_name(candidate) == clean_name(name):
                return candidate
        raise InputError(
            f"--class-map takes DATA=MODEL, and the {owner} has no class {name!r}."
            f"{close_match_hint(name, known)} Its classes are {listing(known, 10)}."
        )

    return {
        spelt(old, data.class_names, "data"): spelt(new, model, "model")
        for old, new in class_map.items()
    }


def _implied_renames(data: Dataset, model: Sequence[str]) -> dict[str, str]:
    """Pair the data's only class with the model's, if one of the two has no real name."""
    used = {data.class_names[i] for sample in data.samples for i in sample.objects.class_id}
    if len(used) != 1 or len(model) != 1 or model[0] in used:
        return {}
    (labelled,) = used
    is_unnamed = any(name == DEFAULT_CLASS or name.isdecimal() for name in (labelled, model[0]))
    return {labelled: model[0]} if is_unnamed else {}
