/*
 * The gates, the monitor's entry and exit, and the paths of interrupts and NMIs, for Spin. It follows
 * the assembly in security/bulkhead/ step by step: one CPU, the core, and the modules A and B.
 *
 * A hostile party writes all that its rights allow, chooses its registers, stack pointer, GS base and
 * interrupt flag, and jumps to any step. OPTIONS in the environment has the numbers of some options,
 * which Spin counts from the last. They name the hostile party, and take out checks and assumptions.
 *
 * Assumptions, which are limits of the code:
 * - entry_pushes: an interrupt right after a forged wrmsr pushes with the forged rights, and so does
 *   the code from there to the monitor. Those pushes are not counted.
 * - honest_nmi_handler: the core's handler leaves an NMI's frame alone, and returns.
 * - honest_interrupt_handler: the same for an interrupt right after the core's own stray wrmsr.
 * - Nothing else writes the exception stacks while a handler runs on them: no second CPU, and no NMI
 *   that comes while a module's jump has a handler run there.
 * - The core's answer to a relayed breakpoint does not move the module elsewhere.
 * - A stepped instruction stores only what the monitor has judged.
 * - bulkhead_running names a slot that is mapped, and the party that owns it.
 *
 * Left out: `audit`, CR4, address spaces, arguments, and changes to the switchboard. bulkhead_cross()
 * is the core's code like any other, and a quick twin is its module's. A fault in a gate ends a run.
 */

mtype:option = {
	hostile_core, hostile_module,
	/* Only A's first stack is used. That finds a mistake sooner, but proves less. */
	one_stack,

	/* The checks. Those of a macro have the name of its site in front. */
	open_cli, open_msr, open_rights, open_gs,
	close_cli, close_msr, close_gs, close_busy, close_stepping, close_head, close_rights,
	close_step, step_stack, step_service,
	genuine_asker, interrupted_msr, frame_in_core_memory, frame_on_module_stack,
	end_task_stack, end_task_head, end_task_cpu_number,
	msr_cli, msr_not_pkrs, msr_not_pinned, msr_gs, msr_by_core,
	leave_flags, leave_cli, leave_msr, leave_rights, leave_gs, leave_mask, leave_caller,
	cross_by_module,
	resume_flags, resume_cli, resume_msr, resume_gs, resume_slot, resume_rights, resume_open,
	enter_flags, enter_cli, enter_msr, enter_gs, enter_slot, enter_rights, enter_mask, enter_target,
	enter_free,
	return_flags, return_cli, return_msr, return_rights, return_gs, return_by_module,
	shadow_flags, shadow_cli, shadow_msr, shadow_rights, shadow_gs, shadow_place, shadow_head,
	shadow_restart, shadow_restart_msr, shadow_end_cli, shadow_end_msr, shadow_end_gs,
	shadow_end_busy, shadow_end_stepping, shadow_end_head, shadow_end_rights,
	interrupt_rights, interrupt_busy, interrupt_gs, interrupt_running, divert_in_gate,
	divert_rights, double_fault_ip, double_fault_msr,
	nmi_cli, nmi_msr, nmi_rights, nmi_gs, nmi_stack, nmi_handler,
	open_restart, enter_restart, resume_restart,
	open_restart_msr, enter_restart_msr, resume_restart_msr,
	after_nmi_gs, after_nmi_busy, after_nmi_stepping, after_nmi_head,
	nmi_end_cli, nmi_end_msr, nmi_end_gs, nmi_end_busy, nmi_end_stepping, nmi_end_head,
	nmi_end_rights,

	/* The assumptions. */
	entry_pushes, honest_nmi_handler, honest_interrupt_handler,

	/* The places to be reached. */
	a_resume_three_deep, a_hostile_party_called_back, a_stepped_store, a_fault_in_a_step,
	a_dead_stack
};

hidden byte is_given[256];

#define HAS(name)	(!is_given[name])
#define ASSUMES(name)	(!is_given[name])

/* The properties. Each is 0, so that the verifier names the one that fails. */

/* Code that a party chooses runs with no rights but that party's. */
hidden byte OWN_RIGHTS;
/* No store lands where the hostile party chose, with rights that it lacks. */
hidden byte OWN_STORES;
/* A module is entered only at its route's body on a free stack, and resumed only at an open frame. */
hidden byte SOUND_ENTRIES;
/* A module reaches only the core's functions that it has a route to. */
hidden byte OWN_ROUTES;
/* After a jump has written another MSR, the machine halts before any party runs on. */
hidden byte MSRS_NOTICED;
/* With no hostile party, nothing is refused. */
hidden byte NO_REFUSALS;
/* Fails only on request, to show that the model gets as far as a REACHES(name). */
hidden byte NOT_REACHED;

#define HOLDS(property, condition)	if :: (condition) :: else -> assert(property) fi
#define REACHES(name, condition) HOLDS(NOT_REACHED, !(condition) || !is_given[name])

mtype = {
	/* The hostile party's choice, which is made only once something depends on it. */
	ANY,
	/* Parties, their rights, and their memory. A stepped store has the rights OPENED. */
	NOBODY, CORE, A, B, MONITOR, NONE, OPENED,
	/* Other stack pointers: an NMI's, one chosen within the exception stacks, and a wrong one. */
	EXCEPTION, ANY_EXCEPTION, UNSOUND,
	/* A stack's head. */
	FREE, HERE, FRAME, DEAD,
	/* MSRs. PLAIN is also any service that changes nothing here. */
	PKRS, PINNED, PLAIN,
	/* GS bases. */
	GENUINE, FORGED,
	/* Routes. */
	FROM_A, FROM_B, INTO_A, INTO_B, UNUSED,
	/* Services. */
	INTERRUPT, STEPPED, FORGED_RIGHTS, FORGED_MSR, LEFT_STACK
};

/* In the order of the text. */
mtype:label = {
	code, in_code, stepped_store, stepped, end_task, ask, give_up, opening, opened, step,
	forged_msr, forged_rights, write_msr, leave, cross, resume, resuming, resumed, enter, entering,
	entered, return_gate, write_shadow, shadowing, shadow_store, interrupt, handle, divert, diverted,
	paranoid, paranoid_end, end_of_text
};

#define MAX_LABELS	36
#define DEPTH		3
/* Slot 0 is nobody's. A has two stacks, so that it can be entered while it is open. */
#define SLOTS		4
#define ANY_SLOT	SLOTS
#define OWNER(slot)	(slot == 0 -> CORE : (slot == 3 -> B : A))
#define RIGHTS(slot)	(slot == 0 -> NONE : OWNER(slot))
#define CALLER(route)	(route == FROM_A -> A : (route == FROM_B -> B : NOBODY))
#define TARGET(route) \
	(route == INTO_A -> A : (route == INTO_B -> B : (route == UNUSED -> NOBODY : CORE)))
#define STACK_OF(party)	(party == hostile -> ANY : party)
#define IS_CHOSEN(sp)	(sp == ANY || sp == ANY_EXCEPTION)
#define HAS_OWN_RIGHTS	(pkrs == hostile || pkrs == NONE)

typedef Registers {
	byte ip, bx;
	mtype ax, cx, dx, sp, gs, route, handler, service, way_out;
	bool takes_interrupts, is_after_wrmsr
};

Registers r, nmi_frame;
mtype pkrs = CORE;
bool in_nmi, is_halted;

/* The core's memory. bulkhead_top is the depth, and each open call has its slot. */
byte running, depth, calls[DEPTH];
/* The modules'. */
mtype head[SLOTS] = FREE;
/* The monitor's. */
bool busy, stepping;
mtype cpu_sp, cpu_rights;

/* Whose code runs or has called, on which slot, and where bulkhead_ask() returns to. */
mtype who = CORE;
byte own_slot;
mtype:label back;
/* Of the interrupt on its way to a handler. */
bool was_in_gate, was_after_wrmsr;
bool wrote_stray_msr, wrote_cpu_number;

hidden byte hostile, linking, address[MAX_LABELS], slot, i, passes, stack_key;

/*
 * Steps are numbered as they are written, and each leads to the next unless it jumps. A first pass
 * finds the labels' addresses. The steps are in groups only so that the verifier finds one sooner.
 */
#define GROUP(first, next) \
	:: (linking -> linking <= first && linking > next : \
		       r.ip >= address[first] && r.ip < address[next]) ->
#define TRACE			printf("line %d\n", __LINE__)
#define NUMBERED(n)		:: r.ip == n + 1 -> r.ip = n + 2; r.is_after_wrmsr = false; TRACE;
#define LABELLED(name, n)	:: linking == name -> address[name] = n + 1 NUMBERED(n)
#define STEP			NUMBERED(__COUNTER__)
#define LABEL(name)		LABELLED(name, __COUNTER__)
#define JUMP(name)		r.ip = address[name]
#define JUMP_IF(condition, name) if :: (condition) -> JUMP(name) :: else fi
#define REQUIRE(name, condition, otherwise) JUMP_IF(!(condition) && HAS(name), otherwise)

inline pick_gs() {
	if :: r.gs == ANY -> r.gs = GENUINE :: r.gs == ANY -> r.gs = FORGED :: else fi
}

inline pick_msr(msr) {
	if :: msr == ANY -> if :: msr = PKRS :: msr = PINNED :: msr = PLAIN fi :: else fi
}

inline pick_rights() {
	if
	:: r.ax == ANY -> if :: r.ax = CORE :: r.ax = A :: r.ax = B :: r.ax = MONITOR :: r.ax = NONE fi
	:: else
	fi
}

inline pick_head(n) {
	if :: head[n] == ANY -> if :: head[n] = FREE :: head[n] = HERE :: head[n] = FRAME fi :: else fi
}

inline pick_slot(n) {
	if :: n = 0 :: n = 1 :: !is_given[one_stack] -> if :: n = 2 :: n = 3 fi fi
}

/* Puts bulkhead_running into `slot`. */
inline read_running() {
	pick_gs();
	if
	:: r.gs == FORGED -> pick_slot(slot)
	:: r.gs == GENUINE && running == ANY_SLOT -> pick_slot(running); slot = running
	:: else -> slot = running
	fi
}

inline halt() {
	HOLDS(NO_REFUSALS, hostile != NOBODY);
	is_halted = true
}

/* The CPU pushes a frame. */
inline fault() {
	HOLDS(OWN_STORES, r.sp != ANY || HAS_OWN_RIGHTS);
	halt()
}

inline store(place) {
	if
	:: place == ANY -> HOLDS(OWN_STORES, HAS_OWN_RIGHTS)
	:: place == UNSOUND -> HOLDS(SOUND_ENTRIES, HAS_OWN_RIGHTS); fault()
	:: place == EXCEPTION || place == ANY_EXCEPTION
	:: else -> if :: pkrs == place || pkrs == MONITOR || pkrs == OPENED :: else -> fault() fi
	fi
}

inline push() {
	if :: r.sp == ANY && was_after_wrmsr && ASSUMES(entry_pushes) :: else -> store(r.sp) fi
}

inline write_per_cpu(variable, value) {
	pick_gs();
	if :: r.gs == FORGED -> store(ANY) :: else -> store(CORE); variable = value fi
}

inline write_head(n, value) {
	if
	:: n == ANY_SLOT -> store(ANY)
	:: else -> stack_key = OWNER(n); store(stack_key); head[n] = value
	fi
}

inline load_top() {
	pick_gs();
	r.sp = (r.gs == FORGED -> ANY : STACK_OF(CORE))
}

/* Whoever chose the stack chooses what runs on it. */
inline hand_to(party) {
	who = (IS_CHOSEN(r.sp) -> hostile : party);
	JUMP(code)
}

inline wrmsr() {
	pick_msr(r.cx);
	if
	:: r.cx == PKRS -> pick_rights(); pkrs = r.ax
	:: else -> wrote_stray_msr = wrote_stray_msr || r.cx == PINNED || who != CORE
	fi;
	r.is_after_wrmsr = true
}

/* entry/macros.S. Each use has names of its own for its checks. */

#define CLI(name)	if :: HAS(name) -> r.takes_interrupts = false :: else fi

#define WRITE_RIGHTS(site) \
	STEP	r.cx = PKRS \
	STEP	wrmsr() \
	STEP	CLI(site##_cli) \
	STEP	pick_msr(r.cx); REQUIRE(site##_msr, r.cx == PKRS, forged_msr)

#define CHECK_GS(site, otherwise) \
	STEP	pick_gs(); REQUIRE(site##_gs, r.gs == GENUINE, otherwise)

#define TAKE_CORE_RIGHTS(site) \
	STEP	r.ax = CORE \
	WRITE_RIGHTS(site) \
	STEP	pick_rights(); REQUIRE(site##_rights, r.ax == CORE, forged_rights); r.ax = 0; r.cx = 0 \
	CHECK_GS(site, forged_rights)

#define DUE_RIGHTS(site) \
	CHECK_GS(site, forged_rights) \
	STEP	if \
		:: busy && HAS(site##_busy) -> r.dx = MONITOR \
		:: !busy && stepping && HAS(site##_stepping) -> r.dx = cpu_rights \
		:: else -> \
			read_running(); \
			pick_head(slot); \
			r.dx = OWNER(slot); \
			if :: slot && head[slot] != HERE && HAS(site##_head) -> r.dx = NONE :: else fi \
		fi

#define TAKE_DUE_RIGHTS(site) \
	WRITE_RIGHTS(site) \
	DUE_RIGHTS(site) \
	STEP	pick_rights(); REQUIRE(site##_rights, r.ax == r.dx || r.dx == ANY, forged_rights); \
		r.ax = 0; r.dx = 0

/* gates/gate.S. A register that the hostile party chose can point anywhere, and passes any test. */

#define TAKE_MODULE_RIGHTS(site, start) \
	LABEL(start) read_running(); r.bx = slot; r.ax = RIGHTS(slot) \
	WRITE_RIGHTS(site) \
	CHECK_GS(site, forged_rights) \
	STEP	if :: HAS(site##_slot) -> read_running(); r.bx = slot :: else fi \
	STEP	pick_rights(); \
		REQUIRE(site##_rights, r.bx == ANY_SLOT || r.ax == RIGHTS(r.bx), forged_rights); \
		r.ax = 0

#define MASK_ROUTE(name) \
	if \
	:: r.route == ANY && HAS(name) -> \
		if \
		:: r.route = FROM_A :: r.route = FROM_B :: r.route = INTO_A :: r.route = INTO_B \
		:: r.route = UNUSED \
		fi \
	:: else \
	fi

/* Leaves in `passes` whether the head of the slot in %rbx is as @wanted, and goes to that stack. */
inline go_to_stack(wanted) {
	if
	:: r.bx == ANY_SLOT -> passes = true; r.sp = ANY
	:: r.bx == 0 -> passes = true; fault()
	:: else ->
		pick_head(r.bx);
		passes = head[r.bx] == wanted;
		r.sp = (OWNER(r.bx) == hostile -> ANY : (passes -> OWNER(r.bx) : UNSOUND))
	fi
}

/* gates/interrupt.S */

#define RESTART(site, start, last) \
	if \
	:: nmi_frame.ip >= address[start] && nmi_frame.ip <= address[last] && HAS(site##_restart) -> \
		pick_msr(nmi_frame.cx); \
		if \
		:: nmi_frame.cx != PKRS && HAS(site##_restart_msr) \
		:: else -> nmi_frame.ip = address[start]; nmi_frame.is_after_wrmsr = false \
		fi \
	:: else \
	fi

/* bulkhead_handle_here(), which puts bulkhead_running back. */
inline handle_here() {
	push();
	write_per_cpu(running, running);
	if
	:: !is_halted && r.handler == ANY -> who = hostile; JUMP(code)
	:: !is_halted && hostile == CORE && !ASSUMES(honest_nmi_handler) -> who = CORE; JUMP(code)
	:: else -> HOLDS(OWN_RIGHTS, is_halted || pkrs == CORE || HAS_OWN_RIGHTS)
	fi
}

inline copy(to, from) {
	d_step {
		to.ip = from.ip; to.bx = from.bx; to.ax = from.ax; to.cx = from.cx; to.dx = from.dx;
		to.sp = from.sp; to.gs = from.gs; to.route = from.route; to.handler = from.handler;
		to.service = from.service; to.way_out = from.way_out;
		to.takes_interrupts = from.takes_interrupts; to.is_after_wrmsr = from.is_after_wrmsr
	}
}

/* States that differ only in dead registers are one. */
inline fill(registers, value) {
	registers.ax = value; registers.cx = value; registers.dx = value; registers.route = value;
	registers.handler = value; registers.service = value; registers.way_out = value;
	registers.bx = (value == ANY -> ANY_SLOT : 0)
}

inline forget_nmi() {
	in_nmi = false;
	fill(nmi_frame, 0);
	nmi_frame.ip = 0; nmi_frame.sp = 0; nmi_frame.gs = 0;
	nmi_frame.takes_interrupts = false; nmi_frame.is_after_wrmsr = false
}

/* All halted states are one. */
inline forget_all() {
	forget_nmi();
	copy(r, nmi_frame);
	d_step {
		pkrs = 0; running = 0; depth = 0; who = 0; own_slot = 0; cpu_sp = 0; cpu_rights = 0;
		for (i : 0 .. DEPTH - 1) { calls[i] = 0 };
		for (i : 0 .. SLOTS - 1) { head[i] = 0 };
		was_in_gate = false; was_after_wrmsr = false
	}
}

/*
 * Linux's entry code loads the GS base for an NMI, and puts the old one back. It goes by the MSR with
 * the CPU's number, which a stray write may have hit.
 */
inline take_nmi() {
	printf("NMI\n");
	copy(nmi_frame, r);
	fill(r, 0);
	in_nmi = true; r.sp = EXCEPTION; r.gs = GENUINE; r.takes_interrupts = false;
	if :: wrote_stray_msr -> wrote_cpu_number = true; r.gs = FORGED :: !wrote_cpu_number fi;
	JUMP(paranoid)
}

/* The start of bulkhead_paranoid. A stack has ended, at @is_known_ip in a module's code or a gate. */
inline take_double_fault(is_known_ip) {
	printf("double fault\n");
	fill(r, 0);
	r.sp = EXCEPTION; r.gs = GENUINE; r.takes_interrupts = false;
	read_running();
	if
	:: slot && (is_known_ip || !HAS(double_fault_ip)) -> r.service = LEFT_STACK; JUMP(give_up)
	:: else -> halt()
	fi
}

/*
 * An honest party has interrupts on only in its own code, and a hostile one can edit its frame. So
 * nothing is saved: the return leads to the code of whoever was interrupted.
 */
inline take_interrupt() {
	printf("interrupt\n");
	was_after_wrmsr = r.is_after_wrmsr;
	was_in_gate = r.ip >= address[ask];
	r.is_after_wrmsr = false;
	if
	:: push(); fill(r, 0); r.takes_interrupts = false; JUMP(interrupt)
	/* There is no room for the frame. */
	:: r.sp == ANY ->
		take_double_fault((!was_in_gate || r.ip >= address[leave] && r.ip < address[interrupt]))
	/* There is none for what follows it, and the first frame is lost. */
	:: r.sp == ANY -> was_after_wrmsr = false; take_double_fault(false)
	fi;
	if
	:: hostile == CORE && was_after_wrmsr && wrote_stray_msr && ASSUMES(honest_interrupt_handler) ->
		is_halted = true
	:: else
	fi
}

/* entry/dispatch.c: serve_anyone(), and what it calls. */

inline end_the_task() {
	HOLDS(NO_REFUSALS, hostile != NOBODY);
	if
	:: wrote_cpu_number && HAS(end_task_cpu_number) -> halt()
	:: else -> HOLDS(MSRS_NOTICED, !wrote_stray_msr)
	fi;
	cpu_sp = (slot -> STACK_OF(CORE) : cpu_sp);
	HOLDS(OWN_STORES, cpu_sp != ANY || hostile == CORE && HAS(end_task_stack));
	if :: slot && HAS(end_task_head) -> head[slot] = DEAD :: else fi;
	running = 0; stepping = false; cpu_rights = CORE; back = end_task
}

inline end_step() {
	stepping = false; cpu_rights = OWNER(slot)
}

/* The monitor changes the saved registers, and may open a key for one store. They may be made up. */
inline serve_interrupt() {
	end_step();
	if
	:: cpu_sp == ANY ->
		HOLDS(OWN_STORES, OWNER(slot) == hostile &&
				  (slot -> HAS(frame_on_module_stack) : HAS(frame_in_core_memory)))
	:: else
	fi;
	if
	:: !was_in_gate -> stepping = true; cpu_rights = OPENED
	:: cpu_sp == ANY && slot -> end_the_task()
	:: true
	fi
}

inline dispatch() {
	read_running();
	if :: r.gs == FORGED -> store(ANY) :: else fi;
	if :: !stepping -> cpu_rights = OWNER(slot) :: else fi;
	if
	:: r.service == ANY ->
		if
		:: r.service = PLAIN :: r.service = INTERRUPT :: r.service = STEPPED
		:: r.service = FORGED_RIGHTS :: r.service = LEFT_STACK
		fi
	:: else
	fi;
	pick_head(slot);
	if
	:: slot && head[slot] != HERE && HAS(genuine_asker) ||
	   stepping && r.service != STEPPED && r.service != INTERRUPT && HAS(step_service) ->
		passes = false
	:: else -> passes = r.service != FORGED_RIGHTS && r.service != LEFT_STACK
	fi;
	if
	:: r.service == FORGED_MSR -> halt()
	:: slot && was_after_wrmsr && wrote_stray_msr &&
	   (r.service == INTERRUPT && HAS(interrupted_msr) ||
	    r.service == LEFT_STACK && HAS(double_fault_msr)) -> halt()
	:: else ->
		if
		:: !passes -> end_the_task()
		:: passes && r.service == INTERRUPT -> serve_interrupt()
		:: passes && r.service == STEPPED -> end_step()
		/* A string has elements left. */
		:: passes && r.service == STEPPED && stepping
		:: else
		fi
	fi;
	fill(r, 0);
	was_in_gate = false; was_after_wrmsr = false
}

/* The parties. Having interrupts on and a GS base of any value covers the other choices. */

inline act_as_hostile() {
	if
	:: pkrs == CORE -> running = ANY_SLOT
	:: pkrs == A -> head[1] = ANY; head[2] = ANY
	:: else
	fi;
	fill(r, ANY);
	r.ip = address[ask];
	do :: r.ip + 1 < address[end_of_text] -> r.ip++ :: break od
}

#define IS_FREE(n)	(calls[0] != n && calls[1] != n && calls[2] != n)

inline act_as_core() {
	own_slot = 0;
	if
	:: depth < (is_given[one_stack] -> 1 : DEPTH) ->
		if
		:: IS_FREE(1) -> r.bx = 1; r.route = INTO_A
		:: !IS_FREE(1) && IS_FREE(2) -> r.bx = 2; r.route = INTO_A
		:: IS_FREE(3) && !is_given[one_stack] -> r.bx = 3; r.route = INTO_B
		fi;
		JUMP(enter)
	:: depth > 0 -> r.bx = calls[depth - 1]; JUMP(resume)
	:: JUMP(write_shadow)
	:: r.service = PLAIN; JUMP(ask)
	:: r.cx = PLAIN; JUMP(write_msr)
	fi
}

inline act_as_module() {
	if
	:: r.route = (who == A -> FROM_A : FROM_B); JUMP(leave)
	:: r.route = UNUSED; JUMP(leave)
	:: JUMP(return_gate)
	:: JUMP(write_shadow)
	:: r.service = PLAIN; JUMP(ask)
	:: hostile == CORE -> take_double_fault(true)
	fi
}

/* Takes the step at r.ip. A party's own code is two: what must hold there, and what it does next. */
inline execute() {
	if
	GROUP(code, ask) if
	LABEL(code)
		HOLDS(OWN_RIGHTS, pkrs == who || who == hostile && pkrs == NONE);
		HOLDS(MSRS_NOTICED, !wrote_stray_msr);
		REACHES(a_hostile_party_called_back, who == hostile && head[3] == FRAME);
		REACHES(a_dead_stack, head[1] == DEAD);
		forget_nmi();
		fill(r, 0);
		r.takes_interrupts = true; back = code;
		was_in_gate = false; was_after_wrmsr = false;
		if :: who == hostile -> r.sp = ANY; r.gs = ANY; own_slot = ANY_SLOT :: else fi
	LABEL(in_code)
		if
		:: who == hostile -> act_as_hostile()
		:: who != hostile && who == CORE -> act_as_core()
		:: else -> act_as_module()
		fi
	/* It faults again, or its trap goes through bulkhead_paranoid straight to the monitor. */
	LABEL(stepped_store)
		REACHES(a_stepped_store, true);
		HOLDS(NO_REFUSALS, pkrs == OPENED);
		if
		:: REACHES(a_fault_in_a_step, true); take_interrupt()
		:: r.sp = EXCEPTION; r.service = STEPPED; back = stepped; JUMP(ask)
		fi
	LABEL(stepped)	r.sp = STACK_OF(who); JUMP(code)
	LABEL(end_task)
		HOLDS(OWN_RIGHTS, pkrs == CORE);
		is_halted = true
	fi

	/* entry/entry.S */
	GROUP(ask, write_msr) if
	LABEL(ask)	push()
	LABEL(give_up)	r.takes_interrupts = false
	LABEL(opening)	r.ax = MONITOR
	WRITE_RIGHTS(open)
	STEP	pick_rights(); REQUIRE(open_rights, r.ax == MONITOR, forged_rights); r.ax = 0
	LABEL(opened)	store(MONITOR); busy = true
	STEP	if :: HAS(open_gs) -> r.gs = GENUINE :: else fi
	STEP	store(MONITOR); cpu_sp = r.sp; r.sp = MONITOR
	STEP	store(MONITOR); if :: !is_halted -> dispatch() :: else fi
	STEP	r.ax = (r.sp == ANY -> ANY : cpu_rights);
		r.way_out = (r.sp == ANY -> ANY : (stepping -> STEPPED : 0))
	STEP	store(r.sp); busy = false
	STEP	r.sp = (r.sp == ANY -> ANY : cpu_sp);
		cpu_sp = 0; cpu_rights = (stepping -> cpu_rights : 0)
	TAKE_DUE_RIGHTS(close)
	STEP	if
		:: r.way_out == STEPPED && HAS(close_step) -> JUMP(step)
		:: else -> if :: IS_CHOSEN(r.sp) -> hand_to(hostile) :: else -> JUMP(back) fi
		fi
	LABEL(step)
		if
		:: r.way_out == ANY -> hand_to(hostile)
		:: else ->
			passes = HAS(step_stack);
			r.sp = (passes -> who : STACK_OF(who)); r.way_out = 0; JUMP(stepped_store)
		fi
	LABEL(forged_msr)	r.service = FORGED_MSR; JUMP(give_up)
	LABEL(forged_rights)	r.service = FORGED_RIGHTS; JUMP(give_up)
	fi

	/* entry/instructions.S */
	GROUP(write_msr, leave) if
	LABEL(write_msr)	push(); r.takes_interrupts = false
	STEP	wrmsr()
	STEP	CLI(msr_cli)
	STEP	pick_msr(r.cx); REQUIRE(msr_not_pkrs, r.cx != PKRS, forged_rights)
	STEP	pick_msr(r.cx); REQUIRE(msr_not_pinned, r.cx != PINNED, forged_msr)
	CHECK_GS(msr, forged_msr)
	STEP	read_running(); REQUIRE(msr_by_core, slot == 0, forged_msr)
	STEP	hand_to(CORE)
	fi

	/* gates/gate.S: bulkhead_leave */
	GROUP(leave, resume) if
	LABEL(leave)	push(); CLI(leave_flags)
	STEP	write_head(own_slot, FRAME)
	TAKE_CORE_RIGHTS(leave)
	STEP	MASK_ROUTE(leave_mask)
	STEP	read_running();
		REQUIRE(leave_caller, r.route == ANY || CALLER(r.route) == OWNER(slot), cross)
	STEP	load_top()
	STEP	write_per_cpu(running, 0)
	STEP	push();
		if
		:: is_halted
		:: !is_halted && (r.route == ANY || r.sp == ANY) -> who = hostile; JUMP(code)
		:: else -> HOLDS(OWN_ROUTES, CALLER(r.route) == who); hand_to(CORE)
		fi
	LABEL(cross)	r.route = 0; read_running(); REQUIRE(cross_by_module, slot != 0, forged_rights)
	STEP	load_top()
	STEP	write_per_cpu(running, 0)
	STEP	push(); hand_to(CORE)
	fi

	GROUP(resume, enter) if
	LABEL(resume)	CLI(resume_flags)
	STEP	write_per_cpu(running, r.bx)
	TAKE_MODULE_RIGHTS(resume, resuming)
	STEP	go_to_stack(FRAME); REQUIRE(resume_open, passes, forged_rights)
	LABEL(resumed)	write_head(r.bx, HERE)
	STEP	push();
		REACHES(a_resume_three_deep, depth == 3);
		own_slot = r.bx;
		hand_to(OWNER(r.bx))
	fi

	/* bulkhead_enter */
	GROUP(enter, return_gate) if
	LABEL(enter)	push(); CLI(enter_flags)
	STEP	write_per_cpu(depth, (hostile == CORE -> 0 : depth + 1));
		if :: hostile != CORE && r.sp == CORE -> calls[depth - 1] = r.bx :: else fi
	STEP	write_per_cpu(running, r.bx)
	TAKE_MODULE_RIGHTS(enter, entering)
	STEP	MASK_ROUTE(enter_mask)
	STEP	REQUIRE(enter_target,
			r.route == ANY || r.bx == ANY_SLOT || TARGET(r.route) == OWNER(r.bx),
			forged_rights)
	STEP	go_to_stack(FREE); REQUIRE(enter_free, passes, forged_rights)
	LABEL(entered)	write_head(r.bx, HERE)
	STEP	push();
		own_slot = r.bx;
		if
		:: r.route == ANY || r.sp == ANY -> who = hostile; JUMP(code)
		:: else -> HOLDS(SOUND_ENTRIES, TARGET(r.route) == OWNER(r.bx)); hand_to(OWNER(r.bx))
		fi
	fi

	GROUP(return_gate, write_shadow) if
	LABEL(return_gate)	push(); CLI(return_flags)
	STEP	write_head(own_slot, FREE)
	TAKE_CORE_RIGHTS(return)
	STEP	read_running(); REQUIRE(return_by_module, slot != 0, forged_rights)
	STEP	load_top()
	STEP	write_per_cpu(running, 0)
	STEP	write_per_cpu(depth, (hostile == CORE -> 0 : depth - 1));
		if :: hostile != CORE && r.sp == CORE -> calls[depth] = 0 :: else fi;
		hand_to(CORE)
	fi

	/* gates/returns.S: bulkhead_write_shadow. %rdx stands for whose shadow the address is in. */
	GROUP(write_shadow, interrupt) if
	LABEL(write_shadow)	push(); CLI(shadow_flags)
	LABEL(shadowing)	r.ax = MONITOR
	WRITE_RIGHTS(shadow)
	STEP	pick_rights(); REQUIRE(shadow_rights, r.ax == MONITOR, forged_rights); r.ax = 0
	CHECK_GS(shadow, forged_rights)
	STEP	read_running();
		pick_head(slot);
		r.ax = OWNER(slot);
		r.dx = (r.sp == ANY && !HAS(shadow_place) -> ANY : r.ax);
		REQUIRE(shadow_head, !slot || head[slot] == HERE, forged_rights)
	LABEL(shadow_store)
		if :: r.sp == ANY && r.dx != hostile -> store(ANY) :: else -> store(MONITOR) fi;
		r.dx = 0
	TAKE_DUE_RIGHTS(shadow_end)
	STEP	hand_to(who)
	fi

	/* gates/interrupt.S: bulkhead_interrupt */
	GROUP(interrupt, paranoid) if
	LABEL(interrupt)
		r.ax = pkrs;
		REQUIRE(interrupt_rights, pkrs == CORE, divert);
		JUMP_IF(pkrs == MONITOR && (busy || !HAS(interrupt_busy)), handle)
	STEP	pick_gs();
		if :: r.gs == FORGED && HAS(interrupt_gs) -> r.ax = MONITOR; JUMP(divert) :: else fi
	STEP	read_running();
		if
		:: slot && HAS(interrupt_running) -> r.ax = MONITOR; JUMP(divert)
		/* A fault on a key. */
		:: !slot && !was_in_gate -> JUMP(divert)
		:: !slot || !HAS(interrupt_running)
		fi
	LABEL(handle)	hand_to(CORE)

	/* gates/relay.c: bulkhead_divert(). A trap always asks. */
	LABEL(divert)
		push();
		read_running();
		if
		:: r.ax == CORE || !was_in_gate || HAS(divert_in_gate) ||
		   r.ax != OWNER(slot) && HAS(divert_rights) ->
			r.service = INTERRUPT; back = diverted; JUMP(ask)
		:: r.ax != CORE && !(was_in_gate && HAS(divert_in_gate)) &&
		   !(r.ax != OWNER(slot) && HAS(divert_rights))
		fi;
		r.ax = 0
	LABEL(diverted)
		was_in_gate = false; was_after_wrmsr = false; back = code;
		read_running();
		if :: slot -> r.route = UNUSED; JUMP(leave) :: else -> hand_to(CORE) fi
	fi

	/* bulkhead_paranoid */
	GROUP(paranoid, end_of_text) if
	LABEL(paranoid)	if :: pkrs == CORE -> JUMP(paranoid_end); handle_here() :: else fi
	TAKE_CORE_RIGHTS(nmi)
	STEP	if
		:: r.sp == ANY && HAS(nmi_stack) -> if :: r.sp = ANY_EXCEPTION :: JUMP(forged_rights) fi
		:: else
		fi
	STEP	push(); if :: HAS(nmi_handler) -> r.handler = 0 :: else fi
	STEP	handle_here()
	STEP	RESTART(open, opening, opened);
		RESTART(enter, entering, entered);
		RESTART(resume, resuming, resumed);
		RESTART(shadow, shadowing, shadow_store)
	DUE_RIGHTS(after_nmi)
	STEP	r.ax = r.dx; r.dx = 0
	TAKE_DUE_RIGHTS(nmi_end)
	LABEL(paranoid_end)
		if
		:: r.sp == EXCEPTION -> copy(r, nmi_frame); forget_nmi()
		:: else -> hand_to(hostile)
		fi
	fi
	LABEL(end_of_text)	assert(false)
	fi
}

init {
	atomic {
		c_code {
			char *rest = getenv("OPTIONS");

			while (rest && *rest)
				is_given[strtol(rest, &rest, 10)] = 1;
		};
		hostile = (is_given[hostile_core] -> CORE : (is_given[hostile_module] -> A : NOBODY));
		r.sp = STACK_OF(CORE); r.gs = GENUINE;
		linking = code
	}
	do
	:: atomic {
		!is_halted;
		if
		:: !linking && r.takes_interrupts -> take_interrupt()
		:: !linking -> take_nmi()
		:: true
		fi;
		/* Nothing can come between the steps of an NMI, so their states need not be kept. */
		do
		:: execute();
			if
			:: linking > 1 -> linking--
			:: linking == 1 -> linking = 0; JUMP(code); break
			:: !linking && in_nmi && !is_halted
			:: else -> break
			fi
		od;
		if :: is_halted -> forget_all() :: else fi
	}
	:: is_halted -> break
	od
}
