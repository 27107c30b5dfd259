"""The kinds of metric. To add one, write its module and list it here."""

from hushgram_common.kinds.base import Kind, Reading
from hushgram_common.kinds.buckets import Buckets
from hushgram_common.kinds.category import Category
from hushgram_common.kinds.counts import Counts
from hushgram_common.kinds.flag import Flag
from hushgram_common.kinds.label_set import LabelSet
from hushgram_common.kinds.mean import Mean
from hushgram_common.kinds.text import Text

__all__ = ["KINDS", "Kind", "Reading"]

KINDS: dict[str, type[Kind]] = {
    kind.name: kind for kind in (Flag, Category, Buckets, Mean, LabelSet, Counts, Text)
}
