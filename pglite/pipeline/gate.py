"""The limits that a run must keep to be published."""

from collections.abc import Iterator
from typing import TypedDict

from pglite.config import TrainOptions
from pglite.errors import quoted
from pglite.evaluation.drift import Drift
from pglite.evaluation.links import LinkScores
from pglite.model.store import Fingerprint
from pglite.pipeline.progress import log

_MAX_COLLAPSE = 0.99
_FEWEST_TO_WARN = 100  # nodes. A handful can lie on a line by right.


class Scores(TypedDict, total=False):
    collapse: float
    held_out: LinkScores | None
    warm_start: Drift | None


def shrinkage(before: Fingerprint | None, now: Fingerprint, limit: float | None) -> Iterator[str]:
    """Type by type, since a cut file may be one of many."""
    if before is None or limit is None:
        return
    for what, counts in before.counts.items():
        for name, old in counts.items():
            if old - (new := now.counts[what].get(name, 0)) > limit * old:
                yield (
                    f"the {what} of {quoted(name)} fell by {1 - new / old:.1%}, from {old:,} to {new:,} "
                    f"(--max-shrink {limit:g})"
                )


def failures(scores: Scores, options: TrainOptions, n_trained: int) -> Iterator[str]:
    if (lowest := options.min_auc) is not None:
        if (links := scores["held_out"]) is None:
            yield "no held-out edge lies between two trained nodes, so --min-auc cannot be checked; raise --holdout"
        elif links.auc < lowest:
            yield f"the AUC on held-out edges is {links.auc:.4f} (--min-auc {lowest:g})"
    if (most := options.max_drift) is not None:
        if (moved := scores["warm_start"]) is None:
            yield "no node is trained in both this run and the last, so --max-drift cannot be checked"
        elif moved.drift > most:
            yield f"the vectors have drifted by {moved.drift:.4f} (--max-drift {most:g})"
    most = _MAX_COLLAPSE if options.max_collapse is None else options.max_collapse
    if scores["collapse"] > most:
        words = f"the vectors have collapsed: their mean absolute cosine is {scores['collapse']:.4f}"
        if is_gated(options):
            yield f"{words} (--max-collapse {most:g})"
        elif n_trained >= _FEWEST_TO_WARN and options.dim > 1:
            log.warning("%s; --max-collapse would refuse such a model", words)


def is_gated(options: TrainOptions) -> bool:
    return any(
        each is not None for each in (options.min_auc, options.max_drift, options.max_shrink, options.max_collapse)
    )
