"""Drives a made-up fleet against a live server, on the real clock."""

import heapq
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hushgram_client.fleet import Gateway
from hushgram_common.metrics import Metric
from hushgram_server.lab.population import Population

_LEAST_PATIENCE = 2.0  # Even an upload that is past its grace gets a try, and so a receipt.


@dataclass(frozen=True)
class Round:
    metric: str
    epoch: int
    sent: int
    accepted: int


def simulate(
    metrics: Mapping[str, Metric],
    gateway: Gateway,
    devices: int,
    epochs: int | None,
    turnover: float,
) -> Iterator[Round]:
    """Report each metric once in each of its next `epochs` epochs, starting with this one."""
    gateway.check_connection()
    population, now = Population(devices, turnover), time.time()
    first = {name: metric.epochs.at(now) for name, metric in metrics.items()}
    agenda = sorted((now, name, epoch) for name, epoch in first.items())
    while agenda:
        moment, name, epoch = heapq.heappop(agenda)
        metric = metrics[name]
        values, ids, groups = population.in_turn(metric, epoch)
        time.sleep(max(moment - time.time(), 0))
        patience = max(metric.epochs.end(epoch) + metric.grace - time.time(), _LEAST_PATIENCE)
        accepted = gateway.send(metric, epoch, values, patience, devices=ids, groups=groups)
        yield Round(name, epoch, len(values), accepted)
        if epochs is None or epoch + 1 < first[name] + epochs:
            heapq.heappush(agenda, (metric.epochs.end(epoch), name, epoch + 1))
