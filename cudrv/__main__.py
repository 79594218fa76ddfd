"""`python -m cudrv`."""

import sys

from cudrv.cli import main

if __name__ == "__main__":
    sys.exit(main())
