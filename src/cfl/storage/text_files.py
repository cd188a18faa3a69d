"""Line-aligned text files."""

import hashlib
import lzma
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import fsspec
from fsspec.utils import infer_compression

from cfl.errors import CflError, first_line, without_secrets
from cfl.records import Location
from cfl.storage.in_memory import InMemory, InMemoryTexts
from cfl.texts import canonical

MAX_LINE_CHARACTERS = 1_000_000


class WrongEncoding(CflError):
    pass


@contextmanager
def open_text(path: Location, encoding: str = "utf-8-sig", newline: str = "\n") -> Iterator[TextIO]:
    """Open a plain or compressed file, turning failures to read it into messages."""
    try:
        with fsspec.open(
            os.fspath(path),
            "rt",
            compression=infer_compression(without_secrets(os.fspath(path))),
            encoding=encoding,
            newline=newline,
            expand=False,
        ) as stream:
            yield stream
    except FileNotFoundError:
        raise CflError(f"{path}: no such file.") from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise CflError(f"{error}.") from None
    except UnicodeError as error:
        name = encoding.removesuffix("-sig").upper()
        raise WrongEncoding(f"{path} is not {name} text ({error}). Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CflError(f"{path} cannot be read: {first_line(error)}") from None


def read_bytes(path: Location) -> bytes:
    """Return the whole content of a plain or compressed file, or raise a message."""
    compression = infer_compression(without_secrets(os.fspath(path)))
    try:
        with fsspec.open(os.fspath(path), "rb", compression=compression, expand=False) as stream:
            return bytes(stream.read())
    except FileNotFoundError:
        raise CflError(f"{path}: no such file.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise CflError(f"{path} cannot be read: {first_line(error)}") from None


def next_line(stream: TextIO) -> str:
    """Read a line. One that is over the limit is cut short, but stays over the limit."""
    return stream.readline(MAX_LINE_CHARACTERS + 2)


def bounded_lines(stream: TextIO, path: Location, first: int = 1) -> Iterator[str]:
    """Yield lines with their endings, refusing an over-long one before it is read in full.

    Messages name the `path`, and count the lines from `first`.
    """
    for number, line in enumerate(iter(partial(next_line, stream), ""), first):
        if len(line) > MAX_LINE_CHARACTERS and len(line.rstrip("\r\n")) > MAX_LINE_CHARACTERS:
            raise CflError(
                f"{path}, line {number}: longer than the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters. Is this the right file?"
            )
        if "\0" in line:
            raise WrongEncoding(f"{path}, line {number}: holds a NUL byte. Save it as UTF-8 text.")
        yield line


def iter_lines(path: Location) -> Iterator[str]:
    """Yield a file's lines without their endings.

    Only a line feed ends a line, so U+2028, U+0085 and a stray CR leave files aligned.
    """
    if isinstance(path, InMemoryTexts):
        yield from path.texts
        return
    with open_text(path) as stream:
        for number, line in enumerate(bounded_lines(stream, path), 1):
            text = line.rstrip("\r\n")
            if number == 1 and "\r" in text and not line.endswith("\n"):
                raise CflError(f"{path}: lines end in a lone CR. Save it with LF or CRLF endings.")
            yield text


def single_line(text: str) -> str:
    """Replace a text's line breaks by spaces, so that it fits one line of an aligned file."""
    return text.replace("\r\n", " ").replace("\n", " ").replace("\r", " ")


def line_key(text: str) -> str:
    """Give a key that is equal for a text and for the line of a file that stands for it."""
    return canonical(single_line(text))


def as_lines(texts: Iterable[str]) -> bytes:
    """Encode the texts as a UTF-8 file with one line for each."""
    return "".join(single_line(text) + "\n" for text in texts).encode()


def file_digest(path: Location) -> str:
    """Give the SHA-256 of a file's content, refusing a pipe, which could not be read again."""
    if isinstance(path, InMemory):
        return path.digest
    if Path(path).exists() and not Path(path).is_file():
        raise CflError(f"{path} is a folder or a pipe. This command needs a file to read twice.")
    try:
        with fsspec.open(os.fspath(path), "rb", expand=False) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except FileNotFoundError:
        raise CflError(f"{path}: no such file.") from None
