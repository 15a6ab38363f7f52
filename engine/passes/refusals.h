/* The jobs that passes are for. */
#pragma once

#include "engine/passes/pass.h"

const char *cal_unless_for_npu(const cal_pass_job *job);

/* For finishing passes. Each of these refuses all that the one before it does, and the first all
 * that cal_unless_simplifying() does. */
const char *cal_unless_for_cpu(const cal_pass_job *job);
const char *cal_unless_attending(const cal_pass_job *job);
const char *cal_unless_cpu_decoder(const cal_pass_job *job);

/* The first opset with Attention, RotaryEmbedding and RMSNormalization. Only a decoder gains
 * enough from them to be worth an opset that older runtimes do not load. */
enum { CAL_TRANSFORMER_OPSET = 23 };
