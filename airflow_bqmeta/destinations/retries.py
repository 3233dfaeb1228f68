"""When a request is tried again, and what is said when it still fails."""

import time
from collections.abc import Callable
from http.client import HTTPException
from typing import Any, TypeVar

from slack_sdk.http_retry import HttpResponse, RetryHandler, RetryState

from airflow_bqmeta.destinations.masking import hide
from airflow_bqmeta.model.errors import ServiceError

T = TypeVar("T")

ATTEMPTS = 3
FIRST_BACKOFF_SECONDS = 1.0
REQUEST_SECONDS = 10
LONGEST_WAIT_SECONDS = 30.0  # if a server asks for a longer wait, the next run sends it
CONNECTION_ERRORS = (OSError, HTTPException, ValueError)
# Slack's API can give these with HTTP 200.
_TRANSIENT_CODES = (
    *("ratelimited", "rate_limited", "request_timeout"),
    *("fatal_error", "internal_error", "service_unavailable"),
)


class Refusal(Exception):
    """A reply that did not take the request."""

    def __init__(self, cause: str, status: int, headers: Any, code: str = "") -> None:
        super().__init__(cause)
        self.response = HttpResponse(status_code=status, headers=headers, body={"error": code})


class RefusedError(ServiceError):
    """Slack's API has refused the request, and would do so again."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class TransientError(ServiceError):
    """A later try may work."""

    def __init__(self, message: str, wait_seconds: float, may_have_arrived: bool) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds  # as the server asked
        self.may_have_arrived = may_have_arrived  # it was sent, and no reply came


class TransientFaultHandler(RetryHandler):
    """The SDK's own handlers wait however long they are asked to, and miss timeouts and 502."""

    def __init__(self) -> None:
        super().__init__(max_retry_count=ATTEMPTS - 1)

    def _can_retry(self, *, response: Any = None, error: Any = None, **_: Any) -> bool:
        return _is_transient(response) if response else isinstance(error, CONNECTION_ERRORS)

    def prepare_for_next_attempt(
        self, *, state: RetryState, response: Any = None, **_: Any
    ) -> None:
        asked = _wait_asked(response) if response else None
        time.sleep(FIRST_BACKOFF_SECONDS * 2**state.current_attempt if asked is None else asked)
        state.next_attempt_requested = True
        state.increment_current_attempt()


def send_or_explain(
    send: Callable[[], T], failure: str, secret: str, timeout: float, *, retries: bool = True
) -> T:
    """Raises ServiceError outside any `except`, since a library's exception can hold the URL."""
    tried, wait = f" (tried {ATTEMPTS} times)" if retries else "", 0.0
    error: ServiceError | None = None
    was_sent = False
    try:
        return send()
    except Refusal as refusal:
        cause = " ".join(hide(secret, str(refusal)).split())[:300]
        if (wait := _wait_asked(refusal.response) or 0) > LONGEST_WAIT_SECONDS:
            cause += f", and a wait of {wait:.0f}s was asked for"
        elif _is_transient(refusal.response):
            cause += tried
        elif code := (refusal.response.body or {}).get("error", ""):
            error = RefusedError(f"{failure}: {cause}", code)
        else:
            error = ServiceError(f"{failure}: {cause}")
    except CONNECTION_ERRORS as fault:
        reason = getattr(fault, "reason", fault)
        was_sent = reason is fault  # urllib wraps only what stops it from sending
        if isinstance(reason, TimeoutError):
            cause = f"no answer within {timeout:g}s{tried}"
        else:
            why = getattr(reason, "strerror", None) or type(reason).__name__
            cause = f"the connection failed: {why}{tried}"
    raise error or TransientError(f"{failure}: {cause}", wait, was_sent) from None


def _is_transient(response: HttpResponse) -> bool:
    status, code = response.status_code, (response.body or {}).get("error")
    may_pass = status >= 500 or status in (408, 429) or (status == 200 and code in _TRANSIENT_CODES)
    return may_pass and (_wait_asked(response) or 0) <= LONGEST_WAIT_SECONDS


def _wait_asked(response: HttpResponse) -> float | None:
    headers = {name.lower(): values[0] for name, values in response.headers.items()}
    asked = headers.get("retry-after", "")
    return float(asked) if asked.replace(".", "", 1).isdecimal() else None
