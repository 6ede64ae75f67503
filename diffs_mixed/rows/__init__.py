"""Internal: the rows, in memory or on Dask, reduced to summaries that add."""
