"""The model's likelihood and its maximum. It sees only arrays."""
