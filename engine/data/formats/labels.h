/* Files whose names say that they are labels, masks, targets or statistics. The manual lists the
 * words. Add none: files that differ from the samples are found by how they look (looks.h). */
#pragma once

#include "engine/data/formats/dataset.h"

/* Sets such files' state to CAL_FILE_LABELS, where others are plainly the inputs, and notes that.
 * Each file's `use` must be set. */
void cal_labels_mark(cal_dataset *dataset);

/* Whether two files have the same role as far as their names show, so that they may share a table.
 */
bool cal_labels_treat_alike(const cal_data_file *a, const cal_data_file *b);
