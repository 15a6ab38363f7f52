/* The functions that the route table names, by the file that holds them. */
#pragma once

#include "api/routes.h"

/* resources.c */
cal_handler cal_handle_get, cal_handle_list, cal_handle_patch, cal_handle_delete;

/* uploads.c */
cal_handler cal_handle_upload, cal_handle_nodes;
cal_finisher cal_finish_upload;

/* calibrations.c */
cal_handler cal_handle_create_calibration, cal_handle_patch_calibration;

/* partial_fit.c */
cal_handler cal_handle_partial_fit;

/* fits.c */
cal_handler cal_handle_list_fits, cal_handle_get_fit, cal_handle_delete_fit;
cal_finisher cal_finish_delete_fit;

/* statistics.c */
cal_handler cal_handle_observe, cal_handle_merge, cal_handle_export, cal_handle_histogram;
cal_finisher cal_finish_addition, cal_finish_export, cal_finish_body;

/* recipes.c */
cal_handler cal_handle_ranges, cal_handle_quantize;

/* one_call.c, evaluations.c, generations.c and jobs.c */
cal_handler cal_handle_one_call, cal_handle_evaluate, cal_handle_generate, cal_handle_cancel;

/* downloads.c */
cal_handler cal_handle_model_download, cal_handle_report, cal_handle_summary, cal_handle_bundle,
    cal_handle_prepared;
cal_finisher cal_finish_prepared;

/* metrics.c */
void cal_answer_health(cal_reply *out);
cal_handler cal_handle_ready, cal_handle_metrics;
