"""Internal: the formula, the frames that it reads, and the learned encoding."""
