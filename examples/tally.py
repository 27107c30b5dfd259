"""A command-line tool that reports its own usage: `python examples/tally.py words README.md`"""

import os
import sys
from pathlib import Path

from hushgram_client import Device

METRICS = Path(__file__).with_name("metrics.toml")
COUNTERS = {"lines": bytes.splitlines, "words": bytes.split, "bytes": bytes}


def main(unit: str, file: str, device: Device) -> None:
    # Leaving the block reports, if it is this device's turn. A failure to report never raises.
    # It comes before the work, whose length would tell the server which unit was counted.
    with device:
        device.set("unit", unit)
        device.set("piped", not sys.stdout.isatty())
    print(len(COUNTERS[unit](Path(file).read_bytes())))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in COUNTERS:
        sys.exit(f"usage: tally.py {'|'.join(COUNTERS)} FILE")
    server = os.environ.get("TALLY_SERVER", "127.0.0.1:7480")
    main(*sys.argv[1:], Device(METRICS, server, timeout=1))
