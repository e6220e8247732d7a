// Lets the owner of a GPU that the project has never run on see whether it computes right.
#pragma once

#include "server/config.h"

namespace tensormill {

// Runs every op on each GPU and on the CPU, and prints what differs. False also if there is no GPU.
bool SelfTest(const Config& config);

}  // namespace tensormill
