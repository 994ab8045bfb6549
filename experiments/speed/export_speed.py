"""Times a LiteRT export with two 640x480 cameras and six joints, and the default imitation memory.

    taskset -c 0 python experiments/speed/export_speed.py OUT

It also times the agent's `act`, with and without its `uncertainty`.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import planetrun
from planetrun.agent.public import Agent
from planetrun.loading import load_trained

_CALLS = 1000
_ON_THE_ROBOT = f"""
import sys, time
began = time.perf_counter()
import numpy as np
sys.path.insert(0, sys.argv[1])
from policy import Policy
policy = Policy(sys.argv[1])
loaded, times, rng = time.perf_counter() - began, [], np.random.default_rng(0)
frames = rng.integers(256, size=(3, 480, 640, 3), dtype=np.uint8)
for call in range({_CALLS}):
    seen = {{"top": frames[call % 3], "wrist": frames[call % 2], "joints": rng.random(6)}}
    began = time.perf_counter()
    policy.act(seen)
    times.append(1000 * (time.perf_counter() - began))
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
print(f"LiteRT: loads in {{loaded:.2f}} s and peaks at {{peak:.0f}} MB.", end=" ")
print(f"act takes {{np.median(times):.1f}} ms, and at most {{max(times):.1f}}.")
"""


def observation(rng: np.random.Generator) -> dict[str, np.ndarray]:
    top, wrist = rng.integers(256, size=(2, 48, 64, 3), dtype=np.uint8)
    return {"top": top, "wrist": wrist, "joints": rng.random(6)}


def main(out: Path) -> None:
    rng = np.random.default_rng(0)
    if not (out / "episodes").exists():
        with planetrun.Recorder(out / "episodes", fps=30) as recorder:
            for _ in range(10):
                recorder.reset(observation(rng))
                for action in rng.random((50, 6)):  # So unsteady that every call looks one up.
                    recorder.step(action, observation(rng))
    planetrun.train(out / "run", data=out / "episodes", steps=2)
    export = "export", out / "run", f"--out={out / 'litert'}", "--format=litert"
    subprocess.run([sys.executable, "-m", "planetrun", *export], check=True)
    subprocess.run([sys.executable, "-c", _ON_THE_ROBOT, out / "litert"], check=True)
    watching, blind = (load_trained(out / "run") for _ in range(2))
    blind.agent.monitor = None
    agents, times = [Agent(watching), Agent(blind)], np.zeros((_CALLS, 2))
    for call, which in np.ndindex(times.shape):
        seen, began = observation(rng), time.perf_counter()
        agents[which].act(seen)
        times[call, which] = 1000 * (time.perf_counter() - began)
    print(
        "Agent: act takes {:.1f} ms, and {:.1f} without uncertainty.".format(*np.median(times, 0))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
