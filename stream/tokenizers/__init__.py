"""Tokenizers: vocabularies of cells and of locations."""

from trajfeed.stream.tokenizers.cell_tokenizer import CellTokenizer
from trajfeed.stream.tokenizers.cells import Cells
from trajfeed.stream.tokenizers.grid_tokenizer import GridTokenizer
from trajfeed.stream.tokenizers.loc_seq_tokenizer import LocSeqTokenizer

__all__ = ["CellTokenizer", "Cells", "GridTokenizer", "LocSeqTokenizer"]
