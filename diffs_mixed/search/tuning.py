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
    brief_steps: int = 4  # of EM in each draw; from a hard partition, more change few verdicts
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
    clear_loss: float = 20.0  # more than chance and an early stop cost a candidate on a sample
    most_rounds: int = 30  # a bound on the climb, which as a rule ends in under ten
    rounds_on_all: int = 3  # each is several passes over all of many domains
    clear_split: float = 4.0  # standard errors; all such splits are also tried at once
    worst_domains: int = 256  # among which new subgroups are sought
    most_seeds: int = 48  # of those, tried as centres
    isolated_log_odds: float = 5.0  # a clump this much denser than the fit is no slice of a tail

    # Clumps
    least_clumps: int = 40  # with room for fewer, the trees and splits find even a tight lattice
    patch: int = 300  # neighbouring domains in which to look; their tree takes a millisecond or two
    knee: float = 1.4  # a jump in the cost of a merge that smooth clouds seldom show
    finer: float = 0.25  # of the leader's volume; wider clumps are its own components

    # Variances by subgroup
    promise: float = 0.7  # of its price, which hard labels must suggest before a richer Ψ is fitted
    suspect_df: float = 30.0  # slices with heavier tails may stand in for unequal spreads
    continuum_slices: int = 5  # so many without a gap are a description, not kinds with variances
    least_distance: float = 1.0  # standard deviations; closer components differ only in spread

    # Gaps, with distances in standard deviations of the domains' own estimates
    gap_level: float = 0.01  # of each test for a valley; a cloud has a few modes to test
    window_radius: float = 1.5  # holds most of a subgroup, and little of those beside the line
    enough_domains: int = 5  # fewer say too little of their own centre and spread
    far: float = 6.5  # one Gaussian cloud practically never has two slices so far apart
    very_far: float = 10.0  # the same for subgroups of two to four, whose centres are rough

    # Peaks
    least_for_peak: int = 20  # domains; on fewer, a flexible peak can imitate any two subgroups
    most_bent: int = 8  # directions; a step costs their fourth power
    spread_without_effects: float = 0.5  # slices so far apart where nothing is random are real

    # Starts for the Gaussian mixture's maximum
    random_starts: int = 8  # of each random kind
    start_rounds: int = 2  # of further starts near the best end; a third seldom gains
    start_steps: int = 30  # of EM, which then crawls where Newton's method does not
    start_tolerance: float = 0.02  # so small, as EM's steps are short where subgroups overlap
    finalists: int = 4  # ends of EM that Newton's method takes further
    start_margin: float = 8.0  # EM seldom leaves the true maximum further behind
    start_horizon: int = 400  # as `horizon`; at the tolerance, so many steps make up that margin

    def tolerance(self, n_domains: int) -> float:
        low, high = self.tolerance_range
        return min(max(low, self.tolerance_a_domain * n_domains), high)

    def steps(self, n_domains: int) -> int:
        return min(max(self.least_steps, self.step_budget // n_domains), self.most_steps)

    def final_tolerance(self, n_domains: int) -> float:
        """As `tolerance`, but on a million domains a gain of 1 moves no label and costs a pass."""
        return max(self.tolerance(n_domains), self.tolerance_a_domain * n_domains / 10)

    def final_steps(self, n_domains: int) -> int:
        return 5 * self.most_steps if n_domains <= 10 * self.largest_sample else self.most_steps


TUNING = Tuning()
