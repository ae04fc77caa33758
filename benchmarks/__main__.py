"""``python -m benchmarks``, which ``make bench`` runs."""

import sys

from benchmarks.cli import main

if __name__ == "__main__":
    main(sys.argv[1:])
