#include "engine/base/digest.h"

#include "engine/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <unistd.h>

enum { PIECE_BYTES = 256 << 10 };

cal_digest cal_digest_finish(struct sha256_ctx *context)
{
    uint8_t bytes[SHA256_DIGEST_SIZE];
    sha256_digest(context, sizeof bytes, bytes);
    cal_digest digest = {0};
    base16_encode_update(digest.hex, sizeof bytes, bytes);
    return digest;
}

cal_digest cal_digest_bytes(const void *bytes, size_t size_bytes)
{
    struct sha256_ctx context;
    sha256_init(&context);
    sha256_update(&context, size_bytes, bytes);
    return cal_digest_finish(&context);
}

cal_status cal_digest_file(const char *path, cal_digest *out, cal_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cal_fail_errno(err, "cannot open %s", path);
    CAL_AUTO uint8_t *piece = cal_alloc(PIECE_BYTES, 1);
    struct sha256_ctx context;
    sha256_init(&context);
    cal_status status = CAL_OK;
    for (ssize_t got; status == CAL_OK && (got = read(fd, piece, PIECE_BYTES)) != 0;) {
        if (got > 0)
            sha256_update(&context, (size_t)got, piece);
        else if (errno != EINTR)
            status = cal_fail_errno(err, "cannot read %s", path);
    }
    close(fd);
    if (status == CAL_OK)
        *out = cal_digest_finish(&context);
    return status;
}
