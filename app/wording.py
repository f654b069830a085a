"""Numbers as people say them."""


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
