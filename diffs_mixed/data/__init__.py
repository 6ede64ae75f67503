"""Internal: from a user's frame and formula to per-domain summaries."""
