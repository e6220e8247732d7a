// Reorder where source and destination run along different axes. A block reads a tile in the
// source's order into shared memory, and writes it in the destination's. A short axis, such as
// three colours, is taken whole and the tile grows along the other.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "kernels/gpu/device/conversion.h"
#include "kernels/gpu/device/walk.h"

namespace tensormill::gpu {

// A tile as one tensor has it: lines of `width` elements.
class TileSide {
 public:
  struct Axis {
    int64_t size;
    int tile;
    int64_t stride;
  };

  TileSide() = default;
  TileSide(const void* data, int bytes, Axis along, Axis across, const Walk& outer)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        bytes_(bytes),
        width_(along.tile),
        along_stride_(along.stride),
        line_stride_(across.stride),
        outer_(outer) {
    straight_ = along.size % kQuad == 0 && across.stride % kQuad == 0;
    const bool gapless =
        along.tile == along.size && across.stride == along.size && across.size % kQuad == 0;
    packed_ = along.stride == 1 && (straight_ || gapless) && outer.inner_stride() % kQuad == 0 &&
              outer.OuterStridesAlign(kQuad) &&
              IsAligned(data, std::min(bytes * kQuad, kChunkBytes));
  }

  TM_PORTABLE bool packed() const { return packed_; }
  TM_DEVICE int bytes() const { return bytes_; }
  TM_DEVICE int width() const { return static_cast<int>(width_.value()); }

  // The place, in this side's order, of element `i` of the thread's quad `q`. Elements that are
  // accessed singly go to neighbouring threads.
  TM_DEVICE int Index(int q, int i) const {
    return q * kQuad * kBlockThreads +
           (packed_ ? ThreadIndex() * kQuad + i : i * kBlockThreads + ThreadIndex());
  }
  TM_DEVICE void Locate(int index, int& along, int& line) const {
    line = index;
    along = width_.Split(line);
  }
  TM_DEVICE bool straight() const { return packed_ && straight_; }

  TM_DEVICE int64_t Corner(int64_t outer, int64_t along, int64_t line) const {
    return outer_.Offset(outer) + along * along_stride_ + line * line_stride_;
  }
  TM_DEVICE int64_t Offset(int along, int line) const {
    return along * along_stride_ + line * line_stride_;
  }
  TM_DEVICE char* At(int64_t offset) const { return data_ + offset * bytes_; }

 private:
  char* data_;
  int bytes_;
  bool packed_;
  bool straight_;  // no packed quad leaves its line
  Divisor width_;
  int64_t along_stride_;
  int64_t line_stride_;
  Walk outer_;
};

// Axis A is the source's fastest, and B the destination's.
template <typename Word, bool kConverts>
struct TileKernel {
  static constexpr int kQuads = 16 / sizeof(Word);
  static constexpr int kElements = kQuads * kQuad * kBlockThreads;

  // One spare word in 33 spreads a tile's columns over the banks.
  TM_DEVICE static int Skewed(int index) { return index + (index >> 5); }

  struct Tile {
    int64_t outer;
    int64_t a;  // of its corner
    int64_t b;
    int a_count;
    int b_count;
  };

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Word words[kElements + kElements / 32];
    Tile tile;
    tile.outer = block;
    tile.a = a_tiles.Split(tile.outer) * source.width();
    tile.b = b_tiles.Split(tile.outer) * destination.width();
    tile.a_count = static_cast<int>(Smaller<int64_t>(a_size - tile.a, source.width()));
    tile.b_count = static_cast<int>(Smaller<int64_t>(b_size - tile.b, destination.width()));
    Read(tile, words);
    SyncBlock();
    Write(tile, words);
  }

  TM_DEVICE void Read(const Tile& tile, Word* words) const {
    const char* corner = source.At(source.Corner(tile.outer, tile.a, tile.b));
    Word quads[kQuads][kQuad] = {};
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      int a = 0;
      int b = 0;
      if (source.packed()) {
        source.Locate(source.Index(q, 0), a, b);
        if (a >= tile.a_count || b >= tile.b_count) continue;
        RequestQuad(corner + source.Offset(a, b) * source.bytes(), source.bytes(), quads[q]);
      } else {
        int64_t offsets[kQuad];
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          source.Locate(source.Index(q, i), a, b);
          offsets[i] = a < tile.a_count && b < tile.b_count ? source.Offset(a, b) : 0;
        }
        LoadEach(corner, source.bytes(), offsets, kQuad, quads[q]);
      }
    }
    // A packed quad does not straddle a spare word, and 256 elements take up 264.
    const int step = source.packed() ? 1 : Skewed(kBlockThreads);
    Word* first = words + Skewed(source.Index(0, 0));
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      if (source.packed()) SpreadQuad(source.bytes(), quads[q]);
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        first[q * Skewed(kQuad * kBlockThreads) + i * step] = quads[q][i];
      }
    }
  }

  TM_DEVICE void Write(const Tile& tile, const Word* words) const {
    const int64_t corner = destination.Corner(tile.outer, tile.b, tile.a);
    typename Conversion<Word>::Coefficients coefficients{};
    int64_t first_channel = 0;
    if constexpr (kConverts) {
      coefficients = conversion.FirstCoefficients();
      first_channel = outer_channel.Offset(tile.outer) + tile.a * a_channel + tile.b * b_channel;
    }
    TM_NO_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      int a[kQuad];
      int b[kQuad];
      destination.Locate(destination.Index(q, 0), b[0], a[0]);
      if (a[0] >= tile.a_count) break;
      if (destination.packed() && b[0] >= tile.b_count) continue;
      const int inside = LocateOthers(tile, q, a, b);

      Word quad[kQuad];
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i) quad[i] = words[Skewed(b[i] * source.width() + a[i])];
      if constexpr (kConverts) Convert(corner, first_channel, a, b, coefficients, quad);
      if (destination.packed()) {
        StoreQuad(destination.At(corner + destination.Offset(b[0], a[0])), destination.bytes(),
                  quad);
        continue;
      }
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        if ((inside >> i & 1) == 0) continue;
        StoreOne(destination.At(corner), destination.bytes(), destination.Offset(b[i], a[i]),
                 quad[i]);
      }
    }
  }

  // Fills in the places of a quad after its first. Those outside the tile become its corner, and
  // the result has a bit for each of the others.
  TM_DEVICE int LocateOthers(const Tile& tile, int q, int (&a)[kQuad], int (&b)[kQuad]) const {
    int inside = 0;
    if (destination.straight()) {
      TM_UNROLL
      for (int i = 1; i < kQuad; ++i) {
        a[i] = a[0];
        b[i] = b[0] + i;
      }
      return (1 << kQuad) - 1;
    }
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i > 0) destination.Locate(destination.Index(q, i), b[i], a[i]);
      if (a[i] < tile.a_count && b[i] < tile.b_count) {
        inside |= 1 << i;
      } else {
        a[i] = b[i] = 0;
      }
    }
    return inside;
  }

  TM_DEVICE void Convert(int64_t corner, int64_t first_channel, const int (&a)[kQuad],
                         const int (&b)[kQuad], typename Conversion<Word>::Coefficients& by,
                         Word (&quad)[kQuad]) const {
    int64_t offsets[kQuad];
    if (conversion.per_channel()) {
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i)
        offsets[i] = first_channel + a[i] * a_channel + b[i] * b_channel;
      conversion.Load(offsets, kQuad, by);
    }
    Word before[kQuad] = {};
    if (conversion.accumulates()) {
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i) offsets[i] = corner + destination.Offset(b[i], a[i]);
      LoadEach(old, destination.bytes(), offsets, kQuad, before);
    }
    conversion.Apply(quad, by, before);
  }

  Conversion<Word> conversion;
  TileSide source;
  TileSide destination;
  const char* old;
  int64_t a_size;
  int64_t b_size;
  Divisor a_tiles;
  Divisor b_tiles;
  int64_t a_channel;
  int64_t b_channel;
  Walk outer_channel;
};

}  // namespace tensormill::gpu
