"""What the extractor says of one file.

Rows refer to each other by their index in the file's tables. `NONE` stands for no index, and
for a size that is not fixed. Offsets and sizes are in bytes.
"""

from .effects import *  # noqa: F403
from .elf import *  # noqa: F403
from .flows import *  # noqa: F403
from .names import *  # noqa: F403
