"""Data to try the method on: simulations with a known truth, and two public panels."""

from diffs_mixed.datasets.fertility import load_fertility
from diffs_mixed.datasets.nclimdiv import load_nclimdiv
from diffs_mixed.datasets.simulation import Simulation, simulate

__all__ = ["Simulation", "load_fertility", "load_nclimdiv", "simulate"]
