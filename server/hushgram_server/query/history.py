"""Reads releases from the store. Empty epochs are not stored; a query fills them in."""

from typing import NamedTuple

from hushgram_common.bins import Bins
from hushgram_common.releases import Release, Status
from hushgram_server.query.gaps import Gaps
from hushgram_server.query.present import present, version_shares
from hushgram_server.store import estimates, releases
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Session
from hushgram_server.store.releases import Turnout
from hushgram_server.track.estimate import Estimate


class Known(NamedTuple):
    """The estimate of an epoch, and the newest release that it rests on."""

    estimate: Estimate
    bins: Bins
    turnout: Turnout


def read_page(session: Session, served: Served, epochs: range) -> list[Release]:
    """Return a release for each of at most a page of readable epochs."""
    stored, gaps = releases.of(session, served.id, epochs), Gaps(session, served, epochs)
    page = []
    for epoch, (estimate, bins, turnout) in known_in(session, served, epochs).items():
        if release := stored.get(epoch):
            status = Status.FRESH if release.is_fresh else Status.REPEATED
            published, versions = release.published, version_shares(served.versions, turnout)
            spent = release.spent, release.window_spent
        else:
            published, versions = None, ()
            status, spent = gaps.at(epoch, turnout)
        one = range(epoch, epoch + 1)
        page.append(
            present(served.metric, one, status, bins, published, estimate, versions, *spent)
        )
    return page


def known_in(session: Session, served: Served, epochs: range) -> dict[int, Known]:
    """An epoch without reports keeps the bins and the shares of the last release before it."""
    since = range(estimates.newest_up_to(session, served.id, epochs.start), epochs.stop)
    turnouts = releases.turnouts(session, served.id, since)
    stored = {
        epoch: Known(estimate, served.versions.bins_of(turnouts[epoch]), turnouts[epoch])
        for epoch, estimate in estimates.of(session, served.id, since).items()
    }
    first_bins = served.versions.bins_of([1])
    found, newest = {}, since.start
    for epoch in epochs:
        if epoch in stored:
            found[epoch], newest = stored[epoch], epoch
        elif last := stored.get(newest):
            found[epoch] = last._replace(estimate=last.estimate.after(epoch - newest))
        else:
            found[epoch] = Known(Estimate.unknown(len(first_bins)), first_bins, {})
    return found
