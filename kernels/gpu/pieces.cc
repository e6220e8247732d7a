// All that is known of a slice is the range of bytes that each operand stays within. That is
// enough to tell what must have arrived, what is finished, and whether two slices may swap places.
#include "kernels/gpu/pieces.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tensormill::gpu {
namespace {

int64_t PowerOfTwoAtMost(int64_t value, int64_t limit) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(value, 1, limit)));
}

// What these transfers gain from overlapping. The smaller hides behind the larger. So do kernels,
// but they take a small part of the time that their bytes take to arrive.
int64_t Worth(int64_t up_bytes, int64_t down_bytes) {
  return 2 * std::min(up_bytes, down_bytes) + std::max(up_bytes, down_bytes) / 8;
}

// Whether `writer` writes what `other` reads or writes.
bool Disturbs(const KernelSlice& writer, const KernelSlice& other) {
  for (int w = 0; w < kMaxKernelOutputs; ++w) {
    const int buffer = writer.kernel.out[w].buffer;
    if (buffer < 0) continue;
    for (int i = 0; i < kMaxKernelInputs; ++i) {
      if (other.kernel.in[i].buffer == buffer && other.in[i].Overlaps(writer.out[w])) return true;
    }
    for (int i = 0; i < kMaxKernelOutputs; ++i) {
      if (other.kernel.out[i].buffer == buffer && other.out[i].Overlaps(writer.out[w])) return true;
    }
  }
  return false;
}

}  // namespace

int64_t TransferredBytes(const Job& job, BufferUse use) {
  int64_t bytes = 0;
  for (int i = 0; i < job.buffer_count; ++i) {
    if (IsTransferred(job.buffers[i], use)) bytes += job.buffers[i].bytes;
  }
  return bytes;
}

Pieces::Pieces(const Job& job, int64_t piece_bytes)
    : job_(job), alignment_(PowerOfTwoAtMost(piece_bytes / 1024, 4096)) {
  const int64_t wanted =
      Worth(TransferredBytes(job, BufferUse::kInput), TransferredBytes(job, BufferUse::kOutput)) /
      piece_bytes;
  if (wanted < 2 || job.kernel_count > kMaxKernels || job.commit_kernel < job.kernel_count) return;
  const int64_t total = CommonAxisSize();
  if (total < 2) return;

  count_ = static_cast<int>(std::min<int64_t>({wanted, total, kMaxCount}));
  // Cuts at round numbers leave operands as aligned as they were, for the widest loads.
  const int64_t round = PowerOfTwoAtMost(total / count_ / 8, 256);
  const auto cut = [&](int piece) {
    return piece == count_ ? total : total * piece / count_ / round * round;
  };
  slices_.reserve(int64_t{count_} * job.kernel_count);
  for (int piece = 0; piece < count_; ++piece) {
    for (int k = 0; k < job.kernel_count; ++k) {
      slices_.push_back(*Slice(job.kernels[k], {cut(piece), cut(piece + 1)}, total));
    }
  }
  if (!KeepsOrder() || OverlapWorth() < count_ * piece_bytes / 4) count_ = 1;
}

// A kernel may have merged the axis that they share with those inside it.
int64_t Pieces::CommonAxisSize() const {
  int64_t size = 0;
  for (int k = 0; k < job_.kernel_count; ++k) {
    const std::optional<KernelSlice> whole = Slice(job_.kernels[k], {0, 1}, 1);
    if (!whole) return 1;
    size = std::gcd(size, whole->axis_size);
  }
  return size;
}

// A kernel's slice now runs after the earlier pieces of the kernels that follow it.
bool Pieces::KeepsOrder() const {
  for (int k = 0; k < job_.kernel_count; ++k) {
    for (int next = k + 1; next < job_.kernel_count; ++next) {
      for (int piece = 1; piece < count_; ++piece) {
        for (int earlier = 0; earlier < piece; ++earlier) {
          const KernelSlice& delayed = slice(piece, k);
          const KernelSlice& advanced = slice(earlier, next);
          if (Disturbs(delayed, advanced) || Disturbs(advanced, delayed)) return false;
        }
      }
    }
  }
  return true;
}

// Of what is uploaded after the first piece has begun, or downloaded before the last has ended.
int64_t Pieces::OverlapWorth() const {
  int64_t up_bytes = 0;
  int64_t down_bytes = 0;
  for (int i = 0; i < job_.buffer_count; ++i) {
    const Buffer& buffer = job_.buffers[i];
    if (IsTransferred(buffer, BufferUse::kInput)) up_bytes += buffer.bytes - Boundary(1, i);
    if (IsTransferred(buffer, BufferUse::kOutput)) down_bytes += Boundary(count_ - 1, i);
  }
  return Worth(up_bytes, down_bytes);
}

// Of an input, the end of all that the pieces before `piece` read. Of an output, the start of all
// that the others write.
int64_t Pieces::Boundary(int piece, int buffer) const {
  const int64_t bytes = job_.buffers[buffer].bytes;
  if (piece == 0) return 0;
  if (piece == count_) return bytes;
  const auto cut = slices_.begin() + int64_t{piece} * job_.kernel_count;
  if (job_.buffers[buffer].use == BufferUse::kInput) {
    int64_t end = 0;
    for (auto slice = slices_.begin(); slice != cut; ++slice) {
      for (int i = 0; i < kMaxKernelInputs; ++i) {
        if (slice->kernel.in[i].buffer == buffer) end = std::max(end, slice->in[i].end);
      }
    }
    return std::min((end + alignment_ - 1) / alignment_ * alignment_, bytes);
  }
  int64_t begin = bytes;
  for (auto slice = cut; slice != slices_.end(); ++slice) {
    for (int i = 0; i < kMaxKernelOutputs; ++i) {
      if (slice->kernel.out[i].buffer == buffer) begin = std::min(begin, slice->out[i].begin);
    }
  }
  return begin / alignment_ * alignment_;
}

}  // namespace tensormill::gpu
