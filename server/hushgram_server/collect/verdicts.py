"""Every answer that an upload can get: one receipt status, and its cause in words."""

from typing import NamedTuple

from hushgram_common.v1.collector_pb2 import Receipt


class Verdict(NamedTuple):
    status: Receipt.Status
    detail: str = ""


ACCEPTED = Verdict(Receipt.ACCEPTED)
DUPLICATE = Verdict(Receipt.DUPLICATE)
OVERLOADED = Verdict(Receipt.RETRY_LATER, "the server is overloaded; try again later")
NO_ROOM = Verdict(Receipt.RETRY_LATER, "the server is short of disk space; try again later")
NO_DATABASE = Verdict(Receipt.RETRY_LATER, "the server cannot use its database; try again later")
NOT_AN_UPLOAD = Verdict(Receipt.MALFORMED, "the message is not an Upload; see collector.proto")
BATCH_FORBIDDEN = Verdict(
    Receipt.BATCH_FORBIDDEN, "a device token may send only a count of 1; use a gateway token"
)


def unknown_metric(name: str) -> Verdict:
    detail = f"the server has no metric {name!r:.120}; give it the same metrics.toml"
    return Verdict(Receipt.UNKNOWN_METRIC, detail)


def retired(name: str) -> Verdict:
    detail = f'metric "{name}" has left the server\'s metrics.toml; remove it from this one'
    return Verdict(Receipt.RETIRED_METRIC, detail)


def wrong_fingerprint(name: str) -> Verdict:
    detail = f'the server defines metric "{name}" differently; use the same metrics.toml'
    return Verdict(Receipt.WRONG_FINGERPRINT, detail)


def malformed(name: str, cause: str) -> Verdict:
    return Verdict(Receipt.MALFORMED, f'metric "{name}": {cause}')


def too_early(name: str, epoch: int) -> Verdict:
    detail = f'metric "{name}": epoch {epoch} has not begun on the server; check the clocks'
    return Verdict(Receipt.TOO_EARLY, detail)


def epoch_closed(name: str, epoch: int) -> Verdict:
    detail = f'metric "{name}": epoch {epoch} is closed; check the clocks, or lengthen grace'
    return Verdict(Receipt.EPOCH_CLOSED, detail)
