"""`python -m mssr_stats.cli` is the `mssr` command."""

import sys

from mssr_stats.cli import main

if __name__ == "__main__":
    sys.exit(main())
