"""The search's tolerances and budgets, each with its reason."""

from typing import NamedTuple


class Tuning(NamedTuple):
    """Criteria are on the scale of −2 log-likelihood."""

    # The choice of count
    most_subgroups: int = 100  # the cost of a round grows with the square of the count
    margin: float = 5.0  # a larger count must win by this: odds of about 12 to 1
    least_domains: int = 4  # fewer cannot fill two subgroups and show their spread
    few_domains: int = 12  # up to here BIC is too blunt, so simulation calibrates the choice
    null_draws: int = 99  # of that simulation
    null_exceedances: int = 5  # so many draws with a larger gain keep one subgroup: a 5% level
    null_unbeaten: int = 39  # after so many smaller gains, the rest seldom change the verdict
    obvious_gain: float = 30.0  # draws from one subgroup practically never gain this much

    # Samples of the domains
    first_sample: int = 400  # up to here numpy's cost is per call, so fewer would save nothing
    largest_sample: int = 2400  # a subgroup of 1% has two dozen members in it
    sample_share: float = 2 / 3  # a sample larger than this share of the domains saves too little

    # EM
    most_steps: int = 60  # candidates that are still moving by then are on a flat ridge
    least_steps: int = 4  # enough to rank candidates where the budget allows fewer
    step_budget: int = 60_000  # domains times steps, for one candidate
    tolerance_a_domain: float = 1e-4  # a step that gains less has converged, ...
    tolerance_range: tuple[float, float] = (0.1, 1.0)  # ... kept small beside the margin
    grace_steps: int = 2  # a proposal's first scores say little of where it ends
    horizon: int = 8  # a candidate in a race is credited with this many more steps like its last
    start_df: float = 30.0  # nearly Gaussian, yet a few steps from heavy tails

    # Trees
    guessed_psi: float = 0.05  # as a share of the estimates' spread, most of which may be gaps
    always_cut: tuple[int, ...] = (2, 3, 4)  # overlapping subgroups score badly as hard partitions
    best_cuts: int = 3  # hard scores are rough, so the best few are refined

    # Moves
    most_rounds: int = 30  # a bound on the climb, which as a rule ends in under ten
    rounds_on_all: int = 3  # each is several passes over all of many domains
    clear_split: float = 4.0  # standard errors; all such splits are also tried at once
    worst_domains: int = 256  # among which new subgroups are sought
    most_seeds: int = 48  # of those, tried as centres
    isolated_log_odds: float = 5.0  # a clump this much denser than the fit is no slice of a tail

    def tolerance(self, n_domains: int) -> float:
        low, high = self.tolerance_range
        return min(max(low, self.tolerance_a_domain * n_domains), high)

    def steps(self, n_domains: int) -> int:
        return min(max(self.least_steps, self.step_budget // n_domains), self.most_steps)


TUNING = Tuning()
