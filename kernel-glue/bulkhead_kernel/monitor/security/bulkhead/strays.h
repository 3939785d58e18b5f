/* SPDX-License-Identifier: GPL-2.0 */
/* Privileged instruction bytes in code that is about to become the monitor's. */

#ifndef _BULKHEAD_STRAYS_H
#define _BULKHEAD_STRAYS_H

#include "image.h"

#define BULKHEAD_BRANCH_STUBS	64
#define BULKHEAD_STUB_SIZE	8

/* Each is int3s, or a jump for good. text_mutex guards them. */
extern u8 bulkhead_branch_stubs[BULKHEAD_BRANCH_STUBS][BULKHEAD_STUB_SIZE];

const u8 *bulkhead_instruction_at(const u8 *symbol, const u8 *at);
bool bulkhead_is_opcode(const u8 *instruction, const u8 *at);
bool bulkhead_branch_is_clean(const u8 *opcode, const void *target);

int bulkhead_survey_core(unsigned long *culprit);
const unsigned long *bulkhead_listed_sites(size_t *count);
int bulkhead_survey_module(const struct bulkhead_image *image, struct bulkhead_span stubs);

#endif /* _BULKHEAD_STRAYS_H */
