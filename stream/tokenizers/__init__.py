"""Tokenizers: vocabularies of cells and of locations."""

from trajfeed.stream.tokenizers.cell_tokenizer import CellTokenizer
from trajfeed.stream.tokenizers.cells import Cells
from trajfeed.stream.tokenizers.grid_tokenizer import GridTokenizer
from trajfeed.stream.tokenizers.loc_seq_tokenizer import LocSeqTokenizer
from trajfeed.stream.tokenizers.worldwide.geohash import GeohashTokenizer
from trajfeed.stream.tokenizers.worldwide.h3_cells import H3Tokenizer
from trajfeed.stream.tokenizers.worldwide.quadtree import QuadtreeTokenizer

__all__ = [
    "CellTokenizer",
    "Cells",
    "GeohashTokenizer",
    "GridTokenizer",
    "H3Tokenizer",
    "LocSeqTokenizer",
    "QuadtreeTokenizer",
]
