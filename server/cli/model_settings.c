#include "server/cli/model_settings.h"

#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/text.h"
#include "server/cli/arguments.h"
#include "server/cli/decoder_prompt.h"
#include "server/cli/local_files.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

cal_status cal_model_settings_read(const char *folder, const char *name, json_t **out,
                                   cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/%s", folder, name), *text = NULL;
    *out = NULL;
    if (!cal_is_file(path))
        return CAL_OK;
    CAL_TRY(cal_read_text(path, &text, err));
    return cal_json_parse(text, strlen(text), CAL_DEFAULT_LIMITS.json_depth, path, out, err);
}

/* Adds the settings that *into lacks from the file beside a model, or in a folder above it. */
static cal_status add_nearest(const char *folder, const char *model, const char *file, json_t *into,
                              cal_error *err)
{
    json_auto_t *settings = NULL;
    size_t top_length = strlen(folder) + 1;
    CAL_AUTO char *path = cal_format("%s/%s", folder, model);
    CAL_AUTO char *found = cal_find_beside(path, top_length, file);
    if (found)
        CAL_TRY(cal_model_settings_read(folder, found + top_length, &settings, err));
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        if (!json_is_null(value) && !json_object_get(into, key))
            json_object_set(into, key, value);
    return CAL_OK;
}

cal_status cal_model_settings_prompt(const char *folder, const char *name, json_t *request,
                                     cal_error *err)
{
    json_auto_t *settings = json_object();
    CAL_TRY(add_nearest(folder, name, "generation_config.json", settings, err));
    CAL_TRY(add_nearest(folder, name, "config.json", settings, err));
    json_t *start = json_object_get(settings, "decoder_start_token_id");
    if (!json_is_integer(start))
        return cal_fail(err, CAL_INVALID, "invalid_model",
                        "no generation_config.json or config.json in '%s' has the "
                        "decoder_start_token_id that the decoder starts from; add the model's own",
                        folder);
    json_t *prompt = json_pack("[O]", start), *end = json_object_get(settings, "eos_token_id");
    json_object_set_new(request, "prompt", prompt);
    CAL_TRY(cal_decoder_prompt_complete(settings, prompt, err));
    json_object_set_new(request, "end_tokens",
                        json_is_array(end) ? json_incref(end) : json_pack("[O*]", end));
    return CAL_OK;
}

/* optimum asks the hub for a repository's task, but must be told that of a folder. */
static const char *task_of(const json_t *config)
{
    static const struct {
        const char *architecture, *task;
    } tasks[] = {
        {"*ForCausalLM", "text-generation-with-past"},
        {"*LMHeadModel", "text-generation-with-past"},
        {"WhisperFor*Generation", "automatic-speech-recognition-with-past"},
        {"*ForConditionalGeneration", "text2text-generation-with-past"},
        {"*MTModel", "text2text-generation-with-past"},
        {"VisionEncoderDecoderModel", "image-to-text-with-past"},
        {"*ForCTC", "automatic-speech-recognition"},
        {"*ForMaskedLM", "fill-mask"},
        {"*ForSequenceClassification", "text-classification"},
        {"*ForTokenClassification", "token-classification"},
        {"*ForQuestionAnswering", "question-answering"},
        {"*ForImageClassification*", "image-classification"},
        {"*ForAudioClassification", "audio-classification"},
        {"*ForObjectDetection", "object-detection"},
        {"*ForSemanticSegmentation", "semantic-segmentation"},
        {"*ForDepthEstimation", "depth-estimation"},
    };
    const char *architecture =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    CAL_EACH (row, tasks, architecture ? CAL_COUNT(tasks) : 0)
        if (fnmatch(row->architecture, architecture, 0) == 0)
            return row->task;
    return json_object_get(config, "pretrained_cfg") ? "image-classification" /* from timm */
                                                     : "feature-extraction";
}

/* The text as one word of a shell's command. The caller frees it. */
static char *shell_word(const char *text)
{
    char *word = cal_alloc(strlen(text) + 1, strlen("'\\''")), *end = stpcpy(word, "'");
    bool is_plain = true;
    for (const char *at = text; *at; at++) {
        is_plain &= isalnum((unsigned char)*at) || strchr("._-/", *at);
        end = *at == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, at, 1);
    }
    stpcpy(is_plain ? word : end, is_plain ? text : "'");
    return word;
}

cal_status cal_fail_without_onnx(const char *folder, const char *repository, cal_error *err)
{
    json_auto_t *config = NULL;
    const char *name = repository ? repository : folder;
    if (cal_model_settings_read(folder, "config.json", &config, err) == CAL_OK && !config)
        return cal_fail(err, CAL_INVALID, "invalid_model", "'%s' holds no .onnx file%s", name,
                        repository ? ", and no config.json to export one from"
                                   : "; MODEL comes before DATA");
    CAL_AUTO char *word = shell_word(name);
    return cal_fail(err, CAL_INVALID, "invalid_model",
                    "'%s' holds no .onnx file; export it, and give that folder as MODEL: pip "
                    "install 'optimum-onnx[onnxruntime]' && optimum-cli export onnx --model %s "
                    "--task %s exported/",
                    name, word, task_of(config));
}
