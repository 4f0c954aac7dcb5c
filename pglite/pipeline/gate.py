"""The step gate: the limits that a run must keep to be published."""

import msgspec

from pglite import _files
from pglite.errors import GateError, printable, quoted
from pglite.evaluation.score_tables import group_name
from pglite.model.output import FAILED_REPORT
from pglite.model.store import Fingerprint
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.report import RunReport
from pglite.pipeline.score import Scores

_MAX_COLLAPSE = 0.99
# A handful of nodes can lie on one line by right, so only this many earn a warning about collapse.
_FEWEST_NODES_TO_WARN = 100


class Check(msgspec.Struct, frozen=True):
    """One limit, and how the run stands against it. The report lists these under "gate"."""

    option: str
    limit: float
    value: float | None  # It is None if there was nothing to measure, or no finite figure.
    passed: bool
    failures: list[str]


def check_input(plan: Plan, report: RunReport, output_dir: OutputDir | None) -> None:
    """Check the limit that needs no training."""
    checks = []
    if plan.last_fingerprint is not None and plan.options.max_shrink is not None:
        checks.append(_check_shrink(plan.last_fingerprint, plan.fingerprint, plan.options.max_shrink))
    _enforce(checks, report, output_dir)


def check_scores(plan: Plan, scores: Scores, report: RunReport, output_dir: OutputDir | None) -> None:
    options = plan.options
    checks = []
    if options.min_auc is not None:
        checks.append(_check_auc(scores, options.min_auc))
    if options.min_lift is not None:
        checks.append(_check_lift(scores, options.min_lift, plan.inputs.edges[0].edge_type))
    if options.max_drift is not None:
        checks.append(_check_drift(scores, options.max_drift))
    # A run that has any limit must not collapse. One without gets only a warning.
    if checks or options.max_shrink is not None or options.max_collapse is not None:
        checks.append(_check_collapse(scores, _MAX_COLLAPSE if options.max_collapse is None else options.max_collapse))
    else:
        _warn_of_collapse(plan, scores, report["statuses"]["trained"])
    _enforce(checks, report, output_dir)


def _enforce(checks: list[Check], report: RunReport, output_dir: OutputDir | None) -> None:
    report.setdefault("gate", []).extend(checks)
    failures = [failure for check in checks for failure in check.failures]
    if not failures:
        return
    headline = "the gate failed, and nothing was published"
    if output_dir is not None:
        report["input"]["summary"]["bad_rows_file"] = None  # That file is written only with a model.
        output_dir.path.mkdir(exist_ok=True)
        draft = output_dir.staging / FAILED_REPORT
        _files.write_json(draft, report | {"failures": failures})
        path = draft.replace(output_dir.path / FAILED_REPORT)
        headline += f"; see {printable(path)}"
    raise GateError("\n".join([headline, *failures]))


def _check(option: str, limit: float, value: float | None, failures: list[str]) -> Check:
    return Check(option, limit, value, not failures, failures)


def _check_shrink(before: Fingerprint, now: Fingerprint, limit: float) -> Check:
    """Each type is compared alone, since a cut file may be one of many."""
    failures = []
    largest_fall = 0.0
    for what, counts in before.counts.items():
        for name, old in counts.items():
            new = now.counts[what].get(name, 0)
            largest_fall = max(largest_fall, (old - new) / max(old, 1))
            if old - new > limit * old:
                failures.append(
                    f"the {what} of {quoted(name)} fell by {1 - new / old:.1%}, from {old:,} to {new:,} "
                    f"(--max-shrink {limit:g})"
                )
    return _check("max_shrink", limit, largest_fall, failures)


def _check_auc(scores: Scores, limit: float) -> Check:
    links = scores["held_out"]
    if links is None:
        failure = "no held-out edge lies between two trained nodes, so --min-auc cannot be checked; raise --holdout"
        return _check("min_auc", limit, None, [failure])
    failures = []
    if links.auc < limit:
        failures.append(f"the AUC on held-out edges is {links.auc:.4f} (--min-auc {limit:g})")
    return _check("min_auc", limit, links.auc, failures)


def _check_lift(scores: Scores, limit: float, edge_type: str) -> Check:
    """Only the first edge type counts, as it was read. Pooled with the way back, a broken night could still pass."""
    links = scores["held_out"]
    if links is None or not links.by_edge_type or links.by_edge_type[0].edge_type != edge_type:
        failure = "no held-out edge lies between two trained nodes, so --min-lift cannot be checked; raise --holdout"
        return _check("min_lift", limit, None, [failure])
    group = links.by_edge_type[0]
    assert group.popularity is not None
    baseline = group.popularity.recall
    failures = []
    if not group.recall or group.recall < limit * baseline:
        failures.append(
            f"Recall@{links.k} on held-out edges ({group_name(msgspec.structs.asdict(group))}) is {group.recall:.4f}, "
            f"and popularity's is {baseline:.4f} (--min-lift {limit:g})"
        )
    return _check("min_lift", limit, group.recall / baseline if baseline else None, failures)


def _check_drift(scores: Scores, limit: float) -> Check:
    moved = scores["warm_start"]
    if moved is None:
        failure = "no node is trained in both this run and the last, so --max-drift cannot be checked"
        return _check("max_drift", limit, None, [failure])
    failures = []
    if moved.drift > limit:
        failures.append(f"the vectors have drifted by {moved.drift:.4f} (--max-drift {limit:g})")
    return _check("max_drift", limit, moved.drift, failures)


def _check_collapse(scores: Scores, limit: float) -> Check:
    failures = []
    if scores["collapse"] > limit:
        failures.append(f"{_collapse_in_words(scores)} (--max-collapse {limit:g})")
    return _check("max_collapse", limit, scores["collapse"], failures)


def _warn_of_collapse(plan: Plan, scores: Scores, n_trained: int) -> None:
    if scores["collapse"] > _MAX_COLLAPSE and n_trained >= _FEWEST_NODES_TO_WARN and plan.options.dim > 1:
        plan.warn(f"{_collapse_in_words(scores)}; --max-collapse would refuse such a model")


def _collapse_in_words(scores: Scores) -> str:
    return f"the vectors have collapsed: their mean absolute cosine is {scores['collapse']:.4f}"
