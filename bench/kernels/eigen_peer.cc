// Eigen fixes ranks at compile time, so every input is seen as (outer, middle, inner).
#define EIGEN_USE_THREADS
#include <algorithm>
#include <memory>
#include <numeric>
#include <unsupported/Eigen/CXX11/Tensor>

#include "bench/kernels/peers.h"

namespace tensormill::bench {
namespace {

template <typename T, int kRank>
using View = Eigen::TensorMap<Eigen::Tensor<T, kRank, Eigen::RowMajor>>;
using Sizes = Eigen::array<Eigen::Index, 3>;
constexpr Sizes kSwapped{0, 2, 1};
template <int kAxis>
using Over = Eigen::IndexList<Eigen::type2index<kAxis>>;

struct Threads {
  explicit Threads(int count) : pool(count), device(&pool, count) {}

  Eigen::ThreadPool pool;
  Eigen::ThreadPoolDevice device;
};

// The sizes before `begin`, from there to `end`, and after.
Sizes Split(const Dims& shape, int64_t begin, int64_t end) {
  Sizes sizes{1, 1, 1};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    sizes[axis < begin ? 0 : axis < end ? 1 : 2] *= shape[axis];
  }
  return sizes;
}

// `expression` takes the input, with `in` as its shape, and gives a result of shape `out`.
template <typename In, typename Out, size_t kIn, size_t kOut, typename Expression>
Call Bind(const Eigen::array<Eigen::Index, kIn>& in, const Eigen::array<Eigen::Index, kOut>& out,
          int threads, Expression expression) {
  return [=, pool = std::make_shared<Threads>(threads)](char* const* inputs, char* const* outputs) {
    const View<const In, kIn> x(reinterpret_cast<const In*>(inputs[0]), in);
    View<Out, kOut>(reinterpret_cast<Out*>(outputs[0]), out).device(pool->device) = expression(x);
  };
}

bool AreNeighbours(const Dims& axes) { return axes.back() - axes[0] + 1 == std::ssize(axes); }

Call Reduce(const ReduceOp& op, const TensorType& x, int threads) {
  if (!AreNeighbours(op.axes)) return {};
  const auto [outer, length, inner] = Split(x.shape, op.axes[0], op.axes.back() + 1);
  const std::array rows{outer, length};
  const std::array columns{length, inner};
  if (x.dtype == DType::kFloat32 && op.kind == ReduceKind::kSum && inner == 1) {
    return Bind<float, float>(rows, std::array{outer}, threads,
                              [](const auto& v) { return v.sum(Over<1>()); });
  }
  if (x.dtype == DType::kFloat32 && op.kind == ReduceKind::kSum && outer == 1) {
    return Bind<float, float>(columns, std::array{inner}, threads,
                              [](const auto& v) { return v.sum(Over<0>()); });
  }
  if (x.dtype != DType::kUInt8 || op.kind != ReduceKind::kMean || outer != 1) return {};
  return Bind<uint8_t, float>(
      columns, std::array{inner}, threads, [count = static_cast<float>(length)](const auto& v) {
        return v.template cast<int32_t>().sum(Over<0>()).template cast<float>() / count;
      });
}

Call ArgMax(const IndexReduceOp& op, const TensorType& x, int threads) {
  if (x.dtype != DType::kFloat32 || !AreNeighbours(op.axes)) return {};
  const Sizes sizes = Split(x.shape, op.axes[0], op.axes.back() + 1);
  return Bind<float, int64_t>(sizes, std::array{sizes[0], sizes[2]}, threads,
                              [](const auto& v) { return v.argmax(1); });
}

// For permutations that swap two groups of axes, after the first few.
Call Transpose(const ReorderOp& op, const TensorType& x, int threads) {
  const auto* permute = std::get_if<ReorderOp::Permute>(&op.arrange);
  if (permute == nullptr) return {};
  Dims swapped(x.shape.size());
  std::iota(swapped.begin(), swapped.end(), 0);
  const auto [first, given] = std::mismatch(swapped.begin(), swapped.end(), permute->axes.begin());
  const Sizes in = Split(x.shape, *first, *given);
  std::rotate(first, swapped.begin() + *given, swapped.end());
  if (swapped != permute->axes) return {};

  const Sizes out{in[0], in[2], in[1]};
  if (x.dtype == DType::kFloat32 && op.dtype.value_or(x.dtype) == x.dtype) {
    return Bind<float, float>(in, out, threads, [](const auto& v) { return v.shuffle(kSwapped); });
  }
  const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic);
  if (x.dtype != DType::kUInt8 || op.dtype != DType::kFloat32 || affine == nullptr ||
      affine->divisor.size() != 1) {
    return {};
  }
  return Bind<uint8_t, float>(in, out, threads,
                              [divisor = static_cast<float>(affine->divisor[0])](const auto& v) {
                                return v.shuffle(kSwapped).template cast<float>() / divisor;
                              });
}

}  // namespace

Call EigenCall(const Op& op, const TensorType& x, int threads) {
  if (const auto* reduce = std::get_if<ReduceOp>(&op)) return Reduce(*reduce, x, threads);
  if (const auto* search = std::get_if<IndexReduceOp>(&op)) return ArgMax(*search, x, threads);
  if (const auto* reorder = std::get_if<ReorderOp>(&op)) return Transpose(*reorder, x, threads);
  return {};
}

}  // namespace tensormill::bench
