"""A config's nested dicts and lists, and how they are merged and copied in bounded time."""

from __future__ import annotations

from typing import Any

from rcnn_deploy.checkpoints.script.values import UNKNOWN

MAX_STEPS = 1_000_000
Tree = dict[str, Any]


class NeedsRunningError(Exception):
    """Its message ends a sentence that begins with the config's name."""


class Section(Tree):
    """A dict that is reached through `_base_`. Unlike a plain one, its `update` merges deeply."""


class Trees:
    """Counts its steps, since a few lines can make a tree that holds another a billion times."""

    _steps = 0

    def merged(self, base: Any, changes: Any) -> Any:
        """Dicts merge key by key, unless `changes` has `_delete_=True`. All else is replaced."""
        self._spend(1)
        if not isinstance(changes, dict):
            return changes
        if base is UNKNOWN and not changes.get("_delete_"):
            return UNKNOWN
        kept = base if isinstance(base, dict) and not changes.get("_delete_") else {}
        self._spend(len(kept))
        news = {key: self.merged(kept.get(key), value) for key, value in changes.items()}
        return {key: value for key, value in (kept | news).items() if key != "_delete_"}

    def copied(self, value: Any, kind: type[Tree] = dict) -> Any:
        self._spend(1)
        if isinstance(value, dict):
            return kind({key: self.copied(item, kind) for key, item in value.items()})
        return [self.copied(item, kind) for item in value] if isinstance(value, list) else value

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise NeedsRunningError(f"takes over {MAX_STEPS:,} steps to read")

    def _forget(self, *values: Any) -> Any:
        """These go where they are not followed, and may be changed there."""
        for value in values:
            self._spend(1)
            if isinstance(value, dict | list):
                places = list(value) if isinstance(value, dict) else range(len(value))
                for place in places:
                    item, value[place] = value[place], UNKNOWN
                    self._forget(item)
        return UNKNOWN
