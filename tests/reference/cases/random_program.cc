// Random requests of several steps: what they test is the planner's views and its reuse of memory.
#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/reference/cases/random_cases.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

// Values are integers throughout, so that every step's input is determined.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(Random& random) : random_(random) {}

  Case Build() {
    const Dims shape = random_.Shape(random_.Rank(1), std::min<int64_t>(random_.Budget(), 70'000));
    values_.push_back(NewInput(random_.Values(SignedType(), shape, Flavor::kBits)));
    for (int64_t steps = random_.Between(2, 8); steps > 0; --steps) {
      AddStep(random_.OneIn(3) ? random_.Pick(values_) : values_.back());
    }
    bool replaced = !test_.inputs[0].dense();
    for (size_t i = values_.size(); i-- > 0;) {
      if (!test_.outputs.empty() && !random_.OneIn(4)) continue;
      const bool replaces = !replaced && values_[i].tensor.type() == test_.inputs[0].type();
      test_.outputs.push_back({values_[i].name, replaces ? 0 : -1});
      replaced = replaced || replaces;
    }
    return std::move(test_);
  }

 private:
  struct Value {
    std::string name;
    Tensor tensor;
  };

  DType SignedType() { return random_.Pick({DType::kInt8, DType::kInt16, DType::kInt32}); }

  Value NewInput(const Tensor& tensor) {
    test_.inputs.push_back(random_.Restride(tensor));
    return {InputName(std::ssize(test_.inputs) - 1), tensor};
  }

  Value NewIndices(const Dims& shape, int64_t size) {
    Tensor indices(DType::kInt32, shape);
    for (int64_t i = 0; i < indices.count(); ++i) indices.Set(i, random_.Between(-size, size - 1));
    return NewInput(indices);
  }

  // Some value of x's type and shape, which may be x.
  Value Partner(const Value& x) {
    const Value other = random_.Pick(values_);
    return other.tensor.type() == x.tensor.type() ? other : x;
  }

  void Emit(const Op& op, const std::vector<Value>& operands) {
    Step step = {.op = op};
    std::vector<Tensor> inputs;
    for (const Value& operand : operands) {
      step.inputs.push_back(operand.name);
      inputs.push_back(operand.tensor);
    }
    const std::vector<Expected> results = Apply(op, inputs).value();
    for (const Expected& result : results) {
      step.outputs.push_back(absl::StrCat("v", values_.size()));
      values_.push_back({step.outputs.back(), result.value()});
    }
    test_.steps.push_back(std::move(step));
  }

  void AddStep(Value x) {  // NOLINT(performance-unnecessary-value-param): `values_` grows
    const int rank = x.tensor.rank();
    const int64_t count = x.tensor.count();
    if (rank == 0 || count == 0) return Emit(ReorderOp{.reshape = Dims{1, count}}, {x});
    const int64_t axis = random_.Between(0, rank - 1);
    const int64_t size = x.tensor.shape()[axis];
    switch (random_.Between(0, 11)) {
      case 0:
        return Emit(ReorderOp{.arrange = ReorderOp::Permute{random_.Permutation(rank)}}, {x});
      case 1:
        return Emit(ReorderOp{.slices = {{.axis = axis, .step = random_.Pick({2, -3})}}}, {x});
      case 2:
        return Emit(ReorderOp{.flip = {axis}}, {x});
      case 3:
        return Emit(ReorderOp{.reshape = Dims{size, -1}}, {x});
      case 4:
        return Emit(ReorderOp{.dtype = SignedType()}, {x});
      case 5:
        return Emit(ReorderOp{.flip = random_.Axes(rank, random_.Between(0, 1)), .accumulate = -1},
                    {Partner(x), x});
      case 6:
        return Emit(MapOp{.kind = random_.UpTo(MapKind::kMax)}, {x, Partner(x)});
      case 7:
        return Emit(ReduceOp{.axes = {axis}, .keep_dims = random_.OneIn(2)}, {x});
      case 8:
        return Emit(IndexReduceOp{.axes = {axis}, .index_dtype = DType::kInt32}, {x});
      case 9:
        return Emit(TopKOp{.k = (size + 1) / 2, .axis = axis, .index_dtype = DType::kInt32}, {x});
      case 10:
        return Emit(GatherOp{.axis = axis}, {x, NewIndices({size}, size)});
      default:
        return Emit(ScatterOp{ScatterOp::Mode::kElements, random_.UpTo(ScatterKind::kMax), axis},
                    {x, NewIndices(x.tensor.shape(), size), Partner(x)});
    }
  }

  Random& random_;
  Case test_;
  std::vector<Value> values_;
};

}  // namespace

Case RandomProgram(Random& random) { return ProgramBuilder(random).Build(); }

}  // namespace tensormill::reference
