#include "engine/plan/evidence.h"

void cal_evidence_clear(cal_evidence *evidence)
{
    CAL_EACH (replay, evidence->replays, evidence->replay_count)
        cal_stats_free(*replay);
    free(evidence->replays);
    cal_map_clear(&evidence->rescaled);
    *evidence = (cal_evidence){0};
}

static const cal_tensor_stats *find_in(const cal_stats *stats, const char *name, int axis)
{
    const cal_tensor_stats *tensor = stats ? cal_stats_find(stats, name) : NULL;
    if (!tensor)
        return NULL;
    cal_tensor_summary summary = cal_tensor_stats_summary(tensor);
    bool fits = !axis || (summary.channels && summary.channel_axis == axis);
    return summary.finite && fits ? tensor : NULL;
}

static const cal_tensor_stats *find_own(const cal_evidence *evidence, const char *name, int axis)
{
    const cal_tensor_stats *tensor =
        cal_map_has(&evidence->rescaled, name) ? NULL : find_in(evidence->stored, name, axis);
    for (size_t i = 0; !tensor && i < evidence->replay_count; i++)
        tensor = find_in(evidence->replays[i], name, axis);
    return tensor;
}

static const cal_value *reshaped_into(const cal_value *value)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (use->slot == 0 && cal_role_of(use->op) == CAL_ROLE_RESHAPE)
            return use->op->outputs[0];
    return NULL;
}

static const cal_value *reshaped_from(const cal_value *value)
{
    const cal_op *op = value->producer;
    return op && cal_role_of(op) == CAL_ROLE_RESHAPE ? op->inputs[0] : NULL;
}

const cal_tensor_stats *cal_evidence_find(const cal_evidence *evidence, const cal_value *value,
                                          int axis)
{
    const cal_tensor_stats *tensor = find_own(evidence, value->name, axis);
    if (axis)
        return tensor;
    for (const cal_value *at = reshaped_into(value); !tensor && at; at = reshaped_into(at))
        tensor = find_own(evidence, at->name, 0);
    for (const cal_value *at = reshaped_from(value); !tensor && at; at = reshaped_from(at))
        tensor = find_own(evidence, at->name, 0);
    return tensor;
}
