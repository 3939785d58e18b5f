/* SPDX-License-Identifier: GPL-2.0 */
/* What the blob parser needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_STDDEF_H
#define _STAND_IN_LINUX_STDDEF_H

#include <stddef.h>

#endif
