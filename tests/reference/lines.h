// What the ops that work along axes share.
#pragma once

#include <cstdint>

#include "tests/reference/expected.h"
#include "tests/reference/tensor.h"

namespace tensormill::reference {

// A tensor regrouped into one line of elements for each result.
struct Lines {
  // No `axes` means none.
  Lines(const Tensor& x, const Dims& axes, bool keep_dims);

  Dims kept;     // axes, ascending
  Dims reduced;  // likewise
  Dims result_shape;
  int64_t count = 1;
  int64_t length = 1;
  Tensor elements;  // dense (count, length)
};

// `axes`, or with none, every axis.
Dims AxesOrAll(const Dims& axes, int rank);

// For elements that were picked by comparing them. A bool may or may not keep its byte.
Expected Picked(const Tensor& values);

}  // namespace tensormill::reference
