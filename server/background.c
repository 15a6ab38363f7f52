#include "server/background.h"

#include "engine/base/file.h"
#include "engine/base/memory.h"

typedef struct {
    uv_work_t work;
    void (*run)(void *argument);
    void *argument;
} chore;

static void run_chore(uv_work_t *work)
{
    chore *self = work->data;
    self->run(self->argument);
}

static void free_chore(uv_work_t *work, int status)
{
    (void)status;
    free(work->data);
}

void cal_in_background(uv_loop_t *loop, void (*run)(void *argument), void *argument)
{
    chore *self = cal_alloc(1, sizeof *self);
    *self = (chore){.work.data = self, .run = run, .argument = argument};
    uv_queue_work(loop, &self->work, run_chore, free_chore);
}

static void remove_path(void *path)
{
    cal_remove_tree(path);
    free(path);
}

void cal_remove_in_background(uv_loop_t *loop, const char *path)
{
    cal_in_background(loop, remove_path, cal_strdup(path));
}
