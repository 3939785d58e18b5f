/* SPDX-License-Identifier: GPL-2.0 */
/* Loads modules. */

#ifndef _BULKHEAD_SETUP_MODULE_H
#define _BULKHEAD_SETUP_MODULE_H

const char *bulkhead_earlier_module(void);

#endif /* _BULKHEAD_SETUP_MODULE_H */
