/* SPDX-License-Identifier: GPL-2.0 */
/* Makes a module of a file that Linux only builds in. */

static const char licence[] __used __section(".modinfo") = "license=GPL";
