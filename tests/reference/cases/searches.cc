// Sweeps of the ops that compare: min and max, their indices, matches and TopK.
#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;

// What a line is full of, and what stands out in it. Each pair has broken some kernel's starting
// value, comparison or merge.
std::vector<std::pair<Real, Real>> Haystacks(DType type) {
  const Real top = Highest(type);
  const Real bottom = Lowest(type);
  if (IsFloat(type)) {
    return {{1, kNan},
            {kNan, 1},
            {kNan, kNan},
            {kNan, -kInf},
            {kNan, kInf},
            {kInf, -kNan},
            {-kInf, kNan},
            {kInf, kInf},
            {kInf, top},
            {-kInf, -kInf},
            {-kInf, bottom},
            {-9, -3},
            {3, -4},
            {-3, 3},
            {1, 0},
            {-0.0, 0},
            {0, -0.0},
            {0, Decode(type, 1)},
            {0, -Decode(type, 1)}};
  }
  const Real half_word_sign = std::ldexp(1.0L, 4 * ElementBytes(type) - 1);
  return {{bottom, bottom},
          {top, top},
          {bottom, bottom + 1},
          {top, top - 1},
          {top - 1, top},
          {top, bottom},
          {-top, top},
          {0, 1},
          {1, 0},
          {-9, -3},
          {3, half_word_sign},
          {half_word_sign, 3},
          {3, std::ceil(top / 2)}};
}

// Half of the lines hold their needle twice, which makes a tie across lanes or blocks.
Tensor Needles(DType type, int64_t count, int64_t length, Random& random) {
  const std::vector<std::pair<Real, Real>> haystacks = Haystacks(type);
  const int64_t first = random.Between(0, std::ssize(haystacks) - 1);
  Tensor lines(type, {count, length});
  for (int64_t i = 0; i < count; ++i) {
    const auto [hay, needle] = haystacks[(first + i) % haystacks.size()];
    lines.Slice(0, i, 1).Assign(Tensor::Fill(type, {1, length}, hay));
    for (int64_t copies = random.Between(1, 2); copies > 0; --copies) {
      const int64_t anywhere = random.Between(0, length - 1);
      lines.Set(i * length + random.Pick({int64_t{0}, length - 1, anywhere, anywhere}), needle);
    }
  }
  return lines;
}

std::vector<Op> Searches(Random& random) {
  using enum IndexReduceKind;
  std::vector<Op> ops;
  for (const ReduceKind kind :
       {ReduceKind::kMin, ReduceKind::kMax, random.Pick({ReduceKind::kAny, ReduceKind::kAll})}) {
    ops.emplace_back(ReduceOp{.kind = kind, .skip_nan = random.OneIn(3)});
  }
  for (const IndexReduceKind kind : {kMax, kMin, random.Pick({kAbsMax, kAbsMin})}) {
    ops.emplace_back(
        IndexReduceOp{.kind = kind, .last_tie = random.OneIn(3), .skip_nan = random.OneIn(3)});
  }
  ops.emplace_back(IndexReduceOp{.kind = random.Pick({kFirstMatch, kLastMatch})});
  return ops;
}

// A line for each position of a NaN, or for integers of the largest value.
void AddEveryPosition(const Sink& cases, DType type) {
  constexpr int64_t kLength = 67;
  Tensor lines(type, {kLength, kLength}, {1});
  for (int64_t i = 0; i < kLength; ++i) {
    lines.Set(i * kLength + i, IsFloat(type) ? kNan : Highest(type));
  }
  ForEachLayout(lines, [&](const Tensor& x, const Dims& axes) {
    cases(MakeCaseAlong(
        axes, {ReduceOp{ReduceKind::kMax}, ReduceOp{ReduceKind::kMin}, IndexReduceOp{}}, x));
  });
}

Scalar ScalarOf(DType type, Real value) {
  if (type == kUInt64) return static_cast<uint64_t>(value);
  if (type == kInt64) return static_cast<int64_t>(value);
  return static_cast<double>(value);
}

}  // namespace

void NeedleCases(const Sink& cases) {
  Random random("needles");
  for (const DType type : kAllTypes) {
    const auto add = [&](int64_t count, int64_t length, int64_t op_count) {
      ForEachLayout(Needles(type, count, length, random), [&](const Tensor& x, const Dims& axes) {
        std::vector<Op> ops = Searches(random);
        while (std::ssize(ops) > op_count) {
          ops.erase(ops.begin() + random.Between(0, std::ssize(ops) - 1));
        }
        cases(MakeCaseAlong(axes, ops, x));
      });
    };
    for (const int64_t length : LengthsFor(type)) {
      add(std::clamp<int64_t>(3000 / length, 3, 70), length, 7);
    }
    AddEveryPosition(cases, type);
    add(1, kLong, 2);
    if (!IsTuned(type)) continue;
    add(2, 70'001, 4);  // positions past 16 bits
    add(19, 9001, 3);
    add(10'007, 21, 2);
  }
  // Narrow index types, full to their last value.
  for (const DType index : {kInt8, kUInt8, kInt16, kUInt16}) {
    const auto length = static_cast<int64_t>(Highest(index)) + 1;
    ForEachLayout(Tensor(kUInt8, {2, length}), [&](const Tensor& x, const Dims& axes) {
      cases(MakeCaseAlong(axes, {IndexReduceOp{.last_tie = true, .index_dtype = index}}, x));
    });
  }
}

// Each edge value as a line of its own, so that the answer says of every one whether it matches.
void ConditionCases(const Sink& cases) {
  using enum Condition::Kind;
  Random random("conditions");
  for (const DType type : kAllTypes) {
    const Tensor edges = Edges(type);
    const Tensor alone = edges.Reshape({edges.count(), 1});
    for (const Scalar& value :
         {Scalar(0.0), Scalar(0.1), Scalar(-2.5), Scalar(int64_t{(1LL << 53) + 1}), Scalar(1e300),
          Scalar(static_cast<double>(-kInf)), ScalarOf(type, Highest(type)),
          ScalarOf(type, Lowest(type))}) {
      std::vector<Op> ops;
      const bool plain = value == Scalar(0.0);
      for (int kind = 0; kind <= static_cast<int>(plain ? kIsNotFinite : kAbsGreaterEqual);
           ++kind) {
        Condition condition = {static_cast<Condition::Kind>(kind), value};
        if (condition.kind == kWithin || condition.kind == kNotWithin)
          condition.tolerance = random.Pick({0.0, 1.0, 3.0});
        ops.emplace_back(IndexReduceOp{
            .kind = random.Pick({IndexReduceKind::kFirstMatch, IndexReduceKind::kLastMatch}),
            .skip_nan = random.OneIn(3),
            .condition = condition});
      }
      cases(random.OneIn(2) ? MakeCaseAlong({1}, ops, alone)
                            : MakeCaseAlong({0}, ops, edges.Broadcast({3, edges.count()}).Dense()));
      if (plain) cases(MakeCaseAlong({}, ops, Edges(type, 300)));
    }
  }
}

void TopKCases(const Sink& cases) {
  Random random("top k");
  for (const DType type : kAllTypes) {
    const auto add = [&](const Tensor& lines, int64_t k) {
      const bool columns = random.OneIn(3);
      const TopKOp op = {.k = std::min(k, lines.shape()[1]),
                         .axis = columns ? 0 : 1,
                         .smallest = random.OneIn(2),
                         .last_tie = random.OneIn(3)};
      cases(MakeCase("", op, {columns ? lines.Permute({1, 0}).Dense() : lines}));
    };
    for (const int64_t length : LengthsFor(type)) {
      add(Needles(type, 3, length, random), random.Pick({2, 5, 8, 9, 16, 17}));
      add(random.Values(type, {2, length}, Flavor::kEdges),
          random.Pick({31, 32, 33, 64, 65, 256, 257, 1025, 5000}));
    }
    // Rising values keep displacing the best so far.
    Tensor ramps(type, {2, 3001});
    for (int64_t i = 0; i < ramps.count(); ++i) ramps.Set(i, std::abs(i - 3001) / 12.0);
    add(ramps, 100);
    if (type == kFloat32 || type == kInt64) {
      add(random.Values(type, {1, 131'101}, Flavor::kEdges), 100'003);
    }
    if (type == kFloat32) {
      // A GPU's sort takes the values from their keys.
      const Tensor bits = random.Values(type, {131'101}, Flavor::kBits);
      cases(MakeCaseOfEach("", {TopKOp{.k = 131'101}, TopKOp{.k = 131'101, .smallest = true}},
                           {bits}));
    }
    if (!IsTuned(type)) continue;
    add(random.Values(type, {1, kLong}, Flavor::kTies), 300);
    add(random.Values(type, {1, 100'003}, Flavor::kBits), 10);
    add(random.Values(type, {1001, 80}, Flavor::kModerate), 5);
    // Rows enough that one block of a GPU takes a whole row, in which the floor rises often or
    // never.
    Tensor waves(type, {16, 12'400});
    for (int64_t i = 0; i < waves.count(); ++i) {
      const int64_t wave = i / 24'800;
      waves.Set(i, std::abs(i % 24'800 - 12'400) / (1 + wave * 20.0));
    }
    for (const int64_t k : {3, 256}) add(waves, k);
    // A long burst after a calm, which overflows the room that the calm had made seem enough.
    if (type != DType::kFloat32) continue;
    Tensor bursts = random.Values(type, {16, 20'500}, Flavor::kModerate);
    for (int64_t i = 0; i < bursts.count(); ++i) {
      if (std::abs(i % 20'500 - 10'000) < 1500) bursts.Set(i, 3000.0 + i % 1999);
    }
    cases(MakeCaseOfEach(
        "", {TopKOp{.k = 20, .axis = 1}, TopKOp{.k = 3, .axis = 1, .last_tie = true}}, {bursts}));
  }
}

}  // namespace tensormill::reference
