#include "tools/hub/download.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/size.h"
#include "tools/hub/api.h"

/* A blob's .incomplete file, and the hash of what is in it. */
typedef struct {
    const ps_hub_source *source;
    const ps_hub_file *file;
    ps_cache_path path;
    int fd;
    EVP_MD_CTX *hash;
} partial;

static ps_status check_hashing(int result, ps_error *err)
{
    return result == 1 ? PS_OK : ps_fail(err, PS_IO, "OpenSSL could not hash a download");
}

static ps_status start_hash(const partial *blob, ps_error *err)
{
    if (blob->file->sha256[0])
        return check_hashing(EVP_DigestInit_ex(blob->hash, EVP_sha256(), NULL), err);
    /* A small file has only git's id: the SHA-1 of this header, its NUL, and the contents. */
    char header[32];
    snprintf(header, sizeof header, "blob %" PRIu64, blob->file->size);
    PS_TRY(check_hashing(EVP_DigestInit_ex(blob->hash, EVP_sha1(), NULL), err));
    return check_hashing(EVP_DigestUpdate(blob->hash, header, strlen(header) + 1), err);
}

static ps_status end_hash(const partial *blob, bool *is_right, ps_error *err)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned n_bytes;
    char digits[2 * EVP_MAX_MD_SIZE + 1];
    PS_TRY(check_hashing(EVP_DigestFinal_ex(blob->hash, digest, &n_bytes), err));
    PS_TRY(
        check_hashing(OPENSSL_buf2hexstr_ex(digits, sizeof digits, NULL, digest, n_bytes, 0), err));
    *is_right = strcasecmp(digits, ps_hub_file_id(blob->file)) == 0;
    return PS_OK;
}

static ps_status hash_kept_bytes(const partial *blob, uint64_t n_kept, ps_error *err)
{
    char bytes[64 * PS_KIB];
    for (uint64_t done = 0; done < n_kept;) {
        const ssize_t n = pread(blob->fd, bytes, PS_MIN(sizeof bytes, n_kept - done), (off_t)done);
        if (n <= 0)
            return ps_cache_fail("read", blob->path.text, err);
        PS_TRY(check_hashing(EVP_DigestUpdate(blob->hash, bytes, (size_t)n), err));
        done += (uint64_t)n;
        const ps_progress progress = {"checking the earlier download", done, n_kept, true};
        PS_TRY(ps_monitor_progress(blob->source->monitor, progress, err));
    }
    return PS_OK;
}

static ps_status append(void *context, uint64_t offset, const char *bytes, size_t n_bytes,
                        ps_error *err)
{
    const partial *blob = context;
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n = pwrite(blob->fd, bytes + done, n_bytes - done, (off_t)(offset + done));
        if (n < 0)
            return ps_cache_fail("write", blob->path.text, err);
        done += (size_t)n;
    }
    return check_hashing(EVP_DigestUpdate(blob->hash, bytes, n_bytes), err);
}

/* Keeps the first n_kept bytes, and fetches the rest. */
static ps_status complete(partial *blob, bool *is_right, uint64_t n_kept, ps_error *err)
{
    const ps_hub_source *source = blob->source;
    if (ftruncate(blob->fd, (off_t)n_kept) != 0)
        return ps_cache_fail("write", blob->path.text, err);
    PS_TRY(start_hash(blob, err));
    PS_TRY(hash_kept_bytes(blob, n_kept, err));
    if (n_kept < blob->file->size) {
        char target[PS_HTTP_MAX_TARGET];
        ps_hub_api_target(target, source->repo, source->listing, blob->file);
        const ps_http_request request = {
            target, blob->file->path, blob->file->size, n_kept, 0, append, blob};
        PS_TRY(ps_http_get(source->http, &request, err));
    }
    return end_hash(blob, is_right, err);
}

static uint64_t kept_bytes(const ps_cache *cache, const ps_hub_file *file)
{
    const ps_cache_path path = ps_cache_blob(cache, file, true);
    struct stat info;
    return stat(path.text, &info) == 0 ? PS_MIN((uint64_t)info.st_size, file->size) : 0;
}

static ps_status finish(partial *blob, ps_error *err)
{
    const ps_hub_file *file = blob->file;
    const uint64_t n_kept = kept_bytes(blob->source->cache, file);
    bool is_right = false;
    PS_TRY(complete(blob, &is_right, n_kept, err));
    if (!is_right && n_kept > 0) {
        ps_monitor_notice(blob->source->monitor,
                          "the earlier download of %s was damaged; starting again", file->path);
        PS_TRY(complete(blob, &is_right, 0, err));
    }
    if (!is_right) {
        unlink(blob->path.text);
        return ps_fail(err, PS_BAD_INPUT,
                       "%s arrived with the wrong checksum and was discarded; try again, and if "
                       "that fails check HF_ENDPOINT and any proxy",
                       file->path);
    }
    const ps_cache_path name = ps_cache_blob(blob->source->cache, file, false);
    if (fsync(blob->fd) != 0 || rename(blob->path.text, name.text) != 0)
        return ps_cache_fail("write", name.text, err);
    return PS_OK;
}

static ps_status fetch_blob(const ps_hub_source *source, const ps_hub_file *file, ps_error *err)
{
    partial blob = {source, file, ps_cache_blob(source->cache, file, true), -1, NULL};
    blob.fd = open(blob.path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (blob.fd < 0)
        return ps_cache_fail("create", blob.path.text, err);
    blob.hash = EVP_MD_CTX_new();
    const ps_status status = blob.hash ? finish(&blob, err) : ps_fail_memory(err, "a checksum");
    EVP_MD_CTX_free(blob.hash);
    close(blob.fd);
    return status;
}

static bool has_entry(const ps_hub_source *source, const ps_hub_file *file)
{
    return ps_cache_holds(ps_cache_entry(source->cache, source->listing, file->path).text, file);
}

static bool has_blob(const ps_hub_source *source, const ps_hub_file *file)
{
    return ps_cache_holds(ps_cache_blob(source->cache, file, false).text, file);
}

static ps_status fetch_file(const ps_hub_source *source, const ps_hub_file *file, ps_error *err)
{
    int lock;
    PS_TRY(ps_cache_lock(source->cache, &lock, file, source->monitor, err));
    ps_status status = PS_OK;
    if (!has_entry(source, file)) { /* Whoever held the lock may have done the work. */
        if (!has_blob(source, file))
            status = fetch_blob(source, file, err);
        if (status == PS_OK)
            status = ps_cache_link(source->cache, source->listing, file, err);
    }
    close(lock);
    return status;
}

const ps_hub_file *ps_download_first_missing(const ps_hub_source *source, const ps_choice *choice)
{
    for (size_t i = 0; i < choice->n_files; i++)
        if (!has_entry(source, choice->files[i]))
            return choice->files[i];
    return NULL;
}

uint64_t ps_download_missing_bytes(const ps_hub_source *source, const ps_choice *choice)
{
    uint64_t needed = 0;
    for (size_t i = 0; i < choice->n_files; i++) {
        const ps_hub_file *file = choice->files[i];
        if (!has_entry(source, file) && !has_blob(source, file))
            needed += file->size - kept_bytes(source->cache, file);
    }
    return needed;
}

ps_status ps_download_check_room(const ps_hub_source *source, const ps_choice *choice,
                                 ps_error *err)
{
    const uint64_t needed = ps_download_missing_bytes(source, choice);
    struct statvfs disk = {0};
    char folder[sizeof source->cache->folder];
    memcpy(folder, source->cache->folder, sizeof folder);
    /* The folder may be yet to make. */
    while (statvfs(folder, &disk) != 0 && strrchr(folder, '/'))
        *strrchr(folder, '/') = '\0';
    /* Some network file systems do not know their size. */
    if (disk.f_blocks == 0)
        return PS_OK;
    const uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (needed <= available)
        return PS_OK;
    return ps_fail(err, PS_IO,
                   "%s needs %s more, but %.600s has %s free; make room, or set HF_HUB_CACHE to "
                   "a folder on a larger disk",
                   source->repo, ps_size_format(needed).text, source->cache->folder,
                   ps_size_format(available).text);
}

ps_status ps_download_files(const ps_hub_source *source, const ps_choice *choice, ps_error *err)
{
    PS_TRY(ps_cache_prepare(source->cache, source->listing, err));
    PS_TRY(ps_download_check_room(source, choice, err));
    for (size_t i = 0; i < choice->n_files; i++)
        if (!has_entry(source, choice->files[i]))
            PS_TRY(fetch_file(source, choice->files[i], err));
    return PS_OK;
}
