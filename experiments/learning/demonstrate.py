"""Records a scripted expert in a scene of scenes.py.

python -m experiments.learning.demonstrate push runs/push-logs --episodes 200
"""

import argparse

import numpy as np

import planetrun
from experiments.learning import scenes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", choices=["room", "push"])
    parser.add_argument("out")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--noise", type=float, default=0.0)
    parser.add_argument("--no-rewards", action="store_true")
    args = parser.parse_args()
    env, rng, successes = scenes.Scene(args.scene), np.random.default_rng(0), 0
    with planetrun.Recorder(args.out) as recorder:
        for seed in range(args.episodes):
            recorder.reset(env.reset(seed=seed)[0])
            for _ in range(scenes.STEPS):
                action = np.clip(env.expert_action() + rng.normal(0, args.noise, 2), -1, 1)
                image, reward, *_, info = env.step(action)
                recorder.step(action, image, None if args.no_rewards else reward)
            successes += info["is_success"]
    print(f"The expert succeeded in {successes} of {args.episodes} episodes.")


if __name__ == "__main__":
    main()
