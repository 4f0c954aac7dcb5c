"""The steps restore and fit: fill the tables from an earlier state, and train them to the end."""

from contextlib import closing

from pglite._support.progress import Progress, log
from pglite.backends.backend import Backend
from pglite.errors import quoted
from pglite.pipeline.checkpoints import Checkpoints
from pglite.pipeline.plan import Plan
from pglite.training.table_group import TableGroup, total_changes
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.features.factors import factor_slots


def restore(plan: Plan, backend: Backend, checkpoints: Checkpoints, progress: Progress) -> TableGroup:
    """The tables of the last checkpoint, or else of the warm start, or else empty ones."""
    tables = TableGroup(plan.options, plan.fingerprint.run, backend.make_table)
    source = checkpoints if checkpoints.last is not None else plan.warm_start
    if source is not None:
        with progress.stage("restore"):
            source.fill(tables)
    return tables


def fit(plan: Plan, backend: Backend, tables: TableGroup, checkpoints: Checkpoints, progress: Progress) -> TrainState:
    state = TrainState() if checkpoints.last is None else checkpoints.last.state
    with progress.stage("train"):
        tables.admit(plan.job.graph, plan.job.slots.trained)
        if state.changes is None:
            trainer = plan.method.trainer(backend) if plan.options.trains else Trainer()
            _train(plan, trainer, tables, state, checkpoints, backend, progress)
        else:
            _admit_factored(plan, tables)
    for space in tables.spaces_of("slot"):
        if not len(space.table):
            role = "was a centre" if space.name in plan.job.slots.trained else "has an edge"
            plan.job.warn(f"no node with the slot {quoted(space.name)} {role}, so it is not trained")
    if plan.warm_start is not None:
        assert state.changes is not None
        counts = total_changes(state.changes["type"])
        log.info("nodes since the last run: %s", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    return state


def _train(
    plan: Plan,
    trainer: Trainer,
    tables: TableGroup,
    state: TrainState,
    checkpoints: Checkpoints,
    backend: Backend,
    progress: Progress,
) -> None:
    share_done = trainer.start(
        tables, tables.add_rows(plan.job.graph), state, checkpoints.saved_arrays(backend.make_matrix)
    )
    progress.skip(share_done)
    while state.changes is None:
        with checkpoints.deferring_sigterm():
            with closing(trainer.train(checkpoints.is_due)) as advances:
                for advance in advances:
                    progress.advance(advance.share, advance.n_tokens)
            if trainer.is_done():
                trainer.finish()
                _admit_factored(plan, tables)
                if plan.job.slots.factored:
                    factor_slots(plan.job.graph, tables, list(plan.job.slots.factored), plan.job.n_threads)
                state.changes = tables.expire()
            checkpoints.save(tables, state, trainer)


def _admit_factored(plan: Plan, tables: TableGroup) -> None:
    """These slots join the tables only after training, since a trainer trains all that it finds there."""
    if plan.job.slots.factored:
        tables.admit(plan.job.graph, plan.job.slots.factored)
