"""The step gate: the limits that a run must keep to be published."""

from collections.abc import Iterator

from pglite import _files
from pglite.config import TrainOptions
from pglite.errors import GateError, printable, quoted
from pglite.model.output import FAILED_REPORT
from pglite.model.store import Fingerprint
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import log
from pglite.pipeline.report import RunReport
from pglite.pipeline.score import Scores

_MAX_COLLAPSE = 0.99
# A handful of nodes can lie on one line by right, so only this many earn a warning about collapse.
_FEWEST_NODES_TO_WARN = 100


def check_input(plan: Plan, report: RunReport, output_dir: OutputDir | None) -> None:
    """Check the limit that needs no training."""
    if plan.last_fingerprint is not None and plan.options.max_shrink is not None:
        failures = _shrinkage(plan.last_fingerprint, plan.fingerprint, plan.options.max_shrink)
        _fail_on(list(failures), report, output_dir)


def check_scores(plan: Plan, scores: Scores, report: RunReport, output_dir: OutputDir | None) -> None:
    failures = [
        *_link_failures(scores, plan.options),
        *_drift_failures(scores, plan.options),
        *_collapse_failures(scores, plan.options, report["statuses"]["trained"]),
    ]
    _fail_on(failures, report, output_dir)


def _fail_on(failures: list[str], report: RunReport, output_dir: OutputDir | None) -> None:
    if not failures:
        return
    headline = "the gate failed, and nothing was published"
    if output_dir is not None:
        output_dir.path.mkdir(exist_ok=True)
        draft = output_dir.staging / FAILED_REPORT
        _files.write_json(draft, report | {"failures": failures})
        path = draft.replace(output_dir.path / FAILED_REPORT)
        headline += f"; see {printable(path)}"
    raise GateError("\n".join([headline, *failures]))


def _shrinkage(before: Fingerprint, now: Fingerprint, limit: float) -> Iterator[str]:
    """Each type is compared alone, since a cut file may be one of many."""
    for what, counts in before.counts.items():
        for name, old in counts.items():
            new = now.counts[what].get(name, 0)
            if old - new > limit * old:
                yield (
                    f"the {what} of {quoted(name)} fell by {1 - new / old:.1%}, from {old:,} to {new:,} "
                    f"(--max-shrink {limit:g})"
                )


def _link_failures(scores: Scores, options: TrainOptions) -> Iterator[str]:
    if options.min_auc is None:
        return
    links = scores["held_out"]
    if links is None:
        yield "no held-out edge lies between two trained nodes, so --min-auc cannot be checked; raise --holdout"
    elif links.auc < options.min_auc:
        yield f"the AUC on held-out edges is {links.auc:.4f} (--min-auc {options.min_auc:g})"


def _drift_failures(scores: Scores, options: TrainOptions) -> Iterator[str]:
    if options.max_drift is None:
        return
    moved = scores["warm_start"]
    if moved is None:
        yield "no node is trained in both this run and the last, so --max-drift cannot be checked"
    elif moved.drift > options.max_drift:
        yield f"the vectors have drifted by {moved.drift:.4f} (--max-drift {options.max_drift:g})"


def _collapse_failures(scores: Scores, options: TrainOptions, n_trained: int) -> Iterator[str]:
    """A run that has any limit must not collapse. One without gets only a warning."""
    limit = _MAX_COLLAPSE if options.max_collapse is None else options.max_collapse
    if scores["collapse"] <= limit:
        return
    words = f"the vectors have collapsed: their mean absolute cosine is {scores['collapse']:.4f}"
    limits = (options.min_auc, options.max_drift, options.max_shrink, options.max_collapse)
    if any(each is not None for each in limits):
        yield f"{words} (--max-collapse {limit:g})"
    elif n_trained >= _FEWEST_NODES_TO_WARN and options.dim > 1:
        log.warning("%s; --max-collapse would refuse such a model", words)
