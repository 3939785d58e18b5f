/* SPDX-License-Identifier: GPL-2.0 */
/* What the blob parser needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_ERR_H
#define _STAND_IN_LINUX_ERR_H

#define MAX_ERRNO 4095

#endif
