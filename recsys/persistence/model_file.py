"""Model files: a JSON header and numeric arrays in one archive, with no pickle."""

import itertools
import json
import logging
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from recsys._utils.atomic_write import PathOrFile, find_descriptor, open_atomic
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.state import State, add_key_prefix, require_state, strip_key_prefix
from recsys.errors import InputError
from recsys.forecasters.base import Forecaster
from recsys.game import Game
from recsys.persistence.archive import read_arrays, write_arrays
from recsys.persistence.forecaster_records import (
    ForecasterImportError,
    decode_spec,
    encode_forecaster,
)
from recsys.persistence.migrations import migrate_format_1
from recsys.persistence.model import Model, train_forecaster, train_ranker
from recsys.persistence.validation import validate_event_counts, validate_game, validate_history
from recsys.ranking.ranker import Ranker
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings
from recsys.settings import Options

FORMAT_NAME = "r2-recsys model"
FORMAT_VERSION = 2

# What zipfile, NumPy, json and the constructors raise on truncated, corrupt or foreign content.
_PARSE_ERRORS = (
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


class _NewerFormatError(InputError):
    """The file's format version is above `FORMAT_VERSION`."""


def save_model(
    model: Model, target: PathOrFile, *, progress: ProgressCallback = ignore_progress
) -> None:
    """Write the model of a replay, after training its ranker on the events that it lacks.

    If the file at `target` has events that `model` lacks, or is not a readable model, it is first
    copied to `target.1.bak` (or the next free number), and a warning is logged.

    Args:
        model: The model.
        target: An open binary file, or a path, which is replaced atomically.
        progress: Called while the ranker is trained.

    Raises:
        InputError: A forecaster has a parameter that JSON cannot represent.
        OSError: The write failed. An existing file is unchanged.
    """
    history = model.history
    if model.ranker is None:  # A replay with a limit has ids that it has not reached.
        user_count, item_count = history.extent
        user_ids, item_ids = history.user_ids[:user_count], history.item_ids[:item_count]
        history = replace(history, user_ids=user_ids, item_ids=item_ids)
    ranker = train_ranker(model.ranker, history, model.options, progress)
    arrays = encode_model(replace(model, history=history, ranker=ranker))
    if isinstance(target, str | os.PathLike):
        _back_up_unrelated_file(Path(target).expanduser(), history)
    write_model(arrays, target)


def write_model(arrays: State, target: PathOrFile) -> None:
    """Write the result of `encode_model`. A path is replaced atomically, with no backup."""
    with open_atomic(target) as file:
        write_arrays(file, arrays)


def load_model(
    source: PathOrFile,
    *,
    classes: Iterable[type[Forecaster]] = (),
    allow_import: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Model:
    """Read and validate a model. A format-1 model is retrained on the ratings that it stores.

    Args:
        source: A path or an open binary file.
        classes: Your own forecaster classes that the model may use.
        allow_import: Import any other class that the file names, which runs its module's code.
        progress: Called during retraining.

    Raises:
        InputError: The file is unreadable, corrupt or of a newer format, or it names a class
            that is not allowed.
    """
    with _open_model_file(source) as file:
        header, arrays = _read_current_format(file)
        model = _decode_model(header, arrays, list(classes), allow_import)
        if "entries" in header:
            validate_event_counts(model)
            return model
    for forecaster in model.forecasters.values():
        train_forecaster(forecaster, model.game, model.history, progress)
    return replace(model, ranker=train_ranker(None, model.history, model.options, progress))


def encode_model(model: Model) -> State:
    """Return the arrays of the file of `model`, whose ranker must have learned its history."""
    assert model.ranker is not None
    game, history = model.game, model.history
    arrays: State = {
        "history.users": history.users,
        "history.items": history.items,
        "history.values": history.values,
    }
    if history.times is not None:
        arrays["history.times"] = history.times
    if game.cells is not None:
        arrays["game.cells"] = np.array(game.cells)
    for index, forecaster in enumerate(model.forecasters.values()):
        arrays |= add_key_prefix(f"forecasters.{index}", forecaster.state())
    arrays |= add_key_prefix("ranker", model.ranker.state())
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "entries": sorted(arrays),
        "rules": asdict(game.rules),
        "game": {"shape": game.shape, "growing": game.growing, "scale": asdict(game.scale)},
        "options": asdict(model.options),
        "forecasters": [
            encode_forecaster(label, forecaster, game, model.options)
            for label, forecaster in model.forecasters.items()
        ],
        "file_ends": model.file_ends,
        "scale": asdict(history.scale),
        "is_scale_given": model.is_scale_given,
        "user_ids": list(map(str, history.user_ids)),
        "item_ids": list(map(str, history.item_ids)),
        "titles": {str(item): str(title) for item, title in history.titles.items()},
        "genres": dict(history.genres),
    }
    # Any setting may be a NumPy scalar, which json cannot encode.
    header_json = json.dumps(header, default=np.generic.item).encode()
    return {"header": np.frombuffer(header_json, np.uint8)} | arrays


def _back_up_unrelated_file(path: Path, history: Ratings) -> None:
    """Copy the file at `path` unless it is a model whose events are all in `history`."""
    if not (path.is_file() and path.stat().st_size) or find_descriptor(path) is not None:
        return
    from recsys.persistence.continuation import count_missing_events

    try:
        with _open_model_file(path) as file:
            old_history = _decode_history(*_read_current_format(file))
    except InputError:
        reason = "was not a readable model"
    else:
        if not (missing_count := count_missing_events(old_history, history)):
            return
        reason = f"held {missing_count:,} ratings that the new model lacks"
    candidates = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    with path.open("rb") as old_file, open_atomic(backup_path) as backup:
        shutil.copyfileobj(old_file, backup)
    logging.getLogger("recsys").warning("%s %s. It is kept as %s.", path, reason, backup_path)


@contextmanager
def _open_model_file(source: PathOrFile) -> Iterator[BinaryIO]:
    """Open `source`, and convert the block's parse errors to `InputError`."""
    with ExitStack() as stack:
        try:
            file = source
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).expanduser().open("rb"))
        except OSError as error:
            raise InputError(f"cannot open the model {source}: {error.strerror}") from error
        name = getattr(file, "name", "the file")
        try:
            yield file
        except (ForecasterImportError, _NewerFormatError) as error:
            raise InputError(f"cannot load {name}: {error}") from error
        except _PARSE_ERRORS as error:
            cause = f" ({error})" if isinstance(error, InputError) else ""
            raise InputError(
                f"{name} is not an r2-recsys model, or it is truncated or corrupt{cause}"
            ) from error


def _read_current_format(file: BinaryIO) -> tuple[dict[str, Any], State]:
    """Return the header and arrays. A migrated header has no `entries`, and no state is stored."""
    arrays = read_arrays(file)
    header = json.loads(arrays.pop("header").tobytes())
    require_state(header["format"] == FORMAT_NAME, "the header names another format")
    version = header["version"]
    if version > FORMAT_VERSION:
        raise _NewerFormatError(
            f"it has the newer format {version}, and this version reads formats up to "
            f"{FORMAT_VERSION}. Upgrade r2-recsys"
        )
    if version == 1:
        return migrate_format_1(header, arrays)
    require_state(version == FORMAT_VERSION, f"the format version is {version}")
    require_state(header["entries"] == sorted(arrays), "the arrays differ from the header's list")
    return header, arrays


def _decode_history(header: Mapping[str, Any], arrays: State) -> Ratings:
    columns = {key: array.copy() for key, array in strip_key_prefix("history", arrays).items()}
    history = Ratings(
        **columns,  # type: ignore[arg-type]
        user_ids=header["user_ids"],
        item_ids=header["item_ids"],
        scale=Scale(**header["scale"]),
        titles=header["titles"],
        genres={item: tuple(genres) for item, genres in header["genres"].items()},
    )
    validate_history(history, tuple(header["file_ends"]))
    return history


def _decode_model(
    header: Mapping[str, Any], arrays: State, classes: list[type[Forecaster]], allow_import: bool
) -> Model:
    history, options = _decode_history(header, arrays), Options(**header["options"])
    game = Game(
        **header["rules"],
        shape=tuple(header["game"]["shape"]),
        growing=header["game"]["growing"],
        scale=Scale(**header["game"]["scale"]),
        cells=tuple(arrays["game.cells"].copy()) if "game.cells" in arrays else None,
    )
    validate_game(game, history)
    forecasters = {}
    for index, record in enumerate(header["forecasters"]):
        spec = decode_spec(record, classes, allow_import)
        forecaster = forecasters[spec.label] = spec.create_forecaster(game, options)
        if "entries" in header:
            forecaster.restore(strip_key_prefix(f"forecasters.{index}", arrays))
    require_state(
        0 < len(forecasters) == len(header["forecasters"]), "expected distinct forecaster labels"
    )
    ranker = Ranker(history.scale, options.seed)
    if "entries" in header:
        ranker.restore(strip_key_prefix("ranker", arrays))
    file_ends, is_scale_given = tuple(header["file_ends"]), bool(header["is_scale_given"])
    return Model(game, options, forecasters, history, file_ends, ranker, is_scale_given)
