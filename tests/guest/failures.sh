# Runs in the guest. CANARY is a byte of the core's, as an offset from _stext.
. "$(dirname "$0")/actions.sh"
canary=$(add "$(symbol _stext)" "$CANARY")
says() { if "$@"; then printf 'done '; else printf 'failed '; fi; }
byte() { modprobe failer && act failer peek "$canary" && printf '%s ' "$(printed byte)"; }

for context in setter work timer interrupt; do
	printf '%s: ' $context
	byte
	# The first call fails, and the fence refuses the others.
	for n in 1 2 3; do says act failer by_$context "$canary"; done
	says modprobe crowd
	rmmod crowd
	# With the fence lifted, each finds the locks that the last one held.
	for n in 1 2 3; do
		lift failer 2>/dev/null
		says act failer check 0
		says act failer by_$context "$canary"
	done
	says rmmod failer
	byte
	echo
done
bulkheadctl status
