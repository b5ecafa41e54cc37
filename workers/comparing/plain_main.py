"""The process in which ``try`` runs plain pytest. It is no command for people."""

from __future__ import annotations

import os
import sys

import pytest

from .. import supervisor_link


def main() -> int:
    arguments = supervisor_link.connect(sys.argv[1:])
    sys.argv = ["pytest", *arguments]
    # As under `shardctl run`: a suite that is made for `python -m pytest` can be imported, and
    # the folder hides nothing that `pytest` would import.
    sys.path.append(os.getcwd())
    return int(pytest.main(arguments))


if __name__ == "__main__":
    sys.exit(main())
