"""Online forecasters: one algorithm a file, named in `registry`."""
