"""Times `Gateway.send` for each kind and each form of id, and `Device.add`."""

from functools import partial

import numpy as np

from hushgram_client.fleet import Gateway
from hushgram_server import LocalServer
from tests.bench.features_fleets import RNG, labels, metrics_with, uuids_of, values_of
from tests.bench.features_timers import processor_seconds, show_growth
from tests.support.metrics import EPOCH, START

KINDS = {
    "category": metrics_with("category", labels=labels(30)),
    "split": metrics_with("category", 8, labels=labels(30)),
    "mean": metrics_with("mean", levels=8, epsilon=6.0),
    "set": metrics_with("set", labels=labels(30), max_labels=4),
    "counts": metrics_with("counts", labels=labels(30), max_events=20),
}


def gateway(folder):
    """The server's part is included."""
    sizes = 20_000, 200_000
    show_growth("Gateway.send of {:,} and {:,} values".format(*sizes), *map(sending, sizes))
    sizes = 2_000, 20_000
    show_growth("Gateway.send of {:,} and {:,} texts".format(*sizes), *map(sending_text, sizes))


def sending(count):
    numbers = RNG.permutation(count)
    uuids = uuids_of(numbers)
    forms = {
        "no ids": None,
        "a list of ints": numbers.tolist(),
        "a list of UUIDs": uuids,
        "those and one long id": [*uuids[1:], "x" * 1000],
    }
    times = {name: one_send(metrics, count, numbers) for name, metrics in KINDS.items()}
    for form, ids in forms.items():
        times[f"category, with {form}"] = one_send(KINDS["category"], count, ids)
    for kind, value_of in {"set": set, "counts": lambda own: dict.fromkeys(own, 2)}.items():
        encode = KINDS[kind]["m"].kind.encode
        held = [encode(value_of(labels(n % 6, first=n % 23))) for n in range(100)]
        values = held * (count // 100)
        times[f"{kind}, as `encode` gives them"] = one_send(KINDS[kind], count, numbers, values)
    return times


def sending_text(count):
    metrics, ids = metrics_with("text"), np.arange(count)
    distinct = [f"module{n}.SomeError" for n in range(count)]
    return {
        "a few strings": one_send(metrics, count, ids),
        "all different": one_send(metrics, count, ids, distinct),
    }


def one_send(metrics, count, ids, values=None):
    made_up, groups = values_of(metrics["m"], count)
    values = made_up if values is None else values
    with LocalServer(metrics, start=START) as server, Gateway(server.address) as gateway:
        gateway.check_connection()
        send = partial(gateway.send, metrics["m"], EPOCH, values, devices=ids, groups=groups)
        return processor_seconds(send)


def device(folder):
    sizes = 10_000, 100_000
    heading = "Device.add of {:,} and {:,} events, and a flush".format(*sizes)
    show_growth(heading, *map(adding, sizes))


def adding(count):
    named = RNG.choice(labels(40), count).tolist()
    cases = {
        "counts": (KINDS["counts"], named),
        "set": (metrics_with("set", labels=labels(30), events=True), named),
        "buckets": (metrics_with("buckets", events=True), (RNG.random(count) * 999).tolist()),
        "text, all different": (metrics_with("text", events=True), [*map(str, range(count))]),
    }
    times = {}
    for name, (metrics, events) in cases.items():
        with LocalServer(metrics, start=START) as server, server.device() as one:
            times[name] = processor_seconds(partial(add_all, one, events))
    return times


def add_all(one, events):
    for event in events:
        one.add("m", event)
    one.flush()
