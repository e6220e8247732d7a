// Map: a formula of one step for the common types, and otherwise a kernel for each domain of
// arithmetic.h.
#include "kernels/gpu/device/arithmetic.h"
#include "kernels/gpu/device/elementwise.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/packed_formula.h"

namespace tensormill::gpu {
namespace {

template <typename Arithmetic>
struct MapKernel {
  using Word = typename Arithmetic::Word;

  TM_DEVICE void operator()(int64_t block) const {
    const Share<Word> share(block, count);
    Word left[Share<Word>::kCount] = {};
    Word right[Share<Word>::kCount] = {};
    a.Request(share, left);
    b.Request(share, right);
    a.Receive(share, left);
    b.Receive(share, right);
    Arithmetic::Run(op, left, right);
    output.Write(share, left);
  }

  Operation op;
  int64_t count;
  QuadView a;
  QuadView b;
  QuadView output;
};

template <typename Arithmetic>
void LaunchIn(const MapPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const int64_t count = plan.loop.Count();
  LaunchBlocks(
      launcher, DivideUp(count, Share<typename Arithmetic::Word>::kBlockPositions),
      MapKernel<Arithmetic>{{plan.kind, plan.compute_type, Format(plan.a_type), Format(plan.b_type),
                             Format(plan.output_type)},
                            count,
                            {args.in[0], ElementBytes(plan.a_type), Walk(plan.loop, MapPlan::kA)},
                            {args.in[1], ElementBytes(plan.b_type), Walk(plan.loop, MapPlan::kB)},
                            {args.out[0], ElementBytes(plan.output_type), Walk::Dense(count)}});
}

bool LaunchPacked(const MapPlan& plan, const KernelArgs& args, Launcher& launcher) {
  Formula formula{};
  formula.instructions[formula.instruction_count++] = {
      Formula::Instruction::Kind::kMap, {0, 1}, plan.compute_type, plan.kind};
  formula.types[Formula::kFirstResult] = plan.output_type;
  return AddLeaf(plan.loop, MapPlan::kA, plan.a_type, formula) &&
         AddLeaf(plan.loop, MapPlan::kB, plan.b_type, formula) &&
         StorePacked(formula, args.in, plan.loop.Count(), args.out[0], launcher);
}

}  // namespace

const char* Launch(const MapPlan& plan, const KernelArgs& args, Launcher& launcher) {
  if (LaunchPacked(plan, args, launcher)) return "gpu.map.packed";
  const Domain domain =
      DomainOf(plan.kind, plan.a_type, plan.b_type, plan.compute_type, plan.output_type);
  if (domain == Domain::kFloat32) {
    LaunchIn<InFloat32>(plan, args, launcher);
    return "gpu.map.float32";
  }
  if (domain == Domain::kInt32) {
    LaunchIn<InInt32>(plan, args, launcher);
    return "gpu.map.int32";
  }
  LaunchIn<InWideTypes>(plan, args, launcher);
  return "gpu.map.wide";
}

}  // namespace tensormill::gpu
