/* What the names in a model's folder say of its files, on disk and on the hub alike. */
#pragma once

#include "server/cli/local_files.h"

bool cal_is_model_name(const char *name);
size_t cal_count_models(const cal_name_list *names);

/* The length of a model's name without ".onnx". If a suffix marks it as a variant, as in
 * model_fp16.onnx or model_qint8_arm64.onnx, that is left out too. */
size_t cal_model_stem_length(const char *name);

bool cal_is_float16_name(const char *name);

/* Whether it is a variant of another model among `names`. Where there is no float32 model, the
 * float16 one is the original. */
bool cal_is_variant(const char *name, const cal_name_list *names);

/* Whether it holds weights for another framework that no loader of the ONNX files needs. `modules`
 * is the folder's modules.json, or NULL: sentence-transformers reads the weights of those. */
bool cal_is_spare_checkpoint(const char *name, const cal_name_list *names, const json_t *modules);

/* Whether it is one of a module's files, or is named as settings and vocabularies are. */
bool cal_is_loader_file(const char *name, const cal_name_list *names, const json_t *modules);

/* Finds the model that `wanted` names, or for NULL the only one that is no variant. *out points
 * into `names`, and `label` stands for the folder in errors. */
cal_status cal_pick_model(const cal_name_list *names, const char *wanted, const char *label,
                          const char **out, cal_error *err);
