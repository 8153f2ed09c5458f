/* Write semel handlers in C: name the subscription with SEMEL_SUBSCRIBE, and define semel_handle.
 * The host commits the rows that it describes, in order, unless it has failed. */

#ifndef SEMEL_H
#define SEMEL_H

#include "handler.h" /* generated from the contract; all of it can be called directly */

typedef handler_event_t semel_event;
typedef semel_handler_db_value_t semel_value;
typedef semel_handler_db_comparison_t semel_comparison;
typedef struct semel_row semel_row;

/* What happens when a write does not apply. */
typedef enum {
    SEMEL_IGNORE = SEMEL_HANDLER_DB_FALLBACK_IGNORE,
    SEMEL_SKIP_EVENT = SEMEL_HANDLER_DB_FALLBACK_SKIP_EVENT,
    SEMEL_RETRY_EVENT = SEMEL_HANDLER_DB_FALLBACK_RETRY_EVENT,
    SEMEL_REJECT_EVENT = SEMEL_HANDLER_DB_FALLBACK_REJECT_EVENT,
} semel_fallback;

/* SEMEL_SUBSCRIBE("order-service", ("orders"), ("orders", "payments")); */
#define SEMEL_SUBSCRIBE(group, topics, tables)                  \
    const char *const semel_group = group;                      \
    const char *const semel_topics[] = {SEMEL_NAMES topics};    \
    const char *const semel_tables[] = {SEMEL_NAMES tables}
#define SEMEL_NAMES(...) __VA_ARGS__, NULL
extern const char *const semel_group, *const semel_topics[], *const semel_tables[];

/* You define this. */
void semel_handle(const semel_event *event);

bool semel_is(const semel_event *event, const char *kind);

/* Makes the event a dead letter once semel_handle returns. The first message is kept, and ends with
 * the file and line of the call. */
__attribute__((format(printf, 1, 2))) void semel_fail(const char *format, ...);

/* Zeroed memory that lasts until the event has been handled. */
void *semel_alloc(size_t size);

/* Values. Text is also the form for a uuid, an exact decimal or a date. Each is a copy. */
semel_value semel_null(void);
semel_value semel_boolean(bool value);
semel_value semel_integer(int64_t value);
semel_value semel_float(double value);
semel_value semel_text(const char *value);
semel_value semel_bytes(const void *bytes, size_t length);
semel_value semel_json(const char *document);
semel_value semel_time(int64_t micros);

/* The time on the clocks of an IANA zone, as text in a format of strftime. An unknown zone fails the
 * event. For the local day: semel_local_time(semel_text("Europe/Oslo"), event->occurred_at, "%F") */
semel_value semel_local_time(semel_value zone, int64_t micros, const char *format);

/* JSON. A string is read as text; a number as an integer if it is one of 64 bits, or else as text
 * with all of its digits; an object or an array as json. Bad JSON fails the event. */
semel_value semel_payload(const semel_event *event);
/* A member of an object. If there is none, the event fails. */
semel_value semel_get(semel_value object, const char *name);
/* A member that may be absent. */
bool semel_find(semel_value object, const char *name, semel_value *found);
/* The next item of an array. `cursor` starts at 0. */
bool semel_next(semel_value array, size_t *cursor, semel_value *item);

/* Inserts the row, or sets the columns of the existing one where every condition holds. */
semel_row *semel_upsert(const char *table);
/* Inserts the row. An existing one is kept. */
semel_row *semel_insert(const char *table, semel_fallback if_exists);
/* Sets the columns of an existing row where every condition holds. */
semel_row *semel_update(const char *table, semel_fallback if_absent);

void semel_key(semel_row *row, const char *column, semel_value value);
void semel_set(semel_row *row, const char *column, semel_value value);
/* Keeps the greater, or the lesser, of this and the stored value. A null gives the other one. */
void semel_greatest(semel_row *row, const char *column, semel_value value);
void semel_least(semel_row *row, const char *column, semel_value value);
/* Keeps the stored value, unless that is null. */
void semel_first(semel_row *row, const char *column, semel_value value);
/* Applies a JSON merge patch (RFC 7396). */
void semel_merge(semel_row *row, const char *column, semel_value patch);
/* Adds the elements of a JSON array that an array column lacks. */
void semel_union(semel_row *row, const char *column, semel_value elements);
/* Sets a column only when the row is inserted. */
void semel_initial(semel_row *row, const char *column, semel_value value);
/* Sets a version or a time, and skips the event unless the stored one is less. */
void semel_newer(semel_row *row, const char *column, semel_value value);
/* Gives this row's semel_newer another fallback than SEMEL_SKIP_EVENT, before or after that call. */
void semel_if_stale(semel_row *row, semel_fallback fallback);
/* Tests the stored row. The first condition to fail decides what happens. */
void semel_when(semel_row *row, const char *column, semel_comparison is, semel_fallback otherwise);

/* SEMEL_IS(LESS_THAN, value), and so for EQUALS, NOT_EQUALS, AT_MOST, GREATER_THAN and AT_LEAST. */
#define SEMEL_IS(test, value) \
    ((semel_comparison){SEMEL_HANDLER_DB_COMPARISON_##test, {.equals = value}})
#define SEMEL_ONE_OF(...) SEMEL_LIST(ONE_OF, __VA_ARGS__)
#define SEMEL_NONE_OF(...) SEMEL_LIST(NONE_OF, __VA_ARGS__)
#define SEMEL_LIST(test, ...)                                    \
    ((semel_comparison){SEMEL_HANDLER_DB_COMPARISON_##test,      \
                        {.one_of = {(semel_value[]){__VA_ARGS__}, \
                                    sizeof((semel_value[]){__VA_ARGS__}) / sizeof(semel_value)}}})

/* The two writes of handler.h also take their values as plain fields, each of which is then set.
 * These are overloads and no macros, as a compound literal's commas would split a macro's argument. */
__attribute__((overloadable)) void semel_handler_db_upsert(
    handler_string_t *table, semel_handler_db_list_field_t *key, semel_handler_db_list_field_t *values,
    semel_handler_db_list_field_t *initial, semel_handler_db_on_conflict_t *on_conflict);
__attribute__((overloadable)) void semel_handler_db_update_if(
    handler_string_t *table, semel_handler_db_list_field_t *key,
    semel_handler_db_list_condition_t *conditions, semel_handler_db_list_field_t *values,
    semel_handler_db_fallback_t on_absent);

/* The rest lets a failure name its line. `semel_place` is "file:line" of the handler's call that is
 * under way, or NULL. A call restores it, because it may be an argument of another. */
extern const char *semel_place;

static inline void semel_restore_place(const char **outer) { semel_place = *outer; }

#define SEMEL_QUOTE(text) #text
#define SEMEL_LINE(line) SEMEL_QUOTE(line)
#define SEMEL_HERE(call)                                                                             \
    __extension__({                                                                                  \
        __attribute__((cleanup(semel_restore_place), unused)) const char *semel_outer = semel_place; \
        semel_place = __FILE_NAME__ ":" SEMEL_LINE(__LINE__);                                        \
        call;                                                                                        \
    })

#ifndef SEMEL_INSIDE_SDK
#define semel_fail(...) SEMEL_HERE(semel_fail(__VA_ARGS__))
#define semel_local_time(...) SEMEL_HERE(semel_local_time(__VA_ARGS__))
#define semel_payload(...) SEMEL_HERE(semel_payload(__VA_ARGS__))
#define semel_get(...) SEMEL_HERE(semel_get(__VA_ARGS__))
#define semel_find(...) SEMEL_HERE(semel_find(__VA_ARGS__))
#define semel_next(...) SEMEL_HERE(semel_next(__VA_ARGS__))
#define semel_initial(...) SEMEL_HERE(semel_initial(__VA_ARGS__))
#define semel_newer(...) SEMEL_HERE(semel_newer(__VA_ARGS__))
#define semel_when(...) SEMEL_HERE(semel_when(__VA_ARGS__))
#endif

#endif
