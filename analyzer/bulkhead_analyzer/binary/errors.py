"""What the readers raise. They see only bytes, so their caller adds the file's name."""


class Unreadable(Exception):
    """The bytes are not what they should be. The message gives the cause."""
