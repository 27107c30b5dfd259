"""Structured logs: one JSON object for each line, with no address, token or report in it."""

import json
import logging
import traceback

from hushgram_common.clock import format_time, to_datetime
from hushgram_common.errors import HushgramError


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Libraries name peers and quote headers in their messages, so only ours are passed on.
        ours = record.name.startswith("hushgram")
        entry = {
            "time": format_time(to_datetime(record.created)),
            "level": record.levelname.lower(),
            "message": record.getMessage() if ours else f"{record.name} reported a problem",
            **getattr(record, "fields", {}),
        }
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HushgramError):
            entry["error"] = str(error)
        elif error:
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            entry["error"] = type(error).__name__
            entry["at"] = [f"{frame.name}:{frame.lineno}" for frame in frames]
        return json.dumps(entry)


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("hushgram_server").setLevel(level.upper())
