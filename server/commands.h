/* The subcommands. Each gets its own name as argv[0] and returns the exit status. */
#pragma once

#include "engine/base/error.h"

enum { CAL_EXIT_USAGE = 2 };

int cal_serve_command(int argc, char **argv);
int cal_backup_command(int argc, char **argv);
int cal_check_command(int argc, char **argv);
int cal_recover_command(int argc, char **argv);
int cal_worker_command(int argc, char **argv);
int cal_private_command(int argc, char **argv);
int cal_quantize_command(int argc, char **argv);
int cal_evaluate_command(int argc, char **argv);
int cal_fetch_command(int argc, char **argv);
int cal_fit_command(int argc, char **argv);

/* Prints the error and returns the status. */
int cal_command_failed(const cal_error *err, int exit_status);
