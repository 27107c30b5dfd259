"""Estimates revised by later releases. They are worked out on reading, a stretch at a time."""

from hushgram_server.query.recent import Recent
from hushgram_server.store import estimates, release_parts
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Session
from hushgram_server.track.estimate import Estimate
from hushgram_server.track.hindsight import Stretch, revise, stretch_of

_STRETCHES_KEPT = 6


class Revisions:
    """All readers share the newest few stretches, so that none holds one between its pages."""

    def __init__(self) -> None:
        self._stretches = Recent[dict[int, Estimate]](_STRETCHES_KEPT)

    def of(self, session: Session, served: Served, epoch: int) -> Estimate | None:
        """Return None for a release that retention hides."""
        if epoch < served.first_epoch:
            return None
        revised, read = stretch_of(epoch, served.versions.most_bins)
        kept = range(max(read.start, served.first_epoch), min(read.stop, served.readable + 1))
        key = served.id, Stretch(revised, kept)
        if (found := self._stretches.get(key)) is None:
            found = self._stretches.keep(key, _revise(session, served, key[1]))
        return found.get(epoch)


def _revise(session: Session, served: Served, stretch: Stretch) -> dict[int, Estimate]:
    reports = release_parts.turnouts(session, served.id, stretch.read)
    stored = estimates.of(session, served.id, stretch.read, trails=True)
    bins = release_parts.bins_of(session, served, reports)
    return revise(stretch, {epoch: (bins[epoch], stored[epoch]) for epoch in stored})
