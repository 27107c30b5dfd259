"""Decides whether a metric reports now and, if so, pays for the report and queues it."""

import os

from hushgram_client.ledger import Ledger
from hushgram_client.outcome import Outcome, Status
from hushgram_client.state import Choices, Queued, State
from hushgram_common.clock import to_datetime
from hushgram_common.limits import UPLOAD_ID_BYTES
from hushgram_common.metrics import Metric


def take_turn(state: State, choices: Choices, metric: Metric, now: float, value: float) -> Outcome:
    """No branch reads `value`: it decides the report's bits and nothing else."""
    epoch = metric.epochs.at(now)
    ledger, phase = state.ledger(metric.name), state.phase(metric.stride)
    if epoch % metric.stride != phase:
        status = Status.NOT_ITS_TURN
    elif ledger.has_reported(metric, epoch):
        status = Status.ALREADY_REPORTED
    elif ledger.next_turn(metric, phase, epoch) != epoch or is_capped(ledger, choices, metric):
        status = Status.BUDGET_SPENT
    else:
        status = Status.QUEUED
        ledger.record(metric, epoch)
        if outdated := _outdated(state, metric):
            state.forget(outdated)
        state.spend(ledger, _report(metric, epoch, value))
    if is_capped(ledger, choices, metric):
        return Outcome(status, detail="its lifetime cap is reached")
    return Outcome(status, to_datetime(metric.epochs.start(ledger.next_turn(metric, phase, epoch))))


def lifetime_cap(choices: Choices, metric: Metric) -> float | None:
    """The lower of the app's cap and the owner's."""
    caps = (metric.lifetime_epsilon, choices.caps.get(metric.name))
    return min((cap for cap in caps if cap is not None), default=None)


def is_capped(ledger: Ledger, choices: Choices, metric: Metric) -> bool:
    cap = lifetime_cap(choices, metric)
    return cap is not None and not ledger.fits_under(cap, metric)


def _outdated(state: State, metric: Metric) -> set[str]:
    """Reports under an earlier definition are never sent, and would wait for ever."""
    from hushgram_common.fingerprint import fingerprint

    known = {fingerprint(metric).hex()}
    return {r.id for r in state.queued(metric.name) if r.fingerprint not in known}


def _report(metric: Metric, epoch: int, value: float) -> Queued:
    # These import NumPy, which a run with nothing to send must not pay for.
    from hushgram_common.fingerprint import fingerprint
    from hushgram_common.reports import randomize

    return Queued(
        metric=metric.name,
        fingerprint=fingerprint(metric).hex(),
        epoch=epoch,
        id=os.urandom(UPLOAD_ID_BYTES).hex(),
        payload=randomize(metric, [value]).hex(),
    )
