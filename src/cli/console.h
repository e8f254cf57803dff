/* The terminal: notices, progress, Ctrl-C, and the results that share the screen with them. */
#pragma once

#include <stddef.h>

#include "base/monitor.h"
#include "base/write.h"

typedef struct {
    ps_monitor monitor;
    bool is_terminal;
    bool is_drawn;    /* progress is on the screen, after the cursor */
    bool is_mid_line; /* the result's last line is not ended */
    double task_began, last_shown;
    uint64_t first_done;
} ps_console;

/* Also catches Ctrl-C and SIGTERM: work stops at its next progress, and a second one kills. */
void ps_console_start(ps_console *console);
/* The signal that asked to stop, or 0. */
int ps_console_signal(void);
/* Goes on as if it had not come. */
void ps_console_forget_signal(void);

/* Readies the screen for whole lines on standard error. */
void ps_console_clear(ps_console *console);

/* To standard output, at once. `context` is the console. */
ps_status ps_console_write(void *context, const char *text, size_t length, ps_error *err);
/* Likewise to standard error: on a terminal, dimmed. */
void ps_console_write_aside(ps_console *console, const char *text, size_t length);

static inline ps_writer ps_console_writer(ps_console *console)
{
    return (ps_writer){ps_console_write, console};
}
