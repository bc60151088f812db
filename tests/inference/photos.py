"""Generated pictures for real exports, and the comparison of two results."""

import numpy as np
import onnx
from PIL import Image


def photo(seed, height=96, width=128):
    """Smooth colour with no flat areas, whose scores don't tie."""
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def with_fuller_masks(source, path):
    """Random weights give probabilities near 0.2, which paste as nothing. Raise those."""
    model = onnx.load(source)
    (last,) = (node for node in model.graph.node if "masks" in node.output)
    last.output[0] = "faint_masks"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.4), "fuller"))
    model.graph.node.append(onnx.helper.make_node("Pow", ["faint_masks", "fuller"], ["masks"]))
    onnx.save(model, path)
    return path


def assert_same_objects(found, expected, pixels=0.01, score=1e-4):
    """Up to float rounding, which may swap near-equal scores and flip a mask's border pixel."""
    assert len(found) == len(expected)
    if len(found) == 0:
        return
    distance = abs(found.xyxy - expected.xyxy[:, None]).max(axis=2)
    distance[found.class_id != expected.class_id[:, None]] = np.inf
    found = found[distance.argmin(axis=1)]
    np.testing.assert_array_equal(found.class_id, expected.class_id)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=pixels, rtol=0)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=score, rtol=0)
    assert (found.mask != expected.mask).sum() < 0.001 * expected.mask.sum()
