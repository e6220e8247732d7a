// What a back end must implement: one plain struct per kernel, each in kernels/ops/NAME/kernel.h.
//
// The planner has checked everything but index values, so no kernel can fail, and none is given
// an empty tensor. Pointers are aligned to their element size and no further. Inputs may change
// while a kernel reads them (they can be a client's shared memory): that may change the result,
// but never which addresses are touched or whether the kernel ends. Outputs do not overlap inputs
// and start with arbitrary bytes, except where a plan says otherwise. Bools load as `byte != 0`.
#pragma once

#include "kernels/ops/kernel_list.h"
