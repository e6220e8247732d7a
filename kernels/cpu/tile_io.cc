#include "kernels/cpu/tile_io.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/cpu/simd/cast.h"

namespace tensormill::cpu {
namespace {

constexpr int64_t kSourceRunElements = 64;
// A row this long repays the cost of starting a tile, and alone it needs no packing.
constexpr int64_t kLongRowBytes = 2048;
constexpr int64_t kStreamedOutputBytes = 16 << 20;

}  // namespace

Tiling ElementwiseTiling(int rank, const int64_t* sizes, std::initializer_list<Strides> inputs,
                         int element_bytes) {
  const int64_t limit = kTileBytes / element_bytes;
  const int64_t row = sizes[rank - 1];
  Tiling tiling(rank, sizes);
  bool in_order = true;
  for (const Strides strides : inputs) {
    if (std::abs(strides[rank - 1]) <= 1 && row * element_bytes >= kLongRowBytes) continue;
    in_order = false;
    tiling.GrowAlong(strides, kSourceRunElements, limit / 16);
  }
  return tiling.Grow(in_order ? std::min(row, limit) : limit);
}

simd::Stores StoresFor(int64_t output_bytes) {
  return output_bytes >= kStreamedOutputBytes ? simd::Stores::kStreamed : simd::Stores::kCached;
}

const char* TileReader::Read(const Tile& tile) {
  const int64_t offset = tile.Offset(strides_);
  if (offset == last_offset_ && tile.SameShape(last_tile_)) return last_result_;
  const char* values = data_ + offset * ElementBytes(type_);
  if (!tile.IsDense(strides_)) {
    Box box(ElementBytes(type_));
    tile.AddPacking(strides_, 1, box);
    box.Copy(values, packed_);
    values = packed_;
  }
  if (as_ != type_) {
    simd::Cast(type_, values, as_, converted_, tile.count);
    values = converted_;
  }
  last_tile_ = tile;
  last_offset_ = offset;
  return last_result_ = values;
}

char* TileWriter::Place(const Tile& tile, DType type) const {
  if (type != type_ || stores_ == simd::Stores::kStreamed || !tile.IsDense(strides_)) {
    return nullptr;
  }
  return data_ + tile.Offset(strides_) * ElementBytes(type_);
}

void TileWriter::Write(const Tile& tile, DType type, const void* values) {
  if (char* place = Place(tile, type_)) return simd::Cast(type, values, type_, place, tile.count);
  if (type != type_) {
    simd::Cast(type, values, type_, converted_, tile.count);
    values = converted_;
  }
  Box box(ElementBytes(type_));
  tile.AddUnpacking(strides_, 1, box);
  box.Copy(values, data_ + tile.Offset(strides_) * ElementBytes(type_), stores_);
}

}  // namespace tensormill::cpu
