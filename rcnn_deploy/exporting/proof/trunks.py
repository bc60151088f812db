"""Keras's run of the trunk, which is most of its share of the proof and needs no ONNX file."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.canvas import place
from rcnn_deploy.network.model import MaskRCNN, Trunk
from rcnn_deploy.network.preprocess import lay_out, to_canvas

CPU = "/cpu:0"  # A GPU would multiply in TF32.
# Canvas pixels in all. A trunk's results wait in memory, at about 90 bytes for each.
_MOST_PIXELS_AHEAD = 3_500_000
# TensorFlow gives up the GIL for each operation, and would wait 5 ms to get it back.
_SWITCH_SECONDS = 0.0002


def run_trunk(network: MaskRCNN, images: np.ndarray) -> Trunk:
    spec = network.spec
    with tf.device(CPU):
        pixels = tf.constant(images)
        canvases = to_canvas(spec, pixels, lay_out(spec, pixels))
        # One image at a time, as TensorFlow never gives back the memory that it has needed.
        trunks = [network.trunk(canvas) for canvas in tf.split(canvases, len(images))]
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *trunks)


@contextmanager
def running_ahead(network: MaskRCNN, batches: Iterable[np.ndarray]) -> Iterator[list[Trunk]]:
    """Run the first batches on the cores that the block leaves idle. The list fills as it ends."""
    trunks: list[Trunk] = []
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        pool = ThreadPoolExecutor(1, "rcnn-deploy")
        stack.callback(pool.shutdown, cancel_futures=True)
        running, pixels = [], 0
        for batch in batches:
            pixels += len(batch) * math.prod(place(network.spec, *batch.shape[1:3]).canvas)
            if pixels > _MOST_PIXELS_AHEAD:
                break
            running.append(pool.submit(run_trunk, network, batch))
        yield trunks
        trunks += [each.result() for each in running]
        running.clear()
