// SPDX-License-Identifier: GPL-2.0
/* `bulkhead=audit` or `bulkhead=enforce` loads the initramfs's policy before any module or process. */

#define pr_fmt(format) "bulkhead: " format

#include <linux/kernel_read_file.h>
#include <linux/vmalloc.h>

#include "setup/boot.h"
#include "setup/load.h"
#include "state/root.h"

#define BLOB_PATH	"/etc/bulkhead/policy.blob"

static enum { LATER, OFF, AUDIT, ENFORCE, UNKNOWN } mode __ro_after_init;
static bool has_booted;

static int __init parse_option(char *value)
{
	static const char *const names[] = { "off", "audit", "enforce" };
	int index = value ? match_string(names, ARRAY_SIZE(names), value) : -1;

	mode = index < 0 ? UNKNOWN : OFF + index;
	bulkhead_is_turned_off = mode == OFF;
	return 0;
}
early_param("bulkhead", parse_option);

/* Once a policy is loaded, a CPU that comes online has run before, and has kept its keys. */
void bulkhead_setup_cpu(void)
{
	if (!bulkhead_root.active && !bulkhead_why_unavailable())
		bulkhead_turn_keys_on();
}

bool bulkhead_awaits_policy(void)
{
	return mode >= AUDIT && !READ_ONCE(has_booted);
}

bool bulkhead_is_due(void)
{
	return READ_ONCE(bulkhead_root.active) || (bulkhead_awaits_policy() && !bulkhead_why_unavailable());
}

static int load_file(char *message)
{
	void *blob = NULL;
	ssize_t size = kernel_read_file_from_path(BLOB_PATH, 0, &blob, INT_MAX, NULL, READING_POLICY);
	int error;

	if (size < 0) {
		strscpy(message, "cannot read " BLOB_PATH " in the initramfs", BULKHEAD_MESSAGE_SIZE);
		return size;
	}
	mutex_lock(&bulkhead_mutex);
	error = bulkhead_load(blob, size, mode == ENFORCE, message);
	mutex_unlock(&bulkhead_mutex);
	vfree(blob);
	return error;
}

/* A machine that was told to enforce does not run without. A misspelt mode may have meant that. */
void bulkhead_boot(void)
{
	char message[BULKHEAD_MESSAGE_SIZE] = "";
	int error;

	if (mode == LATER && bulkhead_why_unavailable())
		pr_warn("%s, so no policy can load\n", bulkhead_why_unavailable());
	if (mode < AUDIT)
		return;
	if (mode == UNKNOWN)
		panic("bulkhead: give bulkhead=audit, bulkhead=enforce or bulkhead=off");
	error = load_file(message);
	if (error && mode == ENFORCE)
		panic("bulkhead: %s (error %d). Boot with bulkhead=off to recover", strim(message), error);
	if (error)
		pr_err("%s (error %d), so nothing is audited\n", strim(message), error);
	else
		pr_info("loaded %s to %s\n", BLOB_PATH, mode == ENFORCE ? "enforce" : "audit");
	WRITE_ONCE(has_booted, true);
}
