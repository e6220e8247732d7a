#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "kernels/core/status_macros.h"
#include "tests/reference/accumulator.h"
#include "tests/reference/ops.h"
#include "tests/reference/places.h"

namespace tensormill::reference {
namespace {

// For everything but float sums and products.
uint64_t Combine(ScatterKind kind, DType type, uint64_t old_bits, uint64_t update_bits) {
  using enum ScatterKind;
  if (kind == kNone) return update_bits;
  if (kind == kAdd) return EncodeWrapped(type, Whole{old_bits} + update_bits);
  const uint64_t wrapped_product = old_bits * update_bits;
  if (kind == kMul) return EncodeWrapped(type, wrapped_product);
  const Real old = Decode(type, old_bits);
  const Real update = Decode(type, update_bits);
  const bool wins = std::isnan(update) || (kind == kMax ? update > old : update < old);
  return wins ? update_bits : old_bits;
}

Expected Accumulate(const ScatterOp& op, const Tensor& data, const Places& places,
                    const Tensor& updates) {
  using enum ScatterKind;
  struct Total {
    Sum sum;
    Real product = 1;
    int64_t roundings = 0;
  };
  const ScatterKind kind = op.kind;
  std::unordered_map<int64_t, Total> totals;
  const auto include = [kind](Total& total, Real x) {
    total.sum.Add(x);
    total.product *= x;
    if (kind != kMul || std::abs(x) != 1) ++total.roundings;
  };
  for (int64_t i = 0; i < std::ssize(places.positions); ++i) {
    if (places.positions[i] == Places::kNone) continue;
    const auto [entry, is_new] = totals.try_emplace(places.positions[i]);
    if (is_new && !op.exclude_old) include(entry->second, data.Get(places.positions[i]));
    include(entry->second, updates.Get(i));
  }

  // The contract allows the serial result, so the tolerance is not that of a blocked sum.
  const Accumulator accumulator(data.dtype(), data.dtype());
  Expected result = Expected::StartingFrom(data);
  for (const auto& [position, total] : totals) {
    const Real relative_error = accumulator.Serial(total.roundings);
    if (kind == kAdd) {
      result.Allow(position, total.sum.total, total.sum.Error(accumulator, relative_error));
    } else if (kind == kMean) {
      const Real mean = total.sum.total / total.roundings;
      result.Allow(position, mean,
                   total.sum.Error(accumulator, relative_error) / total.roundings +
                       std::abs(mean) * accumulator.Serial(2) + accumulator.tiniest);
    } else {
      result.Allow(position, total.product, std::abs(total.product) * relative_error);
    }
  }
  return result;
}

Expected AverageIntegers(const ScatterOp& op, const Tensor& data, const Places& places,
                         const Tensor& updates) {
  std::unordered_map<int64_t, std::vector<Whole>> groups;
  for (int64_t i = 0; i < std::ssize(places.positions); ++i) {
    const int64_t at = places.positions[i];
    if (at != Places::kNone) groups[at].push_back(updates.GetWhole(i));
  }
  Tensor result = data.Clone();
  for (auto& [at, terms] : groups) {
    if (!op.exclude_old) terms.push_back(data.GetWhole(at));
    const Whole sum = std::accumulate(terms.begin(), terms.end(), Whole{0});
    const Whole count = std::ssize(terms);
    result.SetBits(at, EncodeWrapped(data.dtype(), sum / count - (sum % count < 0 ? 1 : 0)));
  }
  return Expected::Exactly(result);
}

}  // namespace

absl::StatusOr<Expected> Scatter(const ScatterOp& op, const Tensor& data, const Tensor& indices,
                                 const Tensor& updates) {
  using enum ScatterKind;
  const Outside outside = op.drop_invalid ? Outside::kHasNoPlace : Outside::kWrapsOrFails;
  TM_ASSIGN_OR_RETURN(const Places places,
                      op.mode == ScatterOp::Mode::kNd
                          ? PlacesOfTuples(data.shape(), indices, 0, outside)
                          : PlacesOfElements(data.shape(), indices, op.axis, outside));
  const Tensor each = updates.Broadcast(places.shape);
  const DType type = data.dtype();
  if (IsFloat(type) && (op.kind == kAdd || op.kind == kMul || op.kind == kMean)) {
    return Accumulate(op, data, places, each);
  }
  if (op.kind == kMean) return AverageIntegers(op, data, places, each);
  std::unordered_set<int64_t> updated;
  Tensor result = data.Clone();
  for (int64_t i = 0; i < std::ssize(places.positions); ++i) {
    const int64_t at = places.positions[i];
    if (at == Places::kNone) continue;
    const bool replaces = op.exclude_old && updated.insert(at).second;
    result.SetBits(at, Combine(replaces ? kNone : op.kind, type, result.Bits(at), each.Bits(i)));
  }
  return op.kind == kNone ? Expected::Exactly(result) : Expected::ByValue(result);
}

}  // namespace tensormill::reference
