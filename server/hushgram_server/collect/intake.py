"""Gathers the uploads of all streams into shared commits, and refuses what does not fit."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from hushgram_common.limits import MAX_PENDING_BYTES
from hushgram_common.v1.collector_pb2 import Receipt, Upload
from hushgram_server import monitoring
from hushgram_server.collect import verdicts
from hushgram_server.collect.counting import count_uploads
from hushgram_server.collect.verdicts import Verdict
from hushgram_server.context import Context

_UPLOAD_OVERHEAD_BYTES = 1_000  # About what Python holds for an upload, beside its own bytes.


class Intake:
    """While one commit is under way, the next one fills. So the busier, the larger the commits."""

    def __init__(self, context: Context, max_rate: int) -> None:
        self._context = context
        self._max_rate = max_rate
        self._allowance, self._allowance_at = float(max_rate), time.monotonic()
        self._uploads: list[Upload] = []
        self._answers: list[asyncio.Future[Verdict]] = []
        self._bytes = 0
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="hushgram-writer")
        self._committing: asyncio.Task[None] | None = None

    def submit(self, upload: Upload, size: int, *, may_batch: bool) -> asyncio.Future[Verdict]:
        """The answer comes once the upload is durably counted, or refused."""
        if upload.count > 1 and not may_batch:
            return self.refuse(verdicts.BATCH_FORBIDDEN)
        if self._bytes >= MAX_PENDING_BYTES or not self._within_rate():
            return self.refuse(verdicts.OVERLOADED)
        answer: asyncio.Future[Verdict] = self._loop.create_future()
        self._uploads.append(upload)
        self._answers.append(answer)
        self._bytes += size + _UPLOAD_OVERHEAD_BYTES
        if self._committing is None:
            self._committing = self._loop.create_task(self._commit_all())
        return answer

    def refuse(self, verdict: Verdict) -> asyncio.Future[Verdict]:
        answer: asyncio.Future[Verdict] = self._loop.create_future()
        answer.set_result(verdict)
        _tell_monitoring([verdict])
        return answer

    async def drain(self) -> None:
        if self._committing:
            await self._committing
        self._writer.shutdown()

    def _within_rate(self) -> bool:
        if self._allowance < 1:
            now = time.monotonic()
            earned = (now - self._allowance_at) * self._max_rate
            self._allowance, self._allowance_at = min(self._allowance + earned, self._max_rate), now
            if self._allowance < 1:
                return False
        self._allowance -= 1
        return True

    async def _commit_all(self) -> None:
        while self._uploads:
            uploads, answers, size = self._uploads, self._answers, self._bytes
            self._uploads, self._answers = [], []
            results = await self._loop.run_in_executor(self._writer, self._commit, uploads)
            self._bytes -= size
            for answer, verdict in zip(answers, results, strict=True):
                if not answer.cancelled():  # Its stream broke; the retry will be a duplicate.
                    answer.set_result(verdict)
        self._committing = None

    def _commit(self, uploads: list[Upload]) -> list[Verdict]:
        context = self._context
        results = [verdicts.NO_ROOM] * len(uploads)
        if context.has_room:
            started = time.perf_counter()
            try:
                results = count_uploads(
                    context.database, context.catalog, context.served, uploads, context.clock()
                )
            except Exception as error:
                # The commit may have landed all the same. Then each retry is a duplicate.
                context.failed("commit", error)
                results = [verdicts.NO_DATABASE] * len(uploads)
            monitoring.COMMIT_SECONDS.observe(time.perf_counter() - started)
        _tell_monitoring(results)
        return results


def _tell_monitoring(results: list[Verdict]) -> None:
    for verdict, number in Counter(results).items():
        monitoring.UPLOADS.labels(Receipt.Status.Name(verdict.status).lower()).inc(number)
