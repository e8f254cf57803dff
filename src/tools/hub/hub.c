/* A pull from start to end. The same steps judge a cached snapshot and fill a new one, so the two
 * cannot disagree about what a whole model is. */
#include "tools/hub/hub.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tools/hub/api.h"
#include "tools/hub/header.h"
#include "tools/hub/settings.h"
#include "tools/hub/stream.h"

typedef struct {
    const ps_hub_request *request;
    const ps_monitor *monitor;
    ps_hub_name name;
    ps_cache cache;
    ps_cache_path result;
    bool is_refused; /* by check_config, which no other copy of the model will change */
} pull;

/* Without a connection, only checks that the files are there. */
static ps_status provide(const ps_hub_source *source, const ps_choice *choice, ps_error *err)
{
    if (source->http)
        return ps_download_files(source, choice, err);
    const ps_hub_file *file = ps_download_first_missing(source, choice);
    if (file)
        return ps_fail(err, PS_IO, "%s of %s is missing or cut short", file->path, source->repo);
    return PS_OK;
}

static ps_status check_header(const pull *job, const ps_hub_source *source, const ps_choice *choice,
                              ps_error *err)
{
    /* Reading the header of a smaller model would be all of its download. */
    if (!job->request->check_gguf ||
        ps_download_missing_bytes(source, choice) <= PS_HUB_FIRST_RANGE_KIB * PS_KIB)
        return PS_OK;
    PS_TRY(ps_download_check_room(source, choice, err));
    ps_gguf *gguf;
    ps_status status = ps_hub_open_gguf(&gguf, source, choice->files[0], NULL, err);
    if (status == PS_OK)
        status = job->request->check_gguf(gguf, err);
    ps_gguf_close(gguf);
    if ((status != PS_BAD_INPUT && status != PS_UNSUPPORTED) ||
        ps_http_last(source->http).has_failed)
        return status;
    if (!job->request->insists_on_file || !job->name.file[0])
        return ps_fail(err, status, "%s (`penstock pull %s -hff '%s'` downloads it all the same)",
                       err->message, source->repo, choice->files[0]->path);
    ps_monitor_notice(job->monitor, "fetching a file that penstock cannot run: %s", err->message);
    return PS_OK;
}

static ps_status get_gguf(pull *job, const ps_hub_source *source, ps_choice *choice, ps_error *err)
{
    PS_TRY(ps_choose_gguf(choice, source->listing, &job->name, err));
    const char *first = choice->files[0]->path;
    job->result = ps_cache_entry(&job->cache, source->listing, first);
    /* The notice comes before a long download, but not for a snapshot that will be passed over. */
    PS_TRY(source->http ? check_header(job, source, choice, err) : provide(source, choice, err));
    if (choice->is_substitute)
        ps_monitor_notice(
            job->monitor,
            "using %s, as %s%s has no " PS_HUB_DEFAULT_QUANT "; %s:QUANT picks another", first,
            source->listing->is_partial ? "the cached copy of " : "", source->repo, source->repo);
    return source->http ? provide(source, choice, err) : PS_OK;
}

static ps_status get_checkpoint(pull *job, const ps_hub_source *source, ps_choice *choice,
                                ps_error *err)
{
    const ps_listing *listing = source->listing;
    job->result = ps_cache_entry(&job->cache, listing, NULL);
    PS_TRY(ps_choose_metadata(choice, listing, source->repo, err));
    PS_TRY(provide(source, &(ps_choice){.files = choice->files, .n_files = 1}, err));
    if (job->request->check_config) {
        const ps_cache_path config = ps_cache_entry(&job->cache, listing, PS_HUB_CONFIG);
        const ps_status status = job->request->check_config(config.text, err);
        job->is_refused = status != PS_OK;
        PS_TRY(status);
    }
    PS_TRY(provide(source, choice, err));
    json_t *index =
        json_load_file(ps_cache_entry(&job->cache, listing, PS_HUB_INDEX).text, 0, NULL);
    const ps_status status = ps_choose_indexed(choice, listing, source->repo, index, err);
    json_decref(index);
    return status == PS_OK ? provide(source, choice, err) : status;
}

static ps_status get_model(pull *job, const ps_listing *listing, ps_http *http, ps_error *err)
{
    const ps_hub_source source = {job->name.repo, listing, &job->cache, http, job->monitor};
    ps_choice choice = {.files = calloc(listing->n_files + 1, sizeof(const ps_hub_file *))};
    if (!choice.files)
        return ps_fail_memory(err, "a list of files");
    const ps_status status = ps_choose_wants_gguf(listing, &job->name)
                                 ? get_gguf(job, &source, &choice, err)
                                 : get_checkpoint(job, &source, &choice, err);
    free(choice.files);
    return status;
}

/* Older snapshots count too: pulling one quant must not hide another that was pulled before. A
 * failure describes the first that was tried. */
static ps_status from_cache(pull *job, ps_error *err)
{
    ps_snapshot *snapshots;
    size_t n_snapshots;
    PS_TRY(ps_cache_snapshots(&job->cache, &snapshots, &n_snapshots, err));
    ps_status status = ps_fail(err, PS_IO, "there is nothing in %.700s", job->cache.folder);
    for (size_t i = 0; i < n_snapshots && status != PS_OK && !job->is_refused; i++) {
        ps_listing listing = {0};
        ps_error cause;
        status = ps_cache_list(&job->cache, &listing, snapshots[i].commit, &cause);
        if (status == PS_OK)
            status = get_model(job, &listing, NULL, &cause);
        ps_listing_clear(&listing);
        if (status != PS_OK && (i == 0 || job->is_refused))
            *err = cause;
        if (status == PS_OK && !snapshots[i].is_main)
            ps_monitor_notice(job->monitor,
                              "using cached commit %.7s of %s; `penstock pull` gets the latest",
                              snapshots[i].commit, job->name.repo);
    }
    free(snapshots);
    return status;
}

static ps_status from_hub(pull *job, ps_error *err)
{
    ps_http *http;
    PS_TRY(ps_http_create(&http, job->name.repo, job->monitor, err));
    ps_listing listing = {0};
    ps_error ignored;
    ps_status status = ps_hub_api_list(&listing, http, job->name.repo, err);
    if (status == PS_OK) {
        status = get_model(job, &listing, http, err);
        /* Last, so that an update cut short leaves the older version in use. */
        if (status == PS_OK)
            status = ps_cache_set_main(&job->cache, listing.commit, err);
    } else if (ps_http_last(http).is_down && from_cache(job, &ignored) == PS_OK) {
        ps_monitor_notice(job->monitor, "using the cached copy, which may be out of date: %s",
                          err->message);
        status = PS_OK;
    }
    ps_listing_clear(&listing);
    ps_http_destroy(http);
    return status;
}

static ps_status run(pull *job, ps_error *err)
{
    const ps_hub_request *request = job->request;
    const bool is_offline = request->offline || ps_hub_settings_offline();
    if (is_offline || request->prefer_cached) {
        const ps_status status = from_cache(job, err);
        if (status == PS_OK || job->is_refused)
            return status;
    }
    if (!is_offline)
        return from_hub(job, err);
    return ps_fail(err, PS_IO, "%.200s is not in the cache (%.700s); run this once without %s",
                   request->name, err->message,
                   request->offline ? "params.offline" : ps_hub_settings_offline());
}

ps_status ps_hub_pull(char **path, const ps_hub_request *request, const ps_monitor *monitor,
                      ps_error *err)
{
    *path = NULL;
    pull job = {.request = request, .monitor = monitor};
    PS_TRY(ps_hub_name_parse(&job.name, request->name, request->file, err));
    PS_TRY(ps_cache_locate(&job.cache, job.name.repo, err));
    PS_TRY(run(&job, err));
    *path = strdup(job.result.text);
    return *path ? PS_OK : ps_fail_memory(err, "a path");
}
