#include "engine/data/formats/extent.h"

#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SPILL_BUFFER_BYTES = 1 << 16 };

static const char spill_label[] = "the scratch copy of the data";

cal_status cal_extent_open(const char *path, cal_extent *out, cal_error *err)
{
    *out = (cal_extent){.fd = open(path, O_RDONLY | O_CLOEXEC)};
    struct stat info;
    if (out->fd < 0 || fstat(out->fd, &info) != 0) {
        cal_status status = cal_fail_errno(err, "cannot open %s", path);
        cal_extent_close(out);
        return status;
    }
    out->size_bytes = (uint64_t)info.st_size;
    return CAL_OK;
}

void cal_extent_close(cal_extent *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

bool cal_extent_holds(cal_extent extent, uint64_t offset, uint64_t size_bytes)
{
    return offset <= extent.size_bytes && size_bytes <= extent.size_bytes - offset;
}

cal_extent cal_extent_slice(cal_extent extent, uint64_t offset, uint64_t size_bytes)
{
    return (cal_extent){extent.fd, extent.offset + offset, size_bytes};
}

cal_status cal_extent_read(cal_extent extent, uint64_t offset, void *out, size_t size_bytes,
                           cal_error *err)
{
    if (!cal_extent_holds(extent, offset, size_bytes))
        return cal_fail(err, CAL_INTERNAL, "internal_error", "a read passed the end of its data");
    for (size_t done = 0; done < size_bytes;) {
        ssize_t got = pread(extent.fd, (char *)out + done, size_bytes - done,
                            (off_t)(extent.offset + offset + done));
        if (got == 0)
            return cal_fail(err, CAL_IO, "io_error", "a stored file shrank while it was read");
        if (got < 0 && errno != EINTR)
            return cal_fail_errno(err, "cannot read a stored file");
        done += (size_t)CAL_MAX(got, 0);
    }
    return CAL_OK;
}

cal_status cal_extent_load(cal_extent extent, size_t most_bytes, char **out, size_t *size_bytes,
                           cal_error *err)
{
    *size_bytes = CAL_MIN(extent.size_bytes, most_bytes);
    CAL_AUTO char *bytes = cal_try_alloc(*size_bytes + 1, 1, err);
    if (!bytes)
        return CAL_NO_MEMORY;
    CAL_TRY(cal_extent_read(extent, 0, bytes, *size_bytes, err));
    *out = CAL_TAKE(bytes);
    return CAL_OK;
}

cal_status cal_file_head_read(cal_extent file, cal_file_head *out, cal_error *err)
{
    *out = (cal_file_head){.size_bytes = CAL_MIN(file.size_bytes, CAL_HEAD_BYTES)};
    return cal_extent_read(file, 0, out->bytes, out->size_bytes, err);
}

static bool create_spill(cal_spill *spill)
{
    CAL_AUTO char *path = cal_format("%s/spill-XXXXXX", spill->folder);
    spill->fd = mkostemp(path, O_CLOEXEC);
    if (spill->fd < 0)
        return false;
    unlink(path);
    spill->buffer = cal_alloc(SPILL_BUFFER_BYTES, 1);
    return true;
}

cal_status cal_spill_append(cal_spill *spill, const void *bytes, size_t size_bytes,
                            cal_extent *extent, cal_error *err)
{
    if (!spill->buffer && !create_spill(spill))
        return cal_fail_errno(err, "cannot create %s", spill_label);
    if (extent->size_bytes == 0)
        *extent = (cal_extent){.fd = spill->fd, .offset = spill->size_bytes};
    if (size_bytes > SPILL_BUFFER_BYTES - spill->buffered_bytes)
        CAL_TRY(cal_spill_flush(spill, err));
    if (size_bytes > SPILL_BUFFER_BYTES) {
        CAL_TRY(cal_write_all(spill->fd, bytes, size_bytes, spill_label, err));
    } else if (size_bytes > 0) {
        memcpy(spill->buffer + spill->buffered_bytes, bytes, size_bytes);
        spill->buffered_bytes += size_bytes;
    }
    spill->size_bytes += size_bytes;
    extent->size_bytes += size_bytes;
    return CAL_OK;
}

cal_status cal_spill_flush(cal_spill *spill, cal_error *err)
{
    size_t size_bytes = spill->buffered_bytes;
    spill->buffered_bytes = 0;
    return size_bytes ? cal_write_all(spill->fd, spill->buffer, size_bytes, spill_label, err)
                      : CAL_OK;
}

void cal_spill_clear(cal_spill *spill)
{
    if (spill->buffer)
        close(spill->fd);
    free(spill->buffer);
    *spill = (cal_spill){0};
}
