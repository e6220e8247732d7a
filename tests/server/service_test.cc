// The service with no door and no socket.
#include "server/service/service.h"

#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "server/service/kserve/service.h"
#include "server/service/run_codec.h"
#include "tests/server/small_service.h"

namespace tensormill::service {
namespace {

using testing::ElementsAre;

class ServiceTest : public testing::Test {
 protected:
  template <typename Request, typename Reply>
  Reply Call(const std::string& text, const Origin& origin, const auto& decode) {
    Request request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request));
    const std::string bytes = request.SerializeAsString();
    const auto size = static_cast<int>(bytes.size());
    google::protobuf::io::ArrayInputStream stream(bytes.data(), size);
    Reply reply;
    EXPECT_TRUE(reply.ParseFromString(small_.Submit(decode({stream, size}), origin)));
    return reply;
  }

  v1::RunResponse Run(const std::string& text, const Origin& origin = {}) {
    return Call<v1::RunRequest, v1::RunResponse>(
        text, origin, [this](Wire wire) { return DecodeRun(small_.service, wire); });
  }

  std::vector<float> Floats(const std::string& shape, const std::string& values,
                            const std::string& step) {
    const v1::RunResponse reply =
        Run(absl::StrCat("inputs { dtype: FLOAT32 shape: ", shape, " values { floats: ", values,
                         " } } steps { ", step, " }"));
    EXPECT_EQ(reply.error().message(), "");
    const auto& floats = reply.outputs().at(0).values().floats();
    return {floats.begin(), floats.end()};
  }

  // Of 1, 2, 3 and 4 as a square.
  std::vector<float> ReduceSum(int axis) {
    const auto reply = Call<inference::ModelInferRequest, inference::ModelInferResponse>(
        absl::StrCat(R"(model_name: "ReduceSum"
                        inputs { datatype: "FP32" shape: [2, 2] contents { fp32_contents: [1, 2, 3, 4] } }
                        inputs { datatype: "INT64" shape: 1 contents { int64_contents: )",
                     axis, " } }"),
        {}, [this](Wire wire) { return kserve_.DecodeInfer(wire, {}, false); });
    std::vector<float> sums(2);
    std::memcpy(sums.data(), reply.raw_output_contents().at(0).data(), 2 * sizeof(float));
    return sums;
  }

  int64_t plans_made() const { return small_.engine.plans().plans_made(); }

  SmallService small_{{.token = "secret"}};
  kserve::KServe kserve_{small_.service};
};

TEST_F(ServiceTest, AsksForItsToken) {
  EXPECT_TRUE(small_.service.Authenticate("Bearer secret").ok());
  EXPECT_TRUE(absl::IsUnauthenticated(small_.service.Authenticate("Bearer other")));
  EXPECT_TRUE(absl::IsUnauthenticated(small_.service.Authenticate(std::nullopt)));
}

TEST_F(ServiceTest, ATimeoutCountsFromTheArrival) {
  const std::string request = "inputs { dtype: BOOL fill {} } timeout_seconds: 100";
  EXPECT_FALSE(Run(request).has_error());
  EXPECT_EQ(Run(request, {.arrival = Clock::now() - std::chrono::seconds(101)}).error().code(),
            static_cast<int>(absl::StatusCode::kDeadlineExceeded));
}

TEST_F(ServiceTest, ARepeatedRequestIsPlannedOnce) {
  EXPECT_THAT(Floats("[2, 2]", "[1, 2, 3, 4]", "reduce { op: SUM axes: 0 }"), ElementsAre(4, 6));
  EXPECT_THAT(Floats("[2, 2]", "[5, 6, 7, 8]", "reduce { op: SUM axes: 0 }"), ElementsAre(12, 14));
  EXPECT_EQ(plans_made(), 1);
  EXPECT_THAT(Floats("[2, 2]", "[1, 2, 3, 4]", "reduce { op: SUM axes: 1 }"), ElementsAre(3, 7));
  EXPECT_THAT(Floats("[4, 1]", "[1, 2, 3, 4]", "reduce { op: SUM axes: 0 }"), ElementsAre(10));
  EXPECT_EQ(plans_made(), 3);
}

TEST_F(ServiceTest, StepsThatDifferOnlyInTheSignOfZeroDoNotShareAPlan) {
  EXPECT_THAT(Floats("1", "1", "reorder { affine { divisor: 0.0 } }"), ElementsAre(INFINITY));
  EXPECT_THAT(Floats("1", "1", "reorder { affine { divisor: -0.0 } }"), ElementsAre(-INFINITY));
}

TEST_F(ServiceTest, AnOnnxModelIsPlannedOnceForEachValueThatItReads) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(ReduceSum(0), ElementsAre(4, 6));
    EXPECT_THAT(ReduceSum(1), ElementsAre(3, 7));
  }
  EXPECT_EQ(plans_made(), 2);
}

TEST(LruCache, KeepsTheLastUsedWithinItsBound) {
  LruCache<int> cache(45'000);
  for (int i = 0; i < 4; ++i) cache.Insert(std::to_string(i), i, 10'000);
  EXPECT_EQ(cache.Find("0"), 0);
  cache.Insert("4", 4, 10'000);
  cache.Insert("too large", 5, 12'000);
  EXPECT_EQ(cache.Find("1"), std::nullopt);
  EXPECT_EQ(cache.Find("too large"), std::nullopt);
  for (const int i : {0, 2, 3, 4}) EXPECT_EQ(cache.Find(std::to_string(i)), i);
}

}  // namespace
}  // namespace tensormill::service
