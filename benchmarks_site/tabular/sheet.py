"""A workbook's sheet, as text that every reader of tables takes."""

# In place of a line break inside a cell, so that each line is one row.
LINE_BREAK = "\u2028"
NOT_CALCULATED = "#UNCALCULATED!"
# What a spreadsheet shows, and saves, where a formula fails.
ERRORS = frozenset(
    {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!"}
)


class Sheet(str):
    """Line n is row n, with tabs between its cells and no quoting. Columns count from 0."""

    # For each row, a bit for each column that holds a number or an error, and not text.
    typed: dict[int, int]
    # For a row where cells are merged downwards: each one's column, and its last row.
    merged: dict[int, list[tuple[int, int]]]
