// Back ends trust their plans, so no request, however absurd, may get one that leaves its buffers.
// Valid random requests are bent with extreme numbers, and are then refused or planned in bounds.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/core/wide_integer.h"
#include "kernels/plan/program.h"
#include "tests/reference/cases/families.h"
#include "tests/reference/cases/random.h"

namespace tensormill {
namespace {

using reference::Case;
using reference::Random;

// The elements that a kernel can touch, counted from an operand.
struct Reach {
  Reach& Along(int64_t size, int64_t stride) {
    (stride < 0 ? low : high) += Int128{std::max<int64_t>(size - 1, 0)} * stride;
    return *this;
  }
  template <int kTensors>
  Reach& Along(const Loop<kTensors>& loop, int tensor) {
    EXPECT_TRUE(loop.rank >= 1 && loop.rank <= kMaxRank);
    for (int axis = 0; axis < loop.rank; ++axis) {
      EXPECT_GE(loop.sizes[axis], loop.rank == 1 ? 1 : 2);
      Along(loop.sizes[axis], loop.strides[tensor][axis]);
    }
    return *this;
  }

  Int128 low = 0;
  Int128 high = 0;
};

class BoundsCheck {
 public:
  explicit BoundsCheck(const Program& program) : program_(program) {}

  void Check(const Kernel& k) {
    VisitPlan(k, [&](const auto& plan) { Check(k, plan); });
  }

 private:
  void Inside(const Operand& operand, int element_bytes, const Reach& reach) const {
    if (operand.buffer < 0) return;
    EXPECT_EQ(operand.offset_bytes % element_bytes, 0);
    EXPECT_TRUE(operand.offset_bytes + reach.low * element_bytes >= 0);
    EXPECT_TRUE(operand.offset_bytes + (reach.high + 1) * element_bytes <=
                program_.buffers.at(operand.buffer).bytes);
  }
  void Inside(const Operand& operand, DType type, const Reach& reach) const {
    Inside(operand, ElementBytes(type), reach);
  }

  void Check(const Kernel& k, const ReorderPlan& p) const {
    Inside(k.in[0], p.source_type, Reach().Along(p.loop, p.kSource));
    Inside(k.in[1], p.compute_type, Reach().Along(p.loop, p.kChannel));
    Inside(k.in[2], p.compute_type, Reach().Along(p.loop, p.kChannel));
    Inside(k.in[3], p.destination_type, Reach().Along(p.loop, p.kDestination));
    Inside(k.out[0], p.destination_type, Reach().Along(p.loop, p.kDestination));
  }
  void Check(const Kernel& k, const ReducePlan& p) const {
    Inside(k.in[0], p.input_type, Reach().Along(p.kept, p.kInput).Along(p.reduced, 0));
    Inside(k.out[0], p.output_type, Reach().Along(p.kept, p.kOutput));
  }
  void Check(const Kernel& k, const IndexReducePlan& p) const {
    Inside(k.in[0], p.input_type, Reach().Along(p.kept, p.kInput).Along(p.reduced, 0));
    Inside(k.out[0], p.index_type, Reach().Along(p.kept, p.kOutput));
    Inside(k.out[1], p.input_type, Reach().Along(p.kept, p.kOutput));
  }
  void Check(const Kernel& k, const TopKPlan& p) const {
    const Reach output = Reach().Along(p.rows, p.kOutput).Along(p.k, p.output_stride);
    Inside(k.in[0], p.input_type, Reach().Along(p.rows, p.kInput).Along(p.length, p.input_stride));
    Inside(k.out[0], p.index_type, output);
    Inside(k.out[1], p.input_type, output);
  }
  void Check(const Kernel& k, const MapPlan& p) const {
    Inside(k.in[0], p.a_type, Reach().Along(p.loop, p.kA));
    Inside(k.in[1], p.b_type, Reach().Along(p.loop, p.kB));
    Inside(k.out[0], p.output_type, Reach().Along(p.loop.Count(), 1));
  }
  void Check(const Kernel& k, const LocatePlan& p) {
    Inside(k.in[0], p.index_type,
           Reach().Along(p.tuples, p.kIndices).Along(p.components, p.component_stride));
    Inside(k.out[0], p.slot_type, Reach().Along(p.tuples.Count(), 1));
    slots_ = Reach{p.first_slot, p.first_slot}.Along(p.tuples, p.kSlot);
    for (int c = 0; c < p.components; ++c) slots_.Along(p.sizes[c], p.weights[c]);
    EXPECT_TRUE(slots_.low >= 0 && slots_.high <= IntegerMax(p.slot_type));
  }
  void Check(const Kernel& k, const ScatterPlan& p) const {
    EXPECT_TRUE(slots_.high < p.rows);
    Inside(k.in[0], p.slot_type, Reach().Along(p.count, 1));
    Inside(k.in[1], p.type,
           Reach().Along(p.count, p.update_stride).Along(p.row_length, p.element_stride));
    Inside(k.out[0], p.type, Reach().Along(p.rows, p.row_length).Along(p.row_length, 1));
  }
  void Check(const Kernel& k, const GatherPlan& p) const {
    Inside(k.in[0], p.slot_type, Reach().Along(p.count, 1));
    Inside(k.in[1], p.element_bytes, Reach(slots_).Along(p.outer, 0).Along(p.inner, 0));
    Inside(k.out[0], p.element_bytes,
           Reach().Along(p.outer.Count() * p.count * p.inner.Count(), 1));
  }
  void Check(const Kernel& k, const ImagePlan& p) const {
    for (const ImagePlan::Plane& plane : std::span(p.planes, p.plane_count)) {
      Inside(k.in[0], 1,
             Reach{plane.offset, plane.offset}
                 .Along(p.frames, p.frame_stride)
                 .Along(((p.frame_height - 1) >> plane.shift) + 1, plane.row_stride)
                 .Along(int64_t{((p.frame_width - 1) >> plane.shift) + 1} * plane.samples, 1));
    }
    Inside(k.in[1], p.crop_type,
           Reach().Along(p.frames, p.crop_frame_stride).Along(p.crops * 4, 1));
    Inside(k.out[0], p.output_type,
           Reach().Along(p.frames * p.crops * p.channel_count * p.height * p.width, 1));
  }
  void Check(const Kernel& k, const NmsPlan& p) const {
    const auto of = [&](int tensor) { return Reach().Along(p.images, tensor); };
    Inside(k.in[0], 4, of(0).Along(p.boxes, p.box_stride).Along(4, p.coordinate_stride));
    Inside(k.in[1], 4, of(1).Along(p.classes, p.class_stride).Along(p.boxes, p.score_stride));
    Inside(k.in[2], 4, of(2));
    Inside(k.in[3], 4, of(3));
    Inside(k.in[4], p.id_type, of(4).Along(p.boxes, p.id_stride));
    Inside(k.in[5], 4, of(5).Along(4, p.window_stride));
    Inside(k.out[0], 8, Reach().Along(p.images.Count() * p.max_total, 1));
    Inside(k.out[1], 8, Reach().Along(p.images.Count(), 1));
    Inside(k.out[2], 4, Reach().Along(p.images.Count() * p.max_total * 6, 1));
  }

  const Program& program_;
  Reach slots_;  // that the latest Locate can give
};

class Bender {
 public:
  void Bend(std::vector<ProgramInput>& inputs, std::vector<Step>& steps) {
    // One size changes everywhere at once, so that shapes still fit each other.
    const Dims sizes = random_.Pick(inputs).type.shape;
    const int64_t from = sizes.empty() ? 1 : random_.Pick(sizes);
    const int64_t to = random_.OneIn(3) ? from : Extreme();
    for (ProgramInput& input : inputs) {
      std::replace(input.type.shape.begin(), input.type.shape.end(), from, to);
      if (random_.OneIn(4)) input.strides.assign(input.type.rank(), 0);
      Bend(input.type.shape);
      Bend(input.strides);
      if (random_.OneIn(10)) input.type.dtype = random_.Type();
    }
    for (Step& step : steps) std::visit([this](auto& op) { Bend(op); }, step.op);
  }

 private:
  int64_t Extreme() {
    using Limits = std::numeric_limits<int64_t>;
    const int64_t power = int64_t{1} << random_.Between(0, 62);
    return random_.Pick<int64_t>(
        {0, 1, -1, 2, power, power, power, power - 1, -power, Limits::min(), Limits::max()});
  }
  void Bend(int64_t& number) {
    if (random_.OneIn(20)) number = Extreme();
  }
  void Bend(Dims& numbers) {
    if (random_.OneIn(40)) numbers.resize(random_.Between(0, kMaxRank + 1), 1);
    for (int64_t& number : numbers) Bend(number);
  }
  template <typename... Fields>
  void BendAll(Fields&... fields) {
    (Bend(fields), ...);
  }

  void Bend(ReduceOp& op) { Bend(op.axes); }
  void Bend(IndexReduceOp& op) { BendAll(op.axes, op.coordinate_axis); }
  void Bend(TopKOp& op) { BendAll(op.k, op.axis); }
  void Bend(ScatterOp& op) { Bend(op.axis); }
  void Bend(GatherOp& op) { BendAll(op.axis, op.batch_dims); }
  void Bend(MapOp& op) { op.dtype = random_.Type(); }
  void Bend(ImageOp& op) { BendAll(op.height, op.width, op.frame_height, op.frame_width); }
  void Bend(NmsOp& op) { BendAll(op.max_total, op.max_per_class); }
  void Bend(ReorderOp& op) {
    for (ReorderOp::Slice& slice : op.slices) {
      if (random_.OneIn(3)) slice = {slice.axis, Extreme(), Extreme(), Extreme()};
      if (slice.step == 0) slice.step = 1;
    }
    Bend(op.flip);
    if (op.reshape) Bend(*op.reshape);
    if (op.channel_axis) Bend(*op.channel_axis);
    if (auto* permute = std::get_if<ReorderOp::Permute>(&op.arrange)) Bend(permute->axes);
    if (auto* change = std::get_if<ReorderOp::LayoutChange>(&op.arrange)) Bend(change->channels);
    if (auto* blocks = std::get_if<ReorderOp::Blocks>(&op.arrange)) Bend(blocks->size);
  }

  Random random_{"bend"};
};

TEST(Bounds, HoldForEveryRequestThatIsNotRefused) {
  Bender bender;
  int planned = 0;
  int refused = 0;
  const auto bend_and_check = [&](const Case& test) {
    for (int round = 0; round < 30 && !HasFailure(); ++round) {
      std::vector<ProgramInput> inputs;
      inputs.reserve(test.inputs.size());
      for (const reference::Tensor& x : test.inputs) {
        inputs.push_back(
            {reference::InputName(std::ssize(inputs)), x.type(), x.dense() ? Dims{} : x.strides()});
      }
      std::vector<Step> steps = test.steps;
      if (round > 0) bender.Bend(inputs, steps);
      const absl::StatusOr<Program> program = Compile(inputs, steps, {});
      ++(program.ok() ? planned : refused);
      if (!program.ok()) {
        const absl::string_view message = program.status().message();
        EXPECT_TRUE(absl::IsInvalidArgument(program.status()));
        EXPECT_TRUE(absl::StartsWith(message, "step ") || absl::StartsWith(message, "input ") ||
                    absl::StartsWith(message, "the steps"))
            << message;
        continue;
      }
      BoundsCheck bounds(*program);
      for (const Kernel& kernel : program->kernels) bounds.Check(kernel);
      EXPECT_FALSE(HasFailure()) << "in bend " << round << " of " << test.id << "\n"
                                 << reference::Describe(test);
    }
  };
  for (const reference::Family& family : reference::RandomFamilies(1, /*percent=*/25)) {
    family.make(bend_and_check);
  }
  EXPECT_GT(planned, 10'000);
  EXPECT_GT(refused, 10'000);
}

}  // namespace
}  // namespace tensormill
