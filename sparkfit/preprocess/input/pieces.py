"""Cut the input into pieces, one for each task."""

import sys
from dataclasses import dataclass
from itertools import pairwise

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.input.dataset import COMPRESSION
from sparkfit.preprocess.input.source import InputFile, Source

GZIP_RATIO = COMPRESSION["gzip"]


@dataclass(frozen=True)
class Piece:
    """A part of one file that a single task reads, like an input split in Spark.

    What `start` and `stop` mean depends on the file's encoding:

    - For plain text they are byte offsets, and the piece has the lines that start in that range.
    - For gzip they are multiplied by GZIP_RATIO to give offsets in the inflated text. The real
      ratio is unknown, so a file's last piece reads on to the end.
    - For Parquet they are the numbers of row groups.
    """

    file: InputFile
    start: int
    stop: int

    @staticmethod
    def whole(file: InputFile) -> "Piece":
        stop = len(file.layout.row_groups) if file.encoding == "parquet" else file.size
        return Piece(file, 0, stop)

    @property
    def text_range(self) -> tuple[int, int]:
        """The offsets in the text, inflated if it is gzip, between which its rows start."""
        if self.file.encoding != "gzip":
            return self.start, self.stop
        stop = self.stop * GZIP_RATIO if self.stop < self.file.size else sys.maxsize
        return self.start * GZIP_RATIO, stop

    @property
    def text_bytes(self) -> int:
        """Roughly its size as text."""
        layout = self.file.layout
        if self.file.encoding == "parquet":
            return sum(layout.row_groups[self.start : self.stop]) * layout.row_bytes
        return (self.stop - self.start) * (GZIP_RATIO if self.file.encoding == "gzip" else 1)


def pieces(source: Source, piece_bytes: int, gzip_pieces: int = 1) -> list[Piece]:
    """Cut the input, in order, into pieces of about `piece_bytes` of text.

    A gzip file is cut into at most `gzip_pieces`, because the task for each piece must inflate
    everything that comes before it.
    """
    result = []
    for file in source.files:
        if file.encoding == "parquet":
            cuts: list[int] = []
            size = 0
            for group, rows in enumerate(file.layout.row_groups):
                if size + rows * file.layout.row_bytes > piece_bytes or not cuts:
                    cuts.append(group)
                    size = 0
                size += rows * file.layout.row_bytes
            cuts.append(len(file.layout.row_groups))
        else:
            count = ceil_div(file.size, piece_bytes)
            if file.encoding == "gzip":
                count = min(gzip_pieces, ceil_div(file.size * GZIP_RATIO, piece_bytes))
            cuts = [file.size * n // count for n in range(count + 1)]
        result += [Piece(file, start, stop) for start, stop in pairwise(cuts)]
    return result
