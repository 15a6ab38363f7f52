/* Files on their way to becoming one upload: a lone file as it is, or several as a tar that is
 * made while it is read, so that nothing is copied first. */
#pragma once

#include "engine/base/memory.h"

#include <sys/types.h>

typedef struct cal_parcel cal_parcel;

cal_parcel *cal_parcel_create(void);
void cal_parcel_free(cal_parcel *parcel);
CAL_OWNED_TYPE(cal_parcel)

/* Adds a regular file. With a NULL `member` it is sent bare, and must stay the only one. */
cal_status cal_parcel_add(cal_parcel *parcel, const char *path, const char *member, cal_error *err);

bool cal_parcel_is_bare(const cal_parcel *parcel);

/* The size of the files, without the tar's own headers. */
uint64_t cal_parcel_size_bytes(const cal_parcel *parcel);

/* Reads the next bytes of the upload; *count is 0 at its end. */
cal_status cal_parcel_read(cal_parcel *parcel, void *buffer, size_t capacity, size_t *count,
                           cal_error *err);

/* Puts the upload's bytes at a new path, as a link if it is a bare file. */
cal_status cal_parcel_save(cal_parcel *parcel, const char *path, cal_error *err);
