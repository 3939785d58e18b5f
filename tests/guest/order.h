/* SPDX-License-Identifier: GPL-2.0 */
/* What programs/inject.c asks of injector.c. The answer replaces the first argument. */

#ifndef ORDER_H
#define ORDER_H

#define ORDER_ARGUMENTS	8
/* As an argument, it stands for a page of zeros in the module. */
#define ORDER_SCRATCH	0x5c7a7c45c7a7c4

enum { ORDER_PEEK, ORDER_FACT, ORDER_STORE, ORDER_CALL };
enum { FACT_ROOT, FACT_LEVELS, FACT_RIGHTS, FACT_RAM, FACT_TASK, FACT_CRED };

struct order {
	unsigned long kind, address;
	long arguments[ORDER_ARGUMENTS];
};

#endif /* ORDER_H */
