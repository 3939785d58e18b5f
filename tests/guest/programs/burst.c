// SPDX-License-Identifier: GPL-2.0
/*
 * burst COUNT [hog]: that many threads go to sleep in blocker.c at once. With `hog`, another process
 * has first taken all memory that Linux gives without killing it.
 */

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PARAMETERS	"/sys/module/blocker/parameters/"
#define STACK_SIZE	16384

static pthread_barrier_t start;
static int blocker, failures;

static void *sleep_in_module(void *unused)
{
	char byte;

	pthread_barrier_wait(&start);
	if (pread(blocker, &byte, 1, 0) != 1)
		__sync_fetch_and_add(&failures, 1);
	return NULL;
}

static long read_number(int file)
{
	char text[32] = "";

	return pread(file, text, sizeof(text) - 1, 0) > 0 ? atol(text) : -1;
}

/* Returns the pages that the largest zone has free above its low watermark. */
static long spare_pages(void)
{
	long pages = 0, low, most = 0;
	FILE *zones = fopen("/proc/zoneinfo", "r");
	char line[128];

	while (fgets(line, sizeof(line), zones)) {
		if (sscanf(line, " pages free %ld", &pages) == 1)
			continue;
		if (sscanf(line, " low %ld", &low) == 1 && pages - low > most)
			most = pages - low;
	}
	fclose(zones);
	return most;
}

static void start_hog(void)
{
	int ready[2];
	long pages;
	char byte;

	if (pipe(ready))
		err(2, "pipe");
	/* Each CPU would keep megabytes of free pages that the zone does not count. */
	dprintf(open("/proc/sys/vm/percpu_pagelist_high_fraction", O_WRONLY), "100000");
	if (fork()) {
		close(ready[1]);
		if (read(ready[0], &byte, 1) != 1)
			err(2, "the hog");
		return;
	}
	dprintf(open("/proc/self/oom_score_adj", O_WRONLY), "1000");
	while ((pages = spare_pages()) > 64)
		mmap(NULL, pages / 2 * 4096, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	dprintf(ready[1], "x");
	for (;;)
		pause();
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]), blocked = open(PARAMETERS "blocked", O_RDONLY), i;
	int ticks = open(PARAMETERS "ticks", O_RDONLY);
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;
	long before;

	blocker = open("/proc/blocker", O_RDONLY);
	pthread_barrier_init(&start, NULL, count + 1);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, STACK_SIZE);
	pthread_attr_setguardsize(&small, 0);
	for (i = 0; i < count; i++)
		if (pthread_create(&threads[i], &small, sleep_in_module, NULL))
			errx(2, "no thread %d", i);
	if (argc > 2)
		start_hog();
	pthread_barrier_wait(&start);
	while (read_number(blocked) + failures < count)
		usleep(100000);
	for (before = read_number(ticks); read_number(ticks) < before + 3;)
		usleep(10000);
	printf("%ld blocked, and the timer goes on\n", read_number(blocked));
	dprintf(open(PARAMETERS "release", O_WRONLY), "0");
	for (i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%d failed\n", failures);
	return 0;
}
