/* Corrects WASI's C library, or fails the event, where it would give a wrong answer and no error.
 * The linker's --wrap sends each call of `name` to `__wrap_name`, and `__real_name` to the library. */

#define SEMEL_INSIDE_SDK
#include "semel.h"

#include <iconv.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

void __real___secs_to_zone(long long seconds, int local, int *is_summer, int *offset, long *other_offset,
                           const char **name);
char *__real_setlocale(int category, const char *name);
locale_t __real_newlocale(int mask, const char *name, locale_t base);
int __real_strcoll(const char *one, const char *another);
size_t __real_iconv(iconv_t conversion, char **in, size_t *in_left, char **out, size_t *out_left);

#define IS_AMONG(name, ...) is_among(name, (const char *[]){__VA_ARGS__, NULL})

static bool is_among(const char *name, const char **names) {
    while (*names && strcmp(*names, name) != 0) names++;
    return *names;
}

/* The library calls this for localtime, mktime and ctime. */
void __wrap___secs_to_zone(long long seconds, int local, int *is_summer, int *offset, long *other_offset,
                           const char **name) {
    const char *zone = getenv("TZ");
    if (zone && !IS_AMONG(zone + (*zone == ':'), "", "UTC", "UTC0", "GMT", "GMT0", "Etc/UTC", "Etc/GMT")) {
        semel_fail("TZ is `%s`, but localtime and mktime know only UTC: use semel_local_time", zone);
    }
    __real___secs_to_zone(seconds, local, is_summer, offset, other_offset, name);
}

static bool is_plain(const char *locale) {
    return IS_AMONG(locale, "", "C", "POSIX", "C.UTF-8", "C.utf8");
}

/* Characters are read as UTF-8 in any locale. American English is a common way to ask for just that,
 * and it writes numbers, days and months as the C locale does. */
static void check_locale(int mask, const char *locale) {
    if (is_plain(locale) || IS_AMONG(locale, "en_US.UTF-8", "en_US.utf8")) return;
    if (mask == LC_CTYPE_MASK && (strstr(locale, ".UTF-8") || strstr(locale, ".utf8"))) return;
    semel_fail("the C library has no locale `%s`: use C.UTF-8", locale);
}

char *__wrap_setlocale(int category, const char *name) {
    char *result = __real_setlocale(category, name);
    /* The name may be empty or list several locales, so the library is asked what it made of it. */
    for (int part = 0; name && part < LC_ALL; part++) {
        if (category == part || category == LC_ALL) check_locale(1 << part, __real_setlocale(part, NULL));
    }
    return result;
}

locale_t __wrap_newlocale(int mask, const char *name, locale_t base) {
    check_locale(mask, name);
    return __real_newlocale(mask, name, base);
}

int __wrap_strcoll(const char *one, const char *another) {
    const char *locale = __real_setlocale(LC_COLLATE, NULL);
    if (!is_plain(locale)) semel_fail("strcoll cannot sort as `%s` does: use strcmp", locale);
    return __real_strcoll(one, another);
}

/* The library garbles UTF-8 unless that is also the encoding of the current locale. */
size_t __wrap_iconv(iconv_t conversion, char **in, size_t *in_left, char **out, size_t *out_left) {
    const char *locale = __real_setlocale(LC_CTYPE, NULL);
    __real_setlocale(LC_CTYPE, "C.UTF-8");
    size_t result = __real_iconv(conversion, in, in_left, out, out_left);
    __real_setlocale(LC_CTYPE, locale);
    return result;
}
