"""`python -m drivers LINUX_TARBALL FOLDER` lays out the sample."""

import sys
from pathlib import Path

from . import SAMPLE, lay_out

lay_out(Path(sys.argv[1]), SAMPLE, Path(sys.argv[2]))
