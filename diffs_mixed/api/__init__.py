"""The model and its results: labelled views, with no mathematics."""
