// Tensors past 2^31 elements, where a 32-bit count, offset or index wraps. They are too large for
// the reference, so each is nearly constant, and is boiled down to an answer that is written out.
#include <cstring>
#include <utility>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;

constexpr int64_t kCount = (int64_t{1} << 31) + 8;
constexpr int64_t kLast = kCount - 1;

Tensor Bytes(uint8_t value) {
  Tensor bytes(kUInt8, {kCount});
  std::memset(bytes.memory().data(), value, kCount);
  return bytes;
}

Tensor Index(int64_t value) { return {kInt64, {}, {static_cast<Real>(value)}}; }
Tensor Byte(Real value) { return {kUInt8, {}, {value}}; }

void Add(const Sink& cases, Case test, std::vector<Tensor> answer, const char* source = "") {
  test.literal_only = true;
  test.source = source;
  cases(Answered(std::move(test), std::move(answer)));
}

// Gives the sum of what `op` makes, and the position and value of its largest element.
Case Summarized(const char* id, const Op& op, std::vector<Tensor> inputs) {
  return {.id = id,
          .inputs = std::move(inputs),
          .steps = {{op, {}, {"all"}},
                    {ReduceOp{.dtype = kInt64}, {"all"}, {"sum"}},
                    {IndexReduceOp{}, {"all"}, {"index", "value"}}},
          .outputs = {{"sum"}, {"index"}, {"value"}}};
}

}  // namespace

void HugeReductionCases(const Sink& cases) {
  // The element count wraps at 32 bits, and the starting value is returned.
  Add(cases, MakeCase("max-over-2g-elements", ReduceOp{ReduceKind::kMax}, {Bytes(7)}), {Byte(7)},
      "https://github.com/tensorflow/tensorflow/issues/46621");
  // An index past 2^31 wraps negative.
  Add(cases, MakeCase("argmax-index-over-2g", IndexReduceOp{.last_tie = true}, {Bytes(0)}),
      {Index(kLast), Byte(0)}, "https://github.com/cupy/cupy/issues/8014");

  Tensor x = Bytes(1);
  x.Set(kLast, 9);
  const Condition is_nine = {Condition::Kind::kEqual, 9.0};
  Add(cases,
      MakeCaseOfEach("last-element",
                     {ReduceOp{.dtype = kInt64}, ReduceOp{ReduceKind::kMax},
                      IndexReduceOp{.kind = IndexReduceKind::kFirstMatch, .condition = is_nine}},
                     {x}),
      {Index(kCount + 8), Byte(9), Index(kLast), Byte(9)});
  Add(cases, MakeCase("top-k", TopKOp{.k = 2}, {x}),
      {Tensor(kInt64, {2}, {kLast, 0}), Tensor(kUInt8, {2}, {9, 1})});

  constexpr int64_t kPart = kCount / 4;
  const Tensor sums(kInt64, {4}, {kPart, kPart, kPart, kPart + 8});
  const Tensor peaks(kUInt8, {4}, {1, 1, 1, 9});
  const std::vector<Op> ops = {ReduceOp{.dtype = kInt64},
                               IndexReduceOp{.index_form = IndexReduceOp::IndexForm::kFlat}};
  Add(cases, MakeCaseAlong({1}, ops, x.Reshape({4, kPart})),
      {sums, Tensor(kInt64, {4}, {0, kPart, 2 * kPart, kLast}), peaks});
  Add(cases, MakeCaseAlong({0}, ops, x.Reshape({kPart, 4})),
      {sums, Tensor(kInt64, {4}, {0, 1, 2, kLast}), peaks});

  // Past 2^32 too, behind a zero stride.
  const Tensor row(kFloat32, {1 << 16}, {1});
  Add(cases,
      MakeCaseAlong(
          {},
          {ReduceOp{.kind = ReduceKind::kMean, .dtype = kFloat64}, IndexReduceOp{.last_tie = true}},
          row.Broadcast({(1 << 16) + 1, 1 << 16})),
      {Tensor(kFloat64, {}, {1}), Index((int64_t{1} << 32) + (1 << 16) - 1),
       Tensor(kFloat32, {}, {1})});
}

void HugeMoveCases(const Sink& cases) {
  Tensor x = Bytes(1);
  x.Set(kLast - 1, 9);
  Add(cases, Summarized("flip", ReorderOp{.flip = {0}, .dtype = kInt8}, {x}),
      {Index(kCount + 8), Index(1), Tensor(kInt8, {}, {9})});
  // Element (r, 6) of (rows, 8), with r the last row, goes to (6, r).
  Add(cases,
      Summarized("transpose", ReorderOp{.arrange = ReorderOp::Permute{}, .reshape = Dims{-1}},
                 {x.Reshape({kCount / 8, 8})}),
      {Index(kCount + 8), Index(kCount / 8 * 7 - 1), Byte(9)});
  Add(cases, Summarized("map", MapOp{MapKind::kAdd}, {x, Byte(1)}),
      {Index(2 * kCount + 8), Index(kLast - 1), Byte(10)});
  Add(cases,
      Summarized("scatter", ScatterOp{.kind = ScatterKind::kAdd},
                 {x, Tensor(kInt64, {3, 1}, {kLast, -1, 0}), Byte(10)}),
      {Index(kCount + 38), Index(kLast), Byte(21)});
  Add(cases, MakeCase("gather", GatherOp{}, {x, Tensor(kInt64, {3}, {kLast - 1, -2, 6})}),
      {Tensor(kUInt8, {3}, {9, 9, 1})});

  Case bad = MakeCase("bad-index", GatherOp{}, {x, Tensor(kUInt32, {2}, {kLast, kCount})});
  bad.literal_error =
      "step 0 (gather): indices[1] is 2147483656, outside [-2147483656, 2147483655] on axis 0";
  Add(cases, bad, {});
}

// Past 2^32 places, slots take 64 bits.
void HugeSlotCases(const Sink& cases) {
  constexpr int64_t kFar = (int64_t{1} << 32) + 5;
  Tensor x(kUInt8, {kFar + 1});
  x.Set(kFar, 9);
  const Tensor indices(kInt64, {3, 1}, {kFar, 5, -1});
  Add(cases, MakeCase("gather", GatherOp{GatherOp::Mode::kNd}, {x, indices}),
      {Tensor(kUInt8, {3}, {9, 0, 9})});
  x = Tensor::Fill(kUInt8, {kFar + 1}, 0);
  Add(cases, Summarized("scatter", ScatterOp{.kind = ScatterKind::kAdd}, {x, indices, Byte(10)}),
      {Index(30), Index(kFar), Byte(20)});
}

}  // namespace tensormill::reference
