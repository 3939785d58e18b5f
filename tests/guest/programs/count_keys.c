// SPDX-License-Identifier: GPL-2.0
/* Takes all keys that it can get, and has the kernel write to a page that the last one closes. */

#define _GNU_SOURCE
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void)
{
	char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int count = 0, key, last = 0, binds;

	for (; (key = pkey_alloc(0, 0)) > 0; count++)
		last = key;
	if (pkey_mprotect(page, 1, PROT_READ | PROT_WRITE, last) || !getcwd(page, 4096))
		return 1;
	pkey_set(last, PKEY_DISABLE_WRITE);
	binds = !getcwd(page, 4096);
	printf("%d keys, the last one %s\n", count, binds ? "binds" : "does not bind");
	return 0;
}
