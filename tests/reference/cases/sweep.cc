#include "tests/reference/cases/sweep.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tensormill::reference {

bool IsTuned(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kUInt8;
}

std::vector<int64_t> LengthsFor(DType type) {
  constexpr std::array kLengths = {1,   2,   3,   4,   5,    7,    8,    9,    15,   16,
                                   17,  31,  32,  33,  63,   64,   65,   127,  128,  129,
                                   255, 256, 257, 513, 1023, 1024, 1025, 2049, 4096, 4097};
  std::vector<int64_t> lengths;
  for (size_t i = 0; i < kLengths.size(); ++i) {
    // Shifted every third step, or a type would meet only sizes on one side of the tiles.
    const bool its_turn = (i + i / 3 + static_cast<size_t>(type)) % 3 == 0;
    if (IsTuned(type) || its_turn) lengths.push_back(kLengths[i]);
  }
  return lengths;
}

void ForEachLayout(const Tensor& lines,
                   const std::function<void(const Tensor&, const Dims&)>& visit) {
  const int64_t count = lines.shape()[0];
  const int64_t length = lines.shape()[1];
  visit(lines, {1});
  if (count == 1) return;
  visit(lines.Permute({1, 0}).Dense(), {0});
  for (const int64_t outer : {3, 4}) {
    if (length == outer || length % outer != 0) continue;
    return visit(lines.Reshape({count, outer, length / outer}).Permute({1, 0, 2}).Dense(), {0, 2});
  }
}

Case MakeCaseAlong(const Dims& axes, std::vector<Op> ops, const Tensor& x) {
  for (Op& op : ops) {
    if (auto* reduce = std::get_if<ReduceOp>(&op)) reduce->axes = axes;
    if (auto* find = std::get_if<IndexReduceOp>(&op)) find->axes = axes;
  }
  return MakeCaseOfEach("", ops, {x});
}

Case Answered(Case test, std::vector<Tensor> answer) {
  test.literal = std::move(answer);
  return test;
}

Tensor Edges(DType type, int64_t length) {
  const std::vector<Real>& values = EdgeValues(type);
  Tensor edges(type, {std::max<int64_t>(length, std::ssize(values))}, values);
  if (type == DType::kBool) edges.SetBits(edges.count() - 1, 0x80);
  return edges;
}

}  // namespace tensormill::reference
