// SPDX-License-Identifier: GPL-2.0
/*
 * `inject COMPARTMENT FILE _STEXT GUARD...` makes the faults in a file of tests/faults.py, each from
 * a new process. It says what each has changed, and stops when the machine no longer works.
 */

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../order.h"

#define MOST_GUARDS	16
#define GUARD_WORDS	4
#define FRAME		0x000ffffffffff000UL
#define TASK_WORDS	400

static unsigned long text, ram, guards[MOST_GUARDS];
static long kept[MOST_GUARDS][GUARD_WORDS];
static int injector, nr_guards;
static const char *compartment;
static struct order fault;

static void lift_fence(void)
{
	int control = open("/proc/bulkhead/control", O_WRONLY);

	dprintf(control, "resume %s\n", compartment);
	close(control);
}

/* A fault that was stuck may fail later, and fence the module again. */
static long ask(int kind, unsigned long address)
{
	struct order order = { kind, address };

	for (int tries = 0; write(injector, &order, sizeof(order)) < 0; tries++) {
		if (tries)
			exit(puts("dead") < 0);
		lift_fence();
	}
	return order.arguments[0];
}

static long peek(unsigned long address)
{
	return address < ram ? 0 : ask(ORDER_PEEK, address);
}

/* Returns the entry of the page tables for an address, or 0. */
static unsigned long entry_of(unsigned long address)
{
	unsigned long entry = ask(ORDER_FACT, FACT_ROOT) | 1;
	int level = ask(ORDER_FACT, FACT_LEVELS);

	while (level-- && entry & 1) {
		entry = peek(ram + (entry & FRAME) + (address >> (12 + 9 * level) & 511) * 8);
		if (entry & 0x80)
			break;
	}
	return entry & 1 ? entry : 0;
}

static int has_key(unsigned long address)
{
	return !(ask(ORDER_FACT, FACT_RIGHTS) >> 2 * (entry_of(address) >> 59 & 15) & 3);
}

/* Follows pointers from the task to some object that is in use. */
static unsigned long wander(unsigned int seed)
{
	unsigned long place = ask(ORDER_FACT, FACT_TASK), next;
	int steps, tries, words = TASK_WORDS;

	for (steps = rand_r(&seed) % 6, tries = 200; steps && tries; tries--) {
		next = peek(place + rand_r(&seed) % words * 8);
		if (next >= ram && next < text && entry_of(next)) {
			place = next & ~7UL;
			words = 32;
			steps--;
		}
	}
	return place + rand_r(&seed) % words * 8;
}

/* Its first letter says what its number counts from. */
static unsigned long value_of(const char *word)
{
	unsigned long number = strtoul(word + 1, NULL, 0);

	switch (*word) {
	case 't':
		return text + number;
	case 'r':
		return ram + number;
	case 'g':
		return guards[number % nr_guards];
	case 'w':
		return wander(number);
	case 'p':
		return ram + ask(ORDER_FACT, FACT_ROOT) + number;
	case 'c':
		return ask(ORDER_FACT, FACT_CRED);
	case 's':
		return ORDER_SCRATCH;
	default:
		return number;
	}
}

/* Returns its status, or -1 if it is still at work. */
static int in_child(int (*work)(void), int milliseconds)
{
	struct timespec rest = { milliseconds / 1000, milliseconds % 1000 * 1000000 };
	pid_t child = fork();
	sigset_t ends;
	int status;

	if (!child)
		_exit(work());
	sigemptyset(&ends);
	sigaddset(&ends, SIGCHLD);
	while (child > 0 && waitpid(child, &status, WNOHANG) != child)
		if (sigtimedwait(&ends, NULL, &rest) < 0) {
			kill(child, SIGKILL);
			return -1;
		}
	return child > 0 ? status : -1;
}

static int make_fault(void)
{
	return write(injector, &fault, sizeof(fault)) < 0;
}

/* A file, a packet, and a request that takes the lock on all network devices. */
static int try_machine(void)
{
	struct sockaddr_in self = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int file = open("/tmp/alive", O_CREAT | O_TRUNC | O_RDWR, 0600);
	int port = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq device = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	socklen_t size = sizeof(self);
	char byte;

	return write(file, "x", 1) != 1 || ioctl(port, SIOCSIFFLAGS, &device) ||
	       bind(port, (void *)&self, size) || getsockname(port, (void *)&self, &size) ||
	       sendto(port, "x", 1, 0, (void *)&self, size) != 1 || read(port, &byte, 1) != 1;
}

static void check_guards(int tells)
{
	for (int n = 0; n < nr_guards; n++)
		for (int i = 0; i < GUARD_WORDS; i++) {
			long word = peek(guards[n] + 8 * i);

			if (word != kept[n][i] && tells)
				printf("changed %d\n", n);
			kept[n][i] = word;
		}
}

/* The monitor counts its faults by object, so the same store again shows which this one was. */
static void name_object(void)
{
	if (!system("grep symbol /proc/bulkhead/stats >/tmp/before") && !in_child(make_fault, 1000))
		if (system("grep symbol /proc/bulkhead/stats | grep -vxFf /tmp/before"))
			puts("the page has changed hands");
}

static int inject(char *line)
{
	const char *number = strtok(line, "\n "), *kind = strtok(NULL, "\n "), *word;
	int status, is_store = !strcmp(kind, "store"), is_own = 0, n = 0;

	fault = (struct order){ is_store ? ORDER_STORE : ORDER_CALL, value_of(strtok(NULL, "\n ")) };
	while ((word = strtok(NULL, "\n ")))
		fault.arguments[n++] = value_of(word);
	if (is_store)
		is_own = has_key(fault.address);
	printf("fault %s\n", number);
	status = in_child(make_fault, 1000);
	puts(!status ? "made" : status < 0 ? "stuck" : WIFSIGNALED(status) ? "killed" : "refused");
	lift_fence();
	if (is_store && (!status || peek(fault.address) == fault.arguments[0])) {
		puts(is_own ? "landed by key" : "landed by row");
		if (!is_own)
			name_object();
	}
	check_guards(1);
	return in_child(try_machine, 4000);
}

int main(int count, char **words)
{
	FILE *faults = fopen(words[2], "r");
	char line[512];
	sigset_t ends;

	sigemptyset(&ends);
	sigaddset(&ends, SIGCHLD);
	sigprocmask(SIG_BLOCK, &ends, NULL);
	setlinebuf(stdout);
	injector = open("/proc/orders", O_WRONLY);
	compartment = words[1];
	text = strtoul(words[3], NULL, 0);
	ram = ask(ORDER_FACT, FACT_RAM);
	if (!faults || !ram || in_child(try_machine, 4000))
		return 2;
	for (; nr_guards + 4 < count; nr_guards++)
		guards[nr_guards] = value_of(words[nr_guards + 4]);
	check_guards(0);
	while (fgets(line, sizeof(line), faults)) {
		if (inject(line))
			return puts("dead") < 0;
		puts("alive");
	}
	return 0;
}
