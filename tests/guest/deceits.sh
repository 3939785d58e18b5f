# Runs in the guest. These are offsets from _stext: PROTECTED to zeros in a protected variable, STRUCT
# to zeros in a struct, and TEXT to the last 8 bytes of an array. PER_CPU leads to spare bytes in a
# protected per-CPU variable, and PLAIN_PER_CPU to zeros in one that is not protected. WITHOUT_ROW and
# CORES_ROW are blobs.
. "$(dirname "$0")/actions.sh"
modprobe -a deceiver intruder victim
at() { add "$(symbol _stext)" "$1"; }

calls_core() {
	dmesg -c >/dev/null
	act deceiver forge_callback "$(symbol "$1")" && dmesg | grep -q "$2"
}

alias_of() { act deceiver alias "$1" && printed alias; }
fills_position() { sh -c "printf $1 >/proc/deceiver" 2>/dev/null; }
load() { grep -q "mode: off" /proc/bulkhead/status || bulkheadctl load "$1"; }

# Says whether a process is another user after an action.
becomes_stranger() {
	rm -f /tmp/made
	sh -c "echo $2 >/sys/module/deceiver/parameters/$1; : >/tmp/made" 2>/dev/null
	[ "$(stat -c %u /tmp/made)" = 1234 ]
}

chmod 777 /tmp
try forged_data act deceiver forge_data "$(at "$PROTECTED")"
try forged_link act deceiver forge_link "$(at "$PROTECTED + 8")"
try data_to_alias act deceiver forge_data "$(alias_of "$(at "$PROTECTED + 48")")"
try data_to_variable act deceiver forge_data "$(at "$STRUCT + 8")"
try data_to_per_cpu act deceiver forge_data "$(alias_of "$((PER_CPU + 4))")"
try data_to_plain_per_cpu act deceiver forge_data "$(alias_of "$PLAIN_PER_CPU")"
try data_to_stack act deceiver forge_padding 0
try data_to_heap act deceiver forge_padding 1
try link_to_variable act deceiver forge_link "$(at "$STRUCT + 12")"
try link_to_stack act deceiver forge_link 0
try link_to_heap act deceiver forge_link 1
try fill_alias act deceiver fill "$(alias_of "$(at "$PROTECTED + 56")")"
try fill_stack act deceiver fill 0
try fill_per_cpu act deceiver fill "$(alias_of "$PER_CPU")"
act deceiver offer_file 0
try fitting_local fills_position 1
try past_local fills_position 12
try data_past_local fills_position 123
try scanned act deceiver scan "$(at "$PROTECTED + 16")"
try on_the_stack act deceiver complain "$(at "$PROTECTED + 24")"
try other_type act intruder core_fill "$(at "$STRUCT")"
act victim report 0
try modules_type act intruder core_fill "$(printed spared)"
try fitting_text act deceiver print "$(at "$TEXT - 8")"
try fitting_length act deceiver dump "$(at "$TEXT - 8")"
try long_text act deceiver print "$(at "$TEXT")"
try long_length act deceiver dump "$(at "$TEXT")"
try long_limit act deceiver print_limited "$(at "$TEXT")"
try prepared_creds act deceiver act_as_stranger 0
try live_creds becomes_stranger change_creds 0
try kept_creds becomes_stranger act_as_stranger 1
try nmi_frame act deceiver poke_nmi_frame 0
load "$CORES_ROW"
try cores_row calls_core dump_kernel_offset "Kernel Offset"
load "$WITHOUT_ROW"
try no_row calls_core dump_stack klist_add_tail
