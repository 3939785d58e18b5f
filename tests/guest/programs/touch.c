// SPDX-License-Identifier: GPL-2.0
/*
 * touch read|write ADDRESS: accesses a byte.
 * touch absent N: has jumper.c read a page that was never touched, with N for its action.
 */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PARAMETERS	"/sys/module/jumper/parameters/"

int main(int argc, char **argv)
{
	char *address = (char *)strtoul(argv[2], NULL, 0);

	if (!strcmp(argv[1], "read"))
		return __atomic_load_n(address, __ATOMIC_SEQ_CST) && 0;
	if (!strcmp(argv[1], "write")) {
		__atomic_store_n(address, 0, __ATOMIC_RELAXED);
		return 0;
	}
	address = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	dprintf(open(PARAMETERS "canary", O_WRONLY), "%lu", (unsigned long)address);
	return dprintf(open(PARAMETERS "read_absent", O_WRONLY), "%s", argv[2]) < 0;
}
