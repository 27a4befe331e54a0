"""Tell the user's own source files from those that are installed."""

import os
import sysconfig
from functools import lru_cache

_NOT_THEIRS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    sysconfig.get_path("scripts") + os.sep,
    "<frozen ",
)


@lru_cache(maxsize=4096)
def is_users_file(path: str) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return bool(path) and not installed and not path.startswith(_NOT_THEIRS)
