"""The policy file: JSON with one row to a line, so that it also reads well in `git diff`."""

from typing import Any

import msgspec

from . import files, validate
from .errors import BulkheadError
from .model import FORMAT, VERSION, Policy

MAX_BYTES = 1024 * files.MIB

_ROWS_AT_ONCE = 256
#: The keys that mean nothing for each subject, and are not written.
_UNUSED = {
    "kernel": ("subject", "groups", "openings", "callbacks"),
    "program": ("backend", "user_keys", "core_pointers"),
}


class InvalidPolicyError(BulkheadError):
    """The file is a policy of a version that we read, but breaks the format's rules."""

    def __init__(self, path: files.StrPath, problems: list[str]) -> None:
        more = f" ({len(problems) - 1} more; `bulkhead check` lists them)" if problems[1:] else ""
        super().__init__(
            f"{path}: invalid policy: {problems[0]}{more}. Make it again with `bulkhead analyze`."
        )
        self.problems = problems


class _Header(msgspec.Struct):
    format: str
    version: int


def _encode(policy: Policy) -> bytearray:
    """A distribution's policy has hundreds of megabytes, so they are not copied about."""
    encoder, text = msgspec.json.Encoder(), bytearray(b"{\n")
    for name, value in msgspec.structs.asdict(policy).items():
        if name in _UNUSED[policy.subject]:
            continue
        text += b' "%s": ' % name.encode()
        if isinstance(value, tuple) and value:
            text += b"[\n  "
            for start in range(0, len(value), _ROWS_AT_ONCE):
                lines = encoder.encode_lines(value[start : start + _ROWS_AT_ONCE])
                text += lines.replace(b"\n", b",\n  ")
            text[-len(b",\n  ") :] = b"\n ]"
        else:
            text += encoder.encode(value)
        text += b",\n"
    text[-len(b",\n") :] = b"\n}\n"
    return text


def dumps(policy: Policy) -> bytes:
    """Return the file's bytes."""
    return bytes(_encode(policy))


def save(policy: Policy, path: files.StrPath) -> None:
    """Write the policy, whole or not at all."""
    files.write_bytes(path, _encode(policy))


def load(path: files.StrPath) -> Policy:
    """Read and validate a policy."""
    text = files.read_text(path, "a policy", MAX_BYTES)
    remedy = "Give a file that `bulkhead analyze` wrote."
    try:
        header = msgspec.json.decode(text, type=_Header)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = error if text.strip() else "the file is empty"
        raise BulkheadError(f"{path}: not a policy, or a damaged one: {cause}. {remedy}") from error
    if header.format != FORMAT:
        raise BulkheadError(f"{path}: not a policy: its format is {header.format!r}. {remedy}")
    if header.version > VERSION:
        raise BulkheadError(
            f"{path}: policy format version {header.version} is newer than this Bulkhead reads "
            f"({VERSION}). Upgrade Bulkhead."
        )
    try:
        policy = msgspec.json.decode(text, type=Policy)
    except msgspec.ValidationError as error:
        raise InvalidPolicyError(path, [str(error)]) from error
    if problems := validate.problems(policy):
        raise InvalidPolicyError(path, problems)
    return policy


def load_for(subject: str, path: files.StrPath) -> Policy:
    """Read a policy that has to be a kernel's, or a program's."""
    policy = load(path)
    if policy.subject != subject:
        raise BulkheadError(f"{path}: is the policy of a {policy.subject}. Give a {subject}'s.")
    return policy


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of the file. `validate` holds the rules that a schema cannot."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(Policy)
