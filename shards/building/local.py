"""The engine for one machine."""

from collections.abc import Iterable, Iterator

from trajfeed.shards.building.inputs import Inputs
from trajfeed.shards.building.plan import Plan
from trajfeed.shards.building.rejects import Rejects
from trajfeed.shards.building.report import Tally
from trajfeed.shards.building.sorting import Workspace
from trajfeed.shards.building.splits import Census, assign, needs_labels, summarise
from trajfeed.shards.building.spool import Spool
from trajfeed.shards.building.stages import Outcome, form, parse_all, store
from trajfeed.shards.building.trajectories import Trajectories
from trajfeed.shards.progress import Progress
from trajfeed.shards.writing.split_writer import Target


def run(
    inputs: Inputs,
    plan: Plan,
    target: Target,
    space: Workspace,
    rejects: Rejects | None,
    progress: Progress,
) -> Outcome:
    tally, census, seed = Tally(), Census(plan, space), target.settings.seed

    def read() -> Iterator[Trajectories]:
        done = 0
        for parsed in parse_all(inputs.read(plan.request), plan, bool(rejects), space.threads):
            tally.add(parsed.tally)
            if rejects:
                rejects.add(parsed.bad)
            done += parsed.size
            progress("Reading", *inputs.fraction(done, tally.rows_read))
            yield parsed.trajectories

    def label(tables: Iterable[Trajectories]) -> Iterator[Trajectories]:
        parked = Spool(space.folder)
        for table in tables:
            census.add(summarise(table, plan, seed))
            if needs_labels(plan):
                parked.add(table.to_table())
            else:
                yield assign(table, None, plan, seed, tally)
        if needs_labels(plan):
            labels, done = census.labels(), 0
            for table in map(Trajectories.from_table, parked.drain()):
                yield assign(table, labels[done : (done := done + len(table))], plan, seed, tally)
                progress("Splitting", done, len(labels))

    tables = label(form(read(), plan, space, tally, progress))
    written = store(tables, plan, target, space, tally, progress)
    return Outcome(tally, written, census.repeated_ids())
