"""Which domains belong together, and how many subgroups there are. It sees only arrays."""
