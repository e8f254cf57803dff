/* Whole jobs on real files, with a scheduler that finishes tasks in any order and dies at any time.
 */
#include "tests/api/rig.h"

#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "base/size.h"
#include "serve/batch/batch.h"

enum { MAX_LINES = 40, ALL = 1 << 20 };

static char folder[] = "/tmp/penstock-test-XXXXXX";
static ps_error err;
static ps_random chance = {4};
static ps_batch_counts counts;
static uint32_t n_seen;

/* Request k has the custom_id "k" and the prompt [k]. Its answer is its prompt's text. */
typedef enum { GOOD, TWO_CHOICES, BAD_BODY, NOT_JSON, BLANK, KINDS } kind;
static kind kinds[MAX_LINES];
static int n_lines;
static int32_t failing = -1; /* the token whose tasks fail */

static void write_file(const char *path, const char *text, size_t length)
{
    FILE *file = fopen(path, "w");
    require(file && fwrite(text, 1, length, file) == length && !fclose(file), "writing %s", path);
}

static size_t read_output(char text[static 1 << 15])
{
    FILE *file = fopen("out", "r");
    require(file, "no output");
    const size_t length = fread(text, 1, (1 << 15) - 1, file);
    fclose(file);
    text[length] = 0;
    return length;
}

static void write_input(void)
{
    FILE *file = fopen("in", "w");
    require(file, "no input");
    for (int k = 0; k < n_lines; k++) {
        if (kinds[k] != BLANK)
            fprintf(file,
                    "{\"custom_id\": \"%d\", \"url\": \"/v1/completions\", \"body\": "
                    "{\"prompt\": [%d], \"n\": %d}%s",
                    k, BYTES + 'A' + k, kinds[k] == BAD_BODY ? 0 : 1 + (kinds[k] == TWO_CHOICES),
                    kinds[k] == NOT_JSON ? "" : "}");
        fputc('\n', file);
    }
    fclose(file);
}

static void start(const kind *these, int count)
{
    memcpy(kinds, these, (size_t)count * sizeof *kinds);
    n_lines = count;
    write_input();
    unlink("out");
}

static ps_status see(void *context, const ps_request *request, ps_refusal *unused)
{
    (void)context, (void)request, (void)unused;
    n_seen++;
    return PS_OK;
}

static ps_status schedule(ps_client client, uint32_t n_tasks)
{
    const ps_task *flying[4];
    uint32_t n_flying = 0;
    for (; n_tasks; n_tasks--) {
        for (; n_flying < PS_COUNT(flying); n_flying++) {
            PS_TRY(client.next(client.context, &flying[n_flying], &err));
            if (!flying[n_flying])
                break;
        }
        if (!n_flying)
            return PS_OK;
        const uint32_t pick = ps_random_below(&chance, n_flying);
        const ps_task *task = flying[pick];
        flying[pick] = flying[--n_flying];
        const char letter = (char)(task->prompt[0] - BYTES);
        const ps_outcome outcome = {task->prompt[0] == failing ? &(ps_error){"NaN"} : NULL,
                                    .text = &letter, .text_length = 1};
        PS_TRY(client.finish(client.context, task, &outcome, &err));
    }
    return PS_INTERRUPTED;
}

static ps_status run_with(ps_shard shard, uint32_t n_tasks, void (*meanwhile)(void))
{
    ps_batch *batch;
    n_seen = 0;
    PS_TRY(ps_batch_open(&batch, &(ps_batch_config){"in", "out", shard, &model, {7, 9}, NULL, NULL},
                         &err));
    ps_status status = ps_batch_check(batch, see, NULL, &err);
    if (meanwhile)
        meanwhile();
    if (status == PS_OK)
        status = schedule(ps_batch_client(batch), n_tasks);
    if (status == PS_OK)
        status = ps_batch_conclude(batch, &err);
    counts = ps_batch_count(batch);
    ps_batch_close(batch);
    return status;
}

static ps_status run(uint32_t n_tasks)
{
    return run_with((ps_shard){0, 1}, n_tasks, NULL);
}

/* The shard's lines each have one record, of the right kind, and the output has nothing else. */
static void assert_complete(ps_shard shard)
{
    static char text[1 << 15];
    const size_t length = read_output(text);
    int n_records[MAX_LINES] = {0};
    uint32_t n_errors = 0;
    for (const char *line = text, *end; line < text + length; line = end + 1) {
        end = strchr(line, '\n');
        require(end, "no newline after %s", line);
        json_t *record = json_loadb(line, (size_t)(end - line), 0, NULL);
        const char *custom_id = "", *answer = NULL;
        int k = 0;
        if (json_unpack(record, "{s{si}}", "error", "line", &k) == 0) {
            k--;
            n_errors++;
            assert_true(kinds[k] >= BAD_BODY || BYTES + 'A' + k == failing);
        } else {
            require(json_unpack(record, "{ss s{s{s[{ss}]}}}", "custom_id", &custom_id, "response",
                                "body", "choices", "text", &answer) == 0 &&
                        answer,
                    "%s", line);
            k = (int)strtol(custom_id, NULL, 10);
            assert_true(kinds[k] < BAD_BODY && answer[0] == 'A' + k);
        }
        n_records[k]++;
        json_decref(record);
    }
    for (int k = 0, place = 0; k < n_lines; k++)
        assert_int_equal(n_records[k],
                         kinds[k] != BLANK && ps_shard_of(place++, shard.count) == shard.index);
    assert_int_equal(counts.n_failed, n_errors);
    assert_int_equal(counts.n_to_do, n_seen);
    assert_int_equal(counts.n_earlier + counts.n_answered + n_errors, counts.n_requests);
}

static void test_every_truncation(void **state)
{
    (void)state;
    static char whole[1 << 15], after[1 << 15];
    start((kind[]){GOOD, NOT_JSON, BLANK, TWO_CHOICES, BAD_BODY}, 5);
    assert_ok(run(ALL));
    const size_t length = read_output(whole);
    for (size_t cut = 0, kept = 0; cut <= length; cut++) {
        kept = whole[cut] == '\n' ? cut + 1 : kept;
        write_file("out", whole, cut);
        if (cut % 7 == 1) /* as after a power cut */
            assert_int_equal(truncate("out", (off_t)cut + 100), 0);
        const size_t n_kept = cut % 7 == 1 && kept > cut ? 0 : kept;
        assert_ok(run(ALL));
        assert_complete((ps_shard){0, 1});
        read_output(after);
        assert_memory_equal(after, whole, n_kept);
    }
    assert_int_equal(counts.n_to_do, 0);
}

/* Runs die, outputs lose their ends, and users mend lines and add more. */
static void test_any_history(void **state)
{
    (void)state;
    static char text[1 << 15];
    for (int trial = 0; trial < 150; trial++) {
        const uint32_t n_shards = 1 + ps_random_below(&chance, 3);
        const ps_shard shard = {ps_random_below(&chance, n_shards), n_shards};
        start((kind[]){GOOD}, 1);
        for (int step = 0; step < 6; step++) {
            for (uint32_t n = ps_random_below(&chance, 6); n; n--)
                kinds[n_lines++] = ps_random_below(&chance, KINDS);
            kind *mended = &kinds[ps_random_below(&chance, (uint32_t)n_lines)];
            if (*mended == BAD_BODY || *mended == NOT_JSON)
                *mended = *mended == NOT_JSON && step % 2 ? BAD_BODY : GOOD;
            write_input();
            const ps_status status = run_with(shard, ps_random_below(&chance, 6), NULL);
            require(status == PS_OK || status == PS_INTERRUPTED, "trial %d: %s", trial,
                    err.message);
            const size_t length = read_output(text);
            const size_t lost = step % 2 ? ps_random_below(&chance, 600) : 0;
            write_file("out", text, length - PS_MIN(length, lost));
        }
        assert_ok(run_with(shard, ALL, NULL));
        assert_complete(shard);
    }
}

static void test_a_failed_task_is_tried_again(void **state)
{
    (void)state;
    start((kind[]){GOOD, TWO_CHOICES, GOOD}, 3);
    for (int round = 0; round < 3; round++) {
        failing = round < 2 ? BYTES + 'B' : -1;
        assert_ok(run(ALL));
        assert_complete((ps_shard){0, 1});
        assert_int_equal(counts.n_failed, round < 2);
    }
}

static void assert_left_alone(const char *text, size_t length, const char *words)
{
    static char after[1 << 15];
    write_file("out", text, length);
    assert_fails(run(ALL), PS_BAD_INPUT, words);
    assert_int_equal(read_output(after), length);
    assert_memory_equal(after, text, length);
}

static void test_foreign_outputs(void **state)
{
    (void)state;
    static const char *const foreign[] = {
        "notes",
        "notes\n",
        "{\n",
        "{}",
        "[1]\n",
        "{\"id\": 5}\n",
        "{\"id\":\"batch_req_abc\"}\n",
        "{\"id\":\"batch_req_v1_0000000000000008_0of1_00",
        "{\"id\":\"batch_req_v1_0000000000000007_0of1_0000000000000000\"}\n"};
    start((kind[]){BAD_BODY, GOOD}, 2);
    for (size_t i = 0; i < PS_COUNT(foreign); i++)
        assert_left_alone(foreign[i], strlen(foreign[i]), "line 1 is not a result");
    assert_left_alone("\0\0\0", 3, "line 1 is not a result");
    const char *later = "{\"id\":\"batch_req_v3_anything\"}\n";
    assert_left_alone(later, strlen(later), "later version");

    static char text[1 << 15];
    start((kind[]){BAD_BODY, GOOD}, 2);
    assert_ok(run(ALL));
    const size_t length = read_output(text);
    memcpy(text + length, text, length);
    assert_left_alone(text, 2 * length, "line 4 answers \"1\" a second time");
    kinds[1] = TWO_CHOICES;
    write_input();
    assert_left_alone(text, length + 9, "another request for \"1\" than line 2");
    start((kind[]){BLANK, BLANK, GOOD}, 3);
    assert_left_alone(text, length - 1, "\"1\", which is not in in");
    assert_left_alone(text, strcspn(text, "\n"), "a request that is not in in");
}

static void change_the_third(void)
{
    kinds[2] = TWO_CHOICES;
    write_input();
}

static void test_an_input_that_changes(void **state)
{
    (void)state;
    start((kind[]){GOOD, GOOD, GOOD, GOOD}, 4);
    assert_fails(run_with((ps_shard){0, 1}, ALL, change_the_third), PS_BAD_INPUT, "in changed");
    assert_int_equal(counts.n_answered, 2);
    assert_ok(run(ALL));
    assert_complete((ps_shard){0, 1});
}

static void try_a_second_run(void)
{
    assert_fails(run(ALL), PS_IO, "another process is writing out");
}

static void test_the_lock_outlasts_a_rewrite(void **state)
{
    (void)state;
    start((kind[]){GOOD, BAD_BODY}, 2);
    assert_ok(run_with((ps_shard){0, 1}, ALL, try_a_second_run));
    kinds[1] = GOOD;
    write_input();
    assert_ok(run_with((ps_shard){0, 1}, ALL, try_a_second_run));
    assert_int_equal(counts.n_answered, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_truncation),
        cmocka_unit_test(test_any_history),
        cmocka_unit_test(test_a_failed_task_is_tried_again),
        cmocka_unit_test(test_foreign_outputs),
        cmocka_unit_test(test_an_input_that_changes),
        cmocka_unit_test(test_the_lock_outlasts_a_rewrite),
    };
    if (!mkdtemp(folder) || chdir(folder))
        return 1;
    const int n_failed = cmocka_run_group_tests(tests, rig_open, rig_close);
    return unlink("in") || unlink("out") || rmdir(folder) || n_failed; /* nothing else is left */
}
