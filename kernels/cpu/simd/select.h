// Finds the positions of the k largest keys, best first.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/keys.h"

namespace tensormill::cpu::simd {

inline constexpr int64_t kMaxColumnRanks = 32;

// Ranks many rows at once, as the columns of a matrix that arrives a few rows at a time.
struct ColumnRanks {
  // (k + 1) * pitch() may be this much.
  static constexpr int64_t kCapacity = 4096;

  ColumnRanks(int64_t width, int64_t k, bool last_tie) : width(width), k(k), last_tie(last_tie) {}

  // `keys` is dense (count, width), with a vector's room after its end. Blocks that win ties come
  // first.
  void Offer(const int32_t* keys, int64_t count, int64_t first_position);
  // One for each column. Rank 0 is the best.
  const int32_t* Positions(int64_t rank) const { return where + rank * pitch(); }
  const int32_t* Keys(int64_t rank) const { return best + rank * pitch(); }
  int64_t pitch() const { return (width + 15) / 16 * 16; }

  int64_t width;
  int64_t k;
  bool last_tie;
  int64_t seen = 0;
  alignas(64) int32_t best[kCapacity];
  alignas(64) int32_t where[kCapacity];
};

// For one row. A candidate is one integer, made of a key and a position, so that no two are equal.
class Selector {
 public:
  static constexpr int64_t kBlock = 2048;

  // For a row that is offered at most `block` keys at a time.
  static int64_t StorageBytes(bool wide, int64_t k, int64_t length, int64_t block);

  // Keys and positions have 64 bits if `wide`, and else 32. `storage` is aligned to 16 or 8.
  Selector(bool wide, int64_t k, bool last_tie, void* storage)
      : wide_(wide), k_(k), last_tie_(last_tie), storage_(storage) {}

  // At most kBlock keys, in an array with room for that many. Blocks that win ties come first.
  void Offer(const void* keys, int64_t count, int64_t first_position);
  // The same for float32, of which few need a key once there is a floor. Returns false, having
  // taken none, if that does not hold yet.
  bool OfferFloats(const KeyRule& rule, const float* elements, int64_t count,
                   int64_t first_position);
  // Takes the best k from the storage of a selector that has sorted them.
  void AddWinners(const void* storage);

  // Takes the k candidates that are in its storage already, as other selectors left them.
  void AddStored() { count_ = k_; }

  // Drops all but the best k, and puts those in order.
  void Sort();
  void ListPositions(int64_t first_rank, int64_t count, int64_t* positions) const;
  void ListKeys(int64_t first_rank, int64_t count, int64_t* keys) const;

 private:
  template <typename Key>
  void OfferAs(const Key* keys, int64_t count, int64_t first_position);

  bool wide_;
  int64_t k_;
  bool last_tie_;
  void* storage_;
  int64_t count_ = 0;
  int64_t floor_ = INT64_MIN;  // no lower key can be among the best
  bool settled_ = false;       // no key at all can be
};

}  // namespace tensormill::cpu::simd
