#include "engine/builder/findings.h"

#include "engine/base/json.h"

#include <stdarg.h>
#include <stdio.h>

cal_findings cal_findings_create(void)
{
    return (cal_findings){json_array(), json_array()};
}

void cal_findings_clear(cal_findings *findings)
{
    json_decref(findings->warnings);
    json_decref(findings->decisions);
}

void cal_findings_decide(cal_findings *findings, const char *field, json_t *choice,
                         const char *format, ...)
{
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    json_array_append_new(findings->decisions,
                          json_pack("{s:s, s:o, s:o}", "field", field, "choice", choice, "reason",
                                    cal_json_text(reason)));
}
