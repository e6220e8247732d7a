// How Map and Reorder walk their tensors: each thread takes a few runs of four positions, and each
// tensor on its own gives those as one access where its strides and address allow.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// One thread's positions.
template <typename Word>
class Share {
 public:
  static constexpr int kQuads = 16 / sizeof(Word);
  static constexpr int kStep = kBlockThreads * kQuad;
  static constexpr int kBlockPositions = kQuads * kStep;

  TM_DEVICE Share(int64_t block, int64_t count)
      : first_(block * kBlockPositions + ThreadIndex() * kQuad),
        in_block_(
            static_cast<int>(Smaller<int64_t>(count - block * kBlockPositions, kBlockPositions))) {}

  // Whether the whole block has all its positions.
  TM_DEVICE bool full() const { return in_block_ == kBlockPositions; }
  TM_DEVICE int64_t position(int quad) const { return first_ + quad * kStep; }
  // How many positions from the quad's first exist; it may be negative, or more than four.
  TM_DEVICE int valid(int quad) const { return in_block_ - ThreadIndex() * kQuad - quad * kStep; }

 private:
  int64_t first_;
  int in_block_;
};

class QuadView {
 public:
  QuadView() = default;
  QuadView(const void* data, int bytes, const Walk& walk)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        bytes_(bytes),
        straight_(walk.KeepsRuns(kQuad)),
        packed_(walk.IsPacked(kQuad) && IsAligned(data, std::min(bytes * kQuad, kChunkBytes))),
        walk_(walk) {}

  TM_DEVICE void Offsets(int64_t position, int64_t (&offsets)[kQuad]) const {
    if (!straight_) return walk_.Offsets(position, 1, offsets);
    const auto first = static_cast<uint64_t>(walk_.Offset(position));
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) offsets[i] = first + i * walk_.inner_stride();
  }

  // Starts all the share's loads. Each quad then needs Receive.
  template <typename Word, int kQuads>
  TM_DEVICE void Request(const Share<Word>& share, Word (&quads)[kQuads][kQuad]) const {
    if (packed_ && share.full()) {
      int64_t offsets[kQuads];
      walk_.Offsets(share.position(0), Share<Word>::kStep, offsets);
      TM_UNROLL
      for (int q = 0; q < kQuads; ++q) RequestQuad(data_ + offsets[q] * bytes_, bytes_, quads[q]);
      return;
    }
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      int64_t offsets[kQuad];
      Offsets(share.position(q), offsets);
      LoadEach(data_, bytes_, offsets, share.valid(q), quads[q]);
    }
  }

  template <typename Word>
  TM_DEVICE void Receive(const Share<Word>& share, Word (&quad)[kQuad]) const {
    if (packed_ && share.full()) SpreadQuad(bytes_, quad);
  }

  template <typename Word>
  TM_DEVICE void Write(const Share<Word>& share, int q, const Word (&quad)[kQuad]) const {
    if (packed_ && share.valid(q) >= kQuad) {
      return StoreQuad(data_ + walk_.Offset(share.position(q)) * bytes_, bytes_, quad);
    }
    int64_t offsets[kQuad];
    walk_.Offsets(share.position(q), 1, offsets);
    StoreEach(data_, bytes_, offsets, share.valid(q), quad);
  }

 private:
  char* data_;
  int bytes_;
  bool straight_;
  bool packed_;
  Walk walk_;
};

}  // namespace tensormill::gpu
