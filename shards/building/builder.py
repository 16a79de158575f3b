"""One build from start to end: guess, run an engine, report, publish."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from trajfeed.shards.building import local
from trajfeed.shards.building.chunks import TypeChangedError
from trajfeed.shards.building.rejects import Rejects
from trajfeed.shards.building.report import RULES, BuildReport, count
from trajfeed.shards.building.sorting import Workspace
from trajfeed.shards.building.stages import Outcome
from trajfeed.shards.catalog.versions import list_versions
from trajfeed.shards.errors import DataError
from trajfeed.shards.guessing.guess import make_spec, widen_types
from trajfeed.shards.guessing.settings import Cleaning, Reading, Splitting
from trajfeed.shards.guessing.spec import BuildSpec
from trajfeed.shards.progress import Progress
from trajfeed.shards.sources.inputs import Inputs, find_inputs
from trajfeed.shards.sources.layouts import LAYOUTS
from trajfeed.shards.storage.address import Url
from trajfeed.shards.storage.location import Location
from trajfeed.shards.units import parse_size
from trajfeed.shards.writing.draft import Draft
from trajfeed.shards.writing.settings import WriteSettings

_MEMORY_PER_THREAD = 200_000_000


@dataclass(frozen=True)
class Builder:
    reading: Reading
    cleaning: Cleaning
    splitting: Splitting
    writing: WriteSettings
    engine: str
    skip_bad_rows: bool
    rejects: Url | None
    storage_options: Mapping[str, Any] | None
    progress: Progress

    def run(self, sources: Any, url: Url) -> BuildReport:
        draft = Draft(url, self.writing, self.storage_options)  # refuses before any reading
        layout = LAYOUTS[self.reading.layout] if self.reading.layout else None
        inputs = find_inputs(sources, layout, self.storage_options)
        spec = make_spec(inputs.read, inputs.layout, self.reading, self.cleaning, self.splitting)
        spec.request = replace(spec.request, chunk_bytes=self._chunk_bytes)
        try:
            return self._attempt(inputs, spec, draft)
        except TypeChangedError:
            self.progress("Checking types", 0, None)
            widen_types(spec, inputs.read)
            return self._attempt(inputs, spec, Draft(url, self.writing, self.storage_options))

    @property
    def _chunk_bytes(self) -> int:
        return min(max(parse_size(self.writing.memory_limit) // 100, 1_000_000), 8_000_000)

    def _attempt(self, inputs: Inputs, spec: BuildSpec, draft: Draft) -> BuildReport:
        memory = parse_size(self.writing.memory_limit)
        threads = max(1, min(_cores(), memory // _MEMORY_PER_THREAD))
        run = local.run
        if self.engine == "ray":
            from trajfeed.shards.building import cluster

            run = cluster.run
        with draft, tempfile.TemporaryDirectory(prefix="trajfeed-build-") as folder:
            space = Workspace(Path(folder), memory, threads)
            rejects = Rejects(space.folder) if self.skip_bad_rows else None
            outcome = run(inputs, spec, draft.target, space, rejects, self.progress)
            report = self._report(inputs, spec, outcome)
            if not report.trajectories:
                raise _nothing_kept(report, rejects)
            order = {name: place for place, name in enumerate(report.splits)}
            written = sorted(outcome.written, key=lambda summary: order[summary.split])
            if not (rejects and rejects.first):
                draft.publish(written, report.to_json())
                return report
            location, name = self._rejects_place(draft.target.location)
            note = f"The rows that could not be parsed are in {location.describe(name)}."
            report = replace(report, rejects=location.describe(name), notes=(*report.notes, note))
            if self.rejects is not None:  # the user's own place may refuse: find out first
                location.write(name, rejects.path.read_bytes())
            draft.publish(written, report.to_json())
            if self.rejects is None:
                location.write(name, rejects.path.read_bytes())
            return report

    def _rejects_place(self, output: Location) -> tuple[Location, str]:
        if self.rejects is not None:
            return Location(self.rejects, self.storage_options), ""
        return output, f"rejects-{max(list_versions(output), default=0) + 1:06d}.csv"

    def _report(self, inputs: Inputs, spec: BuildSpec, outcome: Outcome) -> BuildReport:
        tally, notes = outcome.tally, list(spec.notes)
        found = tally.split_trajectories
        names = sorted(found, key=_usual_order) if spec.split_column else self.splitting.shares
        splits = {
            name: {"trajectories": found[name], "points": tally.split_points[name]}
            for name in names
            if found[name]
        }
        if empty := [name for name in names if not found[name]]:
            notes.append(f"No trajectory fell into {' or '.join(empty)}, so it is not stored.")
        if outcome.repeated_ids:
            rows = count(outcome.repeated_ids, "row repeats", "rows repeat")
            notes.append(f"Ids repeat: {rows} an earlier id. Rows are never merged.")
        if tally.odd_ids:
            notes.append(
                f"Ids such as {tally.odd_ids[0][:60]!a} are kept as they are written. The "
                "same id in another spelling is another id."
            )
        if passed := inputs.passed_over:
            notes.append(f"{count(len(passed), 'other file')} not read, such as {passed[0]}.")
        if 2 * tally.rows_kept < tally.rows_read:
            notes.append(f"Only {tally.rows_kept / tally.rows_read:.1%} of the rows were kept.")
        defaults = asdict(Cleaning())
        settings = {k: v for k, v in asdict(self.cleaning).items() if v != defaults[k]}
        if self.splitting.given:
            column = self.splitting.column
            settings["split_by"] = f"column:{column}" if column else self.splitting.by
            settings["split"] = {
                k: "rest" if v is None else v for k, v in self.splitting.shares.items()
            }
        settings |= {"shuffle": self.writing.shuffle, "seed": int(self.writing.seed)}
        return BuildReport(
            rows_read=tally.rows_read,
            rows_kept=tally.rows_kept,
            dropped={rule: tally.rows[rule] for rule in RULES if tally.rows[rule]},
            points_dropped={rule: tally.points[rule] for rule in RULES if tally.points[rule]},
            trajectories=found.total(),
            points=tally.split_points.total(),
            splits=splits,
            repeated_ids=outcome.repeated_ids,
            decisions={"Input": inputs.describe(), **spec.decisions},
            settings={**settings, "timezone": spec.zone},
            notes=tuple(notes),
        )


def _usual_order(split: str) -> tuple[bool, bool, str]:
    return split != "train", split == "test", split


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _nothing_kept(report: BuildReport, rejects: Rejects | None) -> DataError:
    causes = "; ".join(f"{rows:,} {RULES[rule]}" for rule, rows in report.dropped.items())
    remedy = "Check the flags and the columns"
    if "bbox" in report.dropped:
        remedy = "Check the flags (--bbox is MIN_LON,MIN_LAT,MAX_LON,MAX_LAT) and the columns"
    first = f" The first bad row: {rejects.first}" if rejects and rejects.first else ""
    return DataError(
        f"The build keeps nothing, so nothing was written. Of {count(report.rows_read, 'row')} "
        f"read: {causes}. {remedy}: {report.decisions['Columns']}.{first}"
    )
