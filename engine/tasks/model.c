/* Reads an uploaded model, describes it and prepares it for calibration. */
#include "engine/base/json.h"
#include "engine/graph/batch_axes.h"
#include "engine/graph/edit.h"
#include "engine/graph/store.h"
#include "engine/prepare/prepared.h"
#include "engine/prepare/upload.h"
#include "engine/prepare/verify.h"
#include "engine/tasks/kinds.h"

static json_t *describe_ports(cal_port *(*list)(const cal_model *, size_t *),
                              const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = list(model, &count);
    json_t *described = json_array();
    CAL_EACH (port, ports, count)
        json_array_append_new(
            described,
            json_pack("{so ss? so}", "name", cal_json_text(port->name), "dtype",
                      port->dtype == CAL_UNDEFINED ? NULL : cal_dtype_name(port->dtype), "shape",
                      port->shape.rank < 0 ? json_null() : cal_shape_json(&port->shape)));
    return described;
}

static json_t *describe_inputs(const cal_model *model)
{
    json_t *inputs = describe_ports(cal_model_inputs, model);
    CAL_AUTO int *axes = cal_model_batch_axes(model);
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (axes[i] > 0)
            json_object_set_new(json_array_get(inputs, i), "batch_axis", json_integer(axes[i]));
    return inputs;
}

static json_t *describe_names(char *const *names, size_t count)
{
    json_t *described = json_array();
    CAL_EACH (name, names, count)
        json_array_append_new(described, cal_json_text(*name));
    return described;
}

static json_t *describe_nodes(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_node **nodes =
        cal_message_collect(model->proto->graph, &onnx__node_proto__descriptor, &count);
    json_t *described = json_array();
    CAL_EACH (item, nodes, count) {
        const cal_node *node = *item;
        json_array_append_new(described,
                              json_pack("{so so so so}", "name",
                                        cal_json_text(node->name ? node->name : ""), "type",
                                        cal_json_text(node->op_type), "inputs",
                                        describe_names(node->input, node->n_input), "outputs",
                                        describe_names(node->output, node->n_output)));
    }
    return described;
}

/* Users know these nodes by name, and scopes and `fuse` accept them. */
static void add_folded_nodes(json_t *nodes, json_t *folded)
{
    const char *name = NULL;
    json_t *record = NULL;
    json_object_foreach (folded, name, record)
        if (cal_json_string_at(record, "into"))
            json_array_append_new(nodes,
                                  json_pack("{ss sO s[] s[] sO}", "name", name, "type",
                                            json_object_get(record, "type"), "inputs", "outputs",
                                            "folded_into", json_object_get(record, "into")));
}

static json_int_t count_parameters(const cal_model *model)
{
    size_t count = 0, total = 0;
    CAL_AUTO cal_initializer **tensors =
        cal_message_collect(model->proto, &onnx__tensor_proto__descriptor, &count);
    CAL_EACH (tensor, tensors, count) {
        cal_tensor view = cal_initializer_view(*tensor);
        total += view.dtype == CAL_I64 ? 0 : cal_shape_count(&view.shape);
    }
    return (json_int_t)total;
}

static json_t *describe(const cal_upload *upload, const cal_prepared *prepared)
{
    const cal_model *model = upload->model;
    return json_pack("{so so si sI so so sI sI ss?}", "inputs", describe_inputs(model), "outputs",
                     describe_ports(cal_model_outputs, prepared ? prepared->model : model), "opset",
                     cal_model_opset(model), "ir_version", (json_int_t)model->proto->ir_version,
                     "producer", cal_json_text(model->proto->producer_name), "file_name",
                     cal_json_text(upload->file_name), "parameters", count_parameters(model),
                     "model_bytes", (json_int_t)upload->size_bytes, "fingerprint",
                     prepared ? prepared->fingerprint.hex : NULL);
}

/* A model that cannot be prepared is still of use in evaluations, provided that it loads. If it
 * does not, the runtime's complaint about the original is the one that its author can act on. */
static cal_status record_refusal(cal_task *task, cal_upload *upload, cal_error *err)
{
    json_auto_t *refusal = cal_error_to_json(err);
    CAL_OWNED(cal_session) session = NULL;
    CAL_TRY(cal_upload_make_runnable(upload, err));
    CAL_TRY(cal_session_of_upload(&task->context, upload->model, &session, err));
    json_object_set(task->result, "refusal", refusal);
    return CAL_OK;
}

static cal_status keep_config(cal_task *task, const char *path, cal_error *err)
{
    CAL_SCOPED(cal_mapping) config = {0};
    CAL_TRY(cal_mapping_open(path, &config, err));
    return cal_file_write(cal_task_output(task, "config"), config.bytes, config.size_bytes, err);
}

cal_status cal_task_model(cal_task *task, cal_error *err)
{
    CAL_SCOPED(cal_upload) upload = {0};
    CAL_TRY(
        cal_upload_read(task->input, task->context.scratch, &task->context.limits, &upload, err));
    if (!upload.model->proto->graph->n_output)
        return cal_fail(err, CAL_INVALID, "invalid_model",
                        "the model has no outputs; export it again");
    cal_digest identity;
    CAL_TRY(cal_upload_digest(&upload, task->input, &identity, err));
    CAL_OWNED(cal_prepared) prepared = NULL;
    cal_status status = cal_prepare(&task->context, upload.model, &identity,
                                    cal_json_string_at(task->input, "fingerprint"), &prepared, err);
    CAL_TRY(status == CAL_INVALID ? record_refusal(task, &upload, err) : status);

    json_auto_t *nodes = describe_nodes(prepared ? prepared->model : upload.model);
    if (prepared) {
        add_folded_nodes(nodes, prepared->folded);
        prepared->original_bytes = upload.size_bytes;
        CAL_TRY(cal_prepared_save(prepared, cal_task_output(task, "prepared"), err));
    }
    if (upload.config)
        CAL_TRY(keep_config(task, upload.config, err));
    json_object_set_new(task->result, "info", describe(&upload, prepared));
    return cal_json_save(nodes, cal_task_output(task, "nodes"), err);
}
