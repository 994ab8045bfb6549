"""Runs the guides as a reader would: saves their files, and runs their commands and examples."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from logged import simulate
from robot_logs import lerobot
from support import ROOT, TESTS, episodes


@pytest.mark.parametrize(
    ("guide", "result"),
    [
        ("own-env.md", "runs/puck/eval/report.html"),
        ("own-data.md", "runs/logs/eval/prediction-001.gif"),
        ("python.md", "exported/saved_model.pb"),
    ],
)
def test_a_guide_works(tmp_path, guide, result):
    follow(guide, tmp_path)
    assert (tmp_path / result).exists()


ROBOT = """
import numpy as np
from logged import film

class Robot:
    sent, holds = [], []

    def __init__(self):
        self.state, self.steps = np.full(3, 4.6), 0

    def observe(self):
        top, wrist = (film(12, channel=x)[self.steps % 6] for x in (0, 1))
        broken = self.steps in (3, 4) and len(self.holds) < 2
        return {"state": self.state, "images.top": top, "images.wrist": wrist * (not broken)}

    def send(self, action):
        self.sent.append(self.steps)
        self.state, self.steps = self.state + action / 20, self.steps + 1

    def hold(self):
        self.holds.append(self.steps)
        self.steps += 1

    def operator(self):
        return np.full(3, 0.5) if self.steps == 2 else None

    def done(self):
        return self.steps >= 6

    succeeded = done
"""
BRIEFLY = """
planetrun() {
  [ "$1" = train ] && set -- "$@" --preset debug --steps 5 --set train.summaries=loss
  [ "$1" = judge ] && set -- "$@" --episodes 2
  command planetrun "$@"
}
"""


def test_the_page_on_robots_works_and_its_loop_holds_while_a_camera_is_black(tmp_path):
    lerobot(tmp_path / "my_dataset", simulate(*[12] * 8), "v3.0", rewards=False)
    (tmp_path / "my_robot.py").write_text(ROBOT)
    check = "assert (Robot.sent[:4], Robot.holds[:2]) == ([0, 1, 2, 5], [3, 4]), vars(Robot)"
    follow("robot.md", tmp_path, BRIEFLY, check)
    (corrected,) = episodes(tmp_path / "corrections")
    assert corrected["log_intervention"].nonzero()[0].tolist() == [3]
    assert (tmp_path / "runs/arm/judge/policy-0.gif").exists()


def follow(guide, tmp_path, before_commands="", check=""):
    program = ["import subprocess"]
    for kind, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.S):
        if name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / name[1]).write_text(code)
        elif kind == "sh":
            program.append(
                f"subprocess.run(['bash', '-ec', {before_commands + code!r}], check=True)"
            )
        elif kind == "python":
            program.append(code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PYTHONPATH": str(TESTS)}
    options = {"cwd": tmp_path, "env": env, "capture_output": True}
    done = subprocess.run(["python", "-c", "\n".join([*program, check])], text=True, **options)
    assert done.returncode == 0, done.stderr


def test_links_between_pages_resolve():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub("```.*?```", "", page.read_text(), flags=re.S)
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_score_tables_are_those_of_the_result_files():
    with_tables = runpy.run_path(str(ROOT / "experiments/learning/publish.py"))["with_tables"]
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert with_tables(page) == page
    assert with_tables(page.replace("| Mean |", "| Edited |")) == page
