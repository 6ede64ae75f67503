"""Domains that are not independent: other groups, time effects, shocks and clusters."""
