#include "engine/data/sound/recording.h"

#include "engine/data/formats/foreign.h"

#include <inttypes.h>
#include <mpg123.h>
#include <pthread.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK_VALUES = 1 << 14, MAX_VALUES = 1 << 30 };

typedef struct {
    cal_extent file;
    const char *label;
    int64_t position;
    bool read_failed;
    cal_error *err;
    SNDFILE *sound;
    mpg123_handle *mp3; /* in its place */
    SF_INFO info;
    soxr_t resampler;
    size_t due; /* values still to be given */
    cal_sound_visit each;
    void *user;
} reader;

static void reader_clear(reader *r)
{
    if (r->sound)
        sf_close(r->sound);
    mpg123_delete(r->mp3);
    soxr_delete(r->resampler);
}

static sf_count_t on_size(void *user)
{
    return (sf_count_t)((reader *)user)->file.size_bytes;
}

static sf_count_t on_tell(void *user)
{
    return ((reader *)user)->position;
}

static sf_count_t on_seek(sf_count_t offset, int whence, void *user)
{
    reader *r = user;
    int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? r->position : on_size(r);
    r->position = base + CAL_MAX(CAL_MIN(offset, on_size(r) - base), -base);
    return r->position;
}

static sf_count_t on_read(void *out, sf_count_t wanted_bytes, void *user)
{
    reader *r = user;
    int64_t size_bytes = CAL_MAX(CAL_MIN(wanted_bytes, on_size(r) - r->position), 0);
    r->read_failed |=
        cal_extent_read(r->file, (uint64_t)r->position, out, (size_t)size_bytes, r->err) != CAL_OK;
    r->position += size_bytes;
    return r->read_failed ? 0 : size_bytes;
}

static cal_status damaged(const reader *r, const char *reason)
{
    if (r->read_failed)
        return r->err->status;
    return cal_fail(r->err, CAL_INVALID, "invalid_sound",
                    "%s is a damaged or unsupported recording (%s); replace or remove it", r->label,
                    reason);
}

/* A tag, or the header of a frame of layer III with a possible bit rate and sampling rate. */
bool cal_mp3_sniff(const cal_file_head *head)
{
    const uint8_t *bytes = head->bytes;
    return (!memcmp(bytes, "ID3", 3) && bytes[3] >= 2 && bytes[3] <= 4) ||
           (bytes[0] == 0xff && (bytes[1] & 0xe6) == 0xe2 && bytes[2] >> 4 != 15 &&
            (bytes[2] >> 2 & 3) != 3);
}

static ssize_t on_mp3_read(void *user, void *out, size_t size_bytes)
{
    return on_read(out, (sf_count_t)size_bytes, user);
}

static off_t on_mp3_seek(void *user, off_t offset, int whence)
{
    return on_seek(offset, whence, user);
}

/* libsndfile guesses the length of an MP3 that has no index, and reads no further than that, so its
 * own decoder is used directly, which can count the frames. */
static cal_status open_mp3(reader *r)
{
    long rate = 0;
    r->mp3 = mpg123_new(NULL, NULL);
    if (!r->mp3 ||
        mpg123_param(r->mp3, MPG123_ADD_FLAGS,
                     MPG123_QUIET | MPG123_FORCE_FLOAT | MPG123_NO_FRANKENSTEIN, 0) ||
        mpg123_replace_reader_handle(r->mp3, on_mp3_read, on_mp3_seek, NULL) ||
        mpg123_open_handle(r->mp3, r) || mpg123_getformat(r->mp3, &rate, &r->info.channels, NULL) ||
        mpg123_scan(r->mp3))
        return damaged(r, "it starts like an MP3, but has no sound that can be decoded");
    r->info.samplerate = (int)rate;
    r->info.frames = mpg123_length(r->mp3);
    return CAL_OK;
}

static cal_status open_with_sndfile(reader *r)
{
    /* libsndfile keeps the reason for a failure to open in a global. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    SF_VIRTUAL_IO io = {on_size, on_seek, on_read, NULL, on_tell};
    pthread_mutex_lock(&lock);
    r->sound = sf_open_virtual(&io, SFM_READ, &r->info, r);
    cal_status status = r->sound ? CAL_OK : damaged(r, sf_strerror(NULL));
    bool unknown = !r->sound && !r->read_failed && sf_error(NULL) == SF_ERR_UNRECOGNISED_FORMAT;
    pthread_mutex_unlock(&lock);
    if (unknown)
        return cal_foreign_refuse(r->file, r->label, "invalid_sound",
                                  "is damaged, or not the recording that its name says", r->err);
    return status;
}

/* FLAC may start with the tag of an MP3 too. */
static bool is_tagged_flac(const reader *r, const cal_file_head *head)
{
    const uint8_t *size = head->bytes + 6;
    uint64_t end = 10 + (size[0] << 21 | size[1] << 14 | size[2] << 7 | size[3]);
    char mark[4];
    return cal_extent_holds(r->file, end, sizeof mark) &&
           cal_extent_read(r->file, end, mark, sizeof mark, r->err) == CAL_OK &&
           !memcmp(mark, "fLaC", sizeof mark);
}

/* Returns how many frames it read, which is 0 after an error. */
static sf_count_t read_frames(reader *r, float *values, sf_count_t most)
{
    if (!r->mp3)
        return sf_readf_float(r->sound, values, most);
    size_t frame_bytes = (size_t)r->info.channels * sizeof *values, size_bytes = 0;
    mpg123_read(r->mp3, values, (size_t)most * frame_bytes, &size_bytes);
    return (sf_count_t)(size_bytes / frame_bytes);
}

static cal_status open_file(reader *r)
{
    cal_file_head head;
    CAL_TRY(cal_file_head_read(r->file, &head, r->err));
    CAL_TRY(cal_mp3_sniff(&head) && !is_tagged_flac(r, &head) ? open_mp3(r) : open_with_sndfile(r));
    if (r->info.frames == SF_COUNT_MAX)
        return damaged(r, "it is cut short, or does not state its length");
    if (r->info.frames < 1)
        return damaged(r, "it has no sound in it");
    if (r->info.samplerate < CAL_LEAST_RATE || r->info.samplerate > CAL_MOST_RATE)
        return damaged(r, "its rate is not from 1,000 to 768,000 Hz");
    return CAL_OK;
}

cal_status cal_recording_describe(cal_extent file, const char *label, const cal_limits *limits,
                                  cal_recording *out, cal_error *err)
{
    CAL_SCOPED(reader) r = {.file = file, .label = label, .err = err};
    CAL_TRY(open_file(&r));
    int64_t most = (int64_t)CAL_MIN(limits->expanded_bytes / sizeof(float), MAX_VALUES);
    if (r.info.frames > most / r.info.channels)
        return cal_fail(err, CAL_TOO_LARGE, "sound_too_long",
                        "%s has %" PRId64 " frames of %d channel(s), over the limit of %" PRId64
                        " values; cut it into shorter files",
                        label, r.info.frames, r.info.channels, most);
    *out = (cal_recording){r.info.samplerate, r.info.frames};
    return CAL_OK;
}

size_t cal_recording_length(const cal_recording *recording, int64_t rate)
{
    return (size_t)CAL_MAX((recording->frames * rate + recording->rate / 2) / recording->rate, 1);
}

static cal_status give(reader *r, const float *values, size_t count)
{
    count = CAL_MIN(count, r->due);
    r->due -= count;
    return count ? r->each(r->user, values, count, r->err) : CAL_OK;
}

/* With NULL, gives what the resampler still holds. */
static cal_status resample(reader *r, const float *values, size_t count, float *block)
{
    for (size_t taken = 0, made = 1; count > 0 || made > 0; count -= taken) {
        soxr_error_t problem =
            soxr_process(r->resampler, values, count, &taken, block, BLOCK_VALUES, &made);
        if (problem)
            return damaged(r, problem);
        CAL_TRY(give(r, block, made));
        values = values ? values + taken : NULL;
    }
    return CAL_OK;
}

static void mix_down(float *values, size_t frames, size_t channels)
{
    for (size_t frame = 0; channels > 1 && frame < frames; frame++) {
        float sum = 0;
        for (size_t channel = 0; channel < channels; channel++)
            sum += values[frame * channels + channel];
        values[frame] = sum / (float)channels;
    }
}

cal_status cal_recording_read(cal_extent file, const char *label, int64_t rate,
                              cal_sound_visit each, void *user, cal_error *err)
{
    CAL_SCOPED(reader) r = {.file = file, .label = label, .err = err, .each = each, .user = user};
    CAL_TRY(open_file(&r));
    r.due = cal_recording_length(&(cal_recording){r.info.samplerate, r.info.frames}, rate);
    soxr_error_t problem = NULL;
    if (rate != r.info.samplerate)
        r.resampler = soxr_create(r.info.samplerate, (double)rate, 1, &problem, NULL, NULL, NULL);
    if (problem)
        return damaged(&r, problem);

    CAL_AUTO float *values = cal_alloc(2, BLOCK_VALUES * sizeof *values);
    float *resampled = values + BLOCK_VALUES;
    for (sf_count_t left = r.info.frames, frames = 0; left > 0; left -= frames) {
        frames = read_frames(&r, values, CAL_MIN(BLOCK_VALUES / r.info.channels, left));
        bool failed = r.sound && sf_error(r.sound);
        if (frames < 1 || failed)
            return damaged(&r, failed ? sf_strerror(r.sound) : "it ends early");
        mix_down(values, (size_t)frames, (size_t)r.info.channels);
        CAL_TRY(r.resampler ? resample(&r, values, (size_t)frames, resampled)
                            : give(&r, values, (size_t)frames));
    }
    if (r.resampler)
        CAL_TRY(resample(&r, NULL, 0, resampled));
    memset(values, 0, BLOCK_VALUES * sizeof *values);
    while (r.due > 0)
        CAL_TRY(give(&r, values, BLOCK_VALUES));
    return CAL_OK;
}
