"""Reads the demo's server into pandas: `hushgram demo`, then `python examples/analyst.py`"""

import sys

import pandas

from hushgram_client import Reader

with Reader(*sys.argv[1:]) as reader:
    frame = pandas.DataFrame(reader.releases("browser", last=30).rows())
    print(frame.pivot(index="start", columns="bin", values="estimate").tail().round(3))

    span = reader.span("browser", last=30)
    present = [name for name, low in zip(span.bins, span.low, strict=True) if low > 0]
    print(f"\nSurely in use, by {span.reports:,} reports: {', '.join(present)}")

    for quantile in reader.quantiles("startup_ms", [0.5, 0.9], last=30):
        print(f"{quantile.fraction:.0%} of the fleet starts within {quantile.estimate:.0f} ms")
