"""Without the rows, the choices that needed them stay as they were when the summaries were made."""

from diffs_mixed.base.options import WILD_CUTOFF
from diffs_mixed.exceptions import StorageError
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reduction


def settled(plan: Plan, held: Reduction, automatic: tuple[str, ...], chosen: set[str]) -> Plan:
    """Of the `automatic` options, the method settles those that are `chosen`."""
    cutoff = held.outliers.screen.cutoff if held.outliers else False
    values = {"robust": cutoff == WILD_CUTOFF or cutoff, "correlation": held.serial and "ar1"}
    reasons = {choice.name: choice.reason for choice in held.choices}
    for name, value in values.items():
        asked = getattr(plan.options, name)
        if name not in automatic:
            if asked != value and (name, asked) != ("robust", cutoff):
                raise StorageError(
                    f"A refit with {name}={asked!r} needs the training rows, which "
                    f"{held.rows.why}: the summaries hold for {name}={value!r} alone. Fit again."
                )
        elif value or name in reasons:
            plan = plan.choosing(name, value, reasons.get(name, "the summaries hold for it alone"))
    for choice in held.choices:  # domain means can be undone, but only rows can show their need
        if choice.name == "domain_means" and choice.name in chosen:
            plan = plan.choosing(*choice)
    return plan
