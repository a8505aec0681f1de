"""What a part of the benchmark finds, and what it says on the way."""

import math
import statistics
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """A figure, beside another if it has a `baseline`. A target is on their ratio, or else on the figure."""

    measure: str
    unit: str
    value: float
    baseline: float | None = None
    beside: str = ""
    at_most: float | None = None
    at_least: float | None = None
    is_headline: bool = False  # The page opens with these.

    @property
    def ratio(self):
        return None if self.baseline is None else self.value / self.baseline

    @property
    def target(self):
        return self.at_least if self.at_most is None else self.at_most

    @property
    def met(self):
        judged = self.value if self.baseline is None else self.ratio
        return (self.at_least or 0) <= judged <= (math.inf if self.at_most is None else self.at_most)


def p99(samples):
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def typical(rounds, statistic=statistics.median):
    """The median over the rounds of each round's statistic, so that one disturbed round counts for little."""
    return statistics.median(map(statistic, rounds))


def pooled(rounds):
    return [sample for samples in rounds for sample in samples]


def progress(text):
    print(f"  {text}", file=sys.stderr, flush=True)


def expect(what, found, wanted):
    """A figure counts only if the answers behind it were right."""
    if found != wanted:
        raise AssertionError(f"{what}: {found!r}, but expected {wanted!r}")
