"""Self-contained HTML reports."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from planetrun import files
from planetrun.config.settings import Settings
from planetrun.rundir import RunDir
from planetrun.summaries import plots
from planetrun.trees import flatten

# Each chart of a run's report: its x-axis, its y-axis, and its lines by tag.
_CURVES = (
    ("env_steps", "return", {"eval/score": "evaluation", "episodes/score": "with exploration"}),
    ("step", "reconstruction loss", {"loss/frames": "training", "validation/frames": "validation"}),
    ("step", "reward loss", {"loss/reward": "training", "validation/reward": "validation"}),
    (
        "step",
        "divergence (nats)",
        {"loss/divergence": "training", "validation/divergence": "validation"},
    ),
)


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("planetrun.evaluate"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"embedded": _data_url, "number": number, "width": _png_width}
    files.write_text(path, environment.get_template(template).render(**values))


def write_run_report(path: Path, run: RunDir, settings: Settings, **values: Any) -> None:
    rows, curves = run.read_metrics(), {}
    for x, label, tags in _CURVES:
        lines = {}
        for tag, name in tags.items():
            if points := [(row[x], row[tag]) for row in rows if tag in row]:
                lines[name] = plots.Line(*map(list, zip(*points, strict=True)))
        if lines:
            curves[label] = plots.chart(
                lines, "updates" if x == "step" else "simulator steps", label
            )
    sections: dict[str, dict[str, Any]] = {}
    for name, value in flatten(settings.model_dump(mode="json", exclude_none=True)).items():
        section, _, key = name.partition(".")
        sections.setdefault(section if key else "run", {})[key or name] = value
    write_page(
        path,
        "run.html",
        name=run.path.resolve().name,
        env=settings.env,
        last=rows[-1] if rows else {},
        curves=curves,
        sections=sections,
        **values,
    )


def number(value: float | None) -> str:
    """A score as people read it."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _data_url(picture: bytes) -> str:
    kind = "gif" if picture.startswith(b"GIF") else "png"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _png_width(picture: bytes) -> int:
    return Image.open(io.BytesIO(picture)).width
