#include "tests/reference/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace tensormill::reference {
namespace {

Dims RowMajorStrides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// With constant sizes, the copies compile to single moves.
void CopyElement(void* to, const void* from, DType dtype) {
  static_assert(std::endian::native == std::endian::little);
  const int bytes = ElementBytes(dtype);
  if (bytes == 1) std::memcpy(to, from, 1);
  if (bytes == 2) std::memcpy(to, from, 2);
  if (bytes == 4) std::memcpy(to, from, 4);
  if (bytes == 8) std::memcpy(to, from, 8);
}

template <typename Unsigned>
uint64_t Load(const std::byte* from) {
  Unsigned bits;
  std::memcpy(&bits, from, sizeof(bits));
  return bits;
}

}  // namespace

int64_t Product(const Dims& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

Tensor::Tensor(DType dtype, Dims shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      strides_(RowMajorStrides(shape_)),
      storage_(std::make_shared<std::vector<std::byte>>(count() * ElementBytes(dtype))) {}

Tensor::Tensor(DType dtype, Dims shape, const std::vector<Real>& values)
    : Tensor(dtype, std::move(shape)) {
  const int64_t period = std::ssize(values);
  for (int64_t i = 0, n = count(); i < n; ++i) {
    SetBits(i, i < period ? Encode(dtype, values[i]) : Bits(i - period));
  }
}

Tensor Tensor::Fill(DType dtype, const Dims& shape, Real value) {
  return Tensor(dtype, {}, {value}).Broadcast(shape);
}

Tensor Tensor::FromMemory(const TensorType& type, const void* data) {
  Tensor tensor(type.dtype, type.shape);
  std::copy_n(static_cast<const std::byte*>(data), tensor.storage_->size(),
              tensor.storage_->data());
  return tensor;
}

std::span<std::byte> Tensor::memory() const {
  if (count() == 0) return {};
  int64_t first = offset_;
  int64_t last = offset_;
  for (int axis = 0; axis < rank(); ++axis) {
    (strides_[axis] < 0 ? first : last) += (shape_[axis] - 1) * strides_[axis];
  }
  const int bytes = ElementBytes(dtype_);
  return std::span(*storage_).subspan(first * bytes, (last - first + 1) * bytes);
}

std::byte* Tensor::Address(int64_t i) const {
  int64_t offset = offset_;
  if (dense_) {
    offset += i;
  } else {
    for (int axis = rank() - 1; i != 0; --axis) {
      offset += i % shape_[axis] * strides_[axis];
      i /= shape_[axis];
    }
  }
  return storage_->data() + offset * ElementBytes(dtype_);
}

uint64_t Tensor::Bits(int64_t i) const {
  const std::byte* element = Address(i);
  switch (ElementBytes(dtype_)) {
    case 1:
      return Load<uint8_t>(element);
    case 2:
      return Load<uint16_t>(element);
    case 4:
      return Load<uint32_t>(element);
    default:
      return Load<uint64_t>(element);
  }
}

void Tensor::SetBits(int64_t i, uint64_t bits) { CopyElement(Address(i), &bits, dtype_); }

void Tensor::Assign(const Tensor& source) {
  for (int64_t i = 0, n = count(); i < n; ++i) CopyElement(Address(i), source.Address(i), dtype_);
}

Tensor Tensor::View(Dims shape, Dims strides, int64_t offset) const {
  Tensor view = *this;
  view.dense_ = strides == RowMajorStrides(shape);
  view.shape_ = std::move(shape);
  view.strides_ = std::move(strides);
  view.offset_ = offset;
  return view;
}

Tensor Tensor::Slice(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Dims shape = shape_;
  Dims strides = strides_;
  shape[axis] = count;
  if (count > 1) strides[axis] *= step;  // a step that is never taken may be huge
  return View(shape, strides, offset_ + (count > 0 ? start * strides_[axis] : 0));
}

Tensor Tensor::Permute(const Dims& axes) const {
  Dims shape;
  Dims strides;
  for (const int64_t axis : axes) {
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  return View(shape, strides, offset_);
}

Tensor Tensor::Broadcast(const Dims& shape) const {
  Dims strides(shape.size(), 0);
  const size_t added = shape.size() - shape_.size();
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape_[axis] == shape[added + axis]) strides[added + axis] = strides_[axis];
  }
  return View(shape, strides, offset_);
}

Tensor Tensor::Reshape(const Dims& shape) const {
  const Tensor dense = Dense();
  return dense.View(shape, RowMajorStrides(shape), dense.offset_);
}

Tensor Tensor::Clone() const {
  Tensor copy(dtype_, shape_);
  copy.Assign(*this);
  return copy;
}

Dims Coordinates(const Dims& shape, int64_t i) {
  Dims coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; i /= shape[axis])
    coordinates[axis] = i % shape[axis];
  return coordinates;
}

int64_t Position(const Dims& shape, const Dims& coordinates) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * shape[axis] + coordinates[axis];
  }
  return position;
}

Dims Part(const Dims& shape, int64_t begin, int64_t end) {
  return {shape.begin() + begin, shape.begin() + end};
}

Dims Join(Dims front, const Dims& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

}  // namespace tensormill::reference
