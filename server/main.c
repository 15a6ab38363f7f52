/* Picks the subcommand. */
#include "engine/base/memory.h"
#include "engine/base/version.h"
#include "server/commands.h"

#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static int show_help(int argc, char **argv);
static int show_version(int argc, char **argv);

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary; /* NULL keeps it out of the help */
} commands[] = {
    {"serve", cal_serve_command, "run the daemon"},
    {"quantize", cal_quantize_command, "calibrate and quantize a model"},
    {"fit", cal_fit_command, "turn one shard of data into a statistics file"},
    {"backup", cal_backup_command, "copy a data folder, even while it is served"},
    {"check", cal_check_command, "verify a data folder"},
    {"worker", cal_worker_command, NULL},
    {"version", show_version, "print the version"},
    {"help", show_help, "print this text"},
    {"--version", show_version, NULL},
    {"--help", show_help, NULL},
    {"-h", show_help, NULL},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: calibd COMMAND [OPTIONS]\n\nCalibrates and quantizes ONNX models.\n\n", stream);
    CAL_EACH (command, commands, CAL_COUNT(commands))
        if (command->summary)
            fprintf(stream, "  %-10s%s\n", command->name, command->summary);
    fputs("\n`calibd COMMAND --help` lists a command's options.\n", stream);
}

static int show_help(int argc, char **argv)
{
    (void)argc, (void)argv;
    print_usage(stdout);
    return EXIT_SUCCESS;
}

static int show_version(int argc, char **argv)
{
    (void)argc, (void)argv;
    puts("calibd " CAL_VERSION);
    return EXIT_SUCCESS;
}

/* As it loads, OpenBLAS starts a spinning thread for each processor that it may use. The engine
 * brings its own threads, and it is too late for a variable by then, so the libraries are loaded
 * with one processor in view. */
static cpu_set_t all_processors;

static void hide_processors(void)
{
    int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof all_processors, &all_processors) != 0)
        return;
    cpu_set_t one = {0};
    CPU_SET(current, &one);
    sched_setaffinity(0, sizeof one, &one);
}

__attribute__((section(".preinit_array"),
               used)) static void (*const before_libraries)(void) = hide_processors;

int main(int argc, char **argv)
{
    if (CPU_COUNT(&all_processors))
        sched_setaffinity(0, sizeof all_processors, &all_processors);
    /* In the C locale libarchive drops names that are not ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    signal(SIGPIPE, SIG_IGN);
    if (argc > 1) {
        CAL_EACH (command, commands, CAL_COUNT(commands))
            if (strcmp(command->name, argv[1]) == 0)
                return command->run(argc - 1, argv + 1);
        fprintf(stderr, "calibd: there is no command '%s'\n\n", argv[1]);
    }
    print_usage(stderr);
    return CAL_EXIT_USAGE;
}
