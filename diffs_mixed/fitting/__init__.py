"""From a model's rows and options to a `Fit`."""
