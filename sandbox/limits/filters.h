/* filters.h: the seccomp programs, which filter_compiler.c turns into C when the project is built. */
#pragma once

#include <linux/filter.h>

extern const struct sock_fprog filter_allow_list;
extern const struct sock_fprog filter_no_exec;
