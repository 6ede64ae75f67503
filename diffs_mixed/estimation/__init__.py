"""Internal: estimates from the summaries, for a given partition or a mixture."""
