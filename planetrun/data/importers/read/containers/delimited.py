"""Reads CSV files as people and spreadsheets save them, into a column of numbers or text each."""

import collections
import csv
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planetrun.data.episode import BadEpisode

_DELIMITERS = "\t;|, "
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_WITH_COMMA = r"^[-+]?\d*,\d+(e[-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_HEAD_LINES = 100


class _Header(NamedTuple):
    delimiter: str
    line: int  # Counted from 1.
    names: list[str]


def columns(path: Path, unread: Any) -> dict[str, np.ndarray]:
    """`unread(names)` gives the columns that need not hold anything usable."""
    import pyarrow
    import pyarrow.compute as compute

    try:
        header = _find_header(path)
        cells = _read_cells(path, header)
    except (UnicodeDecodeError, csv.Error, pyarrow.ArrowException) as error:
        reason = str(error).splitlines()[0][:200]
        raise BadEpisode(path, f"it is not a table in UTF-8 ({reason}). Save it as one.") from None
    skipped = unread(header.names)
    used = {name: compute.utf8_lower(x) for name, x in cells.items() if name not in skipped}
    comma = _has_decimal_commas(path, header, used)
    found = dict.fromkeys(cells, np.full(len(next(iter(cells.values()))), ""))
    for name, values in used.items():
        numbers = _numbers(path, name, values, comma)
        found[name] = np.array(cells[name].to_pylist(), str) if numbers is None else numbers
    return found


def _is_number(cell: str) -> bool:
    return bool(re.match(r"\s*\[?\s*[-+\u2212]?[.,]?\d[^a-df-z]*$", cell, re.IGNORECASE))


def _find_header(path: Path) -> _Header:
    """The row of names, below any titles and above the first row of numbers."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(2**20), ""), _HEAD_LINES))
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ")
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
        widths = collections.Counter(len(row) for _, row in rows if any(map(_is_number, row)))
        width = max(widths, key=widths.__getitem__, default=0)
        if width < 2:
            continue
        found: list[_Header] = []
        for line, row in rows:
            row = row[1:] if row[0] == "#" and delimiter == " " else row
            filled = [cell for cell in row if cell.strip()]
            if len(row) < width - 1 or len(filled) <= max(1, width / 2):
                continue
            if 2 * sum(map(_is_number, filled)) >= len(filled):
                if found or len(row) == width:
                    break
            elif len(row) <= width:
                found.append(_Header(delimiter, line, [cell.strip().lstrip("# ") for cell in row]))
        if len(found) == 1:
            return found[0]
        if found:
            raise BadEpisode(
                path,
                f"lines {found[0].line} and {found[1].line} could both be its header. Keep one row "
                "of names above the numbers.",
            )
    raise BadEpisode(path, "it has no row of column names above rows of numbers. Add one.")


def _read_cells(path: Path, header: _Header) -> dict[str, Any]:
    """Each column as trimmed text, without blank rows or repeats of the header."""
    import pyarrow
    import pyarrow.compute as compute

    counts = collections.Counter(filter(None, header.names))
    if twice := [name for name, count in counts.items() if count > 1]:
        raise BadEpisode(path, f"two of its columns are named '{twice[0]}'. Rename one.")
    width, batches, rows = len(header.names), list[list[Any]](), list[list[str]]()

    def flush() -> None:
        batches.append([pyarrow.array(x, pyarrow.string()) for x in zip(*rows, strict=True)])
        rows.clear()

    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True)
        for row in reader:
            if reader.line_num <= header.line or not "".join(row).strip():
                continue
            # A comment, unless it is a full row that starts with a spreadsheet's #N/A or #REF!.
            if row[0][:1] == "#" and (len(row) != width or not any(map(_is_number, row))):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip() or any(header.names[len(row) :]):
                    raise BadEpisode(
                        path,
                        f"line {reader.line_num} has {len(row)} cells, but the header has {width}. "
                        "Complete or delete that line.",
                    )
                row = (row + [""] * width)[:width]
            if row[-1].strip() != header.names[-1] or [x.strip() for x in row] != header.names:
                rows.append(row)
            if len(rows) * width > 2**18:
                flush()
    if rows:
        flush()
    if not batches:
        raise BadEpisode(path, "it has no rows.")
    cells = {}
    for number, name in enumerate(header.names):
        values = compute.utf8_trim_whitespace(pyarrow.chunked_array([x[number] for x in batches]))
        if name or (number == 0 and "index" not in counts and _any(values, ".")):
            cells[name or "index"] = values  # pandas gives its index no name.
        elif number and _any(values, "."):
            raise BadEpisode(path, f"column {number + 1} has values, but no name. Give it one.")
    return cells


def _matching(values: Any, pattern: str) -> np.ndarray:
    import pyarrow.compute as compute

    return np.asarray(compute.match_substring_regex(values, pattern))


def _any(values: Any, pattern: str) -> bool:
    return bool(_matching(values, pattern).any())


def _has_decimal_commas(path: Path, header: _Header, cells: dict[str, Any]) -> bool:
    commas = {name: x.filter(_matching(x, _WITH_COMMA)) for name, x in cells.items()}
    if not (name := next((name for name in commas if len(commas[name])), None)):
        return False
    points = next((name for name, x in cells.items() if _any(x, r"^[-+]?\d*\.\d+$")), None)
    grouped = all(_matching(x, _GROUPED).all() for x in commas.values())
    if points or (grouped and header.delimiter != ";"):
        beside = f" beside decimal points in '{points}'" if points else ""
        raise BadEpisode(
            path,
            f"'{name}' holds {commas[name][0].as_py()}{beside}, so its comma may be a decimal one "
            "or may group thousands. Save the numbers with decimal points and without grouping.",
        )
    return True


def _numbers(path: Path, name: str, values: Any, comma: bool) -> np.ndarray | None:
    """A column's numbers, with NaN where a cell is empty. None if it holds text."""
    import pyarrow
    import pyarrow.compute as compute

    missing = np.asarray(compute.is_in(values, pyarrow.array(_MISSING)))
    if missing.all():
        return None
    if _matching(values, r"^[\[(][^a-df-z]*\d[^a-df-z]*[\])]$")[~missing].all():
        return _vectors(path, name, values.to_pylist(), missing)
    text = compute.if_else(missing, "nan", compute.replace_substring(values, "\u2212", "-"))
    text = compute.replace_substring_regex(text, r"^\+", "")
    text = compute.replace_substring(text, ",", ".") if comma else text
    if _any(text, f"^({'|'.join(_TRUTHS)})$"):
        for word, digit in _TRUTHS.items():
            text = compute.if_else(compute.equal(text, word), digit, text)
    valid = _matching(text, _NUMBER)
    if valid.all():
        whole = _matching(text, r"^-?\d{1,18}$").all()
        return np.asarray(text.cast(pyarrow.int64() if whole else pyarrow.float64()))
    if _matching(values, r"^\d{4}-\d\d-\d\d[ t]\d\d:\d\d[\d:.]*z?$").all():
        stamps = [cell.upper().removesuffix("Z") for cell in values.to_pylist()]
        return np.array(stamps, "datetime64[us]").astype(np.int64) / 1e6
    # Numbers in a spelling that is not understood must not pass for a column of text.
    numeric = _matching(
        values, r"^[-+(\x{2212}$€£]?\s*\d[\d.,'\s\x{a0}\x{202f}]*([%)-]|\s\pL{1,5})?$"
    )
    numeric &= ~_matching(values, r"^\d+\.\d+\.\d+$")
    if (valid | numeric)[~missing].mean() < 0.5:
        return None
    row = int(valid.argmin())
    raise BadEpisode(
        path,
        f"'{name}' holds '{values[row].as_py()}' in row {row}, which is not a plain number. "
        f"Correct it, or drop the column with --key '={name}'.",
    )


def _vectors(path: Path, name: str, cells: list[str], missing: np.ndarray) -> np.ndarray:
    """Cells such as `[0.1, 0.2]`, as Python and NumPy print them."""
    try:
        rows = [re.findall(r"[^\s,\[\]()]+", cell) for cell in itertools.compress(cells, ~missing)]
        there = np.array(rows, np.float64)
    except ValueError:
        raise BadEpisode(
            path,
            f"the lists in '{name}' differ in length or were shortened. Drop the column with "
            f"--key '={name}'.",
        ) from None
    values = np.full((len(cells), there.shape[1]), np.nan)
    values[~missing] = there
    return values
