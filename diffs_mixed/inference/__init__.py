"""Internal: diagnostics, tests and intervals."""
