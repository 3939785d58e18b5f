"""Generates C functions, derives their checks, runs them, and compares.

Each function takes `x` and `y`. Bytes get every value. Wider types get their extremes, the
neighbours of every constant in the function, and both sides of every derived edge.
"""

import random
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

import bulkhead
from bulkhead_policy import errno_names, ranges

BYTES = {"u8": (8, False), "signed char": (8, True)}
WIDE = {"u16": (16, False), "short": (16, True), "u32": (32, False), "int": (32, True)}
WIDE |= {"u64": (64, False), "long": (64, True)}
TYPES = BYTES | WIDE
# As in the kernel, signed arithmetic wraps.
FLAGS = ("-g", "-fwrapv", "-w")

PRELUDE = """
extern int effects, table[12];
struct box { int before; long value; };
void change(struct box *);
int opaque(int);
#ifndef TOUCH
#define TOUCH(i) (table[i] = effects)
#endif
"""

# It prints what each value of an argument led to: whether a run was accepted, whether one stayed
# in the array, and the one error of all runs and of all safe runs (or 0 if they did anything else).
DRIVER = """
#include <stdio.h>
int effects, table[12], overran, run, sent;
long last_sent;
void change(struct box *b) { effects++; b->value ^= 0x55; }
int opaque(int v) { effects++; return (v * 37 + run++) % 11; }
struct outcome { int accepted, safe, error, safe_error; };
static void note(int *error, int now) { *error = *error < 0 || *error == now ? now : 0; }
static long recent[2][4096];
static int is_new(int kind, long value) {
  long *slot = &recent[kind][value & 4095], old = *slot;
  return (*slot = value + 1) != old || value == -1;
}
static void explore(int (*call)(long, long), int count, long *values[2], int sizes[2]) {
  static struct outcome seen[2][4096];
  __builtin_memset(recent, 0, sizeof recent);
  for (int side = 0; side < 2; side++)
    for (int i = 0; i < sizes[side]; i++)
      seen[side][i] = (struct outcome){0, 0, -1, -1};
  for (int i = 0; i < sizes[0]; i++)
    for (int j = 0; j < sizes[1]; j++) {
      effects = overran = sent = 0;
      int result = call(values[0][i], values[1][j]), error = result < 0 && !effects ? -result : 0;
      for (int side = 0; side < 2; side++) {
        struct outcome *o = &seen[side][side ? j : i];
        o->accepted |= result >= 0;
        note(&o->error, error);
        if (!overran) { o->safe = 1; note(&o->safe_error, error); }
      }
      if (is_new(0, result)) printf("%d ret %d\\n", count, result);
      if (sent && is_new(1, last_sent)) printf("%d sent %ld\\n", count, last_sent);
    }
  for (int side = 0; side < 2; side++)
    for (int i = 0; i < sizes[side]; i++) {
      struct outcome o = seen[side][i];
      printf("%d arg%d %ld %d %d %d %d\\n", count, side, values[side][i], o.accepted, o.safe,
             o.error, o.safe_error);
    }
}
"""


class Generator:
    """Writes one function. It is `closed` if only plain arithmetic decides its outcome."""

    def __init__(self, seed, number, types):
        self.random, self.number = random.Random(f"{seed} {number}"), number
        self.types = [self.random.choice(list(types)) for _ in "xy"]
        self.constants, self.closed, self.helpers = set(), True, []
        self.names = ["x", "x", "y"]
        wide = self.random.choice(list(TYPES))
        first = self.expression()
        self.names.append("t")
        body = " ".join(self.statement() for _ in range(self.random.randint(2, 5)))
        result = self.random.choice(["0", "0", f"({self.expression()}) & 63"])
        self.source = (
            f"void sink{number}(long);\n{' '.join(self.helpers)}\n"
            f"int f{number}({self.types[0]} x, {self.types[1]} y) {{\n"
            f"  {wide} t = {first}; {body} return {result};\n}}\n"
        )

    def constant(self):
        pools = [range(16), range(-20, 140), (127, 128, 255, 256, 0x7FFF, 2**31 - 1, 2**32 - 8)]
        value = self.random.choice(self.random.choices(pools, (5, 4, 1))[0])
        self.constants.add(value)
        return f"({value})"

    def expression(self, depth=0):
        choose = self.random.choice
        if depth > 1 or self.random.random() < 0.45:
            return choose(self.names)
        a = self.expression(depth + 1)
        forms = [
            lambda: f"({a} {choose('+-&^|')} {self.constant()})",
            lambda: f"({a} {choose('+-')} {self.expression(depth + 1)})",
            lambda: f"({a} {choose('*/%')} {choose((2, 3, 4, 10))})",
            lambda: f"({a} {choose(('<<', '>>'))} {choose((1, 3, 7))})",
            lambda: f"({choose(list(TYPES))}){a}",
            lambda: f"({self.condition(2)} ? {a} : {self.constant()})",
        ]
        return choose(forms)()

    def condition(self, depth=0):
        choose = self.random.choice
        if depth < 1 and self.random.random() < 0.3:
            return f"({self.condition(1)} {choose(('&&', '||'))} {self.condition(1)})"
        other = self.constant() if self.random.random() < 0.8 else choose(self.names)
        return f"{self.expression(depth)} {choose(('<', '>', '>', '>=', '<=', '==', '!='))} {other}"

    def error(self):
        return self.random.choice(("-22", "-22", "-22", "-34"))

    def helper(self):
        name, outer = f"h{self.number}_{len(self.helpers)}", self.names
        self.names = ["v"]
        self.helpers.append(
            f"static noinline int {name}({self.random.choice(list(TYPES))} v, long *out) {{ "
            f"if ({self.condition()}) return {self.error()}; "
            f"*out = {self.expression()}; return 0; }}"
        )
        self.names = outer
        return f"{{ long o; int e = {name}({self.expression()}, &o); if (e) return e; t = o; }}"

    def unmodelled(self):
        self.closed = False
        value, count = self.expression(), f"({self.expression()} & 15)"
        forms = [
            f"for (int i = 0; i < {count}; i++) t += i;",
            f"for (int i = 0; i < {count}; i++) TOUCH(i);",
            f"for (int i = 1; i <= {count}; i++) if ({self.condition()}) TOUCH(i);",
            f"{{ int i = 2; for (; i < 9; i++) if (!opaque(i)) break; sink{self.number}(i); }}",
            f"if (opaque({value}) > 5) return {self.error()};",
            f"{{ struct box b = {{1, {value}}}; if ({self.condition()}) change(&b);"
            " t = b.value; }",
        ]
        return self.random.choice(forms)

    def statement(self, depth=0):
        cases = " ".join(f"case {n}:" for n in self.random.sample(range(-3, 14), 4))
        forms = [
            (8, lambda: f"if ({self.condition()}) return {self.error()};"),
            (1, lambda: f"if ({self.condition()}) return 1;"),
            (1, lambda: "effects++;"),
            (1, lambda: f"t = {self.expression()};"),
            (1, lambda: f"switch ({self.expression()}) {{ {cases} break; default: return -22; }}"),
            (2, self.helper),
            (2, lambda: f"TOUCH({self.expression()});"),
            (2, lambda: f"sink{self.number}({self.expression()});"),
            (2, self.unmodelled),
            (2 - depth, lambda: f"if ({self.condition()}) {{ {self.statement(depth + 1)} }}"),
        ]
        weights, makers = zip(*forms, strict=True)
        return self.random.choices(makers, weights)[0]()

    def samples(self, side, checks):
        low, high = ranges.limits(*TYPES[self.types[side]])
        if self.types[side] in BYTES:
            return list(range(low, high + 1))
        edges = {end for row in checks for pair in row["ranges"] for end in pair}
        centres = {low, high, high // 2, *range(-16, 17), *self.constants, *sorted(edges)[:200]}
        return sorted({v for c in centres for v in (c - 1, c, c + 1) if low <= v <= high})


@dataclass
class Outcome:
    accepted: int
    safe: int
    error: int
    safe_error: int


def execute(folder, headers, functions, checks):
    """Return the outcomes by function and argument, and the values that were returned and sent."""
    lines = [
        '#include "kernel.h"',
        "extern int overran;",
        "#define TOUCH(i) (effects++, overran |= (u64)(long)(i) >= 12)",
        PRELUDE,
        DRIVER,
    ]
    calls = []
    for n, function in enumerate(functions):
        samples = [function.samples(side, checks[f"f{n}", f"arg{side}"]) for side in (0, 1)]
        arrays = ", ".join(f"(long[]){{{', '.join(f'{v % 2**64}ul' for v in s)}}}" for s in samples)
        lines += [
            function.source,
            f"void sink{n}(long v) {{ effects++; sent = 1; last_sent = v; }}",
            f"static int call{n}(long x, long y) {{ return f{n}(x, y); }}",
        ]
        sizes = ", ".join(str(len(s)) for s in samples)
        calls.append(f"explore(call{n}, {n}, (long *[]){{{arrays}}}, (int[]){{{sizes}}});")
    (folder / "run.c").write_text("\n".join([*lines, "int main(void) {", *calls, "}"]))
    compile_ = ["clang-19", "-O0", "-fwrapv", "-w", f"-I{headers}", "run.c", "-o", "run"]
    subprocess.run(compile_, cwd=folder, check=True)
    output = subprocess.run([folder / "run"], check=True, capture_output=True, text=True).stdout
    outcomes, values = defaultdict(dict), defaultdict(set)
    for n, what, value, *rest in map(str.split, output.splitlines()):
        if rest:
            width, signed = TYPES[functions[int(n)].types[int(what[3])]]
            number = int(value) if signed else int(value) % 2**width
            outcomes[int(n), what][number] = Outcome(*map(int, rest))
        else:
            values[int(n), what].add(int(value))
    return outcomes, values


def allows(row, value):
    return any(low <= value <= high for low, high in row["ranges"])


def compare_input(rows, outcomes, is_complete, tally):
    """`is_complete` says that the runs are all that there are, and that the analysis sees them."""
    for row in rows:
        errno = errno_names.NUMBERS.get(row["error"])
        for value, outcome in outcomes.items():
            if allows(row, value):
                continue
            if row["origin"] == "guard":
                assert not outcome.accepted, (row, value)
                assert errno in (None, outcome.error), (row, value)
            else:
                assert not outcome.safe or outcome.safe_error == errno, (row, value)
        tally[row["origin"], bool(errno)] += 1
    accepted = {value for value, outcome in outcomes.items() if outcome.accepted}
    if is_complete and accepted:
        guards = [row for row in rows if row["origin"] == "guard"]
        assert {v for v in outcomes if all(allows(row, v) for row in guards)} == accepted
        tally["complete"] += bool(guards)


def compare(snippets, headers, seed, count, types):
    functions = [Generator(seed, number, types) for number in range(count)]
    sinks = "".join(f"void sink{number}(long v) {{}}\n" for number in range(count))
    source = "".join(function.source for function in functions)
    policy = bulkhead.analyze(snippets.compile(PRELUDE, FLAGS, m=source, sinks=sinks), svf=False)
    checks = defaultdict(list)
    for row in policy.query("checks"):
        checks[row["function"], row["value"]].append(row)
    undecided = {row["subject"] for row in policy.query("blind-spots")}
    outcomes, values = execute(snippets.folder, headers, functions, checks)
    tally = Counter()
    for n, function in enumerate(functions):
        try:
            is_complete = types is BYTES and function.closed and f"f{n}" not in undecided
            for argument in ("arg0", "arg1"):
                compare_input(checks[f"f{n}", argument], outcomes[n, argument], is_complete, tally)
            for key, what in (((f"f{n}", "ret"), "ret"), ((f"sink{n}", "arg0"), "sent")):
                for row in checks[key]:
                    assert [v for v in values[n, what] if not allows(row, v)] == [], row
                    tally[what] += bool(values[n, what])
        except AssertionError as error:
            error.add_note(function.source)
            raise
    return tally


@pytest.mark.slow
@pytest.mark.parametrize("types", [BYTES, WIDE], ids=["bytes", "wide"])
@pytest.mark.parametrize("flavour", ["unoptimised", "O2"])
def test_checks_agree_with_execution(analyse, request, flavour, types):
    analyse.flavour = flavour
    tally = compare(analyse, request.path.parent, 1, 120, types)
    kinds = [("guard", True), ("guard", False), ("bound", False), "ret", "sent"]
    assert all(tally[kind] >= 3 for kind in kinds), tally
    assert types is WIDE or tally["complete"] >= 30, tally
