/* Who may use the daemon: bearer tokens, and the checks that keep foreign web pages out. */
#pragma once

#include "engine/base/digest.h"

#include <stdbool.h>

typedef struct {
    char *name;
    cal_digest digest; /* the secret itself is not kept */
    bool read_only, own_only;
} cal_token;

/* Zero has no tokens. Constant once the daemon listens. */
typedef struct {
    cal_token *tokens;
    size_t token_count;
    const char *more_hosts; /* names separated by commas, or NULL */
    bool loopback;
    bool own_user_only; /* serves only root and the daemon's user; see peer.h */
} cal_access;

void cal_access_clear(cal_access *access);

/* Adds entries of NAME:TOKEN, or a bare TOKEN named "default", separated by commas or lines. After
 * NAME:TOKEN may come ":read-only", ":own" or both. A line that starts with # is a comment. Errors
 * name `source` and never quote the text. */
cal_status cal_access_add_tokens(cal_access *access, const char *text, const char *source,
                                 cal_error *err);

/* The headers may be NULL. *out is NULL when the daemon has no tokens. */
cal_status cal_access_check_token(const cal_access *access, const char *authorization,
                                  const cal_token **out, cal_error *err);
cal_status cal_access_check_host(const cal_access *access, const char *host, cal_error *err);
cal_status cal_access_check_origin(const cal_access *access, const char *host, const char *origin,
                                   const char *fetch_site, cal_error *err);
