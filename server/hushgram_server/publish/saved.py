"""A lane as bytes: its ledger, and the last fresh release of each version, by name."""

from dataclasses import asdict
from fractions import Fraction

from hushgram_server.publish.guide import NoisyShares
from hushgram_server.publish.lane import Lane, Previous
from hushgram_server.publish.ledger import Ledger
from hushgram_server.publish.pace import Pace
from hushgram_server.publish.packing import pack, unpack


def save_lane(lane: Lane) -> bytes:
    ledger, arrays = lane.ledger, {}
    for version, previous in lane.previous.items():
        arrays[f"{version}.published"] = previous.published
        for name, noisy in (("measured", previous.measured), ("guide", previous.guide)):
            arrays[f"{version}.{name}.shares"] = noisy.shares
            arrays[f"{version}.{name}.variance"] = noisy.variance
    fields = {
        "turn": ledger.turn,
        "lost_turn": ledger.lost_turn,
        "spends": [{"turn": turn, "epsilon": str(epsilon)} for turn, epsilon in ledger.spends],
        "paces": {version: asdict(previous.pace) for version, previous in lane.previous.items()},
    }
    return pack(fields, arrays)


def load_lane(saved: bytes | None) -> Lane:
    if saved is None:
        return Lane()
    fields, arrays = unpack(saved)

    def noisy(name: str) -> NoisyShares:
        return NoisyShares(arrays[f"{name}.shares"], arrays[f"{name}.variance"])

    spends = ((spend["turn"], Fraction(spend["epsilon"])) for spend in fields["spends"])
    previous = {
        int(version): Previous(
            published=arrays[f"{version}.published"],
            measured=noisy(f"{version}.measured"),
            guide=noisy(f"{version}.guide"),
            pace=Pace(**pace),
        )
        for version, pace in fields["paces"].items()
    }
    return Lane(Ledger(fields["turn"], spends, fields["lost_turn"]), previous)
