// Dense views of a tensor's tiles, in any type. These hold their buffers, so they live on the
// stack of the task that uses them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "kernels/core/dtype.h"
#include "kernels/cpu/simd/fold.h"
#include "kernels/cpu/simd/move.h"
#include "kernels/cpu/tiling.h"

namespace tensormill::cpu {

// No tile that is read or written here may be larger, in either of its types.
inline constexpr int64_t kTileBytes = 16 << 10;
// The one exception is a tile of a fold's results, which is only written.
inline constexpr int64_t kWrittenTileBytes =
    std::max<int64_t>(kTileBytes, simd::kMaxFoldStates * sizeof(int64_t));

// Tiles for an elementwise kernel that writes in the loop's order, and whose widest type has
// `element_bytes`. They cover whole cache lines of every input, however it is permuted.
Tiling ElementwiseTiling(int rank, const int64_t* sizes, std::initializer_list<Strides> inputs,
                         int element_bytes);

// An output this large would leave the cache before anyone read it.
simd::Stores StoresFor(int64_t output_bytes);

class TileReader {
 public:
  TileReader(const void* data, DType type, Strides strides, DType as)
      : data_(static_cast<const char*>(data)), type_(type), strides_(strides), as_(as) {}

  // Valid until the next call. It points into the tensor if that needs no change.
  const char* Read(const Tile& tile);

 private:
  const char* data_;
  DType type_;
  Strides strides_;
  DType as_;
  // A broadcast tensor is asked for the same elements again and again.
  Tile last_tile_;
  int64_t last_offset_ = 0;
  const char* last_result_ = nullptr;
  alignas(64) char packed_[kTileBytes];
  alignas(64) char converted_[kTileBytes];
};

class TileWriter {
 public:
  TileWriter(void* data, DType type, Strides strides, simd::Stores stores = simd::Stores::kCached)
      : data_(static_cast<char*>(data)), type_(type), strides_(strides), stores_(stores) {}

  // Where in the tensor values of `type` can be put straight away, or null if they need Write.
  char* Place(const Tile& tile, DType type) const;
  // Casts and stores a dense tile.
  void Write(const Tile& tile, DType type, const void* values);

 private:
  char* data_;
  DType type_;
  Strides strides_;
  simd::Stores stores_;
  alignas(64) char converted_[kWrittenTileBytes];
};

}  // namespace tensormill::cpu
