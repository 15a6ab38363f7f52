#include "server/cli/hub_cache.h"

#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "server/cli/arguments.h"
#include "server/cli/output.h"
#include "server/cli/terminal.h"

#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { SHA1_DIGITS = 2 * SHA1_DIGEST_SIZE, SHA256_DIGITS = 2 * SHA256_DIGEST_SIZE };

static bool is_hash(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool is_plain_path(const char *path)
{
    CAL_AUTO char *resolved = path ? cal_path_resolve(NULL, path) : NULL;
    return resolved && *resolved && cal_equal(resolved, path);
}

/* The path in one of the variables, or else `name` in the other folder. The caller frees it. */
static char *path_setting(const char *const *variables, const char *folder, const char *name)
{
    const char *value = cal_hub_variable(variables), *home = getenv("HOME");
    if (!value)
        return cal_format("%s/%s", folder ? folder : ".", name);
    return home && !strncmp(value, "~/", 2) ? cal_format("%s%s", home, value + 1)
                                            : cal_strdup(value);
}

static char *hub_home(void)
{
    CAL_AUTO char *caches = path_setting(CAL_NAMES("XDG_CACHE_HOME"), getenv("HOME"), ".cache");
    return path_setting(CAL_NAMES("HF_HOME"), caches, "huggingface");
}

static cal_status connect_to_hub(cal_hub_revision *self, const char *home, cal_error *err)
{
    const char *given = cal_hub_variable(CAL_NAMES("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"));
    CAL_AUTO char *path = path_setting(CAL_NAMES("HF_TOKEN_PATH"), home, "token"), *stored = NULL;
    if (!given && cal_read_text(path, &stored, &(cal_error){0}) == CAL_OK)
        given = stored;
    given = given ? given + strspn(given, " \t\r\n") : "";
    CAL_AUTO char *token = cal_format("%.*s", (int)strcspn(given, " \t\r\n"), given);
    bool is_sent = *token && !cal_hub_switch(CAL_NAMES("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
    return cal_hub_open(self->repository, is_sent ? token : NULL, &self->hub, err);
}

/* The caller frees it. */
static char *cache_path(const cal_hub_revision *self, const char *part, const char *name,
                        const char *suffix)
{
    return cal_format("%s/%s/%s/%s%s", self->cache, self->folder_name, part, name, suffix);
}

static cal_status add_listed_file(cal_hub_revision *self, const json_t *entry, cal_error *err)
{
    const json_t *large = json_object_get(entry, "lfs"), *size = json_object_get(entry, "size");
    const char *path = cal_json_string_at(entry, "path");
    const char *hash = cal_json_string_at(large ? large : entry, "oid");
    if (hash && *hash == '*') /* how the hub hides the hashes of a gated repository */
        return cal_fail(err, CAL_FORBIDDEN, "hub_refused",
                        "%s is gated: accept its terms on its page, and set HF_TOKEN to your token",
                        self->repository);
    if (!is_plain_path(path) || !is_hash(hash, large ? SHA256_DIGITS : SHA1_DIGITS) ||
        !json_is_integer(size) || json_integer_value(size) < 0)
        return cal_fail(err, CAL_INVALID, "unsafe_path",
                        "the hub lists '%.200s' of %s with a path, hash or size that is not valid",
                        path ? path : "", self->repository);
    if (*path != '.' && !strstr(path, "/."))
        json_object_set_new(self->files, path, json_pack("{sO ss}", "size", size, "hash", hash));
    return CAL_OK;
}

static cal_status ask_hub(cal_hub_revision *self, const char *revision, cal_error *err)
{
    json_auto_t *info = NULL, *tree = NULL;
    CAL_AUTO char *escaped = cal_hub_escape(revision ? revision : "", false);
    CAL_AUTO char *route =
        cal_format("/api/models/%s%s%s", self->repository, revision ? "/revision/" : "", escaped);
    CAL_TRY(cal_hub_get(self->hub, route, &info, err));
    const char *commit = cal_json_string_at(info, "sha");
    if (!is_hash(commit, SHA1_DIGITS))
        return cal_fail(err, CAL_IO, "unexpected_answer", "the hub names no commit for %s",
                        self->repository);
    CAL_AUTO char *listing =
        cal_format("/api/models/%s/tree/%s?recursive=true", self->repository, commit);
    CAL_TRY(cal_hub_get(self->hub, listing, &tree, err));
    self->files = json_object();
    for (size_t i = 0; i < json_array_size(tree); i++)
        if (cal_equal(cal_json_string_at(json_array_get(tree, i), "type"), "file"))
            CAL_TRY(add_listed_file(self, json_array_get(tree, i), err));
    self->commit = cal_strdup(commit);
    return CAL_OK;
}

static cal_status write_in_cache(const char *path, const char *text, cal_error *err)
{
    CAL_SCOPED(cal_output_file) file = {0};
    CAL_TRY(cal_make_folders_above(path, err));
    CAL_TRY(cal_output_file_open(path, &file, err));
    CAL_TRY(cal_file_write(file.draft_path, text, strlen(text), err));
    return cal_output_file_publish(&file, err);
}

/* A cache that may only be read still serves, so a failure here is none. */
static void remember(const cal_hub_revision *self, const char *revision)
{
    CAL_AUTO char *listing = cache_path(self, "calibd", self->commit, ".json");
    CAL_AUTO char *reference = cache_path(self, "refs", revision, "");
    CAL_AUTO char *snapshot = cache_path(self, "snapshots", self->commit, "/");
    CAL_AUTO char *text = cal_json_dump(self->files);
    cal_error ignored;
    if (text && cal_make_folders_above(snapshot, &ignored) == CAL_OK &&
        write_in_cache(listing, text, &ignored) == CAL_OK && !cal_equal(revision, self->commit))
        write_in_cache(reference, self->commit, &ignored);
}

/* Whether the cache knows the revision. Without a list of its own, it takes the snapshot's files.
 */
static bool ask_cache(cal_hub_revision *self, const char *revision)
{
    cal_error ignored;
    CAL_AUTO char *reference = cache_path(self, "refs", revision, "");
    if (is_hash(revision, SHA1_DIGITS))
        self->commit = cal_strdup(revision);
    else if (cal_read_text(reference, &self->commit, &ignored) != CAL_OK)
        return false;
    self->commit[strcspn(self->commit, "\r\n")] = '\0';
    if (!is_hash(self->commit, SHA1_DIGITS))
        return false;
    CAL_AUTO char *listing = cache_path(self, "calibd", self->commit, ".json");
    CAL_AUTO char *snapshot = cache_path(self, "snapshots", self->commit, "");
    if (cal_json_load(listing, &self->files, &ignored) == CAL_OK)
        return true;
    CAL_SCOPED(cal_name_list) names = {0};
    self->files = json_object();
    if (cal_list_folder(snapshot, &names, &ignored) != CAL_OK)
        return false;
    CAL_EACH (name, names.items, names.count)
        json_object_set_new(self->files, *name, json_object());
    return names.count > 0;
}

cal_status cal_hub_revision_open(const char *repository, const char *revision,
                                 cal_hub_revision *out, cal_error *err)
{
    const char *named = revision ? revision : "main", *slash = strchr(repository, '/');
    if (!is_plain_path(named))
        return cal_fail(err, CAL_INVALID, "usage", "'%s' is not a branch, tag or commit", named);
    CAL_AUTO char *home = hub_home();
    out->repository = repository;
    out->cache = path_setting(CAL_NAMES("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub");
    out->folder_name =
        cal_format("models--%.*s--%s", (int)(slash - repository), repository, slash + 1);
    if (cal_hub_switch(CAL_NAMES("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))) {
        if (!ask_cache(out, named))
            return cal_fail(err, CAL_NOT_FOUND, "not_cached",
                            "%s@%s is not in %s, and HF_HUB_OFFLINE forbids fetching it",
                            repository, named, out->cache);
    } else {
        CAL_TRY(connect_to_hub(out, home, err));
        cal_status status = ask_hub(out, revision, err);
        if (status == CAL_OK) {
            remember(out, named);
        } else if (status == CAL_BUSY && ask_cache(out, named)) {
            cal_print_line(stderr, "warning: %s; using the cached %s", err->detail, repository);
            cal_hub_free(CAL_TAKE(out->hub));
        } else {
            return status;
        }
    }
    out->snapshot = cache_path(out, "snapshots", out->commit, "");
    return CAL_OK;
}

void cal_hub_revision_clear(cal_hub_revision *revision)
{
    free(revision->cache);
    free(revision->folder_name);
    free(revision->commit);
    free(revision->snapshot);
    cal_hub_free(revision->hub);
    json_decref(revision->files);
}

/* A large file is known by its SHA-256, and any other by git's SHA-1 of it. */
static bool has_hash(const char *path, const char *hash)
{
    CAL_SCOPED(cal_mapping) file = {0};
    cal_digest found = {0};
    if (!is_hash(hash, SHA1_DIGITS))
        return cal_digest_file(path, &found, &(cal_error){0}) == CAL_OK &&
               cal_equal(found.hex, hash);
    if (cal_mapping_open(path, &file, &(cal_error){0}) != CAL_OK)
        return false;
    CAL_AUTO char *header = cal_format("blob %zu", file.size_bytes);
    uint8_t digest[SHA1_DIGEST_SIZE];
    struct sha1_ctx context;
    sha1_init(&context);
    sha1_update(&context, strlen(header) + 1, (const uint8_t *)header);
    if (file.size_bytes)
        sha1_update(&context, file.size_bytes, file.bytes);
    sha1_digest(&context, sizeof digest, digest);
    base16_encode_update(found.hex, sizeof digest, digest);
    return cal_equal(found.hex, hash);
}

/* What an earlier run left may be the damaged part, so the file is then fetched afresh. */
static cal_status download(const cal_hub_revision *self, const char *name, const json_t *file,
                           cal_error *err)
{
    const char *hash = cal_json_string_at(file, "hash");
    CAL_AUTO char *blob = cache_path(self, "blobs", hash, "");
    CAL_AUTO char *partial = cache_path(self, "blobs", hash, ".incomplete");
    CAL_AUTO char *escaped = cal_hub_escape(name, true);
    CAL_AUTO char *route = cal_format("/%s/resolve/%s/%s", self->repository, self->commit, escaped);
    uint64_t size_bytes = (uint64_t)json_integer_value(json_object_get(file, "size"));
    CAL_TRY(cal_make_folders_above(partial, err));
    for (int attempts = cal_is_file(partial) ? 2 : 1; attempts > 0; attempts--) {
        CAL_TRY(cal_hub_download(self->hub, route, partial, size_bytes, err));
        if (has_hash(partial, hash))
            return rename(partial, blob) == 0 ? CAL_OK
                                              : cal_fail_errno(err, "cannot write %s", blob);
        unlink(partial);
    }
    return cal_fail(err, CAL_IO, "damaged_download",
                    "%s of %s arrived with another hash than the hub lists; try again", name,
                    self->repository);
}

/* The link is replaced in one step, since another run may be reading through it. */
static cal_status link_to_blob(const char *path, const char *name, const char *hash, cal_error *err)
{
    CAL_AUTO char *up = cal_alloc(strlen(name) + 1, strlen("../"));
    char *end = up;
    for (const char *at = name; (at = strchr(at, '/')); at++)
        end = stpcpy(end, "../");
    CAL_AUTO char *target = cal_format("%s../../blobs/%s", up, hash);
    CAL_AUTO char *draft = cal_format("%.*s.%s", (int)(cal_path_base(path) - path), path, hash);
    CAL_TRY(cal_make_folders_above(path, err));
    unlink(draft);
    if (symlink(target, draft) != 0 || rename(draft, path) != 0)
        return cal_fail_errno(err, "cannot write %s", path);
    return CAL_OK;
}

cal_status cal_hub_revision_fetch(const cal_hub_revision *revision, const char *name,
                                  cal_error *err)
{
    const json_t *file = json_object_get(revision->files, name);
    const char *hash = cal_json_string_at(file, "hash");
    CAL_AUTO char *path = cal_format("%s/%s", revision->snapshot, name);
    if (!hash || has_hash(path, hash))
        return CAL_OK;
    if (!revision->hub)
        return cal_fail(err, CAL_NOT_FOUND, "not_cached",
                        "%s of %s is missing from the cache or damaged; run this once with the hub "
                        "in reach, and without HF_HUB_OFFLINE",
                        name, revision->repository);

    /* huggingface_hub takes the same lock. */
    CAL_AUTO char *blob = cache_path(revision, "blobs", hash, "");
    CAL_AUTO char *lock_path =
        cal_format("%s/.locks/%s/%s.lock", revision->cache, revision->folder_name, hash);
    CAL_TRY(cal_make_folders_above(lock_path, err));
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return cal_fail_errno(err, "cannot write %s", lock_path);
    flock(lock, LOCK_EX);
    cal_status status = has_hash(blob, hash) ? CAL_OK : download(revision, name, file, err);
    if (status == CAL_OK)
        status = link_to_blob(path, name, hash, err);
    close(lock);
    return status;
}
