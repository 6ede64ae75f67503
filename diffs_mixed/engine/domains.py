"""What the likelihood needs of the data. `Gaussian`, `Quadrature` and `Weibull` implement it."""

from collections.abc import Sequence
from typing import Protocol, Self

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Model, Params


class Density(Protocol):
    """Of m domains' responses, if they were in one subgroup."""

    log_density: Array  # (m,)

    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        """In α, β, along `directions` (n, r, c) of Ψ's root, and in log σ² or `Params.shape`.

        Returns the scores by domain (q + p + n + s, m); and, summed with `weights` (m,), the
        Hessian and the gradient (r, c) in that root.
        """


class Domains(Protocol):
    """The responses of M domains, under a model of them."""

    @property
    def model(self) -> Model: ...

    @property
    def n_domains(self) -> int: ...

    @property
    def terms(self) -> Array | None:
        """(t, M) of the membership; see `engine.prior`."""

    def blocks(self, count: int, n_params: int) -> list[slice]:
        """Runs of domains whose derivatives, in `count` subgroups, are worked out together."""

    def densities(self, params: Params, block: slice) -> Sequence[Density]:
        """Of some domains, in each subgroup."""

    def common(self, params: Params) -> Derivatives | None:
        """In β and log σ², the sum of whatever `densities` leave out as alike in all subgroups."""

    def by_domain(self) -> Self:
        """With nothing left to `common`, so that each domain has its whole score."""

    def of(self, domains: Array) -> Self:
        """Some of them, which may repeat."""
