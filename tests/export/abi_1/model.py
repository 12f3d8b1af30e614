"""What the stored header was exported from, with the signature in test_interface.py."""

import numpy as np


def lookup(table, indices, counts, gain, shift, offset):
    counts += 1
    rows = table[indices] * gain + offset
    return rows, {"any": (rows > 0).any(1), "size": len(indices) + shift}, np.float16(gain)
