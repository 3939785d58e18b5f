"""Compares a policy with what the built kernel's own files say, through other people's tools."""

import re
import subprocess


def _run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def modules(kernel):
    """Return each built module's path by its name."""
    return {path.stem.replace("-", "_"): path for path in kernel.rglob("*.ko")}


def called_imports(module):
    """Return the symbols that `llvm-nm -u` lists and that a call or a jump goes to."""
    branches = re.findall(r"R_X86_64_PLT32\s+(\w+)", _run("llvm-objdump-19", "-r", module))
    return set(_run("llvm-nm-19", "-uj", module).split()).intersection(branches)


def ungated_imports(kernel, policy):
    """Return the called imports that have no gate, and how many there are in all."""
    gates = {(gate["source"], gate["function"]) for gate in policy.query("gates")}
    calls = {(name, f) for name, path in modules(kernel).items() for f in called_imports(path)}
    return sorted(calls - gates), len(calls)


_MEMBER = re.compile(
    r"(?:\(\*(\w+)\)\(.*\)|(\w*)(?:\[\w*\])*(?::(\d+))?);\s*/\*\s*(\d+)(?::\s*(\d+))?\s+(\d+) \*/"
)
_NOISE = re.compile(r"/\* typedef [^*]*\*/| __attribute__\(\([\w()]*\)\)")


def dwarf_fields(binary):
    """Return the first bit and the width of each struct's members at any depth, from pahole."""
    text = _run("pahole", "--expand_types", "--rel_offset", "-F", "dwarf", binary)
    structs, stack = {}, []
    for line in map(str.strip, _NOISE.sub("", text).splitlines()):
        if line.endswith("{"):
            stack.append({} if stack else structs.setdefault(line[:-2], {}))
            continue
        inner = stack.pop() if line.startswith("}") else {}
        if stack and (member := _MEMBER.search(line)):
            pointer, name, width, offset, bit, size = member.groups()
            first, prefix = 8 * int(offset) + int(bit or 0), name and f"{name}."
            stack[-1][pointer or name] = (first, int(width or 8 * int(size)))
            stack[-1] |= {prefix + path: (first + at, n) for path, (at, n) in inner.items()}
    return structs
