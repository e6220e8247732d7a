#include "kernels/cpu/fused/lazy_tensor.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd/cast.h"

namespace tensormill::cpu {
namespace {

[[gnu::noinline]] void WithLargeFrame(const FusedPlan& plan, const KernelArgs& args,
                                      Context& context, absl::FunctionRef<void(LazyTensor*)> use) {
  LazyTensor lazy(plan, args, context);
  use(&lazy);
}

}  // namespace

void WithLazyTensor(const FusedPlan* plan, const KernelArgs& args, Context& context,
                    absl::FunctionRef<void(LazyTensor*)> use) {
  if (plan == nullptr) return use(nullptr);
  WithLargeFrame(*plan, args, context, use);
}

LazyTiles::LazyTiles(const FusedPlan& plan)
    : needs_whole_rows(plan.producer == FusedPlan::Producer::kSoftmax && plan.inner == 1 &&
                       plan.length <= plan.softmax.RowLength()) {
  const Formula& formula = plan.formula;
  int64_t widest = 1;
  element_bytes = 4 + 2 * formula.instruction_count;
  for (const DType type : formula.types) widest = std::max<int64_t>(widest, ElementBytes(type));
  for (int leaf = 0; leaf < formula.leaf_count; ++leaf) {
    if (formula.leaves[leaf].InnerStride(0) != 0)
      element_bytes += ElementBytes(formula.types[leaf]);
  }
  elements = run = (16 << 10) / widest;
  if (plan.producer == FusedPlan::Producer::kBilinear) {
    // Where it shrinks, each row comes from two that are longer, and shares neither.
    const BilinearPlan& resize = plan.bilinear;
    const int64_t rows = std::min(resize.source_height, 2 * resize.height);
    element_bytes += std::min<int64_t>(
        8 * rows * resize.source_width / (int64_t{resize.height} * resize.width), 256);
  }
  if (plan.producer == FusedPlan::Producer::kMatmul) {
    // A product reads its right side once for each block of rows.
    elements = kMaxElements;
    run = std::clamp<int64_t>(kMaxElements / plan.matmul.Rows(), 512, 4096);
    element_bytes += plan.matmul.depth / 2;
  }
}

LazyTensor::LazyTensor(const FusedPlan& plan, const KernelArgs& args, Context& context)
    : plan_(plan),
      produced_bytes_(ElementBytes(plan.formula.types[Formula::kProduced])),
      interpreter_(plan.formula, args.in + FusedPlan::kFirstLeaf) {
  const auto start = [&]<typename KernelPlan>(const KernelPlan& producer) {
    producer_.emplace<Producer<KernelPlan>>(producer, args, context);
    row_length_ = producer.RowLength();
  };
  if (plan.producer == FusedPlan::Producer::kBilinear) start(plan.bilinear);
  if (plan.producer == FusedPlan::Producer::kMatmul) start(plan.matmul);
  if (plan.producer == FusedPlan::Producer::kSoftmax) start(plan.softmax);
}

void LazyTensor::Produce(const Block& block, char* out) {
  std::visit(
      [&](auto& producer) {
        if constexpr (requires { producer.Produce(block, out); }) producer.Produce(block, out);
      },
      producer_);
}

void LazyTensor::Produce(const Runs& runs, char* out) {
  const int64_t column = runs.first % row_length_;
  if (runs.stride == row_length_ && column + runs.length <= row_length_) {
    return Produce(Block{runs.first / row_length_, runs.count, column, runs.length}, out);
  }
  if (runs.stride % row_length_ == 0 && column + runs.length <= row_length_) {
    const int64_t step = runs.stride / row_length_;
    Block block{runs.first / row_length_, 1, column, runs.length};
    for (int64_t run = 0; run < runs.count; ++run, block.first_row += step) {
      Produce(block, out + run * runs.length * produced_bytes_);
    }
    return;
  }
  for (int64_t run = 0; run < runs.count; ++run) {
    // The end of a row, whole rows, and the start of one.
    for (int64_t at = runs.first + run * runs.stride, left = runs.length; left > 0;) {
      Block block{at / row_length_, 1, at % row_length_, 0};
      block.columns = std::min(left, row_length_ - block.first_column);
      if (block.columns == row_length_) block.rows = left / row_length_;
      Produce(block, out);
      at += block.rows * block.columns;
      left -= block.rows * block.columns;
      out += block.rows * block.columns * produced_bytes_;
    }
  }
}

void LazyTensor::Read(Runs runs, char* out) {
  if (runs.stride == runs.length) runs = {runs.first, runs.length * runs.count};
  const bool produces = plan_.producer != FusedPlan::Producer::kNone;
  if (produces && plan_.formula.instruction_count == 0) return Produce(runs, out);
  if (produces) Produce(runs, produced_);
  const int64_t bytes = ElementBytes(plan_.formula.result_type());
  for (int64_t run = 0; run < runs.count; ++run) {
    const int64_t done = run * runs.length;
    interpreter_.Run(runs.first + run * runs.stride, runs.length,
                     produces ? produced_ + done * produced_bytes_ : nullptr, out + done * bytes);
  }
}

void LazyTensor::ReadAt(const int64_t* positions, int64_t count, char* out) {
  const bool produces = plan_.producer != FusedPlan::Producer::kNone;
  for (int64_t i = 0; produces && i < count; ++i) {
    Produce(Block{positions[i] / row_length_, 1, positions[i] % row_length_, 1},
            produced_ + i * produced_bytes_);
  }
  interpreter_.RunAt(positions, count, produces ? produced_ : nullptr, out);
}

void LazyTensor::Recall(const int64_t* positions, const int64_t* keys, const simd::KeyRule& rule,
                        int64_t count, char* out) {
  const bool lossy = rule.absolute || rule.matches || plan_.formula.result_type() == DType::kBool;
  if (lossy && !plan_.ProducesInBulk()) return ReadAt(positions, count, out);

  // A key has all of an element but the sign of a zero.
  const bool real = IsFloat(rule.type);
  auto* numbers = reinterpret_cast<int64_t*>(tile_);
  const int64_t lowest_positive = !real ? INT64_MIN : rule.smallest ? 1 : 0;
  for (int64_t i = 0; i < count; ++i) numbers[i] = keys[i] - (keys[i] < lowest_positive ? 1 : 0);
  simd::Cast(DType::kInt64, numbers, simd::KeyType(rule.type), out, count);
  simd::RestoreElements(rule, out, count);
  if (!real || plan_.ProducesInBulk()) return;

  int64_t zeros = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (keys[i] == 0) numbers[zeros++] = positions[i];
  }
  const int bytes = ElementBytes(rule.type);
  char* exact = reinterpret_cast<char*>(numbers + zeros);
  ReadAt(numbers, zeros, exact);
  for (int64_t i = 0; zeros > 0; ++i) {
    if (keys[i] != 0) continue;
    std::memcpy(out + i * bytes, exact, bytes);
    exact += bytes;
    --zeros;
  }
}

}  // namespace tensormill::cpu
