"""Private. How long a run's requests may take, and when one is tried again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.wording import duration

T = TypeVar("T")

THREADS = 16  # at BigQuery's usual latency, this stays under its 100 requests a second
ATTEMPTS = 4
PATIENT_ATTEMPTS = 10  # about five minutes, to poll work that BigQuery has already begun
CROWDED_ATTEMPTS = 8  # when our own other requests are what fills the rate limit
FIRST_BACKOFF_SECONDS = 1.0  # the wait is a random part of this, which doubles with each try
REQUEST_SECONDS = 90.0
RESERVE = 0.1  # of a run's time, which is kept for the reads that it cannot do without
ASK_FOR_MORE_TIME = "raise `timeout` in the policy if the warehouse needs longer"


class OutOfTime(ServiceError):
    """Each service's client turns this into its own error."""


class Deadline:
    """No request outlasts `timeout`, counted from when this was made, nor the `outer` deadline."""

    def __init__(self, timeout: timedelta, outer: Deadline | None = None) -> None:
        self._timeout = timeout
        self._whole: Deadline = outer._whole if outer else self
        seconds = timeout.total_seconds()
        self._ends = time.monotonic() + (min(seconds, outer.seconds_left()) if outer else seconds)
        self._answers = 0

    def seconds_left(self) -> float:
        return self._ends - time.monotonic()

    def seconds_to_spare(self) -> float:
        return self.seconds_left() - RESERVE * self._whole._timeout.total_seconds()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait on work that has a deadline of its own."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._ends += time.monotonic() - began

    def request_seconds(self) -> float:
        """How long the next request may take. One that hangs must leave time to try again."""
        if (left := self.seconds_left()) <= 0:
            raise self._out_of_time()
        return min(left, REQUEST_SECONDS, self._whole._timeout.total_seconds() / 4)

    def retrying(self, attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
        """Try again after each error that says `is_transient`."""
        from google.api_core.exceptions import RetryError
        from google.api_core.retry import Retry

        failures, answers_before = 0, self._answers

        def may_try_again(error: Exception) -> bool:
            nonlocal failures
            failures += 1
            others_get_through = self._answers > answers_before + THREADS
            is_crowded = others_get_through and getattr(error, "is_rate_limit", False)
            most = max(attempts, CROWDED_ATTEMPTS) if is_crowded else attempts
            return getattr(error, "is_transient", False) and failures < most

        retry = Retry(may_try_again, initial=FIRST_BACKOFF_SECONDS, timeout=self.seconds_left())
        try:
            answer: T = retry(attempt)()
        except RetryError:
            raise self._out_of_time() from None
        self._answers += 1
        return answer

    def _out_of_time(self) -> OutOfTime:
        is_all = self._whole is self or self._whole.seconds_left() <= 0
        what = "the run reached its" if is_all else "that work used its share of the run's"
        return OutOfTime(f"{what} limit of {duration(self._whole._timeout)}")
