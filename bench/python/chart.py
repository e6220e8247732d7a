"""Draws the ratios that `kernels.py peers --save` wrote, one panel for each file."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    flags = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in flags.runs]

    figure = Figure(figsize=(9, 3.4 * len(runs)), layout="constrained")
    panels = figure.subplots(len(runs), squeeze=False)[:, 0]
    for panel, run in zip(panels, runs, strict=True):
        names = [f"{name}:  {ratios[0]:.2f}" for name, ratios in run["ratios"].items()]
        ours, copy = zip(*run["ratios"].values(), strict=True)
        panel.barh(names, [ratio - 1 for ratio in ours], left=1, label="Tensormill")
        panel.plot(copy, names, "k|", markersize=11, label="a plain copy or read")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log")
        panel.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.invert_yaxis()
        panel.tick_params(labelsize=8)
        panel.set_title(run["title"], fontsize=9)
    panels[0].legend(fontsize=8, loc="best")
    panels[-1].set_xlabel("times as fast as the fastest peer")
    figure.savefig(flags.picture, dpi=100)


if __name__ == "__main__":
    main()
