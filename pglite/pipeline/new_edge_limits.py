"""How well the last model must predict a type's new edges, and what a chain of runs learns about that."""

from pglite.evaluation.new_edges import NewEdges, Prediction
from pglite.pipeline.plan import Plan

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
