#include "storage/salvage.h"

#include "storage/database.h"

#include <string.h>

enum { INDEX_INTERIOR = 2, INDEX_LEAF = 10, TABLE_LEAF = 13, MOST_COLUMNS = 6 };

/* Bytes to read from. A read past their end gives zero, and marks them as overrun. */
typedef struct {
    const uint8_t *next, *end;
    bool overrun;
} reader;

static const uint8_t *take(reader *in, uint64_t size_bytes)
{
    in->overrun |= size_bytes > (uint64_t)(in->end - in->next);
    if (in->overrun)
        return NULL;
    in->next += size_bytes;
    return in->next - size_bytes;
}

static uint64_t read_number(reader *in, size_t size_bytes)
{
    const uint8_t *bytes = take(in, size_bytes);
    uint64_t value = 0;
    CAL_EACH (byte, bytes, size_bytes)
        value = value << 8 | *byte;
    return value;
}

static uint64_t read_varint(reader *in)
{
    uint64_t value = 0;
    for (int i = 0; i < 8; i++) {
        uint64_t byte = read_number(in, 1);
        value = value << 7 | (byte & 0x7f);
        if (byte < 0x80)
            return value;
    }
    return value << 8 | read_number(in, 1);
}

static size_t count_pages(const cal_mapping *file)
{
    return file->size_bytes / CAL_PAGE_BYTES;
}

/* Pages are numbered from 1. */
static reader open_page(const cal_mapping *file, uint64_t number, uint64_t offset)
{
    if (!number || number > count_pages(file))
        return (reader){.overrun = true};
    const uint8_t *start = file->bytes + (number - 1) * CAL_PAGE_BYTES;
    reader page = {start, start + CAL_PAGE_BYTES, false};
    take(&page, offset);
    return page;
}

/* Marks the pages of the free list, which may still hold deleted rows. The caller frees the flags.
 */
static bool *find_free_pages(const cal_mapping *file)
{
    enum { FIRST_TRUNK_OFFSET = 32 };
    bool *is_free = cal_alloc(count_pages(file) + 1, sizeof *is_free);
    reader in = open_page(file, 1, FIRST_TRUNK_OFFSET);
    uint64_t trunk = read_number(&in, 4);
    while (trunk && trunk <= count_pages(file) && !is_free[trunk]) {
        in = open_page(file, trunk, 0);
        uint64_t next = read_number(&in, 4), leaves = read_number(&in, 4);
        if (next > count_pages(file) || leaves > CAL_PAGE_BYTES / 4)
            break;
        is_free[trunk] = true;
        while (leaves--) {
            uint64_t leaf = read_number(&in, 4);
            is_free[leaf <= count_pages(file) ? leaf : 0] = true;
        }
        trunk = next;
    }
    return is_free;
}

/* The part of a payload that lies in its cell; the rest is on a chain of overflow pages. */
static size_t local_bytes(size_t size_bytes, bool is_table)
{
    size_t most = is_table ? CAL_PAGE_BYTES - 35 : (CAL_PAGE_BYTES - 12) * 64 / 255 - 23;
    size_t least = (CAL_PAGE_BYTES - 12) * 32 / 255 - 23;
    if (size_bytes <= most)
        return size_bytes;
    size_t filling = least + (size_bytes - least) % (CAL_PAGE_BYTES - 4);
    return filling <= most ? filling : least;
}

static bool read_payload(const cal_mapping *file, reader in, bool is_table, uint8_t *out,
                         size_t size_bytes)
{
    size_t done = local_bytes(size_bytes, is_table);
    const uint8_t *bytes = take(&in, done);
    if (!bytes)
        return false;
    memcpy(out, bytes, done);
    for (uint64_t next = read_number(&in, 4); done < size_bytes;) {
        in = open_page(file, next, 0);
        next = read_number(&in, 4);
        size_t count = CAL_MIN(size_bytes - done, CAL_PAGE_BYTES - 4);
        if (!(bytes = take(&in, count)))
            return false;
        memcpy(out + done, bytes, count);
        done += count;
    }
    return true;
}

/* The database holds only nulls, integers and text. */
static bool bind_column(sqlite3_stmt *insert, int index, uint64_t type, reader *body)
{
    static const size_t integer_bytes[] = {0, 1, 2, 3, 4, 6, 8};
    if (type >= 13 && type % 2) {
        const uint8_t *text = take(body, (type - 13) / 2);
        sqlite3_bind_text(insert, index, (const char *)text, (int)((type - 13) / 2), SQLITE_STATIC);
    } else if (type >= 1 && type <= 6) {
        size_t unused_bits = 64 - 8 * integer_bytes[type];
        uint64_t bits = read_number(body, integer_bytes[type]) << unused_bits;
        sqlite3_bind_int64(insert, index, (int64_t)bits >> unused_bits);
    } else if (type == 8 || type == 9) {
        sqlite3_bind_int(insert, index, type == 9);
    } else if (type) {
        return false;
    }
    return !body->overrun;
}

static bool bind_record(sqlite3_stmt *insert, const uint8_t *payload, size_t size_bytes)
{
    reader header = {payload, payload + size_bytes, false}, body = header;
    if (!take(&body, read_varint(&header)))
        return false;
    int width = 0;
    for (const uint8_t *end = body.next; header.next < end; width++)
        if (width == MOST_COLUMNS || !bind_column(insert, width + 3, read_varint(&header), &body))
            return false;
    sqlite3_bind_int(insert, 2, width);
    return true;
}

static int read_cell(const cal_mapping *file, reader in, int kind, sqlite3_stmt *insert)
{
    take(&in, kind == INDEX_INTERIOR ? 4 : 0);
    uint64_t size_bytes = read_varint(&in);
    if (kind == TABLE_LEAF)
        sqlite3_bind_int64(insert, 1, (int64_t)read_varint(&in));
    if (size_bytes > file->size_bytes)
        return SQLITE_OK;
    CAL_AUTO uint8_t *payload = cal_resize(NULL, size_bytes + 1, 1);
    if (read_payload(file, in, kind == TABLE_LEAF, payload, size_bytes) &&
        bind_record(insert, payload, size_bytes))
        sqlite3_step(insert);
    int code = sqlite3_reset(insert);
    sqlite3_clear_bindings(insert);
    return code;
}

static void read_page(cal_store *store, const cal_mapping *file, uint64_t number)
{
    reader in = open_page(file, number, 0);
    int kind = (int)read_number(&in, 1);
    if (kind != TABLE_LEAF && kind != INDEX_LEAF && kind != INDEX_INTERIOR)
        return;
    take(&in, 2);
    uint64_t cells = read_number(&in, 2);
    take(&in, kind == INDEX_INTERIOR ? 7 : 3);
    sqlite3_stmt *insert = cal_database_prepare(
        store, kind == TABLE_LEAF ? "INSERT INTO found_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                                  : "INSERT INTO found_entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)");
    for (; cells && !in.overrun; cells--) {
        if (!insert || read_cell(file, open_page(file, number, read_number(&in, 2)), kind,
                                 insert) != SQLITE_OK) {
            cal_database_note_failure(store);
            return;
        }
    }
}

void cal_salvage(cal_store *store, const cal_mapping *file)
{
    cal_database_script(store,
                        "CREATE TEMP TABLE found_rows (key, width, c0, c1, c2, c3, c4, c5);"
                        "CREATE TEMP TABLE found_entries (key, width, c0, c1, c2, c3, c4, c5)");
    CAL_AUTO bool *is_free = find_free_pages(file);
    for (size_t number = 2; number <= count_pages(file); number++) /* the first has the schema */
        if (!is_free[number] && store->failure.status == CAL_OK)
            read_page(store, file, number);
}
