#include "serve/http/request_queue.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "base/clock.h"

enum { IDLE_NANOSECONDS = 100000000, NANOSECONDS = 1000000000 };

struct ps_order {
    ps_request_queue *queue;
    ps_order *next;
    ps_request *request;
    ps_response *response;
    ps_share share;
    size_t first_bytes, most_growth; /* of its share */
    uint64_t id;
    int64_t created;
    double began;
    int socket;
    uint32_t n_owners; /* its connection, and the request queue's list */
    uint32_t n_given, n_finished;
    ps_order_state state;
    ps_refusal failure;
    bool has_news;
    pthread_cond_t changed;
};

/* One lock guards the request queue and all its orders. */
struct ps_request_queue {
    pthread_mutex_t lock;
    pthread_cond_t ordered;
    ps_order *orders; /* the oldest first */
    uint32_t max_orders;
    const ps_monitor *monitor;
    ps_request_queue_stats figures;
    ps_stats windows[2]; /* the last that was filled, and the present one */
};

ps_status ps_request_queue_create(ps_request_queue **out, uint32_t max_orders,
                                  const ps_monitor *monitor, ps_error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return ps_fail_memory(err, "the queue of requests");
    **out = (ps_request_queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                               .max_orders = max_orders, .monitor = monitor};
    return PS_OK;
}

void ps_request_queue_destroy(ps_request_queue *queue)
{
    free(queue);
}

/* False once the time is up. */
static bool wait_until(pthread_cond_t *condition, ps_request_queue *queue,
                       const struct timespec *deadline)
{
    return pthread_cond_clockwait(condition, &queue->lock, CLOCK_MONOTONIC, deadline) == 0;
}

static struct timespec after(int seconds, long nanoseconds)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    nanoseconds += now.tv_nsec;
    return (struct timespec){now.tv_sec + seconds + nanoseconds / NANOSECONDS,
                             nanoseconds % NANOSECONDS};
}

static void destroy_order(ps_order *order)
{
    ps_response_destroy(order->response);
    ps_request_destroy(order->request);
    ps_share_resize(&order->share, 0, PS_SHARE_KEPT);
    pthread_cond_destroy(&order->changed);
    free(order);
}

static void tell(ps_order *order)
{
    order->has_news = true;
    pthread_cond_signal(&order->changed);
}

/* Its first end is the one that counts. */
static void end_order(ps_order *order, ps_order_state state, const ps_refusal *failure)
{
    if (order->state != PS_ORDER_OPEN)
        return;
    ps_request_queue_stats *figures = &order->queue->figures;
    const ps_usage usage =
        state == PS_ORDER_ANSWERED ? ps_response_usage(order->response) : (ps_usage){0};
    figures->n_answered += state == PS_ORDER_ANSWERED;
    figures->n_failed += state == PS_ORDER_FAILED;
    figures->n_abandoned += state == PS_ORDER_ABANDONED;
    figures->n_prompt_tokens += usage.n_prompt;
    figures->n_cached_tokens += usage.n_cached;
    figures->n_generated_tokens += usage.n_generated;
    order->state = state;
    ps_share_expect(&order->share, 0);
    if (failure)
        order->failure = *failure;
    tell(order);
}

static void fail_order(ps_order *order, const ps_error *cause)
{
    end_order(order, PS_ORDER_FAILED, &(ps_refusal){*cause, NULL, "generation_failed", true});
}

static void notice_departures(ps_request_queue *queue)
{
    for (ps_order *order = queue->orders; order; order = order->next)
        if (order->state == PS_ORDER_OPEN &&
            poll(&(struct pollfd){order->socket, POLLRDHUP, 0}, 1, 0) > 0)
            end_order(order, PS_ORDER_ABANDONED, NULL);
}

static ps_status enlist(ps_request_queue *queue, ps_order *order, ps_error *err)
{
    if (queue->figures.is_draining)
        return ps_fail(err, PS_INTERRUPTED, "the server is shutting down");
    notice_departures(queue);
    uint32_t n_open = 0;
    ps_order **end = &queue->orders;
    for (; *end; end = &(*end)->next)
        n_open += (*end)->state == PS_ORDER_OPEN;
    if (n_open >= queue->max_orders)
        return ps_fail(err, PS_BAD_INPUT,
                       "the queue is full, with %u request%s running or waiting; try again later",
                       n_open, n_open == 1 ? "" : "s");
    *end = order;
    ps_share_expect(&order->share, order->most_growth);
    pthread_cond_signal(&queue->ordered);
    return PS_OK;
}

ps_status ps_request_queue_submit(ps_request_queue *queue, ps_order **out, ps_request *request,
                                  ps_share *share, int socket, ps_error *err)
{
    *out = NULL;
    ps_order *order = malloc(sizeof *order);
    if (!order) {
        ps_request_destroy(request);
        return ps_fail_memory(err, "a request");
    }
    *order = (ps_order){queue,
                        .request = request,
                        .share = *share,
                        .first_bytes = share->bytes,
                        .most_growth = ps_request_most_growth_bytes(request),
                        .created = time(NULL),
                        .began = ps_clock_seconds(),
                        .socket = socket,
                        .n_owners = 2,
                        .changed = PTHREAD_COND_INITIALIZER};
    share->bytes = 0;
    ps_status status = getentropy(&order->id, sizeof order->id) == 0
                           ? ps_response_create(&order->response, request, err)
                           : ps_fail(err, PS_IO, "cannot draw a random id");
    pthread_mutex_lock(&queue->lock);
    if (status == PS_OK)
        status = enlist(queue, order, err);
    pthread_mutex_unlock(&queue->lock);
    if (status == PS_OK)
        *out = order;
    else
        destroy_order(order);
    return status;
}

void ps_order_release(ps_order *order)
{
    if (!order)
        return;
    ps_request_queue *queue = order->queue;
    pthread_mutex_lock(&queue->lock);
    end_order(order, PS_ORDER_ABANDONED, NULL);
    const bool is_last = !--order->n_owners;
    pthread_mutex_unlock(&queue->lock);
    if (is_last)
        destroy_order(order);
}

ps_order_news ps_order_await(ps_order *order, int seconds)
{
    ps_request_queue *queue = order->queue;
    const struct timespec deadline = after(seconds, 0);
    pthread_mutex_lock(&queue->lock);
    while (!order->has_news && wait_until(&order->changed, queue, &deadline))
        ;
    ps_order_news news = {order->state, NULL, order->failure};
    bool has_more = false;
    if (order->request->streams && order->state != PS_ORDER_ABANDONED) {
        news.results = ps_response_json(order->response, order->id, order->created);
        has_more = ps_response_has_chunks(order->response);
        news.state = has_more ? PS_ORDER_OPEN : news.state;
        if (!news.results) {
            news = (ps_order_news){PS_ORDER_FAILED, .failure.is_ours = true};
            (void)ps_fail_memory(&news.failure.error, "a response");
        }
    }
    order->has_news = has_more || order->state != PS_ORDER_OPEN;
    pthread_mutex_unlock(&queue->lock);
    return news;
}

/* The scheduler's thread now only reads the response's usage, so this needs no lock. */
bool ps_order_print(ps_order *order, FILE *out, bool *is_done)
{
    return ps_response_print(order->response, out, order->id, order->created, is_done);
}

/* From the request that has the fewest in flight, so that one with many choices does not hold up
 * the rest. */
static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    (void)err;
    ps_request_queue *queue = context;
    ps_order *best = NULL;
    pthread_mutex_lock(&queue->lock);
    for (ps_order *o = queue->orders; o; o = o->next)
        if (o->state == PS_ORDER_OPEN && o->n_given < o->request->n_tasks &&
            (!best || o->n_given - o->n_finished < best->n_given - best->n_finished))
            best = o;
    *task = NULL;
    if (best) {
        best->request->tasks[best->n_given].context = best;
        *task = &best->request->tasks[best->n_given++];
    }
    pthread_mutex_unlock(&queue->lock);
    return PS_OK;
}

/* Most replies end long before max_tokens, so a share grows only as they do. */
static ps_status grow_share(ps_order *order, ps_error *err)
{
    const size_t growth = ps_response_growth_bytes(order->response);
    if (!ps_share_resize(&order->share, order->first_bytes + growth, PS_SHARE_KEPT))
        return ps_fail(err, PS_OVER_BUDGET,
                       "the response has outgrown the server's memory for requests; give a lower "
                       "max_tokens or n, or raise --request-memory");
    ps_share_expect(&order->share, order->most_growth - PS_MIN(growth, order->most_growth));
    return PS_OK;
}

/* These two fail no more than the one order. */
static ps_status write_text(void *context, const ps_task *task, const ps_outcome *so_far,
                            size_t n_new_bytes, ps_error *err)
{
    (void)n_new_bytes;
    ps_request_queue *queue = context;
    ps_order *order = task->context;
    pthread_mutex_lock(&queue->lock);
    if (order->request->streams && order->state == PS_ORDER_OPEN) {
        if (ps_response_write(order->response, task, so_far, err) != PS_OK ||
            grow_share(order, err) != PS_OK)
            fail_order(order, err);
        tell(order);
    }
    pthread_mutex_unlock(&queue->lock);
    return PS_OK;
}

static void add_outcome(ps_order *order, const ps_task *task, const ps_outcome *outcome,
                        ps_error *err)
{
    if (ps_response_add(order->response, task, outcome, err) != PS_OK ||
        grow_share(order, err) != PS_OK)
        fail_order(order, err);
    else if (ps_response_failure(order->response))
        end_order(order, PS_ORDER_FAILED, ps_response_failure(order->response));
    else if (ps_response_is_whole(order->response))
        end_order(order, PS_ORDER_ANSWERED, NULL);
    else if (order->request->streams)
        tell(order);
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    ps_request_queue *queue = context;
    ps_order *order = task->context;
    pthread_mutex_lock(&queue->lock);
    order->n_finished++;
    if (order->state == PS_ORDER_OPEN)
        add_outcome(order, task, outcome, err);
    pthread_mutex_unlock(&queue->lock);
    return PS_OK;
}

ps_client ps_request_queue_client(ps_request_queue *queue)
{
    return (ps_client){next_task, finish_task, write_text, .context = queue};
}

static void log_order(const ps_order *order)
{
    const ps_monitor *monitor = order->queue->monitor;
    const char *path = ps_endpoint_paths[order->request->endpoint];
    const double seconds = ps_clock_seconds() - order->began;
    if (order->state != PS_ORDER_ANSWERED) {
        ps_monitor_notice(monitor, "%s: after %.2f s, %s", path, seconds,
                          order->state == PS_ORDER_FAILED ? order->failure.error.message
                                                          : "the client left");
        return;
    }
    const ps_usage usage = ps_response_usage(order->response);
    ps_monitor_notice(monitor,
                      "%s: %" PRIu64 " prompt tokens (%" PRIu64 " cached) and %" PRIu64
                      " generated, in %.2f s",
                      path, usage.n_prompt, usage.n_cached, usage.n_generated, seconds);
}

/* Takes the orders that have ended off the list, and out of the scheduler if there is one. */
static void sweep(ps_request_queue *queue, ps_scheduler *scheduler)
{
    ps_order *ended = NULL;
    pthread_mutex_lock(&queue->lock);
    notice_departures(queue);
    for (ps_order **link = &queue->orders, *order; (order = *link);) {
        if (order->state == PS_ORDER_OPEN) {
            link = &order->next;
            continue;
        }
        *link = order->next;
        order->next = ended;
        ended = order;
    }
    pthread_mutex_unlock(&queue->lock);
    for (ps_order *next; ended; ended = next) {
        next = ended->next;
        if (scheduler)
            ps_scheduler_cancel(scheduler, ended);
        log_order(ended);
        ps_order_release(ended);
    }
}

static void count_pass(ps_request_queue *queue, const ps_phases *pass)
{
    ps_stats_add(&queue->figures.phases.prefill, &pass->prefill);
    ps_stats_add(&queue->figures.phases.decode, &pass->decode);
    if (queue->windows[1].seconds >= PS_RECENT_SECONDS) {
        queue->windows[0] = queue->windows[1];
        queue->windows[1] = (ps_stats){0};
    }
    ps_stats_add(&queue->windows[1], &pass->prefill);
    ps_stats_add(&queue->windows[1], &pass->decode);
}

ps_status ps_request_queue_step(ps_request_queue *queue, ps_scheduler *scheduler, bool *is_idle,
                                ps_error *err)
{
    ps_phases pass = {0};
    sweep(queue, scheduler);
    PS_TRY(ps_scheduler_step(scheduler, &pass, is_idle, err));
    const struct timespec deadline = after(0, IDLE_NANOSECONDS);
    pthread_mutex_lock(&queue->lock);
    count_pass(queue, &pass);
    if (*is_idle && !queue->orders && !queue->figures.is_draining)
        wait_until(&queue->ordered, queue, &deadline);
    *is_idle = !queue->orders;
    pthread_mutex_unlock(&queue->lock);
    return PS_OK;
}

void ps_request_queue_drain(ps_request_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->figures.is_draining = true;
    pthread_mutex_unlock(&queue->lock);
}

void ps_request_queue_close(ps_request_queue *queue, const ps_error *cause)
{
    ps_request_queue_drain(queue);
    pthread_mutex_lock(&queue->lock);
    for (ps_order *order = queue->orders; order; order = order->next)
        fail_order(order, cause);
    pthread_mutex_unlock(&queue->lock);
    sweep(queue, NULL);
}

ps_request_queue_stats ps_request_queue_read(ps_request_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    ps_request_queue_stats figures = queue->figures;
    for (const ps_order *order = queue->orders; order; order = order->next)
        *(order->n_given ? &figures.n_running : &figures.n_waiting) +=
            order->state == PS_ORDER_OPEN;
    for (size_t i = 0; i < PS_COUNT(queue->windows); i++)
        ps_stats_add(&figures.recent, &queue->windows[i]);
    pthread_mutex_unlock(&queue->lock);
    return figures;
}
