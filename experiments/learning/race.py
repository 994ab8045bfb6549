"""Plots planetrun's and ACT's scores on Push-T from pixels against their core-minutes.

python -m experiments.learning.race
"""

import json

from matplotlib.figure import Figure

from experiments.learning import publish

_MINUTES = (1, 2, 5, 10, 20, 40, 80)


def curves() -> dict[str, publish.Runs]:
    """Each of planetrun's points is a run with `--steps`, and ACT's are all of one run."""
    found = publish.bench_runs("pusht-pixels").items()
    return {
        "planetrun": [runs[0] for (agent, steps), runs in found if agent == "planetrun" and steps],
        "LeRobot's ACT": json.loads((publish.RESULTS / "act.json").read_text("utf-8")),
    }


def main() -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = {"score": "Highest reward", "success_rate": "Success rate"}
    for axes, (key, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for agent, runs in curves().items():
            minutes = [run["core_minutes"] for run in runs]
            axes.semilogx(minutes, [run[key] for run in runs], "o-", label=agent)
        axes.set(xlabel="Core-minutes of training", ylabel=label, ylim=(-0.03, 1.03))
        axes.set_xticks(_MINUTES, map(str, _MINUTES))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(publish.PAGE.with_name("race.png"), dpi=100)


if __name__ == "__main__":
    main()
