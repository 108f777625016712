"""The online Bayesian factor model.

`rounds` plays one round and names every step of it; `forecaster` is the face that others use.
A member is a user or an item, and its partners are those of the other side that it met.
"""
