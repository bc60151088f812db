"""What is replayed can be captured: static shapes, and no node that waits for the host."""

import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from rcnn_deploy.core.graph.editing import constant_of, is_constant, parse, stage_of
from rcnn_deploy.inference.replay import suppression
from rcnn_deploy.inference.runtime.engine import Engine
from rcnn_deploy.inference.runtime.session import Session
from tests.exporting.passes.cuda_kernels import without_kernel
from tests.inference.replay.comparing import assert_as_the_file
from tests.networks import scene

TRANSFORMERS = ("dinov2", "swin")
# Their CUDA kernels copy nothing to the host, and read on the host only the inputs listed, which
# must therefore be constants.
HOST_INPUTS = {
    **dict.fromkeys(
        """Add And ArgMax Cast Concat Conv Div Equal Erf Exp Floor Gather GatherElements Greater
        GreaterOrEqual HardSigmoid Identity LayerNormalization Less MatMul Max MaxPool Min Mul Neg
        Not ReduceMax Relu ReduceMean ReduceMin Sigmoid Softmax Sqrt Sub Transpose
        """.split(),  # noqa: SIM905
        (),
    ),
    **dict.fromkeys(["ReduceSum", "Reshape", "Split", "Squeeze", "TopK", "Unsqueeze"], (1,)),
    **dict.fromkeys(["Pad", "Resize", "Slice"], (1, 2, 3, 4)),
}


@pytest.mark.parametrize(
    ("kind", "precision", "batch"),
    [
        ("small", "fp32", 1),
        ("small", "fp16", 3),
        ("imported", "fp16", 1),
        ("varying", "fp16", 2),
        ("cascade", "fp16", 2),
        ("dinov2", "fp16", 2),
        ("swin", "fp16", 2),
    ],
)
def test_the_replayed_graph_is_static_and_all_on_the_gpu(
    cuda_file, monkeypatch, kind, precision, batch
):
    opened, open_session = [], Engine.open

    def watched(engine, model, options=None):
        opened.extend([model] * ("enable_cuda_graph" in (options or {})))
        return open_session(engine, model, options)

    monkeypatch.setattr(Engine, "open", watched)
    session = Session(cuda_file(kind, precision), "cpu-replay")
    session.run(scene(90, 120)[None].repeat(batch, 0))
    assert session.replayer.outcomes == {"replayed": 1}

    (content,) = opened
    assert parse(content).graph.inputs[0].name == "preprocess/canvas"
    model = onnx.load_model_from_string(content)
    del model.graph.value_info[:]  # So that ONNX works the shapes out for itself.
    assert without_kernel(model) == []
    graph = ir.from_proto(onnx.shape_inference.infer_shapes(model, strict_mode=True)).graph
    assert sum(node.op_type in ("Conv", "LayerNormalization") for node in graph) > 20
    for node in graph:
        assert all(value.shape.is_static() for value in node.outputs), node.name
        read = [v for i, v in enumerate(node.inputs) if v and i in HOST_INPUTS[node.op_type]]
        assert all(map(is_constant, read)), node.name
        assert not all(is_constant(value) for value in node.inputs if value), node.name
        if stage_of(node) == "backbone" and kind in TRANSFORMERS:  # No sums on windows are left.
            assert all(value.dtype.is_floating_point() for value in node.outputs), node.name
            # An uneven Concat copies a number from the host for each place along its axis.
            assert node.op_type != "Concat" or node.attributes.get_int("axis") != 0, node.name


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_a_transformer_is_replayed_as_its_file_runs(cuda_file, kind):
    session, plain = (Session(cuda_file(kind), device) for device in ("cpu-replay", "cpu"))
    for picture in (scene(90, 120), scene(181, 243, 1)):
        assert assert_as_the_file(session, plain, picture[None]) != [0]
    assert session.replayer.outcomes == {"replayed": 2}


def test_onnxruntime_adds_no_uneven_split(cuda_file, monkeypatch, tmp_path):
    """CUDA's kernel for one copies its sizes from the host, in every replay."""
    monkeypatch.setattr(suppression, "BLOCK", 64)  # Later blocks slice their overlaps in two.
    opening = onnxruntime.InferenceSession

    def saving(model, options, **more):
        if b"unsettled" in model:
            options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        return opening(model, options, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", saving)
    Session(cuda_file("small"), "cpu-replay").run(scene(90, 120)[None])
    splits = [
        node for node in ir.load(tmp_path / "optimised.onnx").graph if node.op_type == "Split"
    ]
    assert splits
    for node in splits:
        assert len(node.inputs) == 1 or len(set(constant_of(node.inputs[1]))) == 1, node.name
