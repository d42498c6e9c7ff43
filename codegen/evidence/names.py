"""What an argument's name suggests, for making up values that no program has shown."""

import functools
import re

_MEANINGS = {
    "offsets": r"offsets?|indptr|rowptr|ptr|cu_seqlens|cumsum",
    "lengths": r"lengths?|lens|seqlens|counts|repeats",
    "order": r"permute|perm|permutation|order",
    "indices": r"index|indices|idx|ids?|targets?|labels?|rows?|cols?|positions?|batch",
    "mask": r"mask|condition",
    "dim": r"dims?|axis|axes",
    "padding": r"pad|padding|start|begin",
    "mode": r"mode|type|dtype|policy|kind",
    "step": r"strides?|dilation|step|groups",
}
#: The meanings whose integers describe how another tensor is laid out, so they must fit it.
STRUCTURES = ("offsets", "lengths", "order")
#: The meanings of a tensor of integers that index or describe another one.
INDEXES = (*STRUCTURES, "indices")
INDEX_DTYPES = ("int64", "int32")
#: What may follow the word that says what a thing is, as in `offsets_list`, `dim0` and `pad_h`.
_QUALIFIER = r"(_list|_tensor|_[a-z]{1,2})?_?\d*"


@functools.cache
def meaning_of(name: str) -> str:
    """Returns the key of `_MEANINGS` that an argument's name suggests, or "".

    The last word decides: `row_scale` is a scale, and not a row index.
    """
    patterns = ((key, rf"(^|_)({words}){_QUALIFIER}$") for key, words in _MEANINGS.items())
    return next((key for key, pattern in patterns if re.search(pattern, name.lower())), "")
