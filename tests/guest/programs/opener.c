// SPDX-License-Identifier: GPL-2.0
/*
 * opener [-p PARAMETER] ADDRESS...: opens every key, and says whether it can read and write each.
 * With -p, it gives each address to that parameter of a module, before and afterwards.
 */

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sigjmp_buf back;

static void open_keys(void)
{
	asm volatile("wrpkru" : : "a" (0), "c" (0), "d" (0) : "memory");
}

static void on_fault(int signal)
{
	siglongjmp(back, 1);
}

static const char *try(char *address, int writes)
{
	if (sigsetjmp(back, 1))
		return "fault";
	open_keys();
	if (writes)
		asm volatile("lock orb $0, %0" : "+m" (*address));
	else
		asm volatile("cmpb $0, %0" : : "m" (*address));
	return "done";
}

int main(int argc, char **argv)
{
	int i = 1, parameter = -1;

	signal(SIGSEGV, on_fault);
	if (!strcmp(argv[1], "-p")) {
		parameter = open(argv[2], O_WRONLY);
		i = 3;
	}
	for (; i < argc; i++) {
		char *address = (char *)strtoul(argv[i], NULL, 0);

		open_keys();
		if (parameter >= 0 && dprintf(parameter, "%s", argv[i]) < 0)
			return 1;
		printf("%s ", try(address, 0));
		printf("%s\n", try(address, 1));
		if (parameter >= 0 && dprintf(parameter, "%s", argv[i]) < 0)
			return 1;
	}
	return 0;
}
