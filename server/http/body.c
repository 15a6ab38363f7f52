#include "server/http/body.h"

#include "engine/base/fields.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "server/http/multipart.h"
#include "storage/kept_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FILES = 1000 };

struct cal_body {
    cal_body_kind kind;
    const cal_config *config;
    char *prefix;
    cal_multipart *form;
    uint64_t received_bytes;

    /* The part being read: a file while fd is open, and otherwise JSON text. */
    char *name;
    int fd;
    char *text;
    uint64_t part_bytes;
    struct sha256_ctx part_hash;

    cal_part *parts;
    size_t part_count;
    json_t *json;
    struct sha256_ctx hash; /* of the parts' names and digests, so not of a form's boundary */
};

static cal_status check_size(const cal_body *body, bool is_json, uint64_t size_bytes,
                             cal_error *err)
{
    int64_t limit = is_json ? body->config->max_json_bytes : body->config->max_upload_bytes;
    if (size_bytes <= (uint64_t)limit)
        return CAL_OK;
    return cal_fail(err, CAL_TOO_LARGE, is_json ? "json_too_large" : "upload_too_large",
                    "the %s is larger than the limit of %" PRId64 " bytes; send less, or raise %s",
                    is_json ? "JSON" : "upload", limit, is_json ? "--max-json" : "--max-upload");
}

static cal_status open_file(cal_body *body, cal_error *err)
{
    if (body->part_count == MAX_FILES)
        return cal_fail(err, CAL_TOO_LARGE, "upload_too_large",
                        "the form has more than %d files; send them in a zip or tar", MAX_FILES);
    cal_part part = {.name = cal_strdup(body->name),
                     .file.path = cal_format("%s-%zu", body->prefix, body->part_count)};
    CAL_PUSH(body->parts, body->part_count, part);
    body->fd = open(part.file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return body->fd >= 0 ? CAL_OK : cal_fail_errno(err, "cannot store the upload");
}

static cal_status check_field(const cal_body *body, const char *name, cal_error *err)
{
    json_auto_t *field = json_object();
    json_auto_t *key = cal_json_text(name);
    json_object_set_new(field, json_string_value(key), json_true());
    cal_fields_open(field, "the form", CAL_NAMES("model", "data", "recipe", "fit"), err);
    if (json_object_get(body->json, name))
        return cal_fail(err, CAL_INVALID, "invalid_field", "the form has '%s' twice", name);
    return err->status;
}

static cal_status begin_part(void *user, const char *name, cal_error *err)
{
    cal_body *body = user;
    free(body->name);
    body->name = cal_strdup(name);
    body->part_bytes = 0;
    sha256_init(&body->part_hash);
    if (body->form)
        CAL_TRY(check_field(body, name, err));
    bool is_json = body->kind == CAL_BODY_JSON || cal_is_one_of(name, CAL_NAMES("recipe", "fit"));
    return is_json ? CAL_OK : open_file(body, err);
}

static cal_status add_to_part(void *user, const char *bytes, size_t size_bytes, cal_error *err)
{
    cal_body *body = user;
    uint64_t offset = body->part_bytes;
    body->part_bytes += size_bytes;
    sha256_update(&body->part_hash, size_bytes, (const uint8_t *)bytes);
    if (body->fd < 0) {
        CAL_TRY(check_size(body, true, body->part_bytes, err));
        body->text = cal_resize(body->text, body->part_bytes, 1);
        memcpy(body->text + offset, bytes, size_bytes);
        return CAL_OK;
    }
    cal_status status = cal_write_all(body->fd, bytes, size_bytes, "the upload", err);
    if (status == CAL_NO_SPACE && lseek(body->fd, (off_t)offset, SEEK_SET) >= 0) {
        cal_kept_files_trim(body->config->data_dir, 0);
        *err = (cal_error){0};
        status = cal_write_all(body->fd, bytes, size_bytes, "the upload", err);
    }
    CAL_TRY(status);
    /* Writing out as the bytes come leaves the final sync little to do. */
    if (body->kind != CAL_BODY_TEMPORARY)
        (void)sync_file_range(body->fd, 0, (off_t)(offset & ~0xffffULL) + 1, SYNC_FILE_RANGE_WRITE);
    return CAL_OK;
}

static cal_status end_file(cal_body *body, cal_digest digest, cal_error *err)
{
    if (!body->part_bytes)
        return cal_fail(err, CAL_MALFORMED, "empty_body",
                        "the %s is empty; send the file's bytes, as curl %s does",
                        body->form ? body->name : "upload",
                        body->form ? "-F NAME=@FILE" : "--data-binary @FILE");
    cal_file *file = &body->parts[body->part_count - 1].file;
    file->digest = digest;
    file->size_bytes = body->part_bytes;
    if (body->kind != CAL_BODY_TEMPORARY && fdatasync(body->fd) != 0)
        return cal_fail_errno(err, "cannot store the upload");
    int fd = body->fd;
    body->fd = -1;
    return close(fd) == 0 ? CAL_OK : cal_fail_errno(err, "cannot store the upload");
}

static cal_status end_json(cal_body *body, cal_error *err)
{
    json_t *value = NULL;
    if (body->part_bytes)
        CAL_TRY(cal_json_parse(body->text, body->part_bytes, (int)body->config->max_json_depth,
                               body->form ? body->name : "the body", &value, err));
    if (!body->form)
        body->json = value;
    else if (value)
        json_object_set_new(body->json, body->name, value);
    return CAL_OK;
}

static cal_status end_part(void *user, cal_error *err)
{
    cal_body *body = user;
    cal_digest digest = cal_digest_finish(&body->part_hash);
    sha256_update(&body->hash, strlen(body->name) + 1, (const uint8_t *)body->name);
    sha256_update(&body->hash, sizeof digest.hex, (const uint8_t *)digest.hex);
    return body->fd >= 0 ? end_file(body, digest, err) : end_json(body, err);
}

cal_status cal_body_create(cal_body_kind kind, const char *content_type, int64_t declared_bytes,
                           const char *prefix, const cal_config *config, cal_body **out,
                           cal_error *err)
{
    CAL_OWNED(cal_body) body = cal_alloc(1, sizeof *body);
    *body = (cal_body){.kind = kind, .config = config, .prefix = cal_strdup(prefix), .fd = -1};
    sha256_init(&body->hash);
    if (declared_bytes >= 0)
        CAL_TRY(check_size(body, kind == CAL_BODY_JSON, (uint64_t)declared_bytes, err));
    if (kind == CAL_BODY_FORM) {
        cal_multipart_sink sink = {begin_part, add_to_part, end_part, body};
        body->json = json_object();
        CAL_TRY(cal_multipart_create(content_type, sink, &body->form, err));
    } else if (content_type && strcasestr(content_type, "boundary=")) {
        return cal_fail(err, CAL_MALFORMED, "invalid_header",
                        "this route takes the bare %s, not a form; use curl --data-binary @FILE",
                        kind == CAL_BODY_JSON ? "JSON" : "file");
    }
    *out = CAL_TAKE(body);
    return CAL_OK;
}

void cal_body_free(cal_body *body)
{
    if (!body)
        return;
    if (body->fd >= 0)
        close(body->fd);
    CAL_EACH (part, body->parts, body->part_count) {
        unlink(part->file.path);
        free((char *)part->file.path);
        free(part->name);
    }
    cal_multipart_free(body->form);
    json_decref(body->json);
    free(body->parts);
    free(body->text);
    free(body->name);
    free(body->prefix);
    free(body);
}

cal_status cal_body_feed(cal_body *body, const char *bytes, size_t size_bytes, cal_error *err)
{
    body->received_bytes += size_bytes;
    CAL_TRY(check_size(body, body->kind == CAL_BODY_JSON, body->received_bytes, err));
    if (body->form)
        return cal_multipart_feed(body->form, bytes, size_bytes, err);
    if (!body->name)
        CAL_TRY(begin_part(body, "", err));
    return size_bytes ? add_to_part(body, bytes, size_bytes, err) : CAL_OK;
}

cal_status cal_body_finish(cal_body *body, cal_error *err)
{
    CAL_TRY(cal_body_feed(body, NULL, 0, err));
    return body->form ? cal_multipart_finish(body->form, err) : end_part(body, err);
}

void cal_body_deliver(cal_body *body, cal_call *call)
{
    call->body = CAL_TAKE(body->json);
    call->parts = body->parts;
    call->part_count = body->part_count;
    call->body_digest = cal_digest_finish(&body->hash);
}
