"""Files for `--target cuda` on a real GPU. The test of large objects runs on the CPU too."""

import numpy as np
import pytest

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.exporting.proof.parity import check_parity
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.runtime.cuda import cuda_usable
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN
from tests.graphs import probe
from tests.networks import SMALL, for_cuda, random_network, scene

KINDS = ("small", "imported", "dinov2", "swin")
# The area of a box over 256 × 256 is past float16's largest number.
LARGE = SMALL.replace(
    short_side=384, long_side=512, anchor_sizes=(560,) * 5, anchor_ratios=(1,), roi_level_size=224
)


@pytest.fixture(autouse=True)
def _needs_a_gpu(request):
    if request.node.get_closest_marker("gpu") and not cuda_usable():
        pytest.skip("CUDA is not usable here; `rcnn-deploy doctor` says why")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_every_stage_agrees_with_keras(request, kind):
    network, plain = (request.getfixturevalue(f"{kind}_{part}") for part in ("network", "graph"))
    # The last batch has over 256 slots for detections, where TopK changes its algorithm, and over
    # 65535 products in ROIAlign's MatMul, which is more than one axis of a CUDA grid holds.
    sizes = [(1, 120, 70), (2, 67, 131), (48, 90, 120)]
    batches = [np.stack([scene(*size, seed) for seed in range(count)]) for count, *size in sizes]
    report = check_parity(network, for_cuda(plain, network.spec), lambda: batches, "cuda")
    assert report.provider == "CUDAExecutionProvider"
    assert report.passed and not report.forced, report.errors


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_run_is_replayed_and_quiet(cuda_file, kind, precision, capfd, caplog):
    session = Session(cuda_file(kind, precision), "cuda")
    for size in ((90, 120), (181, 243)):
        assert session.run(scene(*size)[None])["num_detections"][0] > 0
    assert session.replayer.outcomes == {"replayed": 2}, caplog.messages
    assert session.cpu_nodes() == []
    assert capfd.readouterr().err == ""


@pytest.mark.gpu
def test_a_ranking_of_many_anchors_is_captured(small_network):
    """Only a long ranking takes CUDA's device-wide sort."""
    spec = SMALL.replace(short_side=384, long_side=512)
    content = for_cuda(convert(small_network.with_spec(spec)), spec)
    session, image = Session(content, "cuda"), scene(384, 512)[None]
    found, expected = session.run(image), Session(content, "cpu").run(image)
    assert session.replayer.share == 1
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["dinov2", "swin"])
def test_a_transformer_in_fp16_stays_close_to_float32(request, cuda_file, kind):
    spec, images = request.getfixturevalue(f"{kind}_network").spec, scene(90, 120, 3)[None]
    exact, rough = (
        probe(cuda_file(kind, precision), spec, device).run(images)["rpn/deltas"]
        for precision, device in (("fp32", "cpu"), ("fp16", "cuda"))
    )
    assert np.std(rough - exact) / np.std(exact) < 0.01


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fp16_finds_the_large_objects_that_fp32_does(device):
    # Small deltas leave the boxes near their anchors' size.
    arrays = random_network(LARGE).arrays()
    arrays |= {name: values * 0.05 for name, values in arrays.items() if "deltas" in name}
    plain, image = convert(MaskRCNN.from_arrays(LARGE, arrays)), scene(384, 512)[None]
    exact, rough = (
        Session(for_cuda(plain, LARGE, precision), device).run(image)
        for precision in ("fp32", "fp16")
    )
    assert all(np.isfinite(values).all() for values in rough.values())
    boxes = exact["boxes"][0]
    large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] > 256).all(axis=1))
    assert len(large) > 0
    overlap = box_iou(boxes[large], rough["boxes"][0])
    assert overlap.max(axis=1).min() > 0.99
    for name in ("class_ids", "scores", "masks"):
        found = rough[name][0][overlap.argmax(axis=1)]
        np.testing.assert_allclose(found, exact[name][0][large], atol=0.01, rtol=0)
