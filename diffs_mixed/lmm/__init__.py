"""Internal: the linear mixed model for a given partition."""
