"""Internal: the Gaussian mixture's exact likelihood, its maximum and its information."""
