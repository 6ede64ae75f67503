"""The kernels for stacks of matrices against numpy, for small matrices and large."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffs_mixed.base import linalg as la


def gram_matrices(size, rank):
    roots = np.random.default_rng(size).normal(size=(6, size, rank))
    return roots @ roots.swapaxes(1, 2)


@pytest.mark.parametrize("size", [1, 3, 12, 29])
def test_inverses_and_whitening(size):
    matrices = gram_matrices(size, size + 2)
    rows = np.random.default_rng(0).normal(size=(6, size, 4))
    whitened, log_det = la.whitened(la.domains_last(matrices), la.domains_last(rows))
    assert_allclose(la.domains_first(whitened), np.linalg.solve(np.linalg.cholesky(matrices), rows))
    assert_allclose(log_det, np.linalg.slogdet(matrices)[1])
    inverse, log_det = la.invert(la.domains_last(matrices.copy()))
    assert_allclose(la.domains_first(inverse), np.linalg.inv(matrices), atol=1e-9)
    assert_allclose(log_det, np.linalg.slogdet(matrices)[1])


@pytest.mark.parametrize(("rank", "most"), [(0, 2), (2, 2), (2, 5), (20, 15)])
def test_pivoted_rows_have_the_cross_products(rank, most):
    stack = la.domains_last(gram_matrices(15, rank))
    assert_allclose(la.gram(la.pivoted_rows(stack, most)), stack, atol=1e-11)


@pytest.mark.parametrize("length", [10, 12_000])
@pytest.mark.parametrize("size", [0, 1, 3, 9])
def test_inner_products(size, length):
    rows = np.random.default_rng(0).normal(size=(2, size, length + 1))[..., 1:]
    for others in rows, rows[:, :2]:
        assert_allclose(la.inner(rows, others), np.einsum("bim,bjm->bij", rows, others))
