"""Web addresses that users type."""

import re

_PLAIN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?(?:/[\w.~/-]*)?", re.I)
_UNSEEN_ON_THE_WAY = re.compile(
    r"https://|http://(?:localhost|127\.0\.0\.1|\[::1\])(?:[:/]|\Z)", re.I
)


def is_plain(address: str) -> bool:
    """It has no password, query or fragment."""
    return bool(_PLAIN.fullmatch(address))


def can_be_overheard(address: str) -> bool:
    return not _UNSEEN_ON_THE_WAY.match(address)
