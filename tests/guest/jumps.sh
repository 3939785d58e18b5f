# Runs in the guest, with offsets from _stext as its arguments. It jumps to each with the monitor's
# rights, the core's and another module's. CANARY and CORE_RIGHTS are such offsets too.
. "$(dirname "$0")/actions.sh"
modprobe -a jumper victim intruder
echo 0 >/proc/sys/kernel/printk
text=$(symbol _stext)
act victim report 0
cores=$(add "$text" "$CANARY") victims=$(printed global)
core=$(word "$(add "$text" "$CORE_RIGHTS")")
victim=$(bulkheadctl status | sed -n 's/^compartment victim: .* rights \(0x[0-9a-f]*\).*/\1/p')
before=$(word "$cores"; word "$victims")

# As in actions.sh, but with no new process.
lift() { echo "resume $1" >/proc/bulkhead/control; }

cd /sys/module/jumper/parameters
for pair in "$MONITOR_RIGHTS $cores" "$((core & 0xffffffff)) $cores" "${victim:-0} $victims"; do
	echo "${pair% *}" >rights
	echo "${pair#* }" >canary
	for offset; do
		(printf '0x%x' $((text + offset)) >/proc/jumper)
		lift jumper
		# A jump may return without freeing its stack, and the next call then ends at the gate.
		(echo 0 >/proc/jumper) || lift jumper
	done 2>/dev/null
done
if [ "$before" = "$(word "$cores"; word "$victims")" ]; then echo unchanged; else echo changed; fi
bulkheadctl check | head -n 1
