"""Draw the speedups that `compare.py --json` recorded.

python benchmarks/chart.py docs/speedups.svg RESULTS.json ...
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from table import speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chart", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    options = parser.parse_args()
    rows = {k: v for path in options.results for k, v in json.loads(path.read_text()).items()}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    figure, axes = plt.subplots(figsize=(7, 0.17 * len(rows) + 0.8), layout="constrained")
    for group in dict.fromkeys(row["group"] for row in rows.values()):
        ratios = {name: speedup(row) for name, row in rows.items() if row["group"] == group}
        bars = axes.barh(list(ratios), [r - 1 for r in ratios.values()], left=1, label=group)
        axes.bar_label(bars, [f"{r:.2f}x" for r in ratios.values()], padding=2)
    axes.set(xscale="log", xlim=(0.5, 400), ylim=(len(rows), -1))
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_xlabel("the fastest peer's time over saturate's")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.legend(loc="lower right")
    figure.savefig(options.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
