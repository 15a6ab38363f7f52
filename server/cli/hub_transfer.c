#include "server/cli/hub_transfer.h"

#include "engine/base/file.h"
#include "engine/base/text.h"
#include "engine/base/version.h"
#include "engine/data/formats/paths.h"
#include "server/cli/terminal.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { STALL_SECONDS = 30, MOST_REDIRECTS = 10, MOST_ATTEMPTS = 4, MOST_PAGES = 100 };
enum { MOST_PAGE_BYTES = 64 << 20 };

struct cal_hub {
    CURL *curl;
    char *endpoint;
    const char *repository;
    struct curl_slist *authorization;
};

/* One request. Its answer goes to the file, if there is one, and otherwise to `body`. */
typedef struct {
    cal_hub *hub;
    const char *path, *stage;
    int fd;
    char *body;
    uint64_t held_bytes, most_bytes;
    bool has_begun;
    cal_error local; /* what went wrong on our side, inside a callback */
} transfer;

static void transfer_clear(transfer *it)
{
    if (it->path && it->fd >= 0)
        close(it->fd);
    free(it->body);
}

const char *cal_hub_variable(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

bool cal_hub_switch(const char *const *names)
{
    const char *value = cal_hub_variable(names);
    for (const char *const *yes = CAL_NAMES("1", "on", "yes", "true"); value && *yes; yes++)
        if (strcasecmp(value, *yes) == 0)
            return true;
    return false;
}

cal_status cal_hub_open(const char *repository, const char *token, cal_hub **out, cal_error *err)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return cal_fail(err, CAL_INTERNAL, "internal_error", "cannot start libcurl");
    const char *endpoint = cal_hub_variable(CAL_NAMES("HF_ENDPOINT"));
    char *url = cal_strdup(endpoint ? endpoint : "https://huggingface.co");
    for (size_t length = strlen(url); length && url[length - 1] == '/';)
        url[--length] = '\0';
    CAL_AUTO char *header = token ? cal_format("Authorization: Bearer %s", token) : NULL;
    *out = cal_alloc(1, sizeof **out);
    **out = (cal_hub){curl, url, repository, header ? curl_slist_append(NULL, header) : NULL};
    return CAL_OK;
}

void cal_hub_free(cal_hub *hub)
{
    if (!hub)
        return;
    curl_easy_cleanup(hub->curl);
    curl_slist_free_all(hub->authorization);
    free(hub->endpoint);
    free(hub);
}

char *cal_hub_escape(const char *text, bool keep_slashes)
{
    char *escaped = curl_easy_escape(NULL, text, 0), *copy = cal_strdup(escaped);
    curl_free(escaped);
    for (char *at = copy; keep_slashes && (at = strstr(at, "%2F"));) {
        *at = '/';
        memmove(at + 1, at + 3, strlen(at + 3) + 1);
    }
    return copy;
}

static long status_code(const cal_hub *hub)
{
    long code = 0;
    curl_easy_getinfo(hub->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static const char *header_of(const cal_hub *hub, const char *name)
{
    struct curl_header *header = NULL;
    return curl_easy_header(hub->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

static cal_status keep(transfer *it, const char *bytes, size_t count, cal_error *err)
{
    /* A server that knows no ranges answers with the whole file. */
    if (!it->has_begun && status_code(it->hub) == 200) {
        it->held_bytes = 0;
        if (it->path && ftruncate(it->fd, 0) != 0)
            return cal_fail_errno(err, "cannot write %s", it->path);
    }
    it->has_begun = true;
    if (count > it->most_bytes - it->held_bytes)
        return cal_fail(err, CAL_IO, "damaged_download", "%s sent more than the %ju bytes expected",
                        it->hub->endpoint, (uintmax_t)it->most_bytes);
    if (it->path) {
        CAL_TRY(cal_write_all(it->fd, bytes, count, it->path, err));
    } else {
        it->body = cal_resize(it->body, it->held_bytes + count + 1, 1);
        memcpy(it->body + it->held_bytes, bytes, count);
    }
    it->held_bytes += count;
    if (it->stage)
        cal_show_progress(it->stage, it->held_bytes, it->most_bytes);
    return CAL_OK;
}

static size_t on_answer(char *bytes, size_t unit, size_t count, void *user)
{
    transfer *it = user;
    return keep(it, bytes, unit * count, &it->local) == CAL_OK ? unit * count : 0;
}

static cal_status fail_status(const cal_hub *hub, long code, cal_error *err)
{
    if (code == 429 || code >= 500)
        return cal_fail(err, CAL_BUSY, "unreachable", "%s answered with HTTP %ld; try again later",
                        hub->endpoint, code);
    const char *kind = header_of(hub, "X-Error-Code");
    const char *remedy =
        cal_equal(kind, "RevisionNotFound") ? "it has no such revision"
        : cal_equal(kind, "GatedRepo")
            ? "it is gated: accept its terms on its page, and set HF_TOKEN to your token"
            : "check the name, and if it is private or gated, set HF_TOKEN to a token that reads "
              "it";
    return cal_fail(err, CAL_NOT_FOUND, "hub_refused", "%s answered with HTTP %ld for %s; %s",
                    hub->endpoint, code, hub->repository, remedy);
}

static cal_status perform(transfer *it, const char *url, cal_error *err)
{
    const cal_hub *hub = it->hub;
    CURL *curl = hub->curl;
    const char *timeout = cal_hub_variable(CAL_NAMES("HF_HUB_DOWNLOAD_TIMEOUT"));
    const char *authorities =
        cal_hub_variable(CAL_NAMES("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"));
    long seconds = timeout ? strtol(timeout, NULL, 10) : STALL_SECONDS;
    CAL_AUTO char *range = cal_format("%ju-", (uintmax_t)it->held_bytes);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                     strncmp(url, "https:", 6) ? "http,https" : "https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "calibd/" CAL_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, hub->authorization);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
    curl_easy_setopt(curl, CURLOPT_RANGE, it->path && it->held_bytes ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_answer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, it);
    if (authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    it->has_begun = false;
    CURLcode result = curl_easy_perform(curl);
    cal_hide_progress();
    if (it->local.status != CAL_OK) {
        *err = it->local;
        return err->status;
    }
    if (status_code(hub) >= 400)
        return fail_status(hub, status_code(hub), err);
    if (result != CURLE_OK)
        return cal_fail(err, CAL_BUSY, "unreachable", "%s: %s", hub->endpoint,
                        curl_easy_strerror(result));
    return CAL_OK;
}

/* The address in `Link: <...>; rel="next"`, or NULL. The caller frees it. */
static char *next_page(const cal_hub *hub)
{
    const char *links = header_of(hub, "Link");
    const char *relation = links ? strstr(links, "rel=\"next\"") : NULL;
    const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    return start ? cal_format("%.*s", (int)strcspn(start + 1, ">"), start + 1) : NULL;
}

cal_status cal_hub_get(cal_hub *hub, const char *route, json_t **out, cal_error *err)
{
    CAL_AUTO char *url = cal_format("%s%s", hub->endpoint, route);
    for (int pages = 1;; pages++) {
        CAL_SCOPED(transfer) it = {.hub = hub, .most_bytes = MOST_PAGE_BYTES};
        CAL_TRY(perform(&it, url, err));
        json_auto_t *page = it.body ? json_loadb(it.body, it.held_bytes, 0, NULL) : NULL;
        CAL_AUTO char *next = next_page(hub);
        if (!page || (next && (!strchr(next, '?') || pages == MOST_PAGES)))
            return cal_fail(err, CAL_IO, "unexpected_answer",
                            "%s does not answer as the hub does, or lists over %d pages of files",
                            hub->endpoint, MOST_PAGES);
        if (pages == 1)
            *out = json_incref(page);
        else
            json_array_extend(*out, page);
        if (!next)
            return CAL_OK;
        /* Only its query is taken, so that a link cannot lead the token elsewhere. */
        free(url);
        url = cal_format("%s%.*s%s", hub->endpoint, (int)strcspn(route, "?"), route,
                         strchr(next, '?'));
    }
}

cal_status cal_hub_download(cal_hub *hub, const char *route, const char *path, uint64_t size_bytes,
                            cal_error *err)
{
    CAL_AUTO char *url = cal_format("%s%s", hub->endpoint, route);
    bool is_quiet = cal_hub_switch(CAL_NAMES("HF_HUB_DISABLE_PROGRESS_BARS"));
    CAL_SCOPED(transfer)
    it = {.hub = hub,
          .path = path,
          .stage = is_quiet ? NULL : cal_path_base(route),
          .fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666),
          .most_bytes = size_bytes};
    if (it.fd < 0)
        return cal_fail_errno(err, "cannot write %s", path);
    it.held_bytes = (uint64_t)lseek(it.fd, 0, SEEK_END);
    uint64_t farthest = it.held_bytes;
    for (unsigned fruitless = 0; it.held_bytes < size_bytes; sleep(fruitless)) {
        cal_status status = perform(&it, url, err);
        fruitless = it.held_bytes > farthest ? 0 : fruitless + 1;
        farthest = CAL_MAX(farthest, it.held_bytes);
        if (status != CAL_BUSY || fruitless == MOST_ATTEMPTS)
            return status;
    }
    return CAL_OK;
}
