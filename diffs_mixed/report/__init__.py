"""Internal: the summary and the plots."""
