"""Decompresses every stream of an xz file."""

import io
import lzma
from typing import IO, Any

_READ_BYTES = 1 << 16


class XzStreams(io.RawIOBase):
    """lzma.open stops without an error at padding, or at a later stream whose start is damaged. This does not."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed = packed
        self._stream = lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = b""
        while not text:
            packed = b""
            if self._stream.eof:
                packed = self._after_padding(self._stream.unused_data)
                if not packed:
                    return 0
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input:
                packed = self._packed.read(_READ_BYTES)
                if not packed:
                    raise EOFError("it ends inside an xz stream")
            text = self._stream.decompress(packed, len(buffer))
        buffer[: len(text)] = text
        return len(text)

    def _after_padding(self, packed: bytes) -> bytes:
        """The next bytes that follow any zeros, or none at the end of the file."""
        while not packed.lstrip(b"\0"):
            packed = self._packed.read(_READ_BYTES)
            if not packed:
                break
        return packed.lstrip(b"\0")
