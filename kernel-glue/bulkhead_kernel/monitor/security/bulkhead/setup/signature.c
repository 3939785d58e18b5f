// SPDX-License-Identifier: GPL-2.0
/* A blob is signed as a module is, with the same keys, and has to be wherever a module has to. */

#include <linux/module.h>
#include <linux/module_signature.h>
#include <linux/security.h>

#include "../../../kernel/module/internal.h"
#include "setup/signature.h"

/* Takes a signature off @size. Returns why the blob may not load, or NULL. */
const char *bulkhead_check_signature(const void *blob, size_t *size)
{
#ifdef CONFIG_MODULE_SIG
	const size_t marker = strlen(MODULE_SIG_STRING);
	const char *fault = "this one has no signature";
	struct load_info info = { .len = *size - marker };

	if (*size > marker && !memcmp(blob + info.len, MODULE_SIG_STRING, marker)) {
		fault = mod_verify_sig(blob, &info) ? "no trusted key made this one's signature" : NULL;
		*size = info.len;
	}
	if (fault && (is_module_sig_enforced() || security_locked_down(LOCKDOWN_MODULE_SIGNATURE)))
		return fault;
#endif
	return NULL;
}
