#include "tools/probe/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/random.h"
#include "base/size.h"
#include "prefetch/reader.h"

enum { MAX_ENTRIES = 20000, MAX_ROUNDS = 5 };

/* A round lasts this many kernel samples. No round starts after the limit, for slow disks. */
static const double samples_a_round = 8, limit_seconds = 2;

static ps_status fail_path(const char *path, ps_error *err)
{
    return ps_fail(err, PS_IO,
                   "cannot open %s: %s; give params.model a file or folder on the disk to time",
                   path, strerror(errno));
}

/* Cuts a folder's path down to where its file system is mounted. */
static void find_mount(char *folder)
{
    struct stat own, above;
    char parent[PATH_MAX];
    while (folder[1] && stat(folder, &own) == 0) {
        snprintf(parent, sizeof parent, "%s", folder);
        if (stat(dirname(parent), &above) != 0 || above.st_dev != own.st_dev)
            return;
        dirname(folder);
    }
}

/* Device numbers change from boot to boot, and some file systems have no id: hence both. */
ps_status ps_disk_identify(ps_disk_key *key, const char *path, ps_error *err)
{
    char folder[PATH_MAX];
    struct stat info;
    struct statvfs disk;
    if (!realpath(path, folder) || stat(folder, &info) != 0 || statvfs(folder, &disk) != 0)
        return fail_path(path, err);
    if (!S_ISDIR(info.st_mode))
        dirname(folder);
    find_mount(folder);
    size_t length = 0;
    for (const char *c = folder; *c && length + 4 < sizeof key->mount; c++)
        length += (size_t)sprintf(key->mount + length,
                                  *c >= ' ' && *c <= '~' && *c != '%' ? "%c" : "%%%02X",
                                  (unsigned char)*c);
    snprintf(key->id, sizeof key->id, "%lx", disk.f_fsid);
    return PS_OK;
}

/* Holes are read without the disk. */
static bool is_fit(const struct stat *info, uint64_t least_bytes)
{
    return S_ISREG(info->st_mode) && (uint64_t)info->st_size >= least_bytes &&
           info->st_blocks * 512 >= info->st_size / 10 * 9;
}

static void find_largest(ps_disk_sample *disk, char *folder, uint64_t least_bytes)
{
    FTS *tree = fts_open((char *[]){folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    const FTSENT *entry;
    for (int i = 0; tree && i < MAX_ENTRIES && (entry = fts_read(tree)); i++) {
        if (entry->fts_info != FTS_F || entry->fts_pathlen >= sizeof disk->path ||
            !is_fit(entry->fts_statp, PS_MAX(least_bytes, disk->bytes)) ||
            access(entry->fts_path, R_OK) != 0)
            continue;
        snprintf(disk->path, sizeof disk->path, "%s", entry->fts_path);
        disk->bytes = (uint64_t)entry->fts_statp->st_size;
    }
    if (tree)
        fts_close(tree);
}

static ps_status fail_temporary(const char *folder, uint64_t bytes, int error, ps_error *err)
{
    return ps_fail(
        err, PS_IO,
        "%s has no file of %s or more, and one cannot be written there (%s); give params.model a "
        "large file on the disk to time",
        folder, ps_size_format(bytes).text, strerror(error));
}

/* Random, so that nothing can compress it. */
static ps_status write_noise(int fd, const char *folder, uint64_t bytes, const ps_monitor *monitor,
                             ps_error *err)
{
    uint64_t words[8192];
    ps_random random = {1};
    for (uint64_t done = 0; done < bytes;) {
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){.what = "probing", .total = 1}, err));
        for (size_t i = 0; i < PS_COUNT(words); i++)
            words[i] = ps_random_next(&random);
        const ssize_t written = write(fd, words, sizeof words);
        if (written < 0)
            return fail_temporary(folder, bytes, errno, err);
        done += (uint64_t)written;
    }
    return fdatasync(fd) == 0 ? PS_OK : fail_temporary(folder, bytes, errno, err);
}

/* It loses its name while it is still empty, so not even a kill leaves it behind. */
static ps_status open_temporary(ps_disk_sample *disk, const char *folder, uint64_t bytes,
                                const ps_monitor *monitor, ps_error *err)
{
    struct statvfs space;
    if (statvfs(folder, &space) == 0 && space.f_blocks &&
        space.f_bavail * space.f_frsize < 2 * bytes)
        return fail_temporary(folder, bytes, ENOSPC, err);
    if (snprintf(disk->path, sizeof disk->path, "%s/.penstock-probe-XXXXXX", folder) >= PATH_MAX)
        return fail_temporary(folder, bytes, ENAMETOOLONG, err);
    const int fd = mkostemp(disk->path, O_CLOEXEC);
    if (fd < 0)
        return fail_temporary(folder, bytes, errno, err);
    disk->is_temporary = true;
    disk->bytes = bytes;
    ps_status status = ps_file_open(&disk->file, disk->path, err);
    unlink(disk->path);
    if (status == PS_OK)
        status = write_noise(fd, folder, bytes, monitor, err);
    close(fd);
    return status;
}

ps_status ps_disk_open(ps_disk_sample *disk, const char *path, const ps_probe_scale *scale,
                       const ps_monitor *monitor, ps_error *err)
{
    char place[PATH_MAX];
    struct stat info;
    if (!realpath(path, place) || stat(place, &info) != 0)
        return fail_path(path, err);
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return ps_fail(
            err, PS_USAGE,
            "%s is neither a file nor a folder; give params.model one on the disk to time", path);

    if (is_fit(&info, scale->file_bytes)) {
        snprintf(disk->path, sizeof disk->path, "%s", place);
        disk->bytes = (uint64_t)info.st_size;
    } else {
        find_largest(disk, S_ISDIR(info.st_mode) ? place : dirname(place), scale->file_bytes);
    }
    PS_TRY(ps_disk_identify(&disk->key, disk->bytes ? disk->path : place, err));
    return disk->bytes ? ps_file_open(&disk->file, disk->path, err)
                       : open_temporary(disk, place, scale->file_bytes, monitor, err);
}

void ps_disk_close(ps_disk_sample *disk)
{
    if (disk->file.path)
        ps_file_close(&disk->file);
}

typedef struct {
    ps_disk_sample *disk;
    ps_reader *reader;
    uint8_t *memory;
    uint32_t depth;
    uint64_t n_reads; /* so far, which go round the file */
} disk_clock;

static ps_status submit(disk_clock *clock, uint8_t *to, ps_error *err)
{
    ps_file *file = &clock->disk->file;
    const uint64_t offset = clock->n_reads++ % (clock->disk->bytes / PS_READ_BYTES) * PS_READ_BYTES;
    /* As for a model too large for the page cache. */
    ps_file_forget(file, offset, PS_READ_BYTES);
    return ps_reader_submit(clock->reader, &(ps_read){file, offset, to, PS_READ_BYTES, to}, err);
}

/* Keeps the reader full for `seconds`, and then lets it drain. */
static ps_status time_round(disk_clock *clock, double seconds, double *rate, ps_error *err)
{
    const double began = ps_clock_seconds();
    const uint64_t first = clock->n_reads;
    for (size_t i = 0; i < clock->depth; i++)
        PS_TRY(submit(clock, clock->memory + i * PS_READ_BYTES, err));
    while (ps_reader_in_flight(clock->reader)) {
        void *landed;
        PS_TRY(ps_reader_reap(clock->reader, &landed, err));
        if (ps_clock_seconds() - began < seconds)
            PS_TRY(submit(clock, landed, err));
    }
    *rate = (double)(clock->n_reads - first) * PS_READ_BYTES / (ps_clock_seconds() - began);
    return PS_OK;
}

static ps_status time_rounds(disk_clock *clock, const ps_probe_scale *scale, double *rate,
                             const ps_monitor *monitor, ps_error *err)
{
    const double began = ps_clock_seconds();
    double rates[MAX_ROUNDS];
    size_t n_rounds = 0;
    do {
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){.what = "probing", .total = 1}, err));
        PS_TRY(time_round(clock, samples_a_round * scale->sample_seconds, &rates[n_rounds++], err));
    } while (n_rounds < PS_MIN(MAX_ROUNDS, scale->n_rounds) &&
             ps_clock_seconds() - began < limit_seconds);
    *rate = ps_median(rates, n_rounds);
    return PS_OK;
}

ps_status ps_disk_time(ps_disk_sample *disk, const ps_probe_scale *scale, uint8_t *memory,
                       size_t memory_bytes, double *rate, const ps_monitor *monitor, ps_error *err)
{
    const uint64_t depth = PS_MIN(memory_bytes, disk->bytes) / PS_READ_BYTES;
    disk_clock clock = {disk, .memory = memory, .depth = (uint32_t)PS_MIN(depth, PS_READ_DEPTH)};
    PS_TRY(ps_reader_create(&clock.reader, PS_READ_DEPTH, err));
    fdatasync(disk->file.buffered_fd); /* or direct reads of a new file would wait for its writes */
    const ps_status status = time_rounds(&clock, scale, rate, monitor, err);
    if (ps_reader_uring_error(clock.reader))
        ps_monitor_notice(monitor,
                          "io_uring is not available (%s), so the disk got one read at a time",
                          strerror(ps_reader_uring_error(clock.reader)));
    ps_reader_destroy(clock.reader);
    return status;
}
