#include "tests/reference/cases/random.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

namespace tensormill::reference {
namespace {

std::vector<Real> ListEdges(DType type) {
  std::vector<Real> sizes = {0, 0.1L, 0.5, 1.5, 2.5, 3, 100, Highest(type), Highest(type) - 1};
  for (const int power : {0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64}) {
    for (const Real step : {-1.0, -0.5, 0.0, 1.0}) sizes.push_back(std::ldexp(1.0L, power) + step);
  }
  std::set<uint64_t> patterns = {Encode(type, kNan), Encode(type, kInf), Encode(type, -kInf), 1};
  if (IsFloat(type)) {
    const uint64_t least_normal = uint64_t{1} << (Precision(type) - 1);
    for (const uint64_t bits : {uint64_t{1}, least_normal - 1, least_normal}) {
      sizes.push_back(Decode(type, bits));
    }
  }
  for (const Real size : sizes) patterns.insert({Encode(type, size), Encode(type, -size)});
  std::vector<Real> values;
  values.reserve(patterns.size());
  for (const uint64_t bits : patterns) values.push_back(Decode(type, bits));
  return values;
}

}  // namespace

const std::vector<Real>& EdgeValues(DType type) {
  static const auto lists = [] {
    std::array<std::vector<Real>, kDTypeCount> all;
    for (const DType each : kAllTypes) all[static_cast<int>(each)] = ListEdges(each);
    return all;
  }();
  return lists[static_cast<int>(type)];
}

Random::Random(std::string_view seed, std::string_view tape) {
  for (const char letter : seed) state_ = Next() + letter;
  tape_ = tape;
}

// A counter, scrambled by multiplying and folding.
uint64_t Random::Next() {
  state_ += 0x9E3779B97F4A7C15;
  const __uint128_t product = __uint128_t{state_} * (state_ ^ 0xD1B54A32D192ED03);
  const uint64_t shift = tape_.empty() ? 0 : static_cast<uint8_t>(tape_.front());
  tape_.remove_prefix(tape_.empty() ? 0 : 1);
  return (static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product)) + shift;
}

int64_t Random::Between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(Next() % static_cast<uint64_t>(high - low + 1));
}

double Random::Uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(Next() >> 11) * 0x1p-53;
}

DType Random::Type() {
  using enum DType;
  return OneIn(3) ? Pick({kFloat32, kFloat32, kFloat16, kUInt8}) : Pick(kAllTypes);
}

DType Random::IntegerTypeFor(int64_t low, int64_t high) {
  while (true) {
    const DType type = Pick(kIntegerTypes);
    if (Lowest(type) <= low && high <= Highest(type)) return type;
  }
}

int64_t Random::Budget() {
  if (OneIn(250)) return 700'000;
  if (OneIn(30)) return 70'000;
  return Pick({20, 100, 400, 1500, 6000});
}

int Random::Rank(int at_least) {
  const int64_t rank = OneIn(4) ? Between(0, kMaxRank) : Between(1, 4);
  return std::max(static_cast<int>(rank), at_least);
}

Dims Random::Shape(int rank, int64_t budget) {
  Dims shape(rank);
  int left = rank;
  for (const int64_t axis : Permutation(rank)) {
    // The last axis to be chosen takes what remains, so that one can be far the longest.
    const auto fair = static_cast<int64_t>(std::pow(budget, 1.0 / left));
    int64_t size = Between((fair + 1) / 2, left == 1 ? fair : 2 * fair);
    if (left > 1 && OneIn(2)) size = Between(1, std::min<int64_t>(7, fair + 1));
    if (OneIn(3)) size = (int64_t{1} << std::ilogb(size)) + Between(-1, 1);
    shape[axis] = std::clamp<int64_t>(size, 1, budget);
    budget /= shape[axis];
    --left;
  }
  if (rank > 0 && OneIn(40)) shape[Between(0, rank - 1)] = 0;
  return shape;
}

Dims Random::Permutation(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < rank; ++i) std::swap(order[i], order[Between(0, i)]);
  return order;
}

Dims Random::Axes(int rank, int count) {
  Dims axes = Part(Permutation(rank), 0, count);
  for (int64_t& axis : axes) axis = Spell(axis, rank);
  return axes;
}

Tensor Random::Values(DType type, const Dims& shape, Flavor flavor) {
  Tensor tensor(type, shape);
  std::vector<uint64_t> choices;
  if (type == DType::kBool) {
    choices = {0, 0, 0, 1, 1, 2, 128, 255};
  } else if (flavor == Flavor::kTies) {
    for (const Real x : {-3., -2., -1., -0., 0., 1., 2., 3.}) choices.push_back(Encode(type, x));
  } else if (flavor == Flavor::kEdges) {
    for (const Real x : EdgeValues(type)) choices.push_back(Encode(type, x));
  }
  for (int64_t i = 0, n = tensor.count(); i < n; ++i) {
    if (!choices.empty()) {
      tensor.SetBits(i, Pick(choices));
    } else if (flavor == Flavor::kPositive) {
      tensor.Set(i, Uniform(1, 100));
    } else if (flavor == Flavor::kModerate && IsFloat(type)) {
      tensor.Set(i, Uniform(-1, 1) * Pick({0.01, 1.0, 1.0, 20.0}));
    } else {
      tensor.SetBits(i, Next());
    }
  }
  return tensor;
}

Tensor Random::Factors(DType type, const Dims& shape, int64_t per_product) {
  Tensor tensor(type, shape);
  const std::array units = {Encode(type, 1), Encode(type, Lowest(type) < 0 ? -1 : 1)};
  for (int64_t i = 0, n = tensor.count(); i < n; ++i) {
    tensor.SetBits(i, Pick(units));
    if (OneIn(per_product / 12 + 1)) tensor.Set(i, IsFloat(type) ? Uniform(0.5, 2) : Between(2, 3));
  }
  return tensor;
}

void Random::AddSpecials(Tensor& tensor, int64_t count) {
  if (!IsFloat(tensor.dtype()) || tensor.count() == 0) return;
  const uint64_t sign = uint64_t{1} << (8 * ElementBytes(tensor.dtype()) - 1);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = Encode(tensor.dtype(), Pick({kNan, kNan, kInf, 0.0L}));
    tensor.SetBits(Between(0, tensor.count() - 1), OneIn(2) ? bits : bits ^ sign);
  }
}

Tensor Random::Restride(const Tensor& tensor) {
  const int rank = tensor.rank();
  if (rank == 0 || OneIn(2)) return tensor;
  Dims order = Permutation(rank);
  if (OneIn(2)) std::ranges::sort(order);
  const Dims shape = tensor.Permute(order).shape();
  const int64_t stepped = Between(0, rank - 1);
  const int64_t step = Pick({1, 1, 2, 3});
  const int64_t padded = Between(0, rank - 1);
  Dims room = shape;
  room[stepped] *= step;
  room[padded] += Between(0, 3);

  // What lies in the gaps would change any result that took it in.
  Tensor view(tensor.dtype(), room);
  std::ranges::fill(view.memory(), std::byte{0x7F});
  Dims inverse(rank);
  for (int axis = 0; axis < rank; ++axis) {
    view = view.Slice(axis, 0, shape[axis], axis == stepped ? step : 1);
    if (OneIn(4)) view = view.Flip(axis);
    inverse[order[axis]] = axis;
  }
  view = view.Permute(inverse);
  view.Assign(tensor);
  return view;
}

Tensor Random::AnyView(const Tensor& tensor) {
  Tensor view = Restride(tensor);
  if (view.rank() == 0 || view.count() == 0 || !OneIn(10)) return view;
  return view.Slice(Between(0, view.rank() - 1), 0, 1).Broadcast(view.shape());
}

}  // namespace tensormill::reference
