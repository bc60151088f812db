"""How many steps fit in the time, from how long they have taken."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# The first steps trace the graph and prepare its kernels.
UNTIMED_STEPS = 2
# Besides predicting, the first validation traces the detector and saves three files.
SAVING_SECONDS = 15


class Pace:
    """Until one has been timed, a validation is taken to last as long as `validation_steps`.

    most_validation_seconds: where the first is stopped.
    """

    def __init__(
        self,
        validation_steps: float,
        steps_between_validations: int,
        most_validation_seconds: float = math.inf,
    ) -> None:
        self.validation_steps, self.between = validation_steps, steps_between_validations
        self.most_validation_seconds = most_validation_seconds
        self.timed_steps, self._seconds, self._last = -UNTIMED_STEPS, 0.0, time.monotonic()
        self._validation: float | None = None

    def count_step(self) -> None:
        before, self._last = self._last, time.monotonic()
        self.timed_steps += 1
        self._seconds += (self._last - before) * (self.timed_steps > 0)

    @contextmanager
    def validating(self) -> Iterator[None]:
        yield
        before, self._last = self._last, time.monotonic()
        self._validation = self._last - before

    def seconds_for(self, steps: int) -> float:
        """With the validations on the way, and the last one."""
        step = self._seconds / self.timed_steps
        expected = min(self.validation_steps * step, self.most_validation_seconds)
        validation = self._validation or expected + SAVING_SECONDS
        return steps * (step + validation / self.between) + validation

    def steps_within(self, seconds: float) -> int:
        last = self.seconds_for(0)
        return int((seconds - last) / (self.seconds_for(1) - last))
