"""A copy of the items' vectors, from which the second stage of learning computes its features.

The first stage runs ahead on another thread, so it appends each changed item to a log. The second
stage applies the entries of each round after that round, and thus reads what one thread would.
Between calls, the snapshots equal the items.
"""

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import load_vector, store_vector
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.layout import Record, Table, Tables

MAX_LOG_ENTRIES_PER_ROUND = 2 + int(
    (defaults.WORK_PER_ROUND + defaults.EARLY_WORK) / defaults.SOLVE_WORK
)
"""One for the rated item, and one for each item or prior that the variational pass can refit."""


@kernel_helper
def copy_vectors(layer_count: int, source: Record, destination: Record) -> None:
    store_vector(destination.direction, 0, load_vector(source.direction, 0))
    for layer in range(layer_count):
        store_vector(destination.mean, layer, load_vector(source.mean, layer))


@kernel_helper
def log_item(model: Record, items: Table, row: int, log: Table) -> None:
    entry = log[model.log_length]
    entry.row, entry.layer_count = row, model.active_layer_count
    copy_vectors(model.active_layer_count, items[row], entry)
    model.log_length += 1


@kernel_helper
def apply_log(snapshots: Table, log: Table, start: int, stop: int) -> None:
    for index in range(start, stop):
        entry = log[index]
        copy_vectors(entry.layer_count, entry, snapshots[entry.row])


def rebuild_snapshots(tables: Tables) -> None:
    for field in ("mean", "direction"):
        tables.item_snapshots[field] = tables.items[field]
