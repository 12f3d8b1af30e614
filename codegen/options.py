"""The choices that change what a program compiles to."""

from __future__ import annotations

import enum


class MathMode(enum.StrEnum):
    EXACT = "exact"
    # 16-bit intermediates stay float32, and FMA contraction and TF32 are allowed.
    FAST = "fast"
