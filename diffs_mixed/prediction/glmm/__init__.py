"""Prediction for a family other than the Gaussian."""
