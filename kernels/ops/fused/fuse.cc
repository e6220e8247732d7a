// From the last kernel to the first, each takes in the kernels whose results it alone reads, whole
// and in order. So nothing is computed twice, and a value that is broadcast is stored while it is
// still small.
#include "kernels/ops/fused/fuse.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "kernels/ops/fused/writer.h"
#include "kernels/plan/axes.h"

namespace tensormill::plan {
namespace {

using Consumer = FusedPlan::Consumer;
using Producer = FusedPlan::Producer;

// One tensor's way through a loop.
template <int kTensors>
Loop<1> WalkOf(const Loop<kTensors>& loop, int tensor) {
  Axes<1> axes;
  for (int axis = 0; axis < loop.rank; ++axis) {
    axes.push_back({loop.sizes[axis], {loop.strides[tensor][axis]}});
  }
  return MergeAxes(axes);
}

Loop<1> InOrder(int64_t count) { return MergeAxes(Zip(Dims{count}, Dims{1})); }

bool IsInOrder(const Loop<1>& loop) {
  return loop.rank == 1 && (loop.InnerStride(0) == 1 || loop.InnerSize() == 1);
}

// How many elements a kernel writes, if it writes them in order and a formula can stand for it.
std::optional<int64_t> FormulaCount(const Kernel& kernel) {
  const Kernel::Plan& plan = kernel.plan;
  switch (kernel.kind) {
    case KernelKind::kMap:
      return plan.map.loop.Count();
    case KernelKind::kReorder:
      if (!IsInOrder(WalkOf(plan.reorder.loop, ReorderPlan::kDestination))) return std::nullopt;
      return plan.reorder.loop.Count();
    case KernelKind::kFused:
      if (plan.fused.consumer != Consumer::kStore) return std::nullopt;
      return plan.fused.Count();
    case KernelKind::kMatmul:
      if (!IsFloat(plan.matmul.output_type)) return std::nullopt;
      return plan.matmul.Rows() * plan.matmul.RowLength();
    case KernelKind::kSoftmax:
      if (!plan.softmax.AlongRows()) return std::nullopt;
      return plan.softmax.Rows() * plan.softmax.RowLength();
    default:
      return std::nullopt;
  }
}

// Sets the plan's (outer, length, inner), if the consumer's loops have that form. Each of its
// results has `result_length` elements.
template <int kTensors>
bool FindShape(const Loop<kTensors>& kept, const Loop<1>& along, int64_t result_length,
               FusedPlan& plan) {
  constexpr int kInput = 0;
  constexpr int kOutput = 1;
  if (along.rank != 1 || along.InnerSize() < 2 || along.InnerStride(0) < 1) return false;
  plan.length = along.InnerSize();
  plan.inner = along.InnerStride(0);
  plan.outer = kept.Count() / plan.inner;
  if (kept.Count() % plan.inner != 0) return false;
  const Loop<2> expected =
      MergeAxes(Zip(Dims{plan.outer, plan.inner}, Dims{plan.length * plan.inner, 1},
                    Dims{result_length * plan.inner, 1}));
  const auto same = [&](const int64_t* a, const int64_t* b) {
    return std::equal(a, a + kept.rank, b);
  };
  return kept.rank == expected.rank && same(kept.sizes, expected.sizes) &&
         same(kept.strides[kInput], expected.strides[kInput]) &&
         same(kept.strides[kOutput], expected.strides[kOutput]);
}

// Whether the consumer's tiles let a producer in bulk share its work among elements. A product must
// be asked for several rows at once, and a softmax for most of a row.
bool AgreeOnTiles(const FusedPlan& plan) {
  const bool stores = plan.consumer == Consumer::kStore;
  if (plan.producer == Producer::kMatmul) {
    return stores || plan.matmul.a.lines == 1 ||
           (plan.inner == 1 ? plan.length : plan.inner) == plan.matmul.RowLength();
  }
  if (plan.producer != Producer::kSoftmax) return true;
  constexpr int64_t kShortRow = 512;
  constexpr int64_t kRowOfOneTask = 32 << 10;
  const int64_t row = plan.softmax.RowLength();
  if (plan.inner > 1) return row <= kShortRow;
  return row <= kRowOfOneTask || (!stores && plan.length == row);
}

// One attempt to write a kernel, and those that it takes in, as a fused kernel.
class Lowering {
 public:
  // `taken` gives the kernel that writes each buffer that is to go.
  Lowering(const Program& program, const std::map<int, int>& taken)
      : program_(program), taken_(taken) {}

  std::optional<Kernel> Lower(const Kernel& root) {
    if (const std::optional<int64_t> count = FormulaCount(root)) {
      plan().outer = *count;
      Write(root);
    } else if (!WriteConsumer(root)) {
      return std::nullopt;
    }
    if (!ok_ || !writer_.ok() || !AgreeOnTiles(plan())) return std::nullopt;
    std::copy_n(root.out, kMaxKernelOutputs, writer_.kernel().out);
    return writer_.kernel();
  }

 private:
  FusedPlan& plan() { return writer_.kernel().plan.fused; }

  bool WriteConsumer(const Kernel& root) {
    FusedPlan& fused = plan();
    const auto read_all = [&](Consumer consumer, DType type) {
      fused.consumer = consumer;
      Read(root.in[0], type, InOrder(fused.Count()));
      return true;
    };
    if (root.kind == KernelKind::kReduce) {
      const ReducePlan& reduce = fused.reduce = root.plan.reduce;
      return FindShape(reduce.kept, reduce.reduced, 1, fused) &&
             read_all(Consumer::kReduce, reduce.input_type);
    }
    if (root.kind == KernelKind::kTopK) {
      const TopKPlan& top_k = fused.top_k = root.plan.top_k;
      return top_k.input_stride == 1 && top_k.output_stride == 1 &&
             FindShape(top_k.rows, InOrder(top_k.length), top_k.k, fused) &&
             read_all(Consumer::kTopK, top_k.input_type);
    }
    if (root.kind != KernelKind::kIndexReduce) return false;
    const IndexReducePlan& search = fused.index_reduce = root.plan.index_reduce;
    const bool by_value =
        search.kind == IndexReduceKind::kMax || search.kind == IndexReduceKind::kMin;
    return FindShape(search.kept, search.reduced, 1, fused) &&
           read_all(Consumer::kIndexReduce, search.input_type) &&
           (by_value || root.out[1].buffer < 0 || !fused.ProducesInBulk());
  }

  int Read(Operand start, DType type, const Loop<1>& loop) {
    const auto taken = taken_.find(start.buffer);
    if (taken == taken_.end()) return writer_.Leaf(start, type, loop);
    ok_ = ok_ && start.offset_bytes == 0 && IsInOrder(loop) &&
          loop.Count() * ElementBytes(type) == program_.buffers[start.buffer].bytes;
    if (!ok_) return 0;
    if (!values_.contains(start.buffer)) {
      const int value = Write(program_.kernels[taken->second]);
      values_[start.buffer] = value;
    }
    // Some kernels read a bool as its byte.
    ok_ = ok_ && plan().formula.types[values_[start.buffer]] == type;
    return values_[start.buffer];
  }

  int Write(const Kernel& kernel) {
    switch (kernel.kind) {
      case KernelKind::kMap: {
        const MapPlan& map = kernel.plan.map;
        const int a = Read(kernel.in[0], map.a_type, WalkOf(map.loop, MapPlan::kA));
        const int b = Read(kernel.in[1], map.b_type, WalkOf(map.loop, MapPlan::kB));
        return writer_.Map(map.kind, a, b, map.compute_type, map.output_type);
      }
      case KernelKind::kReorder:
        return Write(kernel.plan.reorder, kernel.in);
      case KernelKind::kMatmul:
        plan().matmul = kernel.plan.matmul;
        return Produce(Producer::kMatmul, kernel.plan.matmul.output_type, kernel.in);
      case KernelKind::kSoftmax:
        plan().softmax = kernel.plan.softmax;
        return Produce(Producer::kSoftmax, kernel.plan.softmax.output_type, kernel.in);
      default:
        return Write(kernel.plan.fused, kernel.in);
    }
  }

  // A producer reads memory, and not in the order of its results.
  int Produce(Producer producer, DType type, const Operand* in) {
    ok_ = ok_ && !taken_.contains(in[0].buffer) && !taken_.contains(in[1].buffer);
    return writer_.Produced(producer, type, in[0], in[1]);
  }

  // Only the ops' planners have made such a kernel, since later ones are fused first.
  int Write(const FusedPlan& fused, const Operand* in) {
    const Formula& formula = fused.formula;
    int values[Formula::kMaxValues] = {};
    if (fused.producer == Producer::kBilinear) {
      plan().bilinear = fused.bilinear;
      values[Formula::kProduced] = Produce(fused.producer, fused.bilinear.output_type, in);
    }
    for (int leaf = 0; leaf < formula.leaf_count; ++leaf) {
      values[leaf] =
          Read(in[FusedPlan::kFirstLeaf + leaf], formula.types[leaf], formula.leaves[leaf]);
    }
    for (int i = 0; i < formula.instruction_count; ++i) {
      Formula::Instruction instruction = formula.instructions[i];
      for (uint8_t& operand : instruction.operands) operand = values[operand];
      const int result = Formula::kFirstResult + i;
      values[result] = writer_.Add(instruction, formula.types[result]);
    }
    return values[formula.result()];
  }

  int Write(const ReorderPlan& reorder, const Operand* in) {
    using Arithmetic = ReorderPlan::Arithmetic;
    const DType compute = reorder.compute_type;
    int x = Read(in[0], reorder.source_type, WalkOf(reorder.loop, ReorderPlan::kSource));
    const auto with = [&](MapKind kind, int input) {
      const int coefficient = Read(in[input], compute, WalkOf(reorder.loop, ReorderPlan::kChannel));
      x = writer_.Map(kind, x, coefficient, compute, compute);
    };
    constexpr int kScale = 1;
    constexpr int kShift = 2;
    if (reorder.arithmetic == Arithmetic::kDequantize) {
      with(MapKind::kSubtract, kShift);
      with(MapKind::kMultiply, kScale);
    } else if (in[kScale].buffer >= 0) {
      with(reorder.arithmetic == Arithmetic::kMultiply ? MapKind::kMultiply : MapKind::kDivide,
           kScale);
      if (reorder.arithmetic == Arithmetic::kQuantize) {
        // This makes NaN 0, and clamps only far outside the result's range.
        x = writer_.Cast(x, compute == DType::kFloat32 ? DType::kInt32 : DType::kInt64,
                         {.round_nearest = true});
      }
      with(MapKind::kAdd, kShift);
    }
    if (reorder.accumulate) {
      const int64_t count = reorder.loop.Count();
      const int old = Read(in[3], reorder.destination_type, InOrder(count));
      const int factor = Read(in[4], compute, MergeAxes(Zip(Dims{count}, Dims{0})));
      const int kept = writer_.Map(MapKind::kMultiply, factor, old, compute, compute);
      x = writer_.Map(MapKind::kAdd, x, kept, compute, compute);
    }
    return writer_.Cast(x, reorder.destination_type, reorder.cast);
  }

  const Program& program_;
  const std::map<int, int>& taken_;
  FormulaWriter writer_{1};
  std::map<int, int> values_;  // of the taken buffers
  bool ok_ = true;
};

class Fuser {
 public:
  Fuser(Program& program, std::vector<bool>& dropped)
      : program_(program),
        dropped_(dropped),
        readers_(program.buffers.size()),
        writers_(program.buffers.size(), kNobody) {
    for (int k = 0; k < std::ssize(program.kernels); ++k) {
      if (dropped[k]) continue;
      for (const Operand& in : program.kernels[k].in) {
        if (in.buffer >= 0) readers_[in.buffer].push_back(k);
      }
      for (const Operand& out : program.kernels[k].out) {
        if (out.buffer >= 0) writers_[out.buffer] = writers_[out.buffer] == kNobody ? k : kSeveral;
      }
    }
    for (const Program::Output& output : program.outputs)
      readers_[output.buffer].push_back(kCaller);
  }

  // Lets kernel `root` take in what it can of the kernels from `first` on.
  void Grow(int root, int first) {
    std::vector<int> members = {root};
    std::map<int, int> taken;
    std::optional<Kernel> fused;
    std::set<int, std::greater<>> suppliers;
    const auto note_suppliers = [&](int member) {
      for (const Operand& in : program_.kernels[member].in) {
        if (in.buffer >= 0 && writers_[in.buffer] >= first) suppliers.insert(writers_[in.buffer]);
      }
    };
    note_suppliers(root);
    // A kernel's suppliers come before it, so the loop reaches those that it adds.
    for (const int k : suppliers) {
      if (!FeedsOnly(k, members)) continue;
      const int buffer = program_.kernels[k].out[0].buffer;
      taken[buffer] = k;
      if (const auto larger = Lowering(program_, taken).Lower(program_.kernels[root])) {
        fused = larger;
        members.push_back(k);
        note_suppliers(k);
      } else {
        taken.erase(buffer);
      }
    }
    if (!fused) return;
    program_.kernels[root] = *fused;
    std::vector<int> steps;
    for (const int k : members) {
      dropped_[k] = k != root;
      const int step = program_.kernel_steps[k];
      if (step >= 0 && std::ranges::find(steps, step) == steps.end()) steps.push_back(step);
    }
    std::ranges::sort(steps);
    if (steps.size() > 1) program_.fusions.insert(program_.fusions.begin(), {root, steps});
  }

 private:
  // In place of a kernel.
  static constexpr int kCaller = -1;
  static constexpr int kNobody = -2;
  static constexpr int kSeveral = -3;

  bool FeedsOnly(int k, const std::vector<int>& members) const {
    const Kernel& kernel = program_.kernels[k];
    if (dropped_[k] || !FormulaCount(kernel)) return false;
    const int buffer = kernel.out[0].buffer;
    const auto is_member = [&](int reader) {
      return std::ranges::find(members, reader) != members.end();
    };
    return std::ranges::all_of(readers_[buffer], is_member);
  }

  Program& program_;
  std::vector<bool>& dropped_;
  std::vector<std::vector<int>> readers_;  // of each buffer
  std::vector<int> writers_;               // likewise
};

}  // namespace

void FuseKernels(Program& program, std::span<const int> barriers, std::vector<bool>& dropped) {
  if (program.kernels.size() < 2) return;
  Fuser fuser(program, dropped);
  for (int root = static_cast<int>(program.kernels.size()); root-- > 0;) {
    const auto after = std::ranges::upper_bound(barriers, root);
    if (!dropped[root]) fuser.Grow(root, after == barriers.begin() ? 0 : after[-1] + 1);
  }
}

}  // namespace tensormill::plan
