"""An export normalises for itself, so observations are only renamed and given a batch axis."""

from typing import Any

from lerobot.processor import AddBatchDimensionProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines


def make_planetrun_pre_post_processors(
    config: Any, preprocessor_overrides: dict[str, Any] | None = None, **_: Any
) -> tuple[Any, Any]:
    renaming = (preprocessor_overrides or {}).get("rename_observations_processor", {})
    steps = [RenameObservationsProcessorStep(**renaming), AddBatchDimensionProcessorStep()]
    return make_policy_processor_pipelines(steps, [])


make_planetrun_pre_post_processors_from_pretrained = make_planetrun_pre_post_processors
