/* Reads JSON in place, keeping every digit of a number. */

#define SEMEL_INSIDE_SDK
#include "semel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { DEPTH_LIMIT = 128 };

typedef struct {
    uint8_t *at, *end;
} reader;

static bool take(reader *in, const char *choices) {
    if (in->at == in->end || *in->at == 0 || !strchr(choices, *in->at)) return false;
    in->at++;
    return true;
}

static void skip_space(reader *in) {
    while (take(in, " \t\r\n")) continue;
}

static bool take_token(reader *in, const char *token) {
    skip_space(in);
    size_t length = strlen(token);
    if ((size_t)(in->end - in->at) < length || memcmp(in->at, token, length) != 0) return false;
    in->at += length;
    return true;
}

static bool skip_digits(reader *in) {
    uint8_t *start = in->at;
    while (take(in, "0123456789")) continue;
    return in->at > start;
}

static bool skip_number(reader *in) {
    take(in, "-");
    if (!take(in, "0") && !skip_digits(in)) return false;
    if (take(in, ".") && !skip_digits(in)) return false;
    if (!take(in, "eE")) return true;
    take(in, "+-");
    return skip_digits(in);
}

/* Reads the four hex digits of a \u escape, or returns -1 if they are invalid. */
static long read_unit(reader *in) {
    char digits[5] = {0};
    for (int index = 0; index < 4; index++) {
        if (!take(in, "0123456789abcdefABCDEF")) return -1;
        digits[index] = (char)in->at[-1];
    }
    return strtol(digits, NULL, 16);
}

/* Reads what follows a backslash, and returns the character that it stands for, or -1. */
static long read_escape(reader *in) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (take(in, letters)) return meanings[strchr(letters, in->at[-1]) - letters];
    long high = take(in, "u") ? read_unit(in) : -1;
    if (high < 0xD800 || high > 0xDFFF) return high;
    long low = high < 0xDC00 && take(in, "\\") && take(in, "u") ? read_unit(in) : -1;
    if (low < 0xDC00 || low > 0xDFFF) return -1;
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static void append_utf8(handler_string_t *out, long character) {
    static const uint8_t lead[] = {0x00, 0xC0, 0xE0, 0xF0};
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    out->ptr[out->len++] = (uint8_t)(lead[more] | character >> 6 * more);
    while (more--) out->ptr[out->len++] = (uint8_t)(0x80 | (character >> 6 * more & 0x3F));
}

/* Passes over a string, and unescapes it into `out` if there is one. */
static bool read_string(reader *in, handler_string_t *out) {
    if (!take_token(in, "\"")) return false;
    while (in->at < in->end && *in->at >= ' ') {
        uint8_t byte = *in->at++;
        if (byte == '"') return true;
        if (byte != '\\') {
            if (out) out->ptr[out->len++] = byte;
            continue;
        }
        long character = read_escape(in);
        if (character < 0) return false;
        if (out) append_utf8(out, character);
    }
    return false;
}

static bool skip_value(reader *in, int depth) {
    bool is_object = take_token(in, "{");
    if (is_object || take_token(in, "[")) {
        const char *close = is_object ? "}" : "]";
        if (depth == DEPTH_LIMIT) {
            semel_fail("the JSON is nested deeper than %d levels", DEPTH_LIMIT);
            return false;
        }
        if (take_token(in, close)) return true;
        do {
            if (is_object && !(read_string(in, NULL) && take_token(in, ":"))) return false;
            if (!skip_value(in, depth + 1)) return false;
        } while (take_token(in, ","));
        return take_token(in, close);
    }
    if (in->at < in->end && *in->at == '"') return read_string(in, NULL);
    return take_token(in, "true") || take_token(in, "false") || take_token(in, "null") || skip_number(in);
}

/* The text of the next value. If it is broken, the event fails and the text is empty. */
static handler_string_t read_span(reader *in) {
    skip_space(in);
    uint8_t *start = in->at;
    if (skip_value(in, 0)) return (handler_string_t){start, (size_t)(in->at - start)};
    semel_fail("the JSON is broken %zu bytes into a value", (size_t)(in->at - start));
    in->at = in->end;
    return (handler_string_t){start, 0};
}

static semel_value decode(handler_string_t span) {
    uint8_t first = span.len ? *span.ptr : 'n';
    if (first == 'n') return semel_null();
    if (first == 't' || first == 'f') return semel_boolean(first == 't');
    if (first == '{' || first == '[') return (semel_value){SEMEL_HANDLER_DB_VALUE_JSON, {.json = span}};

    semel_value value = {SEMEL_HANDLER_DB_VALUE_TEXT, {.text = {semel_alloc(span.len + 1), 0}}};
    if (first == '"') {
        read_string(&(reader){span.ptr, span.ptr + span.len}, &value.val.text);
        return value;
    }
    value.val.text.len = span.len;
    char *rest, *digits = memcpy(value.val.text.ptr, span.ptr, span.len);
    errno = 0;
    long long integer = strtoll(digits, &rest, 10);
    return *rest || errno ? value : semel_integer(integer);
}

/* Whether the span of a JSON string spells `name`. */
static bool spells(handler_string_t span, const char *name) {
    if (span.len < 2 || *span.ptr != '"') return false;
    handler_string_t text = {span.ptr + 1, span.len - 2};
    if (memchr(text.ptr, '\\', text.len)) text = decode(span).val.text;
    return text.len == strlen(name) && memcmp(text.ptr, name, text.len) == 0;
}

static reader open_json(semel_value value) {
    if (value.tag != SEMEL_HANDLER_DB_VALUE_JSON) return (reader){NULL, NULL};
    return (reader){value.val.json.ptr, value.val.json.ptr + value.val.json.len};
}

semel_value semel_payload(const semel_event *event) {
    if (!event->payload.is_some) {
        semel_fail("the event is a tombstone: it has no payload to decode");
        return semel_null();
    }
    reader in = {event->payload.val.ptr, event->payload.val.ptr + event->payload.val.len};
    handler_string_t span = read_span(&in);
    skip_space(&in);
    if (in.at != in.end) semel_fail("more follows the payload's JSON value");
    return decode(span);
}

bool semel_find(semel_value object, const char *name, semel_value *found) {
    reader in = open_json(object);
    if (!take_token(&in, "{")) {
        semel_fail("`%s` is looked up in something that is no JSON object", name);
        return false;
    }
    if (take_token(&in, "}")) return false;
    handler_string_t last = {NULL, 0};
    do {
        bool wanted = spells(read_span(&in), name);
        take_token(&in, ":");
        handler_string_t span = read_span(&in);
        if (wanted) last = span;
    } while (take_token(&in, ","));
    if (last.len) *found = decode(last);
    return last.len > 0;
}

semel_value semel_get(semel_value object, const char *name) {
    semel_value found = semel_null();
    if (!semel_find(object, name, &found)) semel_fail("the JSON object has no `%s`", name);
    return found;
}

bool semel_next(semel_value array, size_t *cursor, semel_value *item) {
    reader in = open_json(array);
    if (*cursor == 0 && !take_token(&in, "[")) {
        semel_fail("items are read from something that is no JSON array");
        return false;
    }
    in.at += *cursor;
    if (*cursor == 0 ? take_token(&in, "]") : !take_token(&in, ",")) return false;
    *item = decode(read_span(&in));
    *cursor = (size_t)(in.at - array.val.json.ptr);
    return true;
}
