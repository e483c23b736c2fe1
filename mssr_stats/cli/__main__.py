"""`python -m mssr_stats.cli` is the `mssr` command."""

import sys

from . import main

if __name__ == "__main__":
    sys.exit(main())
