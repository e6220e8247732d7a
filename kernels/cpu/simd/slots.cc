#include "kernels/cpu/simd/slots.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/slots.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

// Slot is unsigned, so that negative weights wrap.
template <typename Index, typename Slot>
bool MakeSlotsAs(const LocatePlan& plan, const Tuples& tuples, void* out) {
  using Unsigned = std::make_unsigned_t<Index>;
  auto* slots = static_cast<Slot*>(out);
  const auto* starts = static_cast<const Slot*>(tuples.starts);
  const int64_t count = tuples.count;
  Slot first = tuples.first_slot;
  if (plan.components == 0) {
    for (int64_t i = 0; i < count; ++i) slots[i] = first + starts[i];
  }
  Index bad = 0;
  for (int c = 0; c < plan.components; ++c, starts = slots, first = 0) {
    const auto* indices = reinterpret_cast<const Index*>(tuples.indices) + c * count;
    const auto size = static_cast<Unsigned>(plan.sizes[c]);
    const Unsigned wrap = IsSigned(plan.index_type) && !plan.tolerant ? size : 0;
    const auto weight = static_cast<Slot>(plan.weights[c]);
#pragma omp simd reduction(| : bad)
    for (int64_t i = 0; i < count; ++i) {
      const Unsigned index = static_cast<Unsigned>(indices[i]) + (indices[i] < 0 ? wrap : 0);
      // Negative unless index is in [0, size).
      const auto outside = static_cast<Index>(index | (size - 1 - index));
      bad |= outside;
      slots[i] = first + starts[i] + static_cast<Slot>(outside < 0 ? 0 : index) * weight;
    }
  }
  if (bad >= 0 || !plan.tolerant) return bad >= 0;

  const auto invalid = static_cast<Slot>(plan.invalid_slot);
  for (int c = 0; c < plan.components; ++c) {
    const auto* indices = reinterpret_cast<const Unsigned*>(tuples.indices) + c * count;
    const auto size = static_cast<Unsigned>(plan.sizes[c]);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) slots[i] = indices[i] < size ? slots[i] : invalid;
  }
  return true;
}

bool MakeSlotsOn(const LocatePlan& plan, const Tuples& tuples, void* slots) {
  const bool narrow = tuples.type == DType::kInt32;
  if (plan.slot_type == DType::kUInt32) {
    return narrow ? MakeSlotsAs<int32_t, uint32_t>(plan, tuples, slots)
                  : MakeSlotsAs<int64_t, uint32_t>(plan, tuples, slots);
  }
  return narrow ? MakeSlotsAs<int32_t, uint64_t>(plan, tuples, slots)
                : MakeSlotsAs<int64_t, uint64_t>(plan, tuples, slots);
}

// For each mask of eight lanes, the lanes that are set. Highway 1.0.3's CompressStore rebuilds such
// a table on the stack for every vector, except on AVX-512.
[[maybe_unused]] constexpr auto kSetLanes = [] {
  std::array<std::array<uint8_t, 8>, 256> table{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 0, count = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][count++] = lane;
    }
  }
  return table;
}();

int64_t PickSlotsOn(const void* slots, DType type, int64_t count, WantedSlots wanted,
                    uint32_t* rows, uint32_t* picks) {
  const auto [first, size, except] = wanted;
  const auto* narrow = static_cast<const uint32_t*>(slots);
  int64_t picked = 0;
  int64_t i = 0;
  if (type == DType::kUInt32) {
    const Tag<uint32_t> d;
    constexpr int64_t kN = kLanes<uint32_t>;
    const Vec<uint32_t> low = Splat<uint32_t>(first);
    const Vec<uint32_t> limit = Splat<uint32_t>(size);
    for (; i + kN <= count; i += kN) {
      Prefetch(narrow + i);
      const Vec<uint32_t> row = hn::LoadU(d, narrow + i) - low;
      const auto mine = hn::AndNot(row == Splat<uint32_t>(except - first), row < limit);
#if HWY_TARGET == HWY_AVX3
      const Vec<uint32_t> lanes = hn::Compress(hn::Iota(d, 0), mine);
#else
      const Vec<uint32_t> lanes = LoadWidened<uint32_t>(kSetLanes[MaskBits(d, mine)].data());
#endif
      hn::StoreU(hn::TableLookupLanes(row, hn::IndicesFromVec(d, lanes)), d, rows + picked);
      hn::StoreU(lanes + Splat<uint32_t>(i), d, picks + picked);
      picked += __builtin_popcountll(MaskBits(d, mine));
    }
  }
  for (; i < count; ++i) {
    const int64_t slot = type == DType::kUInt32 ? narrow[i] : static_cast<const int64_t*>(slots)[i];
    rows[picked] = slot - first;
    picks[picked] = i;
    picked += slot >= first && slot < first + size && slot != except ? 1 : 0;
  }
  return picked;
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(MakeSlotsOn);
HWY_EXPORT(PickSlotsOn);

bool MakeSlots(const LocatePlan& plan, const Tuples& tuples, void* slots) {
  return HWY_DYNAMIC_DISPATCH(MakeSlotsOn)(plan, tuples, slots);
}

int64_t PickSlots(const void* slots, DType type, int64_t count, WantedSlots wanted, uint32_t* rows,
                  uint32_t* picks) {
  return HWY_DYNAMIC_DISPATCH(PickSlotsOn)(slots, type, count, wanted, rows, picks);
}

}  // namespace tensormill::cpu::simd
#endif
