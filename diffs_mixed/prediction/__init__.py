"""Predictions for known domains, for new ones placed from a few rows, and for unseen ones."""
