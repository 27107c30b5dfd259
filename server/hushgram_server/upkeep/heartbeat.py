"""Tells the store that this server takes uploads, and learns from it how long an outage was."""

from hushgram_server.process.context import Context
from hushgram_server.store import outages

_BEAT_SECONDS = 10.0  # A crash seems up to this much longer than it was.


class Heartbeat:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._since: float | None = None  # The end of the last outage that the store was told of.
        self._written_at = 0.0

    def keep(self, *, is_last: bool = False) -> None:
        """Record any outage that has just ended, and write a heartbeat if one is due.

        The first heartbeat comes only after `_BEAT_SECONDS` without a failure. So a server that
        keeps crashing is seen as one long outage, and not as many short ones.
        """
        context, now = self._context, self._context.clock()
        since = context.health.uptime.since(now)
        if since != self._since:
            graces = [served.metric.grace for served in context.progress.served.values()]
            with context.database.write() as session:
                outages.record(session, context.catalog, since, max(graces, default=0))
                recent = outages.recent(session)
            context.health.uptime.measured(since, recent)
            self._since, self._written_at = since, since
        if is_last or abs(now - self._written_at) >= _BEAT_SECONDS:
            with context.database.write() as session:
                outages.beat(session, now)
            self._written_at = now
