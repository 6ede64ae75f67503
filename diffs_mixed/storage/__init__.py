"""Saving a fit as one versioned file of plain data, and loading it."""
