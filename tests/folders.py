"""Gives a test a cache folder of its own that still shares what is slow to make."""

import sys


def share_cache(folder, test_cache, parts=("kernels", "devices")):
    folder.mkdir(exist_ok=True)
    for part in parts:
        (test_cache / part).mkdir(exist_ok=True)
        if sys.platform == "win32":
            import _winapi

            # Unlike a symbolic link, this needs no privilege.
            _winapi.CreateJunction(str(test_cache / part), str(folder / part))
        else:
            (folder / part).symlink_to(test_cache / part)
    return folder
