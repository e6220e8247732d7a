// Map: one kernel in float32, one in 32-bit integers, and one in 64 bits for all other types.
#include <cmath>
#include <type_traits>

#include "kernels/gpu/device/elementwise.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/numbers.h"

namespace tensormill::gpu {
namespace {

// Leaves the result in `a`.
template <typename Number, typename Function>
TM_DEVICE void Zip(Number (&a)[kQuad], const Number (&b)[kQuad], Function f) {
  TM_UNROLL
  for (int i = 0; i < kQuad; ++i) a[i] = static_cast<Number>(f(a[i], b[i]));
}

// For each comparison, the relations that make it true.
enum Relation : uint8_t { kBelow = 1, kSame = 2, kAbove = 4, kUnordered = 8 };

int RelationsOf(MapKind kind) {
  constexpr int kRelations[] = {
      kSame, kBelow | kAbove | kUnordered, kBelow, kBelow | kSame, kAbove, kAbove | kSame};
  return IsComparison(kind) ? kRelations[static_cast<int>(kind) - static_cast<int>(MapKind::kEqual)]
                            : 0;
}

template <typename Number>
TM_DEVICE_CALL Number DivideIntegers(Number a, Number b) {
  if (b == 0) return 0;
  // The most negative number over -1 would overflow.
  if (std::is_signed_v<Number> && b == static_cast<Number>(-1)) {
    return static_cast<Number>(0 - static_cast<uint64_t>(a));
  }
  return a / b;
}

struct Operation {
  // Wrapping is the type in which sums and products are defined for all inputs.
  template <typename Wrapping, typename Number>
  TM_DEVICE void Apply(Number (&a)[kQuad], const Number (&b)[kQuad]) const {
    switch (kind) {
      case MapKind::kAdd:
        return Zip(a, b, [](Wrapping x, Wrapping y) { return x + y; });
      case MapKind::kSubtract:
        return Zip(a, b, [](Wrapping x, Wrapping y) { return x - y; });
      case MapKind::kMultiply:
        return Zip(a, b, [](Wrapping x, Wrapping y) { return x * y; });
      case MapKind::kDivide:
        return Zip(a, b, [](Number x, Number y) { return Quotient(x, y); });
      case MapKind::kAbsDifference:
        return Zip(a, b, [](Number x, Number y) { return Distance<Wrapping>(x, y); });
      case MapKind::kMin:
        return Zip(a, b, [](Number x, Number y) { return MinOrNan(x, y); });
      case MapKind::kMax:
        return Zip(a, b, [](Number x, Number y) { return MaxOrNan(x, y); });
      default:
        return Zip(a, b, [this](Number x, Number y) {
          return (relations & (x < y ? kBelow : x == y ? kSame : x > y ? kAbove : kUnordered)) != 0;
        });
    }
  }

  template <typename Number>
  TM_DEVICE static Number Quotient(Number x, Number y) {
    if constexpr (std::is_integral_v<Number>) {
      return DivideIntegers(x, y);
    } else {
      return x / y;
    }
  }

  template <typename Wrapping, typename Number>
  TM_DEVICE static Wrapping Distance(Number x, Number y) {
    if constexpr (std::is_integral_v<Number>) {
      return static_cast<Wrapping>(Larger(x, y)) - static_cast<Wrapping>(Smaller(x, y));
    } else {
      return std::fabs(x - y);
    }
  }

  // Leaves the results in `x`.
  template <typename Number, typename Word>
  TM_DEVICE void OnIntegers(Word (&a)[kQuad], Word (&b)[kQuad], Number (&x)[kQuad]) const {
    Number y[kQuad];
    a_format.Extend(a);
    b_format.Extend(b);
    Transform(a, x, [](Number number) { return number; });
    Transform(b, y, [](Number number) { return number; });
    Apply<Word>(x, y);
  }

  MapKind kind;
  int relations;
  DType compute_type;
  Format a_format;
  Format b_format;
  Format output_format;
};

// Each of these leaves its results in `a`.
struct InFloat32 {
  using Word = uint32_t;
  TM_DEVICE static void Run(const Operation& op, Word (&a)[kQuad], Word (&b)[kQuad]) {
    float x[kQuad];
    float y[kQuad];
    op.a_format.Decode(a, x);
    op.b_format.Decode(b, y);
    op.Apply<float>(x, y);
    op.output_format.Encode(x, a);
  }
};

struct InInt32 {
  using Word = uint32_t;
  TM_DEVICE static void Run(const Operation& op, Word (&a)[kQuad], Word (&b)[kQuad]) {
    int32_t x[kQuad];
    op.OnIntegers(a, b, x);
    Transform(x, a, [](Word number) { return number; });
  }
};

struct InWideTypes {
  using Word = uint64_t;
  TM_DEVICE static void Run(const Operation& op, Word (&a)[kQuad], Word (&b)[kQuad]) {
    const DType output = op.output_format.type();
    if (op.compute_type == DType::kInt64) {
      int64_t x[kQuad];
      op.OnIntegers(a, b, x);
      Transform(x, a, [output](int64_t number) { return EncodeWide(number, output); });
    } else if (op.compute_type == DType::kUInt64) {
      uint64_t x[kQuad];
      op.OnIntegers(a, b, x);
      Transform(x, a, [output](uint64_t number) { return EncodeWide(number, output); });
    } else {
      double x[kQuad];
      double y[kQuad];
      op.a_format.Decode(a, x);
      op.b_format.Decode(b, y);
      op.Apply<double>(x, y);
      // A double has over twice a float's bits, so rounding again gives the float32 result.
      if (op.compute_type == DType::kFloat32) {
        Transform(x, x, [](double value) { return static_cast<float>(value); });
      }
      Transform(x, a, [output](double value) { return EncodeWide(value, output); });
    }
  }
};

template <typename Domain>
struct MapKernel {
  using Word = typename Domain::Word;
  static constexpr int kQuads = Share<Word>::kQuads;

  TM_DEVICE void operator()(int64_t block) const {
    const Share<Word> share(block, count);
    Word left[kQuads][kQuad] = {};
    Word right[kQuads][kQuad] = {};
    a.Request(share, left);
    b.Request(share, right);
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      a.Receive(share, left[q]);
      b.Receive(share, right[q]);
      Domain::Run(op, left[q], right[q]);
      output.Write(share, q, left[q]);
    }
  }

  Operation op;
  int64_t count;
  QuadView a;
  QuadView b;
  QuadView output;
};

template <typename Domain>
void LaunchIn(const MapPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const int64_t count = plan.loop.Count();
  LaunchBlocks(
      launcher, DivideUp(count, Share<typename Domain::Word>::kBlockPositions),
      MapKernel<Domain>{{plan.kind, RelationsOf(plan.kind), plan.compute_type, Format(plan.a_type),
                         Format(plan.b_type), Format(plan.output_type)},
                        count,
                        {args.in[0], ElementBytes(plan.a_type), Walk(plan.loop, MapPlan::kA)},
                        {args.in[1], ElementBytes(plan.b_type), Walk(plan.loop, MapPlan::kB)},
                        {args.out[0], ElementBytes(plan.output_type), Walk::Dense()}});
}

// Whether 32 bits give what the output keeps of a 64-bit result.
bool IsInt32Enough(const MapPlan& plan) {
  const bool truncates = IsInteger(plan.output_type) && ElementBytes(plan.output_type) <= 4;
  return plan.compute_type == DType::kInt64 && HoldsExactly(DType::kInt32, plan.a_type) &&
         HoldsExactly(DType::kInt32, plan.b_type) &&
         (truncates || (IsComparison(plan.kind) && plan.output_type == DType::kBool));
}

}  // namespace

const char* Launch(const MapPlan& plan, const KernelArgs& args, Launcher& launcher) {
  if (plan.compute_type == DType::kFloat32 && HoldsExactly(DType::kFloat32, plan.output_type)) {
    LaunchIn<InFloat32>(plan, args, launcher);
    return "gpu.map.float32";
  }
  if (IsInt32Enough(plan)) {
    LaunchIn<InInt32>(plan, args, launcher);
    return "gpu.map.int32";
  }
  LaunchIn<InWideTypes>(plan, args, launcher);
  return "gpu.map.wide";
}

}  // namespace tensormill::gpu
