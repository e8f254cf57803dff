/* check-kernels: judges a device's operations against kernels/ref, or times them. */
#include <dlfcn.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "kernels/check/bench.h"
#include "kernels/check/cases.h"
#include "kernels/check/placement.h"
#include "tests/support/unit.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: check-kernels (--cpu ISA | --module PATH.so) [OPTION]... [FILTER]\n"
    "  --cpu ISA      best, portable, avx2 or avx512\n"
    "  --module PATH  a device module, such as the CUDA one\n"
    "  --threads N    for --cpu (default 3)\n"
    "  --seed N       for the inputs (default 1)\n"
    "  --wide         check the widths of real models\n"
    "  --bench        time real shapes\n"
    "  FILTER         only cases whose name contains this, such as Q4_K or attend/q8_0\n";

typedef struct {
    const char *isa, *module;
    uint32_t n_threads;
    uint64_t seed;
    case_list list;
    /* Every case runs on both. On the CPU, the second has one thread. */
    ps_device *devices[2];
} checker;

/* The runs of a case. The last is for grouped products: each part by itself. */
enum { PLAIN, AWKWARD, APART, RUNS };

/* What a test holds, so that it is released even when the test fails. */
typedef struct {
    const checker *checker;
    const check_case *item;
    trial trial;
    placement placements[RUNS];
} test_state;

void add_case(case_list *list, build_fn *build, case_shape shape, const char *name_format, ...)
{
    require(list->n_cases < MAX_CASES, "too many cases");
    check_case *item = &list->cases[list->n_cases];
    *item = (check_case){.build = build, .shape = shape};
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(item->name, sizeof item->name, name_format, arguments);
    va_end(arguments);
    if (strstr(item->name, list->filter))
        list->n_cases++;
}

static void build_trial(trial *t, const checker *c, const check_case *item)
{
    *t = (trial){.device = c->devices[0], .random = {c->seed}, .limits = {1, 4, 1, 1, 1, 4, 1}};
    /* Each case has a stream of its own, whatever the filter. */
    for (const char *letter = item->name; *letter; letter++)
        t->random.state = ps_random_next(&t->random) + (uint8_t)*letter;
    item->build(t, &item->shape);
}

static void require_same_bits(const trial *t, const void *const *these, const void *const *those,
                              const char *label, const char *cause)
{
    for (size_t i = 0; i < t->n_buffers; i++)
        require(!memcmp(these[i], those[i], t->buffers[i].bytes),
                "%s: the bits of %s (buffer %zu) depend on %s", label, t->buffers[i].name, i + 1,
                cause);
}

static void check(void **state)
{
    test_state *s = *state;
    char label[192];
    snprintf(label, sizeof label, "%s, seed %" PRIu64, s->item->name, s->checker->seed);
    build_trial(&s->trial, s->checker, s->item);

    const void *results[RUNS][MAX_BUFFERS];
    for (int i = PLAIN; i <= AWKWARD; i++) {
        placement_create(&s->placements[i], s->checker->devices[i], &s->trial, i == AWKWARD);
        placement_run(&s->placements[i], &s->trial, results[i], label);
    }
    if (s->trial.op.kind == PS_OP_GROUPED) {
        placement_create(&s->placements[APART], s->checker->devices[PLAIN], &s->trial, false);
        placement_run_apart(&s->placements[APART], results[APART], label);
        require_same_bits(&s->trial, results[PLAIN], results[APART], label, "the other parts");
    }
    trial_judge(&s->trial, results[PLAIN], label);
    require_same_bits(&s->trial, results[PLAIN], results[AWKWARD], label,
                      "addresses, the workspace or the threads");
}

static int release(void **state)
{
    test_state *s = *state;
    for (int i = 0; i < RUNS; i++)
        placement_destroy(&s->placements[i]);
    trial_destroy(&s->trial);
    return 0;
}

static int check_all(const checker *c)
{
    const size_t n = c->list.n_cases;
    struct CMUnitTest *tests = allocate(n * sizeof *tests);
    test_state *states = allocate(n * sizeof *states);
    for (size_t i = 0; i < n; i++) {
        states[i] = (test_state){.checker = c, .item = &c->list.cases[i]};
        tests[i] = (struct CMUnitTest){states[i].item->name, check, NULL, release, &states[i]};
    }
    const int n_failed = _cmocka_run_group_tests(c->devices[0]->name, tests, n, NULL, NULL);
    free(states);
    free(tests);
    return n_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int bench_all(const checker *c)
{
    printf("%s\n", c->devices[0]->name);
    for (size_t i = 0; i < c->list.n_cases; i++) {
        trial t;
        build_trial(&t, c, &c->list.cases[i]);
        bench_trial(c->devices[0], &t, c->list.cases[i].name);
        trial_destroy(&t);
    }
    return EXIT_SUCCESS;
}

static void processor_has_the_instructions(void **state)
{
    (void)state;
    skip();
}

static int report_skip(const char *reason)
{
    printf("# %s\n", reason);
    const struct CMUnitTest tests[] = {cmocka_unit_test(processor_has_the_instructions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

static ps_status open_devices(checker *c, ps_error *err)
{
    if (c->isa) {
        const char *isa = strcmp(c->isa, "best") == 0 ? NULL : c->isa;
        PS_TRY(ps_cpu_open(&c->devices[0], c->n_threads, isa, err));
        return ps_cpu_open(&c->devices[1], 1, isa, err);
    }
    void *module = dlopen(c->module, RTLD_NOW);
    ps_cuda_open_fn *entry = module ? (ps_cuda_open_fn *)dlsym(module, PS_CUDA_ENTRY) : NULL;
    if (!entry)
        return ps_fail(err, PS_DEVICE, "%s", dlerror());
    PS_TRY(entry(&c->devices[0], err));
    c->devices[1] = c->devices[0];
    return PS_OK;
}

static void close_devices(checker *c)
{
    if (c->devices[1] && c->devices[1] != c->devices[0])
        c->devices[1]->api->close(c->devices[1]);
    if (c->devices[0])
        c->devices[0]->api->close(c->devices[0]);
}

static bool parse_arguments(checker *c, int argc, char **argv)
{
    static const struct option options[] = {
        {"cpu", required_argument, NULL, 'c'},
        {"module", required_argument, NULL, 'm'},
        {"threads", required_argument, NULL, 't'},
        {"seed", required_argument, NULL, 's'},
        {"wide", no_argument, NULL, 'w'},
        {"bench", no_argument, NULL, 'b'},
        {0},
    };
    c->n_threads = 3;
    c->seed = 1;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        char *end = "";
        if (option == 'c')
            c->isa = optarg;
        else if (option == 'm')
            c->module = optarg;
        else if (option == 't')
            c->n_threads = strtoul(optarg, &end, 10);
        else if (option == 's')
            c->seed = strtoull(optarg, &end, 10);
        else
            c->list.set = option == 'w' ? WIDE : BENCH;
        if (option == '?' || *end)
            return false;
    }
    c->list.filter = optind < argc ? argv[optind++] : "";
    return optind == argc && !c->isa != !c->module;
}

static int run(checker *c)
{
    list_matmul_cases(&c->list);
    list_row_cases(&c->list);
    list_kv_cases(&c->list);
    list_move_cases(&c->list);
    list_score_cases(&c->list);
    list_delta_cases(&c->list);
    if (!c->list.n_cases) {
        fprintf(stderr, "check-kernels: no case's name contains \"%s\"\n", c->list.filter);
        return EXIT_USAGE;
    }
    ps_error err;
    const ps_status status = open_devices(c, &err);
    if (status == PS_UNSUPPORTED && c->isa && c->list.set != BENCH)
        return report_skip(err.message);
    if (status != PS_OK) {
        fprintf(stderr, "check-kernels: %s\n", err.message);
        return EXIT_FAILURE;
    }
    return c->list.set == BENCH ? bench_all(c) : check_all(c);
}

int main(int argc, char **argv)
{
    checker *c = allocate(sizeof *c);
    int result = EXIT_USAGE;
    if (parse_arguments(c, argc, argv))
        result = run(c);
    else
        fputs(usage, stderr);
    close_devices(c);
    free(c);
    return result;
}
