"""Figures as Markdown tables and as a chart."""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from .broker import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/speed.png"
OURS, STOCK, SERVER = "cellblock", "stock ipykernel", "Jupyter Server"
COLOURS = {OURS: "#1f6feb", STOCK: "#8c959f", SERVER: "#d4a72c"}


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{min(decimals, 3)}f}"


def median_and_p99(samples: list[float]) -> str:
    p99 = sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
    return f"{figure(statistics.median(samples))} ({figure(p99)})"


@dataclass
class Race:
    """Milliseconds for the same work, by contender."""

    title: str
    samples: dict[str, list[float]]

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    def row(self) -> list[str]:
        speedup = self.median(STOCK) / self.median(OURS)
        times = [median_and_p99(self.samples[name]) if name in self.samples else "" for name in COLOURS]
        return [self.title, *times, f"{speedup:.1f}×", str(len(self.samples[OURS]))]


@dataclass
class Report:
    races: list[Race] = field(default_factory=list)
    readings: list[list[str]] = field(default_factory=list)

    def read(self, title: str, value: str) -> None:
        self.readings.append([title, value])

    def markdown(self) -> str:
        race_heading = ["Median (p99), in ms", *COLOURS, "Faster than stock", "Runs"]
        tables = [
            table(race_heading, [race.row() for race in self.races]),
            table(["Measure", "Result"], self.readings),
        ]
        return "\n\n".join(filter(None, tables))

    def draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        chart = Figure(figsize=(9, 0.85 * len(self.races) + 1), layout="constrained")
        axes = chart.subplots()
        for place, (name, colour) in enumerate(COLOURS.items()):
            ran = [(row, race.median(name)) for row, race in enumerate(self.races) if name in race.samples]
            heights, medians = [row + 0.27 * (place - 1) for row, _ in ran], [median for _, median in ran]
            bars = axes.barh(heights, medians, 0.25, color=colour, label=name)
            axes.bar_label(bars, [figure(median) for median in medians], padding=3, fontsize=9)
        axes.set_yticks(range(len(self.races)), [race.title.replace("`", "") for race in self.races])
        axes.set(xscale="log", xlabel="median, in ms, on a logarithmic scale (shorter is better)")
        axes.set_xlim(0.3, axes.get_xlim()[1] * 1.5)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncol=3, frameon=False)
        path.parent.mkdir(exist_ok=True)
        chart.savefig(path, dpi=110)


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_section(name: str, text: str) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- end -->` on the page."""
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, count = pattern.subn(lambda _: text + "\n", PAGE.read_text(), count=1)
    if count != 1:
        raise RuntimeError(f"{PAGE} has no section marked {name}")
    PAGE.write_text(page)
