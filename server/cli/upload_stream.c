#include "server/cli/upload_stream.h"

#include "engine/base/file.h"
#include "server/cli/local_files.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 16 };

typedef struct {
    char *path, *member;
    uint64_t size_bytes;
} upload_stream_file;

struct cal_upload_stream {
    upload_stream_file *files;
    size_t file_count;

    struct archive *tar;
    size_t next_file;
    int fd; /* of files[next_file - 1], or -1 */
    uint64_t unread_bytes;
    bool ended, abandoned;

    /* libarchive pushes and the reader pulls; this holds what lies between them. */
    uint8_t *pending;
    size_t pending_bytes, taken_bytes;
};

static la_ssize_t keep_pending(struct archive *tar, void *user, const void *bytes, size_t count)
{
    (void)tar;
    cal_upload_stream *stream = user;
    if (stream->abandoned)
        return -1;
    stream->pending = cal_resize(stream->pending, stream->pending_bytes + count + 1, 1);
    memcpy(stream->pending + stream->pending_bytes, bytes, count);
    stream->pending_bytes += count;
    return (la_ssize_t)count;
}

cal_upload_stream *cal_upload_stream_create(void)
{
    cal_upload_stream *stream = cal_alloc(1, sizeof *stream);
    stream->fd = -1;
    stream->tar = archive_write_new();
    /* GNU tar holds long names and huge files, and takes names as bytes in any locale. */
    archive_write_set_format_gnutar(stream->tar);
    archive_write_open(stream->tar, stream, NULL, keep_pending, NULL);
    return stream;
}

void cal_upload_stream_free(cal_upload_stream *stream)
{
    if (!stream)
        return;
    /* Unless its writes fail, freeing the archive pads a half-sent file to its full size.
     * archive_write_fail() would prevent that too, but then the archive's buffer leaks. */
    stream->abandoned = true;
    archive_write_free(stream->tar);
    if (stream->fd >= 0)
        close(stream->fd);
    CAL_EACH (file, stream->files, stream->file_count) {
        free(file->path);
        free(file->member);
    }
    free(stream->files);
    free(stream->pending);
    free(stream);
}

cal_status cal_upload_stream_check(const char *path, cal_error *err)
{
    if (access(path, R_OK) != 0)
        return cal_fail_errno(err, "cannot read '%s'", path);
    if (!cal_is_file(path))
        return cal_fail(err, CAL_INVALID, "not_a_file",
                        "'%s' is not a regular file; save its contents to one first", path);
    return CAL_OK;
}

cal_status cal_upload_stream_add(cal_upload_stream *stream, const char *path, const char *member,
                                 cal_error *err)
{
    struct stat status;
    CAL_TRY(cal_upload_stream_check(path, err));
    if (stat(path, &status) != 0)
        return cal_fail_errno(err, "cannot read '%s'", path);
    cal_record_input(path);
    CAL_PUSH(stream->files, stream->file_count,
             (upload_stream_file){.path = cal_strdup(path),
                                  .member = member ? cal_strdup(member) : NULL,
                                  .size_bytes = (uint64_t)status.st_size});
    return CAL_OK;
}

bool cal_upload_stream_is_bare(const cal_upload_stream *stream)
{
    return stream->file_count == 1 && !stream->files->member;
}

uint64_t cal_upload_stream_size_bytes(const cal_upload_stream *stream)
{
    uint64_t total = 0;
    CAL_EACH (file, stream->files, stream->file_count)
        total += file->size_bytes;
    return total;
}

static cal_status fail_packing(const cal_upload_stream *stream, cal_error *err)
{
    return cal_fail(err, CAL_IO, "io_error", "cannot pack '%s': %s",
                    stream->files[stream->next_file - 1].path, archive_error_string(stream->tar));
}

/* Times and owners are left out, so that the same files always make the same upload. */
static cal_status pack_header(cal_upload_stream *stream, cal_error *err)
{
    const upload_stream_file *file = &stream->files[stream->next_file++];
    if (stream->fd >= 0)
        close(stream->fd);
    stream->fd = open(file->path, O_RDONLY | O_CLOEXEC);
    if (stream->fd < 0)
        return cal_fail_errno(err, "cannot read '%s'", file->path);
    stream->unread_bytes = file->size_bytes;
    if (cal_upload_stream_is_bare(stream))
        return CAL_OK;

    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, file->member);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)file->size_bytes);
    int result = archive_write_header(stream->tar, entry);
    archive_entry_free(entry);
    return result < ARCHIVE_WARN ? fail_packing(stream, err) : CAL_OK;
}

static cal_status pack_chunk(cal_upload_stream *stream, cal_error *err)
{
    const char *path = stream->files[stream->next_file - 1].path;
    uint8_t chunk[CHUNK_BYTES];
    ssize_t count = read(stream->fd, chunk, CAL_MIN(sizeof chunk, stream->unread_bytes));
    if (count < 0)
        return cal_fail_errno(err, "cannot read '%s'", path);
    if (count == 0)
        return cal_fail(err, CAL_IO, "io_error", "'%s' shrank while it was being read", path);
    stream->unread_bytes -= (uint64_t)count;
    if (cal_upload_stream_is_bare(stream))
        keep_pending(NULL, stream, chunk, (size_t)count);
    else if (archive_write_data(stream->tar, chunk, (size_t)count) != count)
        return fail_packing(stream, err);
    return CAL_OK;
}

static cal_status pack_more(cal_upload_stream *stream, cal_error *err)
{
    if (stream->unread_bytes > 0)
        return pack_chunk(stream, err);
    if (stream->next_file < stream->file_count)
        return pack_header(stream, err);
    stream->ended = true;
    if (!cal_upload_stream_is_bare(stream) && archive_write_close(stream->tar) != ARCHIVE_OK)
        return fail_packing(stream, err);
    return CAL_OK;
}

cal_status cal_upload_stream_read(cal_upload_stream *stream, void *buffer, size_t capacity,
                                  size_t *count, cal_error *err)
{
    if (stream->taken_bytes == stream->pending_bytes)
        stream->taken_bytes = stream->pending_bytes = 0;
    while (stream->pending_bytes == 0 && !stream->ended)
        CAL_TRY(pack_more(stream, err));
    *count = CAL_MIN(capacity, stream->pending_bytes - stream->taken_bytes);
    if (*count > 0)
        memcpy(buffer, stream->pending + stream->taken_bytes, *count);
    stream->taken_bytes += *count;
    return CAL_OK;
}

static cal_status copy_to(cal_upload_stream *stream, int fd, const char *path, cal_error *err)
{
    uint8_t chunk[CHUNK_BYTES];
    size_t count = 0;
    do {
        CAL_TRY(cal_upload_stream_read(stream, chunk, sizeof chunk, &count, err));
        CAL_TRY(cal_write_all(fd, chunk, count, path, err));
    } while (count > 0);
    return CAL_OK;
}

cal_status cal_upload_stream_save(cal_upload_stream *stream, const char *path, cal_error *err)
{
    if (cal_upload_stream_is_bare(stream)) {
        CAL_AUTO char *target = realpath(stream->files->path, NULL);
        bool linked = target && symlink(target, path) == 0;
        return linked ? CAL_OK : cal_fail_errno(err, "cannot create '%s'", path);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cal_fail_errno(err, "cannot create '%s'", path);
    cal_status status = copy_to(stream, fd, path, err);
    close(fd);
    return status;
}
