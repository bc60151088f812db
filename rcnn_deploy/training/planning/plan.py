"""A training's settings, the reason for each one that was derived, and their file."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.reports import Block, Caution, Table
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.training.settings import TrainSettings


@dataclass
class Plan:
    """`requested` is what the user set, which no rule changes."""

    settings: TrainSettings
    spec: ModelSpec
    requested: Mapping[str, Any]
    reasons: dict[str, str] = field(default_factory=dict)
    minutes: float | None = None
    cautions: list[str] = field(default_factory=list)

    def is_open(self, *keys: str) -> bool:
        """Whether the user has left all of these to the plan."""
        given = self.requested.keys() | self.requested.get("model", {}).keys()
        return given.isdisjoint(["preset", *keys])

    def choose(self, reason: str, **values: Any) -> None:
        values = {key: value for key, value in values.items() if self.is_open(key)}
        model = {key: value for key, value in values.items() if key in ModelSpec.model_fields}
        own = {key: value for key, value in values.items() if key not in model}
        self.spec = self.spec.replace(**model)
        fields = self.settings.model_dump() | own | {"model": self.settings.model | model}
        self.settings = TrainSettings.model_validate(fields)
        others = {key: why for key, why in self.reasons.items() if key not in values}
        self.reasons = others | dict.fromkeys(values, reason)

    def values(self) -> dict[str, Any]:
        """What was derived or set, by key."""
        given = [*self.requested, *self.requested.get("model", {})]
        known = dict(self.spec) | dict(self.settings)
        return {key: known[key] for key in [*self.reasons, *given] if key != "model"}

    def to_json(self) -> dict[str, Any]:
        return {
            "settings": self.values(),
            "reasons": self.reasons,
            "minutes": self.minutes,
            "cautions": self.cautions,
        }

    def blocks(self) -> Iterator[Block]:
        rows = []
        for reason, pairs in self._by_reason(self.values()):
            rows.append(("\n".join(_assignment(*pair) for pair in pairs), reason))
        yield Table("Training plan", ("Setting", "Why"), rows)
        if self.minutes is not None:
            yield f"Expected time on this machine: about {max(self.minutes, 1):,.0f} min."
        yield from map(Caution, self.cautions)

    def write(self, folder: Path) -> Path:
        """Write a file for `--settings`. One that differs may have been edited, and is kept."""
        values, lines = self.values(), ["# Edit this, and give it to `train` with --settings."]
        model = {key: values.pop(key) for key in list(values) if key in ModelSpec.model_fields}
        for heading, table in (([], values), (["", "[model]"], model)):
            lines += heading
            for reason, pairs in self._by_reason(table):
                lines += ["", f"# {reason}", *(_assignment(*pair) for pair in pairs)]
        content = "\n".join([*lines, ""]).encode()
        names = (f"settings-{n}.toml" if n > 1 else "settings.toml" for n in itertools.count(1))
        paths = (folder / name for name in names)
        path = next(
            p for p in paths if not p.exists() or (p.is_file() and p.read_bytes() == content)
        )
        write_bytes(path, content)
        return path

    def _by_reason(self, values: Mapping[str, Any]) -> Iterator[tuple[str, Iterator[Any]]]:
        return itertools.groupby(values.items(), lambda pair: self.reasons.get(pair[0], "As given"))


def _assignment(key: str, value: Any) -> str:
    """JSON's values are TOML's too, once a table has `=` in place of `:`."""
    return f"{key} = {json.dumps(value, ensure_ascii=False, separators=(', ', ' = '))}"
