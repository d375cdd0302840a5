"""`python -m elbowroom`."""

import sys

from elbowroom._cli import main

if __name__ == "__main__":
    sys.exit(main())
