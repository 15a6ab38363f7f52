#include "api/call.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

void cal_call_clear(cal_call *call)
{
    cal_reply_clear(&call->reply);
    json_decref(call->query);
    json_decref(call->body);
    json_decref(call->task);
    free(call->path);
    free(call->id);
    free(call->child_id);
    free(call->idempotency_key);
    free(call->awaited_job);
    *call = (cal_call){0};
}

void cal_reply_clear(cal_reply *reply)
{
    CAL_EACH (piece, reply->pieces, reply->piece_count) {
        if (piece->fd >= 0)
            close(piece->fd);
        free(piece->bytes);
    }
    free(reply->pieces);
    json_decref(reply->json);
    json_decref(reply->headers);
    *reply = (cal_reply){0};
}

void cal_reply_json(cal_reply *reply, unsigned status, json_t *json)
{
    json_t *previous = reply->json;
    reply->status = status;
    reply->content_type = "application/json";
    reply->json = json_incref(json);
    json_decref(previous);
}

void cal_reply_header(cal_reply *reply, const char *name, const char *format, ...)
{
    if (!reply->headers)
        reply->headers = json_object();
    va_list arguments;
    va_start(arguments, format);
    json_object_set_new(reply->headers, name, json_vsprintf(format, arguments));
    va_end(arguments);
}

static void add_piece(cal_reply *reply, const char *content_type, cal_piece piece)
{
    reply->status = 200;
    reply->content_type = content_type;
    CAL_PUSH(reply->pieces, reply->piece_count, piece);
}

void cal_reply_bytes(cal_reply *reply, const char *content_type, const void *bytes,
                     size_t size_bytes)
{
    char *copy = memcpy(cal_alloc(size_bytes + 1, 1), bytes, size_bytes);
    add_piece(reply, content_type, (cal_piece){copy, -1, size_bytes});
}

cal_status cal_reply_file(cal_reply *reply, const char *content_type, const cal_file *file,
                          cal_error *err)
{
    int fd = open(file->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return cal_fail_errno(err, "cannot open %s", file->path);
    add_piece(reply, content_type, (cal_piece){NULL, fd, file->size_bytes});
    return CAL_OK;
}

void cal_reply_download(cal_reply *reply, cal_digest etag, const char *file_name)
{
    reply->etag = etag;
    cal_reply_header(reply, "Content-Disposition", "attachment; filename=\"%s\"", file_name);
}
