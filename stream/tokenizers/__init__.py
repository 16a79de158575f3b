"""Tokenizers: vocabularies of grid cells and of locations."""

from trajfeed.stream.tokenizers.grid_tokenizer import GridTokenizer

__all__ = ["GridTokenizer"]
