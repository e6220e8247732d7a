// The passes of a softmax over dense float32 or float64: the peak of each line, the sum of
// exp(x - peak), and the results. A NaN or an infinite peak makes the sum NaN, and so every result.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill::cpu::simd {

// An array of exponentials has room for at least this many.
inline constexpr int64_t kSoftmaxLanes = 16;

struct SoftmaxForm {
  DType type;
  bool log;
};

// Exponentials carry a constant factor that keeps them from being subnormal. In the log form, the
// elements that equal the peak are counted apart, or their terms of 1 would swallow the small ones.
struct RowTotals {
  double peak;
  double sum;
  double ties;
};

void RaisePeak(SoftmaxForm form, const void* x, int64_t count, RowTotals& totals);
// Outside the log form, also writes the exponentials to `exps`, which may be `x`. As many elements
// at `upcoming` are fetched into the cache meanwhile.
void AddExps(SoftmaxForm form, const void* x, int64_t count, RowTotals& totals, void* exps,
             const void* upcoming);
// `values` are the exponentials, or in the log form x.
void Normalize(SoftmaxForm form, const void* values, int64_t count, const RowTotals& totals,
               void* results);

// All three, to the same bits, for rows of kSoftmaxLanes or more that are `stride` elements apart.
// `out` is dense.
void SoftmaxRows(SoftmaxForm form, const void* x, int64_t stride, int64_t rows, int64_t length,
                 void* out);

// The same for many lines at once, which are the columns of a dense (height, width) tile. Each
// column's results depend on that column alone.
class ColumnSoftmax {
 public:
  static constexpr int64_t kMaxWidth = 512;

  enum class Pass : uint8_t {
    kRaisePeaks,
    kAddExps,    // outside the log form, replaces the tile with its exponentials
    kEndSums,    // reads no tile; later sums are ignored
    kNormalize,  // replaces what kAddExps left with the results
  };

  struct Totals {
    // These two hold the form's type.
    alignas(64) char peaks[kMaxWidth * sizeof(double)];
    alignas(64) char norms[kMaxWidth * sizeof(double)];
    double sums[kMaxWidth];
    double ties[kMaxWidth];
  };

  // `width` is a multiple of kSoftmaxLanes.
  ColumnSoftmax(SoftmaxForm form, int64_t width);

  void Run(Pass pass, void* tile, int64_t height);

 private:
  SoftmaxForm form_;
  int64_t width_;
  Totals totals_;
};

}  // namespace tensormill::cpu::simd
