"""The step gate: the limits that a run must keep to be published."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from pglite._support import disk
from pglite.errors import GateError, printable, quoted
from pglite.evaluation.links import LinkScores
from pglite.evaluation.new_edges import NewEdges, Prediction
from pglite.evaluation.score_tables import group_name
from pglite.model.manifest import Fingerprint
from pglite.model.output import FAILED_REPORT
from pglite.options.declaration import flag
from pglite.pipeline.checking.changes import changes, falls
from pglite.pipeline.checking.earlier import profile_in
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.report import RunReport
from pglite.pipeline.score import Scores

# At least this share of a type's edges must link two nodes of the last run.
_LEAST_BETWEEN_OLD_NODES = 0.01
# Vectors may drift this far, and further by the second figure times the share of the edges that is new.
# Unrelated vectors have a drift of 1, so that is the most.
_MAX_DRIFT = 0.5
_DRIFT_PER_NEW_SHARE = 2
_MAX_COLLAPSE = 0.99
# A handful of nodes can lie on one line or all move by right, so the defaults judge the vectors of this many only.
_FEWEST_NODES = 100

_MOST_FAILURES = 20

_CHANGES = "input_changes"
_NEW_EDGES = "new_edges"
_BY_DEFAULT = "these limits are the defaults; if the change is meant, pass --no-gate for this run"
# Vectors that do not reach this AUC on a type's sound edges cannot judge that type.
_TELLING_AUC = 0.55
# New edges must reach the AUC above, and this one passes in any case, unless they usually do far better.
_SUFFICIENT_AUC = 0.52
# They must also keep this share of their usual lead over random ones.
_LEAST_SHARE_OF_LEAD = 0.25
# They fail only if their AUC is too low by this many standard errors, so a few of them cannot fail by chance.
_DEVIATIONS = 2.5
# A figure that is less certain than this could hardly fail, and is not remembered.
_LARGEST_ERROR = 0.04


class Check(msgspec.Struct, frozen=True):
    """One limit, and how the run stands against it. The report lists these under "gate"."""

    option: str
    limit: float
    value: float | None  # It is None if there was nothing to measure, or no finite figure.
    passed: bool
    failures: list[str]
    is_default: bool


class _Limit(NamedTuple):
    option: str
    value: float
    is_default: bool

    def check(self, value: float | None, failures: list[str]) -> Check:
        worded = [f"{failure} ({flag(self.option)} {self.value:g})" for failure in failures]
        return Check(self.option, self.value, value, not failures, worded, self.is_default)


def check_input(plan: Plan, scores: Scores, report: RunReport, output_dir: OutputDir | None) -> None:
    """Check the limits that need no training."""
    checks = []
    if (limit := _limit(plan, "max_shrink")) and plan.last_fingerprint is not None:
        checks.append(_check_shrink(plan, plan.last_fingerprint, limit))
    # A period of online training holds only its own edges, and an hour says little about the next.
    if _has_defaults(plan) and not plan.is_period:
        checks.append(_check_changes(plan, scores["new_edges"]))
    if _has_defaults(plan) and scores["new_edges"].by_edge_type:
        checks.append(_check_new_edges(plan, scores["new_edges"].by_edge_type))
    _enforce(checks, report, output_dir)


def check_scores(plan: Plan, scores: Scores, report: RunReport, output_dir: OutputDir | None) -> None:
    options = plan.options
    checks = []
    if limit := _limit(plan, "min_auc"):
        checks.append(_check_auc(_main_scores(plan, scores), limit))
    if limit := _limit(plan, "min_lift"):
        checks.append(_check_lift(_main_scores(plan, scores), limit))
    has_given_limit = bool(checks) or options.max_shrink is not None or options.max_drift is not None
    is_large = report["statuses"]["trained"] >= _FEWEST_NODES and options.dim > 1
    default_drift = None
    if _has_defaults(plan) and is_large and _was_large(plan):
        default_drift = round(min(_MAX_DRIFT + _DRIFT_PER_NEW_SHARE * scores["new_edges"].share, 1), 2)
    if limit := _limit(plan, "max_drift", default_drift):
        checks.append(_check_drift(scores, limit))
    must_not_collapse = (_has_defaults(plan) and is_large) or (has_given_limit and options.gate)
    if limit := _limit(plan, "max_collapse", _MAX_COLLAPSE if must_not_collapse else None):
        failures = [_collapse_in_words(scores)] if scores["collapse"] > limit.value else []
        checks.append(limit.check(scores["collapse"], failures))
    elif is_large and scores["collapse"] > _MAX_COLLAPSE:
        plan.job.warn(f"{_collapse_in_words(scores)}; --max-collapse would refuse such a model")
    _enforce(checks, report, output_dir)


def _has_defaults(plan: Plan) -> bool:
    return plan.warm_start is not None and plan.options.gate


def _was_large(plan: Plan) -> bool:
    return plan.warm_start is not None and plan.warm_start.manifest.statuses["trained"] >= _FEWEST_NODES


def _limit(plan: Plan, option: str, default: float | None = None) -> _Limit | None:
    given = getattr(plan.options, option)
    if given is not None:
        return _Limit(option, given, is_default=False)
    return None if default is None else _Limit(option, default, is_default=True)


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
        disk.write_json(draft, report | {"failures": failures})
        path = draft.replace(output_dir.path / FAILED_REPORT)
        headline += f"; see {printable(path)}"
    no_gate_would_do = report["run"] > 1 and all(check.passed or check.is_default for check in checks)
    raise GateError("\n".join([headline, *failures, *([_BY_DEFAULT] if no_gate_would_do else [])]))


def _check_shrink(plan: Plan, before: Fingerprint, limit: _Limit) -> Check:
    fallen = list(falls(before.counts, plan.fingerprint.counts))
    failures = [str(fall) for fall in fallen if fall.exceeds(limit.value)]
    return limit.check(max((fall.share for fall in fallen), default=0.0), failures)


def _check_changes(plan: Plan, new_edges: NewEdges) -> Check:
    """This is the comparison of validate --against. Its value is the number of changes."""
    assert plan.warm_start is not None
    max_shrink = plan.options.max_shrink
    before = profile_in(plan.warm_start.manifest)
    # A given limit on shrinking has a check of its own, which outlasts --no-gate.
    signs = changes(before, plan.profile, plan.oddities, None if max_shrink is None else 1, may_repeat=True)
    failures = [f"{sign.message} [{sign.code}]" for sign in signs]
    if max_shrink != 1:
        failures += _lost_ids(plan, new_edges)
    return Check(_CHANGES, 0, len(failures), not failures, failures[:_MOST_FAILURES], is_default=True)


def _lost_ids(plan: Plan, new_edges: NewEdges) -> list[str]:
    """Where ids are numbered or spelled anew, every count may stay as it was while all old nodes are lost."""
    return [
        f"only {share:.1%} of the edges of {quoted(name)} link two nodes of the last run, as if ids had changed"
        for name, share in new_edges.between_old_nodes.items()
        if share < _LEAST_BETWEEN_OLD_NODES and _was_large(plan)
    ]


def _check_new_edges(plan: Plan, by_edge_type: Mapping[str, Prediction]) -> Check:
    """The check shows the edge type that comes closest to failing."""
    limits = {name: least_auc(plan, name, prediction) for name, prediction in by_edge_type.items()}
    failures = [
        f"the new edges of {quoted(name)} look random, as if a column had been shuffled or misread: the last "
        f"model's AUC on {prediction.edges:,} of them is {prediction.auc:.3f}, where chance is 0.5 and "
        f"{limits[name]:.3f} would pass"
        for name, prediction in by_edge_type.items()
        if prediction.auc < limits[name]
    ]
    closest = min(limits, key=lambda name: by_edge_type[name].auc - limits[name])
    return Check(_NEW_EDGES, limits[closest], by_edge_type[closest].auc, not failures, failures, is_default=True)


def _main_scores(plan: Plan, scores: Scores) -> LinkScores | None:
    """Only the first edge type counts, as it was read. With the others, a broken night could still pass."""
    links = scores["held_out"]
    return links if links is not None and links.edge_type == plan.job.inputs.edges[0].edge_type else None


def _unchecked(limit: _Limit) -> Check:
    return limit.check(None, ["no held-out edge lies between two trained nodes, so the limit cannot be checked"])


def _check_auc(links: LinkScores | None, limit: _Limit) -> Check:
    if links is None:
        return _unchecked(limit)
    return limit.check(links.auc, [f"the AUC on held-out edges is {links.auc:.4f}"] if links.auc < limit.value else [])


def _check_lift(links: LinkScores | None, limit: _Limit) -> Check:
    if links is None:
        return _unchecked(limit)
    name, metrics = links.strongest_baseline
    baseline = metrics.recall
    failures = []
    if not links.recall or links.recall < limit.value * baseline:
        failures.append(
            f"Recall@{links.k} on held-out edges ({group_name(msgspec.structs.asdict(links))}) is {links.recall:.4f}, "
            f"and {name}'s is {baseline:.4f}"
        )
    return limit.check(links.recall / baseline if baseline else None, failures)


def _check_drift(scores: Scores, limit: _Limit) -> Check:
    moved = scores["warm_start"]
    if moved is None:
        return limit.check(None, ["no node is trained in both this run and the last, so the drift cannot be checked"])
    failures = [f"the vectors have drifted by {moved.drift:.4f}"] if moved.drift > limit.value else []
    return limit.check(moved.drift, failures)


def _collapse_in_words(scores: Scores) -> str:
    return f"the vectors have collapsed: their mean absolute cosine is {scores['collapse']:.4f}"


def least_auc(plan: Plan, edge_type: str, prediction: Prediction) -> float:
    """It is 0 for a type that is not judged."""
    evidence = prediction.known_auc if prediction.usual_auc is None else prediction.usual_auc
    if evidence is not None and evidence < _TELLING_AUC:
        return 0
    # A side input, such as what was shown to users, may be random by nature. So the first time it is only measured,
    # unless most of it has been replaced, which a period's edges always are.
    is_side_input = edge_type != plan.job.inputs.edges[0].edge_type
    if prediction.usual_auc is None and is_side_input and (plan.is_period or prediction.share < 0.5):
        return 0
    margin = _DEVIATIONS * prediction.standard_error
    usual_lead = 0 if prediction.usual_auc is None else prediction.usual_auc - 0.5
    return round(max(min(_TELLING_AUC - margin, _SUFFICIENT_AUC), 0.5 + _LEAST_SHARE_OF_LEAD * usual_lead - margin), 4)


def usual_aucs(plan: Plan, new_edges: NewEdges | None) -> dict[str, float]:
    """The figures for the next run to go by."""
    # Against a model that has not kept its edges, all of today's count as new, and their figure is far above the usual.
    if plan.warm_start is None or new_edges is None or not plan.warm_start.stored.edge_bytes:
        return {}
    aucs = dict(plan.warm_start.manifest.new_edge_aucs)
    for name, prediction in new_edges.by_edge_type.items():
        if prediction.standard_error <= _LARGEST_ERROR:
            # A weak night that has passed must not end the judging. Only one that was let through may do that.
            has_passed = 0 < least_auc(plan, name, prediction) <= prediction.auc
            aucs[name] = max(prediction.auc, _TELLING_AUC) if has_passed else prediction.auc
    return aucs
