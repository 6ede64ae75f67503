"""Internal: the mixture of the domains' own estimates, and the search for it."""
