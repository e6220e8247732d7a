// TopK's rows as entries: an element's key above its position, in one unsigned number. No two of a
// row are equal, and the larger is the better, so what is left is to select and sort numbers.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/job.h"
#include "kernels/gpu/device/ranking.h"
#include "kernels/gpu/device/stored_tensor.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// Entry is uint64_t or UInt128. No element's entry is 0, which marks the lack of one.
template <typename Entry, typename Input = StoredTensor>
class TopKRows {
 public:
  using Word = std::conditional_t<sizeof(Entry) == 8, uint32_t, uint64_t>;

  static bool Fits(const TopKPlan& plan) {
    const int bytes = ElementBytes(plan.input_type);
    return bytes <= static_cast<int>(sizeof(Word)) &&
           8 * bytes + BitsFor(plan.length + 1) <= static_cast<int>(8 * sizeof(Entry));
  }

  TopKRows(const TopKPlan& plan, const Input& input, const KernelArgs& args)
      : ranking_(plan.input_type, RuleOf(plan)),
        is_float32_(plan.input_type == DType::kFloat32),
        sign_(plan.smallest ? -1 : 1),
        nan_key_(RuleOf(plan).nan_wins ? UINT32_MAX : 0),
        bytes_(ElementBytes(plan.input_type)),
        index_bytes_(ElementBytes(plan.index_type)),
        position_bits_(BitsFor(plan.length + 1)),
        first_tag_(plan.last_tie ? 1 : plan.length),
        tag_step_(plan.last_tie ? 1 : -1),
        input_stride_(plan.input_stride),
        output_stride_(plan.output_stride),
        input_(input),
        indices_(static_cast<char*>(args.out[0])),
        values_(static_cast<char*>(args.out[1])),
        input_rows_(plan.rows, TopKPlan::kInput),
        output_rows_(plan.rows, TopKPlan::kOutput) {}

  // Higher bits of every entry are zero.
  TM_PORTABLE int bits() const { return 8 * bytes_ + position_bits_; }

  TM_DEVICE int64_t OffsetOf(int64_t row, int64_t position) const {
    return input_rows_.Offset(row) + position * stride();
  }

  // The keys at `first`, `first + step` and so on after the element at `offset`: `valid` of them,
  // and then arbitrary ones.
  template <int kCount>
  TM_DEVICE void ReadKeys(int64_t offset, int first, int step, int valid,
                          Word (&keys)[kCount]) const {
    input_.Load(offset + first * stride(), step * stride(), FirstFew{valid}, keys);
    if constexpr (sizeof(Word) == 4) {
      if (is_float32_) return Transform(keys, keys, [this](Word bits) { return Float32Key(bits); });
    }
    if (bytes_ == sizeof(Word)) return ranking_.template Keys<sizeof(Word)>(keys, keys);
    ranking_.template Keys<0>(keys, keys);
    Transform(keys, keys, [this](Word key) { return key >> ranking_.shift(); });
  }

  TM_DEVICE Entry EntryOf(Word key, int64_t position) const {
    return Entry{key} << position_bits_ | static_cast<uint64_t>(first_tag_ + position * tag_step_);
  }
  TM_DEVICE Word KeyOf(Entry entry) const { return static_cast<Word>(entry >> position_bits_); }

  // The same as entries, and then zeros.
  template <int kCount>
  TM_DEVICE void Read(int64_t row, int64_t first, int step, int valid,
                      Entry (&entries)[kCount]) const {
    Word keys[kCount];
    ReadKeys(OffsetOf(row, first), 0, step, valid, keys);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i)
      entries[i] = i < valid ? EntryOf(keys[i], first + i * step) : 0;
  }

  template <bool kFromKey = false>
  TM_DEVICE void Write(int64_t row, int64_t rank, Entry entry) const {
    const auto tag = static_cast<int64_t>(entry & ((uint64_t{1} << position_bits_) - 1));
    const int64_t position = (tag - first_tag_) * tag_step_;
    const int64_t offset = output_rows_.Offset(row) + rank * output_stride_;
    if (indices_ != nullptr) StoreOne<uint64_t>(indices_, index_bytes_, offset, position);
    if (values_ != nullptr) {
      const int64_t source = OffsetOf(row, position);
      if constexpr (std::is_same_v<Input, StoredTensor>) {
        // Reading it again would be a random access. Only zeros and NaNs share their keys.
        if (kFromKey && is_float32_) {
          const float value = Float32Of(static_cast<uint32_t>(KeyOf(entry)));
          if (value != 0 && value == value) return Store(values_ + offset * 4, value);
        }
        if (input_.data != nullptr)
          return StoreOne(values_, bytes_, offset, LoadOne<Word>(input_.data, bytes_, source));
      }
      StoreOne<uint64_t>(values_, 8, offset, source);  // see consumers.h
    }
  }

 private:
  static RankingRule RuleOf(const TopKPlan& plan) {
    RankingRule rule;
    rule.smallest = plan.smallest;
    rule.nan_wins = !plan.smallest;
    return rule;
  }

  // A lazy tensor is dense.
  TM_DEVICE int64_t stride() const {
    return std::is_same_v<Input, StoredTensor> ? input_stride_ : 1;
  }

  // Orders as the Ranking does, in half its instructions. Adding 0 makes the two zeros one.
  TM_DEVICE uint32_t Float32Key(uint32_t bits) const {
    const float value = std::fma(BitCast<float>(bits), sign_, 0.0F);
    const auto word = BitCast<int32_t>(value);
    return value != value ? nan_key_ : word ^ (word >> 31 | INT32_MIN);
  }

  TM_DEVICE float Float32Of(uint32_t key) const {
    return BitCast<float>(key >> 31 != 0 ? key ^ 1U << 31 : ~key) * sign_;
  }

  Ranking<Word> ranking_;
  bool is_float32_;
  float sign_;
  uint32_t nan_key_;
  int bytes_;
  int index_bytes_;
  int position_bits_;
  int64_t first_tag_;  // a position's tag is from 1 to the length, and larger if it wins ties
  int tag_step_;
  int64_t input_stride_;
  int64_t output_stride_;
  Input input_;
  char* indices_;
  char* values_;
  Walk input_rows_;
  Walk output_rows_;
};

}  // namespace tensormill::gpu
