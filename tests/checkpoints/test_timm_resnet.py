import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from rcnn_deploy.checkpoints.pretrained.timm_resnet import read_timm_resnet
from rcnn_deploy.core.errors import InputError


def state_dict(bottleneck=False):
    """A ResNet four channels wide with two blocks a stage, under timm's names."""
    rng, tensors = np.random.default_rng(0), {"fc.weight": np.ones((9, 9)), "fc.bias": np.ones(9)}

    def add(conv, norm, out, incoming, side):
        tensors[f"{conv}.weight"] = rng.normal(size=(out, incoming, side, side)).astype("f4")
        tensors[f"{norm}.num_batches_tracked"] = np.array(5)
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{part}"] = rng.random(out, np.float32)

    add("conv1", "bn1", incoming := 4, 3, 7)
    for layer, width in enumerate((4, 8, 16, 32), 1):
        out = 4 * width if bottleneck else width
        for block in (f"layer{layer}.0", f"layer{layer}.1"):
            if out != incoming:
                add(f"{block}.downsample.0", f"{block}.downsample.1", out, incoming, 1)
            add(f"{block}.conv1", f"{block}.bn1", width, incoming, 1 if bottleneck else 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if bottleneck:
                add(f"{block}.conv3", f"{block}.bn3", out, width, 1)
            incoming = out
    return tensors


@pytest.mark.parametrize(("bottleneck", "units"), [(False, 1 + 16 + 3), (True, 1 + 24 + 4)])
def test_every_tensor_lands_in_its_unit(tmp_path, bottleneck, units):
    tensors = state_dict(bottleneck)
    save_file(tensors, tmp_path / "model.safetensors")
    weights = read_timm_resnet(str(tmp_path))
    assert len(weights) == 5 * units
    assert all(values.dtype == np.float32 for values in weights.values())
    np.testing.assert_equal(
        weights["backbone/stage3/block1/conv2/kernel"],
        np.einsum("oihw->hwio", tensors["layer2.1.conv2.weight"]),
    )
    for ours, theirs in [
        ("stem/gamma", "bn1.weight"),
        ("stage2/block0/conv1/beta", "layer1.0.bn1.bias"),
        ("stage4/block0/shortcut/mean", "layer3.0.downsample.1.running_mean"),
        ("stage5/block1/conv2/variance", "layer4.1.bn2.running_var"),
    ]:
        np.testing.assert_equal(weights[f"backbone/{ours}"], tensors[theirs])


def test_a_file_a_folder_and_a_repository_give_the_same(tmp_path, monkeypatch):
    save_file(state_dict(), file := tmp_path / "resnet18.safetensors")
    (tmp_path / "._resnet18.safetensors").write_bytes(b"\0")
    hub = {("timm/small", "model.safetensors"): str(file)}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *request: hub[request])
    for source in (str(tmp_path), "timm/small"):
        np.testing.assert_equal(read_timm_resnet(source), read_timm_resnet(str(file)))


def test_the_backbone_inside_a_detr_is_read(tmp_path):
    tensors = state_dict(bottleneck=True)
    save_file(tensors, plain := tmp_path / "plain.safetensors")
    nested = {f"model.backbone.conv_encoder.model.{key}": each for key, each in tensors.items()}
    save_file(nested | {"model.encoder.bias": np.ones(3)}, detr := tmp_path / "detr.safetensors")
    np.testing.assert_equal(read_timm_resnet(str(detr)), read_timm_resnet(str(plain)))


def test_a_failed_download_says_how_to_use_a_folder(monkeypatch):
    def offline(*request):
        raise ConnectionError("a very long story")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"ConnectionError.*a folder, and set backbone_weights to"):
        read_timm_resnet("timm/resnet18.a1_in1k")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("layer1.0.se.fc1.weight", np.ones(2), "Left over: layer1.0.se.fc1.weight"),
        ("layer2.0.bn1.bias", None, "Missing: layer2.0.bn1.bias"),
        ("conv1.weight", None, "conv1.weight is missing"),
        ("layer1.0.conv2.weight", np.ones((4, 1, 3, 3)), "Wrong shape: layer1.0.conv2.weight"),
        ("bn1.bias", np.full(4, np.nan), "bn1.bias holds NaN"),
        ("bn1.bias", np.ones(4, np.int8), "bn1.bias is I8"),
    ],
)
def test_other_networks_are_refused(tmp_path, name, values, message):
    tensors = {k: v for k, v in (state_dict() | {name: values}).items() if v is not None}
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        read_timm_resnet(str(tmp_path))


def test_absent_and_truncated_files(tmp_path):
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        read_timm_resnet(str(tmp_path))
    with pytest.raises(InputError, match="no file or folder"):
        read_timm_resnet("weights/absent.safetensors")
    save_file(state_dict(), file := tmp_path / "model.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"not a readable \.safetensors file"):
        read_timm_resnet(str(file))
