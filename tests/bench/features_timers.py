"""How `tests.bench.features` times a piece of work, and prints the result."""

import gc
import resource
import statistics
import time
import timeit

from tests.support.processes import hushgram


def seconds(work, repeat=5):
    """By the wall clock, for work that waits."""
    return statistics.median(timeit.repeat(work, number=1, repeat=repeat))


def processor_seconds(work, repeat=3, enough=0.3):
    """The least time that this process and its commands took. Long work runs only once."""
    times = []
    while len(times) < repeat and sum(times) < enough:
        times.append(timeit.timeit(work, "gc.enable()", _processor_time, 1, {"gc": gc}))
    return min(times)


def _processor_time():
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + commands.ru_utime + commands.ru_stime


def show(title, *times):
    print(f"{title}: " + " -> ".join(f"{each * 1000:,.4g} ms" for each in times), flush=True)


def show_growth(heading, small, large):
    """Both map titles to times. The second job is ten times the first."""
    print(f"\n{heading}")
    for title, time_taken in small.items():
        times = "".join(f"{each * 1000:>12,.1f} ms" for each in (time_taken, large[title]))
        print(f"  {title:<44}{times}{large[title] / time_taken:>7.1f}x", flush=True)


def command(*arguments):
    def run():
        result = hushgram(*arguments)
        assert result.returncode == 0, result.stderr

    return run
