"""Draws the README's picture of learning, from an online run with one camera.

python -m experiments.learning.picture RUN docs/clutter.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from planetrun.data import episode as episode_file

SHOWN = 0, 5, 10, 25, 50


def draw(run: Path) -> Figure:
    episodes = [episode_file.read(path) for path in sorted((run / "episodes").glob("*.npz"))]
    figure = Figure(figsize=(9, 2.7), dpi=110, layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2, 1))
    rows = left.subplots(2, len(SHOWN), subplot_kw={"xticks": [], "yticks": []})
    for row, name, episode in (rows[0], "first", episodes[0]), (rows[1], "last", episodes[-1]):
        row[0].set_ylabel(f"{name} episode")
        for axes, step in zip(row, SHOWN, strict=True):
            axes.imshow(episode["image"][step], interpolation="nearest")
    for axes, step in zip(rows[1], SHOWN, strict=True):
        axes.set_xlabel(f"step {step}")
    curve = right.subplots()
    steps = np.cumsum([len(episode["reward"]) - 1 for episode in episodes])
    curve.plot(steps, list(map(episode_file.score, episodes)), ".", color="#0072b2", ms=4)
    curve.set(xlabel="simulator steps", ylabel="return of each episode")
    curve.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw(Path(sys.argv[1])).savefig(sys.argv[2])
