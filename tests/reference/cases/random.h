// Seeded numbers, shapes, values and strides. The standard distributions differ between libraries,
// so none is used: a seed gives the same cases on every machine that runs the same build.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <vector>

#include "tests/reference/tensor.h"

namespace tensormill::reference {

enum class Flavor : uint8_t {
  kTies,      // a few small whole numbers, so that sums are exact and ties are everywhere
  kModerate,  // any integer; floats that are far from overflow in any sum
  kPositive,  // from 1 to 100
  kBits,      // any bit pattern
  kEdges,     // from EdgeValues
};

// Limits, neighbours of powers of two, halves, and for floats NaN, infinities, -0 and subnormals.
const std::vector<Real>& EdgeValues(DType type);

class Random {
 public:
  // The same text gives the same sequence. Each byte of `tape`, which must outlive this, shifts one
  // of its numbers, so that a fuzzer can steer.
  explicit Random(std::string_view seed, std::string_view tape = {});

  uint64_t Next();
  int64_t Between(int64_t low, int64_t high);  // both included
  bool OneIn(int64_t n) { return Between(1, n) == 1; }
  double Uniform(double low, double high);

  template <typename List>
  auto Pick(const List& list) {
    return std::data(list)[Between(0, std::ssize(list) - 1)];
  }
  template <typename T>
  T Pick(std::initializer_list<T> list) {
    return Pick<std::initializer_list<T>>(list);
  }
  template <typename Enum>
  Enum UpTo(Enum last) {
    return static_cast<Enum>(Between(0, static_cast<int64_t>(last)));
  }

  // Any type, but more often those that have tuned paths.
  DType Type();
  // An integer type that holds both numbers.
  DType IntegerTypeFor(int64_t low, int64_t high);

  // A number of elements: usually hundreds, now and then enough for many threads or blocks.
  int64_t Budget();
  // At most `budget` elements, and rarely none.
  Dims Shape(int rank, int64_t budget);
  int Rank(int at_least = 0);
  Dims Permutation(int rank);
  // Distinct axes in any order, some counted from the end.
  Dims Axes(int rank, int count);
  int64_t Spell(int64_t axis, int rank) { return OneIn(3) ? axis - rank : axis; }

  // Dense. A true bool is often a byte other than 1.
  Tensor Values(DType type, const Dims& shape, Flavor flavor);
  // Factors of which about a dozen in every `per_product` are not ±1, so that no float overflows.
  Tensor Factors(DType type, const Dims& shape, int64_t per_product);
  // Overwrites `count` elements of a float tensor with NaN, infinities and zeros.
  void AddSpecials(Tensor& tensor, int64_t count);
  // The same elements, half of the time behind permuted, gapped and negative strides.
  Tensor Restride(const Tensor& tensor);
  // The same, but now and then an axis repeats its first element behind a zero stride.
  Tensor AnyView(const Tensor& tensor);

 private:
  uint64_t state_ = 0;
  std::string_view tape_;
};

}  // namespace tensormill::reference
