#include "engine/passes/refusals.h"

#include "engine/replay/decoder.h"

const char *cal_unless_for_npu(const cal_pass_job *job)
{
    return job->recipe->target->npu ? NULL : "the target is no NPU";
}

const char *cal_unless_for_cpu(const cal_pass_job *job)
{
    return job->recipe->target->onnxruntime_cpu ? cal_unless_simplifying(job)
                                                : "it suits only ONNX Runtime's CPU kernels";
}

const char *cal_unless_attending(const cal_pass_job *job)
{
    bool attends = cal_model_is_decoder(job->plan->network->model);
    CAL_EACH (layer, job->plan->network->layers, job->plan->network->layer_count)
        attends |= cal_layer_weighs_values(layer);
    CAL_EACH (op, job->plan->network->index->ops, job->plan->network->index->op_count)
        attends |= cal_is_one_of(
            op->node->op_type, CAL_NAMES("Attention", "MultiHeadAttention", "GroupQueryAttention"));
    return attends ? cal_unless_for_cpu(job) : "the model has no attention";
}

const char *cal_unless_cpu_decoder(const cal_pass_job *job)
{
    return cal_model_is_decoder(job->plan->network->model) ? cal_unless_for_cpu(job)
                                                           : "the model is no decoder";
}
