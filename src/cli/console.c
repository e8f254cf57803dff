#include "cli/console.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"
#include "plan/report.h"

/* Quick tasks show nothing. In a log, each update is a line of its own. */
static const struct {
    double delay, interval;
} pace[2] = {[false] = {3, 5}, [true] = {0.7, 0.1}};

static atomic_int stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

int ps_console_signal(void)
{
    return stop_signal;
}

void ps_console_forget_signal(void)
{
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    stop_signal = 0;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void erase_progress(ps_console *console)
{
    if (console->is_drawn)
        fputs("\033[K", stderr);
    console->is_drawn = false;
}

void ps_console_clear(ps_console *console)
{
    erase_progress(console);
    if (console->is_mid_line)
        fputc('\n', stderr);
    console->is_mid_line = false;
}

static void show_notice(void *context, const char *text)
{
    ps_console_clear(context);
    fprintf(stderr, "%s\n", text);
}

static void draw(ps_console *console, const ps_progress *progress, double seconds)
{
    const double share = (double)progress->done / (double)progress->total;
    const double rate = (double)(progress->done - console->first_done) / seconds;
    char bar[] = "--------------------";
    memset(bar, '#', (size_t)(share * (double)strlen(bar)));
    char amounts[96] = "";
    if (progress->in_bytes)
        snprintf(amounts, sizeof amounts, " of %s, %s/s", ps_size_format(progress->total).text,
                 ps_size_format((uint64_t)rate).text);
    char left[32] = "";
    if (rate > 0)
        snprintf(left, sizeof left, ", %s left",
                 ps_seconds_format((double)(progress->total - progress->done) / rate).text);

    /* On a terminal it stands after the cursor, unwrapped, so that text can go on over it. */
    fprintf(stderr, "%s%s [%s] %d%%%s%s%s", console->is_terminal ? "\0337\033[?7l " : "",
            progress->what, bar, (int)(100 * share), amounts, left,
            console->is_terminal ? "\033[K\033[?7h\0338" : "\n");
    console->is_drawn = console->is_terminal;
}

static bool show_progress(void *context, const ps_progress *progress)
{
    ps_console *console = context;
    const double now = ps_clock_seconds();
    /* A task of one step has no progress to show: it only asks whether to stop. */
    if (progress->done >= progress->total || progress->total == 1) {
        erase_progress(console);
        console->task_began = 0;
    } else if (console->task_began == 0 || progress->done < console->first_done) {
        console->task_began = now;
        console->first_done = progress->done;
    } else if (now - console->task_began >= pace[console->is_terminal].delay &&
               now - console->last_shown >= pace[console->is_terminal].interval) {
        draw(console, progress, now - console->task_began);
        console->last_shown = now;
    }
    return !stop_signal;
}

void ps_console_start(ps_console *console)
{
    *console =
        (ps_console){{show_notice, show_progress, console}, .is_terminal = isatty(STDERR_FILENO)};
    ps_console_forget_signal();
}

ps_status ps_console_write(void *context, const char *text, size_t length, ps_error *err)
{
    ps_console *console = context;
    if (!length)
        return PS_OK;
    erase_progress(console);
    console->is_mid_line = text[length - 1] != '\n';
    if (fwrite(text, 1, length, stdout) == length && fflush(stdout) == 0)
        return PS_OK;
    if (errno == EINTR)
        clearerr(stdout); /* a chat goes on after Ctrl-C, and must not fail for it at the end */
    return ps_fail(err, PS_IO, "cannot write to standard output: %s", strerror(errno));
}

void ps_console_write_aside(ps_console *console, const char *text, size_t length)
{
    if (!length)
        return;
    erase_progress(console);
    console->is_mid_line = text[length - 1] != '\n';
    fprintf(stderr, console->is_terminal ? "\033[2m%.*s\033[0m" : "%.*s", (int)length, text);
}
