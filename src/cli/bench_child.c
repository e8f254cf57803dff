/* Runs another program, without a shell, and keeps what it prints. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/bench.h"
#include "page/markup.h"

/* A result is a few kilobytes, and a verbose log a few hundred. */
enum { KEPT_BYTES = 256 << 10, MAX_BYTES = 64 << 20, POLL_US = 20000 };

static const char no_gpus[] = "CUDA_VISIBLE_DEVICES=";

/* Ours, borrowed, in an array that the caller frees. */
static const char **environment(bool hides_gpus)
{
    size_t count = 0;
    while (environ[count])
        count++;
    const char **copy = calloc(count + 2, sizeof *copy);
    size_t n_copied = 0;
    if (copy && hides_gpus)
        copy[n_copied++] = no_gpus;
    for (size_t i = 0; copy && i < count; i++)
        if (!hides_gpus || strncmp(environ[i], no_gpus, strlen(no_gpus)) != 0)
            copy[n_copied++] = environ[i];
    return copy;
}

/* Returns an errno. A bare name that is not a file here is looked up in PATH. */
static int spawn(pid_t *pid, const char *const *args, bool hides_gpus, const int files[2])
{
    const char **variables = environment(hides_gpus);
    posix_spawn_file_actions_t actions;
    if (!variables || posix_spawn_file_actions_init(&actions)) {
        free(variables);
        return ENOMEM;
    }
    int error = ENOMEM;
    if (!posix_spawn_file_actions_adddup2(&actions, files[0], STDOUT_FILENO) &&
        !posix_spawn_file_actions_adddup2(&actions, files[1], STDERR_FILENO) &&
        !posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0))
        error = (access(args[0], F_OK) == 0 ? posix_spawn : posix_spawnp)(
            pid, args[0], &actions, NULL, (char *const *)args, (char *const *)variables);
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    return error;
}

static off_t size_of(int file)
{
    struct stat info;
    return fstat(file, &info) == 0 ? info.st_size : 0;
}

static ps_status await(ps_child *child, pid_t pid, const int files[2], const ps_monitor *monitor,
                       ps_error *err)
{
    for (;; usleep(POLL_US)) {
        const pid_t ended = waitpid(pid, &child->status, WNOHANG);
        ps_status status = ps_monitor_progress(monitor, (ps_progress){"peer", 0, 1, false}, err);
        if (ended != 0)
            return status;
        if (status == PS_OK && size_of(files[0]) + size_of(files[1]) > MAX_BYTES)
            status = ps_fail(err, PS_BAD_INPUT, "the peer was stopped after printing over %s",
                             ps_size_format(MAX_BYTES).text);
        if (status != PS_OK) {
            kill(pid, SIGKILL);
            waitpid(pid, NULL, 0);
            return status;
        }
    }
}

static char *read_end(int file)
{
    char *bytes = calloc(KEPT_BYTES + 1, 1);
    if (!bytes)
        return NULL;
    const ssize_t length = pread(file, bytes, KEPT_BYTES, PS_MAX(size_of(file) - KEPT_BYTES, 0));
    for (ssize_t i = 0; i < length; i++)
        if (bytes[i] == '\0' || bytes[i] == '\r')
            bytes[i] = '\n';
    char *text = ps_markup_plain(bytes);
    free(bytes);
    return text;
}

ps_status ps_child_run(ps_child *child, const char *const *args, bool hides_gpus,
                       const ps_monitor *monitor, ps_error *err)
{
    const int files[2] = {memfd_create("output", MFD_CLOEXEC), memfd_create("errors", MFD_CLOEXEC)};
    pid_t pid = 0;
    const int error = files[0] < 0 || files[1] < 0 ? errno : spawn(&pid, args, hides_gpus, files);
    ps_status status =
        pid > 0 && !error
            ? await(child, pid, files, monitor, err)
            : ps_fail(err, PS_IO, "cannot run %s: %s; give --peer the path of a llama-bench",
                      args[0], strerror(error));
    if (status == PS_OK) {
        child->output = read_end(files[0]);
        child->errors = read_end(files[1]);
        if (!child->output || !child->errors)
            status = ps_fail_memory(err, "the peer's output");
    }
    for (size_t i = 0; i < PS_COUNT(files); i++)
        if (files[i] >= 0)
            close(files[i]);
    return status;
}
