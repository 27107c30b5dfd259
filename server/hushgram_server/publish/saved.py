"""A lane as bytes: one line of JSON, then its arrays as little-endian doubles."""

import json
from dataclasses import asdict
from fractions import Fraction

import numpy as np

from hushgram_server.publish.guide import Guide
from hushgram_server.publish.lane import Lane, Previous
from hushgram_server.publish.ledger import Ledger
from hushgram_server.publish.policy import Pace


def save_lane(lane: Lane) -> bytes:
    spends = [(turn, str(epsilon)) for turn, epsilon in lane.ledger.spends]
    head: dict[str, object] = {"turn": lane.ledger.turn, "spends": spends}
    arrays = []
    if previous := lane.previous:
        head |= {"variance": previous.variance, "pace": asdict(previous.pace)}
        guide = previous.guide
        arrays = [previous.published, previous.measured, guide.shares, guide.variance]
    return json.dumps(head).encode() + b"\n" + np.array(arrays, "<f8").tobytes()


def load_lane(saved: bytes | None) -> Lane:
    if saved is None:
        return Lane()
    line, _, arrays = saved.partition(b"\n")
    head = json.loads(line)
    ledger = Ledger(head["turn"], ((turn, Fraction(spend)) for turn, spend in head["spends"]))
    if not arrays:
        return Lane(ledger)
    published, measured, *guide = np.frombuffer(arrays, "<f8").reshape(4, -1)
    pace = Pace(**head["pace"])
    return Lane(ledger, Previous(published, measured, head["variance"], Guide(*guide), pace))
