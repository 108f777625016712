"""Conversion of earlier model formats to the current one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recsys._utils.state import State, require_state


def migrate_format_1(header: Mapping[str, Any], arrays: State) -> tuple[dict[str, Any], State]:
    """Return the format-2 header and arrays of a format-1 file, without the forecasters' state.

    Format 1 keyed that state by attribute names. It also stored every rating and setting, from
    which the caller retrains the forecasters.
    """
    names = header["forecasters"]
    # The state follows the history, so this also detects members lost from the zip directory.
    require_state(f"{names[-1]}.rounds" in arrays, f"the state of {names[-1]} is missing")
    rules = dict(header["game"])
    game = {"shape": rules.pop("shape"), "growing": rules.pop("growing")}
    unchanged_keys = ("options", "file_ends", "scale", "genres")
    migrated_header = {key: header[key] for key in unchanged_keys} | {
        "user_ids": list(map(str, header["user_ids"])),
        "item_ids": list(map(str, header["item_ids"])),
        # Format 1 stored any value, such as the NaN that pandas gives for a missing title.
        "titles": {
            item: str(title) for item, title in header["titles"].items() if title and title == title
        },
        "rules": rules,
        "is_scale_given": True,
        "game": game | {"scale": header["game_scale"]},
        "forecasters": [{"label": name, "target": name, "parameters": {}} for name in names],
    }
    columns = ("users", "items", "values", "times")
    migrated_arrays = {f"history.{key}": arrays[key] for key in columns if key in arrays}
    if "cells" in arrays:
        migrated_arrays["game.cells"] = np.asarray(arrays["cells"])
    return migrated_header, migrated_arrays
