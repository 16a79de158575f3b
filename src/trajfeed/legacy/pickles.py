"""Reading the attributes that release 0.1.0 pickled."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from trajfeed.shards.catalog.histogram import bins_of


def pipeline_arguments(state: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """What to make a `Pipeline` of, if `state` is an old one's."""
    if "_chain" not in state:
        return None
    batching, caps = state["planner"].batching, state["planner"].caps
    if budget := batching.max_points:  # planned_length was kept only as the caps that it gave
        batching = dataclasses.replace(
            batching, planned_length=lambda n: budget // caps[bins_of(n)]
        )
    return state["dataset"], batching, state["_chain"], state["_collate"]
