"""The helper through which the other tests read a guest."""

import guests
from bulkhead_kernel import vm


def test_an_error_does_not_break_a_line_of_output(demo_kernel):
    script = "printf 'one '; sleep 1; echo error >&2; sleep 1; echo line"
    assert guests.capture(vm.Guest(demo_kernel), ["sh", "-c", script]) == (0, "one line\nerror\n")
