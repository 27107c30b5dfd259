"""The objects that all parts of one server process share."""

from hushgram_common.clock import Clock
from hushgram_server.process.activity import Activity
from hushgram_server.process.health import Health
from hushgram_server.process.progress import Progress
from hushgram_server.store.catalog import Catalog
from hushgram_server.store.database import Database


class Context:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.database = database
        self.clock = clock
        self.catalog = Catalog()
        self.uploads = Activity()  # Queries pause while uploads are being committed.
        self.health = Health(clock)
        self.progress = Progress(database, self.catalog, self.health)

    def close(self) -> None:
        self.progress.close()
        self.database.close()
