"""correlation="auto": AR(1) errors where successive residuals clearly correlate."""

from diffs_mixed.exceptions import InputError
from diffs_mixed.fitting.plan import Plan


def decide(plan: Plan) -> Plan:
    if plan.spec.time is None:
        return plan
    reduction = plan.reduction
    if (correlation := reduction.lag_correlation) is None:
        return plan.choosing("correlation", None, "successive residuals do not clearly correlate")
    try:
        reduction.rows.spacing()
    except InputError:
        return plan.choosing("correlation", None, "some domain has two rows at one time")
    reason = f"successive residuals about a domain's own fit correlate at {correlation:.2f}"
    return plan.choosing("correlation", "ar1", reason)
