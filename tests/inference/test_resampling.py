"""What the test and the bootstrap share: seeds, failed draws and processes."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.inference.resampling import DrawFailed, Draws

UNGUARDED_SCRIPT = """
import os
from diffs_mixed import mixed_transfer
from diffs_mixed.base import processes
from diffs_mixed.datasets import simulate

simulation = simulate(n_domains=40, n_subgroups=2, gap=4)
results = mixed_transfer(simulation.formula, simulation.data, groups="domain", n_subgroups=2)
processes.START_UP_SECONDS = processes._TRIAL_SECONDS = 0
answers = []
for workers in "1", "2":
    os.environ["DIFFS_MIXED_THREADS"] = workers
    boot, test = results.bootstrap(6), results.homogeneity_test(4)
    answers.append([boot.draws.values.tolist(), list(boot.stability), list(test.null_statistics)])
    used = set(processes.process_map(lambda _: os.getpid(), 4, "Asking"))
    print(len(used) > 1)
print(answers[0] == answers[1])
"""


@pytest.mark.slow
def test_processes_change_nothing_and_need_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert run.stdout.split() == ["False", "True", "True"], run.stderr


@pytest.mark.parametrize("n_subgroups", [1, 2])
def test_row_order_and_domain_names_change_nothing(n_subgroups):
    simulation = simulate(n_domains=50, n_subgroups=2, gap=4, n_rows=(1, 20), tail_df=5)
    names = np.random.default_rng(0).permutation(50)
    shuffled = simulation.data.sample(frac=1, random_state=0)
    first, second = (
        mixed_transfer(simulation.formula, data, groups="domain", n_subgroups=n_subgroups)
        for data in (simulation.data, shuffled.assign(domain=names[shuffled["domain"]]))
    )
    one, other = first.bootstrap(5), second.bootstrap(5)
    np.testing.assert_allclose(one.draws, other.draws, atol=1e-6)
    np.testing.assert_array_equal(one.stability, other.stability[names])
    assert not np.allclose(one.draws, first.bootstrap(5, seed=1).draws)
    gains = (results.homogeneity_test(3).null_statistics for results in (first, second))
    np.testing.assert_allclose(*gains, atol=1e-4)


def failing(share, rng):
    number = rng.random()
    if number < share / 2:
        raise DrawFailed("it was small")
    if number > 1 - share / 2:
        np.linalg.cholesky(-np.eye(2))
    return number


def test_a_few_failed_draws_are_counted_and_reported():
    runs = Draws(1000, 0, least=2)
    kept = list(runs.run(partial(failing, 0.03), "Drawing"))
    assert len(kept) + runs.n_failed == 1000
    assert set(runs.failures) == {"it was small", "a matrix was singular"}
    assert runs.notes[0].startswith(f"{runs.n_failed} of 1000 draws failed")


@pytest.mark.parametrize(("share", "least"), [(0.1, 2), (0.03, 1000)])
def test_too_many_failed_draws_are_an_error(share, least):
    with pytest.raises(IdentificationError, match="would understate"):
        list(Draws(1000, 0, least).run(partial(failing, share), "Drawing"))


def test_a_failed_draw_spares_those_made_with_it():
    alone, together = Draws(200, 0, least=2), Draws(200, 0, least=2)
    kept = together.run_together(lambda rngs: [failing(0.03, rng) for rng in rngs], 16, "Drawing")
    assert list(kept) == list(alone.run(partial(failing, 0.03), "Drawing"))
    assert together.failures == alone.failures != {}
