"""Numbers as people say them."""

import math


def size_in_words(size: float) -> str:
    if size >= 999.5e6:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{max(1, size / 1e3):.0f} kB"


def count_in_short(count: int) -> str:
    """Such as 512, 1.2k, 135M or 8B."""
    for unit, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= unit * 0.9995:
            scaled = count / unit
            return f"{scaled:.{0 if scaled >= 10 else 1}f}".removesuffix(".0") + letter
    return str(count)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def memory_in_words(size: float) -> str:
    """In the binary units in which memory is sold, so that a 16 GB card has 16 GB."""
    if size >= 1000 * 2**20:
        return f"{size / 2**30:.1f}".removesuffix(".0") + " GB"
    return f"{math.ceil(size / 2**20)} MB"


def context_in_short(tokens: int) -> str:
    """People call 8,192 and 32,768 tokens 8k and 32k."""
    return f"{tokens // 1024}k" if tokens and tokens % 1024 == 0 else count_in_short(tokens)


def speed_in_words(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 10 else 1}f} tok/s"
