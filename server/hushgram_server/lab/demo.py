"""A server and a made-up fleet in one process, with a past so that the charts start full."""

import time
from pathlib import Path

from hushgram_client.fleet import Gateway
from hushgram_common.metrics_file import load_metrics
from hushgram_server.lab.local import LocalServer
from hushgram_server.lab.population import Population

DEVICES = 100_000
PAST_EPOCHS = 72


class Demo:
    def __init__(self, listen: str, http: str) -> None:
        metrics = load_metrics(Path(__file__).with_suffix(".toml"))
        (self._epochs,) = {metric.epochs for metric in metrics.values()}
        start = self._epochs.start(self._epochs.at(time.time()) - PAST_EPOCHS)
        self.server = LocalServer(metrics, start=start, listen=listen, http=http)
        self._population = Population(DEVICES)

    def run_epoch(self, gateway: Gateway) -> None:
        """Report, wait until the epoch has really ended, and release it."""
        epoch = self._epochs.at(self.server.clock())
        for metric in self.server.metrics.values():
            gateway.send(metric, epoch, self._population.values(metric, epoch))
        time.sleep(max(self._epochs.end(epoch) - time.time(), 0))
        self.server.advance()
