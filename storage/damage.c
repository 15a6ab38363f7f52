#include "storage/damage.h"

#include "engine/base/text.h"
#include "storage/database.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { TRUSTED_SECONDS = 24 * 3600, MAX_VERDICTS = 4096 };

/* Writing to a file or replacing it changes this text. It is empty for a lost file. */
typedef struct {
    char text[80];
} file_state;

struct cal_verdict {
    const char *path;
    file_state state; /* from before it was read */
    cal_condition condition;
};

static file_state state_of(const char *path)
{
    file_state state = {""};
    struct stat info;
    if (stat(path, &info) == 0)
        snprintf(state.text, sizeof state.text, "%jx %jx %jx.%lx", (uintmax_t)info.st_ino,
                 (uintmax_t)info.st_size, (uintmax_t)info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
    return state;
}

static json_int_t seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec;
}

cal_condition cal_file_condition(const cal_store *store, const char *path)
{
    const json_t *verdict = json_object_get(store->verdicts, basename(path));
    if (!verdict ||
        !cal_equal(json_string_value(json_array_get(verdict, 0)), state_of(path).text) ||
        seconds_now() - json_integer_value(json_array_get(verdict, 1)) > TRUSTED_SECONDS)
        return CAL_UNVERIFIED;
    return json_is_true(json_array_get(verdict, 2)) ? CAL_SOUND : CAL_DAMAGED;
}

static void remember(cal_store *store, const struct cal_verdict *verdict)
{
    const char *digest = basename(verdict->path);
    bool sound = verdict->condition == CAL_SOUND;
    json_object_del(store->verdicts, digest);
    if (json_object_size(store->verdicts) == MAX_VERDICTS)
        json_object_del(store->verdicts, json_object_iter_key(json_object_iter(store->verdicts)));
    json_object_set_new(store->verdicts, digest,
                        json_pack("[sIb]", verdict->state.text, seconds_now(), sound));
    cal_sql(store,
            sound
                ? "DELETE FROM damaged WHERE sha256 = ?"
                : "INSERT OR IGNORE INTO damaged SELECT sha256 FROM files WHERE sha256 = ? LIMIT 1",
            "s", digest);
}

void cal_file_note_sound(cal_store *store, const char *path)
{
    remember(store, &(struct cal_verdict){path, state_of(path), CAL_SOUND});
}

json_t *cal_damaged_roles(cal_store *store, const char *id)
{
    return cal_sql(store,
                   "SELECT DISTINCT json_quote(" CAL_SERIES_ROLE ") FROM files"
                   "  WHERE owner = ?1 AND +sha256 IN damaged"
                   " UNION ALL SELECT json_quote('fits') WHERE EXISTS ("
                   "  SELECT 1 FROM damaged CROSS JOIN files USING (sha256)"
                   "  CROSS JOIN records ON id = owner WHERE parent = ?1)"
                   "  AND EXISTS (SELECT 1 FROM records WHERE parent = ?1)",
                   "s", id);
}

static char *note_path(const cal_store *store, const char *digest)
{
    return cal_format("%s/to-mend/%s", store->folder, digest);
}

void cal_damage_note(const cal_store *store, const char *digest)
{
    CAL_AUTO char *path = note_path(store, digest);
    if (cal_is_digest(digest))
        (void)mknod(path, S_IFREG | S_IRUSR, 0);
}

bool cal_damage_next_note(const cal_store *store, cal_digest *out)
{
    CAL_AUTO char *path = note_path(store, "");
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    const struct dirent *entry;
    while ((entry = readdir(folder)) && !cal_is_digest(entry->d_name))
        continue;
    if (entry)
        memcpy(out->hex, entry->d_name, sizeof out->hex);
    closedir(folder);
    return entry;
}

bool cal_damage_clear_note(const cal_store *store, const char *digest)
{
    CAL_AUTO char *path = note_path(store, digest);
    return unlink(path) == 0;
}

void cal_verification_add(cal_verification *verification, const cal_store *store,
                          const json_t *paths)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        if (cal_file_condition(store, path) != CAL_SOUND)
            CAL_PUSH(verification->verdicts, verification->count,
                     (struct cal_verdict){.path = path});
    }
}

cal_status cal_verification_run(cal_verification *verification, cal_error *err)
{
    CAL_EACH (verdict, verification->verdicts, verification->count) {
        verdict->state = state_of(verdict->path);
        cal_digest digest = {""};
        cal_error failure;
        /* A lack of descriptors, memory or rights says nothing about the file. */
        if (cal_digest_file(verdict->path, &digest, &failure) != CAL_OK && errno != ENOENT &&
            errno != EIO && errno != EBADMSG && errno != EUCLEAN) {
            *err = failure;
            return err->status;
        }
        verdict->condition =
            cal_equal(digest.hex, basename(verdict->path)) ? CAL_SOUND : CAL_DAMAGED;
        verification->found_damage |= verdict->condition == CAL_DAMAGED;
    }
    return CAL_OK;
}

json_t *cal_verification_record(cal_verification *verification, cal_store *store)
{
    json_t *damaged = json_array();
    if (!verification->count)
        return damaged;
    cal_store_begin(store, CAL_RELAXED);
    /* The damaged come last, so that a long list cannot push them out. */
    for (cal_condition condition = CAL_SOUND; condition <= CAL_DAMAGED; condition++) {
        CAL_EACH (verdict, verification->verdicts, verification->count) {
            if (verdict->condition != condition ||
                !cal_equal(verdict->state.text, state_of(verdict->path).text))
                continue;
            remember(store, verdict);
            if (condition == CAL_DAMAGED)
                json_array_append_new(damaged, json_string(verdict->path));
        }
    }
    cal_error ignored; /* the verdicts in memory are the ones that count */
    cal_store_end(store, CAL_OK, &ignored);
    free(verification->verdicts);
    *verification = (cal_verification){0};
    return damaged;
}
