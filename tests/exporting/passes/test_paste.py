"""The pasting in a `--paste` file, on outputs that are made up to be hard."""

import functools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rcnn_deploy import Detections
from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.core.masks import _samples
from rcnn_deploy.exporting.graphs import checked_bytes
from rcnn_deploy.exporting.passes.paste import add_pasting
from rcnn_deploy.exporting.passes.paste.positions import locate
from tests.graphs import built
from tests.networks import SMALL
from tests.runtimes import in_onnxruntime, in_openvino

RULES = ["continuous", "rounded", "sampled", "bordered"]
MOST, CELLS = 40, 28
NAMES = ["boxes", "scores", "class_ids", "masks", "num_detections"]


@functools.cache
def paster(rule, runtime):
    """Runs a file that takes the network's outputs as inputs."""
    sides = (f"[b,{MOST},4]", f"[b,{MOST}]", f"[b,{MOST}]", f"[b,{MOST},{CELLS},{CELLS}]", "[b]")
    kinds = ("float", "float", "int32", "float", "int32")
    typed = [f"{kind}{side} {name}" for kind, side, name in zip(kinds, sides, NAMES, strict=True)]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        given (uint8[b,h,w,3] images, {", ".join(f"{each}_given" for each in typed)})
        => ({", ".join(typed)})
        {{ {" ".join(f"{name} = Identity({name}_given)" for name in NAMES)} }}""")
    model = ir.from_proto(model)
    add_pasting(model, SMALL.replace(mask_paste=rule))
    return runtime(checked_bytes(model))


def made_up(seed, counts, size):
    """Boxes on whole and half pixels, empty and of the whole picture; masks that tie at a half."""
    random, shape = np.random.default_rng(seed), (len(counts), MOST)
    corners = np.sort(random.uniform(-0.2, 1.2, (*shape, 2, 2)).clip(0, 1) * size[::-1], 2)
    kind = random.integers(0, 6, (*shape, 1, 1))
    corners = np.where(kind == 0, np.round(2 * corners) / 2, corners)
    corners = np.where(kind == 1, np.round(corners), corners)
    thin = corners[:, :, :1] + [[0], [1]] * random.choice([0, 0.3, 1.2, 9], (*shape, 1, 2))
    boxes = np.minimum(np.where(kind == 2, thin, corners), size[::-1]).reshape(*shape, 4)
    masks, kind = random.uniform(0, 1, (*shape, CELLS, CELLS)), random.integers(0, 8, kind.shape)
    near_a_half = 0.5 + (masks - 0.5) * 1e-6
    masks = np.select(
        [kind == 0, kind == 1, kind == 2, kind == 3],
        [masks.round(), 0.5 + masks / 2, near_a_half, (2 * masks).round() / 2],
        masks**3,
    )
    real = np.arange(MOST) < np.array(counts)[:, None]
    return {
        "boxes": np.float32(boxes * real[..., None]),
        "scores": np.float32(np.linspace(1, 0.1, MOST) * real),
        "class_ids": np.int32(random.integers(0, 2, shape) * real),
        "masks": np.float32(masks * real[..., None, None]),
        "num_detections": np.int32(counts),
    }


def compared(rule, runtime, outputs, size):
    """The file's instance maps and those of `Detections`."""
    spec = SMALL.replace(mask_paste=rule, max_detections=MOST)
    images = np.zeros((len(outputs["boxes"]), *size, 3), np.uint8)
    pasted = paster(rule, runtime)(images, *outputs.values())
    expected = [Detections.from_outputs(outputs, i, spec, size) for i in range(len(images))]
    for index, objects in enumerate(expected):  # Number i + 1 must be row i.
        count = pasted["num_detections"][index]
        np.testing.assert_array_equal(pasted["boxes"][index, :count], objects.xyxy)
        np.testing.assert_array_equal(pasted["scores"][index, :count], objects.confidence)
        np.testing.assert_array_equal(pasted["class_ids"][index, :count], objects.class_id)
        assert not any(pasted[name][index, count:].any() for name in NAMES[:4])
    assert pasted["instances"].dtype == np.int32
    return pasted["instances"], np.stack([objects.instance_map() for objects in expected])


@pytest.mark.parametrize("rule", RULES)
@given(
    st.integers(0, 1000),
    st.lists(st.sampled_from([0, 1, 3, 11, MOST]), min_size=1, max_size=3),
    st.tuples(*[st.integers(1, 150) | st.sampled_from([32, 56, 64, 112])] * 2),
)
@example(249, [1], (1, 32))  # Its only box lies just past the right edge.
def test_the_map_is_exactly_that_of_detections(rule, seed, counts, size):
    np.testing.assert_array_equal(
        *compared(rule, in_onnxruntime, made_up(seed, counts, size), size)
    )


@pytest.mark.parametrize("size", [(700, 1000), (2, 50_000)])
def test_a_large_or_long_picture_is_exact_too(size):
    got, expected = compared("continuous", in_onnxruntime, made_up(0, [11], size), size)
    assert len(np.unique(expected)) > 2
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("rule", RULES)
def test_openvino_gives_the_same_map(rule):
    for seed, (counts, size) in enumerate([([0], (1, 1)), ([MOST, 0, 3], (150, 97))]):
        outputs = made_up(seed, counts, size)
        # It rounds a product and a sum only once, which would tip the masks that tie.
        outputs["masks"] *= np.float32(np.random.default_rng(0).uniform(1.1, 1.3, (CELLS, CELLS)))
        got, expected = compared(rule, in_openvino, outputs, size)
        assert (got != expected).mean() < 1e-4


def test_positions_round_as_float64s_do_but_for_the_closest_ties():
    examples = np.zeros(1, np.float32), *np.zeros((2, 1), np.float32)
    model = built(lambda build, *inputs: locate(build, *inputs, CELLS), *examples)
    model.graph.inputs[0].shape = ir.Shape(["pixels"])
    run, random = in_onnxruntime(serialise(model)), np.random.default_rng(0)
    tipped = []
    for _ in range(300):
        edges = np.sort(np.float32(4000 ** random.uniform(-0.5, 1, 2)))
        low, high = np.round(edges) if random.integers(2) else edges
        first, cells, weights = _samples(float(low), float(high), CELLS, 5000)
        centres = np.float32(first + np.arange(len(cells)) + 0.5)
        got_cells, got_weights = run(centres, low[None], high[None]).values()
        np.testing.assert_array_equal(got_cells, cells)
        np.testing.assert_allclose(got_weights, weights, rtol=2**-23, atol=1e-12)
        tipped += list(got_weights != weights)
    assert np.mean(tipped) < 1e-4  # In plain float32, most would differ.
