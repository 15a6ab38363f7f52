#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static cal_status map_descriptor(int fd, const char *path, cal_mapping *out, cal_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return cal_fail_errno(err, "cannot read %s", path);
    if (!S_ISREG(info.st_mode))
        return cal_fail(err, CAL_INVALID, "not_a_file", "%s is not a regular file", path);
    size_t size_bytes = (size_t)info.st_size;
    const void *bytes = size_bytes ? mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, fd, 0) : "";
    if (bytes == MAP_FAILED)
        return cal_fail_errno(err, "cannot map %s", path);
    *out = (cal_mapping){bytes, size_bytes};
    return CAL_OK;
}

cal_status cal_mapping_open(const char *path, cal_mapping *out, cal_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cal_fail_errno(err, "cannot open %s", path);
    cal_status status = map_descriptor(fd, path, out, err);
    close(fd);
    return status;
}

void cal_mapping_clear(cal_mapping *mapping)
{
    if (mapping->size_bytes)
        munmap((void *)mapping->bytes, mapping->size_bytes);
    *mapping = (cal_mapping){0};
}

cal_status cal_write_all(int fd, const void *bytes, size_t size_bytes, const char *path,
                         cal_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t written = write(fd, (const char *)bytes + done, size_bytes - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return cal_fail_errno(err, "cannot write %s", path);
    }
    return CAL_OK;
}

cal_status cal_file_write(const char *path, const void *bytes, size_t size_bytes, cal_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return cal_fail_errno(err, "cannot create %s", path);
    cal_status status = cal_write_all(fd, bytes, size_bytes, path, err);
    if (close(fd) != 0 && status == CAL_OK)
        return cal_fail_errno(err, "cannot write %s", path);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    (void)remove(path);
    return 0;
}

void cal_remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
