"""The families of responses other than the Gaussian. A new one is a file and an entry here."""

from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.families.beta_binomial import BetaBinomial
from diffs_mixed.engine.families.binomial import Binomial
from diffs_mixed.engine.families.censored import Censored
from diffs_mixed.engine.families.negative_binomial import NegativeBinomial
from diffs_mixed.engine.families.ordinal import Ordinal
from diffs_mixed.engine.families.poisson import Poisson
from diffs_mixed.engine.families.two_part import TwoPart
from diffs_mixed.engine.families.zero_inflated import ZeroInflatedPoisson

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Binomial,
        BetaBinomial,
        Poisson,
        NegativeBinomial,
        ZeroInflatedPoisson,
        Ordinal,
        Censored,
        TwoPart,
    )
}
