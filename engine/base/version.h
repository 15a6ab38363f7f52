#pragma once

#define CAL_VERSION "0.2.0"
