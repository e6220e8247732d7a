// Headers that include this one are also compiled for GPUs: plain C++17, with no Abseil.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define TM_PORTABLE __attribute__((host)) __attribute__((device)) inline
#else
#define TM_PORTABLE inline
#endif
