// What Matmul's kernels read and write.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/gpu/device/numbers.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

struct alignas(kChunkBytes) FloatQuad {
  float values[kQuad];
};

// A factor, read in quads that run along the depth or across the lines.
struct MatmulFactor {
  // Starts to load quads, of which quad q has its first `counts[q]` elements and is zero otherwise.
  // Unless they are whole, their elements are `step` apart. Finish ends that; between the two,
  // other work can be done.
  template <int kQuads>
  TM_DEVICE void Request(const int64_t (&offsets)[kQuads], const int (&counts)[kQuads],
                         int64_t step, uint32_t (&words)[kQuads * kQuad]) const {
    if (whole_quads) {
      Transform(words, words, [](uint32_t /*old*/) { return 0; });
      const auto exists = [&](int q) { return counts[q] > 0; };
      return RequestQuads(data, format.bytes(), offsets, exists, words);
    }
    WithWidth<uint32_t>(format.bytes(), [&](auto bits) {
      const auto* elements = reinterpret_cast<const decltype(bits)*>(data);
      TM_UNROLL
      for (int i = 0; i < kQuads * kQuad; ++i) {
        const int q = i / kQuad;
        words[i] = i % kQuad < counts[q] ? elements[offsets[q] + i % kQuad * step] : 0;
      }
    });
  }

  template <int kCount>
  TM_DEVICE void Finish(uint32_t (&words)[kCount], float (&values)[kCount]) const {
    if (format.type() == DType::kFloat32) return format.DecodeFloats<4>(words, values);
    if (whole_quads) SpreadQuads(format.bytes(), words);
    format.Decode(words, values);
  }

  // Between the four lines that one thread of a tile has.
  TM_DEVICE int spacing() const { return spread ? 8 : 1; }
  // The line at a place in a tile.
  TM_DEVICE int LineAt(int place) const {
    return spread ? (place & ~31) + (place & 3) * 8 + (place >> 2 & 7) : place;
  }
  // How many of a thread's lines are among the next `count`.
  TM_DEVICE int Among(int count) const { return spread ? (count + 7) >> 3 : count; }

  const char* data;
  Walk batches;
  int64_t lines;
  int64_t line_stride;
  int64_t depth_stride;
  Format format;
  bool along_depth;
  bool whole_quads;  // each is dense and aligned, and none crosses an edge
  // Whether neighbouring threads have neighbouring lines, as suits accesses of single elements.
  bool spread;
};

// Stores the first `count` sums, `step` elements apart.
TM_DEVICE_CALL void StoreProducts(DType type, void* data, int64_t offset, int64_t step, int count,
                                  FloatQuad sums) {
  TM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (i < count) StoreAs(type, data, offset + i * step, sums.values[i]);
  }
}

// A batch of products, whose depth is cut into parts that have results of their own.
struct MatmulWork {
  // Where the results of one part of one matrix begin.
  TM_DEVICE int64_t ResultsOf(int64_t part, int64_t batch) const {
    return (part * batches.value() + batch) * left.lines * right.lines;
  }

  // Stores the first `count`, `step` elements apart.
  TM_DEVICE void StoreSums(int64_t offset, int64_t step, int count, FloatQuad sums) const {
    if (output_type != DType::kFloat32) {
      return StoreProducts(output_type, output, offset, step, count, sums);
    }
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < count) static_cast<float*>(output)[offset + i * step] = sums.values[i];
    }
  }

  TM_DEVICE int64_t DepthOf(int64_t part) const {
    return Smaller(part_depth, depth - part * part_depth);
  }

  MatmulFactor left;
  MatmulFactor right;
  int64_t first_batch;  // in the factors
  Divisor batches;
  int64_t depth;
  int64_t part_depth;  // a multiple of kQuad
  void* output;
  DType output_type;
  // Between the results of neighbouring lines.
  int64_t left_pitch;
  int64_t right_pitch;
};

}  // namespace tensormill::gpu
