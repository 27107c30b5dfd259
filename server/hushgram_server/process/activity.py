"""Whether some urgent work is going on, so that less urgent work can give way to it."""

import math
import time

_LINGER_SECONDS = 0.01  # Bridges the gaps in a steady flow of work.


class Activity:
    """The work goes on inside `with`, which several tasks of the event loop may enter at once."""

    def __init__(self) -> None:
        self._entered = 0
        self._left_at = -math.inf

    @property
    def is_going_on(self) -> bool:
        return self._entered > 0 or time.monotonic() - self._left_at < _LINGER_SECONDS

    def __enter__(self) -> None:
        self._entered += 1

    def __exit__(self, *exception: object) -> None:
        self._entered -= 1
        self._left_at = time.monotonic()
