/* Files on their way to becoming one upload: a lone file as it is, or several as a tar that is
 * made while it is read, so that nothing is copied first. */
#pragma once

#include "engine/base/memory.h"

#include <sys/types.h>

typedef struct cal_upload_stream cal_upload_stream;

cal_upload_stream *cal_upload_stream_create(void);
void cal_upload_stream_free(cal_upload_stream *stream);
CAL_OWNED_TYPE(cal_upload_stream)

/* Fails unless it is a regular file that can be read. */
cal_status cal_upload_stream_check(const char *path, cal_error *err);

/* Adds such a file, and records it as an input. With a NULL `member` it is sent bare, and must stay
 * the only one. */
cal_status cal_upload_stream_add(cal_upload_stream *stream, const char *path, const char *member,
                                 cal_error *err);

bool cal_upload_stream_is_bare(const cal_upload_stream *stream);

/* The size of the files, without the tar's own headers. */
uint64_t cal_upload_stream_size_bytes(const cal_upload_stream *stream);

/* Reads the next bytes of the upload; *count is 0 at its end. */
cal_status cal_upload_stream_read(cal_upload_stream *stream, void *buffer, size_t capacity,
                                  size_t *count, cal_error *err);

/* Puts the upload's bytes at a new path, as a link if it is a bare file. */
cal_status cal_upload_stream_save(cal_upload_stream *stream, const char *path, cal_error *err);
