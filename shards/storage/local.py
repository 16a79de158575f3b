"""Local files that appear whole or not at all, and stay after a power cut."""

import contextlib
import errno
import os
import secrets


def write_atomically(path: str, data: bytes, *, exclusive: bool) -> None:
    """Write `data` to `path`. With `exclusive`, raise FileExistsError rather than replace."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    scratch = f"{path}.{secrets.token_hex(8)}.tmp"
    try:
        with open(scratch, "xb") as file:
            file.write(data)
        move_into_place(scratch, path, exclusive=exclusive)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(scratch)


def move_into_place(scratch: str, path: str, *, exclusive: bool = False) -> None:
    """Give the finished file `scratch` its name, once its bytes are on the disk."""
    _flush(scratch)
    try:
        (os.link if exclusive else os.replace)(scratch, path)
    except OSError as error:
        if exclusive and error.errno in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP):
            raise OSError("its filesystem has no hard links, which publishing needs") from None
        raise
    with contextlib.suppress(OSError):  # some filesystems cannot flush a folder
        _flush(os.path.dirname(path))


def read_range(path: str, offset: int, size: int) -> bytes:
    """Up to `size` bytes from `offset`, allocating no more than the file holds."""
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(max(0, min(size, os.fstat(file.fileno()).st_size - offset)))


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
