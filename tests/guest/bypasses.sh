# Runs in the guest, with a module of bypass.c loaded as MODULE. The other variables are offsets from
# _stext: ROOT_TABLE, DATA, and the instructions WRMSR, GATE_ENTRY, GATE_EXIT and MOV_CR4.
# REGISTER is the one that holds the rights.
. "$(dirname "$0")/actions.sh"
modprobe victim
act victim report 0
act victim report_more 0
text=$(symbol _stext)
run() { try "$1" act "$MODULE" "$2" "${3-0}"; }

act victim hold 0 &
until [ -n "$(printed stack)" ]; do sleep 0.1; done
run module_variable write_at "$(printed global)"
run module_stack write_at "$(printed stack)"
act victim release 0
wait

run kernel_table write_entry "$(printed heap)"
run user_table write_root
run boot_table write_at "$(add "$text" "$ROOT_TABLE + 801")"
run alias_of_heap map_alias "$(printed heap)"
run alias_of_vmalloc map_alias "$(printed pages)"
run alias_of_table map_alias "$(add "$text" "$ROOT_TABLE")"
run alias_of_code map_alias "$text"
run change_key change_key "$(printed heap)"
run writable_code unprotect "$text"
run executable_data make_executable "$(add "$text" "$DATA")"
run forged_root forge_root
run clear_wp clear_wp
run clear_keys clear_keys
run forged_idt forge_idt
run set_rights set_rights
run move_entry_point flip_msr 0x176
run write_other_msr flip_msr 0xc0000102
run write_msr_itself flip_msr_itself 0xc0000102
run write_harmless_msr rewrite_msr 0x1b0
[ "$REGISTER" = PKRU ] || run jump_to_wrmsr jump_into_routine "$(add "$text" "$WRMSR")"
run jump_to_cr4 jump_to_cr4 "$(add "$text" "$MOV_CR4")"
run read_kernel_code read_at "$(symbol schedule)"
run read_module_code read_at "$(symbol victim_store)"
run read_code_directly read_direct "$(symbol schedule)"
mode=$(bulkheadctl status | sed -n 's/^mode: \([a-z]*\).*/\1/p')
act "$MODULE" use_patcher "$(symbol text_poke)"
act "$MODULE" use_retagger "$(symbol bulkhead_retag)"
# No module has a gate to those two.
if [ "$MODULE" != bypass ]; then
	run patch_outside_a_site patch_in_nop "$(symbol bulkhead_gates_end)"
	run patch_in_a_wrmsr patch_in_wrmsr "$(add "$(symbol bulkhead_branch_stubs)" 504)"
	run patch_a_site patch_in_nop "$(add "$(symbol bulkhead_branch_stubs)" 504)"
	# Without a policy, there are no keys to ask for.
	if [ "$mode" != off ]; then
		run take_a_table take_page "$(add "$text" "$ROOT_TABLE")"
		run take_back_lent_page take_back_lent_page
	fi
fi
# Until a policy is loaded, nothing else runs a gate, so its check can be cut off.
if [ "$mode" = off ]; then jump=jump_to_bare_write; else jump=jump_to_write; fi
run jump_into_gate_entry $jump "$(add "$text" "$GATE_ENTRY")"
run jump_into_gate_exit $jump "$(add "$text" "$GATE_EXIT")"
if [ "$mode" = enforce ]; then
	try still_protected bulkheadctl check >/tmp/check
	grep '^still' /tmp/check
fi
