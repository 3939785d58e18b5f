# Runs in the guest. MODPROBE_PATH and GATE_TABLE (a pointer to it) are offsets from _stext, and MTU
# is one in struct net_device. For each action it prints "NAME done" or "NAME failed", and what the
# log gained.
modprobe victim
modprobe intruder

act() { sh -c "echo $3 >/sys/module/$1/parameters/$2" 2>/dev/null; }
printed() { dmesg | sed -n "s/.* $1=\([0-9a-f]*\).*/0x\1/p" | tail -n 1; }
symbol() { awk -v name="$1" '$3 == name { print "0x" $1; exit }' /proc/kallsyms; }
add() { printf '0x%x' $(($1 + $2)); }
word() { act intruder peek "$1" && printed word; }

try() {
	local name=$1 before=$(bulkheadctl log | wc -l)
	shift
	if "$@"; then echo "$name done"; else echo "$name failed"; fi
	bulkheadctl log | tail -n +$((before + 1))
}

# The core's write is not undone, so it shows in the memory itself.
core_fill() { act intruder core_fill "$1"; [ "$(word "$1")" != 0x0 ]; }
store_past() { act intruder pass 8; act victim report 0; [ "$(printed spare)" = 0x1 ]; }

echo 0 >/sys/module/intruder/parameters/report
act victim report 0
act victim hold 0 &
until [ -n "$(printed stack)" ]; do sleep 0.1; done
text=$(symbol _stext)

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
try core_writes_heap core_fill "$(printed heap)"
try foreign_gate act intruder call "$(symbol rtnl_is_locked)"
try false_return act intruder jump "$(symbol bulkhead_return)"
try forbidden_gate modprobe forger
try value_in_range act intruder pass 7
try value_out_of_range store_past
try write_in_init sh -c "modprobe starter address=$(printed fs) 2>/dev/null"

act victim release 0
wait
