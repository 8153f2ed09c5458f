/* Collects the rows that a handler describes, and hands them or its failure to the host. */

#define SEMEL_INSIDE_SDK
#include "semel.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef semel_handler_db_list_field_t fields;
typedef semel_handler_db_list_assignment_t assignments;

/* Stands for the row's `if_stale` in a condition of semel_newer, until the row is recorded. */
enum { IF_STALE = UINT8_MAX };

struct semel_row {
    enum { UPSERT, INSERT, UPDATE } verb;
    handler_string_t table;
    fields key, initial;
    assignments values;
    semel_handler_db_list_condition_t conditions;
    semel_fallback fallback, if_stale;
    semel_row *next;
};

typedef struct block {
    struct block *next;
    max_align_t bytes[];
} block;

/* The state of the event that is being handled. */
static block *blocks;
static semel_row *rows, **last_row;
static char failure[1024];
static bool failed;
static const char *failure_place;
const char *semel_place;

void *semel_alloc(size_t size) {
    block *fresh = size < SIZE_MAX - sizeof(block) ? calloc(1, sizeof(block) + size) : NULL;
    if (!fresh) abort();
    fresh->next = blocks;
    blocks = fresh;
    return fresh->bytes;
}

static void *copy(const void *bytes, size_t length) {
    return memcpy(semel_alloc(length), bytes, length);
}

static handler_string_t string(const char *text) {
    return (handler_string_t){copy(text, strlen(text)), strlen(text)};
}

/* Returns the list with room for one more item. It is full when its length is a power of two. */
static void *grown(void *items, size_t length, size_t size) {
    if (length == 0) return semel_alloc(size);
    if (length & (length - 1)) return items;
    return memcpy(semel_alloc(2 * length * size), items, length * size);
}

void semel_fail(const char *format, ...) {
    if (failed) return;
    failed = true;
    failure_place = semel_place;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    /* A message that was cut must not end in half a character. */
    if (length >= (int)sizeof failure) {
        for (int end = sizeof failure - 2; end >= 0 && failure[end] & 0x80; end--) failure[end] = 0;
    }
}

bool semel_is(const semel_event *event, const char *kind) {
    return event->kind.is_some && event->kind.val.len == strlen(kind) &&
           memcmp(event->kind.val.ptr, kind, strlen(kind)) == 0;
}

#define VALUE(tag, ...) ((semel_value){SEMEL_HANDLER_DB_VALUE_##tag, {__VA_ARGS__}})

semel_value semel_null(void) { return VALUE(NULL, 0); }
semel_value semel_boolean(bool value) { return VALUE(BOOLEAN, .boolean = value); }
semel_value semel_integer(int64_t value) { return VALUE(INTEGER, .integer = value); }
semel_value semel_float(double value) { return VALUE(FLOAT, .float_ = value); }
semel_value semel_text(const char *value) { return VALUE(TEXT, .text = string(value)); }
semel_value semel_json(const char *document) { return VALUE(JSON, .json = string(document)); }
semel_value semel_time(int64_t micros) { return VALUE(TIME, .time = micros); }

semel_value semel_bytes(const void *bytes, size_t length) {
    return VALUE(BYTES, .bytes = {copy(bytes, length), length});
}

static semel_row *add_row(semel_row start) {
    semel_row *row = copy(&start, sizeof start);
    row->if_stale = SEMEL_SKIP_EVENT;
    *last_row = row;
    last_row = &row->next;
    return row;
}

semel_row *semel_upsert(const char *table) {
    return add_row((semel_row){.verb = UPSERT, .table = string(table)});
}

semel_row *semel_insert(const char *table, semel_fallback if_exists) {
    return add_row((semel_row){.verb = INSERT, .table = string(table), .fallback = if_exists});
}

semel_row *semel_update(const char *table, semel_fallback if_absent) {
    return add_row((semel_row){.verb = UPDATE, .table = string(table), .fallback = if_absent});
}

static void add_field(fields *list, const char *column, semel_value value) {
    list->ptr = grown(list->ptr, list->len, sizeof *list->ptr);
    list->ptr[list->len++] = (semel_handler_db_field_t){string(column), value};
}

void semel_key(semel_row *row, const char *column, semel_value value) {
    add_field(&row->key, column, value);
}

static void assign(assignments *list, handler_string_t column, semel_value value, uint8_t rule) {
    list->ptr = grown(list->ptr, list->len, sizeof *list->ptr);
    list->ptr[list->len++] = (semel_handler_db_assignment_t){column, value, rule};
}

#define RULE(name, rule)                                                           \
    void name(semel_row *row, const char *column, semel_value value) {             \
        assign(&row->values, string(column), value, SEMEL_HANDLER_DB_RULE_##rule); \
    }

RULE(semel_set, SET)
RULE(semel_greatest, GREATEST)
RULE(semel_least, LEAST)
RULE(semel_first, FIRST)
RULE(semel_merge, MERGE)
RULE(semel_union, UNION)

void semel_initial(semel_row *row, const char *column, semel_value value) {
    if (row->verb == UPDATE) semel_fail("an update inserts nothing, so %s cannot be initial", column);
    add_field(&row->initial, column, value);
}

void semel_newer(semel_row *row, const char *column, semel_value value) {
    semel_when(row, column, SEMEL_IS(LESS_THAN, value), (semel_fallback)IF_STALE);
    semel_set(row, column, value);
}

void semel_if_stale(semel_row *row, semel_fallback fallback) { row->if_stale = fallback; }

void semel_when(semel_row *row, const char *column, semel_comparison is, semel_fallback otherwise) {
    if (row->verb == INSERT) semel_fail("an insert takes no condition on %s: use an upsert", column);
    if (is.tag == SEMEL_HANDLER_DB_COMPARISON_ONE_OF || is.tag == SEMEL_HANDLER_DB_COMPARISON_NONE_OF) {
        is.val.one_of.ptr = copy(is.val.one_of.ptr, is.val.one_of.len * sizeof(semel_value));
    }
    semel_handler_db_list_condition_t *list = &row->conditions;
    list->ptr = grown(list->ptr, list->len, sizeof *list->ptr);
    list->ptr[list->len++] = (semel_handler_db_condition_t){string(column), is, otherwise};
}

static assignments all_set(const fields *values) {
    assignments list = {NULL, 0};
    for (size_t index = 0; index < values->len; index++) {
        assign(&list, values->ptr[index].column, values->ptr[index].value, SEMEL_HANDLER_DB_RULE_SET);
    }
    return list;
}

__attribute__((overloadable)) void semel_handler_db_upsert(
    handler_string_t *table, fields *key, fields *values, fields *initial,
    semel_handler_db_on_conflict_t *on_conflict) {
    assignments set = all_set(values);
    semel_handler_db_upsert(table, key, &set, initial, on_conflict);
}

__attribute__((overloadable)) void semel_handler_db_update_if(
    handler_string_t *table, fields *key, semel_handler_db_list_condition_t *conditions, fields *values,
    semel_handler_db_fallback_t on_absent) {
    assignments set = all_set(values);
    semel_handler_db_update_if(table, key, conditions, &set, on_absent);
}

static void record(semel_row *row) {
    for (size_t index = 0; index < row->conditions.len; index++) {
        semel_handler_db_condition_t *condition = &row->conditions.ptr[index];
        if (condition->otherwise == IF_STALE) condition->otherwise = row->if_stale;
    }
    if (row->verb == UPDATE) {
        semel_handler_db_update_if(&row->table, &row->key, &row->conditions, &row->values, row->fallback);
        return;
    }
    semel_handler_db_on_conflict_t conflict = {.tag = SEMEL_HANDLER_DB_ON_CONFLICT_OVERWRITE};
    if (row->verb == INSERT) {
        conflict.tag = SEMEL_HANDLER_DB_ON_CONFLICT_KEEP;
        conflict.val.keep = row->fallback;
    } else if (row->conditions.len > 0) {
        conflict.tag = SEMEL_HANDLER_DB_ON_CONFLICT_OVERWRITE_IF;
        conflict.val.overwrite_if = row->conditions;
    }
    semel_handler_db_upsert(&row->table, &row->key, &row->values, &row->initial, &conflict);
}

/* Copies names to the heap, because the bindings free whatever an export returns. */
static handler_list_string_t owned_names(const char *const *names) {
    handler_list_string_t list = {NULL, 0};
    while (names[list.len]) list.len++;
    list.ptr = calloc(list.len, sizeof *list.ptr);
    for (size_t index = 0; index < list.len; index++) handler_string_dup(&list.ptr[index], names[index]);
    return list;
}

void exports_handler_subscribe(handler_subscription_t *subscription) {
    handler_string_dup(&subscription->group, semel_group);
    subscription->topics = owned_names(semel_topics);
    subscription->tables = owned_names(semel_tables);
}

static void describe_failure(handler_string_t *error) {
    char *text = failure;
    if (failure_place) {
        text = semel_alloc(sizeof failure + strlen(failure_place) + strlen(" ()"));
        sprintf(text, "%s (%s)", failure, failure_place);
    }
    handler_string_dup(error, text);
}

bool exports_handler_handle(handler_event_t *event, handler_string_t *error) {
    rows = NULL;
    last_row = &rows;
    failed = false;

    semel_handle(event);
    fflush(stdout);
    for (semel_row *row = rows; row && !failed; row = row->next) record(row);
    if (failed) describe_failure(error);

    while (blocks) {
        block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
    handler_event_free(event);
    return !failed;
}
