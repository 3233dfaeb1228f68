"""The example in docs/how-it-works/learned.md is what the product says, and its sums are right."""

import math
import re
from pathlib import Path
from statistics import median

import pytest

from tests.checks.growth.scenes import WEEK, around, day_by_day

PAGE = (Path(__file__).parents[3] / "docs/how-it-works/learned.md").read_text(encoding="utf-8")
EARLIER = around(20_000, 57, WEEK, noise=0.03)


def figures(step):
    """The numbers in that row of the example, from left to right."""
    cells = re.search(rf"^\| {step} \|(.*)", PAGE, re.M)[1]
    return [float(n.replace(",", "")) for n in re.findall(r"\d+(?:[,.]\d+)*", cells)]


@pytest.mark.parametrize(
    ("rows", "mark", "severity"), [(16_000, "🟡", "warn"), (12_000, "🔴", "error")]
)
def test_the_messages(rows, mark, severity):
    finding = day_by_day([*EARLIER, rows])[-1]
    assert finding.severity == severity
    assert f"{mark} raw_app.orders {finding.message}\n" in PAGE


def test_the_ranges_are_the_products():
    expected = day_by_day([*EARLIER, 16_000])[-1].expected
    stated = {"typical": figures("The typical load")[0]}
    stated["warn_low"], stated["warn_high"] = figures("The usual range")[-2:]
    stated["low"], stated["high"] = figures("The range with no error")[-2:]
    assert expected == pytest.approx(stated, abs=1)


def test_the_sums_give_those_ranges():
    (typical,), (spread,) = figures("The typical load"), figures("The spread, `s`")
    rows, share, first_median, pad = figures("The pad")
    assert first_median == median(EARLIER[1:22])  # the first snapshot shows no load
    assert pad == round(rows + share * first_median)

    margins = []
    for step in ("A warning's margin", "An error's margin"):
        spreads, roots, margin = figures(step)
        assert margin == pytest.approx(spreads * spread + roots * math.sqrt(spread), abs=0.001)
        margins.append(margin)

    warning, *usual = figures("The usual range")
    error, times, low, high = figures("The range with no error")
    assert [warning, error] == margins
    moves = (-warning, warning, -error)
    limits = [(typical + pad) * math.exp(move) - pad for move in moves]
    assert [*limits, times * typical] == pytest.approx([*usual, low, high], rel=0.002)
