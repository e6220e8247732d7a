// Back ends trust their plans, so no request, however absurd, may get one that leaves its buffers.
// Valid random requests are bent with extreme numbers, and are then refused or planned in bounds.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/plan/program.h"
#include "tests/kernels/bounds/bounds.h"
#include "tests/reference/cases/families.h"
#include "tests/reference/cases/random.h"

namespace tensormill {
namespace {

using reference::Case;
using reference::Random;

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

  // The `fields` of kernels/core/ops.h.
  template <typename Member>
  void Field(const char* /*name*/, Member& member) {
    if constexpr (std::is_same_v<Member, int64_t> || std::is_same_v<Member, Dims>) Bend(member);
  }
  void Required(const char* /*name*/, const auto& /*member*/) {}
  void UnlessZero(const char* /*name*/, int64_t& member) { Bend(member); }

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
  void Bend(auto& op) { op.ListFields(*this); }
  void Bend(MapOp& op) { op.dtype = random_.Type(); }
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
