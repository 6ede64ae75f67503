"""Internal: the methods, each from the reduced data to a partition."""
