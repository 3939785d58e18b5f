"""Which functions the plugin chooses, and what the assembler makes of them."""

import re
import subprocess

import pytest

from bulkhead_kernel import returns
from bulkhead_kernel.returns import assembler
from bulkhead_policy.model import Returns
from bulkhead_toolchain import llvm

pytestmark = pytest.mark.slow

SOURCE = """
int use(void *), (*hook)(void *);
__attribute__((preserve_most)) void keeps_registers(void);
int leaf(int n) { return 3 * n; }
int text(void) { char b[16]; return use(b); }
int short_text(void) { char b[2]; return use(b); }
int numbers(void) { int n[4]; return use(n); }
int address(void) { long n; return use(&n); }
int tail(void *p) { return use(p); }
void copies(void *to, void *from, long n) { __builtin_memcpy(to, from, n); }
int indirect(void *p) { return hook(p) + 1; }
int own_call(void *p) { int n = use(p); asm volatile("call hidden"); return n; }
int only_own_call(void) { asm volatile("call hidden"); return 0; }
int spared(void) { keeps_registers(); return 1; }
int needs_r11(void) { asm volatile("xorl %%r11d, %%r11d" ::: "r11"); return 0; }
static int helper(int n) { for (int i = 0; i < 40; i++) n += use(&hook) * i; return n; }
int twice(int n) { return helper(n) + helper(n + 1); }
"""
KERNEL = ["-O2", "-g", "-mcmodel=kernel", "-fno-PIE", "-mno-red-zone", "-fno-stack-protector"]
THUNKS = ["-mretpoline-external-thunk", "-mindirect-branch-cs-prefix", "-pg", "-mfentry"]
THUNKS += ["-mfunction-return=thunk-extern", "-fpatchable-function-entry=16,16"]


def compiled(folder, *flags):
    """Return each function's instructions and relocations, as objdump has them."""
    command = [llvm.find().tool("clang"), *KERNEL, *flags, "-xc", "-c", "-", "-o", folder / "a b.o"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    listing = subprocess.check_output(["objdump", "-dr", "--no-show-raw-insn", folder / "a b.o"])
    return dict(re.findall(r"<(\w+)>:\n((?:.+\n)+)", listing.decode()))


def having(functions, text):
    return {name for name, code in functions.items() if text in code}


@pytest.mark.parametrize(
    ("scope", "flag"), [("char", "-fstack-protector"), ("strong", "-fstack-protector-strong")]
)
def test_the_narrow_scopes_are_those_of_the_stack_protector(tmp_path, scope, flag):
    protected = having(compiled(tmp_path, flag), "__stack_chk_fail")
    guarded = compiled(tmp_path, "-fstack-protector-all", *returns.flags(Returns(scope)))
    assert having(guarded, "bulkhead_keep_stacked") == protected >= {"text"}
    assert having(guarded, "bulkhead_return_kept") == protected


@pytest.mark.parametrize("flags", [[], THUNKS])
def test_under_all_no_function_leaves_by_the_stack(tmp_path, flags):
    functions = compiled(tmp_path, *flags, *returns.flags(Returns("all")))
    assert not having(functions, "\tret") | having(functions, "__x86_return_thunk")
    assert having(functions, "bulkhead_return_held") == {"leaf"}
    assert having(functions, "bulkhead_keep_passed") == set(functions) - {"leaf"}
    for name, code in functions.items():
        calls = re.findall(r"call .*\n(?:\t\t\t.*\t(\w+).*\n)? *(\w+):", code)
        others = ("__fentry__", "bulkhead_keep_passed", "hidden", "keeps_registers")
        after = [address for callee, address in calls if callee not in others]
        assert re.findall(r"lea .*,%r11 +# (\w+)", code) == after, name
        assert not flags or "__fentry__" in code.splitlines()[1]
    assert having(functions, "xor    %r11d,%r11d") == {"own_call", "needs_r11"}
    assert not having(functions, "thunk_r11")


def test_inlining_takes_calls_away(tmp_path):
    assert "helper" in compiled(tmp_path, *returns.flags(Returns("all", inline=0)))
    assert "helper" not in compiled(tmp_path, *returns.flags(Returns("all", inline=5000)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\tjmp\tg\n.Lfunc_end0:\n", "ends in a jump to g"), ("", "cannot be found")],
)
def test_what_cannot_be_guarded_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        assembler.guard(f"\t.type\tf,@function\nf:\n\t# bulkhead guards this\n{text}")
