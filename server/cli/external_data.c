#include "server/cli/external_data.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/graph/message.h"
#include "server/cli/interrupt.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <onnx.pb-c.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20 };

static bool stays_in_folder(const char *location)
{
    CAL_AUTO char *wrapped = cal_format("/%s/", location);
    return location[0] != '/' && !strstr(wrapped, "/../");
}

/* Finds the entries {key: "location", value} by their encoding, so that a worker is the first to
 * parse the model. A chance match among the weights names no file, and so adds nothing. */
cal_status cal_external_data_list(const char *model_path, cal_name_list *locations, cal_error *err)
{
    static const char key[] = "\x0a\x08location\x12";
    CAL_SCOPED(cal_mapping) model = {0};
    CAL_TRY(cal_mapping_open(model_path, &model, err));
    if (!model.size_bytes)
        return CAL_OK;
    const uint8_t *at = model.bytes, *end = at + model.size_bytes;
    while ((at = memmem(at, (size_t)(end - at), key, sizeof key - 1))) {
        at += sizeof key - 1;
        if (end - at < 2)
            break;
        int length = *at++;
        if (length >= 0x80) /* two bytes of a varint hold any path's length */
            length = (length & 0x7f) | *at++ << 7;
        if (length > end - at)
            continue;
        CAL_AUTO char *location = cal_format("%.*s", length, (const char *)at);
        if (stays_in_folder(location) && !cal_name_list_has(locations, location))
            cal_name_list_add(locations, location);
    }
    return CAL_OK;
}

static void rename_locations(Onnx__ModelProto *model, const json_t *renames)
{
    size_t count = 0;
    CAL_AUTO Onnx__TensorProto **tensors =
        cal_message_collect(model, &onnx__tensor_proto__descriptor, &count);
    CAL_EACH (tensor, tensors, count)
        CAL_EACH (entry, (*tensor)->external_data, (*tensor)->n_external_data) {
            const char *renamed = cal_json_string_at(renames, (*entry)->value);
            if (renamed && cal_equal((*entry)->key, "location")) {
                free((*entry)->value);
                (*entry)->value = cal_strdup(renamed);
            }
        }
}

cal_status cal_external_data_rename(const char *model_path, const json_t *renames, cal_error *err)
{
    cal_mapping file;
    CAL_TRY(cal_mapping_open(model_path, &file, err));
    Onnx__ModelProto *model = onnx__model_proto__unpack(NULL, file.size_bytes, file.bytes);
    cal_mapping_clear(&file);
    if (!model)
        return cal_fail(err, CAL_IO, "invalid_model", "the model is not ONNX");
    rename_locations(model, renames);
    CAL_AUTO uint8_t *bytes = cal_alloc(onnx__model_proto__get_packed_size(model), 1);
    size_t size_bytes = onnx__model_proto__pack(model, bytes);
    onnx__model_proto__free_unpacked(model, NULL);
    return cal_file_write(model_path, bytes, size_bytes, err);
}

static cal_status extract_member(struct archive *tar, const char *path, cal_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return cal_fail_errno(err, "cannot write '%s'", path);
    bool written = archive_read_data_into_fd(tar, fd) == ARCHIVE_OK;
    if (close(fd) != 0 || !written)
        return cal_fail_errno(err, "cannot unpack the bundle");
    return cal_interrupt_check(err);
}

static cal_status extract(const char *bundle_path, const cal_unbundle_target *target,
                          cal_error *err)
{
    struct archive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    bool opened = archive_read_open_filename(tar, bundle_path, BLOCK_BYTES) == ARCHIVE_OK;
    cal_status status = CAL_OK;
    int found = 0;
    struct archive_entry *entry;
    while (opened && status == CAL_OK && archive_read_next_header(tar, &entry) == ARCHIVE_OK) {
        int which = cal_name_index(archive_entry_pathname(entry),
                                   CAL_NAMES("model.onnx", "model.onnx.data"));
        if (which < 0)
            continue;
        found++;
        status = extract_member(tar, which == 0 ? target->model_path : target->data_path, err);
    }
    archive_read_free(tar);
    if (status == CAL_OK && found != 2)
        return cal_fail(err, CAL_IO, "unexpected_answer", "the bundle lacks the model or its data");
    return status;
}

cal_status cal_unbundle(const char *bundle_path, const cal_unbundle_target *target, cal_error *err)
{
    json_auto_t *renames =
        json_pack("{so}", "model.onnx.data", json_string_nocheck(target->location));
    CAL_TRY(extract(bundle_path, target, err));
    return cal_external_data_rename(target->model_path, renames, err);
}
