# Runs in the guest, with a policy in which victim and bypass have the same key.
. "$(dirname "$0")/actions.sh"
modprobe -a victim bypass
act victim report 0
act victim report_more 0

try own act victim poke "$(printed heap)"
try heap act bypass write_at "$(printed heap)"
try variable act bypass write_at "$(printed global)"
try variable_directly act bypass write_direct "$(printed global)"
try vmalloc act bypass write_at "$(printed pages)"
try vmalloc_directly act bypass write_direct "$(printed pages)"
try percpu act bypass write_at "$(printed each)"
rmmod victim
try leaked act bypass write_at "$(printed small)"
bulkheadctl status
modprobe victim
act bypass report 0
try reverse act victim poke "$(printed spot)"
