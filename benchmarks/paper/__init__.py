"""The experiments of Xu, Wang and Wang (2022). Run `python -m benchmarks.paper`."""
