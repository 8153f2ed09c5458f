/* Gives the local time in a named zone, by the rules that the host has. */

#define SEMEL_INSIDE_SDK
#include "semel.h"

#include <string.h>
#include <time.h>

enum { TEXT_LIMIT = 256 };

static bool asks_for_zone_name(const char *format) {
    for (const char *at = format; (at = strchr(at, '%')) && at[1]; at += 2) {
        if (at[1] == 'Z') return true;
    }
    return false;
}

semel_value semel_local_time(semel_value zone, int64_t micros, const char *format) {
    int32_t offset = 0;
    if (zone.tag != SEMEL_HANDLER_DB_VALUE_TEXT) {
        semel_fail("a time zone must be text, such as Europe/Oslo");
    } else if (!semel_handler_host_utc_offset(&zone.val.text, micros, &offset)) {
        semel_fail("`%.*s` is no time zone: use an IANA name, such as Europe/Oslo",
                   (int)zone.val.text.len, zone.val.text.ptr);
    }
    if (asks_for_zone_name(format)) semel_fail("a zone has no abbreviation here: use %%z in place of %%Z");

    time_t seconds = micros / 1000000 - (micros % 1000000 < 0) + offset;
    struct tm local;
    gmtime_r(&seconds, &local);
    local.tm_gmtoff = offset;
    char text[TEXT_LIMIT];
    if (strftime(text, sizeof text, format, &local) > 0) return semel_text(text);
    semel_fail("`%s` is no format of strftime that gives 1 to %d bytes", format, TEXT_LIMIT - 1);
    return semel_text("");
}
