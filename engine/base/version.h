#pragma once

#define CAL_VERSION "0.1.0"
