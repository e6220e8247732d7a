// Splits a job into pieces that run one after another, so that one piece's kernels can run while
// the next is uploaded and the one before is downloaded.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/core/job.h"
#include "kernels/gpu/slice.h"

namespace tensormill::gpu {

// Whether the buffer is uploaded (kInput) or downloaded (kOutput).
inline bool IsTransferred(const Buffer& buffer, BufferUse use) {
  return buffer.use == use && buffer.memory != Memory::kDevice && buffer.bytes > 0;
}
int64_t TransferredBytes(const Job& job, BufferUse use);

// Each piece has a slice of every kernel. A job stays in one piece if it works in place, has a
// kernel that cannot be sliced, has a kernel that needs more than its own piece of an earlier
// one's work, or would overlap too little.
class Pieces {
 public:
  static constexpr int kMaxCount = 16;
  static constexpr int kMaxKernels = 8;  // in a job that is split

  // A piece transfers about `piece_bytes` or more, and much more if they nearly all go one way.
  // Borrows `job`.
  Pieces(const Job& job, int64_t piece_bytes);

  int count() const { return count_; }
  const Kernel& kernel(int piece, int k) const {
    return count_ == 1 ? job_.kernels[k] : slice(piece, k).kernel;
  }
  // The bytes of an input to upload before the piece, or of an output to download after it.
  Range Transfer(int piece, int buffer) const {
    return {Boundary(piece, buffer), Boundary(piece + 1, buffer)};
  }

 private:
  const KernelSlice& slice(int piece, int k) const {
    return slices_[piece * job_.kernel_count + k];
  }
  int64_t CommonAxisSize() const;
  bool KeepsOrder() const;
  int64_t OverlapWorth() const;
  int64_t Boundary(int piece, int buffer) const;

  const Job& job_;
  const int64_t alignment_;  // of transfers
  int count_ = 1;
  std::vector<KernelSlice> slices_;
};

}  // namespace tensormill::gpu
