"""Files laid out as torch.save writes them, made without PyTorch."""

import io
import pickle
import sys
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from types import ModuleType
from unittest import mock

import numpy as np

_STORAGES = {"f2": "Half", "f4": "Float", "f8": "Double", "i8": "Long", "u2": "BFloat16"}


@dataclass(eq=False)
class Made:
    """Pickles as a call of `name`, which need not exist."""

    name: str
    args: tuple = ()
    state: object = None


@dataclass(eq=False)
class Storage:
    values: np.ndarray  # one axis; uint16 stands for the bits of bfloat16
    kind: str | None = None


def view(storage, offset, shape, strides):
    arguments = (storage, offset, tuple(shape), tuple(strides), False, OrderedDict())
    return Made("torch._utils._rebuild_tensor_v2", arguments)


def tensor(array):
    array = np.array(array, order="C")
    return view(
        Storage(array.ravel()), 0, array.shape, [s // array.itemsize for s in array.strides]
    )


def parameter(array):
    return Made("torch._utils._rebuild_parameter", (tensor(array), True, OrderedDict()))


def state_dict(arrays, prefix=""):
    state = OrderedDict((prefix + key, tensor(array)) for key, array in arrays.items())
    state._metadata = OrderedDict({"": {"version": 1}})
    return state


class _Pickler(pickle.Pickler):
    def __init__(self, file, protocol, legacy):
        super().__init__(file, protocol)
        self.legacy, self.keys, self.layers = legacy, {}, set()

    def find(self, name):
        """Pickle checks that a name can be imported, so each gets an empty class meanwhile."""
        module, _, attribute = name.rpartition(".")
        for end in range(module.count(".") + 1):
            parent = module.rsplit(".", end)[0]
            sys.modules.setdefault(parent, ModuleType(parent))
        empty = type(attribute, (), {"__module__": module})
        return vars(sys.modules[module]).setdefault(attribute, empty)

    def reducer_override(self, value):
        if isinstance(value, Made):
            return self.find(value.name), value.args, value.state
        return NotImplemented

    def persistent_id(self, value):
        is_layer = isinstance(value, type) and value.__module__.startswith("torchvision.")
        if self.legacy and is_layer and value not in self.layers:
            self.layers.add(value)
            return ("module", value, "mask_rcnn.py", "class MaskRCNN: ...")
        if not isinstance(value, Storage):
            return None
        key = self.keys.setdefault(value, str(len(self.keys)))
        kind = self.find(f"torch.{value.kind or _STORAGES[value.values.dtype.str[1:]]}Storage")
        return ("storage", kind, key, "cuda:0", value.values.size, *[None] * self.legacy)


def save(value, path, *, legacy=False, protocol=2, compression=zipfile.ZIP_STORED):
    body = io.BytesIO()
    pickler = _Pickler(body, protocol, legacy)
    with mock.patch.dict(sys.modules):
        pickler.dump(value)
    storages = {key: storage.values for storage, key in pickler.keys.items()}
    if legacy:
        machine = {"protocol_version": 1001, "little_endian": True}
        parts = [pickle.dumps(each, protocol) for each in (0x1950A86A20F9469CFC6C, 1001, machine)]
        parts += [body.getvalue(), pickle.dumps(sorted(storages), protocol)]
        for key in sorted(storages):
            parts += [storages[key].size.to_bytes(8, "little"), storages[key].tobytes()]
        path.write_bytes(b"".join(parts))
        return path
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", body.getvalue())
        archive.writestr("archive/byteorder", "little")
        for key, values in storages.items():
            archive.writestr(f"archive/data/{key}", values.tobytes())
        archive.writestr("archive/version", "3\n")
    return path


def save_zoo_pickle(arrays, path, protocol=2):
    content = {"model": OrderedDict(arrays), "__author__": "Detectron2 Model Zoo"}
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def module(kind, **attributes):
    """An nn.Module. Those attributes that are modules become its submodules."""
    parts = {k: v for k, v in attributes.items() if isinstance(v, Made) and "_modules" in v.state}
    state = {key: value for key, value in attributes.items() if key not in parts}
    return Made(kind, state=state | {"_parameters": {}, "_buffers": {}, "_modules": parts})


def submodule(root, path):
    for name in filter(None, path.split(".")):
        root = root.state["_modules"].setdefault(name, module("torch.nn.modules.module.Module"))
    return root


def with_weights(root, arrays):
    for key, values in arrays.items():
        path, _, name = key.rpartition(".")
        group, make = ("_buffers", tensor) if "running" in name else ("_parameters", parameter)
        submodule(root, path).state[group][name] = make(values)
    return root
