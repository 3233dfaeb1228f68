"""Where BigQuery is and who we are: Google's client, and a session with the same credentials."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_bqmeta import __version__
from airflow_bqmeta._deadline import THREADS
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.json_types import Json

if TYPE_CHECKING:
    from google.auth.credentials import Credentials
    from google.cloud.bigquery import Client


class Connection:
    def __init__(
        self, new_client: Callable[[], Client], credentials: Credentials, address: str | None = None
    ) -> None:
        """`address` is needed where `new_client` does not take it from the environment."""
        from google.auth.credentials import with_scopes_if_required
        from google.auth.transport.requests import AuthorizedSession
        from requests.adapters import HTTPAdapter

        first = new_client()
        self.project, self.credentials, self.new_client = first.project, credentials, new_client
        self._idle_clients = [first]
        self._session = AuthorizedSession(with_scopes_if_required(credentials, first.SCOPE))
        self._session.headers["User-Agent"] = f"bqmeta/{__version__} (gzip)"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=THREADS))
        self._session.configure_mtls_channel()
        self._address = address or emulator_host() or _google_address(self._session.is_mtls)

    @contextmanager
    def client(self) -> Iterator[Client]:
        """A client that no other thread is using. One keeps only ten sockets, and warns of more."""
        try:
            client = self._idle_clients.pop()
        except IndexError:
            client = self.new_client()
        try:
            yield client
        finally:
            self._idle_clients.append(client)

    def send(self, path: str, params: Mapping[str, Any], body: Json | None, timeout: float) -> Json:
        """A GET, or a POST of `body`, that the client cannot make. It raises as the client does."""
        from google.api_core.exceptions import from_http_response
        from pydantic_core import from_json

        response = self._session.request(
            "GET" if body is None else "POST",
            f"{self._address}/bigquery/v2{path}",
            params={**params, "prettyPrint": "false"},
            json=body,
            timeout=timeout,
            stream=True,
        )
        if not response.ok:
            raise from_http_response(response)
        # A page has 10 MB, which `response.json()` would read in small pieces and hold twice.
        content = b"".join(response.iter_content(2**20))
        try:
            reply: Json = from_json(content)
        except ValueError:
            raise ConnectionError from None
        return reply


def emulator_host() -> str | None:
    return os.environ.get("BIGQUERY_EMULATOR_HOST") or None


def default_connection(project: str) -> Connection:
    """Application Default Credentials, or anonymous ones against an emulator."""
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.cloud.bigquery import Client

    if host := emulator_host():
        return emulator_connection(project, host if "://" in host else f"http://{host}")
    try:
        credentials, _ = google.auth.default(Client.SCOPE)
        return Connection(partial(Client, project, credentials), credentials)
    except GoogleAuthError:
        raise ServiceError(
            "No usable Google credentials were found: run `gcloud auth application-default login`, "
            "or point GOOGLE_APPLICATION_CREDENTIALS at a service account's key file."
        ) from None


def emulator_connection(project: str, address: str) -> Connection:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.bigquery import Client

    credentials, options = AnonymousCredentials(), {"api_endpoint": address}
    new_client = partial(Client, project, credentials, client_options=options)
    return Connection(new_client, credentials, address)


def _google_address(has_certificate: bool) -> str:
    """The address that the client chooses, and does not tell."""
    universe = os.environ.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or "googleapis.com"
    mtls = os.environ.get("GOOGLE_API_USE_MTLS_ENDPOINT", "auto")
    if mtls == "always" or (mtls != "never" and has_certificate):
        return f"https://bigquery.mtls.{universe}"
    return f"https://bigquery.{universe}"
