"""Sums up the output of `convoy bench --json`, and lists the layers where the vendor is ahead."""

import argparse
import json
import statistics
import sys


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--under", type=float, default=0.9, help="the speed-up to fall short of")
    under = parser.parse_args().under
    rows = [row for row in map(json.loads, sys.stdin) if row.get("speedup")]
    if not rows:
        sys.exit("no layer has a vendor's time")
    behind = sorted((row for row in rows if row["speedup"] < under), key=lambda row: row["speedup"])
    for row in behind:
        print(f"{row['speedup']:.2f}x {row['seconds'] * 1e6:9.1f} us  {row['problem']}")
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    reached = len(rows) - len(behind)
    print(f"{mean:.2f}x on average; {reached} of {len(rows)} layers reach {under}x")


if __name__ == "__main__":
    main()
