"""Generalized linear mixed models: the fit for a family other than the Gaussian."""
