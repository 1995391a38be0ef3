"""Samples as statistics, a Markdown table and JSON."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from bench.measures import Measure


@dataclass(frozen=True)
class Summary:
    median: float
    p99: float
    samples: list[float]

    @classmethod
    def of(cls, samples: list[float]) -> "Summary":
        # By nearest rank, so with under a hundred samples it is the worst one.
        p99 = sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
        return cls(statistics.median(samples), p99, samples)


@dataclass(frozen=True)
class Row:
    measure: Measure
    hutch: Summary
    ipykernel: Summary

    def ratios(self) -> dict[str, float]:
        return {"median": self.ipykernel.median / self.hutch.median, "p99": self.ipykernel.p99 / self.hutch.p99}

    def as_json(self) -> dict[str, object]:
        return {
            "title": self.measure.title,
            "unit": self.measure.unit,
            "ratio": self.ratios(),
            "hutch": asdict(self.hutch),
            "ipykernel": asdict(self.ipykernel),
        }


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _pair(median: float, p99: float) -> str:
    return f"{_figure(median)} ({_figure(p99)})"


def table(rows: Sequence[Row]) -> str:
    lines = ["| Median (p99) | Unit | Hutch | ipykernel | Ratio | Samples each |", "|---|---|---|---|---|---|"]
    for row in rows:
        figures = [_pair(side.median, side.p99) for side in (row.hutch, row.ipykernel)]
        cells = [row.measure.title, row.measure.unit, *figures, _pair(**row.ratios()), f"{len(row.hutch.samples):,}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
