// The slots of Gather and Scatter: stored by Locate, or made from the indices where they are
// needed. Indices lie in the device's memory, where nothing changes them, so several threads may
// read one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "kernels/core/dtype.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/numbers.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

class Slots {
 public:
  Slots(const void* data, DType type) : data_(data), wide_(ElementBytes(type) == 8) {}

  TM_DEVICE int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const uint32_t*>(data_)[i];
  }

 private:
  const void* data_;
  bool wide_;
};

class Locator {
 public:
  Locator() = default;
  Locator(const LocatePlan& plan, const void* indices, const BadIndexSink& sink)
      : indices_(static_cast<const char*>(indices)),
        format_(plan.index_type),
        components_(plan.components),
        tolerant_(plan.tolerant),
        wraps_(IsSigned(plan.index_type) && !plan.tolerant),
        component_bytes_(plan.component_stride * ElementBytes(plan.index_type)),
        first_slot_(plan.first_slot),
        invalid_slot_(plan.invalid_slot),
        sink_(sink),
        tuple_indices_(plan.tuples, LocatePlan::kIndices),
        tuple_slots_(plan.tuples, LocatePlan::kSlot) {
    int64_t reach = SpanOf(plan.tuples, LocatePlan::kSlot);
    for (int c = 0; c < components_; ++c) {
      axes_[c] = {static_cast<uint64_t>(plan.sizes[c]), plan.weights[c]};
      reach += plan.sizes[c] * std::abs(plan.weights[c]);
    }
    narrow_ = tuple_indices_.narrow() && std::max(reach, invalid_slot_) <= INT32_MAX;
  }

  // Whether Read works in 32 bits.
  bool narrow() const { return narrow_; }

  // Each of `tuples` exists. It takes one component of all of them at a time.
  template <typename Int, int kCount>
  TM_DEVICE void Read(const Int (&tuples)[kCount], Int (&slots)[kCount]) const {
    Int offsets[kCount];
    tuple_indices_.OffsetsAt(tuples, offsets);
    tuple_slots_.OffsetsAt(tuples, slots);
    uint32_t invalid = 0;  // a bit for each tuple
    TM_NO_UNROLL
    for (int c = 0; c < components_; ++c) {
      uint64_t values[kCount];
      LoadEach(indices_ + c * component_bytes_, format_.bytes(), offsets, Every(), values);
      if (format_.bytes() < 8) format_.Extend(values);
      const Axis axis = axes_[c];
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const uint64_t index = Wrapped(values[i], axis);
        slots[i] += static_cast<Int>(index < axis.size ? index : 0) * static_cast<Int>(axis.weight);
        invalid |= index < axis.size ? 0 : 1U << i;
      }
    }
    Transform(slots, slots, [this](Int slot) { return slot + static_cast<Int>(first_slot_); });
    if (invalid == 0) return;
    Int first_bad = -1;
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if ((invalid >> i & 1) == 0) continue;
      if (tolerant_) slots[i] = static_cast<Int>(invalid_slot_);
      if (first_bad < 0 || tuples[i] < first_bad) first_bad = tuples[i];
    }
    if (!tolerant_) Report(first_bad);
  }

 private:
  struct Axis {
    uint64_t size;
    int64_t weight;
  };

  TM_DEVICE uint64_t Wrapped(uint64_t value, const Axis& axis) const {
    return wraps_ && value >> 63 != 0 ? value + axis.size : value;
  }

  // It reads the tuple again, and is no call, so that good indices pay with no registers.
  template <typename Int>
  TM_DEVICE void Report(Int tuple) const {
    Int offset[1];
    tuple_indices_.OffsetsAt({tuple}, offset);
    uint64_t value[1] = {};
    int c = 0;
    TM_NO_UNROLL
    for (; c < components_; ++c) {
      LoadEach(indices_ + c * component_bytes_, format_.bytes(), offset, Every(), value);
      format_.Extend(value);
      if (Wrapped(value[0], axes_[c]) >= axes_[c].size) break;
    }
    const int64_t ordinal = sink_.indices_before + int64_t{tuple} * components_ + c;
    // Where every index is bad, most threads can leave without an atomic.
    const volatile uint64_t& first = sink_.record->words[0];
    if (first > BadIndexRecord::Word(0, ordinal, value[0])) return;
    TM_NO_UNROLL
    for (int word = 0; word < BadIndexRecord::kWords; ++word) {
      AtomicMax(&sink_.record->words[word], BadIndexRecord::Word(word, ordinal, value[0]));
    }
    *sink_.raised = 1;
  }

  const char* indices_;
  Format format_;
  int components_;
  bool tolerant_;
  bool wraps_;
  bool narrow_;
  int64_t component_bytes_;
  int64_t first_slot_;
  int64_t invalid_slot_;
  BadIndexSink sink_;
  Axis axes_[kMaxRank];
  Walk tuple_indices_;
  Walk tuple_slots_;
};

// Either of the two, as a SlotSource says.
class SlotReader {
 public:
  SlotReader(const SlotSource& source, const void* data, DType slot_type, const BadIndexSink& sink)
      : locates_(source.locates), stored_(data, slot_type), locator_() {
    if (locates_) locator_ = Locator(source.locate, data, sink);
  }

  template <int kCount>
  TM_DEVICE void Read(const int64_t (&tuples)[kCount], int64_t (&slots)[kCount]) const {
    if (locates_) return locator_.Read(tuples, slots);
    Transform(tuples, slots, [this](int64_t tuple) { return stored_[tuple]; });
  }

 private:
  bool locates_;
  Slots stored_;
  Locator locator_;
};

}  // namespace tensormill::gpu
