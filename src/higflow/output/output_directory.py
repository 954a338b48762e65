"""An output directory whose files are committed together and replace only earlier results."""

import base64
import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from higflow._support.files import (
    FileType,
    PathLike,
    flush_to_disk,
    lock_output_directory,
    validate_target,
    write_file_atomically,
)
from higflow._support.provenance import collect_provenance
from higflow._support.storage import build_header
from higflow._support.text import escape_formula
from higflow.errors import InputError

FORMATS = ("parquet", "csv")
MAX_HEADER_BYTES = 1000
ROWS_PER_WRITE_BATCH = 65_536  # with Arrow's default of 1,024, call overhead exceeds encoding time
# A batch of this size is flushed in the background, so that the disk works while the next is built.
MIN_FLUSHED_BYTES = 2**20


class ResultLayout(NamedTuple):
    """The files that one kind of result can write to its output directory."""

    kind: str
    record: str  # the name of the JSON file that stores the settings and lists the other files
    first_columns: Mapping[str, Sequence[str]]  # by table name
    figure_names: Sequence[str] = ()


class ResultWriter:
    """Writes tables in batches to temporary files, which are renamed when `commits` closes."""

    def __init__(
        self, path: Path, file_format: str, file_type: FileType, commits: ExitStack
    ) -> None:
        self.path, self.file_format = path, file_format
        self.header: dict[str, object] = {}
        self.written_paths: list[Path] = []
        self.writer_stack = ExitStack()
        self._file_type, self._commits = file_type, commits
        self._writers: dict[str, pyarrow.csv.CSVWriter | pq.ParquetWriter] = {}
        self._table_paths: dict[str, Path] = {}
        self._flush_pool = self.writer_stack.enter_context(ThreadPoolExecutor(1))
        self.flushes: list[Future[None]] = []

    def add_file(self, name: str) -> Path:
        """Return the temporary path of the output file `name`."""
        self.written_paths.append(self.path / name)
        return self._commits.enter_context(write_file_atomically(self.path / name, self._file_type))

    def append_table(self, name: str, table: pa.Table) -> None:
        is_csv = self.file_format == "csv"
        if is_csv:
            table = pa.table(list(map(_escape_formulas, table.columns)), table.column_names)
        if name not in self._writers:
            open_writer = pyarrow.csv.CSVWriter if is_csv else _open_parquet_writer
            self._table_paths[name] = self.add_file(f"{name}.{self.file_format}")
            writer = open_writer(self._table_paths[name], table.schema)
            self._writers[name] = self.writer_stack.enter_context(writer)
        self._writers[name].write_table(table)
        if table.nbytes >= MIN_FLUSHED_BYTES:
            self.flushes.append(self._flush_pool.submit(flush_to_disk, self._table_paths[name]))


@contextmanager
def open_result_directory(
    directory: PathLike, layout: ResultLayout, file_format: str, overwrite: bool, settings: object
) -> Iterator[ResultWriter]:
    """Lock `directory`. If the block raises no exception, its files replace all earlier results."""
    directory = Path(directory).expanduser()
    if file_format not in FORMATS:
        raise InputError(f"file_format must be 'parquet' or 'csv', not {file_format!r}")
    if directory.is_file() or directory.suffix.lower()[1:] in FORMATS:
        raise InputError(f"{directory} must be a directory, because the results are several files")
    with lock_output_directory(directory):
        earlier_paths = _find_earlier_results(directory, layout)
        file_type = FileType(
            f"an earlier result listed in {layout.record}", earlier_paths.__contains__
        )
        table_names = (f"{name}.{file_format}" for name in layout.first_columns)
        targets = {directory / name for name in (layout.record, *table_names, *layout.figure_names)}
        for path in [*sorted(targets - earlier_paths), *sorted(earlier_paths)]:
            validate_target(path, file_type, overwrite)
        with ExitStack() as commits:
            record_path = commits.enter_context(
                write_file_atomically(directory / layout.record, file_type)
            )
            results = ResultWriter(directory, file_format, file_type, commits)
            with results.writer_stack:
                yield results
            for flush in results.flushes:
                flush.result()  # The operating system reports a write error to one flush only.
            # A lazy stream of flows reads its input files only inside the block.
            for path in earlier_paths:
                validate_target(path, file_type, overwrite)
            header = results.header | {
                "files": sorted(path.name for path in results.written_paths),
                "provenance": collect_provenance(settings),
            }
            record = build_header(layout.kind, header)
            record_path.write_text(json.dumps(record, indent=2, default=str))
        for path in earlier_paths - {*results.written_paths, directory / layout.record}:
            path.unlink(missing_ok=True)


def _find_earlier_results(directory: Path, layout: ResultLayout) -> set[Path]:
    """Return the record and the files that it lists, except tables with different columns."""
    try:
        record = json.loads((directory / layout.record).read_bytes())
        kind, listed_names = record["kind"], set(record["files"])
    except OSError, ValueError, LookupError, TypeError:
        return set()
    if kind != layout.kind:
        return set()
    table_names = {
        name
        for table, columns in layout.first_columns.items()
        for name in (f"{table}.{suffix}" for suffix in FORMATS)
        if _read_column_names(directory / name)[: len(columns)] == list(columns)
    }
    names = {layout.record} | (listed_names & {*table_names, *layout.figure_names})
    return {directory / name for name in names}


def _read_column_names(path: Path) -> list[str]:
    try:
        if path.suffix == ".parquet":
            return pq.read_schema(path).names
        with path.open(encoding="utf-8") as file:
            return next(csv.reader([file.readline(MAX_HEADER_BYTES)]))
    except OSError, ValueError, csv.Error:
        return []


def _open_parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Compress only the label columns, because computed floats do not compress."""
    label_names = [field.name for field in schema if not pa.types.is_floating(field.type)]
    writer = pq.ParquetWriter(
        path,
        schema,
        compression=dict.fromkeys(schema.names, "none") | dict.fromkeys(label_names, "snappy"),
        use_dictionary=[field.name for field in schema if pa.types.is_dictionary(field.type)],
        write_statistics=False,
        write_batch_size=ROWS_PER_WRITE_BATCH,
    )
    # Readers take column types from this schema, so they decode dictionary columns to strings.
    reader_schema = pa.schema(field.with_type(_get_value_type(field.type)) for field in schema)
    writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(reader_schema.serialize())})
    return writer


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _escape_formulas(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if _get_value_type(column.type) not in (pa.string(), pa.large_string()):
        return column
    encoded = pc.dictionary_encode(column).combine_chunks()
    escaped = [text and escape_formula(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(escaped, pa.string()).take(encoded.indices)
