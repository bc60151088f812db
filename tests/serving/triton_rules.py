import onnxruntime
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

TYPES = {
    "tensor(uint8)": schema.TYPE_UINT8,
    "tensor(int32)": schema.TYPE_INT32,
    "tensor(float)": schema.TYPE_FP32,
}


def loaded_by_triton(version):
    """The config, held to Triton's schema and to what Triton checks as it loads a model.

    The rules are those of ValidateIOShape in its core, and of ValidateInputs, ValidateOutputs and
    CompareDimsSupported in its onnxruntime backend.
    """
    config = text_format.Parse((version.parent / "config.pbtxt").read_text(), schema.ModelConfig())
    session = onnxruntime.InferenceSession(version / "model.onnx")
    required, optional = session.get_inputs(), session.get_overridable_initializers()
    assert config.backend == "onnxruntime"
    assert [io.name for io in config.input if not io.optional] == [arg.name for arg in required]
    assert [io.name for io in config.output] == [arg.name for arg in session.get_outputs()]
    if config.max_batch_size:
        assert not any(io.optional for io in config.input)
    else:
        assert not config.HasField("dynamic_batching")
    in_file = {arg.name: arg for arg in [*required, *optional, *session.get_outputs()]}
    for io in [*config.input, *config.output]:
        shape = [side if isinstance(side, int) else -1 for side in in_file[io.name].shape]
        assert io.data_type == TYPES[in_file[io.name].type]
        assert io.dims and all(side >= 1 or side == -1 for side in io.dims)
        dims = list(io.dims)
        if io.HasField("reshape"):
            assert config.max_batch_size and dims == [1]
            dims = list(io.reshape.shape)
        assert [-1] * bool(config.max_batch_size) + dims == (shape or [1])
    return config
