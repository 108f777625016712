"""What a report records so that it can be reproduced: the version and a hash of the data."""

import hashlib

import numpy as np

import recsys
from recsys.ratings.table import Ratings


def compute_data_hash(ratings: Ratings) -> str:
    """Return the SHA-256 of the shape, scale, indices, values and times, in hexadecimal.

    It depends on the order of the rows, but not on the file's name, format or ids.
    """
    scale = float(ratings.scale.low), float(ratings.scale.high)
    digest = hashlib.sha256(repr((ratings.shape, scale, len(ratings))).encode())
    for column in (ratings.users, ratings.items, ratings.values, ratings.times):
        if column is not None:
            digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()


def create_provenance(ratings: Ratings) -> dict[str, str]:
    """Return the `version` and `data_hash` entries of a JSON report."""
    return {"version": recsys.__version__, "data_hash": compute_data_hash(ratings)}


def format_provenance(*data_hashes: str) -> str:
    """Return the line of a text report that gives the version and abbreviated data hashes."""
    abbreviations = ", ".join(data_hash[:12] for data_hash in data_hashes)
    return f"r2-recsys {recsys.__version__}, data hash {abbreviations}"
