/* Recordings. One that makes a single sample is decoded when that is read. One that is cut into
 * chunks is decoded to the spill first, since a resampler cannot start in the middle. */
#include "engine/base/text.h"
#include "engine/data/decoders/decoders.h"
#include "engine/data/sound/recording.h"

#include <math.h>
#include <string.h>

typedef struct {
    size_t first_sample, length;
    int64_t rate;
    cal_extent decoded; /* empty until it is read */
} clip;

typedef struct {
    cal_sound_steps steps;
    const cal_column *files;
    clip *clips; /* one for each file */
    size_t count;
} sound_plan;

/* The column of recordings, or NULL. */
static const cal_column *find_recordings(const cal_binding *binding, const cal_bound_table *part)
{
    const cal_slot *slot = cal_binding_sound_input(binding);
    const cal_column *column = part->table->kind == CAL_TABLE_FILES ? part->table->columns
                               : slot ? part->sources[slot - binding->slots].column
                                      : NULL;
    return column && column->chunks[0].medium == CAL_SOUND ? column : NULL;
}

static bool suits(const cal_binding *binding, const cal_bound_table *part)
{
    return find_recordings(binding, part) != NULL;
}

static cal_status load_steps(cal_binding *binding, cal_sound_steps *out, cal_error *err)
{
    binding->used.sound = true;
    *out = binding->options.sound;
    if (binding->options.has_sound)
        return CAL_OK;
    json_auto_t *config = NULL;
    const char *source = NULL;
    CAL_TRY(cal_companions_load_processor(&binding->dataset->companions,
                                          CAL_NAMES("feature_extractor", "audio_processor"),
                                          &config, &source, err));
    return cal_is_sound_config(config) ? cal_sound_steps_parse(config, source, out, err) : CAL_OK;
}

/* An input for the rate and the steps tell each other what it is. */
static cal_status settle_steps(cal_binding *binding, const cal_port *input, cal_slot *rate_slot,
                               cal_sound_steps *steps, cal_error *err)
{
    CAL_TRY(load_steps(binding, steps, err));
    const json_t *constant = rate_slot ? rate_slot->constant : NULL;
    double given =
        json_number_value(json_is_array(constant) ? json_array_get(constant, 0) : constant);
    if (!steps->rate && given >= CAL_LEAST_RATE && given <= CAL_MOST_RATE)
        steps->rate = (int64_t)given;
    if (constant && given != (double)steps->rate)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "the constant for input '%s' is not a sampling rate, or not the one that "
                        "the recordings are resampled to; make them equal",
                        rate_slot->port.name);
    int64_t length = input->shape.rank > 0 ? input->shape.dims[input->shape.rank - 1] : -1;
    if (input->shape.rank == 3 && length == 1)
        length = input->shape.dims[1];
    if (!steps->chunk && length > 0 && length <= CAL_MAX_SOUND_VALUES)
        steps->chunk = length;
    if (steps->overlap >= CAL_MAX(steps->chunk, 1))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "sound.overlap must be less than the length of a chunk; give sound.chunk");
    if (!steps->chunk && binding->has_carry)
        cal_binding_note(binding, "whole_recordings",
                         "each recording is one run, since input '%s' does not fix a length; a "
                         "model that takes short chunks needs the fit option {\"sound\": "
                         "{\"chunk\": 512}} or the like",
                         input->name);
    return CAL_OK;
}

typedef struct {
    cal_spill *spill;
    cal_extent *extent;
    float *next;
} destination;

static cal_status put_values(void *user, const float *values, size_t count, cal_error *err)
{
    destination *to = user;
    if (to->spill)
        return cal_spill_append(to->spill, values, count * sizeof *values, to->extent, err);
    to->next = mempcpy(to->next, values, count * sizeof *values);
    return CAL_OK;
}

static cal_status add_clip(cal_binding *binding, cal_bound_table *part, sound_plan *plan,
                           cal_error *err)
{
    cal_cell cell = {part->table, plan->files, plan->count, false};
    cal_extent file;
    CAL_TRY(cal_cell_file(&cell, &file, err));
    const cal_sound_steps *steps = &plan->steps;
    cal_cell_label label = cal_cell_text(&cell);
    cal_recording recording;
    CAL_TRY(cal_recording_describe(file, label.text, &binding->limits, &recording, err));
    clip *added = &plan->clips[plan->count++];
    *added = (clip){part->samples, .rate = steps->rate ? steps->rate : recording.rate};
    added->length = cal_recording_length(&recording, added->rate);
    size_t step = steps->chunk ? (size_t)(steps->chunk - steps->overlap) : added->length;
    size_t samples = (added->length - 1) / step + 1;
    part->samples += samples;

    cal_spill *spill = &binding->dataset->spill;
    if ((!steps->chunk && added->length > CAL_MAX_SOUND_VALUES) ||
        (samples > 1 ? spill->size_bytes : 0) + added->length * sizeof(float) >
            binding->limits.expanded_bytes)
        return cal_fail(err, CAL_TOO_LARGE, "sound_too_long",
                        "%s has %zu values, which is over the limit of %d for one sample, or takes "
                        "the data set over the limit on expanded size; cut it with the fit option "
                        "{\"sound\": {\"chunk\": LENGTH}}, or send less",
                        label.text, added->length, CAL_MAX_SOUND_VALUES);
    return samples == 1 ? CAL_OK
                        : cal_recording_read(file, label.text, added->rate, put_values,
                                             &(destination){spill, &added->decoded, NULL}, err);
}

static cal_status settle_rate(cal_binding *binding, const sound_plan *plan, cal_slot *rate_slot,
                              cal_error *err)
{
    int64_t rate = binding->sound_rate =
        binding->sound_rate ? binding->sound_rate : plan->clips[0].rate;
    CAL_EACH (other, plan->clips, plan->count)
        if (other->rate != rate)
            return cal_fail(err, CAL_INVALID, "sampling_rate_required",
                            "the recordings have differing rates, %d and %d Hz; give the model's "
                            "with the fit option {\"sound\": {\"sampling_rate\": RATE}}",
                            (int)rate, (int)other->rate);
    if (!plan->steps.rate)
        cal_binding_note(binding, "sampling_rate_kept",
                         "the recordings were given at their own %d Hz; if the model expects "
                         "another rate, give the fit option {\"sound\": {\"sampling_rate\": RATE}}",
                         (int)rate);
    if (rate_slot && !rate_slot->constant) {
        json_array_append_new(binding->kept, json_integer(rate));
        rate_slot->constant = json_array_get(binding->kept, json_array_size(binding->kept) - 1);
    }
    return CAL_OK;
}

static cal_status bind(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    const cal_column *files = find_recordings(binding, part);
    cal_slot *slot = cal_binding_sound_input(binding);
    if (!slot)
        return CAL_OK;
    cal_slot *rate_slot =
        cal_binding_named_input(binding, CAL_NAMES("sr", "sample_rate", "sampling_rate"));
    sound_plan *plan = cal_arena_alloc(binding->arena, 1, sizeof *plan);
    plan->files = files;
    plan->clips = cal_arena_alloc(binding->arena, part->table->records, sizeof *plan->clips);
    CAL_TRY(settle_steps(binding, &(cal_port){slot->port.name, slot->port.dtype, slot->stacked},
                         rate_slot, &plan->steps, err));
    while (plan->count < part->table->records)
        CAL_TRY(add_clip(binding, part, plan, err));
    CAL_TRY(settle_rate(binding, plan, rate_slot, err));
    part->counted = true;
    CAL_EACH (source, part->sources, binding->input_count)
        *source = (cal_source){0};
    cal_source source = {files, .decoder = &cal_sound_decoder, .plan = plan,
                         .varies = !plan->steps.chunk};
    part->sources[slot - binding->slots] = source;
    CAL_EACH (mask, binding->slots, binding->input_count)
        if (mask->role == CAL_ROLE_MASK && cal_slot_needs_data(mask) && mask != slot)
            part->sources[mask - binding->slots] = source;
    if (binding->slot_count > binding->input_count && part->samples > plan->count)
        return cal_fail(err, CAL_INVALID, "missing_labels",
                        "labels need one sample from each recording, but some are cut into "
                        "several; shorten those");
    return cal_spill_flush(&binding->dataset->spill, err);
}

static const clip *clip_of(const sound_plan *plan, size_t sample)
{
    size_t low = 0, high = plan->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(plan->clips[middle].first_sample <= sample ? &low : &high) = middle;
    }
    return &plan->clips[low];
}

static size_t length_of(const cal_sound_steps *steps, const clip *source)
{
    return steps->chunk ? (size_t)steps->chunk : source->length;
}

static cal_status describe(const cal_binding *binding, const cal_sample_input *piece,
                           cal_shape *out, cal_error *err)
{
    (void)binding;
    (void)err;
    const sound_plan *plan = piece->source->plan;
    const cal_sound_steps *steps = &plan->steps;
    const cal_shape *declared = &piece->slot->stacked;
    int64_t length = (int64_t)length_of(steps, clip_of(plan, piece->cell.row));
    if (steps->mels && piece->slot->role == CAL_ROLE_MASK)
        *out = (cal_shape){1, {length / steps->hop}};
    else if (steps->mels)
        *out = (cal_shape){2, {steps->mels, length / steps->hop}};
    else if (declared->rank == 3)
        *out = declared->dims[2] == 1 ? (cal_shape){2, {length, 1}} : (cal_shape){2, {1, length}};
    else
        *out = (cal_shape){1, {length}};
    return CAL_OK;
}

/* As Wav2Vec2FeatureExtractor does. */
static void normalize(float *values, size_t count)
{
    double mean = 0, variance = 0;
    CAL_EACH (value, values, count)
        mean += *value / (double)count;
    CAL_EACH (value, values, count)
        variance += (*value - mean) * (*value - mean) / (double)count;
    CAL_EACH (value, values, count)
        *value = (float)((*value - mean) / sqrt(variance + 1e-7));
}

/* A recording is preceded by `overlap` zeros, and followed by as many as fill its last chunk. */
static cal_status read_sample(const cal_binding *binding, const cal_sample_input *piece, void *out,
                              cal_error *err)
{
    (void)binding;
    const sound_plan *plan = piece->source->plan;
    const cal_sound_steps *steps = &plan->steps;
    const clip *source = clip_of(plan, piece->cell.row);
    size_t length = length_of(steps, source), overlap = (size_t)steps->overlap;
    size_t start = (piece->cell.row - source->first_sample) * (length - overlap);
    size_t leading = overlap - CAL_MIN(start, overlap), first = start + leading - overlap;
    size_t real = CAL_MIN(length - leading, source->length - first);
    size_t count = cal_shape_count(&piece->shape);
    CAL_AUTO float *values = cal_try_alloc(length + (steps->mels ? count : 0), sizeof *values, err);
    if (!values)
        return CAL_NO_MEMORY;
    if (piece->slot->role == CAL_ROLE_MASK) {
        for (size_t i = 0; i < count; i++)
            values[i] = i * (size_t)CAL_MAX(steps->hop, 1) < leading + real;
        return cal_decoder_write(piece, CAL_F32, values, count, out, err);
    }
    cal_cell cell = {piece->cell.table, plan->files, (size_t)(source - plan->clips), false};
    cal_extent file;
    CAL_TRY(cal_cell_file(&cell, &file, err));
    CAL_TRY(source->decoded.size_bytes
                ? cal_extent_read(source->decoded, first * sizeof *values, values + leading,
                                  real * sizeof *values, err)
                : cal_recording_read(file, cal_cell_text(&cell).text, source->rate, put_values,
                                     &(destination){.next = values + leading}, err));
    if (steps->normalize)
        normalize(values + leading, real);
    if (steps->mels)
        CAL_TRY(cal_log_mel(steps, values, values + length, err));
    return cal_decoder_write(piece, CAL_F32, values + (steps->mels ? length : 0), count, out, err);
}

const cal_decoder cal_sound_decoder = {
    suits, bind, describe, read_sample,
    "for a waveform, set sound.chunk to the input's length; for Whisper's features, put its "
    "preprocessor_config.json beside the model or the recordings; other features must be sent as "
    "arrays"};
