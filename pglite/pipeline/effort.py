"""The end of the step plan: the options that say how much work a run does, where they are not given."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from pglite.config import CHOSEN, as_flag
from pglite.errors import DataError
from pglite.model import store
from pglite.model.output import CHECKPOINT
from pglite.pipeline.checkpoints import read_checkpoint
from pglite.pipeline.fingerprint import WARM_START, differences
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import log
from pglite.training.encoder import encoder_for
from pglite.training.skipgram.effort import GraphSize, choose_smoothing, choose_walks, may_smooth_in_rounds


def with_effort(plan: Plan, given: Collection[str], output_dir: OutputDir | None) -> Plan:
    """The plan with values chosen from its graph. A run that is resumed keeps those that it began with."""
    if plan.options.task == "recommend" or plan.options.gnn is not None:
        return plan
    plan = _as_begun(plan, given, output_dir) or _choosing(plan, _choices(plan, given))
    if plan.fingerprint.chosen:
        flags = [as_flag(name, getattr(plan.options, name)) for name in plan.fingerprint.chosen]
        log.info("chosen for this graph: %s", " ".join(flags))
    return plan


def _choices(plan: Plan, given: Collection[str]) -> dict[str, Any]:
    size = GraphSize(plan.graph.n_nodes, plan.graph.n_edges)
    last = None if plan.warm_start is None else plan.warm_start.manifest.fingerprint
    smoothing: dict[str, Any] = {}
    if "smooth" not in given:
        smoothing = _smoothing_choices(plan, size, last)
    if not plan.options.epochs:
        return smoothing
    in_rounds = smoothing.get("smoothing", plan.options.smoothing) == "rounds"
    n_last_nodes = 0 if last is None else sum(last.counts["nodes"].values())
    return choose_walks(size, plan.options, given, in_rounds=in_rounds, n_last_nodes=n_last_nodes) | smoothing


def _smoothing_choices(plan: Plan, size: GraphSize, last: store.Fingerprint | None) -> dict[str, Any]:
    """Plain smoothing needs no choice, since it has a default."""
    # Other smoothing than the last run's would move every vector.
    last_in_rounds = last is not None and last.options.get("smoothing") == "rounds"
    n_steps = last.options["smooth"] if last is not None and last_in_rounds else choose_smoothing(size)
    if plan.options.smoothing is not None:
        return {"smooth": n_steps} if plan.options.smoothing == "rounds" else {}
    # Many steps would wash out what a node's trained slots say.
    if may_smooth_in_rounds(plan.options) and not plan.selection.slots.trained and (last is None or last_in_rounds):
        return {"smooth": n_steps, "smoothing": "rounds"}
    return {}


def _as_begun(plan: Plan, given: Collection[str], output_dir: OutputDir | None) -> Plan | None:
    """With --resume, the plan with the choices of the run in the output folder, if that makes it the same run.

    That run may have been on another backend, or of a release that chose nothing.
    """
    if output_dir is None or not plan.options.resume:
        return None
    with suppress(DataError):  # There may be no run, and a damaged one is reported when it is resumed.
        if output_dir.has_checkpoint:
            begun = read_checkpoint(output_dir.path / CHECKPOINT).fingerprint
        else:
            begun = store.open_model(output_dir.path).manifest.fingerprint
        names = [name for name in CHOSEN if name in begun.chosen and name not in given]
        resumed = _choosing(plan, {name: begun.options[name] for name in names})
        if not differences(begun, resumed.fingerprint, but=WARM_START):
            return resumed
    return None


def _choosing(plan: Plan, values: Mapping[str, Any]) -> Plan:
    options = msgspec.structs.replace(plan.options, **values)
    recipe = msgspec.structs.replace(plan.encoder.recipe, smooth=options.smooth)
    fingerprint = msgspec.structs.replace(
        plan.fingerprint, options={**plan.fingerprint.options, **values}, chosen=list(values)
    )
    return replace(plan, options=options, encoder=encoder_for(recipe), fingerprint=fingerprint)
