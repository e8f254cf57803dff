/* What every cmocka test needs. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* cmocka leaves a failed test by longjmp but does not declare so; the abort tells the analyser. */
#define require(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            print_error(__VA_ARGS__);                                                              \
            fail_msg(" (%s)", #condition);                                                         \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* Both expect a ps_error named `err` in scope, which `call` fills. */
#define assert_ok(call) require((call) == PS_OK, "%s", err.message)
#define assert_fails(call, expected, words)                                                        \
    require((call) == (expected) && strstr(err.message, words), "wanted \"%s\", got \"%s\"",       \
            words, err.message)
