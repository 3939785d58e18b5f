# SPDX-License-Identifier: GPL-2.0

obj-y += $(addprefix keys/,cpu.o door.o process.o roots.o)
unfollowed += keys/door.o keys/process.o
