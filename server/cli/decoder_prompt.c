#include "server/cli/decoder_prompt.h"

#include "engine/base/json.h"
#include "engine/base/memory.h"

#include <string.h>
#include <strings.h>

enum { MOST_FORCED_TOKENS = 64 };

/* Whisper's tokens hold a language's code, but its settings may give the name. */
static const char language_codes[] =
    ",afrikaans=af,albanian=sq,amharic=am,arabic=ar,armenian=hy,assamese=as,azerbaijani=az,"
    "bashkir=ba,basque=eu,belarusian=be,bengali=bn,bosnian=bs,breton=br,bulgarian=bg,burmese=my,"
    "cantonese=yue,castilian=es,catalan=ca,chinese=zh,croatian=hr,czech=cs,danish=da,dutch=nl,"
    "english=en,estonian=et,faroese=fo,finnish=fi,flemish=nl,french=fr,galician=gl,georgian=ka,"
    "german=de,greek=el,gujarati=gu,haitian=ht,haitian creole=ht,hausa=ha,hawaiian=haw,hebrew=he,"
    "hindi=hi,hungarian=hu,icelandic=is,indonesian=id,italian=it,japanese=ja,javanese=jw,"
    "kannada=kn,kazakh=kk,khmer=km,korean=ko,lao=lo,latin=la,latvian=lv,letzeburgesch=lb,"
    "lingala=ln,lithuanian=lt,luxembourgish=lb,macedonian=mk,malagasy=mg,malay=ms,malayalam=ml,"
    "maltese=mt,mandarin=zh,maori=mi,marathi=mr,moldavian=ro,moldovan=ro,mongolian=mn,myanmar=my,"
    "nepali=ne,norwegian=no,nynorsk=nn,occitan=oc,panjabi=pa,pashto=ps,persian=fa,polish=pl,"
    "portuguese=pt,punjabi=pa,pushto=ps,romanian=ro,russian=ru,sanskrit=sa,serbian=sr,shona=sn,"
    "sindhi=sd,sinhala=si,sinhalese=si,slovak=sk,slovenian=sl,somali=so,spanish=es,sundanese=su,"
    "swahili=sw,swedish=sv,tagalog=tl,tajik=tg,tamil=ta,tatar=tt,telugu=te,thai=th,tibetan=bo,"
    "turkish=tr,turkmen=tk,ukrainian=uk,urdu=ur,uzbek=uz,valencian=ca,vietnamese=vi,welsh=cy,"
    "yiddish=yi,yoruba=yo,";

/* `language` is a name, a code, or a token such as <|hi|>. */
static json_t *find_language(const json_t *settings, const char *language)
{
    CAL_AUTO char *name = cal_format(",%s=", language);
    const char *listed = strcasestr(language_codes, name);
    const char *code = listed ? listed + strlen(name) : language;
    CAL_AUTO char *wanted = cal_format("<|%.*s|>", (int)strcspn(code, ","), code);
    const char *token;
    json_t *id;
    json_object_foreach (json_object_get(settings, "lang_to_id"), token, id)
        if (strcasecmp(token, wanted) == 0 || strcasecmp(token, language) == 0)
            return id;
    return NULL;
}

static cal_status add_language_and_task(const json_t *settings, const char *language,
                                        const char *task, json_t *prompt, cal_error *err)
{
    json_t *language_id = language ? find_language(settings, language) : json_null();
    json_t *task_id = json_object_get(json_object_get(settings, "task_to_id"), task);
    if (!language_id || !task_id)
        return cal_fail(err, CAL_INVALID, "invalid_model",
                        "generation_config.json asks for '%.100s', which its %s does not have; "
                        "correct it",
                        language_id ? task : language, language_id ? "task_to_id" : "lang_to_id");
    json_array_append(prompt, language_id);
    json_array_append(prompt, task_id);
    return CAL_OK;
}

/* Each is [position, token]. */
static void add_forced_ids(const json_t *pairs, json_t *prompt)
{
    size_t index;
    json_t *pair;
    json_array_foreach (pairs, index, pair) {
        json_int_t position = json_integer_value(json_array_get(pair, 0));
        if (position < 1 || position > MOST_FORCED_TOKENS)
            continue;
        while (json_array_size(prompt) <= (size_t)position)
            json_array_append_new(prompt, json_null());
        json_array_set(prompt, (size_t)position, json_array_get(pair, 1));
    }
}

cal_status cal_decoder_prompt_complete(const json_t *settings, json_t *prompt, cal_error *err)
{
    const char *language = cal_json_string_at(settings, "language");
    const char *task = cal_json_string_at(settings, "task");
    bool multilingual = json_object_size(json_object_get(settings, "lang_to_id")) > 0;
    if (multilingual && (language || task))
        CAL_TRY(add_language_and_task(settings, language, task ? task : "transcribe", prompt, err));
    else
        add_forced_ids(json_object_get(settings, "forced_decoder_ids"), prompt);
    if (json_array_size(prompt) == 1)
        json_array_append(prompt, multilingual ? json_null()
                                               : json_object_get(settings, "forced_bos_token_id"));

    json_t *untimed = json_object_get(settings, "no_timestamps_token_id");
    size_t last = json_array_size(prompt) - 1;
    if (json_equal(untimed, json_array_get(prompt, last)))
        json_array_remove(prompt, last);
    if (!json_is_true(json_object_get(settings, "return_timestamps")))
        json_array_append(prompt, untimed);
    return CAL_OK;
}
