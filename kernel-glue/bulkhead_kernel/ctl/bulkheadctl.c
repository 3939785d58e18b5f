// SPDX-License-Identifier: GPL-2.0
/*
 * bulkheadctl - Load a policy into the running monitor, and read its state
 *
 * The monitor's control file takes one whole request in one write. After a
 * refusal, a read on the same descriptor gives the reason.
 */

#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN	2
#define MAX_BLOB_MIB	64
#define CHUNK		65536
/* CPUID leaf 7, subleaf 0, ECX. Linux shows no flag for the second in /proc/cpuinfo. */
#define CPUID_PKU	(1U << 3)
#define CPUID_PKS	(1U << 31)

#define SEE_HELP	"Run `bulkheadctl help`."
#define GIVE_BLOB	"Give a blob from `bulkhead generate --format blob`."

static const char help[] =
	"Usage: bulkheadctl COMMAND\n"
	"\n"
	"  load BLOB [--mode audit|enforce]  Load a policy. A first one starts in audit by default,\n"
	"                                    and a later one keeps the mode\n"
	"  enforce [MODULE]                  Go from audit to enforce, for all modules or for one\n"
	"  audit MODULE                      Log what one module does, and let it through\n"
	"  resume MODULE                     Lift a failed module's fence, and keep it confined\n"
	"  status                            Print the monitor's state\n"
	"  log                               Print the monitor's log, as JSON lines\n"
	"  stats                             Print the monitor's counters\n"
	"  check                             Look for page tables and code that are not protected\n"
	"  cpu [pks|pku]                     Say whether this CPU has the keys for a back end (pks)\n"
	"  help                              Print this text\n"
	"\n"
	"The exit status is 0, 1 if check or cpu finds a problem, or 2 with a message.\n";

struct request {
	char *data;
	size_t size;
};

static const char *monitor_folder(void)
{
	const char *folder = secure_getenv("BULKHEAD_PROC");

	return folder && *folder ? folder : "/proc/bulkhead";
}

static int open_monitor_file(const char *name, int flags)
{
	const char *folder = monitor_folder();
	char path[PATH_MAX];
	int fd;

	if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
		errx(EXIT_CANNOT_RUN, "BULKHEAD_PROC is too long. Set it to a folder.");
	fd = open(path, flags);
	if (fd >= 0)
		return fd;
	if (errno == ENOENT)
		errx(EXIT_CANNOT_RUN, "%s: not found, so this kernel has no monitor. %s", path,
		     "Boot one from `bulkhead kernel build --policy`.");
	if (errno == EACCES || errno == EPERM)
		errx(EXIT_CANNOT_RUN, "%s: %m. Run as root, with CAP_SYS_ADMIN.", path);
	err(EXIT_CANNOT_RUN, "%s", path);
}

static void print(const char *data, size_t size)
{
	if (fwrite(data, 1, size, stdout) != size || fflush(stdout))
		err(EXIT_CANNOT_RUN, "cannot write the output");
}

/* Returns the first byte, or 0 if there is none. */
static char print_monitor_file(const char *name)
{
	int fd = open_monitor_file(name, O_RDONLY);
	char chunk[CHUNK], first = 0;
	ssize_t size;

	while ((size = read(fd, chunk, sizeof(chunk))) > 0) {
		first = first ?: chunk[0];
		print(chunk, size);
	}
	if (size < 0)
		err(EXIT_CANNOT_RUN, "%s/%s", monitor_folder(), name);
	close(fd);
	return first;
}

/* @action completes "cannot ...", and @subject, which may be empty, follows it. */
static void submit(const char *data, size_t size, const char *action, const char *subject)
{
	int fd = open_monitor_file("control", O_RDWR);
	ssize_t written = write(fd, data, size);
	char reason[1024] = "";
	int error = errno;

	if (written == (ssize_t)size) {
		close(fd);
		return;
	}
	/* The rest would be taken for a request of its own, so it is not sent. */
	if (written >= 0)
		errx(EXIT_CANNOT_RUN, "cannot %s%s: the monitor took only %zd of %zu bytes", action,
		     subject, written, size);
	if (read(fd, reason, sizeof(reason) - 1) > 0)
		reason[strcspn(reason, "\n")] = '\0';
	errx(EXIT_CANNOT_RUN, "cannot %s%s: %s", action, subject,
	     *reason ? reason : strerror(error));
}

/* Reads to the end and not by size, because the blob may come from a pipe. */
static void append_blob(struct request *request, const char *path)
{
	size_t start = request->size, capacity = start;
	int fd = open(path, O_RDONLY);
	ssize_t size;

	if (fd < 0)
		errx(EXIT_CANNOT_RUN, "%s: %m. " GIVE_BLOB, path);
	do {
		if (request->size == capacity) {
			capacity = 2 * capacity + CHUNK;
			request->data = realloc(request->data, capacity);
			if (!request->data)
				err(EXIT_CANNOT_RUN, "%s", path);
		}
		size = read(fd, request->data + request->size, capacity - request->size);
		if (size < 0)
			errx(EXIT_CANNOT_RUN, "%s: %m. " GIVE_BLOB, path);
		request->size += size;
		if (request->size - start > MAX_BLOB_MIB << 20)
			errx(EXIT_CANNOT_RUN, "%s: larger than %d MiB, the limit for a blob.", path,
			     MAX_BLOB_MIB);
	} while (size);
	if (request->size == start)
		errx(EXIT_CANNOT_RUN, "%s: is empty. " GIVE_BLOB, path);
	close(fd);
}

static void submit_blob(char **arguments)
{
	static const char joined[] = "--mode=";
	const char *mode = NULL, *path = NULL;
	struct request request;
	int size;

	for (; *arguments; arguments++) {
		if (!strcmp(*arguments, "--mode"))
			mode = arguments[1] ? *++arguments : "";
		else if (!strncmp(*arguments, joined, strlen(joined)))
			mode = *arguments + strlen(joined);
		else if (path || **arguments == '-')
			errx(EXIT_CANNOT_RUN, "load does not take '%s'. " SEE_HELP, *arguments);
		else
			path = *arguments;
	}
	if (mode && strcmp(mode, "audit") && strcmp(mode, "enforce"))
		errx(EXIT_CANNOT_RUN, "'%s' is not a mode. Give --mode audit or enforce.", mode);
	if (!path)
		errx(EXIT_CANNOT_RUN, "load needs a file. " GIVE_BLOB);

	size = asprintf(&request.data, "load%s%s\n", mode ? " " : "", mode ?: "");
	if (size < 0)
		err(EXIT_CANNOT_RUN, "%s", path);
	request.size = size;
	append_blob(&request, path);
	submit(request.data, request.size, "load ", path);
	free(request.data);
}

/* @module may be NULL. */
static void set_mode(const char *mode, const char *module)
{
	char *line;
	int size;

	if (module && (!*module || *module == '-' || strpbrk(module, "\n ")))
		errx(EXIT_CANNOT_RUN, "'%s' is not a module's name. " SEE_HELP, module);
	if (!module && strcmp(mode, "enforce"))
		errx(EXIT_CANNOT_RUN, "%s needs a module. " SEE_HELP, mode);
	size = asprintf(&line, "%s%s%s\n", mode, module ? " " : "", module ?: "");
	if (size < 0)
		err(EXIT_CANNOT_RUN, "%s", mode);
	submit(line, size, mode, module ? strndupa(line + strlen(mode), strlen(module) + 1) : "");
	free(line);
}

static bool report_cpu(const char *backend)
{
	unsigned int eax, ebx, ecx = 0, edx;
	const char *text = "This CPU has neither user nor supervisor protection keys, or its hypervisor hides them.\n";

	if (strcmp(backend, "pks") && strcmp(backend, "pku"))
		errx(EXIT_CANNOT_RUN, "'%s' is not a back end. " SEE_HELP, backend);
	__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
	if (ecx & CPUID_PKS && ecx & CPUID_PKU)
		text = "This CPU has user and supervisor protection keys, for the back ends pks and pku.\n";
	else if (ecx & CPUID_PKS)
		text = "This CPU has supervisor protection keys, for the back end pks.\n";
	else if (ecx & CPUID_PKU)
		text = "This CPU has no supervisor protection keys. It has user keys, for the back end pku.\n";
	print(text, strlen(text));
	return ecx & (strcmp(backend, "pks") ? CPUID_PKU : CPUID_PKS);
}

static bool wants_help(char **arguments)
{
	if (!strcmp(*arguments, "help"))
		return true;
	for (; *arguments; arguments++) {
		if (!strcmp(*arguments, "--help") || !strcmp(*arguments, "-h"))
			return true;
	}
	return false;
}

static bool names_a_file(const char *command)
{
	return !strcmp(command, "status") || !strcmp(command, "log") || !strcmp(command, "stats") ||
	       !strcmp(command, "check");
}

int main(int argc, char **argv)
{
	bool sets_mode, takes_word, is_well = true;

	if (argc < 2)
		errx(EXIT_CANNOT_RUN, "no command was given. " SEE_HELP);
	sets_mode = !strcmp(argv[1], "enforce") || !strcmp(argv[1], "audit") ||
		    !strcmp(argv[1], "resume");
	takes_word = sets_mode || !strcmp(argv[1], "cpu");

	if (wants_help(argv + 1))
		print(help, strlen(help));
	else if (!strcmp(argv[1], "load"))
		submit_blob(argv + 2);
	else if (!takes_word && !names_a_file(argv[1]))
		errx(EXIT_CANNOT_RUN, "'%s' is not a command. " SEE_HELP, argv[1]);
	else if (argc > 2 + takes_word)
		errx(EXIT_CANNOT_RUN, "%s does not take '%s'. " SEE_HELP, argv[1],
		     argv[2 + takes_word]);
	else if (sets_mode)
		set_mode(argv[1], argv[2]);
	else if (!strcmp(argv[1], "cpu"))
		is_well = report_cpu(argv[2] ?: "pks");
	else if (!strcmp(argv[1], "check"))
		/* The report starts with the number of problems. */
		is_well = print_monitor_file(argv[1]) == '0';
	else
		print_monitor_file(argv[1]);
	return !is_well;
}
