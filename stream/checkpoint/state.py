"""A position as a small JSON state, tied to the data and the settings that it counts in."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from trajfeed.shards.errors import UsageError
from trajfeed.shards.storage.checksum import checksum
from trajfeed.stream.feed.pipeline import Pipeline
from trajfeed.stream.plan.planner import PLAN_VERSION
from trajfeed.stream.plan.position import Position
from trajfeed.stream.plan.rank_plan import Assignment, RankPlan

STATE_VERSION = 1
_START_AFRESH = "To start its epoch afresh instead, call set_epoch(state['epoch'])."


def save_state(pipeline: Pipeline, position: Position) -> dict[str, Any]:
    state = {
        "format_version": STATE_VERSION,
        "plan_version": PLAN_VERSION,
        "epoch": position.epoch,
        "history": [list(leg) for leg in position.history],
        "dataset": _dataset(pipeline),
        "settings": _settings(pipeline),
    }
    return {**state, "checksum": _checksum(state)}


def load_state(pipeline: Pipeline, state: Mapping[str, Any]) -> Position:
    """The position in `state`, which must be whole, and for the same data and settings."""
    if not isinstance(state, Mapping) or "format_version" not in state:
        found = f"has the keys {list(state)}" if isinstance(state, Mapping) else f"is {state!r:.60}"
        raise UsageError(f"This is not a loader's state: it {found}. Pass what state_dict() gave.")
    for name, known in (("format_version", STATE_VERSION), ("plan_version", PLAN_VERSION)):
        if isinstance(state.get(name), int) and state[name] > known:
            raise UsageError(
                f"The state has {name} {state[name]}, and this trajfeed reads up to {known}. "
                "Upgrade trajfeed."
            )
    expected = _checksum({name: value for name, value in state.items() if name != "checksum"})
    if state.get("checksum") != expected:
        raise UsageError(
            f"The state is damaged: its checksum is {state.get('checksum')}, but its contents give "
            f"{expected}. Load another checkpoint, or start an epoch afresh with set_epoch."
        )
    _check_dataset(state["dataset"], _dataset(pipeline))
    _check_settings(state["settings"], _settings(pipeline))
    history = tuple((ranks, done) for ranks, done in state["history"])
    for number, (ranks, done) in enumerate(history):
        steps = RankPlan(pipeline.planner, Assignment(0, history[:number], ranks, 0)).steps
        if not 0 < done < steps:
            raise UsageError(
                f"The state is damaged: it is at step {done} of {steps}. {_START_AFRESH}"
            )
    return Position(state["epoch"], history)


def _dataset(pipeline: Pipeline) -> dict[str, Any]:
    """No URL: it may hold credentials, and a copy of the data is as good as the original."""
    dataset = pipeline.dataset
    return {
        "split": dataset.split,
        "version": dataset.version,
        "trajectories": len(dataset),
        "fingerprint": pipeline.blocks.table.fingerprint,
    }


def _settings(pipeline: Pipeline) -> dict[str, Any]:
    planner = pipeline.planner
    return {
        **dataclasses.asdict(planner.batching),
        "planned_length": _checksum(planner.caps.tolist()),
    }


def _check_dataset(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    if saved["fingerprint"] == own["fingerprint"]:
        return
    remedy = "Open the dataset that it was saved for."
    if saved["version"] and (saved["split"], saved["version"]) != (own["split"], own["version"]):
        remedy = f"Open the dataset with split={saved['split']!r}, version={saved['version']}."
    raise UsageError(
        f"The state was saved for other data: {_describe(saved)}, but this stream reads "
        f"{_describe(own)}. {remedy} {_START_AFRESH}"
    )


def _describe(dataset: Mapping[str, Any]) -> str:
    name = "split {split!r} of version {version}" if dataset["version"] else "a dataset in memory"
    return (name + " ({trajectories:,} trajectories, {fingerprint:.8})").format(**dataset)


def _check_settings(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    if names := [name for name in own if name != "planned_length" and saved[name] != own[name]]:
        was, now = (", ".join(f"{n}={side[n]!r}" for n in names) for side in (saved, own))
        raise UsageError(
            f"The state was saved with {was}, but this stream has {now}. Make the stream with the "
            f"saved settings. {_START_AFRESH}"
        )
    # The caps follow from the other settings too, so this is to blame only if they agree.
    if saved["planned_length"] != own["planned_length"]:
        raise UsageError(
            "The state was saved with a planned_length that gives other batch sizes (their "
            f"checksum is {saved['planned_length']:.8}, and here {own['planned_length']:.8}). "
            f"Make the stream with the saved function. {_START_AFRESH}"
        )


def _checksum(value: object) -> str:
    try:
        return checksum(json.dumps(value, sort_keys=True).encode())
    except (TypeError, ValueError):
        return "something that is not JSON"
