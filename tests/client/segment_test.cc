#include "client/cpp/internal/segment.h"

#include <algorithm>
#include <span>

#include "tests/client/fixture.h"

namespace tensormill::client::internal {
namespace {

TEST(Segment, OnceItIsPrivateNoWriteToItsFileShows) {
  // Part of a page, several pages, and huge pages with a tail.
  for (const int64_t bytes : {1, 70'000, (5 << 20) + 3}) {
    const std::shared_ptr<Segment> segment = Must(Segment::Create(bytes));
    const std::span<std::byte> contents(segment->data(), bytes);
    const auto write_file = [&](char value) {
      return pwrite(segment->descriptor(), std::string(bytes, value).data(), bytes, 0);
    };
    ASSERT_EQ(write_file(7), bytes);
    segment->MakePrivate();
    ASSERT_EQ(write_file(9), bytes);
    EXPECT_EQ(std::ranges::count(contents, std::byte{7}), bytes);
  }
}

}  // namespace
}  // namespace tensormill::client::internal
