// Scatter in a fixed order. The updates are sorted by slot, stably, so those of one row form a run,
// and one thread for each piece of the row walks the run and writes once.
//
// So that a long run does not fall to one thread, each aligned stretch of 64, 64², ... updates with
// a single slot is summed up beforehand, and the walk takes the longest such steps that it can.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/plans.h"
#include "kernels/gpu/device/numbers.h"
#include "kernels/gpu/device/slots.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"
#include "kernels/ops/scatter/mean.h"

namespace tensormill::gpu {

inline constexpr int kStretchBits = 6;
inline constexpr int kMaxSortedBits = 30;  // of the number of updates in one sort
inline constexpr int kMaxStretchLevels = kMaxSortedBits / kStretchBits;

// Number is float, double, Int128 for a mean of integers, or uint64_t for other integers and for
// updates that only replace.
// A piece is kLanes elements of a row; with more than one, it is a quad.
template <typename Number, int kLanes>
struct SortedUpdates {
  using Word = std::conditional_t<sizeof(Number) == 4, uint32_t, uint64_t>;
  struct Piece {
    Number lanes[kLanes];
  };
  static constexpr int kDepth =
      sizeof(Piece) <= 16 && sizeof(Number) == 4 ? 8 : 4;  // loads in flight
  static constexpr bool kWide = std::is_same_v<Number, Int128>;

  TM_DEVICE void Request(const char* address, Word (&words)[kLanes]) const {
    if constexpr (kLanes == kQuad) {
      const int here[1] = {0};
      RequestQuads(address, format.bytes(), here, Every(), words);
    } else {
      words[0] = LoadOne<Word>(address, format.bytes(), 0);
    }
  }

  TM_DEVICE Piece Receive(Word (&words)[kLanes]) const {
    if constexpr (kLanes == kQuad) SpreadQuads(format.bytes(), words);
    Piece piece;
    if constexpr (std::is_same_v<Number, float>) {
      format.DecodeFloats(words, piece.lanes);
    } else if constexpr (kWide) {
      format.Extend(words);
      Transform(words, piece.lanes, [this](Word word) {
        return IsSigned(format.type()) ? Int128{static_cast<int64_t>(word)} : Int128{word};
      });
    } else {
      format.Extend(words);
      Transform(words, piece.lanes, [](Word word) { return BitCast<Number>(word); });
    }
    return piece;
  }

  TM_DEVICE void Write(char* address, Piece& piece) const {
    Word words[kLanes];
    if constexpr (std::is_same_v<Number, float>) {
      format.Encode(piece.lanes, words);
    } else if constexpr (kWide) {
      Transform(piece.lanes, words, [](Number number) { return static_cast<Word>(number); });
    } else {
      Transform(piece.lanes, words, [](Number number) { return BitCast<Word>(number); });
    }
    Write(address, words);
  }

  TM_DEVICE void Write(char* address, const Word (&words)[kLanes]) const {
    if constexpr (kLanes == kQuad) {
      const int here[1] = {0};
      StoreQuads(address, format.bytes(), here, Every(), words);
    } else {
      StoreOne(address, format.bytes(), 0, words[0]);
    }
  }

  TM_DEVICE void Combine(Piece& total, const Piece& later) const {
    const auto each = [&](auto f) {
      TM_UNROLL
      for (int i = 0; i < kLanes; ++i) total.lanes[i] = f(total.lanes[i], later.lanes[i]);
    };
    if (kWide || kind == ScatterKind::kAdd || kind == ScatterKind::kMean) {
      return each([](Number a, Number b) { return a + b; });
    }
    if (kind == ScatterKind::kMul) return each([](Number a, Number b) { return a * b; });
    if (kind == ScatterKind::kNone) return each([](Number /*a*/, Number b) { return b; });
    const bool wants_max = kind == ScatterKind::kMax;
    if constexpr (!std::is_floating_point_v<Number>) {
      const Number bias = IsSigned(format.type()) ? Number{1} << 63 : 0;
      each([=](Number a, Number b) { return ((a ^ bias) > (b ^ bias)) == wants_max ? a : b; });
    } else {
      each([=](Number a, Number b) { return wants_max ? MaxOrNan(a, b) : MinOrNan(a, b); });
    }
  }

  // Turns the sum of `terms` values into their mean.
  TM_DEVICE static void Divide(Piece& total, int terms) {
    if constexpr (kWide) {
      total.lanes[0] = FlooredMeanBits(total.lanes[0], terms);
    } else if constexpr (std::is_floating_point_v<Number>) {
      Transform(total.lanes, total.lanes,
                [=](Number sum) { return sum / static_cast<Number>(terms); });
    }
  }

  // Takes in the sorted updates from `first`: `valid` of them, at most kDepth. With `starts`, the
  // first replaces `total`.
  TM_DEVICE void Absorb(Piece& total, int first, int valid, int64_t piece, bool starts) const {
    uint32_t which[kDepth];
    Word words[kDepth][kLanes] = {};
    TM_UNROLL
    for (int i = 0; i < kDepth; ++i) which[i] = i < valid ? order[first + i] : 0;
    TM_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      if (i < valid) Request(updates + which[i] * update_bytes + piece * piece_bytes, words[i]);
    }
    TM_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      if (i == 0 && starts) {
        total = Receive(words[i]);
      } else if (i < valid) {
        Combine(total, Receive(words[i]));
      }
    }
  }

  TM_DEVICE Piece& Stretch(int level, int first, int64_t piece) const {
    return stretches[level - 1][(first >> kStretchBits * level) * pieces.value() + piece];
  }

  // The highest level at which a stretch starts at `first` and stays before `end`, or 0.
  TM_DEVICE int LongestStretch(int first, int end) const {
    int level = 0;
    for (; level < levels; ++level) {
      const int length = 1 << kStretchBits * (level + 1);
      if ((first & (length - 1)) != 0 || length > end - first) break;
    }
    return level;
  }

  ScatterKind kind;
  Format format;
  Slots slots;            // sorted
  const uint32_t* order;  // which update each is
  int count;
  const char* updates;
  int64_t update_bytes;  // between updates
  int64_t piece_bytes;   // between an update's pieces
  Divisor pieces;        // of a row
  int levels;
  Piece* stretches[kMaxStretchLevels];
};

template <typename Number, int kLanes>
struct SumStretches : SortedUpdates<Number, kLanes> {
  using Base = SortedUpdates<Number, kLanes>;

  TM_DEVICE void operator()(int64_t block) const {
    int64_t stretch = ItemOfThread(block);
    const int64_t piece = this->pieces.Split(stretch);
    if (stretch >= this->count >> kStretchBits * level) return;
    const int first = static_cast<int>(stretch) << kStretchBits * level;
    const int end = first + (1 << kStretchBits * level);
    if (this->slots[first] != this->slots[end - 1]) return;

    typename Base::Piece total{};
    if (level == 1) {
      TM_NO_UNROLL
      for (int next = first; next < end; next += Base::kDepth) {
        this->Absorb(total, next, Base::kDepth, piece, next == first);
      }
    } else {
      const int step = 1 << kStretchBits * (level - 1);
      total = this->Stretch(level - 1, first, piece);
      TM_NO_UNROLL
      for (int next = first + step; next < end; next += step) {
        this->Combine(total, this->Stretch(level - 1, next, piece));
      }
    }
    this->Stretch(level, first, piece) = total;
  }

  int level;
};

// The sorted updates of one row.
struct alignas(8) Run {
  int first;
  int end;
};

struct FindRuns {
  TM_DEVICE void operator()(int64_t block) const {
    const auto i = static_cast<int>(ItemOfThread(block));
    if (i >= count) return;
    const int64_t slot = slots[i];
    const int64_t before = i > 0 ? slots[i - 1] : -1;
    if (i == count - 1) runs[slot].end = count;
    if (slot == before) return;
    runs[slot].first = i;
    if (i > 0) runs[before].end = i;
  }

  Slots slots;
  int count;
  Run* runs;  // starts as zeros, and has an entry for the updates that are dropped
};

// A thread takes a piece of each row, or with no table of runs, of each run's first update.
template <typename Number, int kLanes>
struct WalkRuns : SortedUpdates<Number, kLanes> {
  using Base = SortedUpdates<Number, kLanes>;

  TM_DEVICE void operator()(int64_t block) const {
    int64_t row = ItemOfThread(block);
    const int64_t piece = this->pieces.Split(row);
    if (row >= (runs != nullptr ? rows : this->count)) return;
    const Run run = runs != nullptr ? runs[row] : RunFrom(static_cast<int>(row));
    if (runs == nullptr) row = this->slots[row];
    if (row == rows || (run.first == run.end && old == data)) return;

    const int64_t offset = (row * this->pieces.value() + piece) * kLanes * this->format.bytes();
    typename Base::Word words[kLanes] = {};
    this->Request(old + offset, words);
    if (run.first == run.end) {
      if constexpr (kLanes == kQuad) SpreadQuads(this->format.bytes(), words);
      return this->Write(data + offset, words);
    }
    const auto total = Total(run, piece);
    auto result = this->Receive(words);
    this->Combine(result, total);
    if (this->kind == ScatterKind::kMean) Base::Divide(result, run.end - run.first + old_weight);
    this->Write(data + offset, result);
  }

  // It is empty unless it starts there.
  TM_DEVICE Run RunFrom(int first) const {
    const int64_t slot = this->slots[first];
    if (first > 0 && this->slots[first - 1] == slot) return {0, 0};
    const auto has = [&](int64_t i) { return i < this->count && this->slots[i] == slot; };
    int64_t step = 1;
    while (has(first + step)) step *= 2;
    int64_t last = first + step / 2;
    for (step /= 4; step > 0; step /= 2) last += has(last + step) ? step : 0;
    return {first, static_cast<int>(last + 1)};
  }

  TM_DEVICE typename Base::Piece Total(Run run, int64_t piece) const {
    typename Base::Piece total{};
    TM_NO_UNROLL
    for (int next = run.first; next < run.end;) {
      const bool starting = next == run.first;
      if (const int level = this->LongestStretch(next, run.end); level > 0) {
        const auto stretch = this->Stretch(level, next, piece);
        if (starting) total = stretch;
        if (!starting) this->Combine(total, stretch);
        next += 1 << kStretchBits * level;
        continue;
      }
      // A step stops where a stretch starts.
      const int boundary = (next | ((1 << kStretchBits) - 1)) + 1;
      const int limit = run.end - boundary >= 1 << kStretchBits ? boundary : run.end;
      const int valid = Smaller(limit - next, int{Base::kDepth});
      this->Absorb(total, next, valid, piece, starting);
      next += valid;
    }
    return total;
  }

  const Run* runs;
  const char* old;  // the data itself, unless there is a table of runs
  char* data;
  int64_t rows;  // the slot of an update that is dropped
  int old_weight;
};

}  // namespace tensormill::gpu
