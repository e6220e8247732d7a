// CUB's device-wide reductions of float32 rows, on the default stream, for bench/python.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cstdint>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>

namespace {

struct Times {
  __host__ __device__ int operator()(int row) const { return row * length; }
  int length;
};

// An output iterator that keeps only the index of each result.
struct Indices {
  using value_type = cub::KeyValuePair<int, float>;
  using difference_type = ptrdiff_t;
  using iterator_category = std::random_access_iterator_tag;
  using pointer = void;
  using reference = Indices;

  __host__ __device__ Indices operator+(ptrdiff_t rows) const { return {place + rows}; }
  __host__ __device__ void operator+=(ptrdiff_t rows) { place += rows; }
  __host__ __device__ Indices operator[](ptrdiff_t row) const { return {place + row}; }
  __host__ __device__ Indices operator*() const { return *this; }
  __device__ void operator=(value_type best) const { *place = best.key; }

  int64_t* place;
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
  return cub::DeviceSegmentedReduce::ArgMax(scratch, scratch_bytes, x, Indices{indices}, rows,
                                            starts, starts + 1);
}
