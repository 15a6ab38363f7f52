#include "api/routes.h"

#include "api/handlers/handlers.h"
#include "api/handlers/site.h"
#include "engine/base/text.h"

#include <string.h>

#define NAMING "name", "label", "pinned"
#define PAGING "limit", "cursor"
#define LISTING PAGING, NAMING, "created_by"
#define CALIBRATION "/v1/calibrations/{id}"

// clang-format off
const cal_route cal_routes[] = {
    {"POST", "/v1/models", .body = CAL_BODY_FILE, .query = CAL_NAMES(NAMING, "file_name"),
     .type = "model", .handle = cal_handle_upload, .finish = cal_finish_upload,
     .lane = CAL_LANE_UPLOADS},
    {"GET", "/v1/models", .query = CAL_NAMES(LISTING), .type = "model", .handle = cal_handle_list},
    {"GET", "/v1/models/{id}", .type = "model", .handle = cal_handle_get},
    {"PATCH", "/v1/models/{id}", .body = CAL_BODY_JSON, .type = "model",
     .handle = cal_handle_patch},
    {"DELETE", "/v1/models/{id}", .query = CAL_NAMES("force"), .type = "model",
     .handle = cal_handle_delete, .frees_space = true},
    {"GET", "/v1/models/{id}/nodes", .handle = cal_handle_nodes, .lane = CAL_LANE_DOWNLOADS},
    {"GET", "/v1/models/{id}/prepared", .handle = cal_handle_prepared,
     .finish = cal_finish_prepared, .lane = CAL_LANE_UPLOADS},

    {"POST", "/v1/datasets", .body = CAL_BODY_FILE, .query = CAL_NAMES(NAMING), .type = "dataset",
     .handle = cal_handle_upload, .finish = cal_finish_upload, .lane = CAL_LANE_UPLOADS},
    {"GET", "/v1/datasets", .query = CAL_NAMES(LISTING), .type = "dataset",
     .handle = cal_handle_list},
    {"GET", "/v1/datasets/{id}", .type = "dataset", .handle = cal_handle_get},
    {"PATCH", "/v1/datasets/{id}", .body = CAL_BODY_JSON, .type = "dataset",
     .handle = cal_handle_patch},
    {"DELETE", "/v1/datasets/{id}", .query = CAL_NAMES("force"), .type = "dataset",
     .handle = cal_handle_delete, .frees_space = true},

    {"POST", "/v1/calibrations", .body = CAL_BODY_JSON, .query = CAL_NAMES(NAMING, "wait"),
     .wait_seconds = 30, .handle = cal_handle_create_calibration},
    {"GET", "/v1/calibrations", .query = CAL_NAMES(LISTING, "model"), .type = "calibration",
     .handle = cal_handle_list},
    {"GET", CALIBRATION, .type = "calibration", .handle = cal_handle_get},
    {"PATCH", CALIBRATION, .body = CAL_BODY_JSON, .handle = cal_handle_patch_calibration},
    {"DELETE", CALIBRATION, .query = CAL_NAMES("force"), .type = "calibration",
     .handle = cal_handle_delete, .frees_space = true},
    {"POST", CALIBRATION "/partial_fit", .body = CAL_BODY_JSON, .query = CAL_NAMES(NAMING, "wait"),
     .handle = cal_handle_partial_fit},
    {"GET", CALIBRATION "/fits", .query = CAL_NAMES(PAGING), .handle = cal_handle_list_fits},
    {"GET", CALIBRATION "/fits/{fit}", .handle = cal_handle_get_fit},
    {"DELETE", CALIBRATION "/fits/{fit}", .handle = cal_handle_delete_fit,
     .finish = cal_finish_delete_fit, .frees_space = true},
    {"POST", CALIBRATION "/observe", .body = CAL_BODY_TEMPORARY, .query = CAL_NAMES("new_fit"),
     .handle = cal_handle_observe, .finish = cal_finish_addition},
    {"GET", CALIBRATION "/statistics", .handle = cal_handle_export, .finish = cal_finish_export},
    {"POST", CALIBRATION "/statistics", .body = CAL_BODY_TEMPORARY, .handle = cal_handle_merge,
     .finish = cal_finish_addition},
    {"GET", CALIBRATION "/histogram", .query = CAL_NAMES("tensor"), .handle = cal_handle_histogram,
     .finish = cal_finish_body},
    {"POST", CALIBRATION "/compute_ranges", .body = CAL_BODY_JSON,
     .query = CAL_NAMES("format", "header"), .handle = cal_handle_ranges,
     .finish = cal_finish_body, .only_reads = true},
    {"POST", CALIBRATION "/quantize", .body = CAL_BODY_JSON, .query = CAL_NAMES(NAMING, "wait"),
     .handle = cal_handle_quantize},

    {"POST", "/v1/quantize", .body = CAL_BODY_FORM, .query = CAL_NAMES(NAMING, "wait", "file_name"),
     .handle = cal_handle_one_call},
    {"POST", "/v1/evaluations", .body = CAL_BODY_JSON, .query = CAL_NAMES(NAMING, "wait"),
     .handle = cal_handle_evaluate},
    {"POST", "/v1/generations", .body = CAL_BODY_JSON, .query = CAL_NAMES(NAMING, "wait"),
     .handle = cal_handle_generate},

    {"GET", "/v1/jobs", .query = CAL_NAMES(LISTING, "state", "kind", "calibration"), .type = "job",
     .handle = cal_handle_list},
    {"GET", "/v1/jobs/{id}", .query = CAL_NAMES("wait"), .type = "job", .handle = cal_handle_get},
    {"PATCH", "/v1/jobs/{id}", .body = CAL_BODY_JSON, .type = "job", .handle = cal_handle_patch},
    {"DELETE", "/v1/jobs/{id}", .query = CAL_NAMES("force"), .type = "job",
     .handle = cal_handle_delete, .frees_space = true},
    {"POST", "/v1/jobs/{id}/cancel", .query = CAL_NAMES("wait"), .handle = cal_handle_cancel,
     .frees_space = true},
    {"GET", "/v1/jobs/{id}/model", .handle = cal_handle_model_download, .lane = CAL_LANE_DOWNLOADS},
    {"GET", "/v1/jobs/{id}/report", .handle = cal_handle_report, .lane = CAL_LANE_DOWNLOADS},
    {"GET", "/v1/jobs/{id}/summary", .handle = cal_handle_summary},
    {"GET", "/v1/jobs/{id}/bundle", .handle = cal_handle_bundle, .lane = CAL_LANE_DOWNLOADS},

    {"GET", "/healthz", .is_public = true, .answer = cal_answer_health},
    {"GET", "/readyz", .is_public = true, .handle = cal_handle_ready},
    {"GET", "/metrics", .handle = cal_handle_metrics, .shows_all = true},
    {"GET", "/openapi.json", .is_public = true, .answer = cal_answer_openapi},
    {"GET", "/", .is_public = true, .answer = cal_answer_page},
};
// clang-format on

const size_t cal_route_count = CAL_COUNT(cal_routes);

typedef struct {
    const char *start;
    size_t length;
} segment;

static bool matches(const char *pattern, const char *path, segment parameters[2])
{
    for (size_t count = 0; *pattern;) {
        if (*pattern == '{') {
            size_t length = strcspn(path, "/");
            if (!length)
                return false;
            parameters[count++] = (segment){path, length};
            path += length;
            pattern += strcspn(pattern, "/");
        } else if (*pattern++ != *path++) {
            return false;
        }
    }
    return !*path;
}

static char *copy_segment(segment piece)
{
    return piece.start ? cal_format("%.*s", (int)piece.length, piece.start) : NULL;
}

cal_status cal_route_find(cal_call *call, const char *method, char **allowed, cal_error *err)
{
    const char *others[8] = {0};
    size_t other_count = 0;
    CAL_EACH (route, cal_routes, cal_route_count) {
        segment parameters[2] = {0};
        if (!matches(route->path, call->path, parameters))
            continue;
        if (cal_equal(route->method, cal_equal(method, "HEAD") ? "GET" : method)) {
            call->route = route;
            call->id = copy_segment(parameters[0]);
            call->child_id = copy_segment(parameters[1]);
            return CAL_OK;
        }
        others[other_count++] = route->method;
    }
    if (!other_count)
        return cal_fail(err, CAL_NOT_FOUND, "not_found",
                        "there is no route %.200s; GET /openapi.json lists them", call->path);
    *allowed = cal_join_names(others);
    return cal_fail(err, CAL_MALFORMED, "method_not_allowed", "%.200s takes %s, not %.20s",
                    call->path, *allowed, method);
}
