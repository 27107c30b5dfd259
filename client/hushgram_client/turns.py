"""Decides whether a metric reports now and, if so, pays for the report and queues it."""

import os

from hushgram_client.ledger import DeviceLedger
from hushgram_client.outbox import Queued
from hushgram_client.outcome import Outcome, OutcomeStatus
from hushgram_client.state import Choices, State
from hushgram_common.clock import to_datetime
from hushgram_common.limits import UPLOAD_ID_BYTES
from hushgram_common.metrics import Metric


def take_turn(state: State, choices: Choices, metric: Metric, now: float, value: float) -> Outcome:
    """No branch reads `value`: it decides the report's bits and nothing else."""
    epoch = metric.epochs.at(now)
    ledger, phase = state.ledger(metric.name), state.phase(metric.stride)
    if epoch % metric.stride != phase:
        status = OutcomeStatus.NOT_ITS_TURN
    elif ledger.has_reported(metric, epoch):
        status = OutcomeStatus.ALREADY_REPORTED
    elif ledger.next_turn(metric, phase, epoch) != epoch or is_capped(ledger, choices, metric):
        status = OutcomeStatus.BUDGET_SPENT
    else:
        status = OutcomeStatus.QUEUED
        ledger.record(metric, epoch)
        state.spend(ledger, _report(metric, epoch, value, state.secret))
    if is_capped(ledger, choices, metric):
        return Outcome(status, detail="its lifetime cap is reached")
    return Outcome(status, to_datetime(metric.epochs.start(ledger.next_turn(metric, phase, epoch))))


def lifetime_cap(choices: Choices, metric: Metric) -> float | None:
    """The lower of the app's cap and the owner's."""
    caps = (metric.lifetime_epsilon, choices.caps.get(metric.name))
    return min((cap for cap in caps if cap is not None), default=None)


def is_capped(ledger: DeviceLedger, choices: Choices, metric: Metric) -> bool:
    cap = lifetime_cap(choices, metric)
    return cap is not None and not ledger.fits_under(cap, metric)


def _report(metric: Metric, epoch: int, value: float, secret: bytes) -> Queued:
    # A run with nothing to send must not pay for loading the oracles.
    from hushgram_common.fingerprint import fingerprint
    from hushgram_common.reports import randomize_one

    return Queued(
        metric=metric.name,
        fingerprint=fingerprint(metric).hex(),
        epoch=epoch,
        id=os.urandom(UPLOAD_ID_BYTES).hex(),
        payload=randomize_one(metric, value, secret).hex(),
        epoch_seconds=metric.epochs.seconds,
        grace=metric.grace,
    )
