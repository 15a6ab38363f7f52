/* Runs a fuzz target once on each seed and finding. The program is named replay_NAME, lies beside
 * seeds_NAME, and is run from the project's root. */
#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "tests/fuzz/support.h"

#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void replay(const char *path)
{
    cal_error err;
    CAL_SCOPED(cal_mapping) file = {0};
    assert_int_equal(cal_mapping_open(path, &file, &err), CAL_OK);
    /* On the heap, where a sanitizer sees a read past the end. */
    CAL_AUTO uint8_t *input = cal_alloc(file.size_bytes, 1);
    if (file.size_bytes > 0)
        memcpy(input, file.bytes, file.size_bytes);
    assert_int_equal(LLVMFuzzerTestOneInput(input, file.size_bytes), 0);
}

static void survives_seeds_and_findings(void **state)
{
    glob_t found;
    int result = glob(*state, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; result == 0 && i < found.gl_pathc; i++) {
        print_message("%s\n", found.gl_pathv[i]);
        replay(found.gl_pathv[i]);
    }
    globfree(&found);
    assert_int_equal(result, 0);
}

int main(int argc, char **argv)
{
    const char *program = argc > 0 ? strstr(argv[0], "replay_") : NULL;
    if (!program)
        return EXIT_FAILURE;
    const char *name = program + strlen("replay_");
    CAL_AUTO char *inputs = cal_format("{%.*sseeds_%s,tests/fuzz/findings/%s}/*",
                                       (int)(program - argv[0]), argv[0], name, name);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(survives_seeds_and_findings, inputs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
