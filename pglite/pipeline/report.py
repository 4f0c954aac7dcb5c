"""The content of report.json. docs/reference/format.md describes its keys."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from pglite._support.progress import Progress
from pglite.backends.backend import Backend
from pglite.graph.slots import Slot
from pglite.loaders.files.uris import storable
from pglite.options.declaration import Trait, declared, having
from pglite.pipeline.checkpoints import Checkpoints
from pglite.pipeline.examine import describe_slot
from pglite.pipeline.export import Export
from pglite.pipeline.plan import Plan
from pglite.pipeline.score import Scores
from pglite.training.table_group import TableGroup, total_changes
from pglite.training.trainer import TrainState

RunReport: TypeAlias = dict[str, Any]


def report_on_input(plan: Plan, scores: Scores, backend: Backend, progress: Progress) -> RunReport:
    """The part that is known before training. Its warnings, scores and seconds are no copies, and keep growing."""
    pglbox = plan.job.inputs.pglbox
    return {
        "options": _options(plan),
        "chosen": plan.fingerprint.chosen,
        "kernel": backend.kernel,
        "run": plan.fingerprint.run,
        "input": plan.input_report.as_dict(),
        "features": _features(plan),
        "degrees": plan.degree_counts,
        "keys_without_effect": {} if pglbox is None else pglbox.without_effect,
        "warnings": plan.warnings,
        "scores": scores,
        "seconds": progress.seconds,
    }


def _options(plan: Plan) -> dict[str, Any]:
    options = plan.options
    own = declared(type(options))
    idle = [
        *([] if options.trains else having(own, Trait.ON_TRAINING)),
        *([] if plan.job.graph.slots else ["feature_mix"]),
    ]
    idle += [] if plan.job.slots.trained else having(own, Trait.ON_SLOTS)
    return {name: value for name, value in storable(options).in_use().items() if name not in idle}


def _features(plan: Plan) -> dict[str, dict[str, Any]]:
    """Each slot that the run uses, and how."""
    used = plan.job.slots
    by_use: dict[str, Mapping[str, Slot]] = {"trained": used.trained, "factored": used.factored, "float": used.floats}
    return {name: {"use": use, **describe_slot(slot)} for use, slots in by_use.items() for name, slot in slots.items()}


def report_on_training(
    plan: Plan, tables: TableGroup, state: TrainState, exported: Export, checkpoints: Checkpoints
) -> RunReport:
    assert state.changes is not None
    return {
        "statuses": exported.status_counts,
        "changes": {"nodes": total_changes(state.changes["type"]), "slot_values": total_changes(state.changes["slot"])},
        "slot_rows": {name: len(space.table) for name, space in tables.slots.items()},
        **exported.report,
        **plan.method.report(state),
        "loss": state.losses,
        "loss_curve": [loss / n_pairs if n_pairs else None for loss, n_pairs in state.curve],
        "resumed_at": checkpoints.resumed_at,
    }
