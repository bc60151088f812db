"""A config's variables, from its file or the text that a checkpoint holds, over its bases."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable
from pathlib import Path

from rcnn_deploy.checkpoints.mmdetection.evaluation import Evaluator
from rcnn_deploy.checkpoints.mmdetection.packaged import packaged_config, packaged_names
from rcnn_deploy.checkpoints.mmdetection.trees import NeedsRunningError, Tree
from rcnn_deploy.checkpoints.parsing import (
    MAX_TEXT_BYTES,
    SYNTAX_ERRORS,
    parse_python,
    parse_quietly,
)
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home

MAX_CONFIG_FILES = 20
ADVICE = (
    "Give --config the .py file that training wrote into its work_dir, or the name of the packaged "
    "config that you left unchanged, such as mask-rcnn_r50_fpn_1x_coco."
)


def read_config(name: str, notes: list[str], under: Tree | None = None) -> Tree:
    """name: a file, or one of the packaged configs. A file beats a packaged config's name.

    under: a config to take as the first of the file's bases.
    """
    return _in_either_version(name, notes, lambda reader: reader.named(name, Path(), under=under))


def read_stored(text: str, source: str) -> Tree:
    """A checkpoint has no say in which files are opened, so only packaged bases are followed."""
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_TEXT_BYTES:,} characters. {ADVICE}")
    try:
        code = parse_quietly(text, "exec")
    except SYNTAX_ERRORS:
        raise InputError(f"{source} is not valid Python. {ADVICE}") from None
    return _in_either_version(source, [], lambda reader: reader.variables(code, source, None))


def _in_either_version(source: str, notes: list[str], read: Callable[[_Reader], Tree]) -> Tree:
    """Some bases, such as coco_instance.py, are in both. Only 3.x has a `data_preprocessor`."""
    try:
        tree = read(reader := _Reader("3"))
        model = tree.get("model")
        if reader.has_chosen and isinstance(model, dict) and "data_preprocessor" not in model:
            tree = read(reader := _Reader("2"))
    except RecursionError:
        raise InputError(f"{source} is nested too deeply, or holds itself. {ADVICE}") from None
    notes += reader.notes
    return tree


class _Reader:
    def __init__(self, version: str) -> None:
        self._evaluator, self._version = Evaluator(), version
        self.has_chosen = False  # whether a base was one that both versions have
        self.notes: list[str] = []
        self._opened = 0

    def named(
        self, name: str, folder: Path | None, child: object = None, under: Tree | None = None
    ) -> Tree:
        """child: the config whose `_base_` this is, if it is one."""
        self._opened += 1
        if self._opened > MAX_CONFIG_FILES:
            raise InputError(
                f"The _base_ files of {child} go in a circle, or are over {MAX_CONFIG_FILES}."
            )
        path = folder and folder / expand_home(name)
        if path and os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a long name)
            return self.variables(parse_python(path, ADVICE), path, path.parent, under)
        names = packaged_names(name)
        ours = [each for each in names if each.startswith(self._version)] or names
        # Alone and with its suffix, a name is that of a file in the current folder.
        is_file = not child and name.endswith(".py") and Path(name).name == name
        if len(ours) != 1 or is_file:
            raise _not_found(name, child, ours)
        self.has_chosen |= len(names) > 1
        if name.endswith(".py") and "::" not in name:
            self.notes.append(f"{path} is not there, so the packaged config of that name is taken.")
        return packaged_config(ours[0])

    def variables(
        self, code: ast.Module, source: object, folder: Path | None, under: Tree | None = None
    ) -> Tree:
        base = dict(under or {})
        for name in _bases(code, source):
            base |= self.named(name, folder, source)
        try:
            return self._evaluator.variables(code.body, base)
        except NeedsRunningError as error:
            raise InputError(f"{source} {error}, and no config is ever run. {ADVICE}") from None


def _bases(code: ast.Module, source: object) -> list[str]:
    for statement in code.body:
        match statement:
            case ast.Assign([ast.Name("_base_")], value):
                items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
                names = [item.value for item in items if isinstance(item, ast.Constant)]
                if len(names) < len(items) or not all(isinstance(name, str) for name in names):
                    raise InputError(f"{source}: _base_ must be a file's name, or a list of them.")
                return [str(name) for name in names]
    return []


def _not_found(name: str, child: object, like: list[str]) -> InputError:
    if child:
        return InputError(
            f"{child} has the _base_ {name:.200}, which is neither a file nor one of MMDetection's "
            f"configs for Mask, Faster or Cascade R-CNN. {ADVICE}"
        )
    advice = f"Check the path. The packaged config's name is {like[0][2:]}." if like else ADVICE
    return InputError(f"--config: there is no file at {name}. {advice}")
