"""How many tables have a problem, counted alike for Slack, a task's log and the pages."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_bqmeta.model.findings import POLICY, Finding, Status
from airflow_bqmeta.model.wording import count


class Counts(NamedTuple):
    datasets: int  # failing as a whole
    tables: int  # failing
    warnings: int
    unread: int
    idle_rules: int
    muted: int = 0
    scratch: int = 0  # tables that fail, and are in none of the other counts

    @classmethod
    def of(cls, findings: Sequence[Finding], muted: Sequence[Finding] = ()) -> "Counts":
        """A table that fails and also has a warning counts only as failing."""
        failed = [f for f in findings if f.status is Status.FAIL and not f.is_scratch]
        failing = {finding.ref for finding in failed if finding.severity == "error"}
        datasets = sum(ref.table == "*" for ref in failing)
        unknown = [finding for finding in findings if finding.status is Status.UNKNOWN]
        return cls(
            datasets,
            len(failing) - datasets,
            len({finding.ref for finding in failed} - failing),
            len({finding.ref for finding in unknown if finding.check != POLICY}),
            sum(finding.check == POLICY for finding in unknown),
            len({finding.ref for finding in muted}),
            len({finding.ref for finding in findings if finding.is_scratch}),
        )

    def in_words(self) -> list[str]:
        words = (
            f"{count(self.datasets, 'dataset')} failing",
            f"{count(self.tables, 'table')} failing",
            count(self.warnings, "warning"),
            f"{self.unread:,} could not be checked",
            f"{count(self.idle_rules, 'rule')} matching no table",
            f"{self.muted:,} muted",
            f"{count(self.scratch, 'scratch table')} with a warning",
        )
        return [text for text, number in zip(words, self, strict=True) if number]
