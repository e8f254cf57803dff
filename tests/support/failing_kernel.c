/* usage: failing-kernel PROGRAM [ARGUMENT]...
 *
 * Runs the program and answers for the kernel in one of its system calls, so that those which the C
 * library makes for itself are reached too. Unlike ptrace, seccomp leaves LeakSanitizer working.
 * fault.h has the settings; the kinds are:
 *
 *     read         reading a file under FAULT_FOLDER gives EIO
 *     cut          the file is cut off where pread is about to read it
 *     write        making, writing, syncing, closing or renaming such a file gives ENOSPC
 *     interrupt    SIGINT comes as the main thread makes any call
 *     kill         so does SIGKILL
 *
 * Points begin once the program has set a handler for SIGINT. The exit status is a shell's. */
#include <errno.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "fault.h"

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV /* the headers of Linux before 5.19 */
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

enum { MAX_FILES = 256, UNAVAILABLE = 77 };

typedef enum { NO_FILE, READS, READS_AT, WRITES, SYNCS, CLOSES, OPENS, NAMES } file_use;

#define CALL(name, use) [SYS_##name] = {#name, use}
static const struct {
    const char *name;
    file_use use;
} calls[1024] = {
    CALL(read, READS),    CALL(pread64, READS_AT), CALL(write, WRITES),    CALL(pwrite64, WRITES),
    CALL(writev, WRITES), CALL(ftruncate, WRITES), CALL(fsync, SYNCS),     CALL(fdatasync, SYNCS),
    CALL(close, CLOSES),  CALL(openat, OPENS),     CALL(renameat2, NAMES), CALL(symlinkat, NAMES),
    CALL(mkdirat, NAMES),
#ifdef SYS_rename
    CALL(rename, NAMES),  CALL(symlink, NAMES),    CALL(mkdir, NAMES),
#endif
};

static atomic_int listener = -1, program;
static bool is_unsynced[MAX_FILES];

/* A filter binds only the thread that sets it, and that thread's children. */
static void *launch(void *command)
{
    struct sock_filter ask = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    const long fd =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
                &(struct sock_fprog){1, &ask});
    if (fd < 0) {
        perror("failing-kernel needs seccomp's listeners, from Linux 5.19");
        _exit(UNAVAILABLE);
    }
    listener = (int)fd;
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execv(*(char **)command, command);
        _exit(127);
    }
    program = child;
    int status;
    if (waitpid(child, &status, 0) != child)
        abort();
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static bool is_watched(const char *link, struct stat *info)
{
    char path[PATH_MAX] = "";
    const char *folder = getenv("FAULT_FOLDER");
    return folder && readlink(link, path, sizeof path - 1) > 0 && stat(link, info) == 0 &&
           strncmp(path, folder, strlen(folder)) == 0;
}

/* The errno that the call is to give, or 0 to let it be. */
static int spoil_file(const struct seccomp_data *call, const char *point)
{
    const file_use use = calls[call->nr].use;
    if (use == NAMES || use == OPENS) {
        const bool creates = use == NAMES || call->args[2] & O_CREAT;
        return creates && fault_is("write") && fault_is_due(point) ? ENOSPC : 0;
    }
    const int fd = (int)call->args[0];
    char link[64];
    struct stat info;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", program, fd);
    if (use == NO_FILE || fd < 0 || fd >= MAX_FILES || !is_watched(link, &info))
        return 0;
    if (use == READS_AT && fault_is("cut") && (off_t)call->args[3] < info.st_size &&
        fault_is_due(point))
        return truncate(link, (off_t)call->args[3]) == 0 ? 0 : errno;
    if (use == READS || use == READS_AT)
        return fault_is("read") && fault_is_due(point) ? EIO : 0;

    const bool was_unsynced = is_unsynced[fd];
    is_unsynced[fd] = use == WRITES;
    if (!fault_is("write") || (use != WRITES && !was_unsynced) || !fault_is_due(point))
        return 0;
    /* A file system that reports a full disk this late has lost what it was given. */
    return use != CLOSES || truncate(link, info.st_size / 2) == 0 ? ENOSPC : errno;
}

static int spoil(const struct seccomp_notif *request)
{
    const struct seccomp_data *call = &request->data;
    if ((size_t)call->nr >= sizeof calls / sizeof *calls)
        return 0;
    const file_use use = calls[call->nr].use;
    char point[64];
    if (use == NO_FILE)
        snprintf(point, sizeof point, "call %d", call->nr);
    else if (use == NAMES || use == OPENS)
        snprintf(point, sizeof point, "%s", calls[call->nr].name);
    else
        snprintf(point, sizeof point, "%s %d", calls[call->nr].name, (int)call->args[0]);

    const int number = fault_is("interrupt") ? SIGINT : fault_is("kill") ? SIGKILL : 0;
    if (!number)
        return spoil_file(call, point);
    if ((pid_t)request->pid == program && fault_is_due(point))
        tgkill(program, program, number);
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t launcher;
    if (argc < 2 || !fault_start() || pthread_create(&launcher, NULL, launch, argv + 1) != 0)
        return 2;
    while (listener < 0)
        usleep(100);
    for (bool has_begun = false;;) {
        struct seccomp_notif request = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0)
            continue; /* its caller was interrupted */
        const int error = has_begun ? spoil(&request) : 0;
        const struct seccomp_notif_resp response = {
            .id = request.id,
            .error = -error,
            .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
        has_begun |= request.data.nr == SYS_rt_sigaction && request.data.args[0] == SIGINT &&
                     request.data.args[1];
    }
}
