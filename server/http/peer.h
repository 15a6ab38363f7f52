/* Which user of this machine is at the other end of a loopback connection. The kernel says so
 * through its socket diagnostics, which are what `ss -e` reads and need no privilege. */
#pragma once

#include "engine/base/error.h"

/* Fails with foreign_user unless the client's socket is open, and belongs to root or to the user
 * that this process runs as. */
cal_status cal_peer_check_user(int connection, cal_error *err);

/* Fails if this kernel cannot name the owner of a socket. */
cal_status cal_peer_check_kernel(int listener, cal_error *err);
