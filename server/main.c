/* Picks the subcommand. */
#include "engine/base/memory.h"
#include "engine/base/version.h"
#include "engine/runtime/library.h"
#include "server/cli/local_files.h"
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
    {"evaluate", cal_evaluate_command, "compare two models on a data set"},
    {"fit", cal_fit_command, "turn one shard of data into a statistics file"},
    {"backup", cal_backup_command, "copy a data folder, even while it is served"},
    {"check", cal_check_command, "verify a data folder"},
    {"recover", cal_recover_command, "go on with a database that is old or damaged"},
    {"worker", cal_worker_command, NULL},
    {"fetch", cal_fetch_command, NULL},
    {"private", cal_private_command, NULL},
    {"version", show_version, "print the version"},
    {"help", show_help, "print this text"},
    {"--version", show_version, NULL},
    {"--help", show_help, NULL},
    {"-h", show_help, NULL},
};

typedef struct {
    const char *name, *variable, *summary;
} library_flag;

static const library_flag library_flags[] = {
    {"--runtime", CAL_RUNTIME_VARIABLE, "the ONNX Runtime library to load"},
    {"--provider", CAL_PROVIDER_VARIABLE, "a plugin provider, for fits, replays and evaluations"},
    {"--custom-operators", CAL_CUSTOM_OPERATORS_VARIABLE, "a library of custom operators"},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: calibd COMMAND [OPTIONS]\n\nCalibrates and quantizes ONNX models.\n\n", stream);
    CAL_EACH (command, commands, CAL_COUNT(commands))
        if (command->summary)
            fprintf(stream, "  %-10s%s\n", command->name, command->summary);
    fputs("\n`calibd COMMAND --help` lists a command's options. Every command also takes:\n\n",
          stream);
    CAL_EACH (flag, library_flags, CAL_COUNT(library_flags))
        fprintf(stream, "  %s FILE, or %s\n      %s\n", flag->name, flag->variable, flag->summary);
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

static bool is_flag(const char *argument, const char *flag)
{
    size_t length = strlen(flag);
    return strcspn(argument, "=") == length && strncmp(argument, flag, length) == 0;
}

/* Moves one flag from the arguments to the environment, which private daemons and workers inherit.
 */
static cal_status take_library_flag(const library_flag *flag, int *argc, char **argv, bool *given,
                                    cal_error *err)
{
    const char *file = NULL;
    bool is_remote = false;
    int kept = 1;
    for (int i = 1; i < *argc; i++) {
        const char *equals = strchr(argv[i], '=');
        is_remote |= is_flag(argv[i], "--url");
        if (!is_flag(argv[i], flag->name))
            argv[kept++] = argv[i];
        else if (!(file = equals ? equals + 1 : argv[++i]) || !*file)
            return cal_fail(err, CAL_INVALID, "usage", "%s needs a value", flag->name);
    }
    argv[ *argc = kept] = NULL;
    cal_record_input(file ? file : getenv(flag->variable));
    if (!file)
        return CAL_OK;
    if (is_remote)
        return cal_fail(err, CAL_INVALID, "usage",
                        "the daemon at --url has its own runtime; give %s to that daemon",
                        flag->name);
    setenv(flag->variable, file, 1);
    *given = true;
    return CAL_OK;
}

static cal_status take_library_flags(int *argc, char **argv, cal_error *err)
{
    bool given = false;
    CAL_EACH (flag, library_flags, CAL_COUNT(library_flags))
        CAL_TRY(take_library_flag(flag, argc, argv, &given, err));
    return given ? cal_runtime_load(err) : CAL_OK;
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
    cal_error err;
    if (take_library_flags(&argc, argv, &err) != CAL_OK)
        return cal_command_failed(&err, CAL_EXIT_USAGE);
    if (argc > 1) {
        CAL_EACH (command, commands, CAL_COUNT(commands))
            if (strcmp(command->name, argv[1]) == 0)
                return command->run(argc - 1, argv + 1);
        fprintf(stderr, "calibd: there is no command '%s'\n\n", argv[1]);
    }
    print_usage(stderr);
    return CAL_EXIT_USAGE;
}
