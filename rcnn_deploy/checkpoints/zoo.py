"""Ready COCO models by name, downloaded from their publishers once."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from rcnn_deploy.core.errors import InputError, SetupError, close_match_hint
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.home import cache_folder

RECOMMENDED = "torchvision/maskrcnn_resnet50_fpn_v2"
MAX_DOWNLOAD_BYTES = (
    2**30
)  # The largest, a Cascade on ResNeXt-101, has 135 million float32 weights.
TIMEOUT_SECONDS = 30
# Bytes so far, and in all if the server says.
Progress = Callable[[int, int | None], None]


@dataclass(frozen=True)
class ReadyModel:
    name: str
    url: str
    algorithm: str  # of the digest whose first digits end the file's name
    licence: str
    config: str | None = None  # by its path among the framework's own configs
    norm_epsilon: float = 1e-5

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def digest(self) -> str:
        return re.split(r"[-_.]", self.file_name)[-2]

    @property
    def path(self) -> Path:
        """Its place in the cache, whether or not it is there yet."""
        return cache_folder() / self.name.partition("/")[0] / self.file_name


def _torchvision(name: str, digest: str) -> ReadyModel:
    return ReadyModel(
        f"torchvision/{name}",
        f"https://download.pytorch.org/models/{name}_coco-{digest}.pth",
        "sha256",
        "torchvision's code is BSD-3-Clause. It gives its weights no licence of their own, and "
        "leaves you to check the terms of the data they learnt from: COCO and ImageNet.",
        # torchvision sets this when it loads these very weights; the files don't record it.
        norm_epsilon=1e-5 if name.endswith("_v2") else 0.0,
    )


def _detectron2(config: str, run: int, digest: str) -> ReadyModel:
    return ReadyModel(
        f"detectron2/{config.partition('/')[2]}",
        f"https://dl.fbaipublicfiles.com/detectron2/{config}/{run}/model_final_{digest}.pkl",
        "md5",
        "Detectron2's weights are under CC BY-SA 3.0: give credit, and share what you make of "
        "them under the same licence. https://creativecommons.org/licenses/by-sa/3.0/",
        f"{config}.yaml",
    )


def _mmdetection(config: str, run: str, ending: str) -> ReadyModel:
    """run: the folder of the file, whose name is that folder's and then `ending`."""
    folder, _, name = config.partition("/")
    return ReadyModel(
        f"mmdetection/{name}",
        f"https://download.openmmlab.com/mmdetection/v2.0/{folder}/{run}/{run}{ending}.pth",
        "sha256",
        "MMDetection is under the Apache License 2.0. It gives its weights no licence of their "
        "own, so check the terms of the data they learnt from: COCO and ImageNet.",
        config,
    )


_MODELS = (
    _torchvision("maskrcnn_resnet50_fpn", "bf2d0c1e"),
    _torchvision("maskrcnn_resnet50_fpn_v2", "73cbd019"),
    _torchvision("fasterrcnn_resnet50_fpn", "258fb6c6"),
    _torchvision("fasterrcnn_resnet50_fpn_v2", "dd69338a"),
    _detectron2("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x", 137260431, "a54504"),
    _detectron2("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x", 137849600, "f10217"),
    _detectron2("COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x", 138205316, "a3ec72"),
    _detectron2("COCO-InstanceSegmentation/mask_rcnn_X_101_32x8d_FPN_3x", 139653917, "2d9806"),
    _detectron2("COCO-Detection/faster_rcnn_R_50_FPN_1x", 137257794, "b275ba"),
    _detectron2("COCO-Detection/faster_rcnn_R_50_FPN_3x", 137849458, "280758"),
    _detectron2("COCO-Detection/faster_rcnn_R_101_FPN_3x", 137851257, "f6e8b1"),
    _detectron2("COCO-Detection/faster_rcnn_X_101_32x8d_FPN_3x", 139173657, "68b088"),
    _detectron2("Misc/mask_rcnn_R_50_FPN_3x_syncbn", 169527823, "3b3c51"),
    _detectron2("Misc/mask_rcnn_R_50_FPN_3x_gn", 138602888, "dc5d9e"),
    _detectron2("Misc/scratch_mask_rcnn_R_50_FPN_3x_gn", 138602908, "01ca85"),
    _detectron2("Misc/scratch_mask_rcnn_R_50_FPN_9x_gn", 183808979, "da7b4c"),
    _detectron2("Misc/scratch_mask_rcnn_R_50_FPN_9x_syncbn", 184226666, "5ce33e"),
    _detectron2("Misc/mask_rcnn_R_50_FPN_1x_dconv_c3-c5", 138602867, "65c703"),
    _detectron2("Misc/mask_rcnn_R_50_FPN_3x_dconv_c3-c5", 144998336, "821d0b"),
    _detectron2("Misc/cascade_mask_rcnn_R_50_FPN_1x", 138602847, "e9d89b"),
    _detectron2("Misc/cascade_mask_rcnn_R_50_FPN_3x", 144998488, "480dd8"),
    _mmdetection(
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco", "mask_rcnn_r50_fpn_1x_coco", "_20200205-d4b0c5d6"
    ),
    _mmdetection(
        "mask_rcnn/mask-rcnn_r50_fpn_ms-poly-3x_coco",
        "mask_rcnn_r50_fpn_mstrain-poly_3x_coco",
        "_20210524_201154-21b550bb",
    ),
    _mmdetection(
        "mask_rcnn/mask-rcnn_r101_fpn_ms-poly-3x_coco",
        "mask_rcnn_r101_fpn_mstrain-poly_3x_coco",
        "_20210524_200244-5675c317",
    ),
    _mmdetection(
        "mask_rcnn/mask-rcnn_x101-64x4d_fpn_ms-poly_3x_coco",
        "mask_rcnn_x101_64x4d_fpn_mstrain-poly_3x_coco",
        "_20210526_120447-c376f129",
    ),
    _mmdetection(
        "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco",
        "cascade_mask_rcnn_r50_fpn_1x_coco",
        "_20200203-9d4dcb24",
    ),
    _mmdetection(
        "cascade_rcnn/cascade-mask-rcnn_r50_fpn_ms-3x_coco",
        "cascade_mask_rcnn_r50_fpn_mstrain_3x_coco",
        "_20210628_164719-5bdc3824",
    ),
    _mmdetection(
        "cascade_rcnn/cascade-mask-rcnn_r101_fpn_ms-3x_coco",
        "cascade_mask_rcnn_r101_fpn_mstrain_3x_coco",
        "_20210628_165236-51a2d363",
    ),
    _mmdetection(
        "cascade_rcnn/cascade-mask-rcnn_x101-64x4d_fpn_ms-3x_coco",
        "cascade_mask_rcnn_x101_64x4d_fpn_mstrain_3x_coco",
        "_20210719_210311-d3e64ba0",
    ),
    _mmdetection(
        "dcn/mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
        "mask_rcnn_r50_fpn_dconv_c3-c5_1x_coco",
        "_20200203-4d9ad43b",
    ),
    _mmdetection(
        "dcn/cascade-mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
        "cascade_mask_rcnn_r50_fpn_dconv_c3-c5_1x_coco",
        "_20200202-42e767a2",
    ),
    _mmdetection(
        "dcn/cascade-mask-rcnn_x101-32x4d-dconv-c3-c5_fpn_1x_coco",
        "cascade_mask_rcnn_x101_32x4d_fpn_dconv_c3-c5_1x_coco",
        "-e75f90c8",
    ),
)
MODELS = {model.name: model for model in _MODELS}


def ready_model(name: str) -> ReadyModel | None:
    """The model that `name` stands for, or None if it is a path. A file of that name wins."""
    # A broken link is a path too. pathlib would raise in a folder that is closed to us.
    if os.path.lexists(name) and not os.path.isdir(name):  # noqa: PTH112
        return None
    wanted = RECOMMENDED if name.casefold() == "coco" else name.casefold()
    for model in MODELS.values():
        if wanted == model.name.casefold():
            return model
    if re.fullmatch(r"(torchvision|detectron2|mmdetection)/[\w-]*", wanted) and not os.path.lexists(
        name
    ):
        family = [each for each in MODELS if each.startswith(wanted.partition("/")[0])]
        raise InputError(
            f"There is no ready model {name}.{close_match_hint(name, family)} "
            f"There are: {', '.join(family)}."
        )
    return None


def identify(path: Path) -> ReadyModel | None:
    """The ready model of which `path` is a copy, under whatever name."""
    digests = {algorithm: _digest(path, algorithm) for algorithm in ("sha256", "md5")}
    return next((m for m in MODELS.values() if digests[m.algorithm].startswith(m.digest)), None)


def fetch(model: ReadyModel, progress: Progress = lambda done, total: None) -> Path:
    """Return the model's checked file, downloading it unless it is in the cache."""
    if model.path.exists():
        if not _digest(model.path, model.algorithm).startswith(model.digest):
            raise InputError(
                f"{model.path} is not the published {model.name}: its digest is not the one in "
                f"its name. Delete it, or replace it with {model.url}"
            )
        return model.path
    with atomic_path(model.path) as partial:
        with partial.open("wb") as file:
            for block, total in _download(model):
                file.write(block)
                progress(file.tell(), total)
        if not _digest(partial, model.algorithm).startswith(model.digest):
            raise _not_downloaded(model, "what arrived does not have the digest in its name")
    return model.path


def _download(model: ReadyModel) -> Iterator[tuple[bytes, int | None]]:
    """As a generator, so that the network's errors are told from those of the disk."""
    try:
        with urlopen(model.url, timeout=TIMEOUT_SECONDS) as response:
            done, total = 0, response.length
            while block := response.read(2**18):
                done += len(block)
                if max(done, total or 0) > MAX_DOWNLOAD_BYTES:
                    raise _not_downloaded(model, f"it is over {MAX_DOWNLOAD_BYTES:,} bytes")
                yield block, total
    except (OSError, HTTPException) as error:
        raise _not_downloaded(model, str(getattr(error, "reason", error))) from None
    if done < (total or 0):
        raise _not_downloaded(model, f"it broke off after {done:,} of {total:,} bytes")


def _not_downloaded(model: ReadyModel, cause: str) -> SetupError:
    return SetupError(
        f"Can't download {model.name}: {cause}. Try again, or fetch\n  {model.url}\n"
        f"on another machine and save it as\n  {model.path}"
    )


def _digest(path: Path, algorithm: str) -> str:
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(
                file, lambda: hashlib.new(algorithm, usedforsecurity=False)
            )
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    return digest.hexdigest()
