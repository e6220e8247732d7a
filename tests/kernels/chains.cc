// A request that asks for every step's result can fuse no two steps, so it shows what they give
// apart.
#include "tests/kernels/chains.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "kernels/core/status_macros.h"
#include "tests/reference/ops.h"

namespace tensormill::conformance {
namespace {

using reference::Case;
using reference::Expected;
using reference::Flavor;
using reference::Random;
using reference::Tensor;

absl::StatusOr<Program> PlanChain(const Case& test, const std::vector<std::string>& wanted) {
  std::vector<ProgramInput> inputs;
  inputs.reserve(test.inputs.size());
  for (const Tensor& x : test.inputs) {
    inputs.push_back(
        {reference::InputName(std::ssize(inputs)), x.type(), x.dense() ? Dims{} : x.strides()});
  }
  std::vector<ProgramOutput> outputs;
  outputs.reserve(wanted.size());
  for (const std::string& name : wanted) outputs.push_back({name});
  return Compile(inputs, test.steps, outputs);
}

class ChainBuilder {
 public:
  ChainBuilder(const std::string& id, int64_t most_elements)
      : most_elements_(most_elements), random_(id), test_{.id = id} {
    const int64_t budget =
        random_.OneIn(6) ? most_elements : std::min(random_.Budget(), most_elements);
    if (random_.OneIn(20)) {
      AddGate({random_.Between(1, 3000)});
      return;
    }
    while (links_.empty()) AddProducer(budget);
    const int64_t length = random_.OneIn(10) ? 30 : 5;
    for (int64_t steps = random_.Between(test_.steps.empty() ? 1 : 0, length); steps > 0; --steps) {
      AddElementwise();
    }
    if (!random_.OneIn(4)) AddConsumer();
  }

  const Case& test() const { return test_; }

 private:
  struct Link {
    std::string name;
    TensorType type;
  };

  DType Type() { return random_.OneIn(3) ? random_.Type() : DType::kFloat32; }

  Link Input(const Tensor& tensor) {
    test_.inputs.push_back(random_.OneIn(3) ? random_.AnyView(tensor) : tensor);
    return {reference::InputName(std::ssize(test_.inputs) - 1), tensor.type()};
  }

  Link Input(DType type, const Dims& shape) {
    Tensor values = random_.Values(type, shape, random_.Pick({Flavor::kTies, Flavor::kModerate}));
    if (IsFloat(type) && random_.OneIn(5)) random_.AddSpecials(values, 3);
    return Input(values);
  }

  // Whole numbers, none of them zero, whose products add up to the same bits in any order.
  Link Factor(const Dims& shape) {
    Tensor factor(random_.OneIn(5) ? random_.Type() : DType::kFloat32, shape);
    for (int64_t i = 0; i < factor.count(); ++i) {
      factor.Set(i, random_.Between(1, 5) * (IsFloat(factor.dtype()) && random_.OneIn(2) ? -1 : 1));
    }
    return Input(factor);
  }

  // An earlier link, or an input that broadcasts to the latest.
  Link Partner() {
    if (random_.OneIn(3)) return random_.Pick(links_);
    Dims shape = random_.OneIn(3) ? Dims{} : links_.back().type.shape;
    for (int64_t& size : shape) size = random_.OneIn(3) ? 1 : size;
    return Input(random_.OneIn(2) ? links_.back().type.dtype : Type(), shape);
  }

  // Leaves out a step that the planner refuses, or that broadcasts two links to a far larger one.
  void Add(const Op& op, const std::vector<Link>& operands, int outputs = 1) {
    Step& step = test_.steps.emplace_back(Step{op});
    for (const Link& operand : operands) step.inputs.push_back(operand.name);
    for (int i = 0; i < outputs; ++i)
      step.outputs.push_back(absl::StrCat("v", test_.steps.size(), "_", i));
    const absl::StatusOr<Program> program = PlanChain(test_, {step.outputs[0]});
    if (!program.ok() || program->outputs[0].type.count() > 2 * most_elements_) {
      return test_.steps.pop_back();
    }
    links_.push_back({step.outputs[0], program->outputs[0].type});
  }

  void AddProducer(int64_t budget) {
    const Dims shape = random_.Shape(static_cast<int>(random_.Between(2, 4)), budget);
    if (reference::Product(shape) == 0) return;
    const Dims batch = reference::Part(shape, 0, std::ssize(shape) - 2);
    const int64_t rows = shape[shape.size() - 2];
    const int64_t columns = shape.back();
    const auto shrunk = [&](int64_t side) {
      return side / random_.Between(1, 8) + random_.Between(1, 3);
    };
    const int64_t depth = random_.Between(1, 9);
    switch (random_.Between(0, 4)) {
      case 0:
        return Add(ResizeOp{rows, columns},
                   {Input(Type(), reference::Join(batch, {shrunk(rows), shrunk(columns)}))});
      case 1:
        return Add(MatmulOp{.transpose_b = true},
                   {Factor(reference::Join(batch, {rows, depth})),
                    Factor(reference::Join(random_.OneIn(2) ? batch : Dims{}, {columns, depth}))});
      case 2:
        return Add(SoftmaxOp{.log = random_.OneIn(3)}, {Input(Type(), shape)});
      default:
        links_.push_back(Input(Type(), shape));
    }
  }

  // sigmoid(x) * x, of which a GPU makes one step, or sigmoid(x) * y, of which it must not.
  void AddGate(const Dims& shape) {
    const DType type = random_.Pick({DType::kFloat32, DType::kFloat16, DType::kBFloat16});
    const Link x = Input(type, shape);
    Add(UnaryOp{UnaryKind::kSigmoid}, {x});
    Add(MapOp{MapKind::kMultiply}, {links_.back(), random_.OneIn(3) ? Input(type, shape) : x});
  }

  void AddElementwise() {
    const Link x = links_.back();
    const auto rank = static_cast<int64_t>(x.type.shape.size());
    const std::optional<DType> dtype = random_.OneIn(3) ? std::optional(Type()) : std::nullopt;
    const double number = random_.Uniform(-3, 3);
    switch (random_.Between(0, 10)) {
      case 0:
      case 1:
        return Add(UnaryOp{random_.UpTo(UnaryKind::kNot), dtype}, {x});
      case 2: {
        std::vector<Link> operands = {Partner(), Partner()};
        operands.insert(operands.begin() + random_.Between(0, 2), x);
        return Add(WhereOp{dtype}, operands);
      }
      case 3:
        return Add(ReorderOp{.dtype = Type(), .cast = {random_.OneIn(4), random_.OneIn(4)}}, {x});
      case 4: {
        const int64_t axis = random_.Between(0, rank - 1);
        ReorderOp::Affine affine{.shift = {number}};
        for (int64_t i = 0; i < x.type.shape[axis]; ++i)
          affine.scale.push_back(random_.Uniform(-2, 2));
        if (random_.OneIn(2)) std::swap(affine.scale, affine.divisor);
        return Add(ReorderOp{.arithmetic = affine, .channel_axis = axis, .dtype = dtype}, {x});
      }
      case 5:
        return Add(ReorderOp{.accumulate = number}, {x, random_.Pick(links_)});
      case 6: {
        const DType quantized =
            IsInteger(x.type.dtype) ? x.type.dtype : random_.Pick(reference::kIntegerTypes);
        ReorderOp op{.arithmetic = ReorderOp::Quantize{}};
        if (IsInteger(x.type.dtype)) op.arithmetic = ReorderOp::Dequantize{};
        return Add(op, {x, Input(Tensor(DType::kFloat32, {}, {number})), Input(quantized, {})});
      }
      case 7:
        if (random_.OneIn(2)) return Add(ReorderOp{.reshape = Dims{x.type.shape.back(), -1}}, {x});
        return Add(ReorderOp{.flip = {random_.Between(0, rank - 1)}}, {x});
      default: {
        const MapOp op{random_.UpTo(random_.OneIn(2) ? MapKind::kMax : MapKind::kXor), dtype};
        return random_.OneIn(3) ? Add(op, {Partner(), x}) : Add(op, {x, Partner()});
      }
    }
  }

  void AddConsumer() {
    const Link x = links_.back();
    const auto rank = static_cast<int>(x.type.shape.size());
    const Dims axes =
        random_.Axes(rank, random_.OneIn(2) ? 1 : static_cast<int>(random_.Between(0, rank)));
    const auto outputs = static_cast<int>(random_.Between(1, 2));
    const int64_t choice = random_.Between(0, 2);
    if (choice == 0) {
      const ReduceKind kind = random_.UpTo(ReduceKind::kAll);
      // The reference cannot judge sums that come near overflow, and few products keep clear of it.
      const bool adds =
          kind != ReduceKind::kMin && kind != ReduceKind::kMax && kind < ReduceKind::kAny;
      if (adds && IsFloat(x.type.dtype)) {
        Add(UnaryOp{kind == ReduceKind::kLogSum ? UnaryKind::kSigmoid : UnaryKind::kTanh}, {x});
      }
      const bool multiplies = kind == ReduceKind::kProd && IsFloat(x.type.dtype);
      Add(ReduceOp{.kind = multiplies ? ReduceKind::kSum : kind,
                   .axes = axes,
                   .skip_nan = random_.OneIn(4)},
          {links_.back()});
    } else if (choice == 1) {
      IndexReduceOp op{.kind = random_.UpTo(random_.OneIn(2) ? IndexReduceKind::kMin
                                                             : IndexReduceKind::kLastMatch),
                       .axes = axes};
      op.last_tie = !IsMatch(op.kind) && random_.OneIn(3);
      op.skip_nan = random_.OneIn(4);
      if (random_.OneIn(4)) op.index_form = IndexReduceOp::IndexForm::kFlat;
      Add(op, {x}, outputs);
    } else {
      const int64_t most = std::min(x.type.shape.back(), random_.Pick<int64_t>({1, 5, 100, 5000}));
      Add(TopKOp{random_.Between(1, most), -1, random_.OneIn(2), random_.OneIn(3)}, {x}, outputs);
    }
  }

  int64_t most_elements_;
  Random random_;
  Case test_;
  std::vector<Link> links_;
};

// Notes each producer and consumer that were fused.
absl::Status CheckChain(const Case& test, Runner& runner, std::set<std::pair<int, int>>& fused) {
  std::vector<std::string> all;
  for (const Step& step : test.steps)
    all.insert(all.end(), step.outputs.begin(), step.outputs.end());
  const Step& last = test.steps.back();
  TM_ASSIGN_OR_RETURN(const Program apart, PlanChain(test, all));
  TM_ASSIGN_OR_RETURN(const Program together, PlanChain(test, last.outputs));
  bool in_bulk = false;
  for (const Program::Fusion& fusion : together.fusions) {
    const FusedPlan& plan = together.kernels[fusion.kernel].plan.fused;
    fused.emplace(static_cast<int>(plan.producer), static_cast<int>(plan.consumer));
    in_bulk |= plan.ProducesInBulk();
  }
  if (!apart.fusions.empty())
    return absl::InternalError("steps whose results are wanted were fused");

  TM_ASSIGN_OR_RETURN(const std::vector<Tensor> steps, runner.Run(test, apart, {test.id}));
  TM_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                      runner.Run(test, together, {test.id, std::byte{0xFF}}));
  const auto* reduce = std::get_if<ReduceOp>(&last.op);
  const auto read = std::ranges::find(all, last.inputs[0]);
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& alone = steps[all.size() - results.size() + i];
    // The order of a sum is not fixed, nor the sign of a zero that is found in a product or
    // softmax.
    const Expected expected = reduce != nullptr && read != all.end()
                                  ? reference::Reduce(*reduce, steps[read - all.begin()])
                              : in_bulk ? Expected::ByValue(alone)
                                        : Expected::Exactly(alone);
    if (const absl::Status status = expected.Compare(results[i]); !status.ok()) {
      return At(status, "output ", i);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckChains(Runner& runner, int chains, int64_t most_elements) {
  const auto setting = [](const char* name) {
    const char* text = std::getenv(name);
    return text == nullptr ? 1 : std::strtol(text, nullptr, 10);
  };
  std::set<std::pair<int, int>> fused;
  for (int64_t i = 0; i < chains * setting("TENSORMILL_TEST_ROUNDS"); ++i) {
    const ChainBuilder chain(absl::StrCat("chain_seed", setting("TENSORMILL_TEST_SEED"), "/", i),
                             most_elements);
    const Case& test = chain.test();
    if (test.steps.empty()) continue;
    if (const absl::Status status = CheckChain(test, runner, fused); !status.ok()) {
      return At(status, test.id, " on ", runner.label(), "\n", reference::Describe(test));
    }
  }
  constexpr size_t kPairs = 16;
  if (fused.size() == kPairs) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("only ", fused.size(), " pairs of a producer and a consumer were fused"));
}

}  // namespace tensormill::conformance
