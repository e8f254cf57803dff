#include "kernels/check/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/timer.h"
#include "kernels/check/require.h"

enum { MAX_COPIES = 16, MIN_ROUNDS = 3, MAX_ROUNDS = 50 };

/* Copies of the operands take turns until they add up to this, so that no cache holds them. */
static const double cold_bytes = 256e6;
static const double enough_seconds = 0.3;

double time_ops(const placement *p, const ps_op *ops, size_t n_ops)
{
    ps_timer timer = {0};
    double seconds;
    require_ok(ps_timer_open(&timer, p->device, &err));
    require_ok(ps_timer_start(&timer, p->queue, &err));
    for (size_t i = 0; i < n_ops; i++)
        require_ok(p->device->api->run(p->queue, &ops[i], &err));
    require_ok(ps_timer_stop(&timer, p->queue, &err));
    require_ok(ps_timer_wait(&timer, &seconds, &err));
    ps_timer_close(&timer);
    return seconds;
}

void bench_trial(ps_device *device, const trial *t, const char *name)
{
    /* With so much arithmetic, where the operands come from does not matter. */
    const bool is_heavy = t->flops > 100 * t->bytes_moved;
    const size_t n_copies =
        is_heavy ? 1 : (size_t)fmin(ceil(cold_bytes / t->bytes_moved), MAX_COPIES);
    placement *copies = allocate(n_copies * sizeof *copies);
    ps_op ops[MAX_COPIES];
    for (size_t i = 0; i < n_copies; i++) {
        placement_create(&copies[i], device, t, false);
        ops[i] = copies[i].op;
    }

    double best = INFINITY, total = 0;
    for (int i = 0; i < MIN_ROUNDS || (i < MAX_ROUNDS && total < enough_seconds); i++) {
        const double seconds = time_ops(copies, ops, n_copies);
        best = fmin(best, seconds / (double)n_copies);
        total += seconds;
    }
    printf("%-64s %10.1f us %8.1f GB/s %9.1f GFLOP/s\n", name, best * 1e6,
           t->bytes_moved / best / 1e9, t->flops / best / 1e9);
    fflush(stdout);

    for (size_t i = 0; i < n_copies; i++)
        placement_destroy(&copies[i]);
    free(copies);
}
