// A tensor in memory, as the input of a fold or of TopK. LazyTensor has the same methods.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

struct StoredTensor {
  using Cursor = const char*;

  TM_DEVICE Cursor At(int64_t offset) const { return data + offset * bytes; }

  // The elements at steps `first`, `first + step` and so on of a walk from `start`.
  template <typename Word, int kCount>
  TM_DEVICE void Load(Cursor start, const Walk& walk, int64_t first, int step, FirstFew valid,
                      Word (&words)[kCount]) const {
    if (walk.rank() == 1 && valid(kCount - 1)) {
      return LoadEvery(start, walk.inner_stride(), first, step, words);
    }
    int64_t offsets[kCount];
    walk.Offsets(first, step, offsets);
    LoadEach(start, bytes, offsets, valid, words);
  }

  // The same along one axis, where all are valid.
  template <typename Word, int kCount>
  TM_DEVICE void LoadEvery(Cursor start, int64_t stride, int64_t first, int step,
                           Word (&words)[kCount]) const {
    WithWidth<Word>(bytes, [&](auto bits) {
      const auto* next = reinterpret_cast<const decltype(bits)*>(start) + first * stride;
      TM_UNROLL
      for (int i = 0; i < kCount; ++i, next += step * stride) words[i] = *next;
    });
  }

  // The elements at offsets `first`, `first + step` and so on.
  template <typename Word, int kCount>
  TM_DEVICE void Load(int64_t first, int64_t step, FirstFew valid, Word (&words)[kCount]) const {
    if (step == kBlockThreads) return LoadAcrossBlock(At(first), bytes, valid, words);
    int64_t offsets[kCount];
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) offsets[i] = first + i * step;
    LoadEach(data, bytes, offsets, valid, words);
  }

  // The packs of kBytes-wide elements at these offsets from `start`.
  template <int kBytes, int kPacks>
  TM_DEVICE void LoadPacks(Cursor start, const int64_t (&offsets)[kPacks],
                           Chunk<4> (&packs)[kPacks]) const {
    TM_UNROLL
    for (int p = 0; p < kPacks; ++p) packs[p] = gpu::Load<Chunk<4>>(start + offsets[p] * kBytes);
  }

  const char* data;
  int bytes;  // of an element
};

}  // namespace tensormill::gpu
