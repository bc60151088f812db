"""Every tensor in a foreign file fills a weight of our table of layers, or the import fails."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.spec import MAX_CLASSES, ModelSpec
from rcnn_deploy.core.spec.layers import Layer, Shape, Weighted

# The maps of names go this far.
MAX_BLOCKS, MAX_HEAD_LAYERS = 64, 8
_MAX_ANCHORS = 1000  # More than any spec takes, which says so later.


class Place(NamedTuple):
    """The framework's names for one of our layers, and for the norm that may follow it."""

    layer: str
    norm: str = ""


class ForeignLayers(ABC):
    """A file's tensors, of which a subclass measures the spec's structural `fields`.

    places: for every layer that a network may have, by our name.
    advice: a sentence on what can be imported.
    """

    # What follows a layer's or a norm's name in the name of each kind of weight.
    SUFFIXES: ClassVar[dict[str, str]]
    # Whether the background is the first class, with a box and a mask of its own. Otherwise it
    # has only the last score.
    background_first = True
    num_classes = anchors_per_cell = 1

    def __init__(
        self, source: object, shapes: Mapping[str, Shape], places: Mapping[str, Place], advice: str
    ) -> None:
        self.source, self.shapes, self._places, self._advice = source, shapes, places, advice
        self.fields: dict[str, Any] = {}

    @abstractmethod
    def their_kernel(self, layer: Layer) -> Shape:
        """The shape that the framework gives this layer's kernel."""

    @abstractmethod
    def our_kernel(self, layer: Layer, kernel: np.ndarray) -> np.ndarray:
        """The kernel with our axes, and still with their outputs."""

    def their_outputs(self, layer: Layer) -> int:
        return layer.width + self._background_outputs(layer)

    def our_outputs(self, layer: Layer, values: np.ndarray) -> np.ndarray:
        """values: a kernel or a vector, whose last axis is the outputs."""
        if first := self._background_outputs(layer):
            return values[..., first : first + layer.width]
        return np.roll(values, 1, -1) if layer.background and not self.background_first else values

    def _background_outputs(self, layer: Layer) -> int:
        """Those for the background's box or mask, which we leave out."""
        return layer.per_class if self.background_first and not layer.background else 0

    def key(self, name: str, kind: str = "kernel") -> str:
        place = self._places[name]
        return (place.layer if kind in ("kernel", "bias") else place.norm) + self.SUFFIXES[kind]

    def has(self, name: str, *kinds: str) -> bool:
        keys = (self.key(name, kind) for kind in kinds or ("kernel", "gamma"))
        return name in self._places and any(key in self.shapes for key in keys)

    def count(self, pattern: str, first: int = 1) -> int:
        """How far the file has a series of layers, such as "mask_head/conv{}"."""
        names = (pattern.format(first + n) for n in range(MAX_BLOCKS))
        found = (n for n, name in enumerate(names, 1) if self.has(name))
        return max(found, default=0)

    def stage_blocks(self) -> list[int]:
        return [self.count(f"backbone/stage{n}/block{{}}/conv1", 0) or 1 for n in range(2, 6)]

    def kernel(self, name: str, rank: int = 4, kind: str = "kernel") -> Shape:
        """The shape in the file, of a kernel or another kind of weight that is measured."""
        shape = self.shapes.get(key := self.key(name, kind))
        if shape is None or len(shape) != rank or 0 in shape:
            known = {self.key(each, kind) for each in self._places for kind in self.SUFFIXES}
            strays = [each for each in self.shapes if each not in known]
            raise InputError(
                f"{self.source}: {key} {f'has the shape {list(shape)}' if shape else 'is missing'}"
                f", so the file is incomplete or holds another network. {self._advice}"
                + (f"\n  Left over: {listing(strays)}" if strays else "")
            )
        return shape

    def account(self, *stages: str) -> None:
        """Fail unless the tensors are exactly those of `fields`, in these stages or in all."""
        if not 1 <= self.num_classes <= MAX_CLASSES:
            raise InputError(
                f"{self.source} has {self.num_classes:,} classes besides the background. It must "
                f"have from 1 to {MAX_CLASSES:,} classes."
            )
        # Only the numbers of classes and anchors shape the table. The whole spec is checked later.
        measured = ModelSpec.model_construct(
            class_names=("",) * self.num_classes,
            anchor_ratios=(1,) * min(self.anchors_per_cell, _MAX_ANCHORS),
            **self.fields,
        )
        try:
            self.table = measured.layer_table()
        except ValueError as error:
            raise InputError(f"{self.source} has widths that don't fit: {error}.") from None
        self._layers = self.table.weighted(*stages)
        expected = {key: self._their_shape(layer, kind) for layer, kind, key in self._weights()}
        differences = {
            "Missing": [key for key in expected if key not in self.shapes],
            "Left over": [key for key in self.shapes if key not in expected],
            "Wrong shape": [
                f"{key} is {list(self.shapes[key])} instead of {list(shape)}"
                for key, shape in expected.items()
                if self.shapes.get(key, shape) != shape
            ],
        }
        if lines := [
            f"\n  {label}: {listing(keys)}" for label, keys in differences.items() if keys
        ]:
            raise InputError(
                f"{self.source} does not hold exactly the layers of a network that we know. "
                + self._advice
                + "".join(lines)
            )

    def convert(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        """Every weight, as float32 under our name. Most are views of what `read` gives."""
        weights = {}
        for layer, kind, key in self._weights():
            values = np.asarray(read(key), np.float32)
            if not np.isfinite(values).all() or (kind == "variance" and (values < 0).any()):
                what = "a negative variance" if np.isfinite(values).all() else "NaN or infinity"
                raise InputError(
                    f"{self.source}: {key} holds {what}, so training had diverged or the file is "
                    "damaged. Use an earlier checkpoint."
                )
            if isinstance(layer, Layer):
                values = self.our_kernel(layer, values) if kind == "kernel" else values
                values = self.our_outputs(layer, values)
            weights[f"{layer.name}/{kind}"] = values
        return weights

    def describe(self) -> dict[str, object]:
        """What the shapes tell, as JSON values."""
        return {
            "num_classes": self.num_classes,
            "anchors_per_cell": self.anchors_per_cell,
            **self.fields,
            "parameters": sum(map(math.prod, self.shapes.values())),
            "tensors": len(self.shapes),
        }

    def _their_shape(self, layer: Weighted, kind: str) -> Shape:
        if not isinstance(layer, Layer):
            return layer.weights[kind]
        return self.their_kernel(layer) if kind == "kernel" else (self.their_outputs(layer),)

    def _weights(self) -> Iterator[tuple[Weighted, str, str]]:
        for layer in self._layers:
            for kind in layer.weights:
                yield layer, kind, self.key(layer.name, kind)
