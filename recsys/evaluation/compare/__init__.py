"""Grids of replays: files × forecasters × radii × seeds, on local cores or a Dask cluster."""
