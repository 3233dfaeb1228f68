"""A destination for other systems: each digest as plain JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_bqmeta.destinations import plain_http
from airflow_bqmeta.destinations.headlines import headline, learning_until
from airflow_bqmeta.destinations.masking import check_url
from airflow_bqmeta.destinations.protocol import DigestContext, Senders
from airflow_bqmeta.incidents.addresses import WEBHOOK, address_of
from airflow_bqmeta.incidents.groups import first_to_mend, shared_origin
from airflow_bqmeta.incidents.news import Digest, IncidentUpdate, by_group
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.model.json_types import Json

MOST_INCIDENTS = 500  # of each kind in one request


class JsonWebhook:
    has_channels = False

    def __init__(self, url: str) -> None:
        self._url = check_url(url, "webhook URL")

    def address(self, channel: str | None) -> str:
        return address_of(WEBHOOK, self._url)

    def split(self, digest: Digest) -> Iterator[Digest]:
        """A program needs every incident, so a long digest is sent in parts rather than cut."""
        longest = max(len(digest.opened), len(digest.reminders), len(digest.ended), 1)
        for start in range(0, longest, MOST_INCIDENTS):
            part = slice(start, start + MOST_INCIDENTS)
            yield replace(
                digest,
                opened=digest.opened[part],
                reminders=digest.reminders[part],
                ended=digest.ended[part],
                coverage=None if start else digest.coverage,
            )

    def send(self, digest: Digest, context: DigestContext) -> Sequence[Post]:
        self._post(_digest_json(digest, context))
        return ()

    def test_messages(self, text: str, channels: Sequence[str]) -> Senders:
        no_incident = {"text": text, "opened": [], "reminders": [], "resolved": [], "test": True}
        return {"the webhook": lambda: self._post(no_incident)}

    def _post(self, content: Json) -> None:
        body = json.dumps(content).encode()
        plain_http.request(self._url, body, "The webhook did not take the message")


def _groups_json(digest: Digest, context: DigestContext) -> Iterator[Json]:
    for name, updates in by_group(digest.updates).items():
        origin = shared_origin([update.incident for update in updates])
        findings = sorted((update.finding for update in updates), key=first_to_mend)
        yield {
            "group": name,
            "cause": origin and origin.words,
            "tables": [*dict.fromkeys(finding.table for finding in findings)],
            "urgent": any(update.is_urgent for update in updates),
            "open": name in context.open_groups,
        }


def _digest_json(digest: Digest, context: DigestContext) -> Json:
    calendar, result = context.policy.calendar, context.result

    def incident_json(update: IncidentUpdate) -> Json:
        incident = update.incident
        found = update.finding.to_json() | {
            "opened_at": calendar.local(incident.opened_at).isoformat(timespec="seconds"),
            "group": incident.group,
            "owner": incident.owner,
            "runbook": incident.runbook,
            "url": incident.ref.console_url,
            "earlier": list(incident.missed_by(digest.address)),
        }
        if incident.resolved_at:
            found["resolved_at"] = calendar.local(incident.resolved_at).isoformat(
                timespec="seconds"
            )
            found |= {"ending": incident.ending, "ending_message": incident.ending_message}
            found["accepted"] = incident.accepted and incident.accepted._asdict()
        return found

    until = learning_until(result)
    coverage = {
        "tables": result.watched,
        "working_tables": dict(result.working),
        "datasets": result.datasets,
        "learning": len(result.learning),
        "learning_until": until and until.isoformat(),
    }
    return {
        "policy": context.policy.name,
        "at": result.at.isoformat(timespec="seconds"),
        "text": headline(digest),
        "urgent": digest.is_urgent,
        "groups": [*_groups_json(digest, context)],
        "opened": [incident_json(update) for update in digest.opened if update.incident.is_open],
        "reminders": [incident_json(update) for update in digest.reminders],
        "resolved": [
            incident_json(update) for update in digest.updates if not update.incident.is_open
        ],
        "summary": result.summary(),
        "coverage": coverage if digest.coverage else None,
        "events_problem": context.events_problem,
    }
