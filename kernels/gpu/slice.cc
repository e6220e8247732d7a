#include "kernels/gpu/slice.h"

#include <algorithm>
#include <numeric>

namespace tensormill::gpu {
namespace {

constexpr Range kOneElement{0, 1};

// The elements that `tensor` reaches, if it reaches `inner` at each step of the axes from `first`.
template <int kTensors>
Range Reach(const Loop<kTensors>& loop, int tensor, Range inner = kOneElement, int first = 0) {
  for (int axis = first; axis < loop.rank; ++axis) {
    const int64_t last = loop.strides[tensor][axis] * (loop.sizes[axis] - 1);
    (last < 0 ? inner.begin : inner.end) += last;
  }
  return inner;
}

// The elements that a row reaches.
Range Row(int64_t size, int64_t stride) { return Reach(Loop<1>{1, {size}, {{stride}}}, 0); }

// How an operand follows the outermost axis, in elements.
struct Steps {
  int64_t stride;
  Range reach;  // of the first step
  DType type;
};

template <int kTensors>
Steps Along(const Loop<kTensors>& loop, int tensor, DType type, Range inner = kOneElement) {
  return {loop.strides[tensor][0], Reach(loop, tensor, inner, 1), type};
}

Steps Dense(int64_t elements, DType type) { return {elements, {0, elements}, type}; }

class Slicer {
 public:
  Slicer(KernelSlice& slice, Range shares, int64_t total)
      : slice_(slice), shares_(shares), total_(total) {}

  bool Cut(ReorderPlan& plan) {
    const Steps channel = Along(plan.loop, ReorderPlan::kChannel, plan.compute_type);
    const Steps destination = Along(plan.loop, ReorderPlan::kDestination, plan.destination_type);
    return Cut(
        plan.loop,
        {Along(plan.loop, ReorderPlan::kSource, plan.source_type), channel, channel, destination},
        {destination});
  }

  // The order of a fold depends on the number of outputs, so one that rounds stays whole.
  bool Cut(ReducePlan& plan) {
    const bool selects = plan.kind == ReduceKind::kMin || plan.kind == ReduceKind::kMax;
    if (IsFloat(plan.output_type) && !selects) return false;
    return Cut(plan.kept,
               {Along(plan.kept, ReducePlan::kInput, plan.input_type, Reach(plan.reduced, 0))},
               {Along(plan.kept, ReducePlan::kOutput, plan.output_type)});
  }

  // A plan's labels start at zero, so they must not depend on the axis.
  bool Cut(IndexReducePlan& plan) {
    if (plan.kept.strides[IndexReducePlan::kLabel][0] != 0) return false;
    return Cut(plan.kept,
               {Along(plan.kept, IndexReducePlan::kInput, plan.input_type, Reach(plan.reduced, 0))},
               {Along(plan.kept, IndexReducePlan::kOutput, plan.index_type),
                Along(plan.kept, IndexReducePlan::kOutput, plan.input_type)});
  }

  bool Cut(TopKPlan& plan) {
    const Range row = Row(plan.length, plan.input_stride);
    const Range best = Row(plan.k, plan.output_stride);
    return Cut(plan.rows, {Along(plan.rows, TopKPlan::kInput, plan.input_type, row)},
               {Along(plan.rows, TopKPlan::kOutput, plan.index_type, best),
                Along(plan.rows, TopKPlan::kOutput, plan.input_type, best)});
  }

  bool Cut(MapPlan& plan) {
    return Cut(
        plan.loop,
        {Along(plan.loop, MapPlan::kA, plan.a_type), Along(plan.loop, MapPlan::kB, plan.b_type)},
        {Dense(plan.loop.Count() / plan.loop.sizes[0], plan.output_type)});
  }

  bool Cut(ConcatPlan& plan) {
    for (int part = 0; part < plan.parts; ++part) {
      Move({Dense(plan.part_bytes[part], DType::kUInt8)}, StepsOf(plan.rows),
           slice_.kernel.in + part, slice_.in + part);
    }
    Cut(plan.rows, {}, {Dense(plan.RowBytes(), DType::kUInt8)});
    return true;
  }

  bool Cut(ImagePlan& plan) {
    Range frame = kOneElement;
    for (int i = 0; i < plan.plane_count; ++i) {
      const ImagePlan::Plane& plane = plan.planes[i];
      const Range rows = Row(((plan.frame_height - 1) >> plane.row_shift) + 1, plane.row_stride);
      const int64_t row_bytes = plane.ByteOf(plan.frame_width - 1) + plane.samples;
      frame = {std::min(frame.begin, plane.offset + rows.begin),
               std::max(frame.end, plane.offset + rows.end - 1 + row_bytes)};
    }
    Cut(plan.frames,
        {{plan.frame_stride, frame, DType::kUInt8},
         {plan.crop_frame_stride, {0, plan.crops * 4}, plan.crop_type}},
        {Dense(plan.crops * plan.height * plan.width * plan.channel_count, plan.output_type),
         Dense(plan.crops * 4, DType::kFloat32)});
    return true;
  }

  // Each leaf has merged the outermost axis with others in a way of its own.
  bool Cut(FusedPlan& plan) {
    using Consumer = FusedPlan::Consumer;
    if (plan.producer != FusedPlan::Producer::kNone || plan.outer == 1) return false;
    int64_t common = plan.outer;
    for (int leaf = 0; leaf < plan.formula.leaf_count; ++leaf) {
      Loop<1>& loop = plan.formula.leaves[leaf];
      const int input = FusedPlan::kFirstLeaf + leaf;
      common = std::gcd(common, loop.sizes[0]);
      Move({Along(loop, 0, plan.formula.types[leaf])}, StepsOf(loop.sizes[0]),
           slice_.kernel.in + input, slice_.in + input);
      Cut(loop, {}, {});
    }
    bool cut = true;
    if (plan.consumer == Consumer::kReduce) cut = Cut(plan.reduce);
    if (plan.consumer == Consumer::kIndexReduce) cut = Cut(plan.index_reduce);
    if (plan.consumer == Consumer::kTopK) cut = Cut(plan.top_k);
    const Steps stored = Dense(1, plan.formula.result_type());
    if (plan.consumer == Consumer::kStore)
      Move({stored}, StepsOf(plan.outer), slice_.kernel.out, slice_.out);
    plan.outer = StepsOf(plan.outer).size();
    slice_.axis_size = common;
    return cut;
  }

 private:
  using Operands = std::initializer_list<Steps>;

  template <int kTensors>
  bool Cut(Loop<kTensors>& loop, Operands in, Operands out) {
    Cut(loop.sizes[0], in, out);
    // In a plan, a size is 1 only if it is the only one.
    if (loop.sizes[0] == 1 && loop.rank > 1) {
      std::shift_left(loop.sizes, loop.sizes + loop.rank, 1);
      for (int64_t* strides : loop.strides) std::shift_left(strides, strides + loop.rank, 1);
      --loop.rank;
    }
    return true;
  }

  void Cut(int64_t& size, Operands in, Operands out) {
    slice_.axis_size = size;
    const Range steps = StepsOf(size);
    size = steps.size();
    Move(in, steps, slice_.kernel.in, slice_.in);
    Move(out, steps, slice_.kernel.out, slice_.out);
  }

  Range StepsOf(int64_t size) const {
    return {size / total_ * shares_.begin, size / total_ * shares_.end};
  }

  static void Move(Operands described, Range steps, Operand* operands, Range* touched) {
    for (size_t i = 0; i < described.size(); ++i) {
      if (operands[i].buffer < 0) continue;
      const auto& [stride, reach, type] = described.begin()[i];
      const Range all = Reach(Loop<1>{1, {steps.size()}, {{stride}}}, 0, reach);
      const int64_t bytes = ElementBytes(type);
      const int64_t start = operands[i].offset_bytes += steps.begin * stride * bytes;
      touched[i] = {start + all.begin * bytes, start + all.end * bytes};
    }
  }

  KernelSlice& slice_;
  const Range shares_;
  const int64_t total_;
};

bool Cut(Kernel& kernel, Slicer slicer) {
  switch (kernel.kind) {
    case KernelKind::kReorder:
      return slicer.Cut(kernel.plan.reorder);
    case KernelKind::kReduce:
      return slicer.Cut(kernel.plan.reduce);
    case KernelKind::kIndexReduce:
      return slicer.Cut(kernel.plan.index_reduce);
    case KernelKind::kTopK:
      return slicer.Cut(kernel.plan.top_k);
    case KernelKind::kMap:
      return slicer.Cut(kernel.plan.map);
    case KernelKind::kFused:
      return slicer.Cut(kernel.plan.fused);
    case KernelKind::kConcat:
      return slicer.Cut(kernel.plan.concat);
    case KernelKind::kImage:
      return slicer.Cut(kernel.plan.image);
    default:
      return false;
  }
}

}  // namespace

std::optional<KernelSlice> Slice(const Kernel& kernel, Range shares, int64_t total) {
  KernelSlice slice{.kernel = kernel};
  if (!Cut(slice.kernel, Slicer(slice, shares, total))) return std::nullopt;
  return slice;
}

}  // namespace tensormill::gpu
