"""`planetrun judge`: plays policies in a run's model, and says how far to believe it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import logging

from planetrun import folders, remote, usercode
from planetrun.agent.imagined_env import ImaginedEnv
from planetrun.agent.interface import Trained
from planetrun.agent.predictor import Predictor
from planetrun.agent.runner import Runner
from planetrun.data.catalog import Catalog
from planetrun.envs.policies import UserPolicy
from planetrun.errors import PlanetrunError
from planetrun.evaluate import intervals, report, stillness, stored, success, validation
from planetrun.evaluate.playing import Judged, Played, Stage
from planetrun.evaluate.stillness import Stillness, Trajectory
from planetrun.loading import load_trained
from planetrun.progress import Progress
from planetrun.specs import Episode, Spec
from planetrun.summaries import gifs, views

# Of a trusted policy's episodes, no more leave the data, and no more stall.
_MOST_ASTRAY = 0.25
# The held-out episodes that the model is tested on.
_MOST_TESTED = 32
_SOURCES = {"marks": "the marked successes", "endings": "how the episodes end"}


class Verdict(NamedTuple):
    figures: dict[str, Any]  # As `--json` prints them.
    gif: bytes  # Of the first few episodes.


class Judge:
    """Tests a run's model once, and then gives every policy the same starts in it.

    Attributes:
        held_out: The names of the episodes that the model never learned from.
        stillness: What standing still means in the episodes.
    """

    def __init__(self, trained: Trained, source: Catalog, task: str | None = None) -> None:
        spec = self._spec = trained.spec
        self._predictor = Predictor(trained.agent, spec)
        try:
            self.held_out, unknown = stored.held_out(trained, source), None
        except stored.UnknownSplit as error:
            self.held_out, unknown = [], validation.Validation(str(error))
        starts, logs, motions, names = [], [], [], stored.of_task(source, spec, task)
        # Held-out starts come first, because a policy can replay the others from memory.
        for episode in stored.sample(source, names, set(self.held_out)):
            starts.append(stored.glimpsed(spec, episode))
            logs.append(self.trajectory(episode))
            cameras = [episode[key] for key in spec.keys("image")]
            motions.append(stillness.motion(logs[-1].vectors, cameras))
        env = ImaginedEnv(trained.agent, spec, starts)
        self.has_uncertainty = env.has_uncertainty
        self.stillness = Stillness(spec.action.discrete, logs, motions)
        others = spec.action.encode(np.concatenate([x["action"][1:] for x in starts]))
        episodes = stored.read(source, self.held_out, _MOST_TESTED)
        self._tested = unknown or validation.validate(self._predictor, trained, episodes, others)
        parts = trained, self._predictor, self.stillness
        self._success = success.learn(*parts, source, names, self.held_out)
        self._stage = Stage(spec, env, self._predictor, self.stillness, self._success.detector)

    def trajectory(self, episode: Episode) -> Trajectory:
        """A stored episode, as `stillness` takes it."""
        return Trajectory(
            stillness.columns(self._spec.action, episode["action"][1:]),
            self._predictor.standardise(episode),
            episode["reward"][1:] if "reward" in episode else None,
        )

    def verdict(self, policy: Judged, count: int) -> Verdict:
        """Where a policy often leaves the data, each step after that pays the lowest reward."""
        # The model follows its means, so using a start again would only narrow the interval.
        played = self._stage.play(policy, list(range(min(count, self._stage.env.starts))))
        left = float(np.mean([x.left for x in played])) if self.has_uncertainty else None
        stays = left is not None and left <= _MOST_ASTRAY
        returns = [x.believed if stays else x.guarded for x in played]
        score = intervals.estimate([returns]) if self._spec.reward else None
        of_the_model = self._tested.failure or self._success.failure
        reason = " ".join(filter(None, [of_the_model, self._failure(played)]))
        figures = {
            "predicted_return": score and score.value,
            "interval": [score.low, score.high] if score and score.low is not None else None,
            "predicted_success": self._success.source and np.mean([x.success for x in played]),
            "success_from": self._success.source,
            "trusted": not reason,
            "reason": reason or None,
            "left_the_data": left,
            "replay_fit": self._tested.replay_fit,
            "episodes": len(played),
        }
        films = [(x.film, x.success > 0.5, x.left) for x in played if x.film]
        return Verdict(figures, gifs.encode_gif(views.outcomes_view(self._spec, films), zoom=2))

    def _failure(self, played: Sequence[Played]) -> str | None:
        """What speaks against trusting a policy's episodes, even in a good model."""
        if not self.has_uncertainty:
            return (
                "This run's model cannot tell where its data ends. Train one with model.ensemble "
                "or model.imitation."
            )
        left, outside, stalled = np.mean([(x.left, x.outside, x.stalled) for x in played], axis=0)
        episodes = f"of {len(played)} imagined episodes"
        if left > _MOST_ASTRAY:
            how = " with actions beyond the model's bounds" * bool(outside > _MOST_ASTRAY)
            paid = ", and got the lowest reward from there on" * self._spec.reward
            return (
                f"In {left:.0%} {episodes} the policy left the data{how}{paid}. Train the model on "
                "logs of this policy too."
            )
        if stalled > _MOST_ASTRAY:
            return (
                f"In {stalled:.0%} {episodes} the policy stood still, or kept to one action, short "
                "of where the logs get to. Check in its env whether it freezes."
            )
        return None


def judge(
    trained: Trained,
    names: Sequence[str],
    data: Path | None,
    count: int,
    task: str | None,
    out: Path | None,
) -> dict[str, Any]:
    """Returns what `--json` prints."""
    policies = [_policy(name, trained.spec) for name in names]
    judging, verdicts = Judge(trained, stored.catalog(trained, data), task), []
    with Progress("judge", len(names), "policies") as progress:
        for policy in policies:
            verdicts.append(judging.verdict(policy, count))
            progress.advance()
    try:
        drawn = _write(out or trained.run.path / "judge", verdicts)
    except (PlanetrunError, OSError) as error:  # A run that is read-only or busy is still judged.
        logging.warning("The GIFs were not written: %s", error)
        drawn = [None] * len(names)
    rows = zip(names, verdicts, drawn, strict=True)
    return {"policies": [{"name": name, **x.figures, "gif": gif} for name, x, gif in rows]}


def _write(out: Path, verdicts: Sequence[Verdict]) -> Sequence[str | None]:
    files = {f"policy-{number}.gif": x.gif for number, x in enumerate(verdicts)}
    with folders.Output(out, "judge", lambda _: ()).replacing(files) as stage:
        for name, gif in files.items():
            (stage / name).write_bytes(gif)
    return [remote.shown(out / name) for name in files]


def describe(result: dict[str, Any]) -> str:
    """What `judge` returned, for people."""
    lines = [f"{each['name']}: {sentence(each)}" for each in result["policies"]]
    if drawn := [each["gif"] for each in result["policies"] if each["gif"]]:
        lines.append(f"How each acts in the model: {', '.join(drawn)}")
    return "\n".join(lines)


def sentence(found: Mapping[str, Any]) -> str:
    """A verdict in words."""
    scores = []
    if found["predicted_return"] is not None:
        scores.append(f"predicted return {report.number(found['predicted_return'])}")
    if found["interval"]:
        scores[0] += " (95% interval {} to {})".format(*map(report.number, found["interval"]))
    if source := found["success_from"]:
        rate = found["predicted_success"]
        scores.append(f"predicted success {rate:.0%} (learned from {_SOURCES[source]})")
    score = ", and ".join(scores) or "no prediction, since the episodes have no reward or success"
    return f"{score}. {'Trusted' if found['trusted'] else 'Not trusted'}. {grounds(found)}"


def grounds(found: Mapping[str, Any]) -> str:
    """Why a verdict trusts, or does not."""
    return found["reason"] or (
        f"The model passed its tests on held-out episodes, and {found['left_the_data']:.0%} of "
        f"{found['episodes']} imagined episodes left the data."
    )


def _policy(name: str, spec: Spec) -> Judged:
    if name == "random":
        return None
    if re.fullmatch(usercode.REFERENCE, name) and not Path(name).exists():
        return UserPolicy(name, spec.action)
    _, _, theirs, agent, _ = load_trained(name)
    if found := theirs.difference(spec):
        raise PlanetrunError(f"{name} needs {found[0]}, but the judging run has {found[1]}.")
    return Runner(agent.policy(), theirs)
