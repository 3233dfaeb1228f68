"""A quick run of the state machine in benchmarks/alert_stories.py, and proof that it can fail."""

import pytest

from airflow_bqmeta.incidents import groups, news, state, told
from benchmarks.alert_stories import tell_stories


def test_the_last_word_is_true_and_nothing_goes_untold():
    assert tell_stories(range(80)) == ({}, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "name", "answer"),
    [
        (told.Told, "lacks", False),
        (state.AlertState, "has_rule_of", True),
        (groups.Grouping, "place", "one group for all"),
        (news.ToldOfGroups, "is_urgent", True),
    ],
)
def test_the_stories_notice_a_rule_that_is_taken_out(monkeypatch, place, name, answer):
    monkeypatch.setattr(place, name, lambda *_: answer)
    assert any(tell_stories([seed])[0] for seed in range(300))
