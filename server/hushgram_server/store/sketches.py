"""What a text metric keeps of each release: its sketches (noised tallies) and the strings found."""

import json
import zlib

from hushgram_server.discover.listing import Found, Listing
from hushgram_server.discover.sketch import Sketch, Sketched, pack_steps, unpack_steps
from hushgram_server.publish.measurement import NoiseModel
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Session
from hushgram_server.store.tables import IN_RANGE


def add(session: Session, metric_id: int, epoch: int, version: int, sketch: Sketch) -> None:
    session.execute(
        "INSERT INTO sketches VALUES (?, ?, ?, ?, ?, ?)",
        *(metric_id, epoch, version, sketch.unit, sketch.added_variance, pack_steps(sketch.steps)),
    )


def of(session: Session, served: Served, epoch: int) -> list[Sketched]:
    rows = session.execute(
        """SELECT version, reports, steps, unit, sketches.added_variance
            FROM sketches JOIN parts USING (metric, epoch, version)
            WHERE metric = ? AND epoch = ? ORDER BY version""",
        *(served.id, epoch),
    )
    return [
        Sketched(
            version,
            NoiseModel.of(served.versions.by_number[version].metric),
            reports,
            Sketch(unpack_steps(steps), unit, added_variance),
        )
        for version, reports, steps, unit, added_variance in rows
    ]


def newest_epochs(session: Session, metric_id: int, epochs: range, most: int) -> list[int]:
    """Return the epochs of a range that have a sketch, the newest first."""
    sql = f"SELECT DISTINCT epoch FROM sketches WHERE {IN_RANGE} ORDER BY epoch DESC LIMIT ?"
    return [epoch for (epoch,) in session.execute(sql, metric_id, epochs.start, epochs.stop, most)]


def add_listing(session: Session, metric_id: int, epoch: int, listing: Listing) -> None:
    found = [each._asdict() | {"text": each.text.decode()} for each in listing.found]
    packed = zlib.compress(json.dumps(found).encode())
    sql = "INSERT INTO listings VALUES (?, ?, ?, ?)"
    session.execute(sql, metric_id, epoch, listing.release, packed)


def listings(session: Session, served: Served, epochs: range) -> dict[int, Listing]:
    if not served.metric.kind.code:
        return {}
    sql = f"SELECT epoch, number, found FROM listings WHERE {IN_RANGE}"
    rows = session.execute(sql, served.id, epochs.start, epochs.stop)
    return {epoch: _listing(number, found) for epoch, number, found in rows}


def listing_at(session: Session, metric_id: int, epoch: int) -> Listing:
    """Return the listing of the newest release up to this epoch."""
    rows = session.execute(
        """SELECT number, found FROM listings WHERE metric = ? AND epoch <= ?
            ORDER BY epoch DESC LIMIT 1""",
        *(metric_id, epoch),
    )
    return _listing(*rows[0]) if rows else Listing()


def _listing(number: int, packed: bytes) -> Listing:
    found = json.loads(zlib.decompress(packed))
    return Listing(number, tuple(Found(f["text"].encode(), f["release"], f["run"]) for f in found))
