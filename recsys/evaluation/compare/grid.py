"""Expand a grid into cells, reuse the cached ones and compute the others."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from recsys._utils.atomic_write import open_atomic
from recsys._utils.option_names import format_option, get_option_style
from recsys._utils.parallel import CPU_COUNT
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.evaluation.compare import workers
from recsys.evaluation.compare.cell import Cell, CellResult
from recsys.evaluation.compare.code_identity import compute_library_hash, serialize_spec
from recsys.evaluation.compare.results import Comparison, Configuration, Trial
from recsys.evaluation.provenance import compute_data_hash
from recsys.evaluation.stretches import DEFAULT_PREFIX_COUNT, require_part_count
from recsys.forecasters.registry import (
    DEFAULT_FORECASTERS,
    ForecastersLike,
    ForecasterSpec,
    resolve_specs,
)
from recsys.game import Game
from recsys.ratings.read import RatingsLike, read_ratings
from recsys.ratings.table import Ratings
from recsys.settings import Options, Rules

MAX_TRIAL_COUNT = 100_000

DataSource: TypeAlias = "RatingsLike | Callable[[int], RatingsLike]"


class _Variant(NamedTuple):
    """A forecaster with one value for each of its swept parameters, and its own radius, if any."""

    name: str
    values: dict[str, Any]
    radius: float | None
    code_hash: str
    pickled_spec: bytes


def compare(
    files: "Mapping[str, DataSource] | Sequence[DataSource] | DataSource",
    forecasters: ForecastersLike = DEFAULT_FORECASTERS,
    radii: Iterable[float] = (),
    seeds: int = 1,
    rules: Rules | None = None,
    options: Options | None = None,
    *,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    forecaster_radii: Iterable[float] = (),
    limit: int | None = None,
    regret: bool = True,
    prefixes: int = DEFAULT_PREFIX_COUNT,
    jobs: int = CPU_COUNT,
    scheduler: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Comparison:
    """Replay every data set through every forecaster, at every radius, parameter value and seed.

    Args:
        files: One data set, a list, or a mapping from labels. A data set is any source that
            `read_ratings` accepts, or a function from the seed to one.
        forecasters: Names (`"tmd:step=0.3"`), classes or factories, or a mapping from labels.
        radii: The comparator's radii. Default: that of `rules`.
        seeds: The number of seeds, which count up from `options.seed`.
        rules: The loss and the comparator class.
        options: The first seed and the solver options.
        sweep: Values by parameter name. Each forecaster runs with every combination of the
            parameters that its constructor has and that its specification does not set.
        forecaster_radii: Radii for the forecasters that use one. Default: the comparator's.
        limit: Stop each replay after this many ratings.
        regret: Solve for the comparators.
        prefixes: The number of checkpoints of the regret against the best matrix so far.
        jobs: The number of local processes.
        scheduler: The address of a Dask scheduler to use instead of local processes.
        cache: A directory of finished cells, which later calls reuse.
        progress: Called with the fraction of finished cells. Raising stops the work.

    Returns:
        One trial for each combination. A trial that failed has an `error`.

    Raises:
        InputError: An argument is invalid, or the grid has more than `MAX_TRIAL_COUNT` trials.
    """
    rules, options = rules or Rules(), options or Options()
    require_positive("seeds", seeds)
    require_positive("jobs", jobs)
    require_part_count("prefixes", prefixes)
    if limit is not None:
        require_positive("limit", limit)
    sources = _label_sources(files)
    comparator_radii = _validate_radii("radii", radii)
    variants = _create_variants(
        resolve_specs(forecasters).values(),
        {name: list(values) for name, values in (sweep or {}).items()},
        _validate_radii("forecaster_radii", forecaster_radii),
        options,
        trials_per_variant=len(sources) * seeds * max(len(comparator_radii), 1),
    )

    data: dict[str, Ratings] = {}
    layout: list[tuple[Configuration, Cell, Cell]] = []
    assumed_roles: dict[str, str] = {}
    for label, source in sources.items():
        seed_range = range(options.seed, options.seed + seeds)
        for seed, ratings, data_hash in _read_each_seed(label, source, seed_range):
            data.setdefault(data_hash, replace(ratings, titles={}, genres={}))
            if seed == options.seed:
                # Seeds are averaged at one radius, so the first seed's data sets the default.
                file_radii = comparator_radii or [Game.of(ratings, rules).radius]
                if ratings.source.assumed_roles:
                    assumed_roles[label] = ratings.source.assumed_roles
            for radius, variant in product(file_radii, variants):
                comparator = Cell(
                    data_hash=data_hash,
                    library_hash=compute_library_hash(),
                    rules=replace(rules, radius=radius),
                    limit=limit,
                    prefix_count=prefixes,
                    option_style=get_option_style(),
                )
                cell = replace(
                    comparator,
                    rules=replace(rules, radius=variant.radius or radius),
                    options=replace(options, seed=seed),
                    forecaster_hash=variant.code_hash,
                    pickled_spec=variant.pickled_spec,
                )
                point = Configuration(label, variant.name, radius, variant.radius, variant.values)
                layout.append((point, cell, comparator))

    # Comparators come first, because they take longest.
    comparators = [comparator for _, _, comparator in layout if regret]
    cells = list(dict.fromkeys([*comparators, *(cell for _, cell, _ in layout)]))
    results, reused_count = _run_cells(cells, data, jobs, scheduler, cache, progress)
    trials = [
        Trial.from_results(point, cell, results[cell], results.get(comparator))
        for point, cell, comparator in layout
    ]
    return Comparison(rules, trials, len(cells) - reused_count, reused_count, assumed_roles)


def _label_sources(files: Any) -> dict[str, Any]:
    if isinstance(files, Mapping):
        return {str(label): source for label, source in files.items()}
    sources: dict[str, Any] = {}
    for number, source in enumerate(files if isinstance(files, list | tuple) else [files], 1):
        label = source.name if isinstance(source, Ratings) else f"data {number}"
        label = str(source) if isinstance(source, str | os.PathLike) else label
        sources[f"{label} ({number})" if label in sources else label] = source
    return sources


def _read_each_seed(
    label: str, source: DataSource, seeds: range
) -> Iterator[tuple[int, Ratings, str]]:
    """Yield each seed with its rated rows and their hash. A constant source is read once."""
    for seed in seeds:
        if callable(source) or seed == seeds.start:
            ratings = read_ratings(source(seed) if callable(source) else source).select_rated()
            if len(ratings) == 0:
                raise InputError(f"{label} has no ratings to replay")
            data_hash = compute_data_hash(ratings)
        yield seed, ratings, data_hash


def _validate_radii(name: str, radii: Iterable[float]) -> list[float]:
    radii = list(radii)
    for radius in radii:
        require_positive(name, radius)
    return list(dict.fromkeys(map(float, radii)))


def _create_variants(
    specs: Iterable[ForecasterSpec],
    sweep: Mapping[str, Sequence[Any]],
    radii: Sequence[float],
    options: Options,
    trials_per_variant: int,
) -> list[_Variant]:
    """Return each forecaster with each combination of the swept values and radii that it takes."""
    axes = []
    for spec in specs:
        accepted = set(spec.list_parameters(options)) - set(spec.parameters) if sweep else set()
        own_sweep = {name: values for name, values in sweep.items() if values and name in accepted}
        uses_radii = radii and spec.get_capabilities(options).uses_radius
        axes.append((spec, own_sweep, radii if uses_radii else [None]))
    if unused_names := set(sweep).difference(*(own_sweep for _, own_sweep, _ in axes)):
        name = min(unused_names)
        hint = f"; for a radius use {format_option('forecaster_radii')}" if name == "radius" else ""
        raise InputError(
            f"{format_option('sweep')} needs values of a parameter that a forecaster has and "
            f"does not set; got {name!r}{hint}"
        )
    trial_count = trials_per_variant * sum(
        math.prod(map(len, [own_radii, *own_sweep.values()])) for _, own_sweep, own_radii in axes
    )
    if trial_count == 0:
        raise InputError("expected at least one data set and one forecaster")
    if trial_count > MAX_TRIAL_COUNT:
        raise InputError(
            f"a grid may have {MAX_TRIAL_COUNT:,} trials; got {trial_count:,}: "
            f"reduce {format_option('seeds')}, the radii or the swept values"
        )
    variants: dict[tuple[str, str, float | None], _Variant] = {}
    for spec, own_sweep, own_radii in axes:
        for combination in product(*own_sweep.values()):
            values = dict(zip(own_sweep, combination, strict=True))
            swept_spec = replace(spec, parameters={**spec.parameters, **values})
            code_hash, pickled_spec = serialize_spec(swept_spec, options)
            for radius in own_radii:
                # A repeated variant would count as further seeds of the first.
                label = Configuration("", spec.label, 1.0, radius, values).forecaster
                variant = _Variant(spec.label, values, radius, code_hash, pickled_spec)
                variants.setdefault((label, code_hash, radius), variant)
    return list(variants.values())


def _run_cells(
    cells: Sequence[Cell],
    data: Mapping[str, Ratings],
    jobs: int,
    scheduler: str | None,
    cache: str | os.PathLike[str] | None,
    progress: ProgressCallback,
) -> tuple[dict[Cell, CellResult], int]:
    """Return the result of each cell, and how many came from the cache."""
    results: dict[Cell, CellResult] = {}
    if cache is not None:
        Path(cache).mkdir(parents=True, exist_ok=True)
        for cell in cells:
            with suppress(FileNotFoundError, ValueError):  # A corrupt cell is computed again.
                results[cell] = json.loads(Path(cache, f"{cell.key}.json").read_bytes())
    reused_count, missing = len(results), [cell for cell in cells if cell not in results]
    if not missing:
        return results, reused_count
    stream = (
        workers.run_on_cluster(missing, data, scheduler)
        if scheduler
        else workers.run_locally(missing, data, jobs)
    )
    with closing(stream):
        for cell, result in stream:
            results[cell] = result
            if cache is not None and "error" not in result:
                with open_atomic(Path(cache, f"{cell.key}.json"), private=False) as file:
                    file.write(json.dumps(result, default=float).encode())
            progress("cells", len(results) / len(cells))
    return results, reused_count
