"""The predict-then-learn loop, regret and comparison grids."""
