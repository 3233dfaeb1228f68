"""A quick run of the random stories, and proof that they can fail."""

import pytest

from airflow_bqmeta.checks.account import books
from tests.checks.account.stories import UNTRUE, Story


@pytest.mark.parametrize("seed", range(40))
def test_a_story_has_no_wrong_result(seed):
    assert Story(seed).wrongs() == {}


def test_an_account_that_forgets_is_found_out(monkeypatch):
    closed = books.Books.closed

    def forgetful(self, until):
        self.debts = {number: debt for number, debt in self.debts.items() if debt.seen == until}
        return closed(self, until)

    monkeypatch.setattr(books.Books, "closed", forgetful)
    assert any(UNTRUE in Story(seed).wrongs() for seed in range(40))
