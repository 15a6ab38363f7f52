/* Allocation, scope-bound ownership, growable arrays and arenas.
 *
 * A size that comes from outside goes through cal_try_alloc(), which fails softly. Bookkeeping
 * uses the functions that cannot return NULL: they exit with CAL_EXIT_NO_MEMORY, which in a
 * worker fails one job and nothing else. All of it is released with free(). */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

enum { CAL_EXIT_NO_MEMORY = 71 };

#define CAL_COUNT(array) (sizeof(array) / sizeof *(array))
#define CAL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CAL_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Zeroed memory, or NULL with *err set to CAL_NO_MEMORY. */
void *cal_try_alloc(size_t count, size_t item_bytes, cal_error *err);

void *cal_alloc(size_t count, size_t item_bytes) __attribute__((returns_nonnull)); /* zeroed */
void *cal_resize(void *block, size_t count, size_t item_bytes) __attribute__((returns_nonnull));
char *cal_strdup(const char *text) __attribute__((returns_nonnull));
char *cal_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* `CAL_AUTO char *text = ...` is freed at the end of its scope. */
void cal_free_pointer(void *address);
#define CAL_AUTO __attribute__((cleanup(cal_free_pointer)))

/* After CAL_OWNED_TYPE(t), `CAL_OWNED(t) x = NULL` is a `t *` passed to t_free() at scope's end. */
#define CAL_OWNED_TYPE(type)                                                                       \
    static inline void type##_cleanup(struct type **address)                                       \
    {                                                                                              \
        type##_free(*address);                                                                     \
    }
#define CAL_OWNED(type) __attribute__((cleanup(type##_cleanup))) struct type *

/* `CAL_SCOPED(t) x = {0}` is a `t` whose address is passed to t_clear() at scope's end. */
#define CAL_SCOPED(type) __attribute__((cleanup(type##_clear))) type

/* Takes a pointer out of an owning variable, leaving NULL. */
void *cal_take_pointer(void *address);
#define CAL_TAKE(variable) cal_take_pointer(&(variable))

/* Appends to a heap array that only ever grows this way; its capacity follows from its count. */
void *cal_grow(void *items, size_t count, size_t item_bytes) __attribute__((returns_nonnull));
#define CAL_PUSH(items, count, ...)                                                                \
    do {                                                                                           \
        (items) = cal_grow((items), (count), sizeof(__typeof__(*(items))));                        \
        (items)[count] = __VA_ARGS__;                                                              \
        (count)++;                                                                                 \
    } while (0)

/* `CAL_EACH (item, items, count)` visits a pointer to each element. */
#define CAL_EACH(item, items, count)                                                               \
    for (__typeof__(*(items)) *(item) = (items); (item) && (item) < (items) + (count); (item)++)

/* Memory that is released all at once. Not thread-safe. */
typedef struct cal_arena cal_arena;
cal_arena *cal_arena_create(void) __attribute__((returns_nonnull));
void cal_arena_free(cal_arena *arena);
CAL_OWNED_TYPE(cal_arena)
void *cal_arena_alloc(cal_arena *arena, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull)); /* zeroed */
void *cal_arena_try_alloc(cal_arena *arena, size_t count, size_t item_bytes, cal_error *err);
void *cal_arena_copy(cal_arena *arena, const void *items, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));
char *cal_arena_format(cal_arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));
