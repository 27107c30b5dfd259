"""One way to time a call, for hushgram and for the peers. It needs only the standard library."""

import time


def best_rate(call, items, seconds=0.1):
    """Return items for each second of CPU time, in the best of at least three warm calls."""
    call()
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return items / min(times)
