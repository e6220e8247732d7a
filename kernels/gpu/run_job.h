// Runs one job on one stream: takes its memory, uploads, launches and downloads.
#pragma once

#include "kernels/core/job.h"
#include "kernels/gpu/health.h"
#include "kernels/gpu/memory_pool.h"
#include "kernels/gpu/stream.h"

namespace tensormill::gpu {

struct JobResources {
  Stream& stream;
  MemoryPool& memory;
  Health& health;
  int multiprocessors;
  int64_t piece_bytes;  // see Pieces
};

// Leaves the stream idle and clean, unless the device is lost.
JobReport RunJob(const Job& job, const JobResources& resources);

JobReport LostReport(const Health& health);

}  // namespace tensormill::gpu
