"""Sorts BigQuery's errors by what can be done about them, and says what to do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from json import JSONDecodeError
from typing import Any

from airflow_bqmeta._deadline import ASK_FOR_MORE_TIME, OutOfTime
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.row_values import mask_values

# The smallest role that grants each permission.
ROLES = {
    "bigquery.datasets.get": "roles/bigquery.metadataViewer",
    "bigquery.tables.list": "roles/bigquery.metadataViewer",
    "bigquery.tables.get": "roles/bigquery.metadataViewer",
    "bigquery.tables.getData": "roles/bigquery.dataViewer",
    "bigquery.tables.create": "roles/bigquery.dataEditor",
    "bigquery.tables.update": "roles/bigquery.dataEditor",
    "bigquery.tables.updateData": "roles/bigquery.dataEditor",
    "bigquery.datasets.create": "roles/bigquery.user",
    "bigquery.jobs.create": "roles/bigquery.jobUser",
    "bigquery.jobs.get": "roles/bigquery.resourceViewer",
    "bigquery.jobs.list": "roles/bigquery.resourceViewer",
    "bigquery.jobs.listAll": "roles/bigquery.resourceViewer",
}
QUEUED, _NEEDS_KEY = "queued", "needsKey"  # reasons of our own
_ASKS_FOR_KEY = re.compile("specify an encryption key|restrictNonCmekServices|CMEK Org", re.I)
_TRANSIENT = {
    "backendError",
    "badGateway",
    "connection",
    "internalError",
    "jobBackendError",
    "jobInternalError",
    "jobRateLimitExceeded",
    "rateLimitExceeded",
    "tableUnavailable",
}
_REASON_BY_STATUS = {401: "credentials", 403: "accessDenied", 404: "notFound", 409: "duplicate"}
_REMEDIES = {
    "accessNotConfigured": "run `gcloud services enable bigquery.googleapis.com` for that project",
    "billingNotEnabled": "enable billing, or set `job_project` and `history` to a project with it",
    "credentials": "renew the credentials, as with `gcloud auth application-default login`",
    "deadline": ASK_FOR_MORE_TIME,
    _NEEDS_KEY: (
        "give the project a default key in that location, with "
        "ALTER PROJECT SET OPTIONS (`region-LOCATION.default_kms_key_name` = 'KEY')"
    ),
    QUEUED: f"it was cancelled; other queries may fill the project's queue, or {ASK_FOR_MORE_TIME}",
    "quotaExceeded": "wait for the quota to refill, or raise it",
}


class BigQueryError(ServiceError):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = _NEEDS_KEY if _ASKS_FOR_KEY.search(detail) else reason
        self.detail = " ".join(detail.split()).rstrip(".")[:400]

    @classmethod
    def from_proto(cls, error: Mapping[str, Any]) -> BigQueryError:
        return cls(error.get("reason", "unknown"), error.get("message", ""))

    @property
    def is_transient(self) -> bool:
        return self.reason in _TRANSIENT

    @property
    def is_of_job(self) -> bool:
        """The job has failed, rather than the request that polled it."""
        return self.reason.startswith("job")

    @property
    def is_rate_limit(self) -> bool:
        return self.reason == "rateLimitExceeded"

    @property
    def is_denied(self) -> bool:
        return self.reason == "accessDenied"

    @property
    def is_missing(self) -> bool:
        return self.reason == "notFound"

    @property
    def permission(self) -> str | None:
        """The permission that a denial names."""
        named = re.search(r"\bbigquery\.[a-z]+\.[a-zA-Z]+", self.detail)
        return named[0] if named and named[0] in ROLES else None

    def explain(self, usual_permission: str | None = None) -> str:
        """The cause and its remedy. `usual_permission` is used when a denial names none."""
        permission = (self.permission or usual_permission) if self.is_denied else None
        if permission:
            role = ROLES[permission]
            return f"the permission {permission} is missing, so grant {role} ({self.detail})"
        remedy = _REMEDIES.get(self.reason)
        return f"{self.detail}; {remedy}" if remedy else f"{self.detail} ({self.reason})"

    def __str__(self) -> str:
        return self.explain()


def error_text(reason: str | None, message: str | None) -> str | None:
    """Of a user's job. It is masked before it is cut, so that a name after a long value stays."""
    if not (reason or message):
        return None
    return mask_values(message or "", f"BigQuery's reason is {reason or 'unknown'}").rstrip(".")[
        :400
    ]


@contextmanager
def translated() -> Iterator[None]:
    """Turn what the client raises into a BigQueryError."""
    import requests
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.exceptions import GoogleAuthError, TransportError

    try:
        yield
    except OutOfTime as error:
        raise BigQueryError("deadline", str(error)) from None
    except GoogleAPICallError as error:
        first = next(iter(error.errors), None)
        status = int(error.code or 500)
        usual = "backendError" if status >= 500 or status in (408, 429) else "invalid"
        told = first if isinstance(first, Mapping) else {}
        # With these statuses, a front end can give reasons that BigQuery does not document.
        reason = None if status in (401, 502, 503, 504) else told.get("reason")
        detail = told.get("message") or re.sub(r"^[A-Z]+ \S+: ", "", error.message)
        raise BigQueryError(reason or _REASON_BY_STATUS.get(status, usual), detail) from None
    except requests.Timeout:
        raise BigQueryError("connection", "BigQuery did not answer in time") from None
    except (requests.RequestException, TransportError, ConnectionError, JSONDecodeError) as error:
        detail = f"BigQuery could not be reached: {type(error).__name__}"
        raise BigQueryError("connection", detail) from None
    except GoogleAuthError as error:
        reason = "connection" if error.retryable else "credentials"
        raise BigQueryError(reason, f"Google refused the credentials: {error.args[0]}") from None
