// Reorder where source and destination run along different axes. A block reads a tile in the
// source's order into shared memory, and writes it in the destination's. A short axis, such as
// three colours, is taken whole and the tile grows along the other.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/conversion.h"
#include "kernels/gpu/device/walk.h"

namespace tensormill::gpu {

// A tile as one tensor has it: lines of width() elements. Offsets within it must fit in 32 bits.
class TileSide {
 public:
  struct Axis {
    int64_t size;
    int tile;
    int64_t stride;
  };

  struct Place {
    int along;
    int line;
  };

  TileSide() = default;
  TileSide(const void* data, int bytes, Axis along, Axis across, const Walk& outer)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        bytes_(bytes),
        width_(along.tile),
        along_stride_(static_cast<int>(along.stride)),
        line_stride_(static_cast<int>(across.stride)),
        outer_(outer) {
    const bool aligned_lines = along.size % kQuad == 0 && across.stride % kQuad == 0;
    const bool gapless =
        along.tile == along.size && across.stride == along.size && across.size % kQuad == 0;
    packed_ = along.stride == 1 && (aligned_lines || gapless) &&
              outer.inner_stride() % kQuad == 0 && outer.OuterStridesAlign(kQuad) &&
              IsAligned(data, std::min(bytes * kQuad, kChunkBytes));
    straight_ = packed_ && aligned_lines;
  }

  TM_DEVICE bool packed() const { return packed_; }
  // Whether quads are packed and none leaves its line.
  TM_DEVICE bool straight() const { return straight_; }
  TM_DEVICE int bytes() const { return bytes_; }
  TM_DEVICE int width() const { return static_cast<int>(width_.value()); }

  // The number, in this side's order, of element `i` of the thread's quad `q`. Elements that are
  // accessed singly go to neighbouring threads.
  TM_DEVICE int Index(int q, int i) const {
    return q * kQuad * kBlockThreads +
           (packed_ ? ThreadIndex() * kQuad + i : i * kBlockThreads + ThreadIndex());
  }
  TM_DEVICE Place Locate(int q, int i) const {
    int line = Index(q, i);
    const int along = width_.Split(line);
    return {along, line};
  }

  // The offsets of the first kCount elements that a thread has `step` apart, from a tile's corner.
  // Bit i of the result says whether the i-th is inside `extent`; if not, its offset is 0.
  template <int kCount>
  TM_DEVICE uint32_t Offsets(Place extent, int step, int (&offsets)[kCount]) const {
    uint32_t inside = 0;
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Place place = Locate(i * step / kQuad, i * step % kQuad);
      const bool exists = place.along < extent.along && place.line < extent.line;
      offsets[i] = exists ? place.along * along_stride_ + place.line * line_stride_ : 0;
      inside |= exists ? 1U << i : 0;
    }
    return inside;
  }

  TM_DEVICE int64_t CornerBytes(int outer, int64_t along, int64_t line) const {
    return (outer_.Offset(outer) + along * along_stride_ + line * line_stride_) * bytes_;
  }
  TM_DEVICE char* data() const { return data_; }

 private:
  char* data_;
  int bytes_;
  bool packed_;
  bool straight_;
  Divisor width_;
  int along_stride_;
  int line_stride_;
  Walk outer_;
};

// Axis A is the source's fastest, and B the destination's. There are fewer than 2^31 tiles.
template <typename Word, bool kConverts>
struct TileKernel {
  using Place = TileSide::Place;
  static constexpr int kQuads = Share<Word>::kQuads;
  static constexpr int kCount = Share<Word>::kCount;
  static constexpr int kElements = kCount * kBlockThreads;

  // One spare word in 33 spreads a tile's columns over the banks.
  TM_DEVICE static int Skewed(int index) { return index + (index >> 5); }

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Word tile[kElements + kElements / 32];
    auto outer = static_cast<int>(block);
    const int64_t a = int64_t{a_tiles.Split(outer)} * source.width();
    const int64_t b = int64_t{b_tiles.Split(outer)} * destination.width();
    const auto a_count = static_cast<int>(Smaller<int64_t>(a_size - a, source.width()));
    const auto b_count = static_cast<int>(Smaller<int64_t>(b_size - b, destination.width()));

    Word words[kCount] = {};
    Read(source.data() + source.CornerBytes(outer, a, b), {a_count, b_count}, words);
    // A packed quad does not straddle a spare word.
    Word* first = tile + Skewed(source.Index(0, 0));
    const int step = source.packed() ? 1 : Skewed(kBlockThreads);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      first[i / kQuad * Skewed(kQuad * kBlockThreads) + i % kQuad * step] = words[i];
    }
    SyncBlock();
    Transpose(tile, a_count, words);

    const Place extent{b_count, a_count};
    const int64_t corner = destination.CornerBytes(outer, b, a);
    if constexpr (kConverts) {
      const auto find_channels = [&](int q, int64_t(&channels)[kQuad]) {
        const int64_t base = outer_channel.Offset(outer) + a * a_channel + b * b_channel;
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          const Place place = destination.Locate(q, i);
          channels[i] = base + (Smaller(place.line, a_count - 1) * a_channel +
                                Smaller(place.along, b_count - 1) * b_channel);
        }
      };
      conversion.Apply(words, find_channels, [&](Word(&before)[kCount]) {
        int offsets[kCount];
        destination.Offsets(extent, 1, offsets);
        LoadEach(old + corner, destination.bytes(), offsets, Every(), before);
      });
    }
    Write(destination.data() + corner, extent, words);
  }

  // Places outside the tile read its corner.
  TM_DEVICE void Read(const char* corner, Place extent, Word (&words)[kCount]) const {
    if (source.packed()) {
      int offsets[kQuads];
      source.Offsets(extent, kQuad, offsets);
      RequestQuads(corner, source.bytes(), offsets, Every(), words);
      SpreadQuads(source.bytes(), words);
    } else {
      int offsets[kCount];
      source.Offsets(extent, 1, offsets);
      LoadEach(corner, source.bytes(), offsets, Every(), words);
    }
  }

  TM_DEVICE void Transpose(const Word* tile, int a_count, Word (&words)[kCount]) const {
    const auto index = [&](int q, int i) {
      const Place place = destination.Locate(q, i);
      return place.along * source.width() + Smaller(place.line, a_count - 1);
    };
    if (destination.straight()) {
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        words[i] = tile[Skewed(index(i / kQuad, 0) + i % kQuad * source.width())];
      }
    } else {
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) words[i] = tile[Skewed(index(i / kQuad, i % kQuad))];
    }
  }

  TM_DEVICE void Write(char* corner, Place extent, const Word (&words)[kCount]) const {
    uint32_t inside = 0;
    const auto valid = [&inside](int i) { return (inside >> i & 1) != 0; };
    if (destination.packed()) {
      int offsets[kQuads];
      inside = destination.Offsets(extent, kQuad, offsets);
      StoreQuads(corner, destination.bytes(), offsets, valid, words);
    } else {
      int offsets[kCount];
      inside = destination.Offsets(extent, 1, offsets);
      StoreEach(corner, destination.bytes(), offsets, valid, words);
    }
  }

  Conversion<Word> conversion;
  TileSide source;
  TileSide destination;
  const char* old;
  int64_t a_size;
  int64_t b_size;
  Divisor a_tiles;
  Divisor b_tiles;
  int a_channel;
  int b_channel;
  Walk outer_channel;
};

// A tile of narrow elements has few bytes in flight.
template <bool kConverts>
inline constexpr int kResidentBlocks<TileKernel<uint32_t, kConverts>> = 6;

}  // namespace tensormill::gpu
