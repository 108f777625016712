"""Pure functions from results to the JSON views that `static/` draws in the browser."""
