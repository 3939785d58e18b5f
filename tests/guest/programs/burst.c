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
#include <sys/socket.h>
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

static void set(const char *name, int value)
{
	char path[64];
	int file;

	snprintf(path, sizeof(path), "/proc/sys/vm/%s", name);
	file = open(path, O_WRONLY);
	if (dprintf(file, "%d", value) < 0)
		err(2, "%s", path);
	close(file);
}

/* Returns the pages that the largest zone has free above its low watermark. */
static long spare_pages(void)
{
	long pages = 0, low, most = 0;
	FILE *zones = fopen("/proc/zoneinfo", "r");
	char line[128];

	set("stat_refresh", 1);
	while (fgets(line, sizeof(line), zones)) {
		if (sscanf(line, " pages free %ld", &pages) == 1)
			continue;
		if (sscanf(line, " low %ld", &low) == 1 && pages - low > most)
			most = pages - low;
	}
	fclose(zones);
	return most;
}

/* Returns a socket to it. Call it first: after a fork, threads would copy their stacks. */
static int start_hog(void)
{
	int ends[2];
	long pages;
	char byte;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		err(2, "socketpair");
	/* Else each CPU keeps megabytes that the zone does not count, and the watermarks jump. */
	set("percpu_pagelist_high_fraction", 100000);
	set("watermark_boost_factor", 0);
	if (fork()) {
		close(ends[1]);
		return ends[0];
	}
	if (read(ends[1], &byte, 1) != 1)
		exit(2);
	dprintf(open("/proc/self/oom_score_adj", O_WRONLY), "1000");
	while ((pages = spare_pages()) > 64)
		mmap(NULL, pages / 2 * 4096, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	dprintf(ends[1], "x");
	for (;;)
		pause();
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]), blocked = open(PARAMETERS "blocked", O_RDONLY), i;
	int ticks = open(PARAMETERS "ticks", O_RDONLY), hog = argc > 2 ? start_hog() : -1;
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;
	long before;
	char byte;

	blocker = open("/proc/blocker", O_RDONLY);
	pthread_barrier_init(&start, NULL, count + 1);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, STACK_SIZE);
	pthread_attr_setguardsize(&small, 0);
	for (i = 0; i < count; i++)
		if (pthread_create(&threads[i], &small, sleep_in_module, NULL))
			errx(2, "no thread %d", i);
	/* A first read allocates. After this, only the monitor needs memory. */
	read_number(blocked);
	read_number(ticks);
	if (hog >= 0 &&
	    (mlockall(MCL_CURRENT) || write(hog, "x", 1) != 1 || read(hog, &byte, 1) != 1))
		err(2, "the hog");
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
