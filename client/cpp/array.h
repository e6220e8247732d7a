// Tensors in the caller's process: arrays, which own their elements, and views, which do not.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/dtype.h"
#include "kernels/core/tensor.h"

namespace tensormill::client {

// A C++ type that is a dtype. float16 and bfloat16 have none, and are reached through data().
template <typename T>
concept Element = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <Element T>
constexpr DType DTypeOf() {
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::kInt16 : DType::kUInt16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::kInt32 : DType::kUInt32;
  return std::is_signed_v<T> ? DType::kInt64 : DType::kUInt64;
}

// A strided window on memory that someone else owns. Use it as View or MutableView.
//
// A bad shape, axis or index gives an empty view whose status() says why. Views made from it keep
// that status, and a call that is given one returns it, so a chain needs no checks on the way.
template <typename Void>
class BasicView {
 public:
  // `data` is element zero. `strides` count elements and have any sign; none means row-major.
  BasicView(DType dtype, Void* data, Dims shape, Dims strides = {});

  template <Element T, typename = std::enable_if_t<std::is_convertible_v<T*, Void*>>>
  BasicView(T* data, Dims shape, Dims strides = {})
      : BasicView(DTypeOf<T>(), data, std::move(shape), std::move(strides)) {}

  template <typename Other, typename = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other)  // NOLINT(google-explicit-constructor): adds const
      : type_(other.type()),
        strides_(other.strides()),
        data_(other.data()),
        status_(other.status()) {}

  const absl::Status& status() const { return status_; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Dims& shape() const { return type_.shape; }
  const Dims& strides() const { return strides_; }
  Void* data() const { return data_; }

  // A range of one axis, by the rules of Python's slices. Negative axes count from the end.
  BasicView Slice(int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop,
                  int64_t step = 1) const;
  // One position of an axis, without that axis.
  BasicView Select(int64_t axis, int64_t index) const;
  // Axis i of the result is axis axes[i] of this view.
  BasicView Permute(const Dims& axes) const;

 private:
  explicit BasicView(absl::Status status);

  TensorType type_;
  Dims strides_;
  Void* data_ = nullptr;
  absl::Status status_;
};

using View = BasicView<const void>;
using MutableView = BasicView<void>;

// Copies between views of one dtype and shape, which must not overlap.
absl::Status Copy(const View& from, const MutableView& to);

// A row-major tensor that owns its memory. Client::SharedArray makes one in shared memory.
class Array {
 public:
  static absl::StatusOr<Array> Zeros(DType dtype, Dims shape);
  static absl::StatusOr<Array> CopyOf(const View& view);

  // Has no elements.
  Array() = default;
  // Adopts `data`, which must hold type.bytes() bytes.
  Array(TensorType type, std::shared_ptr<void> data)
      : type_(std::move(type)), data_(std::move(data)) {}
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept;

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Dims& shape() const { return type_.shape; }
  void* data() { return data_.get(); }
  const void* data() const { return data_.get(); }

  MutableView view() { return {dtype(), data(), shape()}; }
  View view() const { return {dtype(), data(), shape()}; }

  // All elements, or none if T is not the dtype.
  template <Element T>
  std::span<T> values() {
    return {static_cast<T*>(data()), CountAs(DTypeOf<T>())};
  }
  template <Element T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data()), CountAs(DTypeOf<T>())};
  }

 private:
  friend class Operand;
  friend class Request;

  size_t CountAs(DType dtype) const { return dtype == type_.dtype ? type_.count() : 0; }

  TensorType type_ = {.shape = {0}};
  std::shared_ptr<void> data_;
};

}  // namespace tensormill::client
