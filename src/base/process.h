/* Another program, run without a shell, with what it prints kept in memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef enum { PS_STDOUT, PS_STDERR, PS_STREAMS } ps_process_stream;

enum { PS_PROCESS_POLLS_A_SECOND = 50 };

typedef struct {
    pid_t pid; /* 0 once it has ended */
    int files[PS_STREAMS];
    int status; /* as waitpid gives it */
} ps_process;

/* Returns an errno. A bare name that is not a file here is looked up in PATH. `variable`, as
 * NAME=VALUE, is added to the environment unless it is NULL. Close it after a failure too. */
int ps_process_start(ps_process *process, const char *const *args, const char *variable);

/* Whether it has ended. If not, this sleeps until the next poll is due. */
bool ps_process_poll(ps_process *process);
/* Kills it, if it still runs. */
void ps_process_stop(ps_process *process);
/* Stops it too. */
void ps_process_close(ps_process *process);

/* Of both streams. */
size_t ps_process_printed_bytes(const ps_process *process);
/* As much of a stream's end as fits with a NUL after it. Returns the length. */
size_t ps_process_read_end(const ps_process *process, ps_process_stream stream, char *text,
                           size_t capacity);
