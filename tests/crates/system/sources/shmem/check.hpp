// Checks that end the program with their line, in a kernel and on the host.
#pragma once
#undef NDEBUG
#include <assert.h>
#include <stdio.h>

#define OK(call) assert((call) == 0)
