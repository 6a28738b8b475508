"""The comparison as a Markdown table and a chart."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Row:
    """Times are median milliseconds. `faults` names the peers whose results differ."""

    name: str
    spool: float
    # Spool's other times: "eager" if it is compiled, and "f32" if it may round.
    variants: dict[str, float]
    peers: dict[str, float]
    faults: list[str]

    @property
    def ratio(self) -> float:
        return min(self.peers.values(), default=float("nan")) / self.spool

    def __str__(self) -> str:
        others = self.variants | self.peers
        times = ", ".join(f"{name} {figure(ms)}" for name, ms in others.items())
        faults = "".join(f"; DIFFERS from {fault}" for fault in self.faults)
        return f"{self.name}: {self.ratio:.2f}x (Spool {figure(self.spool)}, {times}){faults}"


def figure(milliseconds: float) -> str:
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:#.3g}"


def as_text(name: str) -> str:
    """Escapes what Markdown would act on. An underscore within a word is plain already."""
    return re.sub(r"([\\`*|<>&\[\]~$]|\b_|_\b)", r"\\\1", " ".join(name.split()))


def markdown(lines: list[list[str]]) -> str:
    """The first line is the heading, and every column but the first holds figures."""
    rule = ["---", *["---:"] * (len(lines[0]) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [lines[0], rule, *lines[1:]])


def table(rows: list[Row], versions: dict[str, str]) -> str:
    """The rows are all compiled, or none is."""
    peers = [name for name in versions if any(name in row.peers for row in rows)]
    ours = ["Spool", *(f"Spool, {variant}" for variant in rows[0].variants)]
    lines = [["Workload", *ours, *(f"{name} {versions[name]}" for name in peers), "Ratio"]]
    for row in rows:
        times = [row.spool, *row.variants.values(), *map(row.peers.get, peers)]
        cells = [figure(time) if time else "" for time in times]
        lines.append([as_text(row.name), *cells, f"**{row.ratio:.2f}**"])
    return markdown(lines)


def around_table(page: Path, marker: str) -> tuple[str, str]:
    """The text up to `<!-- marker -->`, and from the next `<!-- end -->` on."""
    opening, closing = f"<!-- {marker} -->", "<!-- end -->"
    before, found, rest = page.read_text(encoding="utf-8").partition(opening)
    if not found or closing not in rest:
        sys.exit(f"{page} has no place for this table: add {opening} and {closing}")
    return before + opening, rest[rest.index(closing) :]


def write_table(page: Path, marker: str, text: str) -> None:
    before, after = around_table(page, marker)
    page.write_text(f"{before}\n{text}\n{after}", encoding="utf-8")


def write_chart(path: Path, rows: list[Row]) -> None:
    # Imported here, so that a run that writes nothing does not need it.
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "spool", "text.parse_math": False}
    )
    chart = Figure(figsize=(7.5, 1 + 0.25 * len(rows)), layout="constrained")
    axes = chart.subplots()
    ratios = [row.ratio for row in rows]
    colours = ["#2b7bba" if ratio >= 1 else "#c9602c" for ratio in ratios]
    bars = axes.barh([row.name for row in rows], [r - 1 for r in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlim(min(1, *ratios) / 1.4, max(1, *ratios) * 1.4)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("The fastest peer's time over Spool's")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None, "Creator": None})
