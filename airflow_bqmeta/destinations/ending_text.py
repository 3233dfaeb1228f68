"""The text of an incident's ending, in a new message and in the one that first reported it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from airflow_bqmeta.destinations.finding_text import short_name, table_link
from airflow_bqmeta.destinations.message import literal
from airflow_bqmeta.incidents.groups import first_to_mend
from airflow_bqmeta.incidents.incident import FLAPS_TO_HOLD, HOLD, Ending
from airflow_bqmeta.incidents.news import IncidentUpdate
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.incidents.told import NOW
from airflow_bqmeta.model.wording import duration, listed

# Each pair has the words after a count in a headline, and the words after a table's name.
_WORDS = {
    Ending.RECOVERED: ("recovered", "recovered"),
    Ending.READABLE: ("can be checked again", "can be checked again"),
    Ending.NEW_LEVEL: ("at a new level", "is at a new level"),
    Ending.NOT_REPAIRED: ("not repaired", "is not repaired"),
    Ending.RULE_CHANGED: ("passing a changed rule", "passes now, under a changed rule"),
    Ending.NOT_DUE: ("with no write due", "was not written, but no write is due"),
    Ending.DROPPED: ("dropped", "is no longer there"),
    Ending.RETIRED: ("no longer checked", "is no longer checked"),
}
_STILL_FAILING = "still failing another check"
_ACCEPTED = "accepted"
_PLAIN = (Ending.RECOVERED, Ending.READABLE, Ending.NOT_DUE)  # they need no reason
HEADLINE_ORDER = (*(words for words, _ in _WORDS.values()), _ACCEPTED, _STILL_FAILING)
_STATUS_MARK = "\n*Update:* "


def is_good_news(update: IncidentUpdate) -> bool:
    return _ending(update) in (Ending.RECOVERED, Ending.READABLE) and not update.still_failing


def headline_words(update: IncidentUpdate) -> str:
    if update.incident.accepted:
        return _ACCEPTED
    is_partial = update.still_failing and _ending(update) is Ending.RECOVERED
    return _STILL_FAILING if is_partial else _WORDS[_ending(update)][0]


def age(update: IncidentUpdate, now: datetime) -> str:
    """Empty for one that has just opened."""
    incident = update.incident
    minutes = round(((incident.resolved_at or now) - incident.opened_at) / timedelta(minutes=1))
    return duration(timedelta(minutes=minutes)) if minutes > 0 else ""


def ending_line(update: IncidentUpdate, name: str, address: str, now: datetime) -> str:
    incident, lasted = update.incident, age(update, now)
    aside = f"{incident.check}{f' · after {lasted}' if lasted else ''}"
    line = f"{_icon(update)} {name} {_verb(update)} ({aside})"
    is_plain = _ending(update) in _PLAIN or incident.accepted
    if incident.ending_message and not is_plain:
        says = "now says" if incident.resolved_at == now else "then said"
        line += f"\n↳ The check {says}: {literal(incident.ending_message, 300)}"
    if incident.told_to(address).is_behind:
        lead = "Its alert may not have reached you" if incident.notify == NOW else "Before that"
        line += f"\n↳ {lead}: {literal(incident.message, 300)}"
    line += "".join(f"\n{earlier}" for earlier in missed_lines(update, address))
    if len(incident.flaps) + 1 >= FLAPS_TO_HOLD and is_good_news(update) and incident.notify == NOW:
        line += (
            "\n↳ It fails on and off. For a day, it is posted again only if it fails for "
            f"{duration(HOLD)}."
        )
    return line


def ending_words(update: IncidentUpdate) -> str:
    """For a warning that had ended before it was told. A notice has no ending."""
    is_notice = update.incident.ending is Ending.LAPSED and not update.incident.accepted
    return "" if is_notice else f"; it {_verb(update)}"


def fold_endings(updates: Sequence[IncidentUpdate]) -> list[list[IncidentUpdate]]:
    """The members of a group that ended in the same way. The first of each speaks for them."""
    alike: dict[object, list[IncidentUpdate]] = defaultdict(list)
    for update in sorted(
        updates,
        key=lambda own: (
            bool(own.incident.upstream),
            own.incident.opened_at,
            first_to_mend(own.finding),
        ),
    ):
        alike[update.incident.group, _verb(update)].append(update)
    return list(alike.values())


def missed_lines(update: IncidentUpdate, address: str) -> list[str]:
    missed = update.incident.missed_by(address)
    return [f"↳ Earlier: {literal(text, 200)}" for text in missed if text != update.finding.message]


def with_endings(post: Post, updates: Sequence[IncidentUpdate]) -> Post:
    """The bot's message, with these incidents marked as ended and named under its title."""
    names = (f"{literal(short_name(u.incident.ref), 80)} {_verb(u)}" for u in updates)
    post = replace(post, ended=(*post.ended, *names))
    title, *rest = post.blocks
    title = title.partition(_STATUS_MARK)[0]
    if post.is_done:
        title = re.sub(r"^\S+ \*(.*)\*(?s:.*)", r"⚪ *Ended.* ~\1~", title)
    for update in updates:
        link, check = re.escape(table_link(update.incident.ref)), update.incident.began_under
        line = re.compile(rf"(?:^|(?<=^↳ ))[^\s↳]+(?= {link} .*\({check} ·)", re.MULTILINE)
        rest = [line.sub(_icon(update), block) for block in rest]
    status = f"{_STATUS_MARK}{listed(post.ended)}. The thread has the details."
    return replace(post, blocks=(title + status, *rest))


def _ending(update: IncidentUpdate) -> Ending:
    ending = update.incident.ending
    return ending if ending and ending in _WORDS else Ending.RETIRED


def _icon(update: IncidentUpdate) -> str:
    return "✅" if is_good_news(update) else "⚪"


def _verb(update: IncidentUpdate) -> str:
    accepted = update.incident.accepted
    verb = (
        literal(accepted.in_words("was accepted"), 200) if accepted else _WORDS[_ending(update)][1]
    )
    if not update.still_failing:
        return verb
    if _ending(update) is Ending.RECOVERED:
        verb = f"passes {update.incident.check} again"
    return f"{verb}, but still fails {' and '.join(update.still_failing)}"
