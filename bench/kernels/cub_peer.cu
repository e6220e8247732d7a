// CUB's device-wide reductions of float32 rows, on the default stream, for bench/python.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>

#include <cstdint>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>

namespace {

struct Times {
  __host__ __device__ int operator()(int row) const { return row * length; }
  int length;
};

struct Key {
  __host__ __device__ int64_t operator()(cub::KeyValuePair<int, float> best) const {
    return best.key;
  }
};

auto RowStarts(int length) {
  return thrust::make_transform_iterator(thrust::make_counting_iterator(0), Times{length});
}

}  // namespace

extern "C" int cub_sum(const float* x, float* sums, int rows, int length, void* scratch,
                       size_t scratch_bytes) {
  if (rows == 1) return cub::DeviceReduce::Sum(scratch, scratch_bytes, x, sums, length);
  const auto starts = RowStarts(length);
  return cub::DeviceSegmentedReduce::Sum(scratch, scratch_bytes, x, sums, rows, starts, starts + 1);
}

extern "C" int cub_argmax(const float* x, int64_t* indices, int rows, int length, void* scratch,
                          size_t scratch_bytes) {
  const auto starts = RowStarts(length);
  return cub::DeviceSegmentedReduce::ArgMax(scratch, scratch_bytes, x,
                                            thrust::make_transform_output_iterator(indices, Key{}),
                                            rows, starts, starts + 1);
}
