#include "base/process.h"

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

/* A process that is stuck in a driver cannot be killed, and must not take this one with it. */
enum { DYING_SECONDS = 10 };

/* Ours, borrowed, in an array that the caller frees. */
static const char **environment(const char *added)
{
    size_t count = 0;
    while (environ[count])
        count++;
    const char **copy = calloc(count + 2, sizeof *copy);
    size_t n_copied = 0;
    if (copy && added)
        copy[n_copied++] = added;
    for (size_t i = 0; copy && i < count; i++)
        if (!added || strncmp(environ[i], added, strcspn(added, "=") + 1) != 0)
            copy[n_copied++] = environ[i];
    return copy;
}

int ps_process_start(ps_process *process, const char *const *args, const char *variable)
{
    *process = (ps_process){
        .files = {memfd_create("output", MFD_CLOEXEC), memfd_create("errors", MFD_CLOEXEC)}};
    const int *files = process->files;
    if (files[PS_STDOUT] < 0 || files[PS_STDERR] < 0)
        return errno;
    const char **variables = environment(variable);
    posix_spawn_file_actions_t actions;
    if (!variables || posix_spawn_file_actions_init(&actions)) {
        free(variables);
        return ENOMEM;
    }
    int error = ENOMEM;
    pid_t pid = 0;
    if (!posix_spawn_file_actions_adddup2(&actions, files[PS_STDOUT], STDOUT_FILENO) &&
        !posix_spawn_file_actions_adddup2(&actions, files[PS_STDERR], STDERR_FILENO) &&
        !posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0))
        error = (access(args[0], F_OK) == 0 ? posix_spawn : posix_spawnp)(
            &pid, args[0], &actions, NULL, (char *const *)args, (char *const *)variables);
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    process->pid = error ? 0 : pid;
    return error;
}

bool ps_process_poll(ps_process *process)
{
    if (process->pid && waitpid(process->pid, &process->status, WNOHANG) != 0)
        process->pid = 0;
    if (process->pid)
        usleep(1000000 / PS_PROCESS_POLLS_A_SECOND);
    return !process->pid;
}

void ps_process_stop(ps_process *process)
{
    if (process->pid)
        kill(process->pid, SIGKILL);
    for (int i = 0; i < DYING_SECONDS * PS_PROCESS_POLLS_A_SECOND && !ps_process_poll(process); i++)
        continue;
    process->pid = 0;
}

void ps_process_close(ps_process *process)
{
    ps_process_stop(process);
    for (size_t i = 0; i < PS_STREAMS; i++)
        if (process->files[i] >= 0)
            close(process->files[i]);
}

static size_t size_of(int file)
{
    struct stat info;
    return fstat(file, &info) == 0 ? (size_t)info.st_size : 0;
}

size_t ps_process_printed_bytes(const ps_process *process)
{
    return size_of(process->files[PS_STDOUT]) + size_of(process->files[PS_STDERR]);
}

size_t ps_process_read_end(const ps_process *process, ps_process_stream stream, char *text,
                           size_t capacity)
{
    const size_t size = size_of(process->files[stream]), wanted = PS_MIN(size, capacity - 1);
    const ssize_t got = pread(process->files[stream], text, wanted, (off_t)(size - wanted));
    const size_t length = got > 0 ? (size_t)got : 0;
    text[length] = '\0';
    return length;
}
