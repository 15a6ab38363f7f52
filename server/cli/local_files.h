/* Files and folders on this machine, and the record of those that the command has read. */
#pragma once

#include "engine/base/memory.h"

/* It owns its names. Zero is an empty list. */
typedef struct {
    char **items;
    size_t count;
} cal_name_list;

void cal_name_list_add(cal_name_list *list, const char *name); /* adds a copy */
bool cal_name_list_has(const cal_name_list *list, const char *name);
void cal_name_list_clear(cal_name_list *list);

bool cal_is_folder(const char *path);
bool cal_is_file(const char *path);

/* The file called `name` beside the model, or in the nearest folder above it, up to the first
 * `top_length` bytes of its path; or NULL. The caller frees it. */
char *cal_find_beside(const char *model, size_t top_length, const char *name);

/* Adds the files at any depth but the hidden ones, by name and relative to `folder`. Links are
 * followed, since the Hugging Face cache is made of them. */
cal_status cal_list_folder(const char *folder, cal_name_list *names, cal_error *err);

/* Makes the folders that a file at `path` needs. */
cal_status cal_make_folders_above(const char *path, cal_error *err);

/* The command's inputs are recorded by device and inode, so that no spelling of a path and no link
 * lets an output replace one. For the main thread only. */
void cal_record_input(const char *path);
bool cal_is_input(const char *path);
