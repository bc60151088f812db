"""On a real GPU: the same objects as on the CPU, with nothing heavy left behind there."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

from rcnn_deploy import Detections, Predictor
from rcnn_deploy.inference.runtime.cuda import cuda_usable
from rcnn_deploy.inference.runtime.session import Session
from tests.inference.photos import assert_same_objects, photo

pytestmark = pytest.mark.gpu

HEAVY = {"Conv", "ConvTranspose", "MatMul", "Gemm", "MaxPool", "Resize", "NonMaxSuppression"}


@pytest.fixture(scope="module", autouse=True)
def _needs_a_gpu():
    if not cuda_usable():
        pytest.skip("CUDA is not usable here; `rcnn-deploy doctor` says why")


def assert_equals_the_cpu(session, model, images, threshold=None):
    results = [run(images, threshold) for run in (session.run, Session(model, "cpu").run)]
    assert results[1]["num_detections"].all()
    for index, image in enumerate(images):
        assert_same_objects(
            *(
                Detections.from_outputs(r, index, session.info.spec, image.shape[:2])
                for r in results
            )
        )
    on_gpu, on_cpu = (np.sort(result["masks"], axis=1) for result in results)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3, rtol=0)


@pytest.mark.parametrize("batch", [1, 3])
def test_cuda_equals_the_cpu(exported, batch):
    session = Session(exported, "cuda")
    for size, threshold in (((96, 128), None), ((151, 90), 0.0)):
        images = np.stack([photo(seed, *size) for seed in range(batch)])
        assert_equals_the_cpu(session, exported, images, threshold)


def test_no_heavy_node_runs_on_the_cpu(exported):
    session = Session(exported)
    assert session.provider == "CUDAExecutionProvider"
    assert [node for node in session.cpu_nodes() if node.op_type in HEAVY] == []


def test_threads_and_empty_results_leave_no_trace(exported):
    predictor = Predictor(exported, "cuda")
    images = [photo(seed) for seed in range(8)]
    expected = [predictor(image) for image in images]
    assert len(predictor(images[0], score_threshold=1)) == 0
    with ThreadPoolExecutor(8) as pool:
        for found, wanted in zip(pool.map(predictor, images), expected, strict=True):
            assert_same_objects(found, wanted)


@pytest.mark.skipif(not find_spec("tensorrt"), reason="TensorRT is not installed")
@pytest.mark.parametrize("kind", ["small", "dinov2", "swin"])
def test_tensorrt_equals_the_cpu_and_reuses_its_engines(cuda_file, kind, tmp_path, monkeypatch):
    def engines_after_a_run():
        session = Session(cuda_file(kind), "tensorrt")
        for seed, threshold in enumerate((None, 0.0)):
            images = photo(seed)[None]
            got, wanted = (
                each.run(images, threshold) for each in (session, Session(cuda_file(kind), "cpu"))
            )
            np.testing.assert_allclose(got["scores"], wanted["scores"], atol=1e-4, rtol=0)
            np.testing.assert_allclose(got["boxes"], wanted["boxes"], atol=0.01, rtol=0)
        assert not session.run(images, 1.0)["num_detections"].any()
        assert session.replayer.share == 1
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.engine")}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    built = engines_after_a_run()
    assert built
    assert engines_after_a_run() == built
