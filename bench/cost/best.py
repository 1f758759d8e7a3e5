"""best.py RECORDING RECORDING... >TIMINGS

Joins recordings of the same layers, and keeps each candidate's shortest times. A busy neighbour
can slow every round of one layer, but seldom the same layer in two recordings.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

Times = dict[str, str]  # by the sign before them: = warm, / cold, + packing
Solvers = dict[str, dict[str, Times]]


def entries(path: str) -> Iterator[tuple[str, Solvers]]:
    """Each line that is not indented, with the candidates below it."""
    for entry in re.split(r"\n(?! )", Path(path).read_text().strip()):
        head, *lines = entry.split("\n")
        solvers: Solvers = {}
        for solver, *records in map(str.split, lines):
            for record in records:
                variant, times = record.rsplit("=", 1)
                found = re.findall(r"([=/+])([\d.]+(?:e[+-]\d+)?)", "=" + times)
                solvers.setdefault(solver, {})[variant] = dict(found)
        yield head, solvers


def best_head(heads: list[str]) -> str:
    if heads[0].startswith("pass "):
        return min(heads, key=lambda head: float(head.split("=")[1]))
    if len(set(heads)) > 1:
        sys.exit(f"the recordings are of different layers or machines: {' and '.join(heads)}")
    return heads[0]


def best_solvers(recorded: list[Solvers]) -> Solvers:
    best: Solvers = {}
    for solvers in recorded:
        for solver, variants in solvers.items():
            for variant, times in variants.items():
                kept = best.setdefault(solver, {}).setdefault(variant, {})
                for sign, time in times.items():
                    kept[sign] = min(kept.get(sign, time), time, key=float)
    return best


def record_text(variant: str, times: Times) -> str:
    return variant + "".join(sign + times[sign] for sign in "=/+" if sign in times)


def main() -> None:
    for same in zip(*map(entries, sys.argv[1:]), strict=True):
        print(best_head([head for head, _ in same]))
        for solver, variants in best_solvers([solvers for _, solvers in same]).items():
            print("", solver, *(record_text(*record) for record in variants.items()))


if __name__ == "__main__":
    main()
