/* A product's file is its bytes and then their checksum, which also covers the key. So the file
 * needs no sync: whatever a crash leaves of it is either whole or not believed. */
#include "engine/base/kept.h"

#include "engine/base/memory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static bool make_key(const cal_kept *kept, const char *name, const json_t *settings,
                     cal_digest *out)
{
    json_auto_t *parts = kept ? json_pack("[s, s, O?]", kept->scope.hex, name, settings) : NULL;
    CAL_AUTO char *text = json_dumps(parts, JSON_COMPACT);
    if (text)
        *out = cal_digest_bytes(text, strlen(text));
    return text;
}

static uint64_t checksum_of(const cal_digest *key, const struct iovec *pieces, size_t count)
{
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    XXH3_64bits_update(&state, key->hex, sizeof key->hex);
    CAL_EACH (piece, pieces, count)
        XXH3_64bits_update(&state, piece->iov_base, piece->iov_len);
    return XXH3_64bits_digest(&state);
}

static bool read_product(const char *path, const cal_digest *key, cal_product *out)
{
    CAL_SCOPED(cal_mapping) file = {0};
    uint64_t checksum;
    if (cal_mapping_open(path, &file, &(cal_error){0}) != CAL_OK ||
        file.size_bytes < sizeof checksum)
        return false;
    struct iovec content = {(void *)file.bytes, file.size_bytes - sizeof checksum};
    checksum = checksum_of(key, &content, 1);
    if (memcmp(file.bytes + content.iov_len, &checksum, sizeof checksum) != 0)
        return false;
    utimensat(AT_FDCWD, path, NULL, 0); /* the daemon evicts what was used longest ago */
    *out = (cal_product){file.bytes, content.iov_len, file};
    file = (cal_mapping){0};
    return true;
}

static char *new_path(const cal_context *context, const cal_digest *key)
{
    return cal_format("%s/" CAL_KEPT_NEW "%s", context->scratch, key->hex);
}

bool cal_kept_get(const cal_context *context, const char *name, const json_t *settings,
                  cal_product *out)
{
    cal_digest key;
    if (!make_key(context->kept, name, settings, &key))
        return false;
    CAL_AUTO char *own = new_path(context, &key);
    CAL_AUTO char *earlier = cal_format("%s%s", context->kept->prefix, key.hex);
    return read_product(own, &key, out) || read_product(earlier, &key, out);
}

void cal_product_clear(cal_product *product)
{
    cal_mapping_clear(&product->file);
    *product = (cal_product){0};
}

static bool write_product(const char *path, const cal_digest *key, const struct iovec *pieces,
                          size_t count)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return false;
    uint64_t checksum = checksum_of(key, pieces, count);
    cal_error err;
    bool whole = true;
    CAL_EACH (piece, pieces, count)
        whole = whole && cal_write_all(fd, piece->iov_base, piece->iov_len, path, &err) == CAL_OK;
    whole = whole && cal_write_all(fd, &checksum, sizeof checksum, path, &err) == CAL_OK;
    close(fd);
    if (!whole)
        unlink(path);
    return whole;
}

bool cal_kept_read(const cal_context *context, const char *name, const json_t *settings,
                   const struct iovec *pieces, size_t count)
{
    CAL_SCOPED(cal_product) product = {0};
    size_t size_bytes = 0, at = 0;
    CAL_EACH (piece, pieces, count)
        size_bytes += piece->iov_len;
    if (!cal_kept_get(context, name, settings, &product) || product.size_bytes != size_bytes)
        return false;
    CAL_EACH (piece, pieces, count) {
        if (piece->iov_len)
            memcpy(piece->iov_base, (const char *)product.bytes + at, piece->iov_len);
        at += piece->iov_len;
    }
    return true;
}

void cal_kept_put(const cal_context *context, const char *name, const json_t *settings,
                  const struct iovec *pieces, size_t count)
{
    cal_digest key;
    if (!make_key(context->kept, name, settings, &key))
        return;
    int64_t size_bytes = sizeof(uint64_t);
    CAL_EACH (piece, pieces, count)
        size_bytes += (int64_t)piece->iov_len;
    CAL_AUTO char *path = new_path(context, &key);
    if (atomic_fetch_sub(&context->kept->room_bytes, size_bytes) < size_bytes ||
        !write_product(path, &key, pieces, count))
        context->kept->room_bytes += size_bytes;
}
