"""Runs the copy of the generator that these CMake files belong to."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from codegen.cli.main import main

    sys.exit(main())
