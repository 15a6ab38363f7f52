#include "server/cli/terminal.h"

#include "api/summary.h"
#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/text.h"
#include "server/cli/interrupt.h"
#include "server/commands.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

enum { BAR_CELLS = 30, LINE_BYTES = 80 };

static char shown[LINE_BYTES];

static void blank_controls(char *text)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            *text = ' ';
}

static void draw(const char *line)
{
    if (cal_equal(line, shown) || !isatty(STDERR_FILENO))
        return;
    fprintf(stderr, "\r%s\033[K", line);
    snprintf(shown, sizeof shown, "%s", line);
}

void cal_show_progress(const char *stage, uint64_t done, uint64_t total)
{
    char line[LINE_BYTES];
    if (total == 0) {
        snprintf(line, sizeof line, "%.24s...", stage);
    } else {
        double share = (double)CAL_MIN(done, total) / (double)total;
        char bar[BAR_CELLS + 1] = {0};
        memset(bar, '-', BAR_CELLS);
        memset(bar, '#', (size_t)(share * BAR_CELLS));
        snprintf(line, sizeof line, "%-18.24s [%s] %3d%%", stage, bar, (int)(share * 100));
    }
    blank_controls(line);
    draw(line);
}

void cal_hide_progress(void)
{
    draw("");
}

void cal_print_line(FILE *stream, const char *format, ...)
{
    char line[2 * sizeof(cal_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    blank_controls(line);
    cal_hide_progress();
    fprintf(stream, "%s\n", line);
    fflush(stream);
}

void cal_print_summary(const char *verb, const char *path, const json_t *result)
{
    CAL_AUTO char *text = cal_summary_text(result);
    cal_print_line(stdout, "%s %s", verb, path);
    fputs(text, stdout);
    fflush(stdout);
}

void cal_print_warnings(const json_t *warnings)
{
    size_t index;
    json_t *warning;
    json_array_foreach (warnings, index, warning) {
        const char *detail = cal_json_string_at(warning, "detail");
        const char *code = cal_json_string_at(warning, "code");
        if (code && detail)
            cal_print_line(stderr, "warning: %s: %s", code, detail);
    }
}

int cal_print_failure(const cal_error *err)
{
    cal_print_line(stderr, "calibd: %s: %s", err->code, err->detail);
    cal_interrupt_resume();
    return cal_equal(err->code, "usage") ? CAL_EXIT_USAGE : EXIT_FAILURE;
}
