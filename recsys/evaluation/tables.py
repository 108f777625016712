"""Tables of formatted text, rendered as HTML or LaTeX with every cell escaped."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be arguments of the preceding line break.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "²": r"\textsuperscript{2}",
    }
    | {chr(code): " " for code in range(32)}
)


@dataclass(frozen=True)
class Table:
    """A table of text cells.

    Attributes:
        headings: The column headings.
        rows: The cells of each row.
        numeric: The headings of the right-aligned columns.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str] = ()

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, str]], text_columns: int = 1) -> "Table":
        """Create a table from rows that map the same headings to cells, omitting empty columns.

        All columns after the first `text_columns` are numeric.
        """
        records = list(records)
        all_headings = list(records[0]) if records else []
        headings = [key for key in all_headings if any(record[key] for record in records)]
        rows = [[record[key] for key in headings] for record in records]
        return cls(headings, rows, all_headings[text_columns:])

    def to_html(self) -> str:
        """Return a `<table>` element."""
        alignments = ["right" if key in self.numeric else "left" for key in self.headings]

        def format_row(tag: str, cells: Sequence[str]) -> str:
            elements = (
                f'<{tag} style="text-align: {alignment}">{html.escape(cell)}</{tag}>'
                for cell, alignment in zip(cells, alignments, strict=True)
            )
            return f"<tr>{''.join(elements)}</tr>"

        rows = [format_row("th", self.headings), *(format_row("td", row) for row in self.rows)]
        return "\n".join(["<table>", *rows, "</table>"])

    def to_latex(self) -> str:
        """Return a `tabular` environment, which needs the `booktabs` package."""
        alignments = "".join("r" if key in self.numeric else "l" for key in self.headings)

        def format_row(cells: Sequence[str]) -> str:
            texts = (cell.translate(_LATEX_ESCAPES) for cell in cells)
            return (
                " & ".join(
                    text.replace("-", "$-$") if alignment == "r" else text
                    for text, alignment in zip(texts, alignments, strict=True)
                )
                + r" \\"
            )

        header = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", format_row(self.headings)]
        body = [r"\midrule", *map(format_row, self.rows), r"\bottomrule", r"\end{tabular}", ""]
        return "\n".join(header + body)


def render_html(parts: Iterable[str | Table]) -> str:
    """Return paragraphs and tables as an HTML fragment, for display in a notebook."""
    return "\n".join(
        part.to_html() if isinstance(part, Table) else f"<p>{html.escape(part)}</p>"
        for part in parts
        if part
    )
