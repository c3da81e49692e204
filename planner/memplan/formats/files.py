"""Reading and writing whole files."""

import codecs
import io
import os
import stat
import sys
from pathlib import Path
from typing import IO

from memplan.formats import executorch
from memplan.formats.look_alikes import refuse_look_alike
from memplan.model.graph import Origin
from memplan.util.errors import InputError, OutputError, display_name
from memplan.util.large_files import LargeFile, Spliced, whole
from memplan.util.limits import MAX_FILE_BYTES
from memplan.util.units import format_size

_CHUNK = 1 << 18
_UNPACKED_AT_ONCE = 1 << 26  # more than this is first measured, so that a gzip bomb never fills the memory
_LEFT_ON_DISK = 1 << 24  # from this size, for a format that can be read in parts
_GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_origin(path: str | os.PathLike[str], *, is_temporary: bool = False) -> Origin:
    """The content of a file, or of standard input for "-", unpacked if it is gzipped."""
    try:
        if path == "-":
            data = _read_limited(sys.stdin.buffer)
        else:
            with Path(path).open("rb") as stream:
                status, start = os.fstat(stream.fileno()), stream.peek(1024)[:1024]
                if status.st_size >= _LEFT_ON_DISK and executorch.FORMAT.recognises(start) and not is_temporary:
                    large = LargeFile(Path(path).absolute(), status.st_size, status.st_mtime_ns)
                    return Origin(display_name(path), large.path, start, on_disk=large)
                if status.st_size > MAX_FILE_BYTES:
                    if not start.startswith(_GZIP_MAGIC):
                        refuse_look_alike(start)
                    raise _too_large("it holds")
                data = _read_limited(stream)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    return origin_of_bytes(display_name(path), data, None if path == "-" else Path(path).absolute())


def origin_of_bytes(name: str, data: bytes, path: Path | None = None) -> Origin:
    if len(data) > MAX_FILE_BYTES:
        raise _too_large("it holds")
    return Origin(name, path, _gunzip(data) if data.startswith(_GZIP_MAGIC) else data)


def _too_large(subject: str) -> InputError:
    return InputError(f"{subject} {format_size(MAX_FILE_BYTES + 1)} or more, which is past the limit")


def _read_limited(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        content.write(chunk)
        if content.tell() > MAX_FILE_BYTES:
            raise _too_large("it holds")
    return content.getvalue()


def _gunzip(packed: bytes) -> bytes:
    import gzip
    import zlib

    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
            if len(data := stream.read(_UNPACKED_AT_ONCE)) < _UNPACKED_AT_ONCE:
                return data
            while stream.read(_CHUNK):
                if stream.tell() > MAX_FILE_BYTES:
                    raise _too_large("it unpacks to")
            stream.seek(0)
            return _read_limited(stream)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is cut off or damaged: {error}") from None


def text_encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:64]
    if len(start) >= 8 and all(start[::2]) and not any(start[1::2]):
        return "utf-16-le"
    if len(start) >= 8 and all(start[1::2]) and not any(start[::2]):
        return "utf-16-be"
    return "utf-8"


def text_start(data: bytes, length: int = 1 << 20) -> str:
    return data[:length].decode(text_encoding(data), errors="replace")


def decode_text(data: bytes, fallback: str | None = None) -> str:
    encoding = text_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if fallback and encoding == "utf-8":
            return data.decode(fallback, errors="surrogateescape")
        raise InputError(
            f"byte {error.start} is not valid {encoding} ({error.reason}); the file is damaged, "
            "or needs to be saved as UTF-8"
        ) from None


def refuse_overwriting(target: Path, origin: Origin | None) -> None:
    if origin and origin.path and target.exists() and is_same_file(target, origin.path):
        raise OutputError(f"{target}: this is the input, which memplan never overwrites; name another file")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{folder}: the folder cannot be made: {error.strerror}") from None


def write_whole(target: Path, data: bytes | Spliced) -> None:
    """Whatever happens, `target` holds either what it held before or all of `data`."""
    if target.suffix.lower() == ".gz":
        data = _gzip(data)
    content = data if isinstance(data, Spliced) else Spliced([whole(data)])
    final = Path(os.path.realpath(target))
    temporary = final.with_name(f".memplan-{os.urandom(8).hex()}.tmp")
    try:
        if target.is_char_device() or target.is_fifo():  # such as /dev/null, which must not be replaced
            with target.open("wb") as stream:
                stream.writelines(content.chunks())
            return
        with temporary.open("xb") as stream:
            content.write_to(stream)
            stream.flush()
            # Waiting for the disk would double the time of a large copy. A new one has nothing to lose in a power
            # cut, and its header shows whether it is whole.
            if final.exists() or isinstance(data, bytes) or len(data) < _LEFT_ON_DISK:
                os.fsync(stream.fileno())
        if final.is_file():
            temporary.chmod(stat.S_IMODE(final.stat().st_mode))
        temporary.replace(final)
    except OSError as error:
        raise OutputError(f"{target}: cannot be written: {error.strerror}") from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def _gzip(data: bytes | Spliced) -> bytes:
    import gzip

    if isinstance(data, bytes):
        return gzip.compress(data, compresslevel=6, mtime=0)
    with gzip.GzipFile(fileobj=(packed := io.BytesIO()), mode="wb", compresslevel=6, mtime=0) as stream:
        stream.writelines(data.chunks())
    return packed.getvalue()


def is_same_file(one: str | Path, other: str | Path) -> bool:
    """Neither has to exist."""
    try:
        return Path(one).samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)
