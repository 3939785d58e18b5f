/* SPDX-License-Identifier: GPL-2.0 */
/* What the blob parser needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_STRING_H
#define _STAND_IN_LINUX_STRING_H

#include <string.h>

#endif
