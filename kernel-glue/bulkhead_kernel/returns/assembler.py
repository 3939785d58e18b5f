"""Stands in for `as`: `assembler.py CLANG ARGUMENT...` guards the returns, and has clang assemble.

No pass can name the address after a call, so this edits clang's assembly. The routines that it
calls are in the monitor's gates/returns.S. It runs for each file, and so imports nothing of ours.

Under the scope `all`, a caller passes the return address in %r11, so that the callee need not
believe the stack. Assembly and unguarded code pass none. So %rax vouches for %r11: it has the sum
of that, the caller's %rsp and VOUCHER.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import count

#: Any number that no code adds to its stack pointer.
VOUCHER = 0x5BD1E995

_COMMENT = re.compile(r"^# bulkhead (\w+) (.*)", re.MULTILINE)
_MARK = "# bulkhead guards this"
#: Padding for Linux to patch may come between the two lines.
_FUNCTION = re.compile(r"^\t\.type\t(.+),@function\n(?:.*\n)*?\1:.*\n", re.MULTILINE)
#: Without its own assembler, clang prints inline assembly as it is, between these.
_INLINE = re.compile(r"(^\t#APP\n(?:.*\n)*?\t#NO_APP\n)", re.MULTILINE)
#: The tracer's call has to come first.
_START = re.compile(
    r"^(?:[\w.$]+\$local:|\.Lfunc_begin\d+:|\t\.cfi_startproc|\tendbr64|\tcallq\t__fentry__).*\n",
    re.MULTILINE,
)
_CALL = re.compile(r"^(\tcs\n)?\tcallq?\t(?!__fentry__)([^#\n]*[^#\s]).*\n", re.MULTILINE)
_RETURN = re.compile(r"^(?:\tcs\n)?\t(?:retq|jmp\t__x86_return_thunk)\b.*\n", re.MULTILINE)
_TAIL_CALL = re.compile(r"^\tj\w+\t(?!\.L|\*|__x86_return_thunk)(\S+)", re.MULTILINE)
_THUNK = "__x86_indirect_thunk_"
_TAKE_PASSED = f"""\tsubq\t%r11, %rax
\tsubq\t%rsp, %rax
\tcmpq\t${VOUCHER + 8}, %rax
\tcmovneq\t(%rsp), %r11
"""


class _File:
    def __init__(self, text: str) -> None:
        said = _COMMENT.findall(text)
        bodies = (
            (found[1], found.end(), text.find("\n.Lfunc_end", found.end() - 1) + 1)
            for found in _FUNCTION.finditer(text)
        )
        #: Where each such function's code starts and ends.
        self.guarded = {
            name: (start, end) for name, start, end in bodies if _MARK in text[start:end]
        }
        if len(self.guarded) != text.count(_MARK):
            raise ValueError("the start or the end of a function to be guarded cannot be found")
        self.spared = {name for verb, name in said if verb == "spares"}
        self.passes = ("scope", "all") in said
        self.labels: Iterator[str] = (f".Lbulkhead_return{number}" for number in count())

    def call(self, found: re.Match[str], has_own_calls: bool) -> str:
        prefix, target = found[1] or "", found[2]
        if (name := target.partition("@")[0]) in self.spared:
            return found[0]
        moved, label = "", next(self.labels)
        if target.startswith(_THUNK):
            moved, target = f"\tmovq\t%{name.removeprefix(_THUNK)}, %r10\n", f"{_THUNK}r10"
        elif target.startswith("*") and re.search(r"%r(?:ax|11)", target):
            moved, target = f"\tmovq\t{target[1:]}, %r10\n", "*%r10"
        # An unguarded callee may keep both, and a call from inline assembly would pass them again.
        spoilt = "\txorl\t%r11d, %r11d\n" * (has_own_calls and name not in self.guarded)
        return (
            f"{moved}\tleaq\t{label}(%rip), %r11\n\tleaq\t{VOUCHER}(%rsp,%r11), %rax\n"
            f"{prefix}\tcallq\t{target}\n{label}:\n{spoilt}"
        )

    def entry(self, is_leaf: bool) -> str:
        if is_leaf:
            return _TAKE_PASSED if self.passes else "\tmovq\t(%rsp), %r11\n"
        label, routine = next(self.labels), "passed" if self.passes else "stacked"
        return f"\tleaq\t{label}(%rip), %r10\n\tcallq\tbulkhead_keep_{routine}\n{label}:\n"

    def function(self, name: str, body: str) -> str:
        parts = _INLINE.split(body)
        compiled, inline = "".join(parts[::2]), "".join(parts[1::2])
        if jump := _TAIL_CALL.search(compiled):
            raise ValueError(f"{name} ends in a jump to {jump[1]}, so its return cannot be guarded")
        has_own_calls = "call" in inline
        # A leaf holds the address in %r11 to its end, and so writes nothing.
        is_leaf = not (has_own_calls or _CALL.search(compiled) or "r11" in body)
        way_out = f"\tjmp\tbulkhead_return_{'held' if is_leaf else 'kept'}\n"
        for index in range(0, len(parts), 2):
            if self.passes:
                parts[index] = _CALL.sub(lambda c: self.call(c, has_own_calls), parts[index])
            parts[index] = _RETURN.sub(way_out, parts[index])
        if _RETURN.search(compiled):
            start = max((found.end() for found in _START.finditer(parts[0])), default=0)
            parts[0] = parts[0][:start] + self.entry(is_leaf) + parts[0][start:]
        return "".join(parts)


def guard(text: str) -> str:
    """Return clang's assembly with guards in the functions that the plugin has chosen."""
    file, pieces, done = _File(text), [], 0
    for name, (start, end) in file.guarded.items():
        pieces += [text[done:start], file.function(name, text[start:end])]
        done = end
    return "".join(pieces) + text[done:]


def main(clang: str, *arguments: str) -> int:
    """Clang gives options, `-o OBJECT SOURCE`, and a request for lines, which the text has."""
    split = arguments.index("-o")
    options, (output, source) = arguments[:split], arguments[split + 1 : split + 3]
    with open(source, encoding="latin-1", newline="") as file:
        text = file.read()
    try:
        text = guard(text)
    except ValueError as error:
        print(f"{output}: {error}", file=sys.stderr)
        return 1
    kept = (word for word in options if word not in ("--32", "--64"))
    flags = [part for word in kept for part in ("-Xassembler", word)]
    width = "-m32" if "--32" in options else "-m64"
    command = [clang, width, *flags, "-c", "-x", "assembler", "-", "-o", output]
    return subprocess.run(command, input=text.encode("latin-1"), check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
