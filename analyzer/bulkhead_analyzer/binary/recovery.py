"""Runs angr or Ghidra on a module, each in a process of its own, and reads the answer."""

import importlib.util
import os
import re
import resource
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import msgspec

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process, scratch

from .. import knowledge
from .linked import Image, Linked
from .recovered import Failed, Recovered, Tool, Use
from .references import Reference, References

#: The CPU time that each process of a tool may take for one module.
_SECONDS = 3600
_HERE = Path(__file__).parent


@dataclass
class Findings:
    """A tool's answer, in the module's places."""

    references: list[Reference] = field(default_factory=list)
    labels: set[int] = field(default_factory=set)
    #: The relocations whose value is only compared, or called by the module itself.
    idle: set[int] = field(default_factory=set)
    uses: dict[int, list[Use]] = field(default_factory=lambda: defaultdict(list))


def _ghidra() -> Path:
    folder = os.environ.get("GHIDRA_INSTALL_DIR", "").strip()
    launcher = Path(folder, "support/analyzeHeadless").expanduser().absolute()
    if not folder or not launcher.is_file():
        cause = f"is {folder!r}, which has no support/analyzeHeadless" if folder else "is not set"
        raise BulkheadError(
            f"GHIDRA_INSTALL_DIR {cause}. Set it to the folder of a Ghidra release."
        )
    return launcher


def version(tool: Tool) -> str:
    """Return what the tool's answers depend on. Raises `BulkheadError` if it is not installed."""
    if tool == "ghidra":
        properties = _ghidra().parent.with_name("Ghidra") / "application.properties"
        found = (
            re.findall(rb"application\.(?:version|build\.date)=.*", properties.read_bytes())
            if properties.is_file()
            else []
        )
        return repr([found, (_HERE / "Recover.java").read_text()])
    if tool != "angr":
        raise BulkheadError(f"{tool!r} is no tool that recovers code. Choose 'angr' or 'ghidra'.")
    if not importlib.util.find_spec("angr"):
        raise BulkheadError("--recover angr needs angr. Run `pip install 'bulkhead-pks[binary]'`.")
    return metadata.version("angr")


def _command(tool: Tool, image: Image, folder: Path) -> list[str | Path]:
    if tool == "angr":
        (folder / "image").write_bytes(msgspec.msgpack.encode(image))
        return [sys.executable, "-P", "-m", f"{__package__}.angr_worker", "image", "answer"]
    (folder / "image").write_bytes(image.content)
    numbers = (image.code_end, image.stubs_end, *image.starts, *image.imports)
    (folder / "layout").write_text("\n".join(map(str, numbers)))
    # Ghidra splits `-scriptPath` at semicolons, and compiles all that it finds there.
    (folder / "Recover.java").write_bytes((_HERE / "Recover.java").read_bytes())
    return [
        *(
            _ghidra(),
            folder,
            "project",
            "-import",
            folder / "image",
            "-readOnly",
            "-max-cpu",
            "1",
        ),
        *("-processor", "x86:LE:64:default", "-cspec", "gcc"),
        *("-loader", "BinaryLoader", "-loader-baseAddr", f"{image.base:x}"),
        *("-scriptPath", folder),
        *("-preScript", "Recover.java", "prepare", folder / "layout"),
        *("-postScript", "Recover.java", "report", folder / "layout", folder / "answer"),
    ]


def _run(tool: Tool, image: Image) -> Recovered:
    # The user's own limit may be lower, and cannot be raised.
    own = resource.getrlimit(resource.RLIMIT_CPU)[0]
    limit = [] if 0 <= own <= _SECONDS else [str(process.find("prlimit")), f"--cpu={_SECONDS}"]
    with scratch.folder() as folder:
        with process.started(
            [*limit, *_command(tool, image, folder)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "0"},
        ) as child:
            said = child.communicate()[0]
        if child.returncode or not (folder / "answer").exists():
            scratch.check_room(folder)
            raise Failed(process.cause(said[-2000:].decode(errors="replace")))
        return msgspec.json.decode((folder / "answer").read_bytes(), type=Recovered)


def recover(tool: Tool, found: References, starts: set[int]) -> Findings:
    """Return what a tool finds, given the places where functions are known to start."""
    if not starts:
        return Findings()
    linked = Linked(found, starts)
    answer = _run(tool, linked.image)
    findings = Findings(labels=set(map(linked.place, answer.labels)))
    for use in sorted(answer.uses or ()):
        findings.uses[linked.place(use.address)].append(use)
    relocated = dict(found.values)
    for start, end, address in sorted(answer.references):
        target, span = (
            linked.place(address),
            range(linked.place(start), linked.place(start) + end - start),
        )
        origins = [origin for origin in span if relocated.get(origin) == target]
        if answer.uses is not None and target not in findings.uses:
            findings.idle.update(origins)
        # `_THIS_IP_` takes the address of the next instruction.
        elif not origins and address != end:
            findings.references.append(Reference(span.start, target))
    return findings


def describe(uses: list[Use]) -> tuple[str, bool]:
    """Say where a function's address goes, and whether that makes it an interrupt handler."""
    registrars = knowledge.INTERRUPT_REGISTRARS
    handlers = [use for use in uses if registrars.get(use.callee) == use.position]
    # A register may still hold the address at a later call, so a store says more.
    stores = [use for use in uses if use.kind == "stored"]
    for use in [*handlers, *stores, *(use for use in uses if use.kind == "passed")][:1]:
        if use.kind == "stored":
            return f"a pointer stored at run time, at offset {use.position}", False
        return f"arg{use.position} of {use.callee}", bool(handlers)
    return "", False
