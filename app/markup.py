"""HTML in which all text is escaped. Markdown would render M*A*S*H in italics."""

from collections.abc import Collection, Mapping, Sequence
from html import escape


class Html(str):
    """Markup built by this module, which is not escaped again."""


def build_element(name: str, *children: str, **attributes: str) -> Html:
    """Return an element. In an attribute's name, `_` stands for `-`; `class_` is its class."""
    attribute_text = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{attribute_text}>{join_html(*children)}</{name}>")


def join_html(*children: str) -> Html:
    """Concatenate `children`, escaping each that is not `Html`."""
    return Html("".join(child if isinstance(child, Html) else escape(child) for child in children))


def build_heading(title: str, subtitle: str = "", level: int = 2) -> Html:
    parts = build_element(f"h{level}", title), build_element("p", subtitle)
    return build_element("div", *parts, class_="heading")


def build_caption(text: str) -> Html:
    return build_element("p", text, class_="caption")


def build_notice(text: str) -> Html:
    return build_element("div", text, class_="message notice", role="status")


def build_error(text: str) -> Html:
    return build_element("div", text, class_="message error", role="alert")


def build_command(command: str) -> Html:
    # `st.code` would load a syntax highlighter that is larger than the rest of the page.
    return build_element("div", command, class_="command", title="Click to select")


def build_series_label(label: str, color: str, style: str = "solid") -> Html:
    """Return `label` after a swatch. `style` is `solid`, `dashed`, `dotted` or `points`."""
    swatch = build_element("span", class_=f"swatch {style}", style=f"color:{color}")
    return build_element("span", swatch, label, class_="series-label")


def build_tile(label: str, value: str, note: str = "", variant: str = "") -> Html:
    return build_element(
        "div",
        build_element("div", label, class_="label"),
        build_element("div", value, class_="value", title=value),
        build_element("div", note, class_="note"),
        class_=f"tile {variant}",
    )


def build_table(
    rows: Sequence[Mapping[str, str]], columns: Sequence[str], numeric_columns: Collection[str]
) -> Html:
    """Return a table of those `columns` that any row has. Narrow screens show rows as cards."""
    classes = {
        column: "number" if column in numeric_columns else "text"
        for column in columns
        if any(column in row for row in rows)
    }
    header = [build_element("th", column, class_=name) for column, name in classes.items()]
    body = [
        build_element(
            "tr",
            *(
                build_element("td", row.get(column, ""), class_=name, data_column=column)
                for column, name in classes.items()
            ),
        )
        for row in rows
    ]
    sections = build_element("thead", build_element("tr", *header)), build_element("tbody", *body)
    return build_element("div", build_element("table", *sections), class_="table")
