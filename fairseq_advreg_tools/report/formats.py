"""Renders tables as text, Markdown and LaTeX, escaping every cell for the format."""

import re
from collections.abc import Callable

from tabulate import tabulate

from fairseq_advreg_tools.report.tables import Table
from fairseq_advreg_tools.text.normalization import escape_unprintable

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # At the start of a row, LaTeX would parse these as an argument of the preceding line break.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


def render_text(table: Table) -> str:
    """Return the table for a terminal."""
    notes = tabulate([map(escape_unprintable, note) for note in table.notes.items()], tablefmt="plain")
    return "\n\n".join(
        filter(
            None, [escape_unprintable(table.title), _render_grid(table, escape_unprintable, "simple"), notes]
        )
    )


def render_markdown(table: Table) -> str:
    """Return a Markdown section: a heading, a pipe table and a list of notes."""
    # Inside a code span, only a backtick is special.
    notes = [
        f"- {_escape_markdown(name)}: `{escape_unprintable(text).replace('`', '')}`"
        for name, text in table.notes.items()
    ]
    grid = _render_grid(table, _escape_markdown, "pipe")
    return "\n\n".join(filter(None, [f"## {_escape_markdown(table.title)}", grid, "\n".join(notes)]))


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_unprintable(text))


def render_latex(table: Table) -> str:
    """Return a `table*` float that is scaled down to the line width. It needs booktabs and graphicx."""
    numeric_column_count = len(table.header) - table.text_column_count
    column_specification = "l" * table.text_column_count + "r" * numeric_column_count
    if not numeric_column_count:
        column_specification = column_specification[:-1] + r"p{0.65\linewidth}"
    header, *rows = (" & ".join(map(_escape_latex, cells)) + r" \\" for cells in (table.header, *table.rows))
    notes = [rf"\par{{\scriptsize {_escape_latex(': '.join(note))}}}" for note in table.notes.items()]
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape_latex(table.title)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{column_specification}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            *notes,
            r"\end{table*}",
        ]
    )


def _escape_latex(text: str) -> str:
    if re.fullmatch(r"[-+]\d+\.\d+", text):
        return f"${text}$"
    # Prevent the ligatures --, '' and ,, from being formed.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escape_unprintable(text).translate(_LATEX_ESCAPES))


def _render_grid(table: Table, escape: Callable[[str], str], table_format: str) -> str:
    alignment = ["left" if index < table.text_column_count else "right" for index in range(len(table.header))]
    header, *rows = ([escape(cell) for cell in cells] for cells in (table.header, *table.rows))
    return str(tabulate(rows, header, table_format, disable_numparse=True, colalign=alignment))
