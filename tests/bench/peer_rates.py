"""Time the peers. `tests.bench.peers` runs this in the peers' own environment.

Each line of input is a JSON list, a job's name and its arguments. Each line of output maps every
way to do that job to its rate. The ways favour the peers: their compiled clients are also called
from a compiled loop, and their batches are small enough to stay in cache.
"""

import functools
import json
import sys

import numba
import numpy as np
import opendp.prelude as dp
from multi_freq_ldpy.pure_frequency_oracles import GRR, SS, UE
from pure_ldp.frequency_oracles import DEClient, DEServer, UEClient, UEServer

from tests.bench.timing import best_rate

CLIENTS = {"grr": GRR.GRR_Client, "oue": UE.UE_Client, "subset": SS.SS_Client}
AGGREGATORS = {
    "grr": GRR.GRR_Aggregator_MI,
    "oue": lambda reports, size, epsilon: UE.UE_Aggregator_MI(reports, epsilon),
    "subset": SS.SS_Aggregator_MI,
}
PURE_LDP = {
    "grr": (DEClient, DEServer),
    "oue": (functools.partial(UEClient, use_oue=True), functools.partial(UEServer, use_oue=True)),
}


def perturb(name, size, epsilon):
    count = 10_000 if name == "grr" else max(50, 20_000 // size)
    array = np.random.default_rng(0).integers(size, size=count)
    bins = array.tolist()
    loop, compiled = python_loop(name), compiled_loop(name)
    ways = {
        "multi-freq-ldpy": lambda: loop(bins, size, epsilon),
        "multi-freq-ldpy, compiled loop": lambda: compiled(array, size, epsilon),
    }
    if name in PURE_LDP:
        privatise = PURE_LDP[name][0](epsilon, size, index_mapper=int).privatise
        ways["pure-ldp"] = lambda: list(map(privatise, bins))
    rates = {way: best_rate(call, count, seconds=0.04) for way, call in ways.items()}
    if name == "grr":
        p = float(1 / (1 + (size - 1) * np.exp(-epsilon)))
        respond = dp.m.make_randomized_response(list(range(size)), p)
        rates["OpenDP"] = best_rate(lambda: list(map(respond, bins[:20])), 20, seconds=0.01)
    return rates


def tally(name, size, epsilon):
    bins = np.random.default_rng(0).integers(size, size=50).tolist()
    # Enough reports that the cost of recovering, once, hardly counts.
    repeats = 1000 if name == "grr" else 100 if name == "oue" or size < 100 else 5
    reports = python_loop(name)(bins, size, epsilon) * repeats
    ways = {"multi-freq-ldpy": lambda: AGGREGATORS[name](reports, size, epsilon)}
    if name in PURE_LDP:
        client, server = (make(epsilon, size, index_mapper=int) for make in PURE_LDP[name])
        its_reports = list(map(client.privatise, bins)) * repeats

        def aggregate():
            server.reset()
            server.aggregate_all(its_reports)
            # The first estimate recovers every bin.
            server.estimate(0, suppress_warnings=True)

        ways["pure-ldp"] = aggregate
    return {way: best_rate(call, len(reports), seconds=0.04) for way, call in ways.items()}


def one_bit(epsilon):
    respond = dp.m.make_randomized_response_bool(float(1 / (1 + np.exp(-epsilon))))
    return {"OpenDP": best_rate(lambda: [respond(True) for _ in range(200)], 200)}


def python_loop(name):
    client = CLIENTS[name]
    if name == "oue":
        # Numba dispatches slowly when an argument is left to its default.
        return lambda bins, size, epsilon: [client(own, size, epsilon, True) for own in bins]
    return lambda bins, size, epsilon: [client(own, size, epsilon) for own in bins]


@functools.cache
def compiled_loop(name):
    return numba.njit(python_loop(name))


if __name__ == "__main__":
    dp.enable_features("contrib")
    jobs = {job.__name__: job for job in (perturb, tally, one_bit)}
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        print(json.dumps(jobs[job](*arguments)), flush=True)
