"""Each entity's ratings, as a linked list of blocks from the newest to the oldest.

Only the newest block can be partly filled. Unused slots are zero.
"""

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys.forecasters.kalman.layout import BLOCK_LENGTH, Record, Table


@kernel_helper
def get_newest_slot(rating_count: int) -> int:
    """Return the slot of the newest rating in a list of `rating_count` ratings."""
    return (rating_count - 1) & (BLOCK_LENGTH - 1)


@kernel_helper
def get_partner(partners: Table, block: Record, slot: int) -> Record:
    # An unsigned index needs no test for counting from the end.
    return partners[np.uint32(block.partners[slot])]


@kernel_helper
def append_rating(
    model: Record, side: int, blocks: Table, entity: Record, partner_row: int, target: float
) -> None:
    """Append a rating to the list of `entity`. `blocks` must have a free or unused block."""
    entity.count += 1
    slot = get_newest_slot(entity.count)
    if slot == 0:
        index = model.free_blocks[side]
        if index >= 0:
            model.free_blocks[side] = blocks[index].older_block
        else:
            index = model.block_counts[side]
            model.block_counts[side] += 1
        # The oldest block links to itself, so that a prefetch can always follow a link.
        blocks[index].older_block = entity.newest_block if entity.count > 1 else index
        entity.newest_block = index
    blocks[entity.newest_block].partners[slot] = partner_row
    blocks[entity.newest_block].targets[slot] = target


@kernel_helper
def set_newest_detail(details: Table, user: Record, value: float, time: float) -> None:
    detail, slot = details[user.newest_block], get_newest_slot(user.count)
    detail.values[slot], detail.times[slot] = value, time


@kernel_helper
def pop_rating(model: Record, side: int, blocks: Table, entity: Record) -> tuple[int, float]:
    """Remove the newest rating of `entity`, and return its partner's row and its target."""
    index, slot = entity.newest_block, get_newest_slot(entity.count)
    block = blocks[index]
    partner_row, target = block.partners[slot], block.targets[slot]
    block.partners[slot], block.targets[slot] = 0, 0
    entity.count -= 1
    if slot == 0:
        entity.newest_block = block.older_block
        block.older_block, model.free_blocks[side] = model.free_blocks[side], index
    return partner_row, target
