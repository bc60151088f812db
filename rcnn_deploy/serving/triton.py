"""One model's folder in a Triton model repository. No version or edit in it is ever lost."""

import filecmp
import json
import re
import shutil
import zlib
from pathlib import Path

from rcnn_deploy.core import contract
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import partial_folder, write_bytes
from rcnn_deploy.core.files.outputs import check_folder
from rcnn_deploy.core.spec.model import MAX_POOLED_VALUES, gathered_values
from rcnn_deploy.inference.predictor import GPU_BATCH

CONFIG, MODEL, LABELS = "config.pbtxt", "model.onnx", "labels.txt"
# By default onnxruntime multiplies in TF32, which an fp32 file must not, and an fp16 file needs.
NO_TF32 = (
    b"optimization { execution_accelerators { gpu_execution_accelerator { "
    b'name: "cuda" parameters { key: "use_tf32" value: "0" } } } }'
)


class TritonModel:
    """Making one checks that `add` may write, so make it before the export's work."""

    def __init__(
        self,
        repository: Path,
        name: str,
        info: contract.ModelInfo,
        fixed_shape: contract.BatchShape | None,
    ) -> None:
        # The name is a part of Triton's URLs, and Triton passes over hidden folders.
        self.folder = repository / (re.sub(r"[^\w.-]", "_", name).strip(".") or "model")
        self._class_names = info.spec.class_names
        settings = _settings(info, fixed_shape)
        # This line tells a config that began as this one, however it has been edited since.
        mark = f"# rcnn-deploy config {zlib.crc32(settings.encode()):08x}"
        self._first = (
            f"{mark}: keep this line, and later exports add versions.\n{settings}".encode()
        )
        self._is_exact = (info.target, info.precision) == ("cuda", "fp32")
        check_folder(self.folder)
        config = self.folder / CONFIG
        try:
            is_ours = config.is_file() and mark.encode() in config.read_bytes()
            is_taken = not is_ours and any(self.folder.glob("[!.]*"))
        except OSError as error:
            raise InputError(f"Can't read {config}: {error.strerror}.") from None
        if is_taken:
            raise InputError(
                f"{self.folder} holds another model, or one with other classes, shapes or target, "
                "so it won't be changed. Choose another name with -o, or move it away."
            )
        self._config()

    def _config(self) -> bytes:
        """The config as it stands, with TF32 set for the version that is being added."""
        path = self.folder / CONFIG
        text = path.read_bytes() if path.exists() else self._first
        if not self._is_exact:
            return text.replace(NO_TF32, b"")
        settings = re.sub(rb"(?m)^\s*#.*", b"", text)
        if b"use_tf32" in settings:
            return text
        if re.search(rb"\boptimization\s*:?\s*{", settings):  # A config may have only one.
            raise InputError(
                f"{path} has an optimization block of its own, so this fp32 file would run in "
                f"TF32. Merge this into it, and export again: {NO_TF32.decode()}"
            )
        return text.rstrip() + b"\n" + NO_TF32 + b"\n"

    def add(self, model: Path) -> Path:
        """Copy `model` in as the next version, unless it is the last. Returns that version."""
        config, text = self.folder / CONFIG, self._config()
        if not config.exists() or config.read_bytes() != text:
            write_bytes(config, text)
        numbers = [int(path.name) for path in self.folder.iterdir() if path.name.isdecimal()]
        last = max(numbers, default=0)
        latest, version = self.folder / str(last) / MODEL, self.folder / str(last + 1)
        labels = "".join(" ".join(name.splitlines()) + "\n" for name in self._class_names)
        try:
            if latest.is_file() and filecmp.cmp(latest, model, shallow=False):
                return latest.parent
            with partial_folder(self.folder) as work:  # A running Triton must not see a part.
                shutil.copyfile(model, work / MODEL)
                write_bytes(work / LABELS, labels.encode())
                work.rename(version)
        except OSError as error:
            raise InputError(f"{model} is written, but not {version}: {error.strerror}.") from None
        return version


def _settings(info: contract.ModelInfo, fixed_shape: contract.BatchShape | None) -> str:
    """The text of `config.pbtxt`. It has no name, so the folder may be renamed."""
    spec, on_gpu = info.spec, info.target == "cuda"
    objects, side = spec.max_detections, spec.mask_size
    outputs = {
        contract.BOXES: ("FP32", [objects, 4]),
        contract.SCORES: ("FP32", [objects]),
        contract.CLASS_IDS: ("INT32", [objects]),
        contract.MASKS: ("FP32", [objects, side, side]),
        contract.NUM_DETECTIONS: ("INT32", []),
        contract.INSTANCES: ("INT32", list(fixed_shape[1:]) if fixed_shape else [-1, -1]),
    }
    lines = ['backend: "onnxruntime"']
    if fixed_shape:
        # Triton batches only where the first axis is free. Without batching, dims hold that axis.
        batch = [fixed_shape[0]]
        lines += [
            "max_batch_size: 0",
            _tensor("input", contract.IMAGES, "UINT8", [*fixed_shape, 3]),
            _tensor("input", contract.SCORE_THRESHOLD, "FP32", [1], " optional: true"),
            *[_tensor("input", contract.PASTE, "INT32", [1], " optional: true")] * info.paste,
        ]
    else:
        # The backend refuses an optional input beside batching, so the file's threshold applies.
        batch = []
        most = max((MAX_POOLED_VALUES - 1) // gathered_values(spec), 1)  # as Session.largest_batch
        lines += [f"max_batch_size: {min(GPU_BATCH, most)}", *["dynamic_batching {}"] * on_gpu]
        lines.append(_tensor("input", contract.IMAGES, "UINT8", [-1, -1, 3]))
    for name in info.outputs:
        kind, dims = outputs[name]
        # Triton wants at least one dimension beside the batch's.
        reshape = "" if batch + dims else " reshape { shape: [] }"
        lines.append(_tensor("output", name, kind, batch + dims or [1], reshape))
    lines.append(f"instance_group {{ kind: {'KIND_GPU' if on_gpu else 'KIND_CPU'} }}")
    parameters = {
        "enable_mem_pattern": "0",  # onnxruntime would keep one for each size of picture.
        **({"cudnn_conv_algo_search": "1"} if on_gpu else {}),  # No search at each new size.
        # For clients, who can read the config. `label_filename` would not do: Triton gives its
        # names to a tensor's positions, and our classes are a tensor's values.
        "class_names": json.dumps(spec.class_names),
        "mask_paste": spec.mask_paste,
    }
    for key, value in parameters.items():
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}')
    return "\n".join(lines) + "\n"


def _tensor(role: str, name: str, kind: str, dims: list[int], more: str = "") -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: {dims}{more} }}'
