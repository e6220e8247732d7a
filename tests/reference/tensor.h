// The tensor that the reference and its cases are written in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/core/tensor.h"
#include "tests/reference/number.h"

namespace tensormill::reference {

int64_t Product(const Dims& sizes);

// A strided view. Copies and views share their elements; `Clone` does not.
class Tensor {
 public:
  // Dense zeros.
  Tensor(DType dtype, Dims shape);
  // Dense. `values` are encoded as by Set, and repeat as often as the shape needs.
  Tensor(DType dtype, Dims shape, const std::vector<Real>& values);
  // One element behind zero strides.
  static Tensor Fill(DType dtype, const Dims& shape, Real value);
  // A copy of dense, row-major memory.
  static Tensor FromMemory(const TensorType& type, const void* data);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }  // in elements
  TensorType type() const { return {dtype_, shape_}; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return Product(shape_); }
  bool dense() const { return dense_; }

  // From the lowest byte that the view touches to the highest.
  std::span<std::byte> memory() const;

  // `i` counts elements in row-major order, whatever the strides.
  uint64_t Bits(int64_t i) const;
  void SetBits(int64_t i, uint64_t bits);
  Real Get(int64_t i) const { return Decode(dtype_, Bits(i)); }
  Whole GetWhole(int64_t i) const { return DecodeWhole(dtype_, Bits(i)); }
  void Set(int64_t i, Real value) { SetBits(i, Encode(dtype_, value)); }
  // Copies the elements of a tensor of the same type and shape.
  void Assign(const Tensor& source);

  Tensor Slice(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Tensor Flip(int64_t axis) const { return Slice(axis, shape_[axis] - 1, shape_[axis], -1); }
  Tensor Permute(const Dims& axes) const;
  Tensor Broadcast(const Dims& shape) const;
  // These two copy unless the view is dense.
  Tensor Reshape(const Dims& shape) const;
  Tensor Dense() const { return dense_ ? *this : Clone(); }
  Tensor Clone() const;

 private:
  Tensor View(Dims shape, Dims strides, int64_t offset) const;
  std::byte* Address(int64_t i) const;

  DType dtype_;
  Dims shape_;
  Dims strides_;
  int64_t offset_ = 0;  // of element zero, in elements
  bool dense_ = true;
  std::shared_ptr<std::vector<std::byte>> storage_;
};

// The coordinates of the i-th element in row-major order, and back.
Dims Coordinates(const Dims& shape, int64_t i);
int64_t Position(const Dims& shape, const Dims& coordinates);

// Counts a negative axis from the end.
inline int64_t Axis(int64_t axis, int rank) { return axis < 0 ? axis + rank : axis; }

// shape[begin:end], and two shapes end to end.
Dims Part(const Dims& shape, int64_t begin, int64_t end);
Dims Join(Dims front, const Dims& back);

}  // namespace tensormill::reference
