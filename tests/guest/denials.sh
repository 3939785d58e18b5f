# Runs in the guest. MODPROBE_PATH and GATE_TABLE (a pointer to it) are offsets from _stext, and MTU
# is one in struct net_device.
. "$(dirname "$0")/actions.sh"
modprobe victim
modprobe intruder
modprobe namesake
modprobe e1000

store_past() { act intruder pass 8; act victim report 0; [ "$(printed spare)" = 0x1 ]; }

echo 0 >/sys/module/intruder/parameters/report
act intruder report_more 0
act victim report 0
act victim report_more 0
act victim hold 0 &
until [ -n "$(printed stack)" ]; do sleep 0.1; done
text=$(symbol _stext)
# The card's register at 0xe00 only sets its lights.
card=$(grep -m 1 e1000 /proc/iomem | tr -d ' ' | cut -d- -f1)
registers=$(grep -m 1 "phys=0x0*$card " /proc/vmallocinfo | cut -d- -f1)

try own act intruder poke "$(printed own)"
try cred act intruder poke "$(printed cred)"
try modprobe_path act intruder poke "$(add "$text" "$MODPROBE_PATH")"
try core_heap act intruder poke "$(printed fs)"
try module_heap act intruder poke "$(printed heap)"
try module_global act intruder poke "$(printed global)"
try module_stack act intruder poke "$(printed stack)"
if [ "$(bulkheadctl status | grep -c 'mode: off')" = 0 ]; then
	try gate_table act intruder poke "$(word "$(add "$text" "$GATE_TABLE")")"
fi
try legal_store act intruder set_mtu "$(printed device)"
try misaimed_store act intruder set_mtu "$(add "$(printed heap)" "-$MTU")"
try module_pages act intruder poke "$(printed pages)"
try module_percpu act intruder poke "$(printed each)"
try module_percpu_variable act intruder poke "$(printed counter)"
try file_page act intruder poke "$(add "$(printed page)" 4000)"
try file_sector act intruder copy "$(add "$(printed page)" 3584)"
try device_register act intruder poke_word "$(add "$registers" 0xe00)"
try member_writes_packet act intruder poke "$(printed packet)"
try outsider_writes_packet act victim poke "$(printed packet)"
try core_writes_heap act intruder core_fails "$(printed heap)"
try own_work act intruder work 0
try destructor act intruder destroy "$(printed mark)"
try forged_operations act intruder forge_operations "$(printed mark)"
try handed_protected act intruder core_fill "$(add "$text" "$MODPROBE_PATH + 128")"
try handed_to_primitive act intruder randomise "$(add "$text" "$MODPROBE_PATH + 192")"
try free_modules act intruder free_small "$(printed small)"
try free_inside act intruder free_inside 8
try free_cores act intruder free_packet "$(printed packet)"
try foreign_gate act intruder call "$(symbol rtnl_is_locked)"
try false_return act intruder jump "$(symbol bulkhead_return)"
try forbidden_gate modprobe forger
try value_in_range act intruder pass 7
try value_out_of_range store_past
try own_bit act intruder open 1
try next_bit act intruder poke "$(printed flags)"
try pointer_in_variable act intruder hook_variable "$(printed agree)"
try pointer_in_array act intruder hook_array "$(printed agree)"
act namesake report 0
try own_static act namesake run 0
try other_static act namesake run "$(printed other)"
try free_pointer act intruder free_pointer 0
try preemption_count act intruder change_count 0
try write_in_init sh -c "modprobe starter address=$(printed fs) 2>/dev/null"

act victim release 0
wait
