#include "server/client/parcel.h"

#include "engine/base/file.h"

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
} parcel_file;

struct cal_parcel {
    parcel_file *files;
    size_t file_count;

    struct archive *tar;
    size_t next_file;
    int fd; /* of files[next_file - 1], or -1 */
    uint64_t unread_bytes;
    bool ended;

    /* libarchive pushes and the reader pulls; this holds what lies between them. */
    uint8_t *pending;
    size_t pending_bytes, taken_bytes;
};

static la_ssize_t keep_pending(struct archive *tar, void *user, const void *bytes, size_t count)
{
    (void)tar;
    cal_parcel *parcel = user;
    parcel->pending = cal_resize(parcel->pending, parcel->pending_bytes + count + 1, 1);
    memcpy(parcel->pending + parcel->pending_bytes, bytes, count);
    parcel->pending_bytes += count;
    return (la_ssize_t)count;
}

cal_parcel *cal_parcel_create(void)
{
    cal_parcel *parcel = cal_alloc(1, sizeof *parcel);
    parcel->fd = -1;
    parcel->tar = archive_write_new();
    /* GNU tar holds long names and huge files, and takes names as bytes in any locale. */
    archive_write_set_format_gnutar(parcel->tar);
    archive_write_open(parcel->tar, parcel, NULL, keep_pending, NULL);
    return parcel;
}

void cal_parcel_free(cal_parcel *parcel)
{
    if (!parcel)
        return;
    /* Or libarchive would pad a half-sent file to its full size. */
    archive_write_fail(parcel->tar);
    archive_write_free(parcel->tar);
    if (parcel->fd >= 0)
        close(parcel->fd);
    CAL_EACH (file, parcel->files, parcel->file_count) {
        free(file->path);
        free(file->member);
    }
    free(parcel->files);
    free(parcel->pending);
    free(parcel);
}

cal_status cal_parcel_add(cal_parcel *parcel, const char *path, const char *member, cal_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return cal_fail_errno(err, "cannot read '%s'", path);
    if (!S_ISREG(status.st_mode))
        return cal_fail(err, CAL_INVALID, "not_a_file",
                        "'%s' is not a regular file; save its contents to one first", path);
    CAL_PUSH(parcel->files, parcel->file_count,
             (parcel_file){.path = cal_strdup(path),
                           .member = member ? cal_strdup(member) : NULL,
                           .size_bytes = (uint64_t)status.st_size});
    return CAL_OK;
}

bool cal_parcel_is_bare(const cal_parcel *parcel)
{
    return parcel->file_count == 1 && !parcel->files->member;
}

uint64_t cal_parcel_size_bytes(const cal_parcel *parcel)
{
    uint64_t total = 0;
    CAL_EACH (file, parcel->files, parcel->file_count)
        total += file->size_bytes;
    return total;
}

static cal_status fail_packing(const cal_parcel *parcel, cal_error *err)
{
    return cal_fail(err, CAL_IO, "io_error", "cannot pack '%s': %s",
                    parcel->files[parcel->next_file - 1].path, archive_error_string(parcel->tar));
}

/* Times and owners are left out, so that the same files always make the same upload. */
static cal_status pack_header(cal_parcel *parcel, cal_error *err)
{
    const parcel_file *file = &parcel->files[parcel->next_file++];
    if (parcel->fd >= 0)
        close(parcel->fd);
    parcel->fd = open(file->path, O_RDONLY | O_CLOEXEC);
    if (parcel->fd < 0)
        return cal_fail_errno(err, "cannot read '%s'", file->path);
    parcel->unread_bytes = file->size_bytes;
    if (cal_parcel_is_bare(parcel))
        return CAL_OK;

    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, file->member);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)file->size_bytes);
    int result = archive_write_header(parcel->tar, entry);
    archive_entry_free(entry);
    return result < ARCHIVE_WARN ? fail_packing(parcel, err) : CAL_OK;
}

static cal_status pack_chunk(cal_parcel *parcel, cal_error *err)
{
    const char *path = parcel->files[parcel->next_file - 1].path;
    uint8_t chunk[CHUNK_BYTES];
    ssize_t count = read(parcel->fd, chunk, CAL_MIN(sizeof chunk, parcel->unread_bytes));
    if (count < 0)
        return cal_fail_errno(err, "cannot read '%s'", path);
    if (count == 0)
        return cal_fail(err, CAL_IO, "io_error", "'%s' shrank while it was being read", path);
    parcel->unread_bytes -= (uint64_t)count;
    if (cal_parcel_is_bare(parcel))
        keep_pending(NULL, parcel, chunk, (size_t)count);
    else if (archive_write_data(parcel->tar, chunk, (size_t)count) != count)
        return fail_packing(parcel, err);
    return CAL_OK;
}

static cal_status pack_more(cal_parcel *parcel, cal_error *err)
{
    if (parcel->unread_bytes > 0)
        return pack_chunk(parcel, err);
    if (parcel->next_file < parcel->file_count)
        return pack_header(parcel, err);
    parcel->ended = true;
    if (!cal_parcel_is_bare(parcel) && archive_write_close(parcel->tar) != ARCHIVE_OK)
        return fail_packing(parcel, err);
    return CAL_OK;
}

cal_status cal_parcel_read(cal_parcel *parcel, void *buffer, size_t capacity, size_t *count,
                           cal_error *err)
{
    if (parcel->taken_bytes == parcel->pending_bytes)
        parcel->taken_bytes = parcel->pending_bytes = 0;
    while (parcel->pending_bytes == 0 && !parcel->ended)
        CAL_TRY(pack_more(parcel, err));
    *count = CAL_MIN(capacity, parcel->pending_bytes - parcel->taken_bytes);
    if (*count > 0)
        memcpy(buffer, parcel->pending + parcel->taken_bytes, *count);
    parcel->taken_bytes += *count;
    return CAL_OK;
}

static cal_status copy_to(cal_parcel *parcel, int fd, const char *path, cal_error *err)
{
    uint8_t chunk[CHUNK_BYTES];
    size_t count = 0;
    do {
        CAL_TRY(cal_parcel_read(parcel, chunk, sizeof chunk, &count, err));
        CAL_TRY(cal_write_all(fd, chunk, count, path, err));
    } while (count > 0);
    return CAL_OK;
}

cal_status cal_parcel_save(cal_parcel *parcel, const char *path, cal_error *err)
{
    if (cal_parcel_is_bare(parcel)) {
        CAL_AUTO char *target = realpath(parcel->files->path, NULL);
        bool linked = target && symlink(target, path) == 0;
        return linked ? CAL_OK : cal_fail_errno(err, "cannot create '%s'", path);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cal_fail_errno(err, "cannot create '%s'", path);
    cal_status status = copy_to(parcel, fd, path, err);
    close(fd);
    return status;
}
