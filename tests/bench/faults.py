"""Plants known privacy faults, one at a time in a copy of the code, and names the tests that fail.

    python -m tests.bench.faults [WORD]     only the faults whose name has WORD

Run it when the tests pass, since one that fails anyway would look like a catch.
The exit status is 1 if a fault goes unnoticed, or the code has changed so that it no longer fits.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PARTS = ("common", "client", "server")
COMMON, CLIENT, SERVER = (f"{part}/hushgram_{part}" for part in PARTS)

ORACLES = ["tests/common/test_oracle_privacy.py", "tests/privacy/test_audit.py", "-k"]
FORKS = ["tests/common", "tests/client", "tests/server/publish", "-k", "fork"]
DEVICE = ["tests/privacy/test_device_ledger.py"]
PUBLISHER = ["tests/server/publish/test_privacy.py", "tests/privacy/test_server_side_channels.py"]
PUBLISHER_AUDIT = ["tests/privacy/test_audit.py::test_the_publishers_bound_is_under_its_epsilon"]
STORE = ["tests/privacy/test_server_ledger.py", "-k", "not postgres"]

# Each fault's file, the text that it replaces, its own text, and where to look for a failing test.
FAULTS = {
    "the true bit not cleared, in bulk": (
        f"{COMMON}/oracles/unary.py",
        "noise[own_byte] & ~own_bit |",
        "noise[own_byte] |",
        [*ORACLES, "oue"],
    ),
    "the true bit not cleared, on a device": (
        f"{COMMON}/oracles/unary.py",
        "bits[own] = draws[own] < self.p",
        "bits[own] |= uniform_fractions(1)[0] < self.p",
        [*ORACLES, "oue"],
    ),
    "a lie that may equal the truth": (
        f"{COMMON}/oracles/grr.py",
        "other + (other >= own)",
        "other",
        [*ORACLES, "grr"],
    ),
    "a generator that survives a fork": (
        f"{COMMON}/randomness.py",
        "import os\n",
        "import random, types\nos = types.SimpleNamespace(urandom=random.Random().randbytes)\n",
        FORKS,
    ),
    "a ledger written after the send": (
        f"{CLIENT}/device.py",
        "            return outcomes, now, [report for report in state.outbox if",
        "            from hushgram_client.delivery import deliver\n"
        "            if state.outbox:\n"
        "                deliver(state.outbox, *self._server, deadline=deadline)\n"
        "            return outcomes, now, [report for report in state.outbox if",
        DEVICE,
    ),
    "sensitivity 1 for a histogram": (
        f"{SERVER}/publish/lane.py",
        "epsilon / terms.sensitivity",
        "epsilon",
        PUBLISHER + PUBLISHER_AUDIT,
    ),
    "sorting and grouping on raw counts": (
        f"{SERVER}/publish/lane.py",
        "            shares = self._release(",
        "            if previous:\n"
        "                raw = unbiased_count(tally, reports, terms.noise.p, terms.noise.q)\n"
        "                previous.guide = type(previous.guide)(\n"
        "                    raw / reports, previous.guide.variance\n"
        "                )\n"
        "            shares = self._release(",
        PUBLISHER,
    ),
    "a dissimilarity test without noise": (
        f"{SERVER}/publish/lane.py",
        "return int(self._add_noise(terms, epsilon, distance.sum(keepdims=True), source)[0])",
        "return self.ledger.spend(epsilon, terms.epsilon) or int(distance.sum())",
        PUBLISHER + PUBLISHER_AUDIT,
    ),
    "a window one epoch too short, in the publisher": (
        f"{SERVER}/publish/lane.py",
        "ledger.advance(turn, terms.window)",
        "ledger.advance(turn, terms.window - 1)",
        ["tests/server/publish/test_ledger.py", *STORE],
    ),
    "a window one epoch too short, on a device": (
        f"{CLIENT}/ledger.py",
        "max(old.window, terms.window)",
        "max(old.window, terms.window, 2) - 1",
        DEVICE,
    ),
    "a window one epoch too short, after damage": (
        f"{CLIENT}/ledger.py",
        "+ metric.window)",
        "+ metric.window - 1)",
        DEVICE,
    ),
    "noise drawn again after a restart, on a device": (
        f"{CLIENT}/state.py",
        'self._document["ledgers"][report.metric] = ledger.runs',
        "pass",
        DEVICE,
    ),
    "noise drawn again after a restart, on the server": (
        f"{SERVER}/store/declare.py",
        "    old = served.metric\n",
        "    old = served.metric\n"
        "    for name in ('releases', 'estimates', 'lanes'):\n"
        "        session.rows(f'DELETE FROM {name} WHERE epoch >= ?', served.mark)\n"
        "    catalog.update(session, served.id, mark=served.mark - 1, readable=served.mark - 1)\n",
        STORE,
    ),
    "reports left in pages that SQLite copies": (
        f"{SERVER}/store/sqlite.py",
        'bytes(self.rows("PRAGMA page_size")[0][0])',
        "b''",
        ["tests/privacy/test_erasure.py"],
    ),
}


def failing_tests(file, old, new, tests):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in (*PARTS, "tests", "protos"):
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        text = (copy / file).read_text()
        if text.count(old) != 1:
            sys.exit(f"{file} no longer has {old!r} exactly once; mend the fault")
        (copy / file).write_text(text.replace(old, new))
        paths = {"PYTHONPATH": os.pathsep.join(str(copy / part) for part in PARTS)}
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", *tests]
        run = subprocess.run(command, cwd=copy, env=os.environ | paths, capture_output=True)
    if run.returncode not in (0, 1):
        sys.exit(run.stdout.decode())
    return sorted(set(re.findall(r"^FAILED (\S+::\w+)", run.stdout.decode(), re.MULTILINE)))


def main(word=""):
    unnoticed = 0
    for name, fault in FAULTS.items():
        if word in name:
            failed = failing_tests(*fault)
            print(name, *(failed or ["UNNOTICED"]), sep="\n    ", flush=True)
            unnoticed += not failed
    return int(unnoticed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
