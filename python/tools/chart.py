"""Draws speed-ups from files of JSON lines, as SVG on standard output.

The lines come from `convoy bench --json` or time_networks.py. Each file is a series, named after
the file. A row is a layer or a network, on a logarithmic axis.
"""

import argparse
import html
import json
import math
import statistics
from pathlib import Path

_LABELS, _PLOT, _ROW, _TOP = 170, 620, 15, 92
_WIDTH = _LABELS + _PLOT + 30
_COLOURS = ["#2f7de1", "#e8801a", "#2aa05a"]
_STYLE = (
    "<style>circle{stroke-width:1.5}"
    "text{font:11px sans-serif;fill:#222}path{stroke:#ddd}.one{stroke:#222}rect{fill:#fff}"
    "@media(prefers-color-scheme:dark){text{fill:#ddd}path{stroke:#383838}.one{stroke:#ddd}"
    "rect{fill:#15181c}}</style>"
)


def read(path: Path) -> dict[str, float]:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return {row["name"] or row["problem"]: row["speedup"] for row in rows if row["speedup"]}


def marker(series: int, pairs: bool, x: float, y: float) -> str:
    """Series come in pairs of a colour, filled and hollow, where there are more than colours."""
    colour = _COLOURS[series // (1 + pairs) % len(_COLOURS)]
    fill = "none" if pairs and series % 2 else colour
    return f'<circle cx="{x:.1f}" cy="{y}" r="3.5" fill="{fill}" stroke="{colour}"/>'


def draw(title: str, series: dict[str, dict[str, float]]) -> str:
    names = list(dict.fromkeys(name for speedups in series.values() for name in speedups))
    powers = [math.log2(s) for speedups in series.values() for s in speedups.values()]
    low, high = math.floor(min(*powers, 0)), math.ceil(max(*powers, 1))
    bottom, pairs = _TOP + _ROW * len(names), len(series) > len(_COLOURS)

    def across(speedup: float) -> float:
        return _LABELS + _PLOT * (math.log2(speedup) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 10}">',
        f'{_STYLE}<rect width="100%" height="100%"/>',
        f'<text x="10" y="18" style="font-size:14px">{html.escape(title)}</text>',
    ]
    for power in range(low, high + 1):
        x, kind = across(2.0**power), "" if power else ' class="one"'
        parts.append(f'<path{kind} d="M{x:.1f} {_TOP - 8}V{bottom}"/>')
        parts.append(f'<text x="{x:.1f}" y="{_TOP - 12}" text-anchor="middle">{2**power:g}x</text>')
    for row, name in enumerate(names):
        y = _TOP + row * _ROW
        parts.append(f'<path d="M{_LABELS} {y}h{_PLOT}"/>')
        parts.append(
            f'<text x="{_LABELS - 8}" y="{y + 4}" text-anchor="end">{html.escape(name)}</text>'
        )
    for index, (label, speedups) in enumerate(series.items()):
        x, y = 16 + index // 2 * 265, 38 + index % 2 * 16
        mean, worst = statistics.geometric_mean(speedups.values()), min(speedups.values())
        summary = f"{label}: mean {mean:.2f}x, worst {worst:.2f}x"
        parts += [
            marker(index, pairs, x, y),
            f'<text x="{x + 9}" y="{y + 4}">{html.escape(summary)}</text>',
        ]
        parts += [
            marker(index, pairs, across(s), _TOP + names.index(name) * _ROW)
            for name, s in speedups.items()
        ]
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("title")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    series = {path.stem: read(path) for path in options.files}
    if not all(series.values()):
        parser.error("a file has no speed-up: the benchmark ran without a vendor")
    print(draw(options.title, series))


if __name__ == "__main__":
    main()
