"""Parquet shards: a block is a row group."""

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from trajfeed.shards.formats.contract import EncodedBlock, ShardRanges
from trajfeed.shards.model.schema import COORDINATES, ColumnSpec


class ParquetFormat:
    mappable = False

    def writer(self, path: str, columns: Sequence[ColumnSpec]) -> "_Writer":
        return _Writer(path, columns)

    def locate(self, file: pa.Buffer) -> ShardRanges:
        size = int.from_bytes(file[-8:-4].to_pybytes(), "little") + 8
        metadata = self.parse_footer(file)
        blocks = []
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [group.column(i) for i in range(group.num_columns)]
            starts = [
                min(c.dictionary_page_offset or c.data_page_offset, c.data_page_offset or 2**63)
                for c in chunks
            ]
            end = max(s + c.total_compressed_size for s, c in zip(starts, chunks, strict=True))
            blocks.append((min(starts), end - min(starts)) if group.num_rows else (0, 0))
        return ShardRanges(blocks, (len(file) - size, size))

    def parse_footer(self, footer: pa.Buffer) -> pq.FileMetaData:
        return pq.ParquetFile(pa.BufferReader(footer)).metadata

    def schema(self, footer: pq.FileMetaData) -> pa.Schema:
        return footer.schema.to_arrow_schema()

    def decode(self, block: EncodedBlock, columns: Sequence[ColumnSpec]) -> pa.Table:
        coded = [_leaf(c) for c in columns if c.type == "string" and c.name != "id"]
        return _read(block, [column.name for column in columns], coded)

    def least_points(self, block: EncodedBlock) -> int:
        group = block.footer.row_group(block.group)
        values = max(group.column(i).num_values for i in range(group.num_columns))
        return int(values) // 2  # a list of pairs has two values a point

    def decode_foreign(self, block: EncodedBlock, names: Sequence[str]) -> pa.Table:
        return _read(block, list(names), [])


class _Writer:
    def __init__(self, path: str, columns: Sequence[ColumnSpec]) -> None:
        times = [_leaf(column) for column in columns if column.type == "timestamp"]
        self._path = path
        self._file = pa.OSFile(path, "wb")
        self._writer = pq.ParquetWriter(
            self._file,
            pa.schema([column.field for column in columns]),
            # Zstandard would save coordinates 3% of their size, for a sixth more time to decode.
            compression={_leaf(c): "snappy" if c.name in COORDINATES else "zstd" for c in columns},
            use_dictionary=[_leaf(c) for c in columns if c.type != "timestamp" and c.name != "id"],
            column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED") or None,
            write_statistics=False,  # rows are shuffled, so they would only swell the footer
            store_schema=False,
        )

    def add(self, block: pa.Table) -> None:
        self._writer.write_table(block, row_group_size=len(block))

    def close(self) -> ShardRanges:
        with self._file:
            self._writer.close()
        with pa.memory_map(self._path) as file:
            return ParquetFormat().locate(file.read_buffer())


class _BlockAsFile(io.RawIOBase):
    """One block's bytes, at the offsets that the footer knows them by."""

    def __init__(self, block: EncodedBlock) -> None:
        self._block = block
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        end = self._block.offset + len(self._block.data)
        self._position = offset + (0, self._position, end)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer:
        start = self._position - self._block.offset
        if start < 0:
            raise pa.ArrowInvalid("the footer points outside the block")
        piece = self._block.data[start : start + size]
        self._position += len(piece)
        return piece

    def read(self, size: int = -1) -> pa.Buffer:
        return self.read_buffer(size)


def _leaf(column: ColumnSpec) -> str:
    return f"{column.name}.list.element" if column.kind == "point" else column.name


def _read(block: EncodedBlock, names: list[str], coded: list[str]) -> pa.Table:
    # No threads and no pre-buffering: Arrow's own threads on a Python file can hang at exit.
    source = pa.PythonFile(_BlockAsFile(block), mode="r")
    file = pq.ParquetFile(source, metadata=block.footer, read_dictionary=coded, pre_buffer=False)
    return file.read_row_group(block.group, names, use_threads=False)
