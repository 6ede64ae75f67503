"""What a study refuses, and what it must tell its user."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from diffs_mixed.base.options import FitOptions, refuse_conflicts
from diffs_mixed.base.text import counted, listed
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import IdentificationWarning, InputError
from diffs_mixed.fitting.study.outcome import Outcome
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.methods.base import Note
from diffs_mixed.methods.registry import method_for
from diffs_mixed.rows.cohort import Cohort


def require_suitable(spec: Encoding, options: FitOptions, cohort: Cohort) -> None:
    what = (
        "event=" if cohort.event else "several outcomes" if cohort.is_plain else "sampling_weights="
    )
    levels = spec.levels
    refuse_conflicts(
        {
            f"method={options.method!r} has no likelihood to which {what} could be added": (
                not method_for(options).takes_membership
            ),
            f"A fit with {what} takes the domains as independent, so it cannot have other_groups, "
            "time_effects or common_shocks; clusters= and C(time) in the formula can stand in": (
                bool(levels.groups) or levels.has_time_effects or options.common_shocks is True
            ),
            "Standard errors under sampling_weights are a sandwich, not cov_type='nonrobust'": (
                cohort.weights is not None and options.cov_type == "nonrobust"
            ),
        }
    )


def require_events(cohort: Cohort) -> None:
    if not cohort.event:
        return
    _, times, happened = cohort.events
    if not happened.any():
        raise InputError(
            f"{cohort.event[-1]!r} shows no event in any domain, so there is no hazard to "
            "estimate. Check its coding, or leave event= out."
        )
    if np.ptp(times[times > 0]) == 0:
        raise InputError(
            f"{cohort.event[-2]!r} is the same in all domains, so a hazard has no shape. Give the "
            "times at which the events happened, or use compare_outcome for whether they did."
        )


def study_notes(study: Study, outcomes: list[Outcome], names: pd.Index) -> Iterator[Note]:
    for response, outcome in zip(study.responses, outcomes, strict=True):
        seen = study.membership[:, outcome.at].sum(axis=1)
        if (lacks := seen < np.minimum(1, study.membership.sum(axis=1) / 2)).any():
            yield Note(
                f"Subgroup {listed(names[lacks])} has next to no rows of {response!r}, so its "
                "coefficients and predictions of that outcome mean nothing.",
                IdentificationWarning,
            )
    if study.hazards is None:
        return
    if visits := len(study.hazards.visits):
        yield Note(
            f"The events share {counted(visits, 'time')}, as visits would give, so each is taken "
            "to have happened since the one before."
        )
    if unknown := int(study.cohort.table["time"].isna().sum()):
        yield Note(
            f"The event is not known in {counted(unknown, 'domain')}, whose rows count alone."
        )
    if (is_rare := study.has_few_events).any():
        yield Note(
            f"Subgroup {listed(names[is_rare])} has next to no events, so its hazard's scale and "
            "shape are NaN. Its survival within the follow-up, and the other estimates, hold.",
            IdentificationWarning,
        )
