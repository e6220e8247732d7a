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
  static constexpr int kCount = kQuads * kQuad;
  static constexpr int kStep = kBlockThreads * kQuad;
  static constexpr int kBlockPositions = kQuads * kStep;

  TM_DEVICE Share(int64_t block, int64_t count)
      : first_(block * kBlockPositions + ThreadIndex() * kQuad),
        in_block_(
            static_cast<int>(Smaller<int64_t>(count - block * kBlockPositions, kBlockPositions))) {}

  // Whether the whole block has all its positions.
  TM_DEVICE bool full() const { return in_block_ == kBlockPositions; }
  TM_DEVICE int64_t position(int quad) const { return first_ + quad * kStep; }
  TM_DEVICE FirstFew valid(int quad) const {
    return {in_block_ - ThreadIndex() * kQuad - quad * kStep};
  }

 private:
  int64_t first_;
  int in_block_;
};

// Calls visit(q, quad) for each four of `all`. The loop is not unrolled, which keeps a long `visit`
// from filling the registers and the compiler's time; the array turns past it instead.
template <typename T, int kCount, typename Visit>
TM_DEVICE void ForEachQuad(T (&all)[kCount], Visit visit) {
  TM_NO_UNROLL
  for (int q = 0; q < kCount / kQuad; ++q) {
    T quad[kQuad] = {all[0], all[1], all[2], all[3]};
    visit(q, quad);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      all[i] = i + kQuad < kCount ? all[(i + kQuad) % kCount] : quad[i % kQuad];
    }
  }
}

class QuadView {
 public:
  QuadView() = default;
  QuadView(const void* data, int bytes, const Walk& walk)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        bytes_(bytes),
        constant_(walk.IsConstant()),
        straight_(walk.KeepsRuns(kQuad)),
        packed_(walk.IsPacked(kQuad) && IsAligned(data, std::min(bytes * kQuad, kChunkBytes))),
        walk_(walk) {}

  TM_DEVICE void Offsets(int64_t position, int64_t (&offsets)[kQuad]) const {
    if (!straight_) return walk_.Offsets(position, 1, offsets);
    const auto first = static_cast<uint64_t>(walk_.Offset(position));
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) offsets[i] = first + i * walk_.inner_stride();
  }

  // Starts all the share's loads. Receive ends them.
  template <typename Word, int kCount>
  TM_DEVICE void Request(const Share<Word>& share, Word (&words)[kCount]) const {
    if (packed_ && share.full()) {
      int64_t offsets[Share<Word>::kQuads];
      walk_.Offsets(share.position(0), Share<Word>::kStep, offsets);
      return RequestQuads(data_, bytes_, offsets, Every(), words);
    }
    if (constant_) {
      const Word word = LoadOne<Word>(data_, bytes_, 0);
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) words[i] = word;
      return;
    }
    TM_UNROLL
    for (int q = 0; q < Share<Word>::kQuads; ++q) {
      int64_t offsets[kQuad];
      Offsets(share.position(q), offsets);
      LoadEach(data_, bytes_, offsets, share.valid(q), words + q * kQuad);
    }
  }

  template <typename Word, int kCount>
  TM_DEVICE void Receive(const Share<Word>& share, Word (&words)[kCount]) const {
    if (packed_ && share.full()) SpreadQuads(bytes_, words);
  }

  template <typename Word, int kCount>
  TM_DEVICE void Write(const Share<Word>& share, Word (&words)[kCount]) const {
    if (packed_ && share.full()) {
      int64_t offsets[Share<Word>::kQuads];
      walk_.Offsets(share.position(0), Share<Word>::kStep, offsets);
      return StoreQuads(data_, bytes_, offsets, Every(), words);
    }
    ForEachQuad(words, [&](int q, const Word(&quad)[kQuad]) {
      int64_t offsets[kQuad];
      walk_.Offsets(share.position(q), 1, offsets);
      StoreEach(data_, bytes_, offsets, share.valid(q), quad);
    });
  }

 private:
  char* data_;
  int bytes_;
  bool constant_;
  bool straight_;
  bool packed_;
  Walk walk_;
};

}  // namespace tensormill::gpu
