"""The command lines that reproduce what the pages show."""

import shlex
from collections.abc import Iterable
from dataclasses import fields

from recsys._utils.option_names import format_command_option
from recsys.settings import Options, Rules

from .sources import Dataset


def format_command(
    name: str,
    dataset: Dataset,
    forecasters: Iterable[str],
    rules: Rules,
    options: Options,
    **other_options: object,
) -> str:
    """Return `recsys NAME ...` with every setting that differs from its default.

    Args:
        other_options: Further options by Python keyword. `None` omits one.
    """
    arguments = ["recsys", name]
    if (file := dataset.source.argument) is not None:
        arguments.append(f"./{file}" if file.startswith("-") else file)
    arguments += dataset.options.to_arguments()
    for forecaster in forecasters:
        arguments += ["--forecaster", forecaster]
    changed_settings = {
        field.name: getattr(settings, field.name)
        for settings in (rules, options)
        for field in fields(settings)
        # The reading options include the seed.
        if field.name != "seed" and getattr(settings, field.name) != field.default
    }
    for option, value in ({"limit": dataset.limit} | changed_settings | other_options).items():
        if value is not None:
            arguments += format_command_option(option, value).split()
    return shlex.join(arguments)
