"""Several outcomes, an event and sampling weights, by one likelihood."""
