// Elements in registers. A Word, uint32_t or uint64_t, holds one element's bits, zero-extended.
//
// The element's width is a run-time value, which keeps it out of the templates. All threads branch
// alike on it, and once for several elements, so it costs little.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/block.h"

namespace tensormill::gpu {

template <int kCount>
struct alignas(4 * kCount) Chunk {
  uint32_t words[kCount];
};

inline constexpr int kChunkBytes = 16;  // the widest access

template <typename Bits, typename Word, int kCount>
TM_DEVICE void LoadEachAs(const char* data, const int64_t (&offsets)[kCount], int valid,
                          Word (&words)[kCount]) {
  TM_UNROLL
  for (int i = 0; i < kCount; ++i) {
    words[i] = i < valid ? Load<Bits>(data + offsets[i] * int64_t{sizeof(Bits)}) : 0;
  }
}

// The elements at the first `valid` offsets, and then zeros.
template <typename Word, int kCount>
TM_DEVICE void LoadEach(const char* data, int bytes, const int64_t (&offsets)[kCount], int valid,
                        Word (&words)[kCount]) {
  if (bytes == 1) return LoadEachAs<uint8_t>(data, offsets, valid, words);
  if (bytes == 2) return LoadEachAs<uint16_t>(data, offsets, valid, words);
  if constexpr (sizeof(Word) == 8) {
    if (bytes == 8) return LoadEachAs<uint64_t>(data, offsets, valid, words);
  }
  LoadEachAs<uint32_t>(data, offsets, valid, words);
}

template <typename Word>
TM_DEVICE Word LoadOne(const char* data, int bytes, int64_t offset) {
  const int64_t offsets[1] = {offset};
  Word words[1];
  LoadEach(data, bytes, offsets, 1, words);
  return words[0];
}

template <typename Bits, typename Word, int kCount>
TM_DEVICE void StoreEachAs(char* data, const int64_t (&offsets)[kCount], int valid,
                           const Word (&words)[kCount]) {
  TM_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i < valid) Store(data + offsets[i] * int64_t{sizeof(Bits)}, static_cast<Bits>(words[i]));
  }
}

// Stores the low bytes of the first `valid` words.
template <typename Word, int kCount>
TM_DEVICE void StoreEach(char* data, int bytes, const int64_t (&offsets)[kCount], int valid,
                         const Word (&words)[kCount]) {
  if (bytes == 1) return StoreEachAs<uint8_t>(data, offsets, valid, words);
  if (bytes == 2) return StoreEachAs<uint16_t>(data, offsets, valid, words);
  if constexpr (sizeof(Word) == 8) {
    if (bytes == 8) return StoreEachAs<uint64_t>(data, offsets, valid, words);
  }
  StoreEachAs<uint32_t>(data, offsets, valid, words);
}

template <typename Word>
TM_DEVICE void StoreOne(char* data, int bytes, int64_t offset, Word word) {
  const int64_t offsets[1] = {offset};
  const Word words[1] = {word};
  StoreEach(data, bytes, offsets, 1, words);
}

// A quad is four adjacent elements, at an address that is a multiple of their size together.
inline constexpr int kQuad = 4;

// Starts to load a quad. SpreadQuad ends it; between the two, other loads can start.
template <typename Word>
TM_DEVICE void RequestQuad(const char* address, int bytes, Word (&raw)[kQuad]) {
  if (bytes == 1) {
    raw[0] = Load<uint32_t>(address);
  } else if (bytes == 2) {
    const auto chunk = Load<Chunk<2>>(address);
    raw[0] = chunk.words[0];
    raw[1] = chunk.words[1];
  } else if (sizeof(Word) == 4 || bytes == 4) {
    const auto chunk = Load<Chunk<4>>(address);
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) raw[i] = chunk.words[i];
  } else {
    const Chunk<4> halves[2] = {Load<Chunk<4>>(address), Load<Chunk<4>>(address + kChunkBytes)};
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const uint32_t* pair = halves[i / 2].words + i % 2 * 2;
      raw[i] = static_cast<Word>(uint64_t{pair[1]} << 32 | pair[0]);
    }
  }
}

template <typename Word>
TM_DEVICE void SpreadQuad(int bytes, Word (&words)[kQuad]) {
  if (bytes > 2) return;
  const auto low = static_cast<uint32_t>(words[0]);
  if (bytes == 1) {
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) words[i] = low >> 8 * i & 0xFF;
  } else {
    const auto high = static_cast<uint32_t>(words[1]);
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) words[i] = (i < 2 ? low : high) >> 16 * (i % 2) & 0xFFFF;
  }
}

// Stores the low bytes of each word.
template <typename Word>
TM_DEVICE void StoreQuad(char* address, int bytes, const Word (&words)[kQuad]) {
  const auto low = [&](int i) { return static_cast<uint32_t>(words[i]); };
  const auto high = [&](int i) { return static_cast<uint32_t>(uint64_t{words[i]} >> 32); };
  if (bytes == 1) {
    Store(address, (low(0) & 0xFF) | (low(1) & 0xFF) << 8 | (low(2) & 0xFF) << 16 | low(3) << 24);
  } else if (bytes == 2) {
    Store(address, Chunk<2>{{(low(0) & 0xFFFF) | low(1) << 16, (low(2) & 0xFFFF) | low(3) << 16}});
  } else if (sizeof(Word) == 4 || bytes == 4) {
    Store(address, Chunk<4>{{low(0), low(1), low(2), low(3)}});
  } else {
    Store(address, Chunk<4>{{low(0), high(0), low(1), high(1)}});
    Store(address + kChunkBytes, Chunk<4>{{low(2), high(2), low(3), high(3)}});
  }
}

}  // namespace tensormill::gpu
