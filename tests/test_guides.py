"""Runs the guides as a reader would: saves their files, and runs their commands and examples."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("guide", "result"),
    [
        ("own-env.md", "runs/puck/eval/report.html"),
        ("own-data.md", "runs/logs/eval/prediction-001.gif"),
        ("python.md", "exported/saved_model.pb"),
    ],
)
def test_a_guide_works(tmp_path, guide, result):
    program = ["import subprocess"]
    for kind, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.S):
        if name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / name[1]).write_text(code)
        elif kind == "sh":
            program.append(f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
        elif kind == "python":
            program.append(code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "capture_output": True}
    done = subprocess.run(["python", "-c", "\n".join(program)], text=True, **options)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / result).exists()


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
