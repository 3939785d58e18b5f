#!/bin/sh
# Stands for Kbuild's preprocessor: gcc_versions.sh HEADER CLANG ARGUMENT...
#
# A symbol's version is a checksum of its preprocessed declaration, attributes included. So for
# versions alone, GCC does the work, with the options in HEADER that describe the other compiler.

header=$1
shift
case " $* " in
*" -D__GENKSYMS__ "*) shift ;;
*) exec "$@" ;;
esac
flag=
for word; do
	shift
	case ${flag:+:}$word in
	-include | -I) flag=$word ;;
	:* | -I* | -D* | -U* | -O? | -E | -std=* | -nostdinc | -xc | - | [!-]*.c)
		set -- "$@" $flag "$word"
		flag=
		;;
	esac
done
exec gcc -w -include "$header" "$@"
