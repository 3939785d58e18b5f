// What C and assembly have to agree on.

#pragma once

#define PAGE 4096

#define PKEYS 1
#define SMAP 2
#define MPROTECT 3

/// Offsets in struct settings.
#define CONFIG_SHADOW 0
#define CONFIG_VIEW 8
#define CONFIG_BACKEND 16
#define CONFIG_OWN_BITS 20

/// A return address has its shadow at its own address modulo this power of two. So every stack
/// has one, whoever made it, and longjmp or an exception has nothing to mend.
#define SHADOW_BITS 42

#define FLAG_TRAP 0x100
#define FLAG_AC 0x40000
