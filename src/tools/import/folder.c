#include "tools/import/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/infile.h"
#include "base/random.h"
#include "base/size.h"
#include "base/store.h"
#include "tools/import/header.h"

/* The files that an import reads. */
static const char *const *const inputs =
    PS_NAMES("*.safetensors", "*.index.json", "*config.json", "*tokenizer.json", "*tokenizer.model",
             "*added_tokens.json", "*special_tokens_map.json", "*chat_template.jinja");

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return ps_random_next(&(ps_random){hash ^ value});
}

/* Size and mtime are not enough: fine-tunes of one model have the same sizes, and archives and
 * container images often give every file the same mtime. */
static uint64_t hash_file(const char *name, const struct stat *info)
{
    const uint64_t facts[] = {info->st_ino,          info->st_size,        info->st_mtim.tv_sec,
                              info->st_mtim.tv_nsec, info->st_ctim.tv_sec, info->st_ctim.tv_nsec};
    uint64_t hash = 1;
    for (; *name; name++)
        hash = mix(hash, (uint8_t)*name);
    for (size_t i = 0; i < PS_COUNT(facts); i++)
        hash = mix(hash, facts[i]);
    return hash;
}

static void set_name(ps_import_folder *out, const char *name, size_t length)
{
    length = PS_MIN(length, sizeof out->name - 1);
    while (length > 0 && (name[length] & 0xC0) == 0x80) /* not in mid-character */
        length--;
    snprintf(out->name, sizeof out->name, "%.*s", (int)length, name);
}

static ps_status read_name(ps_import_folder *out, const char *folder, ps_error *err)
{
    char path[PATH_MAX];
    if (!realpath(folder, path))
        return ps_fail(err, PS_IO, "cannot open %s: %s", folder, strerror(errno));
    /* The Hugging Face cache has models--OWNER--REPO/snapshots/COMMIT. */
    const char *name = strrchr(path, '/') + 1, *repo = strstr(path, "/models--");
    if (repo && strstr(repo, "/snapshots/"))
        name = repo + strlen("/models--");
    set_name(out, name, strcspn(name, "/"));
    return PS_OK;
}

ps_status ps_import_folder_survey(ps_import_folder *out, const char *folder, const char *out_path,
                                  ps_error *err)
{
    *out = (ps_import_folder){0};
    PS_TRY(read_name(out, folder, err));
    DIR *dir = opendir(folder);
    if (!dir)
        return ps_fail(err, PS_IO, "cannot open %s: %s; name the folder that holds config.json",
                       folder, strerror(errno));
    struct stat info;
    bool clash = false;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (!ps_name_matches(entry->d_name, inputs) ||
            fstatat(dirfd(dir), entry->d_name, &info, 0) != 0)
            continue;
        out->identity += hash_file(entry->d_name, &info); /* a sum, as the order is arbitrary */
        clash |= out_path && ps_outfile_would_replace(out_path, &info);
    }
    closedir(dir);
    if (clash)
        return ps_fail(err, PS_USAGE, "%s is part of the checkpoint: name another output file",
                       out_path);
    return PS_OK;
}

ps_status ps_import_folder_survey_gguf(ps_import_folder *out, const ps_gguf *gguf,
                                       const char *out_path, ps_error *err)
{
    *out = (ps_import_folder){0};
    const char *slash = strrchr(gguf->path, '/'), *name = slash ? slash + 1 : gguf->path;
    const char *ending = gguf->n_shards > 1                   ? "-00001-of-00002.gguf"
                         : ps_infile_ends_with(name, ".gguf") ? ".gguf"
                                                              : "";
    set_name(out, name, strlen(name) - strlen(ending));
    for (size_t i = 0; i < gguf->n_shards; i++) {
        const char *path = gguf->shards[i].path;
        struct stat info;
        if (fstat(ps_held_fd(gguf->held, i), &info) != 0)
            return ps_fail(err, PS_IO, "cannot open %s: %s", path, strerror(errno));
        if (out_path && ps_outfile_would_replace(out_path, &info))
            return ps_fail(err, PS_USAGE, "writing %s would replace %s: name another output file",
                           out_path, path);
        out->identity += hash_file("", &info);
    }
    return PS_OK;
}

ps_status ps_import_folder_cache_path(char **path, const ps_import_folder *folder, ps_type quant,
                                      ps_error *err)
{
    *path = NULL;
    char name[sizeof folder->name + 48];
    char made[PATH_MAX];
    const bool is_plain = quant == PS_IMPORT_PLAIN;
    snprintf(name, sizeof name, "%s-%016" PRIx64 "%s%s.gguf", folder->name, folder->identity,
             is_plain ? "" : "-", is_plain ? "" : ps_quant_find(quant)->name);
    PS_TRY(ps_store_path(made, name, err));
    PS_TRY(ps_store_prepare(made, err));
    *path = strdup(made);
    return *path ? PS_OK : ps_fail_memory(err, "a path");
}
