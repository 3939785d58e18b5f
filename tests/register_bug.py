"""CVE-2022-1015, and the rule against it.

The bug: `nft_parse_register` took any register number, and `reg * 4 + len` wrapped in the test
that should have kept it inside the register file.
"""

import re

FUNCTION, VALUE = "nft_parse_register_load", "be32(arg1+4)"
REGISTERS = ((0, 4), (8, 23))
RULE = f"""
[[check]]
function = "{FUNCTION}"
value = "{VALUE}"
ranges = [[0, 4], [8, 23]]
error = "ERANGE"
"""


def undo_fix(text):
    """Let the last case of `nft_parse_register` take every other number, as it did before."""
    start = text.index("static int nft_parse_register(")
    end = text.index("\n}\n", start)
    body, dropped = re.subn(r"default:\s*return -ERANGE;", "", text[start:end])
    body, widened = re.subn(r"case NFT_REG32_00\s*\.\.\.\s*NFT_REG32_15:", "default:", body)
    # A later check, of which registers have been written, catches the same numbers.
    later = r"\tnext_register = DIV_ROUND_UP(?s:.*?)return -ENODATA;"
    rest, cut = re.subn(later, "", text[end:])
    assert (dropped, widened, cut) == (1, 1, 1)
    return text[:start] + body + rest
