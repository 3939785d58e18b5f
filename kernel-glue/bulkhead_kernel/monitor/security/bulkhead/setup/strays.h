/* SPDX-License-Identifier: GPL-2.0 */
/* Privileged instruction bytes in code that is about to become the monitor's. */

#ifndef _BULKHEAD_SETUP_STRAYS_H
#define _BULKHEAD_SETUP_STRAYS_H

#include "setup/image.h"

struct bulkhead_listed {
	const u8 *at;
	bool changes_rights;
};

const u8 *bulkhead_instruction_at(const u8 *symbol, const u8 *at);
bool bulkhead_is_opcode(const u8 *instruction, const u8 *at);

int bulkhead_survey_core(unsigned long *culprit);
const struct bulkhead_listed *bulkhead_listed_sites(size_t *count);
int bulkhead_survey_module(const struct bulkhead_image *image, struct bulkhead_span stubs);

#endif /* _BULKHEAD_SETUP_STRAYS_H */
