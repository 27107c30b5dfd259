"""Which of a metric's releases a reader asks for."""

from dataclasses import dataclass

from hushgram_common.errors import InputError
from hushgram_server.query.present import check_group
from hushgram_server.query.strings import check_strings
from hushgram_server.store.catalog import Served


@dataclass(frozen=True)
class Selection:
    """The readable epochs from `first_epoch` to `last_epoch`; of those, the newest `last`."""

    last: int | None = None
    first_epoch: int | None = None
    last_epoch: int | None = None
    group: str = ""  # Empty for the total.
    hindsight: bool = False  # Each estimate is revised by the later releases.
    strings: tuple[str, ...] = ()  # To be read in place of those that a text metric has found.

    def epochs(self, served: Served) -> range:
        check_group(served, self.group)
        check_strings(served, self.strings)
        if self.hindsight and self.strings:
            raise InputError("named strings rest on measurements alone, and have no hindsight")
        if self.last is not None and self.last < 1:
            raise InputError(f"the number of epochs must be at least 1, not {self.last}")
        first, last = served.first_epoch, served.readable
        first = first if self.first_epoch is None else max(first, self.first_epoch)
        last = last if self.last_epoch is None else min(last, self.last_epoch)
        epochs = range(first, last + 1)
        return epochs if self.last is None else epochs[-self.last :]
