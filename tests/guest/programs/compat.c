// SPDX-License-Identifier: GPL-2.0
/* Enters the kernel as a 32-bit program does, and asks for a descriptor table of its own. */

#include <asm/ldt.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OLD_GETPID	20
#define SOME_RIGHTS	0x12345670

static unsigned int read_pkru(void)
{
	unsigned int value;

	asm volatile("rdpkru" : "=a" (value) : "c" (0) : "rdx");
	return value;
}

int main(void)
{
	struct user_desc segment = { .limit = 1, .seg_32bit = 1 };
	long pid;

	asm volatile("wrpkru" : : "a" (SOME_RIGHTS), "c" (0), "d" (0));
	asm volatile("int $0x80" : "=a" (pid) : "a" (OLD_GETPID) : "r8", "r9", "r10", "r11");
	usleep(50000);
	printf("pid %d, rights %d, ", pid == getpid(), read_pkru() == SOME_RIGHTS);
	printf("table %d\n", -(int)syscall(SYS_modify_ldt, 1, &segment, sizeof(segment)));
	return 0;
}
