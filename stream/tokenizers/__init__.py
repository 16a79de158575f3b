"""Tokenizers: vocabularies of grid cells and of locations."""

from trajfeed.stream.tokenizers.grid_tokenizer import GridTokenizer
from trajfeed.stream.tokenizers.loc_seq_tokenizer import LocSeqTokenizer

__all__ = ["GridTokenizer", "LocSeqTokenizer"]
