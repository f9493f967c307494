"""Turns arrays, lists and pandas tables into arrays of finite numbers, or says what to fix."""

import re
import reprlib
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.engine import Node, read
from tinygrad_bp.engine.intake import as_array
from tinygrad_bp.errors import InputError, RangeError, ShapeError
from tinygrad_bp.nn.state import listed

_BLOCK = 1 << 20  # Elements searched at a time, so that no mask is as large as the data.
_FILL = "Drop such rows, as with df.dropna(), or fill them, as with df.fillna(...)."
_ENCODE = (
    "Turn features into numbers with pd.get_dummies(x), class names with pd.factorize(y)[0], and "
    "numbers held as text with pd.to_numeric, or leave the column out."
)
_EMPTY = "Leave out any column that has no number at all, such as a constant one once standardised."


class Table(NamedTuple):
    """One example in each row, with the names that messages need."""

    name: str
    array: Any
    index: Any = None
    columns: Any = None

    def place(self, row: int, *within: int) -> str:
        """An element's position, as the user would look it up."""
        place = f"row {row}"
        if self.index is not None and (label := self.index[row : row + 1].tolist()[0]) != row:
            place += f" (index {label!r})"
        if self.columns is not None and (within or len(self.columns) == 1):
            return f"{place}, column {self.columns[within[0] if within else 0]!r}"
        if len(within) == 1:
            return f"{place}, column {within[0]}"
        return f"{place}, position {within}" if within else place

    def first(self, is_bad: Any) -> tuple[Any, str] | None:
        """The first element for which `is_bad(array)` holds, and its place."""
        rows = max(1, _BLOCK // self.array[:1].size)
        for start in range(0, len(self.array), rows):
            block = self.array[start : start + rows]
            if (bad := is_bad(block)).any():
                row, *within = map(int, np.unravel_index(bad.argmax(), bad.shape))
                return block[row, *within], self.place(start + row, *within)
        return None


def table_of(data: Any, name: str, dtype: Any) -> Table:
    """`data` as a table whose numbers are finite in the model's `dtype`. It copies if it must."""
    if isinstance(data, Node):
        data = read(data)
    table = _from_pandas(data, name) if hasattr(data, "iloc") else _from_array(data, name)
    if not table.array.ndim or not table.array.size:
        raise ShapeError(f"{name} needs a row for each example, but has shape {table.array.shape}.")
    # Batches are whole rows, so those must lie together in memory.
    table = table._replace(array=np.require(table.array, requirements=["C", "A"]))
    if table.array.dtype.kind == "f":
        _check_finite(table, dtype)
    return table


def _check_finite(table: Table, dtype: Any) -> None:
    largest = np.finfo(dtype).max
    with np.errstate(all="ignore"):
        if np.sqrt(np.vdot(table.array, table.array)) <= largest:  # One pass clears most data.
            return
        found = table.first(lambda block: ~(np.abs(block) <= largest))
    if found and np.isnan(found[0]):
        fix = _EMPTY if np.isnan(table.array).all(axis=0).any() else _FILL
        raise InputError(f"{table.name} has a missing value (NaN) in {found[1]}. {fix}")
    if found:
        raise RangeError(
            f"{table.name} has {found[0]} in {found[1]}, which is beyond the model's {dtype}. "
            "Drop the row, or rescale the column."
        )


def _from_array(data: Any, name: str) -> Table:
    if hasattr(data, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    try:
        return Table(name, as_array(data, name))
    except InputError:
        cells = Table(name, np.asarray(data, object))
        if cells.array.ndim and cells.array.size and (found := cells.first(_not_numbers)):
            fix = _ENCODE if isinstance(found[0], str) else _FILL
            raise InputError(
                f"{name} needs numbers, but has {reprlib.repr(found[0])} in {found[1]}. {fix}"
            ) from None
        raise


def _not_numbers(cells: Any) -> Any:
    return np.vectorize(lambda cell: not isinstance(cell, Number | np.bool_), [bool])(cells)


def _from_pandas(data: Any, name: str) -> Table:
    """Column by column: pandas itself would give an array of objects for mixed types."""
    is_frame = data.ndim == 2
    columns = list(data.items()) if is_frame else [(data.name, data)]
    if not columns or (len(columns) == 1 and re.search("[;\t].*[;\t]", str(columns[0][0]))):
        found = f"the one column {reprlib.repr(columns[0][0])}" if columns else "no columns"
        raise ShapeError(
            f"{name} has {found}. If the file's separator is not a comma, name it, as in "
            "pd.read_csv(path, sep=';')."
        )
    names = [label for label, _ in columns] if is_frame or data.name is not None else None
    table = Table(name, None, data.index, names)
    arrays, text, missing = [], [], []
    for position, (label, column) in enumerate(columns):
        if (gaps := column.isna().to_numpy()).any():
            place = table.place(int(gaps.argmax()), *[position] * is_frame)
            missing.append((label, f"{place}. {_EMPTY if gaps.all() else _FILL}"))
            column = column[~gaps]
        try:
            arrays.append(as_array(column.to_numpy(), name))
        except InputError:
            text.append((label, column))

    problems = []
    if text:
        label, column = text[0]
        where = f" in column{'s' * (len(text) > 1)} {listed(x for x, _ in text)}" * bool(names)
        problems.append(
            f"{name} has text or other non-numbers{where}, {_sample(column)}. {_ENCODE}"
        )
    if missing:
        where = f" in columns {listed(x for x, _ in missing)}" * (len(missing) > 1)
        problems.append(f"{name} has missing values{where}, as in {missing[0][1]}")
    if problems:
        raise InputError(" ".join(problems))
    if not is_frame:
        return table._replace(array=arrays[0])
    if len(set(data.dtypes)) == 1 and arrays[0].dtype == data.dtypes.iloc[0]:
        return table._replace(array=data.to_numpy())
    return table._replace(array=np.stack(arrays, axis=1))


def _sample(column: Any) -> str:
    """A cell worth showing: in a column of numbers with one "?", that one."""
    cells = column.tolist()
    odd = (cell for cell in cells if not str(cell).replace(".", "").lstrip("-").isdigit())
    return f"such as {reprlib.repr(next(odd, cells[0]))}" if cells else "and no numbers"
