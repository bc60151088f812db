"""MMDetection 3's R-CNNs with a pyramid, trained, loaded and run by MMDetection itself."""

from __future__ import annotations

import copy
import tempfile
from pathlib import Path

import mmcv
import mmdet
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from mmcv.transforms import Compose
from mmdet.apis import inference_detector, init_detector
from mmdet.models.backbones.swin import SwinTransformer, swin_converter
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmdet.utils import get_test_pipeline_cfg
from mmengine import Config
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from safetensors.torch import load_file
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.frameworks import training
from benchmarks.frameworks.mmdetection import parts
from benchmarks.frameworks.recording import Arrays

VERSIONS = {"torch": torch.__version__, "mmcv": mmcv.__version__, "mmdet": mmdet.__version__}
OFFSET_CELLS = 0.4  # the standard deviation that deformable offsets are given
SWIN_T = "timm/swin_tiny_patch4_window7_224.ms_in1k"


def zoo_config(name: str) -> Config:
    return parts.packaged(Config.fromfile, name)


def train(name: str, data: Path, folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    config, names = zoo_config(name), training.class_names(data)
    config.model.backbone.update(frozen_stages=4, init_cfg=None)
    parts.set_everywhere(config.model.roi_head, num_classes=len(names))
    parts.set_everywhere(config.model.train_cfg.rcnn, num=training.ROIS)
    proposals = {"nms_pre": 3 * training.PROPOSALS, "max_per_img": training.PROPOSALS}
    config.model.train_cfg.rpn_proposal.update(proposals)
    judge = Judge(config)
    model = judge.model.train()
    model.init_weights()
    is_swin = isinstance(model.backbone, SwinTransformer)
    pretrained = _swin_weights() if is_swin else training.backbone_weights()
    model.backbone.load_state_dict(pretrained, strict=False)
    _move_offsets(model.backbone)

    def losses(example: training.Example) -> dict[str, torch.Tensor]:
        batch = model.data_preprocessor(_batch(example), training=True)
        return {"loss": model.parse_losses(model(**batch, mode="loss"))[0]}

    training.fit(model, losses, data, steps)
    judge.save(folder / "epoch_1.pth", names)


def _swin_weights() -> dict[str, torch.Tensor]:
    """Microsoft's Swin-T for ImageNet. timm has each merging layer one stage later."""
    weights = load_file(hf_hub_download(SWIN_T, "model.safetensors"))
    for stage in range(3):
        for key in ("norm.weight", "norm.bias", "reduction.weight"):
            merging = weights.pop(f"layers.{stage + 1}.downsample.{key}")
            weights[f"layers.{stage}.downsample.{key}"] = merging
    return {key.removeprefix("backbone."): value for key, value in swin_converter(weights).items()}


def _batch(example: training.Example) -> dict[str, list]:
    size = example.pixels.shape[:2]
    labels = DetDataSample(metainfo={"img_shape": size})
    masks = BitmapMasks(example.masks.numpy(), *size)
    labels.gt_instances = InstanceData(bboxes=example.boxes, labels=example.class_ids, masks=masks)
    image = torch.from_numpy(example.pixels[:, :, ::-1].transpose(2, 0, 1).copy())
    return {"inputs": [image], "data_samples": [labels]}


def _move_offsets(backbone: torch.nn.Module) -> None:
    """A frozen backbone would keep its offsets of zero, and so be an ordinary one."""

    def scale_once(layer: torch.nn.Module, _: object, output: torch.Tensor) -> torch.Tensor:
        hooks.pop(layer).remove()
        layer.weight *= OFFSET_CELLS / output.std()
        return output * OFFSET_CELLS / output.std()

    layers = [each for name, each in backbone.named_modules() if name.endswith("conv_offset")]
    hooks = {layer: layer.register_forward_hook(scale_once) for layer in layers}
    for layer in layers:
        torch.nn.init.normal_(layer.weight)


def published_state(name: str) -> dict[str, torch.Tensor]:
    return build(zoo_config(name)).state_dict()


def build(config: Config, checkpoint: Path | None = None) -> torch.nn.Module:
    return init_detector(config, checkpoint and str(checkpoint), "random", "cpu")


def canvas_of(config: Config, photo: np.ndarray) -> np.ndarray:
    """float32 [channels, height, width]: what the backbone would be given."""
    steps = [step for step in get_test_pipeline_cfg(config) if step.type != "LoadAnnotations"]
    steps[0].type = "LoadImageFromNDArray"
    image = Compose(steps)({"img": photo[:, :, ::-1].copy(), "img_id": 0})["inputs"]
    return MODELS.build(config.model.data_preprocessor)({"inputs": [image]})["inputs"][0].numpy()


class Judge:
    def __init__(self, config: Config, checkpoint: Path | None = None) -> None:
        self._config = copy.deepcopy(config)  # Building and running both change it.
        self.model = build(config, checkpoint)

    @classmethod
    def load(cls, checkpoint: Path, sides: tuple[int, int], threshold: float) -> Judge:
        """checkpoint: one that `train` wrote, which holds its config."""
        config = Config.fromstring(torch.load(checkpoint)["meta"]["cfg"], ".py")
        config.model.test_cfg.rcnn.score_thr = threshold
        parts.set_everywhere(config.test_dataloader, scale=tuple(sides))
        return cls(config, checkpoint)

    def save(self, path: Path, names: tuple[str, ...]) -> None:
        """Through the runner, which adds the config, the class names and its log of losses."""
        dataset = TensorDataset(torch.zeros(1))
        dataset.metainfo = {"classes": names}
        with tempfile.TemporaryDirectory() as logs:
            runner = Runner(
                self.model,
                logs,
                DataLoader(dataset),
                train_cfg={"by_epoch": True, "max_epochs": 1},
                optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.02}},
                cfg=self._config,
                experiment_name=path.stem,
                log_level="ERROR",
            )
            runner.message_hub.update_scalar("train/loss", 1.0)
            runner.save_checkpoint(str(path.parent), path.name, save_optimizer=False)

    def detect(self, photo: np.ndarray) -> Arrays:
        found = inference_detector(self.model, photo[:, :, ::-1].copy()).pred_instances
        result = {"boxes": found.bboxes, "scores": found.scores, "class_ids": found.labels}
        if "masks" in found:
            result["masks"] = found.masks
        return {name: tensor.numpy() for name, tensor in result.items()}

    def stages(self, photo: np.ndarray) -> Arrays:
        return parts.stages_of(self.model, lambda: self.detect(photo))
