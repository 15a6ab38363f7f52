/* The subcommands. Each gets its own name as argv[0] and returns the exit status. */
#pragma once

enum { CAL_EXIT_USAGE = 2 };

int cal_quantize_command(int argc, char **argv);
int cal_fit_command(int argc, char **argv);
