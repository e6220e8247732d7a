// The conversions that every back end shares, against the reference's own; and shapes.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "kernels/core/convert.h"
#include "kernels/core/half.h"
#include "kernels/core/tensor.h"
#include "kernels/core/text.h"
#include "kernels/core/wide_integer.h"
#include "tests/reference/cases/random.h"

namespace tensormill {
namespace {

using enum DType;
using reference::Decode;
using reference::Encode;
using reference::Real;

constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();
constexpr int64_t kInt64Min = std::numeric_limits<int64_t>::min();

// An element of any type, which may be read as that type.
struct Element {
  explicit Element(uint64_t bits = 0) { std::memcpy(bytes, &bits, sizeof(bits)); }
  uint64_t bits() const { return BitCast<uint64_t>(*this); }

  alignas(8) std::byte bytes[8];
};

template <typename Wide>
uint64_t Stored(DType type, Wide value, CastMode mode = {}) {
  Element element;
  StoreAs(type, element.bytes, 0, value, mode);
  return element.bits();
}

// As a back end casts: through the wide type that holds the source.
uint64_t Cast(DType from, uint64_t bits, DType to, CastMode mode) {
  const Element x(bits);
  if (from == kFloat64) return Stored(to, LoadAs<double>(from, x.bytes, 0), mode);
  if (IsFloat(from)) return Stored(to, LoadAs<float>(from, x.bytes, 0), mode);
  if (IsSigned(from)) return Stored(to, LoadAs<int64_t>(from, x.bytes, 0), mode);
  return Stored(to, LoadAs<uint64_t>(from, x.bytes, 0), mode);
}

bool Same(DType type, uint64_t a, uint64_t b) {
  return a == b || (std::isnan(Decode(type, a)) && std::isnan(Decode(type, b)));
}

TEST(Half, WidensEveryPatternAndNarrowsItBack) {
  for (const DType type : {kFloat16, kBFloat16}) {
    for (uint64_t bits = 0; bits < 0x10000; ++bits) {
      const uint64_t wide = Cast(type, bits, kFloat32, {});
      ASSERT_TRUE(Same(kFloat32, wide, Encode(kFloat32, Decode(type, bits)))) << bits;
      ASSERT_TRUE(Same(type, Cast(kFloat32, wide, type, {}), bits)) << bits;
    }
  }
}

// Rounding keeps order, so being right on both sides of every boundary is being right everywhere.
TEST(Half, RoundsToEvenAtEveryMidpointAndOnlyThere) {
  for (const DType type : {kFloat16, kBFloat16}) {
    const uint64_t largest = Encode(type, reference::Highest(type));
    for (uint64_t below = 0; below <= largest; ++below) {
      const uint64_t lower = below == largest ? below - 1 : below;  // of two that show the spacing
      const Real middle = Decode(type, below) + (Decode(type, lower + 1) - Decode(type, lower)) / 2;
      for (const DType from : {kFloat32, kFloat64}) {
        for (const uint64_t sign : {0, 0x8000}) {
          const uint64_t bits = Encode(from, sign != 0 ? -middle : middle);
          ASSERT_EQ(Cast(from, bits - 1, type, {}), sign | below);
          ASSERT_EQ(Cast(from, bits, type, {}), sign | (below + below % 2));
          ASSERT_EQ(Cast(from, bits + 1, type, {}), sign | (below + 1));
        }
      }
    }
  }
}

TEST(Half, KeepsANanWhosePayloadIsAllInTheLowBits) {
  for (const DType type : {kFloat16, kBFloat16}) {
    for (const uint32_t nan : {0x7F800001U, 0xFF800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
      EXPECT_TRUE(std::isnan(Decode(type, Cast(kFloat32, nan, type, {})))) << nan;
    }
  }
}

TEST(Half, RoundsLargeIntegersOnce) {
  for (int power = 25; power < 64; ++power) {
    const uint64_t middle = (uint64_t{1} << power) + (uint64_t{1} << (power - 8));
    for (const uint64_t value : {middle - 1, middle, middle + 1}) {
      EXPECT_EQ(Stored(kBFloat16, value), Encode(kBFloat16, value)) << value;
      const auto negative = static_cast<int64_t>(0 - value);
      EXPECT_EQ(Stored(kBFloat16, negative), Encode(kBFloat16, negative)) << negative;
    }
  }
}

TEST(Cast, AgreesWithTheReferenceForEveryPairOfTypes) {
  reference::Random random("casts");
  for (const DType from : reference::kAllTypes) {
    std::vector<uint64_t> patterns;
    for (const Real x : reference::EdgeValues(from)) patterns.push_back(Encode(from, x));
    for (int i = 0; i < 500; ++i)
      patterns.push_back(random.Next() >> (64 - 8 * ElementBytes(from)));
    for (const DType to : reference::kAllTypes) {
      SCOPED_TRACE(std::string(DTypeName(from)) + " to " + DTypeName(to));
      EXPECT_EQ(HoldsExactly(to, from), reference::Holds(to, from));
      for (const uint64_t bits : patterns) {
        const Real x = Decode(from, bits);
        const uint64_t plain =
            IsFloat(from) || IsFloat(to)
                ? Encode(to, x)
                : reference::EncodeWrapped(to, reference::DecodeWhole(from, bits));
        ASSERT_TRUE(Same(to, Cast(from, bits, to, {}), plain)) << x;
        if (IsInteger(to)) {
          ASSERT_EQ(Cast(from, bits, to, {true, true}), Encode(to, std::rint(x))) << x;
        }
      }
    }
  }
}

TEST(WideInteger, DividesAndTakesRootsExactly) {
  reference::Random random("wide");
  for (int i = 0; i < 20'000; ++i) {
    const uint64_t root = i == 0 ? ~uint64_t{0} : random.Next() >> random.Between(0, 63) | 1;
    const UInt128 square = UInt128{root} * root;
    ASSERT_EQ(FloorSqrt(square - 1), root - 1);
    ASSERT_EQ(FloorSqrt(square), root);
    ASSERT_EQ(FloorSqrt(square + 2 * UInt128{root}), root);

    const int64_t count = random.Between(1, int64_t{1} << random.Between(0, 56));
    const Int128 sum = Int128{root - 1} * count + random.Between(0, count - 1);
    ASSERT_EQ(TruncatedMeanBits(sum, count), root - 1);
    ASSERT_EQ(TruncatedMeanBits(-sum, count), 1 - root);
    ASSERT_DOUBLE_EQ(ToDouble(-sum), static_cast<double>(-sum));
  }
  EXPECT_TRUE(SaturatingAdd(~UInt128{0} - 1, 5) == ~UInt128{0});
}

TEST(Shape, RefusesWhatOverflows) {
  EXPECT_TRUE(CheckType({kFloat32, {1 << 27, 1 << 27}}).ok());
  EXPECT_TRUE(CheckType({kFloat32, Dims(8, 0)}).ok());
  EXPECT_EQ(CheckType({kFloat32, Dims(9, 1)}).message(), "shape has 9 axes, expected at most 8");
  EXPECT_EQ(CheckType({kBool, {2, -1}}).message(), "shape is [2, -1], expected no negative size");
  // The last two have a product of 0 in 64 bits.
  for (const Dims& shape : {Dims{1 << 27, (1 << 27) + 1}, Dims{kInt64Max},
                            Dims{1LL << 32, 1LL << 32}, Dims{0, 1LL << 40, 1LL << 40}}) {
    EXPECT_EQ(CheckType({kFloat32, shape}).message(),
              "shape " + ToString(shape) + " overflows, expected at most 2^56 bytes");
  }
}

TEST(Shape, KnowsDenseStrides) {
  EXPECT_EQ(DenseStrides({2, 3, 4}), (Dims{12, 4, 1}));
  EXPECT_TRUE(IsDense({}, {}));
  EXPECT_TRUE(IsDense({2, 1, 4}, {4, 99, 1}));
  EXPECT_TRUE(IsDense({2, 0}, {7, 7}));
  EXPECT_FALSE(IsDense({2, 4}, {5, 1}));
  EXPECT_FALSE(IsDense({2, 4}, {1, 2}));
  EXPECT_FALSE(IsDense({4}, {-1}));
}

TEST(Shape, FindsTheBytesThatAViewTouches) {
  const Extent extent = ViewExtent({kInt32, {2, 3, 5}}, {-10, 2, 0}).value();
  EXPECT_EQ(extent.begin, -40);
  EXPECT_EQ(extent.end, 20);
  EXPECT_EQ(ViewExtent({kInt32, {0, 3}}, {kInt64Max, kInt64Max}).value().bytes(), 0);
  EXPECT_EQ(ViewExtent({kInt32, {1}}, {kInt64Min}).value().bytes(), 4);
  for (const Dims& strides : {Dims{kInt64Max, 1}, Dims{kInt64Min, kInt64Min}, Dims{1LL << 62, 0},
                              Dims{1LL << 60, -(1LL << 60)}}) {
    EXPECT_FALSE(ViewExtent({kInt32, {2, 2}}, strides).ok()) << ToString(strides);
  }
}

TEST(Scalar, IsStoredOnlyWhereAnIntegerTypeHoldsIt) {
  Element element;
  ASSERT_TRUE(StoreScalar(kInt64, kInt64Max, element.bytes).ok());
  EXPECT_EQ(element.bits(), kInt64Max);
  ASSERT_TRUE(StoreScalar(kUInt64, ~uint64_t{0}, element.bytes).ok());
  EXPECT_EQ(element.bits(), ~uint64_t{0});
  EXPECT_EQ(StoreScalar(kUInt8, 256.0, element.bytes).message(),
            "value is 256, expected a whole number in [0, 255] for uint8");
  for (const double bad : {0.5, 0x1p63, -HUGE_VAL, std::nan("")}) {
    EXPECT_FALSE(StoreScalar(kInt64, bad, element.bytes).ok()) << bad;
  }
  EXPECT_FALSE(StoreScalar(kUInt64, int64_t{-1}, element.bytes).ok());
  EXPECT_FALSE(StoreScalar(kBool, 2.0, element.bytes).ok());
}

// A refusal must not show a number that would have been accepted.
TEST(Scalar, IsShownWithEveryDigitThatMatters) {
  EXPECT_EQ(ToString(Scalar(0.1)), "0.1");
  EXPECT_EQ(ToString(Scalar(1000000.0)), "1000000");
  EXPECT_EQ(ToString(Scalar(3.0000000000000004)), "3.0000000000000004");
  EXPECT_EQ(ToString(Scalar(kInt64Min)), "-9223372036854775808");
}

TEST(Text, IsEscapedAndCutShort) {
  EXPECT_EQ(Quoted("a\"\n\x1b"), R"("a\"\n\x1b")");
  EXPECT_EQ(Quoted(std::string(5000, 'x')), '"' + std::string(100, 'x') + "...\"");
}

}  // namespace
}  // namespace tensormill
