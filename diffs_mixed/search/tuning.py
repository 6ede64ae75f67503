"""The search's tolerances and budgets, each with its reason."""

from typing import NamedTuple

from diffs_mixed.engine.reml import MANY_DOMAINS


class Tuning(NamedTuple):
    """Criteria are on the scale of −2 log-likelihood."""

    # The choice
    most_subgroups: int = 100  # the cost of a round grows with the square of the count
    margin: float = 5.0  # a richer candidate must win by this: odds of about 12 to 1
    least_distance: float = 1.0  # standard deviations; closer components differ only in spread
    continuum_slices: int = 5  # so many without a gap are a description, not kinds with variances
    least_domains: int = 4  # fewer cannot fill two subgroups and show their spread
    few_domains: int = 12  # up to here BIC is too blunt, so simulation calibrates the choice
    null_level: float = 0.05  # of that test
    obvious_gain: float = 30.0  # draws from one subgroup practically never gain this much

    # Samples of the domains
    first_sample: int = 400  # up to here numpy's cost is per call, so fewer would save nothing
    largest_sample: int = 2400  # a subgroup of 1% has two dozen members in it
    patch: int = 300  # domains for a quick look: the worst fitted, neighbours or typical ones

    # EM
    most_steps: int = 60  # candidates that are still moving by then are on a flat ridge
    least_steps: int = 4  # enough to rank candidates
    step_budget: int = 60_000  # domains times steps, for one candidate
    tolerance: float = 0.25  # a step that gains less has converged; small beside the margin
    grace_steps: int = 2  # a proposal's first scores say little of where it ends
    horizon: int = 8  # a candidate in a race is credited with this many more steps like its last
    slow: float = 0.1  # of the gain before; a candidate that still gains so much is creeping
    overshoot: float = 0.9  # of its next step; near a maximum EM still climbs with up to 1
    start_df: float = 30.0  # nearly Gaussian, yet a few steps from heavy tails

    # Proposals
    guessed_psi: float = 0.05  # as a share of the estimates' spread, most of which may be gaps
    cuts: int = 3  # hard scores are rough, so a tree's best few cuts and its first few are refined
    clear_split: float = 4.0  # standard errors; all such splits are also tried at once
    isolated_log_odds: float = 5.0  # a clump this much denser than the fit is no slice of a tail
    least_clumps: int = 40  # with room for fewer, the trees and splits find even a tight lattice
    knee: float = 1.4  # a jump in the cost of a merge that smooth clouds seldom show
    finer: float = 0.25  # of the leader's volume; wider clumps are its own components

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

    # Tests by simulation
    draws_together: int = 16  # in one array; numpy's cost is then per number

    # Starts for the Gaussian mixture's maximum
    random_starts: int = 8  # of each random kind, in a round
    most_rounds: int = 12  # of starts, if the best maximum keeps changing

    @property
    def whole_sample(self) -> int:
        """Up to so many domains all are searched, since a sample would save too little."""
        return self.largest_sample * 3 // 2

    @property
    def null_draws(self) -> int:
        """So many that five must exceed the data's gain."""
        return round(5 / self.null_level) - 1

    @property
    def first_cuts(self) -> range:
        return range(2, self.cuts + 2)

    def stop(self, n_domains: int) -> float:
        """The tolerance, which grows from 2,500 domains to 10,000."""
        return self.tolerance * min(max(n_domains / 2500, 1), 4)

    def steps(self, n_domains: int) -> int:
        return min(max(self.least_steps, self.step_budget // n_domains), self.most_steps)

    def final_stop(self, n_domains: int) -> float:
        """As `stop`, but on a million domains a gain of 1 moves no label and costs a pass."""
        return max(self.stop(n_domains), n_domains / 100_000)

    def final_steps(self, n_domains: int) -> int:
        return self.most_steps * (5 if n_domains <= MANY_DOMAINS else 1)


TUNING = Tuning()
