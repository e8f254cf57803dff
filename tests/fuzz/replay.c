/* Stands in for libFuzzer in builds without it.
 *
 *     fuzz-NAME N FILE...
 *
 * runs each file, prints how many were accepted, and runs N mutants of each: always the same ones.
 * The input that is running is in the file last-input. */
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/infile.h"
#include "base/random.h"

static void run(const char *bytes, size_t size, int last)
{
    check(pwrite(last, bytes, size, 0) == (ssize_t)size && ftruncate(last, (off_t)size) == 0);
    uint8_t *exact = malloc(PS_MAX(size, 1)); /* so that ASan sees a read past the end */
    check(exact);
    LLVMFuzzerTestOneInput(memcpy(exact, bytes, size), size);
    free(exact);
}

/* Changes a byte or copies a few, in up to three places, and sometimes cuts the end off. */
static size_t mutate(char *bytes, uint32_t size, ps_random *draws)
{
    for (uint32_t left = 1 + ps_random_below(draws, 3); left; left--) {
        const uint32_t to = ps_random_below(draws, size), from = ps_random_below(draws, size);
        const uint32_t n = ps_random_below(draws, 16);
        if (n < 8)
            bytes[to] = (char)(bytes[to] ^ (1 << n));
        else
            memmove(bytes + to, bytes + from, PS_MIN(n - 7, size - PS_MAX(to, from)));
    }
    return ps_random_below(draws, 8) ? size : ps_random_below(draws, size);
}

int main(int argc, char **argv)
{
    const int last = open("last-input", O_WRONLY | O_CREAT, 0600);
    check(argc > 2 && last >= 0);
    const long n_mutants = strtol(argv[1], NULL, 10);
    size_t n_accepted = 0;
    for (int i = 2; i < argc; i++) {
        ps_error err;
        char *seed;
        size_t size;
        check(succeeds(ps_infile_load(&seed, &size, argv[i], &err)));
        const size_t before = fuzz_count_accepted();
        run(seed, size, last);
        n_accepted += fuzz_count_accepted() > before;

        char *mutant = malloc(size + 1);
        check(mutant);
        ps_random draws = {size};
        for (long k = 0; size && k < n_mutants; k++)
            run(mutant, mutate(memcpy(mutant, seed, size), (uint32_t)size, &draws), last);
        free(mutant);
        free(seed);
    }
    printf("%zu\n", n_accepted);
    return 0;
}
