"""What an argument's name suggests, for making up values that no program has shown."""

import functools
import re

_MEANINGS = {
    "offsets": r"offsets?|indptr|rowptr|ptr|cu_seqlens|cumsum|offset_dim",
    "lengths": r"lengths?|lens|seqlens|counts|repeats",
    "order": r"permute|perm|permutation|order",
    "indices": r"index|indices|idx|ids?|targets?|labels?|rows?|cols?|positions?|batch",
    "mask": r"mask|condition",
    "dim": r"dims?\d?|axis|axes",
    "padding": r"pad|padding|start|begin",
    "step": r"strides?|dilation|step|groups",
}


@functools.cache
def meaning_of(name: str) -> str:
    """One of the keys above, or nothing."""
    return next(
        (m for m, words in _MEANINGS.items() if re.search(rf"(^|_)({words})($|_)", name.lower())),
        "",
    )
