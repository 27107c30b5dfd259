"""What is assumed of text before any is found: classes of bytes, and which follows which.

It knows UTF-8, and no language.
"""

import string

import numpy as np

EDGE = 256
"""The symbol before a string's first byte, and after its last."""
SYMBOLS = 257

_CLASSES = {
    "lower": string.ascii_lowercase.encode(),
    "upper": string.ascii_uppercase.encode(),
    "digit": string.digits.encode(),
    "joiner": b" ./-_:",
    "mark": bytes(set(string.punctuation.encode()) - set(b"./-_:")),
    "control": [*range(32), 127],
    "lead": range(0xC2, 0xF5),  # Of a character that takes several bytes,
    "trail": range(0x80, 0xC0),  # and the rest of it.
    "edge": [EDGE],
    "never": [0xC0, 0xC1, *range(0xF5, 0x100)],
}
# In thousandths, from the class of the row to that of the column. These are round guesses.
_FOLLOWS = np.array(
    [
        # lower upper digit joiner mark control lead trail edge never
        [770, 30, 25, 80, 10, 1, 4, 0, 80, 0],
        [430, 340, 60, 80, 15, 1, 4, 0, 70, 0],
        [110, 50, 480, 220, 35, 1, 4, 0, 100, 0],
        [460, 230, 200, 55, 25, 1, 14, 0, 15, 0],
        [280, 200, 160, 140, 100, 5, 15, 0, 100, 0],
        [200, 150, 100, 100, 200, 130, 20, 0, 100, 0],
        [0, 0, 0, 0, 0, 0, 0, 1000, 0, 0],
        [70, 10, 10, 50, 9, 1, 450, 340, 60, 0],
        [450, 330, 110, 35, 25, 2, 43, 0, 5, 0],
        [100] * 10,
    ]
)
_ALL_BUT_NEVER = 1e-9

CLASS_OF = np.zeros(SYMBOLS, np.intp)
for _number, _members in enumerate(_CLASSES.values()):
    CLASS_OF[list(_members)] = _number

CLASS_SIZE = np.bincount(CLASS_OF)[CLASS_OF]
CLASS_CHANCE = (_FOLLOWS / 1000 + _ALL_BUT_NEVER)[CLASS_OF][:, CLASS_OF]
"""The chance, after one symbol, of the class of another."""
