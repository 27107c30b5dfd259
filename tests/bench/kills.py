"""The long form of the kill tests: `python -m tests.bench.kills [KILLS]`."""

import sys
import tempfile
from pathlib import Path

from tests.support.kills import survive_kills
from tests.support.processes import Postgres


def main(kills):
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        folder = Path(name)
        for title, database, options in [
            ("SQLite", lambda: folder / "server.db", {}),
            ("PostgreSQL", postgres.empty_database, {}),
            ("three replicas", postgres.empty_database, {"replicas": 3, "postgres": postgres}),
        ]:
            reports, releases = survive_kills(folder, database(), kills=kills, **options)
            print(f"{title}: {kills} kills, {reports:,} reports, {releases} releases: all held")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
