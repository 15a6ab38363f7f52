/* Whether stored files still hold the bytes that their names promise.
 *
 * A file is hashed before it is used, unless it was stored or hashed within a day and the file
 * system has noted no change to it since. Those verdicts are kept in memory, so a restart forgets
 * them. The database also lists the damaged files, so that their owners can say so. */
#pragma once

#include "engine/base/digest.h"
#include "storage/store.h"

typedef enum { CAL_UNVERIFIED, CAL_SOUND, CAL_DAMAGED } cal_condition;

/* What is known of a stored file without reading it. A lost file counts as damaged. */
cal_condition cal_file_condition(const cal_store *store, const char *path);

/* For a file that has just been hashed and moved into the store. */
void cal_file_note_sound(cal_store *store, const char *path);

/* The roles in which a record has damaged files, and "fits" if a child of it has any. */
json_t *cal_damaged_roles(cal_store *store, const char *id);

/* How a backup or check, which cannot write to the database, tells the daemon of a damaged file.
 * The note is best effort, and stays until it is cleared. */
void cal_damage_note(const cal_store *store, const char *digest);
bool cal_damage_next_note(const cal_store *store, cal_digest *out);
bool cal_damage_clear_note(const cal_store *store, const char *digest);

/* Files to hash, and what was found. Zero is empty. */
typedef struct {
    struct cal_verdict *verdicts;
    size_t count;
    bool found_damage;
} cal_verification;

/* Takes those of an array of paths that are not known to be sound, and borrows their text. */
void cal_verification_add(cal_verification *verification, const cal_store *store,
                          const json_t *paths);

/* Blocks, and needs no store. Damage is a finding; a failure means that nothing can be said. */
cal_status cal_verification_run(cal_verification *verification, cal_error *err);

/* Remembers the findings and empties the list. Call it outside a transaction. Returns the paths of
 * the damaged files, which the caller owns. */
json_t *cal_verification_record(cal_verification *verification, cal_store *store);
