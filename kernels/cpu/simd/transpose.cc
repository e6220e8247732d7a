// Transposes in registers, in squares of 16 bytes a side, two at a time where vectors are wider.
// Squares overlap at the edges. Two to four dense channels are split or woven instead.
#include <algorithm>
#include <cstdlib>

#include "kernels/cpu/simd/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/transpose.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

// Element (row, column) of the source becomes element (column, row) of the destination.
struct Block {
  const char* source;
  char* destination;
  int64_t rows;
  int64_t columns;
  int64_t source_pitch;
  int64_t destination_pitch;
};

// Does the rows from `first_row` on.
template <typename T>
void ByElements(const Block& block, int64_t first_row) {
  const Axis down{block.rows - first_row, block.source_pitch, sizeof(T)};
  const Axis across{block.columns, sizeof(T), block.destination_pitch};
  if (down.size == 0) return;
  const bool tall = down.size >= across.size;
  CopyRuns(sizeof(T), tall ? down : across, tall ? across : down,
           block.source + first_row * down.from, block.destination + first_row * down.to,
           Stores::kCached);
}

// Emulated vectors gain nothing here, and interleave only aligned elements.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

template <typename T>
constexpr int64_t kSide = 16 / sizeof(T);

template <typename D>
HWY_INLINE hn::Vec<D> LoadAt(D d, const char* from) {
  return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(from));
}

template <typename D>
HWY_INLINE void StoreAt(hn::Vec<D> v, D d, char* to) {
  hn::StoreU(v, d, reinterpret_cast<hn::TFromD<D>*>(to));
}

// Transposes the square in each 16-byte block of the vectors.
template <typename D, size_t kCount>
HWY_INLINE void TransposeSquares(D d, hn::Vec<D> (&v)[kCount]) {
#pragma GCC unroll 4
  for (size_t round = 1; round < kCount; round *= 2) {
    hn::Vec<D> woven[kCount];
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount / 2; ++i) {
      woven[2 * i] = hn::InterleaveLower(d, v[i], v[i + kCount / 2]);
      woven[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kCount / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount; ++i) v[i] = woven[i];
  }
}

// Needs a square's columns, and a row for each of D's lanes.
template <typename D>
void BySquares(D d, const Block block) {
  using T = hn::TFromD<D>;
  constexpr int64_t kRows = hn::MaxLanes(D());
  const hn::Full128<T> d128;

  const int64_t rows_ahead = std::max(kRows, kPrefetchBytes / std::abs(block.source_pitch));
  for (int64_t next_row = 0; next_row < block.rows; next_row += kRows) {
    const int64_t row = std::min(next_row, block.rows - kRows);
    for (int64_t next_column = 0; next_column < block.columns; next_column += kSide<T>) {
      const int64_t column = std::min(next_column, block.columns - kSide<T>);

      // Four steps cross a line, and each asks for a quarter of the lines below.
      const int64_t step = next_column / kSide<T>;
      const char* line = block.source + row * block.source_pitch + step / 4 * kLineBytes;
#pragma GCC unroll 8
      for (int64_t i = 0; i < (kRows + 3) / 4; ++i) {
        Prefetch(line, (rows_ahead + step % 4 * kRows / 4 + i) * block.source_pitch);
      }
      const char* from = block.source + row * block.source_pitch + column * sizeof(T);
      hn::Vec<D> v[kSide<T>];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide<T>; ++i, from += block.source_pitch) {
        if constexpr (kRows == kSide<T>) {
          v[i] = LoadAt(d128, from);
        } else {
          v[i] = hn::Combine(d, LoadAt(d128, from + kSide<T> * block.source_pitch),
                             LoadAt(d128, from));
        }
      }
      TransposeSquares(d, v);
      char* to = block.destination + column * block.destination_pitch + row * sizeof(T);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide<T>; ++i, to += block.destination_pitch) StoreAt(v[i], d, to);
    }
  }
}

// For fewer columns than a square has: loads reach into later rows. Returns the rows done.
template <typename T>
int64_t ByNarrowSquares(const Block block) {
  const hn::Full128<T> d;
  const int64_t end_bytes = (block.rows - 1) * block.source_pitch + block.columns * sizeof(T);
  int64_t row = 0;
  for (; (row + kSide<T> - 1) * block.source_pitch + 16 <= end_bytes; row += kSide<T>) {
    hn::Vec128<T> v[kSide<T>];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide<T>; ++i) {
      const char* from = block.source + (row + i) * block.source_pitch;
      if (i % 4 == 0) Prefetch(from);
      v[i] = LoadAt(d, from);
    }
    TransposeSquares(d, v);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide<T> - 1; ++i) {
      if (i >= block.columns) break;
      StoreAt(v[i], d, block.destination + i * block.destination_pitch + row * sizeof(T));
    }
  }
  return row;
}

// For fewer rows than a square has, and a dense destination: each store spills onto the next.
template <typename T>
void ByShortSquares(Block block) {
  const hn::Full128<T> d;
  for (; (block.columns - kSide<T> + 1) * block.destination_pitch >= 16;
       block.columns -= kSide<T>) {
    hn::Vec128<T> v[kSide<T>];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide<T>; ++i) {
      v[i] = LoadAt(d, block.source + std::min(i, block.rows - 1) * block.source_pitch);
    }
    TransposeSquares(d, v);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide<T>; ++i, block.destination += block.destination_pitch) {
      StoreAt(v[i], d, block.destination);
    }
    block.source += 16;
  }
  ByElements<T>(block, 0);
}

template <typename T, int kChannels>
void Split(const Block block) {
  const Tag<T> d;
  for (int64_t next = 0; next < block.rows; next += kLanes<T>) {
    const int64_t row = std::min(next, block.rows - kLanes<T>);
    const T* from = reinterpret_cast<const T*>(block.source) + row * kChannels;
#pragma GCC unroll 4
    for (size_t at = 0; at < kChannels * sizeof(Vec<T>); at += kLineBytes)
      Prefetch(from + at / sizeof(T));
    Vec<T> v[kChannels];
    if constexpr (kChannels == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
    if constexpr (kChannels == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
    if constexpr (kChannels == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
    for (int i = 0; i < kChannels; ++i) {
      char* to = block.destination + i * block.destination_pitch + row * sizeof(T);
      Prefetch(to, kPrefetchBytes / 2);
      StoreAt(v[i], d, to);
    }
  }
}

template <typename T, int kChannels>
void Weave(const Block block) {
  const Tag<T> d;
  for (int64_t next = 0; next < block.columns; next += kLanes<T>) {
    const int64_t column = std::min(next, block.columns - kLanes<T>);
    Vec<T> v[kChannels];
#pragma GCC unroll 4
    for (int i = 0; i < kChannels; ++i) {
      v[i] = LoadAt(d, block.source + i * block.source_pitch + column * sizeof(T));
    }
    T* to = reinterpret_cast<T*>(block.destination) + column * kChannels;
    if constexpr (kChannels == 2) hn::StoreInterleaved2(v[0], v[1], d, to);
    if constexpr (kChannels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, to);
    if constexpr (kChannels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, to);
  }
}

template <typename T>
void TransposeAs(const Block& block) {
  constexpr int64_t kBytes = sizeof(T);
  const bool dense_source = block.source_pitch == block.columns * kBytes;
  const bool dense_destination = block.destination_pitch == block.rows * kBytes;
  // From a square's side on, squares do as well.
  constexpr bool kFourIsFew = (kSide<T>) > 4;
  if (dense_source && block.rows >= kLanes<T>) {
    if (block.columns == 2) return Split<T, 2>(block);
    if (block.columns == 3) return Split<T, 3>(block);
    if constexpr (kFourIsFew) {
      if (block.columns == 4) return Split<T, 4>(block);
    }
  }
  if (dense_destination && block.columns >= kLanes<T>) {
    if (block.rows == 2) return Weave<T, 2>(block);
    if (block.rows == 3) return Weave<T, 3>(block);
    if constexpr (kFourIsFew) {
      if (block.rows == 4) return Weave<T, 4>(block);
    }
  }
  if (block.columns < kSide<T>) {
    return ByElements<T>(block, block.source_pitch > 0 ? ByNarrowSquares<T>(block) : 0);
  }
  if constexpr ((kLanes<T>) > kSide<T>) {
    if (block.rows >= 2 * kSide<T>) return BySquares(hn::CappedTag<T, 2 * kSide<T>>(), block);
  }
  if (block.rows >= kSide<T>) return BySquares(hn::Full128<T>(), block);
  return dense_destination ? ByShortSquares<T>(block) : ByElements<T>(block, 0);
}

#else

template <typename T>
void TransposeAs(const Block& block) {
  ByElements<T>(block, 0);
}

#endif

void TransposeOn(Axis across, Axis down, const char* source, char* destination) {
  const Block block{source, destination, down.size, across.size, down.from, across.to};
  WithWidth(across.from,
            [&](auto zero) HWY_ATTR { TransposeAs<std::make_unsigned_t<decltype(zero)>>(block); });
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(TransposeOn);

void Transpose(Axis across, Axis down, const char* source, char* destination) {
  HWY_DYNAMIC_DISPATCH(TransposeOn)(across, down, source, destination);
}

}  // namespace tensormill::cpu::simd
#endif
