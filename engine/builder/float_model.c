#include "engine/builder/float_model.h"

#include "engine/refine/rescale.h"

#include <stdlib.h>

cal_float_model *cal_float_model_create(cal_network *network, const cal_stats *stored,
                                        const cal_stats_list *replays)
{
    cal_float_model *model = cal_alloc(1, sizeof *model);
    *model = (cal_float_model){.owners = 1,
                               .record = json_array(),
                               .network = network,
                               .lookup = {.stored = stored, .plain = replays}};
    return model;
}

static void note_site(cal_float_model *model, cal_rescaled_site *it)
{
    const cal_site *site = it->site;
    json_array_append(model->record, it->record);
    for (size_t i = 0; i < site->member_count; i++)
        cal_map_put(&model->lookup.rescaled, it->mul ? it->mul : site->members[i]->name,
                    it->extremes[i]);
    CAL_EACH (sink, site->sinks, site->sink_count)
        cal_map_put(&model->input_sites, (*sink)->op->node->name, it);
    CAL_EACH (source, site->sources, site->source_count)
        cal_map_put(&model->output_sites, (*source)->op->node->name, it);
}

cal_status cal_float_model_rescale(const cal_float_model *plain, const cal_rescaling *rescaling,
                                   const bool *applied, cal_float_model **out, cal_error *err)
{
    CAL_OWNED(cal_float_model)
    model = cal_float_model_create(NULL, plain->lookup.stored, plain->lookup.plain);
    model->rescaling = rescaling;
    model->lookup.divided = &rescaling->replays;
    model->applied = cal_alloc(rescaling->count, sizeof *applied);
    for (size_t i = 0; i < rescaling->count; i++) {
        model->applied[i] = applied[i];
        if (applied[i])
            note_site(model, &rescaling->items[i]);
    }
    model->rescaled = cal_model_clone(plain->network->model);
    CAL_TRY(cal_rescale_apply(model->rescaled, model->record, err));
    model->network = cal_network_create(model->rescaled);
    *out = CAL_TAKE(model);
    return CAL_OK;
}

cal_float_model *cal_float_model_share(cal_float_model *model)
{
    model->owners++;
    return model;
}

void cal_float_model_free(cal_float_model *model)
{
    if (!model || --model->owners)
        return;
    cal_map_clear(&model->input_sites);
    cal_map_clear(&model->output_sites);
    cal_map_clear(&model->lookup.rescaled);
    if (model->rescaled)
        cal_network_free(model->network);
    cal_model_free(model->rescaled);
    json_decref(model->record);
    free(model->applied);
    free(model);
}
