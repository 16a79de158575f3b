"""A text file as chunks of UTF-8 with `\\n` line ends, however it was saved."""

import codecs
from collections.abc import Iterator
from typing import IO

import numpy as np

from trajfeed.shards.errors import DataError
from trajfeed.shards.sources.files import File
from trajfeed.shards.sources.limits import MAX_ROW_BYTES
from trajfeed.shards.units import format_size

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark begins it
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WESTERN = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _WESTERN[error.object[error.start]], error.start + 1


# Deciding byte by byte gives the same text however the file is cut into chunks.
codecs.register_error("trajfeed-latin-1", _as_western)


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file that begins with `head` is in one of them."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if len(head) >= 4 and head[:4].count(0) == 2 and head[0:4:2].count(0) != 1:
        return "utf-16-le" if head[0] else "utf-16-be"
    return None


def describe_encoding(file: File, encoding: str | None) -> str:
    with file.open() as stream:
        head = stream.read(1 << 16)
    if encoding := encoding or wide_encoding(head):
        return encoding.upper()
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "Latin-1"
    return "UTF-8"


def read_text(file: File, encoding: str | None, size: int) -> Iterator[tuple[bytes, int]]:
    """The file in pieces of about `size` bytes, cut anywhere, each with the bytes it stands for.

    Without an `encoding`, a file is UTF-16 or UTF-32 if it begins like one, and otherwise UTF-8,
    where any byte that is not valid is read as Latin-1 (Windows-1252).
    """
    with file.open() as stream:
        blocks = _blocks(stream, file, size)
        block = next(blocks, b"")
        encoding = encoding or (None if file.span else wide_encoding(block[:4]))
        decoder = codecs.getincrementaldecoder(encoding or "utf-8")(
            "strict" if encoding else "trajfeed-latin-1"
        )
        held, first = b"", True
        while block:
            following = next(blocks, b"")
            data = block
            if encoding or not block.isascii() or decoder.getstate()[0]:
                try:
                    data = decoder.decode(block, not following).encode(errors="replace")
                except UnicodeError as error:
                    raise DataError(
                        f"{file.name} is cut short, or is not {encoding} text ({error}). "
                        "Name its encoding with --encoding."
                    ) from None
                # Files that were joined leave their marks at the starts of lines.
                data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
                data = data.removeprefix(codecs.BOM_UTF8) if first else data
            data, held = held + data if held else data, b""
            if b"\r" in data:
                if following and data.endswith(b"\r"):
                    data, held = data[:-1], b"\r"
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield data, len(block)
            block, first = following, False


def read_lines(
    file: File, encoding: str | None, size: int, *, quoted: bool = False
) -> Iterator[tuple[bytes, int, int]]:
    """Chunks of whole lines, each with the number of its first line and the bytes it stands for.

    Only the file's last chunk may lack a final `\\n`. With `quoted`, a chunk does not end at a
    line break within double quotes.
    """
    pending: list[bytes] = []
    line, waiting, consumed = 1, 0, 0
    pieces = read_text(file, encoding, size)
    piece = next(pieces, None)
    while piece:
        (data, used), piece = piece, next(pieces, None)
        pending.append(data)
        consumed += used
        first_end = data.find(b"\n")
        if waiting + (len(data) if first_end < 0 else first_end) > MAX_ROW_BYTES:
            raise DataError(
                f"{file.name}, line {line}: the row is longer than the limit of "
                f"{format_size(MAX_ROW_BYTES)}. Check that the file has one row a line."
            )
        if piece and first_end < 0:
            waiting += len(data)
            continue
        data = b"".join(pending)
        end = _last_row_end(data, quoted) if piece else len(data)
        yield data[:end], line, consumed
        if piece:
            line += count_byte(data, b"\n", end)
            pending, waiting, consumed = [data[end:]], len(data) - end, 0


def count_byte(data: bytes, byte: bytes, end: int | None = None) -> int:
    if len(data) < 20_000:
        return data.count(byte, 0, end)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[:end] == ord(byte)))


def lines_before(file: File) -> int:
    """How many lines precede the span of `file`. This reads them all, so it is left to errors."""
    assert file.span
    left, lines = max(file.span[0] - 1, 0), int(file.span[0] > 0)
    with file.open() as stream:
        while left and (block := stream.read(min(left, 8 << 20))):
            left, lines = left - len(block), lines + count_byte(block, b"\n")
    return lines


def _blocks(stream: IO[bytes], file: File, size: int) -> Iterator[bytes]:
    if file.span is None:
        # Asking for far more than a small file holds costs more than reading it.
        block = stream.read(min(size, max(file.size + 1, 1 << 16)))
        while block:
            yield block
            block = stream.read(size) if len(block) != file.size else stream.read(1 << 16)
        return
    start, stop = file.span
    if start:
        stream.seek(start - 1)
        start += len(stream.readline()) - 1
    while start < stop and (block := stream.read(min(size, stop - start))):
        start += len(block)
        yield block + (stream.readline() if start >= stop and block[-1:] != b"\n" else b"")


def _last_row_end(data: bytes, quoted: bool) -> int:
    last = end = data.rfind(b"\n") + 1
    if not quoted or b'"' not in data:
        return last
    quotes = count_byte(data, b'"', end)
    for _ in range(1000):  # further back, an odd count is a stray quote and not an open field
        if quotes % 2 == 0:
            return end or last
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return last
