"""The labels of the controls, by which the library's messages name its options."""

from recsys._utils.option_names import format_command_option

# The other options' labels are their capitalized keywords.
_LABELS = {
    "forecaster": "Forecasters",
    "limit": "First ratings",
    "missing": "Missing values",
    "test_fraction": "Held out",
    "user": "Only user",
}


def get_option_label(name: str) -> str:
    """Return the label of the control for the option with the Python keyword `name`."""
    return _LABELS.get(name, name.replace("_", " ").capitalize())


def format_control_option(name: str, value: object) -> str:
    """Format an option as the control that sets it. This is an `OptionStyle`."""
    if name == "top":
        if not isinstance(value, tuple):
            return "“Top users” and “Top items”"
        return f"“Top users” = {value[0]}, “Top items” = {value[1]}"
    label = f"“{get_option_label(name)}”"
    if value is None:
        return label
    if isinstance(value, bool):
        return f"{label} {'on' if value else 'off'}"
    return f"{label} = {format_command_option(name, value).partition(' ')[2]}"
