#include "tools/hub/peek.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/hub/api.h"
#include "tools/hub/settings.h"

typedef struct {
    ps_peek_fn *visit;
    void *context;
    const ps_monitor *monitor;
    ps_hub_name name;
    ps_cache cache;
    size_t n_visited;
    ps_error cached_failure; /* the first; or empty */
} peek;

/* By its quant where that leads to it, and otherwise by its page. */
static void name_model(char text[PS_HTTP_MAX_TARGET], const ps_hub_source *source,
                       const ps_peeked *model, ps_choice *scratch)
{
    ps_hub_name name;
    ps_error ignored;
    snprintf(text, PS_HTTP_MAX_TARGET, "%s:%s", source->repo, model->quant.text);
    if (ps_hub_name_parse(&name, text, NULL, &ignored) != PS_OK ||
        ps_choose_gguf(scratch, source->listing, &name, &ignored) != PS_OK ||
        scratch->files[0] != model->file)
        ps_hub_api_page(text, source->repo, model->file);
}

static ps_status visit_gguf(peek *job, const ps_hub_source *source, const ps_hub_name *name,
                            ps_choice *scratch, ps_error *err)
{
    PS_TRY(ps_choose_gguf(scratch, source->listing, name, err));
    const ps_hub_file *first = scratch->files[0];
    const bool is_whole = !ps_download_first_missing(source, scratch);
    if (!is_whole && !source->http)
        return PS_OK;

    char text[PS_HTTP_MAX_TARGET];
    const ps_cache_path path = ps_cache_entry(source->cache, source->listing, first->path);
    const ps_peeked model = {text, first, ps_hub_quant_of(first->path),
                             is_whole ? path.text : NULL};
    name_model(text, source, &model, scratch);
    PS_TRY(job->visit(job->context, source, &model, err));
    job->n_visited++;
    return PS_OK;
}

static ps_status visit_all(peek *job, const ps_hub_source *source, ps_choice *models,
                           ps_choice *scratch, ps_error *err)
{
    ps_choose_models(models, source->listing);
    if (models->n_files > PS_PEEK_MAX_MODELS)
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s has %zu models, over the limit of %d; write %s:QUANT or add -hff FILE",
                       source->repo, models->n_files, PS_PEEK_MAX_MODELS, source->repo);
    if (models->n_files == 0) /* only later shards: let the usual choice say what is missing */
        return visit_gguf(job, source, &job->name, scratch, err);
    for (size_t i = 0; i <= models->n_files; i++) {
        PS_TRY(ps_monitor_progress(
            job->monitor, (ps_progress){"reading headers", i, models->n_files, false}, err));
        if (i == models->n_files)
            break;
        ps_hub_name name = job->name;
        snprintf(name.file, sizeof name.file, "%s", models->files[i]->path);
        const ps_status status = visit_gguf(job, source, &name, scratch, err);
        const bool is_last_hope = i + 1 == models->n_files && job->n_visited == 0;
        if ((status == PS_BAD_INPUT || status == PS_UNSUPPORTED) && !is_last_hope)
            ps_monitor_notice(job->monitor, "left out: %s", err->message);
        else
            PS_TRY(status);
    }
    return PS_OK;
}

static ps_status visit_listing(peek *job, const ps_listing *listing, ps_http *http, ps_error *err)
{
    const ps_hub_source source = {job->name.repo, listing, &job->cache, http, job->monitor};
    if (!ps_choose_wants_gguf(listing, &job->name)) {
        PS_TRY(job->visit(job->context, &source, &(ps_peeked){.name = source.repo}, err));
        job->n_visited++;
        return PS_OK;
    }
    const size_t room = listing->n_files + 1;
    const ps_hub_file **files = calloc(2 * room, sizeof(const ps_hub_file *));
    if (!files)
        return ps_fail_memory(err, "a list of files");
    ps_choice scratch = {.files = files}, models = {.files = files + room};
    const ps_status status = job->name.quant[0] || job->name.file[0]
                                 ? visit_gguf(job, &source, &job->name, &scratch, err)
                                 : visit_all(job, &source, &models, &scratch, err);
    free(files);
    return status;
}

/* Whatever is wrong with a snapshot, the next may do. With `wants_all`, GGUF models of every one;
 * otherwise one model that the name alone decides. */
static ps_status from_cache(peek *job, bool wants_all, ps_error *err)
{
    ps_snapshot *snapshots;
    size_t n_snapshots;
    PS_TRY(ps_cache_snapshots(&job->cache, &snapshots, &n_snapshots, err));
    const bool is_named = job->name.quant[0] || job->name.file[0];
    ps_status status = PS_OK;
    for (size_t i = 0; i < n_snapshots && status != PS_INTERRUPTED; i++) {
        ps_listing listing = {0};
        status = ps_cache_list(&job->cache, &listing, snapshots[i].commit, err);
        const bool is_several = !is_named && ps_choose_wants_gguf(&listing, &job->name);
        if (status == PS_OK && (is_several ? wants_all : job->n_visited == 0))
            status = visit_listing(job, &listing, NULL, err);
        ps_listing_clear(&listing);
        if (status != PS_OK && !job->cached_failure.message[0])
            job->cached_failure = *err;
    }
    free(snapshots);
    return status == PS_INTERRUPTED ? status : PS_OK;
}

static ps_status from_hub(peek *job, ps_http *http, ps_listing *listing, ps_error *err)
{
    const ps_status status = ps_hub_api_list(listing, http, job->name.repo, err);
    if (status == PS_OK)
        return visit_listing(job, listing, http, err);
    if (!ps_http_last(http).is_down || from_cache(job, true, &(ps_error){0}) != PS_OK ||
        !job->n_visited)
        return status;
    ps_monitor_notice(job->monitor, "using only what is in the cache: %s", err->message);
    return PS_OK;
}

ps_status ps_hub_peek(const ps_hub_request *request, ps_peek_fn *visit, void *context,
                      const ps_monitor *monitor, ps_error *err)
{
    peek job = {.visit = visit, .context = context, .monitor = monitor};
    PS_TRY(ps_hub_name_parse(&job.name, request->name, request->file, err));
    PS_TRY(ps_cache_locate(&job.cache, job.name.repo, err));
    const bool is_offline = request->offline || ps_hub_settings_offline();
    if (is_offline || request->prefer_cached)
        PS_TRY(from_cache(&job, is_offline, err));
    if (job.n_visited)
        return PS_OK;
    if (!is_offline) {
        ps_http *http;
        PS_TRY(ps_http_create(&http, job.name.repo, monitor, err));
        ps_listing listing = {0};
        const ps_status status = from_hub(&job, http, &listing, err);
        ps_listing_clear(&listing);
        ps_http_destroy(http);
        return status;
    }
    const char *cause = job.cached_failure.message;
    return ps_fail(
        err, PS_IO,
        "%.200s is not whole in the cache%s%.600s%s; leave out %s to read its headers from the "
        "hub, or give --size and --params",
        request->name, *cause ? " (" : "", cause, *cause ? ")" : "",
        request->offline ? "--offline" : ps_hub_settings_offline());
}
