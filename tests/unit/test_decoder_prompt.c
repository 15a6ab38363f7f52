/* The prompts are those of transformers' generate() for the same settings. */
#include "engine/base/memory.h"
#include "server/cli/decoder_prompt.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const char whisper[] =
    "{\"lang_to_id\": {\"<|en|>\": 2, \"<|hi|>\": 3}, \"no_timestamps_token_id\": 6,"
    " \"task_to_id\": {\"transcribe\": 4, \"translate\": 5}, \"forced_decoder_ids\": [[1, 2], [2, "
    "4], [3, 6]]}";

/* `expected` is the prompt, or the error's detail. */
static void assert_prompt(const char *changes, const char *expected)
{
    json_auto_t *settings = json_loads(whisper, 0, NULL), *prompt = json_pack("[i]", 1);
    json_object_update_new(settings, json_loads(changes, 0, NULL));
    cal_error err = {0};
    cal_status status = cal_decoder_prompt_complete(settings, prompt, &err);
    CAL_AUTO char *text = json_dumps(prompt, 0);
    assert_string_equal(status == CAL_OK ? text : err.detail, expected);
}

static void language_and_task_overrule_forced_tokens(void **state)
{
    (void)state;
    assert_prompt("{}", "[1, 2, 4, 6]");
    assert_prompt("{\"language\": \"<|hi|>\", \"task\": \"translate\"}", "[1, 3, 5, 6]");
    assert_prompt("{\"language\": \"hi\"}", "[1, 3, 4, 6]");
    assert_prompt("{\"language\": \"Hindi\", \"return_timestamps\": true}", "[1, 3, 4]");
    assert_prompt("{\"return_timestamps\": true}", "[1, 2, 4]");
}

static void a_language_that_is_not_given_is_left_to_the_model(void **state)
{
    (void)state;
    assert_prompt("{\"task\": \"translate\"}", "[1, null, 5, 6]");
    assert_prompt("{\"forced_decoder_ids\": []}", "[1, null, 6]");
}

static void an_unknown_language_is_named(void **state)
{
    (void)state;
    assert_prompt("{\"language\": \"welsh\"}", "generation_config.json asks for 'welsh', which its "
                                               "lang_to_id does not have; correct it");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(language_and_task_overrule_forced_tokens),
        cmocka_unit_test(a_language_that_is_not_given_is_left_to_the_model),
        cmocka_unit_test(an_unknown_language_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
