"""Which class in a user's Python file is the config, and what it sets."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.matterport import keys
from rcnn_deploy.checkpoints.matterport.settings import UserConfig, normalise
from rcnn_deploy.checkpoints.script.expressions import MAX_STEPS, TooComplexError
from rcnn_deploy.checkpoints.script.operations import is_plain
from rcnn_deploy.checkpoints.script.reader import Script
from rcnn_deploy.checkpoints.script.values import UNKNOWN, Class, Function, Instance
from rcnn_deploy.core.errors import InputError, close_match_hint, listing

_ARRAYS = ("MEAN_PIXEL", "RPN_BBOX_STD_DEV", "BBOX_STD_DEV")
_BASE = keys.UNSET | {key: np.array(keys.DEFAULTS[key]) for key in _ARRAYS}
_PRESUMED = {"Config": _BASE, "CocoConfig": _BASE | {"NUM_CLASSES": 81}}
# Matterport's own code: under its package or a fork's, or imported as its first releases were.
_LIBRARY = r"(?i)rcnn|coco|^(config\.)?config$|^model(lib)?\.(load_image_gt|\w*mold_image|data_gen)"
_INSTEAD = "give a log with the output of config.display(), or a TOML file with the same keys"
_NOT_PYTHON = (
    "Fix it, or copy the Config class into a file of its own. A TOML file's name must end in "
    ".toml, and a log must hold the output of config.display()."
)


@dataclass(eq=False)
class _Candidate:
    """One class's inference settings. A value may be `UNKNOWN`."""

    kind: Class
    instances: list[Instance]
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)

    def get(self, key: str) -> Any:
        return self.values.get(key, keys.UNSET[key])


def read_python_config(path: Path, class_name: str | None) -> UserConfig:
    try:
        return _Chooser(Script(path, _LIBRARY, _PRESUMED, _NOT_PYTHON), class_name).choose()
    except (TooComplexError, RecursionError):
        raise InputError(
            f"{path} is too intricate to read without running it (the limit is {MAX_STEPS:,} "
            f"steps). Copy the Config class into a file of its own, {_INSTEAD}."
        ) from None


class _Chooser:
    def __init__(self, script: Script, class_name: str | None) -> None:
        self._script, self._path, self._class_name = script, script.path, class_name
        classes = list(dict.fromkeys(script.classes))
        configs = [kind for kind in classes if _is_config(kind)]
        configs = configs or [kind for kind in classes if _has_unseen_config_base(kind)]
        # A pasted copy of Matterport's own Config is only the base of the user's.
        bases = {base for kind in configs for base in kind.ancestors if not base.ancestors}
        self._configs = [kind for kind in configs if kind not in bases]
        self._wanted = [k for k in classes if k.name == class_name] if class_name else self._configs
        self._notes: list[str] = []

    def choose(self) -> UserConfig:
        if not self._wanted:
            raise self._no_class()
        candidates = [self._read(kind) for kind in self._wanted]
        usable = [c for c in candidates if not keys.is_for_training(c.values)] or candidates
        for candidate in usable:
            self._check_bases(candidate.kind)
            self._check_spelling(candidate)
            self._check_readable(candidate)
            self._check_doubts(candidate)
        self._check_agreement(usable)
        chosen = usable[-1]
        if skipped := [candidate.kind.name for candidate in candidates if candidate not in usable]:
            self._notes.append(
                f"Read {chosen.kind.name}, as the settings of {listing(skipped)} are for training."
            )
        others = (kind.path for kind in chosen.kind.layers if kind.path not in (None, self._path))
        self._notes += [f"Inherited settings were read from {p}." for p in dict.fromkeys(others)]
        # Whatever is still unknown doesn't matter, or the checkpoint gives it.
        values = {key: value for key, value in chosen.values.items() if value is not UNKNOWN}
        is_coco = any(kind.name == "CocoConfig" for kind in chosen.kind.layers)
        source = f"{self._path}:{chosen.kind.name}"
        return UserConfig(source, values, is_coco, list(dict.fromkeys(self._notes)))

    def _read(self, kind: Class) -> _Candidate:
        candidate = _Candidate(kind, list(kind.instances))
        # A class that is passed around may be called with anything, if it takes arguments.
        if not kind.instances or (kind.is_passed_around and kind.holder("__init__")):
            arguments: list[Any] | None = None if kind.is_passed_around else []
            candidate.instances.append(self._script.instantiate(kind, arguments, {}))
        for key in keys.INFERENCE_KEYS:
            self._script.spend(len(candidate.instances) * (1 + len(kind.ancestors)))
            holders = [instance.holder(key) for instance in candidate.instances]
            found = {self._plain(key, each.attributes[key]) for each in holders if each}
            if not found:
                continue
            found |= {keys.UNSET.get(key)} if None in holders else set()
            candidate.values[key] = found.pop() if len(found) == 1 else UNKNOWN
            places = (each.places[key] for each in holders if each and key in each.places)
            candidate.places[key] = listing(dict.fromkeys(places), 3) or self._path.name
        return candidate

    def _plain(self, key: str, value: Any) -> Any:
        value = self._script.use(value)
        if isinstance(value, Function) and key in ("BACKBONE", "COMPUTE_BACKBONE_SHAPE"):
            return f"the function {value.node.name}"
        return normalise(key, value) if is_plain(value) else UNKNOWN

    def _option(self, kind: Class) -> str:
        return "--config " + shlex.quote(f"{self._path}:{kind.name}")

    def _no_class(self) -> InputError:
        names = list(dict.fromkeys(kind.name for kind in self._configs))
        if self._class_name:
            hint = close_match_hint(self._class_name[:60], names)
            return InputError(
                f"{self._path} has no class {self._class_name}.{hint} "
                f"Its configs: {listing(names) or 'none'}."
            )
        return InputError(
            f"{self._path} has no subclass of Matterport's Config. Give the file that defines "
            "yours, name it with --config FILE:CLASS, put KEY = value lines in a .toml file, or "
            "give a log with the output of config.display()."
        )

    def _check_bases(self, kind: Class) -> None:
        for base in kind.ancestors:
            if base.path is None and base.presumed is None:
                raise InputError(
                    f"{kind.place}: {kind.name} inherits from {base.name}, whose settings "
                    f"can't be found. Put that class's file beside this one, {_INSTEAD}."
                )

    def _check_spelling(self, candidate: _Candidate) -> None:
        layers = [*candidate.instances, *candidate.kind.layers]
        # A fork's own Config declares the keys that the fork has added.
        forks = [k for k in candidate.kind.ancestors if k.name == "Config" and not k.ancestors]
        declared = {name for fork in forks for name in fork.attributes}
        ignored: dict[str, None] = {}
        for layer in layers:
            self._script.spend(len(layer.attributes))
            for name, value in layer.attributes.items():
                if name in keys.ALL_KEYS or isinstance(value, Function | Class):
                    continue
                self._script.spend(300)
                key = keys.mistyped_key(name)
                is_own = name in declared or name in self._script.names_read
                is_own = is_own or (key in keys.FROM_CHECKPOINT and name.islower())
                if key in keys.INFERENCE_KEYS and not is_own and key not in layer.attributes:
                    raise InputError(
                        f"{layer.places.get(name, self._path)}: Matterport's Config has no setting "
                        f"called {name}. Did you mean {key}? Correct it to apply it, or delete it "
                        "to keep what Matterport's code did, which was to ignore it."
                    )
                if name.isupper():
                    ignored[f"{name} (did you mean {key}?)" if key and not is_own else name] = None
        if ignored:
            self._notes.append(f"Not Matterport's settings, so not used: {listing(ignored, 12)}.")

    def _check_readable(self, candidate: _Candidate) -> None:
        for key in keys.keys_that_matter(candidate.values):
            if candidate.get(key) is UNKNOWN:
                others = [self._option(k) for k in self._configs if k is not candidate.kind]
                raise InputError(
                    f"{candidate.kind.name}.{key} ({candidate.places[key]}) can't be read without "
                    f"running the file, which is never done. Write its value there, {_INSTEAD}."
                    + (f" Or choose with --config FILE:CLASS, as in {others[-1]}" if others else "")
                )

    def _check_doubts(self, candidate: _Candidate) -> None:
        self._script.spend(len(self._script.doubts))
        matter = keys.keys_that_matter(candidate.values)
        for doubt in list(self._script.doubts):
            key = doubt.name
            if doubt.target not in (None, *candidate.kind.layers) or (
                key and (key not in matter or self._plain(key, doubt.value) == candidate.get(key))
            ):
                continue
            change = f"{doubt.place} may change {key or 'any setting'} when the script runs"
            if not self._class_name:
                raise InputError(
                    f"{change}. Write the value in the class, {_INSTEAD}. To take the class as "
                    f"it is written, give {self._option(candidate.kind)}"
                )
            self._notes.append(f"{change}; {candidate.kind.name} is taken as it is written.")

    def _check_agreement(self, candidates: list[_Candidate]) -> None:
        if not (disputed := keys.disputed([candidate.values for candidate in candidates])):
            return
        lines = [f"The Config subclasses in {self._path} disagree on {listing(disputed)}."]
        if len({candidate.kind.name for candidate in candidates}) == 1:
            lines[0] += f" All are called {candidates[0].kind.name}, so rename the one to use."
        lines[0] += " Choose one with --config FILE:CLASS:"
        for candidate in candidates[:8]:
            values = listing(f"{key} = {candidate.get(key)!r}" for key in disputed)
            lines.append(f"  {self._option(candidate.kind)}    ({values})")
        lines.append("The classes of your objects are never read from it: give --classes a,b.")
        raise InputError("\n".join(lines))


def _is_config(kind: Class) -> bool:
    layers = kind.layers
    if any(layer.presumed is not None for layer in layers):
        return True
    if any(layer.name.endswith("Dataset") for layer in kind.ancestors):
        return False
    if all(layer.path and "config" not in layer.name.lower() for layer in layers):
        return False
    # A helper class of the user's may well have a NUM_CLASSES too.
    known = {name for layer in layers for name in keys.ALL_KEYS if name in layer.attributes}
    if known & {*keys.DEFAULTS, "IMAGES_PER_GPU", "GPU_COUNT"}:
        return True
    return bool(known) and _has_unseen_config_base(kind)


def _has_unseen_config_base(kind: Class) -> bool:
    return any(base.path is None and "config" in base.name.lower() for base in kind.ancestors)
