"""One captured CUDA graph: the network for one canvas and batch size, on buffers that stay put."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.inference.replay.parts import CANVAS, UNSETTLED, Parts, Room
from rcnn_deploy.inference.runtime.engine import Engine

Arrays = Mapping[str, np.ndarray]


class Capture:
    """onnxruntime captures on the first run, and for that thread alone. So keep to one thread.

    Each capture has a session of its own, since a session's graphs can't be freed one by one.
    """

    def __init__(
        self,
        engine: Engine,
        parts: Parts,
        tables: Arrays,
        canvas: tuple[int, int, int],
        room: Room,
        options: Mapping[str, str],
    ) -> None:
        """canvas: (batch, height, width). `options` are for the CUDA provider."""
        self.room, self._engine, self._parts = room, engine, parts
        self._tables = {name: tables[name] for name in parts.network_tables}
        inputs = {CANVAS: np.zeros((*canvas, 3), np.float32), **self._tables}
        network = parts.network(inputs, room)
        self.sessions = (
            engine.open(parts.resize(tables)),
            engine.open(serialise(network), options),
        )
        self._resizing, self._binding = (session.io_binding() for session in self.sessions)
        self._buffers: dict[str, Any] = {}
        for name, values in inputs.items():
            self._buffers[name] = engine.buffer(values)
            self._binding.bind_ortvalue_input(name, self._buffers[name])
        for output in network.graph.outputs:
            assert output.name and output.shape is not None and output.dtype is not None
            zeros = np.zeros(output.shape.numpy(), output.dtype.numpy())
            self._buffers[output.name] = engine.buffer(zeros)
            self._binding.bind_ortvalue_output(output.name, self._buffers[output.name])
        self._resizing.bind_ortvalue_output(CANVAS, self._buffers[CANVAS])
        self._resized_with: Arrays | None = None

    def run(self, images: np.ndarray, tables: Arrays, also: Iterable[str] = ()) -> Arrays:
        """Copies of the results, `UNSETTLED` and the outputs named in `also`."""
        feeds = {contract.IMAGES: images}
        if tables is not self._resized_with:  # A video's frames all have the same tables.
            feeds |= {name: tables[name] for name in self._parts.resize_tables}
            for name, held in self._tables.items():
                if not np.array_equal(tables[name], held):
                    self._buffers[name].update_inplace(tables[name])
                    self._tables[name] = tables[name]
        self._engine.bind_inputs(self._resizing, feeds)
        self._resized_with = tables
        resize, network = self.sessions
        resize.run_with_iobinding(self._resizing)
        self._resizing.synchronize_outputs()
        network.run_with_iobinding(self._binding)
        names = (*self._parts.results, UNSETTLED, *also)
        return {name: self._buffers[name].numpy().copy() for name in names}
