"""A lane as bytes: one line of JSON, then its arrays as little-endian doubles."""

import json
from dataclasses import astuple
from fractions import Fraction

import numpy as np

from hushgram_server.publish.guide import NoisyShares
from hushgram_server.publish.lane import Lane, Previous
from hushgram_server.publish.ledger import Ledger
from hushgram_server.publish.pace import Pace


def save_lane(lane: Lane) -> bytes:
    spends = [(turn, str(epsilon)) for turn, epsilon in lane.ledger.spends]
    head: dict[str, object] = {"turn": lane.ledger.turn, "spends": spends}
    head["lost_turn"] = lane.ledger.lost_turn
    arrays = []
    if previous := lane.previous:
        head["pace"] = astuple(previous.pace)
        measured, guide = previous.measured, previous.guide
        arrays = [previous.published, measured.shares, measured.variance]
        arrays += [guide.shares, guide.variance]
    return json.dumps(head).encode() + b"\n" + np.array(arrays, "<f8").tobytes()


def load_lane(saved: bytes | None) -> Lane:
    if saved is None:
        return Lane()
    line, _, arrays = saved.partition(b"\n")
    head = json.loads(line)
    spends = ((turn, Fraction(spend)) for turn, spend in head["spends"])
    ledger = Ledger(head["turn"], spends, head.get("lost_turn"))
    if not arrays:
        return Lane(ledger)
    rows = np.frombuffer(arrays, "<f8").reshape(5, -1)
    pace = Pace(*head["pace"])
    return Lane(ledger, Previous(rows[0], NoisyShares(*rows[1:3]), NoisyShares(*rows[3:]), pace))
