"""Keyed random generators, so that no result depends on the order of calls."""

import zlib

import numpy as np


def create_keyed_generator(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """Return the generator for `seed`, `purpose` and `keys`, such as a round and a playout."""
    spawn_key = (zlib.crc32(purpose.encode()), *keys)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
