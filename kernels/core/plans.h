// What a back end must implement: one plain struct per kernel.
//
// The planner has checked everything but index values, so no kernel can fail, and none is given
// an empty tensor. Pointers are aligned to their element size and no further. Inputs may change
// while a kernel reads them (they can be a client's shared memory): that may change the result,
// but never which addresses are touched or whether the kernel ends. Outputs do not overlap inputs
// and start with arbitrary bytes, except where a plan says otherwise. Bools load as `byte != 0`.
#pragma once

#include <cstdint>

#include "kernels/core/convert.h"
#include "kernels/core/dtype.h"
#include "kernels/core/kinds.h"
#include "kernels/core/loop.h"

namespace tensormill {

// in: source, scale, shift, old. out: destination.
// Scale and shift are arrays of `compute_type`, absent for kCast and kAccumulateOnly. Old is
// present if `accumulate`, and has the destination's type and strides.
// Arithmetic rounds to `compute_type` after every operation: no fused multiply-add.
struct ReorderPlan {
  enum Tensor { kSource, kDestination, kChannel };
  enum class Arithmetic : uint8_t {
    kCast,            // none; between equal types, a copy of the bits
    kMultiply,        // x * scale + shift
    kDivide,          // x / scale + shift
    kQuantize,        // q = rint(x / scale); (q is NaN ? 0 : q) + shift
    kDequantize,      // (x - shift) * scale
    kAccumulateOnly,  // x, converted to `compute_type`
  };

  Loop<3> loop;  // sorted by destination stride, largest first; those are all positive
  DType source_type;
  DType destination_type;
  DType compute_type;  // float32 or float64; unused by kCast
  Arithmetic arithmetic;
  CastMode cast;
  bool accumulate;  // then adds factor * old; never with kCast or kQuantize
  double factor;    // exact in `compute_type`
};

// in: input. out: output.
// Floats accumulate in at least float32, and in float64 if either type is float64. kMin and kMax
// have equal types, never bool; kAny and kAll give bool.
struct ReducePlan {
  enum Tensor { kInput, kOutput };

  Loop<2> kept;     // sorted by the size of the input stride, largest first; the output is dense
  Loop<1> reduced;  // sorted likewise, and no stride is negative
  ReduceKind kind;
  DType input_type;
  DType output_type;
  bool skip_nan;  // only with float inputs
};

// Every match condition, as: x is NaN ? nan_matches : (low <= x && x <= high) != outside.
struct MatchRange {
  // `real` for floats (exact as a float unless the input is float64), `integer` for signed types
  // and `natural` for the others (within the input type's range).
  union Bound {
    double real;
    int64_t integer;
    uint64_t natural;
  };

  Bound low;
  Bound high;  // may be less than `low`
  bool outside;
  bool nan_matches;
};

// in: input. out: index, value; either may be absent.
// Finds a position p in `reduced`. The index stored is the kLabel offset in `kept` plus
// label.Offset(0, p), or -1 if nothing matched. The value is the element at p, or 0.
struct IndexReducePlan {
  enum Tensor { kInput, kOutput, kLabel };

  Loop<3> kept;     // sorted by the size of the input stride, largest first; outputs are dense
  Loop<1> reduced;  // in the order that breaks ties
  Loop<1> label;
  IndexReduceKind kind;
  DType input_type;
  DType index_type;
  bool last_tie;  // unused by matches
  bool skip_nan;  // NaN loses to every number instead of winning; unused by matches
  MatchRange match;
};

// in: input. out: indices, values; either may be absent. Best first; NaN is above +inf.
struct TopKPlan {
  enum Tensor { kInput, kOutput };

  Loop<2> rows;
  int64_t length;  // of each row
  int64_t k;
  int64_t input_stride;   // along a row
  int64_t output_stride;  // along a row
  DType input_type;
  DType index_type;
  bool smallest;
  bool last_tie;
};

// in: a, b. out: output, dense in the loop's order.
// Both inputs widen to `compute_type`, and the result is cast with the default CastMode.
struct MapPlan {
  enum Tensor { kA, kB };

  Loop<2> loop;
  MapKind kind;
  DType a_type;
  DType b_type;
  DType compute_type;  // float32, float64, int64 or uint64
  DType output_type;
};

// in: indices. out: slots, dense in the loop's order.
// Reads each index once, checks it, and turns each tuple of them into one number for Scatter or
// Gather: first_slot + the kSlot offset + the sum of weights[c] * (index c, wrapped if negative).
// An index outside [-sizes[c], sizes[c] - 1] counts as 0 and is reported as an IndexFault.
struct LocatePlan {
  enum Tensor { kIndices, kSlot };

  Loop<2> tuples;
  int components;  // 0 to kMaxRank; with 0 the input is absent
  int64_t component_stride;
  int64_t sizes[kMaxRank];
  int64_t weights[kMaxRank];
  int64_t first_slot;
  DType index_type;
  DType slot_type;  // uint32 or int64
};

// in: slots, updates. out: data, dense (rows, row_length), which holds its old values.
// Update i, a row, is combined into row slots[i].
struct ScatterPlan {
  int64_t count;  // of slots
  int64_t rows;
  int64_t row_length;
  int64_t update_stride;   // between updates; may be zero or negative
  int64_t element_stride;  // within an update; likewise
  ScatterKind kind;
  DType type;  // never bool
  DType slot_type;
  bool unordered;
};

// in: slots, data. out: output, dense (outer, count, inner).
// output[o, i, j] = data[outer.Offset(0, o) + slots[i] + inner.Offset(0, j)].
struct GatherPlan {
  Loop<1> outer;
  Loop<1> inner;
  int64_t count;  // of slots
  int element_bytes;
  DType slot_type;
};

// No frame and no resized image is wider or higher.
inline constexpr int kMaxImageSide = 16384;

// in: frames; crops, dense, which may be absent. out: images, dense, one for each crop of each
// frame. resampling.h says which samples make a pixel. They are blended, then mixed into channels,
// clamped to [0, 255], scaled and shifted, and cast with rounding to nearest.
struct ImagePlan {
  // Pixel (x, y) has `samples` bytes at offset + (y >> shift) * row_stride + (x >> shift) *
  // samples.
  struct Plane {
    int64_t offset;
    int64_t row_stride;
    int samples;
    int shift;
  };
  struct Channel {
    float mix[3];  // of the planes' samples, in order
    float bias;
    float scale;
    float shift;
    float padding;  // already scaled and shifted
  };

  int64_t frames;
  int64_t frame_stride;
  int64_t crops;              // of each frame
  int64_t crop_frame_stride;  // 0 if frames share their crops
  int frame_width;
  int frame_height;
  int width;
  int height;
  int plane_count;  // with 1 or 3 samples in all
  int channel_count;
  Plane planes[3];
  Channel channels[3];
  Filter filter;
  bool letterbox;
  bool channels_last;
  DType crop_type;
  DType output_type;
};

// in: as `Tensor` lists them, all float32 but the class ids; the last two may be absent.
// out: indices, count, rows, dense in the loop's order; any may be absent.
// Candidate c * boxes + n is box n in class c, or in that of its id. There are under 2^32.
struct NmsPlan {
  enum Tensor { kBoxes, kScores, kScoreThreshold, kOverlapThreshold, kClassIds, kWindow };

  Loop<6> images;
  int64_t boxes;
  int64_t classes;
  int64_t box_stride;
  int64_t coordinate_stride;
  int64_t score_stride;
  int64_t class_stride;  // of the scores
  int64_t id_stride;
  int64_t window_stride;
  int64_t max_total;
  int64_t max_per_class;  // at least 1
  BoxForm box_form;
  DType id_type;
  bool across_classes;
  bool y_first;
};

}  // namespace tensormill
