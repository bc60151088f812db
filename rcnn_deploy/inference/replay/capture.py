"""Running the parts of a file: its sizes and resizing for any image, and a captured network."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.inference.replay.parts import (
    CLASS_WEIGHTS,
    IMAGE_SHAPE,
    UNSETTLED,
    Capacity,
    Parts,
)
from rcnn_deploy.inference.runtime.devices import provider_error
from rcnn_deploy.inference.runtime.engine import Engine

Arrays = Mapping[str, np.ndarray]

_SIZES_REMEMBERED = 64


class Upload(NamedTuple):
    """A batch of images on the device, with its tables."""

    binding: Any
    tables: Arrays


class Resizer:
    """Takes images of any size to a canvas. Each thread uploads its own, while the card is busy."""

    def __init__(
        self, engine: Engine, parts: Parts, classes: int, example: contract.BatchShape
    ) -> None:
        """example: any shape that the file takes."""
        self._engine, self._parts, self._mine = engine, parts, threading.local()
        self.tables = functools.lru_cache(_SIZES_REMEMBERED)(_TableMaker(parts, classes))
        self.session = engine.open(parts.resize(self.tables(example, 1.0)))

    def upload(self, images: np.ndarray, tables: Arrays) -> Upload:
        """The result holds until this thread's next upload."""
        last: Upload | None = getattr(self._mine, "upload", None)
        self._mine.upload = None  # Should binding fail half way, the next upload starts afresh.
        binding = last.binding if last else self.session.io_binding()
        feeds = {contract.IMAGES: images}
        if last is None or tables is not last.tables:  # A video's frames all have the same tables.
            feeds |= {name: tables[name] for name in self._parts.resize_tables}
        self._engine.bind_inputs(binding, feeds)
        self._mine.upload = Upload(binding, tables)
        return Upload(binding, tables)

    def run(self, upload: Upload, canvas: Any) -> None:
        """Fill `canvas`, a buffer on the device."""
        upload.binding.bind_ortvalue_output(self._parts.map.canvas, canvas)
        self.session.run_with_iobinding(upload.binding)
        upload.binding.synchronize_outputs()
        upload.binding.clear_binding_outputs()


class _TableMaker:
    def __init__(self, parts: Parts, classes: int) -> None:
        self._host, self._classes = Engine(threads=1), classes
        self._session = self._host.open(parts.sizes())

    def __call__(
        self, shape: tuple[int, ...], threshold: float, background_weight: float = 1.0
    ) -> Arrays:
        """shape: (batch, height, width). The results include the two inputs that aren't sizes."""
        given = {
            contract.SCORE_THRESHOLD: np.array(threshold, np.float32),
            CLASS_WEIGHTS: np.array([background_weight] + [1] * self._classes, np.float32),
        }
        sizes = np.array([*shape, 3], np.int64)
        return given | self._host.run(self._session, given | {IMAGE_SHAPE: sizes})


class Capture:
    """The network for one canvas and batch size, on buffers that stay put.

    onnxruntime captures a CUDA graph on the first run, and for that thread alone, so keep to one
    thread. Each capture has a session of its own, as a session's graphs can't be freed one by one.
    """

    def __init__(
        self,
        engine: Engine,
        parts: Parts,
        resizer: Resizer,
        tables: Arrays,
        canvas: contract.BatchShape,
        capacity: Capacity,
        options: Mapping[str, str],
    ) -> None:
        """canvas: (batch, height, width). `options` are for the CUDA provider."""
        self.capacity, self.resizer, self._parts = capacity, resizer, parts
        self._tables = {name: tables[name] for name in parts.network_tables}
        self._last_tables = tables
        inputs = {parts.map.canvas: np.zeros((*canvas, 3), np.float32), **self._tables}
        network = parts.network(inputs, capacity)
        self.session = engine.open(serialise(network), options)
        if self.session.get_providers()[0] != engine.device.provider:
            raise provider_error(engine.device)
        self._binding = self.session.io_binding()
        self._buffers: dict[str, Any] = {}
        for name, values in inputs.items():
            self._buffers[name] = engine.buffer(values)
            self._binding.bind_ortvalue_input(name, self._buffers[name])
        for output in network.graph.outputs:
            assert output.name and output.shape is not None and output.dtype is not None
            zeros = np.zeros(output.shape.numpy(), output.dtype.numpy())
            self._buffers[output.name] = engine.buffer(zeros)
            self._binding.bind_ortvalue_output(output.name, self._buffers[output.name])

    def run(self, upload: Upload, also: Iterable[str] = ()) -> Arrays:
        """Copies of the outputs, `UNSETTLED` and the stages' results named in `also`."""
        if upload.tables is not self._last_tables:
            for name, held in self._tables.items():
                if not np.array_equal(upload.tables[name], held):
                    self._buffers[name].update_inplace(upload.tables[name])
                    self._tables[name] = upload.tables[name]
            self._last_tables = upload.tables
        self.resizer.run(upload, self._buffers[self._parts.map.canvas])
        self.session.run_with_iobinding(self._binding)
        names = (*self._parts.outputs, UNSETTLED, *also)
        return {name: self._buffers[name].numpy().copy() for name in names}
