/* Runs models. This folder alone includes ONNX Runtime's header. For workers only: a valid model
 * can kill the process. */
#pragma once

#include "engine/base/context.h"
#include "engine/graph/model.h"
#include "engine/runtime/library.h"
#include "engine/runtime/provider.h"

typedef struct cal_session cal_session;
typedef struct cal_clamping cal_clamping; /* engine/kernels/kernels.h */

typedef enum {
    CAL_OPTIMIZE_ALL,   /* the runtime's default */
    CAL_OPTIMIZE_BASIC, /* leaves QDQ unfused: float arithmetic that cannot saturate */
    CAL_OPTIMIZE_NONE,
    CAL_OPTIMIZE_DONE, /* for a model that the runtime has optimised and saved */
} cal_optimization;

#define CAL_SAVED_WEIGHTS "optimized.weights"

typedef struct {
    int threads; /* inside one run; 0 means 1 */
    cal_optimization optimization;
    /* Where to write the optimised model, which suits this CPU only. Its large weights go to
     * CAL_SAVED_WEIGHTS in the same folder. */
    const char *save_path;
    bool timed; /* keeps its memory between runs even for large samples, as a user's session does */
    /* It runs the float model for a receiver that only reads the taps, and may get them late. */
    bool observes;
} cal_session_options;

/* Receives the float32 tensors that pass the taps (tap.h), on the thread that called run. The
 * tensor is valid only during the call. `how` is NULL except in a session of tapped.h: there the
 * receiver must apply it to the whole tensor, which it can do in the sweep that reads it. */
typedef struct {
    void (*receive)(void *user, size_t tap, const cal_tensor *tensor, const cal_clamping *how);
    void *user;
} cal_tap_sink;

/* Loads the model, and borrows its weights until cal_session_free(). The float model is measured on
 * the context's provider: that is a session whose `options` are NULL, or that observes. One that is
 * not optimised only answers questions about a graph, on the CPU. Any other runs on the context's
 * target provider. */
cal_status cal_session_create(const cal_context *context, const cal_model *model,
                              const cal_session_options *options, cal_session **out,
                              cal_error *err);
void cal_session_free(cal_session *session);
CAL_OWNED_TYPE(cal_session)

/* Whether it runs on a plugin provider, whose work no thread's clock shows. */
bool cal_session_is_on_device(const cal_session *session);

/* Thread-safe. Appends the model's numeric outputs to *outputs, in order; a sequence of maps, as
 * ZipMap makes, comes as a row of values for each map. `sink` and `outputs` may be NULL. Random
 * operators draw the same numbers whenever the inputs are the same (draws.h). */
cal_status cal_session_run(cal_session *session, const cal_tensors *inputs,
                           const cal_tap_sink *sink, cal_tensors *outputs, cal_error *err);

/* The same, with the random numbers that a run on `drawn_for` gets. */
cal_status cal_session_run_like(cal_session *session, const cal_tensors *inputs,
                                const cal_tensors *drawn_for, const cal_tap_sink *sink,
                                cal_tensors *outputs, cal_error *err);
