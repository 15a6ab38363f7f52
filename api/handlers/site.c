#include "api/handlers/site.h"

#include "engine/base/memory.h"

#include <nettle/base64.h>
#include <string.h>

/* Defines `name` as the text of one or more FILE_TEXT()s. api/site.mk lists them for make. */
#define FILE_TEXT(path) ".incbin \"api/" path "\"\n"
#define EMBED(name, files)                                                                         \
    __asm__(".pushsection .rodata\n.globl " #name "\n.hidden " #name "\n" #name ":\n" files        \
            ".byte 0\n.popsection");                                                               \
    extern const char name[]

EMBED(cal_site_openapi, FILE_TEXT("openapi.json"));
EMBED(cal_site_markup, FILE_TEXT("web/index.html"));
EMBED(cal_site_style, FILE_TEXT("web/style.css"));
EMBED(cal_site_script,
      FILE_TEXT("web/daemon.js") FILE_TEXT("web/views.js") FILE_TEXT("web/chart.js")
          FILE_TEXT("web/frontier.js") FILE_TEXT("web/examples.js") FILE_TEXT("web/forms.js")
              FILE_TEXT("web/app.js"));

/* How a Content-Security-Policy names one inline script or style. The caller frees it. */
static char *policy_source(const char *text)
{
    struct sha256_ctx hash;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char encoded[BASE64_ENCODE_RAW_LENGTH(sizeof digest) + 1] = {0};
    sha256_init(&hash);
    sha256_update(&hash, strlen(text), (const uint8_t *)text);
    sha256_digest(&hash, sizeof digest, digest);
    base64_encode_raw(encoded, sizeof digest, digest);
    return cal_format("'sha256-%s'", encoded);
}

void cal_answer_page(cal_reply *out)
{
    const char *head_end = strstr(cal_site_markup, "</head>");
    CAL_AUTO char *page =
        cal_format("%.*s<style>%s</style>\n<script type=\"module\">%s</script>\n%s",
                   (int)(head_end - cal_site_markup), cal_site_markup, cal_site_style,
                   cal_site_script, head_end);
    cal_reply_bytes(out, "text/html; charset=utf-8", page, strlen(page));

    /* Even if a name from a model did become markup, it could run nothing and reach nobody. */
    CAL_AUTO char *script = policy_source(cal_site_script);
    CAL_AUTO char *style = policy_source(cal_site_style);
    cal_reply_header(out, "Content-Security-Policy",
                     "default-src 'none'; script-src %s; style-src %s; connect-src 'self'; "
                     "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
                     script, style);
}

void cal_answer_openapi(cal_reply *out)
{
    cal_reply_bytes(out, "application/json", cal_site_openapi, strlen(cal_site_openapi));
}
