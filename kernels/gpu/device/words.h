// Elements in registers. A Word, uint32_t or uint64_t, holds one element's bits, zero-extended.
//
// The element's width is a run-time value, which keeps it out of the templates. All threads branch
// alike on it, and once for many elements, so it costs little. Offsets count elements, and
// valid(i) says whether the i-th is to be touched.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/block.h"

namespace tensormill::gpu {

template <int kCount>
struct alignas(4 * kCount) Chunk {
  uint32_t words[kCount];
};

inline constexpr int kChunkBytes = 16;  // the widest access

// Element `i` of those that are packed in `chunk`.
template <int kBytes, int kCount>
TM_DEVICE uint32_t ElementOf(const Chunk<kCount>& chunk, int i) {
  const uint32_t word = chunk.words[i * kBytes / 4];
  if constexpr (kBytes == 1) return ByteOf(word, i % 4);
  if constexpr (kBytes == 2) return i % 2 == 0 ? word & 0xFFFF : word >> 16;
  return word;
}

struct FirstFew {
  TM_DEVICE bool operator()(int i) const { return i < count; }
  int count;
};

// In a launch where each thread has kItems items, kBlockThreads apart: those of them that exist.
template <int kItems>
TM_DEVICE FirstFew ItemsInBlock(int64_t block, int64_t count) {
  constexpr int kBlockItems = kItems * kBlockThreads;
  const auto items =
      static_cast<uint32_t>(Smaller<int64_t>(count - block * kBlockItems, kBlockItems));
  return {static_cast<int>((items + kBlockThreads - 1 - ThreadIndex()) / kBlockThreads)};
}

struct Every {
  TM_DEVICE bool operator()(int /*i*/) const { return true; }
};

// Calls `f` with a number of the unsigned type that has `bytes` bytes.
template <typename Word, typename Function>
TM_DEVICE void WithWidth(int bytes, Function f) {
  if (bytes == 4) return f(uint32_t{});
  if constexpr (sizeof(Word) == 8) {
    if (bytes == 8) return f(uint64_t{});
  }
  if (bytes == 1) return f(uint8_t{});
  f(uint16_t{});
}

// The widest access that a number of bytes, or an address, is a multiple of.
inline int AlignmentOf(uintptr_t bytes) { return 1 << __builtin_ctzll(bytes | kChunkBytes); }

// For the host: calls `f` with something of that many bytes, a power of two up to kChunkBytes.
template <typename Function>
void WithUnit(int bytes, Function f) {
  if (bytes == 1) return f(uint8_t{});
  if (bytes == 2) return f(uint16_t{});
  if (bytes == 4) return f(uint32_t{});
  if (bytes == 8) return f(uint64_t{});
  f(Chunk<4>{});
}

// What is not valid loads as zero.
template <typename Word, typename Offset, int kCount, typename Valid>
TM_DEVICE void LoadEach(const char* data, int bytes, const Offset (&offsets)[kCount], Valid valid,
                        Word* words) {
  WithWidth<Word>(bytes, [&](auto bits) {
    const auto* elements = reinterpret_cast<const decltype(bits)*>(data);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      words[i] = valid(i) ? Load<decltype(bits)>(elements + offsets[i]) : 0;
    }
  });
}

// Elements that are a block's threads apart, whose offsets are then part of the instructions.
template <typename Word, int kCount>
TM_DEVICE void LoadAcrossBlock(const char* first, int bytes, FirstFew valid,
                               Word (&words)[kCount]) {
  int offsets[kCount];
  TM_UNROLL
  for (int i = 0; i < kCount; ++i) offsets[i] = i * kBlockThreads;
  if (bytes == 4 && valid(kCount - 1)) return LoadEach(first, 4, offsets, Every(), words);
  LoadEach(first, bytes, offsets, valid, words);
}

// Stores the low bytes of each word.
template <typename Word, typename Offset, int kCount, typename Valid>
TM_DEVICE void StoreEach(char* data, int bytes, const Offset (&offsets)[kCount], Valid valid,
                         const Word* words) {
  WithWidth<Word>(bytes, [&](auto bits) {
    auto* elements = reinterpret_cast<decltype(bits)*>(data);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (valid(i)) Store(elements + offsets[i], static_cast<decltype(bits)>(words[i]));
    }
  });
}

template <typename Word>
TM_DEVICE Word LoadOne(const char* data, int bytes, int64_t offset) {
  const int64_t offsets[1] = {offset};
  Word word;
  LoadEach(data, bytes, offsets, Every(), &word);
  return word;
}

template <typename Word>
TM_DEVICE void StoreOne(char* data, int bytes, int64_t offset, Word word) {
  const int64_t offsets[1] = {offset};
  StoreEach(data, bytes, offsets, Every(), &word);
}

// A quad is four adjacent elements, at an address that is a multiple of their size together, or
// of 16.
inline constexpr int kQuad = 4;

// Starts to load a quad at each offset. SpreadQuads ends that; between the two, other loads can
// start.
template <typename Word, typename Offset, int kQuads, typename Valid>
TM_DEVICE void RequestQuads(const char* data, int bytes, const Offset (&offsets)[kQuads],
                            Valid valid, Word (&raw)[kQuads * kQuad]) {
  WithWidth<Word>(bytes, [&](auto bits) {
    constexpr int kBytes = sizeof(bits);
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      if (!valid(q)) continue;
      const auto* first = reinterpret_cast<const decltype(bits)*>(data) + offsets[q];
      if constexpr (kBytes == 8) {
        const Chunk<4> halves[2] = {Load<Chunk<4>>(first), Load<Chunk<4>>(first + 2)};
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          const uint32_t* pair = halves[i / 2].words + i % 2 * 2;
          raw[q * kQuad + i] = uint64_t{pair[1]} << 32 | pair[0];
        }
      } else {
        const auto chunk = Load<Chunk<kBytes>>(first);
        TM_UNROLL
        for (int i = 0; i < kBytes; ++i) raw[q * kQuad + i] = chunk.words[i];
      }
    }
  });
}

template <typename Word, int kCount>
TM_DEVICE void SpreadQuads(int bytes, Word (&words)[kCount]) {
  WithWidth<Word>(bytes, [&](auto bits) {
    if constexpr (sizeof(bits) < 4) {
      TM_UNROLL
      for (int first = 0; first < kCount; first += kQuad) {
        const Chunk<2> raw{
            {static_cast<uint32_t>(words[first]), static_cast<uint32_t>(words[first + 1])}};
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) words[first + i] = ElementOf<sizeof(bits)>(raw, i);
      }
    }
  });
}

// Stores the low bytes of each word.
template <typename Word, typename Offset, int kQuads, typename Valid>
TM_DEVICE void StoreQuads(char* data, int bytes, const Offset (&offsets)[kQuads], Valid valid,
                          const Word (&words)[kQuads * kQuad]) {
  WithWidth<Word>(bytes, [&](auto bits) {
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      if (!valid(q)) continue;
      auto* first = reinterpret_cast<decltype(bits)*>(data) + offsets[q];
      const auto low = [&](int i) { return static_cast<uint32_t>(words[q * kQuad + i]); };
      if constexpr (sizeof(bits) == 1) {
        Store(first, (low(0) & 0xFF) | (low(1) & 0xFF) << 8 | (low(2) & 0xFF) << 16 | low(3) << 24);
      } else if constexpr (sizeof(bits) == 2) {
        Store(first,
              Chunk<2>{{(low(0) & 0xFFFF) | low(1) << 16, (low(2) & 0xFFFF) | low(3) << 16}});
      } else if constexpr (sizeof(bits) == 4) {
        Store(first, Chunk<4>{{low(0), low(1), low(2), low(3)}});
      } else {
        const auto high = [&](int i) {
          return static_cast<uint32_t>(uint64_t{words[q * kQuad + i]} >> 32);
        };
        Store(first, Chunk<4>{{low(0), high(0), low(1), high(1)}});
        Store(first + 2, Chunk<4>{{low(2), high(2), low(3), high(3)}});
      }
    }
  });
}

}  // namespace tensormill::gpu
