"""Table sources: delimited text, worksheets, files of records and frames, each read as rows of cells."""

import csv
import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from glimpse_gym.data.readers.tables.records import RECORD_SUFFIXES, read_records, read_text
from glimpse_gym.errors import GlimpseError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")  # EyeLink's Data Viewer saves text as .xls
SEPARATORS = ",;\t|"
PREVIEW_LINE_COUNT = 200
FRAME_CHUNK_ROWS = 2048
MAX_CELL_LENGTH = 2**31 - 1
MAX_WORKBOOK_BYTES = 10**9
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True, eq=False)
class DelimitedFile:
    """Delimited text whose separator is still to be detected. `name` identifies it in errors."""

    name: str
    content: str
    sheet_name: str = ""
    row_unit = "line"

    def preview_rows(self, separator: str = "") -> Iterator[tuple[int, str, list[str]]]:
        """Yield (line number, separator, cells) for the first `PREVIEW_LINE_COUNT` lines.

        Without `separator`, a line is yielded once for each of the `SEPARATORS` that it contains. A line
        that contains none is split at spaces.
        """
        for line, text in enumerate(islice(_iter_lines(self.content[:2_000_000]), PREVIEW_LINE_COUNT), 1):
            for delimiter in separator or [mark for mark in SEPARATORS if mark in text] or " ":
                reader = csv.reader([text[:100_000]], delimiter=delimiter, skipinitialspace=True)
                yield line, delimiter, next(reader, [])

    def iter_rows(self, header_line: int, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
        """Yield (line number, cells) for each row below a header of `width` columns."""
        reader = csv.reader(
            islice(_iter_lines(self.content), header_line, None), delimiter=separator, skipinitialspace=True
        )
        line = header_line + 1
        previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)  # a cell may hold an image in base64
        try:
            for row in reader:
                end_line = header_line + reader.line_num
                # A quoted cell may contain a line break, but not complete rows, unless it is a printed list.
                if end_line > line and any(
                    text.count(separator) >= width - 1
                    for cell in row
                    if not cell.startswith("[")
                    for text in cell.split("\n")[1:]
                ):
                    raise csv.Error
                yield line, row
                line = end_line + 1
        except csv.Error:
            raise GlimpseError(f"{self.name}, line {line}: a quote is never closed.") from None
        finally:
            csv.field_size_limit(previous_limit)


@dataclass(frozen=True, eq=False)
class CellGrid:
    """A worksheet, a frame or a list of records, with the interface of `DelimitedFile`.

    Its separator is "", and its line numbers are row numbers from 1. The header of records is number 0.
    `iter_cells` converts the values to strings on demand, because a string per cell takes several times the
    memory of the values.
    """

    name: str
    iter_cells: Callable[[], Iterator[list[str]]]
    sheet_name: str = ""
    row_unit: str = "line"

    def preview_rows(self, separator: str = "") -> Iterator[tuple[int, str, list[str]]]:
        return ((line, "", row) for line, row in islice(self._enumerate_rows(), PREVIEW_LINE_COUNT))

    def iter_rows(self, header_line: int, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
        return ((line, row) for line, row in self._enumerate_rows() if line > header_line)

    def _enumerate_rows(self) -> Iterator[tuple[int, list[str]]]:
        return enumerate(self.iter_cells(), 0 if self.row_unit == "record" else 1)


type TableSource = DelimitedFile | CellGrid


def read_sources(path: Path) -> list[TableSource]:
    """Return one source for a text file, or one for each visible worksheet of a workbook."""
    if path.suffix.lower() in RECORD_SUFFIXES:
        return [_wrap_records(path)]
    if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth"):
        raise GlimpseError(
            f"{path} is a pickle, which is not read because loading one can run code. Save it as JSON or CSV."
        )
    if path.suffix.lower() == ".xlsx":
        return _read_worksheets(path) or [DelimitedFile(str(path), "")]
    if path.suffix.lower() == ".xls" and path.is_file() and path.read_bytes().startswith(XLS_SIGNATURE):
        raise GlimpseError(f"{path} is in Excel's legacy binary format. Save it as .xlsx or CSV.")
    if "\0" in (content := read_text(path)):
        raise GlimpseError(f"{path} is not a text file: it contains a NUL byte. Save it as CSV.")
    return [DelimitedFile(str(path), content)]


def wrap_frame(frame: Any) -> CellGrid:
    """Return a picklable source for a snapshot of a pandas frame."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise GlimpseError(f"Expected a file or a pandas DataFrame, got {type(frame).__name__}.")
    # The index is read too: it may hold image names, or show that the rows were sorted.
    if set(frame.index.names).isdisjoint(frame.columns):
        index_names = ["" if name is None else name for name in frame.index.names]
        frame = frame.reset_index(names=index_names, allow_duplicates=True)
    return CellGrid("The DataFrame", partial(_iter_frame_cells, frame.copy()))


def _iter_frame_cells(frame: Any) -> Iterator[list[str]]:
    yield from _format_cells(frame.columns.get_level_values(level) for level in range(frame.columns.nlevels))
    for start in range(0, len(frame), FRAME_CHUNK_ROWS):
        # Without the cast to object, integer categories would become "1.0" in a chunk with a missing value.
        columns = (
            column.astype(object) if column.dtype == "category" else column
            for _, column in frame.iloc[start : start + FRAME_CHUNK_ROWS].items()
        )
        cells = (column.astype(str).to_numpy(object, na_value="").tolist() for column in columns)
        yield from map(list, zip(*cells, strict=True))


def _wrap_records(path: Path) -> CellGrid:
    """A JSON object of scalars, such as the label of each image, becomes the columns `id` and `value`."""
    records = read_records(path)
    is_object = len(records) == 1 and path.suffix.lower() == ".json" and read_text(path).lstrip()[0] == "{"
    if is_object and not any(isinstance(value, list | dict) for value in records[0].values()):
        records = [{"id": key, "value": value} for key, value in records[0].items()]
    return CellGrid(str(path), partial(_iter_record_cells, records), row_unit="record")


def _iter_record_cells(records: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Yield the union of the records' keys, and then their values. A list or an object becomes JSON text."""
    yield (keys := list(dict.fromkeys(key for record in records for key in record)))
    yield from _format_cells(
        (
            json.dumps(value, default=str) if isinstance(value, list | dict) else value
            for value in map(record.get, keys)
        )
        for record in records
    )


def _format_cells(rows: Iterable[Iterable[object]]) -> Iterator[list[str]]:
    return (["" if value is None else str(value) for value in row] for row in rows)


def _read_worksheets(path: Path) -> list[TableSource]:
    import openpyxl

    sources = []
    try:
        # openpyxl warns about styles that it does not support.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_WORKBOOK_BYTES // 10**6:,} MB")
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # exporters often declare wrong dimensions
                if sheet.sheet_state == "visible" and any(rows := list(sheet.values)):
                    sources.append(_wrap_worksheet(f"{path}, sheet {sheet.title}", rows, sheet.title))
    except Exception as error:  # openpyxl raises many exception types for a corrupt file
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise GlimpseError(f"Cannot read the workbook {path}: {cause}. Save it as CSV.") from None
    return sources


def _wrap_worksheet(name: str, rows: Sequence[Sequence[object]], sheet_name: str) -> TableSource:
    if max(map(len, rows)) > 1:
        return CellGrid(name, partial(_format_cells, rows), sheet_name)
    # Excel puts each line of a text file in one cell if it does not recognise the separator.
    return DelimitedFile(name, "\n".join(map("".join, _format_cells(rows))), sheet_name)


def _iter_lines(content: str) -> Iterator[str]:
    # StringIO would take four bytes per character.
    return io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8", newline="")
