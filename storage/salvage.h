/* Private to storage: reads the rows of a damaged SQLite file, page by page.
 *
 * SQLite finds a row through the schema and the pages above it, and gives up at the first page that
 * is damaged. Its own recovery extension is not in the library that distributions ship. This reads
 * each cell of each page by itself, as sqlite.org/fileformat2.html describes them, so damage costs
 * only the cells that it touches. It cannot say which table a row is of; its shape has to tell. */
#pragma once

#include "engine/base/file.h"
#include "storage/store.h"

/* Fills two temporary tables with the first six columns of each row, and `width` with the number of
 * its columns. `found_rows (key, width, c0 ... c5)` has the rows of tables that have a rowid, and
 * `found_entries`, whose `key` is NULL, those of indexes and other tables. */
void cal_salvage(cal_store *store, const cal_mapping *file);
