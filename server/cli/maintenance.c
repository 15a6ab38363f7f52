/* `calibd backup`, `calibd check` and `calibd recover`. */
#include "api/records/repair.h"
#include "engine/base/text.h"
#include "server/commands.h"
#include "server/config.h"
#include "storage/inspect.h"
#include "storage/recover.h"

#include <inttypes.h>

static const char *const flags[] = {"data-dir", NULL};

int cal_command_failed(const cal_error *err, int exit_status)
{
    fprintf(stderr, "calibd: %s\n", err->detail);
    return exit_status;
}

static int show_help(const char *usage)
{
    puts(usage);
    cal_config_print_help(stdout, flags);
    return EXIT_SUCCESS;
}

static size_t print_lines(const char *prefix, const json_t *lines)
{
    for (size_t i = 0; i < json_array_size(lines); i++)
        printf("%s%s\n", prefix, json_string_value(json_array_get(lines, i)));
    return json_array_size(lines);
}

/* Prints each finding, and gives the number of those that the daemon cannot mend by itself. */
static size_t print_findings(const json_t *verdict)
{
    enum { MOST_OWNERS = 8 };
    size_t count = print_lines("", json_object_get(verdict, "problems"));
    const json_t *damaged = json_object_get(verdict, "damaged");
    for (size_t i = 0; i < json_array_size(damaged); i++) {
        const json_t *file = json_array_get(damaged, i);
        const json_t *owners = json_object_get(file, "owners");
        for (size_t j = 0; j < CAL_MIN(json_array_size(owners), MOST_OWNERS); j++)
            printf("%s%s (%s)", j ? ", " : "", cal_id_of(json_array_get(owners, j)),
                   cal_json_string_at(json_array_get(owners, j), "role"));
        const char *remedy = cal_repair_remedy(owners);
        if (!remedy && json_is_true(json_object_get(file, "is_known")))
            remedy =
                "the daemon has not managed to make it again, so see mending_failed in its log";
        printf(": %s is damaged or lost; %s\n", cal_json_string_at(file, "path"),
               remedy ? remedy : "the daemon will make it again from other files");
        count += remedy != NULL;
    }
    return count;
}

int cal_backup_command(int argc, char **argv)
{
    cal_config config;
    const char *destination = NULL;
    cal_error err;
    if (cal_config_read(argc, argv, flags, &config, &destination, &err) != CAL_OK)
        return cal_command_failed(&err, CAL_EXIT_USAGE);
    if (config.help)
        return show_help("Usage: calibd backup [--data-dir DIR] DESTINATION\n\n"
                         "Copies a data folder as of one moment, even while it is served.\n");
    if (!destination) {
        cal_error_set(&err, CAL_INVALID, "usage", "name a new folder for the backup; see --help");
        return cal_command_failed(&err, CAL_EXIT_USAGE);
    }
    json_auto_t *verdict = NULL;
    if (cal_store_backup(config.data_dir, destination, &verdict, &err) != CAL_OK)
        return cal_command_failed(&err, EXIT_FAILURE);
    size_t count = print_findings(verdict);
    printf("backed up %s to %s%s\n", config.data_dir, destination,
           count ? ", but for the damage listed above" : "");
    return count ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cal_check_command(int argc, char **argv)
{
    cal_config config;
    const char *folder = NULL;
    cal_error err;
    if (cal_config_read(argc, argv, flags, &config, &folder, &err) != CAL_OK)
        return cal_command_failed(&err, CAL_EXIT_USAGE);
    if (config.help)
        return show_help("Usage: calibd check [DIR]\n\n"
                         "Verifies a data folder's database and the hash of every file.\n");
    json_auto_t *verdict = NULL;
    if (cal_store_check(folder ? folder : config.data_dir, &verdict, &err) != CAL_OK)
        return cal_command_failed(&err, EXIT_FAILURE);
    print_findings(verdict);
    size_t count = json_array_size(json_object_get(verdict, "problems")) +
                   json_array_size(json_object_get(verdict, "damaged"));
    printf("%s: %" PRId64 " records, %" PRId64 " files, %" PRId64 " bytes, %zu problems\n",
           count ? "damaged" : "ok", cal_integer_at(verdict, "records"),
           cal_integer_at(verdict, "files"), cal_integer_at(verdict, "bytes"), count);
    return count ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cal_recover_command(int argc, char **argv)
{
    cal_config config;
    const char *folder = NULL;
    cal_error err;
    if (cal_config_read(argc, argv, flags, &config, &folder, &err) != CAL_OK)
        return cal_command_failed(&err, CAL_EXIT_USAGE);
    if (config.help)
        return show_help(
            "Usage: calibd recover [DIR]\n\n"
            "Lets the daemon go on with a database that is old or damaged. Files that "
            "the\ndatabase does not name move to DIR/unclaimed, and none is deleted.\n");
    folder = folder ? folder : config.data_dir;
    json_auto_t *verdict = NULL;
    if (cal_store_recover(folder, &verdict, &err) != CAL_OK)
        return cal_command_failed(&err, EXIT_FAILURE);
    print_lines("lost: ", json_object_get(verdict, "lost"));
    print_lines("kept with its fits, but without its name, labels, creator and settings: ",
                json_object_get(verdict, "rebuilt"));
    printf("recovered %" PRId64 " records; the old database and %" PRId64
           " files that no record names are in %s/unclaimed\n",
           cal_integer_at(verdict, "records"), cal_integer_at(verdict, "unclaimed"), folder);
    return EXIT_SUCCESS;
}
