/* Preloaded, to fail one call into a library. fault.h has the settings; the kinds are:
 *
 *     memory    an allocation, a mapping or a new thread is refused. A point is a call stack
 *     uring     a read through io_uring is refused, fails, comes back short, or meets the file's
 * end
 *
 * Under `memory`, a process that ends with blocks, mappings, threads or files of its own exits with
 * LEAKED. That takes a small part of LeakSanitizer's time. */
#undef _FILE_OFFSET_BITS /* so that each function below keeps its own name */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <liburing.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#include "fault.h"

enum { MAX_FRAMES = 48, MAX_FILES = 64, MAX_BLOCKS = 1 << 18, PAGE = 4096, LEAKED = 98 };

#define REAL(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic found;                                                                \
        if (!found)                                                                                \
            found = dlsym(RTLD_NEXT, #name);                                                       \
        (__typeof__(name) *)found;                                                                 \
    })

/* These allocate for whoever calls them. */
static const char *const go_betweens[] = {"libfailing", "libc.so", "libasan", NULL};
/* Beside the program, those whose allocations fail. */
static const char *const owners[] = {"libpenstock", "libpcre2", "libutf8proc", "libmicrohttpd",
                                     NULL};

static _Thread_local __attribute__((tls_model("initial-exec"))) bool is_inside;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool is_owned; /* the last call */
static atomic_long n_blocks, n_pages, n_threads;
static void *_Atomic blocks[MAX_BLOCKS]; /* open addressing; a freed entry points to the table */
static int n_first_files;

/* Empty for the program. */
static const char *module_of(void *address)
{
    struct dl_find_object found;
    return _dl_find_object(address, &found) == 0 ? basename(found.dlfo_link_map->l_name) : "?";
}

static bool is_among(const char *module, const char *const *names)
{
    for (; *names; names++)
        if (strncmp(module, *names, strlen(*names)) == 0)
            return true;
    return false;
}

static bool is_stack_due(const char *call, void **frames, int n_frames)
{
    int first = 0;
    while (first < n_frames - 1 && is_among(module_of(frames[first]), go_betweens))
        first++;
    const char *owner = module_of(frames[first]);
    if (*owner && !is_among(owner, owners))
        return false;
    if (strstr(owner, "emulated") && strcmp(call, "mmap") == 0)
        return false; /* the device's own memory, which PENSTOCK_EMU_FAIL refuses */
    is_owned = true;
    /* jansson has thousands of stacks, and they all end in the program's one allocator. */
    const bool is_json = first + 1 < n_frames && strstr(module_of(frames[first + 1]), "jansson");
    uint64_t hash = 0;
    for (int i = 0; i < n_frames && !is_json; i++) /* offsets in pages are the same in every run */
        hash = (hash ^ (uintptr_t)frames[i] % PAGE) * 0x100000001b3;
    char point[128];
    snprintf(point, sizeof point, "%s %.64s %lx", call, *owner ? owner : "penstock",
             (unsigned long)hash);
    const bool was_failing = fault.n_visits >= fault.visit, is_due = fault_is_due(point);
    if (is_due && !was_failing)
        backtrace_symbols_fd(frames + first, n_frames - first, fault.log);
    return is_due;
}

static bool is_refused(const char *call)
{
    is_owned = false;
    if (!fault_is("memory") || is_inside)
        return false;
    is_inside = true;
    const int before = errno;
    void *frames[MAX_FRAMES];
    const bool is_due = is_stack_due(call, frames, backtrace(frames, MAX_FRAMES));
    errno = is_due ? ENOMEM : before;
    is_inside = false;
    return is_due;
}

static void *_Atomic *entry_of(const void *block, size_t step)
{
    return &blocks[((uintptr_t)block / 16 + step) % MAX_BLOCKS];
}

static void *remember(void *block)
{
    for (size_t step = 0; block && is_owned; step++) {
        void *found = *entry_of(block, step);
        if ((!found || found == blocks) &&
            atomic_compare_exchange_strong(entry_of(block, step), &found, block)) {
            n_blocks++;
            break;
        }
    }
    return block;
}

static void forget(const void *block)
{
    for (size_t step = 0; block && *entry_of(block, step); step++) {
        if (*entry_of(block, step) == block) {
            *entry_of(block, step) = blocks;
            n_blocks--;
            return;
        }
    }
}

void free(void *ptr)
{
    forget(ptr);
    REAL(free)(ptr);
}

void *malloc(size_t size)
{
    return is_refused("malloc") ? NULL : remember(REAL(malloc)(size));
}

void *calloc(size_t nmemb, size_t size)
{
    return is_refused("calloc") ? NULL : remember(REAL(calloc)(nmemb, size));
}

void *realloc(void *ptr, size_t size)
{
    if (is_refused("realloc"))
        return NULL;
    forget(ptr);
    return remember(REAL(realloc)(ptr, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return is_refused("aligned_alloc") ? NULL : remember(REAL(aligned_alloc)(alignment, size));
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
    return *memptr ? 0 : ENOMEM;
}

/* AddressSanitizer's own does not go through malloc. */
char *strdup(const char *s)
{
    const size_t bytes = strlen(s) + 1;
    char *copy = malloc(bytes);
    return copy ? memcpy(copy, s, bytes) : NULL;
}

#define IS_FROM_PROGRAM() (fault.kind && !*module_of(__builtin_return_address(0)))

/* A mapping may be given back in parts. */
static long pages_in(size_t bytes)
{
    return (long)((bytes + PAGE - 1) / PAGE);
}

void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
    void *mapped =
        is_refused("mmap") ? MAP_FAILED : REAL(mmap64)(addr, len, prot, flags, fd, offset);
    n_pages += mapped != MAP_FAILED && IS_FROM_PROGRAM() ? pages_in(len) : 0;
    return mapped;
}

int munmap(void *addr, size_t len)
{
    n_pages -= IS_FROM_PROGRAM() ? pages_in(len) : 0;
    return REAL(munmap)(addr, len);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    const int error =
        is_refused("thread") ? EAGAIN : REAL(pthread_create)(newthread, attr, start_routine, arg);
    n_threads += !error;
    return error;
}

int pthread_join(pthread_t th, void **thread_return)
{
    n_threads--;
    return REAL(pthread_join)(th, thread_return);
}

int io_uring_submit(struct io_uring *ring)
{
    struct io_uring_sqe *read = &ring->sq.sqes[(ring->sq.sqe_tail - 1) & *ring->sq.kring_mask];
    if (fault_is("uring")) {
        if (fault_is_due("refused"))
            return -ENOMEM;
        if (fault_is_due("failed"))
            read->fd = -1;
        if (fault_is_due("short"))
            read->len = read->len / 2 / PAGE * PAGE;
        if (fault_is_due("end"))
            read->off = 1ULL << 40;
    }
    return REAL(io_uring_submit)(ring);
}

static int count_files(void)
{
    int n = 0;
    for (int fd = STDERR_FILENO + 1; fd < MAX_FILES; fd++)
        n += fcntl(fd, F_GETFD) >= 0;
    return n;
}

static void check_leaks(int status, void *unused)
{
    (void)unused;
    fault.kind = NULL;
    fflush(NULL);
    const int n_files = count_files() - n_first_files;
    /* The C library gives up its buffers and caches, as it does for Valgrind. */
    ((void (*)(void))dlsym(RTLD_DEFAULT, "__libc_freeres"))();
    if (n_blocks || n_pages || n_threads || n_files) {
        dprintf(STDERR_FILENO, "left: %ld blocks, %ld mapped pages, %ld threads, %d files\n",
                (long)n_blocks, (long)n_pages, (long)n_threads, n_files);
        status = LEAKED;
    }
    _exit(status);
}

__attribute__((constructor)) static void begin(void)
{
    void *frame;
    backtrace(&frame, 1); /* the first loads a library */
    fault_start();
    n_first_files = count_files();
    if (fault_is("memory"))
        on_exit(check_leaks, NULL);
}
