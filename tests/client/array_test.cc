// Views and arrays, which need no server.
#include <limits>

#include "tests/client/fixture.h"

namespace tensormill::client {
namespace {

std::vector<int32_t> Seen(const View& view) { return Values(Array::CopyOf(view)); }

TEST(View, SlicesAsPythonDoes) {
  const Array x = Counting({5});
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  EXPECT_THAT(Seen(x.view().Slice(0, 1, 4)), ElementsAre(1, 2, 3));
  EXPECT_THAT(Seen(x.view().Slice(-1, -2, {})), ElementsAre(3, 4));
  EXPECT_THAT(Seen(x.view().Slice(0, {}, {}, -2)), ElementsAre(4, 2, 0));
  EXPECT_THAT(Seen(x.view().Slice(0, 3, -99, -1)), ElementsAre(3, 2, 1, 0));
  EXPECT_THAT(Seen(x.view().Slice(0, -kMax - 1, kMax, kMax)), ElementsAre(0));
  EXPECT_THAT(Seen(x.view().Slice(0, {}, {}, -kMax - 1)), ElementsAre(4));
  EXPECT_THAT(Seen(x.view().Slice(0, 3, 3)), IsEmpty());
}

TEST(View, SelectsPermutesAndBroadcasts) {
  const Array x = Counting({2, 3});
  EXPECT_THAT(Seen(x.view().Select(1, -1)), ElementsAre(2, 5));
  EXPECT_THAT(Seen(x.view().Select(0, 1).Select(0, 1)), ElementsAre(4));
  EXPECT_THAT(Seen(x.view().Permute({1, 0})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Seen(View(DType::kInt32, x.data(), {2, 2}, {0, 2})), ElementsAre(0, 2, 0, 2));
}

TEST(View, CarriesTheFirstErrorThroughAChain) {
  const Array x = Counting({2, 3});
  const auto invalid = [](const char* text) { return Fails(Code::kInvalidArgument, text); };
  EXPECT_THAT(x.view().Select(2, 0).Permute({0}).status(), invalid("axis is 2, outside [-2, 1]"));
  EXPECT_THAT(x.view().Select(1, 3).status(), invalid("index is 3"));
  EXPECT_THAT(x.view().Slice(0, 0, 1, 0).status(), invalid("step is 0"));
  EXPECT_THAT(x.view().Permute({1, -1}).status(), invalid("each axis"));
  EXPECT_THAT(View(DType::kInt32, x.data(), {-1}).status(), invalid("negative"));
  EXPECT_THAT(View(DType::kInt32, x.data(), {2, 3}, {1}).status(), invalid("strides"));
  EXPECT_THAT(View(DType::kInt32, nullptr, {1}).status(), invalid("null"));
  EXPECT_THAT(Client("unix:/nonexistent").ArgMax(x.view().Select(1, 3)).status(),
              invalid("inputs[0]: Select: index is 3"));
}

TEST(Array, CopiesEveryElementWidth) {
  const auto transposed = [](const Array& x) { return Array::CopyOf(x.view().Permute({1, 0})); };
  EXPECT_THAT(Values<uint8_t>(transposed(Make<uint8_t>({2, 2}, {1, 2, 3, 4}))),
              ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(Values<int16_t>(transposed(Make<int16_t>({2, 2}, {1, -2, 3, 4}))),
              ElementsAre(1, 3, -2, 4));
  EXPECT_THAT(Values<double>(transposed(Make<double>({2, 2}, {1, 0.1, 3, 4}))),
              ElementsAre(1, 3, 0.1, 4));
  Array other = Counting({3});
  EXPECT_THAT(Copy(Counting({2}).view(), other.view()),
              Fails(Code::kInvalidArgument, "int32[2] into int32[3]"));
  EXPECT_THAT(other.values<float>(), IsEmpty());
}

}  // namespace
}  // namespace tensormill::client
