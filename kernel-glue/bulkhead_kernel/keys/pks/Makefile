# SPDX-License-Identifier: GPL-2.0

obj-y += keys/cpu.o
