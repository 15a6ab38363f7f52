/* /healthz, /readyz and /metrics. No label ever holds text from a user or a model. */
#include "api/handlers/metrics.h"

#include "api/handlers/handlers.h"
#include "api/records/resource.h"
#include "engine/base/version.h"
#include "storage/kept_files.h"
#include "storage/queue.h"

#include <inttypes.h>
#include <stdio.h>

enum { LEAST_FREE_BYTES = 1 << 20 };

void cal_answer_health(cal_reply *out)
{
    json_auto_t *body = json_pack("{s:s, s:s}", "status", "ok", "version", CAL_VERSION);
    cal_reply_json(out, 200, body);
}

cal_status cal_handle_ready(cal_api *api, cal_call *call, cal_error *err)
{
    if (api->draining)
        return cal_fail(err, CAL_BUSY, "shutting_down", "the daemon is shutting down");
    if (cal_disk_free_bytes(cal_store_folder(api->store)) < LEAST_FREE_BYTES)
        return cal_fail(err, CAL_BUSY, "not_ready", "the data folder's disk is full; make room");
    cal_queue_length(api->store, NULL, false); /* fails the call if the database is unreadable */
    cal_answer_health(&call->reply);
    return CAL_OK;
}

void cal_metrics_count_request(cal_metrics *metrics, const cal_route *route, unsigned status,
                               int64_t microseconds)
{
    size_t index = CAL_MIN(route ? (size_t)(route - cal_routes) : cal_route_count, CAL_MAX_ROUTES);
    metrics->requests[index][CAL_MIN(status / 100, CAL_STATUS_CLASSES - 1)]++;
    metrics->request_microseconds[index] += microseconds;
}

static void declare(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP calibd_%s %s\n# TYPE calibd_%s %s\n", name, help, name, type);
}

static char *route_labels(size_t index)
{
    bool known = index < cal_route_count;
    return cal_format("method=\"%s\",route=\"%s\"", known ? cal_routes[index].method : "",
                      known ? cal_routes[index].path : "other");
}

static void write_requests(FILE *out, const cal_metrics *metrics)
{
    int64_t totals[CAL_MAX_ROUTES + 1] = {0};
    declare(out, "http_requests_total", "counter", "Requests answered.");
    for (size_t i = 0; i < CAL_COUNT(totals); i++) {
        CAL_AUTO char *labels = route_labels(i);
        for (int kind = 0; kind < CAL_STATUS_CLASSES; kind++) {
            int64_t count = metrics->requests[i][kind];
            totals[i] += count;
            if (count)
                fprintf(out, "calibd_http_requests_total{%s,status=\"%dxx\"} %" PRId64 "\n", labels,
                        kind, count);
        }
    }
    declare(out, "http_request_seconds", "summary", "Time from a request's head to its reply.");
    for (size_t i = 0; i < CAL_COUNT(totals); i++) {
        CAL_AUTO char *labels = route_labels(i);
        if (totals[i])
            fprintf(out,
                    "calibd_http_request_seconds_sum{%s} %.6f\n"
                    "calibd_http_request_seconds_count{%s} %" PRId64 "\n",
                    labels, (double)metrics->request_microseconds[i] / 1e6, labels, totals[i]);
    }
}

static void write_values(FILE *out, cal_api *api)
{
    const cal_metrics *metrics = api->metrics;
    const char *folder = cal_store_folder(api->store);
    const json_t *counts = cal_store_totals(api->store);
    const struct {
        const char *name, *type, *help;
        int64_t value;
    } rows[] = {
        {"http_connections", "gauge", "Open connections.", metrics->connections},
        {"upload_bytes_total", "counter", "Bytes of request bodies.", metrics->upload_bytes},
        {"jobs_unfinished", "gauge", "Jobs queued or running.",
         cal_queue_length(api->store, NULL, false)},
        {"jobs_running", "gauge", "Jobs running.", metrics->jobs_running},
        {"jobs_succeeded_total", "counter", "Jobs that succeeded.", metrics->jobs_succeeded},
        {"jobs_failed_total", "counter", "Jobs that failed.", metrics->jobs_failed},
        {"jobs_cancelled_total", "counter", "Jobs cancelled.", metrics->jobs_cancelled},
        {"workers", "gauge", "Worker processes.", metrics->workers},
        {"workers_started_total", "counter", "Workers spawned.", metrics->workers_started},
        {"worker_deaths_total", "counter", "Workers that died in a task.", metrics->worker_deaths},
        {"sandbox_failures_total", "counter", "Workers whose sandbox could not be fully installed.",
         metrics->sandbox_failures},
        {"damage_found_total", "counter", "Tasks and downloads that met a damaged file.",
         metrics->damage_found},
        {"models", "gauge", "Stored models.", cal_integer_at(counts, "model")},
        {"datasets", "gauge", "Stored data sets.", cal_integer_at(counts, "dataset")},
        {"calibrations", "gauge", "Stored calibrations.", cal_integer_at(counts, "calibration")},
        {"stored_bytes", "gauge", "Size of the stored files.", cal_integer_at(counts, "bytes")},
        {"kept_bytes", "gauge", "Size of what calibrations keep for later jobs.",
         cal_kept_files_bytes(folder)},
        {"disk_free_bytes", "gauge", "Room on the data folder's disk.",
         (int64_t)cal_disk_free_bytes(folder)},
    };
    CAL_EACH (row, rows, CAL_COUNT(rows)) {
        declare(out, row->name, row->type, row->help);
        fprintf(out, "calibd_%s %" PRId64 "\n", row->name, row->value);
    }
}

cal_status cal_handle_metrics(cal_api *api, cal_call *call, cal_error *err)
{
    CAL_AUTO char *text = NULL;
    size_t size_bytes = 0;
    FILE *out = open_memstream(&text, &size_bytes);
    if (!out)
        return cal_fail_errno(err, "cannot write the metrics");
    declare(out, "build_info", "gauge", "The version, as a label.");
    fputs("calibd_build_info{version=\"" CAL_VERSION "\"} 1\n", out);
    write_requests(out, api->metrics);
    write_values(out, api);
    if (fclose(out) != 0)
        return cal_fail_errno(err, "cannot write the metrics");
    cal_reply_bytes(&call->reply, "text/plain; version=0.0.4; charset=utf-8", text, size_bytes);
    return CAL_OK;
}
